"""Pools and convolutions whose padding ONNX spells otherwise, or ONNX Runtime gets wrong."""

import itertools

import numpy as np
import pytest

import mir
from mir import ops
from tests.support.checks import assert_close, run_onnxruntime

from .support import feeds_for, graph_of, node_types, weights

GEOMETRIES = [
    {"window_size": (3, 2), "strides": (2, 3), "padding_before": (1, 0), "padding_after": (2, 1)},
    {"window_size": (1, 2), "strides": (2, 2)},
    {"window_size": (2, 2), "strides": (2, 1), "dilations": (3, 2), "padding_after": (1, 1)},
    {"window_size": (4, 3), "strides": (2, 1), "padding": "same_lower"},
    {"window_size": (2, 1), "strides": (4, 3), "padding": "same_upper"},
    {"window_size": (2, 3), "strides": (1, 2), "dilations": (3, 2), "padding": "same_lower"},
]
POOLS = [
    (ops.AvgPool2D, {}),
    (ops.AvgPool2D, {"include_pad": True}),
    (ops.AvgPool2D, {"divisor": 5}),
    (ops.MaxPool2D, {}),
]


@pytest.mark.parametrize(("pool", "options"), POOLS)
@pytest.mark.parametrize("rounding", ["floor", "ceil", "ceil_paddle", "ceil_caffe"])
def test_every_pooling_rule(exported, pool, options, rounding):
    for geometry, shape in itertools.product(GEOMETRIES, [(2, 8, 7, 3), (2, "H", "W", 3)]):
        attributes = {"rounding": rounding, "data_format": "NHWC", **geometry, **options}
        graph = graph_of(lambda x, attributes=attributes: pool(x, **attributes), shape)
        path = exported(graph)
        for sizes in ({"H": 8, "W": 7}, {"H": 9, "W": 6}):
            feeds = feeds_for(graph, sizes)
            assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("padding", ["same_upper", "same_lower"])
@pytest.mark.parametrize(("strides", "dilations"), [((4, 4), (1, 1)), ((1, 2), (2, 3))])
def test_same_padding_that_auto_pad_cannot_give(exported, padding, strides, dilations):
    geometry = {"padding": padding, "strides": strides, "dilations": dilations}
    graph = graph_of(lambda x: ops.Conv2D(x, weights(x, 2, 3, 2, 3), **geometry), (1, 3, "H", "W"))
    path = exported(graph)
    for size in range(1, 9):
        feeds = feeds_for(graph, {"H": size, "W": 9 - size})
        assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


def test_a_pointwise_convolution_needs_no_same_padding(exported):
    geometry = {"padding": "same_upper", "strides": (2, 2)}
    graph = graph_of(lambda x: ops.Conv2D(x, weights(x, 2, 3, 1, 1), **geometry), (1, 3, "H", "W"))
    assert node_types(exported(graph)) == {"Conv": 1}


@pytest.mark.parametrize(("after", "mean"), [(0, 6), (1, 3)])
def test_the_overhang_of_a_short_input_does_not_count(exported, after, mean):
    geometry = {"window_size": (4,), "strides": (4,), "padding_after": (after,), "rounding": "truncate"}
    graph = graph_of(lambda x: ops.AvgPool1D(x, include_pad=True, **geometry), (1, 1, "W"))
    assert run_onnxruntime(exported(graph), {"x0": np.float32([[[6]]])})["y0"].item() == mean


def test_a_divisor_for_a_short_input_needs_an_opset_before_19(exported):
    """From there on, ONNX Runtime divides by the cells that are present."""
    geometry = {"window_size": (4,), "strides": (4,), "rounding": "truncate", "divisor": 3}
    graph = graph_of(lambda x: ops.AvgPool1D(x.graph.add(ops.Gelu(x)), **geometry), (1, 1, "W"))
    assert run_onnxruntime(exported(graph), {"x0": np.float32([[[60]]])})["y0"].item() == pytest.approx(20)
    with pytest.raises(mir.MirError, match="from opset 19 on"):
        exported(graph, opset=20)


@pytest.mark.parametrize("after", [0, 1, 3])
def test_output_padding_past_the_stride(exported, after):
    geometry = {"strides": (2,), "dilations": (3,), "padding_after": (after,), "output_padding": (3,)}
    graph = graph_of(lambda x: ops.DeConv1D(x, weights(x, 2, 3, 2), weights(x, 3), **geometry), (1, 2, "W"))
    feeds = feeds_for(graph, {"W": 4})
    assert_close(run_onnxruntime(exported(graph), feeds), mir.run(graph, feeds))


def test_a_window_that_never_fits_is_refused(exported):
    """mir gives an empty result, and ONNX Runtime one window."""
    with pytest.raises(mir.MirError, match="does not fit"):
        exported(graph_of(lambda x: ops.MaxPool1D(x, window_size=(3,), strides=(4,)), (1, 2, 1)))
