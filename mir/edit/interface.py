"""Renaming, choosing and fixing a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.copying import with_interface
from mir.graph.graph import Graph, expect_graph
from mir.passes.dead_code import remove_dead_code
from mir.runtime.feeds import bind_inputs
from mir.symbolic.dim import substitute
from mir.text.resizing import resized


def rename(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Give tensors other names, by old name. Two may swap theirs."""
    expect_graph(graph)
    graph = graph.copy()
    values = {graph.value(old): new for old, new in names.items()}
    for value in values:
        value.is_named = False  # so that its name gives way
    for value, name in values.items():
        if not name:
            raise MirError(f"'{value.name}' cannot have an empty name.")
        graph.rename(value, name)
    return graph


def select_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    """Make these tensors the outputs, in this order. They may be inner ones. The inputs stay."""
    expect_graph(graph)
    if not _distinct(names, "outputs"):
        raise MirError("a model needs at least one output.")
    outputs = [graph.value(name) for name in names]
    selected = with_interface(graph, graph.inputs, outputs)
    remove_dead_code(selected)
    return selected


def select_inputs(graph: Graph, names: Sequence[str]) -> Graph:
    """Keep these inputs, in this order. No output may depend on one that is left out."""
    expect_graph(graph)
    graph = graph.copy()
    remove_dead_code(graph)
    kept = [input_named(graph, name) for name in _distinct(names, "inputs")]
    for value in graph.inputs:
        if value not in kept and value.use_count:
            reader = value.uses[0].operation.label if value.uses else "an output"
            raise MirError(
                f"input '{value.name}' cannot be dropped: {reader} reads it. Fix it to a constant."
            )
    return with_interface(graph, kept, graph.outputs)


def fix_inputs(graph: Graph, values: Mapping[str, Any]) -> Graph:
    """Replace inputs by constants. A single number fills the input's shape, whatever its sizes are."""
    expect_graph(graph)
    inputs = {name: input_named(graph, name) for name in values}
    fills = {name for name, given in values.items() if _is_scalar(given) and inputs[name].shape}
    arrays, sizes = bind_inputs(graph, {n: v for n, v in values.items() if n not in fills}, needed=())
    graph = graph.copy()
    if sizes:
        shapes = [x.shape and tuple(substitute(size, sizes) for size in x.shape) for x in graph.inputs]
        graph = resized(graph, shapes)
    kept = [value for value in graph.inputs if value.name not in values]
    builder = Builder(graph, before=next(iter(graph.operations), None))
    for name in values:
        value = graph.value(name)
        if name in fills:
            fixed = _filled(builder, value, values[name], kept)
        else:
            fixed = builder.constant(arrays[name], quantization=value.quantization)
        graph.replace_all_uses(value, fixed)
        value.is_named = False  # The input may be an output too, which must keep its name.
        graph.rename(fixed, name)
    return with_interface(graph, kept, graph.outputs)


def input_named(graph: Graph, name: str) -> Value:
    inputs = {value.name: value for value in graph.inputs}
    if name not in inputs:
        raise MirError(f"the model has no input '{name}'. Its inputs are: {', '.join(inputs)}.")
    return inputs[name]


def _is_scalar(given: object) -> bool:
    return isinstance(given, int | float) or getattr(given, "shape", None) == ()


def _filled(builder: Builder, value: Value, number: object, others: Sequence[Value]) -> Value:
    """Each free size is read from another input that has it."""
    scalar = Graph()
    scalar.typed_input(value.name, replace(value.type, shape=()))
    fill = bind_inputs(scalar, {value.name: number})[0][value.name]
    places = {size: (x, axis) for x in others[::-1] for axis, size in enumerate(x.shape or ())}
    sizes = []
    for size in value.dims:
        if not isinstance(size, int) and size not in places:
            raise MirError(
                f"input '{value.name}' is {value.type}, and no other input has the size {size}. "
                "Fix it to an array, or first give it a shape."
            )
        sizes.append(size if isinstance(size, int) else builder.size(*places[size]))
    constant = builder.constant(fill, quantization=value.quantization)
    return builder.add(ops.Broadcast(constant, builder.ints(sizes)))


def _distinct(names: Sequence[str], what: str) -> Sequence[str]:
    if isinstance(names, str) or len(set(names)) < len(names):
        raise MirError(f"the {what} are a list of names, each given once.")
    return names
