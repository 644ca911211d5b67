"""Layers with weights. A scheme names the activations' dtype, and what has a scale of its own."""

import numpy as np

from .cases import case
from .cases_arithmetic import BYTES, SIGNED, spread
from .models import FLOAT, INT32, RELU, RELU6, SAME, VALID, Spec

_SCHEMES = ["float", "uint8", "int8-tensor", "int8-channel", "int16-channel", "hybrid-channel"]


def layer(g, scheme, x_shape, weight_shape, axis, bias="int64"):
    """The input, weight and bias tensors, and the result's Spec."""
    dtype, _, granularity = scheme.partition("-")
    outputs, depth = weight_shape[axis], np.prod(weight_shape) // weight_shape[axis]
    is_float = dtype in ("float", "hybrid")
    source = FLOAT if is_float else spread(g, dtype, 3)
    scales = g.random.uniform(0.5, 1.5, outputs if granularity == "channel" else 1) / 64 / np.sqrt(depth)
    weight = {"float": FLOAT, "uint8": Spec("uint8", scales, 120)}.get(dtype, Spec("int8", scales, 0, axis))
    tensors = [g.input(source, x_shape), g.weights(weight, weight_shape)]
    if is_float:
        return *tensors, g.weights(FLOAT, (outputs,)), FLOAT
    offsets = Spec(bias if dtype == "int16" else "int32", source.scale * scales)
    steps = np.round(g.random.standard_normal(outputs) / offsets.scale)
    return *tensors, g.constant(steps, offsets), spread(g, dtype, 7)


_WINDOWS = {
    "same": {"padding": SAME, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU6},
    "dilated": {"padding": SAME, "strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3},
    "valid": {"padding": VALID, "strideH": 1, "strideW": 2, "fusedActivationFunction": RELU},
}


@case(scheme=[*_SCHEMES, "hybrid-tensor"], window=_WINDOWS)
def conv(g, scheme, window):
    *inputs, result = layer(g, scheme, (-2, 12, 17, 5), (7, 3, 2, 5), 0)
    return g.op("CONV_2D", inputs, result, "Conv2D", **_WINDOWS[window])


@case(scheme=["float", "int8-channel", "int16-channel", "hybrid-channel"])
def grouped_conv(g, scheme):
    *inputs, result = layer(g, scheme, (2, 9, 8, 6), (4, 3, 2, 3), 0)
    return g.op("CONV_2D", inputs, result, "Conv2D", **_WINDOWS["same"])


@case()
def conv_with_narrow_accumulator(g):
    *inputs, result = layer(g, "int16-channel", (2, 9, 8, 5), (7, 3, 2, 5), 0, bias="int32")
    return g.op("CONV_2D", inputs, result, "Conv2D", quantizedBiasType=2, **_WINDOWS["valid"])


@case(dtype=BYTES)
def conv_whose_sums_outgrow_float32(g, dtype):
    limits, depth = np.iinfo(dtype), 1999
    x = g.input(
        Spec(dtype, 1, limits.min), (1, 9, 9, depth), limits.max - g.random.randint(0, 2, (81, depth))
    )
    weight = g.constant(np.full((1, 1, 1, depth), limits.max), Spec(dtype, 1))
    bias = g.constant([-limits.max * (255 * depth - depth // 2)], Spec("int32", 1))
    return g.op(
        "CONV_2D", [x, weight, bias], Spec(dtype, 2, limits.min + 128), "Conv2D", strideH=1, strideW=1
    )


@case(scheme=_SCHEMES, window=_WINDOWS, multiplier=[1, 2])
def depthwise_conv(g, scheme, window, multiplier):
    *inputs, result = layer(g, scheme, (2, 12, 17, 5), (1, 3, 2, 5 * multiplier), 3)
    return g.op(
        "DEPTHWISE_CONV_2D", inputs, result, "DepthwiseConv2D", depthMultiplier=multiplier, **_WINDOWS[window]
    )


_UPSAMPLINGS = {
    "same": (SAME, 10, 18),
    "same_odd": (SAME, 9, 16),
    "valid": (VALID, 11, 17),
    "valid_odd": (VALID, 12, 19),
}


@case(scheme=_SCHEMES, size=_UPSAMPLINGS)
def transpose_conv(g, scheme, size):
    x, weight, bias, result = layer(g, scheme, (2, 5, 6, 4), (7, 3, 2, 4), 0)
    padding, height, width = _UPSAMPLINGS[size]
    inputs = [g.constant([2, height, width, 7]), weight, x, bias]
    options = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU * padding}
    return g.op("TRANSPOSE_CONV", inputs, result, "TransposeConv", **options)


@case(scheme=["float", "int8-channel"], size=_UPSAMPLINGS)
def transpose_conv_of_dynamic_size(g, scheme, size):
    x, weight, bias, result = layer(g, scheme, (-2, -5, -6, 4), (7, 3, 2, 4), 0)
    padding, height, width = _UPSAMPLINGS[size]
    scaled = g.op("MUL", [g.op("SHAPE", [x], INT32, "Shape", outType=2), g.constant([1, 2, 3, 0])], INT32)
    shape = g.op("ADD", [scaled, g.constant([0, height - 10, width - 18, 7])], g.tensor(INT32, [4]))
    options = {"padding": padding, "strideH": 2, "strideW": 3}
    return g.op("TRANSPOSE_CONV", [shape, weight, x, bias], result, "TransposeConv", **options)


@case(padding=[SAME, VALID])
def conv_3d(g, padding):
    options = {"padding": padding, "strideD": 2, "strideH": 1, "strideW": 3}
    x, weight = g.input(FLOAT, (2, 6, 5, 7, 3)), g.weights(FLOAT, (3, 2, 4, 3, 4))
    y = g.op("CONV_3D", [x, weight, g.weights(FLOAT, (4,))], FLOAT, "Conv3D", **options)
    return g.op("CONV_3D_TRANSPOSE", [g.constant([2, 6, 5, 7, 3]), weight, y], FLOAT, "Conv3D", **options)


@case(scheme=[*_SCHEMES, "int16-tensor", "hybrid-tensor"], keep=[False, True])
def fully_connected(g, scheme, keep):
    x, weight, bias, result = layer(g, scheme, (-3, 50, 21), (13, 21), 0)
    options = {"keepNumDims": keep, "asymmetricQuantizeInputs": keep, "fusedActivationFunction": RELU * keep}
    return [
        g.op("FULLY_CONNECTED", [x, weight, last], result, "FullyConnected", **options) for last in (bias, -1)
    ]


@case(dtype=SIGNED, adjoint=[False, True])
def batch_matmul(g, dtype, adjoint):
    shapes = ((2, 1, 9, 20), (3, 17, 9)) if adjoint else ((2, 1, 20, 9), (3, 9, 17))
    inputs = [g.input(spread(g, dtype, 2), shape) for shape in shapes]
    return g.op(
        "BATCH_MATMUL", inputs, spread(g, dtype, 9), "BatchMatMul", adjointLhs=adjoint, adjointRhs=adjoint
    )


@case(dtype=BYTES)
def many_products(g, dtype):
    """Enough results to tell a multiplier made in float64 from one made in float32."""
    if dtype == "int8":
        inputs = [g.input(spread(g, dtype, 2), shape) for shape in ((999, 5), (5, 999))]
        return g.op("BATCH_MATMUL", inputs, spread(g, dtype, 5), "BatchMatMul")
    *inputs, result = layer(g, dtype, (1, 99, 99, 8), (99, 1, 1, 8), 0)
    return g.op("CONV_2D", inputs, result, "Conv2D", strideH=1, strideW=1)


@case(asymmetric=[False, True])
def hybrid_batch_matmul(g, asymmetric):
    inputs = [g.input(FLOAT, (2, 20, 9)), g.weights(Spec("int8", 0.01), (2, 9, 17))]
    return g.op("BATCH_MATMUL", inputs, FLOAT, "BatchMatMul", asymmetricQuantizeInputs=asymmetric)


@case(stored=["float16", "int8"])
def conv_on_dequantized_weights(g, stored):
    spec = Spec("int8", [0.01, 0.02, 0.03], 0, 0) if stored == "int8" else Spec(stored)
    weight = g.op("DEQUANTIZE", [g.weights(spec, (3, 2, 2, 4))])
    inputs = [g.input(FLOAT, (1, 5, 6, 4)), weight, g.op("DEQUANTIZE", [g.weights(Spec("float16"), (3,))])]
    return g.op("CONV_2D", inputs, FLOAT, "Conv2D", strideH=1, strideW=1)


@case()
def int4_weights(g):
    x, spec = g.input(spread(g, "int8", 3), (20, 9)), Spec("int8", 0.05)
    weight = g.constant(g.sample(spec, (23,)), spec, shape=(5, 9), type=17)
    return g.op("FULLY_CONNECTED", [x, weight, -1], spread(g, "int8", 5), "FullyConnected")


@case(op_type=["FULLY_CONNECTED", "CONV_2D"])
def hybrid_ties(g, op_type):
    """The range gives steps of 1 and the zero point -108, which is added after a tie is rounded."""
    row, plane = [-20, 235, -2.5, 90.5, 91.5, 120.5], (1, 1) if op_type == "CONV_2D" else ()
    weight = g.constant(np.eye(6).reshape(6, *plane, 6), Spec("int8", np.arange(1, 7)))
    operands = [g.input(FLOAT, (1, *plane, 6), row), weight, g.constant(np.zeros(6, np.float32))]
    if plane:
        return g.op(op_type, operands, FLOAT, "Conv2D", strideH=1, strideW=1)
    return g.op(op_type, operands, FLOAT, "FullyConnected", asymmetricQuantizeInputs=True)
