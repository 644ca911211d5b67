"""The attributes that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from mir.base.errors import MirError
from mir.importing.attributes import UnsupportedError

from .node import Node

Item = TypeVar("Item")

_PADDINGS = {
    "": "explicit",
    "NOTSET": "explicit",
    "VALID": "explicit",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}


def for_rank(choices: Sequence[Item], spatial_rank: int) -> Item:
    if spatial_rank < 1:
        raise MirError("it needs a batch, channels and at least one spatial dim.")
    if spatial_rank > len(choices):
        raise UnsupportedError(f"a window over {spatial_rank} dims is not supported")
    return choices[spatial_rank - 1]


def data_format(node: Node) -> Literal["NCHW", "NHWC"]:
    """Only the ops of com.microsoft can have their channels last."""
    return "NHWC" if node.flag("channels_last") else "NCHW"


def geometry(node: Node) -> dict[str, Any]:
    """The keywords of a window op. An auto_pad overrides the pads."""
    pads = node.get("pads", ())
    if node.get("auto_pad") not in (None, "", "NOTSET"):
        pads = ()
    return {
        "strides": node.get("strides", ()),
        "dilations": node.get("dilations", ()),
        "padding_before": pads[: len(pads) // 2],
        "padding_after": pads[len(pads) // 2 :],
        "padding": node.attributes.choice("auto_pad", _PADDINGS, "NOTSET"),
    }
