"""Compares strategies, or epochs and batch sizes, on one table split among simulated gateways."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ..learning.federated import planning
from ..learning.federated.options import FederatedOptions
from ..learning.federated.trainers import HELD_OUT_FRACTION, NetworkTrainer, Trainer
from ..learning.learners.mlp import Network
from ..schemas.cluster import MAX_GATEWAYS
from ..schemas.errors import InputError
from ..schemas.federation import Strategy
from ..tables.encoding import EncodedTable
from ..tables.plots import plot_curves
from .simulation import SLOWNESS, Simulation, Split, split_rows

SWEEP = [(epochs, batch_size) for epochs in (1, 5, 20) for batch_size in (10, 50)]
_MERGES_A_UNIT = 50


@dataclass(frozen=True)
class Run:
    """Each list has a figure for every merge. A score is the held-out accuracy, or R² for a number."""

    label: str
    times: list[float]
    uploads: list[int]
    scores: list[float]
    slow_uploads: list[int]
    slow_recalls: list[float]
    """On the classes that only slow gateways hold, if there are any."""

    def first(self, merges: int) -> "Run":
        return Run(self.label, *(each[:merges] for each in astuple(self)[1:]))

    @property
    def slow_share(self) -> float:
        return self.slow_uploads[-1] / self.uploads[-1]

    @property
    def slow_recall(self) -> float | None:
        return float(np.mean(self.slow_recalls[_last_fifth(self.times)])) if self.slow_recalls else None

    @property
    def score(self) -> float:
        """Over the last fifth, since single merges jump about."""
        return float(np.mean(self.scores[_last_fifth(self.times)]))

    def time_to(self, score: float) -> float | None:
        return next((time for time, reached in zip(self.times, self.scores, strict=True) if reached >= score), None)


def _last_fifth(times: list[float]) -> slice:
    return slice(int(np.searchsorted(times, 0.8 * times[-1])), None)


@dataclass(frozen=True)
class Scenario:
    table: EncodedTable
    gateways: int = 10
    split: str = "iid"
    stragglers: int = 0
    time: float | None = 60.0

    def __post_init__(self) -> None:
        if self.split not in get_args(Split):
            raise InputError(f"--split must be one of {', '.join(get_args(Split))}.")
        if not 2 <= self.gateways <= min(MAX_GATEWAYS, len(self.table.matrix) // 3):
            raise InputError(f"--gateways must be from 2 to {MAX_GATEWAYS}, and each needs at least 3 rows.")
        if not 0 <= self.stragglers < self.gateways or not 0 < (self.time or 1) <= 2000:
            raise InputError("--stragglers must be fewer than --gateways, and --time at most 2,000.")

    def run(self, options: FederatedOptions, label: str | None = None) -> Run:
        matrix, encoding, random = self.table.matrix, self.table.encoding, np.random.default_rng(options.seed)
        held_out, rows = np.split(random.permutation(matrix), [max(1, int(HELD_OUT_FRACTION * len(matrix)))])
        training = planning.network(options, encoding.task, len(rows), len(encoding.features), len(encoding.outputs))
        network = Network(training)
        labels = network.columns(rows)[1].argmax(1) if encoding.task == "classification" else None
        parts = split_rows(labels, len(rows), self.gateways, self.split, random)
        trainers: dict[str, Trainer] = {
            f"gateway-{n}": NetworkTrainer(training, rows[part], held_out) for n, part in enumerate(parts, 1)
        }
        if self.time and not options.merges:
            options = options.model_copy(update={"merges": int(_MERGES_A_UNIT * self.time) + 1})
        plan = planning.plan(
            options, {name: trainer.rows for name, trainer in trainers.items()}, training.learning_rate
        )
        fast = self.gateways - self.stragglers
        job_times = {name: 1.0 if place < fast else SLOWNESS for place, name in enumerate(trainers)}
        x, y = network.columns(held_out)
        merges = Simulation(plan, trainers, job_times, lambda model: network.answer(network.pack(model), x)).run(
            self.time or np.inf
        )
        if not merges:
            raise InputError(f"{plan.strategy} made no merge in that time. Raise --time.")
        times, recalls = [merge.time for merge in merges], []
        if labels is None:
            scores = [1 - float(np.square(merge.observed - y).mean() / (y.var() or 1)) for merge in merges]
        else:
            right = np.array([merge.observed.argmax(1) == y.argmax(1) for merge in merges])
            scores, rare = right.mean(1).tolist(), ~np.isin(y.argmax(1), labels[np.concatenate(parts[:fast])])
            recalls = right[:, rare].mean(1).tolist() if self.stragglers and rare.any() else []
        uploads = np.cumsum([len(merge.gateways) for merge in merges]).tolist()
        slow = np.cumsum([sum(job_times[name] > 1 for name in merge.gateways) for merge in merges]).tolist()
        return Run(label or plan.strategy, times, uploads, scores, slow, recalls)

    def compare(self, given: dict[str, Any]) -> list[Run]:
        """The paper's Figure 6. Unless a strategy is given, each takes those of the options that it has."""
        if given.get("strategy"):
            return [self.run(planning.options(**given))]
        return [
            self.run(planning.options(**planning.taken_by(each, given) | {"strategy": each}))
            for each in get_args(Strategy)
        ]

    def sweep(self, given: dict[str, Any]) -> list[Run]:
        """The paper's Figures 7 to 10."""
        return [self.run(planning.options(**given | {"epochs": e, "batch_size": b}), f"E={e} B={b}") for e, b in SWEEP]


def plot_runs(runs: Sequence[Run], score: str, path: Path) -> None:
    """A CO-OP merge is a single update, so the merges alone would flatter the others."""
    # CO-OP makes many times more merges, and would squeeze the other curves into a corner.
    most = sorted(len(run.times) for run in runs)[len(runs) // 2]
    panels = {
        "Merges": {run.label: (range(1, len(run.scores[:most]) + 1), run.scores[:most]) for run in runs},
        "Updates merged": {run.label: (run.uploads, run.scores) for run in runs},
        "Time, in local jobs": {run.label: (run.times, run.scores) for run in runs},
    }
    plot_curves(panels, score, path)
