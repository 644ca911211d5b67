"""Sequences and optionals."""

from __future__ import annotations

from mir import Operation, ops

from .emitter import Emitter, element_type
from .node_types import node_type
from .nodes import Tensor
from .serialise import type_proto


class ContainerRules(Emitter):
    def visit_SequenceConstruct(self, op: ops.SequenceConstruct, *values: Tensor) -> Tensor:
        if not values:
            return self.node("SequenceEmpty", dtype=element_type(op.dtype))
        return self.node("SequenceConstruct", *values)

    def _same_name(self, op: Operation, *operands: Tensor) -> Tensor:
        return self.node(node_type(op), *operands)

    visit_SequenceInsert = visit_SequenceErase = visit_SequenceAt = visit_SequenceLength = _same_name

    def visit_SplitToSequence(
        self, op: ops.SplitToSequence, x: Tensor, sizes: Tensor | None = None
    ) -> Tensor:
        return self.node("SplitToSequence", x, sizes, axis=op.axis, keepdims=sizes is not None)

    def visit_ConcatSequence(self, op: ops.ConcatSequence, sequence: Tensor) -> Tensor:
        return self.node("ConcatFromSequence", sequence, axis=op.axis, new_axis=op.stack)

    def visit_OptionalConstruct(self, op: ops.OptionalConstruct, value: Tensor | None = None) -> Tensor:
        if value is not None:
            return self.node("Optional", value)
        if op.output.dtype is None:
            self.refuse("an empty optional of unknown type")
        return self.node("Optional", type=type_proto(op.output.type).optional_type.elem_type)

    def visit_OptionalHasValue(self, op: ops.OptionalHasValue, optional: Tensor) -> Tensor:
        self.require(18)
        return self.node("OptionalHasElement", optional)

    def visit_OptionalValue(self, op: ops.OptionalValue, optional: Tensor) -> Tensor:
        self.require(18)
        return self.node("OptionalGetElement", optional)
