"""Another batch size, held against the original file in its own runtime, sample by sample."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import mir
from mir import demo, edit
from mir.edit.batch import for_one_sample
from mir.runtime.samples import random_inputs
from tests.edit.test_edit import in_onnxruntime
from tests.support.models import shared_model

RNG = np.random.default_rng(0)

BAKED = """<ir_version: 9, opset_import: ["": 18]>
g (float[B,4,6] x) => (float[B,30] y)
<float[B,1,6] token = {TOKENS}, int64[4] heads = {B,5,2,3}, int64[3] merged = {-1,5,3},
 int64[2] flat = {B,-1}> {
    tokens = Concat<axis=1>(token, x)
    split = Reshape(tokens, heads)
    moved = Transpose<perm=[0,2,1,3]>(split)
    q = Reshape(moved, merged)
    k = Transpose<perm=[0,2,1]>(q)
    scores = MatMul(q, k)
    weights = Softmax<axis=AXIS>(scores)
    mixed = MatMul(weights, q)
    y = Reshape(mixed, flat)
}"""


def baked(batch, axis=-1, tokens=None):
    text = BAKED.replace("TOKENS", tokens or ",".join(["1,2,3,0,0,1"] * batch)).replace("AXIS", str(axis))
    return onnx.parser.parse_model(text.replace("B", str(batch)))


@pytest.mark.parametrize("new", [6, "N"])
@pytest.mark.parametrize("old", [1, 2])
def test_a_baked_batch_is_repaired(tmp_path, old, new):
    x = RNG.standard_normal((6, 4, 6), np.float32)
    session = onnxruntime.InferenceSession(baked(old).SerializeToString())
    expected = np.concatenate([session.run(None, {"x": part})[0] for part in np.split(x, 6 // old)])
    g = edit.set_batch(mir.load(baked(old)), new)
    assert str(g.outputs[0].shape) == f"({new}, 30)"
    np.testing.assert_allclose(in_onnxruntime(g, {"x": x}, tmp_path)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (baked(1, axis=0), "Softmax.*works along the batch axis"),
        (baked(2, tokens=",".join(map(str, range(12)))), "Concat.*'token' may differ"),
    ],
)
def test_a_model_that_mixes_samples_is_refused(model, reason):
    with pytest.raises(mir.MirError, match=reason):
        edit.set_batch(mir.load(model), 4)


@pytest.mark.parametrize(
    "name",
    ["onnx/ultraface_RFB-320.onnx", "tflite/kws_ref_model.tflite", "caffe/mtcnn_det2.prototxt", None],
)
def test_real_models_take_another_batch(name):
    original = mir.load(shared_model(name) if name else demo.MODEL)
    g = edit.set_batch(original, 3)
    ((input_name, x),) = random_inputs(g).items()
    for output, expected in mir.run(original, {input_name: x[2:]}).items():
        np.testing.assert_allclose(mir.run(g, {input_name: x})[output][2:], expected, atol=1e-4)


def model_of(body, batch, others="", outputs=""):
    weights = ", ".join(map(str, np.random.default_rng(1).standard_normal(36)))
    text = f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[B,4,3] x{others}) => (float[] y{outputs})
        <float[1,12,3] w = {{{weights}}}, int64 three = {{3}}, bool yes = {{1}}, int64[2] shape = {{B,3}},
         int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ {body} }}"""
    return onnx.parser.parse_model(
        text.replace("[B", f"[{batch}").replace("{B", f"{{{batch}").replace(",B", f",{batch}")
    )


PASSING = {
    "a branch that gives a constant": """y = If(flag) <
        then_branch = a () => (float[] p) { p = ReduceSum<keepdims=0>(x, one) },
        else_branch = b () => (float[] q) { q = ConstantOfShape(shape) }>""",
    "a branch on a size": """rank = Size(shape) is_long = Greater(rank, three) y = If(is_long) <
        then_branch = a () => (float[] p) { p = ReduceSum(x, zero) },
        else_branch = b () => (float[] q) { q = Softmax(x) }>""",
    "a loop from zeros": """start = ConstantOfShape(shape) last, steps = Loop(three, yes, start) <
        body = b (int64 i, bool go, float[] h) => (bool again, float[] next, float[] kept) {
            again = Identity(go) row = Gather<axis=1>(x, i) sum = Add(h, row) flat = Reshape(sum, shape)
            next = Tanh(flat) kept = Identity(h) }>
        moved = Transpose<perm=[1,0,2]>(steps) wide = Unsqueeze(last, one) y = Add(moved, wide)""",
    "a scan over time": """start = ConstantOfShape(shape) rows = Transpose<perm=[1,0,2]>(x)
        y = Scan(start, rows) <num_scan_inputs = 1, body = b (float[] h, float[] row) => (float[] next) {
            sum = Add(h, row) next = Tanh(sum) }>""",
    "einsum": """m = Squeeze(w, zero) p = Einsum<equation="...c,kc->...k">(x, m)
        y = Einsum<equation="bik,bjk->bij">(p, p)""",
}


@pytest.mark.parametrize(("old", "new"), [(1, 4), (1, "N"), (2, "N")])
@pytest.mark.parametrize("case", PASSING)
def test_the_batch_passes_through(tmp_path, case, old, new):
    model = model_of(PASSING[case], old, ", bool flag")
    session, graph = (
        onnxruntime.InferenceSession(model.SerializeToString()),
        edit.set_batch(mir.load(model), new),
    )
    x = RNG.standard_normal((4, 4, 3), np.float32)
    for flag in map(np.array, (False, True)):
        expected = [session.run(None, {"x": part, "flag": flag})[0] for part in np.split(x, 4 // old)]
        (actual,) = in_onnxruntime(graph, {"x": x, "flag": flag}, tmp_path)
        np.testing.assert_allclose(actual, np.concatenate(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "old", "reason"),
    [
        (
            """total = ReduceSum<keepdims=1>(x, axes) sure = Cast<to=9>(total) y = If(sure) <
            then_branch = a () => (float[] p) { p = Neg(x) },
            else_branch = b () => (float[] q) { q = Abs(x) }>""",
            1,
            "'y'.*no place for the batch",
        ),
        (
            """y = Scan(x) <num_scan_inputs = 1, body = b (float[] row) => (float[] r) { r = Neg(row) }>""",
            2,
            "Scan.*steps along the batch",
        ),
        ("""y = Einsum<equation="bij->ij">(x)""", 2, "Einsum.*sums over the batch"),
        (
            """rows = Squeeze(x, zero) back = Neg(one) end = Constant<value_ints=[-9]>()
            y = Slice(rows, back, end, zero, back)""",
            1,
            "Slice.*reverses",
        ),
    ],
)
def test_the_batch_does_not_pass_through(body, old, reason):
    model = model_of(f"axes = Constant<value_ints=[1,2]>() {body}", old)
    with pytest.raises(mir.MirError, match=reason):
        edit.set_batch(mir.load(model), 4)


@pytest.mark.parametrize("old", [1, 2])
def test_the_state_of_an_lstm_gets_the_batch_on_its_second_axis(tmp_path, old):
    body = """steps = Transpose<perm=[1,0,2]>(x) all, hn = LSTM<hidden_size=3>(steps, w, w, , , h, h)
        y = Transpose<perm=[2,0,1,3]>(all)"""
    model = model_of(body, old, ", float[1,B,3] h", ", float[] hn")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x, h = RNG.standard_normal((4, 4, 3), np.float32), RNG.standard_normal((1, 4, 3), np.float32)
    y, hn = in_onnxruntime(edit.set_batch(mir.load(model), 4), {"x": x, "h": h}, tmp_path)
    expected = session.run(None, {"x": x[-old:], "h": h[:, -old:]})
    np.testing.assert_allclose(y[-old:], expected[0], atol=1e-5)
    np.testing.assert_allclose(hn[:, -old:], expected[1], atol=1e-5)


@pytest.mark.parametrize("new", [3, "N"])
def test_each_sample_has_a_state_of_its_own(new):
    graph = mir.parse("""graph g(%x: float32[1, 2]) {
      %total = ReadState(float32[1, 2]{10, 20}, state="total")
      %y = WriteState(Add(%total, %x), state="total")
      return %y }""")
    stream, x = (
        mir.compile(edit.set_batch(graph, new), "interpreter").stream(),
        np.float32([[1, 2], [3, 4], [5, 6]]),
    )
    stream({"x": x})
    assert stream({"x": x})["y"].tolist() == [[12, 24], [16, 28], [20, 32]]


def test_an_index_of_the_only_sample_names_each_sample(tmp_path):
    model = model_of("at = Constant<value = int64[1,2,2] {0,3,0,1}>() y = GatherND(x, at)", 1)
    x = RNG.standard_normal((5, 4, 3), np.float32)
    (y,) = in_onnxruntime(edit.set_batch(mir.load(model), "N"), {"x": x}, tmp_path)
    np.testing.assert_array_equal(y, x[:, [3, 1]])


def test_samples_may_not_choose_their_own_branches():
    graph, branch = mir.Graph(), mir.parse("graph b(%x: float32[1, 2]) { return Neg(%x) }")
    x, flag = graph.input("x", "float32", (1, 2)), graph.input("flag", "bool", (1,))
    graph.output(graph.add(mir.ops.If(flag, x, then_branch=branch, else_branch=branch)))
    with pytest.raises(mir.MirError, match="another path"):
        edit.set_batch(graph, 2)


def test_a_batch_that_is_a_formula_is_not_taken_for_its_symbol():
    with pytest.raises(mir.MirError, match="no single name"):
        edit.set_batch(mir.parse("graph g(%x: float32[2 * K, 2]) { return Neg(%x) }"), 8)


def test_each_sample_draws_its_own_noise():
    graph = edit.set_batch(mir.load(model_of("noise = RandomNormalLike(x) y = Add(x, noise)", 1)), 2)
    first, second = mir.run(graph, {"x": np.zeros((2, 4, 3), np.float32)})["y"]
    assert (first != second).all()


def test_a_free_batch_is_not_lost_among_axes_of_size_1():
    graph = mir.parse("graph g(%x: float32[N, 4]) { return Softmax(Unsqueeze(%x, axes=(0,)), axis=1) }")
    with pytest.raises(mir.MirError, match=r"Softmax.*along the batch axis"):
        for_one_sample(graph)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["trained_lstm", "trained_lstm_int8"])
def test_a_tflite_lstm_keeps_a_state_for_each_sample(tmp_path, name):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def two_steps(path, x):
        model = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        model.allocate_tensors()
        for _ in range(2):
            model.set_tensor(model.get_input_details()[0]["index"], x)
            model.invoke()
        return model.get_tensor(model.get_output_details()[0]["index"])

    source = shared_model(f"tflite/{name}.tflite")
    mir.save(graph := edit.set_batch(mir.load(source), 3), tmp_path / "m.tflite")
    (x,) = random_inputs(graph).values()
    expected = np.concatenate([two_steps(source, sample[None]) for sample in x])
    np.testing.assert_allclose(two_steps(tmp_path / "m.tflite", x), expected, atol=1e-5)


@pytest.mark.parametrize(
    "inputs", ["%x: float32[N, T, T], %mask: float32[T, T]", "%mask: float32[T, T], %x: float32[N, T, T]"]
)
def test_the_length_of_a_mask_is_not_taken_for_a_batch(inputs):
    graph = mir.parse(f"graph ({inputs}) {{\n%y = Add(%x, %mask)\nreturn %y\n}}")
    for batch, edited in ((3, edit.set_batch(graph, 3)), (1, for_one_sample(graph))):
        assert edited.value("mask").shape == graph.value("mask").shape
        assert edited.value("x").shape == (batch, *graph.value("x").shape[1:])
