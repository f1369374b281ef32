"""Records a real job on the embedded default, and opens the record with each party's own keys."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
from cryptography.exceptions import InvalidTag

from ...brokers.embedded import EmbeddedBus
from ...client import Client, Model
from ...client.connection import Connection
from ...local.embedded import EmbeddedCluster
from ...party import channel, contexts
from ...party.handshake import AttemptKeys, Handshake
from ...party.keys import Keyring, derive, digest
from ...party.letters import open_letter
from ...schemas.cluster import ADMIN, COORDINATOR
from ...schemas.control import CreateTable, PutChunk, Relay, Relays
from ...schemas.errors import BadMessageError
from ...schemas.jobs import Table
from ...schemas.letters import Envelope
from ...schemas.rounds import Frame
from ...schemas.wire import Message, unpack
from ...sharing import ring
from ...sharing.runtime import engines
from ...sharing.tracing.circuits import Circuit

Send = Callable[..., None]
Meddle = Callable[[Send, str, bytes], None]
FrameKey = tuple[str, str, str, int]
"""Sender, recipient, topic and position."""


class TappedBus(EmbeddedBus):
    """Keeps every message. `on_round` may send others in its place, as a hostile broker could."""

    def __init__(self, on_round: Meddle | None = None) -> None:
        super().__init__()
        self.letters: list[tuple[str, bytes]] = []
        self.rounds: list[tuple[str, bytes]] = []
        self._on_round = on_round

    def mailbox(self, *arguments: Any, **options: Any) -> Any:
        return _tapped(super().mailbox(*arguments, **options), self.letters, None)

    def line(self, *arguments: Any, **options: Any) -> Any:
        return _tapped(super().line(*arguments, **options), self.rounds, self._on_round)


def _tapped(sender: Any, record: list[tuple[str, bytes]], meddle: Meddle | None) -> Any:
    send = sender.send

    def tap(to: str, body: bytes, *options: Any) -> None:
        record.append((to, body))
        meddle(send, to, body) if meddle else send(to, body, *options)

    sender.send = tap
    return sender


def client_on(cluster: EmbeddedCluster) -> Client:
    client = Client()
    client._connection = Connection(cluster.admin, cluster.bus)
    return client


def readable(keyring_for: Callable[[Envelope], Keyring], bus: TappedBus) -> list[Message]:
    """Every control message on the broker that opens with a party's keys."""
    opened, pending = [], [body for _, body in bus.letters]
    while pending:
        with suppress(BadMessageError):
            envelope = Envelope.unpack(pending.pop())
            opened.append(message := open_letter(keyring_for(envelope), envelope).message)
            relays = [message] if isinstance(message, Relay) else message.relays if isinstance(message, Relays) else []
            pending += [relay.envelope for relay in relays]
    return opened


@dataclass
class Recording:
    bus: TappedBus
    stream: type[ring.Stream]
    keyrings: dict[str, Keyring] = field(default_factory=dict)
    attempt_keys: dict[str, AttemptKeys] = field(default_factory=dict)
    sessions: dict[str | None, Keyring] = field(default_factory=dict)
    circuits: list[Circuit] = field(default_factory=list)
    """Those that the dealer ran, in order. They follow from the job's public settings."""
    disks: dict[str, bytes] = field(default_factory=dict)
    model: Model = field(init=False)

    @property
    def workers(self) -> tuple[str, ...]:
        return self.keyrings[ADMIN].workers

    def letters(self, party: str) -> list[Message]:
        sessions = self.sessions if party.startswith("gateway") else {}
        return readable(lambda envelope: sessions.get(envelope.session, self.keyrings[party]), self.bus)

    def chunks(self, party: str) -> list[np.ndarray]:
        """Every share of the table's first chunk that the party is sent and can open."""
        messages, shares = self.letters(party), []
        for content in {message.table.content for message in messages if isinstance(message, CreateTable)}:
            shape, context = Table.unpack(content).chunk_shape(0), contexts.chunk(digest(content), 0)
            for sealed in {s for message in messages if isinstance(message, PutChunk) for s in message.shares.values()}:
                with suppress(BadMessageError):
                    shares.append(ring.expand(self.keyrings[party].unseal(ADMIN, context, sealed), shape))
        return shares

    def sealed_frames(self) -> dict[FrameKey, bytes]:
        frames = [(to, unpack(Frame, body)) for to, body in self.bus.rounds]
        return {(frame.sender, to, frame.topic, frame.position): frame.sealed for to, frame in frames}

    def _open_frames(self, secrets: list[tuple[bytes, str]]) -> dict[FrameKey, bytes]:
        """Each stream has one key, so its first frame tells which, if any."""
        ciphers, fitting, opened = [channel._stream(*each).cipher for each in secrets], {}, {}
        for key, sealed in self.sealed_frames().items():
            for cipher in fitting.setdefault(key[:3], []) if key[3] else ciphers:
                with suppress(InvalidTag):
                    opened[key], fitting[key[:3]] = cipher.decrypt(channel._NONCE.pack(key[3]), sealed, None), [cipher]
        return opened

    def frames(self, party: str) -> dict[FrameKey, bytes]:
        """Every round message on the broker that opens with any key that the party has or can derive."""
        if not (keys := self.attempt_keys.get(party)):
            return {}
        links = [keys.link_key(*pair) for peer in keys.peers for pair in ((party, peer), (peer, party))]
        own = [*links, *keys._secrets.values(), keys.transcript, *map(keys.dealer_seed, self.workers)]
        labels = ("key-part", "corrections", "signal", "step", *self.workers)
        opened = self._open_frames([(secret, label) for secret in own for label in labels])
        parts = {sender: plain for (sender, _, topic, _), plain in opened.items() if topic == "key-part"}
        shared = derive(b"".join(parts[name] for name in sorted(parts)), ("workers", keys.transcript))
        pairs = [f"{one} to {other}" for one in self.workers for other in self.workers]
        return opened | self._open_frames([(shared, label) for label in [*self.workers, *pairs]])

    def seeds(self) -> list[bytes]:
        return [self.attempt_keys[COORDINATOR].dealer_seed(worker) for worker in self.workers]

    def masks(self, seeds: list[bytes]) -> list[np.ndarray]:
        """For each circuit, the sums of the mask shares that these seeds give."""
        streams, totals, last = [self.stream(seed) for seed in seeds], [], self.seeds()[-1]
        for circuit in self.circuits:
            totals.append(np.zeros(circuit.masks.size, np.uint8))
            for seed, stream in zip(seeds, streams, strict=True):
                stream.fill(draw := np.empty(circuit.masks.size, np.uint8))
                circuit.masks.combine(totals[-1], draw, np.add)
                if seed != last:
                    stream.fill(np.empty(circuit.dealt.size, np.uint8))
        return totals


def record_job(
    table: Any,
    target: str | None,
    on_round: Meddle | None = None,
    stream: type[ring.Stream] = ring.Stream,
    **settings: Any,
) -> Recording:
    """`stream` may be a broken source of masks. The services cannot hand out their keys, so this patches them."""
    recording, lock = Recording(TappedBus(on_round), stream), threading.Lock()
    finish, execute = Handshake.finish, engines.DealerEngine._execute

    def read_disks() -> None:
        with lock:
            for name, folder in cluster.folders.items():
                content = b"".join(path.read_bytes() for path in sorted(folder.path.rglob("*")) if path.is_file())
                recording.disks[name] = recording.disks.get(name, b"") + content

    def keep_keys(handshake: Handshake, hellos: Any) -> AttemptKeys:
        keys = finish(handshake, hellos)
        recording.attempt_keys[keys.name] = keys
        return keys

    def keep_circuit(engine: engines.DealerEngine, circuit: Circuit, inputs: Any) -> Any:
        recording.circuits.append(circuit)
        if len(recording.circuits) == 2:  # the table is stored now, and deleted when the job ends
            read_disks()
        return execute(engine, circuit, inputs)

    with ExitStack() as stack:
        for owner, name, stand_in in (
            (Handshake, "finish", keep_keys),
            (engines.DealerEngine, "_execute", keep_circuit),
            (engines, "Stream", stream),
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        cluster = stack.enter_context(closing(EmbeddedCluster(3, recording.bus)))
        recording.keyrings = {name: folder.keyring for name, folder in cluster.folders.items()}
        recording.model = stack.enter_context(client_on(cluster)).train(table, target, **settings).result()
        sessions = vars(cluster.services["gateway-1"])["_sessions"]._open
        recording.sessions = {key: each.keyring for key, each in sessions.items()}
        read_disks()
    return recording
