"""Activation functions, softmax and dropout."""

from __future__ import annotations

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .arithmetic import clamp
from .builder import TorchBuilder, wrap_axis
from .layout import chunk
from .precision import in_float32
from .promotion import BOOL, FLOAT32, FLOAT64
from .table import aten

IN_TRAINING_MODE = "the model was exported in training mode. Call `model.eval()` before exporting it"

aten("relu")(lambda b, input: b.add(ops.Relu(input)))
aten("relu6")(lambda b, input: clamp(b, input, 0, 6))
aten("silu")(lambda b, input: b.add(ops.Silu(input)))
aten("hardswish")(lambda b, input: b.add(ops.HardSwish(input)))
aten("hardsigmoid")(lambda b, input: b.add(ops.HardSigmoid(input)))
aten("mish")(in_float32(lambda b, input: b.times(input, b.add(ops.Tanh(b.add(ops.Softplus(input)))))))


@aten()
def hardtanh(b: TorchBuilder, input: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return b.cast(clamp(b, input, min_val, max_val), input.known_dtype)


@aten()
def leaky_relu(b: TorchBuilder, input: Value, negative_slope: float = 0.01) -> Value:
    return b.add(ops.LeakyRelu(input, alpha=negative_slope))


@aten()
def rrelu(
    b: TorchBuilder, input: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Value:
    if training:
        raise UnsupportedError(IN_TRAINING_MODE)
    return leaky_relu(b, input, (lower + upper) / 2)


aten("rrelu_with_noise", "rrelu_with_noise_functional")(
    lambda b, input, noise, lower=1 / 8, upper=1 / 3, training=False: rrelu(b, input, lower, upper, training)
)


@aten()
def prelu(b: TorchBuilder, input: Value, weight: Value) -> Value:
    slopes = b.along_axis(b.flatten(weight), 1, input.rank) if input.rank > 1 else b.reshape(weight, [])
    return b.add(ops.PRelu(input, slopes))


@aten()
def elu(b: TorchBuilder, input: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if scale == input_scale == 1:
        return b.add(ops.Elu(input, alpha=alpha))
    return _scaled_elu(b, input, alpha, scale, input_scale)


@in_float32
def _scaled_elu(b: TorchBuilder, input: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1:
        result = b.add(ops.Elu(input, alpha=alpha))
    else:
        below = b.times(b.add(ops.Expm1(b.times(input, input_scale))), alpha)
        result = b.select(b.binary(ops.Greater, input, 0), input, below)
    return result if scale == 1 else b.times(result, scale)


@aten()
def gelu(b: TorchBuilder, input: Value, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise UnsupportedError(f"approximate={approximate!r} is not supported")
    return b.add(ops.Gelu(input, approximate=approximate == "tanh"))


@aten()
@in_float32
def softplus(b: TorchBuilder, input: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = input if beta == 1 else b.times(input, beta)
    smooth = b.add(ops.Softplus(scaled))
    if beta != 1:
        smooth = b.divide(smooth, beta)
    if threshold >= 20 and input.dtype != FLOAT64:  # from there on, the two sides are one float32
        return smooth
    return b.select(b.binary(ops.Greater, scaled, threshold), input, smooth)


@aten()
def log_sigmoid(b: TorchBuilder, input: Value) -> Value:
    return b.add(ops.Neg(b.add(ops.Softplus(b.add(ops.Neg(input))))))


@aten()
@in_float32
def threshold(b: TorchBuilder, input: Value, threshold: float, value: float) -> Value:
    return b.select(b.binary(ops.LessEqual, input, threshold), value, input)


@aten()
def hardshrink(b: TorchBuilder, input: Value, lambd: float = 0.5) -> Value:
    return b.select(b.binary(ops.LessEqual, b.add(ops.Abs(input)), lambd), 0, input)


@aten()
def softshrink(b: TorchBuilder, input: Value, lambd: float = 0.5) -> Value:
    return b.minus(input, clamp(b, input, -lambd, lambd))


@aten()
@in_float32
def glu(b: TorchBuilder, input: Value, dim: int = -1) -> Value:
    value, gate = chunk(b, input, 2, dim)
    return b.times(value, b.add(ops.Sigmoid(gate)))


def _along(b: TorchBuilder, op_class: type[ops.Softmax | ops.LogSoftmax], x: Value, dim: int) -> Value:
    if x.rank == 0:
        return b.squeeze(b.add(op_class(b.flatten(x))), [0])
    return b.add(op_class(x, axis=wrap_axis(dim, x.rank)))


@aten("softmax", "_softmax", "special_softmax")
def softmax(
    b: TorchBuilder, input: Value, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> Value:
    return _along(b, ops.Softmax, b.tensor(input, FLOAT32 if half_to_float else dtype), dim)


@aten("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(
    b: TorchBuilder, input: Value, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> Value:
    return _along(b, ops.LogSoftmax, b.tensor(input, FLOAT32 if half_to_float else dtype), dim)


@aten("_safe_softmax")
def safe_softmax(b: TorchBuilder, input: Value, dim: int, dtype: DType | None = None) -> Value:
    largest = b.add(ops.ReduceMax(input, axes=(dim,), keep_dims=True))
    return b.select(b.binary(ops.Equal, largest, float("-inf")), 0, softmax(b, input, dim, dtype))


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(b: TorchBuilder, input: Value, p: float, train: bool | None) -> Value:
    if train is not False and p != 0:
        raise UnsupportedError(IN_TRAINING_MODE)
    return input


@aten()
def native_dropout(b: TorchBuilder, input: Value, p: float, train: bool | None) -> list[Value]:
    kept = dropout(b, input, p, train)
    return [kept, b.full(b.dims_of(input), True, BOOL)] if b.needs_all_results else [kept]


aten("selu")(lambda b, input: elu(b, input, 1.6732632423543772, 1.0507009873554805))
aten("celu")(lambda b, input, alpha=1.0: elu(b, input, alpha, 1, 1 / alpha))
