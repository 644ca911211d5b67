"""Whether one of TFLite's two paddings gives a window op exactly."""

from __future__ import annotations

from typing import Literal

from mir import ops
from mir.ops.window import WindowAxis
from mir.symbolic.condition import equal
from mir.symbolic.dim import Size, maximum


def window_axes(op: ops.Window) -> list[WindowAxis[Size]]:
    window = op.weight.dims[2:] if isinstance(op, ops.Convolution) else op.attributes["window_size"]
    return op.geometry(op.split_dims(op.x.dims)[2], window)


def padding_of(op: ops.Window) -> Literal["SAME", "VALID"] | None:
    """The one that places the windows as the op does, at every size that the graph accepts."""
    constraints = op.x.graph.constraint_set

    def are_equal(a: Size, b: Size) -> bool:
        return a == b or constraints.prove(equal(a, b)) is True

    is_valid = is_same = True
    for axis in window_axes(op):
        # A transposed convolution has the padding of the convolution that starts from its result.
        size, count = (axis.output, axis.input) if isinstance(op, ops.DeConv) else (axis.input, axis.output)
        is_valid &= are_equal(axis.before, 0) and are_equal(count, (size - axis.span) // axis.stride + 1)
        total = maximum((count - 1) * axis.stride + axis.span - size, 0)
        is_same &= are_equal(count, (size + axis.stride - 1) // axis.stride) and are_equal(
            axis.before, total // 2
        )
    if is_same and op.padding == "same_upper":
        return "SAME"
    return "VALID" if is_valid else "SAME" if is_same else None
