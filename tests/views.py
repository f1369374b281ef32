"""Records a real job, and works out what each party can read of it with its own keys."""

import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np
import pytest
from cryptography.exceptions import InvalidTag

from warifu.brokers import channel, contexts
from warifu.brokers.embedded import EmbeddedBus
from warifu.brokers.handshake import Handshake
from warifu.brokers.keys import derive, digest
from warifu.brokers.letters import open_letter
from warifu.client import connect
from warifu.client.connection import Connection
from warifu.local.embedded import EmbeddedCluster
from warifu.schemas.control import CreateTable, PutChunk, Relay, Relays
from warifu.schemas.errors import BadMessageError
from warifu.schemas.jobs import Table
from warifu.schemas.letters import Envelope
from warifu.schemas.rounds import Frame
from warifu.schemas.wire import unpack
from warifu.sharing import ring
from warifu.sharing.graph import Kind
from warifu.sharing.parties import DealerEngine


class TappedBus(EmbeddedBus):
    """Keeps every message. `on_round` may send more in a party's name, as a hostile broker could."""

    def __init__(self, on_round=None):
        super().__init__()
        self.letters, self.rounds, self._on_round = [], [], on_round

    def mailbox(self, *arguments):
        return self._tapped(super().mailbox(*arguments), self.letters, None)

    def line(self, *arguments):
        return self._tapped(super().line(*arguments), self.rounds, self._on_round)

    @staticmethod
    def _tapped(sender, record, meddle):
        send = sender.send

        def tap(to, body, *options):
            record.append((to, body))
            meddle(send, to, body) if meddle else send(to, body, *options)

        sender.send = tap
        return sender


def client_on(cluster):
    client = connect()
    client._connection = Connection(cluster.admin, cluster.bus)
    return client


def readable(keyring_for, bus):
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
    keyrings: dict = field(default_factory=dict)
    attempt_keys: dict = field(default_factory=dict)
    sessions: dict = field(default_factory=dict)
    circuits: list = field(default_factory=list)
    """Those that the dealer ran, in order. They follow from the job's public settings."""
    disks: dict = field(default_factory=dict)
    model: object = None

    @property
    def workers(self):
        return self.keyrings["admin"].workers

    def letters(self, party):
        sessions = self.sessions if party.startswith("gateway") else {}
        return readable(lambda envelope: sessions.get(envelope.session, self.keyrings[party]), self.bus)

    def chunks(self, party):
        """Every share of the table's first chunk that the party is sent and can open."""
        messages = self.letters(party)
        shares = []
        for signed in {message.table for message in messages if isinstance(message, CreateTable)}:
            shape, context = Table.unpack(signed.content).chunk_shape(0), contexts.chunk(digest(signed.content), 0)
            for sealed in {s for message in messages if isinstance(message, PutChunk) for s in message.shares.values()}:
                with suppress(BadMessageError):
                    shares.append(ring.expand(self.keyrings[party].unseal("admin", context, sealed), shape))
        return shares

    def _open_frames(self, secrets):
        ciphers = [channel._stream(secret, label).cipher for secret, label in secrets]
        opened = {}
        for to, body in self.bus.rounds:
            frame = unpack(Frame, body)
            for cipher in ciphers:
                with suppress(InvalidTag):
                    plain = cipher.decrypt(channel._NONCE.pack(frame.position), frame.sealed, None)
                    opened[frame.sender, to, frame.topic, frame.position] = plain
        return opened

    def frames(self, party):
        """Every round message on the broker that opens with any key that the party has or can derive."""
        if not (keys := self.attempt_keys.get(party)):
            return {}
        links = [keys.link_key(*pair) for peer in keys.peers for pair in ((party, peer), (peer, party))]
        own = [*links, *keys._secrets.values(), keys.transcript, *map(keys.dealer_seed, self.workers)]
        secrets = [(secret, label) for secret in own for label in ("key-part", "corrections", "signal", *self.workers)]
        opened = self._open_frames(secrets)
        parts = {sender: plain for (sender, _, topic, _), plain in opened.items() if topic == "key-part"}
        shared = derive(b"".join(parts[name] for name in sorted(parts)), ("workers", keys.transcript))
        return opened | self._open_frames([(shared, worker) for worker in self.workers])

    def seeds(self):
        return [self.attempt_keys["coordinator"].dealer_seed(worker) for worker in self.workers]

    def masks(self, seeds):
        """For each circuit, the sums of the mask shares that these seeds give."""
        streams, totals = [ring.Stream(seed) for seed in seeds], []
        for circuit in self.circuits:
            totals.append(np.zeros(circuit.masks.size, np.uint8))
            for seed, stream in zip(seeds, streams, strict=True):
                stream.fill(draw := np.empty(circuit.masks.size, np.uint8))
                circuit.masks.combine(totals[-1], draw, np.add)
                if seed != self.seeds()[-1]:
                    stream.fill(np.empty(circuit.dealt.size, np.uint8))
        return totals

    def first_batch(self, payloads, seeds, shape):
        """The best guess at the first batch: its opening, from the workers' payloads, less the known masks."""
        circuit = self.circuits[0]
        layout, total = circuit.rounds[0], np.zeros(circuit.rounds[0].size, np.uint8)
        for payload in payloads:
            layout.combine(total, np.frombuffer(payload[: layout.size], np.uint8), np.add)
        (opened,) = [node for node in layout.places if node.shape == (1, 1, *shape)]
        (mask,) = [node.parents[0] for node in opened.parents[0].parents if node.kind is Kind.MASK_SHARE]
        return ring.decode(layout.views(total)[opened] - circuit.masks.views(self.masks(seeds)[0])[mask])[0, 0]


def record_job(table, target, on_round=None, **settings):
    recording = Recording(TappedBus(on_round))
    finish, execute, lock = Handshake.finish, DealerEngine._execute, threading.Lock()

    def read_disks():
        with lock:
            for name, folder in cluster.folders.items():
                content = b"".join(path.read_bytes() for path in sorted(folder.path.rglob("*")) if path.is_file())
                recording.disks[name] = recording.disks.get(name, b"") + content

    def keep_keys(handshake, hellos):
        keys = finish(handshake, hellos)
        recording.attempt_keys[keys.name] = keys
        return keys

    def keep_circuit(engine, circuit, inputs):
        recording.circuits.append(circuit)
        if len(recording.circuits) == 2:  # the table is stored now, and deleted when the job ends
            read_disks()
        return execute(engine, circuit, inputs)

    with pytest.MonkeyPatch.context() as patch, closing(EmbeddedCluster(3, recording.bus)) as cluster:
        patch.setattr(Handshake, "finish", keep_keys)
        patch.setattr(DealerEngine, "_execute", keep_circuit)
        recording.keyrings = {name: folder.keyring for name, folder in cluster.folders.items()}
        with client_on(cluster) as client:
            recording.model = client.train(table, target, **settings).result()
            recording.sessions = {
                key: each.keyring for key, each in cluster.services["gateway-1"]._sessions._open.items()
            }
        read_disks()
    return recording
