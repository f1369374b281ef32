"""The two roles of every message table, a worker and Server 0, and the link between them.

A worker's part in the swarm search of Tables VII and VIII is here too, since it is the same for every learner.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol

import numpy as np

from ...schemas.errors import BadMessageError, RangeError
from ...schemas.wording import phrase
from .shares import Shares

Part = int | np.ndarray
"""One argument of a message. An array has a share for each worker, or a first axis of one to go to them all."""
Reply = tuple[np.ndarray, ...]

INERTIA = 0.7
_BLOCK_CELLS = 1 << 17
_PARTICLE_AXIS = -2


class Link(Protocol):
    """Server 0's way to the workers."""

    count: int
    """The number of workers."""

    def tell(self, step: str, *parts: Part) -> None:
        """Have every worker take a step that has no reply."""
        ...

    def ask(self, step: str, *parts: Part) -> Reply:
        """Have every worker take a step, and return arrays whose first axis holds each worker's reply."""
        ...


class SdcdWorker:
    """A worker's column of a message table. It holds one server's shares, or in a run without a bus those of all."""

    multiplied: ClassVar[tuple[str, ...]] = ()
    """The parameters that are in product shares."""

    def __init__(self, x: Shares, d: Shares) -> None:
        """Take the inputs and the targets, each as [servers, rows, columns, data sets]."""
        self.x = x[..., None, :]
        self.d = d[..., None, :]
        self.rows = slice(0)
        """The records that the current pass is about."""
        self.parameters: dict[str, Shares] = {}
        self._velocities: dict[str, Shares] = {}

    def take(self, step: str, parts: tuple[Part, ...]) -> Reply:
        """Take the step that Server 0 named, and return the reply, which may be empty."""
        method = getattr(self, f"step_{step}", None)
        if not method:
            raise BadMessageError("Server 0 asked for a step that the protocol does not have.")
        return method(*parts) or ()

    # HPSO. The first half of the particles are the candidates, and the second half their own bests.

    def step_swarm_1(self) -> None:
        """Make each particle its own best, at rest."""
        self._velocities = {name: np.zeros_like(each) for name, each in self.parameters.items()}
        self.parameters = {name: np.concatenate([each, each], _PARTICLE_AXIS) for name, each in self.parameters.items()}

    def step_swarm_4(self, leader: np.ndarray, own_pull: np.ndarray, leader_pull: np.ndarray) -> None:
        """Move the particles by Eqs. 22 and 23, on each share by itself."""
        for name, both in self.parameters.items():
            here, bests = np.split(both, 2, _PARTICLE_AXIS)
            pull = own_pull[0] * (bests - here) + leader_pull[0] * (_chosen(bests, leader[0]) - here)
            self._velocities[name] = INERTIA * self._velocities[name] + pull
            here += self._velocities[name]

    def step_swarm_7(self, improved: np.ndarray) -> None:
        """Make each particle that has improved its own best."""
        for both in self.parameters.values():
            here, bests = np.split(both, 2, _PARTICLE_AXIS)
            np.copyto(bests, here, where=improved[0] > 0)

    def step_swarm_end(self, leader: np.ndarray) -> None:
        """Keep only the leader's best."""
        for name, both in self.parameters.items():
            _, bests = np.split(both, 2, _PARTICLE_AXIS)
            self.parameters[name] = _chosen(bests, leader[0])


def _chosen(particles: np.ndarray, leader: np.ndarray) -> np.ndarray:
    """Return the particle that `leader` names for each data set."""
    return particles[..., leader.astype(int), np.arange(len(leader))][..., None, :]


def opened(kind: type[SdcdWorker], parameters: dict[str, Shares]) -> dict[str, np.ndarray]:
    """Return the values that all workers' shares of the parameters stand for."""
    return {name: shares.prod(0) if name in kind.multiplied else shares.sum(0) for name, shares in parameters.items()}


class Together:
    """The `Link` of a run without a bus, to one object that plays all workers."""

    def __init__(self, worker: SdcdWorker) -> None:
        self.worker = worker
        self.count = len(worker.x)

    def tell(self, step: str, *parts: Part) -> None:
        self.worker.take(step, parts)

    def ask(self, step: str, *parts: Part) -> Reply:
        return self.worker.take(step, parts)


class SdcdServer(ABC):
    """Server 0's column of a message table. The fuzzy paper calls it the client."""

    def __init__(self, link: Link, rows: int, data_sets: int, seed: int) -> None:
        self.link = link
        self.rows = rows
        self.data_sets = data_sets
        self.size = 1
        """The number of parameters of all models."""
        self.choices = np.random.default_rng(seed)
        """Draws the start and the order of the records."""
        self.noise = np.random.default_rng()
        """Draws the shares of values, which change nothing but rounding."""

    @abstractmethod
    def start(self, particles: int) -> None:
        """Give the workers their first parameters, and set `size`."""

    @abstractmethod
    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        """Go through the message table once, for one record. Models that are not `active` stay as they are."""

    @abstractmethod
    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Return sums over some records: the paper's "E", the squared "error", and what else describes the models."""

    def _blocks(self) -> Iterator[tuple[int, int]]:
        stride = max(1, _BLOCK_CELLS // (self.size * self.link.count))
        return ((first, min(first + stride, self.rows)) for first in range(0, self.rows, stride))

    def means(self) -> dict[str, np.ndarray]:
        """Return the mean over all records of everything that `sums` gives."""
        totals: dict[str, np.ndarray] = {}
        for first, end in self._blocks():
            totals = {name: each + totals.get(name, 0) for name, each in self.sums(first, end).items()}
        return {name: total / self.rows for name, total in totals.items()}

    def train(
        self,
        samples: int,
        threshold: float = 0.0,
        on_epoch: Callable[[int], None] = lambda _: None,
        active: np.ndarray | float = 1.0,
    ) -> None:
        """Learn from random records, until every model's E is below the threshold.

        The papers compute E after every record, and this after every epoch's worth.
        """
        for first in range(0, samples, self.rows):
            records = self.choices.integers(self.rows, size=min(self.rows, samples - first)).tolist()
            for done, record in enumerate(records, first):
                self.learn(record, done / samples, active)
            on_epoch(first + len(records))
            if threshold:
                active = active * (self.means()["E"] >= threshold)
                if not np.any(active):
                    return


def check_finite(values: np.ndarray) -> np.ndarray:
    """Return values, or fail if training has diverged."""
    if not np.isfinite(values).all():
        raise RangeError("Training diverged.", field="learning_rate", remedy=phrase("Lower {learning_rate}."))
    return values
