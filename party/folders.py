"""A party's folder or a user's profile: settings, private keys and the signed membership."""

from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from ..schemas.cluster import Membership, PartySettings, PublicKey, Role
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.wire import Record, Signed
from ..schemas.wording import action, phrase
from ..tables.files import write_whole
from .keys import Keyring, PrivateKeys, verify

SETTINGS = "settings.json"
KEYS = "private-keys"
MEMBERSHIP = "membership"
_CREDENTIAL = "credential"
HEARTBEAT = "heartbeat"
"""A file that a party touches for as long as it is connected."""


class _KeyFile(Record):
    """The raw private keys, which have the same length as public ones."""

    signing: PublicKey
    exchange: PublicKey


@dataclass(frozen=True)
class Folder:
    """The verified contents of a party's folder or a user's profile."""

    path: Path
    settings: PartySettings
    keyring: Keyring
    membership: Signed
    credential: Signed | None = None
    """The proof of a user's keys. Servers and the admin are in the membership, and have none."""

    @property
    def role(self) -> Role:
        return self.keyring.member(self.settings.name).role


def write_keys(path: Path, keys: PrivateKeys) -> None:
    """Make a folder that only its owner can read, and write private keys into it."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    key_file = _KeyFile(signing=keys.signing.private_bytes_raw(), exchange=keys.exchange.private_bytes_raw())
    write_whole(path / KEYS, key_file.pack())


def read_keys(path: Path) -> PrivateKeys:
    """Return the private keys in a folder."""
    keys = _KeyFile.unpack((path / KEYS).read_bytes())
    return PrivateKeys(
        Ed25519PrivateKey.from_private_bytes(keys.signing), X25519PrivateKey.from_private_bytes(keys.exchange)
    )


def write_folder(path: Path, settings: PartySettings, membership: Signed, credential: Signed | None = None) -> None:
    """Complete a folder that has its keys. The settings are written last, and mark it as whole."""
    write_whole(path / MEMBERSHIP, membership.pack())
    if credential:
        write_whole(path / _CREDENTIAL, credential.pack())
    write_whole(path / SETTINGS, settings.model_dump_json(indent=2).encode() + b"\n")


def read_folder(path: Path) -> Folder:
    """Read a folder and verify its signatures and keys, or raise `InputError`."""
    if not (path / SETTINGS).is_file():
        raise InputError(
            f"{path} holds no {SETTINGS}.",
            remedy=phrase("Name one of the folders that {} or {} wrote.", action("init"), action("join")),
        )
    try:
        settings = PartySettings.model_validate_json((path / SETTINGS).read_text("utf-8-sig"))
        keys = read_keys(path)
        folder = _verified_folder(path, settings, keys)
        listed = folder.keyring.member(settings.name)
    except ValidationError as error:
        raise _settings_error(path, error) from None
    except (OSError, ValueError, BadMessageError, NotPermittedError) as error:
        raise InputError(f"{path} cannot be used.", remedy=f"Restore it from a backup. ({error})") from None
    if listed != keys.member(listed.name, listed.role, listed.user_role):
        raise InputError(f"The keys in {path} are not those of {settings.name} in the cluster's membership.")
    return folder


def _verified_folder(path: Path, settings: PartySettings, keys: PrivateKeys) -> Folder:
    """Read the membership and any credential, and trace both to the admin's key in the settings."""
    signed = Signed.unpack((path / MEMBERSHIP).read_bytes())
    cluster = Membership.unpack(signed.content).cluster
    membership = verify(Membership, signed, cluster, bytes.fromhex(settings.admin_key))
    keyring = Keyring(settings.name, keys, membership)
    credential = None
    if (path / _CREDENTIAL).exists():
        credential = Signed.unpack((path / _CREDENTIAL).read_bytes())
        keyring.admit(keyring.credential_holder(credential))
    return Folder(path, settings, keyring, signed, credential)


def _settings_error(path: Path, error: ValidationError) -> InputError:
    problem = error.errors()[0]
    if problem["loc"] == ("format_version",):
        return InputError(
            f"{path} has format {problem['input']!r}, and this warifu reads format 1.", remedy="Upgrade warifu."
        )
    setting = " ".join(map(str, problem["loc"]))
    return InputError(f"Correct {path / SETTINGS}: {setting} {problem['msg']}.")
