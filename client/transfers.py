"""Moves files and tables a few pieces at a time, so that memory does not grow with their size."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..learning.training.folds import cell_bound
from ..party import contexts
from ..party.keys import Context, Keyring, digest, new_id
from ..schemas import catalogue, control
from ..schemas.catalogue import PART_BYTES, Item, parts_of
from ..schemas.control import Done
from ..schemas.errors import InputError, WarifuError
from ..schemas.jobs import CHUNK_CELLS, Table, TableUse
from ..schemas.wire import Message, Signed
from ..sharing.ring import WORD, encode, expand, split_words
from .connection import Connection

T = TypeVar("T")
R = TypeVar("R")
OnTransfer = Callable[[int, int], None]
"""Gets the pieces done, and their number."""

_IN_FLIGHT = 3
_TIDYING_SECONDS = 3


def unwatched(done: int, total: int) -> None:
    pass


def _in_order(work: Callable[[T], R], pieces: Iterable[T], total: int, on_transfer: OnTransfer) -> Iterator[R]:
    under_way: deque[Future[R]] = deque()
    pieces, pool = iter(pieces), ThreadPoolExecutor(_IN_FLIGHT)
    try:
        for done in range(total):
            under_way.extend(
                pool.submit(work, next(pieces)) for _ in range(min(_IN_FLIGHT, total - done) - len(under_way))
            )
            yield under_way.popleft().result()
            on_transfer(done + 1, total)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def undone_on_failure(connection: Connection, undo: Message) -> Iterator[None]:
    """If this does not get through, the coordinator drops the upload after an hour."""
    try:
        yield
    except BaseException:
        with suppress(WarifuError):
            connection.ask(undo, Done, _TIDYING_SECONDS)
        raise


def measure(path: Path) -> tuple[int, bytes]:
    """A file's size and SHA-256."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}." if not path.is_dir() else f"{path} is a folder. Add its files, or an archive."
        )
    with path.open("rb") as file:
        return path.stat().st_size, hashlib.file_digest(file, "sha256").digest()


def _pieces(path: Path, size: int, checksum: bytes, piece_bytes: int) -> Iterator[bytes]:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, piece_bytes):
            hashed.update(piece := file.read(wanted := min(piece_bytes, size - start)))
            if len(piece) < wanted or (start + wanted == size and hashed.digest() != checksum):
                raise InputError(f"{path} changed while it was read. Add it again.")
            yield piece


def checked(pieces: Iterable[bytes], checksum: bytes, path: str) -> Iterator[bytes]:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
        yield piece
    if hashed.digest() != checksum:
        raise WarifuError(f"{path} came back with another checksum than it was added with, so it was not saved.")


# Repository files.


def send_file(
    connection: Connection, file: str, path: Path, size: int, checksum: bytes, on_transfer: OnTransfer
) -> None:
    def put(numbered: tuple[int, bytes]) -> Done:
        return connection.ask(catalogue.PutPart(id=file, index=numbered[0], data=numbered[1]), Done)

    connection.ask(catalogue.BeginFile(id=file, size=size), Done)
    list(_in_order(put, enumerate(_pieces(path, size, checksum, PART_BYTES)), parts_of(size), on_transfer))


def file_pieces(connection: Connection, item: Item, on_transfer: OnTransfer) -> Iterator[bytes]:
    def get(index: int) -> bytes:
        return connection.ask(catalogue.GetPart(item=item.id, index=index), catalogue.Part).data

    return _in_order(get, range(parts_of(item.size)), parts_of(item.size), on_transfer)


# Tables.


def sealed_shares(keyring: Keyring, words: np.ndarray, context: Context, turn: int = 0) -> dict[str, bytes]:
    """Workers take turns at holding the one share that is not a seed."""
    shares = zip(keyring.workers, split_words(words, len(keyring.workers), turn), strict=True)
    return {worker: keyring.seal(worker, context, share) for worker, share in shares}


def describe_table(keyring: Keyring, matrix: np.ndarray, bound: float, table_id: str) -> Table:
    # The workers cannot see the numbers, and rely on the bound.
    if not max(matrix.max(), -matrix.min()) <= bound * (1 + 1e-9):
        raise InputError("A table must be standardised before it is uploaded.")
    rows, columns = matrix.shape
    return Table(
        id=table_id, owner=keyring.name, rows=rows, columns=columns, chunk_rows=CHUNK_CELLS // columns, bound=bound
    )


def send_table(
    connection: Connection,
    signed: Signed,
    matrix: np.ndarray,
    file: Iterable[bytes] = (),
    on_transfer: OnTransfer = unwatched,
) -> None:
    table, version = Table.unpack(signed.content), digest(signed.content)

    def chunks() -> Iterator[np.ndarray]:
        yield from (
            encode(matrix[start : start + table.chunk_rows]) for start in range(0, table.rows, table.chunk_rows)
        )
        yield from (np.frombuffer(bytearray(piece + bytes(-len(piece) % WORD.itemsize)), WORD) for piece in file)

    def put(numbered: tuple[int, np.ndarray]) -> Done:
        index, words = numbered
        shares = sealed_shares(connection.keyring, words, contexts.chunk(version, index), index)
        return connection.ask(control.PutChunk(table=table.id, index=index, shares=shares), Done)

    connection.ask(control.CreateTable(table=signed), Done)
    list(_in_order(put, enumerate(chunks()), table.chunks, on_transfer))


def table_file(path: Path, size: int, checksum: bytes) -> Iterator[bytes]:
    return _pieces(path, size, checksum, CHUNK_CELLS * WORD.itemsize)


def upload(connection: Connection, matrix: np.ndarray, bound: float | None = None) -> TableUse:
    """Split a table into shares, seal each to its worker, and store them for one job."""
    table = describe_table(connection.keyring, matrix, bound or cell_bound(len(matrix)), new_id())
    send_table(connection, signed := connection.keyring.sign(table), matrix)
    columns = tuple(range(table.columns))
    return TableUse(table=table.id, version=digest(signed.content), rows=table.rows, bound=table.bound, columns=columns)


def table_pieces(connection: Connection, table: Table, version: bytes, on_transfer: OnTransfer) -> Iterator[bytes]:
    """The file that a secret table was made from."""
    keyring, order = connection.keyring, connection.order("hand back", table.id)

    def get(index: int) -> bytes:
        sealed = connection.ask(control.GetChunk(table=table.id, index=index, order=order), control.Chunk).shares
        context, shape = contexts.handed_back(version, index), table.chunk_shape(index)
        shares = [expand(keyring.unseal(worker, context, sealed.get(worker, b"")), shape) for worker in keyring.workers]
        return np.sum(shares, axis=0).tobytes()[
            : table.file_bytes - (index - table.row_chunks) * CHUNK_CELLS * WORD.itemsize
        ]

    return _in_order(get, range(table.row_chunks, table.chunks), table.chunks - table.row_chunks, on_transfer)
