"""A browser and a practice consortium for each file of tests, and a new tab for each test."""

from contextlib import closing

import pytest
from browsing import Visitor, chromium, console_process


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """The console's folder for temporary files."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def practice(scratch):
    with console_process(TMPDIR=str(scratch)) as address:
        yield address


@pytest.fixture
def visitor(browser, practice):
    with closing(Visitor(browser, practice)) as tab:
        tab.enter()
        yield tab
