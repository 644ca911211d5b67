"""Real models against ONNX Runtime: every dim, and the constraints in both directions."""

import logging
import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import mir
from mir import ops
from mir.runtime.feeds import bind_inputs
from tests.shapes.support import assert_types_hold, feeds_at
from tests.support.checks import run_onnxruntime
from tests.support.models import example_inputs, named_model, shared_model

DETECTOR = "onnx/PP-OCRv6_det_small.onnx"
CLASSIFIER = "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"


def without_stored_shapes(path):
    """ONNX Runtime plans its memory by the names of stored dims, which exporters reuse wrongly."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_every_dim_is_right(path, all_feeds):
    model, graph = without_stored_shapes(path), mir.load(path)
    assert all(value.shape is not None for op in graph.walk() for value in op.outputs)
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = session_of(model)
    for feeds in all_feeds:
        arrays = feeds | dict(zip(names, session.run(names, feeds), strict=True))
        sizes = assert_types_hold({graph.value(name): array for name, array in arrays.items()})
        graph.constraint_set.check(sizes)
    return graph


def assert_accepts_what_runs(model, all_feeds):
    graph, session = mir.load(model), session_of(model)
    outcomes = set()
    for feeds in all_feeds:
        try:
            runs = bool(session.run(None, feeds))
        except Exception:  # ONNX Runtime's errors share no other base.
            runs = False
        try:
            accepted = bool(bind_inputs(graph, feeds))
        except mir.MirError:
            accepted = False
        assert accepted == runs, {name: array.shape for name, array in feeds.items()}
        outcomes.add(runs)
    assert outcomes == {True, False}


def images(*shapes):
    return [{"x": np.zeros((batch, 3, height, width), np.float32)} for batch, height, width in shapes]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        (DETECTOR, [(1, 32, 64), (2, 61, 30), (1, 3, 95)]),
        (CLASSIFIER, [(1, 32, 100), (3, 9, 1), (2, 70, 51)]),
    ],
)
def test_every_dim_of_the_ocr_models(name, shapes):
    assert assert_every_dim_is_right(shared_model(name), images(*shapes)).symbol_sources == {}


def test_the_detector_accepts_just_the_sizes_at_which_it_runs():
    sizes = [(1, height, 32) for height in range(1, 98)] + [(1, 4, width) for width in range(26, 66)]
    assert_accepts_what_runs(without_stored_shapes(shared_model(DETECTOR)), images(*sizes))


def test_the_detector_says_which_heights_it_takes():
    graph = mir.load(shared_model(DETECTOR), shapes={"x": (1, 3, "H", 32)})
    (heights,) = graph.constraint_set.summaries()
    assert heights.text.endswith("29..32, 61..64, 93..96, ...")
    assert all(op.startswith("Add") for op in heights.ops)
    with pytest.raises(mir.MirError, match=r"(?s)Add .* so H = 50\..*H = 32 or 61"):
        mir.run(graph, *images((1, 50, 32)))


def test_every_dim_inside_the_branches_of_silero():
    graph = mir.load(shared_model("onnx/silero_vad.onnx"))
    assert graph.symbol_sources == {}
    assert all(value.shape is not None for op in graph.walk() for value in op.outputs)
    feeds = {
        "input": np.zeros((3, 576), np.float32),
        "state": np.zeros((2, 3, 128), np.float32),
        "sr": np.array(16000),
    }
    arrays = feeds | run_onnxruntime(shared_model("onnx/silero_vad.onnx"), feeds)
    assert_types_hold({graph.value(name): array for name, array in arrays.items()})


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "distilgpt2", "whisper_decoder"])
def test_every_dim_of_the_transformers(name):
    feeds = [example_inputs(name, batch=2, length=7, past=3), example_inputs(name, length=1)]
    assert assert_every_dim_is_right(named_model(name), feeds).symbol_sources == {}


@pytest.mark.frameworks
def test_every_dim_of_piper():
    feeds = [example_inputs("piper", length=3), example_inputs("piper", batch=2, length=9)]
    graph = assert_every_dim_is_right(named_model("piper"), feeds)
    sources = [op for op in graph.operations if op.fresh_symbols]
    assert all(len(op.fresh_symbols) == 1 for op in sources)
    assert [op.type_name for op in sources if not isinstance(op, ops.NonZero)] == ["Range"]


@pytest.mark.frameworks
@pytest.mark.parametrize(("name", "rows"), [("minilm", 512), ("whisper_decoder", 448)])
def test_a_position_table_bounds_the_length(name, rows):
    feeds = [example_inputs(name, length=length) for length in (1, rows, rows + 1)]
    assert_accepts_what_runs(onnx.load(named_model(name)), feeds)


def model_of(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {text}')


SMALL_MODELS = {
    "window": "(float[1,1,A] x, float[1,1,3] w) => (float[] y) { y = Conv<dilations=[2],strides=[2]>(x, w) }",
    "pool": """(float[1,1,A] x) => (int64[] y) {
        pooled = MaxPool<kernel_shape=[4], strides=[3]>(x)  y = ArgMax<axis=2>(pooled) }""",
    "unshuffle": "(float[1,1,A,B] x) => (float[] y) { y = SpaceToDepth<blocksize=3>(x) }",
    "reshape": "(float[A,B] x) => (float[] y) <int64[2] s = {-1, 6}> { y = Reshape(x, s) }",
    "split": "(float[A] x) => (float[] y, float[] z) <int64[2] s = {2, 3}> { y, z = Split(x, s) }",
    "matmul": "(float[2,A] x, float[B,3] w) => (float[] y) { y = MatMul(x, w) }",
    "concat": "(float[A,2] x, float[B,3] w) => (float[] y) { y = Concat<axis=1>(x, w) }",
    "skip": """(float[1,1,A] x, float[1,1,2] w) => (float[] y) {
        down = Conv<strides=[2]>(x, w)  up = ConvTranspose<strides=[2]>(down, w)  y = Add(x, up) }""",
    "top": "(float[A] x) => (float[] y, int64[] i) <int64[1] k = {4}> { y, i = TopK(x, k) }",
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_constraints_hold_just_where_onnxruntime_runs(name):
    model = model_of(SMALL_MODELS[name])
    graph = mir.load(model)
    sizes = [{"A": a, "B": b} for a in range(1, 10) for b in range(1, 7)]
    assert_accepts_what_runs(model, [feeds_at(graph, each) for each in sizes])


def pinned_model(target):
    return model_of(f"""(float[1,2,3] x, float[6,4] w) => (float[1,4] y) <int64[2] s = {target}> {{
        [flatten] flat = Reshape(x, s)  [head] y = MatMul(flat, w) }}""")


@pytest.mark.parametrize("target", ["{1, 6}", "{1, -1}"])
def test_the_reshape_that_pins_the_batch_is_named(target, caplog):
    with caplog.at_level(logging.WARNING, "mir"):
        graph = mir.load(pinned_model(target), shapes={"x": ("N", 2, 3)})
    assert re.search("N can only be 1.*Reshape 'flatten'", caplog.text)
    with pytest.raises(mir.MirError, match="Reshape 'flatten'"):
        mir.run(graph, feeds_at(graph, {"N": 2}))
    with pytest.raises(mir.MirError, match="Reshape 'flatten'"):
        mir.load(pinned_model(target), shapes={"x": (2, 2, 3)})


def test_stored_shapes_are_not_trusted():
    graph = mir.load(pinned_model("{-1, 6}"), shapes={"x": ("N", 2, 3)})
    assert str(graph.outputs[0].shape) == "(N, 4)"
    assert graph.constraints == ()
