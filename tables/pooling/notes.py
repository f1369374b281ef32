"""Words what a pool agreed on for each column, and what it does without."""

from collections import defaultdict
from collections.abc import Collection

from ..columns import Category, Constant, Number
from ..encoding import describe_kind, note_on_rare
from ..reading.sheet import quoted
from .cards import CardColumn
from .matched import MatchedColumn

_MAX_NAMED_TABLES = 3


def note_on(kind: Number | Category | Constant, column: MatchedColumn, is_target: bool) -> str:
    """Return a column's kind, and which of its values the tables lack or withhold. A target has all its classes."""
    if is_target and isinstance(kind, Category):
        note = f"{len(kind.categories)} categories ({', '.join(map(quoted, kind.categories))})"
    else:
        note = describe_kind(kind)
    if isinstance(kind, Constant):
        is_exact = all(each.is_exact for each in column.categories.values()) and not any(
            each.typical == 0 for each in column.numbers.values()
        )
        return note if is_exact else "constant but for a few rows at most, so it has no effect"
    stored = column.categories if isinstance(kind, Category) else column.numbers
    missing = sum(each.gaps.count for each in stored.values())
    if missing and not is_target:
        note += f", {missing:,} missing"
    if isinstance(kind, Category) and not is_target:
        known = {column.key(spelling) for each in column.categories.values() for spelling in each.counts}
        note += note_on_rare(len(known) - len(kind.categories))
    if empty := [table for table in column.entries if table not in stored]:
        note += f"; empty in {_named(empty)}"
    if withholding := [table for table, each in stored.items() if each.gaps.withheld]:
        note += f"; rare values withheld by {_named(withholding)}"
    return note


def why_left_out(entries: dict[str, CardColumn], table_count: int) -> str:
    """Return the reasons for which tables leave a column out, given the entries of those that do."""
    tables_by_reason = defaultdict(list)
    for table, entry in entries.items():
        tables_by_reason[entry.why_left_out or "it identifies rows"].append(table)
    return "; ".join(
        reason if len(tables) == table_count else f"in {_named(tables)}, {reason}"
        for reason, tables in tables_by_reason.items()
    )


def _named(tables: Collection[str]) -> str:
    named = ", ".join(list(tables)[:_MAX_NAMED_TABLES])
    if len(tables) > _MAX_NAMED_TABLES:
        named += f" and {len(tables) - _MAX_NAMED_TABLES} more"
    return named
