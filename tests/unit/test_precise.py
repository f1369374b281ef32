"""The wide-range functions on shares against numpy: their worst errors, their rounds, and beyond their ranges."""

import numpy as np
import pytest
from parties import ZERO_TEST_ROUNDS, compute
from scipy.special import expit

from warifu.schemas.errors import RangeError
from warifu.sharing import logistic, ops, precise, ring, solving

PLACE = 2.0**-16
SMALL, LARGE = 150, 9000

pytestmark = pytest.mark.parametrize(
    "workers", [2, *(pytest.param(count, marks=pytest.mark.slow) for count in (3, 10))]
)


def grid(values):
    return ring.decode(ring.encode(values))


def magnitudes(low, high, size):
    """Return numbers all over a range, with both ends, and each power of two with its neighbours."""
    powers = 2.0 ** np.arange(-16, 27)
    values = np.r_[low, high, powers, powers - PLACE, powers + PLACE, powers * 0.94]
    values = np.r_[values, 2 ** np.random.default_rng(size).uniform(np.log2(max(low, PLACE)), np.log2(high), size)]
    return grid(values[(low <= values) & (values <= high)])


def finely(function, *arrays, workers, bound=2.0**27):
    """Return a function's result to 32 fractional bits, and its rounds."""
    limbs, run = compute(lambda *x: precise.to_limbs(function(*x)), *arrays, bound=bound, workers=workers)
    return precise.from_limbs(limbs), run.rounds - ZERO_TEST_ROUNDS


@pytest.mark.parametrize(("size", "rounds"), [(SMALL, 7), (LARGE, 11)])
def test_logarithm(workers, size, rounds):
    x = magnitudes(2.0**-11, 2.0**26, size)
    value, run = compute(lambda x: ops.log(x, 2.0**-11, 2.0**26), x, workers=workers)
    assert np.abs(value - np.log(x)).max() < PLACE + 2e-7
    assert run.rounds <= rounds + ZERO_TEST_ROUNDS
    value, _ = finely(lambda x: precise.log(x, 2.0**-11, 2.0**26, 32), x, workers=workers)
    assert np.abs(value - np.log(x)).max() < 2e-7


@pytest.mark.parametrize(("size", "rounds"), [(SMALL, 8), (LARGE, 12)])
def test_square_root(workers, size, rounds):
    x = magnitudes(0, 2.0**26, size)
    value, run = compute(lambda x: ops.sqrt(x, 2.0**26), x, workers=workers)
    assert (np.abs(value - np.sqrt(x)) < PLACE + 3e-7 * np.sqrt(x)).all()
    assert run.rounds <= rounds + ZERO_TEST_ROUNDS


@pytest.mark.parametrize(("size", "rounds"), [(SMALL, 8), (2 * LARGE, 12)])
def test_reciprocal(workers, size, rounds):
    x = magnitudes(2.0**-6, 2.0**26, size)
    value, taken = finely(
        lambda x: precise.shifted(precise.reciprocal(x, 2.0**-6, 2.0**26, 54), 22), x, workers=workers
    )
    assert np.abs(value * x / 2**22 - 1).max() < 1e-6
    assert taken <= rounds + 1


def test_quotient_of_counts(workers):
    at_risk = np.ceil(magnitudes(1, 1e7, SMALL))
    events = np.ceil(at_risk ** np.random.default_rng(0).random(len(at_risk)))
    value, rounds = finely(lambda d, n: precise.quotient(d, n, 1, 1e7, 1, 32), events, at_risk, workers=workers)
    assert (np.abs(value - events / at_risk) < 1e-6 * events / at_risk + 2.0**-31).all()
    assert rounds <= 9


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    ("function", "outside"),
    [
        (lambda x: ops.log(x, 2.0**-11, 2.0**26), [0, -1, 2.0**-12, 2.0**26 + 1]),
        (lambda x: ops.sqrt(x, 1000), [-PLACE, 1000.01, 2.0**27]),
        (lambda x: precise.reciprocal(x, 1, 100, 16), [0.9, 101]),
        (lambda x: precise.exp(x, 3, 16), [3.5, 35, 2.0**27]),
    ],
)
def test_value_outside_the_range_fails(workers, size, function, outside):
    for value in outside if size == SMALL else outside[-2:]:
        x = np.r_[np.ones(size), value]
        with pytest.raises(RangeError):
            function(x)
        with pytest.raises(RangeError):
            compute(function, x, workers=workers)


@pytest.mark.parametrize("high", [0, 2.1, 14])
def test_exponential(workers, high):
    x = grid(np.r_[np.linspace(high - 40, high - PLACE, 2000), -(2.0**27), -1000])
    value, rounds = finely(lambda x: precise.exp(x, high, 32), x, workers=workers)
    assert (np.abs(value - np.exp(x)) < 2e-7 * np.exp(x) + 2.0**-30 * np.exp(high) + 2.0**-32).all()
    assert rounds <= 4


def test_exponential_has_no_bias_far_below_its_last_place(workers):
    value, _ = finely(lambda x: precise.exp(x, 14, 32), np.full(20_000, -10.0), workers=workers)
    assert value.mean() == pytest.approx(np.exp(-10), rel=0.1)


def test_chances(workers):
    x = grid(np.r_[np.linspace(-30, 30, 3000), np.linspace(-0.1, 0.1, 200), -4096, 4096])

    def parts(x):
        chances = logistic.chances(x, 30)
        return ops.concatenate([part[None] for part in chances], 0)

    (is_negative, smaller, loss), rounds = finely(parts, x, workers=workers, bound=4096)
    assert np.array_equal(is_negative[np.abs(x) > 1 / 16], x[np.abs(x) > 1 / 16] < 0)
    signed = np.where(is_negative, x, -x)
    assert (np.abs(smaller - expit(signed)) < 2e-6 * expit(signed) + 2.0**-28).all()
    assert np.abs(loss - np.logaddexp(0, signed)).max() < 4e-7
    assert rounds <= 9


def test_certain_outcomes_add_no_loss(workers):
    loss, _ = finely(lambda x: logistic.chances(x, 30).loss, np.full(4000, -64.0), workers=workers, bound=64)
    assert abs(loss.mean()) < 3e-9


@pytest.mark.parametrize("size", [6, 40])
def test_matrix_product_is_exact_although_its_summands_do_not_fit(workers, size):
    left = grid(np.random.default_rng(size).uniform(2**19, 2**20, (size, size)))
    left[:, 1::2] = -left[:, ::2] + 1
    right = np.full((size, size), 2.0**20)
    value, _ = finely(
        lambda a, b: precise.matmul(precise.rounded(precise.times(a, 1, 4), 16), b, 2.0**26),
        left,
        right,
        workers=workers,
    )
    assert np.array_equal(value, np.full((size, size), 2.0**19 * size))


def test_limbs_keep_all_their_bits_up_to_their_limit(workers):
    whole, fraction = np.array([2.0**20, -(2.0**20), 0]), np.array([3, -5, 1]) * PLACE

    def joined(whole, fraction):
        return precise.fine(precise.shifted(whole, 1) + precise.shifted(fraction, -16), 0, precise.LIMB_LIMIT)

    value, _ = finely(joined, whole, fraction, workers=workers, bound=2.0**28)
    assert np.array_equal(value, 2 * whole + fraction * PLACE)


@pytest.mark.parametrize(("size", "span", "rounds"), [(1, 4, 7), (16, 2**23, 25), (16, 2**32, 31), (40, 2**23, 49)])
def test_inverse_root(workers, size, span, rounds):
    random = np.random.default_rng(size)
    rotation, _ = np.linalg.qr(random.normal(size=(size, size)))
    matrix = rotation * np.geomspace(0.99, 1.1 / span, size) @ rotation.T
    limbs = grid(np.stack([grid(matrix), (matrix - grid(matrix)) * 2**24]))
    matrix = limbs[0] + limbs[1] * 2.0**-24

    def solve(high, low):
        return solving.inverse_root(precise.fine(high + precise.shifted(low, -24), 0, 1), 1 / span, 1)

    root, run = compute(solve, *limbs, bound=2**8, workers=workers)
    error = np.linalg.norm(root.T @ matrix @ root - np.eye(size), 2)
    assert error < 1e-3 + span * np.sqrt(size) * 2.0**-38
    assert run.rounds <= rounds + ZERO_TEST_ROUNDS


def test_inverse_root_of_a_singular_matrix_stays_bounded(workers):
    root, _ = compute(lambda a: solving.inverse_root(a, 2.0**-20, 4), np.ones((3, 3)), bound=1, workers=workers)
    assert 2**10 / 2 < np.linalg.norm(root, 2) < 4 * 2**10
