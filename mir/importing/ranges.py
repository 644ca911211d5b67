"""Ranges of floats, for frameworks that count their elements in the elements' own precision."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder

_MAX_CONSTANT_LENGTH = 1 << 20  # 4 MB of float32; a longer range is computed when the graph runs


def float_range(b: Builder, start: Value, stop: Value, step: Value) -> Value:
    """Like Range on these scalars, but ceil((stop - start) / step) is rounded in their dtype, not float64.

    From 0 to 1 by a float32 0.02 that gives 50 elements, where Range gives 51. A range of constants is
    summed step by step, as the CPU kernels of Paddle and LiteRT do.
    """
    dtype, constants = start.known_dtype, [each.constant for each in (start, stop, step)]
    if dtype.kind != "f":
        return b.add(ops.Range(start, stop, step))
    if len(known := [each.reshape(()) for each in constants if each is not None]) == 3:
        first, last, stride = known
        with np.errstate(all="ignore"):
            length = float(np.ceil((last - first) / stride))
        if not math.isfinite(length):
            raise MirError(f"the range from {first} to {last} by {stride} has no end.")
        if length <= _MAX_CONSTANT_LENGTH:
            terms = np.full(max(int(length), 0), stride)
            terms[:1] = first
            return b.constant(np.add.accumulate(terms, dtype=dtype))
    count = b.cast(b.add(ops.Ceil(b.divide(b.minus(stop, start), step))), np.int64)
    return b.plus(b.times(b.cast(b.arange(0, count), dtype), step), start)
