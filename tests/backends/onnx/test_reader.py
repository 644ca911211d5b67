"""Reading files: names, symbols, scopes, and what is refused."""

import gc
import pickle

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

import mir
from mir import ops
from mir.backends.onnx import backend, foreign, register
from mir.backends.onnx.ops import RULES

from .models import check_model, f32, floats, i64, one_node, parse, run_node
from .test_control import BRANCHES, FUNCTIONS  # noqa: F401  (the fuzzer starts from these too)

LAYERS = """g (float[N,3] x) => (y) <float[3,2] w = {1,2,3,4,5,6}, float[2] b = {1,2}, float top = {6}> {
    ["/head/fc/Gemm"] h = Gemm(x, w, b)
    ["/head/Clip"] c = Clip(h, "", top)
    y = Softmax(c)
}"""


def test_nodes_become_one_op_each_and_keep_names_and_scopes():
    graph = check_model(parse(LAYERS), {"x": floats(4, 3)})
    layers = [op for op in graph.operations if not isinstance(op, ops.Constant)]
    assert [(op.type_name, op.output.name, op.origin.scope) for op in layers] == [
        ("FullyConnected", "h", ("head", "fc")),
        ("Clip", "c", ("head",)),
        ("Softmax", "y", ()),
    ]
    assert sum(op.data.size for op in graph.operations if isinstance(op, ops.Constant)) == 9


def test_scopes_come_from_the_dynamo_exporter():
    model = parse(LAYERS)
    scopes = "['', 'encoder', 'encoder.layer.0', 'encoder.layer.0.dense', 'linear']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert mir.load(model).value("h").producer.origin.scope == ("encoder", "layer.0", "dense")


def test_nodes_may_come_in_any_order():
    model = parse(LAYERS)
    expected = mir.run(mir.load(model), {"x": floats(4, 3)})["y"]
    model.graph.node.reverse()
    assert mir.run(mir.load(model), {"x": floats(4, 3)})["y"].tolist() == expected.tolist()


def test_a_long_chain_in_reverse_order_needs_no_recursion():
    model = parse("g (float[1] v0) => (v3001) { }")
    for index in reversed(range(3001)):
        model.graph.node.add(op_type="Neg", input=[f"v{index}"], output=[f"v{index + 1}"])
    assert mir.run(mir.load(model), {"v0": f32(2)})["v3001"] == -2


def test_an_output_may_be_an_input_or_a_weight():
    graph = mir.load(parse("g (float[1] x) => (x, w) <float[1] w = {3}> { }"))
    assert mir.run(graph, {"x": f32(1)}) == {"x": 1, "w": 3}


def shapes_for(given=None, **inputs):
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in inputs.items()]
    model = helper.make_model(helper.make_graph([], "g", declared, declared[:1]))
    return [", ".join(map(str, value.shape)) for value in mir.load(model, shapes=given).inputs]


def test_dims_get_readable_symbols():
    assert shapes_for(x=[-1, 3, "?", "?"], mask=[None, None]) == ["N, 3, H, W", "mask_0, mask_1"]
    assert shapes_for(x=["unk__7", None, None, 3], z=["unk__7"]) == ["N, H, W, 3", "N"]
    assert shapes_for(x=["p2o.DynamicDimension.0", "past + 1"], z=["past", "N"]) == ["x_0, x_1", "past, N"]
    assert shapes_for({"z": ["N"]}, x=[None], z=[1]) == ["x_0", "N"]


@pytest.mark.parametrize(
    "dtype", [TensorProto.INT4, TensorProto.UINT2, TensorProto.BFLOAT16, TensorProto.FLOAT4E2M1]
)
def test_narrow_weights_are_read_from_either_field(dtype):
    values = np.array([1, 3, 0, 2, 1]).astype(helper.tensor_dtype_to_np_dtype(dtype))
    for tensor in (numpy_helper.from_array(values), helper.make_tensor("", dtype, [5], values)):
        np.testing.assert_array_equal(run_node("Constant", 25, [], value=tensor), values, strict=True)


@pytest.mark.parametrize("indices", [i64(1, 5), i64([0, 1], [1, 2])])
def test_sparse_weights(indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(f32(7, 8)), numpy_helper.from_array(indices), [2, 3]
    )
    assert run_node("Constant", 13, [], sparse_value=sparse).tolist() == [[0, 7, 0], [0, 0, 8]]


def test_a_loaded_graph_does_not_hold_the_protobuf(tmp_path):
    """Any one message keeps all of the file in memory. Nor may it take the cycle collector to free them."""

    def messages():
        return {id(item) for item in gc.get_referents(*gc.get_objects()) if issubclass(type(item), Message)}

    onnx.save(parse(BRANCHES), tmp_path / "m.onnx")
    mir.load(tmp_path / "m.onnx")
    gc.collect()
    gc.disable()
    try:
        before = messages()
        graphs = [mir.load(tmp_path / "m.onnx")]
        assert not messages() - before
        graphs.append(onnx.load(tmp_path / "m.onnx"))
        assert messages() - before
    finally:
        gc.enable()


# Foreign ops

UNKNOWN = """g (float[N,4] x) => (y, z) <float[N,4] a> {
    [one] a, "", b = local.Swirl <turns = 2, names = ["p", "q"], table = float[2] {1, 2}> (x, "", x)
    [two] y = local.Twist <inside = i () => (r) { r = Neg(a) }, none: ints = []> (b)
    [three] z = Relu <surprise = 1> (a)
}"""


def test_unknown_ops_are_kept_and_listed_together():
    graph = mir.load(parse(UNKNOWN))
    assert str(graph.value("a").type) == "float32[N, 4]"
    with pytest.raises(mir.MirError, match=r"(?s)Swirl 'one'.*Twist 'two'.*Relu 'three'.*surprise"):
        mir.run(graph, {"x": floats(2, 4)})


def stored(graph, tmp_path):
    mir.save(graph, tmp_path / "m.mir")
    return pickle.loads(pickle.dumps(mir.load(tmp_path / "m.mir")))


def test_a_foreign_op_gives_back_its_node(tmp_path):
    model = parse(UNKNOWN)
    for node, op in zip(model.graph.node, stored(mir.load(model), tmp_path).operations, strict=True):
        again = foreign.node_for(
            op, [value.name for value in op.inputs], [value.name for value in op.outputs]
        )
        assert onnx.printer.to_text(again) == onnx.printer.to_text(node)


def test_axes_that_arrive_at_run_time_wait_for_it_even_in_a_saved_graph(tmp_path):
    graph = stored(
        mir.load(one_node("Pad", 18, [floats(1, 1), i64(1, 0), None, i64(0)], mode="edge")[0]), tmp_path
    )
    assert graph.operations[0].lowering == "onnx"
    for axis, expected in ((0, [[5], [5]]), (1, [[5, 5]])):
        assert mir.run(graph, {"x0": f32([5]), "x1": i64(1, 0), "x3": i64(axis)})["y0"].tolist() == expected


def test_operands_computed_from_constants_become_attributes():
    model = parse("""g (float[3] x) => (y) <int64 six = {6}> {
        top = CastLike(six, x)
        y = Clip(x, "", top)
    }""")
    assert mir.load(model).outputs[0].producer.max == 6


def test_a_missing_op_can_be_supplied(monkeypatch):
    for key in ("local.Scale", "local.Twice"):
        monkeypatch.setitem(RULES, key, None)  # so that they are removed afterwards

    @register("Scale", domain="local")
    class ScaleBy(ops.Custom):
        factor: float = 1.0

        def compute(self, x):
            return x * self.factor

    register("Twice", domain="local")(lambda x: ops.Add(x, x))
    graph = mir.load(parse("g (float[2] x) => (y) { s = local.Scale <factor = 1.5> (x) y = local.Twice(s) }"))
    assert mir.run(graph, {"x": f32(1, 2)})["y"].tolist() == [3, 6]


def test_the_standard_backend_interface():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(parse(LAYERS)) and not backend.is_compatible(parse(UNKNOWN))
    assert backend.run_node(helper.make_node("Add", ["a", "b"], ["c"]), [f32(1), f32(2)])["c"] == 3
    (y,) = backend.run_model(parse(LAYERS), np.zeros((1, 3), np.float32))
    np.testing.assert_allclose(y, [[1 / (1 + np.e), np.e / (1 + np.e)]], rtol=1e-6)


# Bad files


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "Add 'a' waits for a cycle"),
        ("y = Add(x, ghost)", "Add 'y' reads 'ghost', which nothing makes"),
        ("z = Relu(x)", "the list of outputs reads 'y'"),
        ("y = Relu(x) y = Neg(x)", "two tensors are named 'y'"),
        ("y = Add(x)", "Add 'y': its input 1 is missing"),
        ("y = Concat(x, x)", "Concat 'y': the attribute 'axis' is missing"),
        ('y = Softmax <axis = "last"> (x)', "its attribute 'axis' is not of type INT"),
        ("y = Softmax <axis = 3> (x)", "Softmax 'y'.* axis 3"),
        ("y = Cast <to = 99> (x)", "99 is no ONNX element type"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, message):
    with pytest.raises(mir.MirError, match=message):
        mir.load(parse(f"g (float[2] x) => (y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3, 2], "raw_data": bytes(20)}, "takes 24 bytes, but it holds 20"),
        ({"dims": [3, 2], "float_data": [1]}, "holds 1 numbers"),
        ({"dims": [2**40], "float_data": [1]}, "holds 1 numbers"),
        ({"dims": [2**40, 2**40, 0]}, "no tensor can have the shape"),
        ({"dims": [-1, 2]}, "no tensor can have the shape"),
        ({"dims": [1] * 99, "float_data": [1]}, "rank 99"),
    ],
)
def test_a_weight_of_the_wrong_size_is_refused(fields, message):
    model = parse(LAYERS)
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    with pytest.raises(mir.MirError, match=f"the weight 'w': .*{message}"):
        mir.load(model)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data, path = parse(LAYERS).SerializeToString(), tmp_path / "cut.onnx"
    for length in range(data.rindex(b"local") - 4):  # The last bytes name domains that it does not use.
        path.write_bytes(data[:length])
        with pytest.raises(mir.MirError, match="cut.onnx: .* again"):
            mir.load(path)


PAIR = """g (float[N,S] ids, float[N,S] mask) => (y) <int64[3] rows = {0, -1, 8}> {
    sum = Add (ids, mask) y = Reshape (sum, rows)
}"""


def test_a_size_given_for_a_named_dim_holds_in_every_input():
    graph = mir.load(parse(PAIR), shapes={"mask": ("B", 16)})
    assert [str(x.shape) for x in graph.inputs] == ["(B, 16)", "(B, 16)"]


def test_a_given_size_that_does_not_fit_is_refused_with_the_nearest():
    with pytest.raises(mir.MirError, match=r"was given \(2, 13\), so S = 13.\nNearest valid: S = 8 or 16"):
        mir.load(parse(PAIR), shapes={"ids": (2, 13)})


def test_an_output_after_an_unknown_op_has_the_dtype_that_the_file_declares():
    graph = mir.load(parse("g (float[N] x) => (float16[N] y) { t = local.Plugin (x) y = Relu (t) }"))
    assert graph.outputs[0].dtype == np.float16
    assert any(isinstance(op, ops.Relu) for op in graph.operations)
