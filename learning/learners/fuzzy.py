"""A fuzzy inference system with Gaussian rules (Miyajima and others, Eqs. 1 to 9).

Rule r fires with strength exp(-sum over inputs of (u x - v)^2), so its centre is v / u and its width is
1 / (u sqrt 2). In that form nothing is divided by a width, and the exponent is linear in x^2, x and 1.
The prediction is the mean of the rules' consequents, weighted by strength. One more rule, the default, always fires
faintly and gives the targets' mean, so that a row far from every other rule has a defined prediction.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from ...schemas.jobs import ReleasePolicy
from ...schemas.options import Help
from ...schemas.wording import phrase
from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray, squared_length
from ...sharing.ring import Shape
from ..columns import Extent, Feature, Rescaling, TableShape, Units
from ..privacy.cluster_means import means_of_clusters
from ..privacy.disclosure import MIN_GROUP_ROWS, disclosure_error
from ..training.folds import Folds, min_training_rows
from ..training.logarithms import floored_log
from ..training.resolution import FINEST_GAP
from .base import Explanation, Fit, RowScores
from .descent import Descent, DescentState, Gradient
from .options import MODEL, DescentOptions, RestartOptions
from .seeding import spread_out_rows

DEFAULT_RULE_STRENGTH = 2.0**-8

# Training rows are scaled to lie within these.
_GRID_EXTENT = 1.0
_SCATTERED_EXTENT = 8.0
_GRID_SPREAD = 0.25  # a cohort's extremes stay secret, so the grid covers four deviations either way

_USUAL_GRID_RULES = 81
_MAX_GRID_RULES = 625
_MAX_SETS = 16
_USUAL_SCATTERED_RULES = 24
_MAX_SCATTERED_RULES = 128
_MAX_GROWTHS = 5
_ANTECEDENT_PACE = 0.1
_IDLE_LOAD = 0.25
_LOWEST_SCORE = 1e-6
_HIGHEST_SCORE = 2.0**14
_SCORE_GAIN = 4096
_RISK_SCALE = 12  # spreads the probabilities from 0 to 1 over the bins of the AUC
_LEVELS = ("very low", "low", "medium", "high", "very high")

RuleCount = Annotated[int, Field(ge=2, le=1024)]


class FuzzyOptions(DescentOptions, RestartOptions):
    rules: Annotated[RuleCount | None, Help(MODEL, "N", "Fuzzy rules to start with. Default: by the columns.")] = None


class FuzzyState(DescentState):
    load: Array
    """The fraction of the last batch that each rule answered for."""


@dataclass(frozen=True)
class Condition:
    """A Gaussian membership function. For a category, 1 stands for yes and 0 for no."""

    feature: str
    words: str
    centre: float
    width: float
    weight: float
    """How far the rule's strength falls between its centre and an average row."""


@dataclass(frozen=True)
class Rule:
    """A trained rule, in the user's units and words."""

    conditions: list[Condition]
    """Empty for the default rule, which answers where no other applies."""
    answer: float | str
    """What the whole model says at this rule's centre. Overlapping rules offset each other's consequents,
    so a consequent read alone can mislead."""
    consequent: dict[str, float]
    """The value, or each class's score, that goes into the weighted mean."""
    share: float
    """The fraction of the training rows that it answers for."""


@dataclass(frozen=True)
class _Inference:
    powers: Array
    """Each row's x^2 and x."""
    weights: Array
    """Each rule's part in the prediction."""
    offsets: Array
    """The predictions less the default rule's."""


def _grid_sizes(options: FuzzyOptions, shape: TableShape) -> list[int]:
    """Return the first grid's number of rules and those that it may grow to, or nothing if no grid suits."""
    if not shape.numeric:
        return []
    grids = [sets**shape.features for sets in range(2, _MAX_SETS + 1)]
    usual = [rules for rules in grids[1:4] if rules <= _USUAL_GRID_RULES]  # with 3 to 5 sets for each input
    if options.rules and options.rules in grids:
        first = options.rules
    elif options.rules or not usual:
        return []
    else:
        # With a threshold the system starts small, because fewer rules are easier to read.
        first = grids[0] if options.stop_at else usual[-1]
    larger = [rules for rules in grids if first < rules <= _MAX_GRID_RULES]
    return [first, *larger[:_MAX_GROWTHS]]


def _scattered_sizes(options: FuzzyOptions, shape: TableShape, policy: ReleasePolicy) -> list[int]:
    """Return the first number of rules that start on rows, and those that it may grow to."""
    if policy.limited:
        supported = min_training_rows(shape.rows, None, options.patience or 0) // MIN_GROUP_ROWS
    else:
        supported = shape.rows // 4
    largest = min(_MAX_SCATTERED_RULES, supported)
    usual = 8 if options.stop_at else _USUAL_SCATTERED_RULES
    first = options.rules or max(2, min(usual, largest))
    doubled = [first * 2**doublings for doublings in range(1, _MAX_GROWTHS + 1)]
    return [first, *(rules for rules in doubled if rules <= largest)]


class Fuzzy(Descent[FuzzyOptions, FuzzyState]):
    """Fuzzy rules whose centres, widths and consequents are all trained."""

    name = "fuzzy"
    options = FuzzyOptions
    range_remedy = phrase("Lower {learning_rate}, or use fewer {rules}.")

    rules: Annotated[tuple[RuleCount, ...], Field(min_length=1, max_length=16)]
    """The number of rules, and the numbers to grow to while the loss stays above the threshold."""
    grid: bool = False
    """Whether the rules start on a grid. Where that would explode, they start on rows that are far apart."""
    starts_on_means: bool = Field(default=False, validation_alias="guarded", serialization_alias="guarded")
    """Whether the mean of its nearest rows stands in for such a row. Rules move little, and would give it away."""
    from_sdcd: bool = Field(default=False, validation_alias="divided", serialization_alias="divided")
    """Whether it is the paper's system, which has no default rule."""

    @classmethod
    def own_settings(cls, options: FuzzyOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        grid_sizes = _grid_sizes(options, shape)
        sizes = grid_sizes or _scattered_sizes(options, shape, policy)
        return {
            "rules": tuple(sizes if options.stop_at else sizes[:1]),
            "grid": bool(grid_sizes),
            "starts_on_means": policy.limited,
            "momentum": options.momentum,
        }

    def default_batch_size(self) -> int:
        return 128 if self.rows <= 200_000 else 512

    def default_steps(self) -> int:
        return max(200, super().default_steps())

    def default_learning_rate(self) -> float:
        # Scattered rules overlap widely, and at a grid's rate they soon learn the noise.
        return (0.5 if self.grid else 0.05) * self.small_batch_factor

    def rescaling(self, options: FuzzyOptions, extent: Extent) -> Rescaling:
        return self.input_rescaling(extent)

    def input_rescaling(self, extent: Extent) -> Rescaling:
        """Return the scaling that fits a column onto the grid, or else within the reach of scattered rules."""
        if self.grid:
            return Rescaling((extent.high + extent.low) / 2, (extent.high - extent.low) / 2 / _GRID_EXTENT)
        return Rescaling(stretch=max(1.0, max(extent.high, -extent.low) / _SCATTERED_EXTENT))

    @property
    def rule_count(self) -> int:
        """The number of rules at the first stage."""
        return self.rules[0]

    @property
    def layout(self) -> dict[str, Shape]:
        return {
            "u": (self.features, self.rule_count),
            "v": (self.features, self.rule_count),
            "consequents": (self.rule_count, self.outputs),
            "default": (1, self.outputs),
        }

    @property
    def work_per_row(self) -> int:
        return 3 * self.rule_count // 2 + 12 + self.features // 4

    def stages(self) -> Sequence[Self]:
        return [self.replace(rules=(count,)) for count in self.rules]

    @property
    def centre_count(self) -> int:
        return 0 if self.grid else max(self.rules)

    @property
    def input_limit(self) -> float:
        return 4 * _GRID_EXTENT if self.grid else 2 * _SCATTERED_EXTENT

    @property
    def cohort_spread(self) -> float:
        return _GRID_SPREAD if self.grid else 1.0

    @property
    def finest_gap(self) -> float:
        return FINEST_GAP

    def check_disclosure(self) -> None:
        super().check_disclosure()
        if not self.starts_on_means:
            raise disclosure_error("Rules must not start on single rows")

    @property
    def is_sdcd_variant(self) -> bool:
        return self.from_sdcd

    def describe(self) -> str:
        return f"rules {list(self.rules)}"

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        if self.grid:
            sets = round(self.rule_count ** (1 / self.features))
            spacing = 2 / (sets - 1 / 3)
            points = (np.arange(sets) - (sets - 1) / 2) * spacing
            grid = np.array(list(itertools.product(points, repeat=self.features)))
            centres = data.engine.constant(np.tile(grid, (len(data), copies, 1, 1)))
            u = 1 / (0.73 * spacing * math.sqrt(2))
        else:
            centres = spread_out_rows(data, self.features, self.rule_count, copies, random)
            if self.starts_on_means:
                centres = means_of_clusters(data, centres, random)["centres"]
            u = 1.25 / math.sqrt(self.features)
        rows = next(data.batches(min(data.min_rows, 4096), random))
        return data.engine.run(self._parameters_at, centres, rows[..., self.features :], u)["parameters"]

    def _parameters_at(self, centres: Array, y: Array, u: PublicArray) -> dict[str, Array]:
        """Return rules of one width at these centres, which all predict the targets' mean."""
        zeros = centres[..., :1] * 0
        arrays = {
            "u": centres.mT * 0 + u,
            "v": centres.mT * u,
            "consequents": zeros + np.zeros(self.outputs),
            "default": zeros[..., :1, :] + y.sum(-2, keepdims=True) / y.shape[-2],
        }
        return {"parameters": self.pack_arrays(arrays)}

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        load = data.engine.constant(np.ones((*parameters.shape[:2], self.rule_count)))
        return super().initial_state(data, parameters) | {"load": load}

    def _infer(self, arrays: dict[str, Array], x: Array) -> _Inference:
        u = arrays["u"]
        v = arrays["v"]
        powers = ops.concatenate([x * x, x])
        exponents = powers @ ops.concatenate([-(u * u), 2 * (u * v)], -2) - (v * v).sum(-2, keepdims=True)
        strengths = ops.exp(exponents)
        default_strength = 1e-30 if self.from_sdcd else DEFAULT_RULE_STRENGTH
        total = strengths.sum(-1, keepdims=True) + default_strength
        weights = ops.within(strengths * ops.reciprocal(total, default_strength / 2, self.rule_count + 1), 2)
        return _Inference(powers, weights, weights @ arrays["consequents"])

    def predict(self, parameters: Array, x: Array) -> Array:
        arrays = self.unpack_arrays(parameters)
        return self._infer(arrays, x).offsets + arrays["default"]

    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        arrays = self.unpack_arrays(parameters)
        inference = self._infer(arrays, x)
        predictions = inference.offsets + arrays["default"]
        scores = self.score_against_targets(predictions, predictions - y, y)
        scores["shares"] = inference.weights
        return scores

    def batch_gradient(self, parameters: Array, rows: Array, state: FuzzyState) -> tuple[Gradient, FuzzyState]:
        x, y = self.split_columns(rows)
        arrays = self.unpack_arrays(parameters)
        inference = self._infer(arrays, x)
        errors = inference.offsets + arrays["default"] - y
        # Each by_z is the derivative of the loss with respect to z, or to z's factor in a rule's exponent.
        pull = errors @ arrays["consequents"].mT - (errors * inference.offsets).sum(-1, keepdims=True)
        by_exponent = inference.weights * pull
        by_powers = inference.powers.mT @ by_exponent
        by_one = by_exponent.sum(-2, keepdims=True)
        by_square = by_powers[..., : self.features, :]
        by_x = by_powers[..., self.features :, :]
        gradients = {
            "u": 2 * (arrays["v"] * by_x - arrays["u"] * by_square),
            "v": 2 * (arrays["u"] * by_x - arrays["v"] * by_one),
            "consequents": inference.weights.mT @ errors,
            "default": arrays["default"] * 0,
        }
        gradient = Gradient(self.pack_arrays(gradients), squared_length(errors).sum((-2, -1)))
        state["load"] = inference.weights.sum(-2) / x.shape[-2]
        return gradient, state

    def preconditioned(self, gradient: Array, state: FuzzyState) -> Array:
        """Divide each rule's gradient by its load, so that it moves by its mean error.

        One rate then suits both rows that spread over all rules and rows that crowd under a few.
        """
        idle = _IDLE_LOAD / self.rule_count + 1 / self.batch_size
        pace = ops.reciprocal(state["load"] + idle, idle / 2, 2 + idle)
        arrays = self.unpack_arrays(gradient)
        for name in ("u", "v"):
            arrays[name] = arrays[name] * pace[..., None, :] * _ANTECEDENT_PACE
        arrays["consequents"] = arrays["consequents"] * pace[..., None]
        return self.pack_arrays(arrays)

    def log_odds(self, scores: Array) -> Array:
        logarithms = floored_log(scores, _LOWEST_SCORE)
        return logarithms[..., 1:] - logarithms[..., :1]

    def risks(self, scores: Array, log_odds: Array) -> Array:
        """Rank by the scores, which add up to one. The log-odds of all those that stray below zero are nearly equal."""
        return (scores[..., 1:] - scores[..., :1]) * _RISK_SCALE

    def log_weights(self, scores: Array) -> Array:
        # Sixteen fractional bits hold the lowest score only once it is magnified.
        lowest = _LOWEST_SCORE * _SCORE_GAIN
        floored = -ops.minimum(scores * -_SCORE_GAIN, scores * 0 - lowest)
        return ops.log(floored, lowest / 2, _HIGHEST_SCORE * _SCORE_GAIN)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Bring the scores within 0 to 1. They estimate probabilities already, but can stray outside."""
        clipped = np.maximum(scores, _LOWEST_SCORE)
        return clipped / clipped.sum(-1, keepdims=True)

    def explain(self, fit: Fit, units: Units) -> Explanation:
        return Explanation(facts={"rules": self.rule_count})

    def trained_rules(self, parameters: np.ndarray, fractions: tuple[float, ...], units: Units) -> list[Rule]:
        """Return the rules in words. Those that answer for most rows come first, and the default one last."""
        arrays = self.unpack_arrays(parameters)
        default = arrays["default"][0]
        all_u = np.copysign(np.abs(arrays["u"]).clip(1e-6), arrays["u"]).T
        all_v = arrays["v"].T
        at_centres = np.asarray(self.predict(parameters, all_v / all_u))
        rules = []
        for number in np.argsort(np.negative(fractions), kind="stable"):
            by_feature = zip(units.features, all_u[number].tolist(), all_v[number].tolist(), strict=True)
            conditions = [self._condition(feature, u, v) for feature, u, v in by_feature if feature.varies]
            consequent = arrays["consequents"][number] + default
            rules.append(_rule(conditions, at_centres[number], consequent, fractions[number], units))
        return [*rules, _rule([], default, default, max(0.0, 1 - sum(fractions)), units)]

    def _condition(self, feature: Feature, u: float, v: float) -> Condition:
        centre = feature.origin + feature.unit * v / u
        width = feature.unit / (abs(u) * math.sqrt(2))
        if feature.is_number:
            # A grid's inputs run from -1 to 1, and the others are in standard deviations.
            edges = (-1.0, -0.3, 0.3, 1.0) if self.grid else (-1.5, -0.5, 0.5, 1.5)
            words = f"{feature.name} is {_LEVELS[np.searchsorted(edges, v / u)]} ({centre:.4g} ± {width:.2g})"
        else:
            words = feature.name if centre > 0.5 else f"not ({feature.name})"
        return Condition(feature.name, words, centre, width, v * v)


def _rule(
    conditions: list[Condition], at_centre: np.ndarray, consequent: np.ndarray, fraction: float, units: Units
) -> Rule:
    if target := units.target:
        return Rule(conditions, target.decode(at_centre[0]), {target.name: target.decode(consequent[0])}, fraction)
    by_class = dict(zip(units.outputs, consequent.tolist(), strict=True))
    return Rule(conditions, units.outputs[at_centre.argmax()], by_class, fraction)
