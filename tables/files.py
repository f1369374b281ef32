"""Writes files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..schemas.errors import InputError


def check_writable(path: Path, *inputs: Path) -> None:
    """Refuse a path that cannot be written, or that is one of the inputs. Call it before a long job."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(
            f"{path} cannot be written.", remedy="Name a file in a folder that exists and that you may write to."
        )
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input, and would be lost.", remedy="Choose another name.")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft to write to, which takes the path's place only if the block ends well."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".warifu-") as scratch:
            draft = Path(scratch) / target.name
            draft.touch(0o600)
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
