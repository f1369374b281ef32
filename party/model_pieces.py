"""Cuts a federated model into pieces that fit a message, and moves them a few at a time."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..schemas.federation import PIECE_BYTES, GetModel, ModelPiece

T = TypeVar("T")

_MAX_IN_FLIGHT = 3


def each_piece(work: Callable[[int], T], size: int, piece_size: int) -> list[T]:
    """Call `work` with the number of each piece, a few at a time, and return the results in order."""
    count = math.ceil(size / piece_size)
    if count == 1:
        return [work(0)]
    pool = ThreadPoolExecutor(_MAX_IN_FLIGHT)
    try:
        return list(pool.map(work, range(count)))
    finally:
        pool.shutdown(cancel_futures=True)


def piece_of(model: bytes | None, piece: int) -> ModelPiece:
    """Return one piece of a model as a reply. It has no data if there is no model."""
    if model is None:
        return ModelPiece(data=None)
    start = piece * PIECE_BYTES
    return ModelPiece(data=model[start : start + PIECE_BYTES])


def joined(pieces: Iterable[bytes | None], size: int) -> bytes | None:
    """Return the model that the pieces make up, or None if they do not have its size."""
    model = b"".join(piece for piece in pieces if piece)
    return model if len(model) == size else None


def fetch_model(ask: Callable[[GetModel], ModelPiece], job: str, version: int, size: int) -> bytes | None:
    """Fetch a version of a job's model, or return None if it is no longer kept."""

    def fetch(piece: int) -> bytes | None:
        return ask(GetModel(job=job, version=version, piece=piece)).data

    return joined(each_piece(fetch, size, PIECE_BYTES), size)
