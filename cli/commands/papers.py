"""The commands that check the papers' claims: `reproduce` reruns their experiments, and `leak-test` probes privacy."""

import itertools
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..display import say, show, show_json, show_records, show_table, transfer_bar
from ..options import Json

if TYPE_CHECKING:
    from ...research.papers.reproduce import Cell

_PAPERS_EFFORT = 10_000


def _cell_text(cell: "Cell") -> str:
    """Return our result, with the paper's figure in brackets and a mark if we fall short of it."""
    text = f"{cell.mean:.4g} ± {cell.standard_error:.2g}"
    if cell.paper is not None:
        text += f" ({cell.paper:.4g})"
        if not cell.passes:
            text += " !"
    return text


def _show_cells(cells: Iterable["Cell"]) -> None:
    """Print one of the papers' tables, with a row for each method and measure."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in cells:
        row = rows.setdefault((cell.method, cell.measure), {})
        row[cell.column] = _cell_text(cell)
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["", "", *columns]]
    for (method, measure), row in rows.items():
        lines.append([method, measure, *(row.get(column, "-") for column in columns)])
    show_table(lines)


def reproduce(
    experiment: Annotated[
        str | None, typer.Argument(help="IX, XI, XIII, XIV, IV, obstacles or infemo. Default: all.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Has sonar.csv and bcw.csv. Default: OpenML.")
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="The papers have 20.")] = 3,
    effort: Annotated[float, typer.Option(metavar="X", help="Multiplies the steps, up to the papers' own.")] = 1.0,
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this row. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Rerun the papers' experiments, and set the results beside theirs."""
    from ...research.papers import reproduce as papers
    from ...research.papers.experiments import Budget

    if effort < _PAPERS_EFFORT:
        say(
            f"This is a reduced budget, of {trials} trials at effort {effort:g}. "
            f"The papers' is --trials 20 --effort {_PAPERS_EFFORT}, which takes days."
        )
    with transfer_bar("Experiments") as on_done:
        cells = papers.reproduce(experiment, method or (), data, Budget(trials, effort), on_done)
    if as_json:
        show_json([asdict(cell) for cell in cells])
        return
    for table, table_cells in itertools.groupby(cells, lambda cell: cell.table):
        show(papers.TITLES[table])
        _show_cells(table_cells)
        show()
    say("Each cell has our mean and its standard error, and the paper's figure in brackets. ! marks one out of reach.")


def leak_test(
    protocol: Annotated[str, typer.Option(metavar="NAME", help="secure or sdcd.")] = "secure",
    learner: Annotated[str, typer.Option(metavar="NAME", help="As for train.")] = "mlp",
    fault: Annotated[
        str | None,
        typer.Option("--break", metavar="HOW", help="Show a leak: reused-mask, zero-masks, no-shuffle or collusion."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the recovered rows beside the true ones.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Record a real job on iris, and try to rebuild its rows from what each server saw, and from its results."""
    from ...research.leaks import leak_test
    from ...tables.files import check_writable

    if plot:
        check_writable(plot)
    findings = leak_test.leak_test(protocol, learner, fault)
    if protocol == "secure":
        findings += leak_test.sorting_findings(fault) + leak_test.regression_findings(fault)
        findings += leak_test.join_findings(fault)
    if protocol == "secure" and not fault:
        findings += leak_test.submitters_findings()
    columns = ["party", "feature_correlation", "method", "uniformity_p", "leaks"]
    records = [{name: getattr(finding, name) for name in columns} for finding in findings]
    show_records(records, columns, as_json)
    say(f"1 means that the rows were rebuilt, and under {leak_test.CHANCE} is chance.")
    if plot:
        leak_test.plot(findings, plot)
