"""Cox regression, beside lifelines."""

import numpy as np
import pytest
from follow_ups import Sites, made_up, survival_table

from warifu.schemas.errors import InputError, NotPermittedError

slow = pytest.mark.slow
MAX_ROUNDS = 3000
BOTH_PROTOCOLS = ["plain", pytest.param("secure", marks=slow)]

pytestmark = pytest.mark.filterwarnings("ignore:::lifelines")


def assert_as_lifelines(result, table, formula, strata=None):
    import patsy
    from lifelines import CoxPHFitter

    design = patsy.dmatrix(formula.replace("log(", "np.log("), table, return_type="dataframe").drop(columns="Intercept")
    design.columns = design.columns.str.replace("np.", "")
    rows = design.join(table[["time", "event", *([strata] if strata else [])]]).dropna()
    # Its own first step overshoots on skewed columns.
    options = {"step_size": 0.5, "precision": 1e-10, "r_precision": 1e-14}
    fit = CoxPHFitter().fit(rows, "time", "event", strata=strata, fit_options=options)
    terms = result.to_pandas().set_index("term").loc[fit.params_.index]
    assert len(terms) == len(result.terms)
    assert (abs(terms.estimate - fit.params_) < 0.005 * fit.standard_errors_).all()
    assert terms.std_error.to_numpy() == pytest.approx(fit.standard_errors_.to_numpy(), rel=0.002)
    assert terms.hazard_ratio.to_numpy() == pytest.approx(fit.hazard_ratios_.to_numpy(), rel=0.005)
    assert (result.rows, result.events) == (len(rows), rows.event.sum())
    assert result.log_likelihood == pytest.approx(fit.log_likelihood_, abs=0.02)
    assert result.likelihood_ratio.statistic == pytest.approx(fit.log_likelihood_ratio_test().test_statistic, abs=0.04)
    assert result.basis.rounds <= MAX_ROUNDS


@pytest.mark.parametrize(
    ("name", "formula", "strata"),
    [
        ("pbc", "age + bili + log(albumin) + edema + copper", "sex"),
        pytest.param("lung", "age + sex", None, marks=slow),
        pytest.param("flchain", "age + sex + creatinine + kappa + mgus", None, marks=slow),
        pytest.param("rotterdam", "age + size + nodes + pgr + er + hormon + year", "meno", marks=slow),
        pytest.param("colon", "rx * sex + age + nodes + obstruct", None, marks=slow),
    ],
)
def test_three_sites_give_the_pooled_fit(community, name, formula, strata):
    table = survival_table(name)
    sites = Sites(community)
    result = sites.analyse("cox", sites.store(table), time="time", event="event", formula=formula, strata=strata)
    assert_as_lifelines(result, table, formula, strata)
    assert {"term", "estimate", "std_error", "p_value", "conf_low", "conf_high"} <= set(result.to_json()["terms"][0])


@pytest.mark.parametrize("protocol", BOTH_PROTOCOLS)
def test_heavy_ties_in_the_strata_of_a_cohort(client, protocol):
    table = made_up(1500, step=10)
    result = client.cox(table, "time", "event", "x0 + x1", "arm", where="x1 < 1", protocol=protocol).result()
    assert_as_lifelines(result, table[table.x1 < 1], "x0 + x1", "arm")


@slow
def test_a_hundred_thousand_rows_with_heavy_ties_and_a_rare_outcome(client):
    table = made_up(100_000, step=1)
    table["event"] *= np.random.default_rng(1).random(len(table)) < 0.003
    table["lab"] = np.exp(1.2 * table.x0).round(3)
    assert_as_lifelines(client.cox(table, "time", "event", "lab + arm").result(), table, "lab + arm")


@pytest.mark.parametrize("protocol", BOTH_PROTOCOLS)
def test_risks_that_differ_by_ten_powers_of_ten(client, protocol):
    table = made_up(1000, effects=(4, 0.2))
    table["time"] = table.time.rank()
    result = client.cox(table, "time", "event", "x0 + x1", protocol=protocol).result()
    assert_as_lifelines(result, table, "x0 + x1")


def test_the_last_row_left_may_be_very_far_out(client):
    table = made_up(300)
    table.loc[0, ["time", "event", "x0"]] = 100, 1, -150
    assert_as_lifelines(client.cox(table, "time", "event", "x0", protocol="plain").result(), table, "x0")


TIED = made_up(300, step=1)
EARLY = TIED.time < TIED.time[TIED.event == 1].min() + 2
REFUSALS = {
    "a category with no event": (TIED.assign(event=TIED.event * (TIED.arm != "c")), {}, r"separation by arm\[T.c\]"),
    "a group that dies first": (TIED.assign(x1=EARLY.astype(int)), {}, "separation by x1"),
    "a term in the order of the times": (TIED.assign(x1=TIED.time * 2), {}, "separation by x1"),
    "a term that follows from others": (TIED.assign(x1=2 * TIED.x0), {}, "x0 and x1 are collinear"),
    "a term that is the strata": (TIED, {"strata": "arm"}, r"collinear: arm\[T.b\] and arm\[T.c\]"),
    "a term that varies only before any event": (
        TIED.assign(x1=TIED.x1 * EARLY, event=TIED.event * ~EARLY),
        {},
        "x1 is collinear",
    ),
    "no event": (TIED.assign(event=0), {}, "No row of the cohort has an event"),
    "a negative time": (TIED.assign(time=TIED.time - 2), {}, "is negative in some rows"),
}
ON_SHARES = ["a category with no event", "a term in the order of the times", "a term that is the strata", "no event"]


@pytest.mark.parametrize(
    ("case", "protocol"),
    [*((case, "plain") for case in REFUSALS), *(pytest.param(case, "secure", marks=slow) for case in ON_SHARES)],
)
def test_what_has_no_estimate_is_named(client, case, protocol):
    table, options, message = REFUSALS[case]
    with pytest.raises(InputError, match=message):
        client.cox(table, "time", "event", "x0 + x1 + arm", protocol=protocol, **options).result()


@pytest.mark.parametrize(
    ("formula", "message"), [("event ~ x0", "no response"), ("x0 + offset(x1)", "no offset"), ("1", "no term")]
)
def test_a_formula_has_only_terms(client, formula, message):
    with pytest.raises(InputError, match=message):
        client.cox(TIED, "time", "event", formula, protocol="plain")


@slow
def test_other_peoples_rows_keep_their_few_events_and_censorings(community):
    table = made_up(120)
    sites = Sites(community)
    addresses = sites.store(table)
    with pytest.raises(NotPermittedError, match="needs 5 rows with an event"):
        sites.analyse("cox", addresses, time="time", event=f"x1 >= {table.x1.nlargest(4).min()}", formula="x0")
    result = sites.analyse("cox", addresses, time="time", event=f"x1 < {table.x1.nlargest(3).min()}", formula="x0")
    assert (result.events, result.log_likelihood) == (None, None)
    assert "under 5 rows are censored" in result.withheld()[0]
