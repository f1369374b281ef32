"""Holds the files that a user has chosen, in memory, until their form has succeeded."""

import io
import secrets
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Any

import flask

from ..schemas.errors import InputError

MAX_UPLOAD_BYTES = 256 << 20
"""For the files of one form together. The command takes larger ones."""
MAX_REQUEST_BYTES = MAX_UPLOAD_BYTES + (8 << 20)
_MAX_HELD_BYTES = 4 * MAX_UPLOAD_BYTES
_KEPT_SECONDS = 1800
_MAX_NAME_BYTES = 200


class MemoryRequest(flask.Request):
    """A request whose files stay in memory. Werkzeug would put a large one in a temporary file."""

    def _get_file_stream(self, *_: Any, **__: Any) -> IO[bytes]:
        return io.BytesIO()


@dataclass(frozen=True)
class _Upload:
    name: str
    content: bytes


def file_name(sent: str) -> str:
    """Return a name that stays inside a folder. Its ending is kept, as that says how the file is read."""
    name = "".join(filter(str.isprintable, PureWindowsPath(sent).name)).lstrip(".")
    return name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore") or "table"


class Uploads:
    """The held files, each under a random id."""

    def __init__(self) -> None:
        self._held: dict[str, _Upload] = {}
        self._lock = threading.Lock()

    def add(self, name: str, content: bytes) -> str:
        """Hold a file, and return its id. The oldest ones make room for it."""
        upload_id = secrets.token_hex(16)
        with self._lock:
            self._held[upload_id] = _Upload(file_name(name), content)
            while sum(len(each.content) for each in self._held.values()) > _MAX_HELD_BYTES:
                del self._held[next(iter(self._held))]
        timer = threading.Timer(_KEPT_SECONDS, self.drop, [[upload_id]])
        timer.daemon = True
        timer.start()
        return upload_id

    def name_of(self, upload_id: str) -> str | None:
        upload = self._held.get(upload_id)
        return upload.name if upload else None

    def drop(self, upload_ids: Iterable[str]) -> None:
        with self._lock:
            for upload_id in upload_ids:
                self._held.pop(upload_id, None)

    @contextmanager
    def as_file(self, upload_id: str, field: str) -> Iterator[Path]:
        """Yield a held file in a private folder, which is deleted as the block ends."""
        upload = self._held.get(upload_id)
        if upload is None:
            raise InputError("The console no longer holds that file.", field=field, remedy="Choose it again.")
        with tempfile.TemporaryDirectory(prefix="warifu-") as folder:
            path = Path(folder) / upload.name
            path.write_bytes(upload.content)
            yield path
