"""Prepares a job under the papers' own protocol, whose table is scaled and split in their way."""

from dataclasses import dataclass

import numpy as np

from ...learning.learners.fuzzy import Fuzzy
from ...learning.programs.sdcd import Sdcd
from ...learning.programs.train import Train, TrainOptions
from ...party import contexts
from ...party.keys import digest, new_id
from ...schemas import control
from ...schemas.jobs import CHUNK_CELLS, ReleasePolicy, Table, TableUse
from ...tables.pooling.carding import Choices
from ...tables.reading.sources import Source
from ...tables.scaling import as_in_the_papers
from ...tables.units import shape_of, units_of
from ..connection import Connection
from .prepared import PreparedJob
from .preparing import filtered, read_file

_WHOLE_SHARE = b"w"
"""Marks a share that is written out, and not a seed."""


@dataclass(frozen=True)
class PreparedSdcdJob(PreparedJob):
    """A job whose rows go to the workers in the papers' real-valued shares."""

    program: Sdcd

    def _upload_rows(self, connection: Connection, matrix: np.ndarray) -> TableUse:
        keyring = connection.keyring
        columns = self.program.column_count
        table = Table(
            id=new_id(),
            owner=keyring.name,
            rows=len(matrix),
            columns=columns,
            chunk_rows=CHUNK_CELLS // columns,
            bound=1.0,
            sdcd=True,
        )
        signed = keyring.sign(table)
        version = digest(signed.content)
        connection.ask(control.CreateTable(table=signed), control.Done)
        for index in range(table.chunks):
            start = index * table.chunk_rows
            shares = self.program.divide(matrix[start : start + table.chunk_rows], len(keyring.workers))
            sealed = {
                worker: keyring.seal(
                    worker, contexts.chunk(version, index), _WHOLE_SHARE + share.astype("<f8").tobytes()
                )
                for worker, share in zip(keyring.workers, shares, strict=True)
            }
            connection.ask(control.PutChunk(table=table.id, index=index, shares=sealed), control.Done)
        return TableUse(table=table.id, version=version, rows=table.rows, bound=1.0, columns=tuple(range(columns)))


def prepare_sdcd(options: TrainOptions, source: Source, choices: Choices) -> PreparedSdcdJob:
    """Plan a job under the papers' protocol on one local table."""
    selection = Train.select(options)
    table = read_file(filtered(source, choices, selection), choices, selection)
    program = Sdcd.plan(options, shape_of(table.encoding, len(table.matrix)))
    table = as_in_the_papers(table, program.learner.input_rescaling if isinstance(program.learner, Fuzzy) else None)
    program = program.stopping_at(options.of_learner.stop_at or 0.0, units_of(table.encoding))
    return PreparedSdcdJob(program, ReleasePolicy(), table.encoding, table.summary, table.matrix)
