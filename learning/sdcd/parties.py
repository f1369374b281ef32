"""What all the message tables have in common, and Tables VII and VIII's steps at a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol

import numpy as np

from ...schemas.errors import BadMessageError, RangeError
from .shares import Shares

Part = int | np.ndarray
"""Of a message. An array has a share for each worker, or a first axis of one to go to them all."""
Reply = tuple[np.ndarray, ...]

INERTIA = 0.7
_BLOCK_CELLS = 1 << 17


class Link(Protocol):
    """Server 0's way to the workers."""

    count: int

    def tell(self, step: str, *parts: Part) -> None: ...

    def ask(self, step: str, *parts: Part) -> Reply:
        """Each array has every worker's answer."""
        ...


class SdcdWorker:
    """It holds one server's shares, or in a run without a bus those of all."""

    multiplied: ClassVar[tuple[str, ...]] = ()
    """The parameters that are in product shares."""

    def __init__(self, x: Shares, d: Shares) -> None:
        """Inputs and targets, as [servers, rows, columns, data sets]."""
        self.x, self.d, self.rows = x[..., None, :], d[..., None, :], slice(0)
        self.parameters: dict[str, Shares] = {}
        self._velocities: dict[str, Shares] = {}

    def take(self, step: str, parts: tuple[Part, ...]) -> Reply:
        if not (method := getattr(self, f"step_{step}", None)):
            raise BadMessageError("Server 0 asked for a step that the protocol does not have.")
        return method(*parts) or ()

    # HPSO. The first half of the particles are the candidates, and the second half their own bests.

    def step_swarm_1(self) -> None:
        self._velocities = {name: np.zeros_like(each) for name, each in self.parameters.items()}
        self.parameters = {name: np.concatenate([each, each], -2) for name, each in self.parameters.items()}

    def step_swarm_4(self, leader: np.ndarray, own_pull: np.ndarray, leader_pull: np.ndarray) -> None:
        """Eqs. 22 and 23, on each share by itself."""
        for name, both in self.parameters.items():
            here, bests = np.split(both, 2, -2)
            pull = own_pull[0] * (bests - here) + leader_pull[0] * (_chosen(bests, leader[0]) - here)
            self._velocities[name] = INERTIA * self._velocities[name] + pull
            here += self._velocities[name]

    def step_swarm_7(self, improved: np.ndarray) -> None:
        for both in self.parameters.values():
            here, bests = np.split(both, 2, -2)
            np.copyto(bests, here, where=improved[0] > 0)

    def step_swarm_end(self, leader: np.ndarray) -> None:
        self.parameters = {name: _chosen(np.split(both, 2, -2)[1], leader[0]) for name, both in self.parameters.items()}


def _chosen(particles: np.ndarray, leader: np.ndarray) -> np.ndarray:
    return particles[..., leader.astype(int), np.arange(len(leader))][..., None, :]


def opened(kind: type[SdcdWorker], parameters: dict[str, Shares]) -> dict[str, np.ndarray]:
    return {name: shares.prod(0) if name in kind.multiplied else shares.sum(0) for name, shares in parameters.items()}


class Together:
    """The link of a run without a bus."""

    def __init__(self, worker: SdcdWorker) -> None:
        self.worker, self.count = worker, len(worker.x)

    def tell(self, step: str, *parts: Part) -> None:
        self.worker.take(step, parts)

    def ask(self, step: str, *parts: Part) -> Reply:
        return self.worker.take(step, parts)


class SdcdServer(ABC):
    """Server 0, which the fuzzy paper calls the client."""

    def __init__(self, link: Link, rows: int, data_sets: int, seed: int) -> None:
        self.link, self.rows, self.data_sets, self.size = link, rows, data_sets, 1
        # The seed fixes the start and the order of the records. How values are divided changes nothing but rounding.
        self.choices, self.noise = np.random.default_rng(seed), np.random.default_rng()

    @abstractmethod
    def start(self, particles: int) -> None:
        """Also sets `size`, the number of all parameters."""

    @abstractmethod
    def learn(self, record: int, progress: float, active: np.ndarray | float) -> None:
        """One pass through the table. Models that are not `active` stay as they are."""

    @abstractmethod
    def sums(self, first: int, end: int) -> dict[str, np.ndarray]:
        """Over some records: the paper's "E", the squared "error", and whatever else describes the models."""

    def _blocks(self) -> Iterator[tuple[int, int]]:
        stride = max(1, _BLOCK_CELLS // (self.size * self.link.count))
        return ((first, min(first + stride, self.rows)) for first in range(0, self.rows, stride))

    def means(self) -> dict[str, np.ndarray]:
        totals: dict[str, np.ndarray] = {}
        for block in self._blocks():
            totals = {name: each + totals.get(name, 0) for name, each in self.sums(*block).items()}
        return {name: total / self.rows for name, total in totals.items()}

    def train(
        self,
        samples: int,
        threshold: float = 0.0,
        on_epoch: Callable[[int], None] = lambda _: None,
        active: np.ndarray | float = 1.0,
    ) -> None:
        """The tables compute E after every record, and this after every epoch's worth."""
        for first in range(0, samples, self.rows):
            records = self.choices.integers(self.rows, size=min(self.rows, samples - first)).tolist()
            for done, record in enumerate(records, first):
                self.learn(record, done / samples, active)
            on_epoch(first + len(records))
            if threshold and not np.any(active := active * (self.means()["E"] >= threshold)):
                return


def check_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise RangeError("Training diverged. Lower --learning-rate.")
    return values
