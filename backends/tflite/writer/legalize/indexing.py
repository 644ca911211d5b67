"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.types import TensorType, is_float
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError
from mir.passes.constants import computed
from mir.symbolic.condition import at_least
from mir.symbolic.dim import product

from ..kernels import FLOAT32, INT32
from .base import Legalizer, Replacement

_SEGMENT_OPERATORS = {"add": "SUM", "mul": "PROD", "max": "MAX", "min": "MIN"}
_COMBINED = {"add": ops.Add, "mul": ops.Mul, "max": ops.Max, "min": ops.Min}


class IndexingRules(Legalizer):
    def visit_Gather(self, op: ops.Gather) -> Replacement:
        """One fixed position is a slice, which delegates have."""
        if op.indices.dims or op.indices.constant is None or op.output.type.contents is not None:
            return None
        place = int(op.indices.constant)
        if not self.holds(at_least(op.x.dims[op.axis], place + 1 if place >= 0 else -place)):
            return None
        return self.b.squeeze(self.b.slice(op.x, op.axis, place, place + 1 or END), [op.axis])

    def visit_GatherND(self, op: ops.GatherND) -> Replacement:
        b, x, depth = self.b, op.x, op.indices.dims[-1]
        if not isinstance(depth, int):
            raise UnsupportedError("its indices must have a fixed number of coordinates")
        if not op.batch_dims:
            return None
        sizes, first = b.sizes(x), op.batch_dims
        rows = b.reshape(
            x, [*sizes[:first], self.product(sizes[first : first + depth]), *sizes[first + depth :]]
        )
        return b.add(
            ops.Gather(
                rows,
                self._row_numbers(op.indices, sizes[first : first + depth]),
                axis=first,
                batch_dims=first,
            )
        )

    def _row_numbers(self, indices: Value, sizes: Sequence[Integer]) -> Value:
        """The place in row-major order of each tuple of coordinates along the last axis."""
        b, total = self.b, None
        for axis, size in enumerate(sizes):
            coordinate = self.from_start(b.gather(indices, axis, -1), size)
            total = coordinate if total is None else b.plus(b.times(total, size), coordinate)
        assert total is not None
        return total

    def _element_numbers(self, x: Value, indices: Value, axis: int) -> Value:
        """The places in the flattened x that GatherElements reads."""
        b, sizes = self.b, self.b.sizes(x)
        total = b.times(self.from_start(indices, sizes[axis]), self.product(sizes[axis + 1 :]))
        for other in range(x.rank):
            if other != axis and indices.dims[other] != 1:
                steps = b.times(b.arange(0, b.size(indices, other)), self.product(sizes[other + 1 :]))
                total = b.plus(total, b.along_axis(steps, other, x.rank))
        return total

    def visit_GatherElements(self, op: ops.GatherElements) -> Replacement:
        b, x = self.b, op.x
        if op.axis == x.rank - 1 and x.dims[:-1] == op.indices.dims[:-1]:
            return b.add(ops.Gather(x, op.indices, axis=op.axis, batch_dims=op.axis))
        return b.gather(b.reshape(x, [-1]), self._element_numbers(x, op.indices, op.axis), 0)

    def visit_ScatterElements(self, op: ops.ScatterElements) -> Replacement:
        return self._scattered(op, self._element_numbers(op.x, op.indices, op.axis), op.x.rank)

    def visit_ScatterND(self, op: ops.ScatterND) -> Replacement:
        if not isinstance(depth := op.indices.dims[-1], int) or not depth:
            raise UnsupportedError("its indices must have a fixed number of coordinates")
        return self._scattered(op, self._row_numbers(op.indices, self.b.sizes(op.x)[:depth]), depth)

    def _scattered(self, op: ops.Scatter, places: Value, depth: int) -> Replacement:
        """`places` number the rows that x has when its first `depth` axes are merged."""
        if op.x.quantization:
            return self.in_floats(op)
        b, sizes = self.b, self.b.sizes(op.x)
        count, width = self.product(sizes[:depth]), self.product(sizes[depth:])
        rows, places = b.reshape(op.x, [count, width]), b.reshape(places, [-1])
        updates = b.reshape(op.updates, [b.size(places, 0), width])
        known = computed(places, 16)
        if op.combine == "replace" and known is not None and isinstance(count, int):
            sources = np.arange(count)
            sources[known] = count + np.arange(known.size)
            return b.reshape(b.gather(b.concat([rows, updates], 0), b.constant(sources), 0), sizes)

        def segments(kind: str, data: Value) -> Value:
            shape = (product(op.x.dims[:depth]), *data.dims[1:])
            operands = [data, b.cast(places, INT32), b.cast(b.scalar(count), INT32)]
            return self.operator(f"UNSORTED_SEGMENT_{kind}", operands, TensorType(data.dtype, shape))[0]

        # Of several updates to one row, the last wins. A row that gets none has a negative number here.
        writers = b.cast(segments("MAX", b.cast(b.arange(0, b.size(places, 0)), INT32)), np.int64)
        if op.combine == "replace":
            own = b.arange(0, count)
            chosen = b.select(b.binary(ops.Less, writers, 0), own, b.plus(writers, count))
            return b.reshape(b.gather(b.concat([rows, updates], 0), b.binary(ops.Max, chosen, 0), 0), sizes)
        dtype = op.x.known_dtype
        if dtype.itemsize > 4 and not (
            self.target.ranges.of(updates).fits_int32 and op.combine in ("max", "min")
        ):
            raise UnsupportedError(f"TFLite cannot combine updates in {dtype}")
        totals = segments(
            _SEGMENT_OPERATORS[op.combine], b.cast(updates, FLOAT32 if is_float(dtype) else INT32)
        )
        combined = b.binary(_COMBINED[op.combine], rows, b.cast(totals, dtype))
        return b.reshape(b.select(b.unsqueeze(b.binary(ops.Less, writers, 0), [1]), rows, combined), sizes)
