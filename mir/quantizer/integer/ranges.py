"""Chooses a tensor's range by the error that it causes in the outputs."""

from __future__ import annotations

import numpy as np

from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.quantizer.integer.gates import Bounds

_DROPPED_BITS = 18
"""The leading bits of a float32 number a bin. That leaves 5 of the fraction, so a bin is 3% wide at most."""
_BINS = 1 << (32 - _DROPPED_BITS)
_SHARES = 2.0 ** -np.arange(-1, 6, 1 / 8)
"""Of the observed extreme, at which a range may end."""
_CLIPPING_WEIGHT = 2.0
"""Clipping errs to one side, so neighbours' errors add up where those of rounding cancel."""
_UNSEEN = 1.4
"""Other data goes further than the samples, so clipping is judged on elements this much larger."""
_INT16_HEADROOM = 1.5
_LEAST_SPAN = 1e-6


def int8_over(low: float, high: float) -> Quantization:
    """The range is stretched to hold zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = np.float32(max(high - low, _LEAST_SPAN) / 255)
    return Quantization(np.int8, scale, int(np.clip(round(-128 - low / float(scale)), -128, 127)))


def int16_over(low: float, high: float) -> Quantization:
    return Quantization(np.int16, np.float32(max(-low, high, _LEAST_SPAN) / 32767), 0)


class Histogram:
    """Of a tensor's elements, each weighted by its squared gradient. The bins grow with the magnitude."""

    def __init__(self, saturation: Bounds) -> None:
        self._saturation = saturation
        self._is_saturated = [bool(np.all(np.isfinite(bound))) for bound in saturation]
        self._weights = np.zeros(_BINS)
        self._root_extremes = np.zeros(2)  # summed over samples; by the root, rare outliers count little
        self._count = 0
        self.low = self.high = 0.0
        self._clamped_low = self._clamped_high = 0.0

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    def add(self, x: Array, gradient: Array | None) -> None:
        if not x.size:
            return
        low, high = float(x.min()), float(x.max())
        self.low, self.high = float(np.minimum(self.low, low)), float(np.maximum(self.high, high))
        if any(self._is_saturated):
            x = np.clip(x, *self._saturation, dtype=np.float32)
            low, high = float(x.min()), float(x.max())
        self._clamped_low, self._clamped_high = min(self._clamped_low, low), max(self._clamped_high, high)
        if gradient is not None:
            bins = np.ascontiguousarray(x).view(np.uint32).reshape(-1) >> _DROPPED_BITS
            weights = np.bincount(bins, np.square(gradient).reshape(-1), _BINS)
            if 0 < (total := weights.sum()) < np.inf:
                self._weights += weights / total  # so that one unstable sample cannot outweigh the rest
                live = _centres(np.flatnonzero(weights))
                self._root_extremes += np.sqrt([-live.min(initial=0), live.max(initial=0)])
                self._count += 1

    def as_int16(self, limit: float) -> Quantization:
        """`limit` is a magnitude that the tensor cannot pass."""
        return int16_over(0, min(max(-self.low, self.high) * _INT16_HEADROOM, limit))

    def as_int8(self, *, may_clip: bool) -> Quantization:
        """A side that reaches its reader's saturation ends there: all that lies beyond must act alike."""
        filled = np.flatnonzero(self._weights)
        filled = filled[filled % (_BINS // 2) != 0]  # zero is exact
        if not may_clip or not filled.size:
            return int8_over(self._clamped_low, self._clamped_high)
        centres, weights = _centres(filled).clip(self._clamped_low, self._clamped_high), self._weights[filled]
        lows = self._clamped_low * (np.ones(1) if self._is_saturated[0] else _SHARES)
        highs = self._clamped_high * (np.ones(1) if self._is_saturated[1] else _SHARES)
        stretch = [1 if is_fixed else _UNSEEN for is_fixed in self._is_saturated]
        below = np.maximum(lows[:, None] - centres * stretch[0], 0) ** 2 @ weights
        above = np.maximum(centres * stretch[1] - highs[:, None], 0) ** 2 @ weights
        rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * weights.sum()
        errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
        # A transformer's outliers come in every sample. They saturate what follows, so they have no gradient.
        usual_low, usual_high = (self._root_extremes / self._count) ** 2
        errors[-lows < min(usual_low, -lows[0])] = errors[:, highs < min(usual_high, highs[0])] = np.inf
        low, high = np.unravel_index(np.argmin(errors), errors.shape)
        return int8_over(float(lows[low]), float(highs[high]))


def _centres(bins: Array) -> Array:
    bits = (2 * bins.astype(np.uint32) + 1) << (_DROPPED_BITS - 1)
    return np.asarray(bits.view(np.float32).astype(np.float64))
