"""All that code outside the stores may do with the database: make several changes take effect together."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Transactions(Protocol):
    """The database, without its queries."""

    def transaction(self) -> AbstractContextManager[None]:
        """Commit everything in the block or nothing. A transaction that is opened inside another is part of it."""
        ...

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call back once the current transaction has been committed."""
        ...
