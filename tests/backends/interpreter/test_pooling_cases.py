"""Where frameworks disagree about pooling, or one went wrong: each case with its authority's value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mir import ops

from .support import counting, floats, run_op

LOWEST = np.finfo(np.float32).min


def pool(kind, x, window, stride=1, pad=0, dilation=1, **attributes):
    """A square window, padded alike on every side."""
    rank = x.ndim - 2
    geometry = {"window_size": window, "strides": stride, "dilations": dilation}
    geometry |= {"padding_before": pad, "padding_after": pad}
    geometry = {name: (number,) * rank for name, number in geometry.items()}
    return run_op(getattr(ops, f"{kind}Pool{rank}D"), x, **(geometry | attributes))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("kind", ["Avg", "Max"])
@pytest.mark.parametrize(
    ("shape", "window", "stride", "pad", "expected"),
    [
        ((1, 3, 2, 2), 3, 3, 1, (1, 3, 1, 1)),
        ((1, 1, 9, 9), 4, 4, 2, (1, 1, 3, 3)),
        ((4, 4, 12, 12), 1, 2, 0, (4, 4, 6, 6)),
        ((1, 2, 3, 6, 5), 3, 3, 1, (1, 2, 2, 3, 2)),
    ],
)
def test_ceil_drops_a_window_that_starts_past_the_input(kind, shape, window, stride, pad, expected):
    """PyTorch's rule, and ONNX's since its fixes."""
    assert_array_equal(pool(kind, ones(*shape), window, stride, pad, rounding="ceil"), ones(*expected))


@pytest.mark.parametrize(("kind", "empty"), [("Avg", np.nan), ("Max", LOWEST)])
def test_paddle_keeps_that_window(kind, empty):
    result = pool(kind, counting(1, 1, 6, 7), 1, 2, rounding="ceil_paddle")
    assert_array_equal(result[0, 0], floats([[0, 2, 4, 6], [14, 16, 18, 20], [28, 30, 32, 34], [empty] * 4]))


@pytest.mark.parametrize(("size", "pad", "pooled", "convolved"), [(10, 0, 5, 4), (64, 1, 33, 32)])
def test_caffe_pools_with_ceil_and_convolves_with_floor(size, pad, pooled, convolved):
    x, pads = ones(1, 1, size, size), {"padding_before": (pad, pad), "padding_after": (pad, pad)}
    assert pool("Max", x, 3, 2, pad, rounding="ceil_caffe").shape == (1, 1, pooled, pooled)
    assert run_op(ops.Conv2D, x, ones(1, 1, 3, 3), strides=(2, 2), **pads).shape == (
        1,
        1,
        convolved,
        convolved,
    )


def test_caffe_drops_the_last_window_only_if_some_axis_is_padded():
    x = ones(1, 1, 4, 4)
    assert pool("Max", x, 1, 2, rounding="ceil_caffe").shape == (1, 1, 3, 3)
    assert pool("Max", x, 1, 2, rounding="ceil").shape == (1, 1, 2, 2)
    one_axis = {"window_size": (1, 3), "padding_before": (0, 1), "padding_after": (0, 1)}
    assert pool("Max", x, 1, 2, rounding="ceil_caffe", **one_axis).shape == (1, 1, 2, 3)


def test_a_dilated_window_larger_than_the_input_gives_nothing():
    """ONNX's formula floors its negative numerator; truncating gives one window."""
    assert pool("Max", ones(1, 1, 4), 3, 2, dilation=2).shape == (1, 1, 0)


def test_truncating_keeps_the_part_of_that_window_inside_the_input():
    """ONNX Runtime and Paddle divide as C does."""
    x = counting(1, 1, 4, start=1)
    assert pool("Max", x, 3, 2, dilation=2, rounding="truncate").tolist() == [[[3]]]
    assert pool("Avg", x, 3, 2, dilation=2, rounding="truncate").tolist() == [[[2]]]


def test_same_padding_uses_the_dilated_window():
    result = pool("Max", counting(1, 1, 5, 7), 3, 2, dilation=2, padding="same_upper")
    assert_array_equal(result[0, 0], [[16, 18, 20, 20], [30, 32, 34, 34], [30, 32, 34, 34]])
    result = run_op(ops.Conv1D, ones(1, 1, 22), ones(1, 1, 3), dilations=(2,), padding="same_upper")
    assert_array_equal(result[0, 0], [2, 2, *[3] * 18, 2, 2])


@pytest.mark.parametrize(
    ("padding", "cells"), [("same_upper", [3, *[4] * 29, 3, 2]), ("same_lower", [2, 3, *[4] * 29, 3])]
)
def test_same_puts_the_odd_cell_on_the_named_side(padding, cells):
    assert_array_equal(pool("Avg", ones(1, 1, 32), 4, padding=padding, divisor=1)[0, 0], cells)


@pytest.mark.parametrize("padding", ["same_upper", "same_lower"])
def test_same_never_pads_negatively(padding):
    assert_array_equal(pool("Max", counting(1, 1, 8), 1, 4, padding=padding), [[[0, 4]]])


def test_average_ignores_the_ceil_overhang():
    """PyTorch gives 5.0 for the last window; counting the overhang gives 2.5."""
    result = pool("Avg", counting(1, 1, 5, start=1), 2, 2, rounding="ceil", include_pad=True)
    assert_array_equal(result, [[[1.5, 3.5, 5]]])
    result = pool("Avg", counting(1, 1, 4, 4, start=1), 3, 2, 1, rounding="ceil", include_pad=True)
    assert_allclose(result[0, 0], [[1.5556, 3.3333, 2], [6.3333, 11, 6], [4.5, 7.5, 4]], atol=1e-4)


def test_padding_at_the_end_alone_counts_too():
    result = pool("Avg", ones(1, 1, 2, 2), 2, padding_after=(1, 1), include_pad=True)
    assert_array_equal(result[0, 0], [[1, 0.5], [0.5, 0.25]])
    result = pool("Avg", counting(1, 1, 6, 2), 1, window_size=(5, 1), padding="same_lower", include_pad=True)
    assert_allclose(result[0, 0, :, 0], [1.2, 2.4, 4, 6, 5.6, 4.8], rtol=1e-6)


def test_padding_counts_only_when_asked():
    """PyTorch and Caffe count it by default; ONNX, TensorFlow and Paddle do not."""
    assert pool("Avg", ones(1, 1, 4, 4), 3, 2, 1, include_pad=True)[0, 0, 0, 0] == np.float32(4 / 9)
    assert pool("Avg", ones(1, 1, 4, 4), 3, 2, 1)[0, 0, 0, 0] == 1


def test_caffes_overhang_is_not_padding():
    x = ones(1, 1, 4, 4)
    assert pool("Avg", x, 3, 2, rounding="ceil_caffe", include_pad=True)[0, 0, -1, -1] == 1
    assert pool("Avg", x, 3, 2, padding_after=(1, 1), include_pad=True)[0, 0, -1, -1] == np.float32(4 / 9)


def test_a_window_wholly_in_the_padding():
    """Paddle gives NaN where there is nothing to count."""
    x, pads = counting(1, 1, 5, start=1), {"padding_before": (2,), "padding_after": (3,)}
    assert_array_equal(pool("Avg", x, 2, 2, include_pad=True, **pads), [[[0, 1.5, 3.5, 2.5, 0]]])
    assert_array_equal(pool("Avg", x, 2, 2, **pads), [[[np.nan, 1.5, 3.5, 5, np.nan]]])
    assert_array_equal(pool("Max", x, 2, 2, **pads), [[[LOWEST, 2, 4, 5, LOWEST]]])


@pytest.mark.parametrize("include_pad", [False, True])
def test_a_divisor_overrides_the_count(include_pad):
    assert pool("Avg", ones(1, 1, 2, 2), 2, divisor=1, include_pad=include_pad).item() == 4


def test_adaptive_windows_differ_in_size():
    """PyTorch's windows for 16 to 6 are [0,3) [2,6) [5,8) [8,11) [10,14) [13,16)."""
    x = counting(1, 1, 16)
    assert_array_equal(run_op(ops.AdaptiveAvgPool, x, output_size=(6,)), [[[1, 3.5, 6, 9, 11.5, 14]]])
    assert_array_equal(run_op(ops.AdaptiveMaxPool, x, output_size=(6,)), [[[2, 5, 7, 10, 13, 15]]])
    assert_array_equal(run_op(ops.AdaptiveMaxPool, -x, output_size=(6,)), [[[0, -2, -5, -8, -10, -13]]])


@pytest.mark.parametrize(("base", "expected"), [("tensor", [3, 7]), ("plane", [3, 3])])
def test_onnx_indexes_the_tensor_and_pytorch_the_plane(base, expected):
    assert pool("Max", counting(1, 2, 2, 2), 2, indices=base)[1].ravel().tolist() == expected


def test_tensorflows_indices_are_channels_last():
    _, indices = pool("Max", counting(1, 2, 2, 2), 2, indices="tensor", data_format="NHWC")
    assert indices.ravel().tolist() == [6, 7]


def test_only_the_spatial_part_of_an_index_turns_column_major():
    _, indices = pool("Max", counting(1, 1, 5, 5, start=1), 2, 2, indices="tensor_column_major")
    assert indices[0, 0].tolist() == [[6, 16], [8, 18]]
    _, indices = pool("Max", counting(2, 2, 2, 4), 2, 2, indices="tensor_column_major")
    assert indices.ravel().tolist() == [3, 7, 11, 15, 19, 23, 27, 31]


@pytest.mark.parametrize("nans", [[0], [4], [8], range(9)])
def test_nan_wins_a_maximum(nans):
    x = counting(1, 1, 3, 3)
    x.flat[list(nans)] = np.nan
    assert np.isnan(pool("Max", x, 3).item())


@pytest.mark.parametrize("fill", [-np.inf, 2.0])
def test_the_first_of_equal_maxima_wins_and_padding_never_does(fill):
    x = np.full((1, 1, 2, 2), fill, np.float32)
    assert [each.item() for each in pool("Max", x, 2, indices="plane")] == [fill, 0]
    maxima, indices = pool("Max", x, 2, 2, 1, indices="plane")
    assert (maxima == fill).all()
    assert indices.ravel().tolist() == [0, 1, 2, 3]
