"""Products of matrices."""

from __future__ import annotations

from mir import Value, ops
from mir.symbolic.dim import product

from .attention import AttentionRules
from .emitter import Written, plain, tagged
from .frames import frame

_AS_DENSE_LAYER = {3: 1, 5: 1, 6: 1}
"""Gemm's parameters for a transposed B, and for B and C as weights."""
_NO_BIAS, _BIAS_BY_COLUMN = -1, 4


class ProductRules(AttentionRules):
    def visit_FullyConnected(self, op: ops.FullyConnected) -> Written:
        weight, *bias = map(self.array, op.inputs[1:])
        if (fused := self.multi_head_attention(op, weight, bias)) is not None:
            return fused
        rows, (outputs, inputs) = product(op.x.dims[:-1]), weight.shape
        if rows == 1:  # InnerProduct flattens any blob but a matrix.
            x, parameters = self.blob(op.x), {0: outputs, 1: len(bias), 2: weight.size}
            dims = (1, outputs) if x.dims == (1, inputs) else (outputs,)
            x = x if len(x.dims) != 2 or len(dims) == 2 else self.reshaped(x, (inputs,))
            return self.emit("InnerProduct", [x], dims, parameters, [tagged(weight), *map(plain, bias)])
        parameters = _AS_DENSE_LAYER | {8: outputs, 9: inputs, 10: _BIAS_BY_COLUMN if bias else _NO_BIAS}
        return self.emit(
            "Gemm",
            [self.blob(op.x, (rows, inputs))],
            (rows, outputs),
            parameters,
            list(map(tagged, (weight, *bias))),
        )

    def visit_MatMul(self, op: ops.MatMul) -> Written:
        if op.b in self.arrays and op.b.rank == 2:
            return self.b.add(ops.FullyConnected(op.a, self.b.transpose(op.b, (1, 0))))
        flipped = _before_transposing(op.b)
        right, is_flipped = flipped or op.b, flipped is not None
        # A vector is a row on the left, and a column on the right.
        shapes = [(1, *op.a.dims)[-max(op.a.rank, 2) :], (*right.dims, 1)[: max(right.rank, 2)]]
        rank = max(map(len, shapes))
        first, second = ((*[1] * (rank - len(shape)), *shape) for shape in shapes)
        shape = (*op.output.dims[: rank - 2], first[-2], second[-2 if is_flipped else -1])
        kinds = [*((m == 1, n == 1) for m, n in zip(first[:-2], second[:-2], strict=True)), "rows", "columns"]
        view = frame(shape, kinds, None, (rank - 2, rank - 1))
        bottoms = [self.blob(op.a, view.dims(first)), self.blob(right, view.dims(second))]
        return self.emit("MatMul", bottoms, view.dims(shape), {0: int(is_flipped)})


def _before_transposing(matrices: Value) -> Value | None:
    """The tensor whose last two axes were swapped to give this one, if any."""
    op, rank = matrices.producer, matrices.rank
    is_swap = isinstance(op, ops.Transpose) and op.permutation == (*range(rank - 2), rank - 1, rank - 2)
    return op.inputs[0] if op and is_swap else None
