"""Checkpoints for any learner, without its help.

What a job does follows from its settings and the few bits that were opened. So a resumed job goes through its code
again from the start, and skips every circuit up to the checkpoint. Only those results need saving that some variable
still held then, and Python's reference counts say which they are.
"""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...schemas.errors import WarifuError
from ..ring import Origin, Shared, blank
from ..tracing.circuits import STORED_BOUND, Circuit

ROUNDS_BETWEEN = 2000
BYTES_A_ROUND = 100_000
"""A circuit counts one more round for each of these that the dealer sends."""


@dataclass(frozen=True)
class ResumePoint:
    circuits: int = 0
    decisions: tuple[bool, ...] = ()
    results: Mapping[str, np.ndarray] | None = field(default=None, repr=False)
    """A worker's words. The dealer has none."""


class Resumer:
    def __init__(self, start: ResumePoint) -> None:
        self._start, self._began = start, False
        self._circuits = self._rounds = 0
        self._decisions: list[bool] = []
        self._live: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()

    def begin(self) -> None:
        """What came before is computed again in every attempt."""
        self._began = True

    @property
    def skipping(self) -> bool:
        return self._began and self._circuits < self._start.circuits

    def _tracked(self, name: str, words: np.ndarray, known: bool = True) -> Shared:
        self._live[f"{self._circuits} {name}"] = origin = Origin(words if known else None)
        return Shared(words, STORED_BOUND, (origin,))

    def skip(self, circuit: Circuit, names: list[str]) -> dict[str, Shared]:
        self._circuits += 1
        saved, results = self._start.results, {}
        for name in names:
            words = None if saved is None else saved.get(f"{self._circuits} {name}")
            shape = circuit.outputs[name].shape
            results[name] = self._tracked(
                name, blank(shape) if words is None else words, saved is None or words is not None
            )
        return results

    def ran(self, circuit: Circuit, outputs: dict[str, np.ndarray]) -> dict[str, Shared]:
        if not self._began:
            return {name: Shared(words, STORED_BOUND) for name, words in outputs.items()}
        self._circuits += 1
        self._rounds += len(circuit.rounds) + circuit.dealt.size // BYTES_A_ROUND
        return {name: self._tracked(name, words) for name, words in outputs.items()}

    def earlier_decision(self) -> bool | None:
        made = self._start.decisions[len(self._decisions) :][:1]
        return self.decided(made[0]) if made else None

    def decided(self, bit: bool) -> bool:
        self._decisions.append(bit)
        return bit

    def due(self) -> ResumePoint | None:
        """It is due at the same release for every worker."""
        if self._rounds < ROUNDS_BETWEEN:
            return None
        self._rounds = 0
        results = {key: origin.words for key, origin in self._live.items() if origin.words is not None}
        return ResumePoint(self._circuits, tuple(self._decisions), results)


def check_known(values: Iterable[Shared]) -> None:
    if any(origin.words is None for value in values for origin in value.origins):
        raise WarifuError("The job's checkpoint lacks a value that it needs. Submit the job again.")
