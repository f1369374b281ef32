"""The graph of array operations that a traced function leaves behind.

One graph describes the work of all parties. Every node has a side:

    DEALER    masks, and whatever is computed from them
    WORKERS   shares, openings, and whatever is computed from them
    BOTH      constants and public inputs

An operation cannot mix the first two. So the dealer's part of a circuit cannot depend on data, and a worker's cannot
contain a whole mask. Only two kinds of node cross from the dealer to the workers, and both arrive as shares: the share
of a mask, and the share of a value that was computed from masks (`Dealt`).

Workers talk to each other only to open a value. `open_masked` adds a fresh mask first, and `reveal` does not.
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
        self.parents = [argument for argument in arguments if isinstance(argument, Node)]
        self.serial = next(self._serials)
        """Parents come before their children in this order, and every party gets the same order."""
        self.round: int = max((parent.round for parent in self.parents), default=0)
        """How many rounds must pass before its value is known."""
        if kind is Kind.OPENED:
            self.round += 1
        self.is_constant: bool = kind is Kind.COMPUTED and all(parent.is_constant for parent in self.parents)
        self._results: dict[tuple[np.ufunc, Node | int], Node] = {}

    @cached_property
    def constant(self) -> np.ndarray:
        """The value of a node that depends on no input."""
        assert self.function
        return self.function(*(each.constant if isinstance(each, Node) else each for each in self.arguments))

    def _elementwise(self, function: np.ufunc, other: "Node | int") -> "Node":
        """Return the node for an operator. What is asked for twice is computed once."""
        if (function, other) not in self._results:
            self._results[function, other] = self._new_elementwise(function, other)
        return self._results[function, other]

    def _new_elementwise(self, function: np.ufunc, other: "Node | int") -> "Node":
        if isinstance(other, int):
            modulus = 1 << (8 * self.dtype.itemsize)
            scalar = self.dtype.type(other % modulus)
            return Node(Kind.COMPUTED, self.side, self.shape, self.dtype, (self, scalar), function)
        shape = np.broadcast_shapes(self.shape, other.shape)
        dtype = np.promote_types(self.dtype, other.dtype)
        return Node(Kind.COMPUTED, _common_side([self, other]), shape, dtype, (self, other), function)

    def __add__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.add, other)

    def __sub__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.subtract, other)

    def __mul__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.multiply, other)

    def __and__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.bitwise_and, other)

    def __or__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.bitwise_or, other)

    def __xor__(self, other: "Node | int") -> "Node":
        return self._elementwise(np.bitwise_xor, other)

    def __lshift__(self, other: "Node | int") -> "Node":
        return self if other == 0 else self._elementwise(np.left_shift, other)

    def __rshift__(self, other: "Node | int") -> "Node":
        return self if other == 0 else self._elementwise(np.right_shift, other)

    def __neg__(self) -> "Node":
        return Node(Kind.COMPUTED, self.side, self.shape, self.dtype, (self,), np.negative)

    def __getitem__(self, index: Index) -> "Node":
        return apply(lambda array: array[index], self)

    def astype(self, dtype: DTypeLike) -> "Node":
        if self.dtype == dtype:
            return self
        return Node(Kind.COMPUTED, self.side, self.shape, np.dtype(dtype), (self, dtype), np.asarray)

    def broadcast_to(self, shape: Shape) -> "Node":
        if self.shape == shape:
            return self
        return Node(Kind.COMPUTED, self.side, shape, self.dtype, (self, shape), np.broadcast_to)

    def first_only(self) -> "Node":
        """Return a sharing of this public value: the first worker holds it, and the others hold zero."""
        return Node(Kind.FIRST_ONLY, Side.WORKERS, self.shape, self.dtype, (self,), np.asarray)


def _common_side(nodes: list[Node]) -> Side:
    side = Side.BOTH
    for node in nodes:
        side &= node.side
    if not side:
        raise TypeError("an operation mixes the dealer's values with the workers'")
    return side


def apply(function: Callable[..., Any], *arguments: object) -> Node:
    """Return the node for a call of `function`. Its shape and type are found by trying the call on zeros."""
    nodes = [argument for argument in arguments if isinstance(argument, Node)]
    zeros = [blank(each.shape, each.dtype) if isinstance(each, Node) else each for each in arguments]
    trial = function(*zeros)
    return Node(Kind.COMPUTED, _common_side(nodes), trial.shape, trial.dtype, arguments, function)


def constant(value: np.ndarray) -> Node:
    """Return the node for an array that is the same in every run."""
    return apply(lambda: value)


class Dealt:
    """A value that the dealer knows and the workers hold in shares. It is sent only if its share is used."""

    def __init__(self, value: Node, share: Callable[[], Node] | None = None, xor: bool = False) -> None:
        """`share` says how the workers get their shares by themselves, where they can."""
        self.value = value
        self._derive_share = share
        self._xor = xor

    @cached_property
    def share(self) -> Node:
        if self._derive_share:
            return self._derive_share()
        value = self.value
        return Node(Kind.DEALT_SHARE, Side.WORKERS, value.shape, value.dtype, (value,), xor=self._xor)

    def map(self, linear: Callable[[Node], Node]) -> "Dealt":
        """Apply a linear function. That costs no traffic, since the workers apply it to their shares."""
        return Dealt(linear(self.value), lambda: linear(self.share))

    def __add__(self, other: "Dealt") -> "Dealt":
        return Dealt(self.value + other.value, lambda: self.share + other.share)

    def __mul__(self, other: "Dealt") -> "Dealt":
        return Dealt(self.value * other.value)


def open_masked(share: Node, xor: bool = False) -> tuple[Node, Dealt]:
    """Let the workers learn a value plus a fresh uniform mask, in one round. Return that sum and the mask.

    This is the only way to make a mask, so no mask can serve two values.
    """
    mask = Node(Kind.MASK, Side.DEALER, share.shape, share.dtype, xor=xor)
    mask_share = Node(Kind.MASK_SHARE, Side.WORKERS, share.shape, share.dtype, (mask,), xor=xor)
    masked_share = share ^ mask_share if xor else share + mask_share
    return reveal(masked_share, xor), Dealt(mask, lambda: mask_share)


def reveal(share: Node, xor: bool = False) -> Node:
    """Let the workers learn the value itself, in one round."""
    return Node(Kind.OPENED, Side.WORKERS, share.shape, share.dtype, (share,), xor=xor)


def mask_of(opened: Node) -> Node | None:
    """Return the mask that `open_masked` put on an opened value, or None if it is opened bare."""
    (share,) = opened.parents
    masks = [parent.parents[0] for parent in share.parents if parent.kind is Kind.MASK_SHARE]
    return masks[-1] if masks else None


def shared_input(shape: Shape) -> Node:
    """Return an input of words that only workers have."""
    return Node(Kind.INPUT, Side.WORKERS, shape, WORD)


def masked_input(shape: Shape) -> tuple[Node, Dealt]:
    """Return inputs for what `open_masked` gave in an earlier circuit."""
    mask_share = shared_input(shape)
    public = shared_input(shape)
    mask = Node(Kind.INPUT, Side.DEALER, shape, WORD)
    return public, Dealt(mask, lambda: mask_share)


def public_input(shape: Shape, dtype: np.dtype) -> Node:
    """Return an input that every party has."""
    return Node(Kind.INPUT, Side.BOTH, shape, dtype)
