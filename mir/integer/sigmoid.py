"""TFLite's int16 sigmoid and tanh: lines through 256 knots of the sigmoid, which lie 1 / 24 apart."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.integer.fixed_point import scaling_of


class TablePosition(NamedTuple):
    """From an op's stored operand to steps of 1 / (3 * 4096), which the table takes."""

    multiplier: int
    places: int

    @classmethod
    def of(cls, op: ops.Sigmoid | ops.Tanh) -> TablePosition:
        x, result = scaling_of(op.x), scaling_of(op.output)
        if x.zero_point or result.zero_point or abs(math.log2(result.scale) + 15) >= 1e-3:
            op.reject("needs zero points of 0 on int16 tensors, and a result with the scale 2 ** -15.")
        exponent, highest = math.log2(x.scale), -11 if isinstance(op, ops.Tanh) else -12
        is_exact = abs(exponent - round(exponent)) < 1e-3 and -12 <= round(exponent) <= highest
        multiplier, places = 3 * 4096 * (2.0 ** round(exponent) if is_exact else float(x.scale)), 0
        while multiplier <= 32767 / 2 and places <= 30:
            multiplier, places = multiplier * 2, places + 1
        return cls(int(multiplier), places)

    def apply(self, stored: Array) -> Array:
        positions: Array = (stored * self.multiplier + (1 << self.places >> 1)) >> self.places
        return positions


def table_sigmoid(positions: Array) -> Array:
    """In Q0."""
    rising = _line(positions, 9, 0x7FFF << 10)
    return np.asarray(np.where(positions >= 0, rising + 512, (1 << 25) - rising + 511) >> 10)


def table_tanh(positions: Array) -> Array:
    """In Q0, as 2 * sigmoid(2x) - 1."""
    rising = _line(positions, 8, 0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(positions >= 0, rising + 128, 127 - rising) >> 8)


@functools.cache
def sigmoid_knots() -> Array:
    """Each is raised by half the gap between the curve and its line, and the last is the largest uint16."""
    curve = 65536 / (1 + np.exp(-np.arange(511) / 48))
    gaps = curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2
    return np.append(np.round(curve[:-1:2] + gaps / 2), 65535).astype(np.int64)


def _line(positions: Array, fraction_bits: int, limit: int) -> Array:
    index, fraction = np.divmod(np.abs(positions), 1 << fraction_bits)
    knots, at = sigmoid_knots(), np.minimum(index, 254)
    return np.where(index >= 255, limit, (knots[at] << fraction_bits) + fraction * np.diff(knots)[at])
