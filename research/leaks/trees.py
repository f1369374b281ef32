"""Tries to rebuild the rows from what a group of parties sees while trees are binned, grown and scored.

It takes all that is opened row by row, in words of any width: the table of bits, the gradients of each group, and
the bits that route the rows. It looks there for a column that follows a feature, as for a regression.
"""

from collections.abc import Sequence

import numpy as np

from ...sharing.ring import WORD, WORD_BITS
from .recording import Recording, Unmasked
from .secure import GroupView, by_row

ROWS = 456
"""A multiple of eight, so that no array of rows is padded."""
SETTINGS = {"learner": "trees", "trees": 3, "depth": 3, "bins": 16}


def _row_by_row(array: Unmasked) -> np.ndarray | None:
    """Return an opened array as [rows, columns], in the top bits of words, or None if it has no axis of rows."""
    words = array.words
    if array.opened.xor and words.shape[-1:] == (ROWS // 8,):
        words = np.unpackbits(words, -1)
    if ROWS not in words.shape:
        return None
    return by_row(words, ROWS).astype(WORD) << np.uint64(WORD_BITS - 8 * words.itemsize)


def view_of(recording: Recording, group: Sequence[str]) -> GroupView:
    """Return what a group makes of the job's openings, with all circuits as one step."""
    arrays = [each for circuit in recording.unmasked(group) for each in circuit]
    columns = [found for found in map(_row_by_row, arrays) if found is not None]
    masked = b"".join(each.words.tobytes() for each in arrays)
    return GroupView(np.concatenate(columns, axis=1)[None], masked[: len(masked) - len(masked) % WORD.itemsize])
