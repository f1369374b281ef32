"""Shows owners how a job rescales their columns, so that a submitter cannot do that unseen.

The rescaling travels in shares. The signed job holds each share's digest, which each worker checks against its own
share. An owner gets all the shares, and checks them against the same digests.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...learning.programs.inputs import rescaling_purpose
from ...party import contexts
from ...party.keys import Keyring, digest
from ...schemas.errors import BadMessageError
from ...schemas.jobs import JobRecord, TableUse
from ...schemas.wire import pack, unpack
from ...sharing.ring import decode, expand, split
from ...tables.pooling.cards import Card, CardColumn

_MAX_USUAL_SHIFT = 8.0
_MAX_USUAL_STRETCH = 16.0


def with_rescaling(use: TableUse, keyring: Keyring, job_id: str, moves: np.ndarray, owners: Iterable[str]) -> TableUse:
    """Return a table's use with its rescaling attached, for the workers and for these owners."""
    shares = dict(zip(keyring.workers, split(moves, len(keyring.workers)), strict=True))
    context = contexts.attached(job_id, rescaling_purpose(use.table))
    shown = contexts.rescaling_shown(job_id, use.table)
    return use.replace(
        rescaling={worker: keyring.seal(worker, context, share) for worker, share in shares.items()},
        rescaling_digests={worker: digest(share) for worker, share in shares.items()},
        rescaling_shown={owner: keyring.seal(owner, shown, pack(shares)) for owner in owners},
    )


def shown_rescaling(use: TableUse, keyring: Keyring, job: JobRecord) -> np.ndarray:
    """Return the rescaling that the workers will apply to another owner's or one's own table, or refuse the job."""
    sealed = use.rescaling_shown.get(keyring.name, b"")
    try:
        shares = unpack(
            dict[str, bytes], keyring.unseal(job.submitter, contexts.rescaling_shown(job.id, use.table), sealed)
        )
        if {worker: digest(shares.get(worker, b"")) for worker in keyring.workers} == use.rescaling_digests:
            return decode(np.sum([expand(shares[worker], (3, len(use.columns))) for worker in keyring.workers], axis=0))
    except (BadMessageError, ValueError):
        pass
    raise BadMessageError(f"Job {job.id} hides how it rescales {use.path}.", remedy="Reject it.")


def constant_columns(moves: np.ndarray) -> int:
    """Return how many of a table's columns a rescaling all but erases."""
    factors, shifts, _ = moves
    return int(((np.abs(factors) < 1 / _MAX_USUAL_STRETCH) | (np.abs(shifts) > _MAX_USUAL_SHIFT)).sum())


class Reading(NamedTuple):
    """What a job's columns are, by the card of the table that they come from. Each list has a name once."""

    inputs: list[str]
    targets: list[str]
    unusual: list[str]
    """The columns that are changed otherwise than pooling changes them."""
    unchecked: list[str]
    """The columns of categories that the job's `levels` do not declare."""


def read_columns(
    card: Card, use: TableUse, moves: np.ndarray, target_count: int, levels: tuple[tuple[int, int], ...] | None
) -> Reading:
    """Work out which of an owner's columns a job reads, and how."""
    entry_at = {place: entry for entry in card.columns for place in entry.places}
    first_target = len(use.columns) - target_count
    inputs, targets, unusual, unchecked = {}, {}, {}, {}
    spans: dict[str, set[tuple[int, int] | None]] = {}
    span_at = {number: span for span in levels or () for number in range(*span)}
    for number, place in enumerate(use.columns):
        entry = entry_at.get(place)
        name = entry.name if entry else "the rows' weights"
        (inputs if number < first_target else targets)[name] = True
        follows = use.columns[number + 1] if number + 1 < first_target else None
        if not (entry and _is_usual(entry, place, follows, *moves[:, number])):
            unusual[name] = True
        if entry and number < first_target and moves[0, number] and _is_category(entry, place):
            spans.setdefault(name, set()).add(span_at.get(number))
    if levels is not None:
        unchecked = {name: True for name, found in spans.items() if len(found) > 1 or None in found}
    used = {
        entry_at[place].name
        for place, factor in zip(use.columns, moves[0], strict=True)
        if factor and place in entry_at
    }
    unusual |= {name: True for name in targets if name not in used}
    return Reading(
        [name for name in inputs if name in used or name in unusual], list(targets), list(unusual), list(unchecked)
    )


def _is_category(entry: CardColumn, place: int) -> bool:
    return entry.categories is not None and place >= entry.categories.place


def _is_usual(entry: CardColumn, place: int, follows: int | None, factor: float, shift: float, of_next: float) -> bool:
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
