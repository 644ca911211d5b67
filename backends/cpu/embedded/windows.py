"""The geometry of sliding windows, and how far a result may overlap the tensor that it is made from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.ops.window import WindowAxis

from ..ir.views import Array, TensorView
from ..lowering.builder import NoKernelError
from .routine import Fields, shape_of, strides_of

UNIT_AXIS = WindowAxis(1, 1, 1, 1, 1, 0, 0)


class Windows(NamedTuple):
    """Two axes of windows over x, whose results go to y. Both are (images, rows, columns, channels)."""

    x: TensorView
    y: TensorView
    rows: WindowAxis[int]
    columns: WindowAxis[int]

    @classmethod
    def of(cls, x: TensorView, y: TensorView, axes: Sequence[WindowAxis[int]]) -> Windows:
        """A lone axis, or one beside an axis of size 1, becomes the columns, the kernels' inner loop."""
        if len(axes) > 2:
            raise NoKernelError("its window has three axes")
        if len(axes) == 1:
            return cls(x.expanded(1), y.expanded(1), UNIT_AXIS, axes[0])
        if (axes[1].input, axes[1].output, axes[1].window) == (1, 1, 1):
            return cls(x.moved(1, 2), y.moved(1, 2), axes[1], axes[0])
        return cls(x, y, *axes)

    @property
    def pixels(self) -> int:
        return math.prod(shape_of(self.y)[:3])

    @property
    def are_contiguous(self) -> bool:
        """Whether each window is one run of elements in x."""
        if any(axis.before or axis.reach > axis.input for axis in (self.rows, self.columns)):
            return False
        _, down, across, _ = strides_of(self.x)
        shape = (self.rows.window, self.columns.window, self.x.shape[3])
        return TensorView(
            self.x.buffer, shape, (down * self.rows.dilation, across * self.columns.dilation, 1)
        ).is_dense

    def fields(self, zero_point: int) -> Fields:
        """A `struct windows`."""
        (images, _, _, channels), (image_step, *steps, _) = shape_of(self.x), strides_of(self.x)
        for axis, step in zip((self.rows, self.columns), steps, strict=True):
            cells = abs(axis.before) + axis.output * axis.stride + axis.window * axis.dilation
            if cells * max(abs(step), 1) >= 2**31:
                raise NoKernelError("its strides, dilations or padding overflow 32 bits")
        axes = {
            name: {
                "input": axis.input,
                "output": axis.output,
                "taps": axis.window,
                "stride": axis.stride,
                "dilation": axis.dilation,
                "before": axis.before,
                "step": step,
            }
            for name, axis, step in zip("yx", (self.rows, self.columns), steps, strict=True)
        }
        return {
            **axes,
            "images": images,
            "image_step": image_step,
            "channels": channels,
            "zero_point": zero_point,
        }

    def lead(self) -> int | None:
        """How many bytes before x the result must start, so that it overwrites only what has been read."""
        if not (self.x.is_whole and self.y.is_whole):
            return None
        image, down, across, _ = strides_of(self.x)
        images, rows, columns = np.ix_(
            np.arange(shape_of(self.x)[0]), _first_cells(self.rows), _first_cells(self.columns)
        )
        reads = (images * image + rows * down + columns * across).reshape(-1) * self.x.dtype.itemsize
        still_needed = np.minimum.accumulate(reads[::-1])[::-1]
        written = np.arange(1, len(reads) + 1) * shape_of(self.y)[3] * self.y.dtype.itemsize
        return int((written - still_needed).max())


def _first_cells(axis: WindowAxis[int]) -> Array:
    return np.asarray((np.arange(axis.output) * axis.stride - axis.before).clip(min=0))


def axes_of(op: ops.Window, x: TensorView, window: Sequence[int]) -> list[WindowAxis[int]]:
    return op.static_geometry(shape_of(x)[1:-1], window)


class Phase(NamedTuple):
    """Every stride-th result of a transposed convolution, along one axis. They form a plain convolution."""

    first: int
    taps: list[int]
    """Of the weight, in the order in which `axis` reads. With none, the results hold only the bias."""
    axis: WindowAxis[int]


def phases_of(axis: WindowAxis[int]) -> Iterator[Phase]:
    dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
    for first in range(min(axis.stride, axis.output)):
        reach = first + axis.before
        taps = [
            tap for tap in reversed(range(axis.window)) if (reach - tap * axis.dilation) % axis.stride == 0
        ]
        before = (taps[0] * axis.dilation - reach) // axis.stride if taps else 0
        count = len(range(first, axis.output, axis.stride))
        yield Phase(first, taps, WindowAxis(axis.input, count, len(taps) or 1, 1, dilation, before, 0))
