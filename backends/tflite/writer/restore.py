"""Puts back the operators that the reader took apart, wherever their ops still compute the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.attributes import hashable
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes import optimize
from mir.passes.constants import computed
from mir.passes.dead_code import remove_dead_code
from mir.symbolic.dim import all_static

from ..ops.node import add_constant
from ..schema import OPERATOR_CODES
from ..source import Operand, SourceOperator, StateOperand, parts_of, translated
from ..tensors import Complex, Stored
from ..verbatim import Verbatim
from .lstm import integer_lstm_operator

Made = dict[Value | Complex | str, Value]
"""What has replaced each result so far, and the tensor of each state."""


class Match(NamedTuple):
    operator: Verbatim
    operands: Sequence[Operand]
    results: Sequence[Value | Complex]
    ops: set[Operation]

    @property
    def states(self) -> list[StateOperand]:
        return [each for each in self.operands if isinstance(each, StateOperand)]


def restore_operators(graph: Graph, *, is_circle: bool) -> None:
    """Edits in place."""
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            restore_operators(subgraph, is_circle=is_circle)
    matches = [
        each for each in _matches(graph) if is_circle or OPERATOR_CODES.get(each.operator.name, 0) >= 0
    ]
    variables = _variables(graph, matches)
    while invalid := [each for each in matches if any(x.before not in variables for x in each.states)]:
        matches = [each for each in matches if each not in invalid]
        variables = _variables(graph, matches)
    if not matches:
        return
    places = {op: place for place, op in enumerate(graph.operations)}
    matches.sort(key=lambda match: max(places.get(op, 0) for op in match.ops))
    made: Made = {}
    for match in matches:
        if all(x in made for x in match.operands if isinstance(x, Complex)):
            _restore(graph, match, variables, made)
    for op in graph.operations:
        if isinstance(op, ops.WriteState) and op.state in made:
            graph.erase(op)
    remove_dead_code(graph)
    for op in graph.operations:
        if isinstance(op, ops.ReadState) and op.state in made:
            graph.erase(op)


def _restore(graph: Graph, match: Match, variables: dict[Value, str], made: Made) -> None:
    first = min((y.producer for y in parts_of(match.results) if y.producer), key=graph.operations.index)
    builder = Builder(graph, before=first, origin=first.origin)

    def tensor(type: TensorType, is_variable: bool) -> Value:
        return builder.add(Verbatim("TENSOR", {"is_variable": is_variable}).as_op([], [type]))

    def operand(each: Operand) -> Value:
        if isinstance(each, StateOperand):
            if (name := variables[each.before]) not in made:
                made[name] = tensor(each.type, is_variable=True)
                if not graph.has_name(name):
                    graph.rename(made[name], name)
            return made[name]
        if isinstance(each, Complex):
            return made[each]
        if isinstance(each, Value):
            return made.get(each, each)
        return add_constant(builder, each) if isinstance(each, Stored) else tensor(each, is_variable=False)

    types = [
        y.type if isinstance(y, Value) else TensorType(np.dtype(np.complex64), y.real.shape)
        for y in match.results
    ]
    results = builder.add_all(match.operator.as_op([*map(operand, match.operands)], types))
    for old, new in zip(match.results, results, strict=True):
        if isinstance(old, Value):
            graph.replace_all_uses(old, new)
        made[old] = new


def _variables(graph: Graph, matches: Sequence[Match]) -> dict[Value, str]:
    """The values of each state that only these operators use, and that starts as LiteRT resets it."""
    readers = {state.before: (match, state.after) for match in matches for state in match.states}
    found: dict[Value, str] = {}
    for state in () if graph.is_subgraph or not readers else graph.states:
        value, chain, writer = state.read, [], None
        while value in readers and _is_private(value, writer, readers[value][0].ops):
            chain.append(value)
            writer, value = readers[value]
        writes = {use.operation for use in value.uses if isinstance(use.operation, ops.WriteState)}
        is_last = value is state.update and len(writes) == 1 and _is_private(value, writer, writes)
        if is_last and _is_reset(state.initial):
            found |= dict.fromkeys(chain, state.name)
    return found


def _is_private(value: Value, writer: Match | None, readers: Set[Operation]) -> bool:
    """Whether nothing else needs a state's value. If it is a result too, it has its own tensor."""
    if writer is not None and value in writer.results:
        return True
    return not value.is_output and {use.operation for use in value.uses} <= readers | (
        writer.ops if writer else set()
    )


def _is_reset(initial: Value) -> bool:
    array = computed(initial.producer.x if isinstance(initial.producer, ops.Broadcast) else initial)
    zero = initial.quantization.common_zero_point if initial.quantization and initial.dtype == np.int8 else 0
    return array is not None and bool((array == zero).all())


def _matches(graph: Graph) -> Iterator[Match]:
    groups: dict[int, tuple[SourceOperator, list[Operation]]] = {}
    for op in graph.operations:
        if isinstance(op, ops.IntegerLSTM):
            if not _has_freed_state(op) and (found := integer_lstm_operator(op)) is not None:
                yield Match(*found, [op.output], {op})
        elif (
            op.origin is not None
            and isinstance(source := op.origin.source, SourceOperator)
            and source.operator
        ):
            groups.setdefault(id(source), (source, []))[1].append(op)
    for source, members in groups.values():
        assert source.pattern is not None
        match = _match(source, source.pattern, members)
        if match is None:
            with suppress(MirError):
                match = _match(source, optimize(source.pattern), members)
        if match is not None:
            yield match


def _has_freed_state(op: ops.IntegerLSTM) -> bool:
    """Whether its batch is free, as it was not in its file. LiteRT would not resize its state tensors."""
    source = op.origin and op.origin.source
    operands = source.operands if isinstance(source, SourceOperator) else ()
    was_free = any(isinstance(x, StateOperand) and all_static(x.before.dims) is None for x in operands)
    return all_static(op.initial_hidden.dims) is None and not was_free


def _match(source: SourceOperator, pattern: Graph, members: Sequence[Operation]) -> Match | None:
    """`pattern` is the source's own, or what the standard passes make of it."""
    assert source.operator is not None and source.pattern is not None
    bound: dict[Value, Value] = {}
    candidates = [y for op in members for y in op.outputs]
    for wanted in pattern.outputs:
        others = {y for x, y in bound.items() if x is not wanted and x.is_output}
        attempts = ((dict(bound), y) for y in candidates if y not in others)
        found = next((trial for trial, y in attempts if _is_alike(wanted, y, trial)), None)
        if found is None:
            return None
        bound = found
    own = dict(
        zip(source.pattern.inputs + source.pattern.outputs, pattern.inputs + pattern.outputs, strict=True)
    )
    values = {x: bound[twin] for x, twin in own.items() if twin in bound}
    if any(x not in values for x in parts_of(source.operands)):
        return None

    matched = {y.producer for x, y in bound.items() if x.producer is not None and y.producer is not None}
    operands = [translated(each, values) for each in source.operands]
    return Match(source.operator, operands, [translated(each, values) for each in source.results], matched)


def _is_alike(wanted: Value, value: Value, bound: dict[Value, Value]) -> bool:
    """Whether the value is computed as `wanted` is. `bound` gains what the pattern's values stand for."""
    if wanted in bound:
        return bound[wanted] is value
    model, op = wanted.producer, value.producer
    if model is None:
        # The ops may rest on all that was known of an operand.
        is_as_known = wanted.type == value.type and wanted.type.contents in (None, value.type.contents)
        return is_as_known and bound.setdefault(wanted, value) is value
    if op is None or type(op) is not type(model) or op.outputs.index(value) != model.outputs.index(wanted):
        return False
    if isinstance(model, ops.Constant):
        arrays = wanted.constant, value.constant
        if wanted.type != value.type or arrays[0] is None or arrays[1] is None:
            return False
        return model.data is op.attributes["data"] or arrays[0].tobytes() == arrays[1].tobytes()
    if len(op.inputs) != len(model.inputs) or _key(op) != _key(model):
        return False
    pairs = list(zip(model.inputs, op.inputs, strict=True))
    for name, inner in model.subgraphs.items():
        other = op.subgraphs[name]
        bound.update(zip(inner.inputs, other.inputs, strict=True))
        pairs += zip(inner.outputs, other.outputs, strict=False)
    if not all(_is_alike(*pair, bound) for pair in pairs) or len(op.outputs) != len(model.outputs):
        return False
    bound.update(zip(model.outputs, op.outputs, strict=True))
    return True


def _key(op: Operation) -> tuple[object, ...]:
    attributes = {name: value for name, value in op.attributes.items() if name not in op.subgraphs}
    return hashable(attributes), op.quantizations, op.arithmetic
