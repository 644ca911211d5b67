"""Ops that only move elements."""

from __future__ import annotations

import functools

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.diagonals import diagonal, diagonal_matrix, diagonal_offsets
from mir.importing.node import wrap_axis
from mir.symbolic.condition import at_least

from .builder import IntArray, PaddleBuilder, Scalar
from .node import PaddleNode, lowers

_PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "edge": "edge",
    "circular": "wrap",
}


@lowers("reshape")
def reshape(b: PaddleBuilder, node: PaddleNode, x: Value, shape: IntArray) -> Value:
    target = b.vector(shape)
    known = b.known_ints(target)
    return b.add(ops.Reshape(x, target, zero_copies=known is None or 0 in known))


@lowers("flatten")
def flatten(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    first, last = node.get("start_axis", 1), node.get("stop_axis", 1)
    return b.add(ops.Flatten(x, first=first, last=last)) if x.rank else b.unsqueeze(x, [0])


def as_matrix(b: PaddleBuilder, x: Value, axis: int) -> Value:
    """Rows from the axes before `axis`, columns from the others."""
    if axis == 0:
        return b.reshape(x, [1, -1])
    if x.rank > axis + 1:
        x = b.add(ops.Flatten(x, first=axis))
    return b.add(ops.Flatten(x, last=axis - 1)) if axis > 1 else x


@lowers("flatten2")
def flatten2(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return as_matrix(b, x, wrap_axis(node.get("axis", 1), x.rank))


@lowers("squeeze")
def squeeze(b: PaddleBuilder, node: PaddleNode, x: Value, axes: IntArray | None = None) -> Value:
    """Paddle passes over an axis whose size is not 1. For a symbolic one, the result's rank tells."""
    named = {wrap_axis(axis, x.rank) for axis in b.fixed_ints(axes, "axis")} if x.rank else set()
    candidates = sorted(named or range(x.rank))
    certain = [axis for axis in candidates if x.dims[axis] == 1]
    possible = [axis for axis in candidates if x.dims[axis] == 1 or not isinstance(x.dims[axis], int)]
    declared = node.declared[0].dims
    is_kept = not named or (declared is not None and len(declared) == x.rank - len(certain))
    for axis in set(possible) - set(certain) if is_kept else ():  # at 1, the result would have another rank
        b.graph.constraint_set.add(at_least(x.dims[axis], 2), f"squeeze of '{x.name}'")
    return b.squeeze(x, certain if is_kept else possible)


@lowers("unsqueeze")
def unsqueeze(b: PaddleBuilder, node: PaddleNode, x: Value, axes: IntArray) -> Value:
    is_new = [False] * x.rank
    for axis in b.fixed_ints(axes, "axis"):  # each counts in the result of those before it
        is_new.insert(wrap_axis(axis, len(is_new) + 1), True)
    return b.unsqueeze(x, [axis for axis, new in enumerate(is_new) if new])


@lowers("transpose")
def transpose(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Transpose(x, permutation=node.attributes["perm"]))


@lowers("concat")
def concat(b: PaddleBuilder, node: PaddleNode, values: list[Value], axis: IntArray) -> Value:
    return b.concat(values, b.axis(axis))


@lowers("stack")
def stack(b: PaddleBuilder, node: PaddleNode, values: list[Value]) -> Value:
    return b.stack(values, node.get("axis", 0))


def _split(b: PaddleBuilder, x: Value, sizes: list[Integer], axis: int) -> list[Value]:
    return list(b.add_all(ops.Split(x, b.ints(sizes), axis=axis)))


@lowers("split")
def split(
    b: PaddleBuilder, node: PaddleNode, x: Value, sections: IntArray | None, axis: IntArray
) -> list[Value]:
    sizes = [] if sections is None else b.items(sections)
    if node.get("num", 0) or not sizes:
        return split_with_num(b, node, x, axis)
    along = wrap_axis(b.axis(axis), x.rank)
    if -1 in sizes:
        whole, others = b.size(x, along), [size for size in sizes if size != -1]
        sizes[sizes.index(-1)] = functools.reduce(functools.partial(_difference, b), others, whole)
    return _split(b, x, sizes, along)


def _difference(b: PaddleBuilder, left: Integer, right: Integer) -> Integer:
    return left - right if isinstance(left, int) and isinstance(right, int) else b.minus(left, right)


@lowers("split_with_num")
def split_with_num(b: PaddleBuilder, node: PaddleNode, x: Value, axis: IntArray) -> list[Value]:
    count, along = len(node.declared), wrap_axis(b.axis(axis), x.rank)
    node.attributes.expect("num", count)
    whole = b.size(x, along)
    part = whole // count if isinstance(whole, int) else b.binary(ops.FloorDiv, whole, count)
    return _split(b, x, [part] * count, along)


@lowers("unbind", "unstack")
def unbind(b: PaddleBuilder, node: PaddleNode, x: Value) -> list[Value]:
    node.attributes.ignore("num")
    axis = node.get("axis", 0)
    return [b.squeeze(part, [axis]) for part in _split(b, x, [1] * len(node.declared), axis)]


@lowers("expand")
def expand(b: PaddleBuilder, node: PaddleNode, x: Value, shape: IntArray) -> Value:
    def size(item: Integer) -> Integer:
        """-1 keeps a size, as 1 does in a broadcast."""
        return abs(item) if isinstance(item, int) else b.select(b.binary(ops.Less, item, 0), 1, item)

    return b.broadcast(x, [size(item) for item in b.items(shape)])


@lowers("expand_as")
def expand_as(b: PaddleBuilder, node: PaddleNode, x: Value, model: Value | None = None) -> Value:
    stored = node.get("target_shape", ())
    return b.broadcast(x, stored if model is None else b.shape(model))


@lowers("broadcast_tensors")
def broadcast_tensors(b: PaddleBuilder, node: PaddleNode, values: list[Value]) -> list[Value]:
    common = b.shape(functools.reduce(lambda x, other: b.broadcast(x, b.shape(other)), values))
    return [b.broadcast(value, common) for value in values]


@lowers("tile")
def tile(b: PaddleBuilder, node: PaddleNode, x: Value, times: IntArray) -> Value:
    repeats = b.items(times)
    x = b.unsqueeze(x, range(len(repeats) - x.rank))
    return b.add(ops.Tile(x, b.ints([*[1] * (x.rank - len(repeats)), *repeats])))


@lowers("meshgrid")
def meshgrid(b: PaddleBuilder, node: PaddleNode, vectors: list[Value]) -> list[Value]:
    vectors = [vector if vector.rank else b.unsqueeze(vector, [0]) for vector in vectors]
    shape = b.ints([b.size(vector, 0) for vector in vectors])
    return [
        b.broadcast(b.along_axis(vector, axis, len(vectors)), shape) for axis, vector in enumerate(vectors)
    ]


@lowers("repeat_interleave")
def repeat_interleave(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    node.attributes.ignore("output_size")
    axis = wrap_axis(node.attributes["axis"], x.rank)
    repeats = [node.attributes["repeats"] if each == axis + 1 else 1 for each in range(x.rank + 1)]
    tiled = b.add(ops.Tile(b.unsqueeze(x, [axis + 1]), b.ints(repeats)))
    return b.add(ops.Flatten(tiled, first=axis, last=axis + 1))


@lowers("flip")
def flip(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return functools.reduce(
        lambda result, axis: b.slice(result, axis, -1, -END, -1), node.attributes["axis"], x
    )


@lowers("roll")
def roll(b: PaddleBuilder, node: PaddleNode, x: Value, shifts: IntArray) -> Value:
    axes = node.get("axis", ())
    result = x if axes else b.reshape(x, [-1])
    for axis, shift in zip(axes or (0,), b.items(shifts), strict=True):
        size = b.size(result, axis)
        if isinstance(size, int) and isinstance(shift, int):
            cut: Integer = -shift % max(size, 1)
        else:
            cut = b.binary(ops.Mod, b.minus(0, b.scalar(shift)), size)
        result = b.concat([b.slice(result, axis, cut), b.slice(result, axis, 0, cut)], axis)
    return result if axes else b.reshape(result, b.shape(x))


@lowers("pad")
def pad(b: PaddleBuilder, node: PaddleNode, x: Value, fill: Scalar | None = None) -> Value:
    paddings = node.attributes["paddings"]
    fill = node.get("pad_value", 0) if fill is None else fill
    return b.pad(x, paddings[::2], paddings[1::2], b.typed(fill, x.known_dtype))


@lowers("pad2d", "pad3d")
def pad_spatial(b: PaddleBuilder, node: PaddleNode, x: Value, paddings: IntArray) -> Value:
    amounts = b.items(paddings)
    order = -1 if node.op_type == "pad3d" else 1  # pad3d lists the last axis first
    before, after = (
        [0, 0, *side[::order]] if node.data_format() == "NCHW" else [0, *side[::order], 0]
        for side in (amounts[::2], amounts[1::2])
    )
    mode, fill = node.attributes.choice("mode", _PAD_MODES, "constant"), node.get("pad_value", 0)
    return b.pad(x, before, after, b.typed(fill, x.known_dtype) if mode == "constant" else None, mode=mode)


@lowers("pixel_shuffle")
def pixel_shuffle(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(
        ops.PixelShuffle(x, factor=node.attributes["upscale_factor"], data_format=node.data_format())
    )


@lowers("pixel_unshuffle")
def pixel_unshuffle(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(
        ops.PixelUnshuffle(x, factor=node.attributes["downscale_factor"], data_format=node.data_format())
    )


@lowers("channel_shuffle")
def channel_shuffle(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    axis, sizes = 1 if node.data_format() == "NCHW" else x.rank - 1, b.sizes(x)
    grouped = b.reshape(x, [*sizes[:axis], node.attributes["groups"], -1, *sizes[axis + 1 :]])
    return b.add(ops.Flatten(b.move_axis(grouped, axis, axis + 1), first=axis, last=axis + 1))


@lowers("temporal_shift")
def temporal_shift(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    """A share of the channels comes from the frame before, and as many from the frame after."""
    axis = 2 if node.data_format() == "NCHW" else x.rank
    clips = b.reshape(x, [-1, node.attributes["seg_num"], *b.sizes(x)[1:]])
    (channels,) = b.fixed_ints(b.size(clips, axis), "number of channels")
    first, second = (int(np.float32(node.attributes["shift_ratio"]) * (channels * share)) for share in (1, 2))

    def delayed(start: int, stop: int, frames: int) -> Value:
        return b.pad(b.slice(clips, axis, start, stop), [0, frames, 0, 0, 0], [0, -frames, 0, 0, 0])

    parts = [delayed(0, first, 1), delayed(first, second, -1), b.slice(clips, axis, second)]
    return b.add(ops.Flatten(b.concat(parts, axis), last=1))


@lowers("tril", "triu", "tril_triu")
def triangle(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    is_lower = node.attributes["lower"] if node.op_type == "tril_triu" else node.op_type == "tril"
    compare = ops.LessEqual if is_lower else ops.GreaterEqual
    return b.select(b.binary(compare, diagonal_offsets(b, x), node.attributes["diagonal"]), x, 0)


@lowers("diag")
def diag(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    offset, fill = node.get("offset", 0), b.typed(node.get("padding_value", 0), x.known_dtype)
    if x.rank == 2:
        return diagonal(b, x, offset, 0, 1)
    return diagonal_matrix(b, x if x.rank else b.unsqueeze(x, [0]), offset, fill=fill)


@lowers("diagonal", "trace")
def diagonal_or_trace(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    found = diagonal(b, x, node.get("offset", 0), node.get("axis1", 0), node.get("axis2", 1))
    return found if node.op_type == "diagonal" else b.add(ops.ReduceSum(found, axes=(-1,)))


@lowers("diag_embed")
def diag_embed(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return diagonal_matrix(b, x, node.get("offset", 0), node.get("dim1", -2), node.get("dim2", -1))
