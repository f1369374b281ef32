"""What a test does when the machine lacks something that it needs."""

import os

import pytest


def unavailable(reason):
    """Skip the test, but fail it in CI, where every test must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
