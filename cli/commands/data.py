"""The `data` commands, which add, list, fetch, delete and give access to repository files and secret tables."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.showing import in_words, when
from ...tables.pooling.storing import StoringOptions
from ..cards import CARD_FIELDS, say_card, say_key, show_jobs
from ..display import ask, say, show, show_json, show_records, show_table, transfer_bar
from ..options import ItemPath, Json, cluster_client, with_reading
from ..signatures import with_options
from ..tuning import tuned_for_tables

if TYPE_CHECKING:
    from ...client.data import Addition
    from ...schemas.catalogue import Item
    from ...tables.pooling.cards import Card

app = typer.Typer(help="Repository files and secret tables.", no_args_is_help=True)

With = Annotated[str, typer.Option("--with", metavar="USER", show_default=False)]
Undo = Annotated[bool, typer.Option("--undo", help="Take it back.")]
NoCopies = Annotated[bool, typer.Option("--no-copies", help="Offer nobody a copy of the file that goes.")]


def _item_record(item: "Item") -> Mapping[str, object]:
    return item.model_dump(exclude={"checksum"}) | {"sha256": item.checksum.hex() or None}


def _item_row(item: "Item") -> tuple[str, ...]:
    kind = "secret table" if item.secret else "file"
    open_to = "everyone" if item.published or item.confirmed else ", ".join(item.shared_with)
    return item.path, kind, item.owner, in_words(item.size), when(item.added_at), open_to


def _show_items(items: Sequence["Item"], as_json: bool) -> None:
    if as_json:
        show_json([_item_record(item) for item in items])
    else:
        header = ("item", "kind", "owner", "size", "added", "open to")
        show_table([header, *map(_item_row, items)])


def _say_addition(added: "Addition") -> None:
    """Tell the user what was stored, and who can read it."""
    from ..outcome import say_summary

    if added.summary:
        say_summary(added.summary)
    if added.duplicates:
        say(f"The same content is in {', '.join(added.duplicates)}.")
    if added.waiting:
        outcome = f"will be added once {', '.join(added.waiting)} agree"
    else:
        outcome = "is replaced" if added.replaces else "is added"
    say(f"{added.path} {outcome}: {in_words(added.size)}, SHA-256 {added.sha256}.")
    if added.secret:
        say("It is a secret table, held only as shares. No server can read it, and only you can get it back.")
    else:
        say("It is a repository file: encrypted on disk, but the coordinator can read it.")


def _review_card(card: "Card", readers: Sequence[str]) -> bool:
    """Show a table's card to its owner. If others will see it at once, ask anyone who is there to answer."""
    say_card(card)
    return not readers or not sys.stdin.isatty() or ask(f"{', '.join(readers)} will see that. Go on?")


@app.command()
@with_options(StoringOptions.model_fields)
@with_reading
@tuned_for_tables()
def add(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(show_default=False)],
    *,
    path: Annotated[str, typer.Option("--as", metavar="SPACE/NAME", show_default=False)],
    secret: Annotated[
        bool, typer.Option("--secret", help="Store a table as shares, which no server can read.")
    ] = False,
    readable: Annotated[
        bool, typer.Option("--readable", help="Store a table as a file, which the coordinator can read.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", "--yes", help="Replace an item of that name.")] = False,
    no_copies: NoCopies = False,
    options: dict[str, Any],
    reading: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Add a repository file, which the coordinator can read, or with --secret a table to train on."""
    with cluster_client(context) as client, transfer_bar("Sending") as on_transfer:
        added = client.data.add(
            file,
            path,
            secret=secret,
            readable=readable,
            on_card=_review_card,
            replace=True if replace else ask,
            copies=not no_copies,
            on_transfer=on_transfer,
            **options,
            **reading,
        )
    _say_addition(added)
    if as_json:
        summary = added.summary.model_dump() if added.summary else None
        show_json(asdict(added) | {"summary": summary})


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
    say_key(card)
    show_records([column.facts() for column in card.columns], CARD_FIELDS, as_json)


@app.command()
def budget(
    context: typer.Context,
    path: ItemPath,
    total: Annotated[float | None, typer.Option("--set", metavar="E", help="The new total.")] = None,
    as_json: Json = False,
) -> None:
    """How much privacy loss a secret table allows in its life, and how much is spent."""
    with cluster_client(context) as client:
        found = client.data.budget(path, total)
    if as_json:
        show_json({"total": found.total, "spent": found.spent})
    else:
        show(f"{path} has spent ε = {found.spent:g} of {found.total:g}.")


@app.command()
def history(context: typer.Context, path: ItemPath, as_json: Json = False) -> None:
    """Every job that has used your secret table, by the workers' own records."""
    with cluster_client(context) as client:
        show_jobs(client.data.history(path), as_json)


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
    _, _, name = item.path.partition("/")
    say(f"Wrote {out or name}: {in_words(item.size)}, SHA-256 {item.checksum.hex()}.")
    if as_json:
        show_json(_item_record(item))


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
    confirm_item = True if yes else ask
    confirm_duplicates = duplicates if duplicates or yes else ask
    with cluster_client(context) as client:
        deletion = client.data.delete(path, sure=confirm_item, duplicates=confirm_duplicates, copies=not no_copies)
    message = f"Deleted {', '.join(deletion.deleted)}."
    if deletion.told:
        message += f" {len(deletion.told):,} with access were told."
    say(message)
    if deletion.duplicates:
        kept = ", ".join(deletion.duplicates)
        say(f"You still have the same content as {kept}. --duplicates deletes such items too.")
    if deletion.waiting:
        away = ", ".join(deletion.waiting)
        say(f"No answer yet from {away}. A worker that is away deletes its shares when it returns.")
    if as_json:
        show_json(asdict(deletion))


@app.command()
def share(context: typer.Context, path: ItemPath, user: With) -> None:
    """Let a user read a file, or ask to train on a secret table."""
    with cluster_client(context) as client:
        item = client.data.share(path, user)
    may = "see its columns and ask to train on it, but never read it" if item.secret else "read it"
    say(f"{item.path} is shared with {user}, who can {may}.")


@app.command()
def unshare(context: typer.Context, path: ItemPath, user: With) -> None:
    """End a user's access to an item, with their grants and jobs on it."""
    with cluster_client(context) as client:
        keeps_access = client.data.unshare(path, user)
    message = f"{path} is no longer shared with {user}."
    if keeps_access:
        message += " They still see it, as it is public or in their space."
    say(message)


@app.command()
def publish(context: typer.Context, path: ItemPath, undo: Undo = False) -> None:
    """Let every user read a file, or see that a secret table exists."""
    with cluster_client(context) as client:
        client.data.publish(path, on=not undo)
    say(f"{path} is no longer published." if undo else f"{path} is published.")


@app.command()
def confirm(context: typer.Context, path: ItemPath, undo: Undo = False) -> None:
    """Show a project's item to users outside the project."""
    with cluster_client(context) as client:
        client.data.confirm(path, on=not undo)
    say(f"{path} is no longer confirmed." if undo else f"{path} is confirmed.")
