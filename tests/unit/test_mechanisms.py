"""The private mechanisms against their guarantee: bounds on what one row adds, and an empirical audit."""

import itertools
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pytest
from parties import run_parties
from scipy.stats import beta

from warifu.learning.federated.private import PrivateTrainer
from warifu.learning.learners.kmeans import KMeans
from warifu.learning.learners.linear.least_squares import LeastSquares
from warifu.learning.learners.linear.logistic import Logistic
from warifu.learning.learners.mlp import Network
from warifu.learning.learners.trees import Trees
from warifu.learning.privacy import accounting, gate, planning
from warifu.learning.privacy.mechanisms.boosting import NoisyBoosting, lot_shapes
from warifu.learning.privacy.mechanisms.descent import NoisyDescent
from warifu.learning.privacy.mechanisms.lloyd import NoisyLloyd
from warifu.learning.privacy.mechanisms.rows import MAX_RESCALING, PrivateRows, Sums, max_input_scale
from warifu.learning.privacy.mechanisms.scores import noisy_scores, scores_of
from warifu.learning.training.stacking import InputTable
from warifu.schemas.errors import RangeError
from warifu.schemas.federation import PrivateSteps
from warifu.schemas.jobs import ReleasePolicy
from warifu.sharing import engine as engines
from warifu.sharing.engine import PlainEngine

EPSILON = 3
RHO = accounting.rho_of(EPSILON)
SETTINGS = {"rows": 20, "features": 4, "steps": 2, "learning_rate": 1e-3}
LEARNERS = {
    "logistic": Logistic(task="classification", outputs=2, **SETTINGS),
    "classes": Logistic(task="classification", outputs=5, **SETTINGS),
    "least squares": LeastSquares(task="regression", outputs=1, **SETTINGS),
    "network": Network(task="classification", outputs=2, hidden=(5,), **SETTINGS),
    "network for a number": Network(task="regression", outputs=1, hidden=(5,), **SETTINGS),
    "k-means": KMeans(task="clustering", outputs=0, clusters=2, **SETTINGS),
}
LARGEST = {
    "wide network": Network(task="classification", outputs=2, hidden=(100,), **SETTINGS | {"features": 16}),
    "one unit": Network(task="classification", outputs=planning.MAX_CLASSES, hidden=(1,), **SETTINGS),
    "most features": Network(
        task="regression", outputs=1, hidden=(8,), **SETTINGS | {"features": planning.MAX_FEATURES}
    ),
    "most units": Network(task="classification", outputs=30, hidden=(planning.MAX_HIDDEN_UNITS,), **SETTINGS),
    "most clusters": KMeans(task="clustering", outputs=0, clusters=64, **SETTINGS),
}


def mechanism_for(learner, layout, clip):
    return (NoisyLloyd if isinstance(learner, KMeans) else NoisyDescent)(learner, layout, clip)


def all_sums(learner, rows, parameters, clip):
    """Return every sum that a job takes over some rows."""
    mechanism = mechanism_for(learner, rows.layout, clip)
    sums = [score.add_up(rows, parameters, 1) for score in scores_of(mechanism)]
    if isinstance(mechanism, NoisyDescent):
        return [*sums, mechanism.gradient_sums(rows, parameters)]
    return [*sums, mechanism.cluster_sums(rows, parameters)]


def hostile_parameters(learner, random):
    """Return parameters whose vectors are up to as long as the range check surely lets through."""
    if isinstance(learner, KMeans):
        shapes = [(learner.clusters, learner.features)]
    else:
        sizes = [learner.features, *learner.hidden_sizes, 1 if learner.outputs == 2 else learner.outputs]
        shapes = [(units, inputs + 1) for inputs, units in itertools.pairwise(sizes)]
    layers = [random.normal(size=shape) for shape in shapes]
    layers = [each / np.linalg.norm(each, axis=1, keepdims=True) * random.choice([0.1, 3, 45]) for each in layers]
    return layers[0] if isinstance(learner, KMeans) else np.concatenate([each.ravel() for each in layers])


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        *((name, 2) for name in LEARNERS),
        *(pytest.param(name, 25, marks=pytest.mark.slow) for name in LEARNERS | LARGEST),
    ],
)
def test_no_person_moves_a_sum_on_shares_further_than_its_sensitivity_or_fails_a_check(name, trials):
    learner = (LEARNERS | LARGEST)[name]
    columns = learner.features + learner.outputs
    random = np.random.default_rng(trials)
    for trial in range(trials):
        # One person, with one row or with four, under a rescaling that an altered client has chosen.
        count = 4 if trial % 2 else 1
        cells = np.tile(random.normal(size=columns) * random.choice([0.01, 1, 30]), (count, 1)).clip(-64, 64)
        moves = (random.normal(size=(3, columns)) * random.choice([0.1, 1, 1000])).clip(-MAX_RESCALING, MAX_RESCALING)
        clip = random.choice([0.1, planning.MAX_CLIP])
        sensitivities = {}

        def program(engine, cells, moves, weights, parameters, clip=clip, sensitivities=sensitivities):
            table = InputTable(cells, moves, 64.0, weights if len(cells) > 1 else None)
            rows = PrivateRows.of(engine, [table], learner.features, max_input_scale(learner.features))
            sums = dict(zip("abc", all_sums(learner, rows, parameters, clip), strict=False))
            sensitivities.update({key: each.sensitivity for key, each in sums.items()})
            engine.release(0, {key: each.values for key, each in sums.items()})

        arrays = [cells, moves, np.full((count, 1), 1 / count), hostile_parameters(learner, random)]
        for key, values in run_parties(program, arrays, [2.0**28] * 4, workers=2).opened().items():
            assert np.linalg.norm(values) <= sensitivities[key]


FOREST = {"rows": 20, "features": 4, "steps": 2, "depth": 3}
TREES = {
    "trees": Trees(task="classification", outputs=2, **FOREST),
    "trees for classes": Trees(task="classification", outputs=5, **FOREST),
    "trees for a number": Trees(task="regression", outputs=1, **FOREST),
}


class ExactGate(gate.Gate):
    """Keeps every sum as it is before the noise, and passes it on with far more noise than a job has."""

    def __init__(self, engine):
        super().__init__(engine, ReleasePolicy(rho=accounting.MIN_RHO))
        self.sums = []

    def noisy(self, sums, sensitivity, part):
        self.sums.append(Sums(sums, sensitivity))
        return super().noisy(sums, sensitivity, part)


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(6))
@pytest.mark.parametrize("name", TREES)
def test_no_person_moves_a_sum_of_trees_further_than_its_sensitivity_or_fails_a_check(name, trial):
    learner = TREES[name].replace(steps=6, depth=trial + 1, learning_rate=1.0)
    columns = learner.features + learner.outputs
    random = np.random.default_rng(trial)
    count = 4 if trial % 2 else 1
    cells = np.tile(random.normal(size=columns) * random.choice([0.01, 1, 30]), (count, 1)).clip(-64, 64)
    moves = (random.normal(size=(3, columns)) * random.choice([1, 1000])).clip(-MAX_RESCALING, MAX_RESCALING)
    lots = [random.uniform(-32, 32, shape) for shape in lot_shapes(learner).values()]
    sensitivities = {}

    def program(engine, cells, moves, weights, *lots):
        table = InputTable(cells, moves, 64.0, weights if len(cells) > 1 else None)
        rows = PrivateRows.of(engine, [table], learner.features, max_input_scale(learner.features))
        mechanism = NoisyBoosting(learner, rows.layout, planning.MAX_CLIP)
        exact = ExactGate(engine)
        rows, trained = mechanism.train(rows, exact, dict(zip(lot_shapes(learner), lots, strict=True)), Fraction(1, 2))
        noisy_scores(scores_of(mechanism, of_cohort=True), rows, exact, trained, Fraction(1, 2), 1)
        sensitivities.update({str(number): each.sensitivity for number, each in enumerate(exact.sums)})
        engine.release(0, {str(number): each.values for number, each in enumerate(exact.sums)})

    arrays = [cells, moves, np.full((count, 1), 1 / count), *lots]
    for key, values in run_parties(program, arrays, [2.0**28] * len(arrays), workers=2).opened().items():
        assert 0 < np.linalg.norm(values) <= sensitivities[key]


@pytest.mark.parametrize("spoiled", ["cells", "rescaling"])
def test_upload_beyond_its_claimed_bound_fails_the_job(spoiled):
    arrays = {"cells": np.ones((3, 6)), "rescaling": np.ones((3, 6))}
    arrays[spoiled][1, 2] = 2.0**40

    def program(engine, cells, moves):
        rows = PrivateRows.of(engine, [InputTable(cells, moves, 16.0)], 4, 0.5)
        engine.release(0, {"nothing": engine.constant(np.zeros(len(rows)))})

    with pytest.raises(RangeError):
        run_parties(program, list(arrays.values()), [16, 2.0**28])


# The audit. A table has one worst-case row or none, and the auditor sees every noisy sum.

RUNS = 3000
CONFIDENCE = 0.999


def epsilon_lower_bound(without, with_row):
    """Return the largest epsilon that a test on these scores proves, by Clopper and Pearson's intervals."""
    threshold = np.sort(without)[-len(without) // 100]
    false_alarms, hits = (without > threshold).sum(), (with_row > threshold).sum()
    highest_alarm_rate = beta.ppf(CONFIDENCE, false_alarms + 1, len(without) - false_alarms)
    lowest_hit_rate = beta.ppf(1 - CONFIDENCE, max(hits, 1), len(with_row) - hits + 1)
    return np.log((lowest_hit_rate - accounting.DELTA) / highest_alarm_rate)


@pytest.fixture(params=[1, 1 / 4], ids=["whole noise", "a quarter"])
def noise_factor(request, monkeypatch):
    """Scale all noise, and seed it."""
    seeds = np.random.default_rng(0)
    monkeypatch.setattr(gate, "noise_deviation", lambda *given: int(accounting.noise_deviation(*given) * request.param))
    monkeypatch.setattr(engines.os, "urandom", seeds.bytes)
    return request.param


def assert_verdict(bound, noise_factor, record_property):
    record_property("epsilon_lower_bound", round(float(bound), 2))
    assert bound < EPSILON if noise_factor == 1 else bound > EPSILON


def one_row(engine, learner, cells, weight):
    table = InputTable(cells[None], weights=np.full((1, 1), weight))
    return PrivateRows.of(engine, [table], learner.features, 0.5)


def worst_row(learner):
    """Return the row, of many, whose sums come nearest to their sensitivities at the start of training."""
    random = np.random.default_rng(0)
    engine = PlainEngine()
    layout = one_row(engine, learner, np.zeros(learner.features + learner.outputs), 1).layout
    mechanism = mechanism_for(learner, layout, 0.5)
    start = np.zeros((2, 4)) if isinstance(learner, KMeans) else mechanism.first_parameters()

    def nearness(cells):
        *scores, step = all_sums(learner, one_row(engine, learner, cells, 1), start, 0.5)
        assert not any(each.values.any() for each in all_sums(learner, one_row(engine, learner, cells, 0), start, 0.5))
        return np.linalg.norm(step.values) / step.sensitivity + np.linalg.norm(scores[0].values) / 100

    return max(random.normal(0, 3, (200, learner.features + learner.outputs)), key=nearness)


@dataclass(frozen=True)
class WatchedRows(PrivateRows):
    """The row that is audited. It notes what that row adds to each sum, and adds it only if it `is_present`."""

    is_present: bool = True
    added: list = field(default_factory=list)

    def add_up(self, *arguments, **keywords):
        sums = super().add_up(*arguments, **keywords)
        self.added.append(sums.values)
        return Sums(sums.values * self.is_present, sums.sensitivity)


class WatchedGate(gate.Gate):
    """Adds up the log-likelihood ratio of the row being there, which is the best test that there is."""

    def __init__(self, rows):
        super().__init__(rows.engine, ReleasePolicy(rho=RHO))
        self.rows = rows
        self.evidence = 0.0

    def noisy(self, sums, sensitivity, part):
        noisy = super().noisy(sums, sensitivity, part)
        added = self.rows.added[-1]
        self.evidence += added @ (noisy - added / 2) / self.deviation(sensitivity, part) ** 2
        return noisy


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_audit_of_a_whole_job(name, noise_factor, record_property):
    learner = LEARNERS[name]
    engine = PlainEngine()
    prepared = one_row(engine, learner, worst_row(learner), 1)
    mechanism = mechanism_for(learner, prepared.layout, 0.5)

    def evidence(is_present):
        rows = WatchedRows(engine, prepared.layout, prepared.table, is_present)
        watched = WatchedGate(rows)
        trained = mechanism.train(rows, watched, 10**6, planning.TRAINING_PART)
        noisy_scores(scores_of(mechanism), rows, watched, trained, 1 - planning.TRAINING_PART, 1)
        return watched.evidence

    without, with_row = (np.array([evidence(is_present) for _ in range(RUNS)]) for is_present in (False, True))
    assert_verdict(epsilon_lower_bound(without, with_row), noise_factor, record_property)


class GateWithOthers(WatchedGate):
    """Counts a million further rows into the first sums of trees. Their targets are all zero."""

    def noisy(self, sums, sensitivity, part):
        noisy = super().noisy(sums, sensitivity, part)
        noisy[-1] += 10**6 * (len(self.rows.added) == 1)
        return noisy


@pytest.mark.slow
@pytest.mark.parametrize("name", TREES)
def test_audit_of_whole_trees(name, noise_factor, record_property):
    learner = TREES[name].replace(rows=10**6)
    engine = PlainEngine()
    # The worst row is an event, or a far number, where the other rows have none.
    targets = np.eye(learner.outputs)[-1] * (1 if learner.outputs > 1 else -9)
    prepared = one_row(engine, learner, np.r_[np.ones(learner.features), targets], 1)
    mechanism = NoisyBoosting(learner, prepared.layout, 1.0)
    lots = {name: np.random.default_rng(0).random(shape) for name, shape in lot_shapes(learner).items()}

    def evidence(is_present):
        rows = WatchedRows(engine, prepared.layout, prepared.table, is_present)
        watched = GateWithOthers(rows)
        rows, trained = mechanism.train(rows, watched, lots, planning.TRAINING_PART)
        noisy_scores(scores_of(mechanism), rows, watched, trained, 1 - planning.TRAINING_PART, 1)
        return watched.evidence

    without, with_row = (np.array([evidence(is_present) for _ in range(RUNS)]) for is_present in (False, True))
    assert_verdict(epsilon_lower_bound(without, with_row), noise_factor, record_property)


class Unlimited:
    def take_step(self):
        return True


@dataclass
class AtVersion:
    version: int


@pytest.mark.slow
def test_audit_of_a_gateways_update(noise_factor, record_property):
    learner = LEARNERS["logistic"].replace(momentum=0.0, learning_rate=1.0)
    steps = PrivateSteps(rho=RHO, clip=0.5, input_scale=0.5)
    matrix = np.tile(worst_row(learner), (5, 1))

    def updates(weight):
        # The last row is among those that it trains on.
        trainer = PrivateTrainer(learner, steps, 1, matrix, np.r_[0, 0, 0, 0, weight], 5, Unlimited())
        start = trainer.parameters()
        return np.array([trainer._descent.from_model(trainer.fit(start, AtVersion(run))) for run in range(RUNS)])

    direction = updates(1).mean(0)
    assert_verdict(epsilon_lower_bound(updates(0) @ direction, updates(1) @ direction), noise_factor, record_property)
