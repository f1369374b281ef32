"""Copies a party's folder, also while it runs. The copy is a folder that `warifu serve` takes."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from ..party.folders import HEARTBEAT, read_folder
from ..schemas.errors import InputError, WarifuError


def back_up(path: Path, out: Path) -> None:
    read_folder(path)
    if out.exists() or out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{out} exists, or lies inside {path}. Choose a new folder.")
    with tempfile.TemporaryDirectory(dir=out.resolve().parent, prefix=".warifu-") as scratch:
        (draft := Path(scratch) / "copy").mkdir(0o700)
        # The records come first, so that every file that they name is whole by then.
        for database in path.glob("*.sqlite"):
            try:
                with (
                    closing(sqlite3.connect(database)) as source,
                    closing(sqlite3.connect(draft / database.name)) as copy,
                ):
                    source.backup(copy)
            except sqlite3.Error as error:
                raise WarifuError(f"{database} could not be copied: {error}.") from None
        skipped = shutil.ignore_patterns("*.sqlite*", "lock*", HEARTBEAT, ".warifu-*")
        shutil.copytree(path, draft, ignore=skipped, copy_function=_copy_if_there, dirs_exist_ok=True)
        draft.rename(out)


def _copy_if_there(source: str, target: str) -> None:
    with suppress(FileNotFoundError):  # it was deleted a moment ago
        shutil.copy2(source, target)
