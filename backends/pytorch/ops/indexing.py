"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError

from .arithmetic import mul
from .builder import Ints, Scalar, TorchBuilder, wrap_axis
from .creation import copy, full_like
from .diagonals import diagonal_of
from .layout import as_strided, broadcast_tensors, slice_, unbind
from .promotion import BOOL, INT64
from .table import aten

Indices = Sequence[Value | None]

_COMBINATIONS = {None: "replace", "add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul"}
_COMBINATIONS |= {"amax": "max", "amin": "min"}

aten("take")(lambda b, input, index: b.gather(b.flatten(input), index, 0))
aten("embedding")(lambda b, weight, indices, padding_idx=-1: b.gather(weight, indices, 0))
aten("nonzero", "argwhere")(lambda b, input: b.transpose(b.add(ops.NonZero(input)), (1, 0)))
aten("nonzero_numpy")(lambda b, input: _coordinates(b, input))
aten("where.default")(lambda b, condition: _coordinates(b, condition))


def _coordinates(b: TorchBuilder, mask: Value) -> list[Value]:
    return unbind(b, b.add(ops.NonZero(mask if mask.rank else b.flatten(mask))))


@aten()
def index_select(b: TorchBuilder, input: Value, dim: int, index: Value) -> Value:
    return b.gather(input, b.flatten(index), dim) if input.rank else input


@dataclass
class _Selection:
    """What `x[indices]` picks, with masks turned into coordinates."""

    axes: list[int]
    indices: list[Value]

    @classmethod
    def of(cls, b: TorchBuilder, indices: Indices) -> _Selection:
        spread: list[Value | None] = []
        for index in indices:
            if index is not None and _is_mask(index):
                if index.rank == 0:
                    raise UnsupportedError("a mask of rank 0 is not supported")
                spread += _coordinates(b, index)
            else:
                spread.append(index if index is None else b.cast(index, INT64))
        axes = [axis for axis, index in enumerate(spread) if index is not None]
        return cls(axes, broadcast_tensors(b, [index for index in spread if index is not None]))

    def axes_first(self, rank: int) -> list[int]:
        return self.axes + [axis for axis in range(rank) if axis not in self.axes]

    def result_order(self, rank: int) -> list[int]:
        """From (*index dims, *other axes) to PyTorch's order: adjacent indices stay in their place."""
        count = self.indices[0].rank
        place = self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0
        others = list(range(count, count + rank - len(self.axes)))
        return [*others[:place], *range(count), *others[place:]]


def _is_mask(index: Value) -> bool:
    return index.dtype in (BOOL, np.dtype(np.uint8))


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


@aten("index", "_unsafe_index")
def index(b: TorchBuilder, input: Value, indices: Indices) -> Value:
    picked = _Selection.of(b, indices)
    if len(picked.axes) == 1:
        return b.gather(input, picked.indices[0], picked.axes[0])
    found = b.add(
        ops.GatherND(b.transpose(input, picked.axes_first(input.rank)), b.stack(picked.indices, -1))
    )
    return b.transpose(found, picked.result_order(input.rank))


@aten("_unsafe_masked_index")
def masked_index(b: TorchBuilder, input: Value, mask: Value, indices: Indices, fill: Scalar) -> Value:
    def inside(axis: int, positions: Value) -> Value:
        length = b.size(input, axis)
        positions = b.binary(ops.Max, b.cast(positions, INT64), b.compute(ops.Sub, 0, length))
        return b.binary(ops.Min, positions, b.compute(ops.Sub, length, 1))

    found = index(b, input, [each and inside(axis, each) for axis, each in enumerate(indices)])
    return b.select(mask, found, b.as_dtype_of(fill, input))


@aten("index_put", "_unsafe_index_put")
def index_put(
    b: TorchBuilder, input: Value, indices: Indices, values: Scalar, accumulate: bool = False
) -> Value:
    values = b.as_dtype_of(values, input)
    if input.rank == 0 and not any(index and _is_mask(index) for index in indices):
        return b.reshape(index_put(b, b.flatten(input), indices, values, accumulate), [])
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]) and set(values.dims) <= {1} and not accumulate:
        axis, mask = given[0]
        mask = b.unsqueeze(b.cast(mask, BOOL), range(mask.rank, input.rank - axis))
        return b.select(mask, b.squeeze(values, range(values.rank)), input)

    picked = _Selection.of(b, indices)
    axes_first, result_order = picked.axes_first(input.rank), picked.result_order(input.rank)
    target = b.transpose(input, axes_first)
    extra = values.rank - len(result_order)
    values = b.unsqueeze(b.squeeze(values, range(extra)), range(-extra))
    shape = b.sizes(picked.indices[0]) + b.sizes(target)[len(picked.axes) :]
    updates = b.broadcast(b.transpose(values, _inverse(result_order)), shape)
    combine = "add" if accumulate else "replace"
    written = b.add(ops.ScatterND(target, b.stack(picked.indices, -1), updates, combine=combine))
    return b.transpose(written, _inverse(axes_first))


def _on_axis(x: Value, dim: int, index: Value) -> Indices:
    return [None] * wrap_axis(dim, x.rank) + [index]


@aten()
def index_add(
    b: TorchBuilder, input: Value, dim: int, index: Value, source: Value, alpha: Scalar = 1
) -> Value:
    scaled = source if alpha == 1 else mul(b, source, alpha)
    return index_put(b, input, _on_axis(input, dim, b.flatten(index)), scaled, accumulate=True)


@aten()
def index_copy(b: TorchBuilder, input: Value, dim: int, index: Value, source: Scalar) -> Value:
    return index_put(b, input, _on_axis(input, dim, b.flatten(index)), source)


aten("index_fill")(lambda b, input, dim, index, value: index_copy(b, input, dim, index, value))


@aten()
def gather(b: TorchBuilder, input: Value, dim: int, index: Value) -> Value:
    if input.rank == 0 or index.rank == 0:
        return b.reshape_like(gather(b, b.flatten(input), 0, b.flatten(index)), index)
    return b.add(ops.GatherElements(input, index, axis=dim))


@aten()
def take_along_dim(b: TorchBuilder, input: Value, indices: Value, dim: int | None = None) -> Value:
    if dim is None:
        return b.gather(b.flatten(input), b.flatten(indices), 0)
    axis = wrap_axis(dim, input.rank)

    def stretched(x: Value, other: Value) -> Value:
        return b.broadcast(x, [1 if each == axis else b.size(other, each) for each in range(other.rank)])

    return gather(b, stretched(input, indices), axis, stretched(indices, input))


@aten("scatter", "scatter_reduce")
def scatter(
    b: TorchBuilder,
    input: Value,
    dim: int,
    index: Value,
    src: Scalar | None = None,
    value: Scalar = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if reduce not in _COMBINATIONS:
        raise UnsupportedError(f"reduce={reduce!r} is not supported")
    combine = _COMBINATIONS[reduce]
    if input.rank == 0 or index.rank == 0:
        written = scatter(b, b.flatten(input), 0, b.flatten(index), src, value, reduce, include_self)
        return b.reshape_like(written, input)

    def write(x: Value, updates: Scalar, how: Any) -> Value:
        spread = b.as_dtype_of(updates, x)
        for axis in range(spread.rank):
            if spread.dims[axis] != index.dims[axis]:  # the source may be larger than the index
                spread = b.slice(spread, axis, 0, b.size(index, axis))
        return b.add(ops.ScatterElements(x, index, b.expand_like(spread, index), axis=dim, combine=how))

    source = value if src is None else src
    if not include_self:
        input = write(input, {"add": 0, "mul": 1}.get(combine, source), "replace")
    result = write(input, source, combine)
    if reduce != "mean":
        return result
    counts = b.binary(ops.Max, write(full_like(b, input, int(include_self)), 1, "add"), 1)
    return b.binary(ops.Div if is_float(input.known_dtype) else ops.FloorDiv, result, counts)


@aten()
def index_reduce(
    b: TorchBuilder,
    input: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    places = b.expand_like(b.along_axis(b.flatten(index), dim, input.rank or 1), source)
    return scatter(b, input, dim, places, source, reduce=reduce, include_self=include_self)


aten("scatter_add")(lambda b, input, dim, index, src: scatter(b, input, dim, index, src, reduce="add"))


@aten()
def slice_scatter(
    b: TorchBuilder,
    input: Value,
    src: Value,
    dim: int = 0,
    start: Integer | None = None,
    end: Integer | None = None,
    step: Integer = 1,
) -> Value:
    src = b.as_dtype_of(src, input)
    if src.dims == input.dims:
        return src
    if step != 1:
        return index_copy(b, input, dim, slice_(b, b.arange(0, b.size(input, dim)), 0, start, end, step), src)
    pieces = [src] if start in (None, 0) else [slice_(b, input, dim, 0, start), src]
    taken = b.compute(ops.Add, b.size(pieces[0], dim) if len(pieces) > 1 else 0, b.size(src, dim))
    if b.as_dim(taken) != input.dims[dim]:
        pieces.append(b.slice(input, dim, taken))
    return b.concat(pieces, dim)


@aten()
def select_scatter(b: TorchBuilder, input: Value, src: Value, dim: int, index: Integer) -> Value:
    return index_put(b, input, _on_axis(input, dim, b.ints([index])), b.unsqueeze(src, [dim]))


def scatter_through(b: TorchBuilder, base: Value, view: Callable[[Value], Value], values: Value) -> Value:
    """`base` after writing to a view of it. Viewing the elements' own positions says where they go."""
    positions = view(b.reshape_like(b.arange(0, b.count(base)), base))
    written = ops.ScatterElements(
        b.flatten(base), b.flatten(positions), b.flatten(b.as_dtype_of(values, base))
    )
    return b.reshape_like(b.add(written), base)


@aten()
def diagonal_scatter(
    b: TorchBuilder, input: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return scatter_through(b, input, lambda x: diagonal_of(b, x, offset, dim1, dim2), src)


@aten()
def as_strided_scatter(
    b: TorchBuilder, input: Value, src: Value, size: Ints, stride: Ints, storage_offset: Integer | None = None
) -> Value:
    return scatter_through(b, input, lambda x: as_strided(b, x, size, stride, storage_offset), src)


@aten()
def fill_diagonal(b: TorchBuilder, input: Value, fill_value: Scalar, wrap: bool = False) -> Value:
    if input.rank != 2 or wrap:
        raise UnsupportedError("only the main diagonal of a matrix is supported")
    return diagonal_scatter(b, input, copy(b, diagonal_of(b, input), fill_value))


@aten()
def masked_select(b: TorchBuilder, input: Value, mask: Value) -> Value:
    x, mask = (b.flatten(each) for each in broadcast_tensors(b, [input, mask]))
    return index(b, x, [mask])


@aten()
def masked_scatter(b: TorchBuilder, input: Value, mask: Value, source: Value) -> Value:
    x, mask = broadcast_tensors(b, [input, b.cast(mask, BOOL)])
    turns = b.add(ops.Cumulative(b.cast(b.flatten(mask), INT64), axis=0))  # 0 before the first true
    return b.select(mask, b.reshape_like(b.gather(b.pad(b.flatten(source), [1], [0]), turns, 0), x), x)
