"""TFLite models on their way to other formats."""

import numpy as np
import onnx
import pytest

import mir
from mir.passes.constants import computed
from tests.support.checks import run_onnxruntime
from tests.support.models import shared_model

from .cases import build_case

# Each holds an op or a type that only TFLite graphs have.
SPECIAL = [
    "conv-int8-channel-same",
    "depthwise_conv-int16-channel-dilated-2",
    "fully_connected-hybrid-channel-True",
    "l2_normalization-uint8",
    "sequence_lstm-int8-plain-True",
    "softmax-('int8','int8')-0.7",
    "squared_difference-int8",
]


@pytest.mark.parametrize("name", SPECIAL)
def test_a_mir_file_keeps_every_bit(name, tmp_path):
    model = build_case(name)
    graph = mir.load(model.save(tmp_path))
    mir.save(graph, tmp_path / "model.mir")
    feeds = model.main.feeds
    np.testing.assert_equal(mir.run(mir.load(tmp_path / "model.mir"), feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("name", SPECIAL)
def test_qdq_form_is_close(name, tmp_path):
    model = build_case(name)
    graph = mir.load(model.save(tmp_path))
    mir.save(graph, tmp_path / "model.onnx")
    states = {state.name: computed(state.initial) for state in graph.states}
    actual = run_onnxruntime(tmp_path / "model.onnx", model.main.feeds | states)
    for output, expected in mir.run(graph, model.main.feeds).items():
        limit = 0.02 * np.ptp(expected) if expected.dtype.kind == "f" else 2
        assert np.abs(actual[output].astype(float) - expected).max() <= limit


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "pretrainedResnet_quant", "ultraface_RFB-320_without_postprocessing"]
)
def test_nchw_export_transposes_only_at_the_edges(name, tmp_path):
    """No Transpose lies between two convolutions."""
    graph = mir.load(shared_model(f"tflite/{name}.tflite"))
    mir.save(mir.optimize(mir.optimize(graph, passes=["to_nchw"])), tmp_path / "model.onnx")
    convolved, then_transposed = set(), set()
    for node in onnx.load(tmp_path / "model.onnx").graph.node:
        if then_transposed & set(node.input) or (node.op_type == "Transpose" and convolved & set(node.input)):
            assert node.op_type != "Conv"
            then_transposed.update(node.output)
        if node.op_type == "Conv" or convolved & set(node.input):
            convolved.update(node.output)
    assert convolved
