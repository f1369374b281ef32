"""Moves files and tables a few pieces at a time, so that memory does not grow with their size.

A repository file goes to the coordinator in parts. A table goes to the workers in chunks of shares: first its encoded
rows, and then, if it is to be stored, the bytes of the file that it was read from.
"""

import hashlib
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from ..learning.training.stacking import cell_bound
from ..party import contexts
from ..party.keys import Context, Keyring, digest, new_id
from ..schemas import catalogue, control
from ..schemas.catalogue import PART_BYTES, Item, count_parts
from ..schemas.control import Done
from ..schemas.errors import InputError, WarifuError
from ..schemas.jobs import CHUNK_CELLS, Table, TableUse
from ..schemas.wire import Message, Signed
from ..sharing.ring import WORD, encode, expand, split_words
from .connection import Connection

Piece = TypeVar("Piece")
Result = TypeVar("Result")
OnTransfer = Callable[[int, int], None]
"""Is told how many pieces are done, and how many there are."""

_MAX_IN_FLIGHT = 3
_TIDYING_SECONDS = 3
_CHUNK_BYTES = CHUNK_CELLS * WORD.itemsize
_BOUND_TOLERANCE = 1e-9


def unwatched(done: int, total: int) -> None:
    """Ignore a transfer's progress."""


def _pipelined(
    move: Callable[[int, Piece], Result], pieces: Iterable[Piece], total: int, on_transfer: OnTransfer
) -> Iterator[Result]:
    """Yield `move(index, piece)` for each piece in order, with a few of the calls under way at once."""
    numbered = enumerate(pieces)
    in_flight: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(_MAX_IN_FLIGHT)
    try:
        for done in range(total):
            while len(in_flight) < min(_MAX_IN_FLIGHT, total - done):
                in_flight.append(pool.submit(move, *next(numbered)))
            yield in_flight.popleft().result()
            on_transfer(done + 1, total)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _send_all(put: Callable[[int, Piece], None], pieces: Iterable[Piece], total: int, on_transfer: OnTransfer) -> None:
    for _ in _pipelined(put, pieces, total, on_transfer):
        pass


@contextmanager
def undone_on_failure(connection: Connection, undo: Message) -> Iterator[None]:
    """Send `undo` if the block fails. If that does not get through, the coordinator drops the upload after an hour."""
    try:
        yield
    except BaseException:
        with suppress(WarifuError):
            connection.ask(undo, Done, _TIDYING_SECONDS)
        raise


@dataclass(frozen=True)
class LocalFile:
    """A file on this machine, with the size and SHA-256 that it had when it was measured."""

    origin: Path | bytes
    """Its path, or its content if it was made in memory."""
    size: int
    checksum: bytes

    @classmethod
    def measure(cls, path: Path, max_bytes: int) -> Self:
        """Hash a file, or refuse it if it is missing or too large."""
        if path.is_dir():
            raise InputError(f"{path} is a folder.", remedy="Add its files, or an archive.")
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        size = path.stat().st_size
        if size > max_bytes:
            raise InputError(f"{path} is larger than {max_bytes >> 30} GB, which is the limit.", remedy="Split it.")
        with path.open("rb") as file:
            return cls(path, size, hashlib.file_digest(file, "sha256").digest())

    @classmethod
    def of_bytes(cls, content: bytes) -> Self:
        """Return a file that is never written to this machine's disk."""
        return cls(content, len(content), hashlib.sha256(content).digest())

    def pieces(self, piece_bytes: int) -> Iterator[bytes]:
        """Yield the content. If it has changed, fail before the last piece, so that the upload stays incomplete."""
        hashed = hashlib.sha256()
        with io.BytesIO(self.origin) if isinstance(self.origin, bytes) else self.origin.open("rb") as file:
            for start in range(0, self.size, piece_bytes):
                end = min(start + piece_bytes, self.size)
                piece = file.read(end - start)
                hashed.update(piece)
                has_shrunk = len(piece) < end - start
                if has_shrunk or (end == self.size and hashed.digest() != self.checksum):
                    raise InputError(f"{self.origin} changed while it was read.", remedy="Add it again.")
                yield piece


def verified(pieces: Iterable[bytes], item: Item) -> Iterator[bytes]:
    """Pass on the pieces of a download, and fail at the end unless they have the item's checksum."""
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
        yield piece
    if hashed.digest() != item.checksum:
        raise WarifuError(f"{item.path} came back with another checksum than it was added with, so it was not saved.")


# Repository files.


def send_file(connection: Connection, file_id: str, file: LocalFile, on_transfer: OnTransfer) -> None:
    """Upload a repository file to the coordinator."""

    def put(index: int, part: bytes) -> None:
        connection.ask(catalogue.PutPart(id=file_id, index=index, data=part), Done)

    connection.ask(catalogue.BeginFile(id=file_id, size=file.size), Done)
    _send_all(put, file.pieces(PART_BYTES), count_parts(file.size), on_transfer)


def file_pieces(connection: Connection, item: Item, on_transfer: OnTransfer) -> Iterator[bytes]:
    """Download a repository file, part by part."""

    def get(_: int, index: int) -> bytes:
        return connection.ask(catalogue.GetPart(item=item.id, index=index), catalogue.Part).data

    parts = range(count_parts(item.size))
    return _pipelined(get, parts, len(parts), on_transfer)


# Tables.


def sealed_shares(keyring: Keyring, words: np.ndarray, context: Context, turn: int = 0) -> dict[str, bytes]:
    """Split ring words into shares, and seal each to its worker.

    All shares but one are short seeds. `turn` lets the workers take turns at holding the long one.
    """
    workers = keyring.workers
    shares = split_words(words, len(workers), turn)
    return {worker: keyring.seal(worker, context, share) for worker, share in zip(workers, shares, strict=True)}


def describe_table(
    keyring: Keyring, matrix: np.ndarray, bound: float, table_id: str, key_column: int | None = None
) -> Table:
    """Return the record that announces a matrix to the workers. Refuse a matrix with a cell beyond `bound`."""
    # The workers cannot see the numbers, and rely on the bound. A NaN fails this comparison too.
    cells = matrix[:, :key_column]  # a key comes last
    largest = max(cells.max(initial=0), -cells.min(initial=0))
    if not largest <= bound * (1 + _BOUND_TOLERANCE):
        raise InputError("A table must be standardised before it is uploaded.")
    rows, columns = matrix.shape
    return Table(
        id=table_id,
        owner=keyring.name,
        rows=rows,
        columns=columns,
        chunk_rows=CHUNK_CELLS // columns,
        bound=bound,
        key_column=key_column,
    )


def _chunks(table: Table, matrix: np.ndarray, file: LocalFile | None) -> Iterator[np.ndarray]:
    """Yield a table's rows and then its file, as ring words."""
    for start in range(0, table.rows, table.chunk_rows):
        yield encode(matrix[start : start + table.chunk_rows])
    if file:
        for piece in file.pieces(_CHUNK_BYTES):
            padding = bytes(-len(piece) % WORD.itemsize)
            yield np.frombuffer(bytearray(piece + padding), WORD)


def send_table(
    connection: Connection,
    signed: Signed,
    matrix: np.ndarray,
    file: LocalFile | None = None,
    on_transfer: OnTransfer = unwatched,
) -> None:
    """Upload a signed table's matrix as shares, and the file that it was read from if it is to be stored."""
    table = Table.unpack(signed.content)
    version = digest(signed.content)

    def put(index: int, words: np.ndarray) -> None:
        shares = sealed_shares(connection.keyring, words, contexts.chunk(version, index), turn=index)
        connection.ask(control.PutChunk(table=table.id, index=index, shares=shares), Done)

    connection.ask(control.CreateTable(table=signed), Done)
    _send_all(put, _chunks(table, matrix, file), table.chunks, on_transfer)


def upload(
    connection: Connection, matrix: np.ndarray, bound: float | None = None, key_column: int | None = None
) -> TableUse:
    """Upload a matrix as shares for one job, and return how the job refers to it."""
    table = describe_table(connection.keyring, matrix, bound or cell_bound(len(matrix)), new_id(), key_column)
    signed = connection.keyring.sign(table)
    send_table(connection, signed, matrix)
    columns = tuple(range(table.columns)[:key_column])
    return TableUse(
        table=table.id,
        version=digest(signed.content),
        rows=table.rows,
        bound=table.bound,
        columns=columns,
        key_column=key_column,
    )


def table_pieces(connection: Connection, table: Table, version: bytes, on_transfer: OnTransfer) -> Iterator[bytes]:
    """Download the file that a secret table was made from, by adding up the workers' shares of each chunk."""
    keyring = connection.keyring
    order = connection.order("hand back", table.id)

    def get(pieces_before: int, index: int) -> bytes:
        sealed = connection.ask(control.GetChunk(table=table.id, index=index, order=order), control.Chunk).shares
        context = contexts.handed_back(version, index)
        shape = table.chunk_shape(index)
        shares = [expand(keyring.unseal(worker, context, sealed.get(worker, b"")), shape) for worker in keyring.workers]
        bytes_left = table.file_bytes - pieces_before * _CHUNK_BYTES  # the last chunk is padded to whole words
        return np.sum(shares, axis=0).tobytes()[:bytes_left]

    file_chunks = range(table.row_chunks, table.chunks)
    return _pipelined(get, file_chunks, len(file_chunks), on_transfer)
