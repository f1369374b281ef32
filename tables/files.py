"""Writes files whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..schemas.errors import InputError


def check_writable(path: Path, *inputs: Path) -> None:
    """Refuse a path that cannot be written, or that is one of the inputs. Call it before a long job."""
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        # Permissions alone do not tell: a name may be too long, or a file system may take no new files.
        if not _is_device(path):
            with _draft_beside(path.resolve()):
                pass
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}.",
            remedy="Name a file in a folder that exists and that you may write to.",
        ) from None
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input, and would be lost.", remedy="Choose another name.")


def check_outputs(outputs: Iterable[Path | None], *inputs: Path) -> None:
    """Refuse any output that `check_writable` would, and two outputs that are one file. None stands for no output."""
    seen = set()
    for path in filter(None, outputs):
        check_writable(path, *inputs)
        if path.resolve() in seen and not _is_device(path):
            raise InputError(f"{path} is named for two outputs, and one would be lost.", remedy="Choose another name.")
        seen.add(path.resolve())


def _is_device(path: Path) -> bool:
    """Return whether a path is a device or a pipe, which can be written but not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    """Yield an empty, private file of the target's name, on the same file system."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".warifu-") as scratch:
        draft = Path(scratch) / target.name
        draft.touch(0o600)
        yield draft


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft to write to, which takes the path's place only if the block ends well."""
    try:
        if _is_device(path):
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        with _draft_beside(target) as draft:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file's content in one step."""
    with whole_file(path) as file:
        file.write(content)
