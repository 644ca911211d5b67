"""Reductions and normalisation."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.symbolic.dim import bounds, ceil_div, product

from ..ir import functions as f
from ..ir.formula import Formula, apply, load
from ..ir.steps import Field, Kernel
from ..ir.views import DOUBLE, FLOAT, INDEX, INT8, UINT8, Shape, TensorView, estimate, inverse
from .builder import Builder, NoKernelError
from .elementwise import cast
from .layout import channels_last, from_channels_last
from .tiling import round_up

_TASK = 4096
"""Elements read by one task."""
_MOST_NEIGHBOURS = 64
"""Of a LocalResponseNorm. Each is a load in its formula."""
_MOST_UNEVEN_WINDOWS = 8
"""Along one axis of an adaptive pool. Each is a step."""
_KINDS = {
    ops.ReduceSum: "REDUCE_SUM",
    ops.ReduceProd: "REDUCE_PRODUCT",
    ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMin: "REDUCE_MIN",
}


def _square(x: Formula) -> Formula:
    return apply(f.MUL, x, x)


class ReductionLayout(NamedTuple):
    matrices: TensorView
    """The operand as a dense (rows, count, columns), where `count` spans the reduced axes."""
    kept: Shape
    order: Sequence[int]

    def restored(self, result: TensorView) -> TensorView:
        """A dense (rows, columns) with the operand's axes, of which the reduced ones have size 1."""
        return TensorView.of(result.buffer, self.kept).transposed(inverse(self.order))


class ReductionLowering(Builder):
    def visit_Reduce(self, op: ops.Reduce) -> TensorView:
        only_compares = isinstance(op, ops.ReduceMax | ops.ReduceMin)
        dtype = op.x.known_dtype
        if dtype.kind in "biu" and type(op) in _KINDS and not (only_compares and dtype in (INT8, UINT8)):
            return self._reduce_integers(op)
        x = self.converted(self.ordered(op.x), FLOAT) if only_compares else self.floats(op.x)
        axes = op.reduced_axes(x.rank)
        if isinstance(op, ops.ReduceMean):
            result = self._mean(x, axes)
        elif type(op) in _KINDS:
            result = self.reduce(_KINDS[type(op)], x, axes)
        else:
            raise NoKernelError("it has no C kernel")
        return self.reshape(self.converted(result, op.output.known_dtype), op.output.dims)

    def _reduce_integers(self, op: ops.Reduce) -> TensorView:
        """Takes the last running total. That is slow, but such tensors are small: masks and lengths."""
        x = self.views[op.x]
        if x.dtype == np.uint64 or any(bounds(x.shape[axis])[0] < 1 for axis in op.reduced_axes(x.rank)):
            raise NoKernelError("it may reduce nothing, or its operand is uint64")
        for axis in op.reduced_axes(x.rank):
            x = self._running(_KINDS[type(op)], x, axis).sliced(axis, x.shape[axis] - 1, 1)
        return self.reshape(self.compute(lambda total: cast(total, op.x.known_dtype), x), op.output.dims)

    def visit_Cumulative(self, op: ops.Cumulative) -> TensorView:
        x, size = self.views[op.x], op.x.dims[op.axis]
        if 0 in x.shape:
            return x

        def directed(view: TensorView) -> TensorView:
            return view.sliced(op.axis, size - 1, size, -1) if op.reverse else view

        totals = self._running(
            "REDUCE_SUM" if op.function == "sum" else "REDUCE_PRODUCT", directed(x), op.axis
        )
        if op.exclusive:
            before = tuple(int(axis == op.axis) for axis in range(x.rank))
            shifted = self.pad(totals, before, (0,) * x.rank, fill=int(op.function != "sum"))
            totals = shifted.sliced(op.axis, 0, size)
        return self.compute(lambda total: cast(total, x.dtype), directed(totals))

    def _running(self, kind: str, x: TensorView, axis: int) -> TensorView:
        """Running totals along an axis, in 64 bits."""
        function, wide = ("running_reals", DOUBLE) if x.dtype.kind == "f" else ("running_integers", INDEX)
        source = self.assign(TensorView.new(wide, x.shape), cast(load(x), wide))
        rows, block_rows = product(x.shape[:axis]), max(_TASK // estimate(product(x.shape[axis:])), 1)
        fields: dict[str, Field] = {
            "kind": kind,
            "rows": rows,
            "count": x.shape[axis],
            "columns": product(x.shape[axis + 1 :]),
            "block_rows": block_rows,
        }
        totals = TensorView.new(wide, x.shape)
        self.call(
            Kernel("ordered.h", function, "reduce", fields, (source,), ceil_div(rows, block_rows)), totals
        )
        return totals

    def visit_GlobalMaxPool(self, op: ops.GlobalMaxPool) -> TensorView:
        """Unlike its decomposition, this takes quantized tensors."""
        x = self.ordered(op.x)
        peaks = self.reduce("REDUCE_MAX", self.converted(x, FLOAT), op.split_dims(range(x.rank))[2])
        return self.converted(peaks, x.dtype)

    def visit_AdaptivePool(self, op: ops.AdaptivePool) -> TensorView:
        x = channels_last(op, self.floats(op.x))
        if len(op.outputs) > 1:
            raise NoKernelError("it gives indices")
        batch, channels, outputs = op.split_dims(op.output.dims)

        def pool(view: TensorView, axis: int) -> TensorView:
            is_mean = isinstance(op, ops.AdaptiveAvgPool)
            return self._mean(view, [axis]) if is_mean else self.reduce("REDUCE_MAX", view, [axis])

        for axis, count in enumerate(outputs, 1):
            size, pooled = x.shape[axis], (*x.shape[:axis], count, *x.shape[axis + 1 :])
            if size % count == 0:
                windows = self.reshape(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]))
                x = self.reshape(pool(windows, axis + 1), pooled)
                continue
            if not isinstance(count, int) or count > _MOST_UNEVEN_WINDOWS:
                raise NoKernelError("it has many windows, which may be uneven")
            result = TensorView.new(FLOAT, pooled)
            for at in range(count):
                start = at * size // count
                window = x.sliced(axis, start, ceil_div((at + 1) * size, count) - start)
                self.assign(result.sliced(axis, at, 1), load(pool(window, axis)))
            x = result
        return from_channels_last(op, self.reshape(x, (batch, *outputs, channels)))

    def _mean(self, x: TensorView, axes: Collection[int]) -> TensorView:
        count = product(x.shape[axis] for axis in axes)
        return self.compute(lambda total: apply(f.DIV, total, count), self.reduce("REDUCE_SUM", x, axes))

    def reduction_layout(self, x: TensorView, axes: Collection[int]) -> ReductionLayout:
        """Groups the axes for a kernel, leaving the elements where they lie if it can."""
        order = [axis for axis in x.memory_order() if x.shape[axis] != 1]
        reduced = [axis for axis in order if axis in axes]
        split = order.index(reduced[-1]) if reduced else -1
        before = [axis for axis in range(x.rank) if x.shape[axis] == 1]
        before += [axis for axis in order[: split + 1] if axis not in axes]
        after = order[split + 1 :]
        shape = tuple(product(x.shape[axis] for axis in part) for part in (before, reduced, after))
        order = before + reduced + after
        kept = tuple(1 if axis in axes else x.shape[axis] for axis in order)
        return ReductionLayout(self.reshape(self.dense(x.transposed(order)), shape), kept, order)

    def reduce(self, kind: str, x: TensorView, axes: Collection[int]) -> TensorView:
        """Reduces the axes to size 1."""
        if all(x.shape[axis] == 1 for axis in axes):
            return x
        layout = self.reduction_layout(x, axes)
        rows, count, columns = layout.matrices.shape
        block_columns = 64 * max(_TASK // (64 * estimate(count)), 1)
        block_rows = max(_TASK // estimate(count * columns), 1)
        fields: dict[str, Field] = {
            "kind": kind,
            "rows": rows,
            "count": count,
            "columns": columns,
            "block_rows": block_rows,
            "block_columns": block_columns,
        }
        tasks = ceil_div(rows, block_rows) * ceil_div(columns, block_columns)
        kernel = Kernel("reduce.h", "reduce", "reduce", fields, (layout.matrices,), tasks, flops=x.size)
        return layout.restored(self.launch(kernel, (rows, columns)))

    def visit_ArgReduce(self, op: ops.ArgReduce) -> TensorView:
        x = self.dense(self.converted(self.ordered(op.x), FLOAT).moved(op.axis, -1))
        rows, block_rows = product(x.shape[:-1]), max(_TASK // estimate(x.shape[-1]), 1)
        kind = "REDUCE_MAX" if isinstance(op, ops.ArgMax) else "REDUCE_MIN"
        fields: dict[str, Field] = {
            "kind": kind,
            "rows": rows,
            "count": x.shape[-1],
            "block_rows": block_rows,
            "last": op.last,
        }
        result = TensorView.new(INDEX, op.output.dims)
        self.call(
            Kernel("reduce.h", "arg_reduce", "reduce", fields, (x,), ceil_div(rows, block_rows)), result
        )
        return result

    def visit_Softmax(self, op: ops.Softmax) -> TensorView:
        return self._along("softmax", self.floats(op.x), op.axis)

    def visit_LogSoftmax(self, op: ops.LogSoftmax) -> TensorView:
        return self._along("log_softmax", self.floats(op.x), op.axis)

    def visit_TrailingNorm(self, op: ops.TrailingNorm) -> TensorView:
        x = self.floats(op.x)
        rows = self.reshape(x, (*x.shape[: op.axis], product(x.shape[op.axis :])))
        centred = isinstance(op, ops.LayerNorm)
        standard = self._along("normalize", rows, op.axis, epsilon=float(op.epsilon), centred=centred)
        return self._scaled(self.reshape(standard, x.shape), *op.inputs[1:])

    def _along(self, function: str, x: TensorView, axis: int, **settings: Field) -> TensorView:
        """A kernel of rows.h, along one axis."""
        order = [other for other in x.memory_order() if other != axis] + [axis]
        x = x.transposed(order)
        rows, columns = product(x.shape[:-1]), x.shape[-1]
        matrix = self.reshape(self.dense_rows(x), (rows, columns))
        block_rows = max(_TASK // estimate(columns), 1)
        fields = {
            "rows": rows,
            "columns": columns,
            "stride": matrix.strides[0],
            "block_rows": block_rows,
            **settings,
        }
        scratch = round_up(columns, 16) if function == "softmax" else 0
        kernel = Kernel(
            "rows.h", function, "rows", fields, (matrix,), ceil_div(rows, block_rows), scratch, 5 * x.size
        )
        return self.launch(kernel, x.shape).transposed(inverse(order))

    def _scaled(self, x: TensorView, scale: Value, bias: Value | None = None) -> TensorView:
        x = self.compute(lambda a, b: apply(f.MUL, a, b), x, self.floats(scale))
        return x if bias is None else self.compute(lambda a, b: apply(f.ADD, a, b), x, self.floats(bias))

    def visit_GroupNorm(self, op: ops.GroupNorm) -> TensorView:
        x = channels_last(op, self.floats(op.x))
        batch, *sizes, channels = x.shape
        groups = op.groups or channels
        spatial = range(1, x.rank - 1)

        def group_mean(view: TensorView) -> TensorView:
            by_group = self.reshape(self._mean(view, spatial), (batch, groups, channels // groups))
            spread = self._mean(by_group, [2]).broadcast(by_group.shape)
            return self.reshape(spread, (batch, *[1] * len(sizes), channels))

        centred = self.compute(lambda a, mean: apply(f.SUB, a, mean), x, group_mean(x))
        factor = self.compute(
            lambda variance: apply(f.DIV, 1, apply(f.SQRT, apply(f.ADD, variance, op.epsilon))),
            group_mean(self.compute(_square, centred)),
        )
        standard = self.compute(lambda a, b: apply(f.MUL, a, b), centred, factor)
        return from_channels_last(op, self._scaled(standard, op.scale, op.bias))

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm) -> TensorView:
        x = channels_last(op, self.floats(op.x))
        if op.size > _MOST_NEIGHBOURS:
            raise NoKernelError("it sums very many channels")
        others = (0,) * (x.rank - 1)
        squares = self.pad(self.compute(_square, x), (*others, (op.size - 1) // 2), (*others, op.size // 2))
        total = load(squares.sliced(-1, 0, x.shape[-1]))
        for shift in range(1, op.size):
            total = apply(f.ADD, total, load(squares.sliced(-1, shift, x.shape[-1])))
        base = apply(f.ADD, apply(f.MUL, total, op.alpha / op.size), op.bias)
        if op.beta == 0.75:  # the usual power, as two square roots
            power = apply(f.SQRT, apply(f.MUL, base, apply(f.SQRT, base)))
        else:
            power = apply(f.POW, base, op.beta)
        return from_channels_last(
            op, self.assign(TensorView.new(x.dtype, x.shape), apply(f.DIV, load(x), power))
        )
