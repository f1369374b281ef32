"""Copies a party's folder, also while it runs. The copy is a folder that `warifu serve` takes."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from ..party.folders import HEARTBEAT, read_folder
from ..schemas.errors import InputError, WarifuError

_DRAFT_PREFIX = ".warifu-"


def back_up(path: Path, out: Path) -> None:
    """Copy a party's folder to a new one, which appears whole or not at all. No store is migrated."""
    read_folder(path)
    if out.exists() or out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{out} exists, or lies inside {path}.", remedy="Choose a new folder.")
    with tempfile.TemporaryDirectory(dir=out.resolve().parent, prefix=_DRAFT_PREFIX) as scratch:
        draft = Path(scratch) / "copy"
        draft.mkdir(0o700)
        # The databases come first, so that every file that they name is whole by then.
        for database in path.glob("*.sqlite"):
            _copy_database(database, draft / database.name)
        _copy_other_files(path, draft)
        draft.rename(out)


def _copy_database(source: Path, target: Path) -> None:
    """Copy a consistent state of a database that may be in use."""
    try:
        with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
    except sqlite3.Error as error:
        raise WarifuError(f"{source} could not be copied: {error}.") from None


def _copy_other_files(path: Path, draft: Path) -> None:
    """Copy all but the databases, half-written files, and the marks of a running party."""
    skipped_below = shutil.ignore_patterns(f"{_DRAFT_PREFIX}*")
    skipped_at_top = shutil.ignore_patterns(f"{_DRAFT_PREFIX}*", "*.sqlite*", "lock*", HEARTBEAT)

    def skipped(directory: str, names: list[str]) -> set[str]:
        patterns = skipped_at_top if Path(directory) == path else skipped_below
        return patterns(directory, names)

    shutil.copytree(path, draft, ignore=skipped, copy_function=_copy_if_there, dirs_exist_ok=True)


def _copy_if_there(source: str, target: str) -> None:
    with suppress(FileNotFoundError):  # it was deleted a moment ago
        shutil.copy2(source, target)
