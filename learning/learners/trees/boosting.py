"""Boosts exact trees: bins the rows once, and then grows each tree on the gradients that the earlier ones leave."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....sharing import logistic, ops, precise
from ....sharing.blocks import added_up, equal_blocks, row_blocks, run_on_blocks, stacked
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
from ....sharing.ring import PRECISION
from ...training.class_weights import class_weights
from ...training.stepping import Stepper
from ...training.stopping import Losses, ShouldStop
from .binning import Binner
from .growing import MAX_STEP, Grower
from .learner import TREE_ARRAYS, Trees

_REPORTS = 20
_GRADIENT_BYTES = 1000
_RUN_BYTES = 48 << 20
"""Lanes share a run of the circuit that grows trees, while about this much is dealt for it."""
_BYTES_PER_ROW_AND_LEAF = 10
_BYTES_PER_CANDIDATE_AND_LEAF = 600


class GrownTrees:
    """A model's arrays, as far as it has been grown."""

    def __init__(self, engine: Engine, learner: Trees, bias: Stored) -> None:
        self._engine = engine
        self._layout = learner.layout
        self._bias = bias
        self._arrays = {name: engine.constant(np.zeros((0, *self._layout[name][1:]))) for name in TREE_ARRAYS}

    def add(self, trees: Values) -> None:
        """Append one tree for each lane."""
        self._arrays = {name: self._engine.join([each, trees[name][None]], 0) for name, each in self._arrays.items()}

    def parameters(self) -> Stored:
        """Return the flat parameters, in which the trees that are yet to come add nothing."""
        parts = [self._bias]
        for name, grown in self._arrays.items():
            steps, *shape = self._layout[name]
            parts += [grown.reshape(-1), self._engine.constant(np.zeros((steps - len(grown), *shape))).reshape(-1)]
        return self._engine.join(parts, 0)


def first_scores(learner: Trees, sums: Array, count: Array) -> Array:
    """Return each lane's best constant, given the targets' sums over this many rows. Neither may be noisy below 0."""
    most = 2.0 * learner.rows + 1
    if learner.task == "regression":
        return precise.quotient(sums, count + 2.0**-8, 2.0**-9, most, learner.parameter_limit, PRECISION)
    if learner.multinomial:
        return ops.log(sums + 0.5, 0.25, most) - ops.log(count + 0.5, 0.25, most)
    own = sums[-learner.lanes :]
    return ops.log(own + 0.5, 0.25, most) - ops.log(count - own + 0.5, 0.25, most)


def _as_classes(y: Array) -> dict[str, Array]:
    """Return true bits, whatever the submitter's rescaling. Larger targets would let a thin leaf pass."""
    return {"y": ops.negative(0.5 - y, 0.25)}


def _probability(log_odds: Array) -> Array:
    is_negative, smaller, _ = logistic.chances(log_odds, PRECISION)
    return ops.where(is_negative, smaller, 1 - smaller)


@dataclass(frozen=True)
class _Objective:
    """The loss, on blocks of rows. A block has "y", and may have "weights" for training and "held_out" for testing."""

    learner: Trees

    def weigh(self, block: dict[str, Array], by_class: dict[str, Array]) -> dict[str, Array]:
        """Return the rows' weights, from which rows are "trained" on and which are "real"."""
        trained = ops.known_within(block["trained"], 1)
        real = ops.known_within(block["real"], 1)
        weights = real * (block["y"] @ by_class["weights"]) if by_class else real
        counted = precise.whole(trained * real * ops.known_within(block["counted"], 1), 1)
        for_training = ops.rounded(weights * trained)
        return {
            "weights": for_training,
            "held_out": weights - for_training,
            "counted": counted,
            "counted_in_last_places": precise.shifted(counted, Grower(self.learner).bits - PRECISION),
        }

    def add_up_targets(self, block: dict[str, Array]) -> dict[str, Array]:
        weights = block["weights"] if "weights" in block else block["y"][:, :1] * 0 + 1
        return {"sums": self._weighted(block["y"], block, "weights").sum(0), "count": weights.sum(0)}

    def start(self, totals: dict[str, Array], zeros: PublicArray) -> dict[str, Array]:
        bias = ops.rounded(first_scores(self.learner, totals["sums"], totals["count"]))
        return {"bias": bias, "scores": bias * 2 ** Grower(self.learner).score_lift + zeros}

    def _weighted(self, values: Array, block: dict[str, Array], name: str) -> Array:
        if name not in block:
            return values
        return values * ops.known_within(block[name], self.learner.rows + 1 if self.learner.balanced else 1.001)

    def gradients(self, block: dict[str, Array], scores: Array) -> dict[str, Array]:
        """Return each row's "gradients" and "curvatures" in last places, and the sums of the squared errors."""
        learner = self.learner
        grower = Grower(learner)
        scores = precise.fine(scores, grower.score_lift, grower.max_score)
        if learner.task == "regression":
            errors = ops.rounded(block["y"] - scores)
            squares = errors * errors
            curvatures = block["y"] * 0 + 1
        else:
            chances = logistic.softmax(scores) if learner.multinomial else _probability(scores)
            chances = ops.known_within(chances, 1.001)
            errors = ops.known_within(block["y"][:, -learner.lanes :] - chances, 1.001)
            squares = errors * errors
            # The second term limits the step of a row that is confidently wrong.
            curvatures = chances * (1 - chances) + precise.shifted(squares, 1 - MAX_STEP.bit_length())
        losses = squares.sum(1, keepdims=True) * (2 if learner.outputs == 2 else 1)
        results = {"loss": self._weighted(losses, block, "weights").sum(0)}
        if learner.patience:
            results["held_out"] = self._weighted(losses, block, "held_out").sum(0)
        for name, values in (("gradients", errors), ("curvatures", curvatures)):
            weighted = precise.rounded(self._weighted(values, block, "weights"), grower.bits)
            results[name] = precise.shifted(weighted, grower.bits - PRECISION)
        return results


class _Booster:
    """One model's rows, and what has been worked out of them."""

    def __init__(self, learner: Trees, stepper: Stepper) -> None:
        self._learner = learner
        self._engine = engine = stepper.data.engine
        self._objective = _Objective(learner)
        self.training = stepper.data.originals().sample(learner.max_rows, stepper.random)
        trained = self.training.row_numbers[0]
        # Held-out rows go along without weight, so that their scores cost nothing more.
        numbers = np.concatenate([trained, *(stepper.held_out.row_numbers if stepper.held_out else [])])
        self._blocks = row_blocks(len(numbers), _GRADIENT_BYTES * learner.lanes)
        table = self.training.table
        is_whole = np.array_equal(numbers, np.arange(len(table)))
        rows = table if is_whole else table[numbers]  # which is a copy
        x, y = rows[:, : learner.features], rows[:, learner.features :]
        if learner.task != "regression":
            y = stacked(engine, run_on_blocks(engine, _as_classes, [y], self._blocks), ["y"])["y"]
        self._rows: dict[str, Any] = {"y": y}
        self._counted: Values = {}
        self._slopes: Values = {}
        self._losses: Values = {}
        counted = engine.constant(np.ones((len(numbers), 1)))
        if (
            learner.balanced
            or stepper.held_out
            or self.training.weights is not None
            or self.training.counted is not None
        ):
            counted = self._weigh(numbers, len(trained))

        binner = Binner(learner)
        edges = binner.doubled_edges(stepper.data.others or stepper.data, stepper.random)
        self._table = engine.bit_table(binner.bits, x, edges, columns=learner.splits)
        self._splits = engine.run(binner.thresholds, edges) | engine.run(Grower(learner).barred, self._table, counted)

        totals = added_up(engine, run_on_blocks(engine, self._objective.add_up_targets, [self._rows], self._blocks))
        start = engine.run(self._objective.start, totals, np.zeros((len(numbers), 1), np.int64))
        self._scores = start["scores"]
        self.trees = GrownTrees(engine, learner, start["bias"])

    def _weigh(self, numbers: np.ndarray, trained_rows: int) -> Stored:
        """Give the rows their weights. Return 1 for each that counts towards a leaf's five."""
        engine, learner, data = self._engine, self._learner, self.training
        ones = engine.constant(np.ones((len(numbers), 1)))
        facts = self._rows | {
            "trained": engine.constant((np.arange(len(numbers)) < trained_rows)[:, None]),
            "real": ones if data.weights is None else data.weights[numbers],
            "counted": ones if data.counted is None else data.counted[numbers],
        }
        by_class = {"weights": class_weights(data, learner.outputs)[0, 0]} if learner.balanced else {}
        results = run_on_blocks(engine, self._objective.weigh, [facts], self._blocks, by_class)
        weighed = stacked(engine, results, results[0])
        self._rows |= {name: weighed[name] for name in ("weights", "held_out")}
        if learner.balanced or data.counted is not None:
            self._counted = {"counted": weighed["counted_in_last_places"]}
        return weighed["counted"]

    def measure(self) -> Losses:
        """Work out the gradients for the next trees, and return the losses of those so far."""
        results = run_on_blocks(self._engine, self._objective.gradients, [self._rows, self._scores], self._blocks)
        self._slopes = stacked(self._engine, results, ("gradients", "curvatures"))
        sums = added_up(self._engine, results)
        self._losses = {"first": sums["loss"]} | self._losses | {"latest": sums["loss"]}
        return Losses(self.training, sums["loss"][None], sums["held_out"][None] if "held_out" in sums else None)

    def grow(self) -> None:
        """Grow one tree for each lane."""
        engine, learner = self._engine, self._learner
        lane_bytes = len(self._scores) * _BYTES_PER_ROW_AND_LEAF + learner.splits * _BYTES_PER_CANDIDATE_AND_LEAF
        rows = self._slopes | {"scores": self._scores}
        runs = []
        for lanes in equal_blocks(learner.lanes, _RUN_BYTES // (lane_bytes << learner.depth)):
            of_lanes = {name: each[:, lanes] for name, each in rows.items()} | self._counted
            engine.expect_runs(learner.steps)
            runs.append(engine.run(Grower(learner).grow, self._table, of_lanes, self._splits, self._losses))
        self._scores = engine.join([run["scores"] for run in runs], 1)
        self.trees.add({name: engine.join([run[name] for run in runs], 0) for name in TREE_ARRAYS})


def boost(learner: Trees, stepper: Stepper, should_stop: ShouldStop) -> Stored:
    """Return the parameters of one model, as [1, 1, size]."""
    booster = _Booster(learner, stepper)
    booster.measure()
    trees_per_report = max(1, learner.steps // _REPORTS)
    reported = 0
    for count in range(1, learner.steps + 1):
        booster.grow()
        losses = booster.measure()
        has_ended = should_stop(booster.trees.parameters()[None, None], losses) or count == learner.steps
        if has_ended or count % trees_per_report == 0:
            stepper.report(count - reported, losses.in_full(), losses.rows)
            reported = count
        if has_ended:
            break
    return booster.trees.parameters()[None, None]
