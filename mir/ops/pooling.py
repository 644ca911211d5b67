"""Pooling: over sliding windows, adaptive windows, or the whole plane."""

from __future__ import annotations

from typing import Literal

from mir.ops.window import Spatial, Window, WindowAxis
from mir.symbolic.dim import Size, maximum

IndexBase = Literal["plane", "tensor", "tensor_column_major"]


class Pool(Spatial, abstract=True):
    """Reduces regions of each channel on its own."""


class WindowPool(Pool, Window, abstract=True):
    """Pooling over a sliding window."""

    window_size: tuple[int, ...]
    rounding: Literal["floor", "truncate", "ceil", "ceil_paddle", "ceil_caffe"] = "floor"
    """What becomes of a last, partial window. `floor` drops it and `ceil_paddle` keeps it.
    `ceil` (PyTorch, ONNX) keeps it if it starts before the input's end.
    `ceil_caffe` is `ceil` if any axis has padding, else `ceil_paddle`.
    `truncate` (ONNX Runtime, Paddle) is `floor`, but an input that is shorter than the window by
    less than a stride still gives one window."""

    def validate(self) -> None:
        super().validate()
        if not self.window_size:
            self.reject("needs a window_size.")
        self._complete("window_size", 1)

    def _axis(self, axis: int, size: Size, window: Size) -> WindowAxis[Size]:
        result = super()._axis(axis, size, window)
        if self.rounding != "truncate" or self.padding != "explicit" or result.stride == 1:
            return result
        slack = size + result.before + result.after - result.span
        if isinstance(slack, int) and slack <= -result.stride:
            return result
        return result._replace(output=maximum(result.output, 1))

    def overhang_allowed(self, axis: int) -> int:
        if self.rounding in ("floor", "truncate"):
            return 0
        is_padded = any(self.padding_before + self.padding_after)
        if self.rounding == "ceil_paddle" or (self.rounding == "ceil_caffe" and not is_padded):
            return self.strides[axis] - 1
        # The farthest that a window starting on the input's last cell reaches.
        reach = (self.window_size[axis] - 1) * self.dilations[axis] - self.padding_after[axis]
        return min(self.strides[axis] - 1, reach)


class AvgPool(WindowPool, abstract=True):
    """Mean over each window. A window with nothing to count gives NaN."""

    averages = True

    include_pad: bool = False
    """Whether declared padding counts in the divisor. A rounded-up overhang never does."""
    divisor: int | None = None
    """Divides every sum, whatever `include_pad` says."""

    def validate(self) -> None:
        super().validate()
        if self.divisor == 0:
            self.reject("has a divisor of 0.")


class AvgPool1D(AvgPool):
    spatial_rank = 1


class AvgPool2D(AvgPool):
    spatial_rank = 2


class AvgPool3D(AvgPool):
    spatial_rank = 3


class MaxPool(WindowPool, abstract=True):
    """Maximum over each window. Padding never wins, NaN does, and of equal maxima the first.

    A window wholly outside the input gives the dtype's lowest finite value.
    """

    only_compares = True

    indices: IndexBase | None = None
    """Adds an int64 result that locates each maximum: within its `plane` (PyTorch), in the whole
    `tensor` as laid out (ONNX, TensorFlow), or so with the spatial part column-major."""


class MaxPool1D(MaxPool):
    spatial_rank = 1


class MaxPool2D(MaxPool):
    spatial_rank = 2


class MaxPool3D(MaxPool):
    spatial_rank = 3


class AdaptivePool(Pool, abstract=True):
    """Window i runs from floor(i * input / output) to ceil((i + 1) * input / output)."""

    output_size: tuple[int | None, ...]
    """One entry a spatial axis; None keeps the input's size."""

    def validate(self) -> None:
        if not self.output_size or any(size is not None and size < 1 for size in self.output_size):
            self.reject(f"needs an output_size of 1 or more on each axis, not {self.output_size}.")


class AdaptiveAvgPool(AdaptivePool):
    """Mean over each adaptive window."""

    averages = True


class AdaptiveMaxPool(AdaptivePool):
    """Maximum over each adaptive window."""

    only_compares = True

    indices: IndexBase | None = None


class GlobalPool(Pool, abstract=True):
    """Reduces every spatial axis to size 1."""


class GlobalAvgPool(GlobalPool):
    """Mean over each plane."""

    averages = True


class GlobalMaxPool(GlobalPool):
    """Maximum over each plane."""

    only_compares = True
