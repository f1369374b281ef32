"""Connects a worker's engine to the other workers, the dealer and the job's submitter."""

import time
from collections.abc import Callable

import numpy as np

from ..brokers.bus import ALL_WORKERS
from ..party import contexts
from ..party.channel import Channel
from ..party.keys import Keyring
from ..schemas.cluster import COORDINATOR
from ..schemas.jobs import JobRecord, KeptModel
from ..schemas.rounds import LEAD_BYTES, Credit, Decision, Released, ReleasedShare, Signal, Words
from ..sharing.runtime.buffers import check_size
from ..sharing.runtime.resuming import ResumePoint
from .store import ShareStore

WORTH_A_HOP_BYTES = 1 << 20
"""If it spares the broker this many, the workers take turns at adding up a round for all, which costs a second hop."""


class ChannelLink:
    def __init__(
        self, channel: Channel, keyring: Keyring, store: ShareStore, job: JobRecord, job_digest: bytes
    ) -> None:
        self._channel, self._keyring, self._store = channel, keyring, store
        self._job, self._job_digest = job, job_digest
        self._peers = [name for name in keyring.workers if name != keyring.name]
        self._is_last = keyring.name == keyring.workers[-1]
        self._credited_at = self._first_round_at = time.monotonic()
        self._rounds = self._releases = self._used_bytes = self._credited_bytes = 0

    def signal(self, signal: Signal) -> None:
        self._channel.send(COORDINATOR, "signal", signal.pack())

    def open(self, total: memoryview, add: Callable[[bytes], None]) -> None:
        self._rounds += 1
        # On a slow link the coordinator would otherwise hear nothing for longer than its deadline.
        if self._is_last and time.monotonic() - self._credited_at > self._channel.deadline_seconds / 4:
            self._credit()
        workers, channel = self._keyring.workers, self._channel
        relay = workers[self._rounds % len(workers)]
        if len(total) * (len(workers) - 1) * (len(workers) - 2) < WORTH_A_HOP_BYTES:
            channel.send(ALL_WORKERS, "opening", total)
            for payload in channel.receive(self._peers, "opening"):
                add(payload)
        elif relay == self._keyring.name:
            for payload in channel.receive(self._peers, "part"):
                add(payload)
            channel.send(ALL_WORKERS, "opening", total)
        else:
            channel.send(relay, "part", total)
            # The relay gives up first, because it knows better who is missing.
            check_size(whole := channel.receive([relay], "opening", deadlines=1.5)[0], total)
            total[:] = whole
        if self._rounds == 1:
            self._first_round_at = time.monotonic()

    def corrections(self) -> bytes:
        (payload,) = self._channel.receive([COORDINATOR], "corrections")
        self._used_bytes += len(payload)
        if self._used_bytes - self._credited_bytes >= LEAD_BYTES // 2:
            self._credit()
        return payload

    def _credit(self) -> None:
        self._credited_bytes, self._credited_at = self._used_bytes, time.monotonic()
        self.signal(Credit(used_bytes=self._used_bytes))

    def announce(self, bit: bool) -> None:
        if self._is_last:
            self.signal(Decision(bit=bit))

    def keep(self, words: np.ndarray) -> None:
        self._store.keep(KeptModel(job=self._job.id, transcript=self._channel.keys.transcript), self._job, words)

    def save(self, progress: ResumePoint) -> None:
        self._store.checkpoints.save(self._job, self._job_digest, self._channel.keys.transcript, progress)

    def release(self, step: int, shares: dict[str, np.ndarray], final: bool) -> None:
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
        self.signal(Released(step=step, final=final, seconds=time.monotonic() - self._first_round_at, sealed=sealed))
