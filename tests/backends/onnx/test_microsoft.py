"""The domain com.microsoft, against ONNX Runtime, which defines it."""

import ml_dtypes
import numpy as np
import pytest

import mir
from mir.analysis.cost import cost_of
from tests.support.checks import assert_close, run_onnxruntime

from .models import check_model, check_node, floats, i64, one_node, run_node

X = floats(2, 3, 8)
VECTORS = [floats(8, seed=seed) for seed in range(3)]


def check(op_type, inputs, **keywords):
    check_node(op_type, 17, inputs, domain="com.microsoft", **keywords)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("op_type", ["Gelu", "FastGelu", "QuickGelu"])
def test_gelu(op_type):
    check(op_type, [X])


@pytest.mark.parametrize("op_type", ["BiasGelu", "FastGelu"])
def test_gelu_with_bias(op_type):
    check(op_type, [X, VECTORS[0]])


@pytest.mark.parametrize("skip", [floats(2, 3, 8, seed=1), floats(3, 8)])
def test_skip_layer_normalization(skip):
    outputs = ["y", "", "", "sum"]
    check("SkipLayerNormalization", [X, skip, VECTORS[0]])
    check("SkipLayerNormalization", [X, skip, *VECTORS], epsilon=0.1, outputs=outputs)
    check("SkipSimplifiedLayerNormalization", [X, skip, *VECTORS[:2]], epsilon=0.1, outputs=outputs)


def test_embed_layer_normalization():
    tokens, mask = np.int32([[1, 4, 2], [0, 3, 3]]), np.int32([[1, 1, 1], [1, 1, 0]])
    tables = [floats(5, 8), floats(6, 8), floats(2, 8)]
    check("EmbedLayerNormalization", [tokens, 1 - mask, *tables, *VECTORS[:2], mask], outputs=3)
    check("EmbedLayerNormalization", [tokens, None, *tables[:2], None, *VECTORS[:2], None, tokens], outputs=2)


def test_fused_products():
    check("FusedMatMul", [X, floats(2, 5, 8)], transB=1, alpha=0.3)
    check("FusedMatMul", [floats(3, 2, 4), floats(2, 3, 5)], transA=1, transBatchA=1)
    check("FusedGemm", [X[0], floats(8, 4), floats(4)], activation="LeakyRelu", activation_alpha=0.2)
    check(
        "FusedConv", [X[None], floats(4, 2, 2, 3), floats(4)], activation="Clip", activation_params=[0.0, 1.0]
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("width", [32, 40])
def test_matmul_n_bits(bits, width):
    blocks = -(-width // 16)
    inputs = [floats(2, 3, width), random_bytes(5, blocks, 2 * bits), floats(5 * blocks)]
    keywords = {"K": width, "N": 5, "bits": bits, "block_size": 16}
    check("MatMulNBits", inputs, **keywords)
    check("MatMulNBits", [*inputs, random_bytes(5 * -(-blocks * bits // 8)), None, floats(5)], **keywords)
    if bits == 4:
        check("MatMulNBits", [*inputs, floats(5 * blocks, seed=1)], **keywords)


MASKS = [None, np.int32([3, 2]), np.int32([[1, 1, 0], [1, 0, 1]]), np.tril(np.ones((2, 3, 3), np.int32))]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(mask, unidirectional):
    keywords = {"num_heads": 2, "unidirectional": unidirectional}
    check("Attention", [X, floats(8, 24) / 3, floats(24), mask], **keywords)
    others = [floats(2, 3, 8, seed=1), floats(2, 3, 12), floats(28), mask, floats(1, 2, 3, 3)]
    check("MultiHeadAttention", [X, *others], scale=0.2, **keywords)


def test_attention_with_a_cache():
    keywords = {"num_heads": 2, "unidirectional": 1}
    check("Attention", [X, floats(8, 24) / 3, floats(24), None, floats(2, 2, 2, 5, 4)], outputs=2, **keywords)
    past = [floats(2, 2, 5, 4), floats(2, 2, 5, 4, seed=1)]
    check("MultiHeadAttention", [X, -X, X * 2, None, None, None, *past], outputs=3, **keywords)
    check("MultiHeadAttention", [X, *past], num_heads=2)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    caches = [floats(9, 2), floats(9, 2, seed=1)]
    check("RotaryEmbedding", [X, i64(4), *caches], interleaved=interleaved)
    partial = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 3}
    check("RotaryEmbedding", [floats(2, 3, 2, 8), i64([0, 1], [7, 3]), *caches], **partial)


@pytest.mark.parametrize(("length", "past", "ends"), [(3, 0, [3, 3]), (1, 4, [5, 3]), (2, 4, [6])])
@pytest.mark.parametrize("keywords", [{}, {"do_rotary": 1}, {"local_window_size": 2, "scale": 0.1}])
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(length, past, ends, keywords, packed):
    batch = len(ends)
    parts = [floats(batch, length, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    inputs = [np.concatenate(parts, 2), None, None] if packed else parts
    inputs += [floats(batch, 2, past, 16), floats(batch, 2, past, 16, seed=1)]
    inputs += [np.int32(ends) - 1, np.int32(max(ends))]
    inputs += [floats(9, 8), floats(9, 8, seed=1)] if "do_rotary" in keywords else []
    check("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **keywords)


def test_integer_products_with_float_results():
    weight, scale, zero = (random_bytes(8, 5) // 4).astype(np.int8), abs(floats(5)), np.int8([1, 0, -2, 3, 0])
    check("DynamicQuantizeMatMul", [X, weight, scale, zero, floats(5)])
    check("MatMulIntegerToFloat", [random_bytes(3, 8), weight, np.float32(0.1), scale, np.uint8(99), zero])
    check(
        "QGemm",
        [random_bytes(3, 8), np.float32(0.1), np.uint8(9), weight.T, scale, zero, np.int32(range(5))],
        transB=1,
    )


A = [random_bytes(2, 3, 4, 5), np.float32(0.031), np.uint8(120)]
B = [random_bytes(2, 3, 4, 5)[::-1], np.float32(0.017), np.uint8(7)]
RESULT = [np.float32(0.043), np.uint8(100)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "keywords"),
    [
        ("QLinearAdd", A + B + RESULT, {}),
        ("QLinearMul", A + B + RESULT, {}),
        ("QLinearWhere", [random_bytes(4, 5) > 99, *A, *B, *RESULT], {}),
        ("QLinearSigmoid", A + RESULT, {}),
        ("QLinearLeakyRelu", A + RESULT, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", A + RESULT, {"channels_last": 1}),
        ("QLinearAveragePool", A + RESULT, {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("QLinearSoftmax", [*A, np.float32(1 / 256), np.uint8(0)], {"opset": 13, "axis": 1}),
        ("QLinearConcat", RESULT + A + B, {"axis": 2}),
    ],
)
def test_qlinear_ops_are_within_one_step(op_type, inputs, keywords):
    """ONNX Runtime orders its float arithmetic differently, which can move a value across a tie."""
    keywords = dict(keywords)
    softmax_opset = keywords.pop("opset", None)
    model, feeds = one_node(op_type, 17, inputs, domain="com.microsoft", **keywords)
    if softmax_opset:
        model.graph.node[0].attribute.add(name="opset", type="INT", i=softmax_opset)
    ours, theirs = mir.run(mir.load(model), feeds)["y0"], run_onnxruntime(model, feeds)["y0"]
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert abs(ours.astype(int) - theirs).max() <= 1
    assert (ours != theirs).mean() < 0.03


@pytest.mark.parametrize("channels_last", [0, 1])
def test_qlinear_conv_in_either_layout(channels_last):
    x = [random_bytes(2, 4, 5, 4), *A[1:]]
    weight = [random_bytes(6, 2, 3, 2), abs(floats(6)) / 500, np.full(6, 128, np.uint8)]
    inputs = [*x, *weight, *RESULT, np.arange(6, dtype=np.int32) * 99]
    check("QLinearConv", inputs, group=2, pads=[1, 0, 0, 1], channels_last=channels_last)


def test_channels_last_max_pool():
    check("NhwcMaxPool", [random_bytes(2, 7, 6, 3)], kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)


def test_quantized_attention():
    scales, zero_points = [np.float32(0.01), abs(floats(24)) / 200], [np.uint8(120), random_bytes(24)]
    mask, past = np.int32([[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]), floats(2, 2, 2, 2, 4)
    inputs = [random_bytes(2, 3, 8), random_bytes(8, 24), floats(24), *scales, mask, *zero_points, past]
    check("QAttention", inputs, num_heads=2, unidirectional=1, outputs=2)


def test_quantized_embed_layer_normalization():
    tokens, segments = np.int32([[3, 0, 6], [1, 1, 2]]), np.int32([[0, 0, 1], [0, 1, 1]])
    weights = [random_bytes(7, 8), random_bytes(5, 8), random_bytes(2, 8), *random_bytes(2, 8)[::-1]]
    mask = np.int32([[1, 1, 0], [1, 1, 1]])
    inputs = [tokens, segments, *weights, mask, *abs(floats(5)) / 99, *random_bytes(5)]
    check("QEmbedLayerNormalization", inputs, epsilon=0.01, outputs=2)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("per_column", [(), (16,)])
def test_dynamically_quantized_lstm(direction, count, per_column):
    """An LSTM in floats on the dequantized weights is off by about 1e-2."""
    weights = [random_bytes(count, 8, 16), random_bytes(count, 4, 16)]
    states = [floats(count, 3, 4), floats(count, 3, 4, seed=1)] if per_column else [None, None]
    scales = [abs(floats(count, *per_column, seed=seed)) / 200 for seed in range(2)]
    zero_points = np.full((count, *per_column), 120, np.uint8)
    parameters = [scales[0], zero_points, scales[1], zero_points + 9]
    inputs = [floats(5, 3, 8), *weights, floats(count, 32), None, *states, None, *parameters]
    check("DynamicQuantizeLSTM", inputs, hidden_size=4, direction=direction, outputs=3)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_product(quant_type):
    inputs = [floats(2, 33), random_bytes(83), abs(floats(11))]
    check("MatMulBnb4", inputs, K=33, N=5, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_from_packed_bytes(bits, has_zero_points):
    zero_points = [random_bytes(5, -(-3 * bits // 8))] * has_zero_points
    inputs = [random_bytes(5, 6 * bits), i64([4, 0], [-2, 1]), floats(5, 3), *zero_points]
    check("GatherBlockQuantized", inputs, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "block_axis"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_from_nibbles(dtype, axis, block_axis, has_zero_points):
    blocks = (20, 2) if block_axis else (2, 20)
    zero_points = [random_bytes(*blocks).astype(dtype)] * has_zero_points
    inputs = [random_bytes(20, 20).astype(dtype), i64([17, 0], [-2, 1]), floats(*blocks), *zero_points]
    keywords = {"gather_axis": axis, "quantize_axis": block_axis, "block_size": 16}
    weights = [0, *range(2, len(inputs))]
    check_model(
        *one_node("GatherBlockQuantized", 21, inputs, constant=weights, domain="com.microsoft", **keywords)
    )


def test_a_layout_for_one_cpu_is_refused_with_the_remedy():
    with pytest.raises(mir.MirError, match="ORT_ENABLE_EXTENDED"):
        run_node("ReorderInput", 17, [floats(1, 8, 2, 2)], domain="com.microsoft.nchwc")


def test_an_option_that_we_lack_is_refused_by_name():
    with pytest.raises(mir.MirError, match="do_rotary=1 is not supported"):
        run_node(
            "Attention", 17, [X, floats(8, 24), floats(24)], domain="com.microsoft", num_heads=2, do_rotary=1
        )


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packed_weights_count_one_by_one_and_can_be_written_back(bits, tmp_path):
    inputs = [floats(2, 40), random_bytes(5, 3, 2 * bits), floats(15), random_bytes(5, -(-3 * bits // 8))]
    keywords = {"K": 40, "N": 5, "block_size": 16, "bits": bits}
    model, feeds = one_node("MatMulNBits", 17, inputs, constant=[1, 2, 3], domain="com.microsoft", **keywords)
    graph = check_model(model, feeds)
    assert cost_of(graph).parameters == 40 * 5
    assert cost_of(graph).weight_bytes < sum(array.nbytes for array in inputs[1:]) + 20
    mir.save(graph, tmp_path / "m.onnx")
    assert_close(run_onnxruntime(tmp_path / "m.onnx", feeds), run_onnxruntime(model, feeds), 1e-5)
