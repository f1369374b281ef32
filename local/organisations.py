"""Sets up a cluster in which each operator makes their own keys, and only public cards change hands."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ..brokers import accounts
from ..brokers.rabbit.broker import check_url
from ..brokers.tls import tls_context
from ..party.folders import KEYS, SETTINGS, read_keys, write_folder, write_keys
from ..party.keys import PrivateKeys, fingerprint, new_id, public_bytes, sign, verify
from ..schemas.cluster import ADMIN, COORDINATOR, Member, Membership, PartySettings, check_membership
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.wire import Record, Signed
from ..schemas.wording import action, phrase
from ..tables.files import write_whole

CARD = "card.json"
_DRAFT = "draft-settings.json"
"""A party's settings until it has accepted a membership."""
_PARTY_NAME = rf"{ADMIN}|{COORDINATOR}|(worker|gateway)-[1-9]\d{{0,3}}"


class PartyCard(Record):
    """What an operator sends to the admin. It may be public, since the hash is of a long random password."""

    format_version: Literal[1] = 1
    name: str
    signing_key: str
    exchange_key: str
    password_hash: str
    account: str | None = None
    """Its user name at the broker. Without one, that is the name under which it sends."""

    @classmethod
    def read(cls, path: Path) -> "PartyCard":
        """Read a card and check its name and keys, or raise `InputError`."""
        try:
            card = cls.model_validate_json(path.read_text("utf-8-sig"))
            card.member()
        except (OSError, ValueError):
            raise InputError(phrase("{} is not a {} that {} wrote.", path, CARD, action("party new"))) from None
        return card

    def login(self) -> accounts.Login:
        """Return its account at the broker. A card cannot claim one that is named for another party."""
        sender = accounts.sender_of(self.name)
        if self.account and not re.fullmatch(rf"{sender}-[0-9a-f]{{12}}", self.account):
            raise InputError(f"The card of {self.name} names an account that is not its own.")
        return accounts.Login(self.account or sender, self.password_hash)

    def member(self) -> Member:
        """Return the party's entry for a membership. Its role follows from its name."""
        is_admin = self.name == ADMIN
        return Member.model_validate(
            {
                "name": self.name,
                "role": "user" if is_admin else self.name.partition("-")[0],
                "user_role": "admin" if is_admin else None,
                "signing_key": bytes.fromhex(self.signing_key),
                "exchange_key": bytes.fromhex(self.exchange_key),
            }
        )


def new_party(
    path: Path, name: str, broker: str, redis: str | None, authority: Path | None, certificate: Path | None = None
) -> str:
    """Write a new party's keys, card and draft settings, and return the fingerprint of its keys."""
    if not re.fullmatch(_PARTY_NAME, name):
        raise InputError(phrase("{name} must be admin, coordinator, worker-N or gateway-N."), field="name")
    if redis and name != COORDINATOR:
        raise InputError("Only the coordinator uses Redis.", field="redis", remedy=phrase("Leave out {redis}."))
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{path} is not empty, and its keys must not be lost.", remedy="Choose a new folder.")
    check_url(broker)
    certificates = authority.read_text("utf-8-sig") if authority else None
    own_certificate = str(certificate.resolve()) if certificate else None
    tls_context(certificates, own_certificate)  # this refuses what is not a certificate
    keys = PrivateKeys.generate()
    account = accounts.new_account(broker, name)
    settings = PartySettings(
        name=name,
        admin_key="",
        broker=account.address,
        redis=redis,
        authority=certificates,
        certificate=own_certificate,
        own_account=True,
    )
    card = PartyCard(
        name=name,
        signing_key=public_bytes(keys.signing).hex(),
        exchange_key=public_bytes(keys.exchange).hex(),
        password_hash=account.login.password_hash,
        account=account.login.user,
    )
    write_keys(path, keys)
    write_whole(path / _DRAFT, settings.model_dump_json().encode())
    for file in (path / CARD, card_to_send(path, name)):
        write_whole(file, card.model_dump_json(indent=2).encode() + b"\n")
    return fingerprint(card.member().pack())


def card_to_send(path: Path, name: str) -> Path:
    """Return the copy of a party's card that has its name, so that the admin can keep all cards in one folder."""
    return path / f"{name}.{CARD}"


def write_definitions(path: Path, broker: str, membership: Membership, cards: Sequence[PartyCard]) -> None:
    """Write the file that the broker's operator imports, with an account for each card."""
    logins = {card.name: card.login() for card in cards}
    write_whole(path, json.dumps(accounts.definitions(broker, membership, logins), indent=2).encode())


def found_cluster(admin: Path, card_files: Sequence[Path], out: Path, definitions: Path) -> tuple[Membership, str]:
    """Sign a membership of these cards as the admin, and return it with its fingerprint."""
    settings = _read_draft(admin)
    if settings.name != ADMIN:
        raise InputError(f"{admin} holds {settings.name}, and only the admin signs a membership.")
    own_card = PartyCard.read(admin / CARD)
    cards = [card for card in map(PartyCard.read, card_files) if card != own_card]
    cards.append(own_card)
    # Sorting by length first puts worker-2 before worker-10.
    members = sorted((card.member() for card in cards), key=lambda member: (member.role, len(member.name), member.name))
    membership = Membership(cluster=new_id()[:16], members=tuple(members))
    check_membership(membership)
    signed = sign(read_keys(admin).signing, ADMIN, membership.cluster, membership)
    write_whole(out, signed.pack())
    write_definitions(definitions, settings.broker, membership, cards)
    accept(admin, out, fingerprint(signed.content))
    return membership, fingerprint(signed.content)


def accept(path: Path, membership_file: Path, expected: str) -> Membership:
    """Make a party a member, if the membership has the expected fingerprint and holds the party's keys.

    That fingerprint must have come from the admin by another way than the file.
    """
    settings = _read_draft(path)
    try:
        signed = Signed.unpack(membership_file.read_bytes())
        membership = Membership.unpack(signed.content)
    except (OSError, BadMessageError):
        raise InputError(f"{membership_file} is not a membership that the admin wrote.") from None
    if _bare_digits(expected) != _bare_digits(fingerprint(signed.content)):
        raise NotPermittedError(
            f"{membership_file} has another fingerprint.", remedy="Do not use it, and tell the admin."
        )
    check_membership(membership)
    (admin,) = [member for member in membership.members if member.name == ADMIN]
    verify(Membership, signed, membership.cluster, admin.signing_key)
    if PartyCard.read(path / CARD).member() not in membership.members or not (path / KEYS).exists():
        raise NotPermittedError(
            f"The membership does not hold the keys of this {settings.name}.", remedy="Send the admin your card."
        )
    write_folder(path, settings.replace(admin_key=admin.signing_key.hex()), signed)
    (path / _DRAFT).unlink()
    return membership


def _read_draft(path: Path) -> PartySettings:
    """Return the settings of a party that belongs to no cluster yet."""
    if (path / SETTINGS).exists():
        raise InputError(f"{path} belongs to a cluster already.")
    try:
        return PartySettings.model_validate_json((path / _DRAFT).read_bytes())
    except (OSError, ValidationError):
        raise InputError(phrase("{} is not a folder that {} wrote.", path, action("party new"))) from None


def _bare_digits(typed_fingerprint: str) -> str:
    return re.sub(r"[\s:]", "", typed_fingerprint).lower()
