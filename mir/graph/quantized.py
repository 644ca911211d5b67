"""Steps between quantized tensor types and floats, with the type's scales spelled out as operands."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder


def dequantized(builder: Builder, x: Value) -> Value:
    """The float32 numbers that a tensor stands for."""
    if x.quantization is None:
        return builder.cast(x, np.float32)
    return builder.add(ops.Dequantize(x, *_parameters(builder, x.quantization), axis=x.quantization.axis))


def quantized(builder: Builder, x: Value, quantization: Quantization) -> Value:
    """Rounds as TFLite does."""
    parameters = _parameters(builder, quantization)
    return builder.add(
        ops.Quantize(x, *parameters, axis=quantization.axis, rounding="half_away", quantization=quantization)
    )


def _parameters(builder: Builder, quantization: Quantization) -> tuple[Value, Value]:
    shape = () if quantization.axis is None else (-1,)
    return (
        builder.constant(np.reshape(quantization.scale, shape), np.float32),
        builder.constant(np.reshape(quantization.zero_point, shape), quantization.dtype),
    )
