"""Finds the projections around an Attention, with which it is one MultiHeadAttention layer.

Exporters split and merge heads in many ways. So positions are sent through those ops, whatever they are,
and compared with where a head's elements should lie.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mir import Value, ops
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.symbolic.dim import evaluate, product

_LONGEST_CHAIN = 16
"""Exporters take three to six ops between a projection and its heads."""
_MOST_POSITIONS = 1 << 26
"""256 MB of int32."""
_FREE_SIZE = 32
"""Stands in for each free size. Views treat all lengths alike, but for the shortest."""


class Projection(NamedTuple):
    x: Value
    weight: Array
    bias: Array


class HeadFinder:
    def __init__(self, arrays: Mapping[Value, Array], symbols: Mapping[str, object]) -> None:
        self._arrays = arrays
        self._sizes = dict.fromkeys(symbols, _FREE_SIZE)

    def attention_before(self, x: Value) -> ops.Attention | None:
        """The Attention whose heads are side by side in each row of x."""
        source, positions = self._trace(x)
        op = source.producer
        if positions is None or not isinstance(op, ops.Attention) or op.output.dims[0] != 1:
            return None
        _, heads, length, depth = self._shape(source)
        merged = np.arange(heads * length * depth).reshape(heads, length, depth).swapaxes(0, 1)
        # The stand-in size hides a slice that cuts only longer sequences.
        is_whole = (product(x.dims[:-1]), x.dims[-1]) == (op.output.dims[2], heads * depth)
        return op if is_whole and np.array_equal(positions.ravel(), merged.ravel()) else None

    def projection_of(self, heads: Value) -> Projection | None:
        """The layer, or the part of one, whose outputs are cut into these heads."""
        source, positions = self._trace(heads)
        op = source.producer
        if positions is None or not isinstance(op, ops.FullyConnected):
            return None
        if product(source.dims[:-1]) != heads.dims[2] or not all(x in self._arrays for x in op.inputs[1:]):
            return None
        weight = self._arrays[op.weight]
        rows, columns = np.divmod(positions[0].swapaxes(0, 1).reshape(positions.shape[2], -1), len(weight))
        if np.any(np.arange(len(rows)) != rows.T) or np.any(columns != columns[0]):
            return None
        bias = np.zeros(len(weight), np.float32) if op.bias is None else self._arrays[op.bias]
        return Projection(op.x, weight[columns[0]], bias[columns[0]])

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(evaluate(size, self._sizes) for size in value.dims)

    def _trace(self, value: Value) -> tuple[Value, Array | None]:
        """The tensor whose elements `value` rearranges, and where each of them lies in it."""
        chain: list[Value] = []
        while len(chain) < _LONGEST_CHAIN and (op := value.producer) and self._only_moves(op):
            chain.append(value)
            value = op.inputs[0]
        if not isinstance(value.producer, ops.Attention | ops.FullyConnected):
            return value, None
        try:
            if not 0 < math.prod(self._shape(value)) <= _MOST_POSITIONS:
                return value, None
            positions = np.arange(math.prod(self._shape(value)), dtype=np.int32).reshape(self._shape(value))
            for result in reversed(chain):
                positions = self._moved(result, positions).reshape(self._shape(result))
        except (LookupError, ValueError):  # The model does not take the stand-in sizes.
            return value, None
        return value, positions

    def _only_moves(self, op: Operation) -> bool:
        if isinstance(op, ops.Cast):
            return is_float(op.dtype) and is_float(op.x.known_dtype)
        if isinstance(op, ops.Slice | ops.Gather):
            return all(each in self._arrays for each in op.inputs[1:]) and not op.attributes.get("batch_dims")
        return isinstance(op, ops.View | ops.Transpose | ops.Split)

    def _moved(self, result: Value, positions: Array) -> Array:
        op = result.producer
        if isinstance(op, ops.Transpose):
            return positions.transpose(op.permutation)
        if isinstance(op, ops.Gather):
            return positions.take(self._arrays[op.indices], op.axis)
        if isinstance(op, ops.Split):
            edges = np.cumsum([self._shape(each)[op.axis] for each in op.outputs])
            return np.split(positions, edges[:-1], op.axis)[op.outputs.index(result)]
        if isinstance(op, ops.Slice):
            bounds = (self._arrays[each].tolist() for each in op.inputs[1:])
            cuts = dict(zip(op.axes, map(slice, *bounds), strict=True))
            return positions[tuple(cuts.get(axis, slice(None)) for axis in range(positions.ndim))]
        return positions
