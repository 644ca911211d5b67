"""What we write passes ONNX's checker, and gives the same in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from mir.runtime.samples import random_inputs
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.random_graphs import random_feeds, random_graph

from .support import constant, feeds_for, graph_of, node_types, weights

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
    "mish": (lambda x: ops.Mul(x, x.graph.add(ops.Tanh(x.graph.add(ops.Softplus(x))))), IMAGE),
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
    "channels-last volume": (
        lambda x: ops.Resize(x, constant(x, [5, 9, 3]), axes=(1, 2, 3), mode="linear"),
        ("N", "H", "W", 2, 4),
    ),
    "channels-last cubic": (
        lambda x: ops.Resize(x, constant(x, [1.05, 2.1], "float32"), axes=(1, 2), mode="cubic"),
        CHANNELS_LAST,
    ),
    "resize across": (lambda x: ops.Resize(x, constant(x, [9, 3]), axes=(2, 0), mode="cubic"), IMAGE),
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


@pytest.mark.parametrize("name", DECOMPOSED)
def test_onnx_runtimes_own_rewrites_keep_the_result(exported, name):
    graph = graph_of(*DECOMPOSED[name])
    feeds = feeds_for(graph, {"N": 2, "H": 10, "W": 6})
    session = onnxruntime.InferenceSession(exported(graph))
    assert_close(session.run(None, feeds), list(mir.run(graph, feeds).values()))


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
    assert all("before opset" in message for message in refusals)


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


def test_external_data_can_replace_the_file_that_it_is_read_from(exported):
    graph = graph_of(lambda x: ops.MatMul(x, weights(x, 40, 50)), (2, 40))
    feeds = random_inputs(graph)
    path = exported(mir.load(exported(graph, external_data=True)), external_data=True)
    assert path.stat().st_size < 1000
    assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


def test_silu_is_written_as_onnx_runtime_runs_it_fastest(exported):
    assert node_types(exported(graph_of(ops.Silu, IMAGE))) == {"Sigmoid": 1, "Mul": 1}
    assert node_types(exported(graph_of(ops.Silu, IMAGE), opset=24)) == {"Swish": 1}


def test_a_shared_weight_is_stored_once(exported):
    def tied(ids):
        add, table = ids.graph.add, weights(ids, 40, 40)
        return ops.FullyConnected(add(ops.FullyConnected(add(ops.Gather(table, ids)), table)), table)

    graph = graph_of(tied, (2, 3), dtype="int64")
    path, feeds = exported(graph), random_inputs(graph)
    assert len(onnx.load(path).graph.initializer) == 1
    assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("opset", [13, None])
def test_a_computed_zero_in_a_reshape_is_a_zero(exported, opset):
    def reshape(x):
        return ops.Reshape(x, x.graph.add(ops.Gather(x.graph.add(ops.Shape(x)), constant(x, [1, 0]))))

    path = exported(graph_of(reshape, ("N", 3)), opset=opset)
    assert run_onnxruntime(path, {"x0": np.zeros((0, 3), np.float32)})["y0"].shape == (3, 0)


@pytest.mark.parametrize(("start", "stop"), [(-9, -20), (-4, -20), (2, 2**63 - 1), (9, -20)])
def test_a_backward_slice_is_pythons(exported, start, stop):
    graph = graph_of(
        lambda x: ops.Slice(x, *(constant(x, [n]) for n in (start, stop, -1)), axes=(0,)), ("N",)
    )
    x = np.float32([1, 2, 3, 4])
    assert_close(run_onnxruntime(exported(graph), {"x0": x})["y0"], x[start:stop:-1])


def test_a_row_masked_with_the_lowest_float_gives_the_mean_of_the_values(exported):
    """As the plain Softmax does. ONNX Runtime's Attention would give zeros."""
    graph = graph_of(ops.Attention, *[(1, 1, 3, 4)] * 3, (3, 1))
    feeds = feeds_for(graph, {}) | {"x3": np.full((3, 1), np.finfo(np.float32).min)}
    path = exported(graph)
    assert "Attention" in node_types(path)
    assert_close(run_onnxruntime(path, feeds)["y0"][0, 0, 0], feeds["x2"][0, 0].mean(0))


def test_attention_without_heads_is_one_node(exported):
    def attend(query, key, value):
        add = query.graph.add
        scores = add(ops.MatMul(query, add(ops.Transpose(key, permutation=(0, 2, 1)))))
        return ops.MatMul(add(ops.Softmax(scores)), value)

    graph = graph_of(attend, ("N", "H", 4), ("N", "W", 4), ("N", "W", 5))
    path, feeds = exported(mir.optimize(graph)), feeds_for(graph, {"N": 2, "H": 3, "W": 6})
    assert node_types(path) == {"Attention": 1}
    assert_close(run_onnxruntime(path, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
def test_computed_pads_and_partial_shapes_take_no_more_nodes_than_in_the_source(exported, prepare):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        main (float[N, M] x) => (float[A, B] y) <int64[3] first = {0, 1, 2}> {
            width = Shape <start = 1> (x)
            pads = Concat <axis = 0> (first, width)
            y = Pad(x, pads)
        }
    """)
    path, feeds = exported(prepare(mir.load(model))), {"x": np.ones((2, 3), np.float32)}
    assert node_types(path) == {"Shape": 1, "Concat": 1, "Pad": 1}
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(model, feeds))


def test_large_seeds_stay_apart(exported):
    def draw(seed):
        graph = graph_of(lambda x: ops.Random(constant(x, [4]), distribution="normal", seed=seed), (1,))
        return run_onnxruntime(exported(graph), feeds_for(graph, {}))["y0"].tolist()

    assert draw(2**40) == draw(2**40) != draw(2**40 + 1)


def test_metadata_survives_optimising_storing_and_resizing(tmp_path):
    """Runtimes read class labels and alphabets from it."""
    metadata = {"labels": "零\n一\n", "mir.version": "of the author"}
    model = onnx.load(MODEL)
    onnx.helper.set_model_props(model, metadata)
    mir.save(mir.optimize(mir.load(model)), tmp_path / "m.mir")
    mir.save(mir.load(tmp_path / "m.mir", shapes={"image": (2, 1, 8, 8)}), tmp_path / "m.onnx")
    assert {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props} == metadata
