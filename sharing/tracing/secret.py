"""Secret arrays, which behave like numpy's while a function is traced.

Arithmetic on a `Secret` computes nothing. It adds nodes to a graph (see `graph.py`), and keeps two public figures:

    scale    the fractional bits of its words. A product has the sum of its factors' scales.
    bound    a number that no element exceeds in magnitude.

bound * 2^scale must stay below `ROOM`. From these figures a secret decides three things for itself:

    when to open under a mask   A product needs its factors as forms (see `forms.py`). A value is opened at most once,
                                and its slices, sums, public multiples and shifts reuse that opening.
    when to truncate            As late as possible: before the next product, or when the value leaves the circuit.
                                A sum of products so costs one truncation.
    where to check a range      Wherever the bounds alone cannot show that a result fits (see `range_checks.py`).
                                The check lowers the bound, and fails the job if the value is beyond it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ...schemas.errors import RangeError
from ..ring import PRECISION, ROOM, WORD, Index, Shape
from .forms import Form, Opening
from .graph import Node, apply, constant
from .public import Public, PublicOperand
from .range_checks import SLACK, RangeChecks
from .shares import Dealt, Linear, Sharing

_PRODUCT_ROOM = ROOM / 4  # leaves room to add a few products up
_LAST_PLACE = 2.0**-PRECISION
_MIN_PIECE_LENGTH = 128
_MAX_TERMS = 2  # a longer form costs more to multiply than to open afresh
_MAX_FACTOR = 2.0**13
_MIN_ROUNDED_FACTOR = 1 / 8  # from here on, sixteen fractional bits hold a fixed factor well enough
_FACTOR_ERROR = 2e-9  # relative, from rounding a public factor to 30 bits

_MatrixProduct = Callable[[Opening, Opening], Sharing]


class _View(NamedTuple):
    """How a secret was cut or reshaped from another, whose opening it can therefore use."""

    base: "Secret"
    rearrange: Linear


class _Image(NamedTuple):
    """How a secret follows from another and from public numbers, so that it can use the other's opening."""

    base: "Secret"
    on_form: Callable[[Form], Form]


class _Grid(IntEnum):
    """How the low bits of an opening that a secret takes over from others relate to those of its mask."""

    UNIFORM = auto()
    COARSE = auto()
    """A multiple may have zeros there, in both."""
    OFFSET = auto()
    """A public fraction has been added to such a multiple. Rounding on that opening would always drop the fraction."""


class Secret:
    """An array of fixed-point numbers in additive shares."""

    __array_ufunc__ = None  # makes numpy leave `array * secret` to the reflected operators

    def __init__(
        self, checks: RangeChecks, value: Sharing | Form, scale: int, bound: float, precision: int = PRECISION
    ) -> None:
        """`precision` is the scale that truncation brings it down to."""
        if bound * 2.0**scale >= ROOM:
            raise RangeError("This calculation can outgrow 64 bits.", remedy="Use a smaller batch or a smaller model.")
        self.checks = checks
        self.scale = scale
        self.bound = bound
        self.precision = precision
        self.stated_bound = math.inf
        """The bound that a program's own range check gave it. Only this one outlasts the circuit."""
        self.sharing = value.sharing if isinstance(value, Form) else value
        self._form = value if isinstance(value, Form) else None
        self._opening: Opening | None = None
        self._reduced: Secret | None = None
        self._view_of: _View | None = None
        self._image_of: _Image | None = None
        self._grid = _Grid.UNIFORM

    # Shapes.

    @property
    def shape(self) -> Shape:
        return self.sharing.shape

    def __getitem__(self, index: Index) -> "Secret":
        return self._view(lambda node: node[index])

    def reshape(self, *shape: int) -> "Secret":
        return self._view(lambda node: node.reshape(shape))

    @property
    def mT(self) -> "Secret":
        """The same with its last two axes swapped."""
        return self._view(lambda node: node.mT)

    def _view(self, rearrange: Linear) -> "Secret":
        view = Secret(self.checks, self.sharing.map(rearrange), self.scale, self.bound, self.precision)
        view._view_of = _View(self, rearrange)
        view._grid = self._grid
        return view

    # Sums.

    def __add__(self, other: "Secret | PublicOperand") -> "Secret":
        if isinstance(other, Secret):
            return self._plus_secret(other)
        return self._plus_public(Public.of(other))

    def __radd__(self, other: "Secret | PublicOperand") -> "Secret":
        return self + other

    def __neg__(self) -> "Secret":
        return self._times_words(-1, self.scale, self.bound)

    def __sub__(self, other: "Secret | PublicOperand") -> "Secret":
        return self + -other

    def __rsub__(self, other: "Secret | PublicOperand") -> "Secret":
        return -self + other

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> "Secret":
        axes = (axis,) if isinstance(axis, int) else axis
        summands = math.prod(self.shape[each] for each in axes)
        return self._summed(lambda node: apply(np.add.reduce, node, axis, WORD, None, keepdims), summands)

    def cumsum(self, axis: int) -> "Secret":
        return self._summed(lambda node: apply(np.add.accumulate, node, axis), self.shape[axis])

    def _plus_secret(self, other: "Secret") -> "Secret":
        left, right = _aligned([self, other], self.bound + other.bound)
        right_form = right._known_form()

        def on_form(left_form: Form) -> Form | None:
            return None if right_form is None else left_form + right_form

        total = left._linear(left.sharing + right.sharing, on_form, left.scale, left.bound + right.bound)
        if total._form:
            total._grid = max(left._grid, right._grid)
        return total

    def _plus_public(self, public: Public) -> "Secret":
        left = self if public.whole else self.at_scale(max(self.scale, PRECISION))
        words = public.words(left.scale)
        bound = left.bound + public.bound
        total = left._image(left.sharing.plus(words), lambda form: form.plus(words), left.scale, bound)
        if left._grid is _Grid.COARSE and not public.whole:
            total._grid = _Grid.OFFSET
        return total

    def _times_words(self, words: Node | int, scale: int, bound: float) -> "Secret":
        multiple = self._image(self.sharing.times(words), lambda form: form.times(words), scale, bound)
        if words != -1:
            multiple._grid = max(self._grid, _Grid.COARSE)
        return multiple

    def _image(self, sharing: Sharing, on_form: Callable[[Form], Form], scale: int, bound: float) -> "Secret":
        """Return the result of an operation with public numbers, which `on_form` does to a form."""
        result = Secret(self.checks, sharing, scale, bound)
        result._image_of = _Image(self, on_form)
        result._grid = self._grid
        return result

    def _summed(self, add_up: Linear, summands: int) -> "Secret":
        def on_form(form: Form) -> Form | None:
            return None if form.terms else form.map(add_up)

        self._lower_bound_to(_PRODUCT_ROOM * _LAST_PLACE / summands)
        (fitting,) = _aligned([self], self.bound * summands)
        return fitting._linear(fitting.sharing.summed(add_up), on_form, fitting.scale, fitting.bound * summands)

    def _linear(self, sharing: Sharing, on_form: Callable[[Form], Form | None], scale: int, bound: float) -> "Secret":
        """Return the result of a linear operation. If `on_form` can do the same to a known form, it keeps a form."""
        result = Secret(self.checks, sharing, scale, bound)
        own_form = self._known_form()
        new_form = None if own_form is None else on_form(own_form)
        if new_form is not None and len(new_form.terms) <= _MAX_TERMS:
            result._form = new_form
            result._grid = self._grid
        return result

    # Products.

    def __mul__(self, other: "Secret | PublicOperand") -> "Secret":
        if isinstance(other, Secret):
            left, right = _fitted(self, other, 1)
            product = left.form() * right.form()
            return Secret(self.checks, product.sharing, left.scale + right.scale, left.bound * right.bound)
        may_be_rounded = isinstance(other, float) and abs(other) >= _MIN_ROUNDED_FACTOR
        return self.times(Public.of(other), roughly=may_be_rounded)

    def select(self, other: "Secret") -> "Secret":
        """Multiply by this bit. The other value is not truncated first, since the product is no larger."""
        return Secret(self.checks, (self.form() * other.form()).sharing, other.scale, other.bound)

    def __rmul__(self, other: "Secret | PublicOperand") -> "Secret":
        return self * other

    def __truediv__(self, divisor: np.ndarray | float) -> "Secret":
        """Divide by a fixed number. A secret divisor needs `reciprocal`, and a range for it."""
        return self * (1 / divisor)

    def times(self, factor: Public, roughly: bool) -> "Secret":
        """Multiply by a public factor. `roughly` lets it be rounded to the working precision, to save an opening."""
        extra_bits = 0 if factor.whole else PRECISION
        rounding = 0 if factor.whole else _LAST_PLACE / 2
        scale = self.scale + extra_bits
        bound = self.bound * (factor.bound + rounding)
        as_words = factor.whole or (roughly and self.scale <= PRECISION)
        if as_words and bound * 2.0**scale < ROOM / 2:
            return self._times_words(factor.words(extra_bits), scale, bound)
        return self._rescaled(factor)

    def _rescaled(self, factor: Public) -> "Secret":
        """Multiply by a public factor and truncate, both on one opening."""
        if factor.bound > _MAX_FACTOR:
            raise RangeError("A factor above 8,192 cannot be applied to shares.")
        self._lower_bound_to(_PRODUCT_ROOM * _LAST_PLACE / max(factor.bound, 1))
        form = self.opening_for_rounding().rescaled(factor.node.astype(np.float64), self.scale - PRECISION)
        bound = self.bound * factor.bound * (1 + _FACTOR_ERROR) + _LAST_PLACE
        return Secret(self.checks, form, PRECISION, bound)

    def __matmul__(self, other: "Secret | PublicOperand") -> "Secret":
        return self._matmul(self._as_secret(other), Opening.matmul)

    def __rmatmul__(self, other: "Secret | PublicOperand") -> "Secret":
        return self._as_secret(other) @ self

    def gram(self) -> "Secret":
        """Return self.mT @ self, which takes less work than other matrix products."""
        return self.mT._matmul(self, Opening.matmul_by_transpose)

    def _as_secret(self, value: "Secret | PublicOperand") -> "Secret":
        if isinstance(value, Secret):
            return value
        public = Public.of(value)
        scale = 0 if public.whole else PRECISION
        return Secret(self.checks, Sharing(public.words(scale).first_only()), scale, public.bound + _LAST_PLACE)

    def _matmul(self, other: "Secret", multiply: _MatrixProduct) -> "Secret":
        inner = self.shape[-1]
        fitting_summands = _product_budget(self, other, 1) / max(self.bound * other.bound, 1)
        if inner > max(fitting_summands, 2 * _MIN_PIECE_LENGTH):
            return self._matmul_in_pieces(other, multiply, max(_MIN_PIECE_LENGTH, int(fitting_summands)))
        left, right = _fitted(self, other, inner)
        product = multiply(left.opening(), right.opening())
        return Secret(self.checks, product, left.scale + right.scale, left.bound * right.bound * inner)

    def _matmul_in_pieces(self, other: "Secret", multiply: _MatrixProduct, length: int) -> "Secret":
        """Cut the inner axis into pieces, and truncate their products before adding them up.

        One long sum would need tight range checks, which an outlier could fail.
        """
        inner = self.shape[-1]
        covered = inner - inner % length
        lefts = self.mT[..., :covered, :].reshape(*self.shape[:-2], -1, length, self.shape[-2]).mT
        rights = other[..., :covered, :].reshape(*other.shape[:-2], -1, length, other.shape[-1])
        products = [lefts._matmul(rights, multiply)]
        if covered < inner:
            rest = self[..., covered:]._matmul(other[..., covered:, :], multiply)
            products.append(rest[..., None, :, :])
        return concatenate(products, -3).reduced().sum(-3)

    # Openings, truncation and range checks. Protocols use these, and learners do not.

    def opening(self) -> Opening:
        """Return this value under a mask. It is opened at most once, and its views reuse that opening."""
        if self._opening is None:
            self._opening = self._find_opening()
            self._form = self._opening.form
        return self._opening

    def opening_for_rounding(self) -> Opening:
        """Return an opening whose low bits can be dropped without bias. That may take a new one."""
        if self._grid is _Grid.OFFSET:
            self._opening = Opening.of(self.sharing)
            self._form = self._opening.form
            self._grid = _Grid.UNIFORM
        return self.opening()

    def _find_opening(self) -> Opening:
        form = self._known_form()
        if form and form.is_open:
            return form.opening()
        if self._view_of:
            return self._view_of.base.opening().map(self._view_of.rearrange)
        if self._image_of and self._image_of.base._opened_size() <= math.prod(self.shape):
            return self._image_of.on_form(self._image_of.base.opening().form).opening()
        return form.opening() if form else Opening.of(self.sharing)

    def _opened_size(self) -> int:
        """Return how many elements an opening of this value would take. A view's takes all of its base."""
        if self._view_of:
            return self._view_of.base._opened_size()
        size = math.prod(self.shape)
        return min(size, self._image_of.base._opened_size()) if self._image_of else size

    def form(self) -> Form:
        """Return this value as a form, opening it if it has none yet."""
        return self._known_form() or self.opening().form

    def _known_form(self) -> Form | None:
        if self._form is None and self._view_of:
            base_form = self._view_of.base._known_form()
            self._form = base_form and base_form.map(self._view_of.rearrange)
        if self._form is None and self._image_of:
            base_form = self._image_of.base._known_form()
            self._form = base_form and self._image_of.on_form(base_form)
        return self._form

    def reduced(self) -> "Secret":
        """Return the same value without the extra fractional bits that products leave."""
        if self.scale <= self.precision:
            return self
        if self._reduced is None:
            self._reduced = self._truncate()
        # A range check may have lowered the bound since it was truncated.
        self._reduced.bound = self.bound + _LAST_PLACE
        return self._reduced

    def _truncate(self) -> "Secret":
        if self._view_of:
            return self._view_of.base.reduced()._view(self._view_of.rearrange)
        form = self.opening_for_rounding().truncated(self.scale - self.precision)
        return Secret(self.checks, form, self.precision, self.bound, self.precision)

    def stored(self) -> "Secret":
        """Return the same value at exactly the working precision, as it is kept between circuits."""
        ordinary = self if self.precision == PRECISION else Secret(self.checks, self.sharing, self.scale, self.bound)
        return ordinary.reduced().at_scale(PRECISION)

    def at_scale(self, scale: int) -> "Secret":
        """Return the same value with more fractional bits."""
        if scale == self.scale:
            return self
        return self._times_words(1 << (scale - self.scale), scale, self.bound)

    def shifted(self, bits: int) -> "Secret":
        """Return this value times 2^bits. The words stay as they are, as long as there are fractional bits to take."""
        source = self.at_scale(max(self.scale, bits))
        return source._image(source.sharing, lambda form: form, source.scale - bits, math.ldexp(self.bound, bits))

    def rounded_to(self, bits: int) -> "Secret":
        """Return the same value with at most this many fractional bits."""
        if self.scale <= bits:
            return self
        form = self.opening_for_rounding().truncated(self.scale - bits)
        return Secret(self.checks, form, bits, self.bound + 2.0**-bits)

    @property
    def is_partly_open(self) -> bool:
        """Whether it has a form, which serves an elementwise product at once, but would take a round to open."""
        form = self._known_form()
        return form is not None and not form.is_open

    def check_range(self, limit: float) -> None:
        """Fail the job unless this value is within `limit`, a power of two, give or take the slack."""
        if math.frexp(limit)[0] != 0.5:
            raise ValueError("the limit of a range check must be a power of two")
        if self.bound > limit * SLACK:
            self.checks.require_within(self.opening(), round(math.log2(limit)) + self.scale)
            self.bound = limit * SLACK

    def _lower_bound_to(self, bound: float) -> None:
        """Add the widest range check that brings the bound down to this, if it is higher."""
        if self.bound > bound:
            self.check_range(2.0 ** math.floor(math.log2(bound / SLACK)))


def concatenate(secrets: Sequence[Secret], axis: int) -> Secret:
    """Join secrets along an axis. Parts that are all open make an open whole."""
    parts = _aligned(secrets, max(secret.bound for secret in secrets))

    def joined(nodes: Iterable[Node]) -> Node:
        full_size = (node.broadcast_to(part.shape) for node, part in zip(nodes, parts, strict=True))
        return apply(lambda *arrays: np.concatenate(arrays, axis), *full_size)

    def joined_masks(masks: Sequence[Dealt]) -> Dealt:
        def derive(dtype: np.dtype) -> Node:
            return joined(mask.low_share(dtype) for mask in masks)

        return Dealt(joined(mask.value for mask in masks), derive, sum(mask.cost for mask in masks))

    sharings = [part.sharing for part in parts]
    mask = None
    if any(sharing.mask for sharing in sharings):
        zero = constant(np.zeros((), WORD))
        mask = joined_masks([sharing.mask or Dealt(zero, lambda _: zero) for sharing in sharings])
    whole = Sharing(joined(sharing.held for sharing in sharings), mask)
    result = Secret(parts[0].checks, whole, parts[0].scale, max(part.bound for part in parts))

    forms = [part._known_form() for part in parts]
    openings = [form.opening() for form in forms if form and form.is_open]
    if len(openings) == len(parts):
        public = joined(opening.public for opening in openings)
        result._form = Form(public, joined_masks([opening.mask for opening in openings]))
        result._grid = max(part._grid for part in parts)
    return result


def _aligned(secrets: Sequence[Secret], bound: float) -> list[Secret]:
    """Return the secrets at one scale that has room for `bound`."""
    if bound * 2.0 ** max(secret.scale for secret in secrets) >= ROOM:
        secrets = [secret.reduced() for secret in secrets]
    scale = max(secret.scale for secret in secrets)
    return [secret.at_scale(scale) for secret in secrets]


def _product_budget(left: Secret, right: Secret, summands: int) -> float:
    """Return how large the product of two bounds may be, if this many products are added up."""
    scale = min(left.scale, left.precision) + min(right.scale, right.precision)
    return _PRODUCT_ROOM / 2.0**scale / summands


def _fitted(left: Secret, right: Secret, summands: int) -> tuple[Secret, Secret]:
    """Return two factors truncated, with range checks where their bounds alone would let the product overflow."""
    budget = _product_budget(left, right, summands)
    if left.bound * right.bound > budget:
        small, large = sorted((left, right), key=lambda secret: secret.bound)
        small._lower_bound_to(math.sqrt(budget))
        large._lower_bound_to(budget / small.bound)
    return left.reduced(), right.reduced()
