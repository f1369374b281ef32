"""Boosted trees whose splits are drawn by lot, so that only their leaves cost privacy.

Each row adds its gradient and its curvature to one leaf of each tree. The leaf's value is the noisy sum of the first
over that of the second, shrunk by a penalty in proportion to the noise. All classes share one tree's splits.

The submitter brings the *lots* in shares: each feature's chance, its possible thresholds, and the dice. So no server
knows a split. A feature whose splits have shown more than noise is drawn more often from then on. All that follows
from noisy sums, and the guarantee holds for any lots.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from ....schemas.errors import InputError
from ....sharing import ops, precise, selecting
from ....sharing.blocks import row_blocks, run_on_blocks, stacked
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array, PublicArray
from ....sharing.ring import Shape
from ...columns import Feature, Units
from ...learners.trees import Trees
from ...learners.trees.boosting import GrownTrees, first_scores
from ...programs.inputs import Inputs
from ..gate import Gate
from .clipping import LIFT, lifted_factors
from .rows import CELL_LIMIT, PrivateRows, Row, RowLayout, Sums

THRESHOLDS = 64
"""How many each feature has to draw from."""

_BIAS_PART = Fraction(1, 50)
_MAX_TARGET = 4.0
_MAX_BIAS = 32.0
_MAX_LEAF = 2.0
_PENALTY_DEVIATIONS = 16
_MIN_PENALTY = 8.0
_CLASSES_LIMIT = 1.2
"""The longest that a row's contribution may be, of more than two classes."""
_MAX_EVIDENCE = 12.0
_EVIDENCE_WEIGHT = 1.5
_TREES_PER_REPORT = 10
_ROW_BYTES = 400


def draw_lots(learner: Trees, units: Units) -> dict[str, np.ndarray]:
    """Return the submitter's secret constants. They come from the cards, and from randomness that no seed fixes."""
    random = np.random.default_rng()
    widths = Counter(feature.column for feature in units.features)
    chances = [float(each.varies) / (1 if each.is_number else widths[each.column]) for each in units.features]
    return {
        "chances": np.array(chances),
        "thresholds": np.array([_thresholds(feature, random) for feature in units.features]),
        "dice": random.random((learner.steps, learner.depth)),
    }


def _thresholds(feature: Feature, random: np.random.Generator) -> np.ndarray:
    """Return quantiles of the beta distribution that has a column's range, mean and spread, with more in the tails."""
    from scipy.special import betaincinv

    if not feature.is_number:
        return np.full(THRESHOLDS, 0.5)
    low, high = np.clip([feature.low, feature.high], [-CELL_LIMIT, 0.01], [-0.01, CELL_LIMIT])
    concentration = max(-low * high - 1, 2)
    shapes = np.maximum(np.array([-low, high]) / (high - low) * concentration, 0.3)
    even = (np.arange(THRESHOLDS) + random.random(THRESHOLDS)) / THRESHOLDS
    return low + (high - low) * betaincinv(*shapes, 0.01 + 0.98 * np.sin(even * np.pi / 2) ** 2)


def lot_shapes(learner: Trees) -> dict[str, Shape]:
    features = learner.features
    return {"chances": (features,), "thresholds": (features, THRESHOLDS), "dice": (learner.steps, learner.depth)}


def lots_of(learner: Trees, inputs: Inputs) -> Values:
    """Return a running job's lots."""
    lots = {name: inputs.constant(name, shape) for name, shape in lot_shapes(learner).items()}
    if any(each is None for each in lots.values()):
        raise InputError("The job lacks the lots for its trees.")
    return {name: each for name, each in lots.items() if each is not None}


def _between(values: Array, low: "Array | float", high: "Array | float") -> Array:
    above_low = values - low
    below_high = -values + high
    return values - ops.negative(above_low) * above_low + ops.negative(below_high) * below_high


def _valid_lots(lots: dict[str, Array]) -> dict[str, Array]:
    """Bring whatever an altered client has sent into range."""
    lots = {name: ops.within(each, 2 * CELL_LIMIT) for name, each in lots.items()}
    return lots | {name: _between(lots[name], 0.0, 1.0) for name in ("chances", "dice")}


@dataclass(frozen=True)
class NoisyBoosting:
    """The steps of private trees. `clip` limits a number's error."""

    learner: Trees
    layout: RowLayout
    clip: float

    @property
    def outputs(self) -> int:
        return self.learner.lanes

    @property
    def work_per_row(self) -> int:
        return self.learner.lanes + self.learner.depth

    @property
    def _max_score(self) -> float:
        return _MAX_BIAS + 1.01 * _MAX_LEAF * self.learner.steps

    @property
    def _curvature_input(self) -> float:
        """What a row's curvature is multiplied by. Of two classes, up to 3.3 would lengthen no contribution."""
        if self.learner.task == "regression":
            return self.clip / 4
        return 2.0 if self.learner.outputs == 2 else 1.0

    @property
    def _reach(self) -> float:
        if self.learner.task == "regression":
            return math.hypot(self.clip, self._curvature_input)
        return 1.0 if self.learner.outputs == 2 else _CLASSES_LIMIT

    @cached_property
    def _scored_layout(self) -> RowLayout:
        """The layout of rows whose features are their scores. Their bits may follow as further columns."""
        return replace(self.layout, features=self.outputs, scale=self._max_score / CELL_LIMIT)

    @cached_property
    def _low_bits(self) -> int:
        """How many levels pick a row's leaf by a matrix product. The others do so element by element."""
        depth = self.learner.depth
        return min(range(1, depth + 1), key=lambda low: (1 << low) + (self.outputs << (depth - low)))

    def row_outputs(self, rows: Array, parameters: Array) -> tuple[Row, Array]:
        """Return the parts of a block of the rows that `train` returned, and their scores."""
        row = self._scored_layout.split(rows)
        return row, row.x

    def as_model(self, parameters: Array) -> dict[str, Array]:
        return {"parameters": parameters}

    # Sums over rows. A block has the scored rows' columns, after one for each level's bit.

    def target_sums(self, rows: PrivateRows) -> Sums:
        reach = math.hypot(_MAX_TARGET if self.learner.task == "regression" else math.sqrt(self.outputs), 1)
        return rows.add_up(self._targets, size=self.outputs + 1, reach=reach, work_per_row=self.outputs)

    def _targets(self, rows: Array) -> Array:
        row = self.layout.split(rows)
        targets = row.y[:, -self.outputs :]
        if self.learner.task == "regression":
            targets = ops.known_within(ops.clip(targets, _MAX_TARGET), 1.001 * _MAX_TARGET)
        return row.weighted(ops.concatenate([targets, targets[:, :1] * 0 + 1])).sum(0)

    def leaf_sums(self, rows: PrivateRows, scores: Stored, bits: Stored) -> Sums:
        """Return [leaves, 2, lanes], flat: the gradients and the weighted curvatures."""
        table = rows.engine.join([bits, scores, rows.table[:, self.layout.features :]], axis=1)
        size = 2 * self.outputs << self.learner.depth
        work = self.work_per_row + (1 << self._low_bits)
        return replace(rows, table=table).add_up(self._by_leaf, size=size, reach=self._reach, work_per_row=work)

    def _by_leaf(self, block: Array) -> Array:
        depth = self.learner.depth
        row = self._scored_layout.split(block[:, depth:])
        low, high = self._leaf_of(block[:, :depth])
        values = ops.rounded(self._contributions(row))
        if high is not None:
            values = (high[..., None] * values[:, None]).reshape(block.shape[0], -1)
        by_low = precise.matmul(low.mT, values, 2 * self._reach * block.shape[0])
        return _swapped(by_low.reshape(low.shape[1], -1, 2 * self.outputs)).reshape(-1)

    def _leaf_of(self, stored_bits: Array) -> tuple[Array, Array | None]:
        """Return each row's leaf as two vectors with one bit set, for the low and the high part of its number."""
        bits = ops.known_within(precise.whole(stored_bits, 1), 1)
        low = selecting.one_hot_of(bits[:, : self._low_bits])
        return low, selecting.one_hot_of(bits[:, self._low_bits :]) if self._low_bits < self.learner.depth else None

    def _contributions(self, row: Row) -> Array:
        """Return [rows, 2 lanes], no longer than `_reach` times the row's weight."""
        if self.learner.task == "regression":
            errors = ops.known_within(ops.clip(row.y - row.x, self.clip), 1.001 * self.clip)
            return row.weighted(ops.concatenate([errors, errors * 0 + self._curvature_input]))
        chances = ops.known_within(ops.sigmoid(row.x), 1.001)
        errors = ops.known_within(row.y[:, -self.outputs :] - chances, 1.002)
        curvatures = ops.rounded(chances * (1 - chances)) * round(self._curvature_input)
        both = ops.concatenate([errors, ops.known_within(curvatures, 1)])
        if self.learner.outputs == 2:
            return row.weighted(both)
        factors = lifted_factors(ops.squared_length(both), _CLASSES_LIMIT, row)
        return precise.shifted(both * factors, 1 - LIFT.bit_length())

    # What the rows learn of a tree.

    def _bits(self, rows: Array, splits: dict[str, Array]) -> dict[str, Array]:
        chosen = precise.whole(splits["chosen"], 1)
        thresholds = ops.within(splits["thresholds"] * np.array(self.layout.scale), 8 * CELL_LIMIT)
        x = self.layout.split(rows).x
        return {"bits": ops.negative(precise.matmul(x, chosen.mT, precise.bound_of(x)) - thresholds)}

    def _with_leaves(self, scores: Array, bits: Array, leaves: Array) -> dict[str, Array]:
        ops.forbid_range_checks(scores)
        low, high = self._leaf_of(bits)
        by_low = ops.known_within(leaves, _MAX_LEAF + 0.01).reshape(-1, low.shape[1], self.outputs)
        found = precise.matmul(low, _swapped(by_low).reshape(low.shape[1], -1), _MAX_LEAF + 0.01)
        if high is not None:
            found = (high[..., None] * found.reshape(low.shape[0], -1, self.outputs)).sum(1)
        return {"scores": ops.known_within(scores, self._max_score) + found}

    # What follows from noisy sums.

    def _start(self, noisy: Array, floor: PublicArray, zeros: PublicArray) -> dict[str, Array]:
        count = _between(noisy[-1:], noisy[-1:] * 0 + floor + floor, float(self.learner.rows))
        if self.learner.task == "regression":
            sums = _between(noisy[:-1], -count * round(_MAX_TARGET), count * round(_MAX_TARGET))
        else:
            sums = _between(noisy[:-1], count * 0 + floor, count - floor)
        bias = ops.rounded(first_scores(self.learner, sums, count))
        return {"bias": bias, "scores": bias + zeros}

    def _draw(self, lots: dict[str, Array], evidence: Array) -> dict[str, Array]:
        """Return each level's "chosen" feature, as one bit set among all, and its threshold."""
        evidence = ops.known_within(evidence, 1.1 * _MAX_EVIDENCE)
        boost = 1 + (evidence - ops.negative(evidence) * evidence) * _EVIDENCE_WEIGHT
        ends = ops.rounded(ops.known_within(lots["chances"], 1) * boost).cumsum(0)
        thrown = ops.rounded(ops.known_within(lots["dice"], 1)[:, None] * ends[-1:])
        is_before = ops.negative(thrown - ends)
        never = is_before[:, :1] * 0
        chosen = ops.concatenate([is_before[:, :-1], never + 1]) - ops.concatenate([never, is_before[:, :-1]])
        return {
            "chosen": chosen,
            "features": (chosen * np.arange(self.learner.features)).sum(-1),
            "thresholds": (chosen * lots["thresholds"]).sum(-1),
        }

    def _leaves(self, noisy: Array, chosen: Array, evidence: Array, noise: dict[str, PublicArray]) -> dict[str, Array]:
        """Return the "leaves" and their "cover" as [leaves, lanes], and the features' new "evidence"."""
        learner = self.learner
        by_leaf = (noisy * noise["over_penalty"]).reshape(-1, 2, self.outputs)
        gradients, curvatures = by_leaf[:, 0], by_leaf[:, 1] * np.array(1 / self._curvature_input)
        curvatures = curvatures - ops.negative(curvatures) * curvatures
        ratios = gradients * ops.reciprocal(curvatures + 1, 1, learner.rows / _MIN_PENALTY + 16)

        # The difference between the two sides of a level, in standard deviations of its noise.
        signs = 1 - 2 * (np.arange(1 << learner.depth) >> np.arange(learner.depth)[:, None] & 1)
        contrasts = (noisy.reshape(-1, 2, self.outputs)[None, :, 0] * signs[..., None]).sum(1) * noise["over_deviation"]
        sizes = ops.known_within(ops.clip(contrasts, 2 * _MAX_EVIDENCE), 2.1 * _MAX_EVIDENCE)
        found = ops.clip(ops.squared_length(sizes) * np.array(1 / self.outputs) - 1, _MAX_EVIDENCE)
        pace = min(0.3, 1 / learner.depth)
        changes = ops.known_within(chosen, 1) * (found - ops.known_within(evidence, 1.1 * _MAX_EVIDENCE))
        return {
            "leaves": ops.clip(ratios * np.array(learner.learning_rate), _MAX_LEAF),
            "cover": curvatures * noise["to_cover"],
            "evidence": evidence + changes.sum(0) * np.array(pace),
        }

    def train(self, rows: PrivateRows, gate: Gate, lots: Values, part: Fraction) -> tuple[PrivateRows, Stored]:
        """Return the rows with their scores for features, and the parameters. It spends `part` of the job's rho."""
        engine, learner = rows.engine, self.learner
        lots = engine.run(_valid_lots, lots)
        sums = self.target_sums(rows)
        floor = min(gate.deviation(sums.sensitivity, part * _BIAS_PART), learner.rows / 4)
        start = engine.run(self._start, gate.noisy(*sums, part * _BIAS_PART), floor, np.zeros((len(rows), 1), int))
        trees = GrownTrees(engine, learner, start["bias"])
        scores = start["scores"]
        evidence = engine.constant(np.zeros(learner.features))

        tree_part = part * (1 - _BIAS_PART) / learner.steps
        blocks = row_blocks(len(rows), _ROW_BYTES * self.work_per_row + 8 * learner.features)
        places = np.random.RandomState(learner.seed).randint(THRESHOLDS, size=(learner.steps, learner.depth))
        for number in range(learner.steps):
            thresholds = lots["thresholds"][np.arange(learner.features), places[number, :, None]]
            of_tree = {"chances": lots["chances"], "dice": lots["dice"][number], "thresholds": thresholds}
            splits = engine.run(self._draw, of_tree, evidence)
            bits = stacked(engine, run_on_blocks(engine, self._bits, [rows.table], blocks, splits), ["bits"])["bits"]
            sums = self.leaf_sums(rows, scores, bits)
            noise = self._noise_figures(gate.deviation(sums.sensitivity, tree_part))
            tree = engine.run(self._leaves, gate.noisy(*sums, tree_part), splits["chosen"], evidence, noise)
            evidence = tree["evidence"]
            results = run_on_blocks(engine, self._with_leaves, [scores, bits], blocks, tree["leaves"])
            scores = stacked(engine, results, ["scores"])["scores"]
            trees.add(self._by_lane(splits, tree))
            if (number + 1) % _TREES_PER_REPORT == 0:
                gate.progress(number + 1, {})
        scored = engine.join([scores, rows.table[:, self.layout.features :]], axis=1)
        return replace(rows, table=scored), trees.parameters()

    def _noise_figures(self, deviation: float) -> dict[str, float]:
        penalty = max(_PENALTY_DEVIATIONS * deviation, _MIN_PENALTY)
        return {
            "over_penalty": 1 / penalty,
            "over_deviation": 1 / deviation / math.sqrt(1 << self.learner.depth),
            "to_cover": min(penalty / self.learner.rows, 1.0),
        }

    def _by_lane(self, splits: Values, tree: Values) -> Values:
        """Return a tree's arrays as the model has them, with the splits repeated for each lane."""
        lanes = np.arange(self.outputs)[:, None]
        levels = np.arange(self.learner.depth) + 0 * lanes
        leaves = np.arange(1 << self.learner.depth)
        return {name: splits[name][levels] for name in ("features", "thresholds")} | {
            name: tree[name][leaves, lanes] for name in ("leaves", "cover")
        }


def _swapped(values: Array) -> Array:
    """Swap the first two of three axes."""
    first, second, _ = values.shape
    return values[np.arange(first), np.arange(second)[:, None]]
