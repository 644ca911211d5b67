"""Ops on dtypes that ONNX, or ONNX Runtime, does not have them for."""

import itertools

import numpy as np
import pytest

import mir
from mir import ops
from tests.support.checks import assert_close, run_onnxruntime

from .support import constant, feeds_for, graph_of, weights

IMAGE = (2, 4, 4, 4)
NHWC = {"data_format": "NHWC"}
ON_INTEGERS = {
    "add": (ops.Add, IMAGE, IMAGE),
    "floor division": (ops.FloorDiv, IMAGE, IMAGE),
    "max": (ops.Max, IMAGE, IMAGE),
    "prelu": (ops.PRelu, IMAGE, IMAGE),
    "floor": (ops.Floor, IMAGE),
    "clip": (lambda x: ops.Clip(x, min=2, max=1e6), IMAGE),
    "arg max": (lambda x: ops.ArgMax(x, axis=1), IMAGE),
    "reduce min": (lambda x: ops.ReduceMin(x, axes=(1,)), IMAGE),
    "unique": (ops.Unique, (9,)),
    "einsum": (lambda *x: ops.Einsum(*x, equation="a,b->ab"), (3,), (2,)),
    "max pool": (lambda x: ops.MaxPool2D(x, window_size=(2, 2), **NHWC), IMAGE),
    "global max": (ops.GlobalMaxPool, IMAGE),
    "adaptive max": (lambda x: ops.AdaptiveMaxPool(x, output_size=(3, 3)), IMAGE),
    "shuffle": (lambda x: ops.PixelShuffle(x, factor=2, **NHWC), IMAGE),
    "resize": (lambda x: ops.Resize(x, constant(x, [8, 6]), axes=(2, 3)), IMAGE),
}


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integers_stay_exact(exported, name):
    for dtype, opset in itertools.product(["int8", "uint8", "int16", "int32"], [13, None]):
        graph, rng, limits = (
            graph_of(*ON_INTEGERS[name], dtype=dtype),
            np.random.default_rng(0),
            np.iinfo(dtype),
        )
        reach = 2**15 if name == "einsum" else limits.max
        low, high = max(limits.min, -reach), min(limits.max, reach)
        feeds = {x.name: rng.integers(low, high, x.shape, dtype) | 1 for x in graph.inputs}
        assert_close(run_onnxruntime(exported(graph, opset=opset), feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("opset", [13, 21, None])
@pytest.mark.parametrize("name", ["einsum", "unique", "max pool", "clip", "floor division"])
def test_bfloat16_is_written_legally_at_every_opset(exported, name, opset):
    """ONNX Runtime runs few of these, so the checker and our own reader judge."""
    graph = graph_of(*ON_INTEGERS[name], dtype="bfloat16")
    feeds = feeds_for(graph, {})
    assert_close(mir.run(mir.load(exported(graph, opset=opset)), feeds), mir.run(graph, feeds), 1e-2)


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: ops.LayerNorm(x, weights(x, 4), weights(x, 4)),
        lambda x: ops.RMSNorm(x, weights(x, 4)),
        lambda x: ops.GroupNorm(x, weights(x, 4), weights(x, 4), groups=2),
        lambda x: ops.BatchNorm(x, *[constant(x, [1, 2, 3, 1e5], "float32")] * 4),
    ],
)
def test_a_float16_norm_with_float32_weights(exported, make, opset):
    graph = graph_of(make, IMAGE, dtype="float16")
    feeds = feeds_for(graph, {})
    assert_close(run_onnxruntime(exported(graph, opset=opset), feeds), mir.run(graph, feeds), 2e-3)


@pytest.mark.parametrize(
    "make",
    [lambda x: ops.AdaptiveAvgPool(x, output_size=(3, 3)), lambda x: ops.Conv2D(x, x)],
)
def test_what_would_be_inexact_on_integers_is_refused(exported, make):
    with pytest.raises(mir.MirError, match="ONNX cannot express"):
        exported(graph_of(make, IMAGE, dtype="int32"), opset=13)


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize("make", [ops.Gelu, ops.Log1p, lambda x: ops.ReduceLogSumExp(x, axes=(0,))])
def test_a_function_of_reals_on_integers_computes_in_floats(exported, make, opset):
    graph, feeds = graph_of(make, (4,), dtype="int16"), {"x0": np.int16([0, 1, 30, 9])}
    assert_close(run_onnxruntime(exported(graph, opset=opset), feeds), mir.run(graph, feeds))


def test_floor_division_of_floats_is_pythons(exported):
    a, b = np.float32([1, -1, 7, -7, 1]), np.float32([0.1, 0.1, -2, -2, 0])
    path = exported(graph_of(ops.FloorDiv, (5,), (5,)))
    assert run_onnxruntime(path, {"x0": a, "x1": b})["y0"].tolist() == [9, -10, -4, 3, np.inf]


def test_nonzero_doubles_may_be_too_small_for_float32(exported):
    path = exported(graph_of(ops.NonZero, (3,), dtype="float64"))
    assert run_onnxruntime(path, {"x0": np.array([0, 1e-300, 2])})["y0"].tolist() == [[1, 2]]


@pytest.mark.parametrize("fill", [-1e4, -65504])
def test_float16_attention_keeps_its_scores_under_a_mask_of_every_key(exported, fill):
    """A softmax is the same for scores that are all shifted alike."""
    heads = [(1, 2, 3, 4)] * 3
    graph = graph_of(ops.Attention, *heads, (3, 3), dtype="float16")
    feeds = {name: x / 3 for name, x in feeds_for(graph, {}).items()} | {"x3": np.zeros((3, 3), np.float16)}
    masked = run_onnxruntime(exported(graph), feeds | {"x3": np.full((3, 3), fill, np.float16)})
    np.testing.assert_allclose(masked["y0"], mir.run(graph, feeds)["y0"], atol=0.01)
