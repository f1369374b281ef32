"""Waits for a job, and then shows and saves its model or its figures."""

from pathlib import Path
from typing import Any

from ..client import FederatedJob, Figures, Job, Model, Result, StudyReport
from ..learning.privacy.accounting import Guarantee
from ..schemas.errors import InputError, WarifuError
from ..schemas.wording import Phrase
from ..tables import explaining, plots
from ..tables.encoding import Summary
from ..tables.studies import charts
from .display import aligned, progress_bar, say, show, show_json, show_table

_MAX_NUMBERS_LISTED = 6
_FEDERATED_SCORES = ("held_out_accuracy", "held_out_rmse", "held_out_loss", "train_accuracy", "train_rmse")
"""The first of these that a federated model has is the one to plot."""


def say_summary(summary: Summary) -> None:
    """Say how many rows a job has, and how each column was read."""
    heading = f"Read {summary.rows:,} rows."
    if summary.rows_without_target:
        heading += f" {summary.rows_without_target:,} more are left out, with a missing target."
    say(heading)
    names_by_reading: dict[str, list[str]] = {}
    for name, reading in summary.columns.items():
        names_by_reading.setdefault(reading, []).append(name)
    lines = []
    for reading, names in names_by_reading.items():
        if reading == "number" and len(names) > _MAX_NUMBERS_LISTED:
            lines.append((f"{names[0]}, ..., {names[-1]}", f"{len(names)} numbers"))
        else:
            lines += [(name, reading) for name in names]
    for line in aligned(lines):
        say(f"  {line}")
    for note in summary.notes:
        say(note)


def collect(job: Job[Any], out: Path | None, plot: Path | None, as_json: bool) -> None:
    """Wait for a job on shares or in floats, and deliver its result."""
    with progress_bar() as on_progress:
        result = job.result(on_progress=on_progress)
    if isinstance(result, Model):
        _save_model(result, out, plot)
        _show_model(result, job.summary, as_json)
    elif isinstance(result, StudyReport):
        _deliver_report(result, out, plot, as_json)
    elif isinstance(result, Result):
        _deliver_result(result, job.id, out, plot, as_json)
    elif out or plot:
        raise InputError(f"Job {job.id} gives figures, not a model. Leave out --out and --plot.")
    else:
        _show_figures(result, job, as_json)


def _deliver_result(result: Result, job_id: str, out: Path | None, plot: Path | None, as_json: bool) -> None:
    if as_json:
        show_json({"job": job_id} | result.to_json())
    else:
        _show_result(result.title, result)
    if out:
        say(f"{out} was not written, because only a study gives a report.")
    if plot and result.charts():
        charts.plot(result, plot)
        say(f"Wrote {plot}.")
    elif plot:
        say(f"{plot} was not drawn, because this result has no chart.")


def _deliver_report(report: StudyReport, out: Path | None, plot: Path | None, as_json: bool) -> None:
    """Write a study's report, print its results, and fail if an analysis has none."""
    if out:
        report.save(out)
    if as_json:
        show_json({"job": report.job} | report.to_json())
    for title, result in () if as_json else report.results:
        _show_result(title, result)
        show()
    say(f"Wrote {out}." if out else "The report was not saved. Use --out to keep one.")
    if plot:
        say(f"{plot} was not drawn, because a study's charts are in its report.")
    for title, error in report.failures:
        say(Phrase(f"{title}: ", error.message))
    if report.failures:
        raise WarifuError(f"{len(report.failures)} of the {len(report)} analyses gave no result.")


def _show_result(title: str, result: Result) -> None:
    show(title)
    for table in result.tables():
        show()
        if table.caption:
            show(table.caption)
        show_table([table.header, *table.rows])
    show()
    for remark in result.remarks():
        show(remark)
    if privacy := result.basis.privacy:
        show(f"Differentially private, with {privacy}.")


def _save_model(model: Model, out: Path | None, plot: Path | None) -> None:
    if out:
        model.save(out)
    say(f"Wrote {out}." if out else "The model was not saved. Use --out to keep one.")
    if plot and plots.model_subject(model):
        plots.plot_model(model, plot)
    elif plot:
        say(f"{plot} was not drawn, because only an exact job on your own rows releases its losses.")


def _show_model(model: Model, summary: Summary, as_json: bool) -> None:
    report = model.report
    if withheld := report.metrics.get("clusters_withheld"):
        say(f"{withheld} of the clusters had too few rows to show a centre, and are left out.")
    explanation = model.explain()
    if as_json:
        show_json(report.model_dump() | summary.model_dump() | {"rows": report.rows} | explanation.facts)
        return
    show(f"Job {report.job}: {report.steps:,} steps and {report.rounds:,} rounds in {report.train_seconds:.1f} s")
    for match in report.matches:
        show(match.in_words())
    if report.rows != summary.rows:
        show(f"The cohort has {'about ' if report.privacy else ''}{report.rows:,} of the {summary.rows:,} rows.")
    show_table(explaining.metrics_table(report.metrics).rows)
    _show_privacy(report.privacy)
    if explanation.table:
        show()
        table = explaining.explanation_table(explanation)
        show_table([table.header, *table.rows])


def _show_privacy(privacy: Guarantee | None) -> None:
    if privacy:
        show(f"Differentially private, with {privacy}. Each error above is that of the noise.")


def _show_figures(figures: Figures, job: Job[Any], as_json: bool) -> None:
    records = figures.records()
    if as_json:
        privacy = job.privacy and job.privacy.model_dump()
        show_json({"job": job.id, "privacy": privacy} | job.summary.model_dump() | {"figures": records})
        return
    rows = [[f"{cell:.5g}" if isinstance(cell, float) else cell for cell in record.values()] for record in records]
    show_table([list(figures.columns), *rows])


def collect_federated(job: FederatedJob, out: Path | None, plot: Path | None, as_json: bool) -> None:
    """Wait for a federated job, and deliver its last version."""
    with progress_bar() as on_progress:
        model = job.result(on_progress=on_progress)
    if out:
        model.save(out)
    say(f"Wrote {out}." if out else f"The model was not saved. `warifu job fetch {job.id} --out MODEL` gets it.")
    if plot:
        _plot_history(job, model.metrics, plot)
    report = model.report
    for warning in report.warnings:
        say(warning)
    if as_json:
        history = [{"version": version} | scores for version, scores in sorted(job.history.items())]
        details = {"plan": job.plan.model_dump(), "history": history, "troubles": job.versions().troubles}
        show_json(report.model_dump() | details)
        return
    show(f"Job {report.job}: {report.steps:,} merges in {report.train_seconds:.1f} s")
    show_table(explaining.metrics_table(report.metrics).rows)
    _show_privacy(report.privacy)


def _plot_history(job: FederatedJob, metrics: dict[str, float], plot: Path) -> None:
    name = next((name for name in _FEDERATED_SCORES if name in metrics), None)
    if name is None:
        reason = "the noise hides the model's score" if job.privacy else "fewer than three gateways score the model"
        say(f"{plot} was not drawn, because {reason}.")
        return
    by_version = {version: scores[name] for version, scores in sorted(job.history.items()) if name in scores}
    curve = (list(by_version), list(by_version.values()))
    plots.plot_curves({"Merges": {job.plan.strategy: curve}}, name, plot)
