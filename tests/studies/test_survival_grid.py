"""What `survival` releases on other people's rows shows no cell of 1 to 4 events, and no withheld total."""

from fractions import Fraction

import numpy as np
import pytest
from parties import run_parties

from warifu.learning.privacy.gate import Gate
from warifu.learning.statistics.base import Cohort
from warifu.learning.statistics.survival.curves import Survival
from warifu.learning.statistics.survival.follow_up import FollowUp
from warifu.schemas.jobs import ReleasePolicy
from warifu.sharing.engine import PlainEngine

SURVIVAL = Survival(follow_up=FollowUp(time=0, event=1, tolerance_bits=10), groups=(2, 3))


class Trial:
    """Two groups with any mix of ties and censoring, some rows outside the cohort, and some of the submitter's own."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        rows = random.integers(20, 300)
        self.time = np.ceil(random.exponential(random.choice([2, 10, 1000]), rows))
        self.event = random.random(rows) < random.choice([0.05, 0.5, 0.9, 0.98, 1])
        self.group = (random.random(rows) < 0.3).astype(int)
        self.weights = (random.random(rows) < 0.9).astype(float)[:, None]
        self.is_foreign = np.arange(rows) >= random.choice([0, rows // 4])
        self.values = np.c_[self.time, self.event, np.eye(2)[self.group]] * self.weights

    def compute(self, engine, values, weights):
        gate = Gate(engine, ReleasePolicy(limited=True))
        return SURVIVAL.compute(
            Cohort(engine, values, weights, None, None, self.is_foreign, None, gate, Fraction(1), "")
        )

    def in_floats(self):
        return self.compute(PlainEngine(), self.values, self.weights)


def is_small(counts):
    return (counts > 0) & (counts < 5)


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)])
def test_no_small_cell_follows_from_the_points_and_the_totals(seeds):
    """The numbers at risk count the rows before each time, and the curve and its interval those up to it."""
    points = 0
    for seed in seeds:
        trial = Trial(seed)
        released = trial.in_floats()
        for group in range(2):
            times = released["time"][(released["is_point"] == 1) & (released["group"] == group)]
            counted = (trial.weights[:, 0] == 1) & trial.is_foreign & (trial.group == group)
            cells = np.searchsorted(times, trial.time, "left") + np.searchsorted(times, trial.time, "right")
            events, censored = (
                np.bincount(cells[counted & kind], minlength=2 * len(times) + 1) for kind in (trial.event, ~trial.event)
            )
            known = slice(None) if released["events"][group] >= 0 else slice(-1)
            assert not is_small(events[known]).any(), seed
            assert not (is_small(censored.sum()) and (released["events"][group] >= 0 or censored[:-1].any())), seed
            assert (events[:-1].reshape(-1, 2).sum(1) >= 5).all(), seed
            assert not len(times) or events[-1] + censored[-1] >= 5, seed
            assert not (is_small(events.sum()) and (released["products"].any() or released["excess"].any())), seed
            assert not released["products"].diagonal().any()
            points += len(times)
    assert points > 5 * len(seeds)


def test_a_few_early_censorings_leave_no_gap_in_a_curve():
    trial = Trial(0)
    time = np.arange(1.0, 201)
    is_event = (time != 3) & (time <= 150)
    trial.weights, trial.is_foreign = np.ones((200, 1)), np.ones(200, bool)
    trial.values = np.c_[time, is_event, np.ones(200), np.zeros(200)]
    released = trial.in_floats()
    assert np.diff(released["time"][released["is_point"] == 1]).max() < 10


def test_beside_its_points_a_curve_releases_only_zeros():
    released = Trial(0).in_floats()
    is_point = released["is_point"].reshape(2, -1)
    assert is_point.any()
    assert (np.diff(is_point) <= 0).all()
    by_point = [each for each in released.values() if each.shape == (is_point.size,)]
    assert len(by_point) == 7
    assert not np.array(by_point)[:, released["is_point"] == 0].any()


@pytest.mark.parametrize(("seed", "workers"), [(0, 2), pytest.param(5, 5, marks=pytest.mark.slow)])
def test_shares_give_the_same_grid(seed, workers):
    trial = Trial(seed)

    def program(engine, values, weights):
        engine.release(0, trial.compute(engine, values, weights))

    opened = run_parties(program, [trial.values, trial.weights], [2.0**27, 1], workers).opened()
    for name, values in trial.in_floats().items():
        assert opened[name] == pytest.approx(values, rel=1e-3, abs=1e-3), name
