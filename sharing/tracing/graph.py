"""The graph of array operations that a traced function leaves behind.

Every node belongs to the dealer, to the workers, or to both. An operation cannot mix the first two,
so the dealer's part of a circuit cannot depend on data, and a worker's cannot contain a whole mask.
"""

import itertools
from collections.abc import Callable
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any

import numpy as np

from ..ring import WORD, Shape, blank


class Side(Flag):
    DEALER = auto()
    WORKERS = auto()
    BOTH = DEALER | WORKERS


class Kind(Enum):
    INPUT = auto()
    COMPUTED = auto()
    MASK = auto()
    """The dealer's sum of the workers' random draws."""
    MASK_SHARE = auto()
    DEALT_SHARE = auto()
    """A worker's share of a value that the dealer computed."""
    OPENED = auto()
    FIRST_ONLY = auto()
    """A public value at the first worker and zero at the others, which makes it a sharing."""


class Node:
    __array_ufunc__ = None
    _serials = itertools.count()

    def __init__(
        self,
        kind: Kind,
        side: Side,
        shape: Shape,
        dtype: np.dtype,
        arguments: tuple[Any, ...] = (),
        function: Callable[..., Any] | None = None,
        xor: bool = False,
    ) -> None:
        self.kind, self.side, self.shape, self.dtype = kind, side, shape, dtype
        self.arguments, self.function, self.xor = arguments, function, xor
        self.parents = [argument for argument in arguments if isinstance(argument, Node)]
        self.serial = next(self._serials)
        self.round: int = max((parent.round for parent in self.parents), default=0) + (kind is Kind.OPENED)
        self.is_constant: bool = kind is Kind.COMPUTED and all(parent.is_constant for parent in self.parents)
        self._results: dict[tuple[np.ufunc, Node | int], Node] = {}

    @cached_property
    def constant(self) -> Any:
        """The value of a node that depends on no input."""
        arguments = (each.constant if isinstance(each, Node) else each for each in self.arguments)
        return self.function and self.function(*arguments)

    def _elementwise(self, function: np.ufunc, other: "Node | int") -> "Node":
        """What is asked for twice is computed once."""
        if (function, other) not in self._results:
            self._results[function, other] = self._new_elementwise(function, other)
        return self._results[function, other]

    def _new_elementwise(self, function: np.ufunc, other: "Node | int") -> "Node":
        if isinstance(other, int):
            constant = self.dtype.type(other % (1 << 8 * self.dtype.itemsize))
            return Node(Kind.COMPUTED, self.side, self.shape, self.dtype, (self, constant), function)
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

    def __getitem__(self, index: Any) -> "Node":
        return apply(lambda array: array[index], self)

    def astype(self, dtype: Any) -> "Node":
        if self.dtype == dtype:
            return self
        return Node(Kind.COMPUTED, self.side, self.shape, np.dtype(dtype), (self, dtype), np.asarray)

    def broadcast_to(self, shape: Shape) -> "Node":
        if self.shape == shape:
            return self
        return Node(Kind.COMPUTED, self.side, shape, self.dtype, (self, shape), np.broadcast_to)

    def first_only(self) -> "Node":
        return Node(Kind.FIRST_ONLY, Side.WORKERS, self.shape, self.dtype, (self,), np.asarray)


def _common_side(nodes: list[Node]) -> Side:
    side = Side.BOTH
    for node in nodes:
        side &= node.side
    if not side:
        raise TypeError("an operation mixes the dealer's values with the workers'")
    return side


def apply(function: Callable[..., Any], *arguments: Any) -> Node:
    """A call of `function`, whose shape and type are found by trying it on zeros."""
    nodes = [argument for argument in arguments if isinstance(argument, Node)]
    trial = function(*(blank(a.shape, a.dtype) if isinstance(a, Node) else a for a in arguments))
    return Node(Kind.COMPUTED, _common_side(nodes), trial.shape, trial.dtype, arguments, function)


def constant(value: np.ndarray) -> Node:
    return apply(lambda: value)


class Dealt:
    """A value that the dealer knows and the workers hold in shares. It is sent only if it is used."""

    def __init__(self, value: Node, share: Callable[[], Node] | None = None, xor: bool = False) -> None:
        self.value, self._share, self._xor = value, share, xor

    @cached_property
    def share(self) -> Node:
        if self._share:
            return self._share()
        value = self.value
        return Node(Kind.DEALT_SHARE, Side.WORKERS, value.shape, value.dtype, (value,), xor=self._xor)

    def map(self, linear: Callable[[Node], Node]) -> "Dealt":
        """A linear function costs no traffic: the workers apply it to their shares."""
        return Dealt(linear(self.value), lambda: linear(self.share))

    def __add__(self, other: "Dealt") -> "Dealt":
        return Dealt(self.value + other.value, lambda: self.share + other.share)

    def __mul__(self, other: "Dealt") -> "Dealt":
        return Dealt(self.value * other.value)


def open_masked(share: Node, xor: bool = False) -> tuple[Node, Dealt]:
    """One round: the workers learn the value plus a fresh uniform mask. Returns that sum and the mask.

    This is the only way to make a mask, so no mask can serve two values.
    """
    mask = Node(Kind.MASK, Side.DEALER, share.shape, share.dtype, xor=xor)
    mask_share = Node(Kind.MASK_SHARE, Side.WORKERS, share.shape, share.dtype, (mask,), xor=xor)
    return reveal(share ^ mask_share if xor else share + mask_share, xor), Dealt(mask, lambda: mask_share)


def reveal(share: Node, xor: bool = False) -> Node:
    """One round: the workers learn the value itself."""
    return Node(Kind.OPENED, Side.WORKERS, share.shape, share.dtype, (share,), xor=xor)


def shared_input(shape: Shape) -> Node:
    return Node(Kind.INPUT, Side.WORKERS, shape, WORD)


def masked_input(shape: Shape) -> tuple[Node, Dealt]:
    """What `open_masked` returned in an earlier circuit."""
    mask_share = shared_input(shape)
    return shared_input(shape), Dealt(Node(Kind.INPUT, Side.DEALER, shape, WORD), lambda: mask_share)


def public_input(shape: Shape, dtype: np.dtype) -> Node:
    return Node(Kind.INPUT, Side.BOTH, shape, dtype)
