"""The fixtures of the tests that hold today's code to what the release stored and documented."""

import pytest
from installations import export_release


@pytest.fixture(scope="session")
def release_source(repository, tmp_path_factory):
    """A folder with the files of the release."""
    folder = tmp_path_factory.mktemp("release")
    export_release(repository, folder)
    return folder
