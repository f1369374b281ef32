"""Options and lookups that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..schemas.errors import InputError

if TYPE_CHECKING:
    from ..client import Client

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
ModelOut = Annotated[Path | None, typer.Option(metavar="MODEL", help="Write the model to this safetensors file.")]
Plot = Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the loss against the steps.")]
Decimal = Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark, where 1,234 is ambiguous.")]
ItemPath = Annotated[str, typer.Argument(metavar="SPACE/NAME", show_default=False)]
Worksheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx workbook.")]


def option(panel: str, metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def layers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError("--hidden takes the sizes of the layers, such as 32 or 64,32.") from None


def profile_of(context: typer.Context) -> str | None:
    return context.find_root().params["profile"]


def cluster_client(context: typer.Context) -> "Client":
    from ..client import connect

    if not (profile := profile_of(context)):
        raise InputError("This command needs a cluster. Put --profile DIR before it, or set WARIFU_PROFILE.")
    return connect(profile)


def cluster_beside(model: Path) -> Path:
    """Where the embedded default keeps its parties, if a model is to stay in shares."""
    return model.with_name(f"{model.name}.cluster")
