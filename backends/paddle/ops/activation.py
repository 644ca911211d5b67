"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable

from mir import ops
from mir.analysis.signs import may_be_nan
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.node import wrap_axis

from .builder import PaddleBuilder, Scalar
from .node import IN_TRAINING_MODE, PaddleNode, in_float32, lowers, scalar_as_vector

_MAX_LOGIT_SPREAD = 64  # Paddle's CPU kernel raises a logit to at most this far below the largest


@lowers("relu")
def relu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    """Paddle's makes 0 of NaN. A Select does not fuse, so it is used only where NaN can arise."""
    return b.select(b.binary(ops.Greater, x, 0), x, 0) if may_be_nan(x) else b.add(ops.Relu(x))


@lowers("relu6")
def relu6(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Clip(x, min=0, max=node.get("threshold", 6)))


@lowers("hardtanh")
def hardtanh(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Clip(x, min=node.get("t_min", 0), max=node.get("t_max", 24)))


@lowers("clip")
def clip(b: PaddleBuilder, node: PaddleNode, x: Value, low: Scalar, high: Scalar) -> Value:
    low, high, dtype = b.number(low), b.number(high), x.known_dtype
    if isinstance(low, Value) or isinstance(high, Value):
        return b.add(ops.Min(b.add(ops.Max(x, b.typed(low, dtype))), b.typed(high, dtype)))
    if dtype.kind == "i":  # a bound that was left out is the largest integer, rounded up to a float
        limit = 2 ** (8 * dtype.itemsize - 1)
        return b.add(ops.Clip(x, min=int(max(low, -limit)), max=int(min(high, limit - 1))))
    return b.add(ops.Clip(x, min=low, max=high))


@lowers("leaky_relu")
def leaky_relu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.LeakyRelu(x, alpha=node.get("negative_slope", 0.02)))


@lowers("rrelu")
def rrelu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    if not node.get("is_test", False):
        raise UnsupportedError(IN_TRAINING_MODE)
    return b.add(ops.LeakyRelu(x, alpha=(node.attributes["lower"] + node.attributes["upper"]) / 2))


@lowers("swiglu")
def swiglu(b: PaddleBuilder, node: PaddleNode, gate: Value, x: Value | None = None) -> Value:
    if x is None:
        half = b.binary(ops.FloorDiv, b.scalar(b.size(gate, -1)), 2)
        gate, x = b.add_all(ops.Split(gate, b.ints([half, half]), axis=-1))
    return b.times(b.add(ops.Silu(gate)), x)


@lowers("prelu")
@scalar_as_vector
def prelu(b: PaddleBuilder, node: PaddleNode, x: Value, slopes: Value) -> Value:
    mode = node.attributes.choice("mode", {name: name for name in ("all", "channel", "element")}, "all")
    is_channels_first = node.data_format() == "NCHW"
    if mode != "element":
        slopes = slopes if slopes.rank == 1 else b.reshape(slopes, [-1])
        slopes = b.along_axis(slopes, 1, x.rank) if mode == "channel" and is_channels_first else slopes
    return b.add(ops.PRelu(x, slopes))


@lowers("elu")
def elu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Elu(x, alpha=node.get("alpha", 1.0)))


@lowers("selu")
@in_float32
def selu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.times(b.add(ops.Elu(x, alpha=node.attributes["alpha"])), node.attributes["scale"])


@lowers("celu")
@in_float32
def celu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    alpha = node.get("alpha", 1.0)
    return b.select(b.binary(ops.Less, x, 0), b.times(b.add(ops.Expm1(b.divide(x, alpha))), alpha), x)


@lowers("gelu")
def gelu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Gelu(x, approximate=node.get("approximate", False)))


@lowers("hardsigmoid")
def hardsigmoid(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.HardSigmoid(x, alpha=node.get("slope", 0.2), beta=node.get("offset", 0.5)))


@lowers("hardswish")
def hardswish(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    offset, threshold, scale = node.get("offset", 3), node.get("threshold", 6), node.get("scale", 6)
    if (offset, threshold, scale) == (3, 6, 6):
        return b.add(ops.HardSwish(x))
    return b.divide(b.times(x, b.add(ops.Clip(b.plus(x, offset), min=0, max=threshold))), scale)


@lowers("swish")
def swish(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    beta = node.get("beta", 1)
    return b.add(ops.Silu(x)) if beta == 1 else b.times(x, b.add(ops.Sigmoid(b.times(x, beta))))


def _softplus(b: PaddleBuilder, x: Value, beta: float, threshold: float) -> Value:
    scaled = x if beta == 1 else b.times(x, beta)
    smooth = b.add(ops.Softplus(scaled))
    smooth = smooth if beta == 1 else b.divide(smooth, beta)
    is_line_there = threshold >= (20 if x.known_dtype.itemsize < 8 else 40)  # within the dtype's precision
    return smooth if is_line_there else b.select(b.binary(ops.Greater, scaled, threshold), x, smooth)


@lowers("softplus")
@in_float32
def softplus(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return _softplus(b, x, node.get("beta", 1), node.get("threshold", 20))


@lowers("mish")
@in_float32
def mish(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    threshold = node.get("lambda", node.get("threshold", 20))
    return b.times(x, b.add(ops.Tanh(_softplus(b, x, 1, threshold))))


@lowers("stanh")
@in_float32
def stanh(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.times(b.add(ops.Tanh(b.times(x, node.attributes["scale_a"]))), node.attributes["scale_b"])


@lowers("thresholded_relu")
def thresholded_relu(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.select(b.binary(ops.Greater, x, node.get("threshold", 1)), x, node.get("value", 0))


@lowers("hardshrink")
def hardshrink(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.select(b.binary(ops.LessEqual, b.add(ops.Abs(x)), node.get("threshold", 0.5)), 0, x)


@lowers("softshrink")
def softshrink(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    threshold = node.get("threshold", 0.5)
    return b.minus(x, b.add(ops.Clip(x, min=-threshold, max=threshold)))


@lowers("maxout")
def maxout(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    axis, sizes, groups = wrap_axis(node.get("axis", 1), x.rank), b.sizes(x), node.attributes["groups"]
    grouped = b.reshape(x, [*sizes[:axis], -1, groups, *sizes[axis + 1 :]])
    return b.add(ops.ReduceMax(grouped, axes=(axis + 1,)))


_FORMULAS: dict[str, Callable[[PaddleBuilder, Value], Value]] = {
    "logsigmoid": lambda b, x: b.add(ops.Neg(b.add(ops.Softplus(b.add(ops.Neg(x)))))),
    "softsign": lambda b, x: b.divide(x, b.plus(b.add(ops.Abs(x)), 1)),
    "tanh_shrink": lambda b, x: b.minus(x, b.add(ops.Tanh(x))),
}


@lowers(*_FORMULAS)
@in_float32
def formula(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return _FORMULAS[node.op_type](b, x)


@lowers("softmax", "log_softmax")
@scalar_as_vector
def softmax(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    axis = node.get("axis", -1)
    if node.op_type == "softmax":
        return b.add(ops.Softmax(x, axis=axis))
    result = b.add(ops.LogSoftmax(x, axis=axis))
    largest = b.add(ops.ReduceMax(result, axes=(axis,), keep_dims=True))
    return b.binary(ops.Max, result, b.minus(largest, _MAX_LOGIT_SPREAD))
