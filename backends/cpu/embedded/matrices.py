"""A layer's weights, bias and multipliers, in the forms that the kernels take."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir.integer.fixed_point import Multiplier, Scaling
from mir.integer.rescaling import Rescaling

from ..ir.views import INT8, INT16, INT32, Array, DType, TensorView
from ..lowering.builder import NoKernelError
from .cores import Core
from .routine import Fields, Parameters, c_type, short_name

INT64 = np.dtype(np.int64)
_LARGEST_SUM = 2**31 - 2**18
"""The bound for int32 sums. It leaves room to add twice a 16-bit zero point."""
_SHIFTING_RIGHT = ("saturate", "clamp", "plain")


class Result(NamedTuple):
    """The stored integers that a layer gives, after its activation."""

    dtype: DType
    zero_point: int
    low: int
    high: int


class Matrix:
    """Chooses the cheapest sums and the cheapest rescaling that are exact for every input.

    `rows` holds each output channel's weights, less their zero point. With `folds`, the bias makes up for the
    input's zero point, so that kernels multiply the stored integers.
    """

    def __init__(
        self,
        rows: Array,
        bias: Array,
        x: Scaling,
        rescaling: Rescaling,
        result: Result,
        *,
        folds: bool = True,
    ) -> None:
        self.x, self.result = x, result
        rows, bias, rescaling = _with_constant_channels_cleared(rows, bias, x, rescaling, result)
        self.rows, self.rescaling = rows, rescaling
        self.bias = bias - x.zero_point * rows.sum(1, dtype=np.int64) if folds else bias
        self.bound = int(np.maximum(*map(np.abs, _extremes(rows, bias, x))).max())
        largest_input = -x.lowest if folds else x.highest - x.lowest
        partial = np.abs(self.bias) + largest_input * np.abs(rows).sum(1, dtype=np.int64)
        self.sum = INT32 if max(self.bound, partial.max()) <= _LARGEST_SUM else INT64
        self.rescale = (
            rescale_for(rescaling, self.bound, result) if self.sum == INT32 else WIDE[rescaling.method]
        )
        self.per_channel = len(set(rescaling.factors.tolist())) > 1

        self.weight: DType = INT8
        self.weight_zero_point = 0
        least, greatest = int(rows.min()), int(rows.max())
        if least < -128 or greatest > 127:
            if folds and greatest - least <= 255 and x.dtype == INT8 and rows.shape[1] < 2**15:
                self.weight_zero_point = -128 - least
            else:
                self.weight = INT16 if least >= -(2**15) and greatest < 2**15 else INT32

    @property
    def has_plain_bytes(self) -> bool:
        """Whether its weights are int8 without a zero point, and its sums fit 32 bits."""
        return (self.weight, self.weight_zero_point, self.sum) == (INT8, 0, INT32)

    def parameters(self, core: Core) -> Parameters:
        is_bytes = (self.x.dtype, self.weight, self.sum) == (INT8, INT8, INT32)
        operands = "x".join(map(short_name, (self.x.dtype, self.weight))) + "_wide" * (self.sum == INT64)
        variant = [operands, short_name(self.result.dtype), self.rescale]
        variant += ["tensor"] * (not self.per_channel) + ["offset"] * bool(self.weight_zero_point)
        return {
            "x": c_type(self.x.dtype),
            "w": c_type(self.weight),
            "y": c_type(self.result.dtype),
            "sum": c_type(self.sum),
            "operands": operands,
            "variant": "_".join(variant),
            "rescale": self.rescale,
            "bytes": is_bytes,
            "per_channel": self.per_channel,
            "weight_offset": bool(self.weight_zero_point),
            "interleaved": core.dsp and not core.helium and is_bytes and self.has_plain_bytes,
            "vector_store": self.rescale in ("plain", "nearest")
            or (self.rescale in _SHIFTING_RIGHT and self.result.dtype == INT8),
            "nearest": self.rescale == "nearest",
            "plain": self.rescale == "plain",
        }

    def dense(self, core: Core) -> Fields:
        """A `struct dense` for dense.h."""
        weights = (self.rows + self.weight_zero_point).astype(self.weight)
        if self.parameters(core)["interleaved"]:
            fours, twos, ones = np.split(weights, [len(weights) // 4 * 4, len(weights) // 2 * 2])
            weights = np.concatenate([_in_blocks(fours, 4), _in_blocks(twos, 2), ones.reshape(-1)])
        return self._dense(weights, 0)

    def pairs(self) -> Fields:
        """A `struct dense` for pairs.h."""
        spare, depth = len(self.rows) % 2, self.rows.shape[1]
        return self._dense(
            _interleaved(np.pad(self.rows.astype(INT8), ((0, spare), (0, -depth % 4))), 2), spare
        )

    def depthwise(self, lanes: int) -> Fields:
        """The members of a `struct depthwise` but its window."""
        starts = np.minimum(np.arange(0, len(self.rows), lanes), len(self.rows) - lanes)
        weights = self.rows[starts[:, None] + np.arange(lanes)].swapaxes(1, 2).astype(self.weight)
        return self._constants(weights, 0)

    def _dense(self, weights: Array, spare: int) -> Fields:
        outputs, depth = self.rows.shape
        sizes = {"depth": depth, "outputs": outputs, "weight_zero_point": self.weight_zero_point}
        return sizes | self._constants(weights, spare)

    def _constants(self, weights: Array, spare: int) -> Fields:
        factors = self.rescaling.factors
        factors = np.pad(factors, (0, spare), "edge") if self.per_channel else factors[:1]
        return {
            "weights": TensorView.constant(weights),
            "bias": TensorView.constant(np.pad(self.bias, (0, spare)).astype(self.sum)),
            "scaling": scaling_fields(self.rescale, factors, self.result),
        }

    def generalize(self, rescale: str, per_channel: bool) -> None:
        """Takes a slower rescaling that serves other matrices too, so that they can share a kernel."""
        self.rescale, self.per_channel = rescale, per_channel
        self.rescaling = self.rescaling._replace(
            factors=np.broadcast_to(self.rescaling.factors, len(self.rows))
        )


WIDE = {"twice": "wide", "once": "once", "double": "exact", "float": "float"}
"""For each method, the function in rescale.h that takes any sum."""


def rescale_for(rescaling: Rescaling, bound: int, result: Result) -> str:
    """The cheapest function in rescale.h for sums no larger than `bound`."""
    mantissa, shift = Multiplier.of(rescaling.factors)
    is_moderate = np.all((rescaling.factors >= 2.0**-22) & (rescaling.factors < 2**9))
    if rescaling.method == "double" and is_moderate and result.dtype == INT8:
        return "nearest"
    if rescaling.method != "twice" or not mantissa.all() or bound << max(int(shift.max()), 0) > _LARGEST_SUM:
        return WIDE[rescaling.method]
    if shift.max() >= 0:
        return "twice"
    return "saturate" if (result.dtype, result.low, result.high) == (INT8, -128, 127) else "clamp"


def scaling_fields(rescale: str, factors: Array, result: Result) -> Fields:
    """A `struct scaling` for that function of rescale.h."""
    multiplier, shifts = Multiplier.of(factors), None
    if rescale == "float":
        multipliers = factors.astype(np.float32)
    elif rescale in ("nearest", "exact"):
        fraction, exponent = np.frexp(factors.clip(2.0**-70, 2.0**20))
        bits = np.ldexp(fraction, 53).astype(np.uint64) << np.uint64(11) | (32 - exponent).astype(np.uint64)
        multipliers = np.stack([bits >> np.uint64(32), bits], 1).astype(np.uint32)
    elif rescale == "once":
        multipliers, shifts = multiplier.short_mantissa.astype(INT32), 14 - multiplier.shift
        if shifts.min() < 0:
            raise NoKernelError("its scales are too far apart")
    else:
        multipliers = multiplier.mantissa.astype(INT32)
        shifts = -multiplier.shift - 1 if rescale in _SHIFTING_RIGHT else multiplier.shift.clip(max=127)
    return {
        "multipliers": TensorView.constant(multipliers),
        **({} if shifts is None else {"shifts": TensorView.constant(shifts.astype(INT8))}),
        "zero_point": result.zero_point,
        "low": result.low,
        "high": result.high,
    }


def _interleaved(weights: Array, channels: int) -> Array:
    """The rows in groups of `channels`, within which each gives four weights in turn."""
    return weights.reshape(len(weights) // channels, channels, weights.shape[1] // 4, 4).swapaxes(1, 2)


def _in_blocks(weights: Array, channels: int) -> Array:
    """As `dot_rows` in dsp.h reads them."""
    count, depth = len(weights) // channels, weights.shape[1]
    whole, rest = np.split(weights, [depth // 4 * 4], axis=1)
    parts = _interleaved(whole, channels), rest.reshape(count, channels, depth % 4).swapaxes(1, 2)
    return np.hstack([part.reshape(count, part.size // max(count, 1)) for part in parts]).reshape(-1)


def _extremes(rows: Array, bias: Array, x: Scaling) -> tuple[Array, Array]:
    """The least and the greatest sum of each channel."""
    up, down = rows.clip(min=0).sum(1, dtype=np.int64), rows.clip(max=0).sum(1, dtype=np.int64)
    low, high = x.lowest - x.zero_point, x.highest - x.zero_point
    return bias + up * low + down * high, bias + up * high + down * low


def _with_constant_channels_cleared(
    rows: Array, bias: Array, x: Scaling, rescaling: Rescaling, result: Result
) -> tuple[Array, Array, Rescaling]:
    """The same layer, with zero weights and a small bias in each extreme channel whose result is constant.

    Quantizers give a vanishing scale and a saturated bias to a channel whose weights died in training.
    That would force 64-bit sums on the whole layer.
    """
    bias = np.broadcast_to(bias, len(rows))
    low, high = result.low - result.zero_point, result.high - result.zero_point
    least, greatest = (rescaling.apply(sums).clip(low, high) for sums in _extremes(rows, bias, x))
    is_extreme = (np.abs(bias) > 2**30) | (rescaling.factors < 2.0**-31) | (rescaling.factors >= 0.5)
    cleared = (least == greatest) & is_extreme
    if not cleared.any():
        return rows, bias, rescaling
    return (
        np.where(cleared[:, None], 0, rows),
        np.where(cleared, 4 * least.astype(np.int64), bias),
        rescaling._replace(factors=np.where(cleared, 0.25, rescaling.factors)),
    )
