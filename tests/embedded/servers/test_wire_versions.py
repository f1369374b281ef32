"""A party that meets another wire version says who must upgrade, wherever it can know."""

import queue
import time
from contextlib import closing

import pytest
from community import logged_refusal

from warifu.brokers.bus import USERS
from warifu.party import letters
from warifu.party.folders import read_folder
from warifu.party.keys import Keyring, PrivateKeys, new_id
from warifu.schemas.control import Ping, Pong
from warifu.schemas.errors import UnreachableError, WarifuError
from warifu.schemas.letters import Envelope, PackedLetter
from warifu.schemas.wire import WIRE_VERSION, pack, software_version

OLDER = WIRE_VERSION - 1
NEWER = WIRE_VERSION + 1


def foreign_envelope(keyring, recipient, version, answers=None, reply_to=None):
    """Return a genuine envelope from another version, with a message that this one cannot read."""
    empty = Envelope(
        version=version, sender=keyring.name, recipient=recipient, id=new_id(), sent_at=time.time(), sealed=b""
    )
    letter = pack(PackedLetter("Unknown", b"", None, answers, reply_to))
    return empty.replace(sealed=keyring.seal(recipient, letters._context(empty), letter))


def keyring_of(community, name):
    return read_folder(community.directory / name).keyring


def test_old_client_is_answered_and_logged(community):
    keyring = keyring_of(community, "admin")
    request = foreign_envelope(keyring, "gateway-1", OLDER, reply_to="user-1")
    inbox = queue.SimpleQueue()
    with closing(community.bus.mailbox("user-1", USERS, ["gateway-1"], inbox.put, durable=False)) as mailbox:
        mailbox.send("gateway-1", request.pack())
        reply = letters.open_letter(keyring, Envelope.unpack(inbox.get(timeout=20)))
    advice = f"admin must upgrade to warifu {software_version()}"
    assert reply.answers == request.id
    assert advice in reply.message.text
    assert logged_refusal(community.admin, advice).witness == "gateway-1"


def test_replayed_old_letter_is_not_answered_again(community):
    keyring = keyring_of(community, "admin")
    first, second = (foreign_envelope(keyring, "gateway-1", OLDER, reply_to="user-1") for _ in range(2))
    inbox = queue.SimpleQueue()

    def next_answered():
        return letters.open_letter(keyring, Envelope.unpack(inbox.get(timeout=20))).answers

    with closing(community.bus.mailbox("user-1", USERS, ["gateway-1"], inbox.put, durable=False)) as mailbox:
        mailbox.send("gateway-1", first.pack())
        assert next_answered() == first.id
        mailbox.send("gateway-1", first.pack())
        mailbox.send("gateway-1", second.pack())
        assert next_answered() == second.id
        community.stop("gateway-1")  # its handlers have ended now
    assert inbox.empty()


def test_client_learns_that_it_must_upgrade(community):
    community.stop("gateway-1")
    keyring = keyring_of(community, "gateway-1")

    def answer_as_newer(body):
        request = Envelope.unpack(body)
        if reply_to := letters.open_letter(keyring, request).reply_to:
            mailbox.send(reply_to, foreign_envelope(keyring, "admin", NEWER, answers=request.id).pack())

    with (
        closing(community.bus.mailbox("gateway-1", "gateway-1", [USERS], answer_as_newer, durable=False)) as mailbox,
        pytest.raises(WarifuError, match=r"gateway-1 runs a newer warifu .* admin must upgrade"),
    ):
        community.admin.connection.rpc.request("gateway-1", Ping(), Pong, 20)


@pytest.mark.parametrize("genuine", [True, False])
@pytest.mark.slow
def test_only_a_genuine_old_letter_explains_a_silent_server(community, genuine):
    community.stop("worker-1")
    coordinator = community.services["coordinator"]
    keyring = keyring_of(community, "worker-1")
    if not genuine:
        keyring = Keyring("worker-1", PrivateKeys.generate(), keyring.membership)

    def complain(_body):
        """Do as 0.1.0 does: reply to nothing, but report to the coordinator."""
        community.services["worker-2"].post("coordinator", foreign_envelope(keyring, "coordinator", OLDER).pack())

    with closing(community.bus.mailbox("worker-1", "worker-1", ["coordinator"], complain)):
        with pytest.raises(UnreachableError, match="worker-1 must upgrade" if genuine else "No answer"):
            coordinator.request("worker-1", Ping(), Pong, 2)
        status = {party.party: party for party in community.admin.status()}
    assert ("worker-1 must upgrade" in status["coordinator"].health) == genuine
    assert status["worker-2"].answers
    community.start("worker-1")
    coordinator.request("worker-1", Ping(), Pong, 20)
    assert coordinator.pong().health == "up"


def test_letter_that_waited_through_the_upgrade_is_dropped_and_blames_nobody(community):
    community.stop("worker-1")
    coordinator = community.services["coordinator"]
    coordinator.post("worker-1", foreign_envelope(coordinator.keyring, "worker-1", OLDER).pack())
    community.start("worker-1")
    event = logged_refusal(community.admin, "sent before worker-1 started")
    assert "if it has not yet" in event.refusal
    assert all(party.answers for party in community.admin.status())
