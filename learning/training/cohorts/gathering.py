"""Lays a cohort out for learners that pick their rows by public numbers.

First the cohort's rows move to the front of the table. Any first rows are then a sample of it, and their weights say
where it ends. Exact sums come from that table.

Batches come from a second one, which is filled with equally many copies of each of those rows, give or take one. The
rows are dealt in turn to some *strands*: row i, and each of its copies, has a number that equals i modulo the strands.
Folds and held-out rows are whole strands, so no model is tested on a copy of a row that it has trained on.

To fill a strand of L places with n rows, place p takes row floor(p n / L). The difference between each row and the one
before goes to the first of its places, by a secret permutation, and a running sum does the rest at no cost.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....sharing import ops
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array, PublicArray
from ....sharing.sorting import arrange, partition_order, restore

MAX_ROWS = 2_000_000
"""A place's number times the cohort's size must fit the ring."""

_BLOCK_PLACES = 1 << 16
_BLOCK_CELLS = 1 << 21


def is_out(weights: Array) -> dict[str, Array]:
    """Return the "bits" of the rows outside a cohort."""
    return {"bits": 1 - weights}


def gather(
    engine: Engine, table: Stored, weights: Stored, bound: float, seed: int, strands: int = 1
) -> tuple[Stored, Stored]:
    """Return the table and its weights with the cohort first, in a random order. Rows of zeros even the strands out."""
    shuffled = np.random.RandomState([seed, 2]).permutation(len(table))
    order = partition_order(engine, engine.run(is_out, weights[shuffled, 0])["bits"])
    moved = arrange(engine, order, engine.join([table, weights], axis=1)[shuffled])
    padding = engine.constant(np.zeros((-len(table) % strands, moved.shape[1])))
    padded = engine.join([moved, padding], axis=0, bound=bound)
    return padded[:, :-1], engine.join([padded[:, -1:]], axis=0, bound=1)


def _counts(weights: Array) -> dict[str, Array]:
    return {"counts": weights.sum(1)}


@dataclass(frozen=True)
class _Spreader:
    length: int

    def sources(self, counts: Array, places: PublicArray, fractions: PublicArray) -> dict[str, Array]:
        """Return floor(places * counts / length), exactly."""
        counts = ops.known_within(counts, self.length)
        guess = ops.nearly_whole(counts * fractions)
        remainder = ops.known_within(counts * places - guess * self.length, 2 * self.length)
        is_below = ops.negative(remainder[..., None] - np.array([-1, 0, 1]) * self.length + 0.5, 0.25)
        return {"sources": guess + 1 - is_below.sum(-1)}


def _is_repeat(sources: Array) -> dict[str, Array]:
    return {"bits": ops.known_within(1 - (sources[:, 1:] - sources[:, :-1]), 1)}


def _differences(rows: Array) -> dict[str, Array]:
    """Return each row less the one before it. One more place takes the drop after the last."""
    zeros = rows[:, :1] * 0
    return {"values": ops.concatenate([rows, zeros], 1) - ops.concatenate([zeros, rows], 1)}


@dataclass(frozen=True)
class _Summer:
    bound: float

    def running_sums(self, differences: Array) -> dict[str, Array]:
        return {"values": ops.known_within(differences[:, :-1].cumsum(1), self.bound)}


def fill(engine: Engine, table: Stored, weights: Stored, strands: int, bound: float) -> Stored:
    """Return a table of copies of the cohort's rows.

    The table is gathered, zero outside the cohort, and within `bound`. No strand may be empty.
    """
    length = len(table) // strands
    by_strand = np.arange(len(table)).reshape(length, strands).T
    counts = engine.run(_counts, weights[by_strand])["counts"]
    places = np.arange(-1, length + 1)
    blocks = np.array_split(places, math.ceil(len(places) * strands / _BLOCK_PLACES))
    sources = [engine.run(_Spreader(length).sources, counts, block, block / length)["sources"] for block in blocks]
    order = partition_order(engine, engine.run(_is_repeat, engine.join(sources, axis=1))["bits"])

    width = max(1, _BLOCK_CELLS // len(table))
    stretches = [slice(start, start + width) for start in range(0, table.shape[1], width)]
    differences = [engine.run(_differences, table[:, each][by_strand])["values"] for each in stretches]
    spread = restore(engine, order, engine.join(differences, axis=2, bound=2 * bound))
    del differences
    filled = [engine.run(_Summer(bound).running_sums, spread[..., each])["values"] for each in stretches]
    return engine.join(filled, axis=2, bound=bound).reshape(len(table), -1)[by_strand.ravel().argsort()]
