"""A party's folder or a user's profile: settings, private keys and the signed membership."""

from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from ..schemas.cluster import Membership, PartySettings, PublicKey, Role
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.wire import Record, Signed
from ..tables.files import write_whole
from .keys import Keyring, PrivateKeys, verify

SETTINGS, KEYS, MEMBERSHIP, _CREDENTIAL = "settings.json", "private-keys", "membership", "credential"
HEARTBEAT = "heartbeat"
"""A file that a party touches for as long as it is connected."""


class _KeyFile(Record):
    signing: PublicKey
    exchange: PublicKey


@dataclass(frozen=True)
class Folder:
    path: Path
    settings: PartySettings
    keyring: Keyring
    membership: Signed
    credential: Signed | None = None
    """Of a user other than the admin."""

    @property
    def role(self) -> Role:
        return self.keyring.member(self.settings.name).role


def write_keys(path: Path, keys: PrivateKeys) -> None:
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    key_file = _KeyFile(signing=keys.signing.private_bytes_raw(), exchange=keys.exchange.private_bytes_raw())
    write_whole(path / KEYS, key_file.pack())


def read_keys(path: Path) -> PrivateKeys:
    keys = _KeyFile.unpack((path / KEYS).read_bytes())
    return PrivateKeys(
        Ed25519PrivateKey.from_private_bytes(keys.signing), X25519PrivateKey.from_private_bytes(keys.exchange)
    )


def write_folder(path: Path, settings: PartySettings, membership: Signed, credential: Signed | None = None) -> None:
    """After the keys. The settings come last, and mark the folder as whole."""
    write_whole(path / MEMBERSHIP, membership.pack())
    if credential:
        write_whole(path / _CREDENTIAL, credential.pack())
    write_whole(path / SETTINGS, settings.model_dump_json(indent=2).encode() + b"\n")


def read_folder(path: Path) -> Folder:
    if not (path / SETTINGS).is_file():
        raise InputError(
            f"{path} holds no {SETTINGS}. Name one of the folders that `warifu init` or `warifu join` wrote."
        )
    try:
        settings = PartySettings.model_validate_json((path / SETTINGS).read_text("utf-8-sig"))
        keys = read_keys(path)
        signed = Signed.unpack((path / MEMBERSHIP).read_bytes())
        cluster = Membership.unpack(signed.content).cluster
        membership = verify(Membership, signed, cluster, bytes.fromhex(settings.admin_key))
        keyring, credential = Keyring(settings.name, keys, membership), None
        if (path / _CREDENTIAL).exists():
            keyring.admit(keyring.holder(credential := Signed.unpack((path / _CREDENTIAL).read_bytes())))
        own = keyring.member(settings.name)
    except ValidationError as error:
        if (problem := error.errors()[0])["loc"] == ("format_version",):
            raise InputError(
                f"{path} has format {problem['input']!r}, and this warifu reads format 1. Upgrade warifu."
            ) from None
        raise InputError(f"Correct {path / SETTINGS}: {' '.join(map(str, problem['loc']))} {problem['msg']}.") from None
    except (OSError, ValueError, BadMessageError, NotPermittedError) as error:
        raise InputError(f"{path} cannot be used. Restore it from a backup. ({error})") from None
    if own != keys.member(own.name, own.role, own.user_role):
        raise InputError(f"The keys in {path} are not those of {settings.name} in the cluster's membership.")
    return Folder(path, settings, keyring, signed, credential)
