"""The paper's key generation: a key for one connection. It lives in memory, and ends with the connection."""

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
"""For a client that went away without signing out."""
MAX_A_USER = 256
_LATELY_SECONDS = 30.0


@dataclass
class _Session:
    user: str
    keyring: Keyring
    used_at: float


class Sessions:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring, self._lock = keyring, threading.Lock()
        self._open: dict[str, _Session] = {}

    def __len__(self) -> int:
        return len(self._open)

    def begin(self, user: Member, request: SignIn) -> SignedIn:
        session, private, now = new_id(), X25519PrivateKey.generate(), time.monotonic()
        context = contexts.session(session, request.exchange_key, public_bytes(private))
        keyring = self._keyring.meeting(user, derive(agree(private, request.exchange_key), context))
        with self._lock:
            self._open = {key: each for key, each in self._open.items() if now - each.used_at < IDLE_SECONDS}
            own = [key for key, each in self._open.items() if each.user == user.name]
            if len(own) >= MAX_A_USER:
                del self._open[min(own, key=lambda key: self._open[key].used_at)]
            load = sum(now - each.used_at < _LATELY_SECONDS for each in self._open.values())
            self._open[session] = _Session(user.name, keyring, now)
        return SignedIn(session=session, exchange_key=public_bytes(private), idle_seconds=IDLE_SECONDS, load=load)

    def keyring(self, session: str, user: str) -> Keyring:
        found = self._open.get(session)
        if not found or found.user != user or time.monotonic() - found.used_at >= IDLE_SECONDS:
            raise BadMessageError("A message came under a session's key that has expired.")
        return found.keyring

    def note_use(self, session: str) -> None:
        if found := self._open.get(session):
            found.used_at = time.monotonic()

    def end(self, session: str) -> None:
        with self._lock:
            self._open.pop(session, None)
