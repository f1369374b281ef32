"""Tries to tell which of an owner's people are in a joined table, from what a group of parties sees of the join.

The owner is in the group. They know their own rows, and the hash of every key that there could be.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...client import Client
from ...learning.statistics.results import Result
from ...sharing.ring import WORD, Stream, encode
from ...tables.linking.keys import read_keys
from ...tables.reading.options import Reading
from ...tables.road import read_table
from . import sorting
from .recording import Recording, record
from .secure import Guess, best_guess, by_row

ROWS = 400
"""The owner's. They have every key that there could be, which tells them most."""
_JOINED_ROWS = 200


class JoinView(NamedTuple):
    """What a group makes of a join."""

    guesses: dict[str, Guess]
    masked: bytes
    """The masked words, which should look uniform."""


def members(seed: int = 0) -> np.ndarray:
    """Return the keys of the joined table."""
    return np.random.default_rng(seed).permutation(ROWS)[:_JOINED_ROWS]


def record_join(keys: np.ndarray, masks: type[Stream] = Stream, shuffles: type[Stream] = Stream) -> Recording:
    """Record a job that joins a table with these keys to the owner's. Either stream may be a broken one."""
    own = {"key": np.arange(ROWS), "x": np.linspace(0, 1, ROWS)}
    joined = {"key": keys, "y": np.linspace(0, 1, len(keys))}

    def run(client: Client) -> Result:
        return client.glm(own, "x ~ is_missing(y)", left_join=joined, on="key").result()

    return record(run, stream=masks, shuffle_stream=shuffles)


def view_of(recording: Recording, group: Sequence[str], keys: np.ndarray) -> JoinView:
    """Return a group's guesses at which of the owner's rows have one of these keys."""
    truth = np.isin(np.arange(ROWS), keys).astype(float)[:, None]
    arrays = [each.words for circuit in recording.unmasked(group) for each in circuit if each.opened.dtype == WORD]
    columns = np.concatenate([by_row(array, ROWS) for array in arrays if ROWS in array.shape], axis=1)
    guesses = {"opened values": best_guess(columns[None], truth[None])}

    seen = [*arrays, *_summed_shares(recording, group)]
    if set(group) & set(recording.workers):
        ranks = sorting.opened_ranks(recording, group, _JOINED_ROWS + ROWS)
        # A match would stand just behind its row of the joined table, whose rows come first.
        follows_joined = np.isin(ranks[_JOINED_ROWS:] - 1, ranks[:_JOINED_ROWS])
        guesses["opened comparisons"] = Guess(follows_joined.astype(float)[:, None], truth)
        seen += sorting.handed_tables(recording, group)
    sheet = read_table({"key": np.arange(ROWS)}, Reading())
    hashes = encode(read_keys(sheet, ["key"]).hashes)
    words = np.sort(np.concatenate([array.ravel() for array in seen]))
    sightings = (words.searchsorted(hashes, "right") - words.searchsorted(hashes)).sum(1, keepdims=True)
    guesses["a search for known hashes"] = Guess(sightings.astype(float), truth)
    return JoinView(guesses, b"".join(array.tobytes() for array in arrays))


def _summed_shares(recording: Recording, group: Sequence[str]) -> list[np.ndarray]:
    """Return the sum of the group's shares of each stored table."""
    shares = [share for party in group for share in recording.chunks(party)]
    shapes = {share.shape for share in shares}
    return [np.sum([share for share in shares if share.shape == shape], axis=0) for shape in shapes]
