"""What the broker has carried stays closed to whoever later steals every party's folder."""

from contextlib import closing

import pytest
from community import Community, approve_all
from gateway_offers import offer_small_movers
from samples import dataset

from warifu.party import fresh_keys
from warifu.party.folders import read_folder
from warifu.party.letters import seal_letter
from warifu.research.leaks.tapping import readable_messages
from warifu.schemas import control
from warifu.schemas.errors import BadMessageError
from warifu.schemas.letters import Envelope, Letter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WITHOUT_DATA = {"greeting", "started", "sign-in", "signed-in", "enrol", "welcome", "abandon-attempt", "end-federation"}


@pytest.fixture
def community(tmp_path):
    with closing(Community(tmp_path, gateways=3)) as community:
        yield community


def test_stolen_folders_open_no_table_file_job_or_result(community, tmp_path):
    offer_small_movers(tmp_path)
    ann, rex = community.user(name="ann"), community.user("researcher", "rex")
    table = community.table(ann, dataset("iris"), rex)
    ann.data.add(community.file(b"minutes"), "ann/minutes")
    job = rex.train(table, "target", learner="linear")
    approve_all(ann)
    job.result()
    community.admin.federate("task", merges=2, exact=True).result()
    assert community.read(ann, table.removeprefix("warifu://"))
    assert community.read(ann, "ann/minutes") == b"minutes"

    def tags(keyring_for):
        return {message.tag for message in readable_messages(keyring_for, community.bus)}

    assert {"put-chunk", "put-share"} <= tags(community.services["worker-1"].keyring_for)
    assert {"chunk", "job-report"} <= tags(ann.connection.rpc.keyring_for) | tags(rex.connection.rpc.keyring_for)
    for name in [*community.servers, "admin", "ann", "rex"]:
        stolen = read_folder(tmp_path / name).keyring
        if name in community.servers:
            for user in (ann, rex):
                stolen.admit(user.connection.keyring.member(user.name))
        assert tags(lambda _, stolen=stolen: stolen) <= WITHOUT_DATA


def test_restarted_servers_are_reached_under_their_new_keys(community):
    ann = community.user(name="ann")
    for name in community.servers:
        community.stop(name)
        community.start(name)
        assert community.read(ann, community.table(ann, dataset("iris")).removeprefix("warifu://"))
    assert not [event for event in community.admin.log() if event.refusal and "gateway" not in event.witness]


def test_key_opens_letters_for_one_more_turn_and_its_peer_then_learns_the_new_one(community):
    coordinator, worker = community.coordinator, community.services["worker-1"]
    coordinator.request("worker-1", control.Ping(), control.Pong, 20)
    envelope = coordinator.sealed_freshly("worker-1", Letter(control.Ping()), coordinator.fresh_keys.of("worker-1"))

    def replace_key():
        worker.fresh_keys._own[-1].made_at -= 2 * fresh_keys.REPLACE_SECONDS
        return worker.fresh_keys.own()

    replace_key()
    assert worker.keyring_for(envelope)
    latest = replace_key()
    with pytest.raises(fresh_keys.LapsedKeyError):
        worker.keyring_for(envelope)
    coordinator.request("worker-1", control.Ping(), control.Pong, 20)
    assert coordinator.fresh_keys.of("worker-1") == latest


def test_nobody_can_put_another_fresh_key_on_a_letter(community):
    coordinator, worker = community.coordinator, community.services["worker-1"]
    other_key = community.services["worker-2"].fresh_keys.own()
    letter = Letter(control.Ping())
    for envelope in (
        seal_letter(coordinator.keyring, "worker-1", letter),
        seal_letter(coordinator.keyring, "worker-1", letter, sender_key=coordinator.fresh_keys.own()),
        coordinator.sealed_freshly("worker-1", letter, worker.fresh_keys.own()),
    ):
        with pytest.raises(BadMessageError, match="forged"):
            worker.receive(envelope.replace(sender_key=other_key).pack())


def test_letter_without_fresh_keys_has_the_fields_of_every_version(community):
    packed = seal_letter(community.coordinator.keyring, "worker-1", Letter(control.Ping())).pack()
    assert b"_key" not in packed
    assert Envelope.unpack(packed).sender_key is None


def test_replayed_greeting_does_not_bring_an_old_key_back(community):
    coordinator = community.coordinator
    coordinator.request("worker-1", control.Ping(), control.Pong, 20)
    envelopes = [Envelope.unpack(body) for _, body in community.bus.letters]
    static = [
        each
        for each in envelopes
        if each.sender == "worker-1" and each.recipient == "coordinator" and not each.sender_key
    ]
    greetings = [each for each in static if each.id in coordinator._greetings]
    assert greetings
    community.stop("worker-1")
    community.start("worker-1")
    coordinator.request("worker-1", control.Ping(), control.Pong, 20)
    for greeting in greetings:
        coordinator.receive(greeting.pack())
    assert coordinator.fresh_keys.of("worker-1") == community.services["worker-1"].fresh_keys.own()
