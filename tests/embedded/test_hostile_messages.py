"""Each service is fed malformed, oversized, repeated and reordered messages, and goes on serving."""

from contextlib import closing

import msgpack
import pytest
from community import Community, approve_all
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import dataset

from warifu.party import reputation
from warifu.party.letters import seal_letter
from warifu.research.leaks.recording import readable
from warifu.schemas.control import Relay, Relays
from warifu.schemas.letters import Letter
from warifu.schemas.people import SignOut
from warifu.schemas.wire import pack

IRIS = dataset("iris")
ODD = st.sampled_from(
    [None, -1, 2**63, 1e300, float("nan"), "", "../x", "a" * 10**5, b"", bytes(2 << 20), [], {}, [[]] * 1000]
)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """With every message of a day's work, by its recipient."""
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(Community(tmp_path_factory.mktemp("hostile"), gateways=3)) as community,
    ):
        patch.setattr(reputation, "FREE_REFUSALS", 10**6)
        ann, community.rex = community.user(name="ann"), community.user("researcher", "rex")
        job = community.rex.train(table := community.table(ann, IRIS, community.rex), "target", steps=2, hidden=2)
        approve_all(ann)
        job.result()
        community.read(ann, table)
        ann.data.add(community.file(b"x"), "ann/x")
        community.read(ann, "ann/x")
        for number in (1, 2, 3):
            community.offer(number, "task", client=f"trainers:small{number}")
        community.admin.federate("task", merges=1).result()
        community.heard = {
            name: list(
                {
                    type(message): message
                    for message in readable(service.keyring_for, community.bus)
                    if not isinstance(message, SignOut)
                }.values()
            )
            for name, service in community.services.items()
        }
        community.ann, community.stored = ann, table
        yield community


class Crafted(Letter):
    def pack(self):
        return pack((*self.message, "0" * 32, None, self.reply_to))


def spoiled(data, value):
    """With one field, however deep, replaced or dropped."""
    if isinstance(value, dict) and value and data.draw(st.integers(0, 9)):
        key = data.draw(st.sampled_from(sorted(value)))
        return (
            value | {key: spoiled(data, value[key])}
            if data.draw(st.integers(0, 9))
            else {k: v for k, v in value.items() if k != key}
        )
    return data.draw(ODD)


@pytest.mark.parametrize(
    ("sender", "recipient"),
    [
        ("coordinator", "worker-1"),
        ("gateway-1", "worker-1"),
        ("coordinator", "gateway-1"),
        ("rex", "gateway-1"),
        ("worker-1", "coordinator"),
        ("gateway-1", "coordinator"),
        ("rex", "coordinator"),
    ],
)
@settings(max_examples=6)
@given(data=st.data())
def test_service_goes_on(world, sender, recipient, data):
    party, bodies = world.rex.connection.rpc if sender == "rex" else world.services[sender], []
    for message in data.draw(st.lists(st.sampled_from(world.heard[recipient]), min_size=8, max_size=8)):
        fields = msgpack.unpackb(message.pack())
        fields = spoiled(data, fields) if data.draw(st.booleans()) else fields
        bodies.append(
            seal_letter(party.keyring, recipient, Crafted((message.tag, pack(fields)), reply_to=party.address)).pack()
        )
    bodies += [*bodies[:3], bodies[0][:-5], data.draw(st.binary(max_size=50)), bytes(9 << 20)]
    for body in data.draw(st.permutations(bodies)):
        if (sender, recipient) == ("rex", "coordinator"):
            world.services["gateway-1"].tell(recipient, Relays(relays=(Relay(envelope=body, to=recipient),)))
        else:
            party.post(recipient, body)
    assert all(each.answers for each in world.admin.status())
    assert world.ann.train(world.stored, "target", steps=1, hidden=2).result(60).report.rows == 150
    world.bus.letters.clear()
