"""Cuts long messages to fit the broker, and joins them again."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ..schemas.errors import BadMessageError, InputError

FRAGMENT_BYTES = 8 << 20
"""RabbitMQ 4 refuses a message over 16 MiB by default."""
MAX_MESSAGE_BYTES = 256 << 20
_MAX_UNFINISHED = 64

Body = TypeVar("Body", bytes, memoryview)

_HEADER = struct.Struct("<8sHH")  # the message's id, the fragment's index, and the number of fragments
_WHOLE = _HEADER.pack(b"", 0, 1)


def fragments(body: bytes) -> Iterator[bytes]:
    """Yield a message in fragments, each with a header. An empty message has one too."""
    if len(body) > MAX_MESSAGE_BYTES:
        raise InputError(f"A message of {len(body) >> 20} MB is over the limit of {MAX_MESSAGE_BYTES >> 20} MB.")
    starts = range(0, max(len(body), 1), FRAGMENT_BYTES)
    message_id = os.urandom(8) if len(starts) > 1 else b""
    for index, start in enumerate(starts):
        yield _HEADER.pack(message_id, index, len(starts)) + memoryview(body)[start : start + FRAGMENT_BYTES]


def fragments_in_parts(parts: Sequence[bytes]) -> list[Sequence[bytes]]:
    """Return the fragments of a message that is given in parts. A message that fits into one is not copied."""
    if sum(map(len, parts)) <= FRAGMENT_BYTES:
        return [(_WHOLE, *parts)]
    return [(fragment,) for fragment in fragments(b"".join(parts))]


class Joiner:
    """Puts messages together again. The fragments of one come in order, but may lie between those of others."""

    def __init__(self) -> None:
        self._unfinished: dict[bytes, list[memoryview]] = {}

    def add(self, fragment: Body) -> Body | bytes | None:
        """Take a fragment, and return the whole message if that completes it."""
        if not _HEADER.size <= len(fragment) <= _HEADER.size + FRAGMENT_BYTES:
            raise BadMessageError("A message has an impossible length.")
        message_id, index, count = _HEADER.unpack_from(fragment)
        if (index, count) == (0, 1):
            return fragment[_HEADER.size :]
        if not index < count <= MAX_MESSAGE_BYTES // FRAGMENT_BYTES:
            raise BadMessageError("A message has an impossible header.")
        parts = self._unfinished.get(message_id, [])
        if index != len(parts):
            return None
        parts.append(memoryview(fragment)[_HEADER.size :])
        if len(parts) == count:
            self._unfinished.pop(message_id, None)
            return b"".join(parts)
        self._unfinished[message_id] = parts
        self._drop_oldest()
        return None

    def _drop_oldest(self) -> None:
        """Keep within the limits, so that a sender that died midway cannot hold memory for ever."""
        while len(self._unfinished) > _MAX_UNFINISHED or self._held_bytes() > 2 * MAX_MESSAGE_BYTES:
            oldest = next(iter(self._unfinished))
            del self._unfinished[oldest]

    def _held_bytes(self) -> int:
        return sum(len(part) for parts in self._unfinished.values() for part in parts)
