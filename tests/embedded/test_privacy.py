"""What each party can recover from a real job. These tests stand behind docs/security.md."""

import itertools
import logging
import struct
from collections import Counter
from logging.handlers import BufferingHandler

import numpy as np
import pytest
from parties import run_parties
from samples import dataset
from scipy.stats import chisquare

from warifu.research.leaks.recording import record_job
from warifu.schemas.rounds import Frame
from warifu.schemas.wire import unpack
from warifu.sharing import ring
from warifu.sharing.tracing.graph import Kind
from warifu.tables.encoding import encode_table

SERVERS = ["coordinator", "gateway-1", "worker-1", "worker-2", "worker-3"]
TABLE = dataset("iris").rename(columns={"target": "diagnosis_column"})
SETTINGS = {"steps": 12, "hidden": 6, "batch_size": 150, "seed": 7}
ENCODED = encode_table(TABLE, "diagnosis_column")
CHANCE = 0.45  # five and a half standard deviations of a correlation over 150 rows


@pytest.fixture(scope="module")
def logged():
    logger, handler = logging.getLogger("warifu"), BufferingHandler(10**6)
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield lambda: "\n".join(map(handler.format, handler.buffer)).encode()
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="module")
def job(logged):
    return record_job(TABLE, "diagnosis_column", **SETTINGS)


@pytest.fixture(scope="module")
def same_job_again():
    return record_job(TABLE, "diagnosis_column", **SETTINGS)


def first_batch():
    random = np.random.RandomState(SETTINGS["seed"])
    random.normal(size=4 * 6 + 6 * 3)  # the first weights
    return ENCODED.matrix[random.permutation(150)]


def correlation(guess, truth):
    return max(abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(guess.T, truth.T, strict=True))


def looks_uniform(data):
    return chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-7


def first_openings(job, party):
    frames = job.frames(party)
    return [frames[worker, "workers", "opening", 0] for worker in job.workers]


def guessed_batch(job, payloads, seeds, shape):
    """The best guess at the first batch: its opening, from the workers' payloads, less the known masks."""
    circuit = job.circuits[0]
    layout, total = circuit.rounds[0], np.zeros(circuit.rounds[0].size, np.uint8)
    for payload in payloads:
        layout.combine(total, np.frombuffer(payload[: layout.size], np.uint8), np.add)
    (opened,) = [node for node in layout.places if node.shape == (1, 1, *shape)]
    (mask,) = [node.parents[0] for node in opened.parents[0].parents if node.kind is Kind.MASK_SHARE]
    return ring.decode(layout.views(total)[opened] - circuit.masks.views(job.masks(seeds)[0])[mask])[0, 0]


def telltales():
    """Names, labels, scaling figures and rows, in each form that the product writes them."""
    words = [*TABLE.columns, *TABLE.diagnosis_column.unique()]
    figures = [value for column in ENCODED.encoding.inputs for value in (column.centre, column.spread)]
    rows = [*ENCODED.matrix[:, :4], *ring.encode(ENCODED.matrix[:, :4]), *TABLE.iloc[:, :4].to_numpy()]
    return [
        *(word.encode() for word in words),
        *(form for value in figures for form in (struct.pack(">d", value), repr(value).encode())),
        *(row.tobytes() for row in rows),
    ]


@pytest.mark.parametrize("party", SERVERS)
def test_no_name_label_or_row_is_in_a_servers_view_disk_or_log(job, logged, party):
    letters, frames = job.letters(party), job.frames(party)
    assert letters
    assert b"is done" in logged()
    view = b"".join(
        [
            *(message.pack() for message in letters),
            *(share.tobytes() for share in job.chunks(party)),
            *(plain for (_, _, topic, position), plain in frames.items() if position < 12 or topic == "signal"),
            job.disks[party],
            logged(),
        ]
    )
    assert not [telltale for telltale in telltales() if telltale in view]


def test_broker_carries_nothing_readable(job):
    traffic = b"".join(body for _, body in job.bus.letters + job.bus.rounds[:100])
    assert not [telltale for telltale in telltales() if telltale in traffic]


def test_each_share_opens_at_its_own_worker_only_and_all_of_them_are_needed(job):
    assert job.chunks("coordinator") == job.chunks("gateway-1") == []
    shares = [share for worker in job.workers for share in job.chunks(worker)]
    assert len(shares) == 3
    assert np.array_equal(np.sum(shares, axis=0), ring.encode(ENCODED.matrix))
    for group in [*itertools.combinations(shares, 1), *itertools.combinations(shares, 2)]:
        assert looks_uniform(np.sum(group, axis=0).tobytes())
        assert correlation(ring.decode(np.sum(group, axis=0)), ENCODED.matrix) < CHANCE


def test_coordinator_with_its_seeds_and_all_traffic_recovers_no_row(job):
    assert {topic for _, _, topic, _ in job.frames("coordinator")} == {"corrections", "signal"}
    frames = [unpack(Frame, body) for _, body in job.bus.rounds]
    sealed = [frame.sealed for frame in frames if (frame.topic, frame.position) == ("opening", 0)]
    assert correlation(guessed_batch(job, sealed, job.seeds(), ENCODED.matrix.shape), first_batch()) < CHANCE


def test_all_workers_but_one_recover_no_row(job):
    openings = first_openings(job, "worker-1")
    for seeds in itertools.combinations(job.seeds(), 2):
        assert correlation(guessed_batch(job, openings, seeds, ENCODED.matrix.shape), first_batch()) < CHANCE
    frames = job.frames("worker-3")
    for topic in ("opening", "corrections"):
        # Only the opened zero test is no mask's sum, and it is one word.
        assert looks_uniform(b"".join(plain for key, plain in frames.items() if key[2] == topic and len(plain) > 8))


@pytest.mark.parametrize("worker", ["worker-1", "worker-3"])
def test_control_the_coordinator_with_one_worker_does_recover_the_rows(job, worker):
    recovered = guessed_batch(job, first_openings(job, worker), job.seeds(), ENCODED.matrix.shape)
    assert np.abs(recovered - first_batch()).max() < 2.0**-16


def test_no_mask_serves_two_values(job, same_job_again):
    for circuit in set(job.circuits):
        openings = [node for layout in circuit.rounds for node in layout.places]
        uses = Counter(p.parents[0] for n in openings for p in n.parents[0].parents if p.kind is Kind.MASK_SHARE)
        assert uses == Counter(list(circuit.masks.places))
        # The one opening without a mask is the bit that says whether a guard failed.
        assert len(openings) - len(uses) == (list(circuit.outputs) == ["zero"])
    masks = [masks for run in (job, same_job_again) for masks in run.masks(run.seeds())]
    words = np.concatenate([each[: len(each) // 8 * 8].view(np.uint64) for each in masks])
    assert len(np.unique(words)) == len(words) > 100_000


def test_openings_of_constant_data_never_repeat():
    def program(engine, zeros):
        for _ in range(5):
            engine.run(lambda x: {"square": x * x}, zeros)

    run = run_parties(program, [np.zeros(1000)], [1])
    opened = np.sum([np.frombuffer(b"".join(sent), np.uint64) for sent in run.sent], axis=0)
    assert len(np.unique(opened)) == len(opened) == 10_000


def test_released_shares_are_randomised_without_the_dealer():
    # The dealer knows every share of a constant. It must not know what is released for one.
    run = run_parties(lambda engine: engine.release(0, {"known": engine.constant(np.ones(4000))}), [], [])
    assert np.array_equal(run.opened()["known"], np.ones(4000))
    for released, seed in zip(run.released, run.seeds, strict=True):
        assert looks_uniform(released[0]["known"].tobytes())
        assert not np.isin(released[0]["known"], ring.Stream(seed).words((50_000,))).any()


def test_seed_fixes_the_model_but_no_share_mask_or_key(job, same_job_again):
    assert np.abs(job.model.parameters - same_job_again.model.parameters).max() < 2e-3
    assert not set(job.seeds()) & set(same_job_again.seeds())
    for worker in job.workers:
        assert not (job.chunks(worker)[0] == same_job_again.chunks(worker)[0]).any()


def test_no_seed_or_attempt_key_is_stored_logged_or_sent(job, logged):
    secrets = [*job.seeds(), *(secret for keys in job.attempt_keys.values() for secret in keys._secrets.values())]
    places = [*job.disks.values(), logged(), *(m.pack() for party in SERVERS for m in job.letters(party))]
    assert not [s for s in secrets for place in places if s in place or s.hex().encode() in place]
