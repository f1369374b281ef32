"""The merge rules and their schedule, on a virtual clock."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import dataset
from trainers import Mover

from warifu.client import InputError
from warifu.learning.federated import planning, rules
from warifu.learning.federated.options import FederatedOptions
from warifu.research.comparison import Scenario
from warifu.research.simulation import Simulation
from warifu.research.splits import split_rows
from warifu.schemas.federation import News, Ticket, Update
from warifu.tables.encoding import encode_table


def plan_for(count, **options):
    """Plan a job for `count` gateways of 100 rows each."""
    return planning.plan(FederatedOptions.checked(**options), {f"gateway-{n}": 100 for n in range(1, count + 1)})


def update(rows, version=0, steps=10):
    return Update(id="0" * 16, gateway="g", version=version, rows=rows, steps=steps, full_steps=10)


def test_weights_are_the_papers_for_fresh_updates_and_corrected_for_others():
    assert rules.weights([update(10), update(30), update(60)], 0, True) == [0.1, 0.3, 0.6]
    corrected = rules.weights([update(50, 0), update(25, 3, steps=5), update(25, 3, steps=20)], 3, True)
    assert corrected == pytest.approx([0.5 / 2, 0.25 * math.sqrt(2), 0.25])
    assert rules.weights([update(10**6), update(30), update(10)], 0, False) == pytest.approx([0.8, 0.15, 0.05])
    assert min(rules.whole_weights([update(10**9), update(10**9), update(1)], 0, False)) == 1


@pytest.mark.parametrize(
    ("strategy", "version", "waived", "steps", "seconds", "expected"),
    [
        ("infemo", 6, False, 9, 0, "train"),
        ("infemo", 6, False, 10, 0, "upload"),
        ("infemo", 6, False, 1, 2, "upload"),
        ("infemo", 6, False, 0, 2, "train"),
        ("infemo", 5, False, 10, 0, "train"),
        ("infemo", 5, False, 20, 0, "upload"),
        ("infemo", 5, True, 10, 0, "upload"),
        ("infemo", 10, False, 3, 0, "discard"),
        ("fedavg", 5, False, 9, 2, "train"),
        ("co-op", 5, False, 10, 2, "train"),
        ("co-op", 6, False, 13, 0, "train"),
        ("co-op", 9, False, 20, 0, "upload"),
        ("co-op", 10, False, 20, 0, "discard"),
    ],
)
def test_what_a_gateway_does_between_batches(strategy, version, waived, steps, seconds, expected):
    ticket = Ticket(id="0" * 16, version=5, eligible_at=6, stale_after=9)
    news = News(version=version, deadline_seconds=1.5, waived=waived)
    assert rules.verdict(plan_for(10, strategy=strategy), ticket, news, steps, 10, seconds) == expected


@pytest.mark.parametrize(
    ("count", "strategy", "expected"),
    [
        (3, "infemo", (3, 3, 1, 4)),
        (10, "infemo", (5, 10, 1, 4)),
        (3, "fedavg", (3, 3, 0, 0)),
        (10, "fedavg", (5, 5, 0, 0)),
        (3, "co-op", (1, 3, 1, 3)),
        (10, "co-op", (1, 10, 4, 12)),
    ],
)
def test_defaults_follow_the_number_of_gateways(count, strategy, expected):
    plan = plan_for(count, strategy=strategy)
    assert (plan.per_merge, plan.cohort, plan.least_age, plan.most_age) == expected


@pytest.mark.parametrize(
    ("count", "options", "reason"),
    [
        (4, {"strategy": "co-op", "least_age": 4}, "deadlock"),
        (9, {"strategy": "co-op", "least_age": 4, "most_age": 7}, "deadlock"),
        (4, {"per_merge": 5}, "wait for ever"),
        (4, {"strategy": "fedavg", "per_merge": 5}, "wait for ever"),
        (4, {"per_merge": 2}, "at least 3"),
        (2, {}, "at least 3"),
        (9, {"least_age": 3, "most_age": 2}, "ever be merged"),
        (9, {"strategy": "fedavg", "most_age": 2}, "Leave it out"),
    ],
)
def test_settings_that_cannot_work_are_refused(count, options, reason):
    with pytest.raises(InputError, match=reason):
        plan_for(count, **options)


def test_too_small_a_sum_is_refused_with_its_cause():
    with pytest.raises(InputError, match="this job has 2") as refusal:
        plan_for(2)
    assert "per_merge" not in str(refusal.value)
    with pytest.raises(InputError, match="per_merge"):
        plan_for(5, per_merge=2)


def test_large_gateway_trains_and_counts_as_ten_small_ones():
    plan = planning.plan(FederatedOptions.checked(epochs=1), {"gateway-1": 4000, "gateway-2": 50, "gateway-3": 40})
    assert (plan.most_rows, rules.full_steps(plan, 4000), rules.full_steps(plan, 50)) == (400, 20, 3)


def simulation(plan, job_times, lives=None):
    """Simulate gateways that each move the model by a known amount. `lives` has when some die and return."""
    trainers = {name: Mover(number) for number, name in enumerate(plan.gateways, 1)}
    return Simulation(plan, trainers, dict(zip(plan.gateways, job_times, strict=True)), lambda model: model, lives)


def test_co_op_is_algorithm_2():
    plan = plan_for(3, strategy="co-op", merges=9, least_age=1, most_age=9)
    merges = simulation(plan, [1, 1.3, 1.7]).run(100)
    model = np.zeros((2, 4))
    age = 1
    held = dict.fromkeys(plan.gateways, (model, 0))
    for merge in merges:
        (name,) = merge.gateways
        base, own_age = held[name]
        assert age - own_age >= plan.least_age
        fraction = (age - own_age + 1) ** -0.5
        trained = base + Mover(int(name[-1])).move()
        model = (1 - fraction) * model + fraction * trained
        age += 1
        held[name] = model, age
        assert merge.observed["weights"] == pytest.approx(model)
    assert len(merges) == 9


@settings(max_examples=150)
@given(seed=st.integers(0, 2**31), strategy=st.sampled_from(["infemo", "fedavg", "co-op"]), too_few=st.booleans())
@example(seed=0, strategy="infemo", too_few=True)
@pytest.mark.slow
def test_random_speeds_and_deaths_never_deadlock(seed, strategy, too_few):
    random = np.random.default_rng(seed)
    count = int(random.integers(3, 11))
    min_age = int(random.integers(0, 4))
    ages = {"least_age": min(min_age, count - 1), "most_age": 2 * min_age + int(random.integers(0, 3))}
    merging = {"per_merge": int(random.integers(3, count + 1))}
    options = {"infemo": ages | merging, "fedavg": merging, "co-op": ages}[strategy]
    plan = plan_for(count, strategy=strategy, merges=10**5, epochs=1, batch_size=100, seed=seed, **options)
    needed = plan.least_age + 1 if strategy == "co-op" else plan.per_merge
    shuffled = random.permutation(plan.gateways)
    spare = count - needed
    dying = shuffled[: spare + 1 if too_few else random.integers(0, spare + 1)]
    lives = {name: (random.uniform(0, 10), math.inf) for name in dying}
    if too_few:  # the job must pause until one of them returns
        dies_at, _ = lives[dying[0]]
        lives[dying[0]] = (dies_at, 60)
    run = simulation(plan, 10 ** random.uniform(-0.3, 0.7, count), lives)
    times = np.array([merge.time for merge in run.run(100)])
    assert (times > 80).any()
    if too_few:
        assert not ((times > 40) & (times < 60)).any()
    assert all(len(set(merge.gateways)) >= plan.per_merge for merge in run.merges)


def test_two_class_split_leaves_two_classes_to_the_last_pair():
    labels = dataset("digits").target.to_numpy()
    parts = split_rows(labels, len(labels), 10, "two-classes", np.random.default_rng(0))
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert [len(set(labels[part])) for part in parts] == [2] * 10
    assert set(labels[np.concatenate(parts[8:])]).isdisjoint(labels[np.concatenate(parts[:8])])


@pytest.mark.parametrize(
    ("split", "target", "early"), [("iid", 0.95, 0.9), ("dirichlet", 0.94, 0.9), ("two-classes", 0.83, 0.7)]
)
@pytest.mark.slow
def test_infemo_reaches_its_targets_with_stragglers(split, target, early):
    scenario = Scenario(encode_table(dataset("digits"), "target"), 10, split, 2)
    run = scenario.run(FederatedOptions.checked())
    assert run.score >= target
    assert run.time_to(early) < 10
    assert run.slow_fraction >= 0.15
    if split == "two-classes":
        assert run.slow_recall >= 0.85
