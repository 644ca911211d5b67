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
"""Other data goes further, so clipping is judged on elements up to this much larger."""
_SAME_PEAK = 1.1
_INT16_HEADROOM = 1.5
_LEAST_SPAN = 1e-12
"""A narrower tensor counts as dead: products of such scales would underflow."""
_DEAD_PEAK = 1.0
"""Any range holds zeros, but XNNPACK refuses a layer whose result has a far finer scale than its sums."""


def int8_over(low: float, high: float) -> Quantization:
    """The range is stretched to hold zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    if high - low < _LEAST_SPAN:
        low, high = -_DEAD_PEAK, _DEAD_PEAK
    scale = np.float32((high - low) / 255)
    return Quantization(np.int8, scale, int(np.clip(round(-128 - low / float(scale)), -128, 127)))


def int16_over(low: float, high: float) -> Quantization:
    peak = max(-low, high)
    return Quantization(np.int16, np.float32((_DEAD_PEAK if peak < _LEAST_SPAN else peak) / 32767), 0)


class Histogram:
    """Of a tensor's elements, each weighted by its squared gradient. The bins grow with the magnitude."""

    def __init__(self, saturation: Bounds) -> None:
        self._saturation = saturation
        self._saturates = any(np.isfinite(bound).any() for bound in saturation)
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
        if self._saturates:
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
        filled = np.flatnonzero(self._weights)
        filled = filled[filled % (_BINS // 2) != 0]  # zero is exact
        if not may_clip or not filled.size:
            return int8_over(self._clamped_low, self._clamped_high)
        centres, weights = _centres(filled), self._weights[filled]
        usual_depth, usual_height = (self._root_extremes / self._count) ** 2
        depths, below = _ends(
            -centres, weights, -self._clamped_low, usual_depth, self._clamped_low > self.low
        )
        heights, above = _ends(
            centres, weights, self._clamped_high, usual_height, self._clamped_high < self.high
        )
        rounding = ((depths[:, None] + heights) / 255) ** 2 / 12 * weights.sum()
        errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
        depth, height = np.unravel_index(np.argmin(errors), errors.shape)
        return int8_over(-float(depths[depth]), float(heights[height]))


def _ends(
    centres: Array, weights: Array, peak: float, usual: float, is_saturated: bool
) -> tuple[Array, Array]:
    """The places at which the positive side of a range may end, and the error of clipping at each.

    `usual` is the typical peak of one sample. A range always holds it, since a transformer's outliers come in
    every sample, and saturate what follows so that they have no gradient.
    """
    # All that lies past the reader's saturation must act alike. A peak that most samples reach is a limit.
    if is_saturated or peak <= usual * _SAME_PEAK:
        return np.array([peak]), np.zeros(1)
    ends = peak * _SHARES[peak * _SHARES >= usual]
    unseen = np.minimum(centres, peak) * (min(peak / usual, _UNSEEN) if usual else _UNSEEN)
    return ends, np.maximum(unseen - ends[:, None], 0) ** 2 @ weights


def _centres(bins: Array) -> Array:
    bits = (2 * bins.astype(np.uint32) + 1) << (_DROPPED_BITS - 1)
    return np.asarray(bits.view(np.float32).astype(np.float64))
