"""Federated training on one machine, with a virtual clock. The schedule and the merge rules are the real ones.

One unit of time is an average local job. Messages take a twentieth of that, and merges nothing.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..learning.federated import arrays, rules
from ..learning.federated.arrays import Arrays
from ..learning.federated.scheduler import Scheduler
from ..learning.federated.trainers import Lesson, Trainer
from ..schemas.errors import InputError
from ..schemas.federation import FederatedPlan, Ticket, Update

Split = Literal["iid", "dirichlet", "two-classes"]

SLOWNESS = 10.0
_JITTER, _MESSAGE, _LEASE, _TICK = 0.2, 0.05, 4.5, 0.5
_CONCENTRATION = 0.3


def split_rows(
    labels: np.ndarray | None, rows: int, gateways: int, split: str, random: np.random.Generator
) -> list[np.ndarray]:
    """With "two-classes", neighbours hold the same two. So the last two gateways alone can hold theirs."""
    if split == "iid":
        return np.array_split(random.permutation(rows), gateways)
    if labels is None:
        raise InputError(f"--split {split} needs a target of classes.")
    classes = [random.permutation(np.flatnonzero(labels == label)) for label in random.permutation(np.unique(labels))]
    for _ in range(1000):
        if split == "dirichlet":
            shares = random.dirichlet([_CONCENTRATION] * gateways, len(classes))
        else:
            pairs = math.ceil(gateways / 2)
            shares = np.zeros((len(classes), gateways))
            for place in range(max(2 * pairs, len(classes))):
                shares[place % len(classes), 2 * (place // 2 % pairs) :][:2] = 1
        ends = shares.cumsum(1) / shares.sum(1, keepdims=True)
        pieces = [
            np.split(own, np.rint(len(own) * each[:-1]).astype(int)) for own, each in zip(classes, ends, strict=True)
        ]
        parts = [np.concatenate(part) for part in zip(*pieces, strict=True)]
        if min(map(len, parts)) >= 2:
            return parts
    raise InputError(f"The table has too few rows for --split {split} over {gateways} gateways.")


@dataclass(frozen=True)
class Merge:
    time: float
    gateways: tuple[str, ...]
    observed: Any


@dataclass
class _Work:
    ticket: Ticket
    base: Arrays
    began_at: float
    step_time: float
    trained: Arrays = field(default_factory=dict)


class Simulation:
    def __init__(
        self,
        plan: FederatedPlan,
        trainers: dict[str, Trainer],
        job_times: dict[str, float],
        observe: Callable[[Arrays], Any],
        lives: dict[str, tuple[float, float]] | None = None,
    ) -> None:
        """`observe` gets each version. `lives` has the times at which some gateways die and return."""
        self._observe = observe
        self._plan, self._trainers, self._job_times, self._lives = plan, trainers, job_times, lives or {}
        self._random, self.scheduler = np.random.default_rng(plan.seed), Scheduler(plan, 0, {}, _LEASE, 0, 0)
        self._model = (first := trainers[plan.gateways[0]]).parameters()
        self._layout = arrays.layout_of(self._model, getattr(first, "averaged", ()))
        self._work: dict[str, _Work] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order, self.now = itertools.count(), 0.0
        self.merges: list[Merge] = []

    def run(self, until: float) -> list[Merge]:
        self._tick()
        while len(self.merges) < self._plan.merges and self._events[0][0] <= until:
            self.now, _, event = heapq.heappop(self._events)
            event()
        return self.merges

    def _later(self, delay: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), event))

    def _is_up(self, name: str) -> bool:
        dies_at, returns_at = self._lives.get(name, (0, 0))
        return not dies_at <= self.now < returns_at

    def _tick(self) -> None:
        self._later(_TICK, self._tick)
        for name in filter(self._is_up, self._plan.gateways):
            self.scheduler.hear(name, self.now)
        self._coordinate()
        for name in filter(self._is_up, self.scheduler.awaited()):  # one that was away starts its ticket again
            if name not in self._work and (ticket := self.scheduler.ticket(name)):
                self.scheduler.release(name) if ticket.version < self.scheduler.version else self._begin(name, ticket)

    def _coordinate(self) -> None:
        while len(self.merges) < self._plan.merges:
            for name, ticket in self.scheduler.advance(self.now).items():
                self._begin(name, ticket)
            if not (batch := self.scheduler.batch(self.now)):
                return
            self._model = self._merged(batch)
            self.scheduler.merged(batch, self.now)
            self.merges.append(Merge(self.now, tuple(update.gateway for update in batch), self._observe(self._model)))

    def _merged(self, batch: list[Update]) -> Arrays:
        plan, layout, version = self._plan, self._layout, self.scheduler.version
        works = [self._work[update.gateway] for update in batch]
        if plan.strategy == "co-op":
            own = arrays.checked(layout, works[0].trained)
            return arrays.blended(layout, self._model, own, rules.co_op_share(plan, works[0].ticket, version))
        weights = np.array(rules.weights(batch, version, plan.strategy == "infemo"))
        total = weights @ [arrays.update_values(layout, work.base, work.trained) for work in works]
        return arrays.merged(layout, self._model, total, weights.sum())

    def _begin(self, name: str, ticket: Ticket) -> None:
        full = rules.full_steps(self._plan, self._trainers[name].rows)
        step_time = self._job_times[name] * self._random.lognormal(0, _JITTER) / full
        work = self._work[name] = _Work(ticket, self._model, self.now + _MESSAGE, step_time)
        self._later(_MESSAGE, lambda: self._between_batches(name, work, 0, full))

    def _between_batches(self, name: str, work: _Work, steps: int, full: int) -> None:
        if self._work.get(name) is not work:
            return
        if not self._is_up(name) or self.scheduler.ticket(name) != work.ticket:
            del self._work[name]
            return
        seconds = self.now - work.began_at
        match rules.verdict(self._plan, work.ticket, self.scheduler.news(self.now), steps, full, seconds):
            case "train":
                # Asking after every batch would take longer than the training.
                stride = min(max(1, int(_MESSAGE / work.step_time)), full - steps % full)
                self._later(stride * work.step_time, lambda: self._between_batches(name, work, steps + stride, full))
            case "discard":
                self.scheduler.release(name)
                self._coordinate()
            case "upload":
                trainer = self._trainers[name]
                lesson = Lesson(self._plan, work.ticket.version, trainer.rows, lambda done: done < steps, self._random)
                work.trained = trainer.fit(arrays.copied(work.base), lesson)
                update = Update(
                    id=work.ticket.id,
                    gateway=name,
                    version=work.ticket.version,
                    rows=min(trainer.rows, self._plan.most_rows),
                    steps=steps,
                    full_steps=full,
                )
                self._later(_MESSAGE, lambda: self._arrive(update, seconds))

    def _arrive(self, update: Update, seconds: float) -> None:
        self.scheduler.accept(update.id, update, seconds, self.now)
        self._coordinate()
