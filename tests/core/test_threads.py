import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.threads import RowThreadPool


@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 50))
def test_every_row_is_worked_on_once(threads, min_rows, rows):
    visits = np.zeros(rows, int)
    RowThreadPool(threads, min_rows)(lambda part: np.add(visits[part], 1, out=visits[part]), rows)
    assert (visits == 1).all()


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        RowThreadPool(2)(lambda part: 1 / (part.stop - 4), 4)
