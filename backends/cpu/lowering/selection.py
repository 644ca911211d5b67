"""Ops that pick elements. Where data decides how many, `count_of` comes first and ends the stage."""

from __future__ import annotations

from dataclasses import replace

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.symbolic.dim import ceil_div, minimum, product

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.steps import Field, Kernel
from ..ir.views import BOOL, FLOAT, INDEX, TensorView, estimate
from .builder import NoKernelError
from .elementwise import cast
from .indexing import IndexingLowering

_HEAP_ENTRY = 4
"""Floats in a `struct ranked`."""
_TOP_K_TASK = 4096
"""Elements ranked by one task."""


class SelectionLowering(IndexingLowering):
    def count_of(self, op: Operation) -> TensorView:
        """Adds the steps that find the op's one data-dependent size, and returns that as an int64 scalar."""
        if isinstance(op, ops.TopK):
            return self.materialize(self._scalar(op.k, is_integer=True))
        if isinstance(op, ops.NonZero):
            self.counted_rows[op] = self._nonzero(op)
        elif isinstance(op, ops.NonMaxSuppression):
            self.counted_rows[op] = self._kept_boxes(op)
        else:
            raise NoKernelError("its shapes depend on data")
        return TensorView(self.counted_rows[op].buffer, (), ())

    def _rows(self, op: Operation, width: int, count_axis: int) -> TensorView:
        if op not in self.counted_rows:
            raise NoKernelError("its shapes depend on data")
        return TensorView(self.counted_rows[op].buffer, (op.output.dims[count_axis], width), (width, 1), 1)

    def visit_NonZero(self, op: ops.NonZero) -> TensorView:
        return self._rows(op, op.x.rank, 1).transposed((1, 0))

    def visit_NonMaxSuppression(self, op: ops.NonMaxSuppression) -> TensorView:
        return self._rows(op, 3, 0)

    def visit_TopK(self, op: ops.TopK) -> list[TensorView]:
        x = self.views[op.x].moved(op.axis, -1)
        if x.dtype != FLOAT and (x.dtype.kind not in "iu" or x.dtype.name == "uint64"):
            raise NoKernelError(f"its C kernel does not take {x.dtype}")
        keys = x if x.dtype in (FLOAT, INDEX) else self.compute(lambda each: cast(each, INDEX), x)
        *leading, columns = x.shape
        rows, k = product(leading), op.outputs[0].dims[op.axis]
        block_rows = max(_TOP_K_TASK // max(estimate(columns), 1), 1)
        fields: dict[str, Field] = {"rows": rows, "columns": columns, "k": k, "block_rows": block_rows}
        fields |= {"largest": op.largest, "is_float": x.dtype == FLOAT}
        positions, tasks = TensorView.new(INDEX, (*leading, k)), ceil_div(rows, block_rows)
        operands = (self.dense(keys),)
        self.call(
            Kernel("selection.h", "top_k", "top_k", fields, operands, tasks, _HEAP_ENTRY * columns), positions
        )
        base = replace(x.sliced(x.rank - 1, 0, 1, 0), shape=positions.shape)
        return [
            view.moved(-1, op.axis)
            for view in (self._gathered(base, positions, columns, x.strides[-1]), positions)
        ]

    def _scalar(self, value: Value, *, is_integer: bool = False) -> TensorView:
        view = self.views[value] if is_integer else self.floats(value)
        if view.size != 1 or (is_integer and view.dtype != INDEX):
            raise NoKernelError("one of its parameters is not a single int64 or float32")
        return self.reshape(view, ())

    def _nonzero(self, op: ops.NonZero) -> TensorView:
        x = self.views[op.x]
        if not x.rank or 0 in x.shape or (x.dtype != FLOAT and x.dtype.kind not in "iub"):
            raise NoKernelError("its C kernel takes float32, integers or booleans, with at least one axis")
        flags = self.dense(x if x.dtype == BOOL else self.compute(lambda each: cast(each, BOOL), x))
        fields: dict[str, Field] = {"size": x.size, "rank": x.rank, "shape": x.shape}
        found = TensorView.new(INDEX, (1 + x.size * x.rank,))
        self.call(Kernel("selection.h", "nonzero", "nonzero", fields, (flags,), 1, takes_empty=True), found)
        return found

    def _kept_boxes(self, op: ops.NonMaxSuppression) -> TensorView:
        boxes, scores = self.floats(op.boxes), self.dense(self.floats(op.scores))
        images, classes, count = scores.shape
        first, second = boxes.sliced(2, 0, 2), boxes.sliced(2, 2, 2)
        if op.centered:
            first, second = [
                self.compute(lambda at, size: apply(sign, at, apply(f.DIV, size, 2)), first, second)  # noqa: B023
                for sign in (f.SUB, f.ADD)
            ]
        low = self.dense(self.compute(lambda a, b: apply(f.MIN, a, b), first, second))
        high = self.dense(self.compute(lambda a, b: apply(f.MAX, a, b), first, second))
        limit = self._scalar(op.max_per_class, is_integer=True)
        known = limit.array()
        most = count if known is None else minimum(count, min(max(int(known), 0), 2**40))
        least_score = None if op.score_threshold is None else self._scalar(op.score_threshold)
        operands = low, high, scores, limit, self._scalar(op.iou_threshold), least_score
        fields = {"lists": images * classes, "classes": classes, "boxes": count, "most": most}
        kernel = Kernel(
            "selection.h", "suppress", "suppress", fields, operands, images * classes, takes_empty=True
        )
        lists = TensorView.new(INDEX, (images * classes, most + 1))
        found = TensorView.new(INDEX, (1 + 3 * images * classes * most,))
        self.call(replace(kernel, scratch=_HEAP_ENTRY * count), lists)
        self.call(replace(kernel, function="list_kept", operands=(lists,), tasks=1), found)
        return found
