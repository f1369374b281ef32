"""Checks a party's set-up. It changes no store, and is safe while the party runs."""

import math
import os
import platform
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..party.database import OLDEST_SQLITE, check_store, stores_in
from ..party.folders import Folder, read_folder
from ..party.service import LOW_DISK_BYTES
from ..schemas.cluster import EMBEDDED
from ..schemas.errors import WarifuError
from ..schemas.wire import software_version
from .serving import open_rabbit_bus

_MAX_SECONDS_AHEAD = 60


class Finding(NamedTuple):
    """The outcome of one check."""

    check: str
    passed: bool
    text: str


def examine(path: Path) -> list[Finding]:
    """Run every check on a party's folder. One that cannot be read at all is refused."""
    folder = read_folder(path)
    findings = []
    for name, check in _CHECKS.items():
        try:
            findings.append(Finding(name, True, check(folder)))
        except WarifuError as error:
            findings.append(Finding(name, False, error.message))
    return findings


def _versions(folder: Folder) -> str:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise WarifuError(f"This Python has SQLite {sqlite3.sqlite_version}.", remedy=f"Install {oldest} or later.")
    return f"warifu {software_version()}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"


def _clock(folder: Folder) -> str:
    latest = max(file.stat().st_mtime for file in folder.path.iterdir())
    if latest > time.time() + _MAX_SECONDS_AHEAD:
        raise WarifuError("The clock is behind the folder's latest change.", remedy="Set it, and keep it set with NTP.")
    return time.strftime("It is %Y-%m-%d %H:%M:%S UTC here. All parties must agree on that.", time.gmtime())


def _disk(folder: Folder) -> str:
    free_bytes = shutil.disk_usage(folder.path).free
    if free_bytes <= LOW_DISK_BYTES:
        raise WarifuError(f"Only {free_bytes >> 20} MB are free.", remedy="Make room.")
    return f"{free_bytes >> 20:,} MB are free."


def _permissions(folder: Folder) -> str:
    if not os.access(folder.path, os.W_OK) and folder.role != "user":
        raise WarifuError(f"This user cannot write to {folder.path}.", remedy="Serve it as its owner.")
    if os.name == "posix" and folder.path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise WarifuError(f"Other users can look into {folder.path}.", remedy="Give it the mode 700.")
    return "Only its owner can open the folder."


def _stores(folder: Folder) -> str:
    stores = stores_in(folder.path)
    for store in stores:
        try:
            check_store(store, max_bytes=math.inf)
        except sqlite3.Error as error:
            raise WarifuError(f"{store} cannot be opened: {error}.", remedy="Check its permissions.") from None
    return f"Whole: {', '.join(store.name for store in stores)}" if stores else "None has been made yet."


def _broker(folder: Folder) -> str:
    settings = folder.settings
    if settings.broker == EMBEDDED:
        return "It needs none."
    open_rabbit_bus(settings, folder.keyring.cluster).sign_in()
    return f"It signs in, {'over' if settings.broker.startswith('amqps:') else 'without'} TLS."


def _redis(folder: Folder) -> str:
    if not folder.settings.redis:
        return "It has none."
    from ..brokers.redis_store import RedisStore

    with closing(RedisStore(folder.settings.redis, folder.keyring.cluster, folder.settings.authority)) as store:
        warnings = store.warnings()
    if warnings:
        raise WarifuError(" ".join(warnings))
    return "It answers, and persists."


_CHECKS: dict[str, Callable[[Folder], str]] = {
    "versions": _versions,
    "clock": _clock,
    "disk": _disk,
    "permissions": _permissions,
    "stores": _stores,
    "broker": _broker,
    "redis": _redis,
}
