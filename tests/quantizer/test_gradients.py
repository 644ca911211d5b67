"""The backward pass against finite differences of the interpreter."""

import numpy as np
import pytest

import mir
from mir.quantizer.gradients import backward, has_gradient
from tests.passes.support import build

IMAGE = "%x: float32[2, 4, 6, 5]"
CHANNELS = "float32[4], float32[4]"


@pytest.mark.parametrize(
    "body",
    [
        "%y = Conv2D(%x, float32[6, 2, 3, 2], groups=2, strides=(2, 1), padding_before=(1, 0))",
        "%y = Conv2D(%x, float32[3, 4, 2, 2], dilations=(1, 2))",
        '%y = Conv2D(%x, float32[5, 1, 3, 3], groups=5, padding="same_upper", data_format="NHWC")',
        "%y = DeConv2D(%x, float32[4, 3, 3, 2], groups=2, strides=(2, 2), padding_before=(1, 0))",
        "%y = MaxPool2D(%x, window_size=(2, 2), padding_after=(1, 0))",
        "%y = AvgPool2D(%x, window_size=(2, 3), strides=(2, 1))",
        "%p = GlobalAvgPool(%x); %s = Sigmoid(%p); %y = Mul(%x, %s)",
        "%y = FullyConnected(%x, float32[3, 5])",
        "%t = Transpose(%x, permutation=(0, 1, 3, 2)); %y = MatMul(%x, %t)",
        "%y = MatMul(%x, float32[5])",
        "%y = Softmax(%x, axis=1)",
        "%y = LogSoftmax(%x, axis=2)",
        "%y = LayerNorm(%x, float32[5], float32[5], axis=3)",
        "%y = RMSNorm(%x, float32[5], axis=3)",
        f"%y = GroupNorm(%x, {CHANNELS}, groups=2)",
        f"%y = BatchNorm(%x, {CHANNELS}, {CHANNELS})",
        "%k, %v = Split(%x, int64[2]{2, 2}, axis=1); %y = Attention(%x, %k, %v, causal=True)",
        "%g = Gelu(%x); %m = ReduceMean(%g, axes=(1, 3)); %y = Concat(%m, %m, axis=0)",
        "%p = Pad(%x, int64[4]{0, 1, 0, 0}, int64[4]{0, 0, 2, 0}); %y = Gather(%p, int64[2]{2, 2}, axis=1)",
        '%y = Resize(%x, int64[2]{12, 10}, axes=(2, 3), coordinates="asymmetric", nearest="floor")',
    ],
)
def test_the_gradient_predicts_a_small_change(body):
    graph = build(IMAGE, body)
    assert all(has_gradient(op) for op in graph.operations if op.inputs)
    rng = np.random.default_rng(0)
    x, change = rng.standard_normal((2, *graph.inputs[0].shape), np.float32)
    values = [*graph.inputs, *(value for op in graph.operations for value in op.outputs)]
    tensors = dict(zip(values, mir.run(graph, {"x": x}, [value.name for value in values]).values()))
    seed = rng.standard_normal(graph.outputs[0].shape, np.float32)
    gradient = backward(graph, tensors, {graph.outputs[0]: seed})[graph.inputs[0]]
    above, below = (mir.run(graph, {"x": x + step * change})["y"] for step in (1e-3, -1e-3))
    assert np.sum(gradient * change) == pytest.approx(
        np.sum(seed * (above - below)) / 2e-3, rel=0.02, abs=0.02
    )
