"""Runs the papers' experiments, several at once, and sets each result beside the printed figure."""

import math
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from . import data_sets, figures, fuzzy_paper, hpso_paper, infemo_paper, secure_runs
from .data_sets import DataSet
from .experiments import Budget, Result, Results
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
"""The method of the row that warifu's own learners add to a table."""

_MAX_TRIALS = 100
_MAX_EFFORT = 10_000


@dataclass(frozen=True)
class Cell:
    """Our figure for one cell of a table, beside the paper's."""

    table: str
    method: str
    measure: str
    column: str
    mean: float
    standard_error: float
    trials: int
    paper: float | None
    passes: bool | None
    """Whether ours comes near enough. It is None where the paper has no figure."""


class _Task(NamedTuple):
    """Work for one process, which gives some or all cells of one method in one table."""

    table: str
    method: str
    run: Callable[[Budget], Results]


def reproduce(
    experiment: str | None,
    methods: Sequence[str],
    folder: Path | None,
    budget: Budget,
    on_done: Callable[[int, int], None],
) -> list[Cell]:
    """Return the cells of one experiment or of all, for the named methods or for all.

    `folder` has the data sets that scikit-learn lacks. `on_done` is told how many tasks are done, and of how many.
    """
    tables = _tables_named(experiment)
    _check_budget(budget)
    load = cache(partial(data_sets.load, folder=folder))
    tasks = [task for table in tables for task in _tasks(table, load)]
    if methods:
        tasks = _with_methods(tasks, methods)

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the pool already fills the cores
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_cells, task, budget) for task in tasks]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()  # a failure ends the run at once
            on_done(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)
    return [cell for future in futures for cell in future.result()]


def _tables_named(experiment: str | None) -> list[str]:
    """Return the tables that a name such as "IX", "table-ix" or "all" stands for."""
    wanted = (experiment or "").lower().removeprefix("table").strip("-_ ")
    tables = [table for table in TITLES if wanted in ("", "all", table.lower())]
    if not tables:
        raise InputError(f"The experiments are {', '.join(TITLES)}.", field="experiment")
    return tables


def _check_budget(budget: Budget) -> None:
    limits = phrase("{trials} must be from 2 to {}, and {effort} above 0 and at most {:,}.", _MAX_TRIALS, _MAX_EFFORT)
    if not 2 <= budget.trials <= _MAX_TRIALS:
        raise InputError(limits, field="trials")
    if not 0 < budget.effort <= _MAX_EFFORT:
        raise InputError(limits, field="effort")


def _with_methods(tasks: list[_Task], methods: Sequence[str]) -> list[_Task]:
    """Return the tasks of these methods, and refuse a method that no task has."""
    known = dict.fromkeys(task.method for task in tasks)
    if unknown := set(methods) - set(known):
        raise InputError(
            phrase("There is no {method} {!r}.", min(unknown)), field="method", remedy=f"They are: {'; '.join(known)}."
        )
    return [task for task in tasks if task.method in methods]


def _tasks(table: str, load: Callable[[str], DataSet]) -> Iterator[_Task]:
    match table:
        case "IX":
            for name, method in _hpso_methods(table):
                yield _Task(table, name, partial(hpso_paper.table_ix, method))
            for equation in FUNCTIONS_IX:
                yield _Task(table, SECURE, partial(secure_runs.function, equation))
        case "XI":
            for data in map(load, DATA_SETS):
                for name, method in _hpso_methods(table):
                    yield _Task(table, name, partial(hpso_paper.table_xi, data, method))
                yield _Task(table, SECURE, partial(secure_runs.classes, data))
        case "XIII" | "XIV":
            gas = table == "XIII"
            for data in map(load, DATA_SETS):
                for name, method in _hpso_methods(table):
                    yield _Task(table, name, partial(hpso_paper.clusters, data, gas, method))
                yield _Task(table, SECURE, partial(secure_runs.clusters, data, gas))
        case "IV":
            for name, servers in zip(figures.PRINTED[table], (1, 3, 10), strict=True):
                yield _Task(table, name, partial(fuzzy_paper.table_iv, servers))
            for equation in FUNCTIONS_IV:
                yield _Task(table, SECURE, partial(secure_runs.function, equation))
        case "obstacles":
            yield _Task(table, "conventional", partial(fuzzy_paper.obstacle_avoidance, 1))
            yield _Task(table, "m = 10", partial(fuzzy_paper.obstacle_avoidance, 10))
            yield _Task(table, SECURE, secure_runs.obstacle_avoidance)
        case "infemo":
            for name in infemo_paper.METHODS:
                yield _Task(table, name, partial(infemo_paper.compare, name))


def _hpso_methods(table: str) -> Iterator[tuple[str, hpso_paper.Method]]:
    """Pair each row's name in one of the HPSO paper's tables with its method."""
    return zip(figures.PRINTED[table], hpso_paper.METHODS, strict=True)


def _cells(task: _Task, budget: Budget) -> list[Cell]:
    with np.errstate(all="ignore"):  # a swarm's particles may diverge
        results = list(task.run(budget))
    return [_cell(task, result) for result in results]


def _cell(task: _Task, result: Result) -> Cell:
    trials = len(result.values)
    mean = float(result.values.mean())
    if task.table == "obstacles" and task.method != SECURE:
        paper = 100.0  # every trial in the paper succeeds
        passes = mean == paper
    else:
        paper = figures.printed(task.table, task.method, result.measure, result.column)
        passes = None if paper is None else mean <= figures.limit(task.table, result.measure, paper)
    return Cell(
        table=task.table,
        method=task.method,
        measure=result.measure,
        column=figures.column_name(result.column),
        mean=mean,
        standard_error=float(result.values.std(ddof=1)) / math.sqrt(trials),
        trials=trials,
        paper=paper,
        passes=passes,
    )
