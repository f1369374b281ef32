"""The safetensors file that holds a model: its arrays, a JSON description, and a checksum of both."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..schemas.errors import InputError
from ..schemas.wire import pack
from ..schemas.wording import phrase
from .files import write_whole

FORMAT_VERSION = "2"
_WITHOUT_CHECKSUM = "1"
"""The older format, which is otherwise read alike."""


def damaged(path: str | os.PathLike[str]) -> InputError:
    """Return the error for a file that holds no usable model."""
    return InputError(
        f"{path} is not a warifu model, or it is damaged.", remedy=phrase("Name a file that {out} wrote.")
    )


def checksum(description: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of a description and of each array's name, type, shape and bytes."""
    digest = hashlib.sha256(pack(description))
    for name, array in sorted(arrays.items()):
        digest.update(pack((name, array.dtype.str, array.shape)))
        digest.update(array.tobytes())
    return digest.hexdigest()


def write_model_file(path: str | os.PathLike[str], description: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a model's file, whole or not at all."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {
        "format": "warifu",
        "format_version": FORMAT_VERSION,
        "model": description,
        "checksum": checksum(description, contiguous),
    }
    write_whole(Path(path), save(contiguous, metadata))


def read_model_file(path: str | os.PathLike[str]) -> tuple[str, dict[str, np.ndarray]]:
    """Return a model file's description and arrays, or refuse one that has changed since it was written."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}.")
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata["format"] != "warifu":
                raise damaged(path)
            version = metadata["format_version"]
            if version not in (FORMAT_VERSION, _WITHOUT_CHECKSUM):
                raise InputError(f"{path} has a newer format than this warifu reads.", remedy="Upgrade warifu.")
            description = metadata["model"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
    except (SafetensorError, KeyError, OSError, TypeError):
        raise damaged(path) from None
    has_checksum = version != _WITHOUT_CHECKSUM or "checksum" in metadata
    if has_checksum and metadata.get("checksum") != checksum(description, arrays):
        raise damaged(path)
    return description, arrays
