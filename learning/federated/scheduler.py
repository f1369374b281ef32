"""Decides who trains on which version, and whose updates are merged next. It is given the time, and does no I/O.

A gateway trains while it holds a ticket, and at most a cohort of them hold one at once. A gateway that is not heard
from within its lease counts as dead. One that was merged too recently is overactive, and its update must wait, unless
the lower age bound is waived.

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
"""InFeMo's default deadline, in typical local jobs."""
_TICKET_BITS = 100


@dataclass
class _GatewayState:
    merged_in: int | None
    """The last version that holds an update of its own."""
    heard_at: float = -math.inf
    ticket: Ticket | None = None
    update: Update | None = None
    """What it has uploaded under its ticket, waiting to be merged."""
    arrived_at: float = 0.0
    job_seconds: float | None = None
    """How long a complete local job takes there, judged by its last update."""


class Scheduler:
    """The state of one federated job's gateways, and the decisions that follow from it."""

    def __init__(
        self,
        plan: FederatedPlan,
        version: int,
        merged_in: dict[str, int],
        lease_seconds: float,
        min_deadline_seconds: float,
        now: float,
    ) -> None:
        """Start or resume at a version. `merged_in` has the last version into which each gateway was merged."""
        self.plan = plan
        self.version = version
        self._lease_seconds = lease_seconds
        self._min_deadline_seconds = min_deadline_seconds
        self._gateways = {name: _GatewayState(merged_in.get(name)) for name in plan.gateways}
        self._merged_at = now
        self._random = random.Random(f"{plan.seed} {version}")
        # Not seeded, so that a ticket from before a restart matches none from after it.
        self._last_ticket_number = random.SystemRandom().getrandbits(_TICKET_BITS)

    # What gateways report.

    def hear(self, gateway: str, now: float) -> None:
        """Renew a gateway's lease."""
        self._gateways[gateway].heard_at = now

    def accept(self, ticket: str, update: Update, seconds: float, now: float) -> None:
        """Queue an update that took `seconds`. Ignore it unless it is the first under its gateway's present ticket."""
        state = self._gateways[update.gateway]
        if state.update or not state.ticket:
            return
        if state.ticket.id == ticket and state.ticket.version == update.version:
            state.update = update
            state.arrived_at = now
            state.job_seconds = seconds * update.full_steps / update.steps

    def release(self, gateway: str) -> None:
        """Take back a gateway's ticket, and drop its work."""
        state = self._gateways[gateway]
        state.ticket = None
        state.update = None

    def dismiss(self, gateway: str) -> None:
        """Drop a gateway's work, and count it as dead until it is heard again."""
        self.release(gateway)
        self._gateways[gateway].heard_at = -math.inf

    # Who is there.

    def ticket(self, gateway: str) -> Ticket | None:
        """Return a gateway's ticket, which it keeps while its update waits."""
        return self._gateways[gateway].ticket

    def live(self, now: float) -> list[str]:
        """Return the gateways whose lease has not expired."""
        return [name for name, state in self._gateways.items() if now - state.heard_at <= self._lease_seconds]

    def awaited(self) -> list[str]:
        """Return the gateways that hold a ticket and have not uploaded yet."""
        return [name for name, state in self._gateways.items() if state.ticket and not state.update]

    @property
    def needed(self) -> int:
        """How many gateways must live, or the job pauses."""
        return self.plan.least_age + 1 if self.plan.strategy == "co-op" else self.plan.per_merge

    # Who trains.

    def advance(self, now: float) -> dict[str, Ticket]:
        """Drop what is dead or stale, fill the cohort, and return the new tickets."""
        live = self.live(now)
        for name, state in self._gateways.items():
            died_while_training = name not in live and not state.update
            if died_while_training or self._is_stale(state):
                self.release(name)
        idle = [name for name in live if not self._gateways[name].ticket]
        busy = sum(state.ticket is not None for state in self._gateways.values())
        room = max(0, self.plan.cohort - busy)
        chosen = self._random.sample(idle, min(len(idle), room))
        return {name: self._issue_ticket(self._gateways[name]) for name in chosen}

    def _is_stale(self, state: _GatewayState) -> bool:
        if not state.ticket or self.version <= state.ticket.stale_after:
            return False
        # A CO-OP gateway that still trains finds out for itself, when its epochs are done.
        return state.update is not None or self.plan.strategy != "co-op"

    def _issue_ticket(self, state: _GatewayState) -> Ticket:
        plan = self.plan
        aged_from = self.version
        if plan.strategy == "co-op":
            if self.version == 0:  # the paper starts the global age at its lower bound
                aged_from -= plan.least_age
            eligible_at = aged_from + plan.least_age
        else:
            eligible_at = self._eligible_at(state)
        self._last_ticket_number += 1
        state.ticket = Ticket(
            id=f"{self._last_ticket_number:032x}",
            version=self.version,
            eligible_at=eligible_at,
            stale_after=aged_from + plan.most_age,
        )
        return state.ticket

    def _eligible_at(self, state: _GatewayState) -> int:
        """Return the version from which a gateway is no longer overactive."""
        if state.ticket:
            return state.ticket.eligible_at
        return 0 if state.merged_in is None else state.merged_in + self.plan.least_age

    def _is_overactive(self, state: _GatewayState) -> bool:
        return self.version < self._eligible_at(state)

    # Who is merged.

    def news(self, now: float) -> News:
        """Return what every gateway is told. The lower age bound is waived when waiting cannot help, or has not."""
        live = self.live(now)
        able = [state for name, state in self._gateways.items() if name in live or state.update]
        eligible = sum(not self._is_overactive(state) for state in able)
        waiting_is_futile = eligible < self.plan.per_merge or self._is_overdue(now)
        waived = len(live) >= self.needed and waiting_is_futile
        return News(version=self.version, deadline_seconds=self._deadline_seconds(), waived=waived)

    def batch(self, now: float) -> list[Update]:
        """Return the updates to merge now, if any: the overactive last, and else those that waited longest first."""
        waived = self.news(now).waived
        queue = sorted(self._gateways.values(), key=lambda state: (self._is_overactive(state), state.arrived_at))
        ready = [state.update for state in queue if state.update and (waived or not self._is_overactive(state))]
        if len(ready) < self.plan.per_merge:
            return []
        if self.plan.strategy != "fedavg":
            return ready[: self.plan.per_merge]
        # FedAvg waits for its whole cohort, up to the deadline.
        if self.awaited() and not self._is_overdue(now):
            return []
        return ready

    def merged(self, updates: Sequence[Update], now: float) -> None:
        """Move on to the next version, which holds these updates."""
        self.version += 1
        self._merged_at = now
        for update in updates:
            self._gateways[update.gateway].merged_in = self.version
            self.release(update.gateway)

    def _deadline_seconds(self) -> float | None:
        """Return the plan's deadline. Where it has none, InFeMo takes one from the gateways' speeds."""
        known = [state.job_seconds for state in self._gateways.values() if state.job_seconds is not None]
        if self.plan.deadline_seconds or self.plan.strategy != "infemo" or not known:
            return self.plan.deadline_seconds
        return max(self._min_deadline_seconds, _DEADLINE_IN_JOBS * statistics.median(known))

    def _is_overdue(self, now: float) -> bool:
        """Return whether more than a deadline has passed since the last merge."""
        deadline_seconds = self._deadline_seconds() or math.inf
        return bool(now - self._merged_at > deadline_seconds)  # a simulated clock gives numpy's own booleans
