"""Where a circuit's masks, dealt values and openings lie in buffers of bytes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .graph import Node

PIECE_BYTES = 256 << 10
"""A buffer is drawn and dealt in pieces of this size. One stays in the cache, and holds a slow link up only briefly."""


class Section(NamedTuple):
    """A stretch of a buffer whose shares all combine in the same way."""

    place: slice
    dtype: np.dtype
    xor: bool


class Piece(NamedTuple):
    """A stretch of a buffer, with its sections counted from its own start."""

    place: slice
    sections: list[Section]

    @property
    def size(self) -> int:
        return self.place.stop - self.place.start

    def combine(self, total: np.ndarray, part: np.ndarray, arithmetic: np.ufunc) -> None:
        """Add or subtract this piece's shares into a whole buffer. Sections of XOR shares use XOR for both."""
        own = total[self.place]
        for place, dtype, xor in self.sections:
            operation = np.bitwise_xor if xor else arithmetic
            target = own[place].view(dtype)
            operation(target, part[place].view(dtype), out=target)


class BufferLayout:
    """Places for some nodes in one buffer of bytes, grouped so that few numpy calls can combine two such buffers."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        groups: dict[tuple[np.dtype, bool], list[Node]] = {}
        for node in nodes:
            groups.setdefault((node.dtype, node.xor), []).append(node)
        self.places: dict[Node, slice] = {}
        self.sections: list[Section] = []
        self.size = 0
        # With the widest types first, every array is aligned.
        for members in sorted(groups.values(), key=lambda members: -members[0].dtype.itemsize):
            self._add_section(members)
        self.pieces = [self.piece(slice(start, start + PIECE_BYTES)) for start in range(0, self.size, PIECE_BYTES)]

    def _add_section(self, members: list[Node]) -> None:
        start = self.size
        for node in members:
            length = math.prod(node.shape) * node.dtype.itemsize
            self.places[node] = slice(self.size, self.size + length)
            self.size += length
        self.sections.append(Section(slice(start, self.size), members[0].dtype, members[0].xor))

    def piece(self, stretch: slice) -> Piece:
        """Return a stretch of the buffer that begins at a whole word."""
        start, end, _ = stretch.indices(self.size)
        sections = [
            Section(slice(max(place.start, start) - start, min(place.stop, end) - start), dtype, xor)
            for place, dtype, xor in self.sections
            if place.start < end and place.stop > start
        ]
        return Piece(slice(start, end), sections)

    def views(self, buffer: np.ndarray) -> dict[Node, np.ndarray]:
        """Return each node's array inside a buffer."""
        return {node: np.ndarray(node.shape, node.dtype, buffer, place.start) for node, place in self.places.items()}
