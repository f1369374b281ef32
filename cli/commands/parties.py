"""The `party` and `gateway` commands, which set up a cluster whose parties belong to different organisations."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..display import say, show
from ..options import Certificate, cluster_client

if TYPE_CHECKING:
    from ...schemas.cluster import Membership

party = typer.Typer(help="Set up a party with keys of its own, and back it up.", no_args_is_help=True)
gateway = typer.Typer(help="Add or remove a gateway while the cluster runs.", no_args_is_help=True)

Directory = Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]
Out = Annotated[Path, typer.Option(metavar="FILE", help="The signed membership, for the operators.")]
Definitions = Annotated[Path, typer.Option(metavar="FILE", help="Accounts, for the broker's operator.")]


def _say_members(membership: "Membership") -> None:
    """List each member with the fingerprint of its keys, for the user to compare."""
    from ...party.keys import fingerprint

    for member in membership.members:
        say(f"  {member.name:12} {fingerprint(member.pack())}")


@party.command()
def new(
    directory: Directory,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="admin, coordinator, worker-N or gateway-N.")],
    broker: Annotated[str, typer.Option(metavar="URL", help="Without an account, as amqps://HOST.")],
    redis: Annotated[str | None, typer.Option(metavar="URL", help="For the coordinator.")] = None,
    authority: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Trust this, not the system's authorities.")
    ] = None,
    certificate: Certificate = None,
) -> None:
    """Make a party's keys and broker password, and a public card for the admin."""
    from ...local.organisations import card_to_send, new_party

    fingerprint = new_party(directory, name, broker, redis, authority, certificate)
    show(fingerprint)
    say(f"That is the fingerprint of {name}'s keys. Send the admin {card_to_send(directory, name)}, and nothing else.")


@party.command()
def found(
    directory: Annotated[Path, typer.Argument(metavar="ADMIN_DIR", show_default=False)],
    cards: Annotated[list[Path], typer.Argument(metavar="CARD...", show_default=False)],
    out: Out = Path("membership"),
    definitions: Definitions = Path("definitions.json"),
) -> None:
    """As the admin, sign the servers' cards into a membership."""
    from ...local.organisations import found_cluster

    membership, fingerprint = found_cluster(directory, cards, out, definitions)
    _say_members(membership)
    show(fingerprint)
    say(f"That is the membership's fingerprint. Send every operator {out}, and tell them the fingerprint another way.")


@party.command()
def accept(
    directory: Directory,
    membership: Annotated[Path, typer.Argument(metavar="MEMBERSHIP", show_default=False)],
    fingerprint: Annotated[str, typer.Option(metavar="TEXT", help="As the admin told it to you.")],
) -> None:
    """Check the membership, and make the folder ready to serve."""
    from ...local import organisations

    accepted = organisations.accept(directory, membership, fingerprint)
    _say_members(accepted)
    say(f"Start it with `warifu serve {directory}`.")


@party.command()
def backup(directory: Directory, out: Annotated[Path, typer.Argument(metavar="COPY", show_default=False)]) -> None:
    """Copy a party's folder, also while it runs. To restore it, serve the copy."""
    from ...local.backups import back_up

    back_up(directory, out)
    say(f"Wrote {out}. It holds private keys, so guard it like the original, and never beside another party's.")


@gateway.command()
def add(
    context: typer.Context,
    card: Annotated[Path, typer.Argument(metavar="CARD", show_default=False)],
    out: Out = Path("membership"),
    definitions: Definitions = Path("definitions.json"),
) -> None:
    """As the admin, add the gateway that a card describes."""
    from ...local.organisations import PartyCard, write_definitions
    from ...party.keys import fingerprint
    from ...tables.files import check_outputs, write_whole

    newcomer = PartyCard.read(card)
    check_outputs([out, definitions], card)
    with cluster_client(context) as client:
        signed = client.gateways.add(newcomer.member())
        write_whole(out, signed.pack())
        admin = client.connection.folder
        write_definitions(definitions, admin.settings.broker, admin.keyring.membership, [newcomer])
    show(fingerprint(signed.content))
    say(
        f"That is the fingerprint of {out}. "
        f"The broker's operator imports {definitions}, and then {newcomer.name} can start."
    )


@gateway.command()
def remove(context: typer.Context, name: Annotated[str, typer.Argument(metavar="NAME", show_default=False)]) -> None:
    """As the admin, have every server stop listening to a gateway."""
    with cluster_client(context) as client:
        client.gateways.remove(name)
    say(f"{name} is removed. The broker's operator can now delete its account.")
