"""A model as named arrays: its bytes, the check of a gateway's update, and the merge."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

import numpy as np

from ...schemas.errors import BadMessageError, RangeError, WarifuError
from ...schemas.federation import DType, ModelLayout, Slot
from ...sharing.protocols.sums import VALUE_BITS, VALUE_LIMIT
from ...sharing.ring import WORD

Arrays = dict[str, np.ndarray]

_INTEGER_UNIT, _AVERAGED_UNIT = 2.0**16, 2.0**4
"""Counters and statistics grow larger than weights, and need fewer places."""


class BadUpdateError(WarifuError):
    """Its text names an array, and never quotes a value."""


def layout_of(arrays: Any, averaged: Collection[str] = ()) -> ModelLayout:
    if not isinstance(arrays, Mapping) or not arrays:
        raise BadUpdateError("A model must be a dict of named numpy arrays.")
    slots = []
    for name, array in arrays.items():
        if (
            not isinstance(name, str)
            or not isinstance(array, np.ndarray | np.generic)
            or array.dtype.name not in get_args(DType)
        ):
            raise BadUpdateError(
                f"{name!r:.80} must be named by a text, and be a numpy array of {', '.join(get_args(DType))}."
            )
        fields = {"name": name, "shape": array.shape, "dtype": array.dtype.name}
        slots.append(Slot(**fields, averaged=name in averaged and array.dtype.kind == "f"))
    return tuple(sorted(slots, key=lambda slot: slot.name))


def difference(expected: ModelLayout, found: ModelLayout) -> str | None:
    ours, theirs = ({slot.name: f"{slot.dtype}{list(slot.shape)}" for slot in each} for each in (expected, found))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return f"{name!r:.80} is {theirs.get(name, 'missing')}, and should be {ours.get(name, 'absent')}"
    return None


def checked(layout: ModelLayout, arrays: Any) -> Arrays:
    if problem := difference(layout, layout_of(arrays)):
        raise BadUpdateError(f"{problem}.")
    for slot in layout:
        if not np.isfinite(arrays[slot.name]).all():
            raise BadUpdateError(f"{slot.name!r:.80} holds NaN or infinity. Lower --learning-rate, and check the data.")
    return dict(arrays)


def _dtype(slot: Slot) -> np.dtype:
    return np.dtype(slot.dtype).newbyteorder("<")


def byte_size(layout: ModelLayout) -> int:
    return sum(slot.size * _dtype(slot).itemsize for slot in layout)


def to_bytes(layout: ModelLayout, arrays: Arrays) -> bytes:
    return b"".join(np.ascontiguousarray(arrays[slot.name], _dtype(slot)).reshape(-1).data for slot in layout)


def from_bytes(layout: ModelLayout, data: bytes) -> Arrays:
    """Read-only views."""
    if len(data) != byte_size(layout):
        raise BadMessageError("A model has another size than its job says.")
    arrays, start = {}, 0
    for slot in layout:
        arrays[slot.name] = np.frombuffer(data, _dtype(slot), slot.size, start).reshape(slot.shape)
        start += arrays[slot.name].nbytes
    return arrays


def copied(model: Arrays) -> Arrays:
    """For code that may change what it is given."""
    return {name: array.copy() for name, array in model.items()}


def _places(layout: ModelLayout) -> Iterator[tuple[Slot, slice, float]]:
    end = 0
    for slot in layout:
        unit = _AVERAGED_UNIT if slot.averaged else 1.0 if _dtype(slot).kind == "f" else _INTEGER_UNIT
        yield slot, slice(end, end := end + slot.size), unit


def update_values(layout: ModelLayout, base: Arrays, trained: Any) -> np.ndarray:
    """What a gateway contributes, as one vector. It is refused, never clipped."""
    trained, values = checked(layout, trained), np.empty(sum(slot.size for slot in layout))
    for slot, place, unit in _places(layout):
        new, old, part = np.ravel(trained[slot.name]), base[slot.name].ravel(), values[place]
        exact = np.float64 if new.dtype.kind == "f" else np.int64
        np.subtract(new, 0 if slot.averaged else old, part, dtype=exact)
        if unit != 1:
            part /= unit
        if not -VALUE_LIMIT <= part.min(initial=0) <= part.max(initial=0) <= VALUE_LIMIT:
            verb = "is" if slot.averaged else "moved"
            raise BadUpdateError(
                f"{slot.name!r:.80} {verb} beyond ±{VALUE_LIMIT * unit:,.0f}. "
                "Lower --learning-rate, and scale the data."
            )
    return values


def update_words(values: np.ndarray) -> np.ndarray:
    scaled = values * 2.0**VALUE_BITS
    return np.rint(scaled, scaled).astype(np.int64).view(WORD)


def merged(layout: ModelLayout, model: Arrays, total: np.ndarray, weight: float) -> Arrays:
    """`total` is the weighted sum of `update_values`, and `weight` the sum of the weights."""
    return {
        slot.name: _moved(
            slot, None if slot.averaged else model[slot.name], total[place] * (unit / weight if slot.averaged else unit)
        )
        for slot, place, unit in _places(layout)
    }


def blended(layout: ModelLayout, model: Arrays, own: Arrays, share: float) -> Arrays:
    """CO-OP's merge."""
    return {
        slot.name: _moved(
            slot, model[slot.name], share * np.subtract(own[slot.name], model[slot.name], dtype=np.float64)
        )
        for slot in layout
    }


def _moved(slot: Slot, start: np.ndarray | None, change: np.ndarray) -> np.ndarray:
    dtype, change = _dtype(slot), np.reshape(change, slot.shape)
    with np.errstate(over="ignore"):
        exact = np.asarray(
            (change if dtype.kind == "f" else np.rint(change).astype(np.int64)) + (0 if start is None else start)
        )
        result = exact.astype(dtype)
    if not (np.isfinite(result).all() if dtype.kind == "f" else (result == exact).all()):
        raise RangeError(
            f"A merge took {slot.name!r:.80} out of the range of {slot.dtype}. Use a wider type, or --strategy fedavg."
        )
    return result
