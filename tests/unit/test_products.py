"""The compiled matrix product, and products on shares at the edges of their sizes and factors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parties import compute

from warifu.sharing import ops
from warifu.sharing.compiling import products
from warifu.sharing.compiling.memory import Allocator, Memory

sizes = st.integers(1, 21)
layouts = st.sampled_from(["plain", "transposed", "spaced", "repeated", "ones"])
stack_pairs = st.sampled_from([((), ()), ((1, 1), (1, 1)), ((3, 1), (3, 2)), ((2,), (3, 1)), ((), (2,))])


def words(shape, layout):
    """Return random words that lie in memory in one of several ways."""
    columns = shape[-1]
    wide = np.random.default_rng(shape).integers(2**64, size=(*shape[:-1], 2 * columns), dtype=np.uint64)
    return {
        "plain": wide[..., :columns],
        "transposed": np.ascontiguousarray(wide[..., :columns].mT).mT,
        "spaced": wide[..., ::-2],
        "repeated": np.broadcast_to(wide[..., :1], shape),
        "ones": np.full(shape, 2**64 - 1, np.uint64),
    }[layout]


@settings(max_examples=150)
@given(rows=sizes, inner=sizes, columns=sizes, stacks=stack_pairs, left_layout=layouts, right_layout=layouts)
def test_compiled_product_is_numpys(rows, inner, columns, stacks, left_layout, right_layout):
    left = words((*stacks[0], rows, inner), left_layout)
    right = words((*stacks[1], inner, columns), right_layout)
    expected = left @ right
    product = np.zeros_like(expected)
    products.bound_product(product, left, right, Allocator(Memory()))()
    assert np.array_equal(product, expected)


@pytest.mark.parametrize("cores", [1, 3])
def test_large_product_is_the_same_on_any_number_of_cores(cores, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    left = words((401, 350), "plain")
    right = words((350, 350), "transposed")
    assert np.array_equal(products.matmul(left, right), left @ right)


def test_compiled_product_refuses_what_would_overrun_its_memory():
    for right in (np.ones((99, 100), np.uint64), np.ones((100, 100), np.uint32)):
        with pytest.raises(ValueError, match="fit each other"):
            products.matmul(np.ones((100, 100), np.uint64), right)


@pytest.mark.parametrize("inner", [512, 700])
def test_long_product_at_the_edge_of_its_bounds(inner):
    left = np.full((2, 1, 3, inner), 1024.0)
    left[..., 100:] /= 1024  # the total must stay within what a circuit may hand on
    right = np.random.default_rng(0).choice([-1024.0, 1024], (2, inner, 2))
    value, _ = compute(lambda a, b: a @ b, left, right, bound=1024)
    assert np.abs(value - left @ right).max() < 1e-3


@pytest.mark.parametrize("factor", [3e-6, 1.1e-5, 6.4e-5, 0.0032, 0.1])
def test_weight_decay_is_within_a_percent_however_small(factor):
    value, _ = compute(lambda x: ops.times_roughly(x, np.array([factor])), np.full(5, 60_000.0), bound=2**16)
    assert value == pytest.approx(60_000 * factor, rel=0.01)
