import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.networks.matrix_product import multiply_add
from skysweep.core.jit import kernel


@kernel
def run_product(left, right, addend, floor, result):
    multiply_add(left, right, addend, floor, result)


@given(st.integers(1, 20), st.integers(1, 9), st.integers(1, 40), st.booleans())
def test_product_equals_numpys_and_writes_only_its_result(row_count, inner_count, column_count, accumulates):
    rng = np.random.default_rng(row_count)
    left = rng.standard_normal((inner_count, row_count), np.float32).T
    right = rng.standard_normal((inner_count, column_count), np.float32)
    storage = rng.standard_normal((row_count + 6, column_count + 16), np.float32)
    result, expected = storage[:row_count, :column_count], storage.copy()
    addend = result if accumulates else result[:1].copy()
    expected[:row_count, :column_count] = np.maximum(left @ right + addend, -1)
    run_product(left, right, addend, np.float32(-1), result)
    np.testing.assert_allclose(storage, expected, atol=1e-5)


def test_floor_keeps_a_nan():
    ones, result = np.ones((2, 2), np.float32), np.zeros((2, 2), np.float32)
    run_product(ones * np.float32([[np.nan], [-1]]), ones, ones[:1], np.float32(0), result)
    np.testing.assert_array_equal(result, [[np.nan, np.nan], [0, 0]])
