"""The noisy size of a cohort. A private job's steps follow it, and never the true size."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored
from ....sharing.ops import Array, PublicArray
from ...training.cohorts.size import SecretSize
from ..gate import Gate
from .rows import PrivateRows, RowLayout

_MIN_DEVIATIONS = 2


class NoisyCohort(NamedTuple):
    """What a mechanism needs to know of a cohort."""

    size: SecretSize
    pace: Callable[[int], float]
    """Gives the factor on the learning rate for a cohort of so many people."""


@dataclass(frozen=True)
class _Counter:
    layout: RowLayout

    def count(self, rows: Array) -> Array:
        row = self.layout.split(rows)
        assert row.weight is not None
        return row.weight.sum(0)


def _held_between(count: Array, low: PublicArray, high: PublicArray) -> dict[str, Array]:
    above_low = count - low
    below_high = high - count
    held = count - ops.negative(above_low) * above_low + ops.negative(below_high) * below_high
    return {"count": held[None]}


def noisy_size(rows: PrivateRows, gate: Gate, people: int, part: Fraction) -> tuple[Stored, SecretSize]:
    """Return the noisy count of the cohort's people, and the size to train by. It spends `part` of the job's rho.

    That size is no smaller than what noise alone could give, so an empty cohort trains like a small one.
    """
    sums = rows.add_up(_Counter(rows.layout).count, size=1, reach=1.0, work_per_row=1)
    noisy = gate.noisy(*sums, part)
    lowest = min(people, max(1.0, _MIN_DEVIATIONS * gate.deviation(sums.sensitivity, part)))
    count = rows.engine.run(_held_between, noisy, float(lowest), float(people))["count"]
    return noisy, SecretSize.of(rows.engine, count, np.array([[people]]))


def _scaled(sums: Array, factor: Array) -> dict[str, Array]:
    return {"sums": sums * ops.within(factor, 1)}


def as_of_all_rows(noisy: Stored, size: SecretSize, factor: Stored) -> Stored:
    """Return a cohort's noisy sums times a factor of at most 1, scaled up as if they were over all people."""
    scaled = size.engine.run(_scaled, noisy[None], factor)
    return size.in_full(scaled)["sums"][0]
