"""Convolution and its transpose against loops over cells."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mir import ops
from tests.support.checks import assert_close

from .support import normal, run_in_format, run_op

AXIS = st.tuples(*(st.integers(*limits) for limits in [(1, 6), (1, 3), (1, 3), (1, 2), (0, 2), (0, 2)]))
AXES = st.lists(AXIS, min_size=1, max_size=3)
CHANNELS = st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
FORMATS = st.sampled_from(["NCHW", "NHWC"])
DTYPES = st.sampled_from([np.float32, np.int32])
NAMES = ("strides", "dilations", "padding_before", "padding_after")


def whole_numbers(dtype, *shape):
    return np.rint(normal(*shape) * 9).astype(dtype)


def bias_and_its_image(dtype, channels, sizes):
    bias = whole_numbers(dtype, channels)
    return bias, np.zeros((2, channels, *sizes), dtype) + bias.reshape(-1, *[1] * len(sizes))


def links(narrow, window, wide, strides, dilations, before):
    """Each (cell of the strided side, tap, cell of the other side) that a weight joins."""
    for place in np.ndindex(*narrow):
        for tap in np.ndindex(*window):
            cell = tuple(p * s + t * d - b for p, t, s, d, b in zip(place, tap, strides, dilations, before))
            if all(0 <= c < size for c, size in zip(cell, wide)):
                yield place, tap, cell


@settings(max_examples=150)
@given(AXES, CHANNELS, FORMATS, DTYPES)
def test_convolution_matches_a_loop(axes, channels, data_format, dtype):
    (groups, inputs, outputs), (sizes, window, *geometry) = channels, zip(*axes)
    counts = [(n + before + after - (k - 1) * d - 1) // s + 1 for n, k, s, d, before, after in axes]
    assume(min(counts) > 0)
    x, weight = (
        whole_numbers(dtype, 2, groups * inputs, *sizes),
        whole_numbers(dtype, groups * outputs, inputs, *window),
    )
    bias, expected = bias_and_its_image(dtype, groups * outputs, counts)
    for place, tap, cell in links(counts, window, sizes, *geometry[:3]):
        for output, offset in np.ndindex(weight.shape[:2]):
            source = output // outputs * inputs + offset
            expected[:, output, *place] += x[:, source, *cell] * weight[output, offset, *tap]
    op_class, attributes = getattr(ops, f"Conv{len(axes)}D"), dict(zip(NAMES, geometry))
    assert_close(
        run_in_format(data_format, op_class, x, weight, bias, groups=groups, **attributes), expected, 0
    )


@given(AXES, CHANNELS, FORMATS, DTYPES, st.integers(0, 1))
def test_transposed_convolution_matches_a_loop(axes, channels, data_format, dtype, extra):
    (groups, inputs, outputs), (sizes, window, *geometry) = channels, zip(*axes)
    counts = [(n - 1) * s + (k - 1) * d + 1 + extra - before - after for n, k, s, d, before, after in axes]
    assume(min(counts) > 0)
    x, weight = (
        whole_numbers(dtype, 2, groups * inputs, *sizes),
        whole_numbers(dtype, groups * inputs, outputs, *window),
    )
    bias, expected = bias_and_its_image(dtype, groups * outputs, counts)
    for place, tap, cell in links(sizes, window, counts, *geometry[:3]):
        for source, offset in np.ndindex(weight.shape[:2]):
            output = source // inputs * outputs + offset
            expected[:, output, *cell] += x[:, source, *place] * weight[source, offset, *tap]
    attributes = dict(zip(NAMES, geometry), groups=groups, output_padding=(extra,) * len(axes))
    actual = run_in_format(data_format, getattr(ops, f"DeConv{len(axes)}D"), x, weight, bias, **attributes)
    assert_close(actual, expected, 0)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (2, 1), (40, 1), (40, 2)])
def test_an_image_too_large_for_one_block(groups, stride, data_format):
    x, weight = normal(2, 40, 131, 150), normal(40, 40 // groups, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    windows = windows[:, :, ::stride, ::stride].reshape(2, groups, -1, 130 // stride + 1, 150 // stride, 9)
    expected = np.einsum(
        "ngchwt,goct->ngohw", windows, weight.reshape(groups, 40 // groups, -1, 9), optimize=True
    )
    geometry = {
        "strides": (stride, stride),
        "padding": "explicit",
        "padding_before": (1, 1),
        "padding_after": (1, 1),
    }
    actual = run_in_format(data_format, ops.Conv2D, x, weight, groups=groups, **geometry)
    assert_close(actual, expected.reshape(actual.shape), 1e-5)


@pytest.mark.parametrize(
    ("window", "padding", "expected"),
    [
        ([1, 10, 100], "same_upper", [1, 10, 102, 20]),
        ([1, 10, 100], "same_lower", [10, 102, 20, 200]),
        ([1], "same_upper", [1, 0, 2, 0]),
    ],
)
def test_a_transposed_same_gives_input_times_stride(window, padding, expected):
    x, weight = np.float32([[[1, 2]]]), np.float32([[window]])
    assert run_op(ops.DeConv1D, x, weight, strides=(2,), padding=padding).ravel().tolist() == expected


@pytest.mark.parametrize("groups", [1, 2])
def test_an_empty_batch(groups):
    x = np.zeros((0, 2, 5, 5), np.float32)
    assert run_op(ops.Conv2D, x, normal(2, 2 // groups, 3, 3), groups=groups).shape == (0, 2, 3, 3)
    assert run_op(ops.DeConv2D, x, normal(2, 2 // groups, 3, 3), groups=groups).shape == (0, 2, 7, 7)


@pytest.mark.parametrize("groups", [1, 2])
def test_an_infinite_pixel_reaches_only_its_own_windows(groups):
    x = np.ones((1, 2, 6, 6), np.float32)
    x[..., 0, 5] = np.inf
    result = run_op(ops.Conv2D, x, np.ones((2, 2 // groups, 3, 3), np.float32), groups=groups)
    assert np.argwhere(~np.isfinite(result[0, 0])).tolist() == [[0, 3]]
