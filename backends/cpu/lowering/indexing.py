"""Reading and writing at computed positions. An index out of range makes the call fall back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mir import ops
from mir.symbolic.dim import Size, bounds, product

from ..ir import functions as f
from ..ir.formula import Formula, Literal, apply, load, lookup
from ..ir.steps import Kernel
from ..ir.views import FLOAT, INDEX, Shape, TensorView, dense_strides
from .builder import Builder, NoKernelError
from .elementwise import cast
from .layout import along


class IndexingLowering(Builder):
    def visit_Gather(self, op: ops.Gather) -> TensorView:
        x, indices, shape = self.views[op.x], self.views[op.indices], op.output.dims
        known, size = indices.array(), x.shape[op.axis]
        if known is not None and known.size == 1 and -bounds(size)[0] <= known.item() < bounds(size)[0]:
            return self.reshape(x.sliced(op.axis, known.item() + size * (known.item() < 0), 1), shape)

        index_rank = indices.rank - op.batch_dims
        strides = (*x.strides[: op.axis], *[0] * index_rank, *x.strides[op.axis + 1 :])
        indices = self._checked(indices, size)
        for _ in range(op.axis - op.batch_dims):
            indices = indices.expanded(op.batch_dims)
        while indices.rank < len(shape):
            indices = indices.expanded(indices.rank)
        return self._gathered(replace(x, shape=shape, strides=strides), indices, size, x.strides[op.axis])

    def visit_GatherElements(self, op: ops.GatherElements) -> TensorView:
        x, shape = self.views[op.x], op.output.dims
        indices = self._checked(self.views[op.indices], x.shape[op.axis])
        base = replace(x.sliced(op.axis, 0, 1, 0), shape=shape)
        return self._gathered(base, indices, x.shape[op.axis], x.strides[op.axis])

    def visit_GatherND(self, op: ops.GatherND) -> TensorView:
        x, indices, shape = self.views[op.x], self.views[op.indices], op.output.dims
        moves = []
        for axis, column in enumerate(self._columns(indices, x.shape[op.batch_dims :]), op.batch_dims):
            while column.rank < len(shape):
                column = column.expanded(column.rank)
            moves.append((_position(column.broadcast(shape), x.shape[axis]), x.strides[axis]))
        indexed = [0] * (indices.rank - 1 - op.batch_dims)
        strides = (*x.strides[: op.batch_dims], *indexed, *x.strides[op.batch_dims + len(moves) :])
        return self.assign(
            TensorView.new(x.dtype, shape), lookup(replace(x, shape=shape, strides=strides), *moves)
        )

    def visit_ScatterElements(self, op: ops.ScatterElements) -> TensorView:
        sizes, indices = self.views[op.x].shape, self.views[op.indices]
        positions = [
            _position(self._checked(indices, size), size)
            if axis == op.axis
            else load(along(self.table(np.arange, (count,), count), axis, indices))
            for axis, (size, count) in enumerate(zip(sizes, indices.shape))
        ]
        return self._scattered(op, positions, indices.shape)

    def visit_ScatterND(self, op: ops.ScatterND) -> TensorView:
        sizes, indices = self.views[op.x].shape, self.views[op.indices]
        positions = [_position(column, size) for column, size in zip(self._columns(indices, sizes), sizes)]
        return self._scattered(op, positions, indices.shape[:-1])

    def _scattered(self, op: ops.Scatter, positions: Sequence[Formula], places: Shape) -> TensorView:
        """`positions` are along the leading axes of x, for each of the `places` that gets a slice."""
        x, updates = self.views[op.x], self.views[op.updates]
        if op.combine != "replace" and (op.combine, x.dtype) != ("add", FLOAT):
            raise NoKernelError(f"its C kernel does not {op.combine} {x.dtype}")
        run = x.shape[len(positions) :]
        offset: Formula = Literal(INDEX, (), 0)
        for position, stride in zip(positions, dense_strides(x.shape)):
            offset = apply(f.ADD, offset, apply(f.MUL, position, stride))
        operands = (
            self.assign(TensorView.new(INDEX, places), offset),
            self.dense(updates.broadcast(places + run)),
        )
        fields = {
            "count": product(places),
            "size": product(run),
            "element_bytes": x.dtype.itemsize,
            "adds": op.combine == "add",
        }
        result = self.materialize(x)
        if 0 not in places + x.shape:
            self.call(
                Kernel("ordered.h", "scatter", "scatter", fields, operands, 1, takes_empty=True), result
            )
        return result

    def _columns(self, indices: TensorView, sizes: Shape) -> list[TensorView]:
        """The coordinates that lie along the last axis, each checked against its size."""
        depth = indices.shape[-1]
        if not isinstance(depth, int):
            raise NoKernelError("its number of coordinates is symbolic")
        return [
            self._checked(self.reshape(indices.sliced(-1, at, 1), indices.shape[:-1]), sizes[at])
            for at in range(depth)
        ]

    def _checked(self, indices: TensorView, size: Size) -> TensorView:
        known = indices.array()
        if known is not None and np.all((-bounds(size)[0] <= known) & (known < bounds(size)[0])):
            return indices
        if indices.dtype != INDEX:
            indices = self.compute(lambda index: cast(index, INDEX), indices)
        self.check_indices(indices, size)
        return indices

    def _gathered(self, base: TensorView, indices: TensorView, size: Size, stride: Size) -> TensorView:
        index = _position(indices.broadcast(base.shape), size)
        return self.assign(TensorView.new(base.dtype, base.shape), lookup(base, (index, stride)))


def _position(indices: TensorView, size: Size) -> Formula:
    return apply(f.WRAP_INDEX, cast(load(indices), INDEX), size)
