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

After a shift by k, the coefficient of top(r) is a multiple of 2^(64-k). So only the low k bits of its shares count, and
no more are dealt or opened. The product of two such terms is zero.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..ring import WORD, WORD_BITS, Shape
from .graph import Node, apply, call
from .shares import Dealt, Linear, Sharing, narrowest, open_masked, sum_of

_FACTOR_BITS = 30


class Term(NamedTuple):
    """A coefficient that the workers know, times a value that the dealer knows."""

    coefficient: Node
    dealt: Dealt
    zeros: int = 0
    """How many low bits of the coefficient are sure to be zero."""

    @property
    def dtype(self) -> np.dtype:
        """The narrowest type in which the dealt value can be shared."""
        return narrowest(WORD_BITS - self.zeros)

    @property
    def share(self) -> Node:
        return self.coefficient * self.dealt.low_share(self.dtype)


def _nonzero(terms: list[Term]) -> tuple[Term, ...]:
    return tuple(term for term in terms if term.zeros < WORD_BITS)


@dataclass(frozen=True, eq=False)
class Form:
    """A secret written as public - mask + the sum of its terms."""

    public: Node
    mask: Dealt | None
    terms: tuple[Term, ...] = ()

    @cached_property
    def shape(self) -> Shape:
        shapes = {self.public.shape}
        if self.mask:
            shapes.add(self.mask.value.shape)
        for term in self.terms:
            shapes |= {term.coefficient.shape, term.dealt.value.shape}
        return np.broadcast_shapes(*shapes)

    @cached_property
    def sharing(self) -> Sharing:
        return Sharing(sum((term.share for term in self.terms), self.public.first_only()), self.mask)

    def plus(self, public: Node | int) -> "Form":
        """Add a value that the workers know."""
        return Form(self.public + public, self.mask, self.terms)

    def times(self, factor: Node | int) -> "Form":
        """Multiply by a value that the workers and the dealer know."""
        mask = self.mask and self.mask.map(lambda node: node * factor)
        new_zeros = (factor & -factor).bit_length() - 1 if isinstance(factor, int) and factor else 0
        terms = [Term(coefficient * factor, dealt, zeros + new_zeros) for coefficient, dealt, zeros in self.terms]
        return Form(self.public * factor, mask, _nonzero(terms))

    def map(self, function: Linear) -> "Form":
        """Rearrange the elements. If there are no terms, `function` may be any linear map."""

        def at_full_size(node: Node) -> Node:
            return function(node.broadcast_to(self.shape))

        terms = [Term(at_full_size(each.coefficient), each.dealt.map(at_full_size), each.zeros) for each in self.terms]
        return Form(at_full_size(self.public), self.mask and self.mask.map(at_full_size), tuple(terms))

    def __add__(self, other: "Form") -> "Form":
        return Form(self.public + other.public, sum_of(self.mask, other.mask), self.terms + other.terms)

    def __mul__(self, other: "Form") -> "Form":
        if other is self:
            terms = [term._replace(coefficient=term.coefficient * 2) for term in self._mixed_terms(self)]
        else:
            terms = self._mixed_terms(other) + other._mixed_terms(self)
        for left in self.terms:
            for right in other.terms:
                coefficient = left.coefficient * right.coefficient
                terms.append(Term(coefficient, left.dealt * right.dealt, left.zeros + right.zeros))
        mask = Dealt(-(self.mask.value * other.mask.value)) if self.mask and other.mask else None
        return Form(self.public * other.public, mask, _nonzero(terms))

    def _mixed_terms(self, other: "Form") -> list[Term]:
        """Return these parts of a product: own terms * other's public, and -own mask * other's public and terms."""
        terms = [Term(coefficient * other.public, dealt, zeros) for coefficient, dealt, zeros in self.terms]
        if self.mask:
            terms.append(Term(-other.public, self.mask))
            terms += [Term(-coefficient, dealt * self.mask, zeros) for coefficient, dealt, zeros in other.terms]
        return terms

    @property
    def is_open(self) -> bool:
        """Whether it is an opening as it stands."""
        return bool(self.mask) and not self.terms

    def opening(self) -> "Opening":
        """Return an opening of the secret. Unless it `is_open`, that takes a round, in which only its terms travel."""
        if self.mask and not self.terms:
            return Opening(self.public, self.mask)
        if not self.terms:
            return Opening.of(self.sharing)
        dtype = narrowest(WORD_BITS - min(term.zeros for term in self.terms))
        shift = WORD_BITS - 8 * dtype.itemsize
        first, *others = (term.share for term in self.terms)
        opened, fresh = open_masked((sum(others, first) >> shift).astype(dtype))
        # Shares of a narrow mask become shares of a word when they are shifted to its top.
        mask = fresh.map(lambda node: node.astype(WORD) << shift)
        return Opening(self.public + (opened.astype(WORD) << shift), mask + self.mask if self.mask else mask)


@dataclass(frozen=True, eq=False)
class Opening:
    """A secret x of which the workers know `public` = x + `mask`. Any number of operations may use it.

    The two may have different shapes, as when one value is compared with several public ones.
    """

    public: Node
    mask: Dealt
    _dealt: dict[tuple[object, int], Dealt] = field(default_factory=dict)

    @classmethod
    def of(cls, secret: Sharing | Node) -> "Opening":
        """Open a shared value under a fresh mask, in one round."""
        if isinstance(secret, Node):
            return cls(*open_masked(secret))
        public, fresh = open_masked(secret.held)
        return cls(public, fresh + secret.mask if secret.mask else fresh)

    @cached_property
    def form(self) -> Form:
        return Form(self.public, self.mask)

    def dealt_once(self, function: Callable[[Node, int], Node], setting: int) -> Dealt:
        """Return a function of the mask. All who ask for it get the same shares."""
        if (function, setting) not in self._dealt:
            self._dealt[function, setting] = Dealt(function(self.mask.value, setting))
        return self._dealt[function, setting]

    def map(self, linear: Linear) -> "Opening":
        """Return the opening of a linear function of x, which takes no round."""
        return self.form.map(linear).opening()

    @cached_property
    def at_full_size(self) -> "Opening":
        """The same, with an element of the mask for each public one."""
        return self.map(lambda node: node)

    def matmul(self, other: "Opening") -> Sharing:
        """Return x @ y. With c = x + r and d = y + s, that is r @ s + c @ y - r @ d."""
        left, right = self.at_full_size, other.at_full_size
        held = _product(left.public, right.form.sharing.share) - _product(left.mask.share, right.public)
        return Sharing(held, Dealt(-_product(left.mask.value, right.mask.value)))

    def matmul_by_transpose(self, transpose: "Opening") -> Sharing:
        """Return x @ x.mT. The two mixed terms mirror each other, so only one is computed."""
        left, right = self.at_full_size, transpose.at_full_size
        mixed = _product(left.public, right.mask.share)
        held = _product(left.public, right.public).first_only() - mixed - mixed.mT
        return Sharing(held, Dealt(-_product(left.mask.value, right.mask.value)))

    def truncated(self, shift: int) -> Form:
        """Return x / 2^shift modulo 2^64, for |x| below a quarter of the opening's ring, which may be narrower."""
        width = self._width
        quarter = 1 << (width - 2)
        lifted = (self.public + quarter).astype(WORD)
        lacks_top_bit = (lifted >> (width - 1)) ^ 1
        wrap = Term(lacks_top_bit << (width - shift), self._top_bit_of_mask, zeros=width - shift)
        shifted_mask = Dealt((self.mask.value >> shift).astype(WORD))
        return Form((lifted >> shift) - (quarter >> shift), shifted_mask, _nonzero([wrap]))

    def rescaled(self, factor: Node, shift: int) -> Form:
        """Return x * factor / 2^shift. This is truncation by any public number, and needs no room in the ring."""
        scale = _Scaling.of(factor, shift)
        lifted = self.public + (1 << 62)
        lacks_top_bit = (lifted >> 63) ^ 1
        wrap = Term(lacks_top_bit * (scale.quarter << 2), self._top_bit_of_mask)
        return Form(scale(lifted) - scale.quarter, Dealt(scale(self.mask.value)), (wrap,))

    @property
    def _width(self) -> int:
        """The bits of the ring in which x was opened."""
        return 8 * self.public.dtype.itemsize

    @cached_property
    def _top_bit_of_mask(self) -> Dealt:
        return Dealt((self.mask.value >> (self._width - 1)).astype(WORD))


def _product(left: Node, right: Node) -> Node:
    if left.shape[-1] != right.shape[-2]:
        raise ValueError("these matrices do not fit each other")
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return call(np.matmul, (*stack, left.shape[-2], right.shape[-1]), WORD, left, right)


class _Scaling(NamedTuple):
    """Computes floor(words * factor / 2^shift) modulo 2^64, with the largest factor rounded to 30 bits."""

    mantissa: Node
    shifts: Node
    quarter: Node
    """The result for 2^62."""

    @classmethod
    def of(cls, factor: Node, shift: int) -> "_Scaling":
        mantissa = apply(_mantissa, factor, shift)
        shifts = apply(_shifts, factor, shift)
        return cls(mantissa, shifts, (mantissa << shifts[3, ...]).astype(WORD))

    def __call__(self, words: Node) -> Node:
        # The whole product has 94 bits, so the halves of each word are multiplied apart.
        high = (words >> 32).astype(np.int64) * self.mantissa
        low = (words & 0xFFFFFFFF).astype(np.int64) * self.mantissa
        return (((high << self.shifts[0, ...]) + (low >> self.shifts[1, ...])) >> self.shifts[2, ...]).astype(WORD)


def _fraction_bits(factor: np.ndarray, shift: int) -> int:
    _, exponent = math.frexp(float(np.abs(factor).max()))
    # With at most 62 bits shifted out in all, a quarter of the ring scales exactly.
    return min(_FACTOR_BITS - exponent, 62 - shift)


def _mantissa(factor: np.ndarray, shift: int) -> np.ndarray:
    return np.rint(np.ldexp(factor, _fraction_bits(factor, shift))).astype(np.int64)


def _shifts(factor: np.ndarray, shift: int) -> np.ndarray:
    """Return how far to shift the high half's product, the low half's, their sum, and the mantissa for a quarter."""
    shift += _fraction_bits(factor, shift)
    return np.array([max(32 - shift, 0), min(shift, 32), max(shift - 32, 0), 62 - shift], np.int64)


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
        forms.append(Form(opened_bit, None, (Term(-opened_bit | 1, mask_bit),)))
    return forms
