"""Operators that compute, in floats and in each quantized dtype that LiteRT has a kernel for."""

import numpy as np

from .cases import case
from .models import BOOL, FLOAT, INT32, INT64, NONE, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Spec

BYTES = ["int8", "uint8"]
SIGNED = ["float32", "int8", "int16"]
ALL = ["float32", "int8", "uint8", "int16"]


def spread(g, dtype, reach):
    """An uneven range of about that reach."""
    return Spec.covering(dtype, -reach * g.random.uniform(0.4, 1), reach * g.random.uniform(0.4, 1))


def every_value(g, spec, lowest=None):
    if spec.scale is None:
        return g.input(spec, (99,), np.linspace(-5 if lowest is None else 0.1, 5, 99))
    limits = np.iinfo(spec.dtype)
    values = np.arange(limits.min if lowest is None else lowest, limits.max + 1)
    return g.input(spec, values.shape, values)


def _pairs(dtypes_by_op):
    return [(op, dtype) for op, dtypes in dtypes_by_op.items() for dtype in dtypes]


_UNARY = {
    **dict.fromkeys(["RELU", "RELU6"], ALL),
    **dict.fromkeys(["RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"], ("float32", *BYTES)),
    **dict.fromkeys(["ABS", "EXP"], SIGNED),
    "ELU": ["float32", "int8"],
    **dict.fromkeys(["CEIL", "FLOOR", "ROUND", "NEG", "SIGN", "SIN", "COS", "SQUARE"], ("float32",)),
}


@case(kind=_pairs(_UNARY))
def unary(g, kind):
    op, dtype = kind
    return [g.op(op, [every_value(g, spread(g, dtype, reach))], spread(g, dtype, reach)) for reach in (2, 9)]


@case(op=["LOG", "SQRT", "RSQRT"], dtype=SIGNED)
def unary_of_positive(g, op, dtype):
    source = Spec.covering(dtype, 0, g.random.uniform(2, 30))
    return g.op(op, [every_value(g, source, source.zero_point)], spread(g, dtype, 5))


@case(op=["LOGISTIC", "TANH"], dtype=ALL)
def squashing(g, op, dtype):
    result = Spec(dtype, 2**-15) if dtype == "int16" else FLOAT
    if dtype in BYTES:
        lowest = np.iinfo(dtype).min
        result = Spec(dtype, 1 / 256, lowest) if op == "LOGISTIC" else Spec(dtype, 1 / 128, lowest + 128)
    sources = [spread(g, dtype, reach) for reach in (1, 6, 20)]
    sources += [Spec(dtype, 2.0**-power) for power in (10, 11, 12, 13) if dtype == "int16"]
    return [g.op(op, [every_value(g, source)], result) for source in sources]


@case(dtype=ALL, approximate=[False, True])
def gelu(g, dtype, approximate):
    x = every_value(g, spread(g, dtype, 5))
    return g.op("GELU", [x], spread(g, dtype, 4), "Gelu", approximate=approximate)


@case(dtype=ALL, alpha=[0.2, -1.5])
def leaky_relu(g, dtype, alpha):
    return g.op(
        "LEAKY_RELU", [every_value(g, spread(g, dtype, 5))], spread(g, dtype, 4), "LeakyRelu", alpha=alpha
    )


@case(dtype=ALL)
def prelu(g, dtype):
    slopes = g.weights(spread(g, "int8" if dtype == "int16" else dtype, 1), (1, 1, 7))
    return g.op("PRELU", [g.input(spread(g, dtype, 4), (2, 9, 5, 7)), slopes], spread(g, dtype, 3))


@case(op=["Add", "Sub", "Mul"], dtype=ALL, activation=[NONE, RELU, RELU6, RELU_N1_TO_1])
def binary(g, op, dtype, activation):
    shape = (2, 9, 5, 31)
    a, b = (
        g.input(spread(g, dtype, 4), shape),
        g.input(spread(g, dtype, 3), (9, 1, 31) if activation else shape),
    )
    return g.op(op.upper(), [a, b], spread(g, dtype, 8), op, fusedActivationFunction=activation)


@case(op=["Add", "Sub"], flag=[False, True])
def powers_of_two(g, op, flag):
    a, b = g.input(Spec("int16", 2**-12), (999,)), g.input(Spec("int16", 2**-14), (999,))
    return [
        g.op(op.upper(), pair, Spec("int16", 2**-12), op, potScaleInt16=flag) for pair in ([a, b], [b, a])
    ]


@case(dtype=ALL)
def div(g, dtype):
    """No operand is near zero: for a quotient under half a step, LiteRT shifts by more than 31 places."""

    def operand(spec):
        data = g.sample(spec, (40, 50))
        is_small = np.abs((data.astype(float) - spec.zero_point) * (spec.scale or 1)) < 0.3
        return g.input(spec, data.shape, np.where(is_small, data.max(), data))

    return g.op(
        "DIV", [operand(spread(g, dtype, 4)), operand(spread(g, dtype, 3))], spread(g, dtype, 8), "Div"
    )


@case(dtype=["float32", "int8"])
def squared_difference(g, dtype):
    a, b = g.input(spread(g, dtype, 4), (30, 70)), g.input(spread(g, dtype, 3), (30, 1))
    return g.op("SQUARED_DIFFERENCE", [a, b], Spec.covering(dtype, 0, 30))


@case(op=["MAXIMUM", "MINIMUM"], dtype=ALL)
def extreme(g, op, dtype):
    return g.op(op, [g.input(spread(g, dtype, 4), shape) for shape in ((3, 7), (7,))], spread(g, dtype, 4))


@case(op=["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"], dtype=ALL)
def comparison(g, op, dtype):
    return g.op(op, [g.input(spread(g, dtype, 0.3), shape) for shape in ((60, 1), (70,))], BOOL)


@case(op=["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"])
def integer_binary(g, op):
    return g.op(op, [g.input(INT32, (9, 4)), g.input(INT32, (4,), [-7, -2, 3, 5])], INT32)


@case(op=["FLOOR_DIV", "FLOOR_MOD", "ATAN2", "ADD_N"])
def float_binary(g, op):
    return g.op(op, [g.input(FLOAT, (3, 7)), g.input(FLOAT, (3, 7))])


@case()
def other_elementwise(g):
    p, q, x, n = g.input(BOOL, (3, 4)), g.input(BOOL, (4,)), g.input(FLOAT, (3, 4)), g.input(INT32, (3, 4))
    return [
        *(g.op(f"LOGICAL_{op}", [p, q], BOOL) for op in ("AND", "OR")),
        g.op("LOGICAL_NOT", [p], BOOL),
        g.op("POW", [g.op("ABS", [x]), x]),
        g.op("RIGHT_SHIFT", [n, g.constant([0, 1, 2, 5])], INT32),
        g.op("BITCAST", [x], INT32),
        *(g.op("CAST", [x], spec) for spec in (INT32, INT64, BOOL)),
        g.op("CAST", [g.input(spread(g, "uint8", 1), (9,))], FLOAT),
        g.op("FAKE_QUANT", [x], FLOAT, "FakeQuant", min=-0.9, max=1.3, numBits=4),
    ]


@case(dtype=ALL[1:])
def quantize(g, dtype):
    ties = g.input(FLOAT, (41,), np.arange(-20, 21) / 4)
    values = g.op("QUANTIZE", [g.input(FLOAT, (999,))], spread(g, dtype, 2))
    targets = ["int8", "int16"] if dtype == "int16" else ALL[1:]
    return [
        g.op("QUANTIZE", [ties], Spec(dtype, 0.5, 0 if dtype == "int16" else 11)),
        g.op("DEQUANTIZE", [values]),
        *(g.op("QUANTIZE", [values], spread(g, target, 2)) for target in targets),
    ]


@case(kind=[*zip(ALL, ALL), ("int8", "int16"), ("uint8", "int16")], beta=[1.0, 0.7])
def softmax(g, kind, beta):
    source, target = kind
    result = FLOAT if target == "float32" else Spec(target, 2**-15)
    if source in BYTES:
        result = Spec(target, 2.0 ** -np.iinfo(target).bits, np.iinfo(target).min)
    inputs = [g.input(spread(g, source, reach), (3, 40, 11)) for reach in (1, 5, 40)]
    return [g.op("SOFTMAX", [x], result, "Softmax", beta=beta) for x in inputs]


@case(dtype=["float32", *BYTES])
def log_softmax(g, dtype):
    result = FLOAT if dtype == "float32" else Spec(dtype, 1 / 16, np.iinfo(dtype).max)
    return [
        g.op("LOG_SOFTMAX", [g.input(spread(g, dtype, reach), (200, 11))], result) for reach in (1, 5, 40)
    ]


@case(dtype=["float32", *BYTES])
def l2_normalization(g, dtype):
    result = FLOAT if dtype == "float32" else Spec(dtype, 1 / 128, np.iinfo(dtype).min + 128)
    return g.op("L2_NORMALIZATION", [g.input(spread(g, dtype, 3), (2, 99, 7))], result, "L2Norm")


@case()
def local_response_normalization(g):
    """The window spans all channels, as LiteRT's reference kernel alone stops one short of the radius."""
    options = {"radius": 7, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
    x = g.input(FLOAT, (2, 3, 4, 7))
    return g.op("LOCAL_RESPONSE_NORMALIZATION", [x], FLOAT, "LocalResponseNormalization", **options)


_REDUCTIONS = {"MEAN": ALL, "SUM": ALL, "REDUCE_MAX": ALL, "REDUCE_MIN": ALL, "REDUCE_PROD": SIGNED}


@case(kind=_pairs(_REDUCTIONS))
def reduction(g, kind):
    op, dtype = kind
    source = spread(g, dtype, 2)
    result = source if op in ("REDUCE_MAX", "REDUCE_MIN") else spread(g, dtype, 1 if op == "MEAN" else 9)
    x = g.input(source, (9, 2, 3, 41))
    return [
        g.op(op, [x, g.constant(axes)], result, "Reducer", keepDims=keep)
        for axes, keep in (([1, 2], True), ([-2, 2], False), (1, False))
    ]


@case(dtype=["float32", *BYTES])
def ranking(g, dtype):
    spec = spread(g, dtype, 2)
    x = g.input(spec, (3, 4, 70))
    return [
        g.op("ARG_MAX", [x, g.constant([-1])], INT64, "ArgMax", outputType=4),
        g.op("ARG_MIN", [x, g.constant(1)], INT32, "ArgMin", outputType=2),
        *g.op("TOPK_V2", [x, g.constant(5)], [spec, INT32]),
    ]


@case(exclusive=[False, True], reverse=[False, True])
def cumsum(g, exclusive, reverse):
    x = g.input(FLOAT, (3, 5, 2))
    return g.op("CUMSUM", [x, g.constant(-2)], FLOAT, "Cumsum", exclusive=exclusive, reverse=reverse)


@case(op=["REDUCE_ANY", "REDUCE_ALL"])
def logical_reduction(g, op):
    return g.op(op, [g.input(BOOL, (9, 2)), g.constant([1])], BOOL, "Reducer")


@case(kind=_pairs({"AVERAGE": ALL, "MAX": ALL, "L2": ["float32"]}), padding=[SAME, VALID])
def pool(g, kind, padding):
    op, dtype = kind
    spec = spread(g, dtype, 8)
    options = {"filterHeight": 3, "filterWidth": 4, "strideH": 2, "strideW": 3, "padding": padding}
    x = g.input(spec, (2, 10, 11, 5))
    return g.op(f"{op}_POOL_2D", [x], spec, "Pool2D", fusedActivationFunction=RELU6 * padding, **options)


@case(dtype=ALL, mode=["plain", "alignCorners", "halfPixelCenters"], op=["Bilinear", "NearestNeighbor"])
def resize(g, dtype, mode, op):
    """From 26 to 22 and from 14 to 46, float32 and exact coordinates fall on different pixels."""
    spec = spread(g, dtype, 3)
    x, options = g.input(spec, (2, 26, 14, 2)), {} if mode == "plain" else {mode: True}
    op_type = "RESIZE_BILINEAR" if op == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    sizes = ([52, 28], [22, 46], [1, 5], [13, 27])
    return [g.op(op_type, [x, g.constant(size)], spec, f"Resize{op}", **options) for size in sizes]
