"""Makes offers at gateways as `warifu offer` does, without the time that its checks take."""

from pathlib import Path

from warifu.csp_gateway.offers import Offer, Offers
from warifu.party.folders import read_folder


def offer(gateway, task, **fields):
    """Write an offer into a gateway's folder."""
    Offers(read_folder(gateway)).put(task, Offer(**fields))


def offer_small_movers(cluster, **fields):
    """Have gateways 1 to 3 each offer a small `trainers.Mover` of their number, as the task "task"."""
    for number in (1, 2, 3):
        client = f"trainers:small{number}"
        offer(
            cluster / f"gateway-{number}",
            "task",
            client=client,
            directory=str(Path(__file__).parent),
            allow_exact=True,
            **fields,
        )
