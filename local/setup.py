"""Writes a trial cluster: one folder for each party, and the admin's profile."""

import json
from pathlib import Path

from ..party.folders import write_folder, write_keys
from ..party.keys import PrivateKeys, new_id, sign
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
from ..tables.files import write_whole


def init_cluster(
    directory: Path, workers: int, gateways: int, broker: str, redis: str | None = None, definitions: Path | None = None
) -> list[str]:
    """Returns the folders' names. With `definitions`, each party gets a broker account, which that file sets up."""
    if not MIN_WORKERS <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from {MIN_WORKERS} to {MAX_WORKERS}.")
    if not 1 <= gateways <= MAX_GATEWAYS:
        raise InputError(f"--gateways must be from 1 to {MAX_GATEWAYS}.")
    roles: dict[str, Role] = {COORDINATOR: "coordinator"}
    roles |= {f"worker-{number}": "worker" for number in range(1, workers + 1)}
    roles |= {f"gateway-{number}": "gateway" for number in range(1, gateways + 1)}
    roles[ADMIN] = "user"
    for name in roles:
        if any((directory / name).glob("*")):
            raise InputError(f"{directory / name} is not empty, and its keys must not be lost. Choose a new folder.")
    keys = {name: PrivateKeys.generate() for name in roles}
    members = tuple(keys[name].member(name, role, "admin" if name == ADMIN else None) for name, role in roles.items())
    membership = Membership(cluster=new_id()[:16], members=members)
    signed = sign(keys[ADMIN].signing, ADMIN, membership.cluster, membership)
    addresses = dict.fromkeys(roles, broker)
    if definitions:
        from ..brokers import accounts

        made = {name: accounts.new_account(broker, name) for name in roles}
        addresses, hashes = ({name: account[part] for name, account in made.items()} for part in (0, 1))
        write_whole(definitions, json.dumps(accounts.definitions(broker, membership, hashes), indent=2).encode())
    for name in roles:
        settings = PartySettings(
            name=name,
            admin_key=members[-1].signing_key.hex(),
            broker=addresses[name],
            own_account=bool(definitions),
            redis=redis if name == COORDINATOR else None,
        )
        write_keys(directory / name, keys[name])
        write_folder(directory / name, settings, signed)
    return list(roles)
