"""What only large jobs use: a table that is opened once, and rounds that one worker adds up for all."""

import itertools

import numpy as np
import pytest
from lost_frames import LostFrames, after
from samples import dataset
from scipy.stats import chisquare
from stored_checkpoints import CheckpointCollector

from warifu.client import connect
from warifu.learning.training import loop
from warifu.party.channel import Channel
from warifu.research.leaks.recording import record_job
from warifu.sharing import ring
from warifu.sharing.runtime.observer import CheckpointSaved, CircuitBegan, RoundOpened
from warifu.tables.encoding import encode_table
from warifu.workers import link

IRIS = dataset("iris")
TWO_CLASSES = IRIS[50:]

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_if_large")]


@pytest.fixture
def as_if_large(monkeypatch):
    """Lowers the two thresholds, so that iris counts as large."""
    monkeypatch.setattr(loop, "REUSED_CELLS", range(10**6))
    monkeypatch.setattr(link, "WORTH_A_HOP_BYTES", 2000)


def words_at_any_offset(data):
    return np.concatenate([np.frombuffer(data, ring.WORD, (len(data) - start) // 8, start) for start in range(8)])


@pytest.mark.parametrize(
    ("workers", "table", "options"),
    [
        (2, IRIS, {"hidden": 4, "batch_size": 50, "folds": 2, "patience": 3, "activation": "sigmoid"}),
        (5, IRIS, {"hidden": 4, "activation": "sigmoid"}),
        (3, IRIS, {"search": "hpso", "particles": 2, "iterations": 2, "steps": 5}),
        (3, IRIS, {"learner": "linear"}),
        (3, TWO_CLASSES, {"learner": "linear", "batch_size": 32}),
        (3, IRIS, {"learner": "linear", "task": "regression", "target": IRIS.columns[0]}),
        (3, IRIS, {"learner": "fuzzy", "rules": 6, "steps": 5}),
        (4, IRIS, {"learner": "kmeans", "clusters": 3, "restarts": 1}),
        (3, IRIS, {"learner": "neural-gas", "clusters": 3, "restarts": 1}),
    ],
)
def test_every_learner_matches_plain(workers, table, options, monkeypatch):
    monkeypatch.setattr(link, "MIN_STRETCH_BYTES", 1500)
    options = {"target": "target", "steps": 12} | options
    with connect(workers=workers) as client:
        secure = client.train(table, protocol="secure", **options).result()
        plain = client.train(table, protocol="plain", **options).result()
    assert np.abs(secure.parameters - plain.parameters).max() < 0.02


def test_table_and_parts_are_hidden_from_all_but_the_coordinator_with_a_worker():
    checkpoints = CheckpointCollector()
    job = record_job(IRIS, "target", on_event=checkpoints.on_event, rounds_between_checkpoints=10, steps=4, hidden=3)
    assert {key.topic for key in job.frames("coordinator")} == {"corrections", "signal"}
    frames = job.frames("worker-2")
    parts = {key: plain for key, plain in frames.items() if key.topic == "part"}
    assert {key for key in job.sealed_frames() if key.topic == "part"} == set(parts)
    # worker-2 adds up the first round, which opens the table.
    opened = np.frombuffer(frames["worker-2", "workers", "opening", 0], ring.WORD)

    def unmasked_by(group):
        (mask,) = job.known_masks(group)[0]
        return opened - mask.ravel()

    truth = ring.encode(encode_table(IRIS, "target").matrix)
    assert np.array_equal(unmasked_by(["coordinator", "worker-2"]), truth.ravel())
    seen_by_pairs = [unmasked_by(pair).tobytes() for pair in itertools.combinations(job.workers, 2)]
    for seen in [b"".join(parts.values()), *seen_by_pairs]:
        assert chisquare(np.bincount(np.frombuffer(seen, np.uint8), minlength=256)).pvalue > 1e-7

    assert len(checkpoints.by_worker) == 3
    masks = [job.known_masks([party])[0][0].ravel() for party in ("coordinator", *job.workers)]
    stored = words_at_any_offset(b"".join([*job.disks.values(), *checkpoints.contents()]))
    assert not np.isin(np.concatenate([opened, *masks]), stored[stored != 0]).any()


def test_resumed_job_opens_the_table_under_a_new_mask(plain):
    def zero_test_after_a_checkpoint(events):
        # Its rounds are small, so all workers broadcast them and a loss shows at once.
        is_zero_test = isinstance(events[-1], CircuitBegan) and events[-1].outline.outputs == ("zero",)
        return is_zero_test and any(isinstance(event, CheckpointSaved) for event in events)

    loss = LostFrames("worker-1", "opening", zero_test_after_a_checkpoint)
    job = record_job(
        IRIS, "target", rounds_between_checkpoints=50, **loss.hooks, steps=60, hidden=3, activation="sigmoid"
    )
    attempts = job.attempts["worker-1"]
    assert attempts[-1].keys.checkpoint
    first, second = (np.frombuffer(attempt.events_of(RoundOpened)[0].opened, ring.WORD) for attempt in attempts)
    assert len(first) == encode_table(IRIS, "target").matrix.size
    assert (first != second).all()
    assert (
        np.abs(job.model.parameters - plain(IRIS, "target", steps=60, hidden=3, activation="sigmoid").parameters).max()
        < 0.02
    )


def test_missing_worker_is_named_and_not_the_one_that_adds_up(monkeypatch, caplog):
    join_workers = Channel.join_workers

    def join_impatiently(channel):
        channel.deadline_seconds = 2
        return join_workers(channel)

    monkeypatch.setattr(Channel, "join_workers", join_impatiently)
    monkeypatch.setattr(link, "WORTH_A_HOP_BYTES", 0)
    loss = LostFrames("worker-3", "part", after(CircuitBegan, 1))
    record_job(IRIS, "target", **loss.hooks, steps=2, hidden=2)
    assert "was interrupted. worker-2 waited in vain for worker-3." in caplog.text
