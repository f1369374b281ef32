"""Fetches a model a few pieces at a time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..schemas.federation import PIECE_BYTES, GetModel, ModelPiece

T = TypeVar("T")

_IN_FLIGHT = 3


def each_piece(work: Callable[[int], T], size: int, piece_size: int) -> list[T]:
    pieces = range(-(-size // piece_size))
    if len(pieces) == 1:
        return [work(0)]
    pool = ThreadPoolExecutor(_IN_FLIGHT)
    try:
        return list(pool.map(work, pieces))
    finally:
        pool.shutdown(cancel_futures=True)


def piece_of(model: bytes | None, piece: int) -> ModelPiece:
    return ModelPiece(data=model and model[piece * PIECE_BYTES : (piece + 1) * PIECE_BYTES])


def joined(pieces: Iterable[bytes | None], size: int) -> bytes | None:
    return model if len(model := b"".join(filter(None, pieces))) == size else None


def fetch_model(ask: Callable[[GetModel], ModelPiece], job: str, version: int, size: int) -> bytes | None:
    """None if that version is no longer kept."""
    return joined(
        each_piece(lambda piece: ask(GetModel(job=job, version=version, piece=piece)).data, size, PIECE_BYTES), size
    )
