"""The float equivalent stays close to the integer kernels, which are themselves checked against LiteRT."""

import re

import numpy as np
import pytest

import mir
from mir import ops
from mir.passes.dequantize import dequantize
from mir.passes.lower_quantization import lower_quantization
from tests.backends.tflite.cases import CASES, build_case
from tests.backends.tflite.models import RELU6, Model, Spec
from tests.backends.tflite.oracle import random_feeds
from tests.support.models import shared_model

INT32_CODE, INT16_CODE = 2, 7  # of TFLite's TensorType
# Comparisons jump, int16 tables are coarse at a pole, and the deep convolution outgrows float32.
_DISTANT = ("comparison", "unary_of_positive", "conv_whose_sums")
_QUANTIZED = [name for name in CASES if any(word in name for word in ("int8", "int16", "hybrid"))]
_QUANTIZED = [
    name for name in _QUANTIZED if not re.fullmatch("comparison-.*-int16", name)
]  # on stored integers


def share_of_range(actual, expected):
    """The largest difference, as a share of what the dtype or the floats span."""
    span = (np.ptp(expected) or 1) if expected.dtype.kind == "f" else 256**expected.itemsize
    return np.abs(actual.astype(float) - expected).max() / span


def computing_ops(graph):
    edges = ops.Quantize | ops.Dequantize | ops.Constant | ops.Bitcast | ops.ControlFlow | ops.StateAccess
    initial = {state.initial.producer for state in graph.states}
    return [op for op in graph.walk() if not isinstance(op, edges) and op not in initial]


@pytest.mark.parametrize("name", _QUANTIZED)
def test_each_operator_stays_close(name, tmp_path):
    model = build_case(name)
    graph = mir.load(model.save(tmp_path))
    expected = mir.run(graph, model.main.feeds)
    assert dequantize(graph)
    graph.verify()
    assert not dequantize(graph)
    limit = 0.04 if "lstm" in name else 0.02  # rounding adds up over the steps
    assert not any(value.quantization for op in computing_ops(graph) for value in op.inputs + op.outputs)
    for (output, actual), exact in zip(
        mir.run(graph, model.main.feeds).items(), expected.values(), strict=True
    ):
        assert (actual.dtype, actual.shape) == (exact.dtype, exact.shape)
        assert name.startswith(_DISTANT) or share_of_range(actual, exact) < limit, output


@pytest.mark.parametrize("convert", [dequantize, lower_quantization])
@pytest.mark.parametrize(
    "name",
    [
        "conv-int8-channel-same",
        "fully_connected-int8-tensor-True",
        "sequence_lstm-int8-plain-False",
        "sequence_lstm-int8-norm-False",
        "sequence_lstm-int8-norm+projection-True",
    ],
)
def test_floats_follow_the_kernels_and_not_the_declared_scales(name, convert, tmp_path):
    """TFLite ignores the scale of a bias, and saturates an LSTM's sums before it normalises them."""
    model = build_case(name)
    for tensor in model.main.table.tensors:
        is_bias, is_gate = tensor.type == INT32_CODE, tensor.type == INT16_CODE and not tensor.buffer
        if tensor.quantization and (is_bias or (is_gate and not tensor.isVariable)):
            tensor.quantization.scale = np.float32(tensor.quantization.scale) / 8
    graph = mir.load(model.save(tmp_path))
    expected = mir.run(graph, model.main.feeds)
    assert convert(graph)
    for output, actual in mir.run(graph, model.main.feeds).items():
        assert np.abs(actual.astype(int) - expected[output]).max() <= 2


def test_a_range_that_stands_for_relu6_still_clips(tmp_path):
    model, source, capped = Model(), Spec("int8", 0.1), Spec.covering("int8", 0, 6)
    g = model.main
    x = g.input(source, (3,), [-50, 10, 100])
    g.output(
        g.op("DEQUANTIZE", [g.op("ADD", [x, x], g.tensor(capped, name="sum"))], g.tensor(Spec(), name="y"))
    )
    graph = mir.load(model.save(tmp_path))
    dequantize(graph)
    for result in mir.run(graph, g.feeds, ["sum", "y"]).values():
        np.testing.assert_allclose(result, [0, 2, 6], rtol=1e-6)


def test_a_fused_activation_and_its_range_make_one_clip(tmp_path):
    model, spec = Model(), Spec("int8", 0.1)
    x = model.main.input(spec, (3,))
    model.main.output(model.main.op("ADD", [x, x], spec, "Add", fusedActivationFunction=RELU6))
    graph = mir.load(model.save(tmp_path))
    dequantize(graph)
    assert [op.type_name for op in computing_ops(graph)] == ["Add", "Clip"]


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "person_detect", "pretrainedResnet_quant", "trained_lstm_int8"]
)
def test_real_models_keep_their_interface_and_nearly_their_results(name):
    graph = mir.load(shared_model(f"tflite/{name}.tflite"))
    floats = mir.optimize(graph, passes=["dequantize"])
    assert [(v.name, v.type) for v in floats.inputs + floats.outputs] == [
        (v.name, v.type) for v in graph.inputs + graph.outputs
    ]
    assert sum(isinstance(op, ops.LinearQuantization) for op in floats.walk()) == 2 + 2 * len(graph.states)
    inner = [op.output for op in computing_ops(graph) if op.output.is_named and not op.output.is_output]
    feeds, names = random_feeds(graph, 0), [value.name for value in inner]
    actual, expected = mir.run(floats, feeds, names), mir.run(graph, feeds, names)
    for value in inner:
        steps = actual[value.name] / value.quantization.scale + value.quantization.zero_point
        assert np.abs(steps - expected[value.name]).mean() < 4, value.name


@pytest.mark.parametrize("name", ["squared_difference-int8", "l2_normalization-uint8"])
def test_integer_ops_expand_between_dequantize_and_quantize(name, tmp_path):
    model = build_case(name)
    graph = mir.load(model.save(tmp_path))
    (expected,) = mir.run(graph, model.main.feeds).values()
    lower_quantization(graph)
    assert not any(op.type_name.startswith("Integer") for op in graph.walk())
    (actual,) = mir.run(graph, model.main.feeds).values()
    assert np.abs(actual.astype(int) - expected).max() <= 1
