"""Steps between quantized tensors, plain integers and floats."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.quantization import Arithmetic, Quantization
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.graph.builder import Builder


def dequantized(builder: Builder, x: Value) -> Value:
    """The float32 numbers that a tensor stands for."""
    if x.quantization is None:
        return builder.cast(x, np.float32)
    return builder.add(
        ops.Dequantize(x, dtype=None if x.quantization.real_dtype == np.float32 else np.float32)
    )


def quantized(
    builder: Builder, x: Value, quantization: Quantization, arithmetic: Arithmetic = "litert"
) -> Value:
    """Rounded as an op in that arithmetic rounds its results."""
    rounding = "half_even" if arithmetic in ("onnx", "pytorch") else "half_away"
    return builder.add(
        ops.Quantize(x, rounding=rounding, reciprocal=arithmetic == "pytorch", quantization=quantization)
    )


def relabeled(builder: Builder, x: Value, quantization: Quantization | None) -> Value:
    """The same stored integers under another quantization, or under none."""
    if x.quantization == quantization:
        return x
    dtype = x.known_dtype if quantization is None else quantization.dtype
    return builder.add(ops.Bitcast(x, dtype=dtype, quantization=quantization))


def quantization_from(
    stored: TensorType,
    scale: Array | None,
    zero_point: Array | None,
    axis: int | None = None,
    block_size: int | None = None,
) -> Quantization | None:
    """A tensor's scales as a type, if they are known and a type can hold them. One scale needs no axis."""
    if scale is None or zero_point is None or stored.dtype is None or stored.shape is None:
        return None
    if scale.size == 1:
        axis = block_size = None
    elif block_size is None and scale.ndim != 1:
        return None
    try:
        scheme = Quantization(
            stored.dtype,
            scale,
            zero_point.reshape(()) if zero_point.size == 1 else zero_point,
            axis,
            block_size,
        )
    except MirError:
        return None
    return scheme if scheme.fits(stored.shape) else None
