"""Refuses an exact job whose cohort is too small. The servers learn only that the job ended there."""

from dataclasses import dataclass

import numpy as np

from ....schemas.errors import InputError, NotPermittedError, WarifuError
from ....schemas.wording import phrase
from ....sharing import ops
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array, PublicArray
from ...learners.base import Learner
from ...privacy.disclosure import MIN_BATCH_ROWS, MIN_GROUP_ROWS, MIN_TABLE_ROWS
from ..folds import strand_count


@dataclass(frozen=True)
class SizeCheck:
    """The fewest rows that a cohort must have."""

    learner: Learner
    limited: bool

    @property
    def _needed(self) -> int:
        """The rows that count: other people's under the disclosure limits, and otherwise all."""
        learner = self.learner
        to_work = max(learner.fewest_rows, strand_count(learner.folds, learner.patience))
        if not self.limited:
            return to_work
        for_folds = MIN_BATCH_ROWS * (learner.folds or 1)
        return max(to_work, MIN_TABLE_ROWS, for_folds, MIN_GROUP_ROWS * learner.centre_count)

    def _flags(self, weights: Array, counts: PublicArray) -> dict[str, Array]:
        # Under the limits, an empty cohort must look like one of a few rows.
        lowest = MIN_TABLE_ROWS if self.limited else 1
        is_below = ops.negative((weights * counts).sum(0) - np.array([lowest, self._needed]) + 0.5, 0.25)
        return {"flags": is_below, "refused": is_below[1:]}

    def shortfall(self, engine: Engine, weights: Stored, foreign_rows: np.ndarray) -> Stored | None:
        """Return the flags for `error`, or None if the cohort is large enough."""
        counts = np.isin(np.arange(len(weights)), foreign_rows) | (not self.limited)
        found = engine.run(self._flags, weights, counts[:, None].astype(np.int64))
        return found["flags"] if engine.decide(found["refused"]) else None

    def error(self, flags: np.ndarray) -> WarifuError:
        """Return the error for a job that was refused."""
        widen = phrase("Widen {where}.")
        if flags[0] > 0.5 and self.limited:
            cause = f"The cohort is empty, or has under {MIN_TABLE_ROWS} of other people's rows."
            return NotPermittedError(cause, field="where", remedy=widen)
        if flags[0] > 0.5:
            return InputError("The cohort is empty: no row passes the filter.", field="where", remedy=widen)
        whose = "of other people's rows" if self.limited else "rows"
        return (NotPermittedError if self.limited else InputError)(
            f"These settings need at least {self._needed} {whose}, and the cohort has fewer.",
            field="where",
            remedy=phrase("Widen {where}, or use fewer {folds}, {clusters} or {rules}."),
        )
