"""Real models."""

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle

import mir
from mir import ops
from tests.support.checks import assert_close
from tests.support.models import shared_model

from .oracle import assert_agrees, random_feeds, run_litert

QUANTIZED = [
    "ad01_int8",
    "hello_world_int8",
    "kws_ref_model",
    "mobilenet_v2_quantized_1x3x224x224",
    "person_detect",
    "pretrainedResnet_quant",
    "trained_lstm_int8",
]
FLOATS = [
    "kws_ref_model_float32",
    "pretrainedResnet",
    "trained_lstm",
    "ultraface_RFB-320_without_postprocessing",
]
RUNNABLE = [f"tflite/{name}.tflite" for name in QUANTIZED + FLOATS] + ["circle/test_onnx.circle"]


def as_litert_wants_it(path):
    """With TFLite's identifier and version, and with each vector quantized along its only axis."""
    model = circle.Model.ModelT.InitFromPackedBuf(path.read_bytes())
    model.version = 3
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization is not None and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@pytest.mark.frameworks
@pytest.mark.parametrize("name", RUNNABLE)
def test_every_inner_tensor_agrees_with_litert(name):
    path = shared_model(name)
    graph = mir.load(path)
    content = as_litert_wants_it(path) if "circle" in name or "person" in name else path.read_bytes()
    for seed, batch in enumerate([1, 3]):
        feeds = random_feeds(graph, seed, batch)
        expected = run_litert(content, feeds)
        assert assert_agrees(graph, feeds, expected) == list(expected)


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name != "tflite/trained_lstm.tflite"])
def test_no_transposes_are_added(name):
    graph = mir.load(shared_model(name))
    graph.verify()
    assert {op.origin.op_type for op in graph.walk() if isinstance(op, ops.Transpose)} <= {"TRANSPOSE"}


def test_hello_world_computes_the_sine():
    graph = mir.load(shared_model("tflite/hello_world_int8.tflite"))
    (source,), (result,) = (
        (value.quantization for value in graph.inputs),
        (v.quantization for v in graph.outputs),
    )
    angles = np.linspace(0.2, 6, 30).reshape(-1, 1)
    stored = np.round(angles / source.scale + source.zero_point).astype(np.int8)
    (sines,) = mir.run(graph, {graph.inputs[0].name: stored}).values()
    assert np.abs((sines - np.array(result.zero_point)) * result.scale - np.sin(angles)).max() < 0.15


def test_ultraface_scores_agree_with_its_onnx_twin():
    tflite = mir.load(shared_model("tflite/ultraface_RFB-320_without_postprocessing.tflite"))
    image = np.random.RandomState(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)
    expected = mir.run(mir.load(shared_model("onnx/ultraface_RFB-320.onnx")), {"input": image})["scores"]
    assert_close(mir.run(tflite, {"input_1": image.transpose(0, 2, 3, 1)})["Identity_1"], expected, 1e-3)


@pytest.mark.parametrize(
    ("name", "count", "example"),
    [
        ("tflite/audio_preprocessor_int8.tflite", 9, "SignalRfft"),
        ("circle/while_000.circle", 1, "BatchMatMulV2"),
    ],
)
def test_custom_ops_can_be_drawn_and_are_named_by_a_run(name, count, example, tmp_path):
    graph = mir.load(shared_model(name))
    custom = [op.op_type for op in graph.walk() if isinstance(op, ops.Foreign)]
    assert len(custom) == count
    assert all(output.shape is not None for output in graph.outputs)
    mir.save(graph, tmp_path / "model.dot")
    assert example in str(graph)
    with pytest.raises(mir.MirError) as error:
        mir.run(graph, random_feeds(graph, 0))
    assert all(op_type in str(error.value) for op_type in [example, *custom])
