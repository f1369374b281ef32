"""The noise: its distribution, who can reproduce it, and the accounting of what it buys."""

import math
import os
from fractions import Fraction

import numpy as np
import pytest
from parties import run_parties
from samples import dataset
from scipy.stats import chisquare, kstest

from warifu.client import connect
from warifu.learning.privacy import accounting
from warifu.learning.privacy.gate import Gate
from warifu.schemas.errors import WarifuError
from warifu.schemas.jobs import ReleasePolicy
from warifu.sharing.engine import PlainEngine
from warifu.sharing.noise import MAX_DEVIATION, DiscreteGaussian
from warifu.sharing.ring import Stream
from warifu.sharing.runtime.observer import Observer

POLICY = ReleasePolicy(rho=accounting.rho_of(3))
DRAWS = 40_000


@pytest.mark.parametrize("deviation", [1, 2, 7])
def test_draws_have_the_probabilities_of_the_discrete_gaussian(deviation):
    draws = DiscreteGaussian(Stream(bytes(32))).draw(deviation, 200_000)
    support = np.arange(-40 * deviation, 40 * deviation + 1)
    weights = np.exp(-(support**2) / (2 * deviation**2))
    edge = 3 * deviation + 1  # the tails beyond it are pooled
    expected = np.bincount(support.clip(-edge, edge) + edge, weights / weights.sum()) * len(draws)
    assert chisquare(np.bincount(draws.clip(-edge, edge) + edge), expected).pvalue > 0.01


@pytest.mark.parametrize("deviation", [655_361, MAX_DEVIATION])
def test_wide_noise_is_normal_and_fills_its_low_bits(deviation):
    source = DiscreteGaussian(Stream(bytes(32)))
    draws = np.concatenate([source.draw(deviation, count) for count in (1, 99, DRAWS)])
    assert kstest(draws / deviation, "norm").pvalue > 0.01
    assert chisquare(np.bincount(draws % 64)).pvalue > 0.01


class KnownNoise(Observer):
    """Gives a worker a seed for its noise that the test knows."""

    def __init__(self, seed):
        self._seed = seed

    def noise_stream(self, seed):
        return Stream(self._seed)


def noise_on_shares(workers, **known):
    """Return what the workers add to zeros, in deviations of one whole draw."""

    def program(engine, zeros):
        gate = Gate(engine, POLICY)
        gate.result({"noise": gate.noisy(zeros, sensitivity=1.0, part=Fraction(1))})

    run = run_parties(program, [np.zeros(DRAWS)], [1], workers, **known)
    return run.opened()["noise"] * math.sqrt(2 * POLICY.rho / accounting.RHO_UNIT)


@pytest.mark.parametrize("workers", [2, 3, 5])
def test_each_worker_adds_a_whole_draw(workers):
    assert noise_on_shares(workers).var() == pytest.approx(workers, rel=0.05)


def test_only_a_workers_own_seed_reproduces_its_noise():
    # The same seeds of the dealer, of all workers together and of the attempt, and two workers' own.
    common_seed = os.urandom(32)
    own = [KnownNoise(os.urandom(32)) for _ in range(3)]
    first, second = (noise_on_shares(3, common_seed=common_seed, observers=[*own[:2], None]) for _ in range(2))
    assert (first - second).var() == pytest.approx(2, rel=0.05)
    first, second = (noise_on_shares(3, observers=own) for _ in range(2))
    assert np.array_equal(first, second)


def test_gate_gives_no_more_noisy_answers_than_the_job_paid_for():
    gate = Gate(PlainEngine(), POLICY)
    for _ in range(3):
        gate.noisy(np.zeros(1), 1.0, Fraction(1, 3))
    with pytest.raises(WarifuError, match="more privacy"):
        gate.noisy(np.zeros(1), 1.0, Fraction(1, 1000))


def test_constants_are_those_of_the_stated_epsilons():
    assert accounting.rho_of(8) == accounting.DEFAULT_BUDGET
    assert accounting.DEFAULT_BUDGET // accounting.rho_of(accounting.DEFAULT_EPSILON) == 5
    assert accounting.rho_of(accounting.MIN_EPSILON) > accounting.MIN_RHO
    assert accounting.rho_of(accounting.MAX_EPSILON) < accounting.MAX_RHO


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.5, 3, 8])
@pytest.mark.parametrize(
    ("name", "options"),
    [("breast_cancer", {}), ("diabetes", {"learner": "linear"}), ("iris", {"learner": "kmeans", "clusters": 3})],
)
def test_accounting_of_a_real_jobs_draws_agrees_with_dp_accounting(monkeypatch, name, options, epsilon):
    import dp_accounting

    multipliers = []
    add_noise, noisy = PlainEngine.add_noise, Gate.noisy

    def note_deviation(engine, values, deviation):
        multipliers.append(deviation / 2**16)
        return add_noise(engine, values, deviation)

    def note_sensitivity(gate, sums, sensitivity, part):
        result = noisy(gate, sums, sensitivity, part)
        multipliers[-1] /= sensitivity
        return result

    monkeypatch.setattr(PlainEngine, "add_noise", note_deviation)
    monkeypatch.setattr(Gate, "noisy", note_sensitivity)
    job = connect().train(dataset(name), "target", protocol="plain", epsilon=epsilon, warn=print, **options)
    stated = job.result().privacy
    accountant = dp_accounting.rdp.RdpAccountant(1 + np.geomspace(0.1, 1000, 2000))
    accountant.compose(dp_accounting.ComposedDpEvent(list(map(dp_accounting.GaussianDpEvent, multipliers))))
    assert stated.epsilon == epsilon
    assert 0.999 * epsilon < accountant.get_epsilon(stated.delta) <= epsilon
