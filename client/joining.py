"""Invitation tokens, and how a newcomer turns one into a profile.

A token holds a one-time private key, whose public half the admin has signed into an invitation. The newcomer signs
their own keys with it. So every server can follow a user's credential back to the admin.
"""

import base64
import os
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..brokers.bus import Bus
from ..local.serving import rabbit_bus
from ..party.folders import KEYS, Folder, read_keys, write_folder, write_keys
from ..party.keys import Keyring, PrivateKeys, digest, sign, verify
from ..party.rpc_client import expected, no_answer
from ..schemas.cluster import ADMIN, Member, Membership, PartySettings
from ..schemas.control import Later
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.people import Credential, Enrol, Invitation, Token, User, Welcome
from ..schemas.wire import Signed
from ..schemas.wording import action, phrase
from .sign_in import UserRpcClient

_TOKEN_PREFIX = "warifu1."
_MAX_GATEWAYS_IN_A_TOKEN = 3
_ENROLLING_PASSES = 2
_SECONDS_PER_PASS = 10


def write_token(admin: Folder, invitation: Signed, one_time_key: Ed25519PrivateKey) -> str:
    """Return the text that an invited person needs to find the cluster and to join it."""
    membership = admin.keyring.membership
    gateways = [member for member in membership.members if member.role == "gateway"]
    token = Token(
        broker=admin.settings.broker,
        cluster=admin.keyring.cluster,
        authority=admin.settings.authority,
        own_account=admin.settings.own_account,
        fingerprint=_fingerprint(membership),
        gateways=tuple(random.sample(gateways, min(len(gateways), _MAX_GATEWAYS_IN_A_TOKEN))),
        invitation=invitation,
        secret=one_time_key.private_bytes_raw(),
    )
    return _TOKEN_PREFIX + base64.urlsafe_b64encode(token.pack()).decode().rstrip("=")


def read_token(text: str) -> tuple[Token, Invitation]:
    """Return what a token holds, or refuse one that is not whole."""
    unwrapped = "".join(text.split())  # a mail program may have broken it into lines
    try:
        token = Token.unpack(base64.urlsafe_b64decode(unwrapped.removeprefix(_TOKEN_PREFIX) + "=="))
        return token, Invitation.unpack(token.invitation.content)
    except (ValueError, BadMessageError):
        raise InputError(
            "That is not a whole token.",
            field="token",
            remedy=phrase("Copy all that {} printed.", action("user invite")),
        ) from None


def _fingerprint(membership: Membership) -> bytes:
    """Return a digest of the part of a membership that stays when gateways come and go."""
    return digest(membership.without_gateways().pack())


def join(
    directory: str | os.PathLike[str],
    token: str,
    bus: Bus | None = None,
    *,
    certificate: str | os.PathLike[str] | None = None,
) -> User:
    """Make keys, enrol them, and write a profile. If the answer gets lost, the same call can be made again.

    `certificate` is a PEM file with a certificate and its key, for a broker that asks for one.
    """
    path = Path(directory)
    contents, invitation = read_token(token)
    if path.is_file() or any(file.name != KEYS for file in path.glob("*")):
        raise InputError(f"{path} is not empty.", field="directory", remedy="Choose a new folder for the profile.")
    is_first_try = not (path / KEYS).exists()
    if is_first_try:
        write_keys(path, PrivateKeys.generate())

    folder, credential = _provisional_profile(path, contents, invitation)
    if certificate:
        folder = replace(folder, settings=folder.settings.replace(certificate=str(Path(certificate).resolve())))
    try:
        membership = _enrol(folder, credential, bus).membership
    except NotPermittedError:
        if is_first_try:  # keys from an earlier try may have been enrolled, and must not be lost
            (path / KEYS).unlink()
        raise
    admin = _verified_admin(membership, contents)
    write_folder(path, folder.settings.replace(admin_key=admin.signing_key.hex()), membership, credential)
    return User(name=invitation.name, role=invitation.role, state="active", credential=credential)


def _provisional_profile(path: Path, token: Token, invitation: Invitation) -> tuple[Folder, Signed]:
    """Return a profile in memory that knows only the token's gateways, and the newcomer's credential."""
    keys = read_keys(path)
    user = keys.member(invitation.name, "user", invitation.role)
    credential = sign(
        Ed25519PrivateKey.from_private_bytes(token.secret),
        user.name,
        token.cluster,
        Credential(invitation=token.invitation, signing_key=user.signing_key, exchange_key=user.exchange_key),
    )
    keyring = Keyring(user.name, keys, Membership(cluster=token.cluster, members=(*token.gateways, user)))
    settings = PartySettings(
        name=user.name, admin_key="", broker=token.broker, authority=token.authority, own_account=token.own_account
    )
    # No signed membership has come yet, so the invitation stands in its place.
    return Folder(path, settings, keyring, token.invitation, credential), credential


def _enrol(folder: Folder, credential: Signed, bus: Bus | None) -> Welcome:
    """Present a credential to the coordinator, through the first gateway that answers."""
    gateways = folder.keyring.membership.names("gateway")
    request = Enrol(credential=credential)
    with closing(UserRpcClient(folder, bus or rabbit_bus(folder))) as rpc:
        rpc.start()
        # One at a time, so that a refusal is logged once.
        for gateway in gateways * _ENROLLING_PASSES:
            replies = rpc.gather({gateway: request}, _SECONDS_PER_PASS / len(gateways))
            reply = replies.get(gateway)
            if reply and not isinstance(reply, Later):
                return expected(Welcome, gateway, reply)
    raise no_answer("the coordinator through any gateway", _ENROLLING_PASSES * _SECONDS_PER_PASS)


def _verified_admin(signed: Signed, token: Token) -> Member:
    """Return the admin of a membership, if it is the one that the token names and the admin has signed it."""
    membership = Membership.unpack(signed.content)
    if _fingerprint(membership) != token.fingerprint:
        raise NotPermittedError(
            "The cluster's membership is not the one that the token names.", remedy="Ask the admin for another."
        )
    (admin,) = [member for member in membership.members if member.name == ADMIN]
    verify(Membership, signed, token.cluster, admin.signing_key)
    return admin
