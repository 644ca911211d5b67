"""The arithmetic that one op does, as an expression in the graph's symbols."""

from __future__ import annotations

from mir import ops
from mir.base.errors import UnknownTypeError
from mir.core.operation import Operation
from mir.core.visitor import Visitor
from mir.graph.decompositions import decomposition_of, has_decomposition
from mir.shapes import ShapeInference
from mir.symbolic.dim import Size, product

_RESIZE_TAPS = {"nearest": 0, "linear": 2, "cubic": 4}


def _results(op: Operation) -> Size:
    return product(op.output.dims)


class FlopCounter(Visitor[Size]):
    """A multiply-add is two, and a bias is free. Any other function of an element is one.

    Raises UnknownTypeError for an op whose work cannot be told.
    """

    def visit_Operation(self, op: Operation, *arguments: object) -> Size:
        if op.moves_elements:
            return 0
        if not has_decomposition(op):
            raise UnknownTypeError(f"nothing says what {op.label} costs.")
        return sum((self.visit(step) for step in decomposition_of(op).operations), 0)

    def _no_arithmetic(self, op: Operation) -> Size:
        return 0

    visit_Constant = visit_Shape = visit_Range = visit_Random = visit_Bitcast = _no_arithmetic
    visit_SequenceLength = visit_OptionalHasValue = visit_StateAccess = _no_arithmetic
    visit_NonZero = visit_Unique = _no_arithmetic
    visit_ControlFlow = _no_arithmetic  # its subgraphs are counted op by op

    def visit_Scatter(self, op: ops.Scatter) -> Size:
        return 0 if op.combine == "replace" else product(op.updates.dims)

    def visit_Elementwise(self, op: Operation) -> Size:
        return 0 if isinstance(op, ops.Cast) else _results(op)

    visit_Cumulative = visit_Elementwise

    def visit_Conv(self, op: ops.Conv) -> Size:
        return 2 * _results(op) * product(op.weight.dims[1:])

    def visit_DeConv(self, op: ops.DeConv) -> Size:
        return 2 * product(op.x.dims) * product(op.weight.dims[1:])

    def visit_MatMul(self, op: Operation) -> Size:
        return 2 * _results(op) * op.inputs[0].dims[-1]

    visit_FullyConnected = visit_IntegerMatMul = visit_MatMul

    def visit_Einsum(self, op: ops.Einsum) -> Size:
        assert op.graph is not None
        sizes, ellipsis, _ = ShapeInference(op.graph, op).einsum_sizes(op)
        return len(op.operands) * product([*sizes.values(), *ellipsis])

    def visit_Attention(self, op: ops.Attention | ops.BandedAttention) -> Size:
        scores = product(op.output.dims[:3]) * op.key.dims[2]
        return scores * (2 * op.query.dims[3] + 2 * op.value.dims[3] + 3)

    visit_BandedAttention = visit_Attention
    visit_UpdateCache = _no_arithmetic

    def visit_Recurrent(self, op: ops.Recurrent | ops.IntegerLSTM) -> Size:
        weights = product(op.weight.dims) + product(op.recurrence.dims)
        return 2 * product(op.x.dims[:2]) * weights

    visit_IntegerLSTM = visit_Recurrent

    def visit_Determinant(self, op: ops.Determinant) -> Size:
        return 2 * product(op.x.dims) * op.x.dims[-1] // 3

    def visit_Solve(self, op: ops.Solve) -> Size:
        return 2 * (product(op.a.dims) + 3 * _results(op)) * op.a.dims[-1] // 3

    def visit_DFT(self, op: ops.DFT) -> Size:
        """As a fast transform, whose logarithm needs a fixed length."""
        length = op.x.dims[op.axis]
        if not isinstance(length, int):
            raise UnknownTypeError(f"the length of {op.label} is not fixed.")
        return 5 * product(op.x.dims[:-1]) * max(length - 1, 0).bit_length()

    def visit_WindowPool(self, op: ops.WindowPool) -> Size:
        return _results(op) * product(op.window_size)

    def visit_Reduce(self, op: Operation) -> Size:
        return product(op.inputs[0].dims)

    visit_Pool = visit_ArgReduce = visit_TopK = visit_Reduce

    def visit_BatchNorm(self, op: Operation) -> Size:
        return 2 * _results(op)

    visit_LinearQuantization = visit_Requantize = visit_DynamicQuantize = visit_BatchNorm

    def visit_Softmax(self, op: Operation) -> Size:
        return 3 * _results(op)

    visit_LogSoftmax = visit_IntegerL2Normalize = visit_Softmax

    def visit_TrailingNorm(self, op: Operation) -> Size:
        return (4 if isinstance(op, ops.RMSNorm) else 7) * _results(op)

    visit_GroupNorm = visit_TrailingNorm

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm) -> Size:
        return (op.size + 4) * _results(op)

    def visit_Resize(self, op: ops.Resize) -> Size:
        resized = sum(old != new for old, new in zip(op.x.dims, op.output.dims, strict=True))
        return 2 * _results(op) * product([_RESIZE_TAPS[op.mode]] * max(resized, 1))

    def visit_GridSample(self, op: ops.GridSample) -> Size:
        return 2 * _results(op) * product([_RESIZE_TAPS[op.mode]] * (op.x.rank - 2))

    def visit_RoiAlign(self, op: ops.RoiAlign) -> Size:
        if not op.sampling_ratio:
            raise UnknownTypeError(f"the samples of {op.label} depend on its boxes.")
        return 8 * _results(op) * op.sampling_ratio**2
