"""Pooling of every rank, format and rounding, against a loop over cells and against PyTorch."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mir import ops
from tests.support.checks import assert_close

from .support import normal, run_in_format, run_op

FORMATS = st.sampled_from(["NCHW", "NHWC"])


@st.composite
def cases(draw, for_pytorch=False):
    """An input of small integers, so that maxima tie, and a window that fits it."""
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        window, stride, dilation = draw(st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 2)))
        before = draw(st.integers(0, window // 2 if for_pytorch else 3))
        after = before if for_pytorch else draw(st.integers(0, 3))
        least = (window - 1) * dilation + 1 - (0 if for_pytorch else before + after)
        axes.append((max(least, 1) + draw(st.integers(0, 4)), window, stride, dilation, before, after))
    sizes, *columns = zip(*axes)
    attributes = dict(
        zip(["window_size", "strides", "dilations", "padding_before", "padding_after"], columns)
    )
    roundings = (
        ["floor", "ceil"] if for_pytorch else ["floor", "truncate", "ceil", "ceil_paddle", "ceil_caffe"]
    )
    attributes["rounding"] = draw(st.sampled_from(roundings))
    return np.rint(normal(2, 3, *sizes, seed=draw(st.integers(0, 9))) * 2 - 1), attributes


def windows_along(size, axis, attributes):
    """Each window's cells. ONNX's ceil ignores those that would start in the padding at the end."""
    window, stride, dilation, before, after = (
        attributes[name][axis]
        for name in ("window_size", "strides", "dilations", "padding_before", "padding_after")
    )
    rounding, is_padded = (
        attributes["rounding"],
        any(attributes["padding_before"] + attributes["padding_after"]),
    )
    room = (size + before + after - (window - 1) * dilation - 1) / stride
    count = {"floor": math.floor, "truncate": math.trunc}.get(rounding, math.ceil)(room) + 1
    drops = rounding == "ceil" or (rounding == "ceil_caffe" and is_padded)
    while drops and (count - 1) * stride >= size + before:
        count -= 1
    return [[i * stride + tap * dilation - before for tap in range(window)] for i in range(count)]


def naive_windows(x, attributes):
    """The output's shape, and each window's place, cells in x, and count of cells in x or its padding."""
    sizes = x.shape[2:]
    windows = [windows_along(size, axis, attributes) for axis, size in enumerate(sizes)]
    found = []
    for place in np.ndindex(*map(len, windows)):
        cells = list(itertools.product(*(along[i] for along, i in zip(windows, place))))
        inside = [cell for cell in cells if all(0 <= c < size for c, size in zip(cell, sizes))]
        ends = np.add(sizes, attributes["padding_after"]).tolist()
        found.append((place, inside, sum(all(c < end for c, end in zip(cell, ends)) for cell in cells)))
    return (*x.shape[:2], *map(len, windows)), found


def pool_class(kind, x):
    return getattr(ops, f"{kind}Pool{x.ndim - 2}D")


@settings(max_examples=120)
@given(cases(), FORMATS, st.booleans(), st.sampled_from([None, None, 3]))
def test_average_matches_a_loop(case, data_format, include_pad, divisor):
    x, attributes = case
    shape, windows = naive_windows(x, attributes)
    expected = np.empty(shape, np.float32)
    for place, cells, padded_count in windows:
        count = divisor or (padded_count if include_pad else len(cells))
        expected[(..., *place)] = sum(x[(..., *cell)] for cell in cells) / count if count else np.nan
    options = attributes | {"include_pad": include_pad, "divisor": divisor}
    assert_close(run_in_format(data_format, pool_class("Avg", x), x, **options), expected, 1e-6)


@settings(max_examples=120)
@given(cases(), FORMATS, st.sampled_from(["plane", "tensor"]))
def test_maximum_and_its_index_match_a_loop(case, data_format, base):
    x, attributes = case
    if base == "plane":
        numbers = np.broadcast_to(np.arange(x[0, 0].size).reshape(x.shape[2:]), x.shape)
    elif data_format == "NCHW":
        numbers = np.arange(x.size).reshape(x.shape)
    else:
        numbers = np.moveaxis(np.arange(x.size).reshape(2, *x.shape[2:], 3), -1, 1)
    shape, windows = naive_windows(x, attributes)
    maxima, indices = np.full(shape, np.finfo(np.float32).min), np.full(shape, -1)
    for (place, cells, _), plane in itertools.product(windows, np.ndindex(2, 3)):
        for cell in cells:
            if x[plane + cell] > maxima[plane + place]:
                maxima[plane + place], indices[plane + place] = x[plane + cell], numbers[plane + cell]
    actual = run_in_format(data_format, pool_class("Max", x), x, indices=base, **attributes)
    np.testing.assert_array_equal(actual[0], maxima, strict=True)
    np.testing.assert_array_equal(actual[1], indices, strict=True)


@given(st.lists(st.tuples(st.integers(1, 9), st.none() | st.integers(1, 7)), min_size=1, max_size=3), FORMATS)
def test_adaptive_pooling_matches_a_loop(axes, data_format):
    sizes, wanted = zip(*axes)
    x, counts = normal(2, 3, *sizes), [count or size for size, count in axes]
    for op_class, reduce in ((ops.AdaptiveAvgPool, np.mean), (ops.AdaptiveMaxPool, np.max)):
        expected = np.empty((2, 3, *counts), np.float32)
        for place in np.ndindex(*counts):
            cells = [
                slice(math.floor(i * n / m), math.ceil((i + 1) * n / m))
                for i, n, m in zip(place, sizes, counts)
            ]
            expected[(..., *place)] = reduce(x[(..., *cells)].reshape(2, 3, -1), -1)
        assert_close(run_in_format(data_format, op_class, x, output_size=wanted), expected, 1e-5)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("sizes", [(5,), (4, 5), (4, 5, 6)])
def test_global_pooling_reduces_each_plane(sizes, data_format):
    x, axes = normal(2, 3, *sizes) - 5, tuple(range(2, 2 + len(sizes)))
    assert_close(run_in_format(data_format, ops.GlobalAvgPool, x), x.mean(axes, keepdims=True), 1e-6)
    assert_close(run_in_format(data_format, ops.GlobalMaxPool, x), x.max(axes, keepdims=True), 0)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float64"])
def test_padding_loses_to_the_lowest_values_of_any_dtype(dtype):
    x = np.array([[[-128, -96, -128]]]).astype(dtype)
    result = run_op(ops.MaxPool1D, x, window_size=(2,), padding_before=(1,), padding_after=(1,))
    assert result.tolist() == [[[-128, -96, -96, -128]]]


def test_a_float16_average_is_summed_in_float32():
    x = np.full((1, 1, 2, 2), 60000, np.float16)
    assert run_op(ops.AvgPool2D, x, window_size=(2, 2)).item() == 60000
    assert run_op(ops.GlobalAvgPool, x).item() == 60000


def pytorch_geometry(attributes):
    return {
        "kernel_size": attributes["window_size"],
        "stride": attributes["strides"],
        "padding": attributes["padding_before"],
        "ceil_mode": attributes["rounding"] == "ceil",
    }


@pytest.mark.frameworks
@settings(max_examples=200)
@given(cases(for_pytorch=True), FORMATS, st.booleans(), st.sampled_from([None, 2]))
def test_average_matches_pytorch(case, data_format, include_pad, divisor):
    import torch

    x, attributes = case
    options = {"include_pad": include_pad, "dilations": ()}
    theirs = pytorch_geometry(attributes) | {"count_include_pad": include_pad}
    if x.ndim > 3:
        options["divisor"] = theirs["divisor_override"] = divisor
    expected = getattr(torch.nn.functional, f"avg_pool{x.ndim - 2}d")(torch.tensor(x), **theirs)
    actual = run_in_format(data_format, pool_class("Avg", x), x, **(attributes | options))
    assert_close(actual, expected.numpy(), 1e-6)


@pytest.mark.frameworks
@settings(max_examples=200)
@given(cases(for_pytorch=True), FORMATS)
def test_maximum_matches_pytorch(case, data_format):
    import torch

    x, attributes = case
    x[x == -3], x[x == -2] = np.nan, -np.inf
    function = getattr(torch.nn.functional, f"max_pool{x.ndim - 2}d")
    theirs = pytorch_geometry(attributes) | {"dilation": attributes["dilations"], "return_indices": True}
    actual = run_in_format(data_format, pool_class("Max", x), x, indices="plane", **attributes)
    assert_close(actual, [each.numpy() for each in function(torch.tensor(x), **theirs)], 0)


@pytest.mark.frameworks
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 7)), min_size=1, max_size=3), FORMATS)
def test_adaptive_pooling_matches_pytorch(axes, data_format):
    import torch

    sizes, counts = zip(*axes)
    x, functions = np.rint(normal(2, 3, *sizes) * 2), torch.nn.functional
    means = getattr(functions, f"adaptive_avg_pool{len(axes)}d")(torch.tensor(x), counts)
    assert_close(run_in_format(data_format, ops.AdaptiveAvgPool, x, output_size=counts), means.numpy(), 1e-6)
    maxima = getattr(functions, f"adaptive_max_pool{len(axes)}d")(
        torch.tensor(x), counts, return_indices=True
    )
    actual = run_in_format(data_format, ops.AdaptiveMaxPool, x, output_size=counts, indices="plane")
    assert_close(actual, [each.numpy() for each in maxima], 0)
