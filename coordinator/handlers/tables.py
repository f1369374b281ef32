"""Passes the shares of tables between their owner and the workers. They are sealed, and do not open here."""

from ...schemas.control import Chunk, CreateTable, DeleteTable, Done, GetChunk, PutChunk
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import Table, check_table
from ..office import Desk
from .routing import Visit, answers


class TableDesk(Desk):
    @answers("upload")
    def create(self, visit: Visit, message: CreateTable) -> None:
        table = self.keyring.verify(Table, message.table)
        if not table.owner == message.table.signer == visit.name:
            raise NotPermittedError("A table must be signed by the user who uploads it.")
        check_table(table)
        self.journal.require_workers(self.office.patience_seconds)  # a newcomer's keys must get there first
        self.office.shelf.add(table, message.table)
        self.office.rpc.request_all(dict.fromkeys(self.keyring.workers, message), Done, self.office.patience_seconds)

    @answers("upload")
    def put(self, visit: Visit, message: PutChunk) -> None:
        if set(message.shares) != set(self.keyring.workers):
            raise InputError("A chunk needs one share for each worker.")
        self.office.shelf.touch(message.table, visit.name)
        parts = {worker: message.replace(shares={worker: share}) for worker, share in message.shares.items()}
        self.office.rpc.request_all(parts, Done, self.office.patience_seconds)

    @answers("upload")
    def delete(self, visit: Visit, message: DeleteTable) -> None:
        self.office.shelf.doom(message.table, visit.name)

    @answers("get")
    def get(self, visit: Visit, message: GetChunk) -> Chunk:
        for found in self.catalogue.where(visit.name, "secret AND id = ?2", message.table):
            visit.about(found["path"] if found.access else message.table, found["owner"])
            if found["owner"] == visit.name:
                requests = dict.fromkeys(self.keyring.workers, message)
                chunks = self.office.rpc.request_all(requests, Chunk, self.office.patience_seconds)
                return Chunk(shares={worker: chunk.shares.get(worker, b"") for worker, chunk in chunks.items()})
        raise NotPermittedError("Only its owner can get a secret table back.")
