"""The padding of convolutions and pools: fixed numbers, `auto_pad`, or a Pad node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mir import ops
from mir.symbolic.dim import Size, all_static, bounds

from .emitter import Emitter
from .nodes import Tensor


class Padding(NamedTuple):
    before: list[int]
    after: list[int]
    overhang: list[int]
    """The further cells at the end with which rounding down gives the op's output size."""

    @property
    def end(self) -> list[int]:
        return [after + overhang for after, overhang in zip(self.after, self.overhang, strict=True)]


def fixed_padding(op: ops.Window, window: Sequence[Size]) -> Padding | None:
    """None where SAME padding varies with the input's size."""
    padding = Padding([], [], [])
    for index, axis in enumerate(op.geometry(op.split_dims(op.x.dims)[2], window)):
        if op.padding != "explicit" and axis.window == 1:
            axis = axis._replace(before=0, after=0)
        if not isinstance(axis.before, int) or not isinstance(axis.after, int):
            return None
        overhang = axis.reach - (axis.before + axis.input + axis.after)
        if not isinstance(overhang, int):
            overhang = op.overhang_allowed(index) if op.padding == "explicit" else 0
        padding.before.append(axis.before)
        # Padding wider than the window would add windows that the ceil rules drop.
        padding.after.append(axis.after + min(op.overhang_allowed(index), 0))
        padding.overhang.append(max(overhang, 0))
    return padding


def auto_pad(op: ops.Window, window: Sequence[Size]) -> dict[str, Any] | None:
    """SAME as an attribute. ONNX Runtime takes no dilations with it, and shifts a window below the stride."""
    is_wide = all(bounds(size)[0] >= stride for size, stride in zip(window, op.strides, strict=True))
    return {"auto_pad": op.padding.upper()} if is_wide and max(op.dilations) == 1 else None


class WindowRules(Emitter):
    def pad(self, x: Tensor, before: list[int], after: list[int], fill: Tensor | None = None) -> Tensor:
        return (
            self.node("Pad", x, self.ints([0, 0, *before, 0, 0, *after]), fill) if any(before + after) else x
        )

    def fixed_window(self, window: Sequence[Size]) -> list[int]:
        if (sizes := all_static(window)) is None:
            self.refuse("this SAME padding for a window of free size", "Fix it with --shape.")
        return sizes

    def pad_to_same(
        self, op: ops.Window, x: Tensor, window: Sequence[Size], fill: Tensor | None = None
    ) -> Tensor:
        """SAME padding that is worked out when the model runs."""
        # Batch and channels count as axes with a window of 1.
        strides = self.ints([1, 1, *op.strides])
        reach = self.ints([0, 0, *(np.subtract(self.fixed_window(window), 1) * op.dilations)])
        after_last_start = self.node("Mod", self.node("Sub", self.node("Shape", x), self.ints(1)), strides)
        total = self.node("Max", self.node("Sub", reach, after_last_start), self.ints(0))
        half = self.node("Div", total, self.ints(2))
        sides = [half, self.node("Sub", total, half)]
        return self.node("Pad", x, self.concat(sides if op.padding == "same_upper" else sides[::-1]), fill)
