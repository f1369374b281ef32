"""Sums the gateways' shares. The worker itself sees to it that no sum can show one gateway's update.

Shares are only ever in memory. After a restart the gateways train again, and a backup can revive none.
"""

import threading
import time
from dataclasses import dataclass, field

import numpy as np

from ..learning.federated import rules
from ..learning.federated.trainers import SCORES
from ..party import contexts
from ..party.keys import Keyring, digest
from ..party.letters import FRESH_SECONDS
from ..schemas.errors import NotPermittedError, UnreachableError
from ..schemas.federation import (
    MIN_SUM_MEMBERS,
    PIECE_WORDS,
    PutScore,
    PutShare,
    SumScores,
    SumTerms,
    SumUpdates,
    Update,
)
from ..schemas.rounds import ReleasedShare, Words
from ..schemas.wire import pack
from ..sharing.protocols.sums import refreshed, weighted_part
from ..sharing.ring import expand

_MAX_SCORES_PER_GATEWAY = 64
_IDLE_SECONDS = 25 * 3600


@dataclass
class _Held:
    id: str
    terms: SumTerms
    version: int
    update: Update | None
    came_at: float
    has: tuple[bool, ...] = ()
    shares: dict[int, bytes] = field(default_factory=dict)
    used_in: bytes | None = None


class Sums:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring, self._lock = keyring, threading.Lock()
        self._held: dict[tuple[str, str, int | None], _Held] = {}
        """By job and gateway: its latest update under None, and its scores under their versions."""
        self._dropped: dict[str, float] = {}
        """A late copy of a request must not bring a share back unused."""

    def put(self, gateway: str, message: PutShare | PutScore) -> None:
        now, job = time.monotonic(), message.terms.job
        if isinstance(message, PutScore):
            new, place, piece = (
                _Held(message.id, message.terms, message.version, None, now, message.has),
                message.version,
                0,
            )
        elif message.update.gateway == gateway and message.piece * PIECE_WORDS < message.terms.size:
            new = _Held(message.update.id, message.terms, message.update.version, message.update, now)
            place, piece = None, message.piece
        else:
            raise NotPermittedError("A gateway can share only its own update.")
        with self._lock:
            if new.id in self._dropped:
                return
            if (held := self._held.get((job, gateway, place))) is None or held.id != new.id:
                scores = sorted(key for key in self._held if key[:2] == (job, gateway) and key[2] is not None)
                idle = [key for key, each in self._held.items() if now - each.came_at > _IDLE_SECONDS]
                self._drop([(job, gateway, place), *scores[:-_MAX_SCORES_PER_GATEWAY], *idle])
                held = self._held[job, gateway, place] = new
            held.shares.setdefault(piece, message.share)

    def end(self, job: str) -> None:
        with self._lock:
            self._drop([key for key in self._held if key[0] == job])

    def _drop(self, keys: list[tuple[str, str, int | None]]) -> None:
        now = time.monotonic()
        self._dropped |= {held.id: now for key in keys if (held := self._held.pop(key, None))}
        while self._dropped and now - self._dropped[oldest := next(iter(self._dropped))] > 4 * FRESH_SECONDS:
            del self._dropped[oldest]

    def _claim(self, job: str, members: dict[str, str], version: int, place: int | None) -> tuple[list[_Held], bytes]:
        """The members' shares, which from now on serve this sum alone. Overlapping sums would show their difference."""
        with self._lock:
            found = [self._held.get((job, gateway, place)) for gateway in sorted(members)]
            held = [
                each
                for each, gateway in zip(found, sorted(members), strict=True)
                if each and each.id == members[gateway]
            ]
            if len(held) < len(members):
                raise UnreachableError(f"{self._keyring.name} has lost some of the shares.")
            if not held or any(each.terms != held[0].terms for each in held) or len(held) < held[0].terms.fewest:
                raise NotPermittedError("A sum needs as many distinct gateways as their job says, and at least three.")
            if not all(0 <= version - each.version <= each.terms.most_age for each in held):
                raise NotPermittedError("An update is older than its job allows.")
            facts = [each.update and each.update.pack() for each in held]
            name = digest(pack((held[0].terms.pack(), version, sorted(members.items()), facts)))
            if any(each.used_in not in (None, name) for each in held):
                raise NotPermittedError("An update is used in one sum only.")
            for each in held:
                each.used_in = name
            return held, name

    def _seeds(self, name: bytes, piece: int) -> tuple[bytes, bytes]:
        """They cancel only if all workers were asked for the very same sum."""
        workers, context = self._keyring.workers, ("sum", name, piece)
        own = workers.index(self._keyring.name)
        following, preceding = (own + 1) % len(workers), (own - 1) % len(workers)
        secret_with = self._keyring.secret_with
        return secret_with(workers[following], (*context, own)), secret_with(workers[preceding], (*context, preceding))

    def sum_updates(self, request: SumUpdates) -> bytes:
        held, name = self._claim(request.job, request.updates, request.version, None)
        if not all(request.piece in each.shares for each in held):
            raise UnreachableError(f"{self._keyring.name} has lost some of the shares.")
        terms, updates = held[0].terms, [each.update for each in held if each.update]
        size = min(PIECE_WORDS, terms.size - request.piece * PIECE_WORDS)
        shares = (expand(each.shares[request.piece], (size,)) for each in held)
        weights = rules.whole_weights(updates, request.version, terms.corrects_steps)
        return weighted_part(shares, weights, size, self._seeds(name, request.piece))

    def sum_scores(self, request: SumScores) -> bytes:
        """Sealed to the job's submitter."""
        held, name = self._claim(request.job, request.scores, request.version, request.version)
        total = np.sum([expand(each.shares[0], (len(SCORES), 2)) for each in held], axis=0)
        total[np.sum([each.has for each in held], axis=0) < MIN_SUM_MEMBERS] = 0  # the others' zeros hide nothing
        refreshed(total, self._seeds(name, 0))
        arrays = {"scores": Words(shape=total.shape, data=total.tobytes())}
        share = ReleasedShare(transcript=name, position=0, step=request.version, final=False, rounds=0, arrays=arrays)
        return self._keyring.seal(held[0].terms.submitter, contexts.release(held[0].terms.job_digest), share.pack())
