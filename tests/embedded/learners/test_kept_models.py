"""Models that stay in shares."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from community import deliver_orders
from samples import dataset

from warifu.client import InputError, WarifuError
from warifu.client.jobs.releases import open_release
from warifu.local.embedded import EmbeddedCluster
from warifu.party.keys import digest
from warifu.research.leaks.recording import client_on
from warifu.schemas import control
from warifu.schemas.people import Order

IRIS = dataset("iris")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("iris", {"steps": 30, "activation": "sigmoid"}),
        ("diabetes", {"steps": 30, "learner": "linear"}),
        ("wine", {"steps": 20, "learner": "fuzzy", "rules": 6}),
        ("iris", {"steps": 10, "learner": "kmeans", "clusters": 4}),
    ],
)
def test_answers_are_those_of_the_open_model(client, plain, name, settings):
    table = dataset(name)
    kept, reference = (
        client.train(table, "target", keep_shared=True, **settings).result(),
        plain(table, "target", **settings),
    )
    assert kept.parameters is None
    if name == "diabetes":
        assert kept.predict(table) == pytest.approx(reference.predict(table), abs=0.1)
    else:
        assert (kept.predict(table) == reference.predict(table)).mean() > 0.99
    assert len(kept.predict(table[:1])) == 1


def test_only_metrics_and_answers_are_released_and_only_the_owner_can_have_the_model_deleted():
    with closing(EmbeddedCluster(2)) as cluster, client_on(cluster) as client:
        job = client.train(IRIS, "target", steps=10, activation="sigmoid", keep_shared=True, test=IRIS)
        model, released = job.result(), set()
        for status in client.jobs():
            report = client.connection.ask(
                control.ShowJob(job=status.id, with_job=True, releases_after=0), control.JobReport
            )
            for release in report.releases:
                values = open_release(cluster.admin.keyring, digest(report.job.content), release).values
                released |= {name for name in values if not name.startswith("train_")}
        assert released == {"loss", "rows", "stage", "answers"}
        with pytest.raises(InputError, match="only its predictions"):
            model.predict_proba(IRIS)
        coordinator = cluster.services["coordinator"]
        deliver_orders(coordinator, coordinator.keyring.sign(Order(action="forget", subject=job.id)))
        assert (model.predict(IRIS) == IRIS.target).mean() == pytest.approx(model.metrics["test_accuracy"], abs=0.01)
        disguised = replace(model, learner=model.learner.replace(task="regression"))
        with pytest.raises(WarifuError, match="keeps no such model"):
            disguised.decide(np.zeros((1, 4)))
        job.forget()
        with pytest.raises(WarifuError, match="keeps no such model"):
            model.predict(IRIS)


def test_row_too_far_for_shares_is_named(client):
    model = client.train(IRIS, "target", steps=10, keep_shared=True).result()
    with pytest.raises(InputError, match=r"row 2, column 'petal width \(cm\)'"):
        model.predict(IRIS[:2].assign(**{"petal width (cm)": [1, 1e6]}), extrapolate=True)
