"""The ops of com.microsoft whose weights are packed into a few bits, in blocks that share a scale."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.quantization import Quantization
from mir.core.types import Array, as_dtype, is_float
from mir.core.value import Value
from mir.core.weights import LazyArray, MissingArray, PackedArray, loaded, pack, unpack
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from .node import MICROSOFT, Lowered, Node, lowers, static_dim, wrap_axis

_BITS = {2: 2, 4: 4, 8: 8}

# What each code of bitsandbytes stands for, as a share of its block's largest magnitude.
_FP4_LEVELS = [sign * level / 12 for sign in (1, -1) for level in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4_LEVELS = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def _before_views(value: Value) -> Value:
    while isinstance(view := value.producer, ops.View):
        value = view.x
    return value


def _weight_behind(node: Node, index: int) -> Array | LazyArray:
    """An operand's elements, in any shape: a tied embedding is a Reshape of the output layer's weight."""
    value = _before_views(node[index])
    if isinstance(value.producer, ops.Constant):
        node.model.replaced_weights.update((node[index], value))
        return value.producer.data
    return node.array(index)


def _narrow(node: Node, index: int, shape: tuple[int, ...], bits: int) -> Array | LazyArray:
    """An operand's bytes as narrow integers. Each row starts on a byte, and may end in spare ones."""
    data, dtype = _weight_behind(node, index), as_dtype(f"uint{bits}")
    size, rows = math.prod(data.shape), math.prod(shape[:-1])
    if data.dtype != np.uint8 or size * 8 < math.prod(shape) * bits or (rows and size % rows):
        raise MirError(f"'{node[index].name}' is {node[index].type}, which cannot hold {shape} of {dtype}.")
    if isinstance(data, MissingArray):
        return MissingArray(dtype, shape, data.reason)

    def without_spares() -> Array:
        stored = loaded(data).reshape(rows, size // max(rows, 1))
        if size * 8 == math.prod(shape) * bits:
            return stored
        return (
            stored[:, : shape[-1]] if bits == 8 else pack(unpack(stored, dtype)[:, : shape[-1]].reshape(-1))
        )

    return (LazyArray if bits == 8 else PackedArray)(dtype, shape, without_spares)


def _in_blocks(
    b: Builder,
    node: Node,
    slots: tuple[int, int, int],
    shape: tuple[int, ...],
    axis: int,
    block_size: int,
    bits: int,
) -> Value | None:
    """The operands in `slots`, a weight with its scales and zero points, as one Constant.

    None if a run computes the scales. Nodes that read the same operands get the same Constant.
    """
    weight, scales, zero_points = (node.optional(slot) for slot in slots)
    if not all(each is None or _is_weight(each) for each in (weight, scales, zero_points)):
        return None
    data = [None if node.optional(slot) is None else _weight_behind(node, slot) for slot in slots]
    known = node.model.blocked_weights
    key = (b.graph, *map(id, data), shape, axis, block_size, bits)
    if key in known and (maker := known[key].producer) is not None and maker.graph is not None:
        return known[key]
    blocks = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    source = _weight_behind(node, slots[1])
    if math.prod(source.shape) != math.prod(blocks):
        raise MirError(f"'{node[slots[1]].name}' is {node[slots[1]].type}, but there are {blocks} blocks.")
    steps = node.model.derive(source, source.dtype, blocks, lambda array: array)
    offsets: Array | LazyArray | int
    if node[slots[0]].dtype == np.uint8:
        stored = _narrow(node, slots[0], shape, bits)
        offsets = 2 ** (bits - 1) if zero_points is None else _narrow(node, slots[2], blocks, bits)
    else:
        stored = _weight_behind(node, slots[0])
        offsets = 0 if zero_points is None else _weight_behind(node, slots[2])
    known[key] = b.constant(stored, quantization=Quantization(stored.dtype, steps, offsets, axis, block_size))
    if (original := _before_views(node[slots[0]])).is_named and b.graph.can_rename(original):
        name, original.is_named = original.name, False
        b.graph.rename(known[key], name)
    return known[key]


def _is_weight(value: Value) -> bool:
    while isinstance(view := value.producer, ops.View) and value.dtype == np.uint8:
        value = view.x
    return isinstance(value.producer, ops.Constant)


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(b: Builder, node: Node) -> Lowered:
    inputs, outputs, block_size = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits = node.attributes.choice("bits", _BITS, 4)
    accuracy_level = node.attributes.choice("accuracy_level", {level: level for level in range(5)}, 0)
    node.attributes.expect("weight_prepacked", 0)
    if block_size < 1:
        raise MirError(f"its block_size is {block_size}. Export the model again.")
    x, zero_points, groups, bias = node[0], node.optional(3), node.optional(4), node.operands(5)
    order = None if groups is None else _order_of_blocks(groups, inputs, block_size)
    weight = None
    if (zero_points is None or not is_float(zero_points.known_dtype)) and (
        groups is None or order is not None
    ):
        weight = _in_blocks(b, node, (1, 2, 3), (outputs, inputs), 1, block_size, bits)
    if weight is None:
        return ops.FullyConnected(x, _real_weight(b, node, (outputs, inputs), block_size, bits), *bias)
    if order is not None and not np.array_equal(order, np.arange(inputs)):
        assert isinstance(weight.producer, ops.Constant)
        data = weight.producer.data
        reordered = LazyArray(data.dtype, data.shape, lambda: loaded(data)[:, order])
        x, weight = (
            b.gather(x, b.constant(order), -1),
            b.constant(reordered, quantization=weight.quantization),
        )
    return ops.FullyConnected(x, weight, *bias, accuracy_level=accuracy_level, arithmetic="onnx")


def _order_of_blocks(groups: Value, inputs: int, block_size: int) -> Array | None:
    """The order of the columns in which each block is a run, if `g_idx` gives each its full share."""
    if (array := groups.constant) is None or array.size < inputs:
        return None
    blocks = array.reshape(-1)[:inputs]
    order = np.argsort(blocks, kind="stable")
    return order if np.array_equal(blocks[order], np.arange(inputs) // block_size) else None


def _real_weight(b: Builder, node: Node, shape: tuple[int, int], block_size: int, bits: int) -> Value:
    """For what no type describes: computed scales, fractional zero points, and blocks of uneven size."""
    blocks = (shape[0], -(-shape[1] // block_size))
    scales, zero_points, groups = b.reshape(node[2], blocks), node.optional(3), node.optional(4)
    if groups is None:
        block_of = b.binary(ops.FloorDiv, b.arange(0, shape[1]), block_size)
    else:
        block_of = b.slice(groups, 0, 0, shape[1])
    offsets: Value | int = 2 ** (bits - 1)
    if zero_points is not None:
        is_real = is_float(zero_points.known_dtype)
        zero_points = (
            b.reshape(zero_points, blocks) if is_real else b.constant(_narrow(node, 3, blocks, bits))
        )
        offsets = b.gather(b.cast(zero_points, scales.known_dtype), block_of, 1)
    steps = b.minus(b.cast(b.constant(_narrow(node, 1, shape, bits)), scales.known_dtype), offsets)
    return b.times(steps, b.gather(scales, block_of, 1))


@lowers("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(b: Builder, node: Node) -> Lowered:
    """Its blocks run on from one row of the weight into the next."""
    inputs, outputs, block_size = (node.attributes[name] for name in ("K", "N", "block_size"))
    levels = node.attributes.choice("quant_type", {0: _FP4_LEVELS, 1: _NF4_LEVELS})
    node.attributes.expect("transB", 1)
    node.attributes.ignore("training_mode")
    count, dtype = inputs * outputs, node[0].known_dtype
    # It keeps the first code of each byte in the high bits.
    pairs = b.constant(_narrow(node, 1, ((count + 1) // 2, 2), 4))
    codes = b.slice(b.reshape(b.reverse(b.cast(pairs, np.int32), 1), [-1]), 0, 0, count)
    shares = b.gather(b.constant(levels, dtype), codes, 0)
    scales = b.broadcast(b.reshape(b.cast(node[2], dtype), [-1, 1]), [1, block_size])
    weight = b.times(shares, b.slice(b.reshape(scales, [-1]), 0, 0, count))
    return ops.FullyConnected(node[0], b.reshape(weight, [outputs, inputs]))


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(b: Builder, node: Node) -> Lowered:
    """Only the rows that are picked are dequantized."""
    table, indices, scales = node[0], node[1], node[2]
    axis = wrap_axis(node.get("gather_axis", 0), table.rank)
    block_axis = wrap_axis(node.get("quantize_axis", 1), table.rank)
    block_size, bits = node.get("block_size", 128), node.attributes.choice("bits", _BITS, 4)
    is_packed = table.known_dtype == np.uint8
    if is_float(table.known_dtype) or (is_packed and not axis < block_axis == table.rank - 1):
        raise UnsupportedError(f"{table.type} in blocks along axis {block_axis} is not supported")
    zero_points = node.optional(3)
    if is_packed or _is_weight(table):
        *rows, width = (static_dim(table, each) for each in range(table.rank))
        shape = (*rows, width * 8 // bits if is_packed else width)
        if (weight := _in_blocks(b, node, (0, 2, 3), shape, block_axis, block_size, bits)) is not None:
            return ops.Gather(weight, indices, axis=axis, arithmetic="onnx")
    if is_packed:
        table = b.constant(_narrow(node, 0, shape, bits))
        zero_points = zero_points and b.constant(_narrow(node, 3, (*rows, static_dim(scales, -1)), bits))
    if zero_points is None:
        zero_points = b.full(b.shape(scales), 2 ** (bits - 1) if is_packed else 0, table.known_dtype)
    parts = [table, scales, zero_points]
    if axis == block_axis:
        return b.gather(b.add(ops.Dequantize(*parts, axis=axis, block_size=block_size)), indices, axis)
    picked = (b.gather(part, indices, axis) for part in parts)
    shift = indices.rank - 1 if axis < block_axis else 0
    return ops.Dequantize(*picked, axis=block_axis + shift, block_size=block_size)
