"""Federated training on one machine, with a virtual clock. The scheduler and the merge rules are the real ones.

One unit of time is an average local job. A message takes a twentieth of that, and a merge takes no time.
"""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..learning.federated import arrays, rules
from ..learning.federated.arrays import Arrays
from ..learning.federated.scheduler import Scheduler
from ..learning.federated.settling import Settling
from ..learning.federated.trainers import Lesson, Trainer
from ..schemas.federation import FederatedPlan, Ticket, Update

Observed = TypeVar("Observed")

_JOB_TIME_JITTER = 0.2
"""The standard deviation of the logarithm of a local job's time."""
_MESSAGE_TIME = 0.05
_HEARTBEAT_TIME = 0.5
_LEASE_TIME = 4.5
"""How long the scheduler waits for a heartbeat before it takes a gateway for dead."""


@dataclass(frozen=True)
class Merge(Generic[Observed]):
    """When a version was made, from whose updates, and what the simulation's observer made of it."""

    time: float
    gateways: tuple[str, ...]
    observed: Observed


@dataclass
class _LocalJob:
    """A gateway's work on one ticket."""

    ticket: Ticket
    base: Arrays
    began_at: float
    step_time: float
    full_steps: int
    trained: Arrays = field(default_factory=dict)


class _Event(NamedTuple):
    time: float
    number: int
    """Keeps events of the same time in the order in which they were planned."""
    happen: Callable[[], None]


class Simulation(Generic[Observed]):
    """Plays the coordinator and every gateway of one federated job."""

    def __init__(
        self,
        plan: FederatedPlan,
        trainers: dict[str, Trainer],
        job_times: dict[str, float],
        observe: Callable[[Arrays], Observed],
        outages: dict[str, tuple[float, float]] | None = None,
    ) -> None:
        """`observe` is given each version. `outages` has the times at which some gateways die and return."""
        self._plan = plan
        self._trainers = trainers
        self._job_times = job_times
        self._observe = observe
        self._outages = outages or {}
        self._random = np.random.default_rng(plan.seed)

        first_trainer = trainers[plan.gateways[0]]
        self._model = first_trainer.parameters()
        self._layout = arrays.layout_of(self._model, getattr(first_trainer, "averaged", ()))
        self._settling = Settling(plan)
        self._local_jobs: dict[str, _LocalJob] = {}
        self._events: list[_Event] = []
        self._event_numbers = itertools.count()

        self.scheduler = Scheduler(plan, 0, {}, _LEASE_TIME, 0, 0)
        self.now = 0.0
        self.merges: list[Merge[Observed]] = []

    def run(self, until: float) -> list[Merge[Observed]]:
        """Run to the plan's last merge, or to a time if that comes first, and return the merges."""
        self._heartbeat()
        while len(self.merges) < self._plan.merges and self._events[0].time <= until:
            event = heapq.heappop(self._events)
            self.now = event.time
            event.happen()
        return self.merges

    def _after(self, delay: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, _Event(self.now + delay, next(self._event_numbers), happen))

    def _is_up(self, gateway: str) -> bool:
        dies_at, returns_at = self._outages.get(gateway, (0, 0))
        return not dies_at <= self.now < returns_at

    # The coordinator's part.

    def _heartbeat(self) -> None:
        """Hear from every gateway that is up, and let one that was away take up its ticket again."""
        self._after(_HEARTBEAT_TIME, self._heartbeat)
        for gateway in filter(self._is_up, self._plan.gateways):
            self.scheduler.hear(gateway, self.now)
        self._coordinate()
        for gateway in filter(self._is_up, self.scheduler.awaited()):
            ticket = self.scheduler.ticket(gateway)
            if gateway in self._local_jobs or not ticket:
                continue
            if ticket.version < self.scheduler.version:
                self.scheduler.release(gateway)
            else:
                self._begin(gateway, ticket)

    def _coordinate(self) -> None:
        """Hand out tickets, and merge for as long as a batch of updates is ready."""
        while len(self.merges) < self._plan.merges:
            for gateway, ticket in self.scheduler.advance(self.now).items():
                self._begin(gateway, ticket)
            batch = self.scheduler.batch(self.now)
            if not batch:
                return
            self._model = self._settling.settled(self.scheduler.version + 1, self._merged(batch))
            self.scheduler.merged(batch, self.now)
            gateways = tuple(update.gateway for update in batch)
            self.merges.append(Merge(self.now, gateways, self._observe(self._model)))

    def _merged(self, batch: list[Update]) -> Arrays:
        """Return the next version of the model."""
        version = self.scheduler.version
        jobs = [self._local_jobs[update.gateway] for update in batch]
        if self._plan.strategy == "co-op":
            trained = arrays.validated(self._layout, jobs[0].trained)
            fraction = rules.co_op_fraction(self._plan, jobs[0].ticket, version)
            return arrays.blended(self._layout, self._model, trained, fraction)
        weights = np.array(rules.weights(batch, version, self._plan.strategy == "infemo"))
        total = weights @ [arrays.update_values(self._layout, job.base, job.trained) for job in jobs]
        return arrays.merged(self._layout, self._model, total, weights.sum())

    def _receive(self, update: Update, duration: float) -> None:
        self.scheduler.accept(update.id, update, duration, self.now)
        self._coordinate()

    # A gateway's part.

    def _begin(self, gateway: str, ticket: Ticket) -> None:
        full_steps = rules.full_steps(self._plan, self._trainers[gateway].rows)
        job_time = self._job_times[gateway] * self._random.lognormal(0, _JOB_TIME_JITTER)
        job = _LocalJob(ticket, self._model, self.now + _MESSAGE_TIME, job_time / full_steps, full_steps)
        self._local_jobs[gateway] = job
        self._after(_MESSAGE_TIME, partial(self._between_batches, gateway, job, steps=0))

    def _between_batches(self, gateway: str, job: _LocalJob, steps: int) -> None:
        """Decide, as a gateway does after some steps, whether to go on, to give up or to upload."""
        if self._local_jobs.get(gateway) is not job:
            return
        if not self._is_up(gateway) or self.scheduler.ticket(gateway) != job.ticket:
            del self._local_jobs[gateway]
            return
        news = self.scheduler.news(self.now)
        match rules.verdict(self._plan, job.ticket, news, steps, job.full_steps, self.now - job.began_at):
            case "train":
                # Asking after every batch would take longer than the training, so ask once in a message's time.
                steps_a_message = max(1, int(_MESSAGE_TIME / job.step_time))
                stride = min(steps_a_message, job.full_steps - steps % job.full_steps)
                self._after(stride * job.step_time, partial(self._between_batches, gateway, job, steps + stride))
            case "discard":
                self.scheduler.release(gateway)
                self._coordinate()
            case "upload":
                self._upload(gateway, job, steps)

    def _upload(self, gateway: str, job: _LocalJob, steps: int) -> None:
        """Do the steps that the clock has allowed, all at once, and send the update."""
        trainer = self._trainers[gateway]
        lesson = Lesson(self._plan, job.ticket.version, trainer.rows, lambda done: done < steps, self._random)
        job.trained = trainer.fit(arrays.copied(job.base), lesson)
        update = Update(
            id=job.ticket.id,
            gateway=gateway,
            version=job.ticket.version,
            rows=min(trainer.rows, self._plan.most_rows),
            steps=steps,
            full_steps=job.full_steps,
        )
        self._after(_MESSAGE_TIME, partial(self._receive, update, self.now - job.began_at))
