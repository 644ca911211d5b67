"""Adds a program's blocks to a graph, and keeps track of the value that each variable holds."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mir import ops
from mir.base.limits import check_operation_count
from mir.core.operation import Origin
from mir.core.types import TensorType, tensor_type
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.builder import END
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Importer, remove_unused
from mir.importing.node import Declared, Output
from mir.symbolic.dim import symbol

from .file.program import Block, Immediate, OpDesc, Operand, Program, Variable, damaged, flattened
from .ops import RULES
from .ops.arrays import ON_ARRAYS, plain_type
from .ops.builder import PaddleBuilder
from .ops.complexes import is_complex, lower_on_complex
from .ops.node import PaddleNode


def add_program(
    program: Program, weights: Mapping[str, LazyArray], graph: Graph, *, is_resized: bool
) -> None:
    """Add the program's ops and outputs to a graph that has its inputs."""
    importer = _BlockImporter(_Model(program, weights), graph, is_resized)
    for value, name in zip(importer.add_block(program.main, graph.inputs), program.output_names):
        graph.output(value, name if name == value.name or not graph.has_name(name) else None)
    remove_unused(graph)


class _Model:
    """What all the blocks share."""

    def __init__(self, program: Program, weights: Mapping[str, LazyArray]) -> None:
        self.names, self.version = program.names, program.version
        self.weights = {variable.key: weights[name] for name, variable in program.parameters.items()}
        self.op_count = 0
        self.counts_by_type: Counter[str] = Counter()
        self.symbol_numbers = itertools.count(1)

    def origin(self, desc: OpDesc) -> Origin:
        """Paddle names no ops, so each takes its result's name, or a number."""
        self.counts_by_type[desc.op_type] += 1
        name = self.names.get(desc.writes[0].key) if desc.writes else None
        return Origin(
            desc.source_type, name or f"{desc.op_type}_{self.counts_by_type[desc.op_type]}", desc.scope
        )


class _BlockImporter(Importer[PaddleBuilder, PaddleNode]):
    def __init__(self, model: _Model, graph: Graph, is_resized: bool) -> None:
        super().__init__(PaddleBuilder(graph), RULES, is_resized=is_resized)
        self.model = model
        self.graph = graph
        self.values: dict[str, Value] = {}

    def add_block(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """The values that the block yields."""
        self.model.op_count += len(block.ops)
        check_operation_count(self.model.op_count)
        self.values.update(zip((variable.key for variable in block.arguments), arguments))
        read = {*block.yields, *(key for desc in block.ops for key in desc.reads)}
        last_writers = {variable.key: desc for desc in block.ops for variable in desc.writes}

        def output(desc: OpDesc, variable: Variable) -> Output:
            name = self.model.names.get(variable.key) if last_writers[variable.key] is desc else None
            dims = None if variable.dims is None else [None if dim < 0 else dim for dim in variable.dims]
            return Output(name, Declared(variable.dtype, dims), variable.key in read)

        for desc in block.ops:
            variables = [
                each for result in desc.results for each in (result if isinstance(result, list) else [result])
            ]
            inputs = [self.operand(operand) for operand in desc.operands]
            outputs = [variable and output(desc, variable) for variable in variables]
            results = self.add(PaddleNode(desc, self.model.origin(desc), inputs, outputs, self.model.version))
            for variable, result in zip(variables, results, strict=True):
                if variable and result is not None:
                    self.values[variable.key] = result
        return [self.value(key) for key in block.yields]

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

    def lower(self, node: PaddleNode) -> Any:
        if node.desc.problem:
            raise UnsupportedError(node.desc.problem)
        if node.op_type in ("if", "while"):
            captured = {key: self.value(key) for key in node.desc.captured}
            return self.if_op(node, captured) if node.op_type == "if" else self.loop_op(node, captured)
        if node.op_type not in ON_ARRAYS and any(map(_is_array, flattened(list(node.inputs)))):
            raise UnsupportedError("it is not supported on tensor arrays")
        if node.op_type in RULES and any(map(is_complex, flattened(list(node.inputs)))):
            return lower_on_complex(self.builder, node)
        return super().lower(node)

    def as_declared(self, result: Value, output: Output) -> Value:
        """Before version 2.5 Paddle had no scalars, and the ops that follow rely on a vector of one."""
        return (
            self.builder.unsqueeze(result, [0])
            if (output.declared.dims, result.shape) == ([1], ())
            else result
        )

    def foreign(self, node: PaddleNode, reason: str) -> ops.Foreign:
        desc = node.desc
        numbers = {
            f"operand_{at}": each.value
            for at, each in enumerate(desc.operands)
            if isinstance(each, Immediate)
        }
        operands = map(self.value, desc.reads)
        return ops.Foreign(
            *operands, op_type=desc.source_type, properties=desc.attributes | numbers, reason=reason
        )

    # Control flow

    def if_op(self, node: PaddleNode, captured: dict[str, Value]) -> ops.If:
        then_branch, else_branch = (self.subgraph(block, [], captured) for block in node.desc.blocks)
        condition = self.builder.truth(node[0])
        return ops.If(condition, *_passed(captured), then_branch=then_branch, else_branch=else_branch)

    def loop_op(self, node: PaddleNode, captured: dict[str, Value]) -> ops.Loop:
        (block,), (condition, *carried) = node.desc.blocks, node.operands()
        types = [self.carried_type(*pair) for pair in zip(block.arguments, carried, strict=True)]
        return ops.Loop(
            self.builder.scalar(END),
            self.builder.truth(condition),
            *carried,
            *_passed(captured),
            body=self.subgraph(block, types, captured, is_loop=True),
            carried_count=len(carried),
        )

    def carried_type(self, declared: Variable, first: Value) -> TensorType:
        """A dim that the file leaves open may change from one iteration to the next."""
        if _is_array(first):
            return plain_type(first)
        if declared.dims is None or len(declared.dims) != first.rank:
            raise UnsupportedError("it carries a tensor whose rank changes")
        # The symbols are placeholders, which last until the Loop is added and types its body afresh.
        dims = [
            dim if dim == stored else symbol(f"carried {next(self.model.symbol_numbers)}", minimum=0)
            for dim, stored in zip(first.dims, declared.dims)
        ]
        return TensorType(first.dtype, tuple(dims))

    def subgraph(
        self, block: Block, types: list[TensorType], captured: dict[str, Value], *, is_loop: bool = False
    ) -> Graph:
        graph = self.graph.subgraph()
        inner = _BlockImporter(self.model, graph, self.is_resized)
        if is_loop:
            graph.typed_input(None, tensor_type("int64", ()))
            graph.typed_input(None, tensor_type("bool", ()))
        arguments = [graph.typed_input(None, type) for type in types]
        for key, value in captured.items():
            if isinstance(value.producer, ops.Constant):  # it may serve as an attribute
                inner.values[key] = inner.builder.constant(value.producer.data)
            else:
                inner.values[key] = graph.typed_input(None, value.type)
        results = inner.add_block(block, arguments)
        if is_loop:
            results[0] = inner.builder.truth(results[0])
        for value in results:
            graph.output(value)
        remove_unused(graph)
        return graph


def _is_array(operand: object) -> bool:
    return isinstance(operand, Value) and bool(operand.type.containers)


def _passed(captured: dict[str, Value]) -> list[Value]:
    """Those that a subgraph takes as inputs. It has copies of the constants."""
    return [value for value in captured.values() if not isinstance(value.producer, ops.Constant)]
