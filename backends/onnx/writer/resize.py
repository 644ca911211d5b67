"""Resize, steered around the places where ONNX Runtime's differs from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.passes.transposes import inverse
from mir.symbolic.dim import Size, all_static, bounds

from .emitter import Emitter, came_from
from .nodes import Tensor

_EXACT_DENOMINATOR = 16  # a multiple of 1/16 times a size is exact in float32, for results up to 2^20
_MARGIN = 2**-22  # above the two float32 roundings, of the scale and of its product with the size


def _interpolation_order(op: ops.Resize) -> list[int]:
    """ONNX Runtime interpolates behind the first two axes. Only bilinear is right channels-last too."""
    others = [axis for axis in range(op.x.rank) if axis not in op.axes]
    is_bilinear = (op.mode, op.x.rank, others) == ("linear", 4, [0, 3]) and not op.antialias
    stays = op.mode == "nearest" or is_bilinear or op.x.rank < 4 or len(others) < 2 or others[:2] == [0, 1]
    if stays:
        return list(range(op.x.rank))
    # Its optimiser undoes a plain NHWC-to-NCHW transpose, and then skips an axis that a scale leaves as long.
    may_keep_size = any(
        not isinstance(old, int) or old == new
        for old, new in ((op.x.dims[axis], op.output.dims[axis]) for axis in op.axes)
    )
    if may_keep_size and _has_fractional_scales(op):
        others.reverse()
    return [*others, *op.axes]


def _has_fractional_scales(op: ops.Resize) -> bool:
    scales = op.target.constant
    return is_float(op.target.known_dtype) and (scales is None or bool((scales % 1).any()))


def _may_be_copied(op: ops.Resize) -> bool:
    """Whether a scale may resample an axis without changing its size. ONNX Runtime copies such an axis.

    A Resize that came from ONNX is left to do as it did.
    """
    if not is_float(op.target.known_dtype) or came_from(op, "Resize") or came_from(op, "Upsample"):
        return False
    if op.coordinates not in ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn"):
        return False  # the others stretch by the sizes
    return (scales := op.target.constant) is None or any(
        scale > 1 + _MARGIN and max(bounds(op.x.dims[axis])[0], 2) * (scale - 1) < 1
        for axis, scale in zip(op.axes, scales.tolist(), strict=True)
    )


class ResizeRules(Emitter):
    def visit_Resize(self, op: ops.Resize, x: Tensor, target: Tensor, region: Tensor | None = None) -> Tensor:
        if not _may_be_copied(op):
            return self._resize(op, x, target, region, all_static([op.x.dims[axis] for axis in op.axes]))
        # Pad those axes at their ends until they grow, and cut the result back.
        lengths = self._lengths_that_grow(target)
        wanted = self.node("ScatterElements", self.ints([0] * op.x.rank), self.ints(op.axes), lengths)
        missing = self.node("Max", self.node("Sub", wanted, self.node("Shape", x)), self.ints(0))
        pads = self.concat([self.ints([0] * op.x.rank), missing])

        def resized(x: Tensor, mode: str) -> Tensor:
            return self._resize(op, self.node("Pad", x, pads, mode=mode), target, region, None)

        if op.exclude_outside and op.mode == "cubic":  # The added cells must carry no weight.
            ones = self.node("Expand", self.number(1, op), self.node("Shape", x))
            y = self.node("Div", resized(x, "constant"), resized(ones, "constant"))
        else:
            y = resized(x, "edge")
        sizes = self.node("Mul", self.cast(self.dims(x, op.axes), op.target.known_dtype), target)
        starts = self.ints([0] * len(op.axes))
        return self.node("Slice", y, starts, self.cast(sizes, np.int64), self.ints(op.axes))

    def _lengths_that_grow(self, scales: Tensor) -> Tensor:
        """For each scale, a length that it enlarges; 0 for one that enlarges none."""
        zero, one, margin = (self.constant(number, np.float64) for number in (0, 1, _MARGIN))
        excess = self.node("Sub", self.cast(scales, np.float64), one)
        lengths = self.node("Add", self.node("Div", one, excess), self.constant(2, np.float64))
        return self.cast(self.node("Where", self.node("Greater", excess, margin), lengths, zero), np.int64)

    def _resize(
        self, op: ops.Resize, x: Tensor, target: Tensor, region: Tensor | None, lengths: list[int] | None
    ) -> Tensor:
        """`lengths` are those of the axes of x that are resized, where they are fixed."""
        attributes: dict[str, Any] = {
            "mode": op.mode,
            "coordinate_transformation_mode": op.coordinates,
            "nearest_mode": op.nearest,
            "cubic_coeff_a": op.cubic_coefficient,
            "exclude_outside": op.exclude_outside,
            "extrapolation_value": op.extrapolation,
        }
        if op.coordinates == "half_pixel_symmetric":
            self.require(19, "these coordinates")
        if op.coordinates == "tf_half_pixel_for_nn":
            if (op.mode, op.nearest) != ("nearest", "floor"):
                self.refuse("tf_half_pixel_for_nn coordinates since opset 13, but for nearest with floor")
            attributes |= {
                "coordinate_transformation_mode": "half_pixel",
                "nearest_mode": "round_prefer_ceil",
            }
        if op.antialias or op.aspect_ratio != "stretch":
            self.require(18, "antialiasing or a kept aspect ratio")
            attributes |= {"antialias": op.antialias, "keep_aspect_ratio_policy": op.aspect_ratio}
        by_scales = is_float(op.target.known_dtype)
        if by_scales and op.target.dtype != np.float32:
            target = self._float32_scales(op, x, target, lengths)
        order = _interpolation_order(op)
        x, axes = self.transpose(x, order), [order.index(axis) for axis in op.axes]
        if axes != list(range(op.x.rank)):
            is_simple = region is None and op.aspect_ratio == "stretch"
            if not is_simple:
                self.require(18, "this Resize on some axes only")
            if (
                is_simple
                and (
                    whole := self._for_every_axis(
                        x, [op.x.dims[axis] for axis in order], axes, target, by_scales
                    )
                )
                is not None
            ):
                target = whole
            else:
                attributes["axes"] = axes
        y = self.node("Resize", x, region, *((target,) if by_scales else (None, target)), **attributes)
        return self.transpose(y, inverse(order))

    def _float32_scales(self, op: ops.Resize, x: Tensor, scales: Tensor, static: list[int] | None) -> Tensor:
        """The nearest float32 scales that give the sizes which the op's own scales give.

        floor(360 * 0.7) is 251 in float64 and 252 in float32, so each scale is kept a few float32 roundings
        away from those that give the next size up or down.
        """
        known = scales.array
        if known is not None and not (known * _EXACT_DENOMINATOR % 1).any():
            return self.constant(known, np.float32)
        if op.target.dtype != np.float64:
            return self.cast(scales, np.float32)
        if known is not None and static is not None:
            sizes, divisors = np.floor(static * known), np.maximum(static, 1)
            bounded = np.clip(known, sizes / divisors * (1 + _MARGIN), (sizes + 1) / divisors * (1 - _MARGIN))
            return self.constant(np.where(known % 1, bounded, known), np.float32)
        one = self.constant(1, np.float64)
        lengths = self.node("Max", self.cast(self.dims(x, op.axes), np.float64), one)
        below = self.node("Floor", self.node("Mul", lengths, scales))
        lowest, highest = (
            self.node("Mul", self.node("Div", size, lengths), self.constant(factor, np.float64))
            for size, factor in ((below, 1 + _MARGIN), (self.node("Add", below, one), 1 - _MARGIN))
        )
        nudged = self.node("Min", self.node("Max", scales, lowest), highest)
        is_whole = self.node("Equal", self.node("Floor", scales), scales)
        return self.node("Where", is_whole, self.cast(scales, np.float32), self.cast(nudged, np.float32))

    def _for_every_axis(
        self, x: Tensor, dims: Sequence[Size], axes: list[int], target: Tensor, by_scales: bool
    ) -> Tensor | None:
        """The target with an entry for each axis; None where the `axes` attribute is the shorter way."""
        unchanged = [1 if by_scales or axis in axes else size for axis, size in enumerate(dims)]
        dtype = np.float32 if by_scales else np.int64
        if target.array is not None and all(isinstance(size, int) for size in unchanged):
            whole = np.array(unchanged, dtype)
            whole[axes] = target.array
            return self.constant(whole)
        if self.since(18):
            return None
        start = self.constant(np.ones(len(dims)), dtype) if by_scales else self.node("Shape", x)
        return self.node("ScatterElements", start, self.ints(axes), target)
