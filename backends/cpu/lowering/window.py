"""Pooling, and the window kernel that it shares with depthwise convolution. Channels are last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mir import ops
from mir.core.quantization import Quantization
from mir.ops.window import WindowAxis
from mir.symbolic.dim import Size, bounds, ceil_div, product

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, Shape, TensorView, estimate
from . import tiling
from .builder import Builder, NoKernelError
from .layout import channels_last, from_channels_last
from .linear import ELEMENTS

Axes = Sequence[WindowAxis[Size]]

MOST_TAPS = 1 << 16
_UNIT_AXIS: WindowAxis[Size] = WindowAxis(1, 1, 1, 1, 1, 0, 0)
_WINDOW_TASK = 16 * 1024
"""Results in one task of the window kernel."""


def geometry(op: ops.Window, x: TensorView, window: Shape) -> Axes:
    """The op's axes, with the output sizes in the form that shape inference left them."""
    axes = op.geometry(x.shape[1:-1], window)
    return [axis._replace(output=size) for axis, size in zip(axes, op.split_dims(op.output.dims)[2])]


class WindowLowering(Builder):
    def visit_MaxPool(self, op: ops.MaxPool) -> TensorView:
        x = channels_last(op, self.ordered(op.x))
        axes = geometry(op, x, op.window_size)
        if op.indices or not all(_always_meets_input(op, axis) for axis in axes):
            raise NoKernelError("it gives indices, or a window may miss the input")
        return from_channels_last(op, self.converted(self.pool("WINDOW_MAX", x, axes), x.dtype))

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        x = channels_last(op, self.floats(op.x))
        axes = geometry(op, x, op.window_size)
        if op.divisor is None:
            return from_channels_last(op, self.pool("WINDOW_MEAN", x, axes, count_padding=op.include_pad))
        sums, divisor = self.pool("WINDOW_SUM", x, axes), op.divisor
        return from_channels_last(op, self.compute(lambda total: apply(f.DIV, total, divisor), sums))

    def pool(self, kind: str, x: TensorView, axes: Axes, *, count_padding: bool = False) -> TensorView:
        """Pools volumes, and images of too few channels to fill a vector, an axis at a time."""
        axes = [_trimmed(axis) for axis in axes]
        batch, *_, channels = x.shape
        shape = (batch, *(axis.output for axis in axes), channels)

        def along(view: TensorView, some: Axes) -> TensorView:
            return self.slide(kind, view, some, count_padding=count_padding)

        if (
            len(axes) == 2
            and x.dtype == FLOAT
            and 4 * estimate(channels) <= self.target.lanes <= estimate(shape[1])
        ):
            planes = self.reshape(x.moved(-1, 1), (batch * channels, *x.shape[1:3]))
            pooled = along(along(planes, axes[:1]).transposed((0, 2, 1)), axes[1:])
            return self.reshape(pooled, (batch, channels, shape[2], shape[1])).transposed((0, 3, 2, 1))
        if len(axes) <= 2:
            return along(x, axes)
        if kind == "WINDOW_MEAN" and x.dtype != FLOAT:
            raise NoKernelError("a mean of means could round to another integer")
        planes = along(self.reshape(x, (batch * x.shape[1], *x.shape[2:])), axes[1:])
        return self.reshape(along(self.reshape(planes, (*x.shape[:2], product(shape[2:]))), axes[:1]), shape)

    def dequantized_pool(
        self, x: TensorView, axes: Axes, scheme: Quantization, *, count_padding: bool
    ) -> TensorView:
        """The mean of the real numbers in each window of an 8-bit tensor, as float32."""
        kernel, shape = self._window_kernel(
            "WINDOW_MEAN", x, [_trimmed(axis) for axis in axes], count_padding
        )
        fields = {**kernel.fields, "zero_point": scheme.zero_point[0], "scale": scheme.scale[0]}
        return self.launch(replace(kernel, header="mean_int8.h", function="pool_int8", fields=fields), shape)

    def slide(
        self,
        kind: str,
        x: TensorView,
        axes: Axes,
        taps: TensorView | None = None,
        *,
        count_padding: bool = False,
        zero_point: int = 0,
        group: int = 1,
    ) -> TensorView:
        kernel, shape = self._window_kernel(kind, x, axes, count_padding)
        fields = {**kernel.fields, "zero_point": zero_point, "group": group}
        flops = kernel.flops * (2 * group if taps else 1)
        return self.launch(
            replace(kernel, fields=fields, operands=(*kernel.operands, taps), flops=flops), shape
        )

    def _window_kernel(
        self, kind: str, x: TensorView, axes: Axes, count_padding: bool
    ) -> tuple[Kernel, Shape]:
        """A call of `window` that lacks its weights, and the shape of its result."""
        if len(axes) > 2 or any(estimate(axis.window) > MOST_TAPS for axis in axes):
            raise NoKernelError("its window has three axes, or is huge")
        shape = (x.shape[0], *(axis.output for axis in axes), x.shape[-1])
        x = self.dense_rows(x)
        fields, tasks = _window_fields(x, axes, self.target.registers, count_padding)
        fields |= {"kind": kind, "element": ELEMENTS[x.dtype]}
        flops = product(shape) * product(axis.window for axis in axes)
        return Kernel("window.h", "window", "window", fields, (x,), tasks, flops=flops), shape


def _trimmed(axis: WindowAxis[Size]) -> WindowAxis[Size]:
    """The axis without the taps that lie past the padding in every window, as a huge window has."""
    reach = ceil_div(axis.before + axis.input + axis.after, axis.dilation)
    return axis._replace(window=min(estimate(axis.window), reach)) if isinstance(reach, int) else axis


def _window_fields(
    x: TensorView, axes: Axes, registers: int, count_padding: bool
) -> tuple[dict[str, Field], Size]:
    """The fields of a `struct window` but for its kind, and the number of tasks."""
    if len(axes) == 1:
        x, axes = x.expanded(1), [_UNIT_AXIS, *axes]
    lines, width, channels = x.shape[0] * axes[0].output, axes[1].output, x.shape[-1]
    pixels = tiling.even_block(width, 8 if registers > 16 or estimate(axes[1].window) <= 5 else 6)
    block_x = tiling.even_block(width, _WINDOW_TASK // estimate(channels), pixels)
    in_a_line = min(block_x, estimate(width)) * estimate(channels)
    block_lines = max(min(_WINDOW_TASK // in_a_line, estimate(axes[0].output) // 8), 1)
    fields: dict[str, Field] = {
        "lines": lines,
        "channels": channels,
        "stride_image": x.strides[0],
        "pixels": pixels,
        "block_lines": block_lines,
        "block_x": block_x,
    }
    for name, axis, stride in zip("yx", axes, x.strides[1:]):
        fields[name] = {
            "input": axis.input,
            "output": axis.output,
            "stride": stride,
            "taps": axis.window,
            "step": axis.stride,
            "dilation": axis.dilation,
            "pad": axis.before,
            "count_from": -axis.before if count_padding else 0,
            "count_to": axis.input + (axis.after if count_padding else 0),
        }
    return fields, ceil_div(lines, block_lines) * ceil_div(width, block_x)


def _always_meets_input(op: ops.WindowPool, axis: WindowAxis[Size]) -> bool:
    """Whether every window has a tap on the input."""
    if axis.dilation > 1 and bounds(axis.input)[0] < axis.dilation and (axis.before, axis.after) != (0, 0):
        return False
    span = (axis.window - 1) * axis.dilation + 1
    if op.padding != "explicit":
        return True
    last_starts_inside = bounds(axis.input + axis.before - 1 - (axis.output - 1) * axis.stride)[0] >= 0
    by_rule = op.rounding == "ceil" or (
        op.rounding in ("floor", "truncate") and bounds(span - axis.after)[0] > 0
    )
    by_size = bounds(span - axis.after - axis.stride)[0] >= 0
    return bounds(span - axis.before)[0] > 0 and (last_starts_inside or by_rule or by_size)
