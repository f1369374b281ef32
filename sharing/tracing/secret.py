"""Secret arrays, which behave like numpy's while a function is traced.

Each carries a scale (its fractional bits) and a public bound. From those it decides for itself when to
truncate, when to open under a mask, and where a range guard must keep a result inside the ring.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.errors import RangeError
from ..ring import PRECISION, ROOM, WORD, Shape, encode
from .forms import Form, Opening
from .graph import Dealt, Node, apply, constant
from .range_checks import SLACK, RangeChecks

_PRODUCT_ROOM = ROOM / 4  # leaves room to add a few products up
_LAST_PLACE = 2.0**-PRECISION
_SHORTEST_PIECE = 128
_MAX_TERMS = 2  # a longer form costs more to multiply than to open afresh


@dataclass(frozen=True)
class Public:
    """An array that every party knows and that changes between runs of a circuit, like a learning rate."""

    __array_ufunc__ = None

    node: Node
    bound: float

    @classmethod
    def of(cls, value: "Public | np.ndarray | float") -> "Public":
        if isinstance(value, Public):
            return value
        array = np.asarray(value)
        array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        return cls(constant(array), float(np.abs(array).max(initial=0)))

    @property
    def whole(self) -> bool:
        return self.node.dtype.kind != "f"

    def __getitem__(self, index: Any) -> "Public":
        return Public(self.node[index], self.bound)

    def words(self, scale: int) -> Node:
        return apply(encode, self.node, scale)


Operand = Public | np.ndarray | float


class Secret:
    __array_ufunc__ = None

    def __init__(
        self, faults: RangeChecks, value: Node | Form, scale: int, bound: float, precision: int = PRECISION
    ) -> None:
        if bound * 2.0**scale >= ROOM:
            raise RangeError("This calculation can outgrow 64 bits. Use a smaller batch or a smaller model.")
        self.faults, self.scale, self.bound, self.precision = faults, scale, bound, precision
        self.share = value.share if isinstance(value, Form) else value
        self._form = value if isinstance(value, Form) else None
        self._opening: Opening | None = None
        self._reduced: Secret | None = None
        self._origin: tuple[Secret, Callable[[Node], Node]] | None = None

    @property
    def shape(self) -> Shape:
        return self.share.shape

    # What the engine does behind the arithmetic.

    def opening(self) -> Opening:
        """This value under a mask. It is opened at most once, and its slices share that opening."""
        if self._opening is None:
            form = self._known_form()
            if form and form.mask and not form.terms:
                self._opening = Opening(form.public, form.mask).map(lambda n: n.broadcast_to(self.shape))
            elif self._origin:
                self._opening = self._origin[0].opening().map(self._origin[1])
            else:
                self._opening = Opening.of(self.share)
            self._form = self._opening.form
        return self._opening

    def form(self) -> Form:
        return self._known_form() or self.opening().form

    def _known_form(self) -> Form | None:
        if self._form is None and self._origin and (whole := self._origin[0]._known_form()):
            self._form = whole.map(self._origin[1])
        return self._form

    def reduced(self) -> "Secret":
        """The same value without the extra fractional bits that products leave."""
        if self.scale <= self.precision:
            return self
        if self._reduced is None and self._origin:
            self._reduced = self._origin[0].reduced()._view(self._origin[1])
        elif self._reduced is None:
            form = self.opening().truncated(self.scale - self.precision)
            self._reduced = Secret(self.faults, form, self.precision, self.bound, self.precision)
        self._reduced.bound = self.bound + _LAST_PLACE
        return self._reduced

    def stored(self) -> "Secret":
        """The same value at exactly the working precision."""
        ordinary = self if self.precision == PRECISION else Secret(self.faults, self.share, self.scale, self.bound)
        return ordinary.reduced().at_scale(PRECISION)

    def at_scale(self, scale: int) -> "Secret":
        """The same value with more fractional bits."""
        if scale == self.scale:
            return self
        factor = 1 << scale - self.scale
        return self._linear(self.share * factor, lambda form: form.times(factor), scale, self.bound)

    def check_range(self, limit: float) -> None:
        """Fail the job unless this value is within `limit`, a power of two, give or take the slack."""
        if math.frexp(limit)[0] != 0.5:
            raise ValueError("a guard's limit must be a power of two")
        if self.bound > limit * SLACK:
            self.faults.require_within(self.opening(), round(math.log2(limit)) + self.scale)
            self.bound = limit * SLACK

    def _guard_bound(self, bound: float) -> None:
        if self.bound > bound:
            self.check_range(2.0 ** math.floor(math.log2(bound / SLACK)))

    def _linear(self, share: Node, on_form: Callable[[Form], Form | None], scale: int, bound: float) -> "Secret":
        result = Secret(self.faults, share, scale, bound)
        if (form := self._known_form()) and (form := on_form(form)) and len(form.terms) <= _MAX_TERMS:
            result._form = form
        return result

    def _view(self, rearrange: Callable[[Node], Node]) -> "Secret":
        view = Secret(self.faults, rearrange(self.share), self.scale, self.bound, self.precision)
        view._origin = (self, rearrange)
        return view

    # Shapes.

    def __getitem__(self, index: Any) -> "Secret":
        return self._view(lambda node: node[index])

    def reshape(self, *shape: int) -> "Secret":
        return self._view(lambda node: apply(np.reshape, node, shape))

    @property
    def mT(self) -> "Secret":
        return self._view(lambda node: apply(np.matrix_transpose, node))

    # Sums.

    def __add__(self, other: "Secret | Operand") -> "Secret":
        if isinstance(other, Secret):
            one, two = aligned([self, other], self.bound + other.bound)
            theirs = two._known_form()
            share = one.share + two.share
            return one._linear(share, lambda form: theirs and form + theirs, one.scale, one.bound + two.bound)
        public = Public.of(other)
        one = self if public.whole else self.at_scale(max(self.scale, PRECISION))
        words = public.words(one.scale)
        share = one.share + words.first_only()
        return one._linear(share, lambda form: form.plus(words), one.scale, one.bound + public.bound)

    __radd__ = __add__

    def __neg__(self) -> "Secret":
        return self._linear(-self.share, lambda form: form.times(-1), self.scale, self.bound)

    def __sub__(self, other: "Secret | np.ndarray | float") -> "Secret":
        return self + -other

    def __rsub__(self, other: Operand) -> "Secret":
        return -self + other

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> "Secret":
        count = math.prod(self.shape[each] for each in ((axis,) if isinstance(axis, int) else axis))
        return self._summed(lambda node: apply(np.add.reduce, node, axis, WORD, None, keepdims), count)

    def cumsum(self, axis: int) -> "Secret":
        return self._summed(lambda node: apply(np.add.accumulate, node, axis), self.shape[axis])

    def _summed(self, linear: Callable[[Node], Node], count: int) -> "Secret":
        def on_form(form: Form) -> Form | None:
            return None if form.terms else form.map(linear)

        self._guard_bound(_PRODUCT_ROOM * _LAST_PLACE / count)
        (one,) = aligned([self], self.bound * count)
        return one._linear(linear(one.share), on_form, one.scale, one.bound * count)

    # Products.

    def __mul__(self, other: "Secret | Operand") -> "Secret":
        if isinstance(other, Secret):
            one, two = _fitted(self, other, 1)
            product = (one.form() * two.form()).share
            return Secret(self.faults, product, one.scale + two.scale, one.bound * two.bound)
        # Sixteen bits hold a fixed factor of an eighth or more well enough, and that saves an opening.
        return self.times(Public.of(other), roughly=isinstance(other, float) and abs(other) >= 1 / 8)

    def times(self, public: Public, roughly: bool) -> "Secret":
        """`roughly` allows the factor to be rounded to the working precision."""
        extra_bits = 0 if public.whole else PRECISION
        bound = self.bound * (public.bound if public.whole else public.bound + _LAST_PLACE / 2)
        as_words = public.whole or (roughly and self.scale <= PRECISION)
        if as_words and bound * 2.0 ** (self.scale + extra_bits) < ROOM / 2:
            words = public.words(extra_bits)
            return self._linear(self.share * words, lambda f: f.times(words), self.scale + extra_bits, bound)
        if public.bound > 2.0**13:
            raise RangeError("A factor above 8,192 cannot be applied to shares.")
        self._guard_bound(_PRODUCT_ROOM * _LAST_PLACE / max(public.bound, 1))
        form = self.opening().rescaled(public.node.astype(np.float64), self.scale - PRECISION)
        return Secret(self.faults, form, PRECISION, self.bound * public.bound * (1 + 2e-9) + _LAST_PLACE)

    __rmul__ = __mul__

    def __truediv__(self, divisor: np.ndarray | float) -> "Secret":
        return self * (1 / divisor)

    def __matmul__(self, other: "Secret") -> "Secret":
        return self._matmul(other, Opening.matmul)

    def gram(self) -> "Secret":
        return self.mT._matmul(self, Opening.matmul_by_transpose)

    def _matmul(self, other: "Secret", multiply: Callable[[Opening, Opening], Node]) -> "Secret":
        inner = self.shape[-1]
        room = _product_budget(self, other, 1) / max(self.bound * other.bound, 1)
        if inner > max(room, 2 * _SHORTEST_PIECE):
            # A long sum would need tight guards, which an outlier could fail. Truncated pieces need none.
            piece = max(_SHORTEST_PIECE, int(room))
            whole = inner - inner % piece
            lefts = self.mT[..., :whole, :].reshape(*self.shape[:-2], -1, piece, self.shape[-2]).mT
            rights = other[..., :whole, :].reshape(*other.shape[:-2], -1, piece, other.shape[-1])
            pieces = [lefts._matmul(rights, multiply)]
            if whole < inner:
                pieces.append(self[..., whole:]._matmul(other[..., whole:, :], multiply)[..., None, :, :])
            return concatenate(pieces, -3).reduced().sum(-3)
        one, two = _fitted(self, other, inner)
        product = multiply(one.opening(), two.opening())
        return Secret(self.faults, product, one.scale + two.scale, one.bound * two.bound * inner)


def aligned(secrets: Sequence[Secret], bound: float) -> list[Secret]:
    """The secrets at one scale that has room for `bound`."""
    if bound * 2.0 ** max(secret.scale for secret in secrets) >= ROOM:
        secrets = [secret.reduced() for secret in secrets]
    scale = max(secret.scale for secret in secrets)
    return [secret.at_scale(scale) for secret in secrets]


def concatenate(secrets: Sequence[Secret], axis: int) -> Secret:
    def joined(nodes: Iterable[Node]) -> Node:
        whole = (node.broadcast_to(part.shape) for node, part in zip(nodes, parts, strict=True))
        return apply(lambda *arrays: np.concatenate(arrays, axis), *whole)

    parts = aligned(secrets, max(secret.bound for secret in secrets))
    result = Secret(parts[0].faults, joined(part.share for part in parts), parts[0].scale, max(p.bound for p in parts))
    # Pieces that are all open make an open whole.
    opened = [(form.public, form.mask) for p in parts if (form := p._known_form()) and form.mask and not form.terms]
    if len(opened) == len(parts):
        mask = Dealt(joined(mask.value for _, mask in opened), lambda: joined(mask.share for _, mask in opened))
        result._form = Form(joined(public for public, _ in opened), mask)
    return result


def _product_budget(one: Secret, two: Secret, summands: int) -> float:
    return _PRODUCT_ROOM / 2.0 ** (min(one.scale, one.precision) + min(two.scale, two.precision)) / summands


def _fitted(one: Secret, two: Secret, summands: int) -> tuple[Secret, Secret]:
    """Two factors, truncated, and guarded where their bounds alone would let the product overflow."""
    budget = _product_budget(one, two, summands)
    if one.bound * two.bound > budget:
        small, large = sorted((one, two), key=lambda secret: secret.bound)
        small._guard_bound(math.sqrt(budget))
        large._guard_bound(budget / small.bound)
    return one.reduced(), two.reduced()
