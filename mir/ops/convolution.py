"""Convolution and its transpose. Weights have one layout, whatever the data format."""

from __future__ import annotations

from mir.core.operands import Operand, OptionalOperand
from mir.ops.window import Window, WindowAxis
from mir.symbolic.dim import Size, maximum


class Convolution(Window, abstract=True):
    """A window op with learned weights, and a bias for each output channel."""

    sums_products = True

    weight = Operand("weight")
    bias = OptionalOperand("weight")

    groups: int = 1
    """Equal to the input channels in a depthwise convolution."""

    def validate(self) -> None:
        super().validate()
        if self.groups < 1:
            self.reject(f"needs 1 or more groups, not {self.groups}.")


class Conv(Convolution, abstract=True):
    """Cross-correlation with a weight of (outputs, inputs / groups, *window)."""


class Conv1D(Conv):
    spatial_rank = 1


class Conv2D(Conv):
    spatial_rank = 2


class Conv3D(Conv):
    spatial_rank = 3


class DeConv(Convolution, abstract=True):
    """Transposed convolution with a weight of (inputs, outputs / groups, *window).

    Tap `t` of input `i` adds to output `i * stride + t * dilation - before`: padding crops the
    result, and SAME gives `input * stride`. Cells that no tap reaches hold only the bias.
    """

    output_padding: tuple[int, ...] = ()
    """Cells added at the end of each axis."""

    def validate(self) -> None:
        super().validate()
        self._complete("output_padding", 0)

    def _axis(self, axis: int, size: Size, window: Size) -> WindowAxis[Size]:
        stride, dilation = self.strides[axis], self.dilations[axis]
        uncropped = (size - 1) * stride + (window - 1) * dilation + 1 + self.output_padding[axis]
        before: Size = self.padding_before[axis]
        after: Size = self.padding_after[axis]
        if self.padding == "explicit":
            output = uncropped - before - after
        else:
            output = size * stride
            before, after = self._split_padding(maximum(uncropped - output, 0))
        return WindowAxis(size, output, window, stride, dilation, before, after)


class DeConv1D(DeConv):
    spatial_rank = 1


class DeConv2D(DeConv):
    spatial_rank = 2


class DeConv3D(DeConv):
    spatial_rank = 3
