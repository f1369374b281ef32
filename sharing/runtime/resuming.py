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
from ..tracing.circuits import FAULT_WORD, Circuit

ROUNDS_BETWEEN = 2000
"""A checkpoint is due at the first release after this many rounds."""
BYTES_PER_ROUND = 100_000
"""A circuit counts one more round for each of these that the dealer sends."""


@dataclass(frozen=True)
class ResumePoint:
    """How far a job had come, and all that it needs to go on from there."""

    circuits: int = 0
    """How many had run since checkpoints began."""
    decisions: tuple[bool, ...] = ()
    results: Mapping[str, np.ndarray] | None = field(default=None, repr=False)
    """A worker's words, by the circuit's number and the output's name. The dealer has none."""


class Resumer:
    """Follows one party's progress through a job: what to skip, what was decided, and what to save."""

    def __init__(self, start: ResumePoint, rounds_between: int | None = None) -> None:
        self._start = start
        self._rounds_between = rounds_between or ROUNDS_BETWEEN
        self._began = False
        self._circuits = 0
        self._rounds_since_checkpoint = 0
        self._decisions: list[bool] = []
        self._live: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()

    def begin(self) -> None:
        """Start counting circuits. What came before is computed again in every attempt."""
        self._began = True

    @property
    def skipping(self) -> bool:
        """Whether the job has yet to reach the point that it resumes from."""
        return self._began and self._circuits < self._start.circuits

    def skip(self, circuit: Circuit) -> dict[str, Shared]:
        """Return a skipped circuit's results: those that were saved, and blanks for the others."""
        self._circuits += 1
        saved = self._start.results
        results = {}
        for name, node in circuit.outputs.items():
            if name == FAULT_WORD:
                continue
            if saved is None:  # the dealer's words are always blank
                results[name] = self._tracked(circuit, name, blank(node.shape))
            elif self._key(name) in saved:
                results[name] = self._tracked(circuit, name, saved[self._key(name)])
            else:
                results[name] = Shared(blank(node.shape), circuit.bounds[name], (Origin(None),))
        return results

    def ran(self, circuit: Circuit, outputs: dict[str, np.ndarray]) -> dict[str, Shared]:
        """Count a circuit that ran, and return its results."""
        if not self._began:
            return {name: Shared(words, circuit.bounds[name]) for name, words in outputs.items()}
        self._circuits += 1
        self.count_work(circuit)
        return {name: self._tracked(circuit, name, words) for name, words in outputs.items()}

    def count_work(self, circuit: Circuit) -> None:
        """Bring the next checkpoint nearer by what a run of a circuit costs."""
        if self._began:
            self._rounds_since_checkpoint += len(circuit.rounds) + circuit.dealt.size // BYTES_PER_ROUND

    def earlier_decision(self) -> bool | None:
        """Return the next decision if it was made before the checkpoint."""
        position = len(self._decisions)
        return self._start.decisions[position] if position < len(self._start.decisions) else None

    def note_decision(self, bit: bool) -> None:
        self._decisions.append(bit)

    def due(self) -> ResumePoint | None:
        """Return a point to save, if one is due. That is at the same release for every worker."""
        if self._rounds_since_checkpoint < self._rounds_between:
            return None
        return self.here()

    def here(self) -> ResumePoint:
        """Return the present point, to be saved."""
        self._rounds_since_checkpoint = 0
        results = {key: origin.words for key, origin in self._live.items() if origin.words is not None}
        return ResumePoint(self._circuits, tuple(self._decisions), results)

    def _key(self, name: str) -> str:
        return f"{self._circuits} {name}"

    def _tracked(self, circuit: Circuit, name: str, words: np.ndarray) -> Shared:
        """Return a result that checkpoints will save for as long as anything holds it."""
        origin = Origin(words)
        self._live[self._key(name)] = origin
        return Shared(words, circuit.bounds[name], (origin,))


def check_known(values: Iterable[Shared]) -> None:
    """Refuse to use a result that a resumed job skipped and its checkpoint lacks."""
    if any(origin.words is None for value in values for origin in value.origins):
        raise WarifuError("The job's checkpoint lacks a value that it needs.", remedy="Submit the job again.")
