"""What an exact Table 1 withholds of other people's rows, and that nothing in its raw release gives that back."""

import itertools

import numpy as np
import pandas as pd
import pytest
from as_foreign import ForeignJob
from parties import run_parties

from warifu.learning.statistics.describe.exact import _Withholding
from warifu.sharing.engine import PlainEngine

DECIDE = _Withholding(has_groups=True).decide


def released_counts(table):
    """Return all counts that leave the servers, for a table of levels by groups. The last level is "missing"."""
    verdict = PlainEngine().run(DECIDE, {"all": table[None] * 1.0, "others": table[None] * 1.0})
    return np.r_[verdict["cells"].ravel(), verdict["totals"].ravel(), verdict["sizes"]]


def true_counts(tables):
    return np.concatenate([tables.reshape(*tables.shape[:-2], -1), tables.sum(-1), tables.sum(-2)], -1)


def random_table(random):
    """Return a table full of borderline cells, or one as a study has it."""
    shape = random.integers(2, 5, 2)
    if random.random() < 0.5:
        return random.choice([0, 1, 1, 2, 3, 4, 4, 5, 5, 6, 9, 20, 50, 200], shape)
    shares = np.outer(*(random.dirichlet(np.ones(count) * 1.5) for count in shape))
    return random.poisson(random.choice([30, 100, 1000]) * shares)


def moves_within(shape, is_withheld):
    """Return the ways to move one row, or to swap two, that change no count that was shown."""
    unit = np.eye(np.prod(shape), dtype=int).reshape(-1, *shape)
    moves = [one - other for one, other in itertools.permutations(unit, 2)]
    for levels, groups in itertools.product(*(itertools.permutations(np.eye(n, dtype=int), 2) for n in shape)):
        moves.append(np.outer(np.subtract(*levels), np.subtract(*groups)))
    moves = np.array(moves)
    return moves[~true_counts(moves)[:, ~is_withheld].any(1)]


def unexplained(table, random):
    """Return the withheld counts that have the same value in every table found to give the same release."""
    released, truth = released_counts(table), true_counts(table)
    is_open = (released < 0) & (truth > 0)
    if not is_open.any():
        return is_open
    moves = moves_within(table.shape, released < 0)
    for depth in (1, 2, 3, 5):
        lengths = random.choice([1, 1, 1, 2, 3, 4, 5, 16, 45, 195], (5000, depth, 1, 1))
        others = table + (moves[random.integers(len(moves), size=(5000, depth))] * lengths).sum(1)
        for other in np.unique(others[(others >= 0).all((1, 2))], axis=0):
            differs = true_counts(other) != truth
            if (differs & is_open).any() and np.array_equal(released_counts(other), released):
                is_open &= ~differs
            if not is_open.any():
                return is_open
    return is_open


@pytest.mark.parametrize("tables", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_no_withheld_count_can_be_worked_out_from_the_release_and_the_rule(tables):
    random = np.random.default_rng(tables)
    tried = 0
    for table in filter(lambda each: each.sum() >= 20, (random_table(random) for _ in range(tables))):
        released, truth = released_counts(table), true_counts(table)
        assert np.array_equal(released[released >= 0], truth[released >= 0])
        assert (released[(truth > 0) & (truth < 5)] == -1).all()
        assert not unexplained(table, random).any(), table
        tried += (released < 0).any()
    assert tried > tables / 2


@pytest.mark.parametrize(
    "table",
    [
        [[200, 0, 0, 9], [4, 50, 50, 5]],
        [[100, 100, 50, 30], [0, 6, 1, 200], [200, 4, 200, 0]],
        [[0, 5, 200, 1], [100, 100, 4, 4]],
        [[200, 1, 0, 5], [4, 0, 0, 0], [0, 100, 100, 100]],
        [[100, 50], [200, 1], [4, 6]],
        [[1, 50], [6, 4], [50, 30], [0, 200]],
        [[200, 4], [50, 20], [1, 50], [0, 50]],
    ],
)
def test_cells_of_one_and_four_beside_zeros_cannot_be_worked_out(table):
    assert not unexplained(np.array(table), np.random.default_rng(0)).any()


def test_shares_withhold_what_floats_do():
    random = np.random.default_rng(0)
    tables = np.array(
        [random.multinomial(size, random.dirichlet(np.ones(5))) for _ in range(40) for size in (30, 90, 400)]
    )
    tables = tables.reshape(40, 3, 5).transpose(0, 2, 1) * 1.0

    def program(engine, counts):
        engine.release(0, engine.run(DECIDE, {"all": counts, "others": counts}))

    opened = run_parties(program, [tables], [2.0**28], workers=2).opened()
    for name, values in PlainEngine().run(DECIDE, {"all": tables, "others": tables}).items():
        assert np.array_equal(opened[name], values), name


def test_one_small_cell_costs_only_three_others():
    table = np.array([[900, 800, 700, 600], [200, 300, 250, 150], [90, 70, 80, 60], [12, 3, 9, 14], [0, 0, 0, 0]])
    assert (released_counts(table) < 0).sum() == 4


def patients(rows=300):
    random = np.random.default_rng(rows)
    arms = np.resize(["a", "b", "c"], rows)
    return pd.DataFrame({"arm": arms, "age": random.integers(30, 90, rows) * 1.0, "lab": random.lognormal(0, 1, rows)})


def cells_of(outcome, column):
    return {
        cell["group"]: cell for cell in outcome.result.records() if (cell["column"], cell["level"]) == (column, None)
    }


@pytest.fixture(scope="module")
def awkward():
    frame = patients()
    place = np.arange(len(frame))
    frame["flag"] = (place < 3) * 1
    frame["dose"] = np.select([place == 0, place == 3, frame.arm == "a"], [10, 25, 0], place % 7)
    frame["sparse"] = frame.lab.where(place < 3)
    frame["gappy"] = frame.age.where(place > 1)
    frame["typo"] = frame.age.where(place != 4, 7000)
    return frame, ForeignJob("describe", [frame], by="arm").on_shares()


@pytest.mark.parametrize("column", ["flag", "sparse", "typo"])
def test_no_mean_rests_on_a_few_rows(awkward, column):
    overall = cells_of(awkward[1], column)[None]
    assert (overall["mean"], overall["sd"]) == (None, None)


def test_a_groups_withheld_mean_does_not_follow_from_the_others(awkward):
    cells = cells_of(awkward[1], "dose")
    assert [cell["mean"] is None for cell in cells.values()] == [False, True, False, True]


def test_raw_release_has_zero_for_each_withheld_figure(awkward):
    released = awkward[1].released
    assert set(released) == {"sizes", "cells", "totals", "figures", "is_shown", "step"}
    assert (released["is_shown"] == 0).any()
    assert not released["figures"][released["is_shown"] == 0].any()


def test_a_few_gaps_leave_a_mean_that_fits_each_number_of_gaps(awkward):
    frame, outcome = awkward
    for group, cell in cells_of(outcome, "gappy").items():
        values = (frame if group is None else frame[frame.arm == group]).gappy
        assert (cell["count"], cell["approximate"]) == (None, True)
        assert abs(cell["mean"] - values.mean()) <= cell["rounded_to"] / 2 < values.sem()
        assert cell["q1"] in values.to_numpy()
        # Ages are whole, so a count fits only if some whole sum gives this mean.
        for count in len(values) - np.arange(1, 5):
            assert abs(round(cell["mean"] * count) / count - cell["mean"]) < cell["rounded_to"] / 2


def test_group_of_three_takes_another_with_it_and_leaves_the_rest():
    frame = patients()
    frame.loc[:2, "arm"] = "0"
    outcome = ForeignJob("describe", [frame], by="arm").in_floats()
    assert [group["count"] for group in outcome.result.to_json()["groups"]] == [300, None, 99, 99, None]
    assert [cell["mean"] is None for cell in cells_of(outcome, "lab").values()] == [False, True, False, False, True]
    assert not outcome.released["figures"][:, [0, 3]].any()
    assert outcome.result.to_json()["tests"][0]["p_value"] is None


@pytest.mark.parametrize(("rows", "shown"), [(8, []), (9, ["median"]), (16, ["median"]), (17, ["q1", "median", "q3"])])
def test_quartile_needs_five_rows_on_each_side(rows, shown):
    frame = patients().assign(arm=lambda each: np.where(each.index < rows, "a", "b"))
    cell = cells_of(ForeignJob("describe", [frame], by="arm").in_floats(), "lab")["a"]
    assert [key for key in ("q1", "median", "q3") if cell[key] is not None] == shown
    assert cell["mean"] == pytest.approx(frame.lab[:rows].mean())


@pytest.mark.slow
def test_own_rows_neither_fill_a_cell_nor_push_a_quartile_to_an_extreme():
    theirs = patients(120).assign(flag=lambda each: (each.index < 3) * 1)
    own = patients(119).assign(flag=1, lab=lambda each: each.lab + 50)
    outcome = ForeignJob("describe", [own, theirs], own=1).on_shares()
    assert cells_of(outcome, "flag")[None]["mean"] is None
    lab = cells_of(outcome, "lab")[None]
    assert lab["median"] is None
    assert lab["q1"] == pytest.approx(pd.concat([own, theirs]).lab.quantile(0.25), rel=1e-5)
