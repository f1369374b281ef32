"""The work behind `warifu simulate`: compares strategies, or epochs and batch sizes, on simulated gateways."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ..learning.federated import planning
from ..learning.federated.options import FederatedOptions
from ..learning.federated.trainers import HELD_OUT_FRACTION, NetworkTrainer, Trainer
from ..schemas.cluster import MAX_GATEWAYS
from ..schemas.errors import InputError
from ..schemas.federation import Strategy
from ..schemas.wording import phrase
from ..tables.encoding import EncodedTable
from ..tables.plots import plot_curves
from ..tables.units import shape_of
from .simulation import Merge, Simulation
from .splits import Split, split_rows

_SWEPT_EPOCHS = (1, 5, 20)
_SWEPT_BATCH_SIZES = (10, 50)
_STRAGGLER_JOB_TIME = 10.0
_MIN_ROWS_A_GATEWAY = 3
_MAX_TIME = 2000
_MAX_MERGES_A_UNIT_OF_TIME = 50
"""More than any strategy makes, so that the time ends a run that has no number of merges."""


@dataclass(frozen=True)
class Run:
    """The course of one simulated job. Each list has a figure for every merge."""

    label: str
    times: list[float]
    uploads: list[int]
    """How many updates have been merged so far."""
    scores: list[float]
    """The accuracy on held-out rows, or R² if the target is a number."""
    slow_uploads: list[int]
    """How many of those updates came from slow gateways."""
    slow_recalls: list[float]
    """The accuracy on the classes that only slow gateways hold. It is empty if there are none."""

    def first(self, merges: int) -> "Run":
        """Return the run as it was after so many merges."""
        return Run(
            label=self.label,
            times=self.times[:merges],
            uploads=self.uploads[:merges],
            scores=self.scores[:merges],
            slow_uploads=self.slow_uploads[:merges],
            slow_recalls=self.slow_recalls[:merges],
        )

    @property
    def score(self) -> float:
        """The score at the end."""
        return self._mean_at_the_end(self.scores)

    @property
    def slow_recall(self) -> float | None:
        """The accuracy at the end on the classes that only slow gateways hold."""
        return self._mean_at_the_end(self.slow_recalls) if self.slow_recalls else None

    @property
    def slow_fraction(self) -> float:
        """The fraction of all merged updates that came from slow gateways."""
        return self.slow_uploads[-1] / self.uploads[-1]

    def time_to(self, score: float) -> float | None:
        """Return when the run first reached a score, if it did."""
        return next((time for time, reached in zip(self.times, self.scores, strict=True) if reached >= score), None)

    def _mean_at_the_end(self, figures: list[float]) -> float:
        """Return the mean over the last fifth of the time, since single merges jump about."""
        first = int(np.searchsorted(self.times, 0.8 * self.times[-1]))
        return float(np.mean(figures[first:]))


@dataclass(frozen=True)
class Scenario:
    """A table, and the gateways among which it is split."""

    table: EncodedTable
    gateways: int = 10
    split: str = "iid"
    stragglers: int = 0
    """How many of the gateways are ten times slower. They are the last ones."""
    time: float | None = 60.0
    """How long a run lasts, in local jobs. With None, only its number of merges ends it."""
    settles: bool = True
    """Whether a run that reaches its last merge ends in the mean of its last versions, as a real job does."""

    def __post_init__(self) -> None:
        if self.split not in get_args(Split):
            raise InputError(phrase("{split} must be one of {}.", ", ".join(get_args(Split))), field="split")
        if not 2 <= self.gateways <= min(MAX_GATEWAYS, len(self.table.matrix) // _MIN_ROWS_A_GATEWAY):
            raise InputError(
                phrase(
                    "{gateways} must be from 2 to {}, and each needs at least {} rows.",
                    MAX_GATEWAYS,
                    _MIN_ROWS_A_GATEWAY,
                ),
                field="gateways",
            )
        limits = phrase("{stragglers} must be fewer than {gateways}, and {time} at most {:,}.", _MAX_TIME)
        if not 0 <= self.stragglers < self.gateways:
            raise InputError(limits, field="stragglers")
        if self.time and not 0 < self.time <= _MAX_TIME:
            raise InputError(limits, field="time")

    def compare(self, given: dict[str, Any]) -> list[Run]:
        """Run the given strategy, or else every strategy with the options that it has: the paper's Figure 6."""
        if given.get("strategy"):
            return [self.run(FederatedOptions.checked(**given))]
        runs = []
        for strategy in get_args(Strategy):
            chosen = planning.taken_by(strategy, given) | {"strategy": strategy}
            runs.append(self.run(FederatedOptions.checked(**chosen)))
        return runs

    def sweep(self, given: dict[str, Any]) -> list[Run]:
        """Run each of several epochs with each of several batch sizes: the paper's Figures 7 to 10."""
        runs = []
        for epochs in _SWEPT_EPOCHS:
            for batch_size in _SWEPT_BATCH_SIZES:
                chosen = given | {"epochs": epochs, "batch_size": batch_size}
                runs.append(self.run(FederatedOptions.checked(**chosen), f"E={epochs} B={batch_size}"))
        return runs

    def run(self, options: FederatedOptions, label: str | None = None) -> Run:
        """Simulate one job, and score each version on rows that no gateway trains on."""
        encoding = self.table.encoding
        random = np.random.default_rng(options.seed)
        held_out_count = max(1, int(HELD_OUT_FRACTION * len(self.table.matrix)))
        held_out, rows = np.split(random.permutation(self.table.matrix), [held_out_count])
        learner = planning.table_learner(options, shape_of(encoding, len(rows)))
        test_inputs, test_targets = learner.split_columns(held_out)

        _, targets = learner.split_columns(rows)
        labels = targets.argmax(1) if encoding.task == "classification" else None
        parts = split_rows(labels, len(rows), self.gateways, self.split, random)
        trainers: dict[str, Trainer] = {
            f"gateway-{number}": NetworkTrainer(learner, rows[part], held_out) for number, part in enumerate(parts, 1)
        }
        fast_count = self.gateways - self.stragglers
        slow_gateways = list(trainers)[fast_count:]
        job_times = {name: _STRAGGLER_JOB_TIME if name in slow_gateways else 1.0 for name in trainers}

        row_counts = {name: trainer.rows for name, trainer in trainers.items()}
        # The strategies are what is compared, so here a linear model takes local steps too.
        stepwise = self._with_enough_merges(options).model_copy(update={"learner": None})
        plan = planning.plan(stepwise, row_counts, learner.learning_rate)
        if not self.settles:
            plan = plan.replace(ending="last")
        simulation = Simulation(
            plan,
            trainers,
            job_times,
            lambda model: np.asarray(learner.predict(learner.pack_arrays(model), test_inputs)),
        )
        merges = simulation.run(self.time or np.inf)
        if not merges:
            raise InputError(
                f"{plan.strategy} made no merge in that time.", field="time", remedy=phrase("Raise {time}.")
            )

        if labels is None:
            scores = [_r_squared(merge.observed, test_targets) for merge in merges]
            slow_recalls = []
        else:
            test_labels = test_targets.argmax(1)
            scores = _accuracies(merges, test_labels, np.full(len(test_labels), True))
            only_at_slow = ~np.isin(test_labels, labels[np.concatenate(parts[:fast_count])])
            has_slow_classes = self.stragglers > 0 and only_at_slow.any()
            slow_recalls = _accuracies(merges, test_labels, only_at_slow) if has_slow_classes else []
        slow_counts = [sum(name in slow_gateways for name in merge.gateways) for merge in merges]
        return Run(
            label=label or plan.strategy,
            times=[merge.time for merge in merges],
            uploads=np.cumsum([len(merge.gateways) for merge in merges]).tolist(),
            scores=scores,
            slow_uploads=np.cumsum(slow_counts).tolist(),
            slow_recalls=slow_recalls,
        )

    def _with_enough_merges(self, options: FederatedOptions) -> FederatedOptions:
        if self.time and not options.merges:
            return options.model_copy(update={"merges": int(_MAX_MERGES_A_UNIT_OF_TIME * self.time) + 1})
        return options


def _r_squared(predictions: np.ndarray, targets: np.ndarray) -> float:
    variance = targets.var() or 1.0
    return 1 - float(np.square(predictions - targets).mean() / variance)


def _accuracies(merges: list[Merge[np.ndarray]], labels: np.ndarray, counted: np.ndarray) -> list[float]:
    """Return each version's accuracy on the rows where `counted` is true."""
    return [float((merge.observed.argmax(1) == labels)[counted].mean()) for merge in merges]


def plot_runs(runs: Sequence[Run], score: str, path: Path) -> None:
    """Draw the runs' scores against merges, updates and time.

    A CO-OP merge is a single update, so the merges alone would flatter the other strategies.
    """
    # CO-OP makes many times more merges, and would squeeze the other curves into a corner.
    median_merges = sorted(len(run.times) for run in runs)[len(runs) // 2]
    shortened = [run.first(median_merges) for run in runs]
    panels = {
        "Merges": {run.label: (range(1, len(run.scores) + 1), run.scores) for run in shortened},
        "Updates merged": {run.label: (run.uploads, run.scores) for run in runs},
        "Time, in local jobs": {run.label: (run.times, run.scores) for run in runs},
    }
    plot_curves(panels, score, path)
