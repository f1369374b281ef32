"""The commands that use a model's file: `predict`, `rules`, `effects` and `export`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.errors import InputError
from ..display import say, show, show_json, show_table
from ..options import Json, ModelFile, profile_for_model, with_reading
from ..tuning import tuned_for_tables

if TYPE_CHECKING:
    from ...learning.learners.fuzzy import Rule

_MAX_CONDITIONS = 5
_MIN_RULE_FRACTION = 0.002
_MAX_EFFECTS = 10


@with_reading
@tuned_for_tables()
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
    from ...tables.files import check_writable, whole_file
    from ..long_tables import csv_blocks, json_blocks

    if out:
        check_writable(out, model, data)
    with connect(profile_for_model(context, model)) as client:
        table = client.load(model).predict_table(data, keep=keep or (), extrapolate=extrapolate, warn=say, **reading)
    rows = len(table.columns["prediction"])
    if out:
        with whole_file(out) as file:
            file.writelines(block.encode() for block in csv_blocks(table.columns, on_terminal=False))
    if out and as_json:
        show_json({"rows": rows})
    elif out:
        say(f"Wrote {rows:,} predictions to {out}.")
    elif as_json:
        sys.stdout.writelines(json_blocks(table.columns))
    else:
        sys.stdout.writelines(csv_blocks(table.columns, sys.stdout.isatty()))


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


def effects(
    model: ModelFile,
    in_full: Annotated[bool, typer.Option("--all", help="All columns, and what each tree asks.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the most important columns' effects.")] = None,
    as_json: Json = False,
) -> None:
    """Print each column's importance to boosted trees, and its effect between thresholds in your units."""
    from ...tables import explaining, plots
    from ...tables.files import check_writable
    from ...tables.model import Model

    forest = explaining.forest(Model.load(model))
    found = forest.effects()
    if plot:
        check_writable(plot, model)
        plots.plot_effects(found, forest.score_name, plot)
    if as_json:
        show_json({"score": forest.score_name, "effects": list(map(asdict, found)), "questions": forest.questions()})
        return
    show(f"Each figure is the mean {forest.score_name}, if all rows had that value.")
    for effect in found if in_full else found[:_MAX_EFFECTS]:
        show()
        figures = ([f"{score:.4g}" for score in scores] for scores in effect.scores.values())
        heading = f"{effect.column}, importance {effect.importance:.1%}"
        show_table([(heading, *effect.scores), *zip(effect.values, *figures, strict=True)])
    if in_full:
        show()
        for number, by_lane in enumerate(forest.questions(), 1):
            for output, questions in zip(found[0].scores, by_lane, strict=True):
                show(f"Tree {number}, {output}: {'; '.join(filter(None, questions)) or 'no split'}")
    elif len(found) > _MAX_EFFECTS:
        say(f"{len(found) - _MAX_EFFECTS} more columns matter less. --all shows them.")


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
