"""Keeps all that the broker carries, and opens as much of it as one party's keys allow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ...brokers.bus import Line, Mailbox
from ...brokers.embedded import EmbeddedBus
from ...party.channel import NONCE, stream_cipher
from ...party.handshake import AttemptKeys
from ...party.keys import Keyring, derive
from ...party.letters import open_letter
from ...schemas.control import Relay, Relays
from ...schemas.errors import BadMessageError, NotPermittedError
from ...schemas.letters import Envelope
from ...schemas.rounds import Frame
from ...schemas.wire import Message, unpack

_PAIRWISE_TOPICS = ("key-part", "corrections", "signal", "step")

Send = Callable[[str, bytes], None]
Meddle = Callable[[Send, str, bytes], None]
"""Gets a way to send, a recipient and a frame. It may send the frame, others in its place, or none."""


class Sent(NamedTuple):
    """A message as the broker saw it."""

    to: str
    body: bytes


class FrameKey(NamedTuple):
    """What tells one frame of an attempt from the others."""

    sender: str
    recipient: str
    topic: str
    position: int


Frames = dict[FrameKey, bytes]


class TappedBus(EmbeddedBus):
    """An embedded bus that keeps every message. With `on_round` it meddles, as a hostile broker could."""

    def __init__(self, on_round: Meddle | None = None) -> None:
        super().__init__()
        self.letters: list[Sent] = []
        self.rounds: list[Sent] = []
        self.on_letter: Callable[[Sent], None] = lambda _: None
        """Is called with each letter before it is delivered."""
        self._on_round = on_round

    def mailbox(self, *arguments: Any, **options: Any) -> Mailbox:
        return cast(Mailbox, _Tap(super().mailbox(*arguments, **options), self._note_letter))

    def line(self, *arguments: Any, **options: Any) -> Line:
        return cast(Line, _LineTap(super().line(*arguments, **options), self.rounds.append, self._on_round))

    def _note_letter(self, letter: Sent) -> None:
        self.letters.append(letter)
        self.on_letter(letter)


class _Tap:
    """A mailbox or a line that notes what is sent through it."""

    def __init__(self, tapped: Mailbox | Line, note: Callable[[Sent], None], meddle: Meddle | None = None) -> None:
        self._tapped = tapped
        self._note = note
        self._meddle = meddle

    def send(self, to: str, body: bytes, *arguments: Any, **options: Any) -> None:
        self._note(Sent(to, body))
        if self._meddle:
            self._meddle(self._tapped.send, to, body)
        else:
            self._tapped.send(to, body, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tapped, name)


class _LineTap(_Tap):
    def send(self, to: str, *parts: bytes) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().send(to, b"".join(parts))


def readable_messages(keyring_for: Callable[[Envelope], Keyring], bus: TappedBus) -> list[Message]:
    """Return every control message on the broker that opens with a party's keys, relayed ones included."""
    opened = []
    pending = [body for _, body in bus.letters]
    while pending:
        with suppress(BadMessageError, NotPermittedError):
            envelope = Envelope.unpack(pending.pop())
            message = open_letter(keyring_for(envelope), envelope).message
            opened.append(message)
            if isinstance(message, Relay):
                pending.append(message.envelope)
            elif isinstance(message, Relays):
                pending += [relay.envelope for relay in message.relays]
    return opened


def sealed_frames(bus: TappedBus) -> Frames:
    """Return the ciphertext of every frame. Those of a later attempt replace those of an earlier one."""
    frames = {}
    for to, body in bus.rounds:
        frame = unpack(Frame, body)
        frames[FrameKey(frame.sender, to, frame.topic, frame.position)] = frame.sealed
    return frames


def readable_frames(keys: AttemptKeys, workers: Sequence[str], sealed: Frames) -> Frames:
    """Return every frame that opens with any key that a party has or can derive, whether or not it is meant to."""
    labels = [*_PAIRWISE_TOPICS, *workers]
    opened = _open_frames(sealed, [keys.transcript, *attempt_secrets(keys, workers)], labels)
    pairs = [f"{sender} to {recipient}" for sender in workers for recipient in workers]
    return opened | _open_frames(sealed, [workers_secret(keys, opened)], [*workers, *pairs])


def attempt_secrets(keys: AttemptKeys, workers: Sequence[str]) -> list[bytes]:
    """Return what a party has from the handshake: its secret with each peer, its link keys and its seeds."""
    secrets = list(keys.pair_secrets.values())
    for peer in keys.peers:
        secrets += [keys.link_key(keys.name, peer), keys.link_key(peer, keys.name)]
    return [*secrets, *map(keys.dealer_seed, workers)]


def workers_secret(keys: AttemptKeys, opened: Mapping[FrameKey, bytes]) -> bytes:
    """Return the secret that encrypts the workers' rounds, or a wrong one if these frames lack a part of it."""
    parts = {key.sender: part for key, part in opened.items() if key.topic == "key-part"}
    return derive(b"".join(parts[name] for name in sorted(parts)), ("workers", keys.transcript))


def _open_frames(sealed: Frames, secrets: Iterable[bytes], labels: Sequence[str]) -> Frames:
    """Try each secret with each label as a stream's key. A stream has one key, so its first frame tells which."""
    ciphers = [stream_cipher(secret, label) for secret in secrets for label in labels]
    fitting: dict[tuple[str, str, str], list[AESGCM]] = {}
    opened = {}
    for key, ciphertext in sealed.items():
        stream = (key.sender, key.recipient, key.topic)
        candidates = ciphers if key.position == 0 else fitting.get(stream, [])
        nonce = NONCE.pack(key.position)
        for cipher in candidates:
            with suppress(InvalidTag):
                opened[key] = cipher.decrypt(nonce, ciphertext, None)
                fitting[stream] = [cipher]
    return opened
