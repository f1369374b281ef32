"""Carries the rounds of one attempt as sealed, numbered streams, on top of the bus's line.

A frame that is forged or replayed is ignored. A gap in a stream ends the attempt.
"""

import os
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..brokers.bus import ALL_WORKERS, Line
from ..schemas.cluster import COORDINATOR
from ..schemas.errors import BadMessageError, UnreachableError, WarifuError
from ..schemas.refusals import Refusal
from ..schemas.rounds import Frame, FrameWriter, Signal, Topic
from ..schemas.wire import WIRE_VERSION, unpack
from .handshake import AttemptKeys
from .keys import derive

_POLL_SECONDS = 0.2
"""How long one wait lasts, and so how soon an abandoned attempt notices."""
NONCE = struct.Struct("<Q4x")
"""Packs a frame's position as its nonce."""
_MAX_EARLY_FRAMES = 16
_KEY_PART_BYTES = 32
_PAIRWISE_TOPICS: tuple[Topic, ...] = ("key-part", "corrections", "signal", "step")
"""The topics whose keys come from the handshake. Those of the others come from `join_workers`."""


class AbandonedError(WarifuError):
    """This party was told to stop the attempt."""


@dataclass
class _Stream:
    """The frames of one direction and topic. It has its own key, so its positions serve as nonces."""

    cipher: AESGCM
    position: int = 0
    arrived: deque[bytes] = field(default_factory=deque)


def stream_cipher(secret: bytes, label: str) -> AESGCM:
    """Return the cipher of the stream with this label, under a secret that both of its ends have."""
    return AESGCM(derive(secret, ("stream", label)))


def _stream(secret: bytes, label: str) -> _Stream:
    return _Stream(stream_cipher(secret, label))


class Channel:
    """One party's end of all the streams of an attempt. One thread uses it at a time."""

    def __init__(self, line: Line, keys: AttemptKeys, abandoned: threading.Event, deadline_seconds: float) -> None:
        self.keys = keys
        self.deadline_seconds = deadline_seconds
        self._line = line
        self._abandoned = abandoned
        self._outgoing: dict[tuple[str, Topic], _Stream] = {}
        self._incoming: dict[tuple[str, Topic], _Stream] = {}
        self._early_frames: dict[str, deque[Frame]] = {}
        self._writers = {topic: FrameWriter(keys.name, topic) for topic in get_args(Topic)}
        for peer in keys.peers:
            for topic in _PAIRWISE_TOPICS:
                self._outgoing[peer, topic] = _stream(keys.link_key(keys.name, peer), topic)
                self._incoming[peer, topic] = _stream(keys.link_key(peer, keys.name), topic)

    def join_workers(self) -> bytes:
        """Key the openings with a secret that only the workers hold, and return a seed for their other secrets."""
        name = self.keys.name
        peers = [peer for peer in self.keys.peers if peer != COORDINATOR]
        self._early_frames = {peer: deque(maxlen=_MAX_EARLY_FRAMES) for peer in peers}
        secret = self._agree_on_secret(peers)
        self._outgoing[ALL_WORKERS, "opening"] = _stream(secret, name)
        for peer in peers:
            self._incoming[peer, "opening"] = _stream(secret, peer)
            self._outgoing[peer, "part"] = _stream(secret, f"{name} to {peer}")
            self._incoming[peer, "part"] = _stream(secret, f"{peer} to {name}")
            for frame in self._early_frames.pop(peer):
                self._accept(frame)
        return derive(secret, ("seed",))

    def _agree_on_secret(self, peers: Sequence[str]) -> bytes:
        """Exchange random parts with the other workers, under keys that the coordinator cannot derive."""
        own_part = os.urandom(_KEY_PART_BYTES)
        for peer in peers:
            self.send(peer, "key-part", own_part)
        parts = dict(zip(peers, self.receive(peers, "key-part"), strict=True))
        parts[self.keys.name] = own_part
        joined = b"".join(parts[worker] for worker in sorted(parts))
        return derive(joined, ("workers", self.keys.transcript))

    def send(self, to: str, topic: Topic, payload: bytes | memoryview) -> None:
        """Seal a payload as the next frame of its stream, and send it."""
        stream = self._outgoing[to, topic]
        position = stream.position
        stream.position += 1
        sealed = stream.cipher.encrypt(NONCE.pack(position), payload, None)
        self._line.send(to, self._writers[topic].head(position, len(sealed)), sealed)

    def receive(self, senders: Sequence[str], topic: Topic, deadlines: float = 1) -> list[bytes]:
        """Return the next payload from each sender, waiting up to `deadlines` times the usual deadline."""
        deadline = time.monotonic() + deadlines * self.deadline_seconds
        payloads = []
        for sender in senders:
            arrived = self._incoming[sender, topic].arrived
            while not arrived:
                if not self.listen(wait=True) and time.monotonic() > deadline:
                    awaited = senders[len(payloads) :]
                    raise self.missing([name for name in awaited if not self.arrived(name, topic)])
            payloads.append(arrived.popleft())
        return payloads

    def missing(self, parties: Sequence[str]) -> UnreachableError:
        """Return the error for parties that did not send in time."""
        return UnreachableError(f"{self.keys.name} waited in vain for {' and '.join(parties)}.")

    def arrived(self, sender: str, topic: Topic) -> deque[bytes]:
        """Return the queue of a stream's payloads that have come and are not yet taken."""
        return self._incoming[sender, topic].arrived

    def listen(self, wait: bool) -> bool:
        """Take in one frame, and return whether a genuine one came. A wait lasts only a moment."""
        if self._abandoned.is_set():
            raise AbandonedError("The attempt was stopped.")
        body = self._line.receive(_POLL_SECONDS if wait else 0)
        if body is None:
            return False
        try:
            return self._accept(unpack(Frame, body, flat=True))
        except BadMessageError:
            return False

    def _accept(self, frame: Frame) -> bool:
        """Queue a frame's payload, unless it is forged or replayed. A peer's refusal is raised as its error."""
        stream = self._incoming.get((frame.sender, frame.topic))
        if not stream:
            # A quicker worker can send its first round before this one has the key.
            if frame.topic in ("opening", "part") and frame.sender in self._early_frames:
                self._early_frames[frame.sender].append(frame)
            return False
        if frame.version != WIRE_VERSION or frame.position < stream.position:
            return False
        try:
            payload = stream.cipher.decrypt(NONCE.pack(frame.position), frame.sealed, None)
        except InvalidTag:
            return False
        if frame.position > stream.position:
            raise UnreachableError(f"A message from {frame.sender} to {self.keys.name} was lost.")
        stream.position += 1
        if frame.topic == "signal":
            signal = unpack(Signal, payload)
            if isinstance(signal, Refusal):
                raise signal.error()
        stream.arrived.append(payload)
        return True
