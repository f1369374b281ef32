"""`client.users`, `.gateways` and `.spaces`, and `join` for a newcomer."""

import base64
import os
import random
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..brokers.bus import Bus
from ..local.serving import rabbit_bus
from ..party.folders import KEYS, Folder, read_keys, write_folder, write_keys
from ..party.keys import Keyring, PrivateKeys, digest, public_bytes, sign, verify
from ..party.rpc_client import expected, no_answer
from ..schemas import catalogue, people
from ..schemas.catalogue import Space
from ..schemas.cluster import ADMIN, Member, Membership, PartySettings, check_membership
from ..schemas.control import Done, Later
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.people import Credential, Invitation, Token, User, Welcome
from ..schemas.wire import Signed, check_name, checked
from .connection import Connection
from .sign_in import UserRpcClient

_TOKEN_PREFIX = "warifu1."
_GATEWAYS_IN_A_TOKEN = 3
_ENROLLING_SECONDS = 10


class Users:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def invite(self, name: str, role: str, hours: float = 72) -> str:
        """A token that lets one person take this name. It holds the broker's password, so send it privately."""
        keyring, folder, secret = self._connection.keyring, self._connection.folder, Ed25519PrivateKey.generate()
        if role not in ("owner", "researcher", "student"):
            raise InputError("--role must be owner, researcher or student.")
        if not 0 < hours <= 24 * 30:
            raise InputError("--hours must be above 0, and at most 720.")
        expires_at = time.time() + hours * 3600
        signed = keyring.sign(
            Invitation(name=check_name(name), role=role, key=public_bytes(secret), expires_at=expires_at)
        )
        self._connection.ask(people.Invite(invitation=signed), Done)
        gateways = [member for member in keyring.membership.members if member.role == "gateway"]
        token = Token(
            broker=folder.settings.broker, cluster=keyring.cluster, authority=folder.settings.authority,
            own_account=folder.settings.own_account, fingerprint=digest(keyring.membership.lasting().pack()),
            gateways=tuple(random.sample(gateways, min(len(gateways), _GATEWAYS_IN_A_TOKEN))),
            invitation=signed, secret=secret.private_bytes_raw(),
        )  # fmt: skip
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(token.pack()).decode().rstrip("=")

    def list(self) -> tuple[User, ...]:
        return self._connection.ask(people.ListUsers(), people.UserList).users

    def remove(self, name: str, purge: bool = False) -> None:
        """Their items stay unless they are purged. Nobody can train on their secret tables either way."""
        order = self._connection.order("purge" if purge else "remove", name)
        self._connection.await_workers(people.RemoveUser(order=order), f"removed {name}")


class Gateways:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._keyring = connection, connection.keyring

    def _members(self) -> tuple[Member, ...]:
        self._connection.rpc.refresh()
        self._connection.user(self._keyring.name)
        return self._keyring.membership.members

    def _set(self, members: Sequence[Member], change: str) -> Signed:
        old = self._keyring.membership
        check_membership(membership := old.replace(members=tuple(members), serial=old.serial + 1))
        order = people.Order(action="gateways", subject=change, credential=(signed := self._keyring.sign(membership)))
        self._connection.await_workers(people.SetGateways(order=self._keyring.sign(order)), change)
        self._connection.rpc.adopt(signed)
        return signed

    def add(self, gateway: Member) -> Signed:
        """Returns the new membership, which the gateway's operator needs."""
        if gateway.role != "gateway":
            raise InputError("Only a gateway can be added. The workers hold the shares, so their number is fixed.")
        if gateway in (members := self._members()):
            return self._connection.rpc.membership
        return self._set([*members, gateway], f"added {gateway.name}")

    def remove(self, name: str) -> None:
        if len(rest := [each for each in self._members() if (each.name, each.role) != (name, "gateway")]) == len(
            self._keyring.membership.members
        ):
            raise InputError(f"There is no gateway {name[:64]!r}. `warifu status` shows the parties.")
        self._set(rest, f"removed {name}")


class Spaces:
    def __init__(self, connection: Connection) -> None:
        self._ask = connection.ask

    def create(self, name: str, kind: str = "shared", members: Sequence[str] = ()) -> None:
        self._ask(checked(catalogue.CreateSpace, name=name, kind=kind, members=tuple(members)), Done)

    def list(self) -> tuple[Space, ...]:
        return self._ask(catalogue.ListSpaces(), catalogue.SpaceList).spaces

    def add(self, space: str, user: str) -> None:
        self._ask(catalogue.SetMember(space=space, user=user, on=True), Done)

    def remove(self, space: str, user: str) -> None:
        self._ask(catalogue.SetMember(space=space, user=user, on=False), Done)


def _read_token(text: str) -> tuple[Token, Invitation]:
    try:
        # A mail program may have wrapped it.
        token = Token.unpack(base64.urlsafe_b64decode("".join(text.split()).removeprefix(_TOKEN_PREFIX) + "=="))
        return token, Invitation.unpack(token.invitation.content)
    except (ValueError, BadMessageError):
        raise InputError("That is not a whole token. Copy all that `warifu user invite` printed.") from None


def join(directory: str | os.PathLike[str], token: str, bus: Bus | None = None) -> User:
    """Make keys, enrol them, and write a profile. If the answer gets lost, the same call can be made again."""
    path, (opened, invitation) = Path(directory), _read_token(token)
    if path.is_file() or {each.name for each in path.glob("*")} - {KEYS}:
        raise InputError(f"{path} is not empty. Choose a new folder for the profile.")
    if fresh := not (path / KEYS).exists():
        write_keys(path, PrivateKeys.generate())
    keys = read_keys(path)
    user = keys.member(invitation.name, "user", invitation.role)
    unsigned = Credential(invitation=opened.invitation, signing_key=user.signing_key, exchange_key=user.exchange_key)
    credential = sign(Ed25519PrivateKey.from_private_bytes(opened.secret), user.name, opened.cluster, unsigned)
    keyring = Keyring(user.name, keys, Membership(cluster=opened.cluster, members=(*opened.gateways, user)))
    settings = PartySettings(
        name=user.name, admin_key="", broker=opened.broker, authority=opened.authority, own_account=opened.own_account
    )
    try:
        membership = _enrol(Folder(path, settings, keyring, opened.invitation, credential), bus).membership
    except NotPermittedError:
        if fresh:
            (path / KEYS).unlink()
        raise
    if digest(Membership.unpack(membership.content).lasting().pack()) != opened.fingerprint:
        raise NotPermittedError(
            "The cluster's membership is not the one that the token names. Ask the admin for another."
        )
    (admin,) = [member for member in Membership.unpack(membership.content).members if member.name == ADMIN]
    verify(Membership, membership, opened.cluster, admin.signing_key)
    write_folder(path, settings.replace(admin_key=admin.signing_key.hex()), membership, credential)
    return User(name=user.name, role=invitation.role, state="active", credential=credential)


def _enrol(folder: Folder, bus: Bus | None) -> Welcome:
    gateways = folder.keyring.membership.names("gateway")
    with closing(UserRpcClient(folder, bus or rabbit_bus(folder))) as rpc:
        rpc.start()
        request = people.Enrol.model_validate({"credential": folder.credential})
        # One at a time, so that a refusal is logged once.
        for gateway in gateways * 2:
            reply = rpc.gather({gateway: request}, _ENROLLING_SECONDS / len(gateways)).get(gateway)
            if reply and not isinstance(reply, Later):
                return expected(Welcome, gateway, reply)
    raise no_answer("the coordinator through any gateway", 2 * _ENROLLING_SECONDS)
