"""Arrays that every party knows, as a traced function sees them."""

from dataclasses import dataclass

import numpy as np

from ..ring import Index, Shape, encode
from .graph import Node, apply, constant


@dataclass(frozen=True)
class Public:
    """An array that every party knows and that changes between runs of a circuit, like a learning rate.

    It can be added to a secret or multiplied with one, from either side. Arithmetic among public values belongs
    outside the circuit.
    """

    __array_ufunc__ = None

    node: Node
    bound: float

    @classmethod
    def of(cls, value: "PublicOperand") -> "Public":
        """Return a fixed number or array as a constant of the circuit."""
        if isinstance(value, Public):
            return value
        array = as_numbers(value)
        return cls(constant(array), float(np.abs(array).max(initial=0)))

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def whole(self) -> bool:
        """Whether it holds integers, which need no fractional bits."""
        return self.node.dtype.kind != "f"

    def __getitem__(self, index: Index) -> "Public":
        return Public(self.node[index], self.bound)

    def __neg__(self) -> "Public":
        return Public(-self.node, self.bound)

    def words(self, scale: int) -> Node:
        """Return it in fixed point."""
        return apply(encode, self.node, scale)


PublicOperand = Public | np.ndarray | float


def as_numbers(value: np.ndarray | float) -> np.ndarray:
    """Return a public value as an array of 64-bit floats, or of 64-bit integers if it is whole."""
    array = np.asarray(value)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
