"""Keys that live only in memory, so that a letter on the broker's disk stays closed to whoever steals a folder later.

Each party has a *fresh key*, which it replaces now and then. A letter is sealed under the secret of its sender's and
its recipient's fresh keys, together with that of their long-term keys, which proves the sender.
"""

import threading
import time
from collections import deque
from functools import lru_cache, partial
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..schemas.errors import BadMessageError
from .keys import Keyring, agree, derive, public_bytes

REPLACE_SECONDS = 600.0
"""How long a key seals letters. It opens them for at least as long again."""
_CACHED_SECRETS = 1024


class LapsedKeyError(BadMessageError):
    """A letter was sealed to a fresh key that its recipient does not have, as after a restart."""


class _OwnKey:
    def __init__(self) -> None:
        private = X25519PrivateKey.generate()
        self.public = public_bytes(private)
        self.secret_with = lru_cache(_CACHED_SECRETS)(partial(agree, private))
        self.made_at = time.monotonic()


class _PeerKey(NamedTuple):
    public: bytes
    sent_at: float
    """By the peer's clock."""
    heard_at: float


class FreshKeys:
    """One party's last two fresh keys, and the latest that it has heard from each server."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._own = deque([_OwnKey()], maxlen=2)
        self._peers: dict[str, _PeerKey] = {}
        self._lock = threading.Condition()

    def own(self) -> bytes:
        """Return the public key that this party seals with now."""
        with self._lock:
            if time.monotonic() - self._own[-1].made_at > REPLACE_SECONDS:
                self._own.append(_OwnKey())
            return self._own[-1].public

    def of(self, server: str, wait_seconds: float = 0) -> bytes | None:
        """Return a server's public key, or None if it has not been heard lately."""

        def recent() -> bytes | None:
            known = self._peers.get(server)
            return known.public if known and time.monotonic() - known.heard_at < REPLACE_SECONDS / 2 else None

        with self._lock:
            return self._lock.wait_for(recent, wait_seconds)

    def note(self, server: str, public: bytes, sent_at: float, is_greeting: bool = False) -> None:
        """Remember a server's key, unless its letter was overtaken. A greeting always counts, as clocks get reset."""
        with self._lock:
            known = self._peers.get(server)
            if is_greeting or not known or sent_at > known.sent_at:
                self._peers[server] = _PeerKey(public, sent_at, time.monotonic())
                self._lock.notify_all()

    def keyring(self, peer: str, own_public: bytes, peers_public: bytes) -> Keyring:
        """Return the keyring for letters under two fresh keys, in either direction."""
        with self._lock:
            own = next((key for key in self._own if key.public == own_public), None)
        if own is None:
            raise LapsedKeyError(f"A message from {peer} was sealed to a key that {self._keyring.name} no longer has.")
        long_term = self._keyring.secret_with(peer, ("fresh",))
        secret = derive(own.secret_with(peers_public) + long_term, ("fresh", *sorted((own_public, peers_public))))
        return self._keyring.for_peer(self._keyring.member(peer), secret)
