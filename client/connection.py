"""A user's connection to a cluster: requests to the coordinator, and uploads."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..brokers import contexts
from ..brokers.bus import Bus
from ..brokers.endpoint import Endpoint
from ..brokers.folders import Folder, read_folder
from ..brokers.keys import digest, new_id
from ..learning.data import cell_bound
from ..local.serving import rabbit_bus
from ..schemas import control
from ..schemas.cluster import COORDINATOR, EMBEDDED
from ..schemas.control import Done, Message, PartyStatus
from ..schemas.errors import InputError, WarifuError
from ..schemas.jobs import CHUNK_CELLS, Job, Table, TableUse
from ..schemas.wire import Record, Signed
from ..sharing.ring import split

R = TypeVar("R", bound=Record)

_CHUNKS_IN_FLIGHT = 3
_PING_SECONDS = 2.0


def new_job_id() -> str:
    return new_id()[:16]


class Connection:
    def __init__(self, folder: Folder, bus: Bus, stack: ExitStack | None = None) -> None:
        """`stack` holds whatever must close with the connection."""
        if folder.role != "user":
            raise InputError(f"{folder.path} belongs to a server. Use a user's profile, such as the folder admin.")
        self.keyring, self.deadline_seconds = folder.keyring, folder.settings.deadline_seconds
        self._stack = stack or ExitStack()
        self._endpoint = self._stack.enter_context(closing(Endpoint(folder, bus)))

    @classmethod
    def to_cluster(cls, profile: str | os.PathLike[str]) -> "Connection":
        folder = read_folder(Path(profile))
        if folder.settings.broker == EMBEDDED:
            return cls.embedded(folder.path.resolve().parent)
        return cls(folder, rabbit_bus(folder))

    @classmethod
    def embedded(cls, workers_or_directory: int | Path) -> "Connection":
        from ..local.embedded import EmbeddedCluster

        stack = ExitStack()
        cluster = stack.enter_context(closing(EmbeddedCluster(workers_or_directory)))
        return cls(cluster.admin, cluster.bus, stack)

    def close(self) -> None:
        self._stack.close()

    def ask(self, message: Message, expect: type[R], timeout_seconds: float | None = None) -> R:
        return self._endpoint.request(COORDINATOR, message, expect, timeout_seconds or self.deadline_seconds)

    def status(self) -> list[PartyStatus]:
        """Workers are asked through the coordinator, so without it they count as not answering."""
        gateways = self.keyring.membership.names("gateway")
        pongs = self._endpoint.gather(dict.fromkeys(gateways, control.Ping()), _PING_SECONDS)
        servers = [PartyStatus.of(name, None) for name in (COORDINATOR, *self.keyring.workers)]
        if pongs:
            self._endpoint.prefer(list(pongs))
            with suppress(WarifuError):
                servers = list(self.ask(control.GetStatus(), control.ClusterStatus, 3 * _PING_SECONDS).parties)
        return servers + [PartyStatus.of(name, pongs.get(name)) for name in gateways]

    def upload(self, matrix: np.ndarray, bound: float | None = None) -> TableUse:
        """Split a table into shares, seal each to its worker, and store them for one job."""
        rows, columns = matrix.shape
        bound = bound or cell_bound(rows)
        # The workers cannot see the numbers, and rely on the bound.
        if not max(matrix.max(), -matrix.min()) <= bound * (1 + 1e-9):
            raise InputError("A table must be standardised before it is uploaded.")
        table = Table(
            id=new_id(), owner=self.keyring.name, rows=rows, columns=columns, chunk_rows=CHUNK_CELLS // columns,
            bound=bound, temporary=True,
        )  # fmt: skip
        signed = self.keyring.sign(table)
        version = digest(signed.content)

        def put(index: int) -> None:
            chunk = matrix[index * table.chunk_rows :][: table.chunk_rows]
            shares = self.sealed_shares(chunk, contexts.chunk(version, index), index)
            self.ask(control.PutChunk(table=table.id, index=index, shares=shares), Done)

        self.ask(control.CreateTable(table=signed), Done)
        with ThreadPoolExecutor(_CHUNKS_IN_FLIGHT) as pool:
            list(pool.map(put, range(table.chunks)))
        return TableUse(table=table.id, version=version, rows=rows, bound=bound, columns=tuple(range(columns)))

    def submit(self, job: Job) -> Signed:
        signed = self.keyring.sign(job)
        self.ask(control.SubmitJob(job=signed), Done)
        return signed

    def sealed_shares(self, values: np.ndarray, context: contexts.Context, turn: int = 0) -> dict[str, bytes]:
        """Workers take turns at holding the one share that is not a seed."""
        workers = self.keyring.workers
        shares = zip(workers, split(values, len(workers), turn), strict=True)
        return {worker: self.keyring.seal(worker, context, share) for worker, share in shares}
