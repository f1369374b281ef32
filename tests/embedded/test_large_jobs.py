"""What only large jobs use: the compiled product, a table opened once, and rounds that one worker adds up."""

import gc
import itertools
import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parties import compute
from samples import dataset
from scipy.stats import chisquare

from warifu.client import connect
from warifu.learning.training import loop
from warifu.party.channel import Channel
from warifu.research.leaks.recording import record_job
from warifu.schemas.rounds import Frame
from warifu.schemas.wire import unpack
from warifu.sharing import ops, products, ring
from warifu.sharing.runtime import resuming
from warifu.tables.encoding import encode_table
from warifu.workers import link
from warifu.workers.checkpoints import Checkpoints

IRIS = dataset("iris")
TWO_CLASSES = IRIS[50:]


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(loop, "REUSED_CELLS", range(10**6))
    monkeypatch.setattr(link, "WORTH_A_HOP_BYTES", 2000)


@settings(max_examples=150)
@given(
    sizes=st.tuples(*[st.integers(1, 21)] * 3),
    stacks=st.sampled_from([((), ()), ((1, 1), (1, 1)), ((3, 1), (3, 2)), ((2,), (3, 1)), ((), (2,))]),
    layouts=st.tuples(*[st.sampled_from(["plain", "transposed", "spaced", "repeated", "ones"])] * 2),
)
def test_compiled_product_is_numpys(sizes, stacks, layouts):
    def words(shape, layout):
        whole = np.random.default_rng(sizes).integers(2**64, size=(*shape[:-1], 2 * shape[-1]), dtype=np.uint64)
        plain = whole[..., : shape[-1]]
        return {
            "plain": plain,
            "transposed": np.ascontiguousarray(plain.mT).mT,
            "spaced": whole[..., ::-2],
            "repeated": np.broadcast_to(whole[..., :1], shape),
            "ones": np.full(shape, 2**64 - 1, np.uint64),
        }[layout]

    left, right = words((*stacks[0], *sizes[:2]), layouts[0]), words((*stacks[1], *sizes[1:]), layouts[1])
    assert np.array_equal(products._by_tiles(left, right), left @ right)


def test_compiled_product_refuses_what_would_overrun_its_memory():
    for right in (np.ones((99, 100), np.uint64), np.ones((100, 100), np.uint32)):
        with pytest.raises(ValueError, match="fit each other"):
            products.matmul(np.ones((100, 100), np.uint64), right)


@pytest.mark.parametrize("inner", [512, 700])
def test_long_product_at_the_edge_of_its_bounds(inner):
    left, right = np.full((2, 1, 3, inner), 1024.0), np.random.default_rng(0).choice([-1024.0, 1024], (2, inner, 2))
    left[..., 100:] /= 1024  # the total must stay within what a circuit may hand on
    value, _ = compute(lambda a, b: a @ b, left, right, bound=1024)
    assert np.abs(value - left @ right).max() < 1e-3


@pytest.mark.parametrize(
    ("workers", "table", "options"),
    [
        (2, IRIS, {"hidden": 4, "batch_size": 50, "folds": 2, "patience": 3}),
        (5, IRIS, {"hidden": 4}),
        (3, IRIS, {"search": "hpso", "particles": 2, "iterations": 2, "steps": 5}),
        (3, IRIS, {"learner": "linear"}),
        (3, TWO_CLASSES, {"learner": "linear", "batch_size": 32}),
        (3, IRIS, {"learner": "linear", "task": "regression", "target": IRIS.columns[0]}),
        (3, IRIS, {"learner": "fuzzy", "rules": 6, "steps": 5}),
        (4, IRIS, {"learner": "kmeans", "clusters": 3, "restarts": 1}),
        (3, IRIS, {"learner": "neural-gas", "clusters": 3, "restarts": 1}),
    ],
)
def test_every_learner_matches_plain(as_if_large, workers, table, options):
    options = {"target": "target", "steps": 12} | options
    with connect(workers=workers) as client:
        secure, plain = (client.train(table, protocol=each, **options).result() for each in ("secure", "plain"))
    assert np.abs(secure.parameters - plain.parameters).max() < 0.02


def test_table_and_parts_are_hidden_from_all_but_the_coordinator_with_a_worker(as_if_large):
    job = record_job(IRIS, "target", steps=4, hidden=3)
    truth, frames = ring.encode(encode_table(IRIS, "target").matrix), job.frames("worker-2")
    assert {topic for _, _, topic, _ in job.frames("coordinator")} == {"corrections", "signal"}
    assert {key for key in job.sealed_frames() if key[2] == "part"} == {key for key in frames if key[2] == "part"}
    opened = np.frombuffer(frames["worker-2", "workers", "opening", 0], ring.WORD)

    def unmasked(seeds):
        return opened - job.masks(seeds)[0].view(ring.WORD)

    assert np.array_equal(unmasked(job.seeds()), truth.reshape(-1))
    parts = b"".join(plain for key, plain in frames.items() if key[2] == "part")
    for seen in [parts, *(unmasked(seeds).tobytes() for seeds in itertools.combinations(job.seeds(), 2))]:
        assert chisquare(np.bincount(np.frombuffer(seen, np.uint8), minlength=256)).pvalue > 1e-7
    assert not np.isin(
        np.concatenate([np.frombuffer(disk[: len(disk) // 8 * 8], ring.WORD) for disk in job.disks.values()]), opened
    ).any()


def test_resumed_job_opens_the_table_under_a_new_mask(as_if_large, plain, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "warifu")
    monkeypatch.setattr(resuming, "ROUNDS_BETWEEN", 50)
    lost, openings, opening = [], [], link.ChannelLink.open

    def lose_one(send, to, body):
        if unpack(Frame, body)[1:4] == ("worker-1", "opening", 150) and not lost:
            return lost.append(body)
        send(to, body)

    def noted(own, total, add):
        opening(own, total, add)
        if own._rounds == 1:
            openings.append(bytes(total))

    monkeypatch.setattr(link.ChannelLink, "open", noted)
    broken = record_job(IRIS, "target", lose_one, steps=60, hidden=3).model
    assert any(getattr(record, "resumed_at", None) for record in caplog.records)
    first, second = (np.frombuffer(each, ring.WORD) for each in set(openings))
    assert (first != second).all()
    assert np.abs(broken.parameters - plain(IRIS, "target", steps=60, hidden=3).parameters).max() < 0.02


def test_checkpoint_holds_no_earlier_step(client, monkeypatch):
    saved = []
    monkeypatch.setattr(resuming, "ROUNDS_BETWEEN", 300)
    monkeypatch.setattr(Checkpoints, "save", lambda *arguments: saved.append(len(arguments[-1].results)))
    gc.disable()
    try:
        client.train(IRIS, "target", steps=40, hidden=2).result()
    finally:
        gc.enable()
    assert saved == [3] * 3  # parameters, velocity and loss, at each worker


def test_large_rounds_over_rabbitmq(profile, plain):
    random = np.random.default_rng(0)
    table = {f"x{index}": random.normal(size=300) for index in range(600)}
    table["y"] = (table["x0"] > 0).astype(int)
    with connect(profile) as client:
        secure = client.train(table, "y", hidden=128, steps=6).result()
    assert np.abs(secure.parameters - plain(table, "y", hidden=128, steps=6).parameters).max() < 0.01


@pytest.mark.parametrize("factor", [3e-6, 1.1e-5, 6.4e-5, 0.0032, 0.1])
def test_weight_decay_is_within_a_percent_however_small(factor):
    value, _ = compute(lambda x: ops.times_roughly(x, np.array([factor])), np.full(5, 60_000.0), bound=2**16)
    assert value == pytest.approx(60_000 * factor, rel=0.01)


def test_missing_worker_is_named_and_not_the_one_that_adds_up(as_if_large, monkeypatch, caplog):
    monkeypatch.setattr(link, "WORTH_A_HOP_BYTES", 0)
    lost = []

    def lose_one(send, to, body):
        if unpack(Frame, body)[1:3] == ("worker-3", "part") and not lost:
            return lost.append(body)
        send(to, body)

    joining = Channel.join_workers

    def impatient(channel):
        channel.deadline_seconds = 2
        return joining(channel)

    monkeypatch.setattr(Channel, "join_workers", impatient)
    record_job(IRIS, "target", lose_one, steps=2, hidden=2)
    assert "was interrupted. worker-2 waited in vain for worker-3." in caplog.text
