"""Operators that move elements, or make tensors from sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END, Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.ranges import float_range

from ..tensors import Complex
from .node import RULES, Entry, Node, relabeled


def _also_complex(rule: Callable[[Builder, Node, Value], Value]) -> Callable[[Builder, Node], Entry]:
    """Moves both parts of a complex tensor, as spectrograms need."""

    @functools.wraps(rule)
    def lower(b: Builder, node: Node) -> Entry:
        x = node.entry(0)
        if isinstance(x, Complex):
            return Complex(rule(b, node, x.real), rule(b, node, x.imaginary))
        return rule(b, node, node[0])

    return lower


@RULES.lowers("RESHAPE")
@_also_complex
def _reshape(b: Builder, node: Node, x: Value) -> Value:
    in_options = list(node.option("new_shape") or ())
    if node.has(1) and node.rank(1) == 1:
        return b.reshape(x, node.sizes(1))
    return b.reshape(x, [] if in_options == [0] else in_options)  # Old files spell a scalar so.


@RULES.lowers("SQUEEZE")
@_also_complex
def _squeeze(b: Builder, node: Node, x: Value) -> Value:
    axes = node.option("squeeze_dims")
    if not axes:
        if not all(isinstance(dim, int) for dim in x.dims):
            raise UnsupportedError("it removes every dim of size 1, so the shapes must be given")
        axes = [axis for axis, dim in enumerate(x.dims) if dim == 1]
    return b.squeeze(x, distinct_axes(axes, x))


def distinct_axes(axes: Sequence[int], x: Value) -> list[int]:
    return sorted({axis + x.rank if axis < 0 else axis for axis in axes})


@RULES.lowers("EXPAND_DIMS")
@_also_complex
def _expand_dims(b: Builder, node: Node, x: Value) -> Value:
    return b.unsqueeze(x, [node.axis(1)])


@RULES.lowers("TRANSPOSE")
@_also_complex
def _transpose(b: Builder, node: Node, x: Value) -> Value:
    return b.add(ops.Transpose(x, permutation=node.ints(1)))


@RULES.lowers("CONCATENATION")
def _concatenation(b: Builder, node: Node) -> Value:
    node.attributes.expect("fused_activation_function", 0)
    values = node.operands()
    if node.dtype != np.uint8 or node.quantization is None:  # Only the uint8 kernel rescales.
        values = [relabeled(b, x, node.quantization) for x in values]
    return node.compute(ops.Concat, *values, axis=node.option("axis"))


@RULES.lowers("PACK")
def _pack(b: Builder, node: Node) -> Value:
    node.attributes.expect("values_count", len(node.inputs))
    values = [relabeled(b, x, node.quantization) for x in node.operands()]
    return b.stack(values, node.option("axis"))


@RULES.lowers("UNPACK")
def _unpack(b: Builder, node: Node) -> list[Value]:
    node.attributes.expect("num", len(node.outputs))
    axis = node.option("axis")
    return [b.squeeze(x, [axis]) for x in _split(node, node[0], [1] * len(node.outputs), axis)]


@RULES.lowers("SPLIT")
def _split_evenly(b: Builder, node: Node) -> tuple[Value, ...]:
    x, axis, count = node[1], node.axis(0), len(node.outputs)
    node.attributes.expect("num_splits", count)
    return _split(node, x, [b.calculate(ops.FloorDiv, b.size(x, axis), count)] * count, axis)


@RULES.lowers("SPLIT_V")
def _split_v(b: Builder, node: Node) -> tuple[Value, ...]:
    node.attributes.expect("num_splits", len(node.outputs))
    x, axis, sizes = node[0], node.axis(2), node.items(1)
    if all(isinstance(size, int) and size >= 0 for size in sizes):
        return _split(node, x, sizes, axis)
    rest = b.size(x, axis)
    for size in sizes:
        rest = b.calculate(ops.Sub, rest, b.calculate(ops.Max, size, 0))

    def resolved(size: Integer) -> Integer:
        """A size of -1 stands for the rest of the axis."""
        if isinstance(size, int):
            return rest if size == -1 else size
        return b.select(b.binary(ops.Equal, size, -1), b.scalar(rest), size)

    return _split(node, x, [resolved(size) for size in sizes], axis)


def _split(node: Node, x: Value, sizes: Sequence[Integer], axis: int) -> tuple[Value, ...]:
    return node.builder.add_all(ops.Split(x, node.builder.ints(sizes), axis=axis))


def _sliced(node: Node, x: Value, ranges: dict[int, tuple[Integer, Integer, Integer]]) -> Value:
    if not ranges:
        return x
    operands = map(node.builder.ints, zip(*ranges.values(), strict=True))
    return node.builder.add(ops.Slice(x, *operands, axes=tuple(ranges)))


@RULES.lowers("SLICE")
@_also_complex
def _slice(b: Builder, node: Node, x: Value) -> Value:
    ranges = dict[int, tuple[Integer, Integer, Integer]]()
    for axis, (start, size) in enumerate(zip(node.items(1), node.items(2), strict=True)):
        stop = END if size == -1 else b.calculate(ops.Add, start, size)
        if isinstance(size, Value):
            stop = b.select(b.binary(ops.Less, size, 0), b.scalar(b.size(x, axis)), stop)
        if (start, stop) != (0, END):
            ranges[axis] = (start, stop, 1)
    return _sliced(node, x, ranges)


@RULES.lowers("STRIDED_SLICE")
@_also_complex
def _strided_slice(b: Builder, node: Node, x: Value) -> Value:
    """Entry i of the bounds, and bit i of each mask, is item i of a numpy index."""
    kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks, is_relative = {kind: node.option(f"{kind}_mask") for kind in kinds}, node.option("offset")
    if node.known(3) is None and not any(masks.values()) and not is_relative:
        return _sliced(
            node, x, dict(enumerate(zip(node.items(1), node.items(2), node.items(3), strict=True)))
        )
    entries = list(zip(node.items(1), node.items(2), node.ints(3), strict=True))
    flags = [{kind for kind in kinds if masks[kind] >> bit & 1} for bit in range(len(entries))]
    if (masks["ellipsis"] | masks["new_axis"]) >> len(entries):
        raise UnsupportedError("its masks add axes past its bounds")
    skipped = x.rank - sum(not flag & {"ellipsis", "new_axis"} for flag in flags)
    ranges: dict[int, tuple[Integer, Integer, Integer]] = {}
    picks: dict[int, Integer] = {}
    new_axes: list[int] = []
    axis = 0
    for (start, stop, step), flag in zip(entries, flags, strict=True):
        if "ellipsis" in flag:
            axis += skipped
            continue
        if "new_axis" in flag:
            new_axes.append(axis - len(picks) + len(new_axes))
            continue
        if "shrink_axis" in flag:
            picks[axis] = (0 if step > 0 else -1) if "begin" in flag else start
        elif step != 1 or not flag >= {"begin", "end"}:
            if is_relative and "end" not in flag:
                start = (0 if step > 0 else -1) if "begin" in flag else start
                stop = _stop_after(node, b.size(x, axis), start, stop, step)
            first, last = (0, END) if step > 0 else (-1, -END)
            ranges[axis] = (first if "begin" in flag else start, last if "end" in flag else stop, step)
        axis += 1
    x = _sliced(node, x, ranges)
    for axis in reversed(picks):
        x = b.gather(x, picks[axis], axis)
    return b.unsqueeze(x, new_axes)


def _stop_after(node: Node, size: Integer, start: Integer, length: Integer, step: int) -> Integer:
    """The stop of a slice that gives its length. A negative start counts from the end first."""
    calculate = node.builder.calculate
    if step < 0:
        raise UnsupportedError("an offset together with a negative stride is not supported")
    is_negative = calculate(ops.Sub, 0, calculate(ops.Max, calculate(ops.Min, start, 0), -1))
    return calculate(ops.Add, calculate(ops.Add, start, calculate(ops.Mul, is_negative, size)), length)


@RULES.lowers("REVERSE_V2")
def _reverse(b: Builder, node: Node) -> Value:
    return _sliced(node, node[0], dict.fromkeys(node.ints(1), (-1, -END, -1)))


@RULES.lowers("PAD", "PADV2")
def _pad(b: Builder, node: Node) -> Value:
    counts, fill = node.items(1), None
    if node.has(2):
        fill = relabeled(b, node[2], node.quantization)
        fill = b.reshape(fill, []) if fill.rank else fill
    x = relabeled(b, node[0], node.quantization)
    return b.pad(x, counts[::2], counts[1::2], fill)


@RULES.lowers("MIRROR_PAD")
def _mirror_pad(b: Builder, node: Node) -> Value:
    counts, mode = node.items(1), node.attributes.choice("mode", {0: "reflect", 1: "symmetric"}, 0)
    return b.pad(node[0], counts[::2], counts[1::2], mode=mode)


@RULES.lowers("TILE")
def _tile(b: Builder, node: Node) -> Value:
    return b.add(ops.Tile(node[0], b.ints(node.sizes(1))))


@RULES.lowers("BROADCAST_TO")
def _broadcast_to(b: Builder, node: Node) -> Value:
    return b.broadcast(node[0], node.sizes(1))


@RULES.lowers("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _rearrange_pixels(b: Builder, node: Node) -> Value:
    op_class = ops.PixelUnshuffle if node.op_type == "SPACE_TO_DEPTH" else ops.PixelShuffle
    factor = node.option("block_size")
    return b.add(op_class(node[0], factor=factor, order="block_major", data_format="NHWC"))


# These two go axis by axis at the tensor's own rank, so that a change of layout can pass through them.


@RULES.lowers("SPACE_TO_BATCH_ND")
def _space_to_batch(b: Builder, node: Node) -> Value:
    x, blocks, counts = relabeled(b, node[0], node.quantization), _blocks(node), node.items(2)
    if any(counts):
        rest = [0] * (x.rank - 1 - len(blocks))
        x = b.pad(x, [0, *counts[::2], *rest], [0, *counts[1::2], *rest])
    for axis, block in reversed(list(enumerate(blocks, start=1))):
        x = b.concat([b.slice(x, axis, phase, step=block) for phase in range(block)], 0)
    return x


@RULES.lowers("BATCH_TO_SPACE_ND")
def _batch_to_space(b: Builder, node: Node) -> Value:
    x, crops = node[0], node.items(2)
    per_axis = zip(_blocks(node), crops[::2], crops[1::2], strict=True)
    for axis, (block, before, after) in enumerate(per_axis, start=1):
        length, batch = b.size(x, axis), b.calculate(ops.FloorDiv, b.size(x, 0), block)
        phases = b.concat(_split(node, x, [batch] * block, 0), axis)
        uncropped = b.calculate(ops.Mul, length, block)
        places = b.arange(before, b.calculate(ops.Sub, uncropped, after))
        phase, within = b.binary(ops.Mod, places, block), b.binary(ops.FloorDiv, places, block)
        x = b.gather(phases, b.plus(b.times(phase, length), within), axis)
    return x


def _blocks(node: Node) -> list[int]:
    blocks = node.ints(1)
    if len(blocks) >= node.rank(0) or not all(1 <= block <= 1024 for block in blocks):
        raise UnsupportedError(f"the blocks {tuple(blocks)} are not supported")
    return blocks


@RULES.lowers("SHAPE")
def _shape(b: Builder, node: Node) -> Value:
    node.attributes.ignore("out_type")  # The result's own type says the same.
    x = node.entry(0)
    return b.shape(x.real if isinstance(x, Complex) else node[0])


@RULES.lowers("RANK")
def _rank(b: Builder, node: Node) -> Value:
    return b.constant(node.rank(0), np.int32)


@RULES.lowers("BROADCAST_ARGS")
def _broadcast_args(b: Builder, node: Node) -> Value:
    shaped = b.broadcast(b.full(node.sizes(0), 0, np.bool_), node.sizes(1))
    return b.shape(shaped)


@RULES.lowers("FILL")
def _fill(b: Builder, node: Node) -> Value:
    return b.broadcast(node[1], node.sizes(0))


@RULES.lowers("ZEROS_LIKE")
def _zeros_like(b: Builder, node: Node) -> Value:
    return b.full(b.shape(node[0]), 0, node.dtype)


@RULES.lowers("RANGE")
def _range(b: Builder, node: Node) -> Value:
    operands = node.operands()
    return float_range(b, *operands) if node.dtype.kind == "f" else b.add(ops.Range(*operands))


@RULES.lowers("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _random(b: Builder, node: Node) -> Value:
    seed = (node.option("seed") << 32 ^ node.option("seed2")) % 2**63
    distribution = "uniform" if node.op_type == "RANDOM_UNIFORM" else "normal"
    shape = b.ints(node.sizes(0))
    return b.add(ops.Random(shape, distribution=distribution, dtype=node.dtype, seed=seed or None))
