"""`reproduce` and `leak-test`."""

import itertools
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..display import say, show, show_json, show_records, show_table, transfer_bar
from ..options import Json

if TYPE_CHECKING:
    from ...research.papers.reproduce import Cell


def _in_words(cell: "Cell") -> str:
    ours = f"{cell.mean:.4g} ± {cell.standard_error:.2g}"
    return ours if cell.paper is None else f"{ours} ({cell.paper:.4g}){' !' * (not cell.passes)}"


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

    if effort < 10_000:
        say(
            f"This is a reduced budget, of {trials} trials at effort {effort:g}. "
            "The papers' is --trials 20 --effort 10000, which takes days."
        )
    with transfer_bar("Experiments") as on_done:
        cells = papers.reproduce(experiment, method or (), data, Budget(trials, effort), on_done)
    if as_json:
        return show_json(list(map(asdict, cells)))
    for table, group in itertools.groupby(cells, lambda cell: cell.table):
        rows: dict[tuple[str, str], dict[str, str]] = {}
        for cell in group:
            rows.setdefault((cell.method, cell.measure), {})[cell.column] = _in_words(cell)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        show(papers.TITLES[table])
        show_table(
            [("", "", *columns), *((*key, *(row.get(column, "-") for column in columns)) for key, row in rows.items())]
        )
        show()
    say("Each cell has our mean and its standard error, and the paper's figure in brackets. ! marks one out of reach.")


def leak_test(
    protocol: Annotated[str, typer.Option(metavar="NAME", help="secure or sdcd.")] = "secure",
    learner: Annotated[str, typer.Option(metavar="NAME", help="As for train.")] = "mlp",
    fault: Annotated[
        str | None, typer.Option("--break", metavar="HOW", help="Show a leak: reused-mask, zero-masks or collusion.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the recovered rows beside the true ones.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Record a real job on iris, and try to rebuild its rows from what each party saw."""
    from ...research.leaks import leak_test
    from ...tables.files import check_writable

    if plot:
        check_writable(plot)
    findings = leak_test.leak_test(protocol, learner, fault)
    columns = ["party", "feature_correlation", "method", "uniformity_p", "leaks"]
    show_records([{name: getattr(finding, name) for name in columns} for finding in findings], columns, as_json)
    say(f"1 means that the rows were rebuilt, and under {leak_test.CHANCE} is chance.")
    if plot:
        leak_test.plot(findings, plot)
