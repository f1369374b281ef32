"""Histograms over a table of bits, and picking at secret places, against numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parties import ZERO_TEST_ROUNDS, compute, run_parties

from warifu.sharing import histograms, ops, precise, selecting
from warifu.sharing.compiling import half_products
from warifu.sharing.engine import PlainEngine
from warifu.sharing.ring import HALF_WORD

BITS = 6


def is_negative(rows):
    return {"bits": ops.negative(rows)}


def grow(table, values, choices, leaves):
    groups = histograms.one_group(table, precise.rounded(values, BITS), BITS, 2.0 ** (histograms.MAX_SUM_BITS - BITS))
    results = {}
    for level in range(choices.shape[0]):
        results[f"level {level}"] = precise.rounded(groups.histograms(), BITS)
        groups.split(ops.known_within(precise.whole(choices[level], 1), 1))
    return results | {"spread": groups.spread(ops.within(leaves, 8))}


def program_with(runs):
    def program(engine, rows, *arguments):
        table = engine.bit_table(is_negative, rows, columns=rows.shape[1])
        engine.expect_runs(runs)
        engine.release(0, engine.run(grow, table, *arguments))

    return program


def made_up(rows, columns, lanes, channels, depth, seed=0):
    """Return the arguments of `program_with`. The values add up to nearly the most that half a word holds."""
    random = np.random.default_rng(seed)
    largest = 2**histograms.MAX_SUM_BITS // rows
    values = random.integers(largest // 2, largest, (lanes, channels, rows)) * random.choice([-1, 1], (lanes, 1, 1))
    choices = np.eye(columns)[random.integers(columns, size=(depth, lanes))]
    leaves = random.integers(-500, 500, (lanes, 1 << depth)) / 64
    return [random.normal(size=(rows, columns)).round(3), values / 2**BITS, choices, leaves]


def by_brute_force(rows, values, choices, leaves):
    bits = rows < 0
    numbers = np.zeros(values[:, 0].shape, int)
    results = {}
    for level, choice in enumerate(choices):
        after = numbers[..., None] + (bits << level)
        is_member = after[:, None] == np.arange(2 << level)[:, None, None]
        results[f"level {level}"] = np.einsum("lgrk,lcr->lgck", is_member, values)
        numbers += bits[:, choice.argmax(-1)].T << level
    return results | {"spread": np.take_along_axis(leaves, numbers, -1)}


@given(
    st.integers(1, 70), st.integers(1, 20), st.integers(1, 3), st.integers(1, 3), st.integers(1, 7), st.integers(2, 4)
)
def test_sums_and_spread_values_are_exact(rows, columns, lanes, channels, depth, workers):
    arrays = made_up(rows, columns, lanes, channels, depth)
    expected = by_brute_force(*arrays)
    found = run_parties(program_with(1), arrays, [2.0**23] * 4, workers).opened()
    in_floats = {}
    program_with(1)(PlainEngine(lambda _, values, final: in_floats.update(values)), *arrays)
    for name, sums in expected.items():
        assert np.array_equal(found[name], sums)
        assert in_floats[name] == pytest.approx(sums, abs=4)  # single floats, and sums in the millions


@pytest.mark.slow
def test_table_of_many_blocks_gives_the_same_when_compiled():
    arrays = made_up(9001, 131, 1, 2, 3)
    found = run_parties(program_with(1000), arrays, [2.0**23] * 4).opened()
    assert all(np.array_equal(found[name], sums) for name, sums in by_brute_force(*arrays).items())


def test_dealer_deals_the_same_and_workers_send_as_much_for_any_rows_and_splits():
    seed = bytes(32)
    one, other = (run_parties(program_with(1), made_up(40, 9, 1, 2, 3, n), [2.0**23] * 4, 3, seed) for n in (1, 2))
    assert one.dealt_checksum == other.dealt_checksum
    assert list(map(len, one.sent[0])) == list(map(len, other.sent[0]))


@pytest.mark.parametrize("can_compile", [True, False])
def test_half_products_are_numpys(monkeypatch, can_compile):
    monkeypatch.setattr(half_products, "can_compile", lambda: can_compile)
    random = np.random.default_rng(0)
    sums, factors, table = (
        random.integers(2**32, size=each, dtype=HALF_WORD) for each in [(6, 72), (6, 999), (900, 72)]
    )
    expected = sums + factors[:, 50:950] @ table
    half_products.add_product(sums, factors[:, 50:950], table)
    assert np.array_equal(sums, expected)
    with pytest.raises(ValueError, match="fit each other"):
        half_products.add_product(sums, factors[:, :899], table[:899])


def test_columns_are_picked_by_secret_numbers():
    x = np.random.default_rng(0).integers(-99, 99, (2, 5, 7)).astype(float)
    places = np.array([[6, 0, 7, 3], [7, 1, 1, 5]], float)
    expected = np.stack([np.c_[each, np.zeros(5)][:, own.astype(int)] for each, own in zip(x, places, strict=True)])
    found, run = compute(selecting.columns_at, x, places, bound=128)
    assert np.array_equal(found, expected)
    assert np.array_equal(selecting.columns_at(x, places), expected)
    assert run.rounds == 2 + ZERO_TEST_ROUNDS


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_entries_are_found_by_secret_bits(depth):
    random = np.random.default_rng(depth)
    tables = random.integers(-99, 99, (3, 2, 1 << depth)).astype(float)
    signs = random.choice([-1.0, 1.0], (4, 3, 2, depth))
    places = (signs < 0) @ (1 << np.arange(depth))
    expected = tables[np.arange(3)[:, None], np.arange(2), places].sum(1)

    def entries(tables, signs):
        return selecting.sum_of_entries(tables, ops.negative(signs.reshape(4, -1)))

    assert np.array_equal(compute(entries, tables, signs, bound=128)[0], expected)
    assert np.array_equal(entries(tables, signs), expected)
