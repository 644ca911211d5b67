"""ncnn's int8: symmetric, from -127 to 127.

What ncnn calls a scale is the number of steps in one unit, the reciprocal of mir's scale. Here it is `steps`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.weights import MissingArray
from mir.graph.builder import Builder
from mir.graph.quantized import dequantized, relabeled
from mir.importing.attributes import UnsupportedError

from ..file.weights import WeightsMismatchError
from .elementwise import activated, by_channel
from .node import NcnnNode, lowers

_MOST = 127


def take_steps(node: NcnnNode, count: int) -> Array:
    """Reads the next scales. They are ones if the weights file is absent, so that the graph can be shown."""
    steps = node.weights.take([count], tagged=False)
    if not isinstance(steps, np.ndarray):
        return np.broadcast_to(np.float32(1), count)
    if not np.all(np.isfinite(steps) & (steps >= 0)):
        raise WeightsMismatchError(
            "its int8 scales are negative or not finite. Check that the two files belong together."
        )
    return steps


def _quantization(steps: Array, axis: int) -> Quantization:
    scales = 1 / np.where(steps == 0, np.float32(1), steps)
    return Quantization(np.int8, scales[0], 0) if len(steps) == 1 else Quantization(np.int8, scales, 0, axis)


def int8_weight(b: Builder, data: Array | MissingArray, steps: Array) -> Value:
    """`steps` are for equal runs of the first axis. ncnn rounds float weights when it loads them."""
    if not isinstance(data, np.ndarray):
        absent = MissingArray(np.dtype(np.int8), data.shape, data.reason)
        return b.constant(absent, quantization=_quantization(steps[:1], 0))
    steps = np.repeat(steps, len(data) // len(steps)) if len(steps) > 1 else steps
    factors = steps.reshape(-1, *[1] * (data.ndim - 1))
    if data.dtype != np.int8:
        scaled = np.nan_to_num(data * factors).astype(np.float64)
        data = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_MOST, _MOST).astype(np.int8)
    return b.constant(data if steps.all() else data * (factors != 0), quantization=_quantization(steps, 0))


def to_int8(b: Builder, x: Value, steps: Array) -> Value:
    """Quantizes x. A blob that is int8 already keeps its integers."""
    if not steps.all():
        raise MirError("the int8 scale of its input or result is 0. Calibrate the model again.")
    quantization = _quantization(steps, 1)
    if x.quantization is not None:
        return relabeled(b, x, quantization)
    lowest = -_MOST / steps  # The op would saturate at -128.
    if len(steps) > 1:
        x = b.binary(ops.Max, x, by_channel(b, b.constant(lowest), x))
    else:
        x = b.add(ops.Clip(x, min=float(lowest[0])))
    return b.add(ops.Quantize(x, rounding="half_away", reciprocal=True, quantization=quantization))


def rounded_by_range(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The floats that x becomes in int8, with its largest magnitude along `axes` as 127."""
    largest = b.add(ops.ReduceMax(b.add(ops.Abs(x)), axes=axes, keep_dims=True))
    steps = b.select(b.binary(ops.Equal, largest, 0), 1, b.divide(_MOST, largest))
    stored = b.add(
        ops.Quantize(b.times(x, steps), rounding="half_away", quantization=Quantization(np.int8, 1, 0))
    )
    return b.divide(dequantized(b, stored), steps)


@lowers("Quantize", keeps_rank=True)
def quantize(b: Builder, node: NcnnNode) -> Value:
    steps = take_steps(node, node.integer(0, 1))
    return to_int8(b, node.x, steps if node.x.rank > 2 else steps[:1])


def _rescaled(b: Builder, x: Value, scales: Value, bias: Value | None) -> Value:
    if x.dtype != np.int32:
        raise UnsupportedError("only a blob of int32 is supported")
    factors, *terms = (
        by_channel(b, each, x) if x.rank > 2 else b.gather(each, 0, 0) for each in (scales, bias) if each
    )
    y = b.times(b.cast(x, np.float32), factors)
    return b.plus(y, terms[0]) if terms else y


@lowers("Dequantize")
def dequantize(b: Builder, node: NcnnNode) -> Value:
    scales, bias_size = node.vector(b, node.integer(0, 1)), node.integer(1)
    return _rescaled(b, node.x, scales, node.vector(b, bias_size) if bias_size else None)


@lowers("Requantize")
def requantize(b: Builder, node: NcnnNode) -> Value:
    scales, steps = node.vector(b, node.integer(0, 1)), take_steps(node, node.integer(1, 1))
    bias_size = node.integer(2)
    y = _rescaled(b, node.x, scales, node.vector(b, bias_size) if bias_size else None)
    return to_int8(b, activated(b, node, y, 3), steps if y.rank > 2 else steps[:1])
