"""Background threads that delete what is no longer needed: temporary tables at the workers, and expired records."""

import threading
from collections.abc import Callable, Sequence

from ..party.rpc_client import RpcClient
from ..party.service import log_unexpected
from ..schemas.control import DeleteTable, Done
from .stores.tables import TableStore

_SWEEP_SECONDS = 60.0
_PAUSE_AFTER_ERROR_SECONDS = 1.0


class Sweeper:
    """Has discarded tables deleted at once, and runs each of the `expiries` at the start and once a minute."""

    def __init__(self, rpc: RpcClient, tables: TableStore, expiries: Sequence[Callable[[], None]]) -> None:
        self._rpc = rpc
        self._closing = rpc.closing
        self._tables = tables
        self._expiries = expiries
        self.threads = [
            threading.Thread(target=self._keep_deleting_tables, daemon=True),
            threading.Thread(target=self._keep_expiring, daemon=True),
        ]

    def sweep(self) -> None:
        """Delete what has expired, and have the other thread look for abandoned uploads of tables."""
        for expire in self._expiries:
            expire()
        self.wake()

    def wake(self) -> None:
        """Have the thread that deletes tables look for work, or notice that the coordinator is closing."""
        with self._tables.changed:
            self._tables.changed.notify_all()

    def _keep_expiring(self) -> None:
        while not self._closing.is_set():
            try:
                self.sweep()
            except Exception as error:
                log_unexpected(error)
            self._closing.wait(_SWEEP_SECONDS)

    def _keep_deleting_tables(self) -> None:
        def has_work() -> bool:
            return self._closing.is_set() or bool(self._tables.collect_discarded())

        while not self._closing.is_set():
            try:
                with self._tables.changed:
                    self._tables.changed.wait_for(has_work, _SWEEP_SECONDS)
                for table_id in self._tables.collect_discarded():
                    self._delete_table(table_id)
            except Exception as error:
                log_unexpected(error)
                self._closing.wait(_PAUSE_AFTER_ERROR_SECONDS)

    def _delete_table(self, table_id: str) -> None:
        """Have the workers delete a table. It stays on record until every one of them has acknowledged."""
        messages = dict.fromkeys(self._rpc.keyring.workers, DeleteTable(table=table_id))
        self._rpc.request_all(messages, Done, _SWEEP_SECONDS)
        self._tables.forget(table_id)
