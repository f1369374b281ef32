"""Applies a recipe to a job's tables, and decides whether the cohort allows an analysis.

No row is dropped. One outside the cohort gets the weight 0, so the servers never learn how many there are.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...sharing import ops
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ops import Array
from ...sharing.tracing.circuits import STORED_BOUND
from ..privacy.disclosure import MIN_GROUP_ROWS, MIN_TABLE_ROWS
from ..training.stacking import InputTable
from .recipes import MAX_VALUE, Linear, Recipe

_BLOCK_WORDS = 1 << 23
_CONTAINED_LIMIT = 2.0**20
_CONTAINING_WORK = 120

Exclusive = tuple[tuple[int, ...], ...]
"""Sets of a recipe's outputs, which are bits of which a row has one at most."""


class Rows(NamedTuple):
    """What a recipe gives for all of a job's rows."""

    values: Stored
    """[rows, outputs]."""
    weights: Stored
    """[rows, 1]. It is 1 in the cohort, and 0 elsewhere."""
    tallies: Stored
    """[2, tallied]: the sums of the recipe's tallied bits over all rows, and over other people's."""


@dataclass(frozen=True)
class _Block:
    """Some rows of neighbouring tables, which go through one circuit."""

    recipe: Recipe
    is_foreign: tuple[bool, ...]

    def compute(self, rows: dict[str, Array], secrets: dict[str, Array]) -> dict[str, Array]:
        names = sorted(rows, key=int)
        values = self.recipe.values([(rows[name], secrets[name]) for name in names])
        is_foreign = np.repeat(self.is_foreign, [rows[name].shape[0] for name in names]).astype(np.int64)
        bits = _side_by_side(values, self.recipe.tallied)
        return {
            "rows": _side_by_side(values, [self.recipe.included, *self.recipe.outputs]),
            "tallies": ops.concatenate([bits.sum(0)[None], (bits * is_foreign[:, None]).sum(0)[None]], axis=0)[None],
        }


@dataclass(frozen=True)
class _ContainedBlock(_Block):
    """Gives sound values whatever a table holds, and cannot fail. Where a joined table is false, they are made up.

    A check would not do in a private job, since its failure could depend on the other table's part of the row.
    """

    exclusive: Exclusive

    def compute(self, rows: dict[str, Array], secrets: dict[str, Array]) -> dict[str, Array]:
        names = sorted(rows, key=int)
        steps = [self.recipe.included, *self.recipe.outputs]

        def wanted(_: Array) -> Array:
            return _side_by_side(self.recipe.values([(rows[name], secrets[name]) for name in names]), steps)

        values = ops.contained(wanted, rows[names[0]], limit=_CONTAINED_LIMIT)
        ops.forbid_range_checks(values)
        bits = ops.negative(0.5 - values, 0.25)
        columns = [(bits if self.recipe.steps[step].is_bit else values)[:, [place]] for place, step in enumerate(steps)]
        for places in self.exclusive:
            is_sound = ops.negative(bits[:, [1 + place for place in places]].sum(1, keepdims=True) - 1.5, 0.25)
            for place in places:
                columns[1 + place] = columns[1 + place] * is_sound
        tallies = bits[:, [0] * len(self.recipe.tallied)].sum(0)[None]
        return {"rows": ops.concatenate(columns), "tallies": ops.concatenate([tallies, tallies], axis=0)[None]}


def _side_by_side(values: Sequence[Array], steps: Sequence[int]) -> Array:
    return ops.concatenate([ops.rounded(values[step])[:, None] for step in steps])


def _blocks(tables: Sequence[InputTable], max_rows: int) -> Iterator[list[tuple[InputTable, slice]]]:
    """Cut the tables into blocks. Small tables share one, which saves rounds."""
    block: list[tuple[InputTable, slice]] = []
    room = max_rows
    for table in tables:
        for start in range(0, len(table.rows), max_rows):
            count = min(max_rows, len(table.rows) - start)
            if count > room:
                yield block
                block, room = [], max_rows
            block.append((table, slice(start, start + count)))
            room -= count
    yield block


def _total(tallies: Array) -> dict[str, Array]:
    return {"tallies": tallies.sum(0)}


def apply_recipe(
    engine: Engine,
    recipe: Recipe,
    tables: Sequence[InputTable],
    first_factor: int = 0,
    exclusive: Exclusive | None = None,
) -> Rows:
    """Return a recipe's values for all rows, table after table. Its secrets begin at `first_factor` in each table's.

    A private job gives `exclusive`. Its joined rows are then made sound, and all tallies count the included ones.
    """
    is_contained = exclusive is not None and bool(tables[0].linked_owners)
    work = recipe.work + is_contained * _CONTAINING_WORK * (1 + len(recipe.outputs))
    factors = slice(first_factor, first_factor + recipe.factor_count)
    # A recipe that reads no column still needs the number of rows.
    sources = recipe.sources or [0]
    results = []
    for block in _blocks(tables, max(1, _BLOCK_WORDS // work)):
        rows, secrets = {}, {}
        for number, (table, stretch) in enumerate(block):
            assert table.sources is not None
            assert table.factors is not None
            rows[str(number)] = table.sources[stretch][:, sources]
            secrets[str(number)] = table.factors[factors]
        are_foreign = tuple(table.is_foreign for table, _ in block)
        kind = _ContainedBlock(recipe, are_foreign, exclusive or ()) if is_contained else _Block(recipe, are_foreign)
        results.append(engine.run(kind.compute, rows, secrets))
    stacked = engine.merge([each.pop("rows") for each in results])
    tallies = engine.run(_total, engine.join([each["tallies"] for each in results], axis=0))["tallies"]
    return Rows(stacked[:, 1:], engine.join([stacked[:, :1]], axis=0, bound=1), tallies)


def _check_bounds(bits: Array, numbers: Array) -> dict[str, Array]:
    return {"bits": ops.within(bits, 1), "numbers": ops.within(numbers, MAX_VALUE)}


def check_own_rows(engine: Engine, recipe: Recipe, rows: Rows, tables: Sequence[InputTable]) -> None:
    """Fail the job if the submitter's own rows are out of bounds. Each owner vouches for the rest.

    Such a row could make a sum overflow or a sort go wrong, in a way that depends on the others.
    """
    bits = [place for place, step in enumerate(recipe.outputs) if recipe.steps[step].is_bit]
    block_rows = max(1, _BLOCK_WORDS // 8 // (1 + len(recipe.outputs)))
    ends = itertools.accumulate(len(table.rows) for table in tables)
    for table, end in zip(tables, ends, strict=True):
        is_vouched_for = table.is_foreign and False not in table.linked_owners
        for start in range(end - len(table.rows), 0 if is_vouched_for else end, block_rows):
            block = slice(start, min(start + block_rows, end))
            unchecked = [[rows.weights[block], rows.values[block][:, bits]], [rows.weights[block], rows.values[block]]]
            engine.run(_check_bounds, *(engine.join(parts, axis=1, bound=2 * STORED_BOUND) for parts in unchecked))


def is_small(counts: Array) -> Array:
    """Return 1 for each count of 1 to 4, which no result on other people's rows may show."""
    return ops.negative(counts - (MIN_GROUP_ROWS - 0.5), 0.25) - ops.negative(counts - 0.5, 0.25)


@dataclass(frozen=True)
class _Judge:
    faults: int
    levels: int
    limited: bool
    has_filter: bool
    """Without one, the tables' sizes would give back a withheld count of incomplete rows."""

    def judge(self, tallies: Array) -> dict[str, Array]:
        of_all, of_others = tallies[0], tallies[1]
        count = of_all[1:2]
        incomplete = of_all[:1] - count
        first_level = 2 + self.faults
        is_absent = ops.negative(of_all[1 : first_level + self.levels] - 0.5, 0.25)
        is_too_small = ops.negative(of_others[1:2] - (MIN_TABLE_ROWS - 0.5), 0.25) if self.limited else is_absent[:1]
        of_cells = ops.concatenate([of_others[:1] - of_others[1:2], of_others[first_level:]])
        is_thin = is_small(of_cells) * int(self.limited)
        is_scarce = is_absent[1 + self.faults :] + is_thin[1 : 1 + self.levels]
        found = ops.concatenate([1 - is_absent[1 : 1 + self.faults], is_scarce, is_thin[1 + self.levels :]])
        # Of a tiny cohort, even these flags would describe single rows.
        flags = ops.concatenate([is_too_small, (1 - is_too_small) * found])
        return {
            "flags": flags,
            "refused": ops.negative(0.5 - flags.sum(0, keepdims=True), 0.25),
            "count": count,
            "incomplete": ops.where(is_thin[:1] * int(self.has_filter), count * 0 - 1, incomplete),
        }


def _strictest(one: dict[str, Array], other: dict[str, Array]) -> dict[str, Array]:
    flags = {name: ops.negative(0.5 - one[name] - other[name], 0.25) for name in ("flags", "refused")}
    return one | flags | {"incomplete": ops.minimum(one["incomplete"], other["incomplete"])}


def judge(engine: Engine, recipe: Recipe, rows: Rows, limited: bool, guarded: Sequence[np.ndarray]) -> Values:
    """Return whether an exact analysis is "refused", the "flags" that say why, and the cohort's "count".

    The first flag says that the cohort is too small. Then comes one for each of the recipe's faults, levels and cells.
    "incomplete" counts the selected rows that lack a value, and is -1 where that count is withheld. `guarded` are the
    `guarded_rows`.
    """
    selected = recipe.steps[recipe.selected]
    has_filter = not isinstance(selected, Linear) or bool(selected.sources)
    function = _Judge(len(recipe.faults), len(recipe.levels), limited, has_filter).judge
    verdicts = [engine.run(function, rows.tallies[[0, 0 if each.all() else 1]]) for each in guarded]
    return engine.run(_strictest, *verdicts) if len(verdicts) > 1 else verdicts[0]
