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
from ..schemas.wire import Record, Signed, pack, refuse_if_padded

R = TypeVar("R", bound=Record)
Context = tuple[str | int | float | bytes, ...]
"""What sealed bytes are for. They open only under the same context."""

_KEY_BYTES = 32
_SALT_BYTES = 16
_NONCE_BYTES = 12


def new_id() -> str:
    """Return 128 random bits in hex."""
    return os.urandom(16).hex()


def digest(data: bytes) -> bytes:
    """Return the SHA-256 of some bytes."""
    return hashlib.sha256(data).digest()


def fingerprint(data: bytes) -> str:
    """Return a short digest in groups of four hex digits, for people to compare."""
    return digest(data)[:16].hex(" ", 2)


def derive(secret: bytes, context: Context) -> bytes:
    """Derive a key from a secret with HKDF. Different contexts give independent keys."""
    return HKDF(SHA256(), _KEY_BYTES, salt=b"warifu", info=pack(context)).derive(secret)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    """Return the X25519 secret of one's own private key and another party's public key."""
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise BadMessageError("A public key is unusable.") from None


def public_bytes(key: Ed25519PrivateKey | X25519PrivateKey) -> bytes:
    """Return the public half of a private key."""
    return key.public_key().public_bytes_raw()


@dataclass(frozen=True)
class PrivateKeys:
    """A party's long-term keys: one to sign with, and one to agree on secrets with."""

    signing: Ed25519PrivateKey
    exchange: X25519PrivateKey

    @classmethod
    def generate(cls) -> "PrivateKeys":
        """Make new random keys."""
        return cls(Ed25519PrivateKey.generate(), X25519PrivateKey.generate())

    def member(self, name: str, role: Role, user_role: UserRole | None = None) -> Member:
        """Return the public record of a party that holds these keys."""
        return Member(
            name=name,
            role=role,
            signing_key=public_bytes(self.signing),
            exchange_key=public_bytes(self.exchange),
            user_role=user_role,
        )


def sign(key: Ed25519PrivateKey, signer: str, cluster: str, record: Record) -> Signed:
    """Sign a record. The signature also covers its tag, the cluster and the signer's name."""
    content = record.pack()
    signature = key.sign(_bytes_to_sign(type(record), signer, cluster, content))
    return Signed(signer=signer, content=content, signature=signature)


def verify(kind: type[R], signed: Signed, cluster: str, signing_key: bytes) -> R:
    """Return the record that was signed, or raise `NotPermittedError`."""
    public_key = Ed25519PublicKey.from_public_bytes(signing_key)
    try:
        public_key.verify(signed.signature, _bytes_to_sign(kind, signed.signer, cluster, signed.content))
    except InvalidSignature:
        noun = kind.tag.partition("/")[0].lower()
        raise NotPermittedError(f"The {noun} does not bear {signed.signer}'s signature.") from None
    return kind.unpack(signed.content)


def _bytes_to_sign(kind: type[Record], signer: str, cluster: str, content: bytes) -> bytes:
    return pack(("warifu", kind.tag, cluster, signer, content))


class Keyring:
    """One party's private keys, with the public keys of the members and of the users whom it has admitted."""

    def __init__(self, name: str, keys: PrivateKeys, membership: Membership) -> None:
        self.name = name
        self.membership = membership
        self.cluster = membership.cluster
        self.workers = membership.names("worker")
        self._keys = keys
        self._members = {member.name: member for member in membership.members}
        self._users: dict[str, Member] = {}
        self._pair_secrets: dict[str, bytes] = {}

    def member(self, name: str) -> Member:
        """Return a server, the admin or an admitted user, or raise `NotPermittedError`."""
        member = self._members.get(name) or self._users.get(name)
        if member is None:
            raise NotPermittedError(f"{name} is not a member of this cluster.")
        return member

    def adopt(self, signed: Signed) -> bool:
        """Switch to a later membership, and return whether it was later.

        Only the gateways can change, since the workers hold the shares.
        """
        membership = verify(Membership, signed, self.cluster, self._members[ADMIN].signing_key)
        if membership.serial <= self.membership.serial:
            return False
        check_membership(membership)
        if membership.without_gateways() != self.membership.without_gateways():
            raise NotPermittedError("A new membership may differ only in its gateways.")
        self._members = {member.name: member for member in membership.members}
        self._pair_secrets = {}
        self.membership = membership
        return True

    def invitation(self, signed: Signed) -> Invitation:
        """Return an invitation, or refuse one that is not the admin's or would make more than a user."""
        if signed.signer != ADMIN:
            raise NotPermittedError("Only the admin can invite a user.")
        invitation = self.verify(Invitation, signed)
        if invitation.name in self._members or invitation.role == "admin":
            raise NotPermittedError("An invitation cannot make another admin, or take a server's name.")
        return invitation

    def credential_holder(self, signed: Signed) -> Member:
        """Return the user whom a credential proves. The caller must check that its invitation is not used up."""
        unverified = Credential.unpack(refuse_if_padded(signed).content)
        invitation = self.invitation(unverified.invitation)
        credential = verify(Credential, signed.replace(signer=invitation.name), self.cluster, invitation.key)
        return Member(
            name=invitation.name,
            role="user",
            user_role=invitation.role,
            signing_key=credential.signing_key,
            exchange_key=credential.exchange_key,
        )

    def admit(self, user: Member) -> None:
        """Remember a user's keys. A name keeps the keys that it first had."""
        known = self._users.setdefault(user.name, user)
        if known != user:
            raise NotPermittedError(f"{user.name} is known by other keys.")

    def for_peer(self, other: Member, secret: bytes | None = None) -> "Keyring":
        """Return a keyring for talking to one other party, admitted or not.

        A session's `secret` stands in for the pair's long-term one.
        """
        keyring = copy.copy(self)
        keyring._users = {other.name: other}
        keyring._pair_secrets = {other.name: secret} if secret else {}
        return keyring

    def sign(self, record: Record) -> Signed:
        """Sign a record in this party's name."""
        return sign(self._keys.signing, self.name, self.cluster, record)

    def verify(self, kind: type[R], signed: Signed) -> R:
        """Return a record that a known member signed, or raise `NotPermittedError`."""
        return verify(kind, signed, self.cluster, self.member(signed.signer).signing_key)

    def secret_with(self, other: str, context: Context) -> bytes:
        """Return a secret that only this party and one other can derive."""
        pair_secrets = self._pair_secrets  # `adopt` may replace the cache meanwhile
        if other not in pair_secrets:
            pair_secrets[other] = agree(self._keys.exchange, self.member(other).exchange_key)
        return derive(pair_secrets[other], context)

    def seal(self, recipient: str, context: Context, plain: bytes | memoryview) -> bytes:
        """Encrypt bytes so that only the recipient can open them, and knows who sealed them."""
        salt = os.urandom(_SALT_BYTES)
        nonce = os.urandom(_NONCE_BYTES)
        return salt + nonce + self._cipher(self.name, recipient, salt).encrypt(nonce, plain, pack(context))

    def unseal(self, sender: str, context: Context, sealed: bytes) -> bytes:
        """Open what the sender sealed to this party under the same context, or raise `BadMessageError`."""
        salt = sealed[:_SALT_BYTES]
        nonce = sealed[_SALT_BYTES : _SALT_BYTES + _NONCE_BYTES]
        ciphertext = memoryview(sealed)[_SALT_BYTES + _NONCE_BYTES :]
        try:
            return self._cipher(sender, self.name, salt).decrypt(nonce, ciphertext, pack(context))
        except (InvalidTag, ValueError, NotPermittedError):
            raise BadMessageError(f"Data said to come from {sender} is forged or damaged.") from None

    def _cipher(self, sender: str, recipient: str, salt: bytes) -> AESGCM:
        """Return the cipher for one message. Its key depends on the direction, and so proves the sender."""
        other = recipient if sender == self.name else sender
        return AESGCM(self.secret_with(other, ("pair", self.cluster, sender, recipient, salt)))
