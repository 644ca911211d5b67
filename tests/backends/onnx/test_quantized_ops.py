"""The options of the quantized ops, read and written again. ONNX Runtime gives the expected values."""

import itertools

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from tests.support.checks import run_onnxruntime

RANDOM = np.random.default_rng(0)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(*shape):
    """Of 7 bits, since ONNX Runtime's kernels for AVX2 saturate on 8."""
    return integers(np.int8, *shape) // 2


def model_of(nodes, x, **arrays):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        main (float[{str(list(x.shape))[1:-1]}] x) => (y) {{ {nodes} }}
    """)
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    used = {name for node in model.graph.node for name in node.input}
    arrays = {name: np.asarray(array) for name, array in (SCALES | arrays).items() if name in used}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


SCALES = {"s": np.float32(0.0217), "z": np.uint8(120), "ys": np.float32(0.0913), "yz": np.uint8(131)}


@pytest.fixture
def check(tmp_path):
    def check(nodes, x, tolerance=0, **arrays):
        """Gives the optimised graph, and the model that it is saved as."""
        model = model_of(nodes, x, **arrays)
        expected = run_onnxruntime(model, {"x": x})["y"]
        graph = mir.load(model)
        optimized = mir.optimize(graph)
        mir.save(optimized, tmp_path / "m.onnx")
        results = [mir.run(each, {"x": x}) for each in (graph, optimized)]
        for result in (*results, run_onnxruntime(tmp_path / "m.onnx", {"x": x})):
            assert (result["y"].dtype, result["y"].shape) == (expected.dtype, expected.shape), nodes
            np.testing.assert_allclose(result["y"].astype(float), expected, 0, tolerance, err_msg=nodes)
        return optimized, onnx.load(tmp_path / "m.onnx")

    return check


@pytest.mark.parametrize(
    "options",
    ["group = 1", "strides = [2, 1], pads = [1, 0, 2, 1]", 'auto_pad = "SAME_LOWER"', "dilations = [2, 1]"],
)
@pytest.mark.parametrize("zero_points", [[0, 0, 0], [30, -20, 7]])
def test_qlinear_conv_is_one_op_with_the_same_integers(check, options, zero_points):
    arrays = {"w": weights(3, 4, 3, 2), "ws": np.float32([0.01, 0.002, 0.004]), "wz": np.int8(zero_points)}
    node = f"y = QLinearConv <{options}> (x, s, z, w, ws, wz, ys, yz, b)"
    graph, model = check(node, integers(np.uint8, 2, 4, 7, 6), b=np.int32([5, -900, 70]), **arrays)
    assert [op.type_name for op in graph.operations if op.inputs] == ["Bitcast", "Conv2D", "Bitcast"]
    assert [node.op_type for node in model.graph.node] == ["QLinearConv"]


def test_a_zero_point_for_each_channel_with_a_scale_that_the_run_computes(check):
    nodes = (
        "q, xs, xz = DynamicQuantizeLinear(x) y = QLinearConv <pads = [1, 1]> (q, xs, xz, w, ws, wz, ys, yz)"
    )
    arrays = {"w": weights(3, 2, 3), "ws": np.float32([0.01, 0.002, 0.004]), "wz": np.int8([30, -20, 7])}
    check(nodes, RANDOM.normal(size=(1, 2, 9)).astype(np.float32), **arrays)


@pytest.mark.parametrize("shape", [(6, 5), (2, 6, 5), (6,)])
def test_qlinear_matmul(check, shape):
    scales = np.linspace(0.002, 0.004, 5, dtype=np.float32) if len(shape) == 2 else np.float32(0.003)
    arrays = {"w": weights(*shape), "ws": scales, "wz": np.full(scales.shape, 3, np.int8)}
    check("y = QLinearMatMul(x, s, z, w, ws, wz, ys, yz)", integers(np.uint8, 2, 4, 6), **arrays)


@pytest.mark.parametrize("alpha", [1.0, 0.37, -1.5])
@pytest.mark.parametrize("bias_shape", [(5,), (1, 5), (4, 1), ()])
def test_qgemm(check, alpha, bias_shape):
    for (first, second), result in zip([(0, 0), (1, 1), (0, 1)], [", ys, yz", ", ys, yz", ""]):
        arrays = {"w": weights(*(6, 5)[:: -1 if second else 1]), "wz": np.zeros(5, np.int8)}
        arrays |= {"ws": np.linspace(0.002, 0.004, 5, dtype=np.float32)}
        options = f"alpha = {alpha}, transA = {first}, transB = {second}"
        node = f"y = com.microsoft.QGemm <{options}> (x, s, z, w, ws, wz, b{result})"
        x = integers(np.uint8, *(4, 6)[:: -1 if first else 1])
        check(node, x, 0 if result else 1e-6, b=np.int32(integers(np.int16, *bias_shape)), **arrays)


@pytest.mark.parametrize("padding", ["pads = [0, 0, 0, 0]", "pads = [1, 0, 1, 1]", 'auto_pad = "SAME_UPPER"'])
def test_qlinear_average_pool(check, padding):
    for ceil, whole, last in itertools.product((0, 1), repeat=3):
        options = f"ceil_mode = {ceil}, count_include_pad = {whole}, channels_last = {last}, {padding}"
        pool = f"com.microsoft.QLinearAveragePool <kernel_shape = [3, 2], strides = [2, 3], {options}>"
        check(f"y = {pool} (x, s, z, s, yz)", integers(np.uint8, 1, 6, 6, 7), 1)


@pytest.mark.parametrize("scale", [1 / 256, 1 / 255, 0.0023])
@pytest.mark.parametrize("options", ["opset = 13, axis = 1", "opset = 11, axis = 1", "opset = 13"])
def test_qlinear_softmax(check, options, scale):
    node = f"y = com.microsoft.QLinearSoftmax <{options}> (x, s, z, ys, yz)"
    check(node, integers(np.uint8, 2, 3, 4), 1, ys=np.float32(scale), yz=np.uint8(0))


@pytest.mark.parametrize(
    "node",
    [
        'QLinearSigmoid(x, s, "", s, "")',
        'QLinearLeakyRelu(x, s, "", s, "")',
    ],
)
def test_zero_points_may_be_left_out(check, node):
    check(f"y = com.microsoft.{node}", integers(np.int8, 3, 4), 1)


def blocked(outputs, inputs, bits=4):
    blocks = -(-inputs // 16)
    return {
        "w": integers(np.uint8, outputs, blocks, 2 * bits),
        "ws": RANDOM.normal(0, 0.01, (outputs, blocks)).astype(np.float32),
        "wz": integers(np.uint8, outputs, -(-blocks * bits // 8)),
    }


@pytest.mark.parametrize("is_even", [True, False])
def test_matmul_n_bits_with_a_block_for_each_column(check, is_even):
    groups = RANDOM.permutation(np.arange(48) // 16) if is_even else RANDOM.integers(0, 3, 48)
    node = "y = com.microsoft.MatMulNBits <K = 48, N = 5, bits = 4, block_size = 16> (x, w, ws, {}, g)"
    x = RANDOM.normal(size=(2, 48)).astype(np.float32)
    arrays = blocked(5, 48) | {"g": np.int32(groups)}
    graph, _ = check(node.format('""'), x, 1e-5, **arrays)
    assert not is_even or graph.outputs[0].producer.weight.quantization.block_size == 16
    # With g_idx, ONNX Runtime 1.32 takes 8 for each packed zero point. This is the op's definition.
    codes, zero_points = (
        np.dstack([a & 15, a >> 4]).reshape(5, -1) for a in (arrays["w"].reshape(5, -1), arrays["wz"])
    )
    weight = (codes.astype(int) - zero_points[:, groups]) * arrays["ws"][:, groups]
    result = mir.run(mir.load(model_of(node.format("wz"), x, **arrays)), {"x": x})
    np.testing.assert_allclose(result["y"], x @ weight.T, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", ["", ", wz"])
def test_a_tied_embedding_is_one_packed_constant_and_keeps_its_accuracy_level(check, bits, zero_points):
    layout = f"bits = {bits}, block_size = 16"
    nodes = f"""
        table = Reshape(w, rows)
        e = com.microsoft.GatherBlockQuantized <{layout}> (table, x, ws{zero_points})
        y = com.microsoft.MatMulNBits <K = 48, N = 20, accuracy_level = 1, {layout}> (e, w, ws{zero_points})
    """
    graph, model = check(
        nodes, np.int64([[1, 19, 5]]), 1e-3, rows=np.int64([20, -1]), **blocked(20, 48, bits)
    )
    (weight,) = (op for op in graph.operations if isinstance(op, ops.Constant))
    assert weight.stored_array.nbytes == 20 * 48 * bits // 8
    assert sum(np.prod(each.dims) >= weight.stored_array.nbytes for each in model.graph.initializer) == 1
    assert {each.name: each.i for each in model.graph.node[-1].attribute}["accuracy_level"] == 1


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "int2"])
@pytest.mark.parametrize("scale_dtype", [np.float32, np.float16])
def test_any_weight_in_blocks_is_written_as_matmul_n_bits(dtype, scale_dtype, tmp_path):
    codes = RANDOM.integers(0 if dtype[0] == "u" else -2, 2, (40, 6))
    scales, zero_points = RANDOM.normal(size=(3, 6)).astype(scale_dtype), RANDOM.integers(0, 2, (3, 6))
    scheme = mir.Quantization(dtype, scales, zero_points, 0, 16)
    g = mir.Graph()
    weight = g.add(ops.Constant(data=codes.astype(scheme.dtype), quantization=scheme))
    g.output(g.add(ops.MatMul(g.input("x", "float32", (2, 40)), weight, arithmetic="onnx")), "y")
    mir.save(g, tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx").graph.node[-1].op_type == "MatMulNBits"
    x = RANDOM.normal(size=(2, 40)).astype(np.float32)
    expected = x @ ((codes - zero_points.repeat(16, 0)[:40]) * scales.repeat(16, 0)[:40])
    for result in (mir.run(g, {"x": x}), run_onnxruntime(tmp_path / "m.onnx", {"x": x})):
        np.testing.assert_allclose(result["y"], expected, atol=1e-4)
