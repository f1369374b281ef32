"""The contents of repository files. Each part rests in a file of its own, under AES-256-GCM."""

import os
import shutil
import threading
import time

from ...party.database import Database, Row
from ...party.folders import Folder
from ...schemas.catalogue import PART_BYTES, BeginFile, DropFile, PutPart, parts_of
from ...schemas.cluster import COORDINATOR
from ...schemas.errors import InputError, WarifuError
from ...tables.files import write_whole
from ..handlers.routing import Visit, answers

UPLOAD_SECONDS = 3600
"""An upload that is silent for this long was left."""
MAX_UPLOADS_PER_USER = 200


class Repository:
    def __init__(self, database: Database, folder: Folder) -> None:
        self._database, self._keyring, self._root = database, folder.keyring, folder.path / "repository"
        self._collecting = threading.Lock()

    @answers("add")
    def begin(self, visit: Visit, message: BeginFile) -> None:
        with self._database.transaction():
            uploads = self._database.column("SELECT id FROM files WHERE owner = ? AND open_since", visit.name)
            if len(uploads) >= MAX_UPLOADS_PER_USER and message.id not in uploads:
                raise InputError(f"{visit.name} has {len(uploads)} unfinished uploads. Each lapses after an hour.")
            self._database.insert(
                "files", "IGNORE", id=message.id, owner=visit.name, size=message.size, open_since=time.time()
            )
            self._upload(visit.name, message.id)
            (self._root / message.id).mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._root).free < message.size:
            self.drop(visit, DropFile(id=message.id))
            raise WarifuError("The coordinator's disk has no room for this file. Ask its operator.")

    @answers("add")
    def put(self, visit: Visit, message: PutPart) -> None:
        upload, index = self._upload(visit.name, message.id), message.index
        if index >= parts_of(upload["size"]) or len(message.data) != min(
            PART_BYTES, upload["size"] - index * PART_BYTES
        ):
            raise InputError("A part of the file has the wrong length.")
        if time.time() - upload["open_since"] > UPLOAD_SECONDS / 60:
            self._database.query("UPDATE files SET open_since = ? WHERE id = ? AND open_since", time.time(), message.id)
        sealed = self._keyring.seal(COORDINATOR, ("file", message.id, index), message.data)
        try:
            write_whole(self._root / message.id / str(index), sealed)
        except InputError as error:
            raise WarifuError(f"The coordinator could not store the file: {str(error).rpartition(': ')[2]}") from None

    @answers("add")
    def drop(self, visit: Visit, message: DropFile) -> None:
        self._database.query("UPDATE files SET open_since = NULL WHERE id = ? AND owner = ?", message.id, visit.name)
        self.collect()

    def _upload(self, owner: str, file: str) -> Row:
        if not (
            row := self._database.first("SELECT * FROM files WHERE id = ? AND owner = ? AND open_since", file, owner)
        ):
            raise InputError(f"{owner} has no such upload under way. Add the file again.")
        return row

    def finish(self, owner: str, file: str, checksum: bytes) -> int:
        """Returns its size."""
        size, folder = self._upload(owner, file)["size"], self._root / file
        if sum(path.name.isdigit() for path in folder.iterdir()) != parts_of(size):
            raise InputError("Part of the file has not arrived. Add it again.")
        for each in (folder, self._root):  # or a power cut could lose the parts' names
            descriptor = os.open(each, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self._database.query("UPDATE files SET open_since = NULL, checksum = ? WHERE id = ?", checksum, file)
        return size

    def part(self, file: str, index: int) -> bytes:
        try:
            sealed = (self._root / file / str(index)).read_bytes()
        except FileNotFoundError:
            raise WarifuError("The coordinator lacks a part of this file. It was deleted, or is damaged.") from None
        return self._keyring.unseal(COORDINATOR, ("file", file, index), sealed)

    def collect(self) -> None:
        """Delete the files that no item, no offer of a copy and no upload needs."""
        with self._collecting:
            unused = self._database.column(
                "UPDATE files SET open_since = NULL WHERE coalesce(open_since, 0) < ? "
                "AND NOT EXISTS (SELECT 1 FROM items WHERE content = files.id AND NOT secret) "
                "AND NOT EXISTS (SELECT 1 FROM inbox WHERE about = files.id AND kind = 'copy') RETURNING id",
                time.time() - UPLOAD_SECONDS,
            )
            for file in unused:
                shutil.rmtree(self._root / file, ignore_errors=True)
                if not (self._root / file).exists():
                    self._database.query("DELETE FROM files WHERE id = ?", file)
