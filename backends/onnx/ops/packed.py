"""DequantizePacked, for the GGUF formats whose blocks hold 32 numbers under one scale."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from ..file.tensors import dtype_of
from .node import Lowered, Node, lowers

_BLOCK = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class _Fields:
    """Reads the fields of every block at once, in the order that they are stored."""

    def __init__(self, b: Builder, blocks: Value) -> None:
        self.b, self._blocks, self._position = b, blocks, 0

    def take(self, count: int) -> Value:
        self._position += count
        return self.b.slice(self._blocks, 1, self._position - count, self._position)

    def half(self) -> Value:
        low, high = (self.b.cast(self.take(1), np.uint16) for _ in range(2))
        bits = self.b.plus(low, self.b.times(high, 256))
        return self.b.cast(self.b.add(ops.Bitcast(bits, dtype=np.float16)), np.float32)

    def levels(self, bits: int) -> Value:
        """A fifth bit of each number comes first. Then byte i holds number i, and above it number i + 16."""
        b, top = self.b, None
        if bits == 5:
            shifted = b.binary(
                ops.Shift, b.unsqueeze(self.take(4), [2]), b.constant(range(8), np.uint8), direction="right"
            )
            top = b.times(b.add(ops.Flatten(b.binary(ops.And, shifted, 1), first=1)), 16)
        pairs = self.take(_BLOCK // 2)
        nibbles = b.concat(
            [b.binary(ops.And, pairs, 15), b.binary(ops.Shift, pairs, 4, direction="right")], 1
        )
        return b.cast(nibbles if top is None else b.plus(nibbles, top), np.float32)

    def looked_up(self, table: tuple[float, ...], indices: Value) -> Value:
        return self.b.gather(self.b.constant(table, np.float32), self.b.cast(indices, np.int64), 0)


def _symmetric(bits: int) -> Callable[[Builder, _Fields], Value]:
    return lambda b, fields: b.times(fields.half(), b.minus(fields.levels(bits), 2 ** (bits - 1)))


def _with_minimum(bits: int) -> Callable[[Builder, _Fields], Value]:
    def decode(b: Builder, fields: _Fields) -> Value:
        scale, minimum = fields.half(), fields.half()
        return b.plus(b.times(scale, fields.levels(bits)), minimum)

    return decode


def _q8_0(b: Builder, fields: _Fields) -> Value:
    return b.times(fields.half(), b.cast(b.add(ops.Bitcast(fields.take(_BLOCK), dtype=np.int8)), np.float32))


def _iq4_nl(b: Builder, fields: _Fields) -> Value:
    return b.times(fields.half(), fields.looked_up(_IQ4_LEVELS, fields.levels(4)))


def _mxfp4(b: Builder, fields: _Fields) -> Value:
    scale = fields.looked_up(tuple(2.0 ** (code - 128) for code in range(256)), fields.take(1))
    return b.times(scale, fields.looked_up(_DOUBLED_FLOAT4_LEVELS, fields.levels(4)))


# The bytes in a block, and its decoder.
_FORMATS = {
    "gguf:q4_0": (18, _symmetric(4)),
    "gguf:q4_1": (20, _with_minimum(4)),
    "gguf:q5_0": (22, _symmetric(5)),
    "gguf:q5_1": (24, _with_minimum(5)),
    "gguf:q8_0": (34, _q8_0),
    "gguf:iq4_nl": (18, _iq4_nl),
    "gguf:mxfp4": (17, _mxfp4),
}


@lowers("DequantizePacked")
def dequantize_packed(b: Builder, node: Node) -> Lowered:
    shape = node.attributes["shape"]
    block_bytes, decode = node.attributes.choice("format", _FORMATS)
    blocks = b.reshape(node[0], [math.prod(shape) // _BLOCK, block_bytes])
    return b.cast(b.reshape(decode(b, _Fields(b, blocks)), shape), dtype_of(node.get("output_dtype", 1)))
