"""A party's folder or a user's profile: settings, private keys and the signed membership."""

from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from ..schemas.cluster import Membership, PartySettings, PublicKey, Role
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.wire import Record, Signed
from .keys import Keyring, PrivateKeys, verify

SETTINGS, _KEYS, _MEMBERSHIP = "settings.json", "private-keys", "membership"


class _KeyFile(Record):
    signing: PublicKey
    exchange: PublicKey


@dataclass(frozen=True)
class Folder:
    path: Path
    settings: PartySettings
    keyring: Keyring

    @property
    def role(self) -> Role:
        return self.keyring.member(self.settings.name).role


def write_folder(path: Path, settings: PartySettings, keys: PrivateKeys, membership: Signed) -> None:
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    key_file = _KeyFile(signing=keys.signing.private_bytes_raw(), exchange=keys.exchange.private_bytes_raw())
    contents = {
        _KEYS: key_file.pack(),
        _MEMBERSHIP: membership.pack(),
        SETTINGS: settings.model_dump_json(indent=2).encode() + b"\n",
    }
    for name, content in contents.items():
        (path / name).touch(0o600, exist_ok=False)
        (path / name).write_bytes(content)


def read_folder(path: Path) -> Folder:
    if not (path / SETTINGS).is_file():
        raise InputError(f"{path} holds no {SETTINGS}. Name one of the folders that `warifu init` wrote.")
    try:
        settings = PartySettings.model_validate_json((path / SETTINGS).read_text("utf-8-sig"))
        key_file = _KeyFile.unpack((path / _KEYS).read_bytes())
        signed = Signed.unpack((path / _MEMBERSHIP).read_bytes())
        cluster = Membership.unpack(signed.content).cluster
        membership = verify(Membership, signed, cluster, bytes.fromhex(settings.admin_key))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"Correct {path / SETTINGS}: {' '.join(map(str, problem['loc']))} {problem['msg']}.") from None
    except (OSError, ValueError, BadMessageError, NotPermittedError) as error:
        raise InputError(f"{path} cannot be used. Restore it from a backup. ({error})") from None
    keys = PrivateKeys(
        Ed25519PrivateKey.from_private_bytes(key_file.signing), X25519PrivateKey.from_private_bytes(key_file.exchange)
    )
    if not any(member == keys.member(settings.name, member.role) for member in membership.members):
        raise InputError(f"The keys in {path} are not those of {settings.name} in the cluster's membership.")
    return Folder(path, settings, Keyring(settings.name, keys, membership))
