"""Giving a model another batch size, also where its constants have the old one baked in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, Shape, as_shape, is_float
from mir.core.value import Value
from mir.edit.batch_control import GraphBatcher
from mir.edit.batcher import Place
from mir.graph.builder import Builder
from mir.graph.graph import Graph, expect_graph
from mir.passes import optimize_for_backend
from mir.passes.dead_code import remove_dead_code
from mir.runtime.run import compile
from mir.runtime.samples import random_inputs
from mir.shapes.pinning import bakes_batch
from mir.symbolic.dim import Dim, Size, substitute, symbols_in
from mir.text.resizing import resized

_TOLERANCE = 1e-2
"""Of an output's mean magnitude. Kernels round otherwise in a larger batch, and quantized layers amplify
that; samples that are mixed up differ by their whole magnitude."""


def set_batch(graph: Graph, size: Size | str) -> Graph:
    """The model for batches of `size`, a number or a name, along the first axis of its inputs.

    It is rebuilt op by op, and refused if any op would mix samples. The result is then run beside the
    original, sample by sample.
    """
    expect_graph(graph)
    (batch,) = as_shape([size])
    if batch == 0:
        raise MirError("a batch needs at least one sample.")
    inputs = _batch_candidates(graph)
    if not inputs:
        raise MirError("no input of the model has a first axis to hold a batch. Give one a shape.")
    main = next((x for x in inputs if x.rank > 1), inputs[0])
    if (old := main.dims[0]) == 0:
        raise MirError(f"input '{main.name}' is {main.type}, which has no samples. Give it another shape.")
    names = [x.name for x in inputs if x.dims[0] == old or (isinstance(old, Dim) and _is_free_batch(x))]
    if isinstance(old, int):
        return _rebuilt(graph, names, old, batch)
    pinned = graph.constraint_set.simplify(old)
    if not isinstance(pinned, int) and not any(bakes_batch(op, old.symbols) for op in graph.operations):
        return resized(graph.copy(), _shapes(graph, names, batch))  # It takes any batch as it is.
    fixed = pinned if isinstance(pinned, int) else 1
    return _rebuilt(resized(graph.copy(), _shapes(graph, names, fixed)), names, fixed, batch)


def for_one_sample(graph: Graph) -> Graph:
    """The model with a free batch fixed at 1, for an engine that runs samples one by one.

    A model whose first axis is fixed comes back as it is. Raises a MirError if samples affect each other.
    """
    inputs = [x for x in _batch_candidates(graph) if x.rank > 1]
    if not inputs or not isinstance(batch := inputs[0].dims[0], Dim):
        return graph
    names = [x.name for x in inputs if _is_free_batch(x)]
    single = resized(graph.copy(), _shapes(graph, names, 1))
    if graph.constraint_set.simplify(batch) == 1 or any(
        bakes_batch(op, batch.symbols) for op in graph.operations
    ):
        return single
    symbols = {name for each in names for name in symbols_in(graph.value(each).dims[0])}
    for op in graph.operations:
        if _acts_on_size(op, symbols):
            raise MirError(
                f"the batch cannot pass through {op.label}: its result depends on the batch's size."
            )
    # In a batch of 1, a reshape would hide which of several axes of size 1 is the batch.
    pair = resized(graph.copy(), _shapes(graph, names, 2))
    pair = optimize_for_backend(pair, ["shapes", "constants", "dead_code"])
    _batched(pair, dict.fromkeys(names, 0), 2, 4)
    return single


def _acts_on_size(op: Operation, symbols: set[str]) -> bool:
    """Whether an op cuts the batch, or may compute or branch with its size. No one batch would show that."""

    def depends(size: object) -> bool:
        return isinstance(size, Dim) and not symbols.isdisjoint(size.symbols)

    if isinstance(op, ops.Slice) and op.x.shape is not None:
        steps = dict(zip(op.axes, op.steps.type.contents or (), strict=False))
        return any(
            depends(old := op.x.dims[axis]) and (op.output.dims[axis] != old or steps.get(axis) != 1)
            for axis in op.axes
        )
    if op.subgraphs:
        return any(depends(size) for x in op.inputs for size in (*(x.shape or ()), *(x.type.contents or ())))
    makes_data = isinstance(op, ops.Range) or (isinstance(op, ops.Cast) and is_float(op.dtype))
    return makes_data and any(depends(size) for x in op.inputs for size in x.type.contents or ())


def _batch_candidates(graph: Graph) -> list[Value]:
    return [x for x in graph.inputs if x.shape and not x.type.containers and not _starts_with_a_length(x)]


def _is_free_batch(x: Value) -> bool:
    """Some exporters give each input's batch a name of its own."""
    return x.rank > 1 and isinstance(x.dims[0], Dim)


def _starts_with_a_length(x: Value) -> bool:
    """Whether its first dim also comes after a free one in some input, like a mask (T, T) for (N, T, D)."""
    shapes = [each.shape for each in x.graph.inputs if each.shape and isinstance(each.shape[0], Dim)]
    return isinstance(x.dims[0], Dim) and any(x.dims[0] in shape[1:] for shape in shapes)


def _shapes(graph: Graph, names: list[str], batch: Size) -> list[Shape | None]:
    """The shape of every input, where those named have a free batch that becomes `batch`."""
    bindings = {}
    for name in names:
        if not isinstance(old := graph.value(name).dims[0], Dim) or old.name is None:
            raise MirError(f"the batch of '{name}' is {old}, which is no single name. Set it with --shape.")
        bindings[old.name] = batch
    return [x.shape and tuple(substitute(size, bindings) for size in x.shape) for x in graph.inputs]


def _rebuilt(graph: Graph, names: list[str], old: int, batch: Size) -> Graph:
    if taken := symbols_in(batch).keys() & {*graph.input_symbols(), *graph.symbol_sources}:
        raise MirError(f"the model has a size named {min(taken)} already. Give the batch another name.")
    axes = _input_axes(graph, names, old)
    doubled = _batched(graph, axes, old, 2 * old)
    if doubled.unproven:
        raise doubled.unproven[0]
    _check_by_running(graph, doubled, axes)
    return _batched(graph, axes, old, batch).b.graph


def _input_axes(graph: Graph, names: list[str], old: int) -> dict[str, int]:
    """The batch's axis in each input that has one: the first in those named.

    But an input of an output's type may be fed from that output, so it has the batch where the output does.
    The state of an LSTM, (layers, batch, units), is such an input.
    """
    axes, main = dict.fromkeys(names, 0), max((graph.value(name) for name in names), key=lambda x: x.rank > 1)
    fed_back = {
        x.name: y
        for x in graph.inputs
        for y in graph.outputs
        if x.shape
        and x.shape != main.shape
        and (x.dtype, x.shape) == (y.dtype, y.shape)
        and old in x.shape[1:]
    }
    if fed_back:
        places = _batched(graph, {name: 0 for name in names if name not in fed_back}, old, 2 * old).places
        axes |= {
            name: places[y].axis
            for name, y in fed_back.items()
            if y in places and y.dims[places[y].axis] == old
        }
    return axes


def _batched(graph: Graph, axes: Mapping[str, int], old: int, batch: Size) -> GraphBatcher:
    """The batcher that has rebuilt the graph, in as many passes as it takes to find its states' batches."""
    state_places: dict[str, Place] = {}
    while True:
        batcher = _with_inputs(graph, axes, old, batch)
        batcher.state_places |= state_places
        batcher.rebuild(graph)
        if batcher.state_places == state_places:
            break
        state_places = batcher.state_places
    for output in graph.outputs:
        batcher.b.graph.output(batcher.twins[output], output.name)
    remove_dead_code(batcher.b.graph)
    return batcher


def _with_inputs(graph: Graph, axes: Mapping[str, int], old: int, batch: Size) -> GraphBatcher:
    """A batcher for a new graph, which so far has only the twins of the inputs."""
    target = Graph(graph.name)
    target.metadata = graph.metadata.copy()
    for constraint in graph.constraints:  # Some outlive their ops.
        if constraint.condition.symbols <= graph.input_symbols().keys():
            target.constraint_set.add(constraint.condition, constraint.op)
    for x in graph.inputs:
        shape = x.shape and tuple(batch if at == axes.get(x.name) else dim for at, dim in enumerate(x.shape))
        target.typed_input(x.name, replace(x.type, shape=shape))
    name, axis = next(iter(axes.items()))
    batcher = GraphBatcher(target, old, Builder(target).size(target.value(name), axis))
    for x, twin in zip(graph.inputs, target.inputs, strict=True):
        batcher.bind(x, twin, Place(axes[x.name]) if x.name in axes else None)
    return batcher


def _check_by_running(graph: Graph, doubled: GraphBatcher, axes: Mapping[str, int]) -> None:
    """Runs a doubled batch beside the original on each half; with state, for two steps."""
    if not all(op.is_pure or isinstance(op, ops.StateAccess) for op in graph.walk()):
        return  # It draws random numbers.
    first = random_inputs(graph, seed=0)
    second = first | {name: array for name, array in random_inputs(graph, seed=1).items() if name in axes}
    both = first | {name: np.concatenate([first[name], second[name]], axis) for name, axis in axes.items()}
    together = _last_step(doubled.b.graph, both)
    for half, feeds in enumerate((first, second)):
        for name, expected in _last_step(graph, feeds).items():
            if not isinstance(expected, np.ndarray):  # A sequence, which no batch can enter.
                continue
            place = doubled.places.get(graph.value(name))
            actual = together[name] if place is None else _half(together[name], place, half, expected.shape)
            expected, actual = (
                np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (expected, actual)
            )
            if np.abs(actual - expected).sum() > _TOLERANCE * np.abs(expected).sum():
                raise MirError(
                    f"in a larger batch, '{name}' differs from what the model gives sample by sample. "
                    "Export the model again with the batch that you need."
                )


def _last_step(graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    stream = compile(graph, "interpreter").stream(state={})
    if graph.states:
        stream(feeds)
    return stream(feeds)


def _half(array: Array, place: Place, index: int, shape: tuple[int, ...]) -> Array:
    """One of the two halves of a doubled batch."""
    return array.reshape(*array.shape[: place.axis], place.outer, 2, -1)[..., index, :].reshape(shape)
