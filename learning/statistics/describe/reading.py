"""Reads what the servers released of an exact Table 1."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ...columns import DAYS
from ..language.columns import Columns, Factor, Measure
from ..language.syntax import Expression, Name, unwrapped
from ..results import Basis
from .comparisons import Comparison, compare_means, compare_shares, difference_of_means
from .table import QUARTILES, Cell, Described, Description, codes_of


def is_date(columns: Columns, expression: Expression) -> bool:
    name = unwrapped(expression)
    quantity = columns.variable(name.name).quantity if isinstance(name, Name) else None
    return quantity is not None and quantity.unit_name == DAYS


class ExactNumber(NamedTuple):
    known: int
    measure: Measure
    is_date: bool

    @classmethod
    def of(cls, columns: Columns, expression: Expression) -> Self:
        measure = columns.fine(expression, optional=True)
        return cls(columns.has_value(expression), measure, is_date(columns, expression))


def table_places(chosen: Mapping[str, object]) -> dict[str, int]:
    """Return each column's place among the released tables, where the factors come first."""
    in_order = sorted(chosen, key=lambda name: not isinstance(chosen[name], Factor))
    return {name: place for place, name in enumerate(in_order)}


def _counted(count: float) -> int | None:
    return None if count < 0 else int(count)


def _with_overall(by_group: np.ndarray, overall: np.ndarray, has_groups: bool) -> np.ndarray:
    """Return the overall counts, and then each group's. A withheld one is negative."""
    by_group, overall = by_group.round(), overall.round()[..., None]
    # Where the others add up to the total, the withheld ones are zero for all to see.
    by_group = np.where(by_group.clip(0).sum(-1, keepdims=True) == overall, by_group.clip(0), by_group)
    return np.concatenate([overall, by_group], -1) if has_groups else overall


def read_exact(
    chosen: Mapping[str, Factor | ExactNumber], groups: Factor | None, released: Mapping[str, np.ndarray], basis: Basis
) -> Description:
    sizes = _with_overall(released["sizes"], np.array(basis.rows), bool(groups))
    counts = _with_overall(released["cells"], released["totals"], bool(groups))
    places = table_places(chosen)
    factors = sum(isinstance(each, Factor) for each in chosen.values())
    columns = []
    for name, column in chosen.items():
        table = counts[places[name]]
        if isinstance(column, Factor):
            columns.append(_factor(name, column, table, sizes))
        else:
            figures = (released[key][places[name] - factors] for key in ("figures", "is_shown", "step"))
            columns.append(_number(name, column, table, *figures))
    totals = [Cell({"count": _counted(size)}) for size in sizes]
    return Description(basis, groups.name if groups else None, groups.levels if groups else (), totals, columns)


def _factor(name: str, factor: Factor, table: np.ndarray, sizes: np.ndarray) -> Described:
    def cell(count: float, gaps: float, size: float) -> Cell:
        percent = float(100 * count / size) if count >= 0 and size > 0 else None
        return Cell({"count": _counted(count), "missing": _counted(gaps), "percent": percent})

    counts, gaps = table[: len(factor.levels)], table[-1]
    levels = {level: list(map(cell, row, gaps, sizes)) for level, row in zip(factor.levels, counts, strict=True)}
    codes = codes_of(factor)
    as_number = None if codes is None else list(map(_of_codes, itertools.repeat(codes), counts.T, gaps, sizes))
    is_withheld = bool((counts[:, 1:] < 0).any())
    comparison = Comparison() if is_withheld else compare_shares(counts[:, 1:])
    return Described(name, levels, as_number, comparison, is_withheld)


def _of_codes(codes: np.ndarray, counts: np.ndarray, gaps: float, size: float) -> Cell:
    """Return the figures of a column of two numbers, which follow from their counts."""
    known = size - gaps if min(size, gaps) >= 0 else -1
    figures: dict[str, float | None] = {"count": _counted(known), "missing": _counted(gaps)}
    if counts.min() >= 0 and counts.any():
        values = np.repeat(codes, counts.astype(int))
        figures |= {"mean": float(values.mean()), "sd": float(values.std(ddof=1)) if len(values) > 1 else None}
        figures |= zip(QUARTILES, np.quantile(values, [0.25, 0.5, 0.75]).tolist(), strict=True)
    return Cell(figures)


def _number(
    name: str, number: ExactNumber, table: np.ndarray, values: np.ndarray, is_shown: np.ndarray, steps: np.ndarray
) -> Described:
    measure = number.measure
    cells = []
    for slot, (count, gaps) in enumerate(zip(table[0], table[-1], strict=True)):
        # The overall figures were released last, and a single group's are those.
        place = min(slot, len(values)) - 1
        mean, sd, *quartiles = (
            float(value) if shown > 0.5 and count else None
            for value, shown in zip(values[place], is_shown[place], strict=True)
        )
        is_constant = sd is not None and sd * 4 < measure.tolerance and not steps[place]
        of_mean = measure if is_constant else measure._replace(tolerance=0)
        figures = {
            "count": _counted(count),
            "missing": _counted(gaps),
            "mean": None if mean is None else of_mean.decode(mean),
            "sd": None if sd is None or count == 1 else 0.0 if is_constant else sd * measure.unit,
        }
        for key, value in zip(QUARTILES, quartiles, strict=True):
            figures[key] = None if value is None else measure.decode(value)
        is_approximate = bool(count < 0 and is_shown[place].max() > 0.5)
        cells.append(Cell(figures, {}, is_approximate, float(steps[place] * measure.unit) or None))
    return Described(name, {}, cells, *_compared(cells[1:]), is_date=number.is_date)


def _compared(cells: list[Cell]) -> tuple[Comparison, bool]:
    """Return the comparison of the groups that have values, and whether it is withheld."""
    rows = [[cell.figures[key] for key in ("count", "mean", "sd")] for cell in cells if cell.figures["count"] != 0]
    counts, means, sds = np.array(rows, float).reshape(-1, 3).T
    if np.isnan([counts, means]).any():
        return Comparison(smd=difference_of_means(means, sds)), True
    return compare_means(counts, means, sds), False
