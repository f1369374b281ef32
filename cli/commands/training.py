"""`train` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import InputError
from ..display import progress_bar, say, show, show_json, show_table
from ..options import Decimal, Json, ModelOut, Plot, Worksheet, cluster_beside, layers, option, profile_of

_TABLE, _MODEL, _LEARNING, _JUDGING, _RUNNING = "The table", "The model", "Learning", "Testing and stopping", "Running"


def _flag(panel: str, name: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(name, help=text, rich_help_panel=panel)


def _lasting_embedded_profile(model: Path | None, workers: int | None) -> Path:
    """Shares must outlive this command, so the parties get a folder beside the model's file."""
    from ...client.api import DEFAULT_WORKERS
    from ...local.setup import init_cluster
    from ...schemas.cluster import ADMIN, EMBEDDED

    if not model:
        raise InputError("--keep-shared needs --out, for the file that names the shared model.")
    if not (directory := cluster_beside(model)).exists() or workers:
        init_cluster(directory, workers or DEFAULT_WORKERS, 1, EMBEDDED)
    say(f"The workers' shares stay in {directory}. Keep it beside the model.")
    return directory / ADMIN


def train(
    context: typer.Context,
    data: Annotated[
        list[str], typer.Argument(help="CSV, TSV, xlsx or Parquet files, or warifu://SPACE/NAME.", show_default=False)
    ],
    target: Annotated[str | None, option(_TABLE, "COLUMN", "The column to predict.")] = None,
    ignore: Annotated[list[str] | None, option(_TABLE, "COLUMN", "Leave a column out. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, option(_TABLE, "COLUMN", "Read as categories. Repeatable.")] = None,
    task: Annotated[str | None, option(_TABLE, "TASK", "classification or regression. Default: by the target.")] = None,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    learner: Annotated[str, option(_MODEL, "NAME", "mlp (default), linear, fuzzy, kmeans or neural-gas.")] = "mlp",
    hidden: Annotated[str | None, option(_MODEL, "N[,N...]", "The network's hidden layers. Default: 32.")] = None,
    clusters: Annotated[int | None, option(_MODEL, "K", "How many clusters to find.")] = None,
    same_units: Annotated[bool, _flag(_MODEL, "--same-units", "Cluster without standardising each column.")] = False,
    rules: Annotated[int | None, option(_MODEL, "N", "Fuzzy rules to start with. Default: by the columns.")] = None,
    search: Annotated[str | None, option(_LEARNING, "NAME", "pso or hpso: search with a particle swarm.")] = None,
    particles: Annotated[int | None, option(_LEARNING, "N", "Of the swarm. Default: 10.")] = None,
    iterations: Annotated[int | None, option(_LEARNING, "N", "Of the swarm. Default: 10, or 200 for pso.")] = None,
    restarts: Annotated[int | None, option(_LEARNING, "N", "Train this many at once, and keep the best.")] = None,
    epochs: Annotated[int | None, option(_LEARNING, "N", "Passes over the rows. Default: by the size.")] = None,
    steps: Annotated[int | None, option(_LEARNING, "N", "Batches to train on, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, option(_LEARNING, "N", "Rows a step. Default: by the size.")] = None,
    learning_rate: Annotated[float | None, option(_LEARNING, "R", "Default: by the learner.")] = None,
    momentum: Annotated[float | None, option(_LEARNING, "M", "Default: 0.9.")] = None,
    decay: Annotated[float | None, option(_LEARNING, "D", "Weight decay. Default: by the learner.")] = None,
    seed: Annotated[int, option(_LEARNING, "N", "Fixes first weights and batch order. Default: 0.")] = 0,
    test: Annotated[Path | None, option(_JUDGING, "FILE", "Score the model on these rows.")] = None,
    folds: Annotated[int | None, option(_JUDGING, "K", "Cross-validate in the same run.")] = None,
    stop_at: Annotated[float | None, option(_JUDGING, "LOSS", "Stop at this mean squared error.")] = None,
    patience: Annotated[int | None, option(_JUDGING, "N", "Stop when held-out loss stalls for N checks.")] = None,
    keep_shared: Annotated[bool, _flag(_RUNNING, "--keep-shared", "Leave the model split among the workers.")] = False,
    protocol: Annotated[
        str, option(_RUNNING, "NAME", "secure (default), plain floats, or the papers' leaky sdcd.")
    ] = "secure",
    workers: Annotated[int | None, option(_RUNNING, "Q", "Of the embedded default, 2 to 10. Default: 3.")] = None,
    detach: Annotated[bool, _flag(_RUNNING, "--detach", "Only submit, and print the job's id.")] = False,
    out: ModelOut = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a model on tables that no server can read. Several are pooled."""
    from ...client import connect
    from ...tables.files import check_writable
    from ..outcome import collect, say_summary

    profile = profile_of(context)
    if detach and (not profile or protocol == "plain"):
        raise InputError("--detach needs a job on a cluster. Put --profile DIR before the command.")
    if detach and (out or plot or test):
        raise InputError("With --detach, leave out --out, --plot and --test, and use `warifu job wait` later.")
    for path in filter(None, (out, plot)):
        check_writable(path, *map(Path, data), *filter(None, [test]))
    if test and folds:
        raise InputError("Give --test or --folds, not both.")
    lasting = keep_shared and not profile and protocol == "secure"
    with connect(_lasting_embedded_profile(out, workers)) if lasting else connect(profile, workers=workers) as client:
        job = client.train(
            data, target, protocol=protocol, ignore=ignore or (), categorical=categorical or (), test=test,
            decimal=decimal, sheet=sheet, warn=say, learner=learner, task=task, hidden=layers(hidden), epochs=epochs,
            steps=steps, batch_size=batch_size, learning_rate=learning_rate, seed=seed, clusters=clusters,
            same_units=same_units, rules=rules, search=search, particles=particles, iterations=iterations,
            restarts=restarts, momentum=momentum, decay=decay, folds=folds, stop_at=stop_at, patience=patience,
            keep_shared=keep_shared,
        )  # fmt: skip
        say_summary(job.summary)
        if detach:
            show_json({"job": job.id}) if as_json else show(job.id)
            return
        if profile and protocol != "plain":
            say(f"Submitted. If you leave, the job goes on, and `warifu job wait {job.id}` collects it.")
        collect(job, out, plot, as_json)
        metrics = job.result().metrics
    loss = metrics["train_rmse"] * metrics["train_rmse"] if "train_rmse" in metrics else metrics["train_loss"]
    if stop_at and loss > stop_at:
        say(f"The loss is {loss:.3g}, so training ended without reaching --stop-at {stop_at:g}.")


def demo(context: typer.Context, as_json: Json = False) -> None:
    """Train on a real medical table in shares, and compare with plain training."""
    from ...research.demo import run_demo

    say("Training a neural network on shares of the Wisconsin diagnostic breast cancer data.")
    with progress_bar() as on_progress:
        result = run_demo(profile_of(context), on_progress)
    reports = {"secure": result.secure, "plain": result.plain}
    if as_json:
        show_json({name: report.model_dump() for name, report in reports.items()})
        return
    show("The owner's first rows:")
    show_table([result.columns, *result.rows.tolist()])
    show()
    show("What one worker holds for them, with no column names:")
    show_table(result.shares.tolist())
    show()
    show(f"Accuracy on {result.test_rows} held-out patients, after training on {result.train_rows}:")
    show_table(
        (name, f"{report.metrics['test_accuracy']:.1%}", f"{report.train_seconds:.2f} s", f"{report.rounds:,} rounds")
        for name, report in reports.items()
    )
