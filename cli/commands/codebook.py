"""The command `codebook`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...tables.pooling.options import Pooling
from ..display import say, show_json, show_table
from ..options import Json, with_reading
from ..signatures import with_options
from .analyses import Categorical, Ignore

_MAX_SHOWN_CATEGORIES = 6


@with_options(Pooling.model_fields)
@with_reading
def codebook(
    data: Annotated[list[str], typer.Argument(help="Files on this machine. The first sets the names.")],
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the codebook here, as JSON.")],
    ignore: Ignore = None,
    categorical: Categorical = None,
    reading: dict[str, Any],
    options: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Draft a codebook from tables: each column's type, range, categories and missing codes."""
    from ...client import connect
    from ...tables.files import check_writable

    check_writable(out, *map(Path, data))
    with connect() as client:
        draft = client.codebook(data, ignore=ignore or (), categorical=categorical or (), **reading, **options)
    draft.save(out)
    if as_json:
        show_json(draft.descriptor)
    else:
        show_table((field["name"], field["type"], _values_of(field)) for field in draft.descriptor["fields"])
    for note in draft.notes:
        say(note)
    say(f"Wrote {out}. Give each measure its unit and a plausible range, and then pass it as --codebook.")


def _values_of(field: dict[str, Any]) -> str:
    """Return a field's categories, or its range and unit."""
    if categories := field.get("categories"):
        shown = ", ".join(map(str, categories[:_MAX_SHOWN_CATEGORIES]))
        return f"{shown}, ..." if len(categories) > _MAX_SHOWN_CATEGORIES else shown
    words = {"minimum": "from", "maximum": "to"}
    bounds = [f"{words[kind]} {bound:g}" for kind, bound in field.get("constraints", {}).items()]
    return " ".join([*bounds, field.get("unit", "")])
