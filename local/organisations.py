"""Sets up a cluster in which each operator makes their own keys, and only public cards change hands."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ..brokers import accounts
from ..brokers.rabbit.broker import check_url, tls_context
from ..party.folders import KEYS, SETTINGS, read_keys, write_folder, write_keys
from ..party.keys import PrivateKeys, fingerprint, new_id, sign, verify
from ..schemas.cluster import ADMIN, COORDINATOR, Member, Membership, PartySettings, check_membership
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.wire import Record, Signed
from ..tables.files import write_whole

CARD, _DRAFT = "card.json", "draft-settings.json"


class PartyCard(Record):
    """Public. The hash is of a long random password."""

    format_version: Literal[1] = 1
    name: str
    signing_key: str
    exchange_key: str
    password_hash: str

    @classmethod
    def read(cls, path: Path) -> "PartyCard":
        try:
            card = cls.model_validate_json(path.read_text("utf-8-sig"))
            card.member()
        except (OSError, ValueError):
            raise InputError(f"{path} is not a {CARD} that `warifu party new` wrote.") from None
        return card

    def member(self) -> Member:
        keys = {"signing_key": bytes.fromhex(self.signing_key), "exchange_key": bytes.fromhex(self.exchange_key)}
        role = "user" if self.name == ADMIN else self.name.partition("-")[0]
        return Member.model_validate(
            keys | {"name": self.name, "role": role, "user_role": "admin" if role == "user" else None}
        )


def new_party(path: Path, name: str, broker: str, redis: str | None, authority: Path | None) -> str:
    """Returns the fingerprint of its keys."""
    if not re.fullmatch(rf"{ADMIN}|{COORDINATOR}|(worker|gateway)-[1-9]\d{{0,3}}", name):
        raise InputError("--name must be admin, coordinator, worker-N or gateway-N.")
    if redis and name != COORDINATOR:
        raise InputError("Only the coordinator uses Redis. Leave out --redis.")
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{path} is not empty, and its keys must not be lost. Choose a new folder.")
    check_url(broker)
    certificates = authority and authority.read_text("utf-8-sig")
    tls_context(certificates)
    keys, (address, password_hash) = PrivateKeys.generate(), accounts.new_account(broker, name)
    settings = PartySettings(
        name=name, admin_key="", broker=address, redis=redis, authority=certificates, own_account=True
    )
    public = keys.member(name, "user")
    card = PartyCard(
        name=name,
        signing_key=public.signing_key.hex(),
        exchange_key=public.exchange_key.hex(),
        password_hash=password_hash,
    )
    write_keys(path, keys)
    write_whole(path / _DRAFT, settings.model_dump_json().encode())
    write_whole(path / CARD, card.model_dump_json(indent=2).encode() + b"\n")
    return fingerprint(card.member().pack())


def _draft(path: Path) -> PartySettings:
    if (path / SETTINGS).exists():
        raise InputError(f"{path} belongs to a cluster already.")
    try:
        return PartySettings.model_validate_json((path / _DRAFT).read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"{path} is not a folder that `warifu party new` wrote.") from None


def write_definitions(path: Path, broker: str, membership: Membership, cards: Sequence[PartyCard]) -> None:
    hashes = {card.name: card.password_hash for card in cards}
    write_whole(path, json.dumps(accounts.definitions(broker, membership, hashes), indent=2).encode())


def found_cluster(admin: Path, card_files: Sequence[Path], out: Path, definitions: Path) -> tuple[Membership, str]:
    """The admin signs the membership. Returns it, and its fingerprint."""
    if (settings := _draft(admin)).name != ADMIN:
        raise InputError(f"{admin} holds {settings.name}, and only the admin signs a membership.")
    own = PartyCard.read(admin / CARD)
    cards = [*(card for card in map(PartyCard.read, card_files) if card != own), own]
    members = sorted((card.member() for card in cards), key=lambda member: (member.role, len(member.name), member.name))
    check_membership(membership := Membership(cluster=new_id()[:16], members=tuple(members)))
    signed = sign(read_keys(admin).signing, ADMIN, membership.cluster, membership)
    write_whole(out, signed.pack())
    write_definitions(definitions, settings.broker, membership, cards)
    accept(admin, out, fingerprint(signed.content))
    return membership, fingerprint(signed.content)


def accept(path: Path, membership_file: Path, expected: str) -> Membership:
    """The fingerprint must have come from the admin by another way than the file."""
    settings = _draft(path)
    try:
        membership = Membership.unpack((signed := Signed.unpack(membership_file.read_bytes())).content)
    except (OSError, BadMessageError):
        raise InputError(f"{membership_file} is not a membership that the admin wrote.") from None
    if re.sub(r"[\s:]", "", expected).lower() != fingerprint(signed.content).replace(" ", ""):
        raise NotPermittedError(f"{membership_file} has another fingerprint. Do not use it, and tell the admin.")
    check_membership(membership)
    (admin,) = [member for member in membership.members if member.name == ADMIN]
    verify(Membership, signed, membership.cluster, admin.signing_key)
    if PartyCard.read(path / CARD).member() not in membership.members or not (path / KEYS).exists():
        raise NotPermittedError(
            f"The membership does not hold the keys of this {settings.name}. Send the admin your card."
        )
    write_folder(path, settings.replace(admin_key=admin.signing_key.hex()), signed)
    (path / _DRAFT).unlink()
    return membership
