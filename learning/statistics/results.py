"""What an analysis gives its user: figures for a program, and tables, charts and sentences for a reader."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ...schemas.errors import WarifuError
from ...schemas.wire import Record
from ..privacy.accounting import Guarantee

if TYPE_CHECKING:
    import pandas as pd

CONFIDENCE = 0.95
NORMAL_QUANTILE = 1.959963984540054
"""The half-width of an interval, in standard errors."""
WITHHELD = "withheld"


@dataclass(frozen=True)
class Table:
    """A table as it is printed. The first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def as_html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        caption = f"<caption>{html.escape(self.caption)}</caption>" if self.caption else ""
        body = "\n".join(line(row, "td") for row in self.rows)
        return f"<table>{caption}<thead>{line(self.header, 'th')}</thead><tbody>\n{body}</tbody></table>"


@dataclass(frozen=True)
class Line:
    """A named series of points, with the ends of an interval at each."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True)
class Curves:
    """A chart of probabilities: survival against time, a ROC curve, or calibration."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    steps: bool = False
    """Whether a line keeps its height until the next point."""
    diagonal: bool = False
    """Whether both axes run from 0 to 1, with the line y = x for comparison."""

    @property
    def description(self) -> str:
        return f"{self.title}: {self.y_label} against {self.x_label}"


@dataclass(frozen=True)
class Forest:
    """A chart of estimates with their intervals, one below the other."""

    axis_label: str
    labels: Sequence[str]
    estimates: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]
    are_ratios: bool = False
    """Whether the axis is logarithmic, and no effect is 1."""

    @property
    def description(self) -> str:
        return f"Forest plot: {self.axis_label}"


Chart = Curves | Forest


class Match(Record):
    """How a join went."""

    table: str
    key: str
    is_left: bool
    rows: int | None
    """How many of the stacked rows have a match, whatever the filter. None if all but 1 to 4 have."""
    noise: float | None = None
    """In a private job, the standard deviation of that count, which is then one of people."""
    with_target: bool = False
    """Whether rows that lack the target were left out first."""

    def in_words(self) -> str:
        count = "All but under 5 of the" if self.rows is None else f"{self.rows:,}"
        if self.noise is not None:
            count = f"About {count} (± {NORMAL_QUANTILE * self.noise:,.0f})"
        unit = "rows" if self.noise is None else "people"
        others = "The others lack its columns" if self.is_left else "The others are left out"
        return (
            f"{count} {unit} have {'a target and ' * self.with_target}a match in {self.table}, by {self.key}. {others}."
        )


@dataclass(frozen=True)
class Basis:
    """What a result rests on."""

    rows: int | None
    """The size of the cohort. None in a private job, whose analysis has its own estimate."""
    incomplete: int | None
    """How many more rows pass the filter but lack a value. None if that is withheld, or if the job is private."""
    where: str
    sites: tuple[str, ...]
    limited: bool
    """Whether the rows include other people's, so that small cells are withheld."""
    privacy: Guarantee | None
    rounds: int
    """Those of the whole job."""
    notes: tuple[str, ...] = ()
    """Sentences on how the columns were read."""
    matches: tuple[Match, ...] = ()

    def in_words(self) -> str:
        """Return a sentence or two on the cohort."""
        where = f" where {self.where}" if self.where else ""
        joins = "".join(f"{match.in_words()} " for match in self.matches)
        if self.rows is None:
            return f"{joins}The rows{where}." if where else joins.strip() or "All rows."
        words = f"{joins}{'The cohort has ' if joins else ''}{self.rows:,} rows{where}."
        if self.incomplete != 0:
            count = "Under 5" if self.incomplete is None else f"{self.incomplete:,}"
            words += f" {count} more {'lacks a value, and is' if count == '1' else 'lack a value, and are'} left out."
        return words


@dataclass(frozen=True)
class Result(ABC):
    """The result of one analysis. A figure that is withheld is None."""

    basis: Basis

    records_name: ClassVar[str]
    """The key of `records` in `to_json`, such as "terms"."""

    @property
    @abstractmethod
    def title(self) -> str:
        """A heading, such as "Logistic regression of death"."""

    @property
    def rows(self) -> int | None:
        """The size of the cohort."""
        return self.basis.rows

    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """Return the main figures, as one dict of plain values for each row of a table."""

    def figures(self) -> dict[str, Any]:
        """Return the further plain values for `to_json`."""
        return {}

    @abstractmethod
    def tables(self) -> list[Table]:
        """Return the result as a paper would print it."""

    def charts(self) -> list[Chart]:
        return []

    @abstractmethod
    def method(self) -> str:
        """Return a few sentences for a paper's methods, in the past tense."""

    def withheld(self) -> list[str]:
        """Return a sentence on each kind of figure that was withheld from this result."""
        return []

    def notes(self) -> list[str]:
        """Return what else a reader must know to read the tables."""
        return []

    def remarks(self) -> list[str]:
        """Return all the sentences that go below the tables."""
        return [self.basis.in_words(), *self.notes(), *self.basis.notes, *self.withheld()]

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values."""
        basis = self.basis
        common = {
            "rows": self.rows,
            "incomplete": basis.incomplete,
            "rounds": basis.rounds,
            "privacy": basis.privacy and basis.privacy.model_dump(),
            "notes": [*self.notes(), *basis.notes],
            "withheld": self.withheld(),
        }
        common |= {"matches": [match.model_dump() for match in basis.matches]} if basis.matches else {}
        return _finite(common | self.figures() | {self.records_name: self.records()})

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.records())

    def _repr_html_(self) -> str:
        remarks = html.escape(" ".join(self.remarks()))
        tables = "".join(table.as_html() for table in self.tables())
        return f"<p><b>{html.escape(self.title)}</b></p>{tables}<p>{remarks}</p>"


@dataclass(frozen=True)
class Section:
    """One analysis of a job, and how it went."""

    command: str
    title: str
    words: str
    """What was asked for."""
    outcome: Result | WarifuError
    """Its result, or why it has none."""

    def result(self) -> Result:
        """Return the result, or raise the reason why there is none."""
        if isinstance(self.outcome, WarifuError):
            raise self.outcome
        return self.outcome


def _finite(value: Any) -> Any:
    """Return plain values with None for each infinity or NaN, which JSON cannot spell."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def figure(value: float | None, digits: int = 3) -> str:
    """Return a number with this many significant digits, or with all that it has before the point."""
    if value is None:
        return WITHHELD
    if not math.isfinite(value) or not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(decimals, 0)}f}"


def p_value(value: float | None) -> str:
    """Return a p-value as journals print it."""
    if value is None:
        return WITHHELD
    return "<0.001" if value < 0.001 else f"{value:.3f}"
