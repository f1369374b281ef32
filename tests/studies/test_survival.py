"""Kaplan-Meier curves and the log-rank test, beside lifelines."""

import numpy as np
import pandas as pd
import pytest
from follow_ups import Sites, made_up, survival_table

from warifu.schemas.errors import InputError, NotPermittedError

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:::lifelines")


def assert_as_lifelines(result, table, by):
    from lifelines import KaplanMeierFitter
    from lifelines.statistics import multivariate_logrank_test

    table = table.dropna(subset=[by] if by else [])
    assert sum(curve.rows for curve in result.curves) == result.rows == len(table)
    for curve in result.curves:
        rows = table[table[by].astype(str) == curve.group] if by else table
        fit = KaplanMeierFitter().fit(rows.time, rows.event)
        points = pd.DataFrame(curve.points)
        expected = fit.survival_function_.join(fit.confidence_interval_).reindex(points.time, method="ffill")
        assert points[["survival", "conf_low", "conf_high"]].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-4)
        assert points.at_risk.tolist() == [(rows.time >= time).sum() for time in points.time]
        assert points.events.cumsum().tolist() == [rows.event[rows.time <= time].sum() for time in points.time]
        assert (curve.rows, curve.events) == (len(rows), rows.event.sum())
        median = np.inf if curve.median is None else curve.median
        if result.basis.limited:
            assert curve.median_after < fit.median_survival_time_ <= median
        else:
            assert median == fit.median_survival_time_
    if by:
        test = multivariate_logrank_test(table.time, table[by], table.event)
        assert result.log_rank.statistic == pytest.approx(test.test_statistic, rel=1e-3)
        assert result.to_json()["logrank_p"] == pytest.approx(test.p_value, rel=1e-2)


@pytest.mark.parametrize("protocol", ["plain", "secure"])
def test_own_rows_give_every_event_time(client, protocol):
    lung = survival_table("lung")
    result = client.survival(lung, "time", "event", by="sex", protocol=protocol).result()
    assert_as_lifelines(result, lung, "sex")
    for curve in result.curves:
        died = lung[(lung.sex == int(curve.group)) & (lung.event == 1)]
        assert [point.time for point in curve.points] == sorted(set(died.time))
    assert [(curve.median_low, curve.median_high) for curve in result.curves] == [(210, 306), (345, 524)]
    assert {"group", "time", "survival", "conf_low", "conf_high", "at_risk"} <= set(result.to_json()["curves"][0])


@pytest.mark.parametrize(
    ("name", "by"),
    [
        ("pbc", None),
        pytest.param("flchain", "sex", marks=slow),
        pytest.param("rotterdam", "size", marks=slow),
        pytest.param("colon", "rx", marks=slow),
    ],
)
def test_three_sites_give_exact_values_on_a_grid(community, name, by):
    table = survival_table(name)
    sites = Sites(community)
    result = sites.analyse("survival", sites.store(table), time="time", event="event", by=by)
    assert_as_lifelines(result, table, by)
    assert all(len(curve.points) >= 10 for curve in result.curves)
    assert min(record["events"] for record in result.records()) >= 5


@slow
def test_a_hundred_thousand_rows_with_heavy_ties_keep_their_times(community):
    table = made_up(100_000, step=1)
    sites = Sites(community)
    result = sites.analyse("survival", sites.store(table), time="time", event="event", by="arm")
    assert_as_lifelines(result, table, "arm")
    assert [point.time for point in result.curves[0].points[:40]] == list(range(1, 41))


def test_a_long_curve_is_thinned_but_keeps_its_median_and_its_end(client):
    table = made_up(6000)
    result = client.survival(table, "time", "event", protocol="plain").result()
    assert_as_lifelines(result, table, None)
    assert 2000 <= len(result.records()) <= 2004
    assert result.records()[-1]["time"] == table.time[table.event == 1].max()


def test_a_curve_may_be_just_one_half_and_fall_to_zero(client):
    table = pd.DataFrame({"time": np.arange(40) * 1.5, "event": 1, "arm": ["a", "b"] * 20})
    result = client.survival(table, "time", "event", where="arm == 'a'").result()
    assert result.curves[0].median == 27
    assert [record["survival"] for record in result.records()] == pytest.approx(1 - np.arange(1, 21) / 20, abs=1e-5)


def test_a_cohort_and_a_difference_of_dates(client):
    table = made_up(300, step=1)
    entered = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(300) * 7, "D")
    dated = table.assign(entered=entered, left=entered + pd.to_timedelta(table.time, "D")).drop(columns="time")
    result = client.survival(dated, "left - entered", "event", by="arm", where="x0 > 0 and arm != 'c'").result()
    assert_as_lifelines(result, table.query("x0 > 0 and arm != 'c'"), "arm")


def test_without_events_there_is_no_point_and_no_test(client):
    result = client.survival(made_up(60), "time", "time > 1000", by="arm", protocol="plain").result()
    assert (result.records(), result.to_json()["logrank_p"]) == ([], None)
    assert "no log-rank test" in result.remarks()[1]


@pytest.mark.parametrize("protocol", ["plain", "secure"])
def test_a_negative_time_is_refused_unless_it_is_left_out(client, protocol):
    table = made_up(50)
    table.loc[7, "time"] = -0.25
    with pytest.raises(InputError, match="is negative in some rows"):
        client.survival(table, "time", "event", protocol=protocol).result()
    assert client.survival(table, "time", "event", where="time >= 0", protocol="plain").result().rows == 49


def test_times_that_run_into_each_other_are_refused(client):
    table = made_up(400)
    table.loc[:299, "time"] = 10 + np.arange(300) * 2e-8
    with pytest.raises(InputError, match="unclear which are tied"):
        client.survival(table, "time", "event", protocol="plain").result()


@slow
def test_a_group_with_few_rows_is_refused_and_one_with_few_events_withheld(community):
    table = made_up(600, step=1)
    table.loc[table.arm == "c", "event"] = (np.arange((table.arm == "c").sum()) < 3).astype(int)
    sites = Sites(community)
    addresses = sites.store(table)
    result = sites.analyse("survival", addresses, time="time", event="event", by="arm")
    assert (result.curves[2].events, result.curves[2].points, result.log_rank) == (None, [], None)
    assert "log-rank test is withheld" in result.withheld()[-1]
    with pytest.raises(NotPermittedError, match="Under 5"):
        sites.analyse("survival", addresses, time="time", event="event", by=f"x0 > {table.x0.nlargest(4).min()}")
