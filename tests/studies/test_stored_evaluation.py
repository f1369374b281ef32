"""Descriptions and evaluations of other people's stored tables, through their consent."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from community import Community, approve_all, entries
from test_evaluate import FLCHAIN, reference, trained

from warifu.schemas.errors import InputError, NotPermittedError, WarifuError

ROWS = FLCHAIN.drop(columns="band").assign(ward=lambda each: np.where(each.index % 11, "general", "hospice"))
ROWS.loc[ROWS.ward == "hospice", "age"] += 15
THEIRS = ROWS[1::5].reset_index(drop=True).assign(ward=lambda each: np.where(each.index < 4, "hospice", "general"))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with closing(Community(tmp_path_factory.mktemp("evaluation") / "parties")) as community:
        rex, owner = community.user("researcher"), community.user()
        yield SimpleNamespace(community=community, rex=rex, owner=owner, table=community.table(owner, THEIRS, rex))


def request_of(owner):
    (entry,) = entries(owner, "consent")
    return owner.inbox.request(entry.id)


def test_category_that_the_model_knows_is_found_where_no_card_names_it(world):
    model = trained(ROWS[::5], "age", learner="linear")
    job = world.rex.evaluate(model, world.table, exact=True)
    assert "a test of a linear model of age" in request_of(world.owner).facts()["analysis"]
    assert "'hospice'" in " ".join(request_of(world.owner).facts().values())
    approve_all(world.owner, exact=True)
    assert job.result(60).metrics["rmse"] == pytest.approx(reference(model, THEIRS)["rmse"], rel=2e-5)


@pytest.mark.slow
def test_description_is_private_by_default(world):
    job = world.rex.describe(world.table, by="sex", columns="age,death")
    approve_all(world.owner)
    result = job.result(60).to_json()
    assert result["privacy"]["epsilon"] == pytest.approx(3)
    assert result["cells"][0]["mean"] == pytest.approx(THEIRS.age.mean(), abs=1.5)


def test_training_is_tested_on_a_stored_table_once_its_owner_consents(world):
    job = world.rex.train(ROWS[::5], "death", learner="linear", protocol="plain", test=world.table)
    with pytest.raises(TimeoutError):
        job.result(0.2)
    approve_all(world.owner)
    model = job.result(60)
    assert model.metrics["test_epsilon"] == pytest.approx(3)
    assert model.metrics["test_auc"] == pytest.approx(reference(model, THEIRS)["auc"], abs=0.07)


@pytest.mark.slow
def test_model_outlasts_a_rejected_test_and_an_unfit_table_is_refused_first(world):
    warnings = []
    job = world.rex.train(ROWS[::5], "age", learner="linear", protocol="plain", test=world.table, warn=warnings.append)
    with pytest.raises(TimeoutError):
        job.result(0.2)
    world.owner.inbox.reject(entries(world.owner, "consent")[0].id)
    assert "test_rmse" not in job.result(60).metrics
    assert "not tested" in warnings[-1]
    with pytest.raises(InputError, match="band"):
        world.rex.train(FLCHAIN[::5], "death", learner="linear", test=world.table)


@pytest.mark.slow
def test_federated_model_is_evaluated_like_any_other(tmp_path):
    with closing(Community(tmp_path / "parties", gateways=3)) as community:
        for number in (1, 2, 3):
            community.offer(
                number, "study", data=str(community.file(ROWS[number::9])), target="death", allow_exact=True
            )
        model = community.admin.federate("study", learner="linear", exact=True).result(60)
        result = community.admin.evaluate(model, THEIRS).result(60)
    assert result.metrics["auc"] == pytest.approx(reference(model, THEIRS)["auc"], abs=5e-4)


@pytest.mark.slow
def test_kept_model_is_evaluated_for_its_owner_while_its_consent_lasts(world):
    source = world.community.user()
    table = world.community.table(source, ROWS[::5], world.rex)
    job = world.rex.train(table, "death", learner="linear", keep_shared=True, exact=True)
    approve_all(source, exact=True)
    model = job.result(60)
    rows = ROWS[2::5]
    expected = reference(trained(ROWS[::5], "death", learner="linear"), rows)
    with pytest.raises(NotPermittedError, match="on your own rows it gives only its answers"):
        world.rex.evaluate(model, rows).result(60)
    job = world.rex.evaluate(model, world.community.table(source, rows, world.rex), by="age > 108", exact=True)
    approve_all(source, exact=True)
    result = job.result(60)
    assert result.metrics["auc"] == pytest.approx(expected["auc"], abs=0.002)
    assert 0 < (rows.age > 108).sum() < 5
    assert result.records()[-1]["mean_predicted"] is None
    with pytest.raises(WarifuError, match="keeps no such model"):
        world.owner.evaluate(model, rows).result(60)
    source.data.delete(table.removeprefix("warifu://"))
    with pytest.raises(WarifuError, match="keeps no such model"):
        world.rex.evaluate(model, rows).result(60)
