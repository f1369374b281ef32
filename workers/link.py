"""Connects a worker's engine to the other workers, the dealer and the job's submitter."""

import time

import numpy as np

from ..brokers.bus import ALL_WORKERS
from ..party import contexts
from ..party.channel import Channel
from ..party.keys import Keyring
from ..schemas.cluster import COORDINATOR
from ..schemas.jobs import JobRecord, KeptModel
from ..schemas.rounds import LEAD_BYTES, Credit, Decision, Released, ReleasedShare, Signal, Words
from ..sharing.ring import WORD
from ..sharing.runtime.buffers import AddShare, check_size
from ..sharing.runtime.resuming import ResumePoint
from ..sharing.runtime.shuffling import Turn
from .store import ShareStore

WORTH_A_HOP_BYTES = 1 << 20
"""When it spares the broker this many bytes, relays add up a round for all, which costs a second hop."""
MIN_STRETCH_BYTES = 128 << 10


class ChannelLink:
    """The link that a `WorkerEngine` needs, over one attempt's channel."""

    def __init__(
        self, channel: Channel, keyring: Keyring, store: ShareStore, job: JobRecord, job_digest: bytes
    ) -> None:
        self._channel = channel
        self._keyring = keyring
        self._store = store
        self._job = job
        self._job_digest = job_digest
        self._peers = [name for name in keyring.workers if name != keyring.name]
        self._is_last = keyring.name == keyring.workers[-1]
        """Only the last worker reports to the dealer. The rounds keep the others in step with it."""
        self._spared_copies = len(self._peers) * (len(self._peers) - 1)
        """How many fewer copies of a round the broker delivers if one worker adds it up."""
        self._checkpoint = channel.keys.checkpoint
        self._has_just_saved = False
        self._rounds = 0
        self._releases = 0
        self._used_bytes = 0
        self._credited_bytes = 0
        self._credited_at = time.monotonic()
        self._first_round_at = time.monotonic()

    def signal(self, signal: Signal) -> None:
        """Send the coordinator a signal."""
        self._channel.send(COORDINATOR, "signal", signal.pack())

    def open(self, total: memoryview, add: AddShare) -> None:
        """Turn this worker's share in `total` into the sum of all shares. `add` adds another's to it."""
        self._begin_round()
        if len(total) * self._spared_copies < WORTH_A_HOP_BYTES:
            self._channel.send(ALL_WORKERS, "opening", total)
            for payload in self._channel.receive(self._peers, "opening"):
                add(payload)
        else:
            self._open_through_relays(total, add)
        if self._rounds == 1:
            self._first_round_at = time.monotonic()

    def hand_over(self, turn: Turn, total: memoryview, add: AddShare) -> None:
        """Run a round of a shuffle, in which some workers send `total` to one other, who adds it to its own."""
        self._begin_round()
        workers = self._keyring.workers
        senders = [workers[sender] for sender in turn.senders]
        recipient = workers[turn.recipient]
        if self._keyring.name in senders:
            self._channel.send(recipient, "part", total)
        elif self._keyring.name == recipient:
            for payload in self._channel.receive(senders, "part"):
                add(payload)

    def _begin_round(self) -> None:
        self._rounds += 1
        # On a slow link the coordinator would otherwise hear nothing for longer than its deadline.
        if self._is_last and time.monotonic() - self._credited_at > self._channel.deadline_seconds / 4:
            self._credit()

    def _open_through_relays(self, total: memoryview, add: AddShare) -> None:
        """Have each stretch of the shares added up by one worker, who sends the sum to all."""
        stretches = self._stretches(len(total))
        own = stretches.pop(self._keyring.name, None)
        for relay, stretch in stretches.items():
            self._channel.send(relay, "part", total[stretch])
        if own:
            for payload in self._channel.receive(self._peers, "part"):
                add(payload, own)
            self._channel.send(ALL_WORKERS, "opening", total[own])
        # A relay gives up first, because it knows better who is missing.
        sums = self._channel.receive([*stretches], "opening", deadlines=1.5)
        for stretch, payload in zip(stretches.values(), sums, strict=True):
            check_size(payload, total[stretch])
            total[stretch] = payload

    def _stretches(self, size_bytes: int) -> dict[str, slice]:
        """Cut a round up among some workers, who take turns. Several share a long one, so that all links carry it."""
        workers = self._keyring.workers
        count = max(1, min(len(workers), size_bytes // MIN_STRETCH_BYTES))
        starts = [size_bytes // WORD.itemsize * number // count * WORD.itemsize for number in range(count)]
        relays = [workers[(self._rounds + number) % len(workers)] for number in range(count)]
        return dict(zip(relays, map(slice, starts, [*starts[1:], size_bytes]), strict=True))

    def corrections(self) -> bytes:
        """Return the dealer's next piece of corrections for this worker."""
        (payload,) = self._channel.receive([COORDINATOR], "corrections")
        return payload

    def used(self, size_bytes: int) -> None:
        """Count a circuit's corrections as used."""
        self._used_bytes += size_bytes
        if self._is_last and self._used_bytes - self._credited_bytes >= LEAD_BYTES // 2:
            self._credit()

    def _credit(self) -> None:
        """Tell the dealer how much has been used, so that it sends more."""
        self._credited_bytes = self._used_bytes
        self._credited_at = time.monotonic()
        self.signal(Credit(used_bytes=self._used_bytes))

    def announce(self, bit: bool) -> None:
        """Tell the dealer a bit that the workers have opened."""
        if self._is_last:
            self.signal(Decision(bit=bit))

    def keep(self, words: np.ndarray) -> None:
        """Store this worker's share of a model that stays in shares."""
        self._store.models.keep(KeptModel(job=self._job.id, transcript=self._channel.keys.transcript), self._job, words)

    def save(self, progress: ResumePoint) -> None:
        """Store a checkpoint."""
        transcript = self._channel.keys.transcript
        self._checkpoint = self._store.checkpoints.save(self._job, self._job_digest, transcript, progress)
        self._has_just_saved = True

    def commit(self) -> None:
        """Record that the latest checkpoint is the job's answer."""
        assert self._checkpoint, "an engine commits only to a checkpoint that it has saved or resumed from"
        self._store.checkpoints.settle(self._job_digest, self._checkpoint)

    def release(self, step: int, shares: dict[str, np.ndarray], final: bool) -> None:
        """Send this worker's shares of a result, sealed to the job's submitter."""
        share = ReleasedShare(
            transcript=self._channel.keys.transcript,
            position=self._releases,
            step=step,
            final=final,
            rounds=self._rounds,
            arrays={name: Words(shape=words.shape, data=words.tobytes()) for name, words in shares.items()},
        )
        self._releases += 1
        sealed = self._keyring.seal(self._job.submitter, contexts.release(self._job_digest), share.pack())
        seconds = time.monotonic() - self._first_round_at
        self.signal(Released(step=step, final=final, seconds=seconds, sealed=sealed, is_saved=self._has_just_saved))
        self._has_just_saved = False
