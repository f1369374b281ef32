"""A cohort's layout on shares: every row is copied equally often, and no copy crosses a fold."""

import numpy as np
import pytest
from parties import run_parties

from warifu.learning.training.cohorts.gathering import fill, gather
from warifu.learning.training.folds import Copies, Folds, strand_count
from warifu.sharing.engine import PlainEngine

BOUND = 1024


def numbered(rows, size):
    """Return a table with each of the cohort's rows' numbers, from 1 on, and its weights."""
    weights = (np.random.default_rng(size).permutation(rows) < size)[:, None].astype(float)
    return np.arange(1, rows + 1)[:, None] * weights, weights


@pytest.mark.parametrize(("size", "strands"), [(1, 1), (7, 7), (40, 3), (200, 1), (300, 2), (301, 3)])
def test_each_row_of_a_strand_has_equally_many_copies(size, strands):
    def program(engine, table, weights):
        gathered, weights = gather(engine, table, weights, BOUND, 0, strands)
        engine.release(0, {"gathered": gathered, "filled": fill(engine, gathered, weights, strands, BOUND)})

    table, weights = numbered(301, size)
    opened = run_parties(program, [table, weights], [BOUND, 1], workers=2).opened()
    gathered, filled = opened["gathered"], opened["filled"]
    assert sorted(gathered[:size, 0]) == table[table > 0].tolist()
    assert not gathered[size:].any()
    for strand in range(strands):
        rows, copies = np.unique(filled[strand::strands], return_counts=True)
        assert rows.tolist() == sorted(gathered[strand:size:strands, 0])
        assert np.ptp(copies) <= 1


def test_no_copy_of_a_tested_or_held_out_row_is_trained_on():
    engine = PlainEngine()
    random = np.random.RandomState(0)
    strands = strand_count(folds=3, patience=1)
    gathered, weights = gather(engine, *numbered(1000, 90), BOUND, 0, strands)
    filled = fill(engine, gathered, weights, strands, BOUND)
    rows = Folds(engine, filled, [np.arange(len(filled))], copies=Copies(gathered, weights, 3))
    for tested in rows.cut(3, random):
        held_out, trained = rows.with_rows([np.delete(rows.row_numbers[0], tested)]).hold_out(4096, random)
        parts = [set(filled[numbers, 0]) for numbers in (tested, *held_out.row_numbers, *trained.row_numbers)]
        assert len(parts[0]) == 30
        assert 8 <= len(parts[1]) <= 10
        assert sum(map(len, parts)) == len(set.union(*parts)) == 90
