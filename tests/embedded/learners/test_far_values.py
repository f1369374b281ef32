"""Far values: on shares a learner is right, or stops and names the column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from warifu.client import InputError
from warifu.tables.explaining import centres

LEARNERS = [
    {"learner": "kmeans", "clusters": 3, "same_units": True, "restarts": 2, "steps": 10},
    {"learner": "neural-gas", "clusters": 3, "restarts": 2, "steps": 5},
    {"target": "b", "hidden": 4, "steps": 40},
    {"target": "b", "learner": "fuzzy", "steps": 10},
]


def two_groups(far, rows=200, seed=0):
    """Return groups around (0, 0) and (8, 8), with far values in the first rows of column a."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 2)) + 8 * random.integers(2, size=(rows, 1)), columns=["a", "b"])
    table.loc[: len(far) - 1, "a"] = far
    return table


def is_right_or_stops(train, seed):
    """Plant outliers, and check the clusters against scikit-learn's. Return whether the job gave any."""
    random = np.random.default_rng(seed)
    far = 10 ** random.uniform(1.5, 9 if seed % 2 else 5) * random.uniform(1, 1.5, random.integers(1, 4))
    table = two_groups(far * random.choice([-1, 1]), int(random.integers(100, 400)), seed)
    same_units = bool(random.integers(2))
    try:
        model = train(table, learner="kmeans", clusters=3, same_units=same_units).result()
    except InputError as error:
        message = str(error)
    else:
        scaled = table if same_units else table / table.std()
        best = KMeans(3, n_init=20, random_state=0).fit(scaled)
        labels = model.predict(table)
        assert adjusted_rand_score(best.labels_, labels) > 0.97
        means = table.groupby(labels).mean().to_numpy()
        assert pd.DataFrame(centres(model)).to_numpy() == pytest.approx(means, abs=0.3, rel=1e-3)
        return True
    assert "'a'" in message
    assert np.abs(far).max() > 500
    return False


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 16), marks=pytest.mark.slow)])
def test_kmeans_is_right_or_stops(client, seeds):
    assert {is_right_or_stops(client.train, seed) for seed in seeds} == {True, False}


@pytest.mark.slow
def test_kmeans_on_a_stored_table_is_right_or_stops(community):
    owner = community.user()

    def train(table, **settings):
        return owner.train(community.table(owner, table), **settings)

    assert {is_right_or_stops(train, seed) for seed in range(10)} == {True, False}


@pytest.mark.parametrize("settings", LEARNERS)
def test_own_far_row_is_refused_before_any_job(client, settings):
    with pytest.raises(InputError, match="Most values of 'a'"):
        client.train(two_groups([3.1e7]), **settings)


def test_far_target_is_refused(client):
    with pytest.raises(InputError, match="Most values of 'a'"):
        client.train(two_groups([3.1e7]), "a")


@pytest.mark.slow
@pytest.mark.parametrize("far", [1.3e7, 1.3e9])
def test_far_row_of_a_stored_table_stops_every_learner(community, far):
    owner = community.user()
    table = community.table(owner, two_groups([far]))
    for settings in [*LEARNERS, {"target": "b", "learner": "linear", "epsilon": 3}]:
        with pytest.raises(InputError, match="Most values of 'a'"):
            owner.train(table, **settings).result()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["own", "stored"])
def test_incomes_and_claims_still_train(client, request, where):
    random = np.random.default_rng(0)
    table = two_groups([0], 1000).assign(
        income=random.lognormal(10, 1.5, 1000),
        claims=random.lognormal(7, 2, 1000) * (random.uniform(size=1000) < 0.07),
        implant=2.5 * (np.arange(1000) % 100 == 0),
    )
    if where == "stored":
        community = request.getfixturevalue("community")
        client = community.user()
        table = community.table(client, table)
    for settings in LEARNERS[1:]:
        assert client.train(table, **settings).result().report.steps == settings["steps"]


def test_tight_groups_far_apart_are_no_fault(client):
    model = client.train({"x": [0.0, 0.1, 0.2, 0.3, 100.0, 100.1]}, learner="kmeans", clusters=2).result()
    assert sorted(centre["x"] for centre in centres(model)) == pytest.approx([0.15, 100.05], abs=0.01)


@pytest.mark.parametrize(
    ("learner", "protocol"),
    [("neural-gas", "plain"), ("kmeans", "plain"), pytest.param("kmeans", "secure", marks=pytest.mark.slow)],
)
def test_far_row_of_a_long_table_gets_its_own_centre(client, learner, protocol):
    settings = {"learner": learner, "clusters": 3, "same_units": True, "restarts": 2, "steps": 15}
    model = client.train(two_groups([3100.5], 20_000), protocol=protocol, **settings).result()
    assert sorted(centre["a"] for centre in centres(model)) == pytest.approx([0, 8, 3100.5], abs=0.2)
