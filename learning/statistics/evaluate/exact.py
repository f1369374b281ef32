"""The exact evaluation. On other people's rows, the servers withhold what would describe a few of them."""

from functools import partial

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...learners.registry import settings_of
from ..base import Cohort, Planned, Statistic
from ..cells.bits import any_of, bit, either, whole
from ..cells.blocks import map_rows, sum_rows
from ..cells.withholding import marked, merged, merged_members, withheld_in_list, withheld_in_table
from ..cohorts import is_small
from ..describe.summaries import summarise
from ..language.columns import Columns
from . import calibration
from .concordance import concordance
from .options import EvaluateOptions
from .reading import SQUARE_SHIFT, read_exact
from .scoring import MAX_SCORE, Validation

_MARGIN = 2.0**-11
"""Log-odds that are this close count as tied. It is a few times what rounding does to equal rows."""
_MARGIN_OF_CURVES = 2.0**-8
"""The same for a model with sigmoids or exponentials inside, which round more."""
_SQUARE_BITS = 20
_CAUTION = (
    "You cannot see the model's parameters. A model that was built to pick out one person could show their values."
)


class Evaluate(Validation, tag="evaluate/1"):
    """Test a model on a cohort, overall and at each site: AUC, calibration and Brier score, or R² and RMSE."""

    @classmethod
    def private_form(cls) -> type[Statistic]:
        from .private import PrivateEvaluate

        return PrivateEvaluate

    @classmethod
    def plan(cls, options: EvaluateOptions, columns: Columns) -> Planned:
        statistic, groups, words = cls.of(options, columns)
        gives = "the model's errors" if statistic.is_number else "the model's accuracy and calibration"
        return Planned(
            statistic, partial(read_exact, options.model, groups), words, f"{gives}, for each group", _CAUTION
        )

    def compute(self, cohort: Cohort) -> Values:
        engine, members, scored = cohort.engine, self.members(cohort), self.scored(cohort)
        is_guarded = cohort.is_foreign.astype(np.int64)[:, None]
        work = 8 + 2 * members.shape[1]
        if self.is_number:
            sums = sum_rows(engine, _sums_of_numbers, [scored["numbers"], members, is_guarded], work=work)
            is_merged = engine.run(_merged_groups, sums["others"])["is_merged"]
            is_thin = _thin_numbers(cohort, scored["numbers"], members, is_merged)
            return engine.run(_released_numbers, sums, is_merged, is_thin)
        label = scored["label"] if self.has_two_classes else cohort.weights
        sums = sum_rows(engine, _sums_of_losses, [scored["losses"], label, members, is_guarded], work=work)
        verdict = engine.run(self._released_losses, sums)
        is_merged = verdict.pop("is_merged")
        if not self.has_two_classes:
            return verdict
        has_curves = self.learner.name == "fuzzy" or settings_of(self.learner).get("activation") == "sigmoid"
        margin = _MARGIN_OF_CURVES if has_curves else _MARGIN
        ranked = concordance(engine, scored, members, sums["all"][:2], margin)
        bins = calibration.binned(engine, scored, members, is_guarded, ranked.ascending, cohort.count, margin)
        is_shown = verdict["is_shown"][:, 2]
        return (
            verdict
            | engine.run(calibration.released_bins, bins, is_merged, is_shown)
            | engine.run(_released_concordance, ranked.figures, is_shown)
        )

    def _released_losses(self, sums: dict[str, Array]) -> dict[str, Array]:
        """Return the sizes, [slots, 3] of the losses with whether each is shown, and the groups that show nothing."""
        others = whole(sums["others"], MAX_ROWS)
        classes, sizes = others[:2], others[:2].sum(0)
        is_merged = lacks_size = withheld_in_list(sizes)
        has_classes = _has_enough(sizes)
        if self.has_two_classes:
            withheld = withheld_in_table(merged(classes, is_merged))
            is_merged = either(is_merged, any_of(withheld.cells[:, :-1], 0)[0])
            has_classes = has_classes * (1 - any_of(withheld.totals, 0))
        hits = withheld_in_table(merged(ops.concatenate([(sizes - others[2])[None], others[2:3]], axis=0), is_merged))
        has_hits = 1 - any_of(ops.concatenate([hits.cells[:, :-1], hits.totals[:, None]]), 0)[0]
        is_shown = ops.concatenate([1 - is_merged, has_classes]) * has_classes
        # The squared errors of a confident model add up to about the number of its wrong rows.
        with_hits = (is_shown * has_hits)[:, None]
        are_shown = bit(
            ops.concatenate([with_hits, with_hits, is_shown[:, None] if self.has_two_classes else with_hits])
        )
        return {
            "sizes": marked(sums["all"][:2].sum(0), lacks_size),
            "losses": precise.product(_by_slot(sums["all"][2:]), are_shown, MAX_ROWS),
            "is_shown": are_shown,
            "is_merged": is_merged,
        }


def _has_enough(sizes: Array) -> Array:
    return 1 - bit(is_small(sizes.sum(0, keepdims=True)))


def _by_slot(sums: Array) -> Array:
    """Return [..., groups] as [groups + 1, ...], with the overall sums last."""
    return ops.concatenate([sums, sums.sum(-1, keepdims=True)]).mT


def _sums_of_losses(losses: Array, label: Array, members: Array, is_guarded: np.ndarray) -> dict[str, Array]:
    terms = ops.known_within(ops.concatenate([1 - label, label, losses]), 1.001)
    members, rows = whole(members, 1), 1.001 * members.shape[0]
    return {
        "all": precise.matmul(terms.mT, members, rows),
        "others": precise.matmul((terms[:, :3] * is_guarded).mT, members, rows),
    }


def _released_concordance(figures: Array, is_shown: Array) -> dict[str, Array]:
    return {"concordance": ops.known_within(figures, 2) * bit(is_shown)[:, None]}


def _sums_of_numbers(numbers: Array, members: Array, is_guarded: np.ndarray) -> dict[str, Array]:
    members, numbers = whole(members, 1), ops.known_within(numbers, 2 * MAX_SCORE)
    squares = precise.rounded(precise.product(numbers, numbers), _SQUARE_BITS)
    sums = precise.matmul(ops.concatenate([numbers, squares]).mT, members, members.shape[0] * (2 * MAX_SCORE) ** 2)
    limbs = precise.to_limbs(precise.shifted(sums, -SQUARE_SHIFT))
    return {"limbs": limbs, "sizes": members.sum(0), "others": (members * is_guarded).sum(0)}


def _merged_groups(sizes: Array) -> dict[str, Array]:
    return {"is_merged": withheld_in_list(whole(sizes, MAX_ROWS))}


def _thin_numbers(cohort: Cohort, numbers: Stored, members: Stored, is_merged: Stored) -> Stored:
    """Return [2, slots]: where the errors, and the targets, vary in only a few of other people's rows."""
    engine = cohort.engine
    if not cohort.limited:
        return engine.constant(np.zeros((2, 1)))
    if members.shape[1] > 1:
        members = map_rows(engine, merged_members, [members], is_merged, work=members.shape[1])["members"]
    table = engine.join([numbers, cohort.weights], axis=1)
    return summarise(engine, table, np.array([[0, 2], [1, 2]]), np.flatnonzero(cohort.is_foreign), members)["is_thin"]


def _released_numbers(sums: dict[str, Array], is_merged: Array, is_thin: Array) -> dict[str, Array]:
    is_merged, is_thin = whole(is_merged, 1), any_of(whole(is_thin, 1), 0)[0]
    # The overall sums would give back those of a group that was withheld alone.
    of_groups = (1 - is_merged) * (1 - any_of(is_thin, 0))
    is_shown = bit(ops.concatenate([of_groups, _has_enough(whole(sums["others"], MAX_ROWS)) * (1 - is_thin[-1:])]))
    limbs = precise.product(_by_slot(sums["limbs"]), is_shown[:, None], 2.0**27)
    return {"sizes": marked(sums["sizes"], is_merged), "limbs": limbs, "is_shown": is_shown}
