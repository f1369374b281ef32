"""Jobs resume from checkpoints, with fresh masks."""

import logging

import pytest
from samples import dataset
from servers import wait_until

from warifu.research.leaks.recording import record_job
from warifu.schemas.rounds import Frame
from warifu.schemas.wire import unpack
from warifu.sharing.runtime import resuming
from warifu.sharing.runtime.engines import DealerEngine
from warifu.sharing.tracing.graph import Side

IRIS = dataset("iris")
QUICK, ENDLESS = {"steps": 3, "hidden": 2}, {"steps": 10**6, "hidden": 2}


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(resuming, "ROUNDS_BETWEEN", 50)


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 60, "hidden": 4, "batch_size": 32, "folds": 2, "patience": 9},
        {"search": "hpso", "particles": 2, "iterations": 5, "steps": 10},
        {"learner": "linear", "steps": 80},
        {"learner": "fuzzy", "rules": 10, "steps": 20, "stop_at": 0.01},
        {"learner": "neural-gas", "clusters": 3, "steps": 80, "restarts": 2},
    ],
)
def test_job_resumes_twice_with_fresh_masks_and_ends_as_if_unbroken(
    frequent_checkpoints, plain, caplog, monkeypatch, settings
):
    caplog.set_level(logging.INFO, "warifu")
    lost, masks, execute = [], [], DealerEngine._execute

    def lose_two(send, to, body):
        if unpack(Frame, body)[1:4] == ("worker-1", "opening", 700 if "rules" in settings else 260) and len(lost) < 2:
            return lost.append(body)
        send(to, body)

    def noted(engine, circuit, inputs):
        results = execute(engine, circuit, inputs)
        masks.append(engine._memory(circuit, Side.DEALER).masks[:16].tobytes())
        return results

    monkeypatch.setattr(DealerEngine, "_execute", noted)
    broken, unbroken = record_job(IRIS, "target", lose_two, **settings).model, plain(IRIS, "target", **settings)
    resumed_at = [record.resumed_at for record in caplog.records if hasattr(record, "resumed_at")]
    assert resumed_at[0] is None
    assert 0 < resumed_at[1] <= resumed_at[2]
    assert broken.report.steps == unbroken.report.steps
    assert broken.parameters == pytest.approx(unbroken.parameters, abs=0.03)
    assert [step for step, _ in broken.report.losses] == [step for step, _ in unbroken.report.losses]
    assert len(set(masks)) == len(masks)


def checkpoints(community, worker):
    return community.services[worker]._store._database.query("SELECT * FROM checkpoints")


def test_workers_resume_from_the_last_checkpoint_that_all_have(community, frequent_checkpoints, plain):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    job = ann.train(table, "target", steps=200, hidden=4)
    wait_until(lambda: job.status().step > 30)
    community.stop("coordinator")
    wait_until(lambda: not community.services["worker-1"].figures()["attempts"])
    community.services["worker-1"]._store._database.query(
        "DELETE FROM checkpoints WHERE rowid = (SELECT max(rowid) FROM checkpoints)"
    )
    community.start("coordinator")
    assert job.result(60).predict_proba(IRIS) == pytest.approx(
        ann.train(table, "target", steps=200, hidden=4).result().predict_proba(IRIS), abs=0.01
    )
    wait_until(lambda: not checkpoints(community, "worker-1"))
    job = ann.train(table, "target", **ENDLESS)
    wait_until(lambda: len(checkpoints(community, "worker-2")) == 2)
    community.stop("worker-2")
    community.shorten_patience(0.5)
    ann.data.delete(table)
    community.start("worker-2")
    wait_until(lambda: not checkpoints(community, "worker-1") + checkpoints(community, "worker-2"))
