"""Convolution and pooling. ONNX has them channels-first only, and knows one of our three ceil rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mir import ops
from mir.core.dim import Size
from mir.core.types import is_float

from .emitter import Emitter, Written
from .nodes import Tensor


class Padding(NamedTuple):
    before: list[int]
    after: list[int]
    overhang: list[int]
    """The further cells at the end with which rounding down gives the op's output size."""

    @property
    def end(self) -> list[int]:
        return [after + overhang for after, overhang in zip(self.after, self.overhang, strict=True)]


def _fixed_padding(op: ops.Window, window: Sequence[Size]) -> Padding | None:
    """None where SAME padding varies with the input's size."""
    padding = Padding([], [], [])
    for index, axis in enumerate(op.geometry(op.split_dims(op.x.dims)[2], window)):
        if not isinstance(axis.before, int) or not isinstance(axis.after, int):
            return None
        reach = (axis.output - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1
        overhang = reach - (axis.before + axis.input + axis.after)
        if not isinstance(overhang, int):
            overhang = op.overhang_allowed(index) if op.padding == "explicit" else 0
        padding.before.append(axis.before)
        # Padding wider than the window would add windows that the ceil rules drop.
        padding.after.append(axis.after + min(op.overhang_allowed(index), 0))
        padding.overhang.append(max(overhang, 0))
    return padding


class WindowRules(Emitter):
    def _same_padding(self, op: ops.Window) -> str:
        if max(op.dilations) > 1:
            self.refuse(
                "dilated SAME padding on a free size so that ONNX Runtime runs it", "Fix it with --shape."
            )
        return op.padding.upper()

    def _convolution_attributes(self, op: ops.Convolution) -> dict[str, Any]:
        window = op.weight.dims[2:]
        attributes: dict[str, Any] = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
        if all(isinstance(size, int) for size in window):
            attributes["kernel_shape"] = window
        if op.padding == "explicit":
            return attributes | {"pads": op.padding_before + op.padding_after}
        if (padding := _fixed_padding(op, window)) is not None:
            return attributes | {"pads": padding.before + padding.after}
        return attributes | {"auto_pad": self._same_padding(op)}

    def visit_Conv(self, op: ops.Conv, x: Tensor, *parameters: Tensor) -> Tensor:
        x, attributes = self.to_channels_first(op, x), self._convolution_attributes(op)
        return self.from_channels_first(op, self.node("Conv", x, *parameters, **attributes))

    def visit_DeConv(self, op: ops.DeConv, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        attributes, extra = self._convolution_attributes(op), list(op.output_padding)
        if op.padding != "explicit":  # a window narrower than the stride leaves SAME cells to add
            for axis, window in enumerate(op.weight.dims[2:]):
                if isinstance(window, int):
                    extra[axis] = max(extra[axis], op.strides[axis] - (window - 1) * op.dilations[axis] - 1)
        x = self.to_channels_first(op, x)
        y = self.node(
            "ConvTranspose", x, weight, bias, output_padding=extra if any(extra) else None, **attributes
        )
        return self.from_channels_first(op, y)

    # Sliding windows

    def _pool(
        self, op_type: str, op: ops.WindowPool, x: Tensor, count: int = 1, **attributes: Any
    ) -> list[Tensor]:
        if max(op.dilations) > 1:
            if op_type == "AveragePool":
                self.require(19, "dilated average pooling")
            attributes["dilations"] = op.dilations
        return self.nodes(op_type, count, x, kernel_shape=op.window_size, strides=op.strides, **attributes)

    def _pad(self, x: Tensor, before: list[int], after: list[int], fill: Tensor | None = None) -> Tensor:
        return (
            self.node("Pad", x, self.ints([0, 0, *before, 0, 0, *after]), fill) if any(before + after) else x
        )

    def _native_padding(self, op: ops.WindowPool, padding: Padding | None) -> dict[str, Any] | None:
        """Attributes under which neither padding nor overhang counts, if ONNX Runtime accepts any."""
        if padding is None:
            return {"auto_pad": self._same_padding(op)}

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

    def visit_AvgPool(self, op: ops.AvgPool, x: Tensor) -> Tensor:
        x, padding = self.to_channels_first(op, x), _fixed_padding(op, op.window_size)
        native = self._native_padding(op, padding)
        counts_all = op.divisor is not None or (op.include_pad and not (padding and any(padding.overhang)))
        if native is not None and "ceil_mode" not in native and counts_all:
            y = self._pool("AveragePool", op, x, count_include_pad=1, **native)[0]
        elif native is not None and not op.include_pad and op.divisor is None:
            y = self._pool("AveragePool", op, x, **native)[0]
        else:
            assert padding is not None
            y = self._pool("AveragePool", op, self._pad(x, padding.before, padding.end))[0]
            if not counts_all:
                y = self.node("Div", y, self._counted_share(op, x, padding))
        if op.divisor is not None:
            y = self.node("Mul", y, self.number(math.prod(op.window_size) / op.divisor, op))
        return self.from_channels_first(op, y)

    def _counted_share(self, op: ops.AvgPool, x: Tensor, padding: Padding) -> Tensor:
        """The part of each window that counts in its divisor."""
        plane = self.concat([self.ints([1, 1]), self.dims(x, range(2, op.x.rank))])
        counted = self.node("Expand", self.number(1, op), plane)
        counted = self._pad(counted, padding.before, padding.after, self.number(op.include_pad, op))
        return self._pool("AveragePool", op, self._pad(counted, [0] * op.spatial_rank, padding.overhang))[0]

    def visit_MaxPool(self, op: ops.MaxPool, x: Tensor) -> Written:
        x, padding = self.to_channels_first(op, x), _fixed_padding(op, op.window_size)
        native = self._native_padding(op, padding)
        if native is None:
            assert padding is not None
            if op.indices is not None:
                self.refuse("the indices of a max pooling whose padding is as wide as its window")
            dtype = self.dtype_of(op.x)
            lowest = np.finfo(dtype).min if is_float(dtype) else np.iinfo(dtype).min
            x, native = self._pad(x, padding.before, padding.end, self.constant(lowest, dtype)), {}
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

    def visit_GlobalPool(self, op: ops.GlobalPool, x: Tensor) -> Tensor:
        is_average = isinstance(op, ops.GlobalAvgPool)
        if op.data_format == "NHWC":
            return self.reduce("ReduceMean" if is_average else "ReduceMax", x, range(1, op.x.rank - 1))
        if not is_average and op.x.dtype is not None and not is_float(self.dtype_of(op.x)):
            return self.reduce("ReduceMax", x, range(2, op.x.rank))
        return self.node("GlobalAveragePool" if is_average else "GlobalMaxPool", x)

    def _adaptive_taps(self, x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
        """Positions as (count, widest window), each row ending in repeats; and which are no repeats."""
        size, divisor = self.dims(x, axis), self.ints(count)
        numbers = np.arange(count).reshape(-1, 1)
        first = self.node("Div", self.node("Mul", self.ints(numbers), size), divisor)
        last = self.node(
            "Div", self.node("Sub", self.node("Mul", self.ints(numbers + 1), size), self.ints(1)), divisor
        )
        widest = self.node("Add", self.node("Div", size, divisor), self.ints(2))
        taps = self.node("Add", first, self.arange(widest))
        return self.node("Min", taps, last), self.node("LessOrEqual", taps, last)

    @staticmethod
    def _even_windows(op: ops.AdaptivePool) -> list[int] | None:
        """The window size, where the adaptive windows tile the input."""
        windows = []
        for size, count in zip(op.split_dims(op.x.dims)[2], op.output_size, strict=True):
            if count is not None and (not isinstance(size, int) or size % count):
                return None
            windows.append(size // count if count is not None and isinstance(size, int) else 1)
        return windows

    def visit_AdaptiveAvgPool(self, op: ops.AdaptiveAvgPool, x: Tensor) -> Tensor:
        x = self.to_channels_first(op, x)
        if set(op.output_size) == {1}:
            return self.from_channels_first(op, self.node("GlobalAveragePool", x))
        if (windows := self._even_windows(op)) is not None:
            return self.from_channels_first(
                op, self.node("AveragePool", x, kernel_shape=windows, strides=windows)
            )
        for axis, count in enumerate(op.output_size, start=2):
            if count is not None:
                taps, counts = self._adaptive_taps(x, axis, count)
                counts = self.unsqueeze(counts, range(2, op.x.rank + 1 - axis))
                cells = self.node(
                    "Where", counts, self.node("Gather", x, taps, axis=axis), self.number(0, op)
                )
                widths = self.reduce(
                    "ReduceSum", self.cast(counts, self.dtype_of(op.x)), [1], keep_dims=False
                )
                x = self.node("Div", self.reduce("ReduceSum", cells, [axis + 1], keep_dims=False), widths)
        return self.from_channels_first(op, x)

    def visit_AdaptiveMaxPool(self, op: ops.AdaptiveMaxPool, x: Tensor) -> Written:
        y = x = self.to_channels_first(op, x)
        if op.indices is None and (windows := self._even_windows(op)) is not None:
            return self.from_channels_first(
                op, self.node("MaxPool", x, kernel_shape=windows, strides=windows)
            )
        if op.indices == "tensor_column_major":
            self.refuse("column-major indices of an adaptive pooling")
        indices = self.node("Reshape", self.arange(self.node("Size", x)), self.node("Shape", x))
        # The last axis goes first, so that of equal maxima the first in row-major order wins.
        for axis, count in reversed(list(enumerate(op.output_size, start=2))):
            if count is not None:
                taps, _ = self._adaptive_taps(x, axis, count)
                cells = self.node("Gather", y, taps, axis=axis)
                winners = self.node("ArgMax", cells, axis=axis + 1)
                chosen = self.node(
                    "GatherElements", self.node("Gather", indices, taps, axis=axis), winners, axis=axis + 1
                )
                indices = self.node("Squeeze", chosen, self.ints([axis + 1]))
                y = self.reduce("ReduceMax", cells, [axis + 1], keep_dims=False)
        results = [y] if op.indices is None else [y, self._rebase(op, x, indices)]
        return [self.from_channels_first(op, result) for result in results]
