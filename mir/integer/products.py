"""The operands of a convolution or a matrix product, and when ONNX's arithmetic sums them in integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value

_BYTES = (np.int8, np.uint8)
_BIAS_SCALE_TOLERANCE = 1e-6
"""A few float32 roundings: quantizers form the product of two scales in float32 or in float64."""


class Layer(NamedTuple):
    x: Value
    weight: Value
    bias: Value | None
    output_axis: int | None
    """The axis of the weight with one index for each output channel, if it has one."""


def is_hybrid(op: Operation) -> bool:
    """Whether it rounds a float operand to int8 in each run, to multiply it by int8 weights."""
    is_mixed = op.sums_products and op.output.quantization is None and any(x.quantization for x in op.inputs)
    return is_mixed and not op.computes_in_floats


def layer_of(op: Operation) -> Layer | None:
    """None unless the op is a convolution, a FullyConnected or a MatMul."""
    if isinstance(op, ops.DeConv):
        return Layer(op.x, op.weight, op.bias, 1 if op.groups == 1 else None)
    if isinstance(op, ops.Conv | ops.FullyConnected):
        return Layer(op.x, op.weight, op.bias, 0)
    if isinstance(op, ops.MatMul):
        rank = len(op.b.shape or ())
        return Layer(op.a, op.b, None, rank - 1 if rank > 1 else None)
    return None


def sum_scales(x: Quantization, weight: Quantization) -> Array:
    """What one unit of a sum of products stands for, in float32: one for each of the weight's scales."""
    return np.asarray(x.scales.astype(np.float32) * weight.scales.astype(np.float32))


def bias_quantization(x: Quantization, weight: Quantization, dtype: np.typing.DTypeLike) -> Quantization:
    """That of a bias vector which is added to the integer sums."""
    return Quantization(dtype, sum_scales(x, weight), 0, None if weight.is_per_tensor else 0)


class IntegerProduct(NamedTuple):
    """A layer in ONNX's arithmetic whose centred operands are multiplied and summed in int32."""

    layer: Layer
    x: Quantization
    weight: Quantization
    sum_scales: Array
    bias_is_in_sums: bool
    """Whether it has an int32 bias that counts in `sum_scales`. Any other is added to the real numbers."""
    multipliers: Array | None
    """float32 factors from the sums to steps of the result. None where the real numbers must be formed."""


def integer_product(op: Operation) -> IntegerProduct | None:
    """The layers that ONNX Runtime runs as QLinearConv, QLinearMatMul, QGemm or MatMulIntegerToFloat."""
    layer = layer_of(op) if op.computes_in_floats and not isinstance(op, ops.DeConv) else None
    if layer is None:
        return None
    x, weight, result = layer.x.quantization, layer.weight.quantization, op.output.quantization
    if x is None or weight is None or x.dtype not in _BYTES or weight.dtype not in _BYTES:
        return None
    if not x.is_per_tensor or weight.block_size or weight.axis not in (None, layer.output_axis):
        return None
    scales = sum_scales(x, weight)
    in_sums = layer.bias is not None and _counts_in(layer.bias.quantization, scales)
    multipliers = None
    if result is not None and result.is_per_tensor and (in_sums or layer.bias is None):
        with np.errstate(all="ignore"):
            multipliers = np.asarray(scales / result.scales.astype(np.float32))
    return IntegerProduct(layer, x, weight, scales, in_sums, multipliers)


def _counts_in(bias: Quantization | None, scales: Array) -> bool:
    if bias is None or bias.dtype != np.int32 or bias.block_size or bias.common_zero_point != 0:
        return False
    return np.allclose(bias.scales, scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0)
