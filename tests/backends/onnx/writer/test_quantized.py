"""QDQ form, and ONNX's and ONNX Runtime's integer ops."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mir
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

from .support import load_with_optimisations, node_types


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
    load_with_optimisations(path)
    model = onnx.load(path)
    assert "DequantizeLinear" in {node.op_type for node in model.graph.node}
    if "lstm" not in name:
        edges = {value.name for value in (*model.graph.input, *model.graph.output)}
        assert all(
            edges & {*node.input, *node.output} for node in model.graph.node if node.op_type == "Transpose"
        )
    assert mir.compare(source, path).agrees
    assert mir.compare(path, against="onnxruntime").agrees


def model_of(nodes, x, **arrays):
    """From x to y, with the arrays as weights."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 13, "com.microsoft": 1]>
        main (float[{str(list(x.shape))[1:-1]}] x) => (y) {{ {nodes} }}
    """)
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items())
    return model


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check(exported, prepare, model, x):
    """Gives the types of the nodes."""
    path = exported(prepare(mir.load(model)))
    assert_close(run_onnxruntime(path, {"x": x}), run_onnxruntime(model, {"x": x}))
    return node_types(path)


PREPARATIONS = pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
SCALES = {"s": np.float32(0.02), "z": np.uint8(120), "ys": np.float32(0.09), "yz": np.uint8(131)}


@PREPARATIONS
def test_integer_sums_stay_exact_past_what_float32_holds(exported, prepare):
    x, weight = integers(np.uint8, 1, 300, 3, 3) | 128, integers(np.uint8, 2, 300, 3, 3) | 128
    model = model_of("y = ConvInteger(x, w, z)", x, w=weight, z=np.uint8(1))
    assert run_onnxruntime(model, {"x": x})["y"].min() > 2**24
    assert check(exported, prepare, model, x) == {"ConvInteger": 1}


@PREPARATIONS
@pytest.mark.parametrize("channels", [2, 40], ids=["folded weight", "large weight"])
@pytest.mark.parametrize("padding", ["pads = [1, 0, 0, 1]", 'auto_pad = "SAME_UPPER"'])
def test_qlinear_conv_stays_one_node(exported, prepare, channels, padding):
    x = integers(np.uint8, 1, 5, 4, channels)
    nodes = f"""
        t = Transpose <perm = [0, 3, 1, 2]> (x)
        y = QLinearConv <{padding}> (t, s, z, w, ws, wz, ys, yz, b)
    """
    weight = {"w": integers(np.uint8, 3, channels, 2, 1), "b": np.int32([5, -900, 70])}
    weight |= {"ws": np.float32([0.01, 0.002, 0.004]), "wz": np.full(3, 100, np.uint8)}
    model = model_of(nodes, x, **weight, **SCALES)
    assert check(exported, prepare, model, x) == {"Transpose": 1, "QLinearConv": 1}


def test_qlinear_conv_stays_one_node_where_a_constraint_respells_its_sizes(exported):
    nodes = """
        c = QLinearConv(x, s, z, w, s, z, ys, yz)
        half = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (c)
        twice = Concat <axis = 2> (half, half)
        y = Concat <axis = 1> (twice, c)
    """
    x = integers(np.uint8, 1, 2, 6)
    model = model_of(nodes, x, w=integers(np.uint8, 3, 2, 1), **SCALES)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "W"
    assert check(exported, mir.optimize, model, x)["QLinearConv"] == 1


@PREPARATIONS
@pytest.mark.parametrize(
    "node",
    [
        "QLinearMatMul(x, s, z, w, s, z, ys, yz)",
        "com.microsoft.QGemm <transB = 1> (x, s, z, w, s, z, b, ys, yz)",
        "com.microsoft.QLinearAdd(x, s, z, w, s, yz, ys, yz)",
        "com.microsoft.QLinearMul(x, s, z, w, s, yz, ys, yz)",
        "com.microsoft.QLinearSigmoid(x, s, z, s, yz)",
        "com.microsoft.QLinearLeakyRelu <alpha = 0.3> (x, s, z, ys, yz)",
        "com.microsoft.QLinearSoftmax <axis = 0, opset = 13> (x, s, z, s, yz)",
        "com.microsoft.QLinearConcat <axis = 1> (ys, yz, x, s, z, w, s, yz)",
    ],
)
def test_operator_form_goes_back_as_it_came(exported, prepare, node):
    x = integers(np.uint8, 9, 9)
    model = model_of(f"y = {node}", x, w=x.T[::-1], b=np.arange(9, dtype=np.int32) * 99, **SCALES)
    assert check(exported, prepare, model, x) == {model.graph.node[0].op_type: 1}


@PREPARATIONS
@pytest.mark.parametrize(("outputs", "zero_points"), [(5, ", z"), (2000, "")])
def test_four_bit_weights_stay_packed(exported, prepare, outputs, zero_points):
    x = np.float32(integers(np.int8, 2, 80))
    attributes = f"K = 80, N = {outputs}, bits = 4, block_size = 32"
    arrays = {"w": integers(np.uint8, outputs, 3, 16), "z": integers(np.uint8, outputs, 2)}
    arrays["s"] = np.float32(integers(np.int8, outputs, 3) / 100)
    model = model_of(f"y = com.microsoft.MatMulNBits <{attributes}> (x, w, s{zero_points})", x, **arrays)
    assert check(exported, prepare, model, x) == {"MatMulNBits": 1}
    assert onnx.load(exported(prepare(mir.load(model)))).graph.node[0].input[1] == "w"


def test_qdq_form_stays_standard_and_below_the_opset_at_which_onnx_runtime_breaks_it(exported):
    """Attention alone would ask for opset 23."""
    nodes = """
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) a = Add(d, d)
        r = QuantizeLinear(a, s, z) e = DequantizeLinear(r, s, z) v = Reshape(e, shape)
        k = Transpose <perm = [0, 1, 3, 2]> (v) p = MatMul(v, k) w = Softmax(p) y = MatMul(w, v)
    """
    x = np.float32(integers(np.int8, 6, 4) / 50)
    model = model_of(nodes, x, s=np.float32(0.02), z=np.int8(3), shape=[1, 2, 3, 4])
    path = exported(mir.optimize(mir.load(model), ["attention"]))
    assert not any(node.domain for node in onnx.load(path).graph.node)
    assert_close(load_with_optimisations(path).run(None, {"x": x})[0], run_onnxruntime(model, {"x": x})["y"])


def test_onnx_runtime_still_fuses_the_layers_around_a_reshape(exported, tmp_path):
    nodes = """
        v = DequantizeLinear(w, s) q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) c = Conv(d, v)
        r = QuantizeLinear(c, s, z) e = DequantizeLinear(r, s, z) f = Reshape(e, shape)
        t = QuantizeLinear(f, s, z) g = DequantizeLinear(t, s, z) h = Conv(g, v)
        u = QuantizeLinear(h, s, z) y = DequantizeLinear(u, s, z)
    """
    x, weight = np.zeros((1, 4, 6, 6), np.float32), integers(np.int8, 4, 4, 1, 1)
    model = model_of(nodes, x, w=weight, s=np.float32(0.02), z=np.int8(3), shape=[1, 4, 4, 9])
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 4
    onnxruntime.InferenceSession(exported(mir.optimize(mir.load(model))), options)
    assert [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node].count("QLinearConv") == 2


def test_each_layer_of_the_keyword_spotter_is_within_a_step_of_tflites(exported):
    """Its outputs are not: later layers and the Softmax amplify where the two round differently."""
    source = mir.load(shared_model("tflite/kws_ref_model.tflite"))
    path = exported(source)
    written = mir.load(path)
    layers = [op.output.name for op in source.operations if op.inputs and written.has_name(op.output.name)]
    layers = [name for name in layers if source.value(name).quantization]
    feeds = {source.inputs[0].name: integers(np.int8, 1, 49, 10, 1)}
    expected, executor = mir.run(source, feeds, layers), mir.compile(written, "interpreter")
    assert len(layers) == 13
    for name in layers:
        if written.value(name).dtype == np.uint8:
            expected[name] = expected[name].view(np.uint8) ^ 128
    for index, name in enumerate(layers):
        seeds = {earlier: expected[earlier] for earlier in layers[:index]}
        errors = np.abs(executor.run(feeds, [name], seeds=seeds)[name].astype(int) - expected[name])
        assert errors.max() <= 1 and np.count_nonzero(errors) <= max(errors.size // 100, 1), name


def test_large_products_of_int8_do_not_saturate(exported):
    """Without VNNI, ONNX Runtime would add 255 * 127 twice in 16 bits, and give half the sum."""
    graph, unit = mir.Graph(), mir.Quantization("int8", 1, -128)
    x = graph.add(mir.ops.Quantize(graph.input("x", "float32", (1, 64)), quantization=unit))
    ones = np.full((8, 64), 127, np.int8)
    weight = graph.add(mir.ops.Constant(data=ones, quantization=mir.Quantization("int8", 1 / 127, 0)))
    y = graph.add(mir.ops.FullyConnected(x, weight, quantization=mir.Quantization("int8", 64, -128)))
    graph.output(graph.add(mir.ops.Dequantize(y)), "y")
    (actual,) = load_with_optimisations(exported(graph)).run(None, {"x": np.full((1, 64), 255, np.float32)})
    assert actual.tolist() == [[255 * 64] * 8]
