"""Joins of one's own tables, against the same job on the table that pandas merges."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from warifu.client import InputError, Model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ON_BOTH = ["plain", "secure"]
SLOW_IF_SECURE = ["plain", pytest.param("secure", marks=pytest.mark.slow)]


def tables(rows=400, seed=0):
    """Return a hospital's table with repeats, and a registry that has two thirds of its people and others."""
    random = np.random.default_rng(seed)
    ids = random.integers(rows, size=rows)
    hospital = pd.DataFrame({"record": ids, "age": random.normal(60, 10, rows), "arm": random.choice(["a", "b"], rows)})
    known = random.permutation(3 * rows // 2)[:rows]
    registry = pd.DataFrame({"record": known, "marker": random.normal(200, 30, rows), "age": random.normal(5, 1, rows)})
    registry["stage"] = random.choice(["I", "II", "III"], rows)
    registry["died"] = (registry.marker + random.normal(0, 30, rows) > 205).astype(int)
    registry.loc[::9, "marker"] = np.nan
    return hospital, registry


def merged(hospital, registry, how="inner"):
    table = hospital.merge(registry, how, "record", suffixes=("", "_table_2"), indicator=True)
    return table.assign(in_table_2=(table["_merge"] == "both").astype(int)).drop(columns=["record", "_merge"])


def estimates(result):
    return result.to_pandas().select_dtypes("number").to_numpy()


keys = st.none() | st.integers(0, 11)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(keys, min_size=1, max_size=12), min_size=1, max_size=3),
    st.lists(keys, max_size=12, unique=True),
    st.booleans(),
)
@example([[1, 2], [3]], [4, 5, None], False)
@example([[1, 2], [3]], [4, 5, None], True)
@example([[1, 2], [3]], [3, 2, 1], False)
@example([[1, 1, None], [1, None]], [1, None], True)
def test_sums_over_any_join_are_those_over_pandas_merge(client, stacked, known, is_left):
    random = np.random.default_rng(len(known))
    lefts = [pd.DataFrame({"id": pd.array([*each, 20, 21], "Int64")}) for each in stacked]
    lefts = [each.assign(x=random.normal(size=len(each))) for each in lefts]
    right = pd.DataFrame({"id": [None if each is None else f" {each}.0" for each in [*known, 30, 31, 32]]})
    right["y"] = random.normal(size=len(right))
    by_number = right.dropna().astype({"id": float}).astype({"id": "Int64"})
    expected = pd.concat(lefts).merge(by_number, "left" if is_left else "inner", "id")
    options = {"left_join" if is_left else "join": right, "on": "id", "sites_differ": ["x"], "protocol": "plain"}
    job = client.describe(lefts, columns=["x", "y", "x + 2 * y"], **options)
    if expected.empty:
        with pytest.raises(InputError, match="No row has a match"):
            job.result()
        return
    result = job.result()
    assert (result.rows, result.basis.matches[0].rows) == (len(expected), expected.y.count())
    for record, values in zip(result.records(), (expected.x, expected.y, expected.x + 2 * expected.y), strict=True):
        assert record["count"] == values.count()
        assert record["mean"] == (pytest.approx(values.mean(), abs=1e-6) if values.count() else None)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_regression_is_that_of_the_merged_table(client, protocol):
    hospital, registry = tables()
    formula, where = "died ~ age + arm + marker + stage + age_table_2", "age > 45 and marker - age < 200"
    result = client.glm(hospital, formula, join=registry, on="record", where=where, protocol=protocol).result()
    expected = client.glm(merged(hospital, registry), formula, where=where, protocol="plain").result()
    assert result.rows == expected.rows
    assert estimates(result) == pytest.approx(estimates(expected), rel=2e-3, abs=1e-4)
    assert result.to_json()["matches"][0]["rows"] == len(merged(hospital, registry))


@pytest.mark.parametrize("protocol", SLOW_IF_SECURE)
def test_left_join_gives_missing_cells_and_a_flag(client, protocol):
    hospital, registry = tables()
    whole = merged(hospital, registry, "left")
    options = {"left_join": registry, "on": "record", "protocol": protocol}
    for command, own in [
        ("describe", {"by": "arm"}),
        ("describe", {"where": "is_missing(marker) or stage == 'I'", "by": "in_table_2"}),
        ("glm", {"formula": "in_table_2 ~ age + arm"}),
    ]:
        result = client.submit(command, hospital, **own, **options).result().to_pandas()
        expected = client.submit(command, whole, **own, protocol="plain").result().to_pandas()
        pd.testing.assert_frame_equal(result, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("protocol", SLOW_IF_SECURE)
def test_several_joins_go_by_a_key_of_two_columns_with_other_names(client, protocol):
    hospital, registry = tables()
    hospital["town"] = np.where(hospital.record % 2, "North", "south")
    registry = registry.rename(columns={"record": "reference"}).assign(town="NORTH ")
    pharmacy = (
        hospital.drop_duplicates("record")[["town", "record"]].iloc[::2].assign(dose=lambda each: each.record % 7.5)
    )
    options = {"join": registry, "left_join": pharmacy, "on": ["record=reference", "town"], "protocol": protocol}
    result = client.describe(hospital, columns=["marker", "dose"], **options).result()
    in_registry = hospital[hospital.town == "North"].merge(registry, left_on="record", right_on="reference")
    expected = in_registry.merge(pharmacy, "left", "record")
    assert [each["mean"] for each in result.records()] == pytest.approx(expected[["marker", "dose"]].mean(), abs=1e-4)
    assert [each.rows for each in result.basis.matches] == [len(expected), hospital.record.isin(pharmacy.record).sum()]


@pytest.mark.parametrize("protocol", SLOW_IF_SECURE)
@pytest.mark.parametrize(("how", "target"), [("inner", "died"), ("inner", "marker"), ("left", "age"), ("left", "died")])
def test_model_is_that_of_the_merged_table(client, protocol, how, target):
    hospital, registry = tables()
    whole = merged(hospital, registry, how).drop(columns="in_table_2")
    joins = {"left_join" if how == "left" else "join": registry, "on": "record"}
    model = client.train(hospital, target, learner="linear", protocol=protocol, **joins).result()
    expected = client.train(whole, target, learner="linear", protocol="plain").result()
    assert model.report.rows == whole[target].count()
    whole = whole.dropna(subset=target)
    answer = Model.predict_proba if target == "died" else Model.predict
    assert answer(model, whole) == pytest.approx(answer(expected, whole), abs=0.002 * whole[target].std())


@pytest.mark.parametrize("protocol", SLOW_IF_SECURE)
def test_absence_can_be_the_target_and_a_list_of_keys_an_input(client, protocol):
    hospital, registry = tables()
    hospital = hospital.drop_duplicates("record")
    registry = registry[~registry.record.isin(hospital.record[hospital.age < 58])]
    options = {"on": "record", "learner": "linear", "protocol": protocol}
    whole = merged(hospital, registry, "left")[["age", "arm", "in_table_2"]]
    for target, joined in (("in_table_2", registry), ("age", registry[["record"]])):
        model = client.train(hospital, target, left_join=joined, **options).result()
        expected = client.train(whole, target, learner="linear", protocol="plain").result()
        assert model.encoding.features == expected.encoding.features or target == "age"
        answer = Model.predict if target == "age" else Model.predict_proba
        assert answer(model, whole) == pytest.approx(answer(expected, whole), abs=0.01)


def test_small_cohort_may_be_far_out_in_a_large_registry(client):
    random = np.random.default_rng(0)
    registry = pd.DataFrame({"record": np.arange(20_000), "days": np.zeros(20_000)})
    registry.loc[:99, "days"] = random.lognormal(2, 1, 100)
    hospital = pd.DataFrame({"record": np.arange(100), "cost": 3 * registry.days[:100] + random.normal(size=100)})
    model = client.train(hospital, "cost", join=registry, on="record", learner="linear", protocol="plain").result()
    assert model.metrics["train_r2"] > 0.99


def test_model_is_evaluated_over_a_join(client):
    hospital, registry = tables()
    whole = merged(hospital, registry).drop(columns="in_table_2")
    model = client.train(whole, "died", learner="linear", protocol="plain").result()
    result = client.evaluate(model, hospital, join=registry, on="record", protocol="plain").result()
    expected = client.evaluate(model, whole, protocol="plain").result()
    assert result.to_json()["metrics"] == pytest.approx(expected.to_json()["metrics"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"on": None}, "Name the key"),
        ({"on": "stage"}, "has no key 'stage'"),
        ({"join": None}, "needs a table"),
        ({"join": pd.DataFrame({"record": [1, 2, "1.0"], "z": 1}, dtype=str)}, "rows 1 and 3 have the same 'record'"),
        ({"join": pd.DataFrame({"record": [None] * 3, "z": [1, 2, 3]})}, "has a value in 'record'"),
        ({"join": [pd.DataFrame()] * 9}, "may join 8"),
        ({"target": "record"}, "no column 'record'"),
        ({"target": "in_table_2"}, "inner join"),
        ({"protocol": "sdcd"}, "only one file"),
        ({"epsilon": 3}, "not one person's"),
    ],
)
def test_what_cannot_be_joined_is_named(client, change, message):
    hospital, registry = tables()
    with pytest.raises(InputError, match=message):
        client.train(hospital, **{"target": "died", "join": registry, "on": "record", "protocol": "plain"} | change)


def test_commands_and_plans_join_files(warifu, tmp_path):
    hospital, registry = tables()
    hospital.to_csv(tmp_path / "hospital.csv", index=False)
    registry.to_csv(tmp_path / "deaths.csv", index=False, sep=";", decimal=",")
    count = len(merged(hospital, registry))
    joins = ["--join", "deaths.csv", "--on", "record", "--protocol", "plain"]
    done = warifu("train", "hospital.csv", "--target", "died", "--learner", "linear", *joins)
    assert f"{count} rows have a target and a match in deaths.csv, by record." in done.stdout
    assert "'age' of deaths.csv is called 'age_deaths' here." in done.stderr
    assert (
        "deaths.csv"
        in warifu("train", "hospital.csv", "--target", "died", *joins, "--out", "deaths.csv", status=2).stderr
    )

    plan = 'tables = "hospital.csv"\nleft_join = "deaths.csv"\non = "record"\n[[analysis]]\nkind = "describe"\n'
    (tmp_path / "plan.toml").write_text(plan + 'where = "in_deaths"\n')
    (analysis,) = json.loads(warifu("study", "plan.toml", "--protocol", "plain", "--json").stdout)["analyses"]
    assert analysis["rows"] == analysis["matches"][0]["rows"] == count
