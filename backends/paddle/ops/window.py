"""Paddle's spellings of a window's padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir.base.errors import MirError
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .node import PaddleNode


def window_of(node: PaddleNode, rank: int) -> dict[str, Any]:
    """The attributes of a Window. `paddings` has a number for each axis, or its before and after in turn."""
    window = {"strides": tuple(node.get("strides", (1,) * rank)), "data_format": node.data_format()}
    algorithm = node.attributes.choice(
        "padding_algorithm", {name: name for name in ("EXPLICIT", "SAME", "VALID")}, "EXPLICIT"
    )
    paddings = tuple(node.get("paddings", (0,) * rank))
    if algorithm == "SAME":
        return window | {"padding": "same_upper"}
    if algorithm == "VALID":
        paddings = (0,) * rank
    if len(paddings) not in (rank, 2 * rank):
        raise MirError(f"it needs {rank} or {2 * rank} paddings, but has {paddings}. Export the model again.")
    before, after = (paddings, paddings) if len(paddings) == rank else (paddings[::2], paddings[1::2])
    return window | {"padding_before": before, "padding_after": after}


def spatial_axes(x: Value, data_format: str) -> range:
    return range(2, x.rank) if data_format == "NCHW" else range(1, x.rank - 1)


def with_explicit_padding(window: dict[str, Any], x: Value, kernel: Sequence[Any]) -> dict[str, Any]:
    """The amounts that SAME stands for, where Paddle goes on to use them in a way of its own."""
    totals = []
    for axis, size, stride in zip(
        spatial_axes(x, window["data_format"]), kernel, window["strides"], strict=True
    ):
        length = 1 if stride == 1 else x.dims[axis]
        if not isinstance(length, int):
            raise UnsupportedError("its SAME padding needs fixed sizes; give the input's shape")
        totals.append(max(size - (length - 1) % stride - 1, 0))
    before = tuple(total // 2 for total in totals)
    after = tuple(total - total // 2 for total in totals)
    return window | {"padding": "explicit", "padding_before": before, "padding_after": after}
