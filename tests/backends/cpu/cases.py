"""Families of cases. Sizes do not divide by any vector or tile, and differ from each other."""

import numpy as np

from mir.core.quantization import Quantization
from mir.integer.products import bias_quantization

from .support import Cases

SPECIAL = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    1e-6,
    3.5,
    20.0,
    -20.0,
    60.0,
    -60.0,
    9.5,
    -4.0,
]
SIZES = [
    {"N": 2, "H": 9, "W": 14, "L": 37},
    {"N": 1, "H": 3, "W": 4, "L": 1},
    {"N": 3, "H": 17, "W": 5, "L": 130},
]


def elementwise(c):
    x, y = c.data(SPECIAL), c.data(SPECIAL[::-1])
    unary = (
        "Abs Neg Sign Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Erf Floor Ceil Round IsNaN Relu Sigmoid Tanh"
    )
    for name in f"{unary} LeakyRelu Elu HardSigmoid HardSwish Silu Gelu Softplus".split():
        c.check(getattr(c, name)(x))
    for name in ["Div", "Mod", "Pow", "Atan2", "Max", "Min", "Equal", "Less", "GreaterEqual", "PRelu"]:
        c.check(getattr(c, name)(x, y))
    c.check(c.Gelu(x, approximate=True), c.Clip(x, min=-1, max=2), c.Trigonometric(x, function="sin"))
    c.check(c.Trigonometric(x, function="cos"), c.Trigonometric(x, function="atan"))
    c.check(c.Pow(x, np.float32(0.5)))
    c.check(c.Select(c.And(c.Not(c.Less(x, y)), c.input(3, 1, dtype="bool")), x, y))
    c.check(c.Cast(x, dtype="bool"), c.Sigmoid(c.input(5, dtype="float64")))
    a, b = c.data([8, -8, 7, -7, -(2**31), 5], "int32"), c.data([-3, 3, -2, 2, -1, 1], "int32")
    c.check(c.Div(a, b), c.FloorDiv(a, b), c.Mod(a, b), c.Mod(a, b, sign="dividend"), c.Abs(a), c.Mul(a, a))
    small = c.input(21, dtype="int8")
    c.check(c.Cast(c.Add(small, small), dtype="float32"), c.Cast(c.data([1.9, -1.9, 300]), dtype="uint8"))
    c.check(c.Cast(c.data([-1.9, 3e9, 1e10]), dtype="int32"))


def layout(c):
    x = c.input(2, 3, 20, 18)
    c.check(c.Transpose(x, permutation=(3, 0, 2, 1)), c.Tile(c.input(2, 3), [3, 2]))
    c.check(c.Transpose(c.input(3, 37, 19), permutation=(0, 2, 1)))
    c.check(c.Slice(x, [-2, 1], [-99, 17], [-3, 4], axes=(2, 3)), *c.Split(x, [1, 2], axis=1))
    c.check(c.Concat(c.Relu(x), x, c.input(2, 0, 20, 18), axis=1), c.Broadcast(c.input(3, 1), [2, 1, 5]))
    c.check(
        c.Pad(x, [0, 1, -2, 3], [1, 0, 2, -1], c.input()),
        c.Pad(x, [0, 0, 3, 25], [0, 0, 1, 2], mode="reflect"),
    )
    shuffled = c.PixelUnshuffle(x, factor=2, order="block_major")
    c.check(shuffled, c.PixelShuffle(shuffled, factor=2))
    indices = c.data([[2, -3], [0, 1]], "int32")
    c.check(c.Gather(x, indices, axis=1), c.Gather(x, indices, axis=3, batch_dims=1), c.Gather(x, -1, axis=2))
    c.check(c.GatherElements(c.input(2, 3), indices, axis=1), c.GatherND(x, indices, batch_dims=1))
    c.check(c.Resize(x, [33, 7], axes=(2, 3)), c.Resize(x, np.float32([0.6, 2]), axes=(2, 3), mode="linear"))
    c.check(c.Resize(x, [7, 41], axes=(2, 3), mode="cubic", exclude_outside=True))
    c.check(c.Resize(c.input(3, 2), [8, 5], axes=(0, 1), mode="cubic"))
    holes = c.data([1, np.inf, 2, 3, 4, 5, 6, np.nan, 7, 8, 9, 10, 11, -np.inf])
    c.check(*(c.Resize(holes, [42], axes=(0,), mode=mode) for mode in ("linear", "cubic")))
    c.check(
        c.ScatterND(x, c.data([[1, -3], [0, 2]], "int32"), c.input(2, 20, 18)),
        c.ScatterND(x, c.data([[1], [-1]], "int64"), c.input(2, 3, 20, 18), combine="add"),
    )
    c.check(c.ScatterElements(c.input(3, 4, dtype="int16"), indices, c.input(2, 2, dtype="int16"), axis=1))


def products(c):
    x = c.input(2, 23, 70)
    c.check(
        c.Gelu(c.FullyConnected(x, c.weights(83, 70), c.weights(83))), c.MatMul(c.input(70), c.weights(70, 5))
    )
    c.check(c.Add(c.MatMul(c.input(17, 2200), c.weights(2200, 64)), c.input(17, 64)))
    c.check(
        c.MatMul(c.input(3, 1, 5, 23), x), c.MatMul(c.input(9, 70), c.Transpose(x, permutation=(0, 2, 1)))
    )
    c.check(c.Relu(c.MatMul(c.input(13, 70), c.weights(70, 2))), c.MatMul(x, c.input(2, 70, 2)))
    c.check(
        c.Einsum(x, c.input(23, 5, 2, 3), equation="bqd,qhbk->kdbh"),
        c.Einsum(x, c.weights(70), equation="abc,c->ba"),
    )
    query, key, value = c.input(2, 4, 29, 18), c.input(2, 2, 35, 18), c.input(2, 2, 35, 19)
    c.check(c.Attention(query, key, value, c.input(2, 1, 1, 35), causal=True))
    hidden = c.rng.random((29, 35)) < np.linspace(0, 1, 29)[:, None]
    for zeros in (False, True):
        c.check(c.Attention(query, key, value, c.data(hidden, "bool"), scale=0.7, zero_masked_rows=zeros))


def convolutions(c):
    x, same = c.input(2, 34, 13, 18), {"padding_before": (1, 1), "padding_after": (1, 1)}
    c.check(c.Relu(c.Conv2D(x, c.weights(40, 34, 3, 3), c.weights(40), **same)))
    c.check(c.Conv2D(c.input(1, 11, 10, 128), c.weights(130, 128, 3, 3), data_format="NHWC", **same))
    c.check(c.Conv2D(c.input(1, 3, 19, 16), c.weights(9, 3, 5, 4), strides=(2, 3), padding="same_lower"))
    c.check(c.Conv2D(x, c.input(6, 17, 2, 3), groups=2, dilations=(3, 2), padding_after=(2, 0)))
    c.check(c.Conv2D(x, c.weights(34, 1, 3, 3), c.weights(34), groups=34, strides=(2, 2), **same))
    c.check(c.Conv1D(c.input(2, 5, 41), c.weights(10, 1, 4), groups=5, dilations=(3,), padding="same_upper"))
    c.check(c.Conv3D(c.input(2, 3, 4, 5, 6), c.weights(4, 3, 2, 3, 1), padding_before=(1, 0, 1)))
    c.check(c.Conv2D(x, c.weights(2, 34, 2, 3), **same), c.Conv2D(x, c.weights(2, 17, 3, 3), groups=2))
    c.check(c.Conv2D(c.input(1, 20, 5, 11), c.weights(20, 4, 3, 2), groups=5, **same))
    small = c.input(2, 4, 5, 3)
    c.check(c.DeConv2D(small, c.weights(4, 5, 2, 3), c.weights(5), strides=(2, 3)))
    c.check(
        c.DeConv2D(
            small, c.weights(4, 3, 3, 1), c.weights(6), groups=2, strides=(2, 2), output_padding=(1, 0)
        )
    )
    c.check(
        c.DeConv1D(c.input(1, 3, 7), c.weights(3, 2, 4), strides=(3,), dilations=(2,), padding_before=(4,))
    )


def pooling(c):
    image = c.weights(2, 19, 9, 12)
    image[0, 1, 2, 3], image[1, 0] = np.nan, -np.inf
    x, window = c.data(image), {"window_size": (3, 2), "strides": (2, 2), "padding_before": (1, 1)}
    c.check(c.MaxPool2D(x, rounding="ceil", **window), c.GlobalAvgPool(x), c.GlobalMaxPool(x))
    c.check(c.AvgPool2D(x, rounding="ceil", include_pad=True, **window), c.AvgPool2D(x, divisor=5, **window))
    c.check(
        c.AvgPool1D(
            c.input(2, 30, 3), window_size=(9,), dilations=(2,), padding="same_upper", data_format="NHWC"
        )
    )
    c.check(c.AdaptiveAvgPool(x, output_size=(3, 4)), c.AdaptiveMaxPool(x, output_size=(2, 5)))
    c.check(c.MaxPool2D(c.input(1, 4, 2, 3), window_size=(3, 3), data_format="NHWC"))  # gives nothing
    planes = c.input(2, 2, 37, 21)
    c.check(c.MaxPool2D(planes, **window), c.AvgPool2D(planes, rounding="ceil", **window))
    beyond = {"window_size": (11, 40), "strides": (3, 40), "rounding": "truncate", "padding_after": (0, 1)}
    c.check(c.MaxPool2D(x, **beyond), c.AvgPool2D(x, include_pad=True, **beyond))
    c.check(
        c.AvgPool3D(c.input(2, 3, 5, 4, 6), window_size=(2, 3, 2), strides=(2, 1, 2), padding="same_upper")
    )


def reductions(c):
    x, wide = c.input(3, 70, 5, 4), c.data([SPECIAL, np.arange(17), [-np.inf] * 16 + [1], [-np.inf] * 17])
    c.check(
        c.ReduceSum(x, axes=(0, 2)), c.ReduceMean(x, axes=(3,), keep_dims=True), c.ReduceProd(x, axes=(0,))
    )
    c.check(c.FrobeniusNorm(x, reduce_all=True), c.ReduceMax(wide, axes=(1,)), c.ReduceMin(wide, axes=(0,)))
    c.check(c.ReduceLogSumExp(wide, axes=(1,)), c.Cumulative(x, axis=1, exclusive=True, reverse=True))
    counts = c.input(3, 9, 2, dtype="int32")
    c.check(c.ReduceSum(counts, axes=(0, 2)), c.ReduceMin(c.input(2, 5, dtype="bool"), axes=(0,)))
    c.check(c.Cumulative(counts, axis=1, function="prod", exclusive=True), c.ReduceMax(counts, axes=(1,)))
    c.check(c.ArgMax(wide, axis=1, last=True), c.ArgMin(x, axis=1))
    ties = c.data(c.rng.integers(0, 2000, (9, 9000)))
    c.check(c.ArgMax(ties, axis=1), c.ArgMin(ties, axis=1, last=True))
    c.check(c.Softmax(wide), c.Softmax(x, axis=1), c.LogSoftmax(wide))
    c.check(c.LogSoftmax(c.data([0, -17, -18])), c.Log(c.Softmax(c.data([0, -85]))))
    c.check(c.LayerNorm(c.Add(x, np.float32(30)), c.weights(5, 4), c.weights(4), axis=2))
    c.check(c.RMSNorm(c.input(3, 131), c.weights(131)), c.LocalResponseNorm(x, size=4, alpha=0.5))
    c.check(c.GroupNorm(x, c.weights(70), c.weights(70), groups=7))
    c.check(c.BatchNorm(x, *c.weights(3, 70), np.abs(c.weights(70))))


def recurrent(c):
    x, hidden = c.input(4, 7, 3), 19

    def operands(gates, directions):
        shapes = [(gates * hidden, 3), (gates * hidden, hidden), (2 * gates * hidden,)]
        return x, *(c.weights(directions, *shape) / 3 for shape in shapes), c.input(directions, 7, hidden)

    c.check(*c.LSTM(*operands(4, 2), c.input(2, 7, hidden), direction="bidirectional", cell_clip=0.8))
    c.check(*c.GRU(*operands(3, 1)), *c.GRU(*operands(3, 1), linear_before_reset=True))
    c.check(*c.RNN(*operands(1, 1), direction="reverse"))


def integer_layer(c, name, x, shape, *, per_channel, zero_point=0, **attributes):
    outputs, dtype = shape[0], x.dtype
    scales = c.rng.uniform(0.002, 0.004, outputs if per_channel else 1).astype(np.float32)
    scheme = Quantization(dtype, scales, [zero_point] * len(scales), 0 if per_channel else None)
    weight = c.Constant(data=c.rng.integers(0, 256, shape).astype(dtype), quantization=scheme)
    bias = c.rng.integers(-5000, 5000, outputs).astype(np.int32)
    result = Quantization(dtype, np.float32(0.1), 120 if dtype == np.uint8 else -9)
    return getattr(c, name)(x, weight, bias, quantization=result, **attributes)


def quantized(c):
    last = {"data_format": "NHWC", "padding": "same_upper"}
    x, old = c.quantized(2, 9, 7, 5), c.quantized(1, 6, 5, 8, dtype="uint8", zero_point=131)
    y = integer_layer(c, "Conv2D", x, (21, 5, 3, 2), per_channel=True, strides=(2, 1), **last)
    y = integer_layer(
        c,
        "Conv2D",
        c.Relu(y, quantization=y.quantization),
        (21, 1, 3, 3),
        per_channel=True,
        groups=21,
        **last,
    )
    c.check(y, integer_layer(c, "Conv2D", old, (7, 8, 2, 2), per_channel=False, zero_point=125, **last))
    for channels, width in ((1, 4), (3, 3), (2, 1)):  # runs that are no whole fours
        thin = c.quantized(1, 7, 6, channels)
        c.check(
            integer_layer(
                c, "Conv2D", thin, (9, channels, 2, width), per_channel=True, strides=(1, 3), **last
            )
        )
    spreading = c.Constant(
        data=c.rng.integers(-127, 128, (5, 3, 3, 4), np.int8), quantization=Quantization("int8", 0.003, 0)
    )
    c.check(c.DeConv2D(x, spreading, strides=(2, 3), quantization=Quantization("int8", 0.1, 4), **last))
    c.check(integer_layer(c, "FullyConnected", x, (18, 5), per_channel=True))
    logit = integer_layer(c, "FullyConnected", c.quantized(1, 40), (1, 40), per_channel=False)
    c.check(c.Sigmoid(logit, quantization=Quantization("int8", 1 / 256, -128)))
    other, result = c.quantized(7, 1, scale=0.11, zero_point=-20), Quantization("int8", 0.09, 5)
    c.check(
        c.Sub(x, other, quantization=result),
        c.Mul(x, other, quantization=result),
        c.Tanh(x, quantization=result),
        c.PRelu(x, other, quantization=result),
    )
    c.check(
        c.Requantize(old, quantization=Quantization("int8", 0.03, 0)),
        c.ReduceMean(x, axes=(1, 2), quantization=result),
    )
    c.check(
        c.AvgPool2D(x, window_size=(2, 3), quantization=x.quantization, **last),
        c.MaxPool2D(old, window_size=(2, 2), **last),
    )
    c.check(
        c.Softmax(x, quantization=Quantization("int8", 1 / 256, -128)), c.Pad(x, [0, 1, 0, 0], [0, 0, 2, 0])
    )
    c.check(c.Sqrt(c.Relu(x, quantization=x.quantization), quantization=result))
    halves = c.data(np.arange(-300, 300) / 4)
    for rounding in ("half_even", "half_away"):
        c.check(c.Quantize(halves, np.float32(0.5), np.int8(3), rounding=rounding))
    c.check(c.Dequantize(c.input(3, 4, dtype="uint8"), c.weights(3), np.uint8([1, 2, 200]), axis=0))
    stored, scale, zero_point = c.DynamicQuantize(c.input(11, 38))
    weights = c.rng.integers(0, 256, (38, 19)).astype(np.uint8)
    c.check(scale, c.IntegerMatMul(stored, weights, zero_point, weights[0]))


def qdq(c):
    """ONNX's ways to write a quantized layer, and TFLite's layers that quantize only the weights."""
    x, zero = c.input(2, 6, 7, 9, dtype="uint8"), c.data(131, "uint8")
    real = c.Dequantize(x, np.float32(0.02), np.uint8(120))
    same = {"padding_before": (1, 0), "padding_after": (1, 2)}

    def centred(stored, zero_point):
        return c.Sub(c.Cast(stored, dtype="int32"), c.Cast(zero_point, dtype="int32"))

    def stored(*shape):
        return c.rng.integers(-128, 128, shape, np.int8)

    def dequantized(*shape, axis):
        return c.Dequantize(stored(*shape), c.weights(shape[axis]), stored(shape[axis]), axis=axis)

    for shape, groups in (((5, 6, 3, 2), 1), ((6, 1, 3, 3), 6)):
        weight = centred(stored(*shape), stored(shape[0], 1, 1, 1))
        c.check(c.Conv2D(centred(x, zero), weight, stored(shape[0]).astype(np.int32), groups=groups, **same))
        c.check(c.Conv2D(real, dequantized(*shape, axis=0), c.weights(shape[0]), groups=groups, **same))
    c.check(c.MatMul(real, dequantized(9, 19, axis=1)), c.MatMul(real, dequantized(9, 4, axis=0)))
    c.check(c.FullyConnected(real, dequantized(5, 9, axis=0), c.weights(5)))

    def hybrid(*shape, per_channel):
        scales = c.rng.uniform(0.002, 0.004, shape[0] if per_channel else 1).astype(np.float32)
        scheme = Quantization("int8", scales, [0] * len(scales), 0 if per_channel else None)
        return c.Constant(data=stored(*shape), quantization=scheme), c.weights(shape[0])

    image = c.input(2, 6, 3, 5)
    for uneven in (False, True):
        c.check(c.HybridFullyConnected(image, *hybrid(7, 5, per_channel=False), asymmetric=uneven))
        c.check(c.Conv2D(image, *hybrid(3, 6, 2, 2, per_channel=uneven), **same))
    step = np.float32(0.1), np.int8(3)
    c.check(c.Dequantize(c.Quantize(c.data(SPECIAL), *step), *step))


def onnx_arithmetic(c):
    """Scales that are powers of two, or equal, put many results on ties."""
    x, other = c.quantized(2, 6, 9, 7, scale=0.07), c.quantized(9, 1, scale=0.035, zero_point=-20)
    same = {"quantization": x.quantization, "arithmetic": "onnx"}
    window = {"window_size": (3, 2), "strides": (2, 1), "padding_before": (1, 1)}
    c.check(
        c.Add(x, other, **same), c.Mul(x, other, **same), c.Concat(x, c.quantized(2, 1, 9, 7), axis=1, **same)
    )
    c.check(c.AvgPool2D(x, **window, **same), c.AvgPool2D(x, include_pad=True, **window, **same))
    c.check(c.GlobalAvgPool(x, **same), c.ReduceMean(x, axes=(1,), **same), c.MaxPool2D(x, **window, **same))
    c.check(c.Sigmoid(x, **same), c.Clip(x, min=-1, max=6, **same), c.HardSwish(x, arithmetic="onnx"))
    c.check(c.Requantize(other, quantization=x.quantization, arithmetic="pytorch"))
    c.check(c.Gather(x, c.data([3, -1], "int64"), axis=2, arithmetic="onnx"))

    def weights(*shape, zero_point=0):
        scales = c.rng.uniform(0.001, 0.003, shape[0]).astype(np.float32)
        scheme = Quantization("int8", scales, zero_point, 0)
        return c.Constant(data=c.rng.integers(-128, 128, shape, np.int8), quantization=scheme)

    def bias(weight, *numbers):
        scheme = bias_quantization(x.quantization, weight.quantization, np.int32)
        return c.Constant(data=np.resize(np.int32(numbers), weight.shape[0]), quantization=scheme)

    for shape, groups, zero_point in (((5, 6, 3, 2), 1, 4), ((6, 1, 3, 3), 6, 0), ((4, 3, 2, 2), 2, -3)):
        weight = weights(*shape, zero_point=zero_point)
        c.check(c.Conv2D(x, weight, bias(weight, 900, -4000), groups=groups, padding="same_upper", **same))
    weight = weights(19, 7)
    c.check(
        c.FullyConnected(x, weight, c.weights(19), **same), c.FullyConnected(x, weight, arithmetic="onnx")
    )
    c.check(c.FullyConnected(x, weight, bias(weight, 2**31 - 1, -(2**31), 7), **same))
    rows, columns = c.quantized(2, 3, 600, scale=0.004), c.quantized(2, 600, 5, dtype="uint8", zero_point=99)
    c.check(c.MatMul(rows, columns, **same))


def symbolic(c):
    x = c.input("N", 16, "H", "W")
    y = c.Relu(c.Conv2D(x, c.weights(32, 16, 3, 3), padding_before=(1, 1), padding_after=(1, 1)))
    y = c.Conv2D(y, c.weights(32, 1, 3, 3), groups=32, strides=(2, 2), padding="same_upper")
    y = c.Conv2D(c.Mul(y, c.GlobalAvgPool(y)), c.weights(7, 32, 2, 2), padding="same_upper")
    c.check(c.Resize(y, np.float32([2, 2]), axes=(2, 3), mode="linear"))
    tokens = c.LayerNorm(c.FullyConnected(c.input("N", "L", 12), c.weights(20, 12)), c.weights(20))
    heads = c.Transpose(c.Reshape(tokens, [0, 0, 2, 10], zero_copies=True), permutation=(0, 2, 1, 3))
    c.check(c.Attention(heads, heads, heads, causal=True), c.Softmax(tokens, axis=1))
    sequence = c.Transpose(tokens, permutation=(1, 0, 2))
    first = c.ReduceMean(sequence, axes=(0,), keep_dims=True)
    c.check(*c.RNN(sequence, c.weights(1, 20, 20) / 5, c.weights(1, 20, 20) / 5, c.weights(1, 40), first))
    c.check(c.MaxPool2D(x, window_size=(4, 5), strides=(2, 3), rounding="truncate"))
    c.check(c.Range(3, c.Gather(c.Shape(tokens), 1), 2))
    c.check(c.Slice(tokens, [-5], [2**62], [2], axes=(1,)), c.Cast(c.Shape(tokens), dtype="float32"))


FAMILIES = {
    family.__name__: family
    for family in (
        elementwise,
        layout,
        products,
        convolutions,
        pooling,
        reductions,
        recurrent,
        quantized,
        qdq,
        onnx_arithmetic,
        symbolic,
    )
}


def build(*names):
    """The graph of these families, and a list of feeds for it."""
    cases = Cases()
    for name in names:
        FAMILIES[name](cases)
    return cases.graph, [cases.feeds(**sizes) for sizes in (SIZES if "symbolic" in names else SIZES[:1])]
