"""Keeps a key for each signed-in connection, which the paper calls key generation.

A key lives only in memory, and ends with its connection.
"""

import threading
import time
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..party import contexts
from ..party.keys import Keyring, agree, derive, new_id, public_bytes
from ..schemas.cluster import Member
from ..schemas.errors import BadMessageError
from ..schemas.people import SignedIn, SignIn

IDLE_SECONDS = 300.0
"""How long an unused session lasts, for a client that went away without signing out."""
_MAX_SESSIONS_PER_USER = 256
_LOAD_SECONDS = 30.0
"""A session that was used this recently counts towards the gateway's load."""


@dataclass
class _Session:
    user: str
    keyring: Keyring
    used_at: float


class Sessions:
    """The open sessions of one gateway."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._lock = threading.Lock()
        self._open: dict[str, _Session] = {}

    def __len__(self) -> int:
        return len(self._open)

    def begin(self, user: Member, request: SignIn) -> SignedIn:
        """Open a session under a key from the user's fresh key and a fresh one of the gateway's."""
        session = new_id()
        private_key = X25519PrivateKey.generate()
        public_key = public_bytes(private_key)
        context = contexts.session(session, request.exchange_key, public_key)
        secret = derive(agree(private_key, request.exchange_key), context)
        now = time.monotonic()
        with self._lock:
            self._make_room(user.name, now)
            load = sum(now - each.used_at < _LOAD_SECONDS for each in self._open.values())
            self._open[session] = _Session(user.name, self._keyring.for_peer(user, secret), now)
        return SignedIn(session=session, exchange_key=public_key, idle_seconds=IDLE_SECONDS, load=load)

    def _make_room(self, user: str, now: float) -> None:
        """Drop the idle sessions, and the user's least recently used one if they are at the limit."""
        self._open = {key: each for key, each in self._open.items() if now - each.used_at < IDLE_SECONDS}
        own = [key for key, each in self._open.items() if each.user == user]
        if len(own) >= _MAX_SESSIONS_PER_USER:
            least_recent = min(own, key=lambda key: self._open[key].used_at)
            del self._open[least_recent]

    def keyring(self, session: str, user: str) -> Keyring:
        """Return the keyring of a user's open session, or raise `BadMessageError`."""
        found = self._open.get(session)
        if not found or found.user != user or time.monotonic() - found.used_at >= IDLE_SECONDS:
            raise BadMessageError("A message came under a session's key that has expired.")
        return found.keyring

    def note_use(self, session: str) -> None:
        """Keep a session from going idle."""
        if found := self._open.get(session):
            found.used_at = time.monotonic()

    def end(self, session: str) -> None:
        """Forget a session's key."""
        with self._lock:
            self._open.pop(session, None)
