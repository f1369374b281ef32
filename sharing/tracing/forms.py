"""Secrets written as a public term plus public multiples of values that the dealer knows.

Whatever comes out of an opening has this form. Forms multiply without a round, because the dealer can
supply the products of their terms in advance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..products import matmul
from ..ring import WORD, Shape
from .graph import Dealt, Node, apply, open_masked


@dataclass(frozen=True, eq=False)
class Form:
    """public - mask + the sum of coefficient * dealt over the terms."""

    public: Node
    mask: Dealt | None
    terms: tuple[tuple[Node, Dealt], ...] = ()

    @cached_property
    def shape(self) -> Shape:
        parts = [self.public, *(part for factor, dealt in self.terms for part in (factor, dealt.value))]
        return np.broadcast_shapes(*(part.shape for part in parts), self.mask.value.shape if self.mask else ())

    @cached_property
    def share(self) -> Node:
        total = self.public.first_only()
        if self.mask:
            total -= self.mask.share
        for factor, dealt in self.terms:
            total += factor * dealt.share
        return total

    def plus(self, public: Node | int) -> "Form":
        return Form(self.public + public, self.mask, self.terms)

    def times(self, factor: Node | int) -> "Form":
        """`factor` must be known to the dealer too."""
        mask = self.mask and self.mask.map(lambda node: node * factor)
        return Form(self.public * factor, mask, tuple((old * factor, dealt) for old, dealt in self.terms))

    def __add__(self, other: "Form") -> "Form":
        mask = self.mask + other.mask if self.mask and other.mask else self.mask or other.mask
        return Form(self.public + other.public, mask, self.terms + other.terms)

    def map(self, function: Callable[[Node], Node]) -> "Form":
        """Rearrange the elements. If there are no terms, `function` may be any linear map."""

        def whole(node: Node) -> Node:
            return function(node.broadcast_to(self.shape))

        terms = tuple((whole(factor), dealt.map(whole)) for factor, dealt in self.terms)
        return Form(whole(self.public), self.mask and self.mask.map(whole), terms)

    def __mul__(self, other: "Form") -> "Form":
        terms: list[tuple[Node, Dealt]] = []
        for one, two in ((self, other), (other, self)):
            terms += [(factor * two.public, dealt) for factor, dealt in one.terms]
            if one.mask:
                terms.append((-two.public, one.mask))
                terms += [(-factor, dealt * one.mask) for factor, dealt in two.terms]
        terms += [(a * b, first * second) for a, first in self.terms for b, second in other.terms]
        mask = Dealt(-(self.mask.value * other.mask.value)) if self.mask and other.mask else None
        return Form(self.public * other.public, mask, tuple(terms))


@dataclass(frozen=True, eq=False)
class Opening:
    """A secret x of which the workers know `public` = x + `mask`. Any number of operations may use it."""

    public: Node
    mask: Dealt

    @classmethod
    def of(cls, share: Node) -> "Opening":
        return cls(*open_masked(share))

    @cached_property
    def form(self) -> Form:
        return Form(self.public, self.mask)

    def map(self, linear: Callable[[Node], Node]) -> "Opening":
        return Opening(linear(self.public), self.mask.map(linear))

    def matmul(self, other: "Opening") -> Node:
        product = Dealt(apply(matmul, self.mask.value, other.mask.value))
        return (
            product.share + apply(matmul, self.public, other.form.share) - apply(matmul, self.mask.share, other.public)
        )

    def matmul_by_transpose(self, transpose: "Opening") -> Node:
        """The same shares as from `matmul`. Here the two mixed terms mirror each other, so one is computed."""
        product = Dealt(apply(matmul, self.mask.value, transpose.mask.value))
        mixed = apply(matmul, self.public, transpose.mask.share)
        public = apply(matmul, self.public, transpose.public)
        return product.share + public.first_only() - mixed - apply(np.matrix_transpose, mixed)

    @cached_property
    def _top_bit(self) -> Dealt:
        return Dealt((self.mask.value >> self._width - 1).astype(WORD))

    @property
    def _width(self) -> int:
        return 8 * self.public.dtype.itemsize

    def truncated(self, shift: int) -> Form:
        """x / 2^shift modulo 2^64, for |x| below a quarter of the opening's ring.

        With that quarter added x is positive and has no top bit, so the opening wrapped exactly if the
        mask has the top bit and the opening lacks it. The last bit rounds at random, without bias.
        """
        width = self._width
        lifted = (self.public + (1 << width - 2)).astype(WORD)
        wrap = ((lifted >> width - 1) ^ 1) << width - shift
        high_part = Dealt((self.mask.value >> shift).astype(WORD))
        return Form((lifted >> shift) - (1 << width - 2 - shift), high_part, ((wrap, self._top_bit),))

    def rescaled(self, factor: Node, shift: int) -> Form:
        """x * factor / 2^shift: truncation by any public number, which needs no room in the ring."""
        lifted = self.public + (1 << 62)
        quarter = apply(_scale_words, np.uint64(1 << 62), factor, shift)
        wrap = ((lifted >> 63) ^ 1) * (quarter << 2)
        scaled_mask = Dealt(apply(_scale_words, self.mask.value, factor, shift))
        return Form(apply(_scale_words, lifted, factor, shift) - quarter, scaled_mask, ((wrap, self._top_bit),))


def _scale_words(words: np.ndarray, factor: np.ndarray, shift: int) -> np.ndarray:
    """floor(words * factor / 2^shift) modulo 2^64, with the largest factor rounded to 30 bits."""
    bits = min(30 - math.frexp(float(np.abs(factor).max()))[1], 62 - shift)
    mantissa = np.rint(np.ldexp(factor, bits)).astype(np.int64)
    high = np.asarray(words >> np.uint64(32)).view(np.int64) * mantissa
    low = np.asarray(words & np.uint64(0xFFFFFFFF)).view(np.int64) * mantissa
    shift += bits
    if shift >= 32:
        return np.asarray((high + (low >> 32)) >> shift - 32).view(WORD)
    return np.asarray((high << 32 - shift) + (low >> shift)).view(WORD)


def open_bits(share: Node, flip: Node | int, count: int) -> list[Form]:
    """One round: turn the low `count` bits of the XOR-shared `share`, XOR a public `flip`, into numbers."""
    opened, mask = open_masked(share, xor=True)
    opened = (opened ^ flip).astype(WORD)
    forms = []
    for position in range(count):
        bit = (opened >> position) & 1
        mask_bit = Dealt(((mask.value >> position) & 1).astype(WORD))
        forms.append(Form(bit, None, ((bit * -2 + 1, mask_bit),)))
    return forms
