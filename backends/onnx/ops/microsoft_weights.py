"""The ops of com.microsoft whose weights are packed into a few bits, in blocks that share a scale."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array, as_dtype, is_float
from mir.core.value import Value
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


def _unpacked(
    b: Builder, node: Node, index: int, shape: Sequence[int], bits: int, high_first: bool = False
) -> Value:
    """A weight of narrow integers in place of an operand's bytes. Each of its rows starts on a byte."""
    operand = node[index]
    data = operand.producer.data if isinstance(operand.producer, ops.Constant) else node.array(index)
    rows, dtype = (*shape[:-1], -1), as_dtype(f"uint{bits}")
    if data.dtype != np.uint8 or math.prod(data.shape) * 8 < math.prod(shape) * bits:
        raise MirError(f"'{operand.name}' is {operand.type}, which cannot hold {tuple(shape)} of {dtype}.")

    def unpack(packed: Array) -> Array:
        shifts = np.array(sorted(range(0, 8, bits), reverse=high_first), np.uint8)
        numbers = packed[..., None] >> shifts & 2**bits - 1
        return np.ascontiguousarray(numbers.reshape(rows)[..., : shape[-1]]).view(dtype)

    node.model.replaced_weights.add(operand)
    return b.constant(node.model.derive(data, dtype, tuple(shape), unpack))


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(b: Builder, node: Node) -> Lowered:
    inputs, outputs, block_size = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits = node.attributes.choice("bits", _BITS, 4)
    node.attributes.ignore("accuracy_level")  # It permits coarser arithmetic, and does not demand it.
    node.attributes.expect("weight_prepacked", 0)
    blocks = -(-inputs // block_size)
    weight = _unpacked(b, node, 1, (outputs, inputs), bits)
    scales, zero_points = b.reshape(node[2], [outputs, blocks]), node.optional(3)
    if zero_points is not None and is_float(zero_points.known_dtype):
        block_of = b.binary(ops.FloorDiv, b.arange(0, inputs), block_size)
        offsets = b.gather(b.reshape(zero_points, [outputs, blocks]), block_of, 1)
        weight = b.times(b.minus(b.cast(weight, scales.known_dtype), offsets), b.gather(scales, block_of, 1))
    else:
        if zero_points is None:
            zero_points = b.full([outputs, blocks], 2 ** (bits - 1), weight.known_dtype)
        else:
            zero_points = _unpacked(b, node, 3, (outputs, blocks), bits)
        weight = b.add(ops.Dequantize(weight, scales, zero_points, axis=1, block_size=block_size))
    return ops.FullyConnected(node[0], weight, *node.operands(5))


@lowers("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(b: Builder, node: Node) -> Lowered:
    """Its blocks run on from one row of the weight into the next."""
    inputs, outputs, block_size = (node.attributes[name] for name in ("K", "N", "block_size"))
    levels = node.attributes.choice("quant_type", {0: _FP4_LEVELS, 1: _NF4_LEVELS})
    node.attributes.expect("transB", 1)
    node.attributes.ignore("training_mode")
    count, dtype = inputs * outputs, node[0].known_dtype
    codes = _unpacked(b, node, 1, (count,), 4, high_first=True)
    shares = b.gather(b.constant(levels, dtype), b.cast(codes, np.int32), 0)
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
    if is_packed:
        *rows, width = (static_dim(table, each) for each in range(table.rank))
        table = _unpacked(b, node, 0, (*rows, width * 8 // bits), bits)
        zero_points = zero_points and _unpacked(b, node, 3, (*rows, static_dim(scales, -1)), bits)
    if zero_points is None:
        zero_points = b.full(b.shape(scales), 2 ** (bits - 1) if is_packed else 0, table.known_dtype)
    parts = [table, scales, zero_points]
    if axis == block_axis:
        return b.gather(b.add(ops.Dequantize(*parts, axis=axis, block_size=block_size)), indices, axis)
    picked = (b.gather(part, indices, axis) for part in parts)
    shift = indices.rank - 1 if axis < block_axis else 0
    return ops.Dequantize(*picked, axis=block_axis + shift, block_size=block_size)
