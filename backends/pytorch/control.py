"""The ops that hold subgraphs: control flow, and the wrappers around `no_grad` and `autocast`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import END
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError

from .aliasing import Storage, Tensor
from .file.program import Json
from .ops import Complex, TorchBuilder
from .ops.promotion import BOOL
from .ops.table import Lowering, registrar

if TYPE_CHECKING:
    from .importer import ProgramImporter

HIGHER_ORDER: dict[str, Lowering] = {}
higher_order = registrar(HIGHER_ORDER)


@higher_order()
def wrap_with_set_grad_enabled(
    outer: ProgramImporter, enabled: bool, body: Json, *operands: Any
) -> list[Any]:
    return outer.call(body, operands, outer.builder)


@higher_order()
def wrap_with_autocast(
    outer: ProgramImporter,
    device: str,
    dtype: object,
    enabled: bool,
    cached: bool,
    body: Json,
    *operands: Any,
) -> list[Any]:
    return outer.call(body, operands, outer.builder, is_autocast=enabled)


def _values(outer: ProgramImporter, b: TorchBuilder, items: Sequence[Any]) -> list[Value]:
    contents = [outer.read(item) for item in items]
    if any(isinstance(content, Complex) for content in contents):
        raise UnsupportedError("complex tensors cannot enter or leave a subgraph")
    return [content if isinstance(content, Value) else b.constant(content) for content in contents]


def _subgraph(
    outer: ProgramImporter,
    name: str,
    operands: Sequence[Value],
    build: Callable[[TorchBuilder, list[Any]], Sequence[Any]],
    sliced: range = range(0),
) -> Graph:
    """A graph with an input for each operand, or for one slice of it, and the outputs that `build` gives."""
    b = TorchBuilder(outer.builder.graph.subgraph(name))
    b.origin = outer.builder.origin
    parameters: list[Any] = []
    for slot, operand in enumerate(operands):
        shape = operand.dims[1:] if slot in sliced else operand.shape
        value = b.graph.typed_input(None, TensorType(operand.dtype, shape))
        if operand in outer.builder.numbers:
            b.numbers.add(value)
        shared = Storage(untracked="belongs to the graph around it")
        parameters.append(value if operand in outer.builder.numbers else Tensor(value, shared))
    for result in _values(outer, b, build(b, parameters)):
        b.graph.output(result)
    return b.graph


def _operands(outer: ProgramImporter, items: Sequence[Any]) -> list[Value]:
    values = _values(outer, outer.builder, items)
    outer.builder.numbers.update(value for value, item in zip(values, items) if not isinstance(item, Tensor))
    return values


def _truth(outer: ProgramImporter, b: TorchBuilder, predicate: Any) -> Value:
    value = b.cast(_values(outer, b, [predicate])[0], BOOL)
    return b.reshape(value, []) if value.rank else value


@higher_order()
def cond(
    outer: ProgramImporter, predicate: Any, if_true: Json, if_false: Json, operands: list[Any]
) -> Sequence[Value]:
    captured = _operands(outer, operands)

    def branch(graph: Json) -> Graph:
        return _subgraph(outer, graph["name"], captured, lambda b, inputs: outer.call(graph, inputs, b))

    choice = ops.If(
        _truth(outer, outer.builder, predicate),
        *captured,
        then_branch=branch(if_true),
        else_branch=branch(if_false),
    )
    return outer.builder.add_all(choice)


@higher_order()
def while_loop(
    outer: ProgramImporter, test: Json, body: Json, carried: list[Any], captured: list[Any]
) -> Sequence[Value]:
    def step(b: TorchBuilder, inputs: list[Any]) -> list[Any]:
        results = outer.call(body, inputs[2:], b)
        (again,) = outer.call(test, results + inputs[2 + len(carried) :], b)
        return [_truth(outer, b, again), *results]

    (begins,) = outer.call(test, carried + captured, outer.builder)
    operands = [
        outer.builder.scalar(END),
        _truth(outer, outer.builder, begins),
        *_operands(outer, carried + captured),
    ]
    loop = ops.Loop(
        *operands, body=_subgraph(outer, body["name"], operands, step), carried_count=len(carried)
    )
    return outer.builder.add_all(loop)


@higher_order()
def scan(
    outer: ProgramImporter, body: Json, carried: list[Any], scanned: list[Any], captured: list[Any]
) -> Sequence[Value]:
    operands = _operands(outer, carried + scanned + captured)
    sliced = range(len(carried), len(carried) + len(scanned))
    graph = _subgraph(outer, body["name"], operands, lambda b, inputs: outer.call(body, inputs, b), sliced)
    return outer.builder.add_all(
        ops.Scan(*operands, body=graph, carried_count=len(carried), scanned_count=len(scanned))
    )


@higher_order()
def map_impl(outer: ProgramImporter, body: Json, scanned: list[Any], captured: list[Any]) -> Sequence[Value]:
    return scan(outer, body, [], scanned, captured)
