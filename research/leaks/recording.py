"""Records a real job on the embedded default: its traffic, its disks, and what each party's engine saw.

A `Recording` then answers, for any party or group of parties, what they could read with their own keys and masks.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...brokers.bus import ALL_WORKERS
from ...client import Client, Model
from ...client.connection import Connection
from ...learning.statistics.results import Result
from ...local.embedded import EmbeddedCluster
from ...party import contexts
from ...party.folders import Folder
from ...party.handshake import AttemptKeys
from ...party.keys import Keyring, digest
from ...schemas.cluster import ADMIN, COORDINATOR
from ...schemas.control import CreateTable, PutChunk
from ...schemas.errors import BadMessageError
from ...schemas.jobs import Table
from ...schemas.letters import Envelope
from ...schemas.wire import Message
from ...sharing.ring import Stream, expand
from ...sharing.runtime.observer import CircuitBegan, Event, Observer, OpenedArray, Outline
from .tapping import FrameKey, Frames, Meddle, Sent, TappedBus, readable_frames, readable_messages, sealed_frames

GATEWAY = "gateway-1"
_WORKERS = 3

E = TypeVar("E", bound=Event)
OnEvent = Callable[[Folder, Event], None]
"""Gets a party's folder and an event of its engine, which waits meanwhile."""


def client_on(cluster: EmbeddedCluster) -> Client:
    """Return a client that acts as the cluster's admin."""
    return Client.over(Connection(cluster.admin, cluster.bus))


@dataclass
class RecordedAttempt:
    """One party's keys and events in one attempt."""

    keys: AttemptKeys
    events: list[Event] = field(default_factory=list)

    def events_of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]


class Unmasked(NamedTuple):
    """An opened array, less as much of its mask as some group of parties knows."""

    opened: OpenedArray
    words: np.ndarray


@dataclass
class Recording:
    """All that a job left behind. Where the job was retried, the methods speak of its last attempt."""

    bus: TappedBus
    keyrings: dict[str, Keyring]
    sessions: dict[str | None, Keyring]
    """The gateway's keyring for each session."""
    openers: dict[str, Callable[[Envelope], Keyring]]
    """Gives each server's keyring for an envelope, with its fresh keys."""
    attempts: dict[str, list[RecordedAttempt]]
    """Of the coordinator and of each worker."""
    disks: dict[str, bytes]
    """All of each party's files, once while the job ran and once after it."""
    result: Model | Result

    @property
    def model(self) -> Model:
        assert isinstance(self.result, Model)
        return self.result

    @property
    def workers(self) -> tuple[str, ...]:
        return self.keyrings[ADMIN].workers

    @property
    def circuits(self) -> list[Outline]:
        """Those that ran, in order."""
        return [event.outline for event in self.events(COORDINATOR, CircuitBegan)]

    def events(self, party: str, kind: type[E]) -> list[E]:
        return self.attempts[party][-1].events_of(kind)

    def seeds(self) -> list[bytes]:
        """Return the seed of each worker's masks."""
        keys = self.attempts[COORDINATOR][-1].keys
        return [keys.dealer_seed(worker) for worker in self.workers]

    def letters(self, party: str) -> list[Message]:
        """Return every control message that the party can open."""
        sessions = self.sessions if party == GATEWAY else {}
        opener = self.openers[party]
        return readable_messages(lambda envelope: sessions.get(envelope.session) or opener(envelope), self.bus)

    def chunks(self, party: str) -> list[np.ndarray]:
        """Return every share of the table's first chunk that the party is sent and can open."""
        messages = self.letters(party)
        tables = {message.table.content for message in messages if isinstance(message, CreateTable)}
        sealed_shares = {
            sealed for message in messages if isinstance(message, PutChunk) for sealed in message.shares.values()
        }
        shares = []
        for table in tables:
            shape = Table.unpack(table).chunk_shape(0)
            context = contexts.chunk(digest(table), 0)
            for sealed in sealed_shares:
                with suppress(BadMessageError):
                    shares.append(expand(self.keyrings[party].unseal(ADMIN, context, sealed), shape))
        return shares

    def sealed_frames(self) -> Frames:
        return sealed_frames(self.bus)

    def frames(self, party: str) -> Frames:
        """Return every frame that the party can open."""
        if party not in self.attempts:
            return {}
        return readable_frames(self.attempts[party][-1].keys, self.workers, self.sealed_frames())

    def known_masks(self, group: Sequence[str]) -> list[list[np.ndarray]]:
        """Return, for each circuit, what a group knows of each mask: the sum of its workers' shares, or the whole."""
        holders = [COORDINATOR] if COORDINATOR in group else [party for party in group if party in self.workers]
        known = []
        for events in zip(*(self.events(holder, CircuitBegan) for holder in holders), strict=True):
            by_xor = {opened.mask for arrays in events[0].outline.rounds for opened in arrays if opened.xor}
            shares_by_mask = zip(*(event.masks for event in events), strict=True)
            known.append([_combined(shares, number in by_xor) for number, shares in enumerate(shares_by_mask)])
        return known

    def unmasked(self, group: Sequence[str]) -> list[list[Unmasked]]:
        """Return, for each circuit, what a group makes of its masked openings, from the frames on the broker.

        A group without the workers' key has only the ciphertexts to work with. Every round must have been small
        enough for each worker to broadcast its shares.
        """
        frames = self.sealed_frames()
        for party in group:
            frames |= self.frames(party)
        position = 0
        circuits = []
        for outline, masks in zip(self.circuits, self.known_masks(group), strict=True):
            found = []
            for arrays in outline.rounds:
                payloads = [frames[FrameKey(worker, ALL_WORKERS, "opening", position)] for worker in self.workers]
                found += [_unmask(opened, payloads, masks[opened.mask]) for opened in arrays if opened.mask is not None]
                position += 1
            circuits.append(found)
        return circuits


def _combined(shares: Sequence[np.ndarray], xor: bool) -> np.ndarray:
    operation = np.bitwise_xor if xor else np.add
    return np.asarray(operation.reduce(shares, dtype=shares[0].dtype))


def _unmask(opened: OpenedArray, payloads: Sequence[bytes], mask: np.ndarray) -> Unmasked:
    shares = [np.frombuffer(payload, opened.dtype, mask.size, opened.offset_bytes) for payload in payloads]
    total = _combined(shares, opened.xor).reshape(opened.shape)
    return Unmasked(opened, total ^ mask if opened.xor else total - mask)


@dataclass
class _PartyObserver(Observer):
    """Keeps the events of one party's attempt, and passes each on."""

    attempt: RecordedAttempt
    on_event: Callable[[RecordedAttempt, Event], None]
    stream: type[Stream]
    permutation_stream: type[Stream]
    rounds_between_checkpoints: int | None

    def see(self, event: Event) -> None:
        self.attempt.events.append(event)
        self.on_event(self.attempt, event)

    def mask_stream(self, seed: bytes) -> Stream:
        return self.stream(seed)

    def shuffle_stream(self, seed: bytes) -> Stream:
        return self.permutation_stream(seed)


class _Recorder:
    """Observes every party of one cluster."""

    def __init__(
        self,
        streams: tuple[type[Stream], type[Stream]],
        on_event: OnEvent | None,
        rounds_between_checkpoints: int | None,
    ) -> None:
        """`streams` are the sources of masks and of shuffles."""
        self.folders: dict[str, Folder] = {}
        self.attempts: dict[str, list[RecordedAttempt]] = {}
        self.disks: dict[str, bytes] = {}
        self._streams = streams
        self._on_event = on_event
        self._rounds_between_checkpoints = rounds_between_checkpoints
        self._lock = threading.Lock()

    def observe(self, keys: AttemptKeys) -> Observer:
        attempt = RecordedAttempt(keys)
        self.attempts.setdefault(keys.name, []).append(attempt)
        return _PartyObserver(attempt, self._see, *self._streams, self._rounds_between_checkpoints)

    def read_disks(self) -> None:
        """Add what each party's files hold now."""
        with self._lock:
            for name, folder in self.folders.items():
                files = [path for path in sorted(folder.path.rglob("*")) if path.is_file()]
                self.disks[name] = self.disks.get(name, b"") + b"".join(path.read_bytes() for path in files)

    def _see(self, attempt: RecordedAttempt, event: Event) -> None:
        party = attempt.keys.name
        # At the dealer's second circuit the table is stored. It is deleted when the job ends.
        if party == COORDINATOR and len(attempt.events) == 2:
            self.read_disks()
        if self._on_event:
            self._on_event(self.folders[party], event)


def record_job(
    table: Any,
    target: str | None,
    on_round: Meddle | None = None,
    stream: type[Stream] = Stream,
    on_event: OnEvent | None = None,
    rounds_between_checkpoints: int | None = None,
    **settings: Any,
) -> Recording:
    """Train on a new cluster of three workers, and return the record. `stream` may be a broken source of masks."""

    def train(client: Client) -> Model:
        return client.train(table, target, **settings).result()

    return record(train, on_round, stream, Stream, on_event, rounds_between_checkpoints)


def record(
    run: Callable[[Client], Model | Result],
    on_round: Meddle | None = None,
    stream: type[Stream] = Stream,
    shuffle_stream: type[Stream] = Stream,
    on_event: OnEvent | None = None,
    rounds_between_checkpoints: int | None = None,
) -> Recording:
    """Run any job on a new cluster of three workers, and return the record."""
    bus = TappedBus(on_round)
    recorder = _Recorder((stream, shuffle_stream), on_event, rounds_between_checkpoints)
    with closing(EmbeddedCluster(_WORKERS, bus, recorder.observe)) as cluster, client_on(cluster) as client:
        recorder.folders = cluster.folders
        sessions = _follow_sessions(cluster, bus)
        openers = {name: service.keyring_for for name, service in cluster.services.items()}
        result = run(client)
        recorder.read_disks()
    keyrings = {name: folder.keyring for name, folder in cluster.folders.items()}
    return Recording(bus, keyrings, sessions, openers, recorder.attempts, recorder.disks, result)


def _follow_sessions(cluster: EmbeddedCluster, bus: TappedBus) -> dict[str | None, Keyring]:
    """Return a dictionary that gains the gateway's keyring of each session at its first letter.

    Afterwards would be too late, because a client that waits too long for a reply signs out and in again.
    """
    sessions: dict[str | None, Keyring] = {}

    def note(letter: Sent) -> None:
        envelope = Envelope.unpack(letter.body)
        if envelope.session and envelope.recipient == GATEWAY and envelope.session not in sessions:
            sessions[envelope.session] = cluster.services[GATEWAY].keyring_for(envelope)

    bus.on_letter = note
    return sessions
