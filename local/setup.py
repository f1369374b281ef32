"""Writes a trial cluster: one folder for each party, and the admin's profile."""

import json
from pathlib import Path

from ..party.folders import write_folder, write_keys
from ..party.keys import PrivateKeys, new_id, public_bytes, sign
from ..schemas.cluster import (
    ADMIN,
    COORDINATOR,
    MAX_GATEWAYS,
    MAX_WORKERS,
    MIN_WORKERS,
    Membership,
    PartySettings,
    Role,
)
from ..schemas.errors import InputError
from ..schemas.wording import phrase
from ..tables.files import write_whole


def init_cluster(
    directory: Path, workers: int, gateways: int, broker: str, redis: str | None = None, definitions: Path | None = None
) -> list[str]:
    """Write every party's folder, and return their names, with the admin's last.

    With `definitions`, each party gets a broker account of its own, and that file is written to set them up.
    """
    roles = _roles(workers, gateways)
    for name in roles:
        if any((directory / name).glob("*")):
            raise InputError(
                f"{directory / name} is not empty, and its keys must not be lost.", remedy="Choose a new folder."
            )
    keys = {name: PrivateKeys.generate() for name in roles}
    members = tuple(keys[name].member(name, role, "admin" if name == ADMIN else None) for name, role in roles.items())
    membership = Membership(cluster=new_id()[:16], members=members)
    signed = sign(keys[ADMIN].signing, ADMIN, membership.cluster, membership)
    addresses = _make_accounts(broker, membership, definitions) if definitions else dict.fromkeys(roles, broker)
    for name in roles:
        settings = PartySettings(
            name=name,
            admin_key=public_bytes(keys[ADMIN].signing).hex(),
            broker=addresses[name],
            own_account=definitions is not None,
            redis=redis if name == COORDINATOR else None,
        )
        write_keys(directory / name, keys[name])
        write_folder(directory / name, settings, signed)
    return list(roles)


def _roles(workers: int, gateways: int) -> dict[str, Role]:
    """Return each party's role by its name, or refuse a number that is out of range."""
    if not MIN_WORKERS <= workers <= MAX_WORKERS:
        raise InputError(phrase("{workers} must be from {} to {}.", MIN_WORKERS, MAX_WORKERS), field="workers")
    if not 1 <= gateways <= MAX_GATEWAYS:
        raise InputError(phrase("{gateways} must be from 1 to {}.", MAX_GATEWAYS), field="gateways")
    roles: dict[str, Role] = {COORDINATOR: "coordinator"}
    for number in range(1, workers + 1):
        roles[f"worker-{number}"] = "worker"
    for number in range(1, gateways + 1):
        roles[f"gateway-{number}"] = "gateway"
    roles[ADMIN] = "user"
    return roles


def _make_accounts(broker: str, membership: Membership, definitions: Path) -> dict[str, str]:
    """Write the broker's definitions with an account for each member, and return the address that each uses."""
    from ..brokers import accounts  # it loads pika, which the embedded default does without

    made = {member.name: accounts.new_account(broker, member.name) for member in membership.members}
    logins = {name: account.login for name, account in made.items()}
    write_whole(definitions, json.dumps(accounts.definitions(broker, membership, logins), indent=2).encode())
    return {name: account.address for name, account in made.items()}
