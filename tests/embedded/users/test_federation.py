"""Federated jobs on the real services: their results, their privacy, and how they cope with faults."""

import importlib
import logging
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import trainers
from community import Community, logged_refusal
from samples import dataset
from servers import wait_until
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trainers import Mover

from warifu.client import InputError, Model, NotPermittedError, WarifuError
from warifu.csp_gateway.offers import Offers
from warifu.learning.federated.arrays import update_words
from warifu.learning.federated.suggestions import FIRST_WEIGHTS
from warifu.research.leaks.tapping import readable_messages
from warifu.schemas import federation
from warifu.schemas.control import Done


@pytest.fixture
def four(tmp_path):
    """A community with four gateways."""
    with closing(Community(tmp_path / "four", workers=3, gateways=4)) as community:
        yield community


def offer(community, *factories, **fields):
    """Have the first gateways offer "task", each with one of the trainers in trainers.py."""
    for number, factory in enumerate(factories, 1):
        community.offer(number, "task", client=f"trainers:{factory}", **fields, allow_exact=True)


def mean_move(*numbers, size=8):
    """Return the mean of these trainers' moves. Each has rows in proportion to its number."""
    return np.average([Mover(number, size).move() for number in numbers], axis=0, weights=numbers)


def layout(arrays):
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def messages_opened_by(community, server, kind):
    """Return the messages of one kind on the bus that a server can open."""
    opened = readable_messages(community.services[server].keyring_for, community.bus)
    return [message for message in opened if isinstance(message, kind)]


def restart(community, party):
    """Stop a server and start it again. The models outlive the coordinator, as they do in Redis."""
    store = community.coordinator._models
    store.close = lambda: None
    community.stop(party)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warifu.coordinator.service.MemoryStore", lambda: store)
        community.start(party)


def count_tagged_uses(community):
    """Return how many uses the gateways have on record under a tag that a client made."""
    gateways = [service for name, service in community.services.items() if name.startswith("gateway")]
    tags = [tag for gateway in gateways for tag in gateway._accesses._database.column("SELECT tag FROM accesses")]
    return len([tag for tag in tags if len(tag) == 32])


def test_secure_fedavg_is_the_weighted_mean_and_keeps_shapes_and_types(four, caplog):
    caplog.set_level(logging.DEBUG, "warifu")
    offer(four, "large1", "large2", "large3", "large4")
    job = four.admin.federate("task", exact=True, strategy="fedavg", fraction=1, merges=2)
    model = job.result()
    assert np.abs(job.fetch(1).arrays["weights"] - mean_move(1, 2, 3, 4, size=trainers.SIZE)).max() < 1e-6
    assert layout(model.arrays) == layout(Mover(1, trainers.SIZE).parameters())
    assert model.arrays["count"] == 2**60 + 2000
    assert model.arrays["flags"].tolist() == [True, False]
    assert model.arrays["variance"] == pytest.approx([0, 500], abs=1e-4)
    assert job.history == {
        version: pytest.approx({"held_out_accuracy": 0.4, "held_out_rows": 10}) for version in range(3)
    }
    assert [each.ages for each in job.versions().versions[1:]] == [dict.fromkeys(job.plan.gateways, 0)] * 2
    moves = [Mover(number, trainers.SIZE).move().ravel()[:4] for number in range(1, 5)]
    telltales = [form.tobytes() for move in moves for form in (move, update_words(move))]
    for name in ("coordinator", "worker-1", "worker-3"):
        opened = readable_messages(four.services[name].keyring_for, four.bus)
        assert any(isinstance(message, federation.PutShare) for message in opened) == name.startswith("worker")
        view = b"".join([*(message.pack() for message in opened), four.disk(name), caplog.text.encode()])
        assert not [telltale for telltale in telltales if telltale in view]


@pytest.mark.parametrize(
    ("name", "settings", "metric", "floor"),
    [("wine", {}, "held_out_accuracy", 0.9), ("diabetes", {"hidden": (4,)}, "held_out_rmse", 45)],
)
@pytest.mark.slow
def test_tables_agree_on_columns_and_give_an_ordinary_model(four, tmp_path, name, settings, metric, floor):
    table = dataset(name).sort_values("target")
    for number, rows in enumerate(np.array_split(np.arange(len(table)), 3), 1):
        part = table.iloc[rows, np.roll(range(table.shape[1]), number)]
        four.offer(number, "task", data=str(four.file(part)), target="target", allow_exact=True)
    job = four.admin.federate("task", exact=True, merges=30, **settings)
    job.result().save(tmp_path / "model")
    predicted = Model.load(tmp_path / "model").predict(table)
    assert np.corrcoef(predicted, table.target)[0, 1] > (0.95 if name == "wine" else 0.6)
    assert floor < job.result().metrics[metric] < 1.7 * floor
    assert len(job.history) > 20
    with pytest.raises(InputError, match="Versions 11 to 30"):
        job.fetch(10)
    four.offer(4, "task", data=str(four.file(table.iloc[:, 1:])), target="target", allow_exact=True)
    with pytest.raises(InputError, match=f"gateway-4 has no column '{table.columns[0]}'"):
        four.admin.federate("task", exact=True)


def test_operator_decides_who_may_train_and_on_what_terms(four):
    rex = four.user("researcher", "rex")
    student = four.user("student")
    offer(four, "small1", "small2", "small3")
    with pytest.raises(InputError, match="No gateway offers task to rex"):
        rex.federate("task", exact=True)
    with pytest.raises(NotPermittedError, match="student"):
        student.federate("task", exact=True)
    with pytest.raises(NotPermittedError, match=r"plain.updates"):
        four.admin.federate("task", exact=True, strategy="co-op")
    # A job that skips the client's own checks is refused by the gateways.
    genuine = four.admin.federate("task", exact=True, merges=1)
    job = federation.Federation.unpack(genuine.signed().content)
    co_op = job.plan.replace(strategy="co-op", per_merge=1)
    for user, forged, reason in [
        (rex, job.replace(id="1" * 16, submitter="rex"), "not offered to rex"),
        (four.admin, job.replace(id="2" * 16, plan=co_op), "not allowed"),
    ]:
        user.connection.ask(federation.SubmitFederation(job=user.connection.keyring.sign(forged)), Done)
        with pytest.raises(WarifuError, match=reason):
            user.job(forged.id).result(60)
    with pytest.raises(InputError, match="has no job"):
        rex.connection.ask(federation.GetModel(job=job.id, version=0, piece=0), federation.ModelPiece)
    offer(four, "small1", "small2", "small3", users=("rex",), plain_updates=True)
    assert rex.federate("task", exact=True, strategy="co-op", merges=5).result(60).arrays["count"] > 2**60
    endless = rex.federate("task", exact=True, merges=10**5)
    wait_until(lambda: endless.status().step)
    Offers(four.services["gateway-2"].folder).withdraw("task")
    with pytest.raises(WarifuError, match="gateway-2: The task task is not offered"):
        endless.result(60)


def test_score_that_fewer_than_three_gateways_have_is_not_opened(four):
    offer(four, "small1", "small2", "unscored")
    job = four.admin.federate("task", exact=True, merges=1)
    assert job.result(60).metrics == {}
    assert job.history == {0: {}, 1: {}}


def test_models_that_differ_are_refused_by_gateway_and_array(four):
    offer(four, "small1", "small2", "large3")
    with pytest.raises(
        InputError, match=r"gateway-3 has another model than gateway-1: 'weights' is float64\[2, 300000\]"
    ):
        four.admin.federate("task", exact=True)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        ("nan", "'weights' holds NaN"),
        ("infinity", "'single' holds NaN or infinity"),
        ("shape", r"'weights' is float64\[4, 2\]"),
        ("dtype", "'count' is float64"),
        ("missing", "is missing"),
        ("nothing", "dict of named"),
        ("far", "beyond ±128"),
        ("rows", "no rows"),
        ("crash", "failed with ValueError"),
    ],
)
def test_bad_update_is_stopped_before_sharing_and_the_last_good_model_stays(four, spoil, reason, caplog):
    offer(four, "small1", "small2", spoil)
    job = four.admin.federate("task", exact=True, merges=5)
    with pytest.raises(WarifuError, match=f"gateway-3: .*{reason}.*the last good one") as caught:
        job.result(60)
    good = job.fetch()
    assert good.arrays["weights"] == pytest.approx(good.report.steps * mean_move(1, 2, 3), abs=1e-6)
    updates = [share.update for share in messages_opened_by(four, "worker-1", federation.PutShare)]
    assert {update.version for update in updates if update.gateway == "gateway-3"} == set(range(good.report.steps))
    assert logged_refusal(four.admin, "", "gateway-3").subject == f"job {job.id}"
    assert "4711" not in f"{caught.value} {caplog.text}"


def test_job_goes_on_without_a_gateway_whose_updates_are_bad(four):
    offer(four, "small1", "small2", "nan", "small4")
    job = four.admin.federate("task", exact=True, per_merge=3, merges=12)
    notes = []
    model = job.result(60, lambda progress: notes.append(progress.note))
    assert np.isfinite(model.arrays["weights"]).all()
    assert [note for note in notes if note.startswith("gateway-3: 'weights' holds NaN")]


def test_slow_gateway_contributes_at_the_deadline(four):
    offer(four, "small1", "small2", "slow")
    assert (
        four.admin.federate("task", exact=True, merges=3, epochs=1000, deadline=0.2, warn=print).result(60).report.steps
        == 3
    )
    uploads = [message.update for message in messages_opened_by(four, "coordinator", federation.Uploaded)]
    assert all(0 < each.steps < 10 < each.full_steps for each in uploads if each.gateway == "gateway-3")


@pytest.mark.parametrize("party", ["coordinator", "worker-2", "gateway-2"])
@pytest.mark.slow
def test_no_update_is_lost_or_counted_twice_across_a_restart(four, party):
    offer(four, "small1", "small2", "small3")
    job = four.admin.federate("task", exact=True, merges=60)
    wait_until(lambda: job.status().step > 2)
    restart(four, party)
    model = job.result(120)
    assert model.arrays["count"] == 2**60 + 60 * 1000
    assert model.arrays["weights"] == pytest.approx(np.mean(range(49, 61)) * mean_move(1, 2, 3), abs=1e-4)


@pytest.mark.slow
def test_mean_of_the_last_versions_holds_those_from_before_a_restart(four):
    offer(four, "small1", "small2", "small3")
    job = four.admin.federate("task", exact=True, merges=90)
    wait_until(lambda: job.status().step > 74, 60)
    restart(four, "coordinator")
    assert job.result(120).arrays["weights"] == pytest.approx(np.mean(range(73, 91)) * mean_move(1, 2, 3), abs=1e-4)


def offer_patients(community, cuts=(900, 1300)):
    """Have three gateways offer the young, the middle-aged and the old. Return all their rows."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": np.sort(random.normal(60, 10, 1500)), "dose": random.normal(5, 2, 1500)})
    table["died"] = (random.logistic(size=1500) < 0.1 * table.age - 0.3 * table.dose - 5).astype(int)
    for number, part in enumerate([table[: cuts[0]], table[cuts[0] : cuts[1]], table[cuts[1] :]], 1):
        community.offer(number, "task", data=str(community.file(part)), target="died", allow_exact=True)
    return table


@pytest.mark.parametrize("restarted", [None, pytest.param("coordinator", marks=pytest.mark.slow)])
def test_linear_model_is_the_fit_on_all_pooled_rows(four, restarted):
    table = offer_patients(four)
    job = four.admin.federate("task", exact=True, learner="linear")
    if restarted:
        wait_until(lambda: job.status().step > 2)
        restart(four, restarted)
    model = job.result(120)
    x = table[["age", "dose"]]
    pooled = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(x, table.died)
    assert model.predict_proba(table) == pytest.approx(pooled.predict_proba(x), abs=2e-3)
    assert (model.report.rows, model.metrics["train_rows"]) == (1500, 1500)
    assert model.metrics["train_log_loss"] == pytest.approx(log_loss(table.died, pooled.predict_proba(x)), abs=1e-3)
    assert job.fetch().report.steps == model.report.steps < 60


def test_submitter_is_told_when_a_linear_fit_is_weighted(four):
    offer_patients(four, cuts=(1230, 1365))
    warnings = []
    four.admin.federate("task", exact=True, learner="linear", warn=warnings.append).result(60)
    assert any(warning.startswith("gateway-1 will count as 80% of the rows") for warning in warnings)


def test_linear_fit_that_has_not_converged_is_an_error(four):
    offer_patients(four)
    job = four.admin.federate("task", exact=True, learner="linear", merges=2)
    with pytest.raises(WarifuError, match=r"not converged in 2 merges\. Raise `merges`"):
        job.result(60)
    with pytest.raises(InputError, match="has not converged"):
        job.fetch()
    assert job.fetch(2).report.steps == 2


@pytest.mark.slow
def test_suggestions_are_learned_from_the_gateways_own_records(four):
    with pytest.raises(InputError, match="No gateway offers"):
        four.admin.federate("suggest", warn=print)
    users = [four.user() for _ in range(3)]
    for user in users:
        for name in "abc":
            user.data.add(four.file(name.encode()), f"{user.name}/{name}")
    # A client reports a use without waiting, so these records may still be on their way.
    wait_until(lambda: count_tagged_uses(four) >= 9)
    assert count_tagged_uses(four) == 9
    # These users go round their three items, so the last one used is the least likely next.
    for number, user in enumerate(users, 1):
        for name in "abc" * 15:
            four.services[f"gateway-{number}"]._accesses.add(user.name, name)
    user = users[-1]
    gateway_disks = b"".join(four.disk(f"gateway-{number}") for number in range(1, 5))
    assert f"{user.name}/a".encode() not in gateway_disks
    assert user.data.suggest()[0].path == f"{user.name}/c"
    model = four.admin.federate("suggest", warn=print).result(60)
    assert model.arrays["weights"][-1] < FIRST_WEIGHTS[-1]
    assert model.metrics["held_out_accuracy"] > 0.9
    assert user.data.suggest()[-1].path == f"{user.name}/c"


@pytest.mark.slow
def test_pytorch_module_keeps_its_buffers_shapes_and_types(four, repository):
    pytest.importorskip("torch")
    for number, factory in enumerate(["first", "second", "third"], 1):
        four.offer(
            number, "task", client=f"digits_cnn:{factory}", directory=str(repository / "examples"), allow_exact=True
        )
    model = four.admin.federate("task", exact=True, merges=4).result()
    first = importlib.import_module("digits_cnn").first().parameters()
    assert layout(model.arrays) == layout(first)
    assert model.arrays["1.num_batches_tracked"] > 10
    assert model.metrics["held_out_accuracy"] > 0.9
