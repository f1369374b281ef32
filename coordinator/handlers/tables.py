"""Requests to upload a table in shares, and to get one back."""

from ...party.rpc_client import RpcClient
from ...schemas.control import CheckTable, Chunk, CreateTable, DeleteTable, Done, GetChunk, PutChunk
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import Table, check_table
from ..orders.delivery import OrderDelivery
from ..stores.items import ItemStore
from ..stores.tables import TableStore
from .lookup import log_download
from .routing import UserRequest, repeatable


class TableHandler:
    """Passes the shares of tables between their owner and the workers. They are sealed, and do not open here."""

    def __init__(
        self, rpc: RpcClient, tables: TableStore, items: ItemStore, delivery: OrderDelivery, patience_seconds: float
    ) -> None:
        self._rpc = rpc
        self._workers = rpc.keyring.workers
        self._tables = tables
        self._items = items
        self._delivery = delivery
        self._patience_seconds = patience_seconds

    @repeatable("upload")
    def create(self, request: UserRequest, message: CreateTable) -> None:
        """Record a new table, and have every worker make room for it."""
        table = self._rpc.keyring.verify(Table, message.table)
        if not table.owner == message.table.signer == request.user.name:
            raise NotPermittedError("A table must be signed by the user who uploads it.")
        check_table(table)
        self._delivery.require_workers(self._patience_seconds)  # a newcomer's keys must get there first
        self._tables.add(table, message.table)
        self._rpc.request_all(dict.fromkeys(self._workers, message), Done, self._patience_seconds)

    @repeatable("upload")
    def put_chunk(self, request: UserRequest, message: PutChunk) -> None:
        """Pass each worker its own share of a chunk."""
        if set(message.shares) != set(self._workers):
            raise InputError("A chunk needs one share for each worker.")
        self._tables.touch(message.table, request.user.name)
        messages = {worker: message.replace(shares={worker: share}) for worker, share in message.shares.items()}
        self._rpc.request_all(messages, Done, self._patience_seconds)

    @repeatable("upload")
    def check(self, request: UserRequest, message: CheckTable) -> None:
        """Refuse a table of which a worker has lost chunks, as one does that is restored during the upload."""
        self._tables.touch(message.table, request.user.name)
        self._rpc.request_all(dict.fromkeys(self._workers, message), Done, self._patience_seconds)

    @repeatable("upload")
    def discard(self, request: UserRequest, message: DeleteTable) -> None:
        """Have a temporary table deleted, once no job needs it."""
        self._tables.discard(message.table, request.user.name)

    @repeatable("get")
    def get_chunk(self, request: UserRequest, message: GetChunk) -> Chunk:
        """Return every worker's share of a chunk, sealed to the table's owner."""
        table = self._items.secret_table(request.user.name, message.table)
        if table:
            log_download(request, table)
        if table is None or table.owner != request.user.name:
            raise NotPermittedError("Only its owner can get a secret table back.")
        chunks = self._rpc.request_all(dict.fromkeys(self._workers, message), Chunk, self._patience_seconds)
        return Chunk(shares={worker: chunk.shares.get(worker, b"") for worker, chunk in chunks.items()})
