"""Each op in each form that it has had since opset 7, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import mir
from mir.backends.onnx.reader import supported_ops

from .models import check_model, check_node, f32, floats, i64, one_node, run_node

X = floats(2, 3, 5, 7)
CUBE = floats(3, 4, 5)
MATRIX = floats(4, 5)
BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 6), np.uint8)
FILTERS = np.random.default_rng(1).integers(-60, 60, (6, 2, 3, 2), np.int8)
BOXES = f32([0.5, 1, 5.2, 3.9], [1, 0, 2, 4])
CHANNELS = [floats(3, seed=1), floats(3, seed=2), floats(3, seed=3), f32(0.5, 1, 2)]
CELLS = [floats(4, 5, seed=1), floats(4, 5, seed=2), floats(4, 5, seed=3), abs(floats(4, 5, seed=4))]
SCALE, ZERO = np.float32(0.05), np.uint8(120)
CASES = []


def case(op_type, opsets, *inputs, **keywords):
    for opset in opsets:
        CASES.append(pytest.param(op_type, opset, inputs, keywords, id=f"{op_type}-{opset}-{len(CASES)}"))


for name in ("Softmax", "LogSoftmax", "Hardmax"):
    case(name, (7, 11, 13), CUBE)
    case(name, (7, 11, 13), CUBE, axis=0)
    case(name, (11, 13), X, axis=-2)
for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"):
    case(f"Reduce{name}", (7, 11), abs(CUBE), axes=[0, 2])
    case(f"Reduce{name}", (7, 13, 18), abs(CUBE), keepdims=0)
    case(f"Reduce{name}", (18,), abs(CUBE), i64(-1), keepdims=0)
for name in ("Sum", "Mean", "Max", "Min"):
    case(name, (7,), MATRIX, -MATRIX, MATRIX * 2)
    case(name, (8, 13), CUBE, MATRIX, floats(5))
for name in ("Selu", "Elu", "LeakyRelu", "HardSigmoid", "Softsign", "Softplus", "Abs", "Tanh"):
    case(name, (7, 22), CUBE)
for name, first in (("ThresholdedRelu", 10), ("Celu", 12), ("HardSwish", 14), ("Mish", 18), ("Shrink", 9)):
    case(name, (first, 22), CUBE * 3)
case("Shrink", (9,), np.arange(-5, 6, dtype=np.int32), lambd=1.5, bias=1.5)
case("ReduceSum", (13,), CUBE, i64(1))
case("ReduceMean", (13, 17), CUBE, axes=[-1])
case("ArgMax", (7, 11, 13), CUBE.round())
case("ArgMin", (12,), CUBE.round(), axis=-1, select_last_index=1, keepdims=0)
case("Clip", (7, 10), CUBE, min=-0.5)
case("Clip", (7,), f32(-np.inf, 0, np.inf))
case("Clip", (11, 12, 13), CUBE, None, np.float32(0.25))
case("Clip", (13,), CUBE, np.float32(1), np.float32(0))
case("Clip", (12,), i64(-(2**62), 2**62), np.int64(1 - 2**62), np.int64(2**62 - 1))
case("PRelu", (7, 9, 16), X, floats(3, 1, 1))
case("Pow", (7, 12, 15), abs(CUBE), floats(5))
case("Pow", (12, 15), CUBE, i64(3))
case("Dropout", (7, 10), CUBE, ratio=0.3)
case("Dropout", (12, 13), CUBE, np.float32(0.3), np.False_, outputs=2)
case("Cast", (7, 9, 13, 19), CUBE * 9, to=onnx.TensorProto.INT8)
case("IsInf", (10, 20), f32(1, np.inf, -np.inf, np.nan), detect_positive=0)
case("IsInf", (10,), f32(1, np.inf, -np.inf, np.nan), detect_positive=0, detect_negative=0)
for axis in range(5):
    case("Flatten", (7, 13), X, axis=axis)
case("Flatten", (11,), X, axis=-1)
case("Reshape", (7, 14), X, i64(0, -1, 5))
case("Squeeze", (7, 11, 13), floats(1, 3, 1, 2))
case("Squeeze", (7, 11), floats(1, 3, 1, 2), axes=[2])
case("Squeeze", (13,), floats(1, 3, 1, 2), i64(-2))
case("Unsqueeze", (7, 11), MATRIX, axes=[3, 0])
case("Unsqueeze", (13,), MATRIX, i64(-1, 1))
case("Shape", (7, 15), X)
case("Shape", (15,), X, start=-3, end=9)
case("Split", (7, 11), CUBE, outputs=2, axis=2, split=[1, 4])
case("Split", (7, 11, 13), CUBE, outputs=2, axis=1)
case("Split", (13, 18), CUBE, i64(0, 3), outputs=2)
case("Split", (18,), X, outputs=3, axis=-1, num_outputs=3)
case("Slice", (7, 9), CUBE, starts=[1, -3], ends=[99, -1])
case("Slice", (7,), CUBE, starts=[1], ends=[3], axes=[2])
case("Slice", (10, 11, 13), CUBE, i64(-1, 0), i64(-99, 3), i64(2, 0), i64(-2, 2))
case("Slice", (13,), CUBE, i64(-99), i64(-999), i64(1), i64(-1))
case("Slice", (13,), CUBE, np.int32([1]), np.int32([3]), None, np.int32([1]))
for mode in ("constant", "reflect", "edge"):
    case("Pad", (7, 10), CUBE, pads=[0, 1, 2, 1, 0, 3], mode=mode, value=1.5)
    case("Pad", (11, 13), CUBE, i64(0, 1, 2, 1, 0, 3), np.float32(2), mode=mode)
    case("Pad", (18,), CUBE, i64(2, 0, 1, 1), None, i64(-1, 0), mode=mode)
case("Pad", (11,), CUBE, i64(0, -1, 2, -1, 0, -3))
case("Pad", (19,), CUBE, i64(0, 1, 2, 1, 0, 3), mode="wrap")
case("TopK", (7, 9), CUBE, k=2, outputs=2)
case("TopK", (10, 11), CUBE, i64(3), axis=1, outputs=2)
case("TopK", (11,), CUBE, i64(3), largest=0, outputs=2)
case("OneHot", (11,), i64([0, -1], [7, 2]), i64(4), f32(-1, 3), axis=1)
case("OneHot", (9,), i64(0, 9, 2), i64(4), f32(-1, 3))
case("Compress", (9, 11), MATRIX, np.array([True, False, True]), axis=1)
case("Scatter", (9, 10), MATRIX, i64([1, 0, 3, 3, 2]), floats(1, 5))
case("ScatterElements", (16, 18), MATRIX, i64([1, 1], [0, -1]), floats(2, 2), axis=1, reduction="add")
case("GatherND", (11, 12), CUBE, i64([0, 1], [2, -1]))
case("GatherND", (12,), CUBE, i64([0], [3], [1]), batch_dims=1)
case("NonZero", (9, 13), CUBE.round())
case("Trilu", (14,), CUBE, np.int64(-1), upper=0)
case("EyeLike", (9,), MATRIX, k=1, dtype=onnx.TensorProto.INT64)
case("ReverseSequence", (10,), CUBE, i64(3, 1, 2, 0))
case("CumSum", (11, 14), CUBE, np.int32(-2), exclusive=1, reverse=1)
case("DepthToSpace", (7, 11), floats(2, 8, 3, 5), blocksize=2)
case("DepthToSpace", (11, 13), floats(2, 8, 3, 5), blocksize=2, mode="CRD")
case("SpaceToDepth", (7, 13), floats(2, 3, 4, 6), blocksize=2)
case("Gemm", (7, 9, 11, 13), MATRIX, floats(5, 3), floats(3))
case("Gemm", (7,), MATRIX, floats(3, 4), floats(5, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
case("Gemm", (11,), MATRIX, floats(3, 5), transB=1)
case("BatchNormalization", (7, 9, 14, 15), X, *CHANNELS, epsilon=0.01)
case("BatchNormalization", (9,), floats(4, 3), *CHANNELS)
case("BatchNormalization", (7,), CUBE, *CELLS, spatial=0)
case("InstanceNormalization", (7, 22), X, *CHANNELS[:2])
case("GroupNormalization", (21,), floats(2, 6, 5), floats(6), floats(6, seed=1), num_groups=3)
case("LayerNormalization", (14, 17), CUBE, MATRIX, None, axis=1, outputs=3)
case("SimplifiedLayerNormalization", (14,), CUBE, floats(5), epsilon=0.1)
case("MeanVarianceNormalization", (9, 13), X)
case("MeanVarianceNormalization", (9, 18), CUBE, axes=[1])
case("LpNormalization", (7,), MATRIX * f32(1, 0, 1, 1, 1), axis=0, p=1)
case("LRN", (7, 13), X, size=3, alpha=0.5)
for padding in ({"pads": [1, 0, 0, 1]}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}):
    window = {"kernel_shape": [2, 3], "strides": [2, 2], **padding}
    case("AveragePool", (7, 10, 11, 19), X, count_include_pad=1, **window)
    case("MaxPool", (7,), X, **window)
    case("MaxPool", (8, 10, 12), X, outputs=2, storage_order=1, **window)
    case("MaxPool", (10, 22), X, ceil_mode=1, **window)
    case("LpPool", (7, 11, 18), X, p=3, **window)
    case("Conv", (7, 11, 22), X, floats(6, 1, 2, 3), floats(6), group=3, **window)
    case("ConvTranspose", (7, 11), X, floats(3, 2, 2, 3), floats(2), **window)
for shape in ([10, 14], [11, 15], [12, 16]):
    case("ConvTranspose", (7, 11), X, floats(3, 2, 3, 3), floats(2), strides=[2, 2], output_shape=shape)
case("GlobalLpPool", (7,), X, p=3)
case("MaxUnpool", (9, 11), floats(1, 1, 2, 2), i64([[[0, 3], [9, 14]]]), kernel_shape=[2, 2], strides=[2, 2])
case("MaxRoiPool", (7,), X, f32([1, 1, 0, 9, 7], [0, 3, 5, 30, 6]), pooled_shape=[2, 3], spatial_scale=0.5)
for mode in ("nearest", "linear"):
    case("Upsample", (7,), X, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    case("Upsample", (9,), X, f32(1, 1, 2.5, 3), mode=mode)
    case("Resize", (10,), X, f32(1, 1, 0.7, 1.6), mode=mode)
    case("Resize", (11,), X, f32(), f32(), i64(2, 3, 8, 4), mode=mode)
    case("Resize", (11, 13), X, f32(), f32(1, 1, 1.7, 0.6), mode=mode)
    case("Resize", (18, 19), X, None, None, i64(9, 3), axes=[3, 2], mode=mode)
case(
    "Resize",
    (11,),
    X,
    f32(),
    f32(1, 1, 2, 1.5),
    coordinate_transformation_mode="tf_half_pixel_for_nn",
    nearest_mode="floor",
)
case("GridSample", (16,), X, floats(2, 4, 3, 2), mode="bicubic")
case("GridSample", (16, 20), X, floats(2, 4, 3, 2), padding_mode="reflection")
case("RoiAlign", (10, 16), X, BOXES, i64(1, 0), output_height=2, output_width=3)
case("NonMaxSuppression", (10, 11), BOXES[None], f32([[0.5, 0.9]]), i64(5), f32(0.1))
case("DFT", (17, 20), floats(2, 4, 6, 1))
case("DFT", (17,), floats(2, 4, 6, 2), np.int64(5), axis=2, inverse=1)
case("STFT", (17,), floats(2, 30, 1), np.int64(4), floats(8))
case("Col2Im", (18,), floats(2, 12, 9), i64(5, 4), i64(2, 3), strides=[2, 1], pads=[1, 0, 0, 1])
case("QuantizeLinear", (10, 13, 19, 21), CUBE, SCALE, ZERO)
case("QuantizeLinear", (13,), X, f32(0.1, 0.01, 0.3), np.int8([1, -5, 0]))
case("DequantizeLinear", (10, 13, 21), BYTES, SCALE)
case("DequantizeLinear", (13,), BYTES, f32(0.1, 0.3), axis=0)
case("MatMulInteger", (10,), BYTES, BYTES[0, 0].T, ZERO, np.uint8([1, 2, 3, 4, 5]))
case("ConvInteger", (10,), BYTES, FILTERS.view(np.uint8), ZERO, np.uint8(3), group=2, pads=[1, 1, 0, 1])
case("QLinearMatMul", (10, 21), BYTES, SCALE, ZERO, BYTES[0, 0].T, SCALE, ZERO, np.float32(0.7), ZERO)
case(
    "QLinearConv",
    (10,),
    *(BYTES, SCALE, ZERO, FILTERS, abs(floats(6)) / 50, np.zeros(6, np.int8), np.float32(0.1), ZERO),
    np.arange(6, dtype=np.int32) * 99,
    group=2,
    pads=[1, 0, 1, 1],
)
for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    weights = [floats(2, gates * 2, 5), floats(2, gates * 2, 2), floats(2, gates * 4)]
    keywords = {"hidden_size": 2, "direction": "bidirectional", "outputs": 2}
    case(name, (7, 14), CUBE, *weights[:2], **keywords)
    case(name, (7,), CUBE, *weights, np.int32([3, 1, 2, 3]), floats(2, 4, 2), clip=0.7, **keywords)
case("LSTM", (7,), CUBE, *weights, None, None, floats(2, 4, 2), floats(2, 6), input_forget=1, **keywords)
case(
    "LSTM",
    (14,),
    CUBE,
    *weights,
    activations=["Sigmoid", "LeakyRelu", "HardSigmoid", "Sigmoid", "Softsign", "ScaledTanh"],
    activation_alpha=[0.3, 0.1, 0.8],
    activation_beta=[0.4, 0.6],
    **keywords,
)
case("Attention", (23,), X, floats(2, 1, 4, 7), floats(2, 1, 4, 6), floats(5, 4), is_causal=1)
case("RotaryEmbedding", (23,), floats(2, 3, 5, 8), floats(9, 4), floats(9, 4, seed=1), i64([1] * 5, range(5)))
case(
    "TfIdfVectorizer",
    (9,),
    i64([1, 2, 3, 2, 3, 1], [3, 3, 1, 1, 2, 2]),
    mode="TFIDF",
    min_gram_length=1,
    max_gram_length=2,
    max_skip_count=2,
    pool_int64s=[2, 3, 1, 2, 3, 1],
    ngram_counts=[0, 2],
    ngram_indexes=[3, 0, 1, 2],
    weights=[0.5, 2.0, 3.0, 7.0],
)


@pytest.mark.parametrize(("op_type", "opset", "inputs", "keywords"), CASES)
def test_op_agrees_with_onnxruntime(op_type, opset, inputs, keywords):
    check_node(op_type, opset, inputs, **keywords)


def test_group_normalization_18_has_one_scale_for_each_group():
    x, scale, bias = floats(2, 6, 5), f32(1, 2, 3), f32(4, 5, 6)
    groups = x.reshape(2, 3, 10)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (standard * scale[:, None] + bias[:, None]).reshape(x.shape)
    actual = run_node("GroupNormalization", 18, [x, scale, bias], num_groups=3)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "block_bytes"),
    [("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24), ("q8_0", 34), ("iq4_nl", 18), ("mxfp4", 17)],
)
def test_packed_formats_agree_with_onnx(name, block_bytes):
    data = np.random.default_rng(0).integers(0, 256, 6 * block_bytes, np.uint8)
    model, feeds = one_node("DequantizePacked", 29, [data], format=f"gguf:{name}", shape=[3, 64])
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(mir.run(mir.load(model), feeds)["y0"], expected, strict=True)


def test_deformable_convolution_agrees_with_onnxruntime():
    inputs = [floats(2, 4, 5, 6), floats(6, 2, 2, 3), floats(2, 24, 3, 3), floats(6), floats(2, 12, 3, 3)]
    geometry = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    check_node("DeformConv", 19, inputs, group=2, offset_group=2, **geometry)


def test_one_hot_9_has_no_negative_indices():
    """Its spec: an index outside [0, depth) gives a row of the off value."""
    assert run_node("OneHot", 9, [i64(-1, 1), i64(2), i64(0, 1)]).tolist() == [[0, 0], [0, 1]]


def test_an_op_from_before_opset_7_runs_only_if_it_has_not_changed_since():
    assert run_node("Relu", 6, [f32(-1, 2)]).tolist() == [0, 2]
    with pytest.raises(mir.MirError, match="differs in opset 6; convert the model to opset 7"):
        run_node("PRelu", 6, [floats(1, 3, 3), floats(3)])


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(mir.MirError, match="it uses opset 999"):
        mir.load(one_node("Relu", 999, [MATRIX])[0])


def test_every_op_of_the_standard_is_supported_or_known_not_to_be():
    standard = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.since_version <= 29 and not schema.domain
    }
    text = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
    assert standard - set(supported_ops()) <= text | {"ImageDecoder"}


@pytest.mark.parametrize(
    ("length", "pad", "symbolic", "rounding"),
    [(8, 0, False, "floor"), (2, 0, False, "truncate"), (2, 0, True, "truncate"), (1, 1, True, "floor")],
)
def test_a_pool_truncates_only_where_its_input_can_be_shorter_than_the_window(
    length, pad, symbolic, rounding
):
    window = {"kernel_shape": [3], "strides": [2], "pads": [pad, pad]}
    graph = check_model(*one_node("MaxPool", 12, [floats(1, 2, length)], symbolic=symbolic, **window))
    assert graph.outputs[0].producer.rounding == rounding


def test_celu_with_a_negative_alpha():
    check_node("Celu", 12, [floats(9)], alpha=-0.5)


@pytest.mark.parametrize(("op_type", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_a_sequence_of_no_steps_ends_in_zeros(op_type, gates, states):
    weights = [floats(1, 2 * gates, 3), floats(1, 2 * gates, 2), None]
    inputs = [floats(4, 2, 3), *weights, np.int32([0, 3]), *[floats(1, 2, 2)] * states]
    check_node(op_type, 14, inputs, hidden_size=2, outputs=1 + states)


@pytest.mark.parametrize("opset", [11, 19])
def test_an_average_that_counts_padding_over_a_short_input(opset):
    keywords = {"kernel_shape": [2, 3], "strides": [4, 1], "count_include_pad": 1}
    check_node("AveragePool", opset, [floats(1, 2, 1, 4)], **keywords)


def test_a_frame_of_an_stft_must_fit():
    model, _ = one_node("STFT", 17, [floats(2, 9, 1), np.int64(2), floats(6)], constant=[1, 2])
    graph = mir.load(model, shapes={"x0": (2, "L", 1)})
    assert [each.text for each in graph.constraint_set.summaries()] == ["L >= 6"]
    assert [graph.outputs[0].shape[1].evaluate({"L": length}) for length in (6, 7, 8)] == [1, 1, 2]
    assert "max" not in str(graph.outputs[0].shape)
