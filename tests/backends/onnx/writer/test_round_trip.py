"""ONNX to ONNX: the file keeps its fields and its opset, and what ONNX Runtime ran before, it runs after."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mir
from mir import ops
from mir.backends.onnx import source_fields
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

from ..models import floats, i64, one_node, parse
from ..test_conformance import RANDOM, as_arrays
from .support import constant, feeds_for, graph_of, opset_of
from .test_writer import DECOMPOSED

DTYPES = [
    "float16",
    "float64",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
]
# ONNX Runtime takes "mean" for "none", and leaves out the spec's epsilon.
NOT_AS_SPECIFIED = ("scatter_elements_mean", "scatternd_mean", "mvn_zero_variance")


def described_model():
    model = parse("g (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }", 18)
    model.doc_string, model.domain, model.model_version = "模型\n", "org.example", 7
    graph = model.graph
    graph.node[0].name = "add"
    for part in (graph, graph.node[0], graph.input[0], graph.output[0], graph.initializer[0]):
        part.doc_string = f"about {part.name}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch size"
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = "unk__3"
    return model


def test_fields_survive_optimising_and_a_mir_file(exported, tmp_path):
    source = described_model()
    mir.save(mir.optimize(mir.load(source)), tmp_path / "m.mir")
    written = onnx.load(exported(mir.load(tmp_path / "m.mir")))
    for name in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(written, name) == getattr(source, name)
    for name in ("doc_string", "name", "input", "output"):
        assert getattr(written.graph, name) == getattr(source.graph, name)
    assert written.graph.node[0].doc_string == "about add"
    assert written.graph.initializer[0].doc_string == "about w"
    assert written.opset_import[0].version == 18


@pytest.mark.parametrize("size", ["rows", 5])
def test_a_dim_that_the_user_gave_wins_over_its_old_name(exported, size):
    graph = onnx.load(exported(mir.load(described_model(), shapes={"x": (size, 3)}))).graph
    dims = [value.type.tensor_type.shape.dim[0] for value in (*graph.input, *graph.output)]
    assert [dim.dim_param or dim.dim_value for dim in dims] == [size, size]


@pytest.mark.parametrize("entry", ["[", '{"model": {"domain": 3}}', '{"opset": "x"}'])
def test_damaged_fields_are_named(exported, entry):
    graph = mir.load(described_model())
    graph.metadata[source_fields.KEY] = entry
    with pytest.raises(mir.MirError, match="metadata is damaged"):
        exported(graph)


@pytest.mark.parametrize("name", ["ultraface_RFB-320", "ch_ppocr_mobile_v2.0_cls_mobile", "silero_vad"])
def test_real_models_keep_their_opset(exported, name):
    source = shared_model(f"onnx/{name}.onnx")
    assert opset_of(exported(mir.optimize(mir.load(source)))) == opset_of(source)


X = floats(2, 4, 3, 5)
OLD_NODES = [
    ("Softmax", 11, [X], {"axis": 1}),
    ("Squeeze", 11, [X[:1]], {"axes": [0]}),
    ("ReduceSum", 11, [X], {"axes": [1]}),
    ("Split", 11, [X], {"axis": 1, "split": [1, 3], "outputs": 2}),
    ("Resize", 11, [X, floats(0), floats(0), i64(2, 4, 6, 7)], {"mode": "linear"}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 2])], {}),
    ("Clip", 10, [X], {"min": 0.1}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0}),
    ("Upsample", 9, [X, np.float32([1, 1, 2, 3])], {}),
    ("Slice", 9, [X], {"starts": [1], "ends": [3], "axes": [1]}),
    ("TopK", 9, [X], {"k": 2, "outputs": 2}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 2.0], "mode": "linear"}),
    ("Gemm", 7, [X[0, 0], floats(5, 2), floats(3, 2)], {}),
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "options"), OLD_NODES)
def test_an_old_opset_is_kept(exported, op_type, opset, inputs, options):
    model, feeds = one_node(op_type, opset, inputs, constant=range(1, len(inputs)), **options)
    path = exported(mir.optimize(mir.load(model)))
    assert opset_of(path) == opset
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(model, feeds))


def test_the_opset_rises_only_as_far_as_an_edit_needs(exported):
    graph = mir.load(parse("g (int32[2] x) => (int32[2] y) { y = Abs(x) }", 11))
    graph.output(graph.add(ops.And(*graph.inputs, *graph.outputs)), "bits")
    graph.output(graph.add(ops.Gelu(graph.add(ops.Cast(*graph.inputs, dtype="float32")))), "gelu")
    assert opset_of(exported(graph)) == 18


def test_a_dtype_that_an_old_opset_lacks_is_refused(exported):
    with pytest.raises(mir.MirError, match="opset"):
        exported(graph_of(ops.Equal, (2,), (2,)), opset=9)


@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize(
    ("scale", "length", "size"), [(0.7, 360, 251), (0.7, 10, 7), (1 / 3, 9, 3), (2.3, 50, 114)]
)
def test_a_float64_scale_gives_pytorchs_size(exported, is_static, scale, length, size):
    def resize(x):
        return ops.Resize(x, constant(x, [scale, 1.0], "float64"), axes=(2, 3), mode="linear")

    graph = graph_of(resize, (1, 1, length if is_static else "H", 2))
    feeds = {"x0": floats(1, 1, length, 2)}
    results = run_onnxruntime(exported(graph), feeds)
    assert results["y0"].shape[2] == size
    assert_close(results, mir.run(graph, feeds), 1e-3)


def test_an_empty_reshape_needs_no_allowzero(exported):
    def reshape(x, like):
        return ops.Reshape(x, x.graph.add(ops.Shape(x.graph.add(ops.NonZero(like)))))

    path = exported(graph_of(reshape, ("A", "B"), (2, 2)), opset=13)
    for x, like in ((np.zeros((0, 5)), np.zeros((2, 2))), (np.ones((1, 4)), np.eye(2))):
        feeds = {"x0": np.float32(x), "x1": np.float32(like)}
        assert run_onnxruntime(path, feeds)["y0"].shape == (2, x.size // 2)


def node_cases(per_op):
    """ONNX's single-node cases with float32 data, a few for each op and set of attributes."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    seen, counts = set(), collections.Counter()
    for case in cases:
        node, inputs = case.model.graph.node[0], as_arrays(case.data_sets[0][0])
        key = node.op_type, len(inputs), *(str(each) for each in node.attribute if each.s)
        key += tuple(each.name for each in node.attribute)
        is_plain = all(isinstance(x, np.ndarray) for x in inputs) and any(
            x.dtype == "float32" for x in inputs
        )
        is_disputed = case.name.removeprefix("test_") in (*RANDOM, *NOT_AS_SPECIFIED)
        if is_plain and not is_disputed and "expanded" not in case.name and key not in seen:
            seen.add(key)
            counts[node.op_type] += 1
            if counts[node.op_type] <= per_op:
                yield case, inputs


def retyped(case, inputs, dtype, opset):
    """The case with `dtype` for every float32 that may have it. All inputs but the first become weights."""
    node = case.model.graph.node[0]
    formals = onnx.defs.get_schema(node.op_type, opset).inputs
    arrays = {}
    for value, x in zip(case.model.graph.input, inputs):
        formal = formals[min(list(node.input).index(value.name), len(formals) - 1)]
        if x.dtype == np.float32 and len(formal.types) > 1:
            x = x.astype(dtype) if "float" in dtype else (np.nan_to_num(abs(x)) * 3 % 5 + 1).astype(dtype)
        arrays[value.name] = x
    (name, x), *weights = arrays.items()
    graph = helper.make_graph(
        [node],
        case.name,
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
        [numpy_helper.from_array(array, name) for name, array in weights],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), {name: x}


def round_trip_failures(exported, per_op, dtypes=DTYPES, opsets=(18, 24)):
    failures, count = [], 0
    for case, inputs in node_cases(per_op):
        for dtype, opset in ((dtype, opset) for dtype in dtypes for opset in opsets):
            try:
                with np.errstate(all="ignore"):
                    model, feeds = retyped(case, inputs, dtype, opset)
                onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
                expected = run_onnxruntime(model, feeds)
            except Exception:
                continue
            count += 1
            try:
                path = exported(mir.load(model))
                assert_close(run_onnxruntime(path, feeds), expected, 4e-3 if dtype == "float16" else 1e-5)
            except Exception as error:
                failures.append(f"{case.name} {dtype} {opset}: {' '.join(str(error).split())[:220]}")
    return failures, count


@pytest.mark.frameworks
def test_every_op_and_dtype_that_onnx_runtime_runs(exported):
    failures, count = round_trip_failures(exported, per_op=8, opsets=[24])
    assert not failures
    assert count > 500


def test_the_default_opset_is_one_that_onnx_runtime_has_kernels_for(exported):
    """It has Attention in opsets 23 and 24, and random draws up to 21."""

    def attend_to_noise(x):
        noise = x.graph.add(ops.Random(x.graph.add(ops.Shape(x)), distribution="normal"))
        return ops.Attention(x, noise, x)

    path = exported(graph_of(attend_to_noise, (1, 1, 2, 4)))
    assert np.allclose(run_onnxruntime(path, {"x0": np.ones((1, 1, 2, 4), np.float32)})["y0"], 1)


def test_a_float16_scatter_that_adds(exported):
    graph = graph_of(
        lambda x: ops.ScatterElements(x, constant(x, [0, 0]), x, combine="add"), (2,), dtype="float16"
    )
    assert run_onnxruntime(exported(graph), {"x0": np.float16([1, 2])})["y0"].tolist() == [4, 2]


@pytest.mark.parametrize("shape", [(1, 2, 9, 11), (1, 2, "H", "W")])
@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ([1.05, 1.05], {"mode": "linear"}),
        ([1.05, 1.0], {"coordinates": "asymmetric", "nearest": "floor"}),
        ([1.05, 0.5], {"mode": "cubic", "antialias": True, "exclude_outside": True}),
        ([1.05, 0.5], {"mode": "linear", "antialias": True, "exclude_outside": True}),
    ],
)
def test_a_scale_that_keeps_a_size_still_resamples(exported, shape, scales, options):
    """ONNX Runtime would copy the axis."""
    graph = graph_of(lambda x: ops.Resize(x, constant(x, scales, "float64"), axes=(2, 3), **options), shape)
    feeds = {"x0": floats(1, 2, 9, 11)}
    assert_close(run_onnxruntime(exported(graph), feeds), mir.run(graph, feeds))
    graph = graph_of(lambda x, given: ops.Resize(x, given, axes=(2, 3), **options), shape, (2,))
    for given in (scales, [2, 1]):
        feeds["x1"] = np.float32(given)
        assert_close(run_onnxruntime(exported(graph), feeds), mir.run(graph, feeds))


@pytest.mark.parametrize("opset", [24, 26])
@pytest.mark.parametrize(
    "name", ["silu", "hard swish", "mish", "gelu", "group norm", "rms norm", "causal attention"]
)
def test_late_ops_run_in_later_opsets_too(exported, name, opset):
    graph = graph_of(*DECOMPOSED[name])
    feeds = feeds_for(graph, {"N": 2, "H": 8, "W": 6})
    assert_close(run_onnxruntime(exported(graph, opset=opset), feeds), mir.run(graph, feeds))
