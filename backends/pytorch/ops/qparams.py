"""The scales and zero points that dynamic quantization chooses during a run."""

from __future__ import annotations

import functools

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value

from .arithmetic import clamp, div
from .builder import TorchBuilder
from .creation import full_like
from .promotion import FLOAT32, FLOAT64, INT64
from .quantized import quantized
from .reduction import reduce

_BYTE_RANGE = (-128, 127)  # of the per-token ops, whatever dtype they name


def _extent(b: TorchBuilder, x: Value, dim: int | None) -> tuple[Value, Value]:
    """The least and the greatest element, with 0 among them."""
    x = b.flatten(x) if dim is None else x
    low, high = (reduce(b, op_class, x, -1, True) for op_class in (ops.ReduceMin, ops.ReduceMax))
    return b.binary(ops.Min, low, 0), b.binary(ops.Max, high, 0)


@quantized()
def choose_qparams(
    b: TorchBuilder,
    input: Value,
    quant_min: int,
    quant_max: int,
    eps: float,
    dtype: DType,
    *,
    symmetric: bool = False,
) -> list[Value]:
    low, high = _extent(b, input, None)
    span = b.times(b.binary(ops.Max, b.add(ops.Neg(low)), high), 2) if symmetric else b.minus(high, low)
    scale = clamp(b, b.cast(div(b, span, quant_max - quant_min), FLOAT32), eps)
    if symmetric:
        zero_point = full_like(b, scale, 128 if dtype == np.uint8 else 0)
    else:
        zero_point = clamp(b, b.minus(quant_min, b.add(ops.Round(div(b, low, scale)))), quant_min, quant_max)
    return [b.cast(scale, FLOAT64), b.cast(zero_point, INT64)]


quantized("choose_qparams_symmetric")(functools.partial(choose_qparams, symmetric=True))


@quantized()
def choose_qparams_per_token(b: TorchBuilder, input: Value, dtype: DType) -> list[Value]:
    peaks = reduce(b, ops.ReduceMax, b.add(ops.Abs(input)), -1, True)
    scales = div(
        b, clamp(b, b.cast(peaks, FLOAT32) if peaks.dtype == np.float16 else peaks, 1e-5), _BYTE_RANGE[1]
    )
    return [b.cast(scales, FLOAT64), full_like(b, scales, 0, INT64)]


@quantized("choose_qparams_per_token_asymmetric", "_choose_qparams_per_token_asymmetric_impl")
def choose_asymmetric(b: TorchBuilder, input: Value, dtype: DType) -> list[Value]:
    (low, high), (least, most) = _extent(b, input, -1), _BYTE_RANGE
    scale = clamp(b, div(b, b.minus(high, low), most - least), float(np.finfo(np.float32).eps))
    low, high = b.divide(low, scale), b.divide(high, scale)
    leans_high = b.binary(ops.Greater, b.plus(b.plus(low, least), b.plus(high, most)), 0)
    zero_point = clamp(b, b.select(leans_high, b.minus(least, low), b.minus(most, high)), least, most)
    return [b.cast(scale, FLOAT64), b.cast(b.add(ops.Round(zero_point)), INT64)]
