"""Convolution and pooling: channels last, in two dims, with SAME or VALID padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import finite_range, is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static

from ..padding import padding_of, window_axes
from .base import Legalizer, Replacement

_UNPADDED: dict[str, Any] = {"padding": "explicit", "padding_before": (), "padding_after": ()}
_PER_AXIS = {
    "strides": 1,
    "dilations": 1,
    "window_size": 1,
    "padding_before": 0,
    "padding_after": 0,
    "output_padding": 0,
}
_PLANAR: dict[type[ops.Window], type[ops.Window]] = {
    ops.Conv: ops.Conv2D,
    ops.DeConv: ops.DeConv2D,
    ops.AvgPool: ops.AvgPool2D,
    ops.MaxPool: ops.MaxPool2D,
}


class WindowRules(Legalizer):
    def _in_two_dims(self, op: ops.Window) -> Replacement:
        """None if it is so already, or in three."""
        if op.data_format != "NHWC":
            return self.channels_last(op)
        if op.spatial_rank != 1:
            return None
        b, attributes = self.b, op.attributes
        attributes |= {
            name: (first, *attributes[name]) for name, first in _PER_AXIS.items() if name in attributes
        }
        operands = [b.unsqueeze(op.x, [1]), *(b.unsqueeze(x, [2]) for x in op.inputs[1:2]), *op.inputs[2:]]
        op_class = next(planar for family, planar in _PLANAR.items() if isinstance(op, family))
        return b.squeeze(b.add(op_class(*operands, **op.quantization_keywords, **attributes)), [1])

    def _padding(self, op: ops.Window) -> tuple[list[Integer], list[Integer]]:
        """The cells before and after each spatial axis with which VALID gives the op's windows."""
        b, before, after = self.b, list[Integer](), list[Integer]()
        for index, axis in enumerate(window_axes(op)):
            if not isinstance(axis.span, int):
                raise UnsupportedError("a window of dynamic size needs padding that TFLite cannot compute")
            needed = axis.reach - axis.input - axis.before
            if isinstance(axis.before, int) and isinstance(needed, int):
                sides: tuple[Integer, Integer] = axis.before, max(needed, 0)
            elif op.padding == "explicit":
                overhang = axis.stride - 1 if op.attributes.get("rounding") == "truncate" else 0
                sides = op.padding_before[index], op.padding_after[index] + op.overhang_allowed(index)
                if overhang:  # An input that is shorter than the window still gives one.
                    short = b.calculate(
                        ops.Sub, axis.span - op.padding_before[index], b.size(op.x, index + 1)
                    )
                    sides = sides[0], b.calculate(ops.Max, sides[1], short)
            else:
                last = b.calculate(ops.Sub, b.size(op.x, index + 1), 1)
                rest = b.binary(ops.Mod, b.scalar(last), axis.stride)
                total = b.calculate(ops.Max, b.calculate(ops.Sub, axis.span - 1, rest), 0)
                half = b.calculate(ops.FloorDiv, total, 2)
                sides = half, b.calculate(ops.Sub, total, half)
                sides = sides if op.padding == "same_upper" else sides[::-1]
            before.append(sides[0])
            after.append(sides[1])
        return before, after

    def _padded(self, op: ops.Window, fill: Value | None = None) -> Value:
        before, after = self._padding(op)
        return self.b.pad(op.x, [0, *before, 0], [0, *after, 0], fill) if any(before + after) else op.x

    # Convolution

    def _for_integers(self, op: ops.Convolution) -> Replacement:
        """Plain integers are convolved as floats, where those hold every sum."""
        if op.weight.quantization or is_float(op.x.known_dtype):
            return None
        b, ranges = self.b, self.target.ranges
        depth = math.prod(all_static(op.weight.dims[1:]) or [2**24])
        if isinstance(op, ops.DeConv) or ranges.of(op.x).reach * ranges.of(op.weight).reach * depth > 2**24:
            raise UnsupportedError("TFLite convolves floats and quantized tensors, but no plain integers")
        y = b.add(op.copy_with_inputs([b.cast(op.x, np.float32), b.cast(op.weight, np.float32)]))
        y = b.cast(b.cast(y, np.int32), op.x.known_dtype)  # so that a narrow sum wraps around
        return y if op.bias is None else b.plus(y, op.bias)

    def visit_Conv(self, op: ops.Conv) -> Replacement:
        if (made := self._in_two_dims(op) or self._for_integers(op)) is not None:
            return made
        if op.spatial_rank == 3 and op.groups > 1:
            return self._group_by_group(op)
        if op.bias is None and not isinstance(op.weight.dims[0], int):
            return self.b.add(
                op.copy_with_inputs(
                    [*op.inputs, self.b.full([self.b.size(op.weight, 0)], 0, op.x.known_dtype)]
                )
            )
        return None if padding_of(op) else self.variant(op, self._padded(op), **_UNPADDED)

    def _group_by_group(self, op: ops.Conv) -> Value:
        def parts(x: Value, axis: int) -> Sequence[Value]:
            size = self.b.calculate(ops.FloorDiv, self.b.size(x, axis), op.groups)
            return self.b.add_all(ops.Split(x, self.b.ints([size] * op.groups), axis=axis))

        groups = zip(parts(op.x, -1), *(parts(x, 0) for x in op.inputs[1:]), strict=True)
        return self.b.concat([self.variant(op, *operands, groups=1) for operands in groups], -1)

    def visit_DeConv(self, op: ops.DeConv) -> Replacement:
        if (made := self._in_two_dims(op) or self._for_integers(op)) is not None:
            return made
        b, axes = self.b, window_axes(op)
        starts, spans = all_static([axis.before for axis in axes]), all_static([axis.span for axis in axes])
        surplus = all_static([(a.input - 1) * a.stride + a.span - a.before - a.output for a in axes])
        if starts is None or spans is None or surplus is None:
            raise UnsupportedError("a window of dynamic size is not supported")
        if (
            op.groups > 1
            or max(op.dilations) > 1
            or any(-cells >= s for cells, s in zip(surplus, op.strides))
        ):
            return self._as_convolution(op, starts, spans, surplus)
        if padding_of(op):
            return None
        y = self.variant(op, **_UNPADDED, output_padding=[max(-cells, 0) for cells in surplus])
        return b.pad(y, [0, *(-cells for cells in starts), 0], [0, *(-max(cells, 0) for cells in surplus), 0])

    def _as_convolution(
        self, op: ops.DeConv, starts: list[int], spans: list[int], surplus: list[int]
    ) -> Value:
        """With zeros between the input's cells, and the taps reversed."""
        b, x, weight = self.b, op.x, op.weight
        if weight.quantization and not weight.quantization.is_per_tensor:
            return self.in_floats(op)[0]
        for axis, stride in enumerate(op.strides, start=1):
            sizes = b.sizes(x)
            cells = b.reshape(x, [self.product(sizes[: axis + 1]), 1, self.product(sizes[axis + 1 :])])
            sizes[axis] = b.calculate(ops.Mul, sizes[axis], stride)
            x = b.reshape(b.pad(cells, [0, 0, 0], [0, stride - 1, 0]), sizes) if stride > 1 else x
            weight = b.reverse(weight, axis + 1)
        inputs, outputs, *window = b.sizes(weight)
        per_group = b.calculate(ops.FloorDiv, inputs, op.groups)
        weight = b.transpose(b.reshape(weight, [op.groups, per_group, outputs, -1]), (0, 2, 1, 3))
        weight = b.reshape(weight, [-1, per_group, *window])
        before = [span - 1 - start for span, start in zip(spans, starts, strict=True)]
        after = [
            span - stride - cells for span, stride, cells in zip(spans, op.strides, surplus, strict=True)
        ]
        op_class = ops.Conv2D if op.spatial_rank == 2 else ops.Conv3D
        attributes: dict[str, Any] = {"groups": op.groups, "dilations": op.dilations, "data_format": "NHWC"}
        x = b.pad(x, [0, *before, 0], [0, *after, 0])
        return b.add(op_class(x, weight, *op.inputs[2:], **op.quantization_keywords, **attributes))

    # Pooling

    def visit_MaxPool(self, op: ops.MaxPool) -> Replacement:
        if op.indices is not None:
            raise UnsupportedError("TFLite gives no positions of the maxima")
        if (made := self._in_two_dims(op)) is not None:
            return made
        b, dtype = self.b, op.x.known_dtype
        is_native = op.spatial_rank == 2 and max(op.dilations) == 1
        if is_native and padding_of(op):
            return None
        x = self._padded(op, b.constant(finite_range(dtype)[0], dtype, quantization=op.x.quantization))
        if is_native:
            return self.variant(op, x, rounding="floor", **_UNPADDED)
        return self._tap_by_tap(op, x, ops.Max)

    def _tap_by_tap(self, op: ops.WindowPool, x: Value, combine: type[ops.Binary]) -> Value:
        """Combines the taps of each window of a padded x, one axis after another."""
        b = self.b
        for axis, (window, stride, dilation) in enumerate(
            zip(op.window_size, op.strides, op.dilations), start=1
        ):
            taps = [
                b.slice(x, axis, tap * dilation, (tap + 1 - window) * dilation or 2**63 - 1, stride)
                for tap in range(window)
            ]
            x = functools.reduce(lambda p, q: b.add(combine(p, q, quantization=p.quantization)), taps)
        return x

    def visit_AvgPool(self, op: ops.AvgPool) -> Replacement:
        """TFLite's divisor counts only the input's cells."""
        if (made := self._in_two_dims(op)) is not None:
            return made
        if not op.x.quantization and not is_float(op.x.known_dtype):
            raise UnsupportedError("TFLite averages floats and quantized tensors, but no plain integers")
        b, axes, area = self.b, window_axes(op), math.prod(op.window_size)
        is_native = op.spatial_rank == 2 and max(op.dilations) == 1
        counts_padding = op.include_pad and any(axis.before or axis.after for axis in axes)
        if is_native and padding_of(op) and not counts_padding and op.divisor is None:
            return None
        is_whole = (op.include_pad or not any(axis.before or axis.after for axis in axes)) and (
            op.rounding == "floor"
            or all(axis.reach == axis.input + axis.before + axis.after for axis in axes)
        )
        if op.x.quantization and not (is_native and is_whole and op.divisor is None):
            return self.in_floats(op)
        if is_native:
            y = self.variant(
                op, self._padded(op), rounding="floor", include_pad=False, divisor=None, **_UNPADDED
            )
        else:
            y = self._tap_by_tap(op, self._padded(op), ops.Add)
        gain = area if is_native else 1
        if op.divisor is not None or is_whole:
            return b.scaled(y, gain / (op.divisor or area))
        counts = [b.along_axis(self._cell_counts(op, y, axis), axis + 1, y.rank) for axis in range(len(axes))]
        return b.divide(y, b.scaled(functools.reduce(b.times, counts), 1 / gain))

    def _cell_counts(self, op: ops.AvgPool, y: Value, axis: int) -> Value:
        """How many taps of each window along an axis count in the divisor."""
        b, (before, after) = self.b, (side[axis] for side in self._padding(op))
        taps = b.constant(np.arange(op.window_size[axis]) * op.dilations[axis])
        places = b.plus(b.unsqueeze(b.times(b.arange(0, b.size(y, axis + 1)), op.strides[axis]), [1]), taps)
        first, end = before, b.calculate(ops.Add, before, b.size(op.x, axis + 1))
        if op.include_pad:
            first, end = (
                0,
                b.calculate(ops.Add, end, op.padding_after[axis] if op.padding == "explicit" else after),
            )
        counts = b.binary(ops.And, b.binary(ops.GreaterEqual, places, first), b.binary(ops.Less, places, end))
        return b.add(ops.ReduceSum(b.cast(counts, y.known_dtype), axes=(1,)))
