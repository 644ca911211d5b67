"""Runs through a program's steps, and keeps track of the value that each variable holds."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mir import ops
from mir.base.errors import UnknownTypeError, located
from mir.base.limits import check_operation_count
from mir.core.operation import Origin
from mir.core.types import TensorType, tensor_type
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.builder import END
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Size, symbol

from .ops import LOWERINGS, Node, PaddleBuilder
from .ops.arrays import ON_ARRAYS, plain_type
from .program import Block, Immediate, Operand, Program, Step, Variable, damaged, flattened


def translate(
    program: Program, weights: Mapping[str, LazyArray], graph: Graph, *, trusts_shapes: bool
) -> None:
    """Add the program's ops and outputs to a graph that has its inputs."""
    scope = _Scope(_Model(program, weights, trusts_shapes), graph)
    for value, name in zip(scope.run(program.main, graph.inputs), program.output_names):
        graph.output(value, name if name == value.name or not graph.has_name(name) else None)
    _sweep(graph)


class _Model:
    """What all the blocks share."""

    def __init__(self, program: Program, weights: Mapping[str, LazyArray], trusts_shapes: bool) -> None:
        self.names, self.version = program.names, program.version
        self.weights = {variable.key: weights[name] for name, variable in program.parameters.items()}
        self.trusts_shapes = trusts_shapes
        self.step_count = 0
        self.counts: Counter[str] = Counter()
        self._symbols = itertools.count(1)

    def carried_size(self) -> Size:
        """A placeholder, which lasts until its Loop is added and types the body afresh."""
        return symbol(f"carried {next(self._symbols)}", minimum=0)


class _Scope:
    """One block on its way into one graph."""

    def __init__(self, model: _Model, graph: Graph) -> None:
        self.model = model
        self.graph = graph
        self.builder = PaddleBuilder(graph)
        self.values: dict[str, Value] = {}

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.model.step_count += len(block.steps)
        check_operation_count(self.model.step_count)
        self.values.update(zip((variable.key for variable in block.arguments), arguments))
        read = {*block.yields, *(key for step in block.steps for key in step.reads)}
        last_writers = {variable.key: step for step in block.steps for variable in step.writes}
        for step in block.steps:
            origin = self.origin(step)
            with located(f"{origin.op_type} '{origin.name}'"):
                for variable, value in self.add(step, origin, read):
                    name = self.model.names.get(variable.key)
                    if name and last_writers[variable.key] is step and not self.graph.has_name(name):
                        value = self.builder.named(value, name)
                    self.values[variable.key] = value
        return [self.value(key) for key in block.yields]

    def origin(self, step: Step) -> Origin:
        """Paddle names no ops, so each takes its result's name, or a number."""
        self.model.counts[step.op_type] += 1
        name = self.model.names.get(step.writes[0].key) if step.writes else None
        return Origin(
            step.source_type, name or f"{step.op_type}_{self.model.counts[step.op_type]}", step.scope
        )

    def value(self, key: str) -> Value:
        if key not in self.values:
            if key not in self.model.weights:
                damaged(f"'{key}' is read before anything makes it")
            name = self.model.names[key]
            self.values[key] = self.graph.add(ops.Constant(data=self.model.weights[key], name=name))
            if not self.graph.has_name(name):
                self.graph.rename(self.values[key], name)
        return self.values[key]

    def operand(self, operand: Operand) -> Any:
        if isinstance(operand, Immediate):
            return operand.value
        if isinstance(operand, list):
            return [self.value(key) for key in operand]
        return None if operand is None else self.value(operand)

    def add(self, step: Step, origin: Origin, read: set[str]) -> list[tuple[Variable, Value]]:
        self.builder.origin = origin
        operands = [self.operand(operand) for operand in step.operands]
        captured = {key: self.value(key) for key in step.captured}
        try:
            with self.builder.attempt():
                return self.lower(step, Node(step, read, self.model.version), operands, captured)
        except (UnsupportedError, UnknownTypeError) as error:
            reason = str(error).rstrip(".")
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            damaged(f"its operands or attributes are malformed ({type(error).__name__}: {error})")
        immediates = {
            f"operand_{position}": operand.value
            for position, operand in enumerate(step.operands)
            if isinstance(operand, Immediate)
        }
        foreign = ops.Foreign(
            *(self.value(key) for key in step.reads),
            op_type=step.source_type,
            properties=step.attributes | immediates,
            name=origin.name,
            reason=reason,
        )
        foreign.result_types = tuple(self.stored_type(foreign, variable) for variable in step.writes)
        return list(zip(step.writes, self.builder.add_all(foreign)))

    def stored_type(self, op: ops.Foreign, variable: Variable) -> TensorType:
        if variable.dims is None:
            return TensorType(variable.dtype, None)
        dims = [
            dim
            if dim >= 0 and self.model.trusts_shapes
            else self.graph.fresh_symbol(op, len(op.fresh_symbols))
            for dim in variable.dims
        ]
        return tensor_type(variable.dtype, dims)

    def lower(
        self, step: Step, node: Node, operands: list[Any], captured: dict[str, Value]
    ) -> list[tuple[Variable, Value]]:
        if step.problem:
            raise UnsupportedError(step.problem)
        lowered: Any
        if step.op_type == "if":
            lowered = self.add_if(step, operands[0], captured)
        elif step.op_type == "while":
            lowered = self.add_while(step, operands, captured)
        elif step.op_type not in ON_ARRAYS and any(map(_is_array, flattened(operands))):
            raise UnsupportedError("it is not supported on tensor arrays")
        elif step.op_type in LOWERINGS:
            lowered = LOWERINGS[step.op_type](self.builder, node, *operands)
        else:
            raise UnsupportedError("mir has no lowering for it")
        node.check_all_read()
        results = lowered if isinstance(lowered, tuple) else (lowered,)
        made: list[tuple[Variable, Value]] = []
        for position, declared in enumerate(step.results):
            if position < len(results) and results[position] is not None and declared is not None:
                made += zip(flattened([declared]), flattened([results[position]]), strict=True)
            elif node.is_read(position):
                raise UnsupportedError(f"its result {position} is not supported")
        # Before version 2.5 Paddle had no scalars, and the ops that follow rely on a vector of one.
        return [
            (
                variable,
                self.builder.unsqueeze(value, [0]) if (variable.dims, value.shape) == ((1,), ()) else value,
            )
            for variable, value in made
        ]

    # Control flow

    def add_if(self, step: Step, condition: Value, captured: dict[str, Value]) -> tuple[Value, ...]:
        then_branch, else_branch = (self.subgraph(block, [], captured) for block in step.blocks)
        return self.builder.add_all(
            ops.If(
                self.builder.truth(condition),
                *_passed(captured).values(),
                then_branch=then_branch,
                else_branch=else_branch,
            )
        )

    def add_while(self, step: Step, operands: list[Value], captured: dict[str, Value]) -> tuple[Value, ...]:
        (block,), (condition, *carried) = step.blocks, operands
        types = [self.carried_type(*pair) for pair in zip(block.arguments, carried, strict=True)]
        loop = ops.Loop(
            self.builder.scalar(END),
            self.builder.truth(condition),
            *carried,
            *_passed(captured).values(),
            body=self.subgraph(block, types, captured, is_loop=True),
            carried_count=len(carried),
        )
        return self.builder.add_all(loop)

    def carried_type(self, declared: Variable, first: Value) -> TensorType:
        """A dim that the file leaves open may change from one iteration to the next."""
        if _is_array(first):
            return plain_type(first)
        if declared.dims is None or len(declared.dims) != first.rank:
            raise UnsupportedError("it carries a tensor whose rank changes")
        dims = [
            dim if dim == stored else self.model.carried_size()
            for dim, stored in zip(first.dims, declared.dims)
        ]
        return TensorType(first.dtype, tuple(dims))

    def subgraph(
        self, block: Block, types: list[TensorType], captured: dict[str, Value], *, is_loop: bool = False
    ) -> Graph:
        graph = self.graph.subgraph()
        inner = _Scope(self.model, graph)
        if is_loop:
            graph.typed_input(None, tensor_type("int64", ()))
            graph.typed_input(None, tensor_type("bool", ()))
        arguments = [graph.typed_input(None, type) for type in types]
        for key, value in captured.items():
            if isinstance(value.producer, ops.Constant):  # it may serve as an attribute
                inner.values[key] = inner.builder.constant(value.producer.data)
            else:
                inner.values[key] = graph.typed_input(None, value.type)
        results = inner.run(block, arguments)
        if is_loop:
            results[0] = inner.builder.truth(results[0])
        for value in results:
            graph.output(value)
        _sweep(graph)
        return graph


def _is_array(operand: object) -> bool:
    return isinstance(operand, Value) and bool(operand.type.containers)


def _passed(captured: dict[str, Value]) -> dict[str, Value]:
    return {key: value for key, value in captured.items() if not isinstance(value.producer, ops.Constant)}


def _sweep(graph: Graph) -> None:
    """Take out what made the operands that became attributes."""
    for op in reversed(graph.operations):
        if op.is_pure and not any(result.use_count for result in op.outputs):
            graph.erase(op)
