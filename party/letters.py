"""Seals control messages into envelopes, and refuses the forged, the stale and the replayed."""

import time
from pathlib import Path

from ..schemas.errors import BadMessageError, WarifuError
from ..schemas.letters import Envelope, Letter
from ..schemas.wire import WIRE_VERSION
from .database import Database
from .keys import Context, Keyring, new_id

FRESH_SECONDS = 300


def _context(envelope: Envelope) -> Context:
    return "letter", envelope.version, envelope.id, envelope.sent_at, envelope.credential, envelope.session or ""


def seal_letter(
    keyring: Keyring, recipient: str, letter: Letter, credential: bytes = b"", session: str | None = None
) -> Envelope:
    empty = Envelope(
        version=WIRE_VERSION, sender=keyring.name, recipient=recipient, id=new_id(), sent_at=time.time(), sealed=b"",
        credential=credential, session=session,
    )  # fmt: skip
    return empty.replace(sealed=keyring.seal(recipient, _context(empty), letter.pack()))


def open_letter(keyring: Keyring, envelope: Envelope) -> Letter:
    if envelope.version != WIRE_VERSION:
        raise BadMessageError(
            f"{envelope.sender} speaks wire format {envelope.version}, not {WIRE_VERSION}. Run the same version."
        )
    if envelope.recipient != keyring.name:
        raise BadMessageError(f"A message is addressed to {envelope.recipient}.")
    return Letter.unpack(keyring.unseal(envelope.sender, _context(envelope), envelope.sealed))


class ReplayFilter:
    """Remembers envelopes, also across restarts, for as long as they count as fresh."""

    def __init__(self, folder: Path) -> None:
        schema = "CREATE TABLE seen (id TEXT PRIMARY KEY, sent_at REAL); CREATE INDEX by_age ON seen (sent_at)"
        self._database = Database(folder / "seen.sqlite", [schema], fsync=False)

    def is_new(self, envelope: Envelope) -> bool:
        now = time.time()
        if abs(now - envelope.sent_at) > FRESH_SECONDS:
            raise WarifuError(
                f"The clocks of {envelope.sender} and {envelope.recipient} differ by more than "
                f"{FRESH_SECONDS // 60} minutes. Set them right."
            )
        with self._database.transaction():
            self._database.query("DELETE FROM seen WHERE sent_at < ?", now - 2 * FRESH_SECONDS)
            return self._database.insert(
                "seen", "IGNORE", id=f"{envelope.sender} {envelope.id}", sent_at=envelope.sent_at
            )

    def close(self) -> None:
        self._database.close()
