"""A community with gateways."""

from contextlib import closing

import pytest
from community import Community


@pytest.fixture
def sites(tmp_path):
    """A community with four gateways."""
    with closing(Community(tmp_path / "sites", gateways=4)) as community:
        yield community
