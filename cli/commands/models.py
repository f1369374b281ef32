"""The commands that use a model's file: `predict`, `rules` and `export`."""

import csv
import io
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.cluster import ADMIN
from ...schemas.errors import InputError
from ..display import printable, say, show, show_json, spreadsheet_text
from ..options import Json, cluster_beside, profile_of, with_reading

if TYPE_CHECKING:
    from ...learning.learners.fuzzy import Rule
    from ...learning.programs.base import Figures

ModelFile = Annotated[Path, typer.Argument(help="A file that --out wrote.", show_default=False)]

_MAX_CONDITIONS = 5
_MIN_RULE_FRACTION = 0.002


def _as_csv(table: "Figures", on_terminal: bool) -> str:
    """Return predictions as CSV, with text that neither a spreadsheet nor a terminal would run."""
    columns = [[name, *cells] for name, cells in table.columns.items()]
    texts = {cell for column in columns for cell in column if isinstance(cell, str)}
    safe = {text: printable(spreadsheet_text(text)) if on_terminal else spreadsheet_text(text) for text in texts}
    # A carriage return ends a line for many readers, and the csv module quotes only its own line ending.
    quoting = csv.QUOTE_NONNUMERIC if any("\r" in text for text in safe.values()) else csv.QUOTE_MINIMAL
    output = io.StringIO()
    rows = zip(*([safe.get(cell, cell) for cell in column] for column in columns), strict=True)
    csv.writer(output, lineterminator="\n", quoting=quoting).writerows(rows)
    return output.getvalue()


@with_reading
def predict(
    context: typer.Context,
    model: ModelFile,
    data: Annotated[Path, typer.Argument(help="Rows with the columns that the model knows.", show_default=False)],
    *,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write here, not to standard output.")] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column into the output. Repeatable."),
    ] = None,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Predict also for values far outside the training rows.")
    ] = False,
    reading: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Predict for new rows: one line of CSV for each, in order."""
    from ...client import connect
    from ...tables.files import check_writable, write_whole

    if out:
        check_writable(out, model, data)
    profile = profile_of(context)
    embedded_profile = cluster_beside(model) / ADMIN
    if not profile and embedded_profile.is_dir():
        profile = embedded_profile
    with connect(profile) as client:
        table = client.load(model).predict_table(data, keep=keep or (), extrapolate=extrapolate, warn=say, **reading)
    rows = len(table.columns["prediction"])
    if out:
        write_whole(out, _as_csv(table, on_terminal=False).encode())
    if out and as_json:
        show_json({"rows": rows})
    elif out:
        say(f"Wrote {rows:,} predictions to {out}.")
    elif as_json:
        show_json(table.records())
    else:
        sys.stdout.write(_as_csv(table, sys.stdout.isatty()))


def _show_rule(rule: "Rule", target: str, in_full: bool) -> None:
    telling = sorted(rule.conditions, key=lambda condition: -condition.weight)
    if not in_full:
        telling = telling[:_MAX_CONDITIONS]
    words = [condition.words for condition in rule.conditions if condition in telling]
    if hidden := len(rule.conditions) - len(words):
        words.append(f"{hidden} weaker {'condition' if hidden == 1 else 'conditions'}")
    for place, line in enumerate(words):
        show(f"{'and' if place else 'If':>4} {line}")
    answer = rule.answer if isinstance(rule.answer, str) else f"about {rule.answer:.4g}"
    show(f"{'then' if words else 'Far from every rule,'} {target} is {answer}.  [{rule.share:.1%} of the rows]")


def rules(
    model: ModelFile,
    in_full: Annotated[bool, typer.Option("--all", help="Also rare rules and weak conditions.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the membership functions.")] = None,
    as_json: Json = False,
) -> None:
    """Print a fuzzy model's rules in words and in your units, the most used first."""
    from ...tables import explaining, plots
    from ...tables.files import check_writable
    from ...tables.model import Model

    loaded = Model.load(model)
    *found, default = explaining.rules(loaded)
    if plot:
        check_writable(plot, model)
        plots.plot_memberships(found, plot)
    if as_json:
        show_json([asdict(rule) for rule in (*found, default)])
        return
    target = loaded.encoding.target
    shown = [rule for rule in found if in_full or rule.share >= _MIN_RULE_FRACTION]
    for rule in (*shown, default):
        _show_rule(rule, target.name if target else "", in_full)
        show()
    if len(shown) < len(found):
        say(f"{len(found) - len(shown)} more rules answer for hardly any row. --all shows them.")


def export(
    model: ModelFile,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Write the model here.", show_default=False)],
) -> None:
    """Write a model as ONNX, with its scaling and labels."""
    from ...tables.files import check_writable, write_whole
    from ...tables.model import Model

    try:
        from ...tables.onnx_export import to_onnx
    except ModuleNotFoundError:
        raise InputError("Export needs the onnx package. Install it with `pip install onnx`.") from None
    check_writable(onnx, model)
    write_whole(onnx, to_onnx(Model.load(model)))
    say(f"Wrote {onnx}.")
