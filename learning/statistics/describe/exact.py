"""The exact Table 1. On other people's rows, the servers withhold what would describe a few of them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from ....schemas.errors import InputError
from ....schemas.jobs import MAX_ROWS
from ....schemas.wire import Index
from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..base import Cohort, Planned, Statistic
from ..cells.bits import at_least, bit, either, whole
from ..cells.blocks import map_rows, sum_rows
from ..cells.withholding import marked, merged, merged_members, withheld_in_list, withheld_in_table
from ..language.columns import Columns, Factor
from . import limits
from .options import MAX_COLUMNS, DescribeOptions, chosen_columns, groups_of
from .reading import ExactNumber, read_exact
from .summaries import summarise

MAX_GROUPS = 100
MAX_CELLS = 100_000

Places = tuple[Index, ...]


class Tabulation(Statistic):
    """What both forms of a Table 1 have. A number counts as a factor whose one level is that it is known."""

    command = "describe"
    options = DescribeOptions

    groups: Annotated[Places, Field(max_length=MAX_GROUPS)]
    factors: Annotated[tuple[Annotated[Places, Field(min_length=1)], ...], Field(max_length=MAX_COLUMNS)]
    numbers: Annotated[tuple[Annotated[Places, Field(min_length=2, max_length=3)], ...], Field(max_length=MAX_COLUMNS)]
    """Each one's bit for being known, and then its values."""

    @property
    def tables(self) -> tuple[Places, ...]:
        return *self.factors, *(number[:1] for number in self.numbers)

    @property
    def exclusive(self) -> tuple[Places, ...]:
        return tuple(filter(None, (self.groups, *self.factors)))

    def check(self, width: int, rows: int) -> None:
        places = [place for each in (self.groups, *self.factors, *self.numbers) for place in each]
        if not self.tables or max(places) >= width:
            raise InputError("The table does not fit its recipe.")
        if len(self.tables) * (max(map(len, self.tables)) + 2) * (len(self.groups) + 2) > MAX_CELLS:
            raise InputError("The table is too large.", remedy="Describe fewer columns at a time, or fewer groups.")

    def members(self, cohort: Cohort) -> Stored:
        """Return each row's bit for each group. Without groups, the cohort is the only one."""
        return cohort.values[:, list(self.groups)] if self.groups else cohort.weights

    def counts(self, values: Array, members: Array) -> Array:
        """Return a block's [tables, levels + 1, groups]. Short tables are filled with zeros, and gaps come last."""
        places = [place for table in self.tables for place in table]
        sums = ops.known_within(values[:, places], 3).mT @ members
        layout = np.full((len(self.tables), max(map(len, self.tables))), len(places))
        layout[np.arange(layout.shape[1]) < np.array([*map(len, self.tables)])[:, None]] = np.arange(len(places))
        levels = ops.concatenate([sums, sums[:1] * 0], axis=0)[layout]
        return ops.concatenate([levels, members.sum(0) - levels.sum(1, keepdims=True)], axis=1)


def in_words(names: list[str], groups: Factor | None) -> str:
    """Return what an owner reads of a Table 1."""
    return f"a description of {', '.join(names)}" + (f", by {groups.name}" if groups else "")


class Describe(Tabulation, tag="describe/1"):
    """Describe a cohort's columns, overall and by group, as a paper's Table 1 does."""

    @classmethod
    def private_form(cls) -> type[Statistic]:
        from .private import PrivateDescribe

        return PrivateDescribe

    @classmethod
    def plan(cls, options: DescribeOptions, columns: Columns) -> Planned:
        groups = groups_of(options.by, columns, MAX_GROUPS)
        chosen = chosen_columns(options, columns, ExactNumber.of)
        statistic = cls(
            groups=groups.places if groups else (),
            factors=tuple(each.places for each in chosen.values() if isinstance(each, Factor)),
            numbers=tuple(
                (each.known, each.measure.place) for each in chosen.values() if isinstance(each, ExactNumber)
            ),
        )
        gives = "counts, means, standard deviations and quartiles"
        return Planned(statistic, partial(read_exact, chosen, groups), in_words(list(chosen), groups), gives)

    def compute(self, cohort: Cohort) -> Values:
        engine, members = cohort.engine, self.members(cohort)
        work = sum(map(len, self.tables)) + members.shape[1]
        is_foreign = cohort.is_foreign.astype(np.int64)[:, None]
        counts = sum_rows(engine, self._count, [cohort.values, members, is_foreign], work=work)
        if not cohort.limited:
            return engine.run(_all_counts, counts["all"]) | self._numbers(cohort, members, None)
        verdict = engine.run(_Withholding(members.shape[1] > 1).decide, counts)
        released = {name: verdict[name] for name in ("sizes", "cells", "totals")}
        return released | self._numbers(cohort, members, verdict)

    def _count(self, values: Array, members: Array, is_foreign: np.ndarray) -> dict[str, Array]:
        counts = self.counts(values, ops.concatenate([bit(members), bit(members) * is_foreign]))
        return {"all": counts[..., : members.shape[1]], "others": counts[..., members.shape[1] :]}

    def _numbers(self, cohort: Cohort, members: Stored, verdict: Values | None) -> Values:
        if not self.numbers:
            return {}
        engine, places = cohort.engine, np.array([(number[1], number[0]) for number in self.numbers])
        has_merged = verdict is not None and members.shape[1] > 1
        if verdict and has_merged:
            members = map_rows(engine, merged_members, [members], verdict["is_merged"], work=members.shape[1])[
                "members"
            ]
        figures = summarise(engine, cohort.values, places, np.arange(len(cohort)), members)
        if not verdict:
            return engine.run(limits.unlimited, figures)
        others = figures
        if not cohort.is_foreign.all():
            others = summarise(engine, cohort.values, places, np.flatnonzero(cohort.is_foreign), members)
        counts = {name: verdict[name][len(self.factors) :] for name in ("is_withheld", "at_least")}
        shown = engine.run(limits.limited, figures, others, counts)
        slots = [*range(len(self.groups)), -1] if has_merged else [0]
        return {name: values[:, slots] for name, values in shown.items()}


def _all_counts(counts: Array) -> dict[str, Array]:
    return {"sizes": counts[0].sum(0), "cells": counts, "totals": counts.sum(-1)}


@dataclass(frozen=True)
class _Withholding:
    has_groups: bool

    def decide(self, counts: dict[str, Array]) -> dict[str, Array]:
        """Return the counts to release, and what `limits.limited` needs to know of the numbers' counts."""
        of_all, of_others = (whole(counts[name], MAX_ROWS) for name in ("all", "others"))
        is_merged = withheld_in_list(of_others[0].sum(0))
        table = merged(of_others, is_merged)
        withheld = withheld_in_table(table)
        # Anybody can tell how many gaps a block has in all. Where even that is withheld, they are few, or nearly all.
        gaps = table[:, -1]
        is_few = 1 - at_least(gaps.sum(-1, keepdims=True), MIN_GROUP_ROWS)
        is_withheld = ops.concatenate([withheld.cells[:, 0], withheld.totals[:, :1]])
        sizes = ops.concatenate([table.sum(1), table.sum((1, 2))[:, None]])
        in_block = (gaps * withheld.cells[:, -1]).sum(-1, keepdims=True)
        most_gaps = ops.where(withheld.totals[:, -1:], sizes - is_few * (sizes - (MIN_GROUP_ROWS - 1)), in_block)
        slots = slice(None) if self.has_groups else slice(-1, None)
        return {
            "sizes": marked(of_all[0].sum(0), is_merged),
            "cells": marked(of_all, either(withheld.cells[..., :-1], is_merged)),
            "totals": marked(of_all.sum(-1), withheld.totals),
            "is_merged": is_merged,
            "is_withheld": is_withheld[:, slots],
            "at_least": (sizes - most_gaps)[:, slots],
        }
