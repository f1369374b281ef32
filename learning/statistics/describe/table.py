"""A Table 1 as its user gets it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import numpy as np

from ...privacy.disclosure import MIN_GROUP_ROWS
from ..language.columns import Factor
from ..language.variables import as_number
from ..results import WITHHELD, Result, Table, figure, p_value
from .comparisons import MIN_EXPECTED, Comparison

QUARTILES = ("q1", "median", "q3")
_KEYS = ("count", "missing", "percent", "mean", "sd", *QUARTILES)
_PLACES_IN_TIME = ("mean", *QUARTILES)
_NOTHING = "-"


def codes_of(factor: Factor) -> np.ndarray | None:
    """Return the numbers that a factor's levels spell, if it has two and they do."""
    codes = np.array([as_number(level) for level in factor.levels], float)
    return codes if len(codes) == 2 and np.isfinite(codes).all() else None


def _digits(value: float, sd: float | None) -> int:
    """Return how many digits to print: three, or more where the values differ only in the later ones, as years do."""
    return min(8, max(3, 2 + math.ceil(math.log10(abs(value) / sd)))) if value and sd else 3


@dataclass(frozen=True)
class Cell:
    """The figures of one column or level in one group."""

    figures: Mapping[str, float | None]
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """In a private result, where each exact figure lies, with 95% confidence."""
    is_approximate: bool = False
    """Whether its count is withheld, so that its quartiles are not interpolated."""
    rounded_to: float | None = None
    """The step to which its mean and deviation are then rounded."""


@dataclass(frozen=True)
class Described:
    """One column. Each list has the cell of all rows, and then that of each group."""

    name: str
    levels: Mapping[str, Sequence[Cell]]
    as_number: Sequence[Cell] | None
    comparison: Comparison
    is_test_withheld: bool = False
    is_date: bool = False
    limits: tuple[float, float] | None = None
    """In a private result, the range to which its values were brought."""

    def lines(self) -> Iterator[tuple[str | None, Sequence[Cell]]]:
        if self.as_number:
            yield None, self.as_number
        yield from self.levels.items()

    def plain(self, key: str, value: float | None) -> float | str | None:
        """Return a figure for a program. A date is a text."""
        if value is None or not (self.is_date and key in _PLACES_IN_TIME):
            return value
        days = max(-700_000, min(math.floor(value + 0.5), 2_900_000))
        return (date(1970, 1, 1) + timedelta(days)).isoformat()


@dataclass(frozen=True)
class Description(Result):
    """A Table 1."""

    by: str | None
    groups: Sequence[str]
    sizes: Sequence[Cell]
    columns: Sequence[Described]

    records_name = "cells"

    @property
    def title(self) -> str:
        return f"The cohort by {self.by}" if self.by else "The cohort"

    @property
    def rows(self) -> int | None:
        count = self.sizes[0].figures["count"]
        return None if count is None else int(count)

    def _record(self, cell: Cell, keys: Sequence[str], column: Described | None = None) -> dict[str, Any]:
        plain = column.plain if column else lambda _, value: value
        record = {key: plain(key, cell.figures.get(key)) for key in keys}
        for key in keys if self.basis.privacy else ():
            low, high = cell.intervals.get(key, (None, None))
            record |= {f"{key}_low": plain(key, low), f"{key}_high": plain(key, high)}
        return record

    def records(self) -> list[dict[str, Any]]:
        return [
            {"column": column.name, "group": group, "level": level}
            | self._record(cell, _KEYS, column)
            | {"approximate": cell.is_approximate, "rounded_to": cell.rounded_to}
            for column in self.columns
            for level, cells in column.lines()
            for group, cell in zip((None, *self.groups), cells, strict=True)
        ]

    def figures(self) -> dict[str, Any]:
        sizes = zip((None, *self.groups), self.sizes, strict=True)
        keys = ("test", "statistic", "p_value", "smd")
        return {
            "by": self.by,
            "groups": [{"group": group} | self._record(size, ["count"]) for group, size in sizes],
            "tests": [
                {"column": column.name} | {key: getattr(column.comparison, key) for key in keys}
                for column in (self.columns if self.groups else ())
            ],
            "limits": {column.name: list(column.limits) for column in self.columns if column.limits},
        }

    def tables(self) -> list[Table]:
        compared = ["SMD", "p"] * (len(self.groups) > 1)
        blank = [""] * len(compared)
        rows = [["Rows", *(self._shown(size, "count") for size in self.sizes), *blank]]
        for column in self.columns:
            (label, *cells), *further = self._lines(column)
            rows.append([label, *cells, *self._comparison(column)[: len(compared)]])
            rows += [[f"  {label}", *cells, *blank] for label, *cells in further]
        return [Table(["", "All", *self.groups, *compared], rows)]

    def _lines(self, column: Described) -> Iterator[list[str]]:
        if column.levels:
            yield [f"{column.name}, n (%)", *[""] * len(self.sizes)]
            for level, cells in column.levels.items():
                yield [level, *(self._joined(cell, column, "{} ({})", "count", "percent") for cell in cells)]
        else:
            cells = column.as_number or ()
            yield [
                f"{column.name}, mean (SD)",
                *(self._joined(cell, column, "{} ({})", "mean", "sd") for cell in cells),
            ]
            quartiles = (self._joined(cell, column, "{} [{}, {}]", "median", "q1", "q3") for cell in cells)
            yield ["median [Q1, Q3]", *quartiles]
        _, cells = next(column.lines())
        if any(cell.figures.get("missing") != 0 for cell in cells):
            yield ["missing", *(self._shown(cell, "missing") for cell in cells)]

    def _joined(self, cell: Cell, column: Described, pattern: str, *keys: str) -> str:
        texts = [self._shown(cell, key, column) for key in keys]
        has_more = any(cell.figures.get(key) is not None or key in cell.intervals for key in keys[1:])
        return pattern.format(*texts) if has_more else texts[0]

    def _shown(self, cell: Cell, key: str, column: Described | None = None) -> str:
        value = cell.figures.get(key)
        if value is None and key in cell.intervals:
            return f"<{figure(cell.intervals[key][1], 2)}"
        if value is None:
            is_undefined = cell.figures.get("count") in (0, 1) and key != "missing"
            return WITHHELD if self.basis.limited and not (self.basis.privacy or is_undefined) else _NOTHING
        is_count = key in ("count", "missing")
        text = column.plain(key, value) if column else value
        if not isinstance(text, str):
            digits = _digits(value, cell.figures.get("sd"))
            text = f"{value:,.0f}" if is_count else f"{value:.1f}" if key == "percent" else figure(value, digits)
        if key in cell.intervals and key not in ("percent", "q1", "q3"):
            margin = max(abs(end - value) for end in cell.intervals[key])
            return f"{text} ±{f'{margin:,.0f}' if is_count else figure(margin, 2)}" if margin else text
        return f"~{text}" if cell.is_approximate and key in ("mean", "median") else text

    def _comparison(self, column: Described) -> list[str]:
        comparison = column.comparison
        absent = WITHHELD if column.is_test_withheld else _NOTHING
        smd = absent if comparison.smd is None else f"{comparison.smd:.3f}"
        return [smd, absent if comparison.p_value is None else p_value(comparison.p_value)]

    def _all_cells(self) -> Iterator[tuple[Described, Cell]]:
        return ((each, cell) for each in self.columns for _, cells in each.lines() for cell in cells)

    def method(self) -> str:
        words = (
            "Numbers were summarised by their mean and standard deviation and by their median and quartiles, and "
            "categories by counts and by percentages of each group's rows."
        )
        if self.basis.privacy:
            words += " The figures came from counts, clipped sums and histograms with Gaussian noise."
        tests = dict.fromkeys(each.comparison.test for each in self.columns if each.comparison.test)
        if tests:
            words += f" Groups were compared by standardised differences and by tests ({', '.join(tests)})."
        return words

    def notes(self) -> list[str]:
        notes = []
        if self.basis.privacy:
            notes.append("The figures have noise. With 95% confidence, the exact one is within the margin after ±.")
        if any(column.limits for column in self.columns):
            notes.append("A number beyond its column's usual range counts as at the end of that range.")
        if rough := [column.name for column in self.columns if column.comparison.is_rough]:
            notes.append(f"The test of {', '.join(rough)} is rough: a cell expects under {MIN_EXPECTED} rows.")
        if any(cell.is_approximate for _, cell in self._all_cells()):
            notes.append(
                "After ~, a mean and SD are rounded, and quartiles are not interpolated, so that they do not give away "
                "a withheld count."
            )
        return notes

    def withheld(self) -> list[str]:
        def lacking(*keys: str) -> str:
            names = (
                column.name
                for column, cell in self._all_cells()
                if (not column.levels or "count" in keys) and cell.figures.get("count") != 0
                if any(cell.figures.get(key) is None for key in keys)
            )
            return ", ".join(dict.fromkeys(names))

        counts, figures = lacking("count", "missing"), lacking("mean", *QUARTILES)
        if self.basis.privacy:
            return [f"Some figures of {figures} are left out, as the noise would swamp them."] if figures else []
        sentences = []
        if self.basis.limited and counts:
            few = f"1 to {MIN_GROUP_ROWS - 1}"
            sentences.append(f"Counts of {few} rows are withheld, with others that would give them back: {counts}.")
        if self.basis.limited and figures:
            sentences.append(f"Means or quartiles that could describe a few rows are withheld: {figures}.")
        return sentences
