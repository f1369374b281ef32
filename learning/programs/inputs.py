"""Gives a running program its secrets: a worker's shares of them, blanks at the dealer, or a user's own floats."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...schemas.errors import InputError
from ...schemas.jobs import KEY_WIDTH, JobInputs, KeptModel, SealedShares, TableUse
from ...sharing.engine import Stored
from ...sharing.ring import Shape, Shared, blank
from ...sharing.tracing.circuits import STORED_BOUND
from ..learners.base import Learner
from ..training.stacking import InputTable


class Inputs(Protocol):
    """The secrets of one job, in the form that the party's engine takes."""

    def tables(self) -> list[InputTable]:
        """Read the job's tables. They may be most of the memory, so call this once and drop the list soon."""
        ...

    def constant(self, name: str, shape: Shape) -> Stored | None:
        """Return one of the submitter's secret constants, or None if they gave none of that name."""
        ...

    def kept_model(self, name: KeptModel, learner: Learner) -> Stored:
        """Return the parameters of a model that the submitter left with the workers."""
        ...


class Holdings(Protocol):
    """The words that one server has for each secret."""

    def table(self, use: TableUse) -> np.ndarray: ...

    def attached(self, purpose: str, sealed: SealedShares, shape: Shape) -> np.ndarray:
        """Return its share of a secret that came inside the job."""
        ...

    def kept_model(self, name: KeptModel, learner: Learner) -> np.ndarray: ...


class Blanks:
    """The dealer's `Holdings`. It works on shapes alone."""

    def table(self, use: TableUse) -> np.ndarray:
        return blank((use.rows, len(use.stored_columns)))

    def attached(self, purpose: str, sealed: SealedShares, shape: Shape) -> np.ndarray:
        return blank(shape)

    def kept_model(self, name: KeptModel, learner: Learner) -> np.ndarray:
        return blank((learner.size,))


def rescaling_purpose(table: str) -> str:
    """Return the purpose under which a table's rescaling is attached to a job. No constant's name has a space."""
    return f"rescaling {table}"


@dataclass(frozen=True)
class SharedInputs:
    """The `Inputs` of a worker or the dealer."""

    inputs: JobInputs
    holdings: Holdings

    def tables(self) -> list[InputTable]:
        tables = []
        for use in self.inputs.tables:
            width = len(use.columns)
            secret = self._attached(rescaling_purpose(use.table), use.rescaling, (use.secret_count,))
            stored = Shared(self.holdings.table(use), use.bound)
            end = width + len(use.sources)
            table = InputTable(
                rows=stored[:, :width],
                rescaling=None if secret is None else secret[: 3 * width].reshape(3, width),
                bound=use.bound,
                weights=stored[:, end : end + 1] if use.people else None,
                is_foreign=use.owner is not None,
                sources=stored[:, width:end] if use.sources else None,
                factors=secret[3 * width :] if secret is not None and use.factors else None,
                side=use.side,
                keys=None if use.key_column is None else stored[:, -KEY_WIDTH:],
            )
            tables.append(table)
        return tables

    def constant(self, name: str, shape: Shape) -> Shared | None:
        return self._attached(name, self.inputs.constants.get(name), shape)

    def kept_model(self, name: KeptModel, learner: Learner) -> Shared:
        return Shared(self.holdings.kept_model(name, learner), STORED_BOUND)

    def _attached(self, purpose: str, sealed: SealedShares | None, shape: Shape) -> Shared | None:
        if sealed is None:
            return None
        return Shared(self.holdings.attached(purpose, sealed, shape), STORED_BOUND)


@dataclass(frozen=True)
class PlainInputs:
    """The `Inputs` of a job that runs in floats on the user's own machine."""

    own: list[InputTable]
    constants: Mapping[str, np.ndarray]

    def tables(self) -> list[InputTable]:
        return list(self.own)

    def constant(self, name: str, shape: Shape) -> np.ndarray | None:
        return self.constants.get(name)

    def kept_model(self, name: KeptModel, learner: Learner) -> np.ndarray:
        raise InputError("A model in shares needs the secure protocol.")
