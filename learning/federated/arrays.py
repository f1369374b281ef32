"""A federated model as named arrays: its layout and bytes, the check of a gateway's update, and the merge."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, cast, get_args

import numpy as np

from ...schemas.errors import BadMessageError, RangeError, WarifuError
from ...schemas.federation import DType, ModelLayout, Slot
from ...schemas.wording import option, phrase
from ...sharing.protocols.sums import VALUE_BITS, VALUE_LIMIT
from ...sharing.ring import WORD

Arrays = dict[str, np.ndarray]

_DTYPES: tuple[str, ...] = get_args(DType)
# Counters and statistics grow larger than weights and need fewer places, so they are summed in larger units.
_INTEGER_UNIT = 2.0**16
_AVERAGED_UNIT = 2.0**4


class BadUpdateError(WarifuError):
    """A trainer returned something unusable. Others see the text, so it may name an array but never quotes a value."""


# Layouts.


def layout_of(arrays: object, averaged: Collection[str] = ()) -> ModelLayout:
    """Return the names, shapes and types of a trainer's arrays, sorted by name. Refuse what is not a model."""
    if not isinstance(arrays, Mapping) or not arrays:
        raise BadUpdateError("A model must be a dict of named numpy arrays.")
    slots = []
    for name, array in arrays.items():
        is_usable = isinstance(array, np.ndarray | np.generic) and array.dtype.name in _DTYPES
        if not isinstance(name, str) or not is_usable:
            raise BadUpdateError(f"{name!r:.80} must be named by a text, and be a numpy array of {', '.join(_DTYPES)}.")
        is_averaged = name in averaged and array.dtype.kind == "f"
        slots.append(Slot(name=name, shape=array.shape, dtype=cast(DType, array.dtype.name), averaged=is_averaged))
    return tuple(sorted(slots, key=lambda slot: slot.name))


def difference(expected: ModelLayout, found: ModelLayout) -> str | None:
    """Describe the first array whose shape or type differs between two layouts, or return None."""
    expected_types = _types_by_name(expected)
    found_types = _types_by_name(found)
    for name in expected_types | found_types:
        if expected_types.get(name) != found_types.get(name):
            actual = found_types.get(name, "missing")
            return f"{name!r:.80} is {actual}, and should be {expected_types.get(name, 'absent')}"
    return None


def _types_by_name(layout: ModelLayout) -> dict[str, str]:
    return {slot.name: f"{slot.dtype}{list(slot.shape)}" for slot in layout}


def validated(layout: ModelLayout, arrays: Arrays) -> Arrays:
    """Return what a trainer gave, or refuse it unless it has this layout and is finite."""
    if problem := difference(layout, layout_of(arrays)):
        raise BadUpdateError(f"{problem}.")
    for slot in layout:
        if not np.isfinite(arrays[slot.name]).all():
            raise BadUpdateError(
                f"{slot.name!r:.80} holds NaN or infinity.",
                field="learning_rate",
                remedy=phrase("Lower {learning_rate}, and check the data."),
            )
    return dict(arrays)


def copied(model: Arrays) -> Arrays:
    """Return a writable copy, for code that may change what it is given."""
    return {name: array.copy() for name, array in model.items()}


# Bytes.


def _dtype(slot: Slot) -> np.dtype:
    return np.dtype(slot.dtype).newbyteorder("<")


def byte_size(layout: ModelLayout) -> int:
    """Return the length of a model's bytes."""
    return sum(slot.size * _dtype(slot).itemsize for slot in layout)


def to_bytes(layout: ModelLayout, arrays: Arrays) -> bytes:
    """Return a model's arrays one after the other, little-endian."""
    return b"".join(np.ascontiguousarray(arrays[slot.name], _dtype(slot)).reshape(-1).data for slot in layout)


def from_bytes(layout: ModelLayout, data: bytes) -> Arrays:
    """Return a model's arrays as read-only views of its bytes."""
    if len(data) != byte_size(layout):
        raise BadMessageError("A model has another size than its job says.")
    arrays = {}
    offset = 0
    for slot in layout:
        array = np.frombuffer(data, _dtype(slot), slot.size, offset)
        arrays[slot.name] = array.reshape(slot.shape)
        offset += array.nbytes
    return arrays


# Updates and merges.


class _Segment(NamedTuple):
    """Where one array lies in an update's vector, and what a value of 1 there stands for."""

    slot: Slot
    span: slice
    unit: float


def _segments(layout: ModelLayout) -> Iterator[_Segment]:
    start = 0
    for slot in layout:
        yield _Segment(slot, slice(start, start + slot.size), _unit(slot))
        start += slot.size


def _unit(slot: Slot) -> float:
    if slot.averaged:
        return _AVERAGED_UNIT
    return 1.0 if _dtype(slot).kind == "f" else _INTEGER_UNIT


def update_values(layout: ModelLayout, base: Arrays, trained: Arrays) -> np.ndarray:
    """Return a gateway's update as one vector: each array's change from `base`, or an averaged array's new value.

    An update that is too large to sum is refused, never clipped.
    """
    trained = validated(layout, trained)
    values = np.empty(sum(slot.size for slot in layout))
    for slot, span, unit in _segments(layout):
        new = np.ravel(trained[slot.name])
        old = 0 if slot.averaged else base[slot.name].ravel()
        wide_type = np.float64 if new.dtype.kind == "f" else np.int64
        part = values[span]
        np.subtract(new, old, out=part, dtype=wide_type)
        if unit != 1:
            part /= unit
        if not -VALUE_LIMIT <= part.min(initial=0) <= part.max(initial=0) <= VALUE_LIMIT:
            verb = "is" if slot.averaged else "moved"
            raise BadUpdateError(
                f"{slot.name!r:.80} {verb} beyond ±{VALUE_LIMIT * unit:,.0f}.",
                field="learning_rate",
                remedy=phrase("Lower {learning_rate}, and scale the data."),
            )
    return values


def update_words(values: np.ndarray) -> np.ndarray:
    """Return an update in fixed point, as ring words."""
    scaled = values * 2.0**VALUE_BITS
    return np.rint(scaled, out=scaled).astype(np.int64).view(WORD)


def merged(layout: ModelLayout, model: Arrays, total: np.ndarray, weight: float) -> Arrays:
    """Return the next model. `total` is the weighted sum of `update_values`, and `weight` the sum of the weights."""
    result = {}
    for slot, span, unit in _segments(layout):
        if slot.averaged:
            result[slot.name] = _moved(slot, 0, total[span] * (unit / weight))
        else:
            result[slot.name] = _moved(slot, model[slot.name], total[span] * unit)
    return result


def blended(layout: ModelLayout, model: Arrays, own: Arrays, fraction: float) -> Arrays:
    """Return the model moved a fraction of the way to one gateway's own, which is CO-OP's merge."""
    result = {}
    for slot in layout:
        gap = np.subtract(own[slot.name], model[slot.name], dtype=np.float64)
        result[slot.name] = _moved(slot, model[slot.name], fraction * gap)
    return result


def _moved(slot: Slot, start: np.ndarray | int, change: np.ndarray) -> np.ndarray:
    """Return `start + change` in the slot's type, or fail if that type cannot hold it."""
    dtype = _dtype(slot)
    is_float = dtype.kind == "f"
    change = np.reshape(change, slot.shape)
    with np.errstate(over="ignore"):
        if not is_float:
            change = np.rint(change).astype(np.int64)
        exact = np.asarray(change + start)
        result = exact.astype(dtype)
    fits = np.isfinite(result) if is_float else result == exact
    if not fits.all():
        raise RangeError(
            f"A merge took {slot.name!r:.80} out of the range of {slot.dtype}.",
            field="strategy",
            remedy=phrase("Use a wider type, or {}.", option("strategy", "fedavg")),
        )
    return result
