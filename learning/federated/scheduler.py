"""Who trains on which version, and whose updates are merged next. It is given the time, and does no I/O.

It cannot deadlock while a merge's worth of gateways live. As long as nothing merges, no ticket grows stale. The
waiver then frees the overactive, and an expired lease frees a dead gateway's place.
"""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ...schemas.federation import FederatedPlan, News, Ticket, Update

_DEADLINE_IN_JOBS = 1.5


@dataclass
class _Seat:
    merged_in: int | None
    heard_at: float = -math.inf
    ticket: Ticket | None = None
    update: Update | None = None
    arrived_at: float = 0.0
    job_seconds: float | None = None


class Scheduler:
    def __init__(
        self,
        plan: FederatedPlan,
        version: int,
        merged_in: dict[str, int],
        lease_seconds: float,
        least_deadline: float,
        now: float,
    ) -> None:
        self.plan, self.version, self._lease_seconds, self._least_deadline = (
            plan,
            version,
            lease_seconds,
            least_deadline,
        )
        self._seats = {name: _Seat(merged_in.get(name)) for name in plan.gateways}
        self._random, self._merged_at = random.Random(f"{plan.seed} {version}"), now
        self._ticket_base, self._tickets = random.SystemRandom().getrandbits(100), 0

    # What gateways report.

    def hear(self, gateway: str, now: float) -> None:
        self._seats[gateway].heard_at = now

    def ticket(self, gateway: str) -> Ticket | None:
        """Also while its update waits."""
        return self._seats[gateway].ticket

    def accept(self, ticket: str, update: Update, seconds: float, now: float) -> None:
        seat = self._seats[update.gateway]
        if seat.ticket and (seat.ticket.id, seat.ticket.version) == (ticket, update.version) and not seat.update:
            seat.update, seat.arrived_at, seat.job_seconds = update, now, seconds * update.full_steps / update.steps

    def release(self, gateway: str) -> None:
        """Its work is dropped."""
        self._seats[gateway].ticket = self._seats[gateway].update = None

    def dismiss(self, gateway: str) -> None:
        self.release(gateway)
        self._seats[gateway].heard_at = -math.inf

    # What follows from that.

    def live(self, now: float) -> list[str]:
        return [name for name, seat in self._seats.items() if now - seat.heard_at <= self._lease_seconds]

    def awaited(self) -> list[str]:
        return [name for name, seat in self._seats.items() if seat.ticket and not seat.update]

    @property
    def needed(self) -> int:
        """Live gateways, without which it pauses."""
        return self.plan.least_age + 1 if self.plan.strategy == "co-op" else self.plan.per_merge

    def advance(self, now: float) -> dict[str, Ticket]:
        """Drop what is dead or stale, and fill the cohort. Returns the new tickets."""
        live = self.live(now)
        for name, seat in self._seats.items():
            # A CO-OP gateway finds out for itself, when its epochs are done.
            stale = (
                seat.ticket
                and self.version > seat.ticket.stale_after
                and (seat.update or self.plan.strategy != "co-op")
            )
            if stale or (name not in live and not seat.update):
                self.release(name)
        idle = [name for name in live if not self._seats[name].ticket]
        room = self.plan.cohort - sum(bool(seat.ticket) for seat in self._seats.values())
        return {
            name: self._issue(self._seats[name]) for name in self._random.sample(idle, min(len(idle), max(0, room)))
        }

    def _issue(self, seat: _Seat) -> Ticket:
        plan, base, self._tickets = self.plan, self.version, self._tickets + 1
        if plan.strategy == "co-op":
            base -= plan.least_age * (base == 0)  # the paper starts the global age at its lower bound
        eligible_at = base + plan.least_age if plan.strategy == "co-op" else self._eligible_at(seat)
        number = f"{self._ticket_base + self._tickets:032x}"
        seat.ticket = Ticket(id=number, version=self.version, eligible_at=eligible_at, stale_after=base + plan.most_age)
        return seat.ticket

    def _eligible_at(self, seat: _Seat) -> int:
        if seat.ticket:
            return seat.ticket.eligible_at
        return 0 if seat.merged_in is None else seat.merged_in + self.plan.least_age

    def _deadline(self) -> float | None:
        known = [seat.job_seconds for seat in self._seats.values() if seat.job_seconds is not None]
        if self.plan.deadline_seconds or self.plan.strategy != "infemo" or not known:
            return self.plan.deadline_seconds
        return max(self._least_deadline, _DEADLINE_IN_JOBS * statistics.median(known))

    def _overdue(self, now: float) -> bool:
        return bool(now - self._merged_at > (self._deadline() or math.inf))

    def news(self, now: float) -> News:
        """The lower age bound is waived when waiting cannot help, or has not."""
        live = self.live(now)
        able = [seat for name, seat in self._seats.items() if name in live or seat.update]
        rested = sum(self.version >= self._eligible_at(seat) for seat in able)
        waived = len(live) >= self.needed and (rested < self.plan.per_merge or self._overdue(now))
        return News(version=self.version, deadline_seconds=self._deadline(), waived=waived)

    def batch(self, now: float) -> list[Update]:
        """The updates to merge now, if any: the rested first, and then those that have waited longest."""
        waived, plan = self.news(now).waived, self.plan
        seats = sorted(self._seats.values(), key=lambda seat: (self.version < self._eligible_at(seat), seat.arrived_at))
        ready = [seat.update for seat in seats if seat.update and (waived or self.version >= self._eligible_at(seat))]
        if len(ready) < plan.per_merge or (plan.strategy == "fedavg" and self.awaited() and not self._overdue(now)):
            return []
        return ready if plan.strategy == "fedavg" else ready[: plan.per_merge]

    def merged(self, updates: Sequence[Update], now: float) -> None:
        self.version, self._merged_at = self.version + 1, now
        for update in updates:
            self._seats[update.gateway].merged_in = self.version
            self.release(update.gateway)
