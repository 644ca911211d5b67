"""Sampling at points, detection and spectra."""

from __future__ import annotations

import numpy as np

from mir import ops

from .emitter import Emitter
from .nodes import Tensor


class ImageRules(Emitter):
    def visit_GridSample(self, op: ops.GridSample, x: Tensor, grid: Tensor) -> Tensor:
        self.require(16 if op.x.rank == 4 else 20)
        if op.x.dtype == np.float64:
            self.needs_kernel(since=20)
        mode = op.mode if self.opset >= 20 or op.mode == "nearest" else f"bi{op.mode}"
        return self.node(
            "GridSample", x, grid, mode=mode, padding_mode=op.padding, align_corners=op.align_corners
        )

    def visit_RoiAlign(self, op: ops.RoiAlign, *operands: Tensor) -> Tensor:
        self.prefer_before(22)  # for which ONNX Runtime has no kernel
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
