"""Sums the gateways' shares. The worker itself sees to it that no sum can show one gateway's update.

Shares are only ever in memory. After a restart the gateways train again, and a backup can revive none.
"""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..learning.federated import rules
from ..learning.federated.trainers import SCORES
from ..party import contexts
from ..party.keys import Keyring, digest
from ..party.letters import FRESH_SECONDS
from ..schemas.errors import BadMessageError, NotPermittedError, UnreachableError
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
_DROPPED_SECONDS = 4 * FRESH_SECONDS
"""No copy of a request is sent or accepted this long after the first."""


class _Place(NamedTuple):
    """Where a contribution is held. A gateway has one place for its latest update, and one for each scored version."""

    job: str
    gateway: str
    scored_version: int | None


@dataclass
class _Contribution:
    """This worker's shares of one update, or of one gateway's scores for a version."""

    id: str
    terms: SumTerms
    version: int
    update: Update | None = None
    has_scores: tuple[bool, ...] = ()
    came_at: float = field(default_factory=time.monotonic)
    shares: dict[int, bytes] = field(default_factory=dict)
    """By piece."""
    used_in: bytes | None = None
    """The id of the only sum that it may serve."""

    def words(self, piece: int, shape: tuple[int, ...]) -> np.ndarray:
        """Return the words of one piece's share, or refuse a share of another size."""
        try:
            return expand(self.shares[piece], shape)
        except ValueError:
            raise BadMessageError("A gateway's share has the wrong size.") from None


class Sums:
    """Holds the gateways' shares, and answers for each sum with this worker's share of it."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._lock = threading.Lock()
        self._held: dict[_Place, _Contribution] = {}
        self._dropped_at: dict[str, float] = {}
        """By contribution's id, oldest first. A late copy of a request must not bring a share back as unused."""

    def put(self, gateway: str, message: PutShare | PutScore) -> None:
        """Hold a gateway's share. A new update replaces its last one."""
        terms = message.terms
        if isinstance(message, PutScore):
            scores = _Contribution(message.id, terms, message.version, has_scores=message.has)
            self._hold(_Place(terms.job, gateway, message.version), scores, 0, message.share)
            return
        if message.update.gateway != gateway or message.piece * PIECE_WORDS >= terms.size:
            raise NotPermittedError("A gateway can share only its own update.")
        update = _Contribution(message.update.id, terms, message.update.version, message.update)
        self._hold(_Place(terms.job, gateway, None), update, message.piece, message.share)

    def end(self, job: str) -> None:
        """Drop all shares of a job."""
        with self._lock:
            self._drop([place for place in self._held if place.job == job])

    def sum_updates(self, request: SumUpdates) -> bytes:
        """Return this worker's share of one piece of the updates' weighted sum."""
        members, sum_id = self._claim(request.job, request.updates, request.version, scored_version=None)
        if not all(request.piece in member.shares for member in members):
            raise self._shares_lost()
        terms = members[0].terms
        size = min(PIECE_WORDS, terms.size - request.piece * PIECE_WORDS)
        shares = (member.words(request.piece, (size,)) for member in members)
        updates = [member.update for member in members if member.update]
        weights = rules.whole_weights(updates, request.version, terms.corrects_steps)
        return weighted_part(shares, weights, size, self._seeds(sum_id, request.piece))

    def sum_scores(self, request: SumScores) -> bytes:
        """Return this worker's share of the scores' sum, sealed to the job's submitter."""
        members, sum_id = self._claim(request.job, request.scores, request.version, scored_version=request.version)
        total = np.sum([member.words(0, (len(SCORES), 2)) for member in members], axis=0)
        # A score that too few gateways have is withheld, since the others' zeros hide nothing.
        contributors = np.sum([member.has_scores for member in members], axis=0)
        total[contributors < MIN_SUM_MEMBERS] = 0
        refreshed(total, self._seeds(sum_id, 0))
        arrays = {"scores": Words(shape=total.shape, data=total.tobytes())}
        share = ReleasedShare(transcript=sum_id, position=0, step=request.version, final=False, rounds=0, arrays=arrays)
        terms = members[0].terms
        return self._keyring.seal(terms.submitter, contexts.release(terms.job_digest), share.pack())

    def _hold(self, place: _Place, contribution: _Contribution, piece: int, share: bytes) -> None:
        with self._lock:
            if contribution.id in self._dropped_at:
                return
            held = self._held.get(place)
            if held is None or held.id != contribution.id:
                self._make_room(place)
                self._held[place] = contribution
            self._held[place].shares.setdefault(piece, share)

    def _make_room(self, place: _Place) -> None:
        """Drop what is held in a place, that gateway's oldest scores beyond the limit, and all that lies idle."""
        now = time.monotonic()
        scores = sorted(
            other
            for other in self._held
            if other.job == place.job and other.gateway == place.gateway and other.scored_version is not None
        )
        idle = [other for other, held in self._held.items() if now - held.came_at > _IDLE_SECONDS]
        self._drop([place, *scores[:-_MAX_SCORES_PER_GATEWAY], *idle])

    def _drop(self, places: Iterable[_Place]) -> None:
        now = time.monotonic()
        for place in places:
            if held := self._held.pop(place, None):
                self._dropped_at[held.id] = now
        while self._dropped_at:
            oldest = next(iter(self._dropped_at))
            if now - self._dropped_at[oldest] <= _DROPPED_SECONDS:
                break
            del self._dropped_at[oldest]

    def _claim(
        self, job: str, ids: dict[str, str], version: int, scored_version: int | None
    ) -> tuple[list[_Contribution], bytes]:
        """Return the contributions that `ids` names for each gateway, and the id of their sum.

        From now on they serve this sum alone, because overlapping sums would show their difference.
        """
        named = sorted(ids.items())
        with self._lock:
            members = []
            for gateway, contribution_id in named:
                held = self._held.get(_Place(job, gateway, scored_version))
                if held is None or held.id != contribution_id:
                    raise self._shares_lost()
                members.append(held)
            terms = _common_terms(members, version)
            updates = [member.update.pack() if member.update else None for member in members]
            sum_id = digest(pack((terms.pack(), version, named, updates)))
            if any(member.used_in not in (None, sum_id) for member in members):
                raise NotPermittedError("An update is used in one sum only.")
            for member in members:
                member.used_in = sum_id
            return members, sum_id

    def _seeds(self, sum_id: bytes, piece: int) -> tuple[bytes, bytes]:
        """Return the seeds that this worker has in common with the next worker and with the one before.

        The masks from them cancel only if all workers were asked for the very same sum.
        """
        workers = self._keyring.workers
        own = workers.index(self._keyring.name)
        following = (own + 1) % len(workers)
        preceding = (own - 1) % len(workers)
        return (
            self._keyring.secret_with(workers[following], ("sum", sum_id, piece, own)),
            self._keyring.secret_with(workers[preceding], ("sum", sum_id, piece, preceding)),
        )

    def _shares_lost(self) -> UnreachableError:
        return UnreachableError(f"{self._keyring.name} has lost some of the shares.")


def _common_terms(members: list[_Contribution], version: int) -> SumTerms:
    """Return the terms that all members of a sum gave, or refuse a sum that breaks them."""
    terms = members[0].terms if members else None
    if terms is None or len(members) < terms.fewest or any(member.terms != terms for member in members):
        raise NotPermittedError("A sum needs as many distinct gateways as their job says, and at least three.")
    if not all(0 <= version - member.version <= terms.most_age for member in members):
        raise NotPermittedError("An update is older than its job allows.")
    return terms
