"""k-means and neural gas."""

import numpy as np
import pandas as pd
import pytest
from samples import available, dataset
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from warifu.client import InputError
from warifu.tables.explaining import centres

LEARNERS = ["kmeans", "neural-gas"]


def features(name):
    return dataset(name).drop(columns="target")


def blobs(sizes, seed=0):
    """Return tight groups far apart, and each row's group."""
    random = np.random.default_rng(seed)
    groups = np.repeat(range(len(sizes)), sizes)
    places = np.column_stack(np.divmod(np.arange(len(sizes)), 6)) * 10
    return pd.DataFrame(places[groups] + random.normal(0, 0.2, (len(groups), 2)), columns=["a", "b"]), groups


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("name", available("iris", "wine", "sonar", "bcw"))
def test_secure_centres_are_the_plain_ones_and_as_good_as_scikit_learns(both, learner, name):
    rows = features(name)
    clusters = dataset(name).target.nunique()
    secure, plain = both(rows, learner=learner, clusters=clusters)
    assert np.abs(secure.parameters - plain.parameters).max() < 1e-3
    inertia = KMeans(clusters, n_init=10, random_state=0).fit(scale(rows)).inertia_
    assert secure.metrics["train_loss"] * len(rows) == pytest.approx(inertia, rel=0.02)
    assert secure.report.shares == pytest.approx(np.bincount(secure.predict(rows)) / len(rows))


def test_step_is_lloyds(plain):
    x = scale(features("wine"))
    learner = plain(features("wine"), learner="kmeans", clusters=4).learner
    start = x[:4]
    state, _ = learner.step({"parameters": start.reshape(-1)}, x, learner.schedule(0, 1, len(x)))
    assert state["parameters"] == pytest.approx(
        KMeans(4, init=start, n_init=1, max_iter=1).fit(x).cluster_centers_.reshape(-1)
    )


def test_neural_gas_step_is_the_weighted_mean_of_equation_6(plain):
    x = scale(features("iris"))
    learner = plain(features("iris"), learner="neural-gas", clusters=3).learner
    start = x[[0, 60, 120]]
    by_rank = np.exp(-np.arange(3) / 0.8)
    weights = by_rank[np.square(x[:, None] - start).sum(-1).argsort().argsort()]
    state, _ = learner.step({"parameters": start.reshape(1, -1)}, x, {"rate": 1.0, "pull_by_rank": by_rank})
    pulls = (weights[..., None] * (x[:, None] - start)).sum(0)
    assert state["parameters"].reshape(3, 4) == pytest.approx(start + pulls / (weights.sum(0)[:, None] + 0.5))


@pytest.mark.parametrize(("clusters", "rounds"), [(3, 7), (8, 8), (32, 17)])
def test_kmeans_takes_few_rounds_a_step_and_more_only_for_a_knockout(client, clusters, rounds):
    short, longer = (
        client.train(features("iris"), learner="kmeans", clusters=clusters, restarts=1, steps=steps).result()
        for steps in (1, 6)
    )
    assert longer.report.rounds - short.report.rounds == 5 * rounds


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.slow
def test_thirty_two_clusters(both, learner):
    rows, groups = blobs([6] * 32)
    secure, plain = both(rows, learner=learner, clusters=32, steps=12, restarts=1)
    assert np.abs(secure.parameters - plain.parameters).max() < 1e-3
    assert adjusted_rand_score(groups, secure.predict(rows)) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_very_uneven_clusters_in_batches(client, learner):
    rows, groups = blobs([2500, 40, 3])
    model = client.train(rows, learner=learner, clusters=3, same_units=True).result()
    assert adjusted_rand_score(groups, model.predict(rows)) == 1
    found = sorted((centre["b"], centre["a"]) for centre in centres(model))
    assert np.array(found) == pytest.approx(rows.groupby(groups).mean()[["b", "a"]].to_numpy(), abs=0.15)


@pytest.mark.parametrize("learner", LEARNERS)
def test_more_clusters_than_distinct_rows_leaves_some_empty(client, learner):
    rows = {"x": [1, 1, 1, 5, 5, 9] * 3}
    model = client.train(rows, learner=learner, clusters=5, restarts=2).result()
    assert model.metrics["train_loss"] < 1e-3
    assert [centres(model)[cluster]["x"] for cluster in model.predict(rows)] == pytest.approx(rows["x"], abs=0.02)


def test_target_is_kept_out_of_the_clusters(plain):
    assert "target" not in centres(plain(dataset("wine"), "target", learner="kmeans", clusters=3))[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "`clusters`"), ({"clusters": 7}, "at least 7 rows"), ({"clusters": 2, "hidden": 3}, "`hidden` is for")],
)
def test_impossible_requests_are_refused(plain, settings, message):
    with pytest.raises(InputError, match=message):
        plain({"x": [1, 2, 3]}, learner="kmeans", **settings)


def test_swarm_reaches_a_centre_far_out(plain):
    rows = {"x": [1000, 1000, *np.random.default_rng(0).normal(size=58)]}
    model = plain(rows, learner="kmeans", clusters=2, search="hpso")
    assert max(centre["x"] for centre in centres(model)) == pytest.approx(1000)


def test_stop_at_the_last_step_that_all_restarts_take_ends_the_job(client, monkeypatch):
    answers = iter([False, True])
    monkeypatch.setattr("warifu.learning.training.stopping.Stopper.should_stop", lambda *_: next(answers))
    job = client.train(features("iris"), learner="kmeans", clusters=3, protocol="plain")
    assert job.result().report.steps == 15
