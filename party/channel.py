"""The sealed, numbered streams of one attempt, on top of a line."""

import os
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..brokers.bus import ALL_WORKERS, Line
from ..schemas.cluster import COORDINATOR
from ..schemas.errors import BadMessageError, UnreachableError, WarifuError
from ..schemas.refusals import Refusal
from ..schemas.rounds import Frame, Signal, Topic
from ..schemas.wire import WIRE_VERSION, pack, unpack
from .handshake import AttemptKeys
from .keys import derive

_GLANCE_SECONDS = 0.2
_NONCE = struct.Struct("<Q4x")
_MAX_EARLY_FRAMES = 16


class AbandonedError(WarifuError):
    """This party was told to stop the attempt."""


@dataclass
class _Stream:
    """One direction and topic. It has its own key, so its positions serve as nonces."""

    cipher: AESGCM
    position: int = 0
    arrived: deque[bytes] = field(default_factory=deque)


class Channel:
    def __init__(self, line: Line, keys: AttemptKeys, abandoned: threading.Event, deadline_seconds: float) -> None:
        self._line, self.keys, self._abandoned, self.deadline_seconds = line, keys, abandoned, deadline_seconds
        self._outgoing: dict[tuple[str, Topic], _Stream] = {}
        self._incoming: dict[tuple[str, Topic], _Stream] = {}
        self._early_openings: dict[str, deque[Frame]] = {}
        for peer in keys.peers:
            for topic in ("key-part", "corrections", "signal", "step"):
                self._outgoing[peer, topic] = _stream(keys.link_key(keys.name, peer), topic)
                self._incoming[peer, topic] = _stream(keys.link_key(peer, keys.name), topic)

    def join_workers(self) -> bytes:
        """Agree with the other workers on a secret that the coordinator cannot derive.

        It keys the openings. Returns a second seed from it, for whatever else only workers may know.
        """
        name, peers = self.keys.name, [peer for peer in self.keys.peers if peer != COORDINATOR]
        self._early_openings = {peer: deque(maxlen=_MAX_EARLY_FRAMES) for peer in peers}
        parts = {name: os.urandom(32)}
        for peer in peers:
            self.send(peer, "key-part", parts[name])
        parts |= zip(peers, self.receive(peers, "key-part"), strict=True)
        secret = derive(b"".join(parts[worker] for worker in sorted(parts)), ("workers", self.keys.transcript))
        self._outgoing[ALL_WORKERS, "opening"] = _stream(secret, name)
        self._incoming |= {(peer, "opening"): _stream(secret, peer) for peer in peers}
        for peer in peers:
            self._outgoing[peer, "part"] = _stream(secret, f"{name} to {peer}")
            self._incoming[peer, "part"] = _stream(secret, f"{peer} to {name}")
            for frame in self._early_openings.pop(peer):
                self._accept(frame)
        return derive(secret, ("seed",))

    def send(self, to: str, topic: Topic, payload: bytes | memoryview) -> None:
        stream = self._outgoing[to, topic]
        position, stream.position = stream.position, stream.position + 1
        sealed = stream.cipher.encrypt(_NONCE.pack(position), payload, None)
        self._line.send(to, pack(Frame(WIRE_VERSION, self.keys.name, topic, position, sealed)))

    def receive(self, senders: Sequence[str], topic: Topic, deadlines: float = 1) -> list[bytes]:
        """The next payload from each of the senders."""
        deadline, payloads = time.monotonic() + deadlines * self.deadline_seconds, []
        for sender in senders:
            arrived = self._incoming[sender, topic].arrived
            while not arrived:
                if not self.listen(wait=True) and time.monotonic() > deadline:
                    raise self.missing([name for name in senders[len(payloads) :] if not self.arrived(name, topic)])
            payloads.append(arrived.popleft())
        return payloads

    def missing(self, parties: Sequence[str]) -> UnreachableError:
        return UnreachableError(f"{self.keys.name} waited in vain for {' and '.join(parties)}.")

    def arrived(self, sender: str, topic: Topic) -> deque[bytes]:
        return self._incoming[sender, topic].arrived

    def listen(self, wait: bool) -> bool:
        """Take in one frame, and say whether a genuine one came. A wait lasts only a moment."""
        if self._abandoned.is_set():
            raise AbandonedError("The attempt was stopped.")
        body = self._line.receive(_GLANCE_SECONDS if wait else 0)
        try:
            return body is not None and self._accept(unpack(Frame, body, flat=True))
        except BadMessageError:
            return False

    def _accept(self, frame: Frame) -> bool:
        stream = self._incoming.get((frame.sender, frame.topic))
        if not stream:
            # A quicker worker can be one round ahead of this one's key.
            if frame.topic in ("opening", "part") and frame.sender in self._early_openings:
                self._early_openings[frame.sender].append(frame)
            return False
        if frame.version != WIRE_VERSION or frame.position < stream.position:
            return False
        try:
            payload = stream.cipher.decrypt(_NONCE.pack(frame.position), frame.sealed, None)
        except InvalidTag:
            return False
        if frame.position > stream.position:
            raise UnreachableError(f"A message from {frame.sender} to {self.keys.name} was lost.")
        stream.position += 1
        if frame.topic == "signal" and isinstance(signal := unpack(Signal, payload), Refusal):
            raise signal.error()
        stream.arrived.append(payload)
        return True


def _stream(secret: bytes, label: str) -> _Stream:
    return _Stream(AESGCM(derive(secret, ("stream", label))))
