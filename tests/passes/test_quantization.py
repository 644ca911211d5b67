"""Raising QDQ form to quantized types, and lowering them again. ONNX Runtime gives the expected values."""

from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest

import mir
from mir import ops
from mir.passes.lower_quantization import lower_quantization
from mir.passes.raise_quantization import raise_quantization
from tests.support.checks import run_onnxruntime
from tests.support.models import shared_model

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 4, 6, 6)).astype(np.float32)
WEIGHT_SCALES = np.float32([0.0031, 0.0047, 0.0023, 0.0059])
ARRAYS = {
    "s": np.float32(0.0237),
    "t": np.float32(0.0413),
    "w": RANDOM.integers(-127, 128, (4, 4, 3, 3), np.int8),
    "real_w": RANDOM.normal(0, 0.2, (4, 4, 3, 3)).astype(np.float32),
    "m": RANDOM.integers(-127, 128, (6, 4), np.int8),
    "ws": WEIGHT_SCALES,
    "wz": np.zeros(4, np.int8),
    "b": np.int32([900, -4000, 70, 0]),
    "bs": WEIGHT_SCALES * np.float32(0.0237),
    "real_b": np.float32([0.3, -0.2, 0.01, 1]),
    "low": np.float32(-0.5),
    "high": np.float32(1.25),
    "flat": np.int64([1, -1]),
    "pads": np.int64([0, 0, 1, 0, 0, 0, 0, 2]),
}
ENTER = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
WEIGHT = "v = DequantizeLinear <axis = 0> (w, ws, wz)"
BIAS = "c = DequantizeLinear <axis = 0> (b, bs)"
LEAVE = "r = QuantizeLinear(e, t, z) y = DequantizeLinear(r, t, z)"
CASES = {
    "int32 bias": (f"{WEIGHT} {BIAS} e = Conv(d, v, c)", {"Conv2D": 1}),
    "float bias": (f"{WEIGHT} e = Conv(d, v, real_b)", {"Conv2D": 1}),
    "float weight": (
        "p = QuantizeLinear <axis = 0> (real_w, ws, wz) v = DequantizeLinear <axis = 0> (p, ws, wz) "
        "e = Conv(d, v)",
        {"Conv2D": 1},
    ),
    "relu": (f"{WEIGHT} a = Conv(d, v) e = Relu(a)", {"Conv2D": 1, "Relu": 1}),
    "clip and pool": (
        f"{WEIGHT} a = Conv(d, v) k = Clip(a, low, high) e = MaxPool <kernel_shape = [2, 2]> (k)",
        None,
    ),
    "shared": ("e = Add(d, d)", {"Add": 1}),
    "duplicated": ("again = DequantizeLinear(q, s, z) e = Mul(d, again)", {"Mul": 1}),
    "moved": (
        "a = Transpose <perm = [0, 1, 3, 2]> (d) k = Pad(a, pads) e = Reshape(k, flat)",
        {"Transpose": 1, "Pad": 1, "Reshape": 1, "Requantize": 1},
    ),
    "matmul": ("v = DequantizeLinear(m, ws, wz) e = MatMul(d, v)", {"MatMul": 1}),
    "softmax": ("e = Softmax(d)", {"Softmax": 1}),
    "split and concat": (
        "one, two = Split <axis = 1, num_outputs = 2> (d) e = Concat <axis = 2> (two, one)",
        {"Split": 1, "Concat": 1, "Requantize": 1},
    ),
}


def model_of(nodes, **arrays):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]> main (float[1, 4, 6, 6] x) => (y) {{ {nodes} }}
    """)
    used = {name for node in model.graph.node for name in node.input}
    arrays = {name: array for name, array in (ARRAYS | arrays).items() if name in used}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items())
    return model


def kinds(graph):
    return Counter(op.type_name for op in graph.operations if not isinstance(op, ops.Constant))


@pytest.mark.parametrize("zero_point", [np.int8(-3), np.uint8(131), np.int16(9)], ids=lambda z: z.dtype.name)
@pytest.mark.parametrize("case", CASES)
def test_floats_remain_only_at_the_edges_and_the_numbers_stay(case, zero_point, tmp_path):
    nodes, inner = CASES[case]
    model = model_of(f"{ENTER} {nodes} {LEAVE}", z=zero_point)
    expected = run_onnxruntime(model, {"x": X})["y"]
    graph = mir.optimize(mir.load(model), ["dead_code", "quantization"])
    graph.verify()
    if inner is not None:
        assert kinds(graph) == {"Quantize": 1, **inner, "Dequantize": 1}
    assert not raise_quantization(graph)
    np.testing.assert_array_equal(mir.run(graph, {"x": X})["y"], expected)
    mir.save(graph, tmp_path / "m.onnx")
    np.testing.assert_array_equal(run_onnxruntime(tmp_path / "m.onnx", {"x": X})["y"], expected)


def test_loading_keeps_every_tensor_of_the_file():
    graph = mir.load(model_of(f"{ENTER} {CASES['relu'][0]} {LEAVE}", z=np.int8(0)))
    assert [graph.value(name).dtype for name in "qdvae"] == [np.int8, *[np.float32] * 4]


def test_a_relu_goes_where_the_range_does_its_work():
    graph = mir.optimize(mir.load(model_of(f"{ENTER} {CASES['relu'][0]} {LEAVE}", z=np.uint8(0))))
    assert kinds(graph) == {"Quantize": 1, "Conv2D": 1, "Dequantize": 1}


def test_a_result_that_is_also_read_as_floats_is_not_rounded():
    nodes = "a = Conv(d, v) r = QuantizeLinear(a, t, z) e = DequantizeLinear(r, t, z) y = Sub(a, e)"
    model = model_of(f"{ENTER} {WEIGHT} {nodes}", z=np.int8(0))
    graph = mir.optimize(mir.load(model))
    assert kinds(graph)["Conv2D"] == 1
    np.testing.assert_allclose(
        mir.run(graph, {"x": X})["y"], run_onnxruntime(model, {"x": X})["y"], atol=1e-5
    )


def test_scales_that_a_run_computes_stay_operands():
    model = model_of("q, s2, z2 = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s2, z2)")
    assert not raise_quantization(mir.load(model))


def test_weights_in_blocks_stay_packed_and_in_standard_ops(tmp_path):
    codes = RANDOM.integers(-8, 8, (32, 5)).astype(ml_dtypes.int4)
    nodes = """
        rows = Reshape(x, by_six) wide = Pad(rows, to_32)
        v = DequantizeLinear <axis = 0, block_size = 16> (codes, steps) y = MatMul(wide, v)
    """
    steps = RANDOM.normal(size=(2, 5)).astype(np.float32)
    model = model_of(nodes, codes=codes, steps=steps, by_six=[-1, 6], to_32=[0, 13, 0, 13])
    graph = mir.optimize(mir.load(model))
    weight = graph.outputs[0].producer.b
    assert weight.quantization.block_size == 16
    assert weight.producer.data.packed.nbytes == 80
    expected = run_onnxruntime(model, {"x": X})["y"]
    np.testing.assert_allclose(mir.run(graph, {"x": X})["y"], expected, atol=1e-4)
    mir.save(graph, tmp_path / "m.onnx")
    assert not any(node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node)
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "m.onnx", {"x": X})["y"], expected, atol=1e-4)


def test_pytorch_rounds_its_ties_in_its_own_way_after_raising_too():
    """It multiplies by 1 / scale. Halving a sum of two steps gives a tie every other time."""
    graph = mir.parse("""graph (%a: int8[256], %b: int8[256]) {
      %sum = Add(Dequantize(%a, float32[]{0.1}, int8[]{0}), Dequantize(%b, float32[]{0.1}, int8[]{0}))
      return Quantize(%sum, float32[]{0.2}, int8[]{0}, reciprocal=True)
    }""")
    a, b = (RANDOM.integers(-128, 128, 256, np.int8) for _ in "ab")
    total = a * np.float32(0.1) + b * np.float32(0.1)
    expected = np.rint(total * (1 / np.float32(0.2)))
    assert not np.array_equal(expected, np.rint(total / np.float32(0.2)))
    raised = mir.optimize(graph)
    lowered = raised.copy()
    assert "Quantize" not in kinds(raised) and lower_quantization(lowered)
    for each in (graph, raised, lowered):
        np.testing.assert_array_equal(*mir.run(each, {"a": a, "b": b}).values(), expected)


@pytest.mark.parametrize("name", ["kws_ref_model", "mobilenet_v2_quantized_1x3x224x224"])
def test_an_exported_model_comes_back_with_no_floats_and_its_own_interface(name, tmp_path):
    source = mir.load(shared_model(f"tflite/{name}.tflite"))
    mir.save(source, tmp_path / "m.onnx")
    graph = mir.load(tmp_path / "m.onnx")
    assert [value.type for value in mir.optimize(graph, ["quantization"]).inputs] == [graph.inputs[0].type]
    raise_quantization(graph, interface=True)
    graph.verify()
    graph = mir.optimize(graph)
    assert not {"Quantize", "Dequantize", "Bitcast"} & kinds(graph).keys()
    for ours, theirs in zip(graph.inputs + graph.outputs, source.inputs + source.outputs, strict=True):
        assert (ours.name, ours.quantization) == (theirs.name, theirs.quantization)


def test_verifying_finds_a_fault_of_the_pass_itself(monkeypatch):
    graph = mir.load(model_of(f"{ENTER} {CASES['relu'][0]} {LEAVE}", z=np.int8(0)))
    mir.optimize(graph, verify=True)
    monkeypatch.setattr("mir.passes.raise_quantization.clip_is_idle", lambda *arguments: True)
    with pytest.raises(mir.MirError, match="pass 'quantization' changed 'y'"):
        mir.optimize(graph, verify=True)


def test_the_maximum_of_nothing_stays_minus_infinity():
    nodes = f"{ENTER} n = Slice(d, one, one, one) y = ReduceMax(n, one)"
    graph = mir.optimize(mir.load(model_of(nodes, z=np.int8(3), one=np.int64([1]))))
    assert (mir.run(graph, {"x": X})["y"] == -np.inf).all()


def test_four_bit_activations_are_padded_with_their_zero_point():
    model = model_of(f"{ENTER} e = Pad(d, pads) {LEAVE}", z=np.array(1, ml_dtypes.int4))
    graph = mir.load(model)
    results = mir.run(mir.optimize(graph), {"x": X})["y"]
    assert not results[:, :, 0].any()
    np.testing.assert_array_equal(results, mir.run(graph, {"x": X})["y"])
