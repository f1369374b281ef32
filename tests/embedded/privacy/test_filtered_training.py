"""A filter gets round neither an owner's consent, nor the disclosure limits, nor the noise."""

import numpy as np
import pandas as pd
import pytest
from cohorts import INPUTS, halves, people, train
from community import entries, train_exactly
from patients import final_values
from sklearn.linear_model import LinearRegression

from warifu.client import NotPermittedError, WarifuError
from warifu.client.jobs import preparing

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_owner_reads_the_filter_and_the_job_runs_on_it(community, ann, rex):
    table = people(400)
    table.loc[::10, "value"] = np.nan
    path = community.table(ann, table[:300], rex)
    options = {"learner": "linear", "ignore": ["ill", "grade", "age"], "where": "age >= 60 and grade != 'low'"}
    job = rex.train([path, table[300:]], "value", exact=True, **options)
    (entry,) = entries(ann, "consent")
    facts = str(ann.inbox.request(entry.id).facts())
    assert "the rows where age >= 60 and grade != 'low'" in facts
    assert "means and standard deviations" in facts
    ann.inbox.approve(entry.id, exact=True)
    cohort = table.query(options["where"]).dropna()
    reference = LinearRegression().fit(cohort[INPUTS[1:]], cohort.value)
    assert job.result().predict(cohort) == pytest.approx(reference.predict(cohort[INPUTS[1:]]), abs=2e-3)
    assert job.result().report.rows == len(cohort)


def test_owner_refuses_a_filter_that_is_not_the_one_shown(community, ann, rex, monkeypatch):
    plan_filter = preparing.plan_filter

    def with_other_words(where, *arguments):
        return plan_filter("age >= 90", *arguments)._replace(plan=plan_filter(where, *arguments).plan)

    monkeypatch.setattr(preparing, "plan_filter", with_other_words)
    rex.train(community.table(ann, people(100), rex), "ill", where="age >= 50", exact=True)
    with pytest.raises(WarifuError, match="otherwise than its plan says"):
        ann.inbox.request(entries(ann, "consent")[0].id)


def test_own_rows_do_not_make_up_for_too_few_of_other_peoples(community, ann, rex):
    table = people(300).assign(age=np.r_[np.full(19, 80), np.linspace(30, 60, 181), np.linspace(50, 90, 100)])
    path = community.table(ann, table[:200], rex)
    released = []
    for where in ("age > 70", "age > 500"):
        job = train_exactly(rex, [ann], [path, table[200:]], "ill", where=where, sites_differ=["age"])
        with pytest.raises(NotPermittedError, match="empty, or has under 20 of other people's rows"):
            job.result()
        released.append({name: values.tolist() for name, values in final_values(rex, job).items()})
    assert released[0] == released[1] == {"shortfall": [1, 1]}


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("ward", {"learner": "linear"}),
        pytest.param("dose", {"learner": "kmeans", "clusters": 2}, marks=pytest.mark.slow),
    ],
)
def test_column_that_is_common_in_the_table_and_thin_in_the_cohort(community, ann, rex, column, options):
    table = people(200)[["age", "a", "value"]].sort_values("age", ignore_index=True)
    is_rare = (table.index < 100) | (table.index >= 196)
    table[column] = np.where(is_rare, "east", "west") if column == "ward" else is_rare * (1 + table.index / 100)
    where = f"age >= {table.age[172]}"
    job = train_exactly(rex, [ann], community.table(ann, table, rex), "value", where=where, **options)
    with pytest.raises(NotPermittedError, match=f"under 5 of other people's rows, for '{column}"):
        job.result()
    assert list(final_values(rex, job)) == ["thin"]


@pytest.mark.slow
def test_copies_do_not_make_a_cluster_of_three_rows_large_enough(community, ann, rex):
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(600, 3)), columns=["a", "b", "g"])
    table.loc[:59, ["a", "b"]] = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], [19, 19, 19, 3], axis=0)
    table.loc[:59, "g"] = 2
    options = {"learner": "kmeans", "clusters": 4, "ignore": ["g"], "where": "g > 1.5"}
    model = train_exactly(rex, [ann], community.table(ann, table, rex), **options).result()
    assert model.metrics["clusters_withheld"] == 1
    assert all(centre["a"] + centre["b"] < 1.5 for centre in model.explain().facts["centres"])


@pytest.mark.slow
def test_model_of_one_sites_cohort_stays_in_shares(community, ann, rex):
    table = people(500)
    paths = [community.table(ann, table[:200], rex), community.table(rex, table[200:])]
    options = {"learner": "linear", "ignore": ["ill", "grade"], "where": "site == 'ann'", "keep_shared": True}
    model = train_exactly(rex, [ann], paths, "value", **options).result()
    reference = LinearRegression().fit(table[INPUTS][:200], table.value[:200])
    assert model.predict(table) == pytest.approx(reference.predict(table[INPUTS]), abs=5e-3)


# Private jobs.


@pytest.mark.parametrize(("target", "name", "least"), [("ill", "auc", 0.68), ("value", "r2", 0.25)])
def test_private_model_learns_from_the_cohort_alone(client, target, name, least):
    table = people(40_000)
    is_young = table.age < 75
    table.loc[is_young, ["ill", "value"]] = np.c_[1 - table.ill, 12 - table.value][is_young]
    test = people(4000, seed=1, oldest=0.1)
    model = train(client, halves(table), target, "age >= 75", learner="linear", epsilon=3, test=test)
    assert model.report.rows == pytest.approx((~is_young).sum(), abs=60)
    assert model.metrics[f"test_{name}"] > least
    assert model.metrics[f"train_{name}"] == pytest.approx(model.metrics[f"test_{name}"], abs=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"learner": "kmeans", "clusters": 2, "steps": 2},
        pytest.param({"learner": "linear"}, marks=pytest.mark.slow),
        pytest.param({}, marks=pytest.mark.slow),
    ],
)
def test_empty_private_cohort_runs_like_any_other_and_needs_its_own_consent(community, ann, rex, options):
    path = community.table(ann, people(200)[[*INPUTS, "ill"]])
    ann.grants.add(path, "rex")
    models = []
    for where in ("age > 500", "age > 0"):
        job = rex.train(path, "ill", where=where, **options)
        (entry,) = entries(ann, "consent")
        ann.inbox.approve(entry.id)
        models.append(job.result())
    empty, full = models
    assert empty.report.rounds == full.report.rounds
    assert empty.report.rows < 70
    assert full.report.rows > 130
