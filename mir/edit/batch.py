"""Giving a model another batch size, also where its constants have the old one baked in."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, Shape, as_shape, is_float
from mir.core.value import Value
from mir.edit.batching import Batcher, Place
from mir.graph.graph import Graph, expect_graph
from mir.passes import optimize_for_backend
from mir.runtime.run import run
from mir.runtime.samples import random_inputs
from mir.shapes.pinning import bakes_batch
from mir.symbolic.dim import Dim, Size, substitute, symbols_in
from mir.text.resizing import resized

_TOLERANCE = 1e-2
"""Of an output's mean magnitude. Kernels round otherwise in a larger batch, and quantized layers amplify
that; samples that are mixed up differ by their whole magnitude."""


def set_batch(graph: Graph, size: int | str) -> Graph:
    """The model for batches of `size`, a number or a name, along the first axis of its inputs.

    It is rebuilt op by op, and refused if any op would mix samples. The result is then run beside the
    original, sample by sample.
    """
    expect_graph(graph)
    (batch,) = as_shape([size])
    if batch == 0:
        raise MirError("a batch needs at least one sample.")
    inputs = [x for x in graph.inputs if x.shape and not x.type.containers]
    if not inputs:
        raise MirError("no input of the model has a first axis to hold a batch. Give one a shape.")
    old = next((x for x in inputs if x.rank > 1), inputs[0]).dims[0]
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
    inputs = [x for x in graph.inputs if x.shape and not x.type.containers and x.rank > 1]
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
    try:
        _batched(single, names, 1, 2)
    except (
        MirError
    ):  # Where a reshape puts a batch of 1 is ambiguous, so this may have followed a wrong axis.
        pair = resized(graph.copy(), _shapes(graph, names, 2))
        _batched(optimize_for_backend(pair, ["shapes", "constants", "dead_code"]), names, 2, 4)
    return single


def _acts_on_size(op: Operation, symbols: set[str]) -> bool:
    """Whether an op cuts the batch or computes with its size, which would not show in a batch of 1."""

    def depends(size: object) -> bool:
        return isinstance(size, Dim) and not symbols.isdisjoint(size.symbols)

    if isinstance(op, ops.Slice) and op.x.shape is not None:
        steps = dict(zip(op.axes, op.steps.type.contents or (), strict=False))
        return any(
            depends(old := op.x.dims[axis]) and (op.output.dims[axis] != old or steps.get(axis) != 1)
            for axis in op.axes
        )
    makes_data = isinstance(op, ops.Range) or (isinstance(op, ops.Cast) and is_float(op.dtype))
    return makes_data and any(depends(size) for x in op.inputs for size in x.type.contents or ())


def _is_free_batch(x: Value) -> bool:
    """Some exporters give each input's batch a name of its own."""
    return x.rank > 1 and isinstance(x.dims[0], Dim)


def _shapes(graph: Graph, names: list[str], batch: Size) -> list[Shape | None]:
    bindings = {name: batch for each in names for name in getattr(graph.value(each).dims[0], "symbols", ())}
    return [x.shape and tuple(substitute(size, bindings) for size in x.shape) for x in graph.inputs]


def _rebuilt(graph: Graph, names: list[str], old: int, batch: Size) -> Graph:
    if isinstance(batch, Dim) and batch.name in {*graph.input_symbols(), *graph.symbol_sources}:
        raise MirError(f"the model has a size named {batch} already. Give the batch another name.")
    _check_by_running(graph, *_batched(graph, names, old, 2 * old), names, old)
    return _batched(graph, names, old, batch)[0]


def _batched(graph: Graph, names: list[str], old: int, batch: Size) -> tuple[Graph, list[Place | None]]:
    """Also gives where the batch lies in each output."""
    target = Graph(graph.name)
    target.metadata = graph.metadata.copy()
    for constraint in graph.constraints:  # Some outlive their ops.
        if constraint.condition.symbols <= graph.input_symbols().keys():
            target.constraint_set.add(constraint.condition, constraint.op)
    twins = {
        x: target.typed_input(
            x.name, replace(x.type, shape=(batch, *x.dims[1:])) if x.name in names else x.type
        )
        for x in graph.inputs
    }
    batcher = Batcher(target, twins, [graph.value(name) for name in names], old)
    batcher.rebuild(graph)
    return target, [batcher.places.get(output) for output in graph.outputs]


def _check_by_running(
    graph: Graph, doubled: Graph, places: list[Place | None], names: list[str], old: int
) -> None:
    if not all(op.is_pure for op in graph.walk()):
        return  # It draws random numbers.
    first = random_inputs(graph, seed=0)
    second = first | {name: array for name, array in random_inputs(graph, seed=1).items() if name in names}
    together = run(doubled, first | {name: np.concatenate([first[name], second[name]]) for name in names})
    for index, feeds in enumerate((first, second)):
        for (name, expected), place in zip(run(graph, feeds).items(), places, strict=False):
            actual = together[name] if place is None else _part(together[name], place, index, expected.shape)
            expected, actual = (np.nan_to_num(each.astype(np.float64)) for each in (expected, actual))
            if np.abs(actual - expected).sum() > _TOLERANCE * np.abs(expected).sum():
                raise MirError(
                    f"in a larger batch, '{name}' differs from what the model gives sample by sample. "
                    "Export the model again with the batch that you need."
                )


def _part(array: Array, place: Place, index: int, shape: tuple[int, ...]) -> Array:
    """One of the two halves of a doubled batch."""
    return array.reshape(*array.shape[: place.axis], place.outer, 2, -1)[..., index, :].reshape(shape)
