"""Each operation on shares against floats: its worst error, the ends of its range, and beyond them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parties import ZERO_TEST_ROUNDS, compute, run_parties
from scipy.special import expit, softmax

from warifu.learning.training.stacking import InputTable, stack_tables
from warifu.schemas.errors import InputError, RangeError
from warifu.sharing import logistic, ops, ring
from warifu.sharing.runtime.observer import Observer, RoundOpened

PLACE = 2.0**-16

pytestmark = pytest.mark.parametrize("workers", [2, 3, 10])
seeds = st.integers(0, 2**32 - 1)


def grid(values):
    """Round numbers to those that fixed point can hold."""
    return ring.decode(ring.encode(values))


def spread(seed, limit, size=400):
    """Return numbers of every magnitude up to the limit, with both ends and zero."""
    random = np.random.default_rng(seed)
    values = random.choice([-1, 1], size) * 2 ** random.uniform(-17, np.log2(limit), size)
    return grid(np.r_[values, -limit, limit, 0, PLACE, -PLACE])


def beyond(limit, highest):
    """Return a strategy for one number that a range check at `limit` must refuse."""
    sizes = st.floats(np.log2(3 * limit), np.log2(highest)).map(lambda power: 2**power + PLACE)
    return st.builds(lambda size, sign: size * sign, sizes, st.sampled_from([-1, 1]))


@given(seed=seeds)
def test_shares_add_up_to_the_value(workers, seed):
    values = spread(seed, 2.0**45)
    words = [ring.expand(share, values.shape) for share in ring.split(values, workers, seed)]
    assert np.array_equal(ring.decode(np.sum(words, axis=0)), values)


@given(seed=seeds)
def test_sums_are_exact_and_take_no_round(workers, seed):
    a = spread(seed, 2.0**16)
    b = spread(seed + 1, 2.0**16)
    value, run = compute(lambda a, b: (3 * a - b + 1.5).cumsum(0), a, b, bound=2.0**16, workers=workers)
    assert np.array_equal(value, (3 * a - b + 1.5).cumsum())
    assert run.rounds == ZERO_TEST_ROUNDS


@given(seed=seeds)
def test_product_is_within_one_last_place(workers, seed):
    a = spread(seed, 2.0**12)
    b = spread(seed + 1, 2.0**12)
    value, run = compute(lambda a, b: a * b, a, b, workers=workers)
    assert np.abs(value - a * b).max() < PLACE
    assert run.rounds == 2 + ZERO_TEST_ROUNDS


def test_truncation_has_no_bias(workers):
    a = np.full(40_000, 0.25)
    value, _ = compute(lambda a, b: a * b, a, -a * 4 * PLACE, workers=workers)
    assert set(value) == {0, -PLACE}
    assert value.mean() / PLACE == pytest.approx(-0.25, abs=0.015)


@pytest.mark.parametrize("factor", [1.0, 0.5, -0.25])
def test_fraction_added_to_a_public_multiple_is_rounded_without_bias(workers, factor):
    x = spread(0, 8, 20_000)
    for limit in (8, 4):  # the lower one opens x first, for its range check
        value, _ = compute(
            lambda x, limit=limit: ops.within(x, limit) * factor + 0.95 * PLACE, x / 2, bound=16, workers=workers
        )
        assert (value - grid(x / 2) * factor).mean() / PLACE == pytest.approx(0.95, abs=0.03)
    table = np.arange(8.0)
    value, _ = compute(lambda x: ops.interpolate(table, ops.negative(x) + 2.9, 1.0), x, bound=8, workers=workers)
    assert (value - (x < 0)).mean() == pytest.approx(2.9, abs=0.015)


@given(huge=beyond(2.0**13, 2.0**27))
def test_product_that_could_overflow_fails(workers, huge):
    with pytest.raises(RangeError):
        compute(lambda a, b: a * b, [1, huge], [1, huge], workers=workers)


@given(seed=seeds, inner=st.integers(1, 40))
def test_matrix_product_is_within_one_last_place(workers, seed, inner):
    random = np.random.default_rng(seed)
    a = grid(random.uniform(-500, 500, (2, 1, 5, inner)))
    b = grid(random.uniform(-500, 500, (3, 4, inner)))
    value, _ = compute(lambda a, b: a @ b.mT, a, b, workers=workers)
    assert np.abs(value - a @ b.mT).max() < 1.01 * PLACE


@given(seed=seeds, power=st.floats(-30, 13), sign=st.sampled_from([-1, 1]))
def test_public_factor_keeps_thirty_bits(workers, seed, power, sign):
    a = spread(seed, 2.0**6)
    b = spread(seed + 1, 2.0**6)
    factor = sign * 2**power
    for function in (lambda a, b, factor: a * factor, lambda a, b, factor: a * b * factor):
        value, _ = compute(function, a, b, bound=2.0**6, workers=workers, public=[factor])
        exact = function(a, b, factor)
        assert (np.abs(value - exact) <= 1.01 * PLACE + np.abs(exact) * 2.0**-29).all()


@pytest.mark.parametrize("public", [np.array([[2, -1], [0, 3]]), np.array([[0.5, -1.25], [4, 3]])])
def test_every_operator_takes_a_public_operand_on_either_side(workers, public):
    def combined(x, y):
        return (x + y) + (y + x) + 2 * (x - y) + (y - x) + x * y + y * x + x @ y + 3 * (y @ x)

    x = np.array([[1.5, -2], [0.25, 7]])
    as_constant, _ = compute(lambda x: combined(x, public), x, bound=8, workers=workers)
    as_argument, _ = compute(combined, x, bound=8, workers=workers, public=[public])
    for value in (as_constant, as_argument):
        assert value == pytest.approx(combined(x, public), abs=4 * PLACE)


def test_absurd_public_factor_is_refused(workers):
    with pytest.raises(RangeError, match="8,192"):
        compute(lambda a, factor: a * factor, [1.0], workers=workers, public=[1e9])


@given(seed=seeds)
def test_sigmoid_is_accurate_over_its_whole_range(workers, seed):
    x = np.r_[spread(seed, 4095.99), grid(np.random.default_rng(seed).uniform(-300, 300, 1000))]
    x = np.r_[x, grid(np.linspace(-14, 14, 3001))]
    for values, rounds in ((x[::2], 2), (x, 3)):  # a large array takes another way to its window
        value, run = compute(ops.sigmoid, values, workers=workers)
        assert np.abs(value - expit(values)).max() < 4e-4
        assert run.rounds == rounds + ZERO_TEST_ROUNDS
    value, _ = compute(lambda x, one: ops.sigmoid(x * one), x, np.ones_like(x), bound=4096, workers=workers)
    assert np.abs(value - expit(x)).max() < 4e-4


@given(seed=seeds)
def test_exp_is_accurate_over_its_whole_range(workers, seed):
    x = np.r_[-np.abs(spread(seed, 4095.99)), grid(np.linspace(-20, 1, 3001))]
    for values, rounds in ((x, 2), (np.r_[x, x], 3)):
        value, run = compute(ops.exp, values, workers=workers)
        assert (np.abs(value - np.exp(values)) < 4e-5 * np.maximum(1, np.exp(values))).all()
        assert run.rounds == rounds + ZERO_TEST_ROUNDS


@pytest.mark.parametrize("function", [ops.sigmoid, ops.exp])
@given(x=beyond(4096, 2.0**45))
def test_curves_fail_beyond_their_range(workers, function, x):
    with pytest.raises(RangeError):
        compute(function, [0, x, -1], bound=2.0**45 + 1, workers=workers)


@pytest.mark.parametrize(("function", "exact"), [(ops.sigmoid, expit), (ops.exp, np.exp)])
@given(x=st.floats(-12288, -4096) | st.floats(0, 8) | st.floats(8, 12288))
def test_curves_are_right_or_fail_in_the_slack_of_their_range_checks(workers, function, exact, x):
    try:
        value, _ = compute(function, [x], workers=workers)
    except RangeError:
        assert abs(x) >= 4096 or (function is ops.exp and x > 1)
    else:
        assert value[0] == pytest.approx(exact(x), abs=4e-4, rel=4e-5)


@given(seed=seeds, bits=st.integers(0, 29))
def test_comparison_is_exact(workers, seed, bits):
    x = spread(seed, 2.0**bits)
    value, run = compute(ops.negative, x, bound=2.0**bits, workers=workers)
    assert np.array_equal(value, x < 0)
    assert run.rounds == 3 + ZERO_TEST_ROUNDS


@given(x=beyond(2.0**29, 2.0**45))
def test_comparison_fails_beyond_its_range(workers, x):
    with pytest.raises(RangeError):
        compute(ops.negative, [x], bound=2.0**45 + 1, workers=workers)


@given(seed=seeds, count=st.integers(1, 5) | st.integers(6, 33), bits=st.integers(2, 28))
def test_ranks_are_exact_and_ties_go_to_the_lower_index(workers, seed, count, bits):
    x = np.random.default_rng(seed).choice(spread(seed, 2.0**bits, 10), (6, count))
    value, _ = compute(ops.ranks, x, bound=2.0**bits, workers=workers)
    assert np.array_equal(value, x.argsort(kind="stable").argsort())
    value, _ = compute(ops.smallest, x, bound=2.0**bits, workers=workers)
    assert np.array_equal(value, np.eye(count)[x.argmin(axis=1)])


def test_near_ties_of_products_still_form_an_order(workers):
    x = grid(np.random.default_rng(0).uniform(0, 0.01, (300, 5)))
    value, _ = compute(lambda x: ops.ranks(x * x), x, bound=1, workers=workers)
    assert np.array_equal(np.sort(value), np.tile(np.arange(5), (300, 1)))


@given(seed=seeds, bits=st.integers(-4, 24))
def test_range_check_passes_everything_within_its_limit(workers, seed, bits):
    x = spread(seed, 2.0**bits, 3000)
    value, _ = compute(lambda x: ops.within(x, 2.0**bits), x, workers=workers)
    assert np.array_equal(value, x)


@given(x=beyond(64, 2.0**45), copies=st.sampled_from([1, 2, 256, 4096]))
def test_range_check_finds_any_number_of_equal_faults(workers, x, copies):
    values = np.r_[0, [x, -x] * copies][:-1]
    with pytest.raises(RangeError):
        compute(lambda x: ops.within(x, 64), values, bound=2.0**45 + 1, workers=workers)


def test_independent_openings_share_a_round(workers):
    x = np.ones((3, 3))
    _, run = compute(lambda a, b: ops.sigmoid(a) + ops.exp(-b) + a @ b, x, x, bound=4, workers=workers)
    assert run.rounds == 3 + ZERO_TEST_ROUNDS


def test_oversized_step_is_refused(workers, monkeypatch):
    monkeypatch.setattr("warifu.sharing.tracing.circuits.MAX_DEALT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="smaller batch"):
        compute(ops.sigmoid, np.zeros(10_000), workers=workers)


@pytest.mark.parametrize("size", [2000, 4000, 8000, 16000])
def test_large_products_compare_exactly(workers, size):
    a = np.tile([size, -size, 1], (4000, 1))
    value, _ = compute(lambda a, b: ops.negative(a * b), a, np.abs(a), bound=size, workers=workers)
    assert np.array_equal(value, a < 0)
    value, _ = compute(lambda a, b: ops.ranks(a * b), a, np.abs(a), bound=size, workers=workers)
    assert (value == [2, 0, 1]).all()


def test_rescaled_table_is_right_or_fails(workers):
    def program(engine, rows, rescaling):
        engine.release(0, {"rows": stack_tables(engine, [InputTable(rows, rescaling), InputTable(rows)])})

    rows = np.array([[1.0, -1], [0.5, 1]])
    run = run_parties(program, [rows, [[0.5, -1], [1, 0], [0, 0]]], [2, 2.0**27], workers)
    assert run.opened()["rows"].tolist() == [[1.5, 1], [1.25, -1], *rows.tolist()]
    with pytest.raises(RangeError):
        run_parties(program, [rows, [[7e4, 1], [0, 0], [0, 0]]], [2, 2.0**27], workers)


def test_reciprocals_roundings_do_not_add_up_at_the_top_of_its_range(workers):
    """There a last place is the largest part of the result, and about one value in 20,000 rounds badly thrice."""
    x = grid(np.random.default_rng(0).uniform(1.9, 2, 20_000))
    value, _ = compute(lambda x: x * ops.reciprocal(x, 1, 2), x, bound=2, workers=workers)
    assert np.abs(value - 1).max() < 3e-5 + PLACE


@given(seed=seeds, low_bits=st.integers(-9, 2), span_bits=st.integers(1, 20))
def test_reciprocal_is_accurate_over_its_whole_range(workers, seed, low_bits, span_bits):
    low = 2.0**low_bits
    high = 2.0 ** (low_bits + span_bits)
    x = grid(np.r_[low, high, low * 2 ** np.random.default_rng(seed).uniform(0, span_bits, 60)])
    y = np.minimum(x, 2.0 ** (26 - span_bits))  # as much as the product has room for
    value, run = compute(lambda x, y: y * ops.reciprocal(x, low, high), x, y, bound=high, workers=workers)
    assert (np.abs(value - y / x) < 3e-5 * y / x + PLACE).all()
    assert run.rounds == 8 + 1 + ZERO_TEST_ROUNDS


@pytest.mark.parametrize("x", [-3, 0, 0.1, 200, 1e8])
def test_reciprocal_fails_beyond_its_range(workers, x):
    with pytest.raises(RangeError):
        compute(lambda x: ops.reciprocal(x, 0.125, 128), [1, x], workers=workers)


@pytest.mark.parametrize("high", [5, 1000, 2000])
def test_reciprocal_of_a_count_takes_zero_as_one(workers, high):
    signs = np.where(np.arange(high) < np.array([[0], [1], [3], [high]]), -1, 1)

    def mean_of_ones(signs):
        counts = ops.negative(signs).sum(-1)
        return (counts + 0.5) * ops.reciprocal(counts, 1, high)

    value, _ = compute(mean_of_ones, signs, bound=1, workers=workers)
    assert value == pytest.approx([0.5, 1.5, 3.5 / 3, 1 + 0.5 / high], abs=5e-5)


def test_long_matrix_product_bears_an_outlier(workers):
    x = grid(np.r_[1000, np.random.default_rng(0).normal(size=4095)][:, None])
    value, _ = compute(lambda x: x.mT @ x, x, bound=1024, workers=workers)
    assert value == pytest.approx(x.T @ x, abs=32 * PLACE)


@pytest.mark.parametrize("rows", [5, 3000])
def test_gram_matrix(workers, rows):
    x = grid(np.random.default_rng(0).normal(size=(2, rows, 6)))
    for inner in (lambda x: x, lambda x: x * x, lambda x: x * np.array(0.3) + 1):
        value, _ = compute(lambda x, inner=inner: ops.gram(inner(x)), x, bound=1024, workers=workers)
        assert value == pytest.approx(ops.gram(inner(x)), abs=0.02)


def test_probability_is_exact_to_its_last_places_at_any_log_odds(workers):
    x = np.r_[spread(0, logistic.SCORE_LIMIT), grid(np.linspace(-40, 40, 2001))]
    value, run = compute(logistic.probability, x, workers=workers)
    assert np.abs(value - expit(x)).max() < 1e-4
    assert 0 <= value.min() <= value.max() <= 1
    assert run.rounds == 10 + ZERO_TEST_ROUNDS


@pytest.mark.parametrize("log_odds", [-7, -12])
def test_small_probability_has_no_bias(workers, log_odds):
    value, _ = compute(logistic.probability, np.full(10_000, log_odds), bound=16, workers=workers)
    assert value.mean() == pytest.approx(expit(log_odds), abs=1e-6)


@pytest.mark.parametrize("classes", [3, 10])
def test_softmax_at_any_scores(workers, classes):
    scores = np.random.default_rng(0).permutation(spread(0, logistic.SCORE_LIMIT, 595)).reshape(-1, classes)
    scores = np.r_[scores, grid(np.random.default_rng(0).normal(0, 3, (100, classes)))]
    value, _ = compute(logistic.softmax, scores, workers=workers)
    assert np.abs(value - softmax(scores, -1)).max() < 1.5e-4


@pytest.mark.parametrize("bits", [3, 12, 20, 29])
def test_comparison_of_a_large_array_is_exact(workers, bits):
    x = spread(bits, 2.0**bits, 20_000)
    value, run = compute(ops.negative, x, bound=2.0**bits, workers=workers)
    assert np.array_equal(value, x < 0)
    assert run.dealt_bytes < 52 * len(x)


@given(seed=seeds, bits=st.integers(-3, 29), tolerance_bits=st.integers(-16, -3))
def test_comparison_is_right_beyond_its_tolerance(workers, seed, bits, tolerance_bits):
    tolerance = 2.0**tolerance_bits
    x = np.r_[spread(seed, 2.0**bits), -tolerance]
    value, _ = compute(lambda x: ops.negative(x, tolerance), x, bound=2.0**bits, workers=workers)
    is_clear = (x >= 0) | (x <= -tolerance)
    assert np.array_equal(value[is_clear], x[is_clear] < 0)
    assert set(value) <= {0, 1}


def test_comparisons_with_many_edges_share_one_opening_and_its_tables(workers):
    x = spread(0, 64, 100)
    edges = np.linspace(-64, 64, 33)
    value, run = compute(lambda x: ops.negative(x[:, None] - edges), x, bound=64, workers=workers)
    assert np.array_equal(value, x[:, None] < edges)
    assert len(run.sent[0][0]) == 8 * len(x)
    assert run.dealt_bytes < 16 * value.size


@pytest.mark.parametrize("count", [7, 64])
def test_minimum_of_a_large_array_is_exact_and_its_cost_linear(workers, count):
    x = np.random.default_rng(0).choice(spread(count, 2.0**12, 40), (40_000 // count, count))
    value, _ = compute(lambda x: ops.smallest(x * 0.5), x, bound=2.0**12, workers=workers)
    assert set(value.sum(1)) == {1}
    assert (value * x).sum(1) == pytest.approx(x.min(1), abs=12 * PLACE)
    value, run = compute(ops.smallest, x, bound=2.0**12, workers=workers)
    assert np.array_equal(value, np.eye(count)[x.argmin(axis=1)])
    assert run.dealt_bytes < 100 * x.size


def test_interpolation_is_a_neighbouring_entry_and_right_on_average(workers):
    table = grid(np.sqrt(np.arange(9)))
    x = np.repeat([0, 0.3125, 1.75, 2], 4000)
    value, run = compute(lambda x: ops.interpolate(table, x, 0.25), x, bound=2, workers=workers)
    by_input = value.reshape(4, -1)
    assert [set(values) for values in by_input] == [{0}, {*table[1:3]}, {table[7]}, {table[8]}]
    assert by_input[1].mean() == pytest.approx(ops.interpolate(table, x, 0.25)[4000], abs=0.02)
    assert run.rounds == 1 + ZERO_TEST_ROUNDS


def test_truncated_value_is_opened_again_in_two_bytes(workers):
    a, b = grid(np.random.default_rng(0).uniform(-8, 8, (2, 30, 30)))
    value, run = compute(lambda a, b: (a * b) @ b, a, b, bound=8, workers=workers)
    assert np.abs(value - (a * b) @ b).max() < 30 * 8 * PLACE
    assert [len(payload) // a.size for payload in run.sent[0][:4]] == [16, 8, 2, 8]


def test_stated_bound_spares_the_next_circuit_its_range_check(workers):
    def checked(x):
        return {"x": ops.within(x, 8)}

    def program(engine, x):
        for _ in range(5):
            x = engine.run(checked, x)["x"]
        engine.release(0, {"x": x})
        engine.release(0, {"x": x})

    assert run_parties(program, [np.ones(3)], [2.0**20], workers).rounds == 1 + ZERO_TEST_ROUNDS


@pytest.mark.parametrize("x", [-1, 1])
def test_decision_takes_three_rounds_and_after_a_fault_shows_nothing(workers, x):
    decisions = []

    def program(engine, x, checked):
        bit = engine.run(lambda x, checked: {"bit": ops.negative(x), "checked": ops.within(checked, 8)}, x, checked)
        decisions.append(engine.decide(bit["bit"]))

    assert run_parties(program, [[x], [1]], [1, 1000], workers).rounds == 3 + ZERO_TEST_ROUNDS
    assert set(decisions) == {x < 0}
    observers = [_LastRound() for _ in range(workers)]
    with pytest.raises(RangeError):
        run_parties(program, [[x], [1000]], [1, 1000], workers, observers=observers)
    assert observers[0].opened == bytes(16)


class _LastRound(Observer):
    def see(self, event):
        if isinstance(event, RoundOpened):
            self.opened = event.opened
