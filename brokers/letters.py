"""Seals control messages into envelopes, and refuses the forged, the stale and the replayed."""

import time
from pathlib import Path

from ..schemas.control import Envelope, Letter
from ..schemas.errors import BadMessageError, WarifuError
from ..schemas.wire import WIRE_VERSION
from .database import Database
from .keys import Context, Keyring, new_id

FRESH_SECONDS = 300


def _context(envelope: Envelope) -> Context:
    return "letter", envelope.version, envelope.id, envelope.sent_at


def seal_letter(keyring: Keyring, recipient: str, letter: Letter) -> Envelope:
    empty = Envelope(
        version=WIRE_VERSION, sender=keyring.name, recipient=recipient, id=new_id(), sent_at=time.time(), sealed=b""
    )
    return empty.but(sealed=keyring.seal(recipient, _context(empty), letter.pack()))


def open_letter(keyring: Keyring, body: bytes) -> tuple[Envelope, Letter]:
    envelope = Envelope.unpack(body)
    if envelope.version != WIRE_VERSION:
        raise BadMessageError(
            f"{envelope.sender} speaks wire format {envelope.version}, not {WIRE_VERSION}. Run the same version."
        )
    if envelope.recipient != keyring.name:
        raise BadMessageError(f"A message is addressed to {envelope.recipient}.")
    return envelope, Letter.unpack(keyring.unseal(envelope.sender, _context(envelope), envelope.sealed))


class ReplayGuard:
    """Remembers envelopes, also across restarts, for as long as they count as fresh."""

    def __init__(self, folder: Path) -> None:
        schema = "CREATE TABLE seen (id TEXT PRIMARY KEY, sent_at REAL); CREATE INDEX by_age ON seen (sent_at)"
        self._database = Database(folder / "seen.sqlite", 1, schema, fsync=False)

    def is_new(self, envelope: Envelope) -> bool:
        now = time.time()
        if abs(now - envelope.sent_at) > FRESH_SECONDS:
            raise WarifuError(
                f"The clocks of {envelope.sender} and {envelope.recipient} differ by more than "
                f"{FRESH_SECONDS // 60} minutes. Set them right."
            )
        with self._database.transaction() as database:
            database.execute("DELETE FROM seen WHERE sent_at < ?", (now - 2 * FRESH_SECONDS,))
            entry = (f"{envelope.sender} {envelope.id}", envelope.sent_at)
            return database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", entry).rowcount == 1

    def close(self) -> None:
        self._database.close()
