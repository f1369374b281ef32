"""How values cross between the parties: the dealer's to the workers as shares, and the workers' to each other.

Workers talk to each other only to open a value. `open_masked` adds a fresh mask first, and `reveal` does not.

The dealer's traffic is kept low in three ways:

- A value is dealt only if a worker uses its share, and only in as many bytes as that use needs.
- A sum is dealt in place of its summands, where that is less.
- A summand of a secret that the dealer knows is not dealt at all, if the secret is opened next. The dealer takes it
  off the mask instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ring import WORD, Shape
from .graph import Kind, Node, Side, shared_input

ROUND_BYTES = 250_000
"""What a protocol may deal to save a round. A link of 100 Mbit/s carries this in a round of twice 10 ms."""

Linear = Callable[[Node], Node]
"""A map that commutes with sums, and so can be applied to each share."""


def narrowest(bits: int) -> np.dtype:
    """Return the smallest unsigned type with this many bits."""
    return np.min_scalar_type((1 << bits) - 1)


class Dealt:
    """A value that the dealer knows and the workers hold in shares."""

    def __init__(
        self, value: Node, derive: Callable[[np.dtype], Node] | None = None, cost: int = 0, xor: bool = False
    ) -> None:
        """`derive` is `low_share` where the workers can get that from other shares. Those `cost` so many elements."""
        self.value = value
        self.cost = cost if derive else math.prod(value.shape)
        """How many elements the dealer must send for the workers to have their shares."""
        self._derive = derive or self._deal
        self._xor = xor
        self._shares: dict[np.dtype, Node] = {}

    @property
    def share(self) -> Node:
        return self.low_share(self.value.dtype)

    def low_share(self, dtype: np.dtype) -> Node:
        """Return a share, of the value's own type, that is right only in as many low bits as `dtype` has."""
        if dtype not in self._shares:
            self._shares[dtype] = self._derive(dtype)
        return self._shares[dtype]

    def _deal(self, dtype: np.dtype) -> Node:
        value = self.value
        share = Node(Kind.DEALT_SHARE, Side.WORKERS, value.shape, dtype, (value.astype(dtype),), xor=self._xor)
        return share.astype(value.dtype)

    def map(self, linear: Linear) -> "Dealt":
        """Apply a linear map. That costs no traffic, since the workers apply it to their shares."""
        return Dealt(linear(self.value), lambda dtype: linear(self.low_share(dtype)), self.cost)

    def cheapest(self) -> "Dealt":
        """Return the same value, dealt by itself if that costs less than what it is derived from."""
        return self if self.cost <= math.prod(self.value.shape) else Dealt(self.value)

    def __add__(self, other: "Dealt") -> "Dealt":
        def derive(dtype: np.dtype) -> Node:
            return self.low_share(dtype) + other.low_share(dtype)

        return Dealt(self.value + other.value, derive, self.cost + other.cost).cheapest()

    def __neg__(self) -> "Dealt":
        return self.map(Node.__neg__)

    def __mul__(self, other: "Dealt") -> "Dealt":
        return Dealt(self.value * other.value)


def sum_of(one: Dealt | None, other: Dealt | None) -> Dealt | None:
    """Add two values, of which either may be absent."""
    return one + other if one and other else one or other


@dataclass(frozen=True, eq=False)
class Sharing:
    """A secret as the sum of what the workers hold, less a value that the dealer knows."""

    held: Node
    mask: Dealt | None = None

    @cached_property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.held.shape, self.mask.value.shape) if self.mask else self.held.shape

    @cached_property
    def share(self) -> Node:
        """A worker's additive share of the whole secret."""
        return self.held - self.mask.share if self.mask else self.held

    def map(self, linear: Linear) -> "Sharing":
        """Apply a linear map, which gets each part at the full size."""

        def at_full_size(node: Node) -> Node:
            return linear(node.broadcast_to(self.shape))

        return Sharing(at_full_size(self.held), self.mask and self.mask.map(at_full_size))

    def summed(self, add_up: Linear) -> "Sharing":
        """Apply a linear map that leaves fewer elements."""
        result = self.map(add_up)
        return Sharing(result.held, result.mask and result.mask.cheapest())

    def plus(self, public: Node) -> "Sharing":
        """Add a value that the workers know."""
        return Sharing(self.held + public.first_only(), self.mask)

    def times(self, factor: Node | int) -> "Sharing":
        """Multiply by a value that the workers and the dealer know."""
        return Sharing(self.held * factor, self.mask and self.mask.map(lambda node: node * factor))

    def __add__(self, other: "Sharing") -> "Sharing":
        return Sharing(self.held + other.held, sum_of(self.mask, other.mask))


def open_masked(share: Node, xor: bool = False) -> tuple[Node, Dealt]:
    """Let the workers learn a value plus a fresh uniform mask, in one round. Return that sum and the mask.

    This is the only way to make a mask, so no mask can serve two values.
    """
    mask = Node(Kind.MASK, Side.DEALER, share.shape, share.dtype, xor=xor)
    mask_share = Node(Kind.MASK_SHARE, Side.WORKERS, share.shape, share.dtype, (mask,), xor=xor)
    masked_share = share ^ mask_share if xor else share + mask_share
    return reveal(masked_share, xor), Dealt(mask, lambda _: mask_share)


def reveal(share: Node, xor: bool = False) -> Node:
    """Let the workers learn the value itself, in one round."""
    return Node(Kind.OPENED, Side.WORKERS, share.shape, share.dtype, (share,), xor=xor)


def mask_of(opened: Node) -> Node | None:
    """Return the mask that `open_masked` put on an opened value, or None if it is opened bare."""
    (share,) = opened.parents
    masks = [parent.parents[0] for parent in share.parents if parent.kind is Kind.MASK_SHARE]
    return masks[-1] if masks else None


def masked_input(shape: Shape) -> tuple[Node, Dealt]:
    """Return inputs for what `open_masked` gave in an earlier circuit."""
    mask_share = shared_input(shape)
    public = shared_input(shape)
    mask = Node(Kind.INPUT, Side.DEALER, shape, WORD)
    return public, Dealt(mask, lambda _: mask_share)
