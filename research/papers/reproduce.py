"""Runs the papers' experiments, several at once, and sets each result beside the printed figure."""

import itertools
import math
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from ...schemas.errors import InputError
from . import data_sets, experiments, federated, figures, secure_runs
from .experiments import Budget, Results
from .figures import DATA_SETS, FUNCTIONS_IV, FUNCTIONS_IX

TITLES = {
    "IX": "HPSO paper, Table IX: mean squared error x 1e4",
    "XI": "HPSO paper, Table XI: misclassified rows in %, over 5 folds",
    "XIII": "HPSO paper, Table XIII: neural gas",
    "XIV": "HPSO paper, Table XIV: k-means",
    "IV": "Fuzzy paper, Table IV: mean squared error x 1e4",
    "obstacles": "Fuzzy paper, obstacle avoidance: trials in which all nine paths succeed, in %",
    "infemo": "InFeMo paper, Figure 6: digits over ten gateways, of which two are ten times slower",
}
SECURE = "secure"


@dataclass(frozen=True)
class Cell:
    table: str
    method: str
    measure: str
    column: str
    mean: float
    standard_error: float
    trials: int
    paper: float | None
    passes: bool | None


def _tasks(table: str, load: Callable[[str], data_sets.DataSet]) -> Iterator[tuple[str, Callable[[Budget], Results]]]:
    gas = table == "XIII"
    # In the order of the printed rows: without and with a swarm, on one server and on three.
    variants = list(zip(figures.PRINTED.get(table, ()), itertools.product((False, True), (1, 3)), strict=False))
    match table:
        case "IX":
            yield from (
                (method, partial(experiments.table_ix, servers, swarm)) for method, (swarm, servers) in variants
            )
            yield from ((SECURE, partial(secure_runs.function, equation)) for equation in FUNCTIONS_IX)
        case "XI" | "XIII" | "XIV":
            for data in map(load, DATA_SETS):
                run = partial(experiments.table_xi, data) if table == "XI" else partial(experiments.clusters, data, gas)
                yield from ((method, partial(run, servers, swarm)) for method, (swarm, servers) in variants)
                yield (
                    SECURE,
                    partial(secure_runs.classes, data) if table == "XI" else partial(secure_runs.clusters, data, gas),
                )
        case "IV":
            for method, servers in zip(figures.PRINTED[table], (1, 3, 10), strict=True):
                yield method, partial(experiments.table_iv, servers)
            yield from ((SECURE, partial(secure_runs.function, equation)) for equation in FUNCTIONS_IV)
        case "obstacles":
            yield from (
                ("conventional", partial(experiments.scenarios, 1)),
                ("m = 10", partial(experiments.scenarios, 10)),
            )
            yield SECURE, secure_runs.scenarios
        case _:
            yield from ((method, partial(federated.compare, method)) for method in federated.METHODS)


def _cells(table: str, method: str, run: Callable[[Budget], Results], budget: Budget) -> list[Cell]:
    with np.errstate(all="ignore"):  # a swarm's particles may diverge
        results = list(run(budget))
    cells = []
    for column, measure, values in results:
        mean, paper = float(values.mean()), figures.printed(table, method, measure, column)
        passes = None if paper is None else mean <= figures.limit(table, measure, paper)
        if table == "obstacles" and method != SECURE:
            paper, passes = 100.0, mean == 100
        error = float(values.std(ddof=1)) / math.sqrt(len(values))
        cells.append(Cell(table, method, measure, figures.column_name(column), mean, error, len(values), paper, passes))
    return cells


def reproduce(
    experiment: str | None,
    methods: Sequence[str],
    folder: Path | None,
    budget: Budget,
    on_done: Callable[[int, int], None],
) -> list[Cell]:
    wanted = (experiment or "").lower().removeprefix("table").strip("-_ ")
    if not (tables := [table for table in TITLES if wanted in ("", "all", table.lower())]):
        raise InputError(f"The experiments are {', '.join(TITLES)}.")
    if not 2 <= budget.trials <= 100 or not 0 < budget.effort <= 1e4:
        raise InputError("--trials must be from 2 to 100, and --effort above 0 and at most 10,000.")
    load = cache(partial(data_sets.load, folder=folder))
    tasks = [(table, *task) for table in tables for task in _tasks(table, load)]
    if unknown := set(methods) - {method for _, method, _ in tasks}:
        raise InputError(
            f"There is no --method {min(unknown)!r}. They are: {'; '.join(dict.fromkeys(each[1] for each in tasks))}."
        )
    tasks = [task for task in tasks if task[1] in methods or not methods]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_cells, *task, budget) for task in tasks]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            on_done(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)
    return [cell for future in futures for cell in future.result()]
