"""How TFLite rounds float activations, so that it can multiply them with int8 weights in integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir.core.types import Array
from mir.integer.fixed_point import round_half_away


class RoundedRows(NamedTuple):
    """int8 numbers, with a float32 scale and zero point for each row that broadcast against them."""

    integers: Array
    scale: Array
    zero_point: Array

    @classmethod
    def of(cls, x: Array, axes: tuple[int, ...], asymmetric: bool) -> RoundedRows:
        """A row spans `axes`. One that is all zeros takes the scale 1."""
        low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
        if not asymmetric:
            reach = np.where(low == high, 127, np.maximum(-low, high))
            integers = round_half_away(x * (127 / reach)).clip(-127, 127)
            return cls(integers.astype(np.int8), reach / 127, np.zeros_like(reach))
        low, high = low.astype(np.float64), high.astype(np.float64)
        exact = np.where(low == high, 1, (high - low) / 255)
        from_low = 128 - low / exact < 127 + high / exact  # the end that loses less precision
        zero_point = round_half_away(
            np.where(from_low, -128 - low / exact, 127 - high / exact).clip(-128, 127)
        )
        scale, zero_point = exact.astype(np.float32), zero_point.astype(np.float32)
        integers = (round_half_away(x * (1 / scale)) + zero_point).clip(-128, 127)
        return cls(integers.astype(np.int8), scale, zero_point)
