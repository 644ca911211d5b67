"""What the reader remembers of an operator that became several ops, so that the writer can write it back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.symbolic.dim import all_static

from .tensors import Complex, Stored
from .verbatim import Verbatim

_LARGEST_STAND_IN = 64


@dataclass(frozen=True)
class StateOperand:
    """A tensor that the operator reads, and then overwrites."""

    type: TensorType
    before: Value
    after: Value


Operand = Value | Complex | Stored | StateOperand | TensorType
"""A computed tensor, a constant, a state tensor, or an intermediate that holds only a scale."""
Item = TypeVar("Item", bound=Operand)


def parts_of(items: Iterable[Operand]) -> list[Value]:
    """The computed tensors among them, with two for a complex one."""
    parts = ((each.real, each.imaginary) if isinstance(each, Complex) else (each,) for each in items)
    return [part for each in parts for part in each if isinstance(part, Value)]


def translated(item: Item, values: Mapping[Value, Value]) -> Item:
    """The same in another graph."""
    if isinstance(item, StateOperand | Complex):
        changes = {name: values[each] for name, each in vars(item).items() if isinstance(each, Value)}
        return cast(Item, replace(item, **changes))  # type: ignore[arg-type]
    return cast(Item, values[item]) if isinstance(item, Value) else item


@dataclass
class SourceOperator:
    """It goes with the ops' origin. The values in it are those of `pattern`."""

    operator: Verbatim | None = None
    operands: Sequence[Operand] = ()
    results: Sequence[Value | Complex] = ()
    pattern: Graph | None = None
    """A copy of the ops, which gives the operator's results and its new states."""

    def record(
        self, operator: Verbatim, operands: Sequence[Operand], results: Sequence[Value | Complex]
    ) -> None:
        """Takes values of the graph that is being read. It records nothing if the ops read others too."""
        pattern = Graph()
        states = [each for each in operands if isinstance(each, StateOperand)]
        leaves = parts_of(operands) + [each.before for each in states]
        twins = {x: pattern.typed_input(None, x.type) for x in dict.fromkeys(leaves)}
        outputs = parts_of(results) + [each.after for each in states]
        made, pending = set(), list(outputs)
        while pending:
            if (value := pending.pop()) not in twins and value.producer not in made:
                if value.producer is None or isinstance(value.producer, ops.Foreign | ops.StateAccess):
                    return
                made.add(value.producer)
                pending += value.producer.inputs
        for op in sorted(made, key=lambda op: op._position):
            twin = op.copy_with_inputs((twins[x] for x in op.inputs), origin=None)
            pattern.add_typed(twin, [y.type for y in op.outputs])
            twins.update(zip(op.outputs, twin.outputs, strict=True))
        if any(twins[y].producer is None or isinstance(y.producer, ops.Constant) for y in outputs):
            return
        for y in dict.fromkeys(outputs):
            pattern.output(twins[y])
        self.operator, self.pattern = operator, pattern
        self.operands = [_unless_unread(translated(each, twins)) for each in operands]
        self.results = [translated(each, twins) for each in results]


def _unless_unread(operand: Operand) -> Operand:
    """A constant in place of a tensor that the ops do not read, as with bounds that are all masked."""
    if not isinstance(operand, Value) or operand.use_count or operand.shape is None:
        return operand
    shape, known = all_static(operand.shape), all_static(operand.type.contents or ())
    if shape is None or known is None or math.prod(shape) > _LARGEST_STAND_IN:
        return operand
    return Stored(np.resize(np.array(known or [0], operand.known_dtype), shape), operand.quantization)
