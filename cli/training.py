"""`train`, `predict` and `demo`."""

import csv
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..schemas.errors import InputError
from .display import printable, progress_bar, say, show, show_json, show_table, spreadsheet_text
from .options import Decimal, Json, ModelOut, Plot, Worksheet, profile_of

_TABLE, _LEARNING, _RUNNING = "Reading the table", "Learning", "Running"


def _option(panel: str, metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _layers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError("--hidden takes the sizes of the layers, such as 32 or 64,32.") from None


def train(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A CSV, TSV, xlsx or Parquet file.", show_default=False)],
    target: Annotated[str | None, _option(_TABLE, "COLUMN", "The column to predict.")] = None,
    ignore: Annotated[list[str] | None, _option(_TABLE, "COLUMN", "Leave a column out. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _option(_TABLE, "COLUMN", "Read as categories. Repeatable.")] = None,
    task: Annotated[
        str | None, _option(_TABLE, "TASK", "classification or regression. Default: by the target.")
    ] = None,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    learner: Annotated[str, _option(_LEARNING, "NAME", "mlp (default).")] = "mlp",
    hidden: Annotated[str | None, _option(_LEARNING, "N[,N...]", "Hidden layers. Default: 32.")] = None,
    epochs: Annotated[int | None, _option(_LEARNING, "N", "Passes over the rows. Default: by the size.")] = None,
    steps: Annotated[int | None, _option(_LEARNING, "N", "Batches to train on, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, _option(_LEARNING, "N", "Rows a step. Default: by the size.")] = None,
    learning_rate: Annotated[float | None, _option(_LEARNING, "R", "Default: by the learner.")] = None,
    seed: Annotated[int, _option(_LEARNING, "N", "Fixes first weights and batch order. Default: 0.")] = 0,
    test: Annotated[Path | None, _option(_LEARNING, "FILE", "Score the model on these rows.")] = None,
    protocol: Annotated[str, _option(_RUNNING, "NAME", "secure (default), or plain floats here.")] = "secure",
    workers: Annotated[int | None, _option(_RUNNING, "Q", "Of the embedded default, 2 to 10. Default: 3.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only submit.", rich_help_panel=_RUNNING)] = False,
    out: ModelOut = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a model on a table that no server can read."""
    from ..client import connect
    from ..tables.files import check_writable
    from .outcome import collect, say_summary

    profile = profile_of(context)
    if detach and (not profile or protocol != "secure"):
        raise InputError("--detach needs a secure job on a cluster. Put --profile DIR before the command.")
    if detach and (out or plot or test):
        raise InputError("With --detach, leave out --out, --plot and --test, and use `warifu job wait` later.")
    for path in filter(None, (out, plot)):
        check_writable(path, *filter(None, (data, test)))
    with connect(profile, workers=workers) as client:
        job = client.train(
            data, target, protocol=protocol, ignore=ignore or (), categorical=categorical or (), test=test,
            decimal=decimal, sheet=sheet, warn=say, learner=learner, task=task, hidden=_layers(hidden), epochs=epochs,
            steps=steps, batch_size=batch_size, learning_rate=learning_rate, seed=seed,
        )  # fmt: skip
        say_summary(job.summary)
        if detach:
            show_json({"job": job.id}) if as_json else show(job.id)
            return
        if profile and protocol == "secure":
            say(f"Submitted. If you leave, the job goes on, and `warifu job wait {job.id}` collects it.")
        collect(job, out, plot, as_json)


def predict(
    model: Annotated[Path, typer.Argument(help="A file that --out wrote.", show_default=False)],
    data: Annotated[Path, typer.Argument(help="Rows with the columns that the model knows.", show_default=False)],
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write here, not to standard output.")] = None,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    as_json: Json = False,
) -> None:
    """Label new rows: one line of CSV for each, in order."""
    from ..tables.columns import Category
    from ..tables.encoding import Reading
    from ..tables.files import check_writable, write_whole
    from ..tables.model import Model, probabilities

    if out:
        check_writable(out, model, data)
    loaded = Model.load(model)
    answers, target = loaded.answers_for(data, Reading(decimal, sheet), say), loaded.encoding.target
    if isinstance(target, Category):
        escaped = [spreadsheet_text(label) for label in target.categories]
        on_terminal = not out and sys.stdout.isatty()
        labels = target.categories if as_json and not out else list(map(printable, escaped)) if on_terminal else escaped
        columns = {
            "prediction": [labels[code] for code in answers.argmax(-1)],
            "probability": probabilities(answers).max(-1).round(4).tolist(),
        }
    else:
        columns = {"prediction": target.decode(answers[:, 0]).tolist()}
    rows = zip(*columns.values(), strict=True)
    if as_json and not out:
        show_json([dict(zip(columns, row, strict=True)) for row in rows])
        return
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *rows])
    if out:
        write_whole(out, text.getvalue().encode())
        show_json({"rows": len(answers)}) if as_json else say(f"Wrote {len(answers):,} predictions to {out}.")
    else:
        sys.stdout.write(text.getvalue())


def demo(context: typer.Context, as_json: Json = False) -> None:
    """Train on a real medical table in shares, and compare with plain training."""
    from ..research.demo import run_demo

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
