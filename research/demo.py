"""The work behind `warifu demo`: a network trained on shares of a real table, beside the same training in floats."""

from contextlib import closing
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..client import connect
from ..client.connection import Connection
from ..client.jobs.handles import OnProgress
from ..client.transfers import upload
from ..local.embedded import EmbeddedCluster
from ..tables.encoding import encode_table
from ..tables.model import Report
from ..workers.store import ShareStore

_TARGET = "diagnosis"
_TRAINING_ROWS = 427
"""Three quarters of the table."""
_STEPS = 200
_SHOWN_ROWS = 3
_SHOWN_COLUMNS = 4

_Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Demo:
    """What the demo shows."""

    train_rows: int
    test_rows: int
    columns: list[str]
    """The names of the first few columns."""
    rows: np.ndarray
    """The first few rows, in those columns."""
    shares: np.ndarray
    """What one worker holds for those rows."""
    secure: Report
    plain: Report


def run_demo(profile: str | None, on_progress: OnProgress) -> Demo:
    """Train on the breast cancer data under both protocols, on a cluster or on the embedded default."""
    train, test = _breast_cancer_tables()
    with connect(profile) as client:
        secure = client.train(train, _TARGET, test=test, steps=_STEPS).result(on_progress=on_progress)
        plain = client.train(train, _TARGET, test=test, steps=_STEPS, protocol="plain").result()
    shown_names = list(train)[:_SHOWN_COLUMNS]
    shares = _shares_at_a_worker(encode_table(train, _TARGET).matrix)
    return Demo(
        train_rows=secure.report.rows,
        test_rows=len(test[_TARGET]),
        columns=shown_names,
        rows=np.column_stack([train[name][:_SHOWN_ROWS] for name in shown_names]),
        shares=shares[:_SHOWN_ROWS, :_SHOWN_COLUMNS],
        secure=secure.report,
        plain=plain.report,
    )


def _breast_cancer_tables() -> tuple[_Columns, _Columns]:
    """Return the training rows and the test rows."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.utils import Bunch

    data = cast(Bunch, load_breast_cancer())
    columns = {str(name): cells for name, cells in zip(data.feature_names, data.data.T, strict=True)}
    columns[_TARGET] = data.target_names[data.target]
    order = np.random.RandomState(0).permutation(len(data.data))
    train = {name: cells[order[:_TRAINING_ROWS]] for name, cells in columns.items()}
    test = {name: cells[order[_TRAINING_ROWS:]] for name, cells in columns.items()}
    return train, test


def _shares_at_a_worker(matrix: np.ndarray) -> np.ndarray:
    """Upload a table to an embedded cluster, and read a worker's disk with that worker's keys."""
    with closing(EmbeddedCluster(3)) as cluster, closing(Connection(cluster.admin, cluster.bus)) as connection:
        use = upload(connection, matrix)
        with closing(ShareStore(cluster.folders["worker-1"])) as store:
            return store.read(use)
