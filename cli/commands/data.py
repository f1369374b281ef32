"""`data`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..display import ask, in_words, say, show_json, show_records, show_table, transfer_bar, when
from ..options import Decimal, ItemPath, Json, Worksheet, cluster_client

if TYPE_CHECKING:
    from ...schemas.catalogue import Item

app = typer.Typer(help="Repository files and secret tables.", no_args_is_help=True)

With = Annotated[str, typer.Option("--with", metavar="USER", show_default=False)]
Undo = Annotated[bool, typer.Option("--undo", help="Take it back.")]
NoCopies = Annotated[bool, typer.Option("--no-copies", help="Offer nobody a copy of the file that goes.")]
_SECRET = "Reading a secret table"


def _record(item: "Item") -> dict[str, Any]:
    return item.model_dump(exclude={"checksum"}) | {"sha256": item.checksum.hex() or None}


def _show_items(items: "tuple[Item, ...]", as_json: bool) -> None:
    if as_json:
        show_json(list(map(_record, items)))
        return
    rows = [("item", "kind", "owner", "size", "added", "open to")]
    for item in items:
        others = "everyone" if item.published or item.confirmed else ", ".join(item.shared_with)
        rows.append(
            (
                item.path,
                "secret table" if item.secret else "file",
                item.owner,
                in_words(item.size),
                when(item.added_at),
                others,
            )
        )
    show_table(rows)


@app.command()
def add(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(show_default=False)],
    path: Annotated[str, typer.Option("--as", metavar="SPACE/NAME", show_default=False)],
    secret: Annotated[
        bool, typer.Option("--secret", help="Store a table as shares, which no server can read.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", "--yes", help="Replace an item of that name.")] = False,
    no_copies: NoCopies = False,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Leave out rows that lack it.", rich_help_panel=_SECRET)
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Keep it from every job.", rich_help_panel=_SECRET)
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories.", rich_help_panel=_SECRET)
    ] = None,
    allow_rare: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Withhold none of its values.", rich_help_panel=_SECRET)
    ] = None,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    as_json: Json = False,
) -> None:
    """Add a repository file, which the coordinator can read, or with --secret a table to train on."""
    from ..outcome import say_summary

    with cluster_client(context) as client, transfer_bar("Sending") as on_transfer:
        added = client.data.add(
            file, path, secret=secret, replace=replace or ask, target=target, ignore=ignore or (),
            categorical=categorical or (), allow_rare=allow_rare or (), copies=not no_copies,
            decimal=decimal, sheet=sheet, on_transfer=on_transfer,
        )  # fmt: skip
    if added.summary:
        say_summary(added.summary)
    if added.duplicates:
        say(f"The same content is in {', '.join(added.duplicates)}.")
    done = (
        f"will be added once {', '.join(added.waiting)} agree"
        if added.waiting
        else "is replaced"
        if added.replaces
        else "is added"
    )
    say(f"{added.path} {done}: {in_words(added.size)}, SHA-256 {added.sha256}.")
    say(
        "It is a secret table, held only as shares. No server can read it, and only you can get it back."
        if secret
        else "It is a repository file: encrypted on disk, but the coordinator can read it. Private rows need --secret."
    )
    if as_json:
        show_json(asdict(added) | {"summary": added.summary and added.summary.model_dump()})


@app.command("list")
def list_items(context: typer.Context, as_json: Json = False) -> None:
    """Every item that you can see."""
    with cluster_client(context) as client:
        _show_items(client.data.list(), as_json)


@app.command()
def suggest(
    context: typer.Context, count: Annotated[int, typer.Option(metavar="N")] = 10, as_json: Json = False
) -> None:
    """The items that you are likeliest to want next."""
    with cluster_client(context) as client:
        _show_items(client.data.suggest(count), as_json)


@app.command()
def columns(context: typer.Context, path: ItemPath, as_json: Json = False) -> None:
    """All that a user whom it is shared with sees of a secret table."""
    with cluster_client(context) as client:
        card = client.data.card(path)
    say(f"{card.rows:,} rows.")
    show_records([column.facts() for column in card.columns], ["name", "mean", "spread", "categories", "gaps"], as_json)


@app.command()
def get(
    context: typer.Context,
    path: ItemPath,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the item's name.")] = None,
    as_json: Json = False,
) -> None:
    """Download a file, or a secret table of your own, exactly as it was added."""
    with cluster_client(context) as client, transfer_bar("Fetching") as on_transfer:
        item = client.data.get(path, out, on_transfer)
    say(f"Wrote {out or item.path.partition('/')[2]}: {in_words(item.size)}, SHA-256 {item.checksum.hex()}.")
    if as_json:
        show_json(_record(item))


@app.command()
def delete(
    context: typer.Context,
    path: ItemPath,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask. Duplicates stay.")] = False,
    duplicates: Annotated[bool, typer.Option("--duplicates", help="Also your other items with this content.")] = False,
    no_copies: NoCopies = False,
    as_json: Json = False,
) -> None:
    """Delete an item. Users with access are told, and can keep a copy of a file."""
    with cluster_client(context) as client:
        done = client.data.delete(
            path, sure=yes or ask, duplicates=duplicates or (not yes and ask), copies=not no_copies
        )
    say(f"Deleted {', '.join(done.deleted)}." + f" {len(done.told):,} with access were told." * bool(done.told))
    if done.duplicates:
        say(f"You still have the same content as {', '.join(done.duplicates)}. --duplicates deletes such items too.")
    if done.waiting:
        say(f"No answer yet from {', '.join(done.waiting)}. A worker that is away deletes its shares when it returns.")
    if as_json:
        show_json(asdict(done))


@app.command()
def share(context: typer.Context, path: ItemPath, user: With) -> None:
    """Let a user read a file, or ask to train on a secret table."""
    with cluster_client(context) as client:
        item = client.data.share(path, user)
    may = "see its columns and ask to train on it, but never read it" if item.secret else "read it"
    say(f"{item.path} is shared with {user}, who can {may}.")


@app.command()
def unshare(context: typer.Context, path: ItemPath, user: With) -> None:
    """End a share, with that user's grants and jobs on it."""
    with cluster_client(context) as client:
        keeps_access = client.data.unshare(path, user)
    say(
        f"{path} is no longer shared with {user}."
        + " They still see it, as it is public or in their space." * keeps_access
    )


@app.command()
def publish(context: typer.Context, path: ItemPath, undo: Undo = False) -> None:
    """Let every user read a file, or see that a secret table exists."""
    with cluster_client(context) as client:
        client.data.publish(path, not undo)
    say(f"{path} is {'no longer ' * undo}published.")


@app.command()
def confirm(context: typer.Context, path: ItemPath, undo: Undo = False) -> None:
    """Show a project's item to users outside the project."""
    with cluster_client(context) as client:
        client.data.confirm(path, not undo)
    say(f"{path} is {'no longer ' * undo}confirmed.")
