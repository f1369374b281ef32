"""A script that ends just after it has read a file exits cleanly."""

from contextlib import suppress

import pytest

from warifu.schemas.errors import InputError
from warifu.tables.reading import delimited
from warifu.tables.reading.grids import Request


@pytest.mark.parametrize("last_row", ["5,6", "5", "5,6,7"])
def test_pyarrow_holds_no_callback_once_the_exit_handler_has_run(tmp_path, monkeypatch, last_row):
    monkeypatch.setattr(delimited, "_held_by_pyarrow", type(delimited._held_by_pyarrow)())
    monkeypatch.setattr(delimited, "_MAX_EXIT_WAIT", 30)
    path = tmp_path / "rows.csv"
    path.write_text("a,b\n" + "1,2\n" * 5000 + last_row)
    for _ in range(5):
        with suppress(InputError):
            delimited.read_delimited(path, Request())
        delimited._await_pyarrow()
        assert not delimited._held_by_pyarrow
