"""Each service is fed malformed, oversized, repeated and reordered messages. No handler crashes, and it goes on."""

import logging
from contextlib import closing
from dataclasses import dataclass, field

import msgpack
import pytest
from community import Community, approve_all
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import dataset

from warifu.party import reputation
from warifu.party.keys import new_id
from warifu.party.letters import seal_letter
from warifu.research.leaks.tapping import readable_messages
from warifu.schemas.control import Ping, Relay, Relays
from warifu.schemas.errors import WarifuError
from warifu.schemas.letters import PackedLetter
from warifu.schemas.people import ListOrders, OrderList, SignOut
from warifu.schemas.wire import pack

pytestmark = pytest.mark.slow

IRIS = dataset("iris")
ODD_VALUES = [None, -1, 2**63, 1e300, float("nan"), "", "../x", "a" * 10**5, b"", bytes(2 << 20), [], {}, [[]] * 1000]
ROUTES = [
    ("coordinator", "worker-1"),
    ("gateway-1", "worker-1"),
    ("coordinator", "gateway-1"),
    ("rex", "gateway-1"),
    ("worker-1", "coordinator"),
    ("gateway-1", "coordinator"),
    ("rex", "coordinator"),
]


class Crashes(logging.Handler):
    """Collects what the services log when a handler raises an exception that is not one of warifu's errors."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self._logged = []

    def emit(self, record):
        self._logged.append(record.getMessage())

    def check(self):
        logged = self._logged
        self._logged = []
        assert not logged, "\n".join(set(logged))


@dataclass
class World:
    community: Community
    crashes: Crashes
    users: dict = field(default_factory=dict)
    table: str = ""
    heard: dict = field(default_factory=dict)
    """One message of each kind that a server was sent in a day's work."""

    def rpc_of(self, name):
        return self.users[name].connection.rpc if name in self.users else self.community.services[name]

    def deliver(self, sender, recipient, body):
        if sender in self.users and recipient == "coordinator":
            self.rpc_of("gateway-1").tell(recipient, Relays(relays=(Relay(envelope=body, to=recipient),)))
        else:
            self.rpc_of(sender).post(recipient, body)

    def check_still_serving(self):
        assert all(party.answers for party in self.community.admin.status())
        assert self.users["ann"].train(self.table, "target", steps=1, hidden=2).result(60).report.rows == 150
        self.community.bus.letters.clear()
        self.crashes.check()


def do_a_days_work(world):
    community = world.community
    ann = world.users["ann"] = community.user(name="ann")
    rex = world.users["rex"] = community.user("researcher", "rex")
    world.table = community.table(ann, IRIS, rex)
    job = rex.train(world.table, "target", steps=2, hidden=2)
    approve_all(ann)
    job.result()
    community.read(ann, world.table)
    ann.data.add(community.file(b"x"), "ann/x")
    community.read(ann, "ann/x")
    for number in (1, 2, 3):
        community.offer(number, "task", client=f"trainers:small{number}", allow_exact=True)
        community.offer(number, "iris", data=str(community.file(IRIS)), target="target")
    community.admin.federate("task", merges=1, exact=True).result()
    community.admin.federate("iris", merges=1).result()
    ann.data.budget(world.table, total=9)
    for name, service in community.services.items():
        by_tag = {message.tag: message for message in readable_messages(service.keyring_for, community.bus)}
        by_tag.pop(SignOut.tag, None)
        world.heard[name] = [by_tag[tag] for tag in sorted(by_tag)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    crashes = Crashes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reputation, "FREE_REFUSALS", 10**6)
        patch.setattr(logging.getLogger("warifu"), "handlers", [crashes])
        with closing(Community(tmp_path_factory.mktemp("hostile"), gateways=3)) as community:
            world = World(community, crashes)
            do_a_days_work(world)
            yield world
    crashes.check()  # closing has waited for the slowest handlers


@dataclass
class Crafted:
    """Stands in for a letter, with fields that need not be valid."""

    tag: str
    fields: object
    reply_to: str

    def view(self):
        return pack(PackedLetter(self.tag, pack(self.fields), new_id(), None, self.reply_to))


def sealed(rpc, recipient, tag, fields):
    return seal_letter(rpc.keyring, recipient, Crafted(tag, fields, rpc.address)).pack()


def spoiled(data, value):
    """Return a value with one field, however deep, replaced or dropped."""

    def rarely():
        return data.draw(st.integers(0, 9)) == 0

    if not isinstance(value, dict) or not value or rarely():
        return data.draw(st.sampled_from(ODD_VALUES))
    key = data.draw(st.sampled_from(sorted(value)))
    if rarely():
        return {other: kept for other, kept in value.items() if other != key}
    return value | {key: spoiled(data, value[key])}


def extremes(value):
    """Yield a value with each field in turn, however deep, set to an extreme of the same type."""
    if isinstance(value, dict):
        for key, inner in value.items():
            for extreme in extremes(inner):
                yield value | {key: extreme}
    elif type(value) is int:
        yield from (-1, 2**63)
    elif isinstance(value, bytes | str | list):
        yield value[:0]
        yield value[:-1]


@pytest.mark.parametrize(("sender", "recipient"), ROUTES)
@settings(max_examples=6)
@given(data=st.data())
def test_service_survives_spoiled_repeated_and_reordered_messages(world, sender, recipient, data):
    bodies = []
    for message in data.draw(st.lists(st.sampled_from(world.heard[recipient]), min_size=8, max_size=8)):
        fields = msgpack.unpackb(message.pack())
        if data.draw(st.booleans()):
            fields = spoiled(data, fields)
        bodies.append(sealed(world.rpc_of(sender), recipient, message.tag, fields))
    repeated = bodies[:3]
    truncated = bodies[0][:-5]
    noise = data.draw(st.binary(max_size=50))
    oversized = bytes(9 << 20)
    for body in data.draw(st.permutations([*bodies, *repeated, truncated, noise, oversized])):
        world.deliver(sender, recipient, body)
    world.check_still_serving()


@pytest.mark.parametrize(("sender", "recipient"), [*ROUTES, ("ann", "coordinator")])
def test_service_survives_extreme_values_in_every_field(world, sender, recipient):
    rpc = world.rpc_of(sender)
    for message in world.heard[recipient]:
        for fields in extremes(msgpack.unpackb(message.pack())):
            world.deliver(sender, recipient, sealed(rpc, recipient, message.tag, fields))
        rpc.gather({recipient: Ping()}, 20)  # a user with too many requests at once would be put off
    world.check_still_serving()


def test_a_crashing_handler_is_noticed(world, monkeypatch):
    monkeypatch.setattr(world.rpc_of("worker-1"), "handle", lambda _request: 1 / 0)
    with pytest.raises(WarifuError, match="unexpected ZeroDivisionError"):
        world.rpc_of("coordinator").request("worker-1", ListOrders(skip=0), OrderList, 20)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        world.crashes.check()
