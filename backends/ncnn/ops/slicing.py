"""Layers that cut a blob, pad it, or write into it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import END, Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import equal
from mir.symbolic.dim import Dim

from ..file.codes import AXIS_LETTERS, PADDING_MODES
from ..file.param import INT_MAX, UNSET
from .elementwise import by_channel
from .expressions import blob_size, evaluate
from .node import NcnnNode, lowers

_OFFSET_IDS = {"w": 0, "h": 1, "d": 13, "c": 2}
_SIZE_IDS = {"w": 3, "h": 4, "d": 14, "c": 5}
_MARGIN_IDS = {"w": 6, "h": 7, "d": 15, "c": 8}


@lowers("Slice", keeps_rank=True)
def slice_layer(b: Builder, node: NcnnNode) -> Sequence[Value]:
    """By sizes, in which -233 is an equal share of what is left, or by the positions of the cuts."""
    x, count = node.x, len(node.outputs)
    sizes, axis, cuts = node.integers(0), node.integer(1), node.integers(2)
    axis = 1 if x.rank == 2 else node.axis(axis)
    length, parts = b.size(x, axis), []
    if len(cuts) < count - 1 if cuts else len(sizes) < count:
        raise MirError(f"it has {count} outputs, but too few sizes for them.")
    if cuts:
        edges = [b.calculate(ops.Add, length, cut) if cut < 0 else cut for cut in cuts[: count - 1]]
        parts = [b.calculate(ops.Sub, stop, start) for start, stop in itertools.pairwise([0, *edges, length])]
        return b.add_all(ops.Split(x, b.ints(parts), axis=axis))
    for index, size in enumerate(sizes[:count]):
        parts.append(b.calculate(ops.FloorDiv, length, count - index) if size == UNSET else size)
        length = b.calculate(ops.Sub, length, parts[-1])
    return b.add_all(ops.Split(x, b.ints(parts), axis=axis))


def _by_axis(node: NcnnNode, ids: dict[str, int]) -> list[int]:
    numbers = {letter: node.integer(id) for letter, id in ids.items()}
    return [numbers[letter] for letter in AXIS_LETTERS[node.x.rank - 1]]


def _listed_axes(node: NcnnNode, axes: Sequence[Integer]) -> list[int]:
    if not all(isinstance(axis, int) for axis in axes):
        raise UnsupportedError("its axes depend on the sizes")
    return [node.axis(axis) for axis in axes if isinstance(axis, int)] or list(range(1, node.x.rank))


def _stop(b: Builder, stop: Integer) -> Integer:
    """0 stands for the end too."""
    if isinstance(stop, int):
        return END if stop in (UNSET, 0, INT_MAX) else stop
    (size,) = stop.type.contents or [None]
    if isinstance(size, int | Dim) and b.graph.constraint_set.prove(equal(size, 0)) is False:
        return stop
    return b.select(b.binary(ops.Equal, stop, 0), END, stop)


@lowers("Crop", keeps_rank=True)
def crop(b: Builder, node: NcnnNode) -> Value:
    """As numpy slices, or by offsets with sizes, with margins, or with the sizes of a second bottom."""
    x = node.x
    starts, stops, axes = (
        evaluate(b, node, text) if (text := node.text(id + 10)) else node.integers(id) for id in (9, 10, 11)
    )
    node.attributes.ignore("9", "10", "11")
    offsets, sizes, margins = (_by_axis(node, ids) for ids in (_OFFSET_IDS, _SIZE_IDS, _MARGIN_IDS))
    if starts and stops:
        listed = _listed_axes(node, axes)
        starts = [0 if start == UNSET else start for start in starts[: len(listed)]]
        stops = [_stop(b, stop) for stop in stops[: len(listed)]]
        return b.add(ops.Slice(x, b.ints(starts), b.ints(stops), b.ints([1] * len(listed)), axes=listed))
    if min(offsets) < 0:
        raise UnsupportedError("a region that is given as data is not supported")
    for axis, letter in enumerate(AXIS_LETTERS[x.rank - 1], 1):
        start, size, margin = (each[axis - 1] for each in (offsets, sizes, margins))
        stop: Integer = -margin or END
        if node.has(1) and (letter != "c" or node[1].rank == x.rank):
            stop = b.calculate(ops.Add, blob_size(b, node[1], letter), start)
        elif size > 0:
            stop = b.calculate(ops.Min, start + size, b.calculate(ops.Sub, b.size(x, axis), margin))
        elif size != UNSET and not node.has(1):
            raise MirError(f"it gives no size for the axis {letter}.")
        x = x if (start, stop) == (0, END) else b.slice(x, axis, start, stop)
    return x


@lowers("CopyTo", keeps_rank=True)
def copy_to(b: Builder, node: NcnnNode) -> Value:
    x, patch, starts, axes = node.x, node.blob(1, node.x.rank - 1), node.integers(9), node.integers(11)
    offsets: list[Integer] = [0, *_by_axis(node, _OFFSET_IDS)]
    if starts:
        offsets = [0] * x.rank
        for axis, start in zip(_listed_axes(node, axes), starts, strict=False):
            is_from_end = start < 0 and start != UNSET
            offsets[axis] = b.calculate(ops.Add, b.size(x, axis), start) if is_from_end else max(start, 0)
    after = b.minus(b.minus(b.shape(x), b.shape(patch)), b.ints(offsets))
    is_covered = b.pad(b.full(b.sizes(patch), True, np.bool_), offsets, after)
    return b.select(is_covered, b.pad(patch, offsets, after), x)


@lowers("Padding", keeps_rank=True)
def padding(b: Builder, node: NcnnNode) -> Value:
    fills = node.vector(b, count) if (count := node.integer(6)) else None
    x, mode, fill = node.x, node.choice(4, PADDING_MODES), node.real(5)
    before, after = ([node.integer(id) for id in ids] for ids in ((7, 0, 2), (8, 1, 3)))
    if min(*before, *after) < 0:
        raise UnsupportedError("negative padding is not supported")
    before, after = ([0, 0, *side][-x.rank :] for side in (before, after))
    before[0] = after[0] = 0
    if mode != "constant":
        return b.pad(x, before, after, mode=mode)
    if fills is None or x.rank < 4:
        return b.pad(x, before, after, fill or None)
    is_inside = b.pad(b.full(b.sizes(x), True, np.bool_), before, after)
    return b.select(is_inside, b.pad(x, before, after), by_channel(b, fills, x))
