"""The job that trains under the papers' own protocol, which hides nothing from the servers.

It shares no arithmetic with the secure jobs. The coordinator plays Server 0 of the message tables in `learning/sdcd/`,
and each worker its own column. What comes out is the model of one of the usual learners.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from ...schemas.errors import InputError
from ...schemas.jobs import JobRecord
from ...schemas.wording import action, option, phrase
from ..columns import TableShape, Units
from ..learners.base import Fit
from ..learners.fuzzy import Fuzzy
from ..learners.kmeans import ClusterOptions, KMeans
from ..learners.mlp import Network, NetworkOptions
from ..learners.neural_gas import NeuralGas
from ..learners.options import SearchOptions
from ..learners.registry import AnyLearner
from ..sdcd import back_propagation, fuzzy, neural_gas, swarm
from ..sdcd.parties import Link, SdcdServer, SdcdWorker, check_finite, opened
from ..sdcd.shares import Shares, in_product, in_sum
from ..training.metrics import prefixed, regression_metrics
from ..training.planning import total_steps, with_copies
from ..training.stepping import REPORTS
from .base import Description, Program, Released
from .train import TrainOptions, check_rows, describe_training

WHAT_SERVERS_LEARN = phrase(
    "Under {} the coordinator, and each worker by itself, can work out every row of this table. "
    "Use it only for data that they may see. {} shows how.",
    option("protocol", "sdcd"),
    action("leak-test", "--protocol sdcd"),
)
MAX_FUZZY_INPUTS = 6

_OPTIONS = {
    "task",
    "positive",
    "hidden",
    "activation",
    "clusters",
    "search",
    "particles",
    "iterations",
    "epochs",
    "steps",
    "learning_rate",
    "stop_at",
    "seed",
}
_USUAL_STEPS = {Network: 15_000, Fuzzy: 5000, KMeans: 3000, NeuralGas: 3000}
"""The learners that the papers have, and their default number of steps. A step is one record."""
_USUAL_RATE = 0.1

OnReport = Callable[[int, dict[str, np.ndarray], bool], None]
"""Is given the step, Server 0's figures, and whether they are its last."""


def _own_settings(options: TrainOptions, shape: TableShape) -> dict[str, Any]:
    """Return the settings of a learner as the papers have it, or refuse one that they lack."""
    chosen = options.of_learner
    if unknown := chosen.model_fields_set - _OPTIONS:
        name = min(unknown)
        raise InputError(phrase("The papers' protocol has no {}.", option(name)), field=name, remedy="Leave it out.")
    is_plain_swarm = isinstance(chosen, SearchOptions) and chosen.search == "pso"
    hidden = (isinstance(chosen, NetworkOptions) and chosen.hidden) or (10,)
    if options.kind not in _USUAL_STEPS or is_plain_swarm or len(hidden) > 1:
        raise InputError("The papers' protocol has no linear model, no trees, no plain PSO and no second hidden layer.")
    if isinstance(chosen, NetworkOptions) and chosen.activation == "relu":
        raise InputError("The papers' network has sigmoid units.", field="activation", remedy="Leave it out.")
    if isinstance(chosen, ClusterOptions):
        return {"clusters": chosen.clusters}
    if options.kind is Network:
        return {"hidden": hidden, "momentum": 0.0, "from_sdcd": True}
    if not (shape.task == "regression" and shape.numeric and shape.features <= MAX_FUZZY_INPUTS):
        raise InputError(
            f"The paper's fuzzy system predicts a number from up to {MAX_FUZZY_INPUTS} columns of numbers, without "
            "gaps."
        )
    return {"rules": (fuzzy.SETS**shape.features,), "grid": True, "momentum": 0.0, "from_sdcd": True}


class Sdcd(Program, tag="sdcd/1"):
    """Securely distributed computation with divided data, on one file of the submitter's own."""

    gives_way = False

    learner: AnyLearner
    threshold: Annotated[float, Field(ge=0)] = 0.0
    """Training stops once the papers' E is below this."""

    @classmethod
    def plan(cls, options: TrainOptions, shape: TableShape) -> Self:
        """Return the program for a table of this size, as yet without a threshold."""
        chosen = options.of_learner
        learner = options.kind(
            **_own_settings(options, shape),
            task=shape.task,
            rows=shape.rows,
            features=shape.features,
            outputs=shape.outputs,
            learning_rate=chosen.learning_rate or _USUAL_RATE,
            seed=chosen.seed,
        )
        if isinstance(chosen, SearchOptions) and chosen.search:
            learner = with_copies(learner, chosen)
        usual_steps = max(shape.rows, _USUAL_STEPS[options.kind] // learner.iterations)
        steps = chosen.steps or (chosen.epochs * shape.rows if chosen.epochs else usual_steps)
        learner = learner.replace(steps=total_steps(steps, learner.iterations))
        learner.check()
        return cls(learner=learner)

    def stopping_at(self, squared_error: float, units: Units) -> Self:
        """Return the program with the threshold for a mean squared error in the user's units."""
        unit = units.target.unit if units.target else 1.0
        # The papers' E is half the squared error of a network, and a fraction of it for each cluster.
        factor = 1.0
        if isinstance(self.learner, Network):
            factor = 0.5
        elif isinstance(self.learner, KMeans):
            factor = 1 / self.learner.clusters
        return self.replace(threshold=squared_error / unit / unit * factor)

    @property
    def label(self) -> str:
        return self.learner.name

    @property
    def max_steps(self) -> int:
        return self.learner.max_steps

    @property
    def column_count(self) -> int:
        constant_inputs = 1 if isinstance(self.learner, Network) else 0
        return constant_inputs + self.learner.features + self.learner.outputs

    def check(self, job: JobRecord) -> None:
        learner = self.learner
        has_other_layers = isinstance(learner, Network) and len(learner.hidden) != 1
        is_in_the_papers = type(learner) in _USUAL_STEPS and (learner.is_sdcd_variant or isinstance(learner, KMeans))
        if not is_in_the_papers or has_other_layers or len(job.inputs.tables) > 1 or job.release.limited:
            raise InputError("The papers' protocol trains its own learners, on one file.")
        check_rows(job, learner)
        learner.check()

    def describe(self, job: JobRecord) -> Description:
        facts = describe_training(self.learner) | {"protocol": "sdcd, under which every server can work out the rows"}
        return Description(facts, "the model")

    def divide(self, matrix: np.ndarray, workers: int) -> Shares:
        """Split encoded rows into the papers' shares (HPSO paper, Eqs. 10 and 11; fuzzy paper, Eqs. 11 and 12)."""
        random = np.random.default_rng()
        if not isinstance(self.learner, Network):
            return in_sum(matrix, workers, random)
        x, targets = np.split(matrix, [self.learner.features], 1)
        with_constant = np.insert(x, 0, 1, axis=1)
        return np.concatenate([in_product(with_constant, workers, random), in_sum(targets, workers, random)], 2)

    @property
    def _worker_kind(self) -> type[SdcdWorker]:
        if isinstance(self.learner, KMeans):
            return neural_gas.NeuralGasWorker
        if isinstance(self.learner, Fuzzy):
            return fuzzy.FuzzyWorker
        return back_propagation.BackPropagationWorker

    def worker(self, table: Shares) -> SdcdWorker:
        """Return a worker's column of the message table, on its shares of the rows."""
        x, targets = np.split(table[..., None], [table.shape[2] - self.learner.outputs], 2)
        return self._worker_kind(x, targets)

    def server(self, link: Link) -> SdcdServer:
        """Return Server 0's column of the message table."""
        learner = self.learner
        if isinstance(learner, KMeans):
            is_gas = isinstance(learner, NeuralGas)
            return neural_gas.NeuralGasServer(
                link, learner.rows, 1, learner.seed, learner.clusters, is_gas, learner.learning_rate
            )
        if isinstance(learner, Network):
            shape = (learner.features, learner.hidden[0], learner.outputs)
            return back_propagation.BackPropagationServer(
                link, learner.rows, 1, learner.seed, shape, learner.learning_rate
            )
        domains = np.array([-1.0, 1.0])[:, None, None].repeat(learner.features, 1)
        return fuzzy.FuzzyServer(link, learner.rows, learner.seed, domains, learner.learning_rate)

    def serve(self, link: Link, on_report: OnReport) -> None:
        """Play Server 0. Report the mean error on the way, and at the end all of `SdcdServer.means`."""
        learner = self.learner
        server = self.server(link)
        steps = learner.steps // learner.iterations
        steps_per_report = max(1, math.ceil(steps / learner.rows / REPORTS)) * learner.rows
        steps_done = 0

        def report_loss(loss: float) -> None:
            on_report(steps_done, {"loss": check_finite(np.array([loss]))}, False)

        def on_epoch(steps_so_far: int) -> None:
            nonlocal steps_done
            steps_done = steps_so_far
            if steps_done % steps_per_report == 0 or steps_done == steps:
                report_loss(server.means()["error"].item())

        def on_iteration(iteration: int, loss: float) -> None:
            nonlocal steps_done
            steps_done = iteration * steps
            report_loss(loss)

        with np.errstate(all="ignore"):  # whatever is reported is checked to be finite
            if learner.search:
                swarm.search(server, learner.copies, learner.iterations, steps, self.threshold, on_iteration)
            else:
                server.start(1)
                server.train(steps, self.threshold, on_epoch)
            on_report(steps_done, {name: check_finite(mean.ravel()) for name, mean in server.means().items()}, True)

    def parameters(self, shares: Released) -> np.ndarray:
        """Turn all workers' shares of the papers' parameters into the parameters of the learner."""

        def value(name: str) -> np.ndarray:
            return opened(self._worker_kind, {name: shares[name]})[name][..., 0, 0]

        if isinstance(self.learner, KMeans):
            arrays = {"centres": value("w")}
        elif isinstance(self.learner, Fuzzy):
            u = 1 / (math.sqrt(2) * value("b").T)
            consequents = value("c")[:, None]
            default = consequents.mean(keepdims=True)
            arrays = {"u": u, "v": u * value("a").T, "consequents": consequents - default, "default": default}
        else:
            w = value("w").T
            v = value("v").T
            arrays = {"weights_0": w[1:], "bias_0": w[:1], "weights_1": v[1:], "bias_1": v[:1]}
        return check_finite(self.learner.pack_arrays(arrays))

    def read(self, released: Released, units: Units) -> Fit:
        metrics = {"loss": released["error"].item()}
        if units.target:
            metrics |= regression_metrics(metrics["loss"], 0, units.target.unit)
        elif units.outputs:
            metrics["accuracy"] = released["correct"].item()
        fractions = tuple(released.get("shares", np.empty(0)).tolist())
        return Fit(self.learner, self.parameters(released), prefixed("train", metrics), fractions)
