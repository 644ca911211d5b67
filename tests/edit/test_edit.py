import numpy as np
import onnx.parser
import onnxruntime
import pytest

import mir
from mir import demo, edit, ops
from mir.runtime.samples import random_inputs
from tests.support.models import shared_model

RNG = np.random.default_rng(0)


def in_onnxruntime(graph, feeds, folder):
    mir.save(graph, folder / "m.onnx")
    return onnxruntime.InferenceSession(folder / "m.onnx").run(None, feeds)


def two_ways():
    return mir.parse("""graph g(%a: float32[N, 2], %b: float32[N, 2], %unused: int64[]) {
      %sum = Add(%a, %b)
      %y = Relu(%sum)
      %z = Neg(%a)
      return %y, %z }""")


def names(values):
    return [value.name for value in values]


def test_inputs_and_outputs_are_renamed_chosen_and_ordered():
    original = two_ways()
    g = edit.select_inputs(edit.select_outputs(original, ["z", "sum"]), ["b", "a"])
    g = edit.rename(g, {"a": "b", "b": "a", "sum": "total"})
    g.verify()
    assert (names(g.inputs), names(g.outputs)) == (["a", "b"], ["z", "total"])
    results = mir.run(g, {"b": [[1, 2]], "a": [[-5, 0]]})
    assert [each.tolist() for each in results.values()] == [[[-1, -2]], [[-4, 2]]]
    assert str(original) == str(two_ways())
    with pytest.raises(mir.MirError, match="'b' cannot be dropped: Add reads it"):
        edit.select_inputs(original, ["a"])
    with pytest.raises(mir.MirError, match="two tensors are named 'b'"):
        edit.rename(original, {"a": "b"})


@pytest.mark.parametrize(("value", "shape"), [(3, "(N, 2)"), (np.full((2, 2), 3, np.float32), "(2, 2)")])
def test_an_input_is_fixed(value, shape):
    g = edit.fix_inputs(two_ways(), {"b": value, "unused": 0})
    g.verify()
    assert (names(g.inputs), str(g.inputs[0].shape)) == (["a"], shape)
    assert mir.run(g, {"a": [[1, 2], [3, -4]]})["y"].tolist() == [[4, 5], [6, 0]]


@pytest.mark.parametrize("layer", ["Conv(x, w)", "Conv<pads=[1,1,1,1]>(x, w)", "Relu(x)"])
@pytest.mark.parametrize("bgr", [False, True])
def test_baked_preprocessing_equals_numpys(tmp_path, layer, bgr):
    weights = ", ".join(map(str, RNG.standard_normal(54)))
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[N,3,5,6] x) => (float[N,C,H,W] y) <float[2,3,3,3] w = {{{weights}}}> {{ y = {layer} }}""")
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.3])
    pixels = RNG.integers(0, 256, (2, 5, 6, 3), np.uint8)
    x = ((pixels / np.float32(255) - mean) / std).transpose(0, 3, 1, 2)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})

    g = edit.bake_preprocessing(mir.load(model), uint8=True, nhwc=True, bgr=bgr, mean=mean, std=std)
    (actual,) = in_onnxruntime(g, {"x": pixels[..., ::-1] if bgr else pixels}, tmp_path)
    np.testing.assert_allclose(actual, expected, atol=2e-5)
    arithmetic = [op.type_name for op in g.operations if isinstance(op, ops.Binary)]
    assert arithmetic == (["Sub", "Div"] if "Relu" in layer else ["Sub"] if "pads" in layer else [])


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


def test_a_mean_above_1_is_in_bytes():
    g = mir.parse("graph g(%x: float32[1, 1, 2, 2]) { %y = Identity(%x); return %y }")
    g = edit.bake_preprocessing(g, uint8=True, mean=127.5, std=127.5)
    assert mir.run(g, {"x": np.uint8([[[[0, 255]] * 2]])})["y"].ravel().tolist() == [-1, 1] * 2


def test_a_fixed_input_that_is_an_output_keeps_its_name():
    g = edit.fix_inputs(edit.select_outputs(two_ways(), ["y", "b"]), {"b": 3})
    assert mir.run(g, {"a": [[1, 2]], "unused": 0})["b"].tolist() == [[3, 3]]
