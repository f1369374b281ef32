"""The flags that several commands share, and the client that a command acts through."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..schemas.cluster import ADMIN
from ..schemas.errors import InputError
from ..tables.reading.options import Reading
from .signatures import with_options

if TYPE_CHECKING:
    from ..client import Client

Certificate = Annotated[
    Path | None, typer.Option(metavar="PEM", help="Your certificate with its key, if the broker asks for one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
ModelOut = Annotated[Path | None, typer.Option(metavar="MODEL", help="Write the model to this safetensors file.")]
ModelFile = Annotated[Path, typer.Argument(help="A file that --out wrote.", show_default=False)]
Plot = Annotated[
    Path | None, typer.Option(metavar="PNG", help="Draw the loss against the steps, or the effects of trees.")
]
ItemPath = Annotated[str, typer.Argument(metavar="SPACE/NAME", show_default=False)]

with_reading = with_options(Reading.model_fields, into="reading")
"""Gives a command the flags for reading a table, in place of its parameter `reading`."""


def option(panel: str, metavar: str, text: str) -> typer.models.OptionInfo:
    """Return a flag that takes a value, under a heading of the help."""
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def profile_of(context: typer.Context) -> str | None:
    """Return the profile that was given before the command, if any."""
    return context.find_root().params["profile"]


def cluster_client(context: typer.Context) -> "Client":
    """Return a client for a command that makes no sense without a cluster."""
    from ..client import connect

    profile = profile_of(context)
    if not profile:
        raise InputError("This command needs a cluster. Put --profile DIR before it, or set WARIFU_PROFILE.")
    return connect(profile)


def cluster_beside(model: Path) -> Path:
    """Return where the embedded default keeps its parties, if a model is to stay in shares."""
    return model.with_name(f"{model.name}.cluster")


def profile_for_model(context: typer.Context, model: Path) -> str | None:
    """Return the profile that was given, or else that of the embedded parties which keep a model's shares."""
    beside = cluster_beside(model) / ADMIN
    return profile_of(context) or (str(beside) if beside.is_dir() else None)
