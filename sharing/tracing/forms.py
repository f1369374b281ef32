"""Openings, truncation, and products that need no round.

To open a secret x is to tell the workers c = x + r, for a uniform mask r that the dealer knows. Then x = c - r: a
public number, less one that the dealer knows. A *form* is the general case of that,

    x = public - mask + sum of coefficient * dealt

where the workers know `public` and the coefficients, and the dealer knows `mask` and each `dealt`. Multiply two forms
out, and every term is again something public times something that the dealer knows. So the product is a form too, and
the dealer can supply its parts in advance. Beaver's triples are the case with no terms.

Truncation (after Dalskov, Escudero and Keller) turns an opening into a form. Let |x| < 2^62, so that x' = x + 2^62 is
positive and has no top bit, and let c' = c + 2^62. The sum x' + r wrapped around the ring exactly if r has the top bit
and c' lacks it. So, over the integers,

    x' = c' - r + 2^64 * (1 - top(c')) * top(r)

and each of the three terms can be shifted by whoever knows it. Shifting c' and r apart drops the borrow between their
low bits. That rounds up with a probability equal to the dropped fraction, and so without bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..products import matmul
from ..ring import WORD, Shape
from .graph import Dealt, Node, apply, open_masked

_FACTOR_BITS = 30


class Term(NamedTuple):
    """A coefficient that the workers know, times a value that the dealer knows."""

    coefficient: Node
    dealt: Dealt


@dataclass(frozen=True, eq=False)
class Form:
    """A secret written as public - mask + the sum of its terms."""

    public: Node
    mask: Dealt | None
    terms: tuple[Term, ...] = ()

    @cached_property
    def shape(self) -> Shape:
        shapes = [self.public.shape]
        if self.mask:
            shapes.append(self.mask.value.shape)
        for coefficient, dealt in self.terms:
            shapes += [coefficient.shape, dealt.value.shape]
        return np.broadcast_shapes(*shapes)

    @cached_property
    def share(self) -> Node:
        """A worker's additive share of the secret."""
        total = self.public.first_only()
        if self.mask:
            total -= self.mask.share
        for coefficient, dealt in self.terms:
            total += coefficient * dealt.share
        return total

    def plus(self, public: Node | int) -> "Form":
        """Add a value that the workers know."""
        return Form(self.public + public, self.mask, self.terms)

    def times(self, factor: Node | int) -> "Form":
        """Multiply by a value that the workers and the dealer know."""
        mask = self.mask.map(lambda node: node * factor) if self.mask else None
        public = self.public * factor
        terms = tuple(Term(coefficient * factor, dealt) for coefficient, dealt in self.terms)
        return Form(public, mask, terms)

    def map(self, function: Callable[[Node], Node]) -> "Form":
        """Rearrange the elements. If there are no terms, `function` may be any linear map."""

        def at_full_size(node: Node) -> Node:
            return function(node.broadcast_to(self.shape))

        terms = tuple(Term(at_full_size(coefficient), dealt.map(at_full_size)) for coefficient, dealt in self.terms)
        public = at_full_size(self.public)
        mask = self.mask.map(at_full_size) if self.mask else None
        return Form(public, mask, terms)

    def __add__(self, other: "Form") -> "Form":
        mask = self.mask or other.mask
        if self.mask and other.mask:
            mask = self.mask + other.mask
        return Form(self.public + other.public, mask, self.terms + other.terms)

    def __mul__(self, other: "Form") -> "Form":
        terms = self._mixed_terms(other) + other._mixed_terms(self)
        for left in self.terms:
            for right in other.terms:
                terms.append(Term(left.coefficient * right.coefficient, left.dealt * right.dealt))
        mask = Dealt(-(self.mask.value * other.mask.value)) if self.mask and other.mask else None
        return Form(self.public * other.public, mask, tuple(terms))

    def _mixed_terms(self, other: "Form") -> list[Term]:
        """Return these parts of a product: own terms * other's public, and -own mask * other's public and terms."""
        terms = [Term(coefficient * other.public, dealt) for coefficient, dealt in self.terms]
        if self.mask:
            terms.append(Term(-other.public, self.mask))
            terms += [Term(-coefficient, dealt * self.mask) for coefficient, dealt in other.terms]
        return terms


@dataclass(frozen=True, eq=False)
class Opening:
    """A secret x of which the workers know `public` = x + `mask`. Any number of operations may use it."""

    public: Node
    mask: Dealt

    @classmethod
    def of(cls, share: Node) -> "Opening":
        """Open a shared value under a fresh mask, in one round."""
        return cls(*open_masked(share))

    @cached_property
    def form(self) -> Form:
        return Form(self.public, self.mask)

    def map(self, linear: Callable[[Node], Node]) -> "Opening":
        """Return the opening of a linear function of x, which takes no round."""
        return Opening(linear(self.public), self.mask.map(linear))

    def matmul(self, other: "Opening") -> Node:
        """Return shares of x @ y. With c = x + r and d = y + s, that is r @ s + c @ y - r @ d."""
        masks_product = Dealt(apply(matmul, self.mask.value, other.mask.value))
        total = masks_product.share + apply(matmul, self.public, other.form.share)
        return total - apply(matmul, self.mask.share, other.public)

    def matmul_by_transpose(self, transpose: "Opening") -> Node:
        """Return shares of x @ x.mT. The two mixed terms mirror each other, so only one is computed."""
        masks_product = Dealt(apply(matmul, self.mask.value, transpose.mask.value))
        mixed = apply(matmul, self.public, transpose.mask.share)
        public = apply(matmul, self.public, transpose.public)
        return masks_product.share + public.first_only() - mixed - apply(np.matrix_transpose, mixed)

    def truncated(self, shift: int) -> Form:
        """Return x / 2^shift modulo 2^64, for |x| below a quarter of the opening's ring, which may be narrower."""
        width = self._width
        quarter = 1 << (width - 2)
        lifted = (self.public + quarter).astype(WORD)
        lacks_top_bit = (lifted >> (width - 1)) ^ 1
        wrap = lacks_top_bit << (width - shift)
        shifted_mask = Dealt((self.mask.value >> shift).astype(WORD))
        public = (lifted >> shift) - (quarter >> shift)
        return Form(public, shifted_mask, (Term(wrap, self._top_bit_of_mask),))

    def rescaled(self, factor: Node, shift: int) -> Form:
        """Return x * factor / 2^shift. This is truncation by any public number, and needs no room in the ring."""
        quarter = 1 << 62
        lifted = self.public + quarter
        scaled_quarter = apply(_scale_words, np.uint64(quarter), factor, shift)
        lacks_top_bit = (lifted >> 63) ^ 1
        wrap = lacks_top_bit * (scaled_quarter << 2)
        scaled_mask = Dealt(apply(_scale_words, self.mask.value, factor, shift))
        public = apply(_scale_words, lifted, factor, shift) - scaled_quarter
        return Form(public, scaled_mask, (Term(wrap, self._top_bit_of_mask),))

    @property
    def _width(self) -> int:
        """The bits of the ring in which x was opened."""
        return 8 * self.public.dtype.itemsize

    @cached_property
    def _top_bit_of_mask(self) -> Dealt:
        return Dealt((self.mask.value >> (self._width - 1)).astype(WORD))


def _scale_words(words: np.ndarray, factor: np.ndarray, shift: int) -> np.ndarray:
    """Return floor(words * factor / 2^shift) modulo 2^64, with the largest factor rounded to 30 bits."""
    _, exponent = math.frexp(float(np.abs(factor).max()))
    # With at most 62 bits shifted out in all, a quarter of the ring scales exactly.
    fraction_bits = min(_FACTOR_BITS - exponent, 62 - shift)
    mantissa = np.rint(np.ldexp(factor, fraction_bits)).astype(np.int64)
    # The whole product has 94 bits, so the halves of each word are multiplied apart.
    high = np.asarray(words >> np.uint64(32)).view(np.int64) * mantissa
    low = np.asarray(words & np.uint64(0xFFFFFFFF)).view(np.int64) * mantissa
    shift += fraction_bits
    if shift >= 32:
        return np.asarray((high + (low >> 32)) >> (shift - 32)).view(WORD)
    return np.asarray((high << (32 - shift)) + (low >> shift)).view(WORD)


def open_bits(share: Node, flip: Node | int, count: int) -> list[Form]:
    """Turn the low `count` bits of an XOR-shared value, XOR a public `flip`, into numbers. It takes one round.

    With b opened as e = b XOR m, the number b is e + (1 - 2e) * m.
    """
    opened, mask = open_masked(share, xor=True)
    opened = (opened ^ flip).astype(WORD)
    forms = []
    for position in range(count):
        opened_bit = (opened >> position) & 1
        mask_bit = Dealt(((mask.value >> position) & 1).astype(WORD))
        forms.append(Form(opened_bit, None, (Term(opened_bit * -2 + 1, mask_bit),)))
    return forms
