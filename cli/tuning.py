"""Sets up the process for a command that reads a table and runs no operator's code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _WithoutPandas:
    """A finder of modules that makes pandas look as if it were not installed."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=fullname)


@contextmanager
def tuned_for_tables() -> Iterator[None]:
    """Have large arrays reuse memory, and keep pandas from being loaded.

    No command needs pandas, but Arrow loads it wherever it is installed, which takes a fifth of a short command's time.
    """
    from ..local.allocator import tune_allocator

    tune_allocator()
    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
