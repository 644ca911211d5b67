"""Ops that only move elements. Sizes are int64 vector operands, and quantization passes through."""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand, Operands, OptionalOperand
from mir.core.operation import Operation
from mir.core.types import DType
from mir.ops.window import Spatial


class View(Operation, abstract=True):
    """The same elements in the same order, under another shape."""

    moves_elements = True
    is_strided_view = True

    x = Operand()


class Identity(View):
    """Its operand, under another name."""

    takes_any_axis_order = True
    takes_containers = True


class Reshape(View):
    """Takes the given shape, in which one -1 stands for what is left."""

    shape = Operand("size")

    zero_copies: bool = False
    """Whether a 0 stands for the operand's dim at that position."""


class Flatten(View):
    """Merges the axes from `first` to `last`, both included."""

    first: Axis = 0
    last: Axis = -1

    def validate(self) -> None:
        if self.first > self.last:
            self.reject(f"needs first <= last, but they are {self.first} and {self.last}.")


class Squeeze(View):
    """Removes axes of size 1."""

    axes: tuple[Axis, ...]


class Unsqueeze(View):
    """Inserts axes of size 1."""

    axes: tuple[int, ...]
    """Their positions in the result."""

    def validate(self) -> None:
        self.axes = tuple(sorted(self._wrap_axes(self.axes, added_rank=len(self.axes))))


class Bitcast(Operation):
    """The same bits as another dtype of the same width."""

    ignores_quantization = True

    x = Operand()

    dtype: DType


class Transpose(Operation):
    """Axis i of the result is axis `permutation[i]` of the operand."""

    moves_elements = True
    is_strided_view = True

    x = Operand()

    permutation: tuple[Axis, ...]


class Broadcast(Operation):
    """Broadcasts x against a shape; a 1 on either side takes the other's size."""

    moves_elements = True
    is_strided_view = True

    x = Operand()
    shape = Operand("size")


class Tile(Operation):
    """Repeats the whole tensor, `repeats[i]` times along axis i."""

    moves_elements = True

    x = Operand()
    repeats = Operand("size")


class Concat(Operation):
    """Joins tensors along an axis."""

    moves_elements = True
    takes_any_axis_order = True

    values = Operands()

    axis: Axis

    def _check_operands(self) -> None:
        super()._check_operands()
        if not self.values:
            self.reject("needs at least one operand.")


class Split(Operation):
    """Cuts an axis into one result for each entry of `sizes`, which add up to its length."""

    moves_elements = True
    is_strided_view = True
    takes_any_axis_order = True

    x = Operand()
    sizes = Operand("size")

    axis: Axis


class Slice(Operation):
    """Python's `start:stop:step` on each of `axes`."""

    moves_elements = True
    is_strided_view = True
    takes_any_axis_order = True

    x = Operand()
    starts = Operand("size")
    stops = Operand("size")
    steps = Operand("size")

    axes: tuple[Axis, ...]


class Pad(Operation):
    """Adds cells before and after every axis; a negative count removes them.

    The fill is a scalar, by default zero (the zero point of a quantized tensor).
    """

    moves_elements = True
    takes_any_axis_order = True

    x = Operand()
    before = Operand("size")
    after = Operand("size")
    fill = OptionalOperand()

    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant"
    """As in numpy's pad."""


class PixelRearrange(Spatial, abstract=True):
    """Trades factor x factor blocks of an image's pixels for channels."""

    moves_elements = True

    factor: int
    order: Literal["channel_major", "block_major"] = "channel_major"
    """How the many channels are numbered: (channel, row, column) as in PyTorch and Paddle, or
    (row, column, channel) as in TensorFlow's and ONNX's SpaceToDepth."""

    def validate(self) -> None:
        if self.factor < 1:
            self.reject(f"needs a factor of 1 or more, not {self.factor}.")


class PixelUnshuffle(PixelRearrange):
    """(N, C, H, W) becomes (N, C * factor ** 2, H / factor, W / factor)."""


class PixelShuffle(PixelRearrange):
    """The inverse of PixelUnshuffle."""
