"""How users join, sign in, are paced and are removed, with one gateway or several, and what the log shows of it."""

import time
from contextlib import closing

import pytest
from community import Community, logged_refusal
from samples import dataset
from servers import edit_settings, wait_until

from warifu.brokers.bus import transient_address
from warifu.client import InputError, NotPermittedError, WarifuError, join
from warifu.coordinator.stores import audit
from warifu.csp_gateway import sessions
from warifu.party import reputation, rpc_client
from warifu.party.keys import PrivateKeys, new_id, public_bytes, sign
from warifu.party.letters import open_letter, seal_letter
from warifu.schemas import catalogue, control, people
from warifu.schemas.letters import Envelope, Letter
from warifu.schemas.log import Event, next_link

CREATE_LAB = catalogue.CreateSpace(name="lab", kind="shared", members=())


@pytest.fixture
def quick_resends(monkeypatch):
    monkeypatch.setattr(rpc_client, "_FIRST_RESEND_SECONDS", 0.3)


def test_token_works_once_and_wrapped(community, tmp_path):
    token = community.admin.users.invite("ann", "owner")
    assert join(tmp_path / "ann", f" {token[:70]}\r\n{token[70:]}\n", community.bus).role == "owner"
    with pytest.raises(NotPermittedError, match="has been used"):
        join(tmp_path / "thief", token, community.bus)
    assert logged_refusal(community.admin, "has been used")
    assert not list((tmp_path / "thief").iterdir())
    with pytest.raises(InputError, match="not empty"):
        join(tmp_path / "ann", token, community.bus)
    with pytest.raises(InputError, match="whole token"):
        join(tmp_path / "other", token[:-9], community.bus)


def test_joining_can_be_repeated_if_its_answer_was_lost(community, tmp_path):
    token = community.admin.users.invite("ann", "owner")
    first = join(tmp_path / "ann", token, community.bus)
    for path in (tmp_path / "ann").iterdir():
        if path.name != "private-keys":
            path.unlink()
    assert join(tmp_path / "ann", token, community.bus) == first


def test_expired_and_replaced_tokens_are_refused_and_logged(community, tmp_path):
    expired = community.admin.users.invite("ann", "owner", hours=1e-9)
    with pytest.raises(NotPermittedError, match="expired"):
        join(tmp_path / "ann", expired, community.bus)
    assert logged_refusal(community.admin, "expired").witness == "gateway-1"
    replaced = community.admin.users.invite("ann", "owner")
    community.admin.users.invite("ann", "owner")
    with pytest.raises(NotPermittedError, match="replaced"):
        join(tmp_path / "ann", replaced, community.bus)


@pytest.mark.parametrize("name", ["admin", "worker-1", "worker-9", "users", "coordinator", "../x", "Ann", "a\n", ""])
def test_names_that_cannot_be_a_users(community, name):
    with pytest.raises((InputError, NotPermittedError)):
        community.admin.users.invite(name, "owner")


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "ann/../x",
        "ann/..",
        "ann/",
        "x",
        "/etc/x",
        "ann/a\\b",
        "ann/.x",
        "ann/-x",
        "ann/\x1b[2J",
        "ann/" + "x" * 201,
    ],
)
def test_paths_that_are_refused_and_logged(community, path):
    ann = community.user(name="ann")
    for attempt in (lambda: ann.data.add(community.file(b"x"), path), lambda: ann.data.get(path)):
        with pytest.raises(InputError, match="is not SPACE/NAME"):
            attempt()
    assert [(event.action, event.subject) for event in ann.log() if event.refusal] == [("add", path), ("get", path)]


def test_replayed_and_altered_requests_do_nothing_and_are_logged(community):
    ann = community.user(name="ann")
    ann.inbox.list()
    sent = len(community.bus.letters)
    ann.inbox.always("keep-copies")
    captured = community.bus.letters[sent:]
    ann.inbox.always("keep-copies", on=False)
    for sender, recipient in [(ann.connection.rpc, "gateway-1"), (community.services["gateway-1"], "coordinator")]:
        body = next(body for _, body in captured if Envelope.unpack(body).recipient == recipient)
        envelope = Envelope.unpack(body)
        sender.post(recipient, body)
        sender.post(recipient, envelope.replace(id=new_id()).pack())
        for reason in ("replayed", "forged or damaged"):
            assert logged_refusal(community.admin, reason, recipient)
    assert ann.inbox.standing() == ()


def test_relayed_request_goes_to_the_brokers_disk_only_while_the_coordinator_is_away(community, monkeypatch):
    def durable_copies():
        sent = len(community.bus.letters)
        assert ann.inbox.list() == ()
        durable = [Envelope.unpack(body) for to, body in community.bus.letters[sent:] if to == "coordinator"]
        keyring_for = community.coordinator.keyring_for
        return sum(isinstance(open_letter(keyring_for(each), each).message, control.Relays) for each in durable)

    ann = community.user(name="ann")
    assert durable_copies() == 0
    monkeypatch.delitem(community.bus.mailboxes, transient_address("coordinator"))
    assert durable_copies() > 0


def test_request_that_is_sent_again_takes_effect_once(community):
    ann = community.user(name="ann")
    request = new_id()
    for _ in range(2):
        assert ann.connection.rpc.gather({"coordinator": CREATE_LAB}, 20, request) == {"coordinator": control.Done()}
    assert [event.action for event in ann.log()] == ["join", "create a space"]


def test_gateway_cannot_act_in_a_users_name(community):
    ann = community.user(name="ann")
    gateway = community.services["gateway-1"]
    forged = seal_letter(gateway.keyring, "coordinator", Letter(CREATE_LAB)).replace(sender="ann")
    gateway.tell("coordinator", control.Relays(relays=(control.Relay(envelope=forged.pack(), to="coordinator"),)))
    with pytest.raises(NotPermittedError):
        gateway.request("coordinator", CREATE_LAB, control.Done, 20)
    assert logged_refusal(ann, "forged").actor == "ann (unproved)"
    assert [space.name for space in ann.spaces.list()] == ["ann"]


def test_gateway_relays_only_under_a_key_that_ends_with_the_connection(community, monkeypatch):
    ann = community.user(name="ann")
    other = community.connect("ann")
    ann.inbox.list()
    session = ann.connection.rpc._session
    sender = other.connection.rpc
    inner = seal_letter(sender.keyring, "coordinator", Letter(CREATE_LAB))
    relay = control.Relay(envelope=inner.pack(), to="coordinator")
    with pytest.raises(NotPermittedError, match="takes no Relay"):
        sender.request("gateway-1", relay, control.Done, 20)
    ann.close()
    wait_until(lambda: session.id not in community.services["gateway-1"]._sessions._open)
    sender._in_session(session, relay)
    assert logged_refusal(other, "key that has expired")
    assert len(other.spaces.list()) == 1
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0)
    with pytest.raises(WarifuError, match="expired"):
        community.services["gateway-1"]._sessions.keyring(sender._session.id, "ann")


def invented_credential(community, signer):
    """Return a credential whose invitation the coordinator has signed, in the name of `signer`."""
    keyring = community.services["coordinator"].keyring
    keys = PrivateKeys.generate()
    invitation = people.Invitation(
        name="mole", role="owner", key=public_bytes(keys.signing), expires_at=time.time() + 60
    )
    credential = people.Credential(
        invitation=keyring.sign(invitation).replace(signer=signer),
        signing_key=invitation.key,
        exchange_key=public_bytes(keys.exchange),
    )
    return sign(keys.signing, "mole", keyring.cluster, credential)


@pytest.mark.parametrize("server", ["worker-1", "gateway-1"])
def test_coordinator_can_neither_enrol_nor_remove_a_user(community, server):
    coordinator = community.services["coordinator"]
    orders = [
        people.Order(action="enrol", subject="mole", credential=invented_credential(community, signer))
        for signer in ("coordinator", "admin")
    ]
    for order in [*orders, people.Order(action="remove", subject="admin")]:
        message = people.TakeOrders(after=b"", orders=(coordinator.keyring.sign(order),))
        with pytest.raises(NotPermittedError) as caught:
            coordinator.request(server, message, people.OrdersTaken, 20)
        assert logged_refusal(community.admin, str(caught.value)).witness == server
    assert not community.services[server].roster.knows("mole")


def test_removed_user_is_refused_everywhere_once_the_workers_acknowledge(community):
    ann = community.user(name="ann")
    job = ann.train(dataset("iris"), "target", steps=10**6)
    wait_until(lambda: job.status().step)
    community.stop("worker-2")
    community.shorten_patience(1)
    with pytest.raises(WarifuError, match="no acknowledgement came from worker-2"):
        community.admin.users.remove("ann")
    community.start("worker-2")
    community.shorten_patience(20)
    community.admin.users.remove("ann")
    assert all(community.services[worker].roster.is_removed("ann") for worker in ("worker-1", "worker-2"))
    wait_until(lambda: not any(each.thread.is_alive() for each in community.services["worker-1"]._attempts.values()))
    for client, witness in ((ann, "coordinator"), (community.connect("ann"), "gateway-1")):
        with pytest.raises(NotPermittedError, match="was removed"):
            client.data.list()
        assert logged_refusal(community.admin, "was removed", witness).actor == "ann"
    with pytest.raises(InputError, match="never used twice"):
        community.admin.users.invite("ann", "owner")


def test_removal_keeps_items_until_they_are_purged(community):
    ann = community.user(name="ann")
    bob = community.user(name="bob")
    community.table(ann, dataset("iris"), bob)
    ann.data.add(community.file(b"x"), "ann/x")
    ann.data.share("ann/x", "bob")
    community.admin.users.remove("ann")
    assert [item.path for item in bob.data.list()] == ["ann/x"]
    chunks = community.services["worker-1"]._store._database
    assert chunks.query("SELECT 1 FROM chunks")
    community.admin.users.remove("ann", purge=True)
    assert not bob.data.list()
    assert not chunks.query("SELECT 1 FROM chunks")


def test_coordinator_puts_off_a_caller_who_keeps_being_refused(community, monkeypatch):
    monkeypatch.setattr(reputation, "FIRST_PAUSE_SECONDS", 20)
    ann = community.user()
    bob = community.user()
    for _ in range(reputation.FREE_REFUSALS + 1):
        with pytest.raises(NotPermittedError):
            ann.data.get("admin/x")
    with pytest.raises(WarifuError, match="slows you down"):
        ann.connection.ask(catalogue.ListItems(), catalogue.ItemList, 5)
    assert bob.connection.ask(catalogue.ListItems(), catalogue.ItemList, 5).items == ()


@pytest.fixture
def three_gateways(tmp_path, monkeypatch, quick_resends):
    monkeypatch.setattr("warifu.client.sign_in._GRACE_SECONDS", 0.5)
    with closing(Community(tmp_path, gateways=3)) as community:
        yield community


def gateway_of(client):
    client.inbox.list()
    return client.connection.rpc.gateway


def test_clients_spread_by_load_and_keep_to_gateways_that_serve_their_role(three_gateways):
    community = three_gateways

    opened = []

    def open_sessions():
        return sum(community.services[f"gateway-{number}"].metrics()["sessions"] for number in (1, 2, 3))

    def signed_in(name):
        """Connect anew, and return the gateway once the sessions at the other candidates have ended."""
        gateway = gateway_of(community.connect(name))
        opened.append(gateway)
        wait_until(lambda: open_sessions() == len(opened))
        return gateway

    assert sorted(signed_in("admin") for _ in range(6)) == sorted(["gateway-1", "gateway-2", "gateway-3"] * 2)
    student = community.user("student")
    owner = community.user("owner")
    for name, roles in {"gateway-1": ["admin"], "gateway-2": ["student"], "gateway-3": []}.items():
        community.stop(name)
        edit_settings(community.directory / name, serves=roles)
        community.start(name)
    assert gateway_of(student) == "gateway-2"
    assert gateway_of(community.admin) == "gateway-1"
    with pytest.raises(NotPermittedError, match="No gateway serves"):
        owner.inbox.list()


def test_client_moves_on_from_a_dead_gateway_and_remembers(three_gateways):
    community = three_gateways
    ann = community.user(name="ann")
    first = gateway_of(ann)
    community.stop(first)
    ann.spaces.create("lab")
    assert gateway_of(ann) != first
    community.start(first)
    assert first not in [gateway_of(community.connect("ann")) for _ in range(6)]
    assert [event.action for event in ann.log() if not event.refusal] == ["join", "create a space"]


def summary(event):
    words = f"{event.actor} {event.action}"
    return f"{words} refused" if event.refusal else words


def test_log_shows_each_user_what_concerns_them(community, monkeypatch):
    monkeypatch.setattr(audit, "_EVENTS_PER_PAGE", 2)
    ann, bob, eve = (community.user(name=name) for name in ("ann", "bob", "eve"))
    ann.data.add(community.file(b"x"), "ann/x")
    ann.data.share("ann/x", "bob")
    community.read(bob, "ann/x")
    bob.data.add(community.file(b"y"), "bob/y")
    with pytest.raises(NotPermittedError):
        eve.data.delete("ann/x")

    def story(user, **options):
        return [summary(event) for event in user.log(**options)]

    assert story(ann) == ["ann join", "ann add", "ann share", "bob get", "eve delete refused"]
    assert story(bob, last=2) == ["bob get", "bob add"]
    assert story(eve) == ["eve join", "eve delete refused"]
    assert len(story(community.admin)) == 11


def alter_chain(database, user):
    """Change every event in a user's log, and link the chain up again."""
    rows = database.query(
        "SELECT serial, events.event FROM chains JOIN events ON serial = chains.event WHERE user = ?", user
    )
    link = b""
    for serial, packed in rows:
        event = Event.unpack(packed).replace(subject="nothing").pack()
        link = next_link(link, event)
        database.query("UPDATE events SET event = ? WHERE serial = ?", event, serial)
        database.query("UPDATE chains SET link = ? WHERE user = ? AND event = ?", link, user, serial)


@pytest.mark.parametrize("last", [None, 1])
@pytest.mark.parametrize("rewrite", ["altered", "cut short", "altered and extended"])
def test_rewritten_log_shows(community, rewrite, last):
    ann = community.user(name="ann")
    for name in "xy":
        ann.data.add(community.file(b"x"), f"ann/{name}")
    assert len(ann.log()) == 3
    if rewrite == "cut short":
        community.database.query("DELETE FROM chains WHERE user = 'ann' AND position = 3")
    else:
        alter_chain(community.database, "ann")
    if rewrite == "altered and extended":
        for _ in range(3):
            ann.inbox.always("keep-copies")
    with pytest.raises(WarifuError, match="rewritten"):
        community.connect("ann").log(last)
