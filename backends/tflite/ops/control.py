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
from ..tensors import Stored
from .node import RULES, Entry, Handle, Node, add_constant, relabeled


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
        self._variables = list(node.importer.variables)
        self.operands = _tensors(self.arguments) + self._contents(node.builder, node.importer.variables)

    def call(
        self, b: Builder, index: int, operands: Sequence[Value]
    ) -> tuple[list[Value | Handle], list[Value]]:
        """The subgraph's results, and what it leaves in the variables."""
        arguments, contents = _among_handles(self.arguments, operands)
        variables: dict[Handle, Entry] = dict(zip(self._variables, contents, strict=True))
        results = self._node.importer.callee(index, b, variables).run(arguments)
        return results, _relabeled_like(b, self._contents(b, variables), contents)

    def finish(self, pattern: Sequence[Value | Handle], values: Sequence[Value]) -> list[Value | Handle]:
        """The operator's results from those of the If or Loop, whose last ones go into the variables."""
        results, contents = _among_handles(pattern, values)
        self._node.importer.variables.update(zip(self._variables, contents, strict=True))
        return results

    def _contents(self, b: Builder, variables: Mapping[Handle, Entry]) -> list[Value]:
        entries = [variables.get(handle) for handle in self._variables]
        if not all(isinstance(entry, Value | Stored) for entry in entries):
            raise UnsupportedError("the contents of a variable are not known after it")
        return _tensors([add_constant(b, each) if isinstance(each, Stored) else each for each in entries])


def _tensors(entries: Sequence[Entry | None]) -> list[Value]:
    return [entry for entry in entries if isinstance(entry, Value)]


def _relabeled_like(b: Builder, values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
    """Bytes are copied between subgraphs as they are, whatever scales the two sides declare."""
    return [
        relabeled(b, x, model.quantization) if x.dtype == model.dtype else x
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
    name = text(node.importer.context.model.subgraph(index).name)
    return Builder(node.builder.graph.subgraph(name), origin=node.builder.origin)


def _scalar(b: Builder, flag: Value) -> Value:
    return flag if flag.shape == () else b.reshape(flag, [])


@RULES.lowers("IF")
def _if(b: Builder, node: Node) -> list[Value | Handle]:
    crossing = _Crossing(node, first=1)

    def branch(index: int) -> tuple[Graph, list[Value | Handle]]:
        inner = _new_subgraph(node, index)
        inputs = [inner.graph.typed_input(None, value.type) for value in crossing.operands]
        results, contents = crossing.call(inner, index, inputs)
        declared = [
            node.importer.conformed(inner, result, tensor) for result, tensor in zip(results, node.results)
        ]
        for output in _tensors(declared) + contents:
            inner.graph.output(output)
        return inner.graph, results

    taken, results = branch(node.option("then_subgraph_index"))
    other, other_results = branch(node.option("else_subgraph_index"))
    _check_alike(results, other_results)
    op = ops.If(_scalar(b, node[0]), *crossing.operands, then_branch=taken, else_branch=other)
    return crossing.finish(results, b.add_all(op))


@RULES.lowers("WHILE")
def _while(b: Builder, node: Node) -> list[Value | Handle]:
    """The condition is inlined twice: before the loop, and at the end of its body."""
    crossing, body_index = _Crossing(node, first=0), node.option("body_subgraph_index")

    def checked(b: Builder, carried: list[Value]) -> list[Value]:
        """Whether to go on, then what is carried: the condition may assign to variables too."""
        flags, contents = crossing.call(b, node.option("cond_subgraph_index"), carried)
        if len(flags) != 1 or not isinstance(flag := flags[0], Value):
            damaged("a loop's condition must give one tensor")
        return [_scalar(b, flag), *carried[: len(carried) - len(contents)], *contents]

    goes_on, *initial = checked(b, crossing.operands)
    types = [TensorType(value.dtype, value.shape, value.quantization) for value in initial]
    while True:
        inner = _new_subgraph(node, body_index)
        body = inner.graph
        for dtype in (INT64, BOOL):
            body.typed_input(None, TensorType(dtype, ()))
        results, contents = crossing.call(inner, body_index, [body.typed_input(None, type) for type in types])
        _check_alike(crossing.arguments, results)
        outputs = checked(inner, _relabeled_like(inner, _tensors(results) + contents, initial))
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
    op = ops.Loop(b.scalar(END), goes_on, *initial, body=body, carried_count=len(initial))
    return crossing.finish(crossing.arguments, b.add_all(op))


@RULES.lowers("STABLEHLO_COMPOSITE")
def _composite(b: Builder, node: Node) -> list[Value | Handle]:
    """The decomposition is the definition; the rest helps runtimes to pick a faster kernel."""
    node.attributes.ignore("name", "composite_attributes", "composite_attributes_format", "version")
    arguments = [node.entry(position) or node[position] for position in range(len(node.inputs))]
    callee = node.importer.callee(node.option("decomposition_subgraph_index"), b, node.importer.variables)
    return callee.run(arguments)


# While a subgraph is read, a variable is the last tensor assigned to it.


@RULES.lowers("CALL_ONCE")
def _call_once(b: Builder, node: Node) -> list[Value]:
    """What it assigns is the initial value of a state, unless nothing else assigns to that variable."""
    importer, initial = node.importer, dict[Handle, Entry]()
    importer.callee(node.option("init_subgraph_index"), b, initial).run([])
    if not importer.is_main or initial.keys() & importer.variables.keys():
        raise UnsupportedError("it must be in the main subgraph, before other assignments to its variables")
    for handle, contents in initial.items():
        if importer.context.may_assign(handle) and isinstance(contents, Value | Stored):
            name = "/".join(text(part) for part in (handle.container, handle.name) if part)
            first = add_constant(b, contents) if isinstance(contents, Stored) else contents
            contents = importer.states.read(handle, name or "variable", first)
        importer.variables[handle] = contents
    return []


@RULES.lowers("VAR_HANDLE")
def _var_handle(b: Builder, node: Node) -> Handle:
    node.attributes.ignore("container", "shared_name")
    return Handle.of(node.attributes.values)


@RULES.lowers("ASSIGN_VARIABLE")
def _assign_variable(b: Builder, node: Node) -> list[Value]:
    node.importer.variables[_handle(node)] = node.entry(1) or node[1]
    return []


@RULES.lowers("READ_VARIABLE")
def _read_variable(b: Builder, node: Node) -> Entry:
    handle, variables = _handle(node), node.importer.variables
    if handle not in variables:
        raise UnsupportedError(f"the contents of the variable '{text(handle.name)}' are not known here")
    contents, declared = variables[handle], node.importer.declared_dims(node.results[0])
    shape = contents.array.shape if isinstance(contents, Stored) else getattr(contents, "shape", None)
    # LiteRT copies the bytes into the declared shape, and resizes only a result that has none.
    if (sizes := all_static(shape or ())) and declared and None not in declared and sizes != declared:
        if math.prod(sizes) != math.prod(filter(None, declared)):
            raise UnsupportedError(f"it reads a variable of the shape {tuple(sizes)} as {tuple(declared)}")
        x = add_constant(b, contents) if isinstance(contents, Stored) else contents
        return b.reshape(_tensors([x])[0], list(filter(None, declared)))
    return contents


def _handle(node: Node) -> Handle:
    handle = node.entry(0)
    if not isinstance(handle, Handle):
        node.importer.variables.clear()  # It could be any of them.
        raise UnsupportedError("which variable it means is not known")
    return handle
