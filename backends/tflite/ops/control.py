"""Subgraphs and resource variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from mir import ops
from mir.core.types import BOOL, INT64, TensorType
from mir.core.value import Value
from mir.graph.builder import END, Builder
from mir.graph.graph import Graph
from mir.graph.loops import widened
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static

from ..file import damaged, text
from ..node import Entry, Handle, Node, add_constant, lowers, relabeled
from ..tensors import Stored


class _Crossing:
    """What enters a branch or a loop: the operator's tensors, then the contents of every variable.

    Handles are known as the model is read, so they reach the subgraph without being operands.
    """

    def __init__(self, node: Node, first: int) -> None:
        self._node = node
        self.arguments = [
            entry if isinstance(entry := node.entry(position), Handle) else node[position]
            for position in range(first, len(node.inputs))
        ]
        self._variables = list(node.scope.variables)
        self.operands = _tensors(self.arguments) + self._contents(node.builder, node.scope.variables)

    def call(
        self, builder: Builder, index: int, operands: Sequence[Value]
    ) -> tuple[list[Value | Handle], list[Value]]:
        """The subgraph's results, and what it leaves in the variables."""
        arguments, contents = _among_handles(self.arguments, operands)
        variables: dict[Handle, Entry] = dict(zip(self._variables, contents, strict=True))
        results = self._node.scope.callee(index, builder, variables).run(arguments)
        return results, _relabeled_like(builder, self._contents(builder, variables), contents)

    def finish(self, pattern: Sequence[Value | Handle], values: Sequence[Value]) -> list[Value | Handle]:
        """The operator's results from those of the If or Loop, whose last ones go into the variables."""
        results, contents = _among_handles(pattern, values)
        self._node.scope.variables.update(zip(self._variables, contents, strict=True))
        return results

    def _contents(self, builder: Builder, variables: Mapping[Handle, Entry]) -> list[Value]:
        entries = [variables.get(handle) for handle in self._variables]
        if not all(isinstance(entry, Value | Stored) for entry in entries):
            raise UnsupportedError("the contents of a variable are not known after it")
        return _tensors(
            [add_constant(builder, each) if isinstance(each, Stored) else each for each in entries]
        )


def _tensors(entries: Sequence[Entry | None]) -> list[Value]:
    return [entry for entry in entries if isinstance(entry, Value)]


def _relabeled_like(builder: Builder, values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
    """Bytes are copied between subgraphs as they are, whatever scales the two sides declare."""
    return [
        relabeled(builder, x, model.quantization) if x.dtype == model.dtype else x
        for x, model in zip(values, models, strict=True)
    ]


def _among_handles(
    pattern: Sequence[Value | Handle], values: Sequence[Value]
) -> tuple[list[Value | Handle], list[Value]]:
    """`pattern` with the first values in place of its tensors, and the values that are left."""
    rest = iter(values)
    return [each if isinstance(each, Handle) else next(rest) for each in pattern], list(rest)


def _check_alike(first: Sequence[Value | Handle], second: Sequence[Value | Handle]) -> None:
    if len(first) != len(second):
        damaged(f"one of its subgraphs gives {len(second)} values in place of {len(first)}")
    for pair in zip(first, second, strict=True):
        if any(isinstance(each, Handle) for each in pair) and pair[0] != pair[1]:
            raise UnsupportedError("a choice between variables is not supported")


def _new_subgraph(node: Node, index: int) -> Builder:
    name = text(node.scope.program.model.subgraph(index).name)
    return Builder(node.builder.graph.subgraph(name), origin=node.builder.origin)


def _scalar(builder: Builder, flag: Value) -> Value:
    return flag if flag.shape == () else builder.reshape(flag, [])


@lowers("IF")
def _if(node: Node) -> list[Value | Handle]:
    crossing = _Crossing(node, first=1)

    def branch(index: int) -> tuple[Graph, list[Value | Handle]]:
        builder = _new_subgraph(node, index)
        inputs = [builder.graph.typed_input(None, value.type) for value in crossing.operands]
        results, contents = crossing.call(builder, index, inputs)
        declared = [
            node.scope.as_declared(builder, result, tensor) for result, tensor in zip(results, node.outputs)
        ]
        for output in _tensors(declared) + contents:
            builder.graph.output(output)
        return builder.graph, results

    taken, results = branch(node.option("then_subgraph_index"))
    other, other_results = branch(node.option("else_subgraph_index"))
    _check_alike(results, other_results)
    op = ops.If(_scalar(node.builder, node[0]), *crossing.operands, then_branch=taken, else_branch=other)
    return crossing.finish(results, node.builder.add_all(op))


@lowers("WHILE")
def _while(node: Node) -> list[Value | Handle]:
    """The condition is inlined twice: before the loop, and at the end of its body."""
    crossing, body_index = _Crossing(node, first=0), node.option("body_subgraph_index")

    def checked(builder: Builder, carried: list[Value]) -> list[Value]:
        """Whether to go on, then what is carried: the condition may assign to variables too."""
        flags, contents = crossing.call(builder, node.option("cond_subgraph_index"), carried)
        if len(flags) != 1 or not isinstance(flag := flags[0], Value):
            damaged("a loop's condition must give one tensor")
        return [_scalar(builder, flag), *carried[: len(carried) - len(contents)], *contents]

    goes_on, *initial = checked(node.builder, crossing.operands)
    types = [TensorType(value.dtype, value.shape, value.quantization) for value in initial]
    while True:
        builder = _new_subgraph(node, body_index)
        body = builder.graph
        for dtype in (INT64, BOOL):
            body.typed_input(None, TensorType(dtype, ()))
        results, contents = crossing.call(
            builder, body_index, [body.typed_input(None, type) for type in types]
        )
        _check_alike(crossing.arguments, results)
        outputs = checked(builder, _relabeled_like(builder, _tensors(results) + contents, initial))
        # Where a shape is unknown, an unknown operator made it. Then nothing runs, and the type may stay.
        wider = [
            type if value.shape is None else widened(type, value.type, f"carried{body_index}_{n}")
            for n, (type, value) in enumerate(zip(types, outputs[1:], strict=True))
        ]
        if wider == types:
            break
        types = wider
    for output in outputs:
        body.output(output)
    op = ops.Loop(node.builder.scalar(END), goes_on, *initial, body=body, carried_count=len(initial))
    return crossing.finish(crossing.arguments, node.builder.add_all(op))


def _inline(node: Node, index: int, arguments: Sequence[Entry]) -> list[Value | Handle]:
    return node.scope.callee(index, node.builder, node.scope.variables).run(arguments)


@lowers("STABLEHLO_COMPOSITE")
def _composite(node: Node) -> list[Value | Handle]:
    """The decomposition is the definition; the rest helps runtimes to pick a faster kernel."""
    node.options.ignore("name", "composite_attributes", "composite_attributes_format", "version")
    arguments = [node.entry(position) or node[position] for position in range(len(node.inputs))]
    return _inline(node, node.option("decomposition_subgraph_index"), arguments)


# Each run starts from the values that CALL_ONCE gives, so a variable is the last tensor assigned to it.


@lowers("CALL_ONCE")
def _call_once(node: Node) -> list[Value | Handle]:
    return _inline(node, node.option("init_subgraph_index"), [])


@lowers("VAR_HANDLE")
def _var_handle(node: Node) -> Handle:
    return Handle(node.option("container") or b"", node.option("shared_name") or b"")


@lowers("ASSIGN_VARIABLE")
def _assign_variable(node: Node) -> list[Value]:
    node.scope.variables[_handle(node)] = node.entry(1) or node[1]
    return []


@lowers("READ_VARIABLE")
def _read_variable(node: Node) -> Entry:
    handle, variables = _handle(node), node.scope.variables
    if handle not in variables:
        raise UnsupportedError(f"the contents of the variable '{text(handle.name)}' are not known here")
    contents, declared = variables[handle], node.scope.declared_dims(node.outputs[0])
    shape = contents.array.shape if isinstance(contents, Stored) else getattr(contents, "shape", None)
    # LiteRT copies the bytes into the declared shape, and resizes only a result that has none.
    if (sizes := all_static(shape or ())) and declared and None not in declared and sizes != declared:
        if math.prod(sizes) != math.prod(filter(None, declared)):
            raise UnsupportedError(f"it reads a variable of the shape {tuple(sizes)} as {tuple(declared)}")
        x = add_constant(node.builder, contents) if isinstance(contents, Stored) else contents
        return node.builder.reshape(_tensors([x])[0], list(filter(None, declared)))
    return contents


def _handle(node: Node) -> Handle:
    handle = node.entry(0)
    if not isinstance(handle, Handle):
        node.scope.variables.clear()  # It could be any of them.
        raise UnsupportedError("which variable it means is not known")
    return handle
