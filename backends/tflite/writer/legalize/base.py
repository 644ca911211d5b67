"""What every family of legalization rules shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mir import ops
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder, Integer
from mir.graph.decompositions import expand, has_decomposition
from mir.graph.quantized import dequantized, quantized
from mir.importing.attributes import UnsupportedError
from mir.passes.in_floats import InFloats, operands_as_read
from mir.symbolic.condition import Condition

from ...verbatim import Verbatim
from ..emit.base import Target

Replacement = Value | Sequence[Value] | None


class Legalizer(Visitor[Replacement]):
    """`visit_X(op)` adds ops that are nearer to TFLite's and gives their results, or None to leave the op."""

    def __init__(self, builder: Builder, target: Target) -> None:
        self.b = builder
        self.target = target

    def visit_Operation(self, op: Operation) -> Replacement:
        return None

    def variant(self, op: Operation, *operands: Value, **changes: Any) -> Value:
        """Adds a copy of the op with other first operands or attributes, and gives its result."""
        return self.b.add(op.copy_with_inputs([*operands, *op.inputs[len(operands) :]], **changes))

    def decomposed(self, op: Operation) -> Replacement:
        if any(x.quantization for x in op.inputs) and not has_decomposition(op):
            return self.in_floats(op)
        if not has_decomposition(op):
            raise UnsupportedError("TFLite has no operator for it in this form")
        return expand(self.b, op, op.inputs)

    def in_floats(self, op: Operation) -> list[Value]:
        """An op on quantized tensors, between DEQUANTIZE and QUANTIZE."""
        reals = [dequantized(self.b, x) if x.quantization else x for x in operands_as_read(self.b, op)]
        if any(x.quantization for x in op.inputs):
            reals = [self.b.cast(x, "float32") if "float" in x.known_dtype.name else x for x in reals]
        return [
            quantized(self.b, new, old.quantization)
            if old.quantization
            else self.b.cast(new, old.known_dtype)
            for old, new in zip(op.outputs, InFloats(self.b).visit(op, *reals), strict=True)
        ]

    def operator(
        self, name: str, operands: Sequence[Value], *results: TensorType, **options: Any
    ) -> tuple[Value, ...]:
        """Adds a TFLite operator that no op of mir's stands for. Its operands are not narrowed."""
        return self.b.add_all(Verbatim(name, options).as_op(operands, results))

    def holds(self, condition: Condition) -> bool:
        """Whether that is so at every size that the graph accepts."""
        return self.b.graph.constraint_set.prove(condition) is True

    def product(self, sizes: Iterable[Integer]) -> Integer:
        total: Integer = 1
        for size in sizes:
            total = size if total == 1 else total if size == 1 else self.b.calculate(ops.Mul, total, size)
        return total

    def from_start(self, indices: Value, size: Integer) -> Value:
        """As int64, with the negative ones counted from the end."""
        b, indices = self.b, self.b.cast(indices, "int64")
        if self.target.ranges.of(indices).low >= 0:
            return indices
        return b.select(b.binary(ops.Less, indices, 0), b.plus(indices, size), indices)

    def channels_last(self, op: ops.Spatial) -> Value:
        return self.b.move_axis(self.variant(op, self.b.move_axis(op.x, 1, -1), data_format="NHWC"), -1, 1)

    def on_last_axis(self, op: Operation, axis: int) -> list[Value]:
        b, last = self.b, op.inputs[0].rank - 1
        moved = op.copy_with_inputs([b.move_axis(op.inputs[0], axis, last), *op.inputs[1:]], axis=last)
        return [b.move_axis(result, last, axis) for result in b.add_all(moved)]
