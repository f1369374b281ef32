"""The contents of users' files. Each part rests in a file of its own on the coordinator's disk, under AES-256-GCM."""

import os
import shutil
import threading
import time
from pathlib import Path
from typing import NamedTuple

from ...party.database import Database
from ...party.folders import Folder
from ...schemas.catalogue import PART_BYTES, count_parts
from ...schemas.cluster import COORDINATOR
from ...schemas.errors import InputError, WarifuError
from ...tables.files import write_whole
from . import retention

MAX_UPLOADS_PER_USER = 200
_TOUCH_SECONDS = 60
"""An upload's time of activity is refreshed only this often, which saves a write for each part."""


class _Upload(NamedTuple):
    size: int
    active_at: float


class FileStore:
    """Owns the table `files` and the folder `repository`. A file's `open_since` is set while it is being uploaded."""

    def __init__(self, database: Database, folder: Folder) -> None:
        self._database = database
        self._keyring = folder.keyring
        self._root = folder.path / "repository"
        self._deleting = threading.Lock()

    def begin_upload(self, owner: str, file_id: str, size: int) -> None:
        """Open an upload, or refuse it if the owner has too many or the disk has no room."""
        with self._database.transaction():
            uploads = self._database.column("SELECT id FROM files WHERE owner = ? AND open_since", owner)
            if len(uploads) >= MAX_UPLOADS_PER_USER and file_id not in uploads:
                raise InputError(f"{owner} has {len(uploads)} unfinished uploads. Each lapses after an hour.")
            self._database.insert("files", "IGNORE", id=file_id, owner=owner, size=size, open_since=time.time())
            self._open_upload(owner, file_id)  # the id may be that of another file
            (self._root / file_id).mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._root).free < size:
            self.drop_upload(owner, file_id)
            raise WarifuError("The coordinator's disk has no room for this file.", remedy="Ask its operator.")

    def write_part(self, owner: str, file_id: str, index: int, data: bytes) -> None:
        """Seal and store one part of an open upload."""
        upload = self._open_upload(owner, file_id)
        expected_bytes = min(PART_BYTES, upload.size - index * PART_BYTES)
        if index >= count_parts(upload.size) or len(data) != expected_bytes:
            raise InputError("A part of the file has the wrong length.")
        if time.time() - upload.active_at > _TOUCH_SECONDS:
            self._database.query("UPDATE files SET open_since = ? WHERE id = ? AND open_since", time.time(), file_id)
        sealed = self._keyring.seal(COORDINATOR, ("file", file_id, index), data)
        try:
            write_whole(self._root / file_id / str(index), sealed)
        except InputError as error:
            reason = str(error).rpartition(": ")[2]  # without the path, which is no business of the user's
            raise WarifuError(f"The coordinator could not store the file: {reason}") from None

    def finish_upload(self, owner: str, file_id: str, checksum: bytes) -> int:
        """Close an upload whose parts have all arrived, and return the file's size."""
        size = self._open_upload(owner, file_id).size
        folder = self._root / file_id
        arrived = sum(path.name.isdigit() for path in folder.iterdir())
        if arrived != count_parts(size):
            raise InputError("Part of the file has not arrived.", remedy="Add it again.")
        _sync_folder(folder)
        _sync_folder(self._root)
        self._database.query("UPDATE files SET open_since = NULL, checksum = ? WHERE id = ?", checksum, file_id)
        return size

    def drop_upload(self, owner: str, file_id: str) -> None:
        """Close an upload that will not become an item, and delete its parts."""
        self._database.query("UPDATE files SET open_since = NULL WHERE id = ? AND owner = ?", file_id, owner)
        self.delete_unused()

    def _open_upload(self, owner: str, file_id: str) -> _Upload:
        """Return an upload, or refuse unless it is open and the owner's."""
        statement = "SELECT size, open_since FROM files WHERE id = ? AND owner = ? AND open_since"
        row = self._database.first(statement, file_id, owner)
        if row is None:
            raise InputError(f"{owner} has no such upload under way.", remedy="Add the file again.")
        return _Upload(row["size"], row["open_since"])

    def read_part(self, file_id: str, index: int) -> bytes:
        """Return one part of a file, unsealed."""
        try:
            sealed = (self._root / file_id / str(index)).read_bytes()
        except FileNotFoundError:
            raise WarifuError("The coordinator lacks a part of this file. It was deleted, or is damaged.") from None
        return self._keyring.unseal(COORDINATOR, ("file", file_id, index), sealed)

    def delete_unused(self) -> None:
        """Delete the files that no item, no offer of a copy and no upload needs."""
        unused = (
            "WHERE coalesce(open_since, 0) < ? "
            "AND NOT EXISTS (SELECT 1 FROM items WHERE content = files.id AND NOT secret) "
            "AND NOT EXISTS (SELECT 1 FROM inbox WHERE about = files.id AND kind = 'copy')"
        )
        with self._deleting:
            abandoned_at = time.time() - retention.UPLOAD_SECONDS
            with self._database.transaction():
                self._database.query(f"UPDATE files SET open_since = NULL {unused}", abandoned_at)
                file_ids = self._database.column(f"SELECT id FROM files {unused}", abandoned_at)
            for file_id in file_ids:
                folder = self._root / file_id
                shutil.rmtree(folder, ignore_errors=True)
                if not folder.exists():
                    self._database.query("DELETE FROM files WHERE id = ?", file_id)


def _sync_folder(folder: Path) -> None:
    """Flush a folder's entries to the disk, or a power cut could lose the names of its files."""
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
