"""Tries to rebuild a regression's columns from what a group of parties sees of it.

The job takes a logarithm, a root, quotients and exponentials, and solves a system in each step. The group looks among
all that is opened row by row for a column that follows a term. It chooses on half the rows, and is judged on the rest.
"""

from collections.abc import Sequence

import numpy as np

from ...client import Client
from ...learning.statistics.results import Result
from ...sharing.ring import WORD, Stream
from .recording import Recording, record
from .secure import GroupView, by_row

ROWS = 400
_NAMES = ("a", "b", "c")
_FORMULA = "events ~ log(a) + sqrt(b) + c"


def made_up_columns() -> np.ndarray:
    """Return [rows, columns] of positive numbers that have nothing to do with each other."""
    return np.random.default_rng(0).uniform(1, 3, (ROWS, len(_NAMES)))


def record_regression(columns: np.ndarray, family: str, masks: type[Stream]) -> Recording:
    """Record a regression on these columns. The stream may be a broken one."""
    table = dict(zip(_NAMES, columns.T, strict=True)) | {"events": np.arange(len(columns)) % 2}

    def run(client: Client) -> Result:
        return client.glm(table, _FORMULA, family).result()

    return record(run, stream=masks)


def view_of(recording: Recording, group: Sequence[str]) -> GroupView:
    """Return what a group makes of the job's openings, with all circuits as one step."""
    arrays = [each.words for circuit in recording.unmasked(group) for each in circuit if each.opened.dtype == WORD]
    columns = np.concatenate([by_row(array, ROWS) for array in arrays if ROWS in array.shape], axis=1)
    return GroupView(columns[None], b"".join(array.tobytes() for array in arrays))
