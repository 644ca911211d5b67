"""Resampling, detection and spectra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.passes.transposes import inverse
from mir.symbolic.dim import Size

from .emitter import Emitter
from .nodes import Tensor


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


class ImageRules(Emitter):
    def visit_Resize(self, op: ops.Resize, x: Tensor, target: Tensor, region: Tensor | None = None) -> Tensor:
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
            target = self._narrowed_scales(op, target)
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

    def _narrowed_scales(self, op: ops.Resize, scales: Tensor) -> Tensor:
        """As float32, rounded up where rounding down would lose the output a cell."""
        if scales.array is None:
            return self.cast(scales, np.float32)
        narrow = scales.array.astype(np.float32)
        return self.constant(
            np.where(narrow < scales.array, np.nextafter(narrow, np.float32(np.inf)), narrow)
        )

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

    def visit_GridSample(self, op: ops.GridSample, x: Tensor, grid: Tensor) -> Tensor:
        self.require(16 if op.x.rank == 4 else 20)
        if op.x.dtype == np.float64:
            self.since(20)  # before it, ONNX Runtime samples float32 only
        mode = op.mode if self.opset >= 20 or op.mode == "nearest" else f"bi{op.mode}"
        return self.node(
            "GridSample", x, grid, mode=mode, padding_mode=op.padding, align_corners=op.align_corners
        )

    def visit_RoiAlign(self, op: ops.RoiAlign, *operands: Tensor) -> Tensor:
        if op.half_pixel:
            self.require(16, "half-pixel boxes")
        coordinates = "half_pixel" if op.half_pixel else "output_half_pixel"
        return self.node(
            "RoiAlign",
            *operands,
            output_height=op.output_size[0],
            output_width=op.output_size[1],
            mode=op.mode,
            sampling_ratio=op.sampling_ratio,
            spatial_scale=op.spatial_scale,
            coordinate_transformation_mode=coordinates if self.opset >= 16 else None,
        )

    def visit_NonMaxSuppression(self, op: ops.NonMaxSuppression, *operands: Tensor) -> Tensor:
        return self.node("NonMaxSuppression", *operands, center_point_box=op.centered)

    def visit_DFT(self, op: ops.DFT, x: Tensor, length: Tensor | None = None) -> Tensor:
        self.require(17)
        attributes = {"inverse": op.inverse, "onesided": op.one_sided}
        if self.opset >= 20:
            return self.node("DFT", x, length, self.ints(op.axis), **attributes)
        return self.node("DFT", x, length, axis=op.axis, **attributes)
