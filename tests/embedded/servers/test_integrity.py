"""Forged, altered and replayed messages do nothing, and workers check jobs for themselves."""

import gc
import os
import threading
import tracemalloc
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lost_frames import LostFrames, after
from plans import planned, with_settings
from samples import dataset
from servers import wait_until

from warifu.client.connection import Connection
from warifu.client.jobs.releases import open_release
from warifu.client.transfers import upload
from warifu.local.embedded import EmbeddedCluster
from warifu.local.setup import init_cluster
from warifu.party import letters
from warifu.party.channel import Channel
from warifu.party.folders import read_folder
from warifu.party.handshake import AttemptKeys, Handshake
from warifu.party.keys import Keyring, PrivateKeys, digest, new_id
from warifu.party.service import Service
from warifu.research.leaks.recording import client_on, record_job
from warifu.research.leaks.tapping import TappedBus
from warifu.schemas import control
from warifu.schemas.errors import BadMessageError, InputError, NotPermittedError, UnreachableError, WarifuError
from warifu.schemas.jobs import JobInputs, JobRecord, ReleasePolicy
from warifu.schemas.letters import Envelope, Letter
from warifu.schemas.rounds import Frame
from warifu.schemas.wire import pack, unpack
from warifu.sharing.runtime.observer import CircuitBegan, RoundOpened

IRIS = dataset("iris")
QUICK = {"steps": 10, "hidden": 4, "activation": "sigmoid"}


@pytest.fixture
def cluster():
    with closing(EmbeddedCluster(2, TappedBus())) as cluster:
        yield cluster


@pytest.fixture
def keyrings(cluster):
    return {name: folder.keyring for name, folder in cluster.folders.items()}


def job_on(use):
    """Return a small job of the admin's on a table of two features and a target."""
    spec = planned("regression", use.rows, 2, 1, steps=2).spec()
    inputs = JobInputs(tables=(use,))
    return JobRecord(id=new_id(), submitter="admin", inputs=inputs, spec=spec, release=ReleasePolicy(), description=b"")


def flipped(data, at):
    """Return the bytes with one bit of one of them changed."""
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_sealed_bytes_open_only_for_their_sender_recipient_and_context(keyrings):
    sealed = keyrings["admin"].seal("worker-1", ("chunk", 1), b"secret")
    assert keyrings["worker-1"].unseal("admin", ("chunk", 1), sealed) == b"secret"
    assert sealed != keyrings["admin"].seal("worker-1", ("chunk", 1), b"secret")
    wrong = [
        ("worker-2", "admin", ("chunk", 1), sealed),
        ("worker-1", "coordinator", ("chunk", 1), sealed),
        ("admin", "worker-1", ("chunk", 1), sealed),
        ("worker-1", "admin", ("chunk", 2), sealed),
        ("worker-1", "stranger", ("chunk", 1), sealed),
        ("worker-1", "admin", ("chunk", 1), b""),
        *(("worker-1", "admin", ("chunk", 1), flipped(sealed, at)) for at in range(len(sealed))),
    ]
    for recipient, sender, context, data in wrong:
        with pytest.raises(BadMessageError):
            keyrings[recipient].unseal(sender, context, data)


def test_letter_with_any_byte_changed_does_not_open(keyrings):
    body = letters.seal_letter(keyrings["coordinator"], "worker-1", Letter(control.Ping())).pack()
    assert letters.open_letter(keyrings["worker-1"], Envelope.unpack(body)).message == control.Ping()
    for at in range(len(body)):
        with pytest.raises(BadMessageError):
            letters.open_letter(keyrings["worker-1"], Envelope.unpack(flipped(body, at)))


def test_replayed_request_is_not_handled_again_even_after_a_restart(tmp_path):
    init_cluster(tmp_path, 2, 1, "embedded")
    bus = TappedBus()
    handled = []
    reported = []

    class Listener(Service):
        def handle(self, request):
            handled.append(request.letter.message)
            return control.Done()

        def report(self, incident):
            reported.append(incident.reason)

    def started(kind, name):
        party = kind(read_folder(tmp_path / name), bus)
        party.start()
        return closing(party)

    with started(Listener, "coordinator") as coordinator:
        # One under fresh keys could not even be opened after the restart.
        request = letters.seal_letter(coordinator.keyring, "worker-1", Letter(control.GetStatus())).pack()
        with started(Listener, "worker-1"):
            coordinator.post("worker-1", request)
            wait_until(lambda: handled)
        with started(Listener, "worker-1"):
            coordinator.post("worker-1", request)
            coordinator.request("worker-1", control.ListJobs(), control.Done, 20)
            assert wait_until(lambda: reported) == ["A request was replayed."]
    assert handled == [control.GetStatus(), control.ListJobs()]


def test_stale_request_is_refused(tmp_path, keyrings):
    envelope = letters.seal_letter(keyrings["coordinator"], "worker-1", Letter(control.Ping()))
    with closing(letters.ReplayFilter(tmp_path)) as replay_filter, pytest.raises(WarifuError, match="clocks"):
        replay_filter.is_new(envelope.replace(sent_at=envelope.sent_at - letters.FRESH_SECONDS - 1))


@given(junk=st.lists(st.binary(max_size=200), min_size=1, max_size=5))
def test_services_set_junk_aside_and_go_on(cluster, junk):
    with client_on(cluster) as client, closing(cluster.bus.mailbox("user-x", "users", [], print)) as stranger:
        cluster.bus.set_aside.clear()
        for body in junk:
            stranger.send("gateway-1", body)
        assert all(party.answers for party in client.status())
        assert len(cluster.bus.set_aside) == len(junk)


def test_stranger_with_the_admins_name_gets_no_answer(cluster):
    other_keys = Keyring("admin", PrivateKeys.generate(), cluster.admin.keyring.membership)
    impostor = replace(cluster.admin, keyring=other_keys)
    with closing(Connection(impostor, cluster.bus)) as connection, pytest.raises(UnreachableError):
        connection.ask(control.ListJobs(), control.JobList, 0.3)
    assert cluster.bus.set_aside


def test_forged_and_replayed_rounds_change_nothing():
    earlier = record_job(IRIS, "target", **QUICK)
    old_frames = earlier.sealed_frames()

    def meddle(send, to, body):
        frame = unpack(Frame, body)
        send(to, pack(frame._replace(sealed=flipped(frame.sealed, 0))))
        send(to, pack(frame._replace(position=frame.position + 1)))
        send(to, pack(frame._replace(sender="worker-2" if frame.sender == "worker-1" else "worker-1")))
        send(to, pack(frame._replace(topic="signal" if frame.topic != "signal" else "corrections")))
        old_sealed = old_frames.get((frame.sender, to, frame.topic, frame.position))
        send(to, pack(frame._replace(sealed=old_sealed)) if old_sealed else os.urandom(40))
        send(to, body)
        send(to, body)

    attacked = record_job(IRIS, "target", meddle, **QUICK)
    assert np.abs(attacked.model.parameters - earlier.model.parameters).max() < 2e-3
    assert attacked.model.report.rounds == earlier.model.report.rounds


def test_lost_round_is_retried_with_fresh_keys_and_masks(plain):
    loss = LostFrames("worker-1", "opening", after(RoundOpened, 30))
    retried = record_job(IRIS, "target", **loss.hooks, **QUICK)
    assert len(loss.lost) == 1
    assert np.abs(retried.model.parameters - plain(IRIS, "target", **QUICK).parameters).max() < 5e-3

    begins = [message for message in retried.letters("worker-1") if isinstance(message, control.BeginAttempt)]
    first_hellos, second_hellos = {message.hellos for message in begins}
    assert not set(first_hellos) & set(second_hellos)
    first, second = (attempt.events_of(CircuitBegan)[0] for attempt in retried.attempts["worker-1"])
    assert (first.masks[0] != second.masks[0]).all()


def test_attempt_keys_need_fresh_randomness_from_everyone(keyrings):
    job = keyrings["admin"].sign(control.Ping())
    attempt = new_id()
    coordinator, first, second = (
        Handshake(keyrings[name], job, attempt) for name in ("coordinator", "worker-1", "worker-2")
    )
    hellos = [coordinator.hello, first.hello, second.hello]
    seed = first.finish(hellos).dealer_seed("worker-1")
    assert seed == coordinator.finish(hellos).dealer_seed("worker-1")
    restarted = Handshake(keyrings["worker-2"], job, attempt)
    assert first.finish([*hellos[:2], restarted.hello]).dealer_seed("worker-1") != seed
    posing = Handshake(keyrings["coordinator"], job, attempt).hello.replace(signer="worker-2")
    other_job = Handshake(keyrings["worker-2"], keyrings["admin"].sign(control.Later(seconds=1.0)), attempt).hello
    with pytest.raises(UnreachableError):
        restarted.finish(hellos)
    for last in (posing, other_job):
        with pytest.raises(NotPermittedError):
            first.finish([*hellos[:2], last])


def test_worker_verifies_a_job_itself(cluster, keyrings):
    with client_on(cluster) as client:
        use = upload(client.connection, np.zeros((5, 3)))
    job = job_on(use)
    signed = keyrings["admin"].sign(job)
    refused = [
        (NotPermittedError, signed.replace(content=with_settings(job, steps=3).pack())),
        (NotPermittedError, keyrings["coordinator"].sign(job)),
        (NotPermittedError, keyrings["coordinator"].sign(job).replace(signer="admin")),
        (NotPermittedError, keyrings["coordinator"].sign(job.replace(submitter="coordinator"))),
        (InputError, keyrings["admin"].sign(job.replace(spec=job.spec.replace(program="unknown/1")))),
        (InputError, keyrings["admin"].sign(job_on(use.replace(version=b"older")))),
        (InputError, keyrings["admin"].sign(job_on(use.replace(columns=(0, 1, 3))))),
        (InputError, keyrings["admin"].sign(with_settings(job, hidden=(4096, 4096)))),
    ]

    def prepare(job):
        request = control.PrepareAttempt(job=job, attempt=new_id())
        return cluster.services["coordinator"].request("worker-1", request, control.AttemptPrepared, 20)

    for error, bad in refused:
        with pytest.raises(error):
            prepare(bad)
    assert prepare(signed).hello.signer == "worker-1"


def test_shares_of_different_releases_are_not_added_up(cluster):
    with client_on(cluster) as client:
        job = client.train(IRIS, "target", steps=20, hidden=4)
        job.result()
        report = client.connection.ask(control.ShowJob(job=job.id, releases_after=0), control.JobReport)
        first, second, _ = report.releases
        mixed = first.replace(shares=first.shares | {"worker-2": second.shares["worker-2"]})
        with pytest.raises(BadMessageError):
            open_release(cluster.admin.keyring, digest(job.signed().content), mixed)


def test_uploaded_table_is_gone_from_every_worker_after_its_job(cluster):
    with client_on(cluster) as client:
        client.train(IRIS, "target", **QUICK).result()
    to_workers = [
        letters.open_letter(cluster.services[envelope.recipient].keyring_for(envelope), envelope).message
        for envelope in (Envelope.unpack(body) for _, body in list(cluster.bus.letters))
        if envelope.recipient.startswith("worker")
    ]
    chunks = [message for message in to_workers if isinstance(message, control.PutChunk)]
    shares = [share for chunk in chunks for share in chunk.shares.values()]
    assert len(shares) == 2

    def stored():
        return b"".join(path.read_bytes() for path in cluster.directory.glob("worker-*/shares.*"))

    wait_until(lambda: not any(share[:40] in stored() for share in shares))


def test_altered_membership_is_refused(tmp_path):
    init_cluster(tmp_path, 2, 1, "embedded")
    path = tmp_path / "worker-1" / "membership"
    path.write_bytes(path.read_bytes().replace(b"gateway-1", b"gateway-9"))
    with pytest.raises(InputError, match="signature"):
        read_folder(path.parent)


def test_nested_junk_is_refused_before_it_is_built():
    junk = pack([[{}] * 1000] * 1000)
    tracemalloc.start()
    with pytest.raises(BadMessageError):
        Envelope.unpack(junk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(junk)


def test_junk_does_not_put_off_a_deadline():
    class NoisyLine:
        def receive(self, timeout_seconds):
            return b"junk"

    channel = Channel(NoisyLine(), AttemptKeys("worker-1", b"", {"worker-2": b"secret"}), threading.Event(), 0.1)
    with pytest.raises(UnreachableError, match="worker-2"):
        channel.receive(["worker-2"], "key-part")


def test_attempts_keys_end_with_it(cluster):
    def live_keys():
        gc.collect()
        return {id(each) for each in gc.get_objects() if type(each) in (AttemptKeys, Handshake)}

    before = live_keys()
    with client_on(cluster) as client:
        client.train(IRIS, "target", **QUICK).result()
    wait_until(lambda: live_keys() <= before)
