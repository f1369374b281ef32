"""Publishes a job under the papers' own protocol."""

from dataclasses import dataclass

import numpy as np

from ...learning.limits import check_size
from ...learning.options import Options
from ...learning.sdcd import jobs as sdcd
from ...party import contexts
from ...party.keys import digest, new_id
from ...schemas import control
from ...schemas.jobs import CHUNK_CELLS, Table, TableUse
from ...tables.encoding import encode_table
from ...tables.pooling.carding import Choices
from ...tables.reading.sources import Source
from ...tables.scaling import as_in_the_papers
from ..connection import Connection
from .preparing import PreparedJob, for_learner


@dataclass(frozen=True)
class Divided(PreparedJob):
    def uses(self, connection: Connection, job_id: str) -> tuple[TableUse, ...]:
        keyring, columns = connection.keyring, sdcd.stored_columns(self.training)
        table = Table(
            id=new_id(), owner=keyring.name, rows=self.training.rows, columns=columns,
            chunk_rows=CHUNK_CELLS // columns, bound=1.0, divided=True,
        )  # fmt: skip
        version = digest((signed := keyring.sign(table)).content)
        connection.ask(control.CreateTable(table=signed), control.Done)
        for index in range(table.chunks):
            rows = np.asarray(self.matrix)[index * table.chunk_rows :][: table.chunk_rows]
            shares = zip(keyring.workers, sdcd.divide_table(self.training, rows, len(keyring.workers)), strict=True)
            sealed = {
                worker: keyring.seal(worker, contexts.chunk(version, index), b"w" + share.astype("<f8").tobytes())
                for worker, share in shares
            }
            connection.ask(control.PutChunk(table=table.id, index=index, shares=sealed), control.Done)
        return (TableUse(table=table.id, version=version, rows=table.rows, bound=1.0, columns=tuple(range(columns))),)


def prepare_divided(source: Source, choices: Choices, options: Options) -> Divided:
    choices = for_learner(choices, options)
    table = encode_table(source, choices.target, options.task, choices.ignore, choices.categorical, choices.reading)
    encoding = table.encoding
    training = sdcd.settle(
        options, encoding.task, len(table.matrix), len(encoding.features), len(encoding.outputs), encoding.is_numeric
    )
    check_size(training)
    table = as_in_the_papers(table, training)
    unit = getattr(table.encoding.target, "unit", 1.0)
    # The papers' E is half the squared error of a network, and a share of it for each cluster.
    in_e = 0.5 if training.learner == "mlp" else 1 / training.clusters
    return Divided(
        training.replace(stop_at=(options.stop_at or 0.0) / unit / unit * in_e),
        table.encoding,
        table.summary,
        table.matrix,
    )
