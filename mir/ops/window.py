"""The geometry that pooling and convolution share. Output size and padding are computed here only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar, cast

from mir.core.operands import Operand
from mir.core.operation import Operation
from mir.symbolic.dim import Size, maximum

DataFormat = Literal["NCHW", "NHWC"]
Item = TypeVar("Item")
Extent = TypeVar("Extent", int, Size)


class Spatial(Operation, abstract=True):
    """An op on a batch of signals, images or volumes with channels."""

    x = Operand()

    data_format: DataFormat = "NCHW"
    """Channels right after the batch, or last. The two names serve every rank."""

    def split_dims(self, dims: Sequence[Item]) -> tuple[Item, Item, tuple[Item, ...]]:
        """Batch, channels and the spatial dims."""
        if self.data_format == "NCHW":
            return dims[0], dims[1], tuple(dims[2:])
        return dims[0], dims[-1], tuple(dims[1:-1])

    def join_dims(self, batch: Item, channels: Item, spatial: Sequence[Item]) -> tuple[Item, ...]:
        return (batch, channels, *spatial) if self.data_format == "NCHW" else (batch, *spatial, channels)


class WindowAxis(NamedTuple, Generic[Extent]):
    """One spatial axis. Tap `t` of window `i` lies at `i * stride + t * dilation - before`.

    `before` and `after` are the declared padding. A rounded-up last window can overhang `after`.
    """

    input: Extent
    output: Extent
    window: Extent
    stride: int
    dilation: int
    before: Extent
    after: Extent

    @property
    def span(self) -> Extent:
        """The cells from a window's first tap to its last."""
        return (self.window - 1) * self.dilation + 1

    @property
    def reach(self) -> Extent:
        """The cells that a sliding window passes over, from the start of the padding."""
        return (self.output - 1) * self.stride + self.span


class Window(Spatial, abstract=True):
    """An op that slides a window. An empty tuple stands for strides and dilations of 1, or no padding."""

    spatial_rank: ClassVar[int]

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    padding_before: tuple[int, ...] = ()
    padding_after: tuple[int, ...] = ()
    padding: Literal["explicit", "same_upper", "same_lower"] = "explicit"
    """SAME pads so that the output is ceil(input / stride); an odd cell goes after (upper) or before."""

    def validate(self) -> None:
        for name, least in (("strides", 1), ("dilations", 1), ("padding_before", 0), ("padding_after", 0)):
            self._complete(name, least)
        if self.padding != "explicit" and any(self.padding_before + self.padding_after):
            self.reject("has both SAME and explicit padding. Give one of them.")

    def _complete(self, name: str, least: int) -> None:
        values = getattr(self, name) or (least,) * self.spatial_rank
        if len(values) != self.spatial_rank or min(values) < least:
            self.reject(f"needs {name} to hold {self.spatial_rank} numbers of {least} or more, not {values}.")
        setattr(self, name, values)

    def geometry(self, sizes: Sequence[Size], window: Sequence[Size]) -> list[WindowAxis[Size]]:
        """Each axis, given the input's spatial sizes. An output below 1 means that no window fits."""
        return [self._axis(axis, sizes[axis], window[axis]) for axis in range(self.spatial_rank)]

    def static_geometry(self, sizes: Sequence[int], window: Sequence[int]) -> list[WindowAxis[int]]:
        return cast("list[WindowAxis[int]]", self.geometry(sizes, window))

    def _axis(self, axis: int, size: Size, window: Size) -> WindowAxis[Size]:
        stride, dilation = self.strides[axis], self.dilations[axis]
        span = (window - 1) * dilation + 1
        before: Size = self.padding_before[axis]
        after: Size = self.padding_after[axis]
        if self.padding == "explicit":
            output = (size + before + after - span + self.overhang_allowed(axis)) // stride + 1
        else:
            output = (size + stride - 1) // stride
            before, after = self._split_padding(maximum((output - 1) * stride + span - size, 0))
        return WindowAxis(size, output, window, stride, dilation, before, after)

    def overhang_allowed(self, axis: int) -> int:
        """How far the last window may reach past the declared padding."""
        return 0

    def _split_padding(self, total: Size) -> tuple[Size, Size]:
        half = total // 2
        return (half, total - half) if self.padding == "same_upper" else (total - half, half)
