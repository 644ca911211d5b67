"""Convolutions, which ONNX has channels-first only."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.symbolic.dim import all_static

from .nodes import Tensor
from .window import WindowRules, auto_pad, fixed_padding


def _sliding_attributes(op: ops.Convolution) -> dict[str, Any]:
    return {
        "strides": op.strides,
        "dilations": op.dilations,
        "group": op.groups,
        "kernel_shape": all_static(op.weight.dims[2:]),
    }


class ConvolutionRules(WindowRules):
    def convolution_input(
        self, op: ops.Conv, x: Tensor, zero: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """x as the node reads it, and the node's attributes."""
        x, window, attributes = self.to_channels_first(op, x), op.weight.dims[2:], _sliding_attributes(op)
        if op.padding == "explicit":
            return x, attributes | {"pads": op.padding_before + op.padding_after}
        if (padding := fixed_padding(op, window)) is not None:
            return x, attributes | {"pads": padding.before + padding.after}
        if (automatic := auto_pad(op, window)) is not None:
            return x, attributes | automatic
        return self.pad_to_same(op, x, window, zero), attributes

    def visit_Conv(self, op: ops.Conv, x: Tensor, *parameters: Tensor) -> Tensor:
        x, attributes = self.convolution_input(op, x)
        return self.from_channels_first(op, self.node("Conv", x, *parameters, **attributes))

    def visit_DeConv(self, op: ops.DeConv, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        before, after, extra = self._cropping(op)
        # ONNX Runtime wants output_padding below the stride. The cells past that hold only the bias.
        allowed = np.minimum(extra, np.subtract(op.strides, 1))
        uncropped = np.minimum(after, extra - allowed)
        appended = extra - allowed - uncropped
        y = self.node(
            "ConvTranspose",
            self.to_channels_first(op, x),
            weight,
            None if appended.any() else bias,
            pads=[*before, *(after - uncropped)],
            output_padding=list(allowed) if allowed.any() else None,
            **_sliding_attributes(op),
        )
        if appended.any():
            y = self.pad(y, [0] * op.spatial_rank, list(appended))
            y = y if bias is None else self.add_along_channels(op, y, bias)
        return self.from_channels_first(op, y)

    def _cropping(self, op: ops.DeConv) -> Array:
        """As rows: the cells cropped before and after each axis, and those added at its end."""
        if op.padding == "explicit":
            return np.array([op.padding_before, op.padding_after, op.output_padding])
        window = self.fixed_window(op.weight.dims[2:])
        axes = op.static_geometry([1] * op.spatial_rank, window)  # it is the same at every size
        return np.transpose([(a.before, a.after, a.before + a.output + a.after - a.span) for a in axes])

    def add_along_channels(self, op: ops.Convolution, y: Tensor, bias: Tensor) -> Tensor:
        return self.node("Add", y, self.unsqueeze(bias, range(1, op.spatial_rank + 1)))
