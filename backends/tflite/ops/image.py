"""Resizing."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError

from .node import RULES, Node, relabeled

_LARGEST_CHECKED_SIZE = 2**16


def _coordinates(node: Node) -> str:
    corners, centers = node.option("align_corners"), node.option("half_pixel_centers")
    if corners and centers:
        raise UnsupportedError("align_corners together with half_pixel_centers is not supported")
    return "align_corners" if corners else "half_pixel" if centers else "asymmetric"


def _resize(node: Node, **attributes: str) -> Value:
    x, target = relabeled(node.builder, node[0], node.quantization), node.builder.ints(node.sizes(1))
    return node.compute(ops.Resize, x, target, axes=(1, 2), **attributes)


@RULES.lowers("RESIZE_BILINEAR")
def _resize_bilinear(b: Builder, node: Node) -> Value:
    return _resize(node, mode="linear", coordinates=_coordinates(node))


@RULES.lowers("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(b: Builder, node: Node) -> Value:
    """TFLite finds its pixels in float32. Where a Resize might pick others, they are gathered."""
    coordinates, x = _coordinates(node), node[0]
    sizes = list(zip(b.sizes(x)[1:3], node.items(1), strict=True))
    if all(_is_exact(old, new, coordinates) for old, new in sizes):
        nearest = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
        return _resize(node, mode="nearest", coordinates=coordinates, nearest=nearest)
    for axis, (old, new) in enumerate(sizes, start=1):
        x = b.gather(x, _nearest_sources(b, old, new, coordinates), axis)
    return x


def _is_exact(old: Integer, new: Integer, coordinates: str) -> bool:
    """Whether float32 gives the pixels that exact fractions give."""
    if not isinstance(old, int) or not isinstance(new, int) or not 0 < new <= _LARGEST_CHECKED_SIZE:
        return False
    places, corners = np.arange(new), coordinates == "align_corners"
    span, steps = (old - 1, max(new - 1, 1)) if corners else (old, new)
    halves = 2 * places + (coordinates == "half_pixel")
    in_float32 = (halves / 2).astype(np.float32) * (np.float32(span) / np.float32(steps))
    exact = (halves * span + corners * steps) // (2 * steps)
    return bool((np.floor(in_float32.astype(np.float64) + corners / 2) == exact).all())


def _nearest_sources(b: Builder, old: Integer, new: Integer, coordinates: str) -> Value:
    last = b.calculate(ops.Sub, old, 1)
    span, steps = old, new
    if coordinates == "align_corners":
        span, steps = last, b.calculate(ops.Max, b.calculate(ops.Sub, new, 1), 1)
    scale = b.divide(*(b.cast(b.scalar(size), np.float32) for size in (span, steps)))
    places = b.cast(b.arange(0, new), np.float32)
    sources = b.times(b.plus(places, 0.5) if coordinates == "half_pixel" else places, scale)
    if coordinates == "align_corners":
        sources = b.plus(b.cast(sources, np.float64), 0.5)
    return b.binary(ops.Min, b.cast(sources, np.int64), last)
