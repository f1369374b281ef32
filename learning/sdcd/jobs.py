"""A user's job under this protocol: its settings, its table in shares, and the model that comes of it."""

import math
from collections.abc import Callable

import numpy as np

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_STEPS, Task, Training
from ...schemas.wording import for_command_line, option
from ..learners.registry import learner_for
from ..options import CLUSTERING, Options
from ..training.stepping import REPORTS
from .back_propagation import BackPropagation, BackPropagationWorker
from .fuzzy import SETS, Fuzzy, FuzzyWorker
from .neural_gas import NeuralGas, NeuralGasWorker
from .parties import Link, SdcdServer, SdcdWorker, check_finite, opened
from .shares import Shares, in_product, in_sum
from .swarm import search

WHAT_SERVERS_LEARN = (
    "Under --protocol sdcd the coordinator, and each worker by itself, can work out every row of this table. "
    "Use it only for data that they may see. `warifu leak-test --protocol sdcd` shows how."
)
MAX_FUZZY_INPUTS = 6

_TAKEN = {"learner", "task", "hidden", "clusters", "search", "particles", "iterations", "epochs", "steps"}
_TAKEN |= {"learning_rate", "stop_at", "seed"}
_USUAL_SAMPLES = {"mlp": 15_000, "fuzzy": 5000, "kmeans": 3000, "neural-gas": 3000}

Report = Callable[[int, dict[str, np.ndarray], bool], None]


def settle(options: Options, task: Task, rows: int, features: int, outputs: int, numeric: bool) -> Training:
    """A step is one record."""
    for name in options.model_fields_set - _TAKEN:
        raise InputError(f"The papers' protocol has no {_flag(name)}. Leave it out.")
    if options.learner == "linear" or options.search == "pso" or len(options.hidden or ()) > 1:
        raise InputError("The papers' protocol has no linear model, no plain PSO and no second hidden layer.")
    if options.learner == "fuzzy" and not (task == "regression" and numeric and features <= MAX_FUZZY_INPUTS):
        raise InputError(
            f"The paper's fuzzy system predicts a number from up to {MAX_FUZZY_INPUTS} columns of numbers, without "
            "gaps."
        )
    iterations = (options.iterations or 10) if options.search else 1
    samples = options.steps or (options.epochs or 0) * rows or max(rows, _USUAL_SAMPLES[options.learner] // iterations)
    if samples * iterations > MAX_STEPS:
        raise InputError(f"That is {samples * iterations:,} steps, and the limit is {MAX_STEPS:,}. Lower --epochs.")
    return Training(
        learner=options.learner, task=task, rows=rows, features=features, outputs=outputs, divided=True,
        hidden=(options.hidden or (10,)) if options.learner == "mlp" else (), clusters=options.clusters or 1,
        rules=(SETS**features,) if options.learner == "fuzzy" else (), grid=options.learner == "fuzzy",
        search=options.search, copies=(options.particles or 10) if options.search else 1, iterations=iterations,
        steps=samples * iterations, batch_size=1, learning_rate=options.learning_rate or 0.1, momentum=0.0,
        seed=options.seed,
    )  # fmt: skip


def worker_kind(training: Training) -> type[SdcdWorker]:
    return (
        NeuralGasWorker if training.learner in CLUSTERING else FuzzyWorker if training.rules else BackPropagationWorker
    )


def stored_columns(training: Training) -> int:
    return training.features + training.outputs + (training.learner == "mlp")


def divide_table(training: Training, matrix: np.ndarray, count: int) -> Shares:
    """Eqs. 10 and 11 of the HPSO paper, and 11 and 12 of the fuzzy one."""
    random, (x, d) = np.random.default_rng(), np.split(matrix, [training.features], 1)
    if training.learner != "mlp":
        return in_sum(matrix, count, random)
    return np.concatenate([in_product(np.insert(x, 0, 1, 1), count, random), in_sum(d, count, random)], 2)


def worker_for(training: Training, table: Shares) -> SdcdWorker:
    return worker_kind(training)(*np.split(table[..., None], [table.shape[2] - training.outputs], 2))


def server_for(training: Training, link: Link) -> SdcdServer:
    rows, seed, rate = training.rows, training.seed, training.learning_rate
    if training.learner in CLUSTERING:
        return NeuralGas(link, rows, 1, seed, training.clusters, training.learner == "neural-gas", rate)
    if training.rules:
        return Fuzzy(link, rows, seed, np.array([-1.0, 1.0])[:, None, None].repeat(training.features, 1), rate)
    return BackPropagation(link, rows, 1, seed, (training.features, training.hidden[0], training.outputs), rate)


def serve(training: Training, link: Link, report: Report) -> None:
    """Server 0's part. It reports the mean error on the way, and at the end all that `Server.sums` gives."""
    server, samples, done = server_for(training, link), training.steps // training.iterations, 0
    stride = max(1, math.ceil(samples / training.rows / REPORTS)) * training.rows

    def progress(steps: int, loss: float) -> None:
        nonlocal done
        report(done := steps, {"loss": check_finite(np.array([loss]))}, False)

    def on_epoch(steps: int) -> None:
        nonlocal done
        if (done := steps) % stride == 0 or steps == samples:
            progress(steps, server.means()["error"].item())

    with np.errstate(all="ignore"):
        if training.search:
            search(
                server,
                training.copies,
                training.iterations,
                samples,
                training.stop_at,
                lambda at, e: progress(at * samples, e),
            )
        else:
            server.start(1)
            server.train(samples, training.stop_at, on_epoch)
        report(done, {name: check_finite(mean.ravel()) for name, mean in server.means().items()}, True)


def parameters(training: Training, shares: dict[str, Shares]) -> np.ndarray:
    """From all workers' shares to the parameters of the learner that predicts with them."""
    own = {name: each for name, each in shares.items() if name in ("w", "v", "a", "b", "c")}
    values = {name: each[..., 0, 0] for name, each in opened(worker_kind(training), own).items()}
    if training.learner in CLUSTERING:
        arrays = {"centres": values["w"]}
    elif training.rules:
        u = 1 / (math.sqrt(2) * values["b"].T)
        default = values["c"].mean(keepdims=True)[None]
        arrays = {"u": u, "v": u * values["a"].T, "consequents": values["c"][:, None] - default, "default": default}
    else:
        w, v = values["w"].T, values["v"].T
        arrays = {"weights_0": w[1:], "bias_0": w[:1], "weights_1": v[1:], "bias_1": v[:1]}
    return check_finite(learner_for(training).pack(arrays))


def _flag(name: str) -> str:
    return for_command_line(option(name))
