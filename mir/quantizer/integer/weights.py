"""A layer's weights in int8, by output channel, and its bias with the mean error of rounding taken out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.integer.products import Layer, bias_quantization
from mir.quantizer.layers import by_channel, grouped
from mir.quantizer.tensors import array_of

_LARGEST_BIAS = 2.0**30
"""In steps. The sums of products need the other half of int32."""
_LEAST_MULTIPLIER = 2.0**-30
"""From sums to steps of the result. XNNPACK refuses those below 2**-32."""


class Stored(NamedTuple):
    integers: Array
    quantization: Quantization


def rounded_weight(weight: Array, axis: int | None, least_scales: Array | float = 0.0) -> Stored:
    """Symmetric, from -127 to 127, with a scale for each index along `axis` or one for all."""
    peaks = np.abs(weight).max() if axis is None else np.abs(by_channel(weight, axis)).max(1)
    scales = np.maximum(peaks / 127, np.max(least_scales) if axis is None else least_scales)
    scales = np.where(scales > np.finfo(np.float32).tiny, scales, 1).astype(np.float32)
    quantization = Quantization(np.int8, scales, 0, axis)
    return Stored(quantization.quantize(weight), quantization)


def layer_constants(
    op: Operation, layer: Layer, x: Quantization, result: Quantization, mean: Array, mean_error: Array
) -> list[Stored]:
    """The weight and any bias. `mean` is that of each channel of x, to which rounding adds `mean_error`."""
    weight = array_of(layer.weight, {})
    bias = np.zeros(()) if layer.bias is None else array_of(layer.bias, {}).astype(np.float64)
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS, result.scale[0] * _LEAST_MULTIPLIER) / x.scale[0]
    if isinstance(op, ops.MatMul):  # which has neither a bias nor, in TFLite, a scale for each column
        return [rounded_weight(weight, None, least)]
    stored = rounded_weight(weight, layer.output_axis, least)
    rounded = stored.quantization.dequantize(stored.integers)
    shift = _response(op, rounded, mean + mean_error) - _response(op, weight, mean)
    quantization = bias_quantization(x, stored.quantization, np.int32 if x.dtype == np.int8 else np.int64)
    return [
        stored,
        Stored(np.rint((bias - shift) / quantization.scales).astype(quantization.dtype), quantization),
    ]


def _response(op: Operation, weight: Array, means: Array) -> Array:
    """The mean of each channel of the result, before the bias and away from any padding."""
    sums = grouped(op, weight).sum(3, dtype=np.float64)
    means = np.broadcast_to(means, len(sums) * sums.shape[2]).reshape(len(sums), 1, -1)
    spread = math.prod(op.strides) if isinstance(op, ops.DeConv) else 1
    return np.asarray((sums * means).sum(2).reshape(-1) / spread)
