import numpy as np
import onnx.parser
import onnxruntime
import pytest

import mir
from mir import edit, ops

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


def test_a_mean_above_1_is_in_bytes():
    g = mir.parse("graph g(%x: float32[1, 1, 2, 2]) { %y = Identity(%x); return %y }")
    g = edit.bake_preprocessing(g, uint8=True, mean=127.5, std=127.5)
    assert mir.run(g, {"x": np.uint8([[[[0, 255]] * 2]])})["y"].ravel().tolist() == [-1, 1] * 2


def test_a_quantized_input_stays_one_if_its_pixels_only_move():
    g, quantization = mir.Graph(), mir.Quantization("int8", 0.5, 3)
    g.output(g.add(ops.Dequantize(g.input("x", "int8", (1, 3, 1, 2), quantization=quantization))), "y")
    g = edit.bake_preprocessing(g, nhwc=True, bgr=True)
    assert g.inputs[0].quantization == quantization
    y = mir.run(g, {"x": np.int8([[[[3, 5, 7], [9, 11, 13]]]])})["y"]
    assert y.tolist() == [[[[2, 5]], [[1, 4]], [[0, 3]]]]


def test_a_fixed_input_that_is_an_output_keeps_its_name():
    g = edit.fix_inputs(edit.select_outputs(two_ways(), ["y", "b"]), {"b": 3})
    assert mir.run(g, {"a": [[1, 2]], "unused": 0})["b"].tolist() == [[3, 3]]
