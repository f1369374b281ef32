"""Turns the flags that a linear model's job released into errors and warnings that name the columns.

A job releases one bit for each feature and each kind of finding, and nothing else beside its model and metrics.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....schemas.errors import RangeError, WarifuError
from ....schemas.wording import phrase
from ....sharing.engine import Engine, Values
from ...columns import Feature, Units

_MAX_NAMES = 6


def as_released(engine: Engine, features: int, flags: Values) -> Values:
    """Return every kind of flag as one row, with zeros for those not given. A job joins the rows of all its passes."""
    widths = dict.fromkeys(["collinear", "entangled", "rounded", "separated"], features)
    widths |= dict.fromkeys(["extreme", "overrun", "unsettled"], features + 1)  # with the target or the intercept
    widths["stopped"] = 1
    zeros = {name: engine.constant(np.zeros(width)) for name, width in widths.items()}
    return {name: values[None] for name, values in (zeros | flags).items()}


def _named(features: Sequence[Feature]) -> str:
    names = [f"{feature.name!r:.80}" for feature in features[:_MAX_NAMES]]
    if len(features) > _MAX_NAMES:
        names.append(f"{len(features) - _MAX_NAMES:,} more")
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


@dataclass(frozen=True)
class Findings:
    """A job's flags. Each method returns its warnings, or raises where there is no right answer to give."""

    released: Mapping[str, np.ndarray]
    units: Units

    def _flags(self, name: str) -> np.ndarray:
        """Return the flags that any pass has set. Descent on batches sets none."""
        return self.released.get(name, np.zeros((1, 1))).max(0) > 0.5

    def _flagged(self, name: str) -> list[Feature]:
        """Return the features that have a flag. One more flag may follow theirs, for the intercept or the target."""
        pairs = zip(self.units.features, self._flags(name), strict=False)
        return [feature for feature, flag in pairs if flag and feature.varies]

    def collinearity(self, is_penalised: bool) -> list[str]:
        """Name the features that the others determine, apart from a column's own categories."""
        numbers = [feature for feature in self._flagged("collinear") if feature.is_number]
        named = numbers + [feature for feature in self._flagged("entangled") if not feature.is_number]
        if not named:
            return []
        cause = f"Other columns determine {_named(named)}, or very nearly, so the data cannot tell their slopes apart."
        if numbers and not is_penalised:
            raise WarifuError(
                f"{cause} They are collinear, or have extreme values in the same rows.",
                field="ignore",
                remedy=phrase(
                    "Leave one out with {ignore}, centre a column before taking its powers, or add a penalty with "
                    "{decay}."
                ),
            )
        return [f"{cause} These collinear columns share their effect, so read no slope of theirs alone."]

    def rounding(self, last_place: float) -> list[str]:
        """Name the slopes of least squares that rounding has blurred more than the data's own noise does."""
        rounded = self._flagged("rounded")
        target = self.units.target
        if not rounded or target is None:
            return []
        if self._flags("extreme")[-1]:
            raise RangeError(
                f"A few values of {_named([*self._flagged('extreme'), target])} are so extreme that fixed point loses "
                f"the other rows, and with them the slope of {_named(rounded)}.",
                field="missing",
                remedy=phrase("Correct those values, declare a code as {missing}, or take logarithms."),
            )
        first = rounded[0]
        return [
            f"The fit is so close that rounding limits the slope of {_named(rounded)}, which is near zero. That of "
            f"{_named([first])} may be off by {last_place * target.unit / first.unit:.1g}."
        ]

    def separation(self, is_penalised: bool) -> list[str]:
        """Name the features whose slopes have no finite estimate without a penalty."""
        overrun = self._flagged("overrun")
        separated = overrun or self._flagged("separated")
        if not separated:
            return []
        cause = (
            f"The classes are separated, or nearly so, by {_named(separated)}: without a penalty the slope keeps "
            "growing. A group with no events does that, and so can a few extreme values."
        )
        if overrun or not is_penalised:
            raise WarifuError(
                cause,
                field="decay",
                remedy=phrase("Raise {decay}, merge rare categories, or leave the column out with {ignore}."),
            )
        return [f"{cause} The size of such a slope comes from the penalty, so do not report it as an odds ratio."]

    def convergence(self, was_cut_short: bool) -> list[str]:
        """Name the slopes that the last step still moved. That is an error unless the user chose to stop early."""
        if not self._flags("unsettled").any():
            return []
        unsettled = self._flagged("unsettled")
        moving = f"the slope of {_named(unsettled)}" if unsettled else "the intercept"
        if was_cut_short or self._flags("stopped").any():
            return [f"Training was stopped before it converged: its last step still moved {moving}."]
        raise WarifuError(
            f"Training did not converge: its last step still moved {moving}.",
            field="decay",
            remedy=phrase("Check for extreme values and nearly collinear columns, or raise {decay}."),
        )
