"""The private evaluation: what one person can add to its sums under any model, and how often its intervals hold."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from as_foreign import sums_of_one_person, three_sites
from parties import compute
from test_evaluate import LEARNERS, TARGETS, job_for, reference, trained
from test_private_describe import WORKERS, seeded_noise  # noqa: F401

from warifu.learning.statistics.cells.noise import sensitivity
from warifu.learning.statistics.evaluate import private
from warifu.sharing import ops


def test_contained_function_cannot_fail_or_leave_its_limit():
    def overflowing(x):
        return ops.exp(x) + x * x * x

    x = np.r_[np.linspace(-3, 1, 50), np.random.default_rng(0).normal(size=2000) * 2.0**25]
    values, _ = compute(lambda x: ops.contained(overflowing, x, limit=16), x)
    assert values[:50] == pytest.approx((np.exp(x[:50]) + x[:50] ** 3).clip(-16, 16), abs=1e-3)
    assert np.abs(values).max() <= 16


def all_sums(statistic, noisy_survey):
    def sums(cohort):
        scored = statistic.scored(cohort)
        if not (statistic.is_number or statistic.has_two_classes):
            return statistic.sums(cohort, scored, None)
        survey = statistic.survey(cohort, scored)
        noise = cohort.engine.constant(np.resize(noisy_survey, survey.shape))
        return statistic.sums(cohort, scored, statistic.scale(cohort.engine, noise, 1.0)) | {"survey": survey}

    return sums


@pytest.mark.parametrize(
    ("target", "learner"),
    [
        pytest.param(target, learner, marks=() if (target, learner) == ("death", "sigmoid") else pytest.mark.slow)
        for target in TARGETS
        for learner in LEARNERS
    ],
)
def test_no_person_moves_a_sum_further_than_its_sensitivity_or_fails_a_check(target, learner):
    frame = TARGETS[target][::20]
    model = trained(frame, target, steps=20, **LEARNERS[learner])
    (part,) = job_for(model, three_sites(frame), epsilon=3).program.parts
    statistic, random = part.statistic, np.random.default_rng(0)
    reaches = private.REACHES | {"survey": statistic.survey_reach}
    limit = max(statistic.learner.parameter_limit, 256)
    for size in (0.01, 1, 30, 2.0**27):
        # An altered client chooses the scaling and the parameters, and the survey is all noise.
        row = (random.normal(size=len(part.recipe.outputs)) * size).clip(-(2.0**27), 2.0**27)
        row[list(statistic.groups)] = [0, 1, 0]
        if not statistic.is_number:
            row[list(statistic.targets)] = random.random(len(statistic.targets)) < 0.5
        parameters = (random.normal(size=model.parameters.shape) * min(size, limit)).clip(-limit, limit)
        sums = all_sums(statistic, random.normal(0, 10, 100))
        added = sums_of_one_person(sums, np.tile(row, (3, 1)), np.full((3, 1), 1 / 3), {"parameters": parameters})
        for name, values in added.items():
            assert np.linalg.norm(values) <= sensitivity(reaches[name], values.size), name
        assert max(map(np.linalg.norm, added.values())) > 0.99


def coverage(model, frames, runs):
    """Return how often each interval holds the exact figure, and its mean margin for all rows."""
    job = job_for(model, frames, epsilon=3)
    expected = [reference(model, rows) for rows in (pd.concat(frames), *frames)]
    holds, margins = defaultdict(list), defaultdict(list)
    for _ in range(runs):
        for record, figures in zip(job.in_floats(WORKERS).result.records(), expected, strict=True):
            for key in figures.keys() - {"auc_low"}:
                if record[key] is not None:
                    holds[key].append(record[f"{key}_low"] <= figures[key] <= record[f"{key}_high"])
                    margins[key] += [(record[f"{key}_high"] - record[f"{key}_low"]) / 2] * (record["group"] is None)
    return {key: np.mean(each) for key, each in holds.items()}, {key: np.mean(each) for key, each in margins.items()}


@pytest.mark.parametrize("target", ["age", *(pytest.param(each, marks=pytest.mark.slow) for each in ("death", "band"))])
def test_intervals_hold_and_are_narrow_on_a_few_thousand_rows(target):
    frame = TARGETS[target]
    covered, margins = coverage(trained(frame[::2], target, learner="linear"), three_sites(frame[1::2]), 25)
    assert min(covered.values()) >= 0.88, covered
    assert margins.pop("rmse", 0) < 0.5
    assert max(margins.values()) < (0.15 if target == "age" else 0.03), margins


def test_small_group_gets_only_a_count():
    frame = TARGETS["death"]
    model = trained(frame[::4], "death", learner="linear")
    result = job_for(model, [frame[1::4]], epsilon=3, by="age > 94").on_shares().result
    overall, _, oldest = result.records()
    assert overall["auc_low"] < overall["auc"] < overall["auc_high"]
    assert [oldest[key] for key in ("auc", "brier", "accuracy")] == [None] * 3
    assert result.charts()[0].title == "Calibration"
