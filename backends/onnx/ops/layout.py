"""Ops that only move elements."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError
from mir.core.value import Value
from mir.graph.builder import Builder, Integer, Integers
from mir.importing.diagonals import diagonal_offsets
from mir.symbolic.condition import any_of, at_least, equal
from mir.symbolic.dim import Dim

from .node import Lowered, Node, as_scalar, lowers, static_dim, wrap_axis


@lowers("Identity")
def identity(b: Builder, node: Node) -> Lowered:
    return ops.Identity(node[0])


@lowers("Reshape")
def reshape(b: Builder, node: Node) -> Lowered:
    known = b.known_ints(node[1])
    zero_copies = not node.flag("allowzero") and (known is None or 0 in known)
    return ops.Reshape(node[0], node[1], zero_copies=zero_copies)


@lowers("Flatten")
def flatten(b: Builder, node: Node) -> Lowered:
    x, axis = node[0], node.get("axis", 1)
    if axis == x.rank:
        x = b.unsqueeze(x, [axis])
    else:
        axis = wrap_axis(axis, x.rank)
        x = b.add(ops.Flatten(x, first=axis))
    if axis == 0:
        return b.unsqueeze(x, [0])
    return x if axis == 1 else ops.Flatten(x, last=axis - 1)


@lowers("Squeeze")
def squeeze(b: Builder, node: Node) -> Lowered:
    x = node[0]
    axes = node.axes(1, since=13)
    if not axes:
        is_one = [b.graph.constraint_set.prove(equal(dim, 1)) for dim in x.dims]
        if None in is_one:
            raise UnknownTypeError(f"which dims of '{x.name}' are 1 is not known before the model runs.")
        axes = [axis for axis, squeezed in enumerate(is_one) if squeezed]
    return b.squeeze(x, axes)


@lowers("Unsqueeze")
def unsqueeze(b: Builder, node: Node) -> Lowered:
    axes = node.axes(1, since=13)
    if axes is None:
        raise MirError("it has no axes. Export the model again.")
    return b.unsqueeze(node[0], axes)


@lowers("Transpose")
def transpose(b: Builder, node: Node) -> Lowered:
    permutation = node.get("perm")
    return ops.Transpose(node[0], permutation=permutation or range(node[0].rank)[::-1])


@lowers("Expand")
def expand(b: Builder, node: Node) -> Lowered:
    return b.broadcast(node[0], node[1])


@lowers("Tile")
def tile(b: Builder, node: Node) -> Lowered:
    return ops.Tile(node[0], b.ints(node[1]))


@lowers("Concat")
def concat(b: Builder, node: Node) -> Lowered:
    return ops.Concat(*node.operands(), axis=node.attributes["axis"])


@lowers("Split")
def split(b: Builder, node: Node) -> Lowered:
    x, axis, count = node[0], node.get("axis", 0), len(node.outputs)
    sizes = node.get("split") if node.opset < 13 else node.optional(1)
    if isinstance(sizes, Value) and sizes.shape not in ((count,), (0,)):
        sizes = b.reshape(sizes, [count])
    elif not sizes or (isinstance(sizes, Value) and sizes.shape == (0,)):
        length = b.size(x, wrap_axis(axis, x.rank))
        if node.get("num_outputs", count) != count:
            raise MirError(f"it has {count} outputs, which is not its num_outputs. Export the model again.")
        sizes = _even_parts(b, length, count, last_is_shorter="num_outputs" in node.attributes)
    return ops.Split(x, b.ints(sizes), axis=axis)


def _even_parts(b: Builder, length: Integer, count: int, last_is_shorter: bool) -> Integers:
    if not last_is_shorter or count == 1:
        return [b.calculate(ops.FloorDiv, length, count)] * count
    part = b.calculate(ops.FloorDiv, b.calculate(ops.Add, length, count - 1), count)
    return [*[part] * (count - 1), b.calculate(ops.Sub, length, b.calculate(ops.Mul, part, count - 1))]


@lowers("Slice")
def slice_(b: Builder, node: Node) -> Lowered:
    x, given_steps = node[0], node.optional(4)
    if node.opset < 10:
        starts, stops = b.ints(node.attributes["starts"]), b.ints(node.attributes["ends"])
    else:
        starts, stops = b.ints(node[1]), b.ints(node[2])
    axes = node.axes(3, since=10)
    if axes is None:
        axes = list(range(static_dim(starts, 0)))
    steps = b.ints([1] * len(axes) if given_steps is None else given_steps)
    known_starts, known_steps = b.known_ints(starts), b.known_ints(steps)
    may_go_back = known_steps is None or min(known_steps, default=1) < 0
    if may_go_back and (known_starts is None or min(known_starts, default=0) < -1):
        # Going backwards from before the start, ONNX takes the first element and Python none.
        lengths = b.ints([b.size(x, wrap_axis(axis, x.rank)) for axis in axes])
        starts = b.binary(ops.Max, starts, b.add(ops.Neg(lengths)))
    return ops.Slice(x, starts, stops, steps, axes=axes)


@lowers("Pad")
def pad(b: Builder, node: Node) -> Lowered:
    x = node[0]
    mode = node.attributes.choice("mode", {m: m for m in ("constant", "reflect", "edge", "wrap")}, "constant")
    fill: Value | float | None
    if node.opset < 11:
        pads, fill = node.attributes["pads"], node.get("value") or None
    else:
        pads, fill = b.known_ints(node[1]) or node[1], node.optional(2)
        fill = None if fill is None or fill.shape == (0,) else as_scalar(b, fill)
    axes = None if node.opset < 18 else node.axes(3, since=18)
    if isinstance(pads, Value):
        count = static_dim(pads, 0) // 2 if axes is None else len(axes)
        halves = [b.slice(pads, 0, 0, count), b.slice(pads, 0, count)]
        if axes is not None:
            halves = [b.add(ops.Gather(b.ints([half, 0]), b.ints(_places(axes, x.rank)))) for half in halves]
        before, after = halves
    else:
        lists = [pads[: len(pads) // 2], pads[len(pads) // 2 :]]
        if axes is not None:
            if len(pads) != 2 * len(axes):
                raise MirError(f"it has {len(pads)} pads for {len(axes)} axes. Export the model again.")
            lists = [[[*half, 0][place] for place in _places(axes, x.rank)] for half in lists]
        before, after = map(b.ints, lists)
    if mode == "reflect":
        _require_one_reflection(b, node, x, before, after)
    return b.pad(x, before, after, fill if mode == "constant" else None, mode=mode)


def _require_one_reflection(b: Builder, node: Node, x: Value, *sides: Value) -> None:
    """The spec may reflect again and again, but ONNX Runtime refuses an input that is so short."""
    for side in sides:
        for size, cells in zip(x.shape or (), side.type.contents or ()):
            if isinstance(size, Dim) and cells is not None:
                fits = any_of(at_least(size, cells + 1), at_least(0, cells))
                if b.graph.constraint_set.prove(fits) is None:
                    b.graph.constraint_set.add(fits, node.label)


def _places(axes: list[int], rank: int) -> list[int]:
    """Where each axis of the tensor is in `axes`; one past the end if it is not."""
    places = {wrap_axis(axis, rank): place for place, axis in enumerate(axes)}
    return [places.get(axis, len(axes)) for axis in range(rank)]


@lowers("DepthToSpace", "SpaceToDepth")
def rearrange_pixels(b: Builder, node: Node) -> Lowered:
    op_class = ops.PixelShuffle if node.op_type == "DepthToSpace" else ops.PixelUnshuffle
    order = node.attributes.choice("mode", {"DCR": "block_major", "CRD": "channel_major"}, "DCR")
    return op_class(node[0], factor=node.attributes["blocksize"], order=order)


@lowers("Trilu")
def trilu(b: Builder, node: Node) -> Lowered:
    k = node.optional(1)
    comparison = ops.GreaterEqual if node.flag("upper", True) else ops.LessEqual
    kept = b.binary(comparison, diagonal_offsets(b, node[0]), 0 if k is None else as_scalar(b, k))
    return b.select(kept, node[0], 0)


@lowers("ReverseSequence")
def reverse_sequence(b: Builder, node: Node) -> Lowered:
    x, time_axis, batch_axis = node[0], node.get("time_axis", 0), node.get("batch_axis", 1)
    if {time_axis, batch_axis} != {0, 1}:
        raise MirError("its time_axis and batch_axis must be 0 and 1, in either order.")
    times, lengths = b.arange(0, b.size(x, time_axis)), b.unsqueeze(b.cast(node[1], np.int64), [1])
    sources = b.select(b.binary(ops.Less, times, lengths), b.minus(b.minus(lengths, 1), times), times)
    by_batch = b.add(ops.Gather(b.move_axis(x, batch_axis, 0), sources, axis=1, batch_dims=1))
    return b.move_axis(by_batch, 0, batch_axis)
