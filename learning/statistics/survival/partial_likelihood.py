"""Cox's partial likelihood, with its gradient and information, for Newton's method.

A row with terms z has the score s = z b and the risk r = exp(s). For an event, let R be the sum of r over its risk set,
and m the mean of z there, weighted by r. For a row, let e be r times the sum of 1 / R over the events that it is at
risk for. Then

    value          the sum over events of s - log(R)
    gradient       the sum over events of z - m
    information    the sum over rows of e z z', less the sum over events of m m'

The information is a difference, so both of its parts must come from the very same risks, and be rounded without bias.
Risks are held relative to the largest, in `wide` numbers. Coefficients at which they do not fit are *blocked*: they get
the lowest value, so the step that led there is halved. A fit that has met them more than once is *cramped*.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....sharing import ops, precise
from ....sharing.blocks import map_rows
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ..regression.flags import is_any
from ..regression.newton import MAX_SCORE, MAX_STEPS, Likelihood, scores
from ..regression.steps import MAX_TRACE
from ..regression.whitening import max_entry
from . import wide
from .columns import CELL_BYTES, Block, is_positive
from .risk_sets import RiskSets

_MAX_CEILING = 27
"""No row's score may be higher than this. The mean of each stratum's is 0."""

_EDGE_STEP = 3
_EDGES = np.arange(_EDGE_STEP, _MAX_CEILING, _EDGE_STEP)
_SCORE_BITS = 28
_ROOT_SHIFT = wide.NARROW_BITS - 16
_MAX_ROOT = 1.3
_RISK_BITS = 58
_GAIN_BITS = 25
"""A sum of risks below 2 to minus this power is magnified by as much. One below its square is lost to rounding."""
_DIVISOR_SHIFT = _GAIN_BITS + 1
_INVERSE_BITS = 26
_MEAN_BITS = 17
_MAX_MEAN = 2.0**12
_EXPECTED_BITS = 20
_TRACE_SHIFT = 24
_MAX_TRACE = MAX_TRACE / 2
_LOG_OF_TWO = 0.6931471805599453
_ROW_BYTES = 600
_RESOLUTION = 1 / 16
"""The information is taken before the last step, and even a short one can change the risk of a far row."""


def _squared_lengths(block: Block) -> Block:
    terms = precise.fine(block["terms"], 0, _MAX_MEAN)
    return {"lengths": precise.total(precise.product(terms, terms), 1, 1.1 * 2**26)}


@dataclass(frozen=True)
class _Pass:
    """The circuits of one pass over the rows, in their order. Each returns arrays by row, and its sums as one row."""

    rows: int

    @property
    def _row_bits(self) -> int:
        """Risks are divided by 2 to this power, so that their sum is below 1."""
        return self.rows.bit_length() + 1

    @property
    def _hazard_bits(self) -> int:
        return 60 - self._row_bits

    def _terms(self, block: Block) -> Array:
        return precise.fine(block["terms"], 0, max_entry(self.rows))

    def scores(self, block: Block, coefficients: Array) -> Block:
        values = precise.rounded(scores(self._terms(block), coefficients), _SCORE_BITS)
        are_above = ops.negative(_EDGES - values[:, None], 1 / 8)
        return {"scores": wide.stored(values, _SCORE_BITS), "above": are_above.sum(0)[None]}

    def ceiling(self, above: Array) -> Block:
        """Return a number that is a little above the highest score."""
        are_passed = is_positive(precise.total(above, 0, self.rows), self.rows)
        return {"ceiling": (are_passed.sum(0, keepdims=True) + 1) * _EDGE_STEP}

    def risks(self, block: Block, ceiling: Array) -> Block:
        """Return each row's risk, beside its terms times that. A risk is a square, which doubles its range."""
        relative = wide.loaded(block["scores"], _SCORE_BITS, MAX_SCORE) - precise.fine(ceiling, 0, _MAX_CEILING)
        events, is_at_risk = (precise.whole(block[name], 1) for name in ("events", "is_at_risk"))
        exponential = precise.windowed_exp(precise.shifted(relative, -1), 0, wide.NARROW_BITS)
        roots = precise.product(exponential.value, is_at_risk, _MAX_ROOT)
        risks = precise.rounded(precise.shifted(precise.product(roots, roots), -self._row_bits), _RISK_BITS)[:, None]
        both = ops.concatenate([risks, wide.product(risks, self._terms(block), _RISK_BITS, 1)])
        is_outside = exponential.above + events * (1 - exponential.inside)
        value = precise.total(precise.product(events, relative)[None], 1, precise.LIMB_LIMIT)
        return {
            "roots": precise.shifted(roots, _ROOT_SHIFT),
            "risks": wide.stored(both, _RISK_BITS),
            "value": wide.stored(value, _SCORE_BITS),
            "outside": is_outside.sum(0, keepdims=True),
        }

    def means(self, block: Block) -> Block:
        """Return m and 1 / R for each event. The second has two columns, of which one is for a magnified R."""
        sums = wide.loaded(block["sums"], _RISK_BITS, 1)
        events = precise.whole(block["events"], 1)
        is_small, is_lost = (_is_below(sums[:, 0], bits) for bits in (_GAIN_BITS, 2 * _GAIN_BITS))
        counts = precise.whole(events * (1 - is_lost), 1)
        is_magnified = precise.whole(counts * is_small, 1)
        gains = counts + is_magnified * (2**_GAIN_BITS - 1)
        sums = precise.shifted(precise.product(sums, gains[:, None], 1), _DIVISOR_SHIFT)
        divisors = precise.fine(sums[:, 0] + 1 - counts, 0, 2.0**_DIVISOR_SHIFT)

        parts = precise.magnitude(divisors, 1, 2.0**_DIVISOR_SHIFT)
        mantissas = precise.rounded(parts.mantissa, 29)
        inverses = _unbiased_inverse(mantissas)
        scaled = precise.product(precise.rounded(sums[:, 1:], 21), parts.power(-2)[:, None], 4.2 * _MAX_MEAN)
        means = precise.product(precise.rounded(scaled, 21), inverses[:, None], _MAX_MEAN)
        columns = ops.concatenate([(counts - is_magnified)[:, None], is_magnified[:, None]])
        hazards = precise.rounded(precise.product(inverses, parts.power(-2), 1.1), self._hazard_bits)

        logs = precise.log(mantissas, 0.9, 4.2, _SCORE_BITS) + parts.multiple(2 * _LOG_OF_TWO, _SCORE_BITS)
        halvings = counts * (self._row_bits - _DIVISOR_SHIFT) - is_magnified * _GAIN_BITS
        logs = precise.product(logs, counts) + precise.times(halvings, _LOG_OF_TWO, _SCORE_BITS)
        return {
            "means": precise.shifted(precise.rounded(means, _MEAN_BITS), _MEAN_BITS - 16),
            "hazards": wide.stored(precise.product(hazards[:, None], columns, 1.1), self._hazard_bits),
            "value": wide.stored(-precise.total(logs[None], 1, precise.LIMB_LIMIT), _SCORE_BITS),
            "outside": (events - counts).sum(0, keepdims=True),
        }

    def derivatives(self, block: Block) -> Block:
        terms = self._terms(block)
        means = precise.fine(block["means"], _MEAN_BITS - 16, _MAX_MEAN)
        expected = self._expected_events(block)
        weighted = precise.rounded(precise.product(expected[:, None], terms, 2.0**25), 2 * _MEAN_BITS - 16)
        information = precise.matmul(weighted.mT, terms, _MAX_TRACE) - precise.matmul(means.mT, means, _MAX_TRACE / 2)
        of_events = precise.matmul(precise.whole(block["events"], 1)[None], terms, self.rows)[0]
        gradient = of_events - precise.total(means, 0, MAX_TRACE)
        lengths = precise.whole(block["lengths"], 1.1 * 2**26)
        trace = precise.total(precise.product(precise.rounded(expected, 6), lengths)[None], 1, 2.0**50)
        return {
            "gradient": precise.to_limbs(gradient)[None],
            "information": precise.to_limbs(information)[None],
            "trace": precise.shifted(trace, -_TRACE_SHIFT),
        }

    def _expected_events(self, block: Block) -> Array:
        """Return e for each row."""
        bound = 2.0**self._row_bits
        roots = precise.fine(block["roots"], _ROOT_SHIFT, _MAX_ROOT)
        hazards = wide.loaded(block["hazards"], self._hazard_bits, 0.7 * bound)
        halfway = wide.product(hazards, roots[:, None], self._hazard_bits, bound)
        shifts = [_DIVISOR_SHIFT - self._row_bits, _DIVISOR_SHIFT + _GAIN_BITS - self._row_bits]
        plain, magnified = (
            precise.shifted(wide.product(halfway[:, column], roots, _EXPECTED_BITS + shift, bound / 2**shift), shift)
            for column, shift in enumerate(shifts)
        )
        return precise.fine(plain + magnified, 0, bound)

    def totals(self, sums: Block, earlier: Block) -> Block:
        trace = precise.total(sums["trace"][None], 1, 2.0 ** (50 - _TRACE_SHIFT))
        is_too_large = ops.negative(0.9 * _MAX_TRACE / 2**_TRACE_SHIFT - trace, 1 / 16)
        is_blocked = is_any(is_too_large, is_positive(precise.total(sums["outside"][None], 1, 2**26), 2**26))
        value = precise.total(wide.loaded(sums["value"], _SCORE_BITS, precise.LIMB_LIMIT)[None], 1, precise.LIMB_LIMIT)
        value = precise.product(value, 1 - is_blocked, MAX_TRACE) - is_blocked * int(MAX_TRACE)
        limbs = {name: precise.total(sums[name], 0, precise.MAX_LIMB) for name in ("gradient", "information")}
        is_setback = is_blocked * (1 - precise.whole(earlier["is_blocked"], 1))
        setbacks = precise.fine(earlier["setbacks"], 0, MAX_STEPS) + is_setback
        return {name: precise.product(each, 1 - is_blocked) for name, each in limbs.items()} | {
            "value": precise.to_limbs(value),
            "is_blocked": is_blocked,
            "is_setback": is_setback,
            "setbacks": setbacks,
            "is_cramped": is_positive(setbacks - 1, MAX_STEPS),
        }


def _is_below(x: Array, bits: int) -> Array:
    """Return whether x is below 2 to minus this power, give or take a quarter."""
    return ops.negative(x - 2.0**-bits, 2.0 ** -(bits + 2))


def _unbiased_inverse(mantissas: Array) -> Array:
    """Return 1 / x. A step of Newton's method takes off the error of the series, which is the same for equal x."""
    rough = precise.reciprocal(mantissas, 0.9, 4.2, _INVERSE_BITS)
    error = precise.rounded(1 - precise.product(mantissas, rough, 1.1), 30)
    return precise.fine(precise.rounded(rough + precise.product(rough, error, 0.1), _INVERSE_BITS), 0, 1.1)


class PartialLikelihood(Likelihood):
    """The partial likelihood of whitened terms, which are in the order of the risk sets."""

    rounding = 2.0**-18

    def __init__(self, engine: Engine, risk_sets: RiskSets, terms: Stored) -> None:
        rows, self._size = terms.shape
        self.slack = max(self.slack, rows * 2.0**-22)
        self.resolution = engine.constant(np.array([_RESOLUTION]))
        self._engine = engine
        self._risk_sets = risk_sets
        self._pass = _Pass(rows)
        self._rows = {"terms": terms, "events": risk_sets.events, "is_at_risk": risk_sets.is_at_risk}
        self._rows |= self._map(_squared_lengths, {"terms": terms})
        self._earlier = {name: engine.constant(np.zeros(1)) for name in ("is_blocked", "setbacks")}

    def _map(self, function: Callable[..., Block], tables: Values, *arguments: Stored) -> Values:
        return map_rows(self._engine, function, tables, *arguments, row_bytes=_ROW_BYTES + CELL_BYTES * self._size)

    def at(self, coefficients: Stored, step: int) -> Values:
        engine = self._engine
        scored = self._map(self._pass.scores, self._rows, coefficients)
        ceiling = engine.run(self._pass.ceiling, scored.pop("above"))["ceiling"]
        risks = self._map(self._pass.risks, self._rows | scored, ceiling)
        sums = {"sums": self._risk_sets.over_risk_sets(risks.pop("risks")), "events": self._risk_sets.events}
        means = self._map(self._pass.means, sums)
        del sums
        by_row = {"roots": risks["roots"], "means": means["means"]}
        by_row["hazards"] = self._risk_sets.over_events(means["hazards"])
        by_block = self._map(self._pass.derivatives, self._rows | by_row)
        by_block |= {name: engine.join([risks[name], means[name]], 0) for name in ("value", "outside")}
        totals = engine.run(self._pass.totals, by_block, self._earlier)
        self._earlier = {name: totals[name] for name in self._earlier}
        return totals
