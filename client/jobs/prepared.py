"""A job that is ready to submit, and the upload of its secrets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...learning.privacy.mechanisms.rows import CELL_LIMIT
from ...learning.programs.base import Program
from ...learning.statistics.plans import Plan
from ...learning.training.stacking import InputTable, carded_cell_bound, cell_bound
from ...party import contexts
from ...schemas.jobs import JobInputs, ReleasePolicy, TableUse
from ...sharing.ring import encode
from ...tables.encoding import Encoding, Summary
from ...tables.linking.sides import side_of
from ...tables.pooling.cards import Gaps
from ...tables.pooling.pool import ColumnMap
from ...tables.studies.sourcing import NO_SOURCING, Sourcing
from ..connection import Connection
from ..consent.plans import with_plan
from ..consent.rescalings import with_rescaling
from ..stored import StoredTable
from ..transfers import sealed_shares, upload


class OwnInput(NamedTuple):
    """A table on this machine that a job's recipes read."""

    rows: np.ndarray
    """The job's columns in its own scaling. A study has none."""
    sources: np.ndarray
    factors: np.ndarray
    bound: float
    side: int = 0
    keys: np.ndarray | None = None

    def plain(self) -> InputTable:
        """Return it for a job in floats."""
        return InputTable(self.rows, sources=self.sources, factors=self.factors, side=self.side, keys=self.keys)

    def upload(self, connection: Connection, job_id: str) -> TableUse:
        width = self.rows.shape[1]
        parts = [each for each in (self.rows, self.sources, self.keys) if each is not None and each.shape[1]]
        key_column = None if self.keys is None else width + self.sources.shape[1]
        use = upload(connection, np.hstack(parts) if len(parts) > 1 else parts[0], self.bound, key_column)
        columns, sources = use.columns[:width], use.columns[width:]
        use = use.replace(columns=columns, sources=sources, factors=len(self.factors), side=self.side)
        unchanged = np.r_[np.ones(width), np.zeros(2 * width)]
        return with_rescaling(use, connection.keyring, job_id, np.r_[unchanged, self.factors], ())


class StoredInput(NamedTuple):
    """A table that the workers hold already, and how a job reads it."""

    stored: StoredTable
    mapping: ColumnMap
    without_target: Gaps
    sourcing: Sourcing = NO_SOURCING


@dataclass(frozen=True)
class PreparedJob:
    """All that a job needs, before anything has left this machine."""

    program: Program
    policy: ReleasePolicy
    encoding: Encoding
    summary: Summary
    matrix: np.ndarray | None
    """The encoded rows that are on this machine."""
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    stored: Sequence[StoredInput] = ()
    purpose: str = ""
    plan: Plan | None = None
    """Its filters and formulas, if it has any."""
    own: Sequence[OwnInput] = ()
    """In such a job, the tables on this machine."""

    def plain_tables(self) -> list[InputTable]:
        """Return the tables on this machine, for a job in floats."""
        tables = [] if self.matrix is None else [InputTable(self.matrix)]
        return tables + [each.plain() for each in self.own]

    def upload(self, connection: Connection, job_id: str) -> JobInputs:
        """Send the local rows to the workers as shares, and return the job's inputs."""
        tables = [] if self.matrix is None else [self._upload_rows(connection, self.matrix)]
        tables += [each.upload(connection, job_id) for each in self.own]
        keyring = connection.keyring
        owners = {each.stored.table.owner for each in self.stored} - {keyring.name}
        links = self.plan.variables.links if self.plan else ()
        for stored, mapping, without_target, sourcing in self.stored:
            table = stored.table
            use = TableUse(
                table=table.id,
                version=stored.version,
                rows=table.rows - without_target.count,
                bound=table.bound,
                columns=mapping.columns,
                without=without_target.sealed,
                owner=table.owner if table.owner in owners else None,
                path=stored.path,
                people=table.people if self.policy.is_private else None,
                sources=sourcing.places,
                factors=len(sourcing.factors),
                side=side_of(stored.path, links),
                key_column=table.key_column if links else None,
            )
            # An exact result hides an owner's rows only among the others', so each owner must see that those count.
            shown_to = {table.owner} if self.policy.is_private else owners
            secret = np.r_[mapping.moves.ravel(), sourcing.factors]
            tables.append(with_rescaling(use, keyring, job_id, secret, shown_to if use.owner else ()))
        constants = {
            name: sealed_shares(keyring, encode(values), contexts.attached(job_id, name))
            for name, values in self.constants.items()
        }
        inputs = JobInputs(tables=tuple(tables), constants=constants)
        return with_plan(inputs, keyring, job_id, self.plan, owners) if self.plan else inputs

    def _upload_rows(self, connection: Connection, matrix: np.ndarray) -> TableUse:
        if self.policy.is_private:
            return upload(connection, matrix, CELL_LIMIT)
        if not self.stored:
            return upload(connection, matrix, cell_bound(self.summary.rows))
        # A pool's scaling comes from all rows, also those that have no target.
        return upload(connection, matrix, carded_cell_bound(self.summary.rows + self.summary.rows_without_target))
