"""Layers that are products of matrices."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.graph.decompositions.base import Decompositions, on_floats

_LARGEST_UNROLLED_SYSTEM = 16  # a larger one takes a Scan, which not every format has


class LinearDecompositions(Decompositions):
    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Value, weight: Value, bias: Value | None = None
    ) -> Value:
        y = self.b.add(ops.MatMul(x, self.b.transpose(weight, [1, 0])))
        return y if bias is None else self.b.plus(y, bias)

    @on_floats
    def visit_Solve(self, op: ops.Solve, matrices: Value, sides: Value) -> Value:
        """Gauss-Jordan elimination on the two side by side."""
        b, order = self.b, self.b.size(matrices, -1)
        both = [
            b.broadcast(x, [*b.sizes(other)[:-2], 1, 1])
            for x, other in ((matrices, sides), (sides, matrices))
        ]
        system = b.concat(both, -1)
        if isinstance(order, int) and order <= _LARGEST_UNROLLED_SYSTEM:
            for column in range(order):
                system = _eliminate(b, system, column)
        else:
            body = Builder(b.graph.subgraph("eliminate"), origin=b.origin)
            carried = body.graph.typed_input(None, TensorType(system.dtype, system.shape))
            body.graph.output(_eliminate(body, carried, body.graph.input("column", np.int64, ())))
            system = b.add(
                ops.Scan(system, b.arange(0, order), body=body.graph, carried_count=1, scanned_count=1)
            )
        return b.slice(system, -1, order)

    def visit_Attention(
        self, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        b = self.b
        key, value = self._for_every_head(key, query), self._for_every_head(value, query)
        scores = b.add(ops.MatMul(query, b.transpose(key, [0, 1, 3, 2])))
        if op.scale is not None:
            scores = b.scaled(scores, op.scale)
        elif isinstance(depth := b.size(query, 3), int):
            scores = b.scaled(scores, max(depth, 1) ** -0.5)
        else:
            scores = b.divide(scores, b.add(ops.Sqrt(b.cast(depth, scores.known_dtype))))
        if mask is not None and mask.dtype == np.bool_:
            scores = b.select(mask, scores, -math.inf)
        elif mask is not None:
            scores = b.plus(scores, mask)
            if op.mask_fills:
                scores = b.select(b.binary(ops.LessEqual, mask, op.FILL_LIMIT), mask, scores)
        if op.causal:
            rows = b.unsqueeze(b.arange(0, b.size(query, 2)), [1])
            scores = b.select(b.binary(ops.LessEqual, b.arange(0, b.size(key, 2)), rows), scores, -math.inf)
        weights = b.add(ops.Softmax(scores))
        if op.zero_masked_rows:
            peak = b.add(ops.ReduceMax(scores, axes=(3,), keep_dims=True))
            weights = b.select(b.binary(ops.Equal, peak, -math.inf), 0, weights)
        if op.zero_nan_rows:
            weights = b.select(b.add(ops.IsNaN(weights)), 0, weights)
        return b.add(ops.MatMul(weights, value))

    def visit_BandedAttention(
        self,
        op: ops.BandedAttention,
        query: Value,
        key: Value,
        value: Value,
        starts: Value,
        stops: Value,
        mask: Value | None = None,
    ) -> Value:
        b = self.b
        positions = b.arange(0, b.size(key, 2))
        starts, stops = (b.unsqueeze(x, [1, 3] if x.rank == 2 else [x.rank]) for x in (starts, stops))
        allowed = b.binary(
            ops.And, b.binary(ops.GreaterEqual, positions, starts), b.binary(ops.Less, positions, stops)
        )
        if mask is None or mask.dtype == np.bool_:
            mask = allowed if mask is None else b.binary(ops.And, mask, allowed)
        else:
            mask = b.select(allowed, mask, -math.inf)
        if is_mean := op.masked_rows == "mean":
            mask = b.select(mask, b.like(0, query), ops.Attention.FILL_LIMIT * 2)
        return b.add(
            ops.Attention(
                query,
                key,
                value,
                mask,
                scale=op.scale,
                zero_masked_rows=op.masked_rows == "zeros",
                mask_fills=is_mean,
                zero_nan_rows=op.zero_nan_rows,
            )
        )

    def visit_UpdateCache(
        self, op: ops.UpdateCache, cache: Value, entries: Value, offsets: Value, length: Value
    ) -> Value:
        b = self.b
        offsets = b.unsqueeze(offsets, [1, 2, 3])
        growth = b.binary(ops.Max, b.minus(b.cast(length, np.int64), b.size(cache, 2)), 0)
        room = b.pad(cache, [0] * 4, [0, 0, growth, 0])
        kept = b.select(b.binary(ops.Less, b.unsqueeze(b.arange(0, b.size(room, 2)), [1]), offsets), room, 0)
        places = b.plus(b.unsqueeze(b.arange(0, b.size(entries, 2)), [1]), offsets)
        return b.add(ops.ScatterElements(kept, b.broadcast(places, b.shape(entries)), entries, axis=2))

    def _for_every_head(self, shared: Value, query: Value) -> Value:
        """A key or a value, with each head repeated for the query heads that it serves."""
        b = self.b
        if shared.dims[1] in (1, query.dims[1]):
            return shared
        wanted, given = b.size(query, 1), b.size(shared, 1)
        if isinstance(wanted, int) and isinstance(given, int):
            return b.gather(shared, b.constant(np.arange(wanted) // (wanted // given)), 1)
        group = b.calculate(ops.FloorDiv, wanted, given)
        return b.gather(shared, b.binary(ops.FloorDiv, b.arange(0, wanted), group), 1)


def _eliminate(b: Builder, system: Value, column: Integer) -> Value:
    """Makes one column that of the identity. Its largest entry on or below the diagonal is the pivot."""
    place, rows = b.ints([column]), b.unsqueeze(b.arange(0, b.size(system, -2)), [1])
    sizes = b.select(b.binary(ops.Less, rows, place), -1, b.add(ops.Abs(b.gather(system, place, -1))))
    is_pivot = b.binary(ops.Equal, rows, b.add(ops.ArgMax(sizes, axis=-2, keep_dims=True)))
    pivot_row = b.add(ops.ReduceSum(b.select(is_pivot, system, 0), axes=(-2,), keep_dims=True))
    unit_row = b.divide(pivot_row, b.gather(pivot_row, place, -1))
    swapped = b.select(is_pivot, b.gather(system, place, -2), system)
    cleared = b.minus(swapped, b.times(b.gather(swapped, place, -1), unit_row))
    return b.select(b.binary(ops.Equal, rows, place), unit_row, cleared)
