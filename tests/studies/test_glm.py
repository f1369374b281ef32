"""`glm` on shares over three sites, against statsmodels."""

import json

import numpy as np
import pytest
from as_foreign import ForeignJob, three_sites
from regressions import assert_like_statsmodels, made_up_patients, real_table, reference_fit
from scipy.special import expit

slow = pytest.mark.slow


def fit(frame, formula, family=None, offset=None, workers=2, own=3, **options):
    formula += f" + offset({offset})" if offset else ""
    job = ForeignJob("glm", three_sites(frame), own=own, formula=formula, family=family, **options)
    return job.on_shares(workers)


def flchain():
    frame = real_table("survival", "flchain", year="sample.yr", lam="lambda")
    return frame[frame["futime"] > 0].assign(year=frame["year"] - 1990)


REAL = [
    ("flchain", "death ~ age * sex + log(creatinine) + kappa + year + I(year ** 2)", "binomial", None),
    ("flchain", "death ~ age + sex + lam", "poisson", "log(futime)"),
    ("survival/pbc", "albumin ~ age + sex + log(bili) + chol", "gaussian", None),
    pytest.param("flchain", "mgus ~ age + sex + kappa + lam", "binomial", None, marks=slow),
    pytest.param("survival/rotterdam", "recur ~ age + size + nodes + pgr + er + chemo", "binomial", None, marks=slow),
    pytest.param("survival/rotterdam", "nodes ~ age + size + sqrt(pgr)", "poisson", None, marks=slow),
    pytest.param("MASS/Insurance", "Claims ~ Group + Age", "poisson", "log(Holders)", marks=slow),
    pytest.param("MASS/birthwt", "low ~ age + lwt + smoke + ht + ui", "binomial", None, marks=slow),
    pytest.param("MASS/Boston", "medv ~ 0 + crim + rm + lstat", "gaussian", None, marks=slow),
    pytest.param("ISLR/Default", "balance ~ student * income", "gaussian", None, marks=slow),
    pytest.param("ggplot2/diamonds", "log(price) ~ log(carat) + cut + color + depth", "gaussian", None, marks=slow),
]


@pytest.mark.parametrize(("table", "formula", "family", "offset"), REAL)
def test_real_table(table, formula, family, offset):
    frame = flchain() if table == "flchain" else real_table(*table.split("/"))
    result = fit(frame, formula, family, offset).result
    reference = reference_fit(frame, formula, family, offset)
    terms = assert_like_statsmodels(result, reference)
    assert terms["p_value"].to_numpy() == pytest.approx(reference.pvalues.to_numpy(), abs=1e-3)
    margins = (
        terms[["conf_low", "conf_high"]].to_numpy() - reference.conf_int().to_numpy()
    ).T / reference.bse.to_numpy()
    assert np.abs(margins).max() < 0.02
    assert result.aic == pytest.approx(reference.aic, rel=1e-4, abs=0.05)
    is_linear = family == "gaussian"
    assert result.deviance == pytest.approx(reference.ssr if is_linear else reference.deviance, rel=1e-4)
    if "0 +" in formula:
        assert result.null_deviance is None
    else:
        expected = reference.centered_tss if is_linear else reference.null_deviance
        assert result.null_deviance == pytest.approx(expected, rel=1e-4)
    assert result.events == (None if is_linear else reference.model.endog.sum())


def test_result_has_the_ratios_and_says_which_family_was_chosen():
    frame = made_up_patients(300).replace({"event": {0: "alive", 1: "dead"}})
    result = ForeignJob("glm", three_sites(frame), own=3, formula="event ~ age + sex").in_floats().result
    figures = json.loads(json.dumps(result.to_json()))
    assert figures["family"] == "binomial"
    assert figures["events"] == (frame["event"] == "dead").sum()
    assert [term["term"] for term in figures["terms"]] == ["Intercept", "age", "sex[T.M]"]
    assert figures["terms"][1]["odds_ratio_low"] == pytest.approx(np.exp(figures["terms"][1]["conf_low"]))
    assert result.title == "Logistic regression of event == 'dead'"
    assert "The family is binomial" in result.notes()[0]
    assert result.tables()[0].header[3] == "Odds ratio"
    assert result.charts()[0].labels == ["age", "sex[T.M]"]
    linear = ForeignJob("glm", three_sites(frame), own=3, formula="score ~ age").in_floats().result
    assert linear.to_json()["r2"] == pytest.approx(reference_fit(frame, "score ~ age", "gaussian").rsquared, abs=1e-5)


def test_fifteen_terms_of_other_peoples_take_at_most_600_rounds():
    frame = made_up_patients(10_000)
    frame["year"] -= 1990
    formula = "event ~ age * sex + score * ward + log(lab) + days + year + I(year ** 2) + lab"
    outcome = fit(frame, formula, own=0)
    assert len(outcome.result.terms) == 16
    assert outcome.rounds <= 600
    assert_like_statsmodels(outcome.result, reference_fit(frame, formula, "binomial"))


@slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_outcome_of_two_in_a_thousand_with_a_small_category_at_high_risk(family):
    frame = made_up_patients(30_000)
    log_odds = -7.2 + 0.5 * frame["score"] + 4 * (frame["ward"] == "d")
    frame["event"] = np.random.default_rng(1).binomial(1, expit(log_odds))
    formula = "event ~ score + lab + ward"
    assert_like_statsmodels(fit(frame, formula, family).result, reference_fit(frame, formula, family))


@slow
def test_year_and_its_square():
    frame = made_up_patients(2000)
    terms = fit(frame, "event ~ year + I(year ** 2)").result.terms
    centred = reference_fit(frame.assign(year=frame["year"] - 2000), "event ~ year + I(year ** 2)", "binomial")
    back = np.array([[1, -2000, 2000**2], [0, 1, -4000], [0, 0, 1]])
    errors = np.sqrt(np.diag(back @ centred.cov_params().to_numpy() @ back.T))
    assert np.abs(([term.estimate for term in terms] - back @ centred.params) / errors).max() < 0.01
    assert [term.std_error for term in terms] == pytest.approx(errors, rel=0.003)


@slow
def test_nearly_perfect_fit_of_few_distinct_values():
    frame = made_up_patients(30_000)
    random = np.random.default_rng(1)
    frame["dose"] = random.choice([0.1, 0.2, 0.7, 1.3], len(frame))
    frame["level"] = (
        3 * frame["dose"] + 0.02 * frame["age"] + np.log(frame["days"]) + random.normal(0, 0.004, len(frame))
    )
    formula = "level ~ dose + age + log(days)"
    assert_like_statsmodels(fit(frame, formula).result, reference_fit(frame, formula, "gaussian"), 0.05)


@slow
def test_small_cohort_of_a_table_of_several_blocks():
    frame = made_up_patients(40_000)
    where = "age == 50 and year == 2000 and sex == 'F'"
    formula = "event ~ score + log(lab)"
    reference = reference_fit(frame.query(where), formula, "binomial")
    assert reference.nobs < 40
    assert_like_statsmodels(fit(frame, formula, where=where).result, reference)


@slow
@pytest.mark.parametrize("workers", [3, 10])
def test_counts_in_the_tens_of_thousands(workers):
    frame = made_up_patients(200)
    frame["cases"] = np.random.default_rng(1).poisson(1000 * frame["days"] * np.exp(0.3 * frame["score"]))
    result = fit(frame, "cases ~ score + sex", "poisson", "log(days)", workers).result
    assert_like_statsmodels(result, reference_fit(frame, "cases ~ score + sex", "poisson", "log(days)"), 0.05)
    assert result.events == frame["cases"].sum()


@slow
def test_counts_that_are_nearly_all_zero():
    frame = made_up_patients(30_000)
    frame["cases"] = np.isin(np.arange(len(frame)), range(9)) * np.resize([1, 2, 1, 1], len(frame))
    result = fit(frame, "cases ~ score", "poisson").result
    assert_like_statsmodels(result, reference_fit(frame, "cases ~ score", "poisson"))
    assert result.events == 11


@slow
def test_null_deviance_of_a_logistic_regression_keeps_the_offset():
    frame = made_up_patients(500)
    result = fit(frame, "event ~ age", "binomial", "score").result
    assert_like_statsmodels(result, reference_fit(frame, "event ~ age", "binomial", "score"))
    assert result.null_deviance == pytest.approx(
        reference_fit(frame, "event ~ 1", "binomial", "score").deviance, abs=0.01
    )


@pytest.mark.parametrize(
    ("formula", "family", "same_as", "offset"),
    [
        ("(lab > 1) ~ age + offset(score) + offset(log(days))", "poisson", "high ~ age", "score + log(days)"),
        ("event ~ 0 + ward + offset(log(days))", "poisson", "event ~ 0 + ward", "log(days)"),
        ("event ~ 1", "binomial", "event ~ 1", None),
        ("days ~ sex + offset(age)", "gaussian", "I(days - age) ~ sex", None),
        ("log(lab) ~ sex + offset(log(days))", "gaussian", "I(log(lab) - log(days)) ~ sex", None),
        ("sex ~ age", "gaussian", "male ~ age", None),
    ],
)
def test_unusual_responses_and_offsets(formula, family, same_as, offset):
    frame = made_up_patients(600)
    result = ForeignJob("glm", three_sites(frame), own=3, formula=formula, family=family).in_floats().result
    frame = frame.assign(high=(frame["lab"] > 1) * 1, male=(frame["sex"] == "M") * 1)
    assert_like_statsmodels(result, reference_fit(frame, same_as, family, offset))
