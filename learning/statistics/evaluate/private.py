"""The private evaluation, from noisy histograms and clipped sums. A row is in one group, so the groups cost nothing.

Nobody knows beforehand where a model's risks or errors lie. So a first noisy histogram, of all rows, sets the bins of
the risks or the limits of the errors.
"""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.ring import PRECISION
from ..base import Cohort, Planned
from ..cells.bits import at_least, bit, increments
from ..cells.blocks import sum_rows
from ..cells.noise import OWN_BIT, clipped, person_weights, sensitivity, weighted, with_noise
from ..language.columns import Columns
from .estimating import POWER_WEIGHTS, read_private
from .options import EvaluateOptions
from .scoring import MAX_SCORE, Validation

_SURVEY_PART = Fraction(1, 8)
_SHARES = {"histogram": 11, "risks": 3, "losses": 4, "powers": 1}
REACHES = {"histogram": 1.0, "risks": 1.0, "losses": 2.0, "powers": math.sqrt(POWER_WEIGHTS @ POWER_WEIGHTS)}
"""The longest vector that a row adds to each kind of sums."""

_GRID_STEP = 0.5
_LOG_ODDS_GRID = np.arange(-20, 21) * _GRID_STEP
_REFINEMENT = 16
_BIN_SHARES = np.array([3, 8, 15, 23, 32, 41, 50, 59, 68, 77, 85, 92, 97]) / 100
_TOLERANCE = 2.0**-10
"""It is below the gap between any two edges, so a row is in just one bin."""
_SIZES = np.round(2.0 ** (np.arange(-12, 11) / 2) * 1024) / 1024
_HEADROOM = 1.15
_BULK = 0.8
_TAIL_DEVIATIONS = 2
_MAX_SUM = 2.0**25


class PrivateEvaluate(Validation, tag="private-evaluate/1"):
    """Test a model on a cohort with differential privacy."""

    is_private = True

    @classmethod
    def plan(cls, options: EvaluateOptions, columns: Columns) -> Planned:
        statistic, groups, words = cls.of(options, columns)
        return Planned(
            statistic, partial(read_private, options.model, groups), words, "counts and sums, all with noise"
        )

    @property
    def survey_reach(self) -> float:
        return math.sqrt(2) if self.is_number else 1.0

    def compute(self, cohort: Cohort) -> Values:
        engine, scored = cohort.engine, self.scored(cohort)
        if not (self.is_number or self.has_two_classes):
            return with_noise(cohort, self.sums(cohort, scored, None), REACHES, {"losses": 1})
        survey = self.survey(cohort, scored)
        cost = sensitivity(self.survey_reach, math.prod(survey.shape)), _SURVEY_PART
        scale = self.scale(engine, cohort.noisy(survey, *cost), cohort.deviation(*cost))
        sums = self.sums(cohort, scored, scale)
        shares = {name: _SHARES[name] for name in sums}
        return with_noise(cohort, sums, REACHES, shares, 1 - _SURVEY_PART) | {"scale": scale}

    def survey(self, cohort: Cohort, scored: Values) -> Stored:
        """Return the exact histogram of the risks, or those of the errors' and the targets' sizes."""
        values = scored["numbers" if self.is_number else "risk"]
        tables = [values, cohort.weights, *person_weights(cohort)]
        return sum_rows(cohort.engine, self._survey, tables, work=len(_LOG_ODDS_GRID))["survey"]

    def _survey(self, values: Array, members: Array, *weights: Array) -> dict[str, Array]:
        members, values = weighted(members, *weights), ops.known_within(values, 2 * MAX_SCORE)
        if self.is_number:
            values = ops.known_within(values * (1 - 2 * ops.negative(values)), 2 * MAX_SCORE)
        below = _below(values[..., None] - (_SIZES if self.is_number else _LOG_ODDS_GRID))
        sums = members.mT @ below.reshape(values.shape[0], -1)
        return {"survey": increments(sums.reshape(values.shape[1], -1))}

    def scale(self, engine: Engine, survey: Stored, deviation: float) -> Stored:
        """Return the edges of the risks' bins, or 1 over the limits of the numbers, given a survey with noise."""
        if not self.is_number:
            return engine.run(_edges, survey)["scale"]
        tail = _TAIL_DEVIATIONS * deviation * np.sqrt(np.arange(len(_SIZES), 0, -1))
        return engine.run(_gains, survey, tail)["scale"]

    def sums(self, cohort: Cohort, scored: Values, scale: Stored | None) -> Values:
        """Return the exact sums, which may leave only with noise. `scale` is what the noisy survey gave."""
        engine, members = cohort.engine, [self.members(cohort), *person_weights(cohort)]
        work = 8 + members[0].shape[1]
        if self.is_number:
            return sum_rows(engine, _powers, [scored["numbers"], *members], scale, work=2 * work)
        sums = sum_rows(engine, _losses, [scored["losses"], *members], work=work)
        if self.has_two_classes:
            tables = [scored["risk"], scored["label"], scored["losses"][:, 2:], *members]
            sums |= sum_rows(engine, _histogram, tables, scale, work=work + 4 * len(_BIN_SHARES))
        return sums


def _below(distances: Array) -> Array:
    """Return whether a value is below each of some rising edges, and a last 1."""
    below = ops.negative(distances, _TOLERANCE)
    return bit(ops.concatenate([below, below[..., :1] * 0 + 1]))


def _edges(survey: Array) -> dict[str, Array]:
    """Return the log-odds below which the noisy survey has each of the bins' shares of the rows."""
    running = survey[0].cumsum(0)
    steps = np.arange(_REFINEMENT)
    # Between two points of the grid, the rows are taken as evenly spread.
    refined = running[:-2, None] * (_REFINEMENT - steps) + running[1:-1, None] * steps
    wanted = ops.rounded(running[-1:] * _BIN_SHARES) * _REFINEMENT
    passed = ops.negative(refined.reshape(1, -1) - wanted[:, None], 1.0).sum(-1)
    # The edges must rise by more than the comparisons' tolerance whatever the noise, or a row could be in two bins.
    rises = increments(passed)
    rising = (rises * at_least(rises, 0)).cumsum(0)
    spacing = _LOG_ODDS_GRID[0] + 4 * _TOLERANCE * np.arange(len(_BIN_SHARES))
    return {"scale": rising * np.array(_GRID_STEP / _REFINEMENT) + spacing}


def _gains(survey: Array, tail: np.ndarray) -> dict[str, Array]:
    """Return 1 over each limit.

    A limit is a little above the first size beyond which the noise hides any rows, and at least twice the bulk's size.
    """
    total, below = survey.sum(-1, keepdims=True), survey.cumsum(-1)[:, :-1]
    has_bulk = ops.negative(total * _BULK - below[:, :-2], 1.0)
    fits = ops.negative(total - below - tail, 1.0) * ops.concatenate([has_bulk[:, :2] * 0, has_bulk])
    has_ended = at_least(fits.cumsum(-1), 1)[:, :-1]
    is_limit = increments(ops.concatenate([has_ended, has_ended[:, :1] * 0 + 1]))
    gains = np.round(2**PRECISION / (_HEADROOM * _SIZES)).astype(np.int64)
    return {"scale": precise.shifted((is_limit * gains).sum(-1), -PRECISION)}


def _by_group(members: Array, terms: Array) -> Array:
    return ops.known_within(members.mT @ terms, _MAX_SUM)


def _with_count(terms: Array) -> Array:
    return ops.concatenate([terms[:, :1] * 0 + 1, terms])


def _losses(losses: Array, members: Array, *weights: Array) -> dict[str, Array]:
    return {"losses": _by_group(weighted(members, *weights), _with_count(clipped(losses, 1)))}


def _histogram(risk: Array, label: Array, chance: Array, members: Array, *rest: Array) -> dict[str, Array]:
    *weights, edges = rest
    members, label = weighted(members, *weights), ops.known_within(label, OWN_BIT)
    in_bin = bit(increments(_below(ops.known_within(risk - edges, 2 * MAX_SCORE))))
    by_class = ops.concatenate([in_bin * (1 - label), in_bin * label])
    return {
        "histogram": _by_group(members, by_class).reshape(members.shape[1], 2, -1),
        "risks": _by_group(members, in_bin * ops.known_within(chance, 1)),
    }


def _powers(numbers: Array, members: Array, *rest: Array) -> dict[str, Array]:
    *weights, gains = rest
    members = weighted(members, *weights)
    scaled = clipped(ops.rounded(ops.known_within(numbers, 2 * MAX_SCORE) * ops.known_within(gains, 128)), 1)
    squares = ops.rounded(scaled * scaled)
    is_clipped = ops.negative(1 - _TOLERANCE - squares)
    powers = _with_count(ops.concatenate([scaled, squares, is_clipped]))
    return {"powers": _by_group(members, ops.rounded(powers * POWER_WEIGHTS))}
