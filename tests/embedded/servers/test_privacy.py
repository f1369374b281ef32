"""What each party can recover from a real job. These tests stand behind docs/security.md and docs/protocols.md.

They see the engine only through its observer, and the rest through the broker, the disks and each party's keys.
"""

import itertools
import logging
import struct
from contextlib import closing
from logging.handlers import BufferingHandler

import numpy as np
import pytest
from parties import run_parties
from samples import dataset
from scipy.stats import chisquare
from stored_checkpoints import CheckpointCollector, query_store, unsealed_checkpoints

from warifu.local.embedded import EmbeddedCluster
from warifu.party import contexts
from warifu.party.keys import derive
from warifu.research.leaks.broken_streams import RestartingStream, ZeroStream
from warifu.research.leaks.recording import record_job
from warifu.research.leaks.tapping import attempt_secrets, workers_secret
from warifu.schemas.control import Relay
from warifu.schemas.rounds import Decision, Signal
from warifu.schemas.wire import pack, unpack
from warifu.sharing import ring
from warifu.sharing.runtime.observer import CheckpointSaved, CircuitBegan, Decided, RoundOpened, SharesReleased
from warifu.tables.encoding import encode_table

WORKERS = ["worker-1", "worker-2", "worker-3"]
SERVERS = ["coordinator", "gateway-1", *WORKERS]
TARGET = "diagnosis_column"
TABLE = dataset("iris").rename(columns={"target": TARGET})
SETTINGS = {"steps": 12, "hidden": 6, "batch_size": 150, "seed": 7}
ENCODED = encode_table(TABLE, TARGET)
CHANCE = 0.45  # five and a half standard deviations of a correlation over 150 rows


@pytest.fixture(scope="module")
def logged():
    """A function that returns all that the services have logged."""
    handler = BufferingHandler(10**6)
    logger = logging.getLogger("warifu")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield lambda: "\n".join(map(handler.format, handler.buffer)).encode()
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="module")
def checkpoints():
    """The unsealed checkpoints of `job`."""
    return CheckpointCollector()


@pytest.fixture(scope="module")
def job(logged, checkpoints):
    return record_job(TABLE, TARGET, on_event=checkpoints.on_event, rounds_between_checkpoints=10, **SETTINGS)


@pytest.fixture(scope="module")
def same_job_again():
    return record_job(TABLE, TARGET, **SETTINGS)


def first_batch():
    random = np.random.RandomState(SETTINGS["seed"])
    random.normal(size=4 * 6 + 6 * 3)  # the first weights
    return ENCODED.matrix[random.permutation(150)]


def guessed_batch(job, group):
    """Return a group's best guess at the first batch: its opening, less the masks that they know."""
    first_circuit = job.unmasked(group)[0]
    (batch,) = [each.words for each in first_circuit if each.opened.shape == (1, 1, *ENCODED.matrix.shape)]
    return ring.decode(batch)[0, 0]


def correlation(guess, truth):
    """Return the strongest correlation of any column."""
    return max(abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(guess.T, truth.T, strict=True))


def looks_uniform(data):
    return chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-7


def telltales():
    """Return names, labels, scaling figures and rows, in each form that the product writes them."""
    words = [*TABLE.columns, *TABLE[TARGET].unique()]
    figures = [value for column in ENCODED.encoding.inputs for value in (column.centre, column.spread)]
    rows = [*ENCODED.matrix[:, :4], *ring.encode(ENCODED.matrix[:, :4]), *TABLE.iloc[:, :4].to_numpy()]
    return [
        *(word.encode() for word in words),
        *(struct.pack(">d", value) for value in figures),
        *(repr(value).encode() for value in figures),
        *(row.tobytes() for row in rows),
    ]


def seeds_and_keys(job):
    """Return every secret of the attempt, including the two that only the workers have."""
    secrets = {secret for attempts in job.attempts.values() for secret in attempt_secrets(attempts[-1].keys, WORKERS)}
    among_workers = workers_secret(job.attempts["worker-1"][-1].keys, job.frames("worker-1"))
    return [*secrets, among_workers, derive(among_workers, ("seed",))]


def found_in(places, secrets):
    """Return the secrets that some place holds, as bytes or in hexadecimal."""
    return [secret for secret in secrets if any(secret in place or secret.hex().encode() in place for place in places)]


def mask_words(job, party="coordinator"):
    """Return all that a party has of the job's masks, as words."""
    data = b"".join(mask.tobytes() for event in job.events(party, CircuitBegan) for mask in event.masks)
    return np.frombuffer(data, ring.WORD, len(data) // 8)


def assert_only_single_bits_are_opened_bare(job):
    for outline in set(job.circuits):
        bare = [opened.shape for arrays in outline.rounds for opened in arrays if opened.mask is None]
        # A decision opens its own bit beside that of the range checks.
        assert bare in ([[(1,)], [(2,)]] if outline.outputs == ("zero",) else [[]])


@pytest.mark.parametrize("party", SERVERS)
def test_no_name_label_or_row_is_in_a_servers_view_disk_or_log(job, checkpoints, logged, party):
    letters = job.letters(party)
    assert letters
    assert party != "gateway-1" or any(isinstance(message, Relay) for message in letters)
    assert b"is done" in logged()
    view = b"".join(
        [
            *(message.pack() for message in letters),
            *(share.tobytes() for share in job.chunks(party)),
            *(plain for key, plain in job.frames(party).items() if key.position < 12 or key.topic == "signal"),
            *checkpoints.by_worker.get(party, []),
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
        total = np.sum(group, axis=0)
        assert looks_uniform(total.tobytes())
        assert correlation(ring.decode(total), ENCODED.matrix) < CHANCE


def test_coordinator_with_its_seeds_and_all_traffic_recovers_no_row(job):
    assert {key.topic for key in job.frames("coordinator")} == {"corrections", "signal"}
    assert correlation(guessed_batch(job, ["coordinator"]), first_batch()) < CHANCE


def test_all_workers_but_one_recover_no_row(job):
    assert len(set(job.seeds())) == 3
    for group in itertools.combinations(WORKERS, 2):
        assert correlation(guessed_batch(job, group), first_batch()) < CHANCE
    frames = job.frames("worker-3")
    for topic in ("opening", "corrections"):
        # Only the opened zero test is no mask's sum, and it is one word.
        payloads = [plain for key, plain in frames.items() if key.topic == topic and len(plain) > 8]
        assert looks_uniform(b"".join(payloads))


@pytest.mark.parametrize("group", [("coordinator", "worker-1"), ("coordinator", "worker-3"), WORKERS])
def test_control_the_coordinator_with_one_worker_or_all_workers_do_recover_the_rows(job, group):
    assert np.abs(guessed_batch(job, group) - first_batch()).max() < 2.0**-16


def test_control_one_worker_recovers_the_rows_if_masks_are_zero():
    broken = record_job(TABLE, TARGET, stream=ZeroStream, **SETTINGS | {"steps": 1})
    assert np.abs(guessed_batch(broken, ["worker-2"]) - first_batch()).max() < 2.0**-16


def test_observer_is_told_all_that_a_worker_sends(job):
    """The other tests take the engine's word for what it opens, so that word must match the broker's traffic."""
    frames = job.frames("worker-1")
    rounds = [arrays for outline in job.circuits for arrays in outline.rounds]
    sizes = [sum(np.prod(opened.shape) * opened.dtype.itemsize for opened in arrays) for arrays in rounds]
    for worker in WORKERS:
        sent = [plain for key, plain in frames.items() if (key.sender, key.topic) == (worker, "opening")]
        assert sent == [event.sent for event in job.events(worker, RoundOpened)]
        assert list(map(len, sent)) == sizes
        assert [event.outline for event in job.events(worker, CircuitBegan)] == job.circuits
        assert [(event.step, event.final) for event in job.events(worker, SharesReleased)][-1] == (12, True)


def test_no_mask_serves_two_values(job, same_job_again):
    assert_only_single_bits_are_opened_bare(job)
    for event in job.events("coordinator", CircuitBegan):
        uses = [opened.mask for arrays in event.outline.rounds for opened in arrays if opened.mask is not None]
        assert sorted(uses) == list(range(len(event.masks)))
    words = np.concatenate([mask_words(job), mask_words(same_job_again)])
    assert len(np.unique(words)) == len(words) > 100_000


def test_control_reused_masks_are_noticed():
    words = mask_words(record_job(TABLE, TARGET, stream=RestartingStream, **SETTINGS | {"steps": 2}))
    assert len(np.unique(words)) < len(words)


def test_search_with_stopping_opens_only_one_bit_a_check():
    job = record_job(TABLE, TARGET, search="hpso", iterations=3, particles=3, steps=3, stop_at=1e-6, patience=9)
    assert_only_single_bits_are_opened_bare(job)
    signals = [unpack(Signal, plain) for key, plain in job.frames("coordinator").items() if key.topic == "signal"]
    assert [signal.bit for signal in signals if isinstance(signal, Decision)] == [False] * 3
    assert job.events("worker-1", Decided) == [Decided(False)] * 3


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
    for releases, seed in zip(run.released, run.seeds, strict=True):
        share = releases[0]["known"]
        assert looks_uniform(share.tobytes())
        assert not np.isin(share, ring.Stream(seed).words((50_000,))).any()


def test_seed_fixes_the_model_but_no_share_mask_or_key(job, same_job_again):
    assert np.abs(job.model.parameters - same_job_again.model.parameters).max() < 2e-3
    assert not set(job.seeds()) & set(same_job_again.seeds())
    for worker in job.workers:
        assert not (job.chunks(worker)[0] == same_job_again.chunks(worker)[0]).any()


def test_no_seed_or_attempt_key_is_stored_logged_or_sent(job, checkpoints, logged):
    assert sorted(checkpoints.by_worker) == WORKERS
    letters = [message.pack() for party in SERVERS for message in job.letters(party)]
    places = [*job.disks.values(), *checkpoints.contents(), logged(), *letters]
    assert not found_in(places, seeds_and_keys(job))


@pytest.mark.parametrize("worker", WORKERS)
def test_checkpoints_hold_the_saved_shares_and_no_mask(job, checkpoints, worker):
    contents = checkpoints.by_worker[worker]
    saved = [share.tobytes() for event in job.events(worker, CheckpointSaved) for share in event.shares.values()]
    assert found_in(contents, saved) == saved != []
    # The words in a checkpoint need not be aligned.
    data = b"".join(contents)
    stored = np.concatenate([np.frombuffer(data, ring.WORD, (len(data) - start) // 8, start) for start in range(8)])
    masks = [mask for party in (worker, "coordinator") for e in job.events(party, CircuitBegan) for mask in e.masks]
    assert not np.isin(stored, np.concatenate([mask.ravel() for mask in masks if mask.dtype == ring.WORD])).any()


def test_control_a_seed_planted_in_a_checkpoint_is_found_only_by_unsealing_it(job):
    seed = job.seeds()[0]
    with closing(EmbeddedCluster(2)) as cluster:
        folder = cluster.folders["worker-1"]
        content = pack({"1 parameters": {"shape": (4,), "data": seed}})
        sealed = folder.keyring.seal("worker-1", contexts.checkpoint(b"job", b"name"), content)
        query_store(
            folder.path, "INSERT INTO checkpoints (job, checkpoint, sealed) VALUES (?, ?, ?)", b"job", b"name", sealed
        )
        files = [path.read_bytes() for path in folder.path.rglob("*") if path.is_file()]
        assert found_in(files, [sealed, *seeds_and_keys(job)]) == [sealed]
        assert found_in(unsealed_checkpoints(folder), seeds_and_keys(job)) == [seed]
