import numpy as np
import pytest

from skysweep.core.arrays import Backend, copy_where, to_numpy
from skysweep.core.launch import GridKernel


@GridKernel
def add_indices(row, column, values, scale):
    values[row, column] += scale * row + column


@pytest.mark.parametrize("device", [None, "cpu"])
def test_kernel_visits_each_index_once(device):
    values = Backend(device).make_zeros((2, 3))
    add_indices(values.shape, values, 10.0)
    assert to_numpy(values).tolist() == [[0, 1, 2], [10, 11, 12]]


@pytest.mark.parametrize("device", [None, "cpu"])
def test_copy_where_masks_leading_axes(device):
    backend = Backend(device)
    target, mask = backend.make_zeros((2, 2)), backend.from_numpy(np.array([True, False]))
    copy_where(target, backend.from_numpy(np.array([[1.0, 2], [3, 4]])), mask)
    copy_where(target, 9, ~mask)
    assert to_numpy(target).tolist() == [[1, 2], [9, 9]]
