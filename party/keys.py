"""A party's private keys, and what it can sign, verify, seal and unseal with them."""

import copy
import hashlib
import os
from dataclasses import dataclass
from typing import TypeVar

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..schemas.cluster import ADMIN, Member, Membership, Role, UserRole, check_membership
from ..schemas.errors import BadMessageError, NotPermittedError
from ..schemas.people import Credential, Invitation
from ..schemas.wire import Record, Signed, pack, short

R = TypeVar("R", bound=Record)
Context = tuple[str | int | float | bytes, ...]
"""What sealed bytes are for. They open only under the same context."""

_SALT_BYTES, _NONCE_BYTES = 16, 12


def new_id() -> str:
    return os.urandom(16).hex()


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def derive(secret: bytes, context: Context) -> bytes:
    return HKDF(SHA256(), 32, salt=b"warifu", info=pack(context)).derive(secret)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise BadMessageError("A public key is unusable.") from None


@dataclass(frozen=True)
class PrivateKeys:
    signing: Ed25519PrivateKey
    exchange: X25519PrivateKey

    @classmethod
    def generate(cls) -> "PrivateKeys":
        return cls(Ed25519PrivateKey.generate(), X25519PrivateKey.generate())

    def member(self, name: str, role: Role, user_role: UserRole | None = None) -> Member:
        signing, exchange = public_bytes(self.signing), public_bytes(self.exchange)
        return Member(name=name, role=role, signing_key=signing, exchange_key=exchange, user_role=user_role)


def public_bytes(key: Ed25519PrivateKey | X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def fingerprint(data: bytes) -> str:
    """For people to compare."""
    return digest(data)[:16].hex(" ", 2)


def sign(key: Ed25519PrivateKey, signer: str, cluster: str, record: Record) -> Signed:
    content = record.pack()
    return Signed(signer=signer, content=content, signature=key.sign(_to_sign(type(record), signer, cluster, content)))


def _to_sign(kind: type[Record], signer: str, cluster: str, content: bytes) -> bytes:
    return pack(("warifu", kind.tag, cluster, signer, content))


def verify(kind: type[R], signed: Signed, cluster: str, signing_key: bytes) -> R:
    try:
        Ed25519PublicKey.from_public_bytes(signing_key).verify(
            signed.signature, _to_sign(kind, signed.signer, cluster, signed.content)
        )
    except InvalidSignature:
        raise NotPermittedError(
            f"The {kind.tag.partition('/')[0].lower()} does not bear {signed.signer}'s signature."
        ) from None
    return kind.unpack(signed.content)


class Keyring:
    def __init__(self, name: str, keys: PrivateKeys, membership: Membership) -> None:
        self.name, self.membership, self._keys = name, membership, keys
        self.cluster, self.workers = membership.cluster, membership.names("worker")
        self._members = {member.name: member for member in membership.members}
        self._users: dict[str, Member] = {}
        self._pair_secrets: dict[str, bytes] = {}

    def member(self, name: str) -> Member:
        if not (member := self._members.get(name) or self._users.get(name)):
            raise NotPermittedError(f"{name} is not a member of this cluster.")
        return member

    def adopt(self, signed: Signed) -> bool:
        """Only the gateways can change, since the workers hold the shares."""
        membership = verify(Membership, signed, self.cluster, self._members[ADMIN].signing_key)
        if membership.serial <= self.membership.serial:
            return False
        check_membership(membership)
        if membership.lasting() != self.membership.lasting():
            raise NotPermittedError("A new membership may differ only in its gateways.")
        self._members, self._pair_secrets = {member.name: member for member in membership.members}, {}
        self.membership = membership
        return True

    def invitation(self, signed: Signed) -> Invitation:
        if signed.signer != ADMIN:
            raise NotPermittedError("Only the admin can invite a user.")
        invitation = self.verify(Invitation, signed)
        if invitation.name in self._members or invitation.role == "admin":
            raise NotPermittedError("An invitation cannot make another admin, or take a server's name.")
        return invitation

    def holder(self, signed: Signed) -> Member:
        """The user whom a credential proves. Whether its invitation was used before is for the caller to know."""
        invitation = self.invitation(Credential.unpack(short(signed).content).invitation)
        keys = verify(Credential, signed.replace(signer=invitation.name), self.cluster, invitation.key)
        return Member(
            name=invitation.name, role="user", user_role=invitation.role,
            signing_key=keys.signing_key, exchange_key=keys.exchange_key,
        )  # fmt: skip

    def admit(self, user: Member) -> None:
        """A name keeps the keys that it first had."""
        if self._users.setdefault(user.name, user) != user:
            raise NotPermittedError(f"{user.name} is known by other keys.")

    def meeting(self, other: Member, secret: bytes | None = None) -> "Keyring":
        """A keyring for one other member, admitted or not. A `secret` stands in for the pair's lasting one."""
        keyring = copy.copy(self)
        keyring._users, keyring._pair_secrets = {other.name: other}, {other.name: secret} if secret else {}
        return keyring

    def sign(self, record: Record) -> Signed:
        return sign(self._keys.signing, self.name, self.cluster, record)

    def verify(self, kind: type[R], signed: Signed) -> R:
        return verify(kind, signed, self.cluster, self.member(signed.signer).signing_key)

    def secret_with(self, other: str, context: Context) -> bytes:
        """Only these two members can derive it."""
        if other not in (known := self._pair_secrets):
            known[other] = agree(self._keys.exchange, self.member(other).exchange_key)
        return derive(known[other], context)

    def _cipher(self, sender: str, recipient: str, salt: bytes) -> AESGCM:
        """Its key also proves the sender. The salt makes it one message's."""
        other = recipient if sender == self.name else sender
        return AESGCM(self.secret_with(other, ("pair", self.cluster, sender, recipient, salt)))

    def seal(self, recipient: str, context: Context, plain: bytes) -> bytes:
        salt, nonce = os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
        return salt + nonce + self._cipher(self.name, recipient, salt).encrypt(nonce, plain, pack(context))

    def unseal(self, sender: str, context: Context, sealed: bytes) -> bytes:
        salt, rest = sealed[:_SALT_BYTES], memoryview(sealed)[_SALT_BYTES:]
        try:
            cipher = self._cipher(sender, self.name, salt)
            return cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], pack(context))
        except (InvalidTag, ValueError, NotPermittedError):
            raise BadMessageError(f"Data said to come from {sender} is forged or damaged.") from None
