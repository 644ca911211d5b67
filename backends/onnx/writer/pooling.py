"""Pooling. ONNX has it channels-first only, and knows one of our three ceil rules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import finite_range
from mir.symbolic.dim import bounds

from .emitter import Written, came_from
from .node_types import node_type
from .nodes import Tensor
from .window import Padding, WindowRules, auto_pad, fixed_padding


def _may_be_shorter_than_a_window(op: ops.WindowPool) -> bool:
    """Then ONNX Runtime truncates too, and counts the overhang as padding until opset 19."""
    axes = op.geometry(op.split_dims(op.x.dims)[2], op.window_size)
    return (op.rounding, op.padding) == ("truncate", "explicit") and any(
        axis.stride > 1 and bounds(axis.before + axis.input + axis.after - axis.span)[0] < 0 for axis in axes
    )


class PoolingRules(WindowRules):
    # Sliding windows

    def _pool(
        self, op_type: str, op: ops.WindowPool, x: Tensor, count: int = 1, **attributes: Any
    ) -> list[Tensor]:
        if 0 in op.split_dims(op.output.dims)[2]:
            self.refuse("a pooling whose window does not fit its input", "Give it a larger --shape.")
        if max(op.dilations) > 1:
            if op_type == "AveragePool":
                self.require(19, "dilated average pooling")
            attributes["dilations"] = op.dilations
        return self.nodes(op_type, count, x, kernel_shape=op.window_size, strides=op.strides, **attributes)

    def _native_padding(self, op: ops.WindowPool, padding: Padding | None) -> dict[str, Any] | None:
        """Attributes under which neither padding nor overhang counts, if ONNX Runtime accepts any."""
        if padding is None:
            return auto_pad(op, op.window_size)

        def fits(after: list[int]) -> bool:
            return all(
                max(sides) < size for *sides, size in zip(padding.before, after, op.window_size, strict=True)
            )

        if fits(padding.end):
            return {"pads": padding.before + padding.end}
        if op.rounding == "ceil" and fits(padding.after):
            self.since(22)  # before it, ONNX's shape inference kept a window that starts in the padding
            return {"pads": padding.before + padding.after, "ceil_mode": 1}
        return None

    def _padded(
        self, op: ops.WindowPool, x: Tensor, padding: Padding | None, fill: Tensor | None = None
    ) -> Tensor:
        """x with its declared padding and its overhang."""
        if padding is None:
            return self.pad_to_same(op, x, op.window_size, fill)
        return self.pad(x, padding.before, padding.end, fill)

    def visit_AvgPool(self, op: ops.AvgPool, x: Tensor) -> Tensor:
        x, padding = self.to_channels_first(op, x), fixed_padding(op, op.window_size)
        native = self._native_padding(op, padding)
        if op.divisor is not None and _may_be_shorter_than_a_window(op):
            self.prefer_before(19)
            is_too_new = max(op.dilations) > 1 or (self.opset >= 19 and not self.is_trial)
            if is_too_new and not came_from(op, "AveragePool"):
                self.refuse("a divisor for a window that may overhang, from opset 19 on")
        overhangs = (padding is not None and any(padding.overhang)) or _may_be_shorter_than_a_window(op)
        counts_all = op.divisor is not None or (op.include_pad and not overhangs)
        is_padded = op.padding != "explicit" or any(op.padding_before + op.padding_after)
        if native is not None and "ceil_mode" not in native and counts_all:
            y = self._pool("AveragePool", op, x, count_include_pad=1, **native)[0]
        elif native is not None and not (op.include_pad and is_padded) and op.divisor is None:
            y = self._pool("AveragePool", op, x, **native)[0]
        else:
            y = self._whole_window_mean(op, self._padded(op, x, padding))
            if not counts_all:
                y = self.node("Div", y, self._counted_share(op, x, padding))
        if op.divisor is not None and op.divisor != math.prod(op.window_size):
            y = self.node("Mul", y, self.number(math.prod(op.window_size) / op.divisor, op))
        return self.from_channels_first(op, y)

    def _whole_window_mean(self, op: ops.AvgPool, x: Tensor) -> Tensor:
        return self._pool("AveragePool", op, x, count_include_pad=1)[0]

    def _counted_share(self, op: ops.AvgPool, x: Tensor, padding: Padding | None) -> Tensor:
        """The part of each window that counts in its divisor."""
        plane = self.concat([self.ints([1, 1]), self.dims(x, range(2, op.x.rank))])
        counted = self.node("Expand", self.number(1, op), plane)
        if op.include_pad and padding is not None:
            counted = self.pad(counted, padding.before, padding.after, self.number(1, op))
            padding = Padding([0] * op.spatial_rank, [0] * op.spatial_rank, padding.overhang)
        return self._whole_window_mean(op, self._padded(op, counted, padding))

    def visit_MaxPool(self, op: ops.MaxPool, x: Tensor) -> Written:
        x, padding = self.to_channels_first(op, x), fixed_padding(op, op.window_size)
        native = self._native_padding(op, padding)
        if native is None:
            if op.indices is not None:
                self.refuse("the indices of a max pooling that needs a Pad before it")
            lowest, _ = finite_range(op.x.known_dtype)
            x, native = self._padded(op, x, padding, self.number(lowest, op)), {}
        if op.indices is None:
            return self.from_channels_first(op, self._pool("MaxPool", op, x, **native)[0])
        order = int(op.indices == "tensor_column_major")
        y, indices = self._pool("MaxPool", op, x, 2, storage_order=order, **native)
        return [self.from_channels_first(op, result) for result in (y, self._rebase(op, x, indices))]

    def _rebase(self, op: ops.MaxPool | ops.AdaptiveMaxPool, x: Tensor, indices: Tensor) -> Tensor:
        """From positions in the whole channels-first tensor to the op's own kind of index."""
        if op.indices != "plane" and op.data_format == "NCHW":
            return indices
        plane = self.reduce("ReduceProd", self.dims(x, range(2, op.x.rank)), [0])
        within = self.node("Mod", indices, plane)
        if op.indices == "plane":
            return within
        channels, plane_number = self.dims(x, 1), self.node("Div", indices, plane)
        pixel = self.node("Add", self.node("Mul", self.node("Div", plane_number, channels), plane), within)
        return self.node("Add", self.node("Mul", pixel, channels), self.node("Mod", plane_number, channels))

    # Whole planes and adaptive windows

    def visit_GlobalPool(self, op: ops.GlobalPool, x: Tensor) -> Written:
        is_native = op.data_format == "NCHW" and self.may_be_real(op.x)
        return self.node(node_type(op), x) if is_native else self.decomposed(op, x)

    def _adaptive_taps(self, x: Tensor, axis: int, count: int) -> Tensor:
        """Positions as (count, widest window), each row filled up by repeating its last one."""
        size, divisor = self.dims(x, axis), self.ints(count)
        numbers = np.arange(count).reshape(-1, 1)
        first = self.node("Div", self.node("Mul", self.ints(numbers), size), divisor)
        last = self.node(
            "Div", self.node("Sub", self.node("Mul", self.ints(numbers + 1), size), self.ints(1)), divisor
        )
        widest = self.node("Add", self.node("Div", size, divisor), self.ints(2))
        taps = self.node("Add", first, self.arange(widest))
        return self.node("Min", taps, last)

    @staticmethod
    def _even_windows(op: ops.AdaptivePool) -> list[int] | None:
        """The window size, where the adaptive windows tile the input."""
        windows = []
        for size, count in zip(op.split_dims(op.x.dims)[2], op.output_size, strict=True):
            if count is not None and (not isinstance(size, int) or size % count):
                return None
            windows.append(size // count if count is not None and isinstance(size, int) else 1)
        return windows

    def visit_AdaptivePool(self, op: ops.AdaptivePool, x: Tensor) -> Written:
        if isinstance(op, ops.AdaptiveMaxPool) and op.indices is not None:
            return self._adaptive_max_with_indices(op, x)
        is_average, windows = isinstance(op, ops.AdaptiveAvgPool), self._even_windows(op)
        if is_average and not self.may_be_real(op.x):
            self.refuse(f"this op on {op.x.dtype}", "Cast its operands first.")
        if is_average and set(op.output_size) == {1}:
            return self.from_channels_first(op, self.node("GlobalAveragePool", self.to_channels_first(op, x)))
        if windows is None:
            return self.decomposed(op, x)
        op_type, x = "AveragePool" if is_average else "MaxPool", self.to_channels_first(op, x)
        return self.from_channels_first(op, self.node(op_type, x, kernel_shape=windows, strides=windows))

    def _adaptive_max_with_indices(self, op: ops.AdaptiveMaxPool, x: Tensor) -> Written:
        y = x = self.to_channels_first(op, x)
        if op.indices == "tensor_column_major":
            self.refuse("column-major indices of an adaptive pooling")
        indices = self.node("Reshape", self.arange(self.node("Size", x)), self.node("Shape", x))
        # The last axis goes first, so that of equal maxima the first in row-major order wins.
        for axis, count in reversed(list(enumerate(op.output_size, start=2))):
            if count is not None:
                taps = self._adaptive_taps(x, axis, count)
                cells = self.node("Gather", y, taps, axis=axis)
                winners = self.node("ArgMax", cells, axis=axis + 1)
                chosen = self.node(
                    "GatherElements", self.node("Gather", indices, taps, axis=axis), winners, axis=axis + 1
                )
                indices = self.node("Squeeze", chosen, self.ints([axis + 1]))
                y = self.reduce("ReduceMax", cells, [axis + 1], keep_dims=False)
        return [self.from_channels_first(op, result) for result in (y, self._rebase(op, x, indices))]
