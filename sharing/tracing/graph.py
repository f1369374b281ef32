"""The graph of array operations that a traced function leaves behind.

One graph describes the work of all parties. Every node has a side:

    DEALER    masks, and whatever is computed from them
    WORKERS   shares, openings, and whatever is computed from them
    BOTH      constants and public inputs

An operation cannot mix the first two. So the dealer's part of a circuit cannot depend on data, and a worker's cannot
contain a whole mask. Only two kinds of node cross from the dealer to the workers, and both arrive as shares: the share
of a mask, and the share of a value that was computed from masks. `shares.py` makes both.

Each computed node names the numpy function that defines it. The operators, `take`, `count_bits` and `total` can also
be compiled into one loop with their neighbours (see `compiling/`). `apply` takes any function, and is never compiled.
"""

import itertools
from collections.abc import Callable
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..ring import WORD, Index, Shape, blank


class Side(Flag):
    """Who can compute a node."""

    DEALER = auto()
    WORKERS = auto()
    BOTH = DEALER | WORKERS


class Kind(Enum):
    """Where a node's value comes from."""

    INPUT = auto()
    COMPUTED = auto()
    """A function of other nodes."""
    MASK = auto()
    """The dealer's sum of the workers' random draws."""
    MASK_SHARE = auto()
    """One worker's random draw."""
    DEALT_SHARE = auto()
    """A worker's share of a value that the dealer computed."""
    OPENED = auto()
    """The sum of all workers' shares. It takes a round."""
    FIRST_ONLY = auto()
    """A public value at the first worker and zero at the others, which makes it a sharing."""


class Node:
    """An array of known shape and type, whose value exists only when a circuit runs. Its operators make new nodes."""

    __array_ufunc__ = None
    _serials = itertools.count()

    def __init__(
        self,
        kind: Kind,
        side: Side,
        shape: Shape,
        dtype: np.dtype,
        arguments: tuple[object, ...] = (),
        function: Callable[..., Any] | None = None,
        xor: bool = False,
    ) -> None:
        self.kind = kind
        self.side = side
        self.shape = shape
        self.dtype = dtype
        self.arguments = arguments
        self.function = function
        self.xor = xor
        """Whether its shares combine by XOR, and not by addition."""
        self.is_rearranged = False
        """Whether its function only picks elements of its one parent, and so may return a view."""
        self.parents = [argument for argument in arguments if isinstance(argument, Node)]
        self.serial = next(self._serials)
        """Parents come before their children in this order, and every party gets the same order."""
        self.round: int = max([parent.round for parent in self.parents], default=0)
        """How many rounds must pass before its value is known."""
        if kind is Kind.OPENED:
            self.round += 1
        self.is_constant: bool = kind is Kind.COMPUTED and all(parent.is_constant for parent in self.parents)
        self._results: dict[tuple[np.ufunc, Node | float], Node] = {}

    @cached_property
    def constant(self) -> np.ndarray:
        """The value of a node that depends on no input."""
        assert self.function
        return self.function(*(each.constant if isinstance(each, Node) else each for each in self.arguments))

    def _elementwise(self, function: np.ufunc, other: "Node | float") -> "Node":
        """Return the node for an operator. What is asked for twice is computed once."""
        if (function, other) not in self._results:
            self._results[function, other] = self._new_elementwise(function, other)
        return self._results[function, other]

    def _new_elementwise(self, function: np.ufunc, other: "Node | float") -> "Node":
        if not isinstance(other, Node):
            if self.dtype.kind == "u":
                other %= 1 << (8 * self.dtype.itemsize)
            return Node(Kind.COMPUTED, self.side, self.shape, self.dtype, (self, self.dtype.type(other)), function)
        if self.dtype != other.dtype:
            raise TypeError("an operator needs operands of one type")
        shape = self.shape if self.shape == other.shape else np.broadcast_shapes(self.shape, other.shape)
        return Node(Kind.COMPUTED, _common_side([self, other]), shape, self.dtype, (self, other), function)

    def __add__(self, other: "Node | float") -> "Node":
        return self if other == 0 else self._elementwise(np.add, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self if other == 0 else self._elementwise(np.subtract, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self if other == 1 else self._elementwise(np.multiply, other)

    def __and__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.bitwise_and, other)

    def __or__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.bitwise_or, other)

    def __xor__(self, other: "Node | int") -> "Node":
        return self if other == 0 else self._elementwise(np.bitwise_xor, other)

    def __lshift__(self, other: "Node | int") -> "Node":
        return self if other == 0 else self._elementwise(np.left_shift, other)

    def __rshift__(self, other: "Node | int") -> "Node":
        return self if other == 0 else self._elementwise(np.right_shift, other)

    def __neg__(self) -> "Node":
        return Node(Kind.COMPUTED, self.side, self.shape, self.dtype, (self,), np.negative)

    def __getitem__(self, index: Index) -> "Node":
        return rearranged(lambda array: array[index], self)

    def reshape(self, shape: Shape) -> "Node":
        return self if self.shape == shape else rearranged(np.reshape, self, shape)

    @property
    def mT(self) -> "Node":
        return rearranged(np.matrix_transpose, self)

    def broadcast_to(self, shape: Shape) -> "Node":
        return self if self.shape == shape else rearranged(np.broadcast_to, self, shape)

    def astype(self, dtype: DTypeLike) -> "Node":
        """Convert the elements. A whole number keeps its low bits, and a float must fit."""
        if self.dtype == dtype:
            return self
        return Node(Kind.COMPUTED, self.side, self.shape, np.dtype(dtype), (self, dtype), np.asarray)

    def count_bits(self) -> "Node":
        """Return how many bits of each unsigned element are set."""
        return Node(Kind.COMPUTED, self.side, self.shape, np.dtype(np.uint8), (self,), np.bitwise_count)

    def total(self) -> "Node":
        """Return the sum of all words, as an array of one."""
        return Node(Kind.COMPUTED, self.side, (1,), WORD, (self,), add_all)

    def first_only(self) -> "Node":
        """Return a sharing of this public value: the first worker holds it, and the others hold zero."""
        return Node(Kind.FIRST_ONLY, Side.WORKERS, self.shape, self.dtype, (self,), np.asarray)


def _common_side(nodes: list[Node]) -> Side:
    sides = {node.side for node in nodes} - {Side.BOTH}
    if len(sides) > 1:
        raise TypeError("an operation mixes the dealer's values with the workers'")
    return sides.pop() if sides else Side.BOTH


def add_all(words: np.ndarray) -> np.ndarray:
    """Compute `Node.total`."""
    return np.add.reduce(words, axis=None).reshape(1)


def entries_at(indices: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Compute `take`."""
    return table.take(indices.astype(np.intp) & (len(table) - 1))


def take(table: np.ndarray, indices: Node) -> Node:
    """Return entries of a fixed, flat table. Indices count modulo its length, which is a power of two."""
    if table.ndim != 1 or len(table).bit_count() != 1 or not table.flags.c_contiguous:
        raise ValueError("a table must be flat, and its length a power of two")
    return Node(Kind.COMPUTED, indices.side, indices.shape, table.dtype, (indices, table), entries_at)


def call(function: Callable[..., Any], shape: Shape, dtype: np.dtype, *arguments: object) -> Node:
    """Return the node for a call of `function`, whose result has this shape and type."""
    nodes = [argument for argument in arguments if isinstance(argument, Node)]
    return Node(Kind.COMPUTED, _common_side(nodes), shape, dtype, arguments, function)


def apply(function: Callable[..., Any], *arguments: object) -> Node:
    """Return the node for a call of `function`. Its shape and type are found by trying the call on zeros."""
    zeros = [blank(each.shape, each.dtype) if isinstance(each, Node) else each for each in arguments]
    trial = function(*zeros)
    return call(function, trial.shape, trial.dtype, *arguments)


def rearranged(function: Callable[..., Any], node: Node, *arguments: object) -> Node:
    """Return the node for a function that only picks or repeats elements."""
    result = apply(function, node, *arguments)
    result.is_rearranged = True
    return result


def constant(value: np.ndarray) -> Node:
    """Return the node for an array that is the same in every run."""
    return apply(lambda: value)


def shared_input(shape: Shape) -> Node:
    """Return an input of words that only workers have."""
    return Node(Kind.INPUT, Side.WORKERS, shape, WORD)


def public_input(shape: Shape, dtype: np.dtype) -> Node:
    """Return an input that every party has."""
    return Node(Kind.INPUT, Side.BOTH, shape, dtype)
