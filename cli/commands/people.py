"""The commands that bring people into a cluster and into spaces: `user`, `join` and `space`."""

from pathlib import Path
from typing import Annotated

import typer

from ..display import say, show, show_json, show_records
from ..options import Certificate, Json, cluster_client

users = typer.Typer(help="Invite, list and remove users.", no_args_is_help=True)
spaces = typer.Typer(help="Spaces that several users work in.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", show_default=False)]
User = Annotated[str, typer.Argument(metavar="USER", show_default=False)]


@users.command()
def invite(
    context: typer.Context,
    name: Name,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="owner, researcher or student.")],
    hours: Annotated[float, typer.Option(metavar="N", help="How long the token lasts.")] = 72,
    as_json: Json = False,
) -> None:
    """Print a token with which one person can join."""
    with cluster_client(context) as client:
        token = client.users.invite(name, role, hours)
    if as_json:
        show_json({"token": token})
    else:
        show(token)
    say(f"Send it to {name} privately. It works once, within {hours:g} hours: `warifu join DIR --token TOKEN`.")


def join(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.", show_default=False)],
    token: Annotated[str, typer.Option("--token", metavar="TOKEN", envvar="WARIFU_TOKEN", help="From the admin.")],
    certificate: Certificate = None,
    as_json: Json = False,
) -> None:
    """Make your keys, enrol them, and write your profile."""
    from ...client import joining

    user = joining.join(directory, token, certificate=certificate)
    if as_json:
        show_json({"name": user.name, "role": user.role, "profile": str(directory)})
    say(f"You are {user.name}, with the role {user.role}. Put `--profile {directory}` before a command.")
    say("Back that folder up. Your private keys are nowhere else, and your secret tables open only with them.")


@users.command("list")
def list_users(context: typer.Context, as_json: Json = False) -> None:
    """Every user, with the fingerprint of their key."""
    with cluster_client(context) as client:
        records = [user.model_dump() | {"key": client.users.fingerprint(user)} for user in client.users.list()]
    show_records(records, ["name", "role", "state", "key"], as_json)


@users.command()
def remove(
    context: typer.Context,
    name: Name,
    purge: Annotated[bool, typer.Option("--purge", help="Also delete their files, tables and models.")] = False,
) -> None:
    """End a user's access for good, and stop their jobs."""
    with cluster_client(context) as client:
        client.users.remove(name, purge)
    message = f"{name} is removed, and every worker has acknowledged it."
    if not purge:
        message += " Their items stay until --purge."
    say(message)


@spaces.command()
def create(
    context: typer.Context,
    name: Name,
    kind: Annotated[
        str, typer.Option("--kind", metavar="KIND", help="shared, where members agree to each addition, or project.")
    ] = "shared",
    members: Annotated[list[str] | None, typer.Option("--with", metavar="USER", help="A member. Repeatable.")] = None,
) -> None:
    """Create a space. Its members see all that is in it."""
    with cluster_client(context) as client:
        client.spaces.create(name, kind, members or ())
    say(f"Created the {kind} space {name}.")


@spaces.command("list")
def list_spaces(context: typer.Context, as_json: Json = False) -> None:
    """The spaces that you belong to."""
    with cluster_client(context) as client:
        records = [space.model_dump() for space in client.spaces.list()]
    show_records(records, ["name", "kind", "founder", "members"], as_json)


@spaces.command("add")
def add_member(context: typer.Context, name: Name, user: User) -> None:
    """Make a user a member."""
    with cluster_client(context) as client:
        client.spaces.add(name, user)
    say(f"{user} is a member of {name}.")


@spaces.command("remove")
def remove_member(context: typer.Context, name: Name, user: User) -> None:
    """End a membership, which may be your own."""
    with cluster_client(context) as client:
        client.spaces.remove(name, user)
    say(f"{user} is no longer a member of {name}.")
