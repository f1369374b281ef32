"""Shows owners how a job rescales their columns, so that a submitter cannot do that unseen.

The rescaling travels in shares. The signed job holds each share's digest, which each worker checks against its own
share. An owner gets all the shares, and checks them against the same digests.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...learning.programs.inputs import rescaling_purpose
from ...learning.training.stacking import next_columns
from ...party import contexts
from ...party.keys import Context, Keyring, digest
from ...schemas.errors import BadMessageError
from ...schemas.jobs import JobRecord, TableUse
from ...schemas.wire import pack, unpack
from ...sharing.ring import SEED_BYTES, decode, expand, split
from ...tables.pooling.cards import Card, CardColumn

_MAX_USUAL_SHIFT = 8.0
_MAX_USUAL_STRETCH = 16.0


def with_rescaling(use: TableUse, keyring: Keyring, job_id: str, moves: np.ndarray, owners: Iterable[str]) -> TableUse:
    """Return a table's use with its rescaling attached, for the workers and for these owners."""
    shares = dict(zip(keyring.workers, split(moves, len(keyring.workers)), strict=True))
    # Without the salts, workers who hold all other shares could test guesses against the last one's digest.
    salts = {worker: os.urandom(SEED_BYTES) for worker in shares}

    def to_workers(parts: dict[str, bytes], context: Context) -> dict[str, bytes]:
        return {worker: keyring.seal(worker, context, part) for worker, part in parts.items()}

    shown = contexts.rescaling_shown(job_id, use.table)
    return use.replace(
        rescaling=to_workers(shares, contexts.attached(job_id, rescaling_purpose(use.table))),
        rescaling_salts=to_workers(salts, contexts.rescaling_salt(job_id, use.table)),
        rescaling_digests=_digests(shares, salts),
        rescaling_shown={owner: keyring.seal(owner, shown, pack((shares, salts))) for owner in owners},
    )


def _digests(shares: dict[str, bytes], salts: dict[str, bytes]) -> dict[str, bytes]:
    return {worker: digest(pack((share, salts[worker]))) for worker, share in shares.items()}


class Shown(NamedTuple):
    """A table's secret, as the workers have it."""

    moves: np.ndarray
    """The rescaling."""
    factors: np.ndarray
    """The constants of the job's recipes."""


def shown_rescaling(use: TableUse, keyring: Keyring, job: JobRecord) -> Shown:
    """Return what the workers will apply to another owner's or one's own table, or refuse the job."""
    context = contexts.rescaling_shown(job.id, use.table)
    with suppress(BadMessageError, ValueError, KeyError):
        shown = keyring.unseal(job.submitter, context, use.rescaling_shown[keyring.name])
        shares, salts = unpack(tuple[dict[str, bytes], dict[str, bytes]], shown)
        if _digests(shares, salts) == use.rescaling_digests:
            words = [expand(shares[worker], (use.secret_count,)) for worker in keyring.workers]
            moves, factors = np.split(decode(np.sum(words, axis=0)), [3 * len(use.columns)])
            return Shown(moves.reshape(3, -1), factors)
    raise BadMessageError(f"Job {job.id} hides how it rescales {use.path}.", remedy="Reject it.")


def constant_columns(moves: np.ndarray) -> int:
    """Return how many of a table's columns a rescaling all but erases."""
    factors, shifts, _ = moves
    return int(((np.abs(factors) < 1 / _MAX_USUAL_STRETCH) | (np.abs(shifts) > _MAX_USUAL_SHIFT)).sum())


class ColumnsRead(NamedTuple):
    """What a job's columns are, by the card of the table that they come from. Each list has a name once."""

    inputs: list[str]
    targets: list[str]
    unusual: list[str]
    """The columns that are changed otherwise than pooling changes them."""
    unchecked: list[str]
    """The columns of categories that the job's `levels` do not declare."""


def read_columns(
    card: Card, use: TableUse, moves: np.ndarray, target_count: int, levels: tuple[tuple[int, int], ...] | None
) -> ColumnsRead:
    """Work out which of an owner's columns a job reads, and how."""
    entry_at = {place: entry for entry in card.columns for place in entry.places}
    names = np.array(
        [entry_at[place].name if place in entry_at else "the rows' weights" for place in use.columns], object
    )
    is_input = np.arange(len(names)) < len(names) - target_count
    factors, _, of_next = moves
    following = next_columns(len(names), target_count)
    # A column is read through its own factor, or as some column's next one.
    is_read = factors != 0
    is_read[following[of_next != 0]] = True
    follows = [use.columns[number] for number in following]
    is_unusual = [
        place not in entry_at or not _is_usual(entry_at[place], place, follows[number], *moves[:, number])
        for number, place in enumerate(use.columns)
    ]
    erased_targets = [name for name in names[~is_input] if name not in names[~is_input & is_read]]

    span_at = {number: span for span in levels or () for number in range(*span)}
    spans = defaultdict(set)
    for number in np.flatnonzero(is_input & is_read & (levels is not None)):
        if _is_category(entry_at.get(use.columns[number]), use.columns[number]):
            spans[names[number]].add(span_at.get(int(number)))
    return ColumnsRead(
        inputs=_once(names[is_input & is_read]),
        targets=_once(names[~is_input]),
        unusual=_once([*names[is_unusual], *erased_targets]),
        unchecked=[name for name, found in spans.items() if len(found) > 1 or None in found],
    )


def _once(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _is_category(entry: CardColumn | None, place: int) -> bool:
    return entry is not None and entry.categories is not None and place >= entry.categories.place


def _is_usual(entry: CardColumn, place: int, follows: int, factor: float, shift: float, of_next: float) -> bool:
    """Return whether a stored column is treated as pooling treats it."""
    if factor == 0:  # it stands in for a feature that the table lacks
        return shift in (0, 1) and of_next == 0
    numbers = entry.numbers
    if not numbers or place != numbers.place:
        return (factor, shift, of_next) == (1, 0, 0)
    takes_shift_off_gaps = numbers.scaling.flags_missing and follows == place + 1 and of_next == -shift
    stretch = factor * numbers.typical or 1.0
    return (
        1 / _MAX_USUAL_STRETCH <= stretch <= _MAX_USUAL_STRETCH
        and factor > 0
        and abs(shift) <= _MAX_USUAL_SHIFT
        and (of_next == 0 or takes_shift_off_gaps)
    )
