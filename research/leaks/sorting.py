"""Tries to rebuild a column of times from what a group of workers sees while they are sorted.

A sort opens the order of the shuffled rows, and moving a table opens their shuffled places. The group takes back those
turns of the shuffle that it knows. It also takes the masks that it knows off the table that it is handed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...client import Client
from ...learning.statistics.results import Result
from ...schemas.cluster import COORDINATOR
from ...sharing.protocols.sample_sort import sorted_rows
from ...sharing.ring import Stream, decode
from ...sharing.runtime.observer import CircuitBegan, RoundOpened, TurnTaken
from ...sharing.runtime.shuffling import inverse
from .recording import Recording, record

ROWS = 400
_TIME_COLUMN = 1
"""Of the table that is shuffled for the sort. The group comes before it."""


class SortView(NamedTuple):
    """What a group makes of a sort."""

    guesses: dict[str, np.ndarray]
    """By each method, a number for each row that should rise with its time."""
    masked: bytes
    """The tables that it is handed, which should look uniform."""


def made_up_times() -> np.ndarray:
    """Return times of which most are tied."""
    return np.random.default_rng(0).integers(1, 30, ROWS).astype(float)


def record_sort(times: np.ndarray, masks: type[Stream], shuffles: type[Stream]) -> Recording:
    """Record a job that begins by sorting these times. Either stream may be a broken one."""

    def run(client: Client) -> Result:
        return client.survival({"time": times, "event": np.arange(len(times)) % 2}, "time", "event").result()

    return record(run, stream=masks, shuffle_stream=shuffles)


def view_of(recording: Recording, group: Sequence[str]) -> SortView:
    """Return what a group with at least one worker makes of the job's first sort, and of the first move after it."""
    places = decode(next(_opened_bare(recording, group[-1], "places")))
    # A sort takes two shuffles' turns: one forwards, and one back.
    guesses = {
        "opened comparisons": opened_ranks(recording, group, ROWS),
        "opened places": _unshuffled(recording, group, places, 2 * len(recording.workers)),
    }
    handed = handed_tables(recording, group)
    if recording.workers[0] in group:
        guesses["the table handed over"] = decode(handed[0][:, _TIME_COLUMN].copy())
    return SortView(guesses, b"".join(table.tobytes() for table in handed))


def opened_ranks(recording: Recording, group: Sequence[str], rows: int) -> np.ndarray:
    """Return what a group makes of each row's rank in the job's first sort."""
    verdicts = _opened_bare(recording, group[-1], "is_before")
    ranks = inverse(sorted_rows(1, rows, lambda _ones, _others: next(verdicts).astype(np.intp)))
    return _unshuffled(recording, group, ranks, 0)


def handed_tables(recording: Recording, group: Sequence[str]) -> list[np.ndarray]:
    """Return the tables that a group's workers are handed. From the very first, it takes the masks that it knows."""
    workers = recording.workers
    turns = {worker: recording.events(worker, TurnTaken) for worker in workers}
    handed = [
        turn.held for worker in group if worker in turns for turn in _as_recipient(turns[worker], workers, worker)
    ]
    if workers[0] in group:
        masks = [mask for worker in _known(recording, group) if (mask := turns[worker][0].mask) is not None]
        handed[0] = handed[0] - np.sum(masks, axis=0, dtype=handed[0].dtype)
    return handed


def _known(recording: Recording, group: Sequence[str]) -> list[str]:
    """Return the workers whose permutations and masks a group knows. The dealer draws every worker's too."""
    return [worker for worker in recording.workers if worker in group or COORDINATOR in group]


def _unshuffled(recording: Recording, group: Sequence[str], values: np.ndarray, first_turn: int) -> np.ndarray:
    for worker in reversed(_known(recording, group)):
        values = values[inverse(recording.events(worker, TurnTaken)[first_turn].permutation)]
    return values


def _as_recipient(turns: list[TurnTaken], workers: Sequence[str], worker: str) -> list[TurnTaken]:
    return [turn for turn in turns if workers[turn.recipient] == worker]


def _opened_bare(recording: Recording, worker: str, output: str) -> Iterator[np.ndarray]:
    """Yield what the last round opens in each circuit that has just this output."""
    rounds = iter(recording.events(worker, RoundOpened))
    for circuit in recording.events(worker, CircuitBegan):
        opened = [next(rounds).opened for _ in circuit.outline.rounds]
        if circuit.outline.outputs == (output,):
            (array,) = circuit.outline.rounds[-1]
            yield np.frombuffer(opened[-1], array.dtype, math.prod(array.shape))
