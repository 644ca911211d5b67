"""Ops that read or write at computed positions."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import UnknownTypeError
from mir.core.types import INT64, Array, Shape, TensorType
from mir.core.value import Value
from mir.shapes.contents import with_elements
from mir.shapes.rules import ShapeRules, Types, replaced
from mir.symbolic.condition import any_of, at_least, equal
from mir.symbolic.dim import Dim, Size, all_static


class IndexingRules(ShapeRules):
    def visit_Gather(self, op: ops.Gather) -> Types:
        dims = self.check_axes(op.x, op.axis)
        if not 0 <= op.batch_dims <= op.axis:
            self.refuse(f"batch_dims must lie between 0 and the axis, {op.axis}")
        index_dims = self.dims(op.indices, least_rank=op.batch_dims)
        self.same_shape("the batch dims", dims[: op.batch_dims], index_dims[: op.batch_dims])
        self._require_in_range(op.indices, dims[op.axis])
        shape = replaced(dims, op.axis, *index_dims[op.batch_dims :])
        indices = self._static_indices(op.indices)
        if indices is None or op.batch_dims:
            return [self.moved(op.x, shape)]
        return [self.moved(op.x, shape, lambda elements: elements.take(indices, op.axis))]

    def visit_GatherElements(self, op: ops.GatherElements) -> Types:
        return [self.moved(op.x, self._element_index_dims(op.x, op.indices, op.axis))]

    def visit_GatherND(self, op: ops.GatherND) -> Types:
        return [self.moved(op.x, self._slices_shape(op.x, op.indices, op.batch_dims))]

    def visit_ScatterElements(self, op: ops.ScatterElements) -> Types:
        self.same_dtype(op.x, op.updates)
        if op.x.shape is not None and op.indices.shape is not None:
            self.expect(op.updates, *self._element_index_dims(op.x, op.indices, op.axis))
        return [self.moved(op.x, self.dims(op.x))]

    def visit_ScatterND(self, op: ops.ScatterND) -> Types:
        self.same_dtype(op.x, op.updates)
        dims = self.dims(op.x)
        if op.indices.shape and isinstance(self.dims(op.indices)[-1], int):
            self.expect(op.updates, *self._slices_shape(op.x, op.indices, 0))
        return [self.moved(op.x, dims, lambda elements: self._scattered(op, elements))]

    def _scattered(self, op: ops.ScatterND, elements: Array) -> Array | None:
        indices, updates = self._static_indices(op.indices), self.elements(op.updates)
        if indices is None or updates is None or op.combine != "replace" or not indices.size:
            return None
        for position in np.ndindex(indices.shape[:-1]):
            elements[tuple(indices[position])] = updates[position]
        return elements

    def visit_NonZero(self, op: ops.NonZero) -> Types:
        if op.x.shape is None:
            return [TensorType(INT64, (self.fresh(), self.fresh()))]
        if op.x.rank and (known := self._static_indices(op.x)) is not None:
            found = np.argwhere(known).T
            return [with_elements(TensorType(INT64, found.shape), found.tolist())]
        span = self.span(op.x)  # Old exporters write arange(n) as the NonZero of n ones.
        if op.x.rank == 1 and span is not None and self.holds(at_least(span[0], 1)):
            (count,) = self.dims(op.x)
            return [TensorType(INT64, (1, count), span=(0, count - 1))]
        return [TensorType(INT64, (op.x.rank, self.fresh()))]

    def visit_Unique(self, op: ops.Unique) -> Types:
        dims, count = self.check_axes(op.x, op.axis), self.fresh()
        indices = [TensorType(INT64, (size,)) for size in (count, dims[op.axis], count)]
        return [self.moved(op.x, replaced(dims, op.axis, count)), *indices]

    def _element_index_dims(self, x: Value, indices: Value, axis: int) -> Shape:
        dims = self.check_axes(x, axis)
        index_dims = self.dims(indices, len(dims))
        for size, used in zip(replaced(dims, axis), replaced(index_dims, axis), strict=True):
            self.require(at_least(size, used), "the indices reach past the data on another axis")
        self._require_in_range(indices, dims[axis])
        return index_dims

    def _slices_shape(self, x: Value, indices: Value, batch_dims: int) -> Shape:
        self.require_integers(indices)
        *outer, depth = self.dims(indices, least_rank=batch_dims + 1)
        if isinstance(depth, Dim):
            raise UnknownTypeError(f"the last dim of '{indices.name}' is not fixed.")
        dims = self.dims(x, least_rank=batch_dims + depth)
        self.same_shape("the batch dims", dims[:batch_dims], tuple(outer[:batch_dims]))
        for span, size in zip(self._column_spans(indices, depth), dims[batch_dims:], strict=False):
            if span is not None:
                self._require_span(*span, size, tuple(outer))
        return (*outer, *dims[batch_dims + depth :])

    def _column_spans(self, indices: Value, depth: int) -> list[tuple[Size, Size] | None]:
        """The least and the greatest index for each axis that is indexed."""
        known, source = self._static_indices(indices), indices.producer
        if known is not None and known.size:
            return [(int(column.min()), int(column.max())) for column in known.reshape(-1, depth).T]
        if isinstance(source, ops.Concat) and all(v.shape and v.shape[-1] == 1 for v in source.values):
            return list(map(self.span, source.values)) if source.axis == indices.rank - 1 else []
        return [self.span(indices)] if depth == 1 else []

    def _static_indices(self, value: Value) -> Array | None:
        elements = self.elements(value)
        if elements is None or all_static(elements.reshape(-1).tolist()) is None:
            return None
        return elements.astype(np.uint64 if value.dtype == np.uint64 else np.int64)

    def _require_in_range(self, indices: Value, size: Size) -> None:
        self.require_integers(indices)
        span = self.span(indices)
        if span is None and (array := indices.constant) is not None and array.size:
            span = int(array.min()), int(array.max())
        if span is not None:
            self._require_span(*span, size, self.dims(indices))

    def _require_span(self, least: Size, greatest: Size, size: Size, index_dims: Shape) -> None:
        is_empty = any_of(*(equal(dim, 0) for dim in index_dims))
        for index, fits in ((greatest, at_least(size, greatest + 1)), (least, at_least(least, -size))):
            self.require(any_of(fits, is_empty), f"the index {index} is outside an axis of {size}")
