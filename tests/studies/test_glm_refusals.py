"""Each way in which `glm` gives no result: the message names the cause, and no number is released."""

import numpy as np
import pytest
from as_foreign import ForeignJob, three_sites
from regressions import made_up_patients

from warifu.learning.statistics.regression import newton
from warifu.learning.statistics.regression.glm.statistic import Glm
from warifu.learning.statistics.regression.whitening import MAX_ROWS
from warifu.learning.training.metrics import unprefixed
from warifu.schemas.errors import InputError, NotPermittedError

ENGINES = ["in_floats", pytest.param("on_shares", marks=pytest.mark.slow)]
FLAGS = {
    *("collinear", "oversized", "separated", "unsettled", "failed", "blurred", "capped", "thin", "absent"),
    *("crowded", "crowded_limit", "few_events", "far_offset", "fractional", "excessive"),
    *("constant_response", "oversized_response", "singles_out"),
}


@pytest.fixture(scope="module")
def frame():
    frame = made_up_patients(900)
    number = np.arange(len(frame))
    return frame.assign(
        number=number,
        positive=(frame["score"] > 0) * 1,
        not_in_c=frame["event"] * (frame["ward"] != "c"),
        total=2 * frame["age"] + frame["score"],
        four=(number < 4) * 1,
        five=(number % 100 == 0) * (number < 500) * 1,
        spike=np.where(number < 3, 5.0 + number, 0),
        many=frame["age"] * 5000,
        typo=np.where(number == 0, 1e5, frame["score"]),
    )


def refusal(monkeypatch, frame, engine, own, **options):
    """Return the error of a job that must fail, once it is clear that all but its flags was zero."""
    job = ForeignJob("glm", three_sites(frame), own=own, **options)
    released = {}
    read = job._read
    monkeypatch.setattr(job, "_read", lambda values, rounds: read(released.update(values) or values, rounds))
    with pytest.raises((InputError, NotPermittedError)) as caught:
        getattr(job, engine)()
    numbers = {name: value for name, value in unprefixed("0_result", released).items() if name not in FLAGS}
    assert len(numbers) >= 5
    assert not [name for name, value in numbers.items() if value.any()]
    return caught.value


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "positive ~ age + score"}, "separation by score:"),
        ({"formula": "not_in_c ~ age + ward"}, "separation by ward[T.c]:"),
        ({"formula": "not_in_c ~ age + ward", "family": "poisson"}, "separation by ward[T.c]:"),
        ({"formula": "event ~ age + sex + score + total"}, "age, score and total are collinear"),
        ({"formula": "event ~ year + score", "where": "year == 2000"}, "year is collinear"),
        ({"formula": "total ~ age + score"}, "residuals are lost to rounding"),
        ({"formula": "year ~ score", "where": "year == 2000"}, "year is constant"),
        ({"formula": "four ~ score", "family": "binomial", "where": "number > 9"}, "No row of the cohort has an event"),
        ({"formula": "positive ~ age", "where": "score > 0"}, "Every row of the cohort has an event"),
        ({"formula": "score ~ age + days", "where": "number < 3"}, "needs more rows"),
        ({"formula": "lab ~ age", "family": "poisson"}, "not a whole number"),
        ({"formula": "many ~ score", "family": "poisson"}, "add up to about 134,217,728 or more"),
        ({"formula": "event ~ age + offset(days)", "family": "poisson"}, "write offset(log(time))"),
        ({"formula": "event ~ age + typo"}, "typo has values that lie"),
    ],
)
def test_failure_names_its_cause(monkeypatch, frame, engine, options, words):
    assert words in str(refusal(monkeypatch, frame, engine, own=3, **options))


def test_fit_that_runs_out_of_steps_names_what_still_moves(monkeypatch, frame):
    monkeypatch.setattr(newton, "MAX_STEPS", 4)
    error = refusal(monkeypatch, frame, "in_floats", own=3, formula="not_in_c ~ age + ward")
    assert "did not converge" in str(error)
    assert "ward[T.c]" in str(error)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(3))
def test_separation_is_found_although_rounding_could_balance_it(monkeypatch, engine, seed):
    frame = made_up_patients(3000, seed)
    is_exposed = (frame["event"] == 0) & (np.arange(len(frame)) < 25)
    frame["dose"] = 0.1 + 0.3 * is_exposed
    assert "separation by dose:" in str(refusal(monkeypatch, frame, engine, own=3, formula="event ~ dose"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("options", "own", "words"),
    [
        ({"formula": "(number < 4) ~ age"}, 0, "needs 5 rows with an event"),
        ({"formula": "(number >= 4) ~ age"}, 0, "and 5 without"),
        ({"formula": "(number < 6) ~ age"}, 1, "needs 5 rows with an event"),
        ({"formula": "spike ~ age", "family": "poisson"}, 0, "needs 5 rows with an event"),
        ({"formula": "event ~ age + spike"}, 0, "all the variation of spike,"),
        ({"formula": "spike ~ age"}, 0, "all the variation of spike,"),
        ({"formula": "lab ~ age * score * days", "where": "number < 23"}, 0, "8 coefficients needs 24 rows"),
    ],
)
def test_limits_on_other_peoples_rows(monkeypatch, frame, engine, options, own, words):
    error = refusal(monkeypatch, frame, engine, own, **options)
    assert isinstance(error, NotPermittedError)
    assert words in str(error)


@pytest.mark.parametrize("engine", ["in_floats", "on_shares"])
def test_two_terms_that_differ_in_one_row_would_give_its_outcome_away(monkeypatch, frame, engine):
    gender = frame["sex"].copy()
    gender.iloc[0] = gender[gender != gender.iloc[0]].iloc[0]
    error = refusal(monkeypatch, frame.assign(gender=gender), engine, own=0, formula="age ~ sex + gender")
    assert "single out one row" in str(error)


def test_five_events_and_skewed_values_pass_the_limits_on_shares(frame):
    job = ForeignJob("glm", three_sites(frame), formula="(five > 0.5) ~ lab + days")
    assert job.on_shares().result.events == 5


def test_separation_on_shares_releases_only_flags(monkeypatch, frame):
    error = refusal(monkeypatch, frame, "on_shares", own=0, formula="not_in_c ~ age + ward")
    assert "separation by ward[T.c]:" in str(error)


@pytest.mark.parametrize(
    ("formula", "words"),
    [("age + sex", "no response"), ("event ~ 0", "neither"), ("age ~ age + sex", "also among"), ("ward ~ age", "two")],
)
def test_unusable_formula(frame, formula, words):
    with pytest.raises(InputError, match=words):
        ForeignJob("glm", [frame], own=1, formula=formula)


@pytest.mark.parametrize(
    ("changes", "rows"),
    [({"response": 3}, 9), ({"offsets": (3,)}, 9), ({"is_indicator": ()}, 9), ({}, MAX_ROWS + 1)],
)
def test_servers_refuse_an_altered_spec(changes, rows):
    fields = {"family": "binomial", "response": 0, "has_large_counts": False, "offsets": (), "has_intercept": True}
    fields |= {"terms": (1, 2), "is_indicator": (False, True)}
    Glm(**fields).check(3, 9)
    with pytest.raises(InputError):
        Glm(**fields | changes).check(3, rows)
