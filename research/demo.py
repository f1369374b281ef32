"""The demonstration: a real table trained on shares, beside the same training in floats."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..client import connect
from ..client.connection import Connection
from ..client.jobs.following import OnProgress
from ..client.transfers import upload
from ..local.embedded import EmbeddedCluster
from ..tables.encoding import encode_table
from ..tables.model import Report
from ..workers.store import ShareStore

_SHOWN_ROWS, _SHOWN_COLUMNS = 3, 4
_STEPS = 200


@dataclass(frozen=True)
class Demo:
    train_rows: int
    test_rows: int
    columns: list[str]
    rows: np.ndarray
    shares: np.ndarray
    """What one worker holds for those rows."""
    secure: Report
    plain: Report


def _held_by_a_worker(matrix: np.ndarray) -> np.ndarray:
    """Upload the table to an embedded cluster, and read a worker's disk with that worker's keys."""
    with closing(EmbeddedCluster(3)) as cluster, closing(Connection(cluster.admin, cluster.bus)) as connection:
        use = upload(connection, matrix)
        with closing(ShareStore(cluster.folders["worker-1"])) as store:
            return store.read(use)


def run_demo(profile: str | None, on_progress: OnProgress) -> Demo:
    from sklearn.datasets import load_breast_cancer

    bunch: Any = load_breast_cancer()
    order = np.random.RandomState(0).permutation(len(bunch.data))
    columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
    columns["diagnosis"] = bunch.target_names[bunch.target]
    train, test = ({name: cells[rows] for name, cells in columns.items()} for rows in np.split(order, [427]))
    with connect(profile) as client:
        secure = client.train(train, "diagnosis", test=test, steps=_STEPS).result(on_progress=on_progress)
        plain = client.train(train, "diagnosis", test=test, steps=_STEPS, protocol="plain").result()
    names = list(columns)[:_SHOWN_COLUMNS]
    return Demo(
        train_rows=secure.report.rows,
        test_rows=len(test["diagnosis"]),
        columns=names,
        rows=np.column_stack([train[name][:_SHOWN_ROWS] for name in names]),
        shares=_held_by_a_worker(encode_table(train, "diagnosis").matrix)[:_SHOWN_ROWS, :_SHOWN_COLUMNS],
        secure=secure.report,
        plain=plain.report,
    )
