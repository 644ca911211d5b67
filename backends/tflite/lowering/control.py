"""Subgraphs and resource variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mir import ops
from mir.core.dim import symbol
from mir.core.graph import Graph
from mir.core.types import TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.builder import END, Builder

from ..model import damaged, text
from ..node import Entry, Handle, Node, lowers


def _call(node: Node, builder: Builder, index: int, arguments: Sequence[Entry]) -> list[Value]:
    return node.scope.callee(index, builder).run(arguments)


def _new_subgraph(node: Node, index: int) -> Builder:
    name = text(node.scope.program.model.subgraph(index).name)
    return Builder(node.builder.graph.subgraph(name), origin=node.builder.origin)


def _scalar(builder: Builder, flag: Value) -> Value:
    return flag if flag.shape == () else builder.reshape(flag, [])


@lowers("IF")
def _if(node: Node) -> tuple[Value, ...]:
    arguments = node.all(1)

    def branch(index: int) -> Graph:
        builder = _new_subgraph(node, index)
        inputs = [builder.graph.typed_input(None, value.type) for value in arguments]
        for output in _call(node, builder, index, inputs):
            builder.graph.output(output)
        return builder.graph

    taken, other = branch(node.option("then_subgraph_index")), branch(node.option("else_subgraph_index"))
    return node.builder.add_all(
        ops.If(_scalar(node.builder, node[0]), *arguments, then_branch=taken, else_branch=other)
    )


@lowers("WHILE")
def _while(node: Node) -> tuple[Value, ...]:
    """The condition is inlined twice: before the loop, and at the end of its body."""
    initial, body_index = node.all(), node.option("body_subgraph_index")

    def goes_on(builder: Builder, carried: Sequence[Value]) -> Value:
        flags = _call(node, builder, node.option("cond_subgraph_index"), carried)
        if len(flags) != 1:
            damaged(f"a loop's condition has {len(flags)} results")
        return _scalar(builder, flags[0])

    types = [TensorType(value.dtype, value.shape, value.quantization) for value in initial]
    while True:  # A lowering may rely on a static dim, so those that the body changes must be symbols.
        builder = _new_subgraph(node, body_index)
        body = builder.graph
        for dtype in (np.int64, np.bool_):
            body.typed_input(None, TensorType(np.dtype(dtype), ()))
        carried = _call(node, builder, body_index, [body.typed_input(None, type) for type in types])
        if len(carried) != len(types):
            damaged(f"a loop takes {len(types)} values, but its body gives {len(carried)}")
        widened = [
            _widened(type, value, f"carried{body_index}_{n}")
            for n, (type, value) in enumerate(zip(types, carried))
        ]
        if widened == types:
            break
        types = widened
    for output in (goes_on(builder, carried), *carried):
        body.output(output)
    operands = node.builder.scalar(END), goes_on(node.builder, initial), *initial
    return node.builder.add_all(ops.Loop(*operands, body=body, carried_count=len(initial)))


def _widened(taken: TensorType, returned: Value, stem: str) -> TensorType:
    if taken.shape is None or returned.shape is None:
        return taken  # Shape inference widens these; after an unknown operator nothing runs anyway.
    if len(taken.shape) != len(returned.shape):
        return replace(taken, shape=None)
    shape = [
        old if old == new else symbol(f"{stem}_{axis}", minimum=0)
        for axis, (old, new) in enumerate(zip(taken.shape, returned.shape, strict=True))
    ]
    return replace(taken, shape=tuple(shape))


@lowers("STABLEHLO_COMPOSITE")
def _composite(node: Node) -> list[Value]:
    """The decomposition is the definition; the rest helps runtimes to pick a faster kernel."""
    node.options.ignore("name", "composite_attributes", "composite_attributes_format", "version")
    arguments = [node.entry(position) or node[position] for position in range(len(node.inputs))]
    return _call(node, node.builder, node.option("decomposition_subgraph_index"), arguments)


# Each run starts from the values that CALL_ONCE gives, so a variable is the last tensor assigned to it.


@lowers("CALL_ONCE")
def _call_once(node: Node) -> list[Value]:
    return _call(node, node.builder, node.option("init_subgraph_index"), [])


@lowers("VAR_HANDLE")
def _var_handle(node: Node) -> Handle:
    return Handle(node.option("container") or b"", node.option("shared_name") or b"")


@lowers("ASSIGN_VARIABLE")
def _assign_variable(node: Node) -> list[Value]:
    node.scope.program.variables[_handle(node)] = node.entry(1) or node[1]
    return []


@lowers("READ_VARIABLE")
def _read_variable(node: Node) -> Entry:
    handle, variables = _handle(node), node.scope.program.variables
    if handle not in variables:
        raise UnsupportedError(f"the contents of the variable '{text(handle.name)}' are not known here")
    return variables[handle]


def _handle(node: Node) -> Handle:
    handle = node.entry(0)
    if not isinstance(handle, Handle) or node.builder.graph.is_subgraph:
        raise UnsupportedError("variables inside branches and loops are not supported")
    return handle
