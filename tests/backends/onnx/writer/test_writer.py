"""What we write passes ONNX's checker, and gives the same in ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from mir.analysis.samples import random_inputs
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import NAMED_MODELS, example_inputs, named_model, shared_model
from tests.support.random_graphs import random_feeds, random_graph


@pytest.fixture
def exported(tmp_path):
    def export(graph, **options):
        path = tmp_path / "model.onnx"
        mir.save(graph, path, **options)
        onnx.checker.check_model(path, full_check=True)
        return path

    return export


def graph_of(make, *shapes, dtype="float32"):
    graph = mir.Graph()
    op = make(*(graph.input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)))
    graph.add(op)
    for index, result in enumerate(op.outputs):
        graph.output(result, f"y{index}")
    return graph


def feeds_for(graph, sizes):
    rng = np.random.default_rng(0)
    shapes = {x: [sizes.get(str(size), size) for size in x.shape] for x in graph.inputs}
    return {x.name: (rng.standard_normal(shape) * 3).astype(x.dtype) for x, shape in shapes.items()}


def constant(x, array, dtype=None):
    return x.graph.constant(array, dtype)


def weights(x, *shape):
    return constant(x, np.random.default_rng(1).standard_normal(shape), "float32")


GEOMETRIES = [
    {"window_size": (3, 2), "strides": (2, 3), "padding_before": (1, 0), "padding_after": (2, 1)},
    {"window_size": (1, 2), "strides": (2, 2)},
    {"window_size": (2, 2), "strides": (2, 1), "dilations": (3, 2), "padding_after": (1, 1)},
    {"window_size": (4, 3), "strides": (2, 1), "padding": "same_lower"},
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


IMAGE, CHANNELS_LAST = ("N", 4, "H", "W"), ("N", "H", "W", 4)
NHWC = {"data_format": "NHWC"}
HEADS = [("N", 4, "H", 8), ("N", 2, "W", 8), ("N", 2, "W", 8)]
DECOMPOSED = {
    "plane indices": (lambda x: ops.MaxPool2D(x, window_size=(2, 3), indices="plane"), IMAGE),
    "NHWC indices": (lambda x: ops.MaxPool2D(x, window_size=(2, 3), indices="tensor", **NHWC), CHANNELS_LAST),
    "adaptive mean": (lambda x: ops.AdaptiveAvgPool(x, output_size=(3, 4)), IMAGE),
    "adaptive max": (lambda x: ops.AdaptiveMaxPool(x, output_size=(5, 4), indices="plane"), IMAGE),
    "global max": (lambda x: ops.GlobalMaxPool(x, **NHWC), CHANNELS_LAST),
    "same conv": (
        lambda x: ops.Conv2D(x, weights(x, 2, 4, 4, 3), strides=(2, 3), padding="same_upper"),
        IMAGE,
    ),
    "same deconv": (
        lambda x: ops.DeConv2D(x, weights(x, 4, 2, 3, 2), strides=(2, 3), padding="same_upper"),
        IMAGE,
    ),
    "unshuffle": (lambda x: ops.PixelUnshuffle(x, factor=2, **NHWC), CHANNELS_LAST),
    "unshuffle any channels": (lambda x: ops.PixelUnshuffle(x, factor=2), (1, "N", "H", "W")),
    "shuffle": (lambda x: ops.PixelShuffle(x, factor=2), IMAGE),
    "group norm": (lambda x: ops.GroupNorm(x, weights(x, 4), weights(x, 4), groups=2), IMAGE),
    "layer norm": (lambda x: ops.LayerNorm(x, weights(x, 4), weights(x, 4)), CHANNELS_LAST),
    "rms norm": (lambda x: ops.RMSNorm(x, weights(x, 4)), CHANNELS_LAST),
    "even LRN": (lambda x: ops.LocalResponseNorm(x, size=2, alpha=0.5), IMAGE),
    "gelu": (ops.Gelu, IMAGE),
    "tanh gelu": (lambda x: ops.Gelu(x, approximate=True), IMAGE),
    "silu": (ops.Silu, IMAGE),
    "hard swish": (ops.HardSwish, IMAGE),
    "expm1": (ops.Expm1, IMAGE),
    "log1p": (ops.Log1p, IMAGE),
    "atan2": (ops.Atan2, IMAGE, IMAGE),
    "python's remainder": (ops.Mod, IMAGE, IMAGE),
    "flatten": (lambda x: ops.Flatten(x, first=1, last=2), IMAGE),
    "symmetric pad": (
        lambda x: ops.Pad(x, constant(x, [0, 0, 3, 1]), constant(x, [0, 1, 0, 2]), mode="symmetric"),
        IMAGE,
    ),
    "batched gather": (
        lambda x: ops.Gather(x, constant(x, [[[1, 0]], [[2, 2]]]), axis=2, batch_dims=1),
        IMAGE,
    ),
    "resize": (lambda x: ops.Resize(x, constant(x, [5, 9]), axes=(2, 3), mode="linear"), IMAGE),
    "causal attention": (lambda *x: ops.Attention(*x, causal=True), *HEADS),
    "masked attention": (lambda *x: ops.Attention(*x, scale=0.1), *HEADS, ("N", 1, 1, "W")),
    "clipped LSTM": (
        lambda x, *state: ops.LSTM(
            x, weights(x, 1, 12, 4), weights(x, 1, 12, 3), weights(x, 1, 24), *state, cell_clip=0.3
        ),
        ("H", "N", 4),
        (1, "N", 3),
        (1, "N", 3),
    ),
}


@pytest.mark.parametrize("opset", [13, 18, None])
@pytest.mark.parametrize("name", DECOMPOSED)
def test_ops_that_onnx_lacks_or_gained_late(exported, name, opset):
    graph = graph_of(*DECOMPOSED[name])
    feeds = feeds_for(graph, {"N": 2, "H": 8, "W": 6})
    assert_close(run_onnxruntime(exported(graph, opset=opset), feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("opset", [13, None])
def test_random_graphs(exported, opset):
    refusals = []
    for seed in range(40):
        graph = random_graph(seed)
        feeds = random_feeds(graph, seed)
        try:
            path = exported(graph, opset=opset)
        except mir.MirError as error:
            refusals.append(str(error))
        else:
            assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))
    assert len(refusals) <= 8
    assert all("before opset" in message or "--shape" in message for message in refusals)


@pytest.mark.parametrize(("op", "opset"), [(ops.Relu, 13), (ops.HardSwish, 14), (ops.Gelu, 20)])
def test_the_default_opset_is_the_lowest_that_has_every_op(exported, op, opset):
    model = onnx.load(exported(graph_of(op, IMAGE)))
    assert (model.opset_import[0].version, len(model.graph.node)) == (opset, 1)
    assert [
        size.dim_param or size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim
    ] == list(IMAGE)


def test_what_an_opset_lacks_is_refused(exported):
    with pytest.raises(mir.MirError, match="before opset 18"):
        exported(graph_of(ops.And, (2,), (2,), dtype="int32"), opset=13)


def test_ops_of_other_formats_are_listed(exported):
    with pytest.raises(mir.MirError, match="aten::mystery"):
        exported(graph_of(lambda x: ops.Foreign(x, op_type="aten::mystery"), IMAGE))


def test_an_onnx_op_that_mir_does_not_know_goes_back_unchanged(exported):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 15, "acme": 2]>
        main (float[N] x) => (float[N] y) { y = acme.Blur <radius = 3, edges = ["wrap"]> (x, "", x) }
    """)
    written = onnx.load(exported(mir.load(model)))
    (node,), (original,) = written.graph.node, model.graph.node
    assert (node.domain, node.input, node.attribute) == (original.domain, original.input, original.attribute)
    assert onnx.helper.make_opsetid("acme", 2) in written.opset_import


def test_external_data_can_replace_the_file_that_it_is_read_from(exported):
    graph = graph_of(lambda x: ops.MatMul(x, weights(x, 40, 50)), (2, 40))
    feeds = random_inputs(graph)
    path = exported(mir.load(exported(graph, external_data=True)), external_data=True)
    assert path.stat().st_size < 1000
    assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
@pytest.mark.parametrize(
    "name", ["ultraface_RFB-320", "ch_ppocr_mobile_v2.0_cls_mobile", "silero_vad_16k_sequence"]
)
def test_real_models(exported, name, prepare):
    source = shared_model(f"onnx/{name}.onnx")
    graph = mir.load(source)
    feeds = random_inputs(graph)
    assert_close(run_onnxruntime(exported(prepare(graph)), feeds), run_onnxruntime(source, feeds))


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_both_branches_of_a_real_model(exported, rate, samples):
    source = shared_model("onnx/silero_vad.onnx")
    audio = np.sin(np.arange(samples, dtype=np.float32) / 9)[None]
    feeds = {"input": audio, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate)}
    assert_close(
        run_onnxruntime(exported(mir.optimize(mir.load(source))), feeds), run_onnxruntime(source, feeds)
    )


@pytest.mark.frameworks
@pytest.mark.parametrize("name", NAMED_MODELS)
def test_named_models(exported, name):
    feeds = example_inputs(name)
    path = exported(mir.optimize(mir.load(named_model(name))))
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(named_model(name), feeds))


@pytest.mark.parametrize(
    "name",
    [
        "kws_ref_model",
        "kws_ref_model_float32",
        "pretrainedResnet_quant",
        "person_detect",
        "trained_lstm_int8",
        "ad01_int8",
    ],
)
def test_quantized_models_become_qdq_with_transposes_only_at_the_edges(exported, name):
    source = shared_model(f"tflite/{name}.tflite")
    path = exported(mir.optimize(mir.optimize(mir.load(source), ["to_nchw"])))
    model = onnx.load(path)
    assert "DequantizeLinear" in {node.op_type for node in model.graph.node}
    if "lstm" not in name:
        edges = {value.name for value in (*model.graph.input, *model.graph.output)}
        assert all(
            edges & {*node.input, *node.output} for node in model.graph.node if node.op_type == "Transpose"
        )
    assert mir.compare(source, path).agrees
    assert mir.compare(path, against="onnxruntime").agrees
