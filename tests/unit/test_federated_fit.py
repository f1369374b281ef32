"""Federated linear fits against scikit-learn's on the pooled rows, and the settling of other models."""

import numpy as np
import pytest
from samples import dataset
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from trainers import Mover

from warifu.client import InputError
from warifu.learning.columns import TableShape
from warifu.learning.federated import arrays, planning, rules
from warifu.learning.federated.arrays import BadUpdateError
from warifu.learning.federated.linear import LinearFit, LinearTrainer
from warifu.learning.federated.options import FederatedOptions
from warifu.learning.federated.trainers import split_held_out
from warifu.research.simulation import Simulation
from warifu.schemas.federation import FederatedPlan
from warifu.sharing.protocols.sums import VALUE_BITS

LINEAR = FederatedOptions.checked(learner="linear")


def standardised(x):
    return (x - x.mean(0)) / x.std(0)


def federate(x, y, task, restart_every=10**6):
    """Fit at three gateways of unequal size, split by the first column. Return the version and the gateways."""
    targets = y[:, None] if task == "regression" else np.eye(y.max() + 1)[y]
    table = np.c_[x, targets][np.argsort(x[:, 0])]
    parts = np.split(table, [int(0.6 * len(table)), int(0.9 * len(table))])
    splits = [split_held_out(len(part)) for part in parts]
    rows = [len(training) for training, _ in splits]
    learner = planning.table_learner(LINEAR, TableShape(task, sum(rows), x.shape[1], targets.shape[1]))
    trainers = [LinearTrainer(learner, part[own], part[held]) for part, (own, held) in zip(parts, splits, strict=True)]
    plan = planning.plan(LINEAR, dict(zip("abc", rows, strict=True)))
    layout = arrays.layout_of(trainers[0].parameters())
    version = trainers[0].parameters()
    noise = np.random.default_rng(0)
    for merge in range(plan.merges):
        if merge % restart_every == 0:
            fit = LinearFit(layout)
        updates = [arrays.update_values(layout, version, trainer.fit(version, None)) for trainer in trainers]
        total = np.average(updates, axis=0, weights=rows)
        # The rounding of a sum by ten workers.
        total += noise.uniform(-0.5, 0.5, (11, len(total))).sum(0) * 2.0**-VALUE_BITS
        version = fit.next_version(version, total)
        if fit.has_converged:
            return version, trainers
    raise AssertionError("It did not converge.")


def logistic(x, y):
    return LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)


def rare_events():
    random = np.random.default_rng(0)
    x = random.normal(size=(10_000, 3))
    return x, (random.logistic(size=len(x)) < x @ [0.8, 0.3, -0.3] - 6.5).astype(int)


def correlated_columns():
    table = dataset("breast_cancer")
    return standardised(table.drop(columns="target").to_numpy()), table.target.to_numpy()


def separable_classes():
    x = np.random.default_rng(0).normal(size=(300, 2))
    return x, (x[:, 0] > 0).astype(int)


@pytest.mark.parametrize("restart_every", [10**6, 40])
@pytest.mark.parametrize("table", [rare_events, correlated_columns, separable_classes])
def test_logistic_fit_is_the_pooled_one_whatever_the_case_mix(table, restart_every):
    x, y = table()
    version, _ = federate(x, y, "classification", restart_every)
    pooled = logistic(x, y)
    assert version["weights_0"][:, 1] == pytest.approx(pooled.coef_[0], abs=2e-3)
    assert version["bias_0"][0, 1] == pytest.approx(pooled.intercept_[0], abs=2e-3)


def test_several_classes_get_the_pooled_multinomial_fit():
    table = dataset("wine")
    x, y = standardised(table.drop(columns="target").to_numpy()), table.target.to_numpy()
    version, _ = federate(x, y, "classification")
    assert version["weights_0"] == pytest.approx(logistic(x, y).coef_.T, abs=1e-3)


def test_gateways_send_one_gradient_and_score_all_rows():
    x, y = correlated_columns()
    version, trainers = federate(x, y, "classification")
    # A second gradient, over most of the same rows, would give away the rest by subtraction.
    assert set(trainers[0].fit(version, None)) == {"weights_0", "bias_0"}
    own = trainers[0]._table
    assert len(own) == int(0.6 * len(x))
    expected = log_loss(own[:, -1], logistic(x, y).predict_proba(own[:, :-2]))
    assert trainers[0].evaluate(version)["log_loss"] == pytest.approx(expected, abs=1e-4)


def test_least_squares_tells_a_year_from_its_square():
    random = np.random.default_rng(0)
    year = random.integers(1990, 2021, 2000).astype(float)
    x = standardised(np.c_[year, year**2, random.normal(size=len(year))])
    y = standardised((year - 2005) ** 2 + 10 * x[:, 2] + random.normal(0, 5, len(year)))
    version, _ = federate(x, y, "regression")
    assert version["weights_0"][:, 0] == pytest.approx(LinearRegression().fit(x, y).coef_, rel=1e-3)


def test_least_squares_stops_where_rounding_would_hide_an_effect():
    random = np.random.default_rng(0)
    year = random.integers(1990, 2021, 2000).astype(float)
    x = random.normal(size=(len(year), 3))
    noise = random.normal(size=len(year))
    powers = np.c_[x[:, 0], year, year**2, year**3]
    with pytest.raises(BadUpdateError, match="Rounding would hide"):
        federate(standardised(powers), standardised((year - 2005) ** 3 + noise), "regression")

    # Neither a perfect fit nor a repeated column hides anything.
    version, _ = federate(np.c_[x, x[:, 2]], x @ [0.1, 0.2, 0.6], "regression")
    assert version["weights_0"][:, 0] == pytest.approx([0.1, 0.2, 0.3, 0.3], abs=1e-5)

    x[0, 0] = 1e7
    with pytest.raises(BadUpdateError, match="Rounding would hide"):
        federate(standardised(x), standardised(x @ [1, 2, 3] + noise), "regression")


@pytest.mark.parametrize("options", [{}, {"strategy": "co-op"}, {"per_merge": 3, "epochs": 9, "deadline": 0.1}])
def test_linear_fit_takes_one_step_of_every_gateway_in_every_merge(options):
    rows = {f"gateway-{number}": 100 * number for number in range(1, 11)}
    plan = planning.plan(FederatedOptions.checked(learner="linear", **options), rows)
    assert (plan.strategy, plan.per_merge, plan.deadline_seconds) == ("fedavg", 10, None)
    assert rules.full_steps(plan, 1000) == 1
    # Exact gradients summed over different gateways would show one gateway's.
    with pytest.raises(InputError, match="every gateway"):
        planning.check_plan(plan.replace(per_merge=9))


def test_last_version_is_the_mean_of_the_last_fifth_but_for_its_counters():
    trainers = {f"gateway-{number}": Mover(number) for number in (1, 2, 3)}
    plan = planning.plan(FederatedOptions.checked(merges=20), dict.fromkeys(trainers, 20))

    def versions(plan):
        simulation = Simulation(plan, trainers, dict.fromkeys(trainers, 1.0), lambda model: model)
        return [merge.observed for merge in simulation.run(np.inf)]

    unsettled = versions(plan.replace(ending="last"))
    settled = versions(plan)[-1]
    assert settled["weights"] == pytest.approx(np.mean([each["weights"] for each in unsettled[-4:]], axis=0))
    assert settled["count"] == unsettled[-1]["count"]
    assert arrays.layout_of(settled) == arrays.layout_of(unsettled[-1])


def test_plan_of_the_release_is_shown_as_it_was_signed():
    plan = planning.plan(FederatedOptions.checked(), dict.fromkeys("abc", 20))
    released = plan.model_dump(exclude={"ending"})
    assert FederatedPlan(**released).model_dump() == released
    assert FederatedPlan.unpack(plan.pack()).ending == "settled"
