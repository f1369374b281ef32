"""Seals control messages into envelopes, and refuses the forged, the stale and the replayed."""

import time
from pathlib import Path

from ..schemas.errors import BadMessageError, WarifuError
from ..schemas.letters import Envelope, Letter, PackedLetter
from ..schemas.wire import WIRE_VERSION, software_version, unpack
from .database import Database
from .keys import Context, Keyring, new_id

FRESH_SECONDS = 300
"""How far an envelope's time may be from the recipient's clock."""

_PRUNE_SECONDS = 10.0
_MIGRATIONS = ["CREATE TABLE seen (id TEXT PRIMARY KEY, sent_at REAL); CREATE INDEX by_age ON seen (sent_at)"]


def _context(envelope: Envelope) -> Context:
    fields = "letter", envelope.version, envelope.id, envelope.sent_at, envelope.credential, envelope.session or ""
    fresh_keys = envelope.sender_key or b"", envelope.recipient_key or b""
    return (*fields, *fresh_keys) if any(fresh_keys) else fields


def seal_letter(
    keyring: Keyring,
    recipient: str,
    letter: Letter,
    credential: bytes = b"",
    session: str | None = None,
    sender_key: bytes | None = None,
    recipient_key: bytes | None = None,
) -> Envelope:
    """Seal a letter into a new envelope, which has an id of its own and the present time."""
    empty = Envelope(
        version=WIRE_VERSION,
        sender=keyring.name,
        recipient=recipient,
        id=new_id(),
        sent_at=time.time(),
        sealed=b"",
        credential=credential,
        session=session,
        sender_key=sender_key,
        recipient_key=recipient_key,
    )
    return empty.model_copy(update={"sealed": keyring.seal(recipient, _context(empty), letter.view())})


def open_letter(keyring: Keyring, envelope: Envelope) -> Letter:
    """Return the letter in an envelope, or raise `BadMessageError`."""
    if envelope.version != WIRE_VERSION:
        raise version_error(envelope)
    return Letter.unpack(_unseal(keyring, envelope))


def open_any_version(keyring: Keyring, envelope: Envelope) -> PackedLetter:
    """Prove an envelope's sender and read its letter's addressing, whatever its wire version."""
    return unpack(PackedLetter, _unseal(keyring, envelope), flat=True)


def _unseal(keyring: Keyring, envelope: Envelope) -> bytes:
    if envelope.recipient != keyring.name:
        raise BadMessageError(f"A message is addressed to {envelope.recipient}.")
    return keyring.unseal(envelope.sender, _context(envelope), envelope.sealed)


def version_error(envelope: Envelope) -> BadMessageError:
    """Return the error for an envelope of another wire version, which says who must upgrade."""
    if envelope.version < WIRE_VERSION:
        relation = "an older"
        remedy = f"{envelope.sender} must upgrade to warifu {software_version()}."
    else:
        relation = "a newer"
        remedy = f"{envelope.recipient} must upgrade from warifu {software_version()}."
    return BadMessageError(
        f"{envelope.sender} runs {relation} warifu than {envelope.recipient}: "
        f"it speaks wire format {envelope.version}, not {WIRE_VERSION}.",
        remedy=remedy,
    )


class ReplayFilter:
    """Remembers envelopes, also across restarts, for as long as they count as fresh."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "seen.sqlite", _MIGRATIONS, fsync=False)
        self._prune_at = 0.0

    def is_new(self, envelope: Envelope) -> bool:
        """Record an envelope, and return whether it is the first with its id. Refuse one that is not fresh."""
        now = time.time()
        if abs(now - envelope.sent_at) > FRESH_SECONDS:
            raise WarifuError(
                f"The clocks of {envelope.sender} and {envelope.recipient} differ by more than "
                f"{FRESH_SECONDS // 60} minutes.",
                remedy="Set them right.",
            )
        key = f"{envelope.sender} {envelope.id}"
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_SECONDS
            self._database.query("DELETE FROM seen WHERE sent_at < ?", now - 2 * FRESH_SECONDS)
        return self._database.insert("seen", "IGNORE", id=key, sent_at=envelope.sent_at)

    def close(self) -> None:
        self._database.close()
