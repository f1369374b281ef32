"""Keeps a join from singling anybody out, and counts its matches.

An exact result needs enough different keys with a match. In a private job the rows of one key share the weight of one
person, because a joined row reaches them all.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import MAX_ROWS, MAX_ROWS_PER_PERSON
from ...schemas.wording import phrase
from ...sharing import ops, precise
from ...sharing.blocks import added_up, map_rows, row_blocks, run_on_blocks
from ...sharing.engine import Stored
from ...sharing.linking import Runs
from ...sharing.ops import Array
from ...sharing.ring import PRECISION
from ...sharing.tracing.circuits import STORED_BOUND
from ..privacy.disclosure import MIN_TABLE_ROWS
from ..privacy.gate import MATCHES, Gate
from ..statistics.cohorts import is_small
from ..statistics.language.variables import Link
from ..statistics.plans import Plan
from ..statistics.results import Match
from ..training.stacking import InputTable
from .layout import Linkage

_REFUSALS = "join_refusals"
_PRODUCT_BYTES = 64
_WEIGHT_BYTES = 2000
_WEIGHT_MARGIN = 1.01
"""Covers the rounding of one key's weights."""


def weighs_by_key(limited: bool, are_foreign: Sequence[bool]) -> bool:
    """Return whether a private job's guarantee covers a joined table, given whose each of those is."""
    return any(are_foreign) or not limited


@dataclass(frozen=True)
class Matches:
    """Which stacked rows have a match in which link. In the `runs`, the links come first."""

    runs: Runs
    stacked: Sequence[InputTable]
    """Other people's come first."""
    links: Sequence[InputTable]
    matched: Stored
    """[rows, links]."""
    linkage: Linkage

    @property
    def _blocks(self) -> list[slice]:
        return row_blocks(len(self.matched), _PRODUCT_BYTES * len(self.links))

    def admit_exact(self, gate: Gate) -> bool:
        """Hand the gate the numbers of matches, or end the job because they are too few, and return False."""
        engine, limited = gate.engine, gate.policy.limited
        rows = len(self.matched)
        is_foreign = np.repeat([table.is_foreign for table in self.stacked], [len(each.rows) for each in self.stacked])
        of_links = np.array([link.is_foreign for link in self.links])
        block = {"matched": self.matched, "counts": (is_foreign[:, None] | of_links | (not limited)).astype(np.int64)}
        if limited:
            block["repeats"] = self.runs.repeats(len(self.links))
        sums = added_up(engine, run_on_blocks(engine, _count, [block], self._blocks))

        sums["own_repeats"] = engine.constant(np.zeros(1))
        if of_links.any() and not is_foreign.all():
            first_own = len(self.links) + sum(table.is_foreign for table in self.stacked)
            sums["own_repeats"] = engine.run(_total, self.runs.repeats(first_own))["total"]
        needed = [MIN_TABLE_ROWS if limited else int(not is_left) for is_left in self.linkage.keeps_unmatched]
        verdict = engine.run(_Judge(tuple(needed), rows, limited).judge, sums)
        if engine.decide(verdict["refused"]):
            gate.result({_REFUSALS: verdict["flags"]})
            return False
        gate.add_matches(verdict["matches"])
        return True

    def admit_private(self, gate: Gate) -> Stored:
        """Hand the gate the numbers of matches, and return the rows' weights. Nothing here can fail."""
        engine = gate.engine
        given = [
            engine.constant(np.ones((len(table.rows), 1))) if table.weights is None else table.weights
            for table in self.stacked
        ]
        # Each table is checked by itself, so a failure says nothing of another.
        weights = map_rows(
            engine, _within_unit, {"weights": engine.join(given, 0, STORED_BOUND)}, row_bytes=_WEIGHT_BYTES
        )
        weights = engine.join([weights["weights"]], 0, bound=1)
        block = {"weights": weights[:, :1], "matched": self.matched}
        if weighs_by_key(gate.policy.limited, [link.is_foreign for link in self.links]):
            block["totals"] = self.runs.totals(weights, len(self.links))
        blocks = row_blocks(len(weights), _WEIGHT_BYTES)
        results = run_on_blocks(engine, _Weigher(self.linkage.keeps_unmatched).weigh, [block], blocks)
        weighed = engine.merge([each.pop("weights") for each in results])
        # Without their row in a left join, a person's other rows stay but change. That moves a sum twice as far.
        changes = any(
            is_left and weighs_by_key(gate.policy.limited, [link.is_foreign])
            for is_left, link in zip(self.linkage.keeps_unmatched, self.links, strict=True)
        )
        sensitivity = _WEIGHT_MARGIN * math.sqrt(len(self.links))
        gate.add_matches(added_up(engine, results)["matches"], sensitivity, reach=2 if changes else 1)
        return engine.join([weighed], 0, bound=1)


def _count(block: dict[str, Array]) -> dict[str, Array]:
    matched = precise.whole(block["matched"], 1)
    firsts = matched * (1 - precise.whole(block["repeats"], 1)) if "repeats" in block else matched
    return {"matches": matched.sum(0), "keys": (firsts * block["counts"]).sum(0)}


def _total(bits: Array) -> dict[str, Array]:
    return {"total": precise.total(bits, 0, bits.shape[0])}


@dataclass(frozen=True)
class _Judge:
    needed: tuple[int, ...]
    rows: int
    limited: bool

    def judge(self, sums: dict[str, Array]) -> dict[str, Array]:
        has_repeats = ops.negative(0.5 - sums["own_repeats"], 0.25)
        # Beside a repeat, the other flags could say what one key's rows have matched.
        are_few = ops.negative(sums["keys"] - (np.array(self.needed) - 0.5), 0.25) * (1 - has_repeats)
        flags = ops.concatenate([are_few, has_repeats])
        matches = ops.known_within(sums["matches"], MAX_ROWS)
        is_withheld = is_small(self.rows - matches) * int(self.limited)
        return {
            "flags": flags,
            "refused": ops.negative(0.5 - flags.sum(0, keepdims=True), 0.25),
            "matches": matches - is_withheld * (matches + 1),
        }


def _within_unit(block: dict[str, Array]) -> dict[str, Array]:
    """Return [rows, 2]: the weights brought between 0 and 1, and whether each is above 0."""
    weights = ops.clip(ops.within(block["weights"], 1) - 0.5, 0.5) + 0.5
    return {"weights": ops.concatenate([weights, ops.negative(-weights)])}


@dataclass(frozen=True)
class _Weigher:
    keeps_unmatched: tuple[bool, ...]

    def weigh(self, block: dict[str, Array]) -> dict[str, Array]:
        """Return weights that add up to 1 at most for a key, and are 0 where an inner join has no match."""
        weights = block["weights"]
        if "totals" in block:
            # The sums' rounding allows for only so many rows of a person.
            is_kept = ops.negative(block["totals"][:, 1:] - (MAX_ROWS_PER_PERSON + 0.5), 0.25)
            excess = ops.known_within(precise.product(block["totals"][:, :1], is_kept), MAX_ROWS_PER_PERSON + 1) - 1
            divisor = 1 + excess * ops.negative(-excess)
            shared = precise.quotient(weights, divisor, 0.5, 2 * MAX_ROWS_PER_PERSON, 2, PRECISION)
            weights = ops.known_within(precise.product(shared, is_kept), 1.001)
        matched = precise.whole(block["matched"], 1)
        matches = precise.total(precise.product(matched, weights), 0, 1.001 * weights.shape[0])
        for number, is_left in enumerate(self.keeps_unmatched):
            weights = weights if is_left else precise.product(weights, matched[:, number : number + 1])
        return {"weights": weights, "matches": matches}


def read_matches(released: Mapping[str, np.ndarray], plan: Plan) -> tuple[Match, ...]:
    """Return how many rows have a match in each link, or raise the reason why the job has no result."""
    links = plan.variables.links
    if _REFUSALS in released:
        raise _refusal(int(np.argmax(released[_REFUSALS] > 0.5)), links, plan.policy.limited)
    is_noisy = plan.policy.is_private
    matches = []
    for link, count in zip(links, released.get(MATCHES, ()), strict=True):
        shown = min(max(round(count), 0), plan.rows) if is_noisy or count > -0.5 else None
        noise = float(released[f"{MATCHES}_noise"].item()) if is_noisy else None
        matches.append(Match(table=link.table, key=link.key, is_left=link.is_left, rows=shown, noise=noise))
    return tuple(matches)


def _refusal(flag: int, links: Sequence[Link], limited: bool) -> InputError | NotPermittedError:
    if flag == len(links):
        return NotPermittedError(
            "Your own tables repeat a key. The limits on exact results would count one joined row several times.",
            field="on",
            remedy="Keep one row for each key, or ask for a private result.",
        )
    remedy = "Check that the tables write their keys alike."
    if limited:
        cause = f"Under {MIN_TABLE_ROWS} different keys have a match in {links[flag].table}, or none has."
        return NotPermittedError(cause, field="on", remedy=remedy)
    return InputError(phrase("No row has a match in {}.", links[flag].table), field="on", remedy=remedy)
