"""Lays any job's result out as tables, sentences, pictures and downloads."""

import csv
import io
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..client import ArrayModel, Figures, Model, Result, StudyReport
from ..learning.privacy.accounting import Guarantee
from ..learning.statistics.results import Chart, Section, Table
from ..schemas.showing import cell, spreadsheet_text
from ..schemas.wording import worded
from ..tables import explaining, plots
from ..tables.studies.charts import as_svg
from ..tables.studies.page import methods
from .forms.fields import for_console
from .tasks import Problem

_drawing = threading.Lock()
"""matplotlib's settings are global."""


class Picture(NamedTuple):
    description: str
    type: str
    draw: Callable[[], bytes]


class Download(NamedTuple):
    label: str
    content: Callable[[], bytes]


@dataclass(frozen=True)
class Part:
    """One analysis or model."""

    title: str
    tables: Sequence[Table] = ()
    remarks: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    warnings: Sequence[str] = ()
    problem: Problem | None = None


@dataclass(frozen=True)
class View:
    """All that a result's page shows. `downloads` are by their files' endings."""

    parts: Sequence[Part]
    privacy: Guarantee | None
    downloads: Mapping[str, Download] = field(default_factory=dict)
    title: str | None = None


def view_of(result: Model | ArrayModel | Result | StudyReport | Figures) -> View:
    """Return the view of a result of any kind."""
    if isinstance(result, StudyReport):
        records = [{"analysis": title} | each for title, found in result.results for each in found.records()]
        downloads = {"html": Download("Report", _drawn(lambda: result.to_html().encode())), "csv": _csv(records)}
        parts = [*map(_section_part, result.sections), Part("Methods", remarks=methods(result))]
        return View(parts, result.privacy, downloads, result.plan.title)
    if isinstance(result, Result):
        parts = [_result_part(result.title, result), Part("Methods", remarks=[result.method()])]
        return View(parts, result.basis.privacy, {"csv": _csv(result.records())})
    if isinstance(result, Figures):
        rows = [[cell(name, value) for name, value in record.items()] for record in result.records()]
        return View([Part("Figures", [Table(list(result.columns), rows)])], None, {"csv": _csv(result.records())})
    return _model_view(result)


def _section_part(section: Section) -> Part:
    if isinstance(section.outcome, Result):
        return _result_part(section.title, section.outcome)
    return Part(section.title, problem=Problem.of(section.outcome))


def _result_part(title: str, result: Result) -> Part:
    return Part(title, result.tables(), result.remarks(), [_chart(each) for each in result.charts()])


def _chart(chart: Chart) -> Picture:
    return Picture(chart.description, "image/svg+xml", _drawn(partial(as_svg, chart)))


def _model_view(model: Model | ArrayModel) -> View:
    report = model.report
    remarks = [f"It took {report.steps:,} steps.", *(match.in_words() for match in report.matches)]
    if report.privacy:
        remarks.append("Each error above is that of the noise.")
    warnings = [worded(warning, for_console) for warning in report.warnings]
    parts = [Part("How well it fits", [explaining.metrics_table(report.metrics)], remarks, warnings=warnings)]
    records: list[dict[str, Any]] = [{"figure": name, "value": value} for name, value in report.metrics.items()]
    if isinstance(model, Model):
        explanation = model.explain()
        tables = [explaining.explanation_table(explanation)] if explanation.table else []
        for column, figures in explanation.table.items():
            records += [{"figure": column, "of": name, "value": value} for name, value in figures.items()]
        subject = plots.model_subject(model)
        draw = _drawn(partial(_written, partial(plots.plot_model, model)))
        pictures = [Picture(subject, "image/png", draw)] if subject else []
        if tables or pictures:
            parts.append(Part("What it has learned", tables, pictures=pictures))
    downloads = {"safetensors": Download("Model", partial(_written, model.save)), "csv": _csv(records)}
    return View(parts, report.privacy, downloads)


def _drawn(draw: Callable[[], bytes]) -> Callable[[], bytes]:
    def draw_alone() -> bytes:
        with _drawing:
            return draw()

    return draw_alone


def _written(write: Callable[[Path], None]) -> bytes:
    """Return what a function writes to a file."""
    with tempfile.TemporaryDirectory(prefix="warifu-") as folder:
        file = Path(folder) / "result"
        write(file)
        return file.read_bytes()


def _csv(records: Sequence[Mapping[str, Any]]) -> Download:
    def content() -> bytes:
        names = list(dict.fromkeys(name for record in records for name in record))
        text = io.StringIO()
        for row in [names, *([record.get(name) for name in names] for record in records)]:
            csv.writer(text).writerow(spreadsheet_text(each) if isinstance(each, str) else each for each in row)
        return text.getvalue().encode("utf-8-sig")  # without the mark, Excel reads another encoding

    return Download("CSV", content)
