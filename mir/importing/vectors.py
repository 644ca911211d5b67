"""Functions of vectors that several formats have, and that are no op of their own."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder


def cross(b: Builder, x: Value, y: Value, axis: int) -> Value:
    """The cross products of the vectors of three along an axis. Narrow floats are multiplied in float32."""
    dtype = x.known_dtype
    if dtype.name in ("float16", "bfloat16"):
        x, y = b.cast(x, np.float32), b.cast(y, np.float32)

    def rotated(vectors: Value) -> Value:
        return b.gather(vectors, b.ints([1, 2, 0]), axis)

    return b.cast(rotated(b.minus(b.times(x, rotated(y)), b.times(rotated(x), y))), dtype)


def search_sorted(b: Builder, bounds: Value, x: Value, *, is_right: bool, dtype: DTypeLike) -> Value:
    """Where each element of x belongs in its row of `bounds`: the count of those before it. NaN goes last."""
    if bounds.rank > 1:
        bounds = b.unsqueeze(bounds, [-2])
    is_after = b.binary(ops.Greater if is_right else ops.GreaterEqual, bounds, b.unsqueeze(x, [-1]))
    return b.add(ops.ReduceSum(b.cast(b.add(ops.Not(is_after)), dtype), axes=(-1,)))
