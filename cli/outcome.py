"""Waits for a job, and shows and saves what comes of it."""

from pathlib import Path
from typing import Any

from ..client import FederatedJob, Job, Model
from ..tables import explaining, plots
from ..tables.encoding import Summary
from .display import aligned, progress_bar, say, show, show_json, show_table

_MAX_NAMES_PER_LINE = 6


def say_summary(summary: Summary) -> None:
    left = f" {summary.rows_without_target:,} more are left out, with a missing or withheld target." * bool(
        summary.rows_without_target
    )
    say(f"Read {summary.rows:,} rows.{left}")
    names_by_reading: dict[str, list[str]] = {}
    for name, reading in summary.columns.items():
        names_by_reading.setdefault(reading, []).append(name)
    lines = []
    for reading, names in names_by_reading.items():
        if len(names) > _MAX_NAMES_PER_LINE and reading == "number":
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
    if plot and not report.losses:
        say(f"{plot} was not drawn, because a job on other people's tables releases no losses on the way.")
    elif plot:
        plots.plot_losses(model, plot)
    if withheld := report.metrics.get("clusters_withheld"):
        say(f"{withheld} of the clusters had too few rows to show a centre, and are left out.")
    findings = _findings(model)
    if as_json:
        show_json(report.model_dump() | job.summary.model_dump() | findings)
        return
    show(f"Job {report.job}: {report.steps:,} steps and {report.rounds:,} rounds in {report.train_seconds:.1f} s")
    show_table((name.replace("_", " "), f"{value:.4g}") for name, value in report.metrics.items())
    if "coefficients" in findings:
        _show_coefficients(findings["coefficients"], model)
    if "centres" in findings:
        columns = [
            {"share of the rows": share} | centre
            for share, centre in zip(report.shares, findings["centres"], strict=True)
        ]
        _show_columns("cluster", {str(number): column for number, column in enumerate(columns)})


def collect_federated(job: FederatedJob, out: Path | None, plot: Path | None, as_json: bool) -> None:
    with progress_bar() as on_progress:
        model = job.result(on_progress=on_progress)
    if out:
        model.save(out)
    say(f"Wrote {out}." if out else f"The model was not saved. `warifu job fetch {job.id} --out MODEL` gets it.")
    names = [name for name in ("held_out_accuracy", "held_out_rmse", "held_out_loss") if name in model.metrics]
    if plot and names:
        curve = {version: scores[names[0]] for version, scores in sorted(job.history.items()) if names[0] in scores}
        plots.plot_curves({"Merges": {job.plan.strategy: (list(curve), list(curve.values()))}}, names[0], plot)
    elif plot:
        say(f"{plot} was not drawn, because fewer than three gateways score the model.")
    report, history = model.report, [{"version": version} | scores for version, scores in sorted(job.history.items())]
    if as_json:
        show_json(
            report.model_dump()
            | {"plan": job.plan.model_dump(), "history": history, "troubles": job.versions().troubles}
        )
        return
    show(f"Job {report.job}: {report.steps:,} merges in {report.train_seconds:.1f} s")
    show_table((name.replace("_", " "), f"{value:.4g}") for name, value in report.metrics.items())


def _findings(model: Model) -> dict[str, Any]:
    if model.training.learner == "fuzzy":
        return {"rules": model.training.rules[0]}
    if model.kept_as or model.training.learner == "mlp":
        return {}
    if model.encoding.target:
        return {"coefficients": explaining.coefficients(model)}
    return {"centres": explaining.centres(model)}


def _show_coefficients(coefficients: dict[str, Any], model: Model) -> None:
    # With two classes one column is the other negated.
    shown = list(coefficients.items())[len(coefficients) == 2 :]
    title = "log-odds of" if model.training.task == "classification" else "change in"
    _show_columns(title, {name: {"(intercept)": each["intercept"]} | each["slopes"] for name, each in shown})


def _show_columns(title: str, columns: dict[str, dict[str, float]]) -> None:
    names = next(iter(columns.values()))
    show()
    show_table(
        [(title, *columns), *((name, *(f"{column[name]:.5g}" for column in columns.values())) for name in names)]
    )
