"""Views against numpy's own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mir.backends.cpu.ir.views import TensorView


@settings(max_examples=300)
@given(
    st.permutations(range(4)),
    st.integers(0, 3),
    st.sampled_from([1, 2, -1]),
    st.permutations([2, 2, 3, 1, -1]),
)
def test_a_reshape_is_refused_or_right(order, axis, step, shape):
    array = np.arange(96).reshape(2, 4, 6, 2)
    expected = array.transpose(order)[(slice(None),) * axis + (slice(None, None, step),)]
    view = TensorView.constant(array).transposed(order)
    view = view.sliced(axis, 0 if step > 0 else view.shape[axis] - 1, expected.shape[axis], step)
    expected = expected.reshape(shape)
    reshaped = view.reshaped(expected.shape)
    assert (reshaped is not None) == np.shares_memory(expected, array)
    if reshaped is not None:
        np.testing.assert_array_equal(reshaped.array(), expected)
