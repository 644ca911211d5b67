"""The largest windows that real models have stay well within the limits."""

import tracemalloc

import numpy as np

from mir import ops

from .support import run_op


def test_a_long_window_over_a_short_clip():
    """Every window holds the whole clip, whose mean is 4.5."""
    x = np.arange(10, dtype=np.float32).reshape(1, 1, 10)
    y = run_op(ops.AvgPool1D, x, window_size=(4097,), strides=(1,), padding="same_upper")
    assert y.tolist() == [[[4.5] * 10]]


def test_a_long_window_takes_no_memory_for_each_tap():
    x = np.ones((1, 1, 16_000), np.float32)
    run_op(ops.MaxPool1D, x, window_size=(2,))  # so that imports do not count
    tracemalloc.start()
    y = run_op(ops.MaxPool1D, x, window_size=(1024,), strides=(1,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.shape == (1, 1, 16_000 - 1023)
    assert peak < 30 * x.nbytes


def test_a_wide_dilation_over_a_batch_of_tiny_planes():
    """DeepLab's widest branch. Only the centre tap meets the plane."""
    x, weight = np.ones((8, 2048, 1, 1), np.float32), np.ones((1, 2048, 3, 3), np.float32)
    y = run_op(ops.Conv2D, x, weight, dilations=(36, 36), padding_before=(36, 36), padding_after=(36, 36))
    assert y.ravel().tolist() == [2048] * 8
