"""Tags, signatures, seals and digests stay what warifu 0.1.0 stored, whatever the classes are called.

The expected values were printed by an installation of 0.1.0. If one of these tests fails, mend the code.
"""

import importlib
import pkgutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import warifu.schemas
from warifu.party import contexts
from warifu.party.keys import Keyring, PrivateKeys, fingerprint
from warifu.party.roster import order_id
from warifu.schemas.cluster import Membership
from warifu.schemas.federation import Used, Version
from warifu.schemas.letters import MESSAGES_BY_TAG, Letter, title_of
from warifu.schemas.people import ListOrders, Order
from warifu.schemas.wire import Message, Record, Signed

KEYS = PrivateKeys(Ed25519PrivateKey.from_private_bytes(b"s" * 32), X25519PrivateKey.from_private_bytes(b"x" * 32))
ADMIN = KEYS.member("admin", "user", "admin")
MEMBERSHIP = Membership(cluster="c" * 16, members=(ADMIN, KEYS.member("gateway-1", "gateway")), serial=3)
KEYRING = Keyring("admin", KEYS, MEMBERSHIP)


def descendants(kind):
    """Return all of warifu's classes that derive from one."""
    for module in pkgutil.walk_packages(warifu.schemas.__path__, "warifu.schemas."):
        importlib.import_module(module.name)
    found = set()
    pending = [kind]
    while pending:
        children = pending.pop().__subclasses__()
        found.update(children)
        pending += children
    return {each for each in found if each.__module__.startswith("warifu.")}


def test_every_message_has_a_tag_of_its_own_that_leads_back_to_it():
    messages = {kind for kind in descendants(Message) if not kind.__name__.startswith("_")}
    assert messages == set(MESSAGES_BY_TAG.values())
    assert [kind for kind in messages if "tag" not in vars(kind)] == []


def test_tags_are_unique_and_no_field_hides_one():
    records = descendants(Record)
    tags = [vars(kind)["tag"] for kind in records if "tag" in vars(kind)]
    assert sorted(tags) == sorted(set(tags))
    assert [kind for kind in records if "tag" in kind.model_fields] == []
    used = Used(tag="0" * 16)
    assert Letter.unpack(Letter(used).pack()).message == used


def test_tags_that_stored_signatures_cover_are_still_known():
    released = {"Consent", "Credential", "Federation", "Head", "Invitation", "Job", "Membership", "Order", "Table"}
    assert released <= {vars(kind).get("tag") for kind in descendants(Record)}


def test_renaming_a_class_changes_no_letter_signature_or_log_entry():
    class RenamedMessage(ListOrders):
        pass

    class RenamedOrder(Order):
        pass

    assert Letter(RenamedMessage(skip=1)).pack() == Letter(ListOrders(skip=1)).pack()
    assert title_of(RenamedMessage(skip=1)) == "ListOrders"
    assert KEYRING.sign(RenamedOrder(action="keep", subject="x")) == KEYRING.sign(Order(action="keep", subject="x"))


@pytest.mark.parametrize(
    ("record", "released"),
    [
        pytest.param(ADMIN, "b75d 607c 99b0 bb32 bd2b b7db c043 49d5", id="operators compare a member's digest"),
        pytest.param(
            MEMBERSHIP.without_gateways(),
            "e18f c7df 0fbc 6c87 6380 f16d bb72 cac3",
            id="a token holds a membership's digest",
        ),
        pytest.param(
            Version(number=1, at=2.0, ages={"gateway-1": 3}),
            "0f0f 5f22 3fd8 d1cf 85c3 4cc2 2128 2f8b",
            id="Redis compares a repeated commit's version",
        ),
        pytest.param(
            Signed(signer="admin", content=b"c", signature=b"s"),
            "1ebf 9f2e b6ac cac9 fb40 59bc 9f57 fcad",
            id="the coordinator compares a stored invitation",
        ),
    ],
)
def test_records_that_are_packed_again_and_compared_keep_their_bytes(record, released):
    assert fingerprint(record.pack()) == released


def test_released_order_verifies_and_keeps_its_id():
    signed = Signed(
        signer="admin",
        content=b"\x83\xa6action\xa6revoke\xa7subject\xa1x\xaacredential\xc0",
        signature=bytes.fromhex(
            "9a2b2bc63d9b942ecb3779b79bcbf07e3facc29f673f42d1d8b7fd09edddaa8e"
            "9f7c0b544de74588e558381246e00ef12e79ebecdb05f3c2953c9bb4fd6f5402"
        ),
    )
    assert KEYRING.verify(Order, signed) == Order(action="revoke", subject="x")
    assert order_id(signed).hex() == "91f04f89aa40269a9e07ed7af9c39c5ccdb79cf90a77a5a97e6d660756a815e6"


def test_released_seal_opens():
    sealed = "a174a26e0602a0dd2e87381cda4fe9023a3887be6134c77443ae5aba0ce3819c8b70e8b0148b6e36fd62a7f6ec9b7e7a"
    assert KEYRING.unseal("admin", contexts.card(b"v"), bytes.fromhex(sealed)) == b"kept"


def test_contexts_of_stored_seals_are_unchanged():
    assert contexts.chunk(b"v", 1) == ("chunk", b"v", 1)
    assert contexts.attached("j", "p") == ("attached", "j", "p")
    assert contexts.description("j") == ("description", "j")
    assert contexts.release(b"d") == ("release", b"d")
    assert contexts.rows_without_target("t") == ("rows without target", "t")
    assert contexts.checksum("t") == ("checksum", "t")
    assert contexts.encoding("j") == ("encoding", "j")
