"""Caches: inputs that an op only lengthens, into an output. In a stream the two share their memory.

Along its growing axis a cache is stored with room for `max(length, CAPACITY)` entries. CAPACITY is 0 in a
plain call, where the tensors are dense and the old entries are copied. So one build serves calls and streams.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.passes.empty_inputs import with_input_sizes
from mir.runtime.cache_names import cache_pairs
from mir.symbolic.dim import Dim, Size, maximum, minimum, symbol

from ..ir.formula import load
from ..ir.plan import CAPACITY
from ..ir.steps import Field, Kernel
from ..ir.views import C_TYPES, DType, Shape, TensorView, symbols_of
from .builder import Builder

_IN_PLACE = minimum(CAPACITY, 1)
"""1 in a stream, and 0 in a plain call."""


class Growth(NamedTuple):
    """`op` appends to the input `past` along `axis`, and `output` is its result."""

    past: Value
    op: ops.Concat | ops.UpdateCache
    output: Value
    axis: int


def find_growths(graph: Graph) -> list[Growth]:
    found: dict[Value, Growth] = {}
    for output in graph.outputs:
        op = output.producer
        while isinstance(op, ops.Identity):
            op = op.x.producer
        if not isinstance(op, ops.Concat | ops.UpdateCache) or len(op.inputs) < 2:
            continue
        past, axis = op.inputs[0], op.axis if isinstance(op, ops.Concat) else 2
        parts = op.values if isinstance(op, ops.Concat) else (op.cache, op.entries)
        is_plain = past.dtype in C_TYPES and all(part.quantization == output.quantization for part in parts)
        if past.producer is not None or not is_plain or past.shape is None or output.shape is None:
            continue
        if isinstance(length := past.dims[axis], Dim) and length.name:
            found.setdefault(past, Growth(past, op, output, axis))
    return list(found.values())


def allowing_empty_caches(graph: Graph) -> Graph:
    """The graph inferred again, with cache lengths from 0 and one name for sizes that must be equal."""
    lengths = [size for name in cache_pairs(graph) for size in (graph.value(name).shape or ())[1:]]
    lengths += [size for value in graph.inputs for size in _lengths_that_grow(graph, value)]
    names = {size.name for size in lengths if isinstance(size, Dim) and size.name}
    if not names:
        return graph
    equal = {name: graph.constraint_set.simplify(size) for name, size in graph.input_symbols().items()}
    # A length stays a symbol of its own: others, such as a mask's, are written in terms of it.
    for name in names:
        if isinstance(size := equal[name], Dim) and size.name not in names:
            equal[name] = symbol(name)
    from_zero = {name: symbol(name, minimum=0) for name in names}
    try:
        return with_input_sizes(
            graph,
            {
                name: size if isinstance(size, int) else size.substitute(from_zero)
                for name, size in equal.items()
            },
        )
    except MirError:
        return graph


def _lengths_that_grow(graph: Graph, value: Value) -> Iterator[Size]:
    """The input's size along each axis that an op appends to, if an output's size there follows from it."""
    simplify = graph.constraint_set.simplify
    for op, slot in value.uses:
        if isinstance(op, ops.Identity):
            yield from _lengths_that_grow(graph, op.output)
        elif value.shape and (isinstance(op, ops.Concat) or (isinstance(op, ops.UpdateCache) and slot == 0)):
            axis = op.axis if isinstance(op, ops.Concat) else 2
            length = simplify(value.dims[axis])
            grown = (
                simplify(y.dims[axis]) for y in graph.outputs if y.shape is not None and y.rank == value.rank
            )
            if isinstance(length, Dim) and any(
                size != length and length.symbols <= symbols_of([size]) for size in grown
            ):
                yield value.dims[axis]


def with_capacity(dtype: DType, shape: Shape, axis: int) -> TensorView:
    """A view of a new buffer that a stream can go on filling along `axis`."""
    stored = (*shape[:axis], maximum(shape[axis], CAPACITY), *shape[axis + 1 :])
    return TensorView.new(dtype, stored).sliced(axis, 0, shape[axis])


class CacheLowering(Builder):
    def grow(self, growth: Growth) -> TensorView:
        op, axis, past = growth.op, growth.axis, self.views[growth.past]
        result = with_capacity(past.dtype, op.output.dims, axis)
        if isinstance(op, ops.UpdateCache):
            return self._update(op, result, _IN_PLACE)
        start = past.shape[axis]
        copied = result.sliced(axis, 0, start * (1 - _IN_PLACE))
        self.assign(copied, load(replace(past, shape=copied.shape)))
        for part in (self.views[value] for value in op.values[1:]):
            place = result.sliced(axis, start, part.shape[axis])
            self.assign(place, load(replace(part, shape=place.shape)))
            start = start + part.shape[axis]
        return result

    def visit_UpdateCache(self, op: ops.UpdateCache) -> TensorView:
        return self._update(op, TensorView.new(op.output.known_dtype, op.output.dims), in_place=0)

    def _update(self, op: ops.UpdateCache, result: TensorView, in_place: Size) -> TensorView:
        cache, entries = (self.dense_rows(self.views[value]) for value in (op.cache, op.entries))
        batch, heads, length, depth = result.shape
        width = result.dtype.itemsize
        fields: dict[str, Field] = {
            "heads": heads,
            "block_heads": 1 + (heads - 1) * in_place,
            "row_bytes": depth * width,
            "past": cache.shape[2],
            "added": entries.shape[2],
            "length": length,
            **{
                name: {axis: stride * width for axis, stride in zip(("batch", "head", "row"), view.strides)}
                for name, view in (("from", cache), ("entries", entries), ("to", result))
            },
            "in_place": in_place,
        }
        operands = cache, entries, self.dense(self.views[op.offsets])
        tasks = batch * (heads - (heads - 1) * in_place)
        self.call(
            Kernel("cache.h", "update_cache", "update_cache", fields, operands, tasks, takes_empty=True),
            result,
        )
        return result
