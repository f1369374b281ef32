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
    workers = recording.workers
    turns = {worker: recording.events(worker, TurnTaken) for worker in workers}
    # The dealer draws every worker's permutation and mask too.
    known = workers if COORDINATOR in group else [worker for worker in workers if worker in group]

    def unshuffled(values: np.ndarray, first_turn: int) -> np.ndarray:
        for worker in reversed(known):
            values = values[inverse(turns[worker][first_turn].permutation)]
        return values

    verdicts = _opened_bare(recording, group[-1], "is_before")
    ranks = inverse(sorted_rows(1, ROWS, lambda _ones, _others: next(verdicts).astype(np.intp)))
    places = decode(next(_opened_bare(recording, group[-1], "places")))
    # A sort takes two shuffles' turns: one forwards, and one back.
    guesses = {"opened comparisons": unshuffled(ranks, 0), "opened places": unshuffled(places, 2 * len(workers))}

    handed = [
        turn.held for worker in group if worker in turns for turn in _as_recipient(turns[worker], workers, worker)
    ]
    if workers[0] in group:
        masks = [mask for worker in known if (mask := turns[worker][0].mask) is not None]
        handed[0] = handed[0] - np.sum(masks, axis=0, dtype=handed[0].dtype)
        guesses["the table handed over"] = decode(handed[0][:, _TIME_COLUMN].copy())
    return SortView(guesses, b"".join(table.tobytes() for table in handed))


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
