"""Jobs resume from checkpoints, with fresh masks."""

import gc
from contextlib import closing

import pandas as pd
import pytest
from community import Community
from lost_frames import LostFrames, after
from samples import dataset
from servers import wait_until
from sklearn.metrics import r2_score
from stored_checkpoints import query_store

from warifu.research.leaks.recording import record_job
from warifu.sharing.runtime.observer import CheckpointSaved, CircuitBegan, Observer

pytestmark = pytest.mark.slow

IRIS = dataset("iris")
ENDLESS = {"steps": 10**6, "hidden": 2}
FEW_ROUNDS = 50


class FrequentCheckpoints(Observer):
    rounds_between_checkpoints = FEW_ROUNDS


@pytest.fixture
def community(tmp_path):
    with closing(Community(tmp_path / "community", observe=lambda keys: FrequentCheckpoints())) as community:
        yield community


def count_checkpoints(community, worker):
    return len(query_store(community.directory / worker, "SELECT 1 FROM checkpoints"))


def reported_steps(model):
    return [step for step, _ in model.report.losses]


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 60, "hidden": 4, "batch_size": 32, "folds": 2, "patience": 9, "activation": "sigmoid"},
        {"search": "hpso", "particles": 2, "iterations": 5, "steps": 10},
        {"learner": "linear", "steps": 80},
        {"learner": "fuzzy", "rules": 10, "steps": 20, "stop_at": 0.01},
        {"learner": "neural-gas", "clusters": 3, "steps": 80, "restarts": 2},
    ],
)
def test_job_resumes_twice_with_fresh_masks_and_ends_as_if_unbroken(plain, settings):
    losses = LostFrames("worker-1", "opening", after(CheckpointSaved, 2), after(CheckpointSaved, 3))
    job = record_job(IRIS, "target", rounds_between_checkpoints=FEW_ROUNDS, **losses.hooks, **settings)

    first, *resumed = attempts = job.attempts["coordinator"]
    assert len(losses.lost) == 2
    assert first.keys.checkpoint is None
    assert [attempt.keys.checkpoint.circuits for attempt in resumed] == [saved.circuits for saved in losses.triggers]
    # It skipped what came before the checkpoint, so it did not save that point again.
    for attempt, start in zip(job.attempts["worker-1"][1:], losses.triggers, strict=True):
        assert all(saved.circuits > start.circuits for saved in attempt.events_of(CheckpointSaved))

    unbroken = plain(IRIS, "target", **settings)
    assert job.model.report.steps == unbroken.report.steps
    assert job.model.parameters == pytest.approx(unbroken.parameters, abs=0.03)
    assert reported_steps(job.model) == reported_steps(unbroken)

    circuits = [event for attempt in attempts for event in attempt.events_of(CircuitBegan) if event.masks]
    masks = [event.masks[0].tobytes()[:16] for event in circuits]
    assert len(set(masks)) == len(masks)


@pytest.mark.parametrize("settings", [{"folds": 2, "patience": 9}, {"epsilon": 100}])
def test_trees_resume_twice_and_make_their_table_again(plain, settings):
    table = dataset("diabetes")[["bmi", "s5", "bp", "target"]]
    settings = settings | {"learner": "trees", "trees": 40 if "epsilon" in settings else 6, "depth": 2}
    losses = LostFrames("worker-1", "opening", after(CheckpointSaved, 1), after(CheckpointSaved, 2))
    job = record_job(table, "target", rounds_between_checkpoints=FEW_ROUNDS, **losses.hooks, **settings)
    assert [bool(attempt.keys.checkpoint) for attempt in job.attempts["coordinator"]] == [False, True, True]
    unbroken = plain(table, "target", **settings)
    assert job.model.report.steps == unbroken.report.steps
    assert job.model.metrics["train_r2"] == pytest.approx(r2_score(table.target, job.model.predict(table)), abs=0.05)
    if "folds" in settings:
        assert job.model.metrics == pytest.approx(unbroken.metrics, rel=0.02, abs=0.01)


@pytest.mark.slow
def test_relu_network_resumes_with_its_optimiser_and_its_reach(plain):
    table = dataset("diabetes")
    settings = {"steps": 40, "hidden": 4}
    losses = LostFrames("worker-1", "opening", after(CheckpointSaved, 4))
    job = record_job(table, "target", rounds_between_checkpoints=FEW_ROUNDS, **losses.hooks, **settings)
    _, resumed = job.attempts["coordinator"]
    assert resumed.keys.checkpoint
    unbroken = plain(table, "target", **settings)
    assert job.model.metrics["train_r2"] == pytest.approx(unbroken.metrics["train_r2"], abs=0.02)
    assert job.model.arrays["reach"] == unbroken.arrays["reach"]


def test_checkpoint_holds_no_earlier_step():
    gc.disable()
    try:
        job = record_job(IRIS, "target", rounds_between_checkpoints=300, steps=40, hidden=2, activation="sigmoid")
    finally:
        gc.enable()
    for worker in job.workers:
        (saved,) = job.events(worker, CheckpointSaved)
        assert len(saved.shares) == 4  # parameters, velocity, loss and the faults so far


def test_workers_resume_from_the_last_checkpoint_that_all_have(community):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    job = ann.train(table, "target", steps=200, hidden=4, activation="sigmoid")
    wait_until(lambda: job.status().step > 30)
    community.stop("coordinator")
    wait_until(lambda: not community.services["worker-1"].metrics()["attempts"])
    query_store(
        community.directory / "worker-1", "DELETE FROM checkpoints WHERE rowid = (SELECT max(rowid) FROM checkpoints)"
    )
    community.start("coordinator")
    resumed = job.result(60)
    unbroken = ann.train(table, "target", steps=200, hidden=4, activation="sigmoid").result()
    assert resumed.predict_proba(IRIS) == pytest.approx(unbroken.predict_proba(IRIS), abs=0.01)
    wait_until(lambda: count_checkpoints(community, "worker-1") == 0)


def test_checkpoints_are_deleted_with_their_table_even_at_a_worker_that_was_away(community):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS)
    ann.train(table, "target", **ENDLESS)
    wait_until(lambda: count_checkpoints(community, "worker-2") == 2)
    community.stop("worker-2")
    community.shorten_patience(0.5)
    ann.data.delete(table)
    community.start("worker-2")
    wait_until(lambda: count_checkpoints(community, "worker-1") == count_checkpoints(community, "worker-2") == 0)


@pytest.mark.parametrize("settings", [{"learner": "linear"}, {"steps": 60, "activation": "sigmoid", "folds": 2}])
def test_filtered_job_resumes_on_the_same_cohort(plain, settings):
    tables = [IRIS[::2], IRIS[1::2]]
    settings = {"where": f"`{IRIS.columns[1]}` > 2.9", **settings}
    losses = LostFrames("worker-1", "opening", after(CheckpointSaved, 2))
    job = record_job(tables, "target", rounds_between_checkpoints=FEW_ROUNDS, **losses.hooks, **settings)
    _, resumed = job.attempts["coordinator"]
    assert resumed.keys.checkpoint
    assert job.model.parameters == pytest.approx(plain(tables, "target", **settings).parameters, abs=0.03)


def test_study_resumes_after_the_analyses_that_it_has_done(community):
    ann = community.user(name="ann")
    table = community.table(ann, IRIS.set_axis(["a", "b", "c", "d", "kind"], axis=1))
    analyses = [{"kind": "glm", "formula": "a ~ b"}, {"kind": "describe", "columns": "c"}] * 4
    plan = {"tables": table, "where": "d > 0.2", "analysis": analyses}
    job = ann.study(plan)
    wait_until(lambda: count_checkpoints(community, "worker-1") and count_checkpoints(community, "worker-2"))
    community.stop("worker-1")
    community.start("worker-1")
    resumed, unbroken = job.result(120), ann.study(plan).result(120)
    assert resumed.rounds < unbroken.rounds
    for one, other in zip(resumed, unbroken, strict=True):
        pd.testing.assert_frame_equal(one.to_pandas(), other.to_pandas(), rtol=1e-3, atol=1e-4)
