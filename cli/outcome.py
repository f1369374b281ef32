"""Waits for a job, and shows and saves what comes of it."""

import io
from pathlib import Path

from ..client import Job, Model
from ..tables.encoding import Summary
from ..tables.files import write_whole
from .display import aligned, progress_bar, say, show, show_json, show_table

_MOST_NAMES_A_LINE = 6


def say_summary(summary: Summary) -> None:
    left = f" {summary.rows_without_target:,} more have no target and are left out." * bool(summary.rows_without_target)
    say(f"Read {summary.rows:,} rows.{left}")
    names_by_reading: dict[str, list[str]] = {}
    for name, reading in summary.columns.items():
        names_by_reading.setdefault(reading, []).append(name)
    lines = []
    for reading, names in names_by_reading.items():
        if len(names) > _MOST_NAMES_A_LINE and reading == "number":
            lines.append((f"{names[0]}, ..., {names[-1]}", f"{len(names)} numbers"))
        else:
            lines += [(name, reading) for name in names]
    for line in aligned(lines):
        say(f"  {line}")


def collect(job: Job, out: Path | None, plot: Path | None, as_json: bool) -> None:
    with progress_bar() as on_progress:
        model = job.result(on_progress=on_progress)
    report = model.report
    if out:
        model.save(out)
    say(f"Wrote {out}." if out else "The model was not saved. Use --out to keep one.")
    if plot:
        _plot_losses(model, plot)
    if as_json:
        show_json(report.model_dump() | job.summary.model_dump())
        return
    show(f"Job {report.job}: {report.steps:,} steps and {report.rounds:,} rounds in {report.train_seconds:.1f} s")
    show_table((name.replace("_", " "), f"{value:.4g}") for name, value in report.metrics.items())


def _plot_losses(model: Model, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, picture = Figure(figsize=(7, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    steps, losses = zip(*model.report.losses, strict=True)
    axes.plot(steps, losses, marker=".")
    axes.set(xlabel="Step", ylabel="Mean squared error on the batches", yscale="log" if min(losses) > 0 else "linear")
    axes.set_title(f"{model.training.learner}, {model.report.protocol} protocol")
    axes.grid(alpha=0.3)
    figure.savefig(picture, format="png", dpi=130)
    write_whole(path, picture.getvalue())
