"""Views and other ways to rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from mir import ops
from mir.base.limits import MAX_RESULTS
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import at_least

from .builder import Ints, TorchBuilder, listed, wrap_axis
from .table import aten


@aten()
def reshape(b: TorchBuilder, input: Value, shape: Ints) -> Value:
    return b.reshape(input, listed(shape))


@aten("view.dtype")
def view_dtype(b: TorchBuilder, input: Value, dtype: DType) -> Value:
    if dtype.itemsize != input.known_dtype.itemsize:
        raise UnsupportedError("the two dtypes differ in width")
    return b.add(ops.Bitcast(input, dtype=dtype))


@aten()
def unflatten(b: TorchBuilder, input: Value, dim: int, sizes: Ints) -> Value:
    axis, dims = wrap_axis(dim, input.rank), b.sizes(input)
    return b.reshape(input, [*dims[:axis], *listed(sizes), *dims[axis + 1 :]])


@aten()
def squeeze(b: TorchBuilder, input: Value, dim: Ints | None = None) -> Value:
    if input.rank == 0:
        return input
    axes = range(input.rank) if dim is None else sorted(wrap_axis(each, input.rank) for each in listed(dim))
    for axis in axes:
        if not isinstance(input.dims[axis], int):
            b.require(at_least(input.dims[axis], 2))  # at 1, the result would have another rank
    return b.squeeze(input, [axis for axis in axes if input.dims[axis] == 1])


@aten()
def permute(b: TorchBuilder, input: Value, dims: Sequence[int]) -> Value:
    return b.transpose(input, [wrap_axis(dim, input.rank) for dim in listed(dims)])


@aten("transpose", "swapdims")
def transpose(b: TorchBuilder, input: Value, dim0: int, dim1: int) -> Value:
    first, second = wrap_axis(dim0, input.rank), wrap_axis(dim1, input.rank)
    return b.transpose(input, [{first: second, second: first}.get(axis, axis) for axis in range(input.rank)])


@aten("movedim", "moveaxis")
def movedim(b: TorchBuilder, input: Value, source: Ints, destination: Ints) -> Value:
    moves = {
        wrap_axis(to, input.rank): wrap_axis(start, input.rank)
        for start, to in zip(listed(source), listed(destination), strict=True)
    }
    others = (axis for axis in range(input.rank) if axis not in moves.values())
    return b.transpose(input, [moves[axis] if axis in moves else next(others) for axis in range(input.rank)])


@aten("expand", "broadcast_to")
def expand(b: TorchBuilder, input: Value, size: Ints, implicit: bool = False) -> Value:
    return b.broadcast(input, [1 if each == -1 else each for each in listed(size)])


@aten()
def broadcast_tensors(b: TorchBuilder, tensors: Sequence[Value]) -> list[Value]:
    common = tensors[0]
    for other in tensors[1:]:
        common = b.expand_like(common, other)
    return [common, *(b.expand_like(other, common) for other in tensors[1:])]


@aten()
def meshgrid(b: TorchBuilder, tensors: Sequence[Value], indexing: str = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return broadcast_tensors(
        b, [b.along_axis(b.flatten(x), axis, len(axes)) for x, axis in zip(tensors, axes)]
    )


@aten()
def repeat(b: TorchBuilder, input: Value, repeats: Ints) -> Value:
    counts = listed(repeats)
    return b.add(ops.Tile(b.unsqueeze(input, range(len(counts) - input.rank)), b.ints(counts)))


@aten()
def tile(b: TorchBuilder, input: Value, dims: Ints) -> Value:
    return repeat(b, input, [1] * (input.rank - len(listed(dims))) + listed(dims))


@aten("cat", "concat", "concatenate")
def cat(b: TorchBuilder, tensors: Sequence[Value], dim: int = 0) -> Value:
    dtype = b.result_type(*tensors)
    kept = [x for x in tensors if x.shape != (0,)] or tensors[:1]  # an empty vector joins any shape
    return b.concat([b.cast(x, dtype) for x in kept], dim)


@aten()
def stack(b: TorchBuilder, tensors: Sequence[Value], dim: int = 0) -> Value:
    return cat(b, [b.unsqueeze(x, [dim]) for x in tensors], dim)


def _of_rank(b: TorchBuilder, tensors: Sequence[Value], rank: int) -> list[Value]:
    """As numpy raises ranks: a vector becomes a row, and a matrix gets its third axis last."""
    rows = [b.unsqueeze(x, range(min(rank, 2) - x.rank)) for x in tensors]
    return [b.unsqueeze(x, range(x.rank, rank)) for x in rows]


for _rank in (1, 2, 3):
    aten(f"atleast_{_rank}d")(lambda b, input, *, rank=_rank: _of_rank(b, [input], rank))
    aten(f"atleast_{_rank}d.Sequence")(lambda b, tensors, *, rank=_rank: _of_rank(b, tensors, rank))
aten("hstack")(lambda b, tensors: cat(b, _of_rank(b, tensors, 1), int(tensors[0].rank > 1)))
aten("vstack", "row_stack")(lambda b, tensors: cat(b, _of_rank(b, tensors, 2)))
aten("dstack")(lambda b, tensors: cat(b, _of_rank(b, tensors, 3), 2))
aten("column_stack")(lambda b, tensors: cat(b, [b.unsqueeze(x, range(x.rank, 2)) for x in tensors], 1))


@aten()
def cartesian_prod(b: TorchBuilder, tensors: Sequence[Value]) -> Value:
    return stack(b, [b.flatten(x) for x in meshgrid(b, tensors)], 1) if len(tensors) > 1 else tensors[0]


@aten("slice")
def slice_(
    b: TorchBuilder,
    input: Value,
    dim: int = 0,
    start: Integer | None = None,
    end: Integer | None = None,
    step: Integer = 1,
) -> Value:
    start, end = 0 if start is None else start, END if end is None else end
    return input if (start, end, step) == (0, END, 1) else b.slice(input, dim, start, end, step)


@aten()
def narrow(b: TorchBuilder, input: Value, dim: int, start: Integer, length: Integer) -> Value:
    if isinstance(start, int) and start >= 0:
        return b.slice(input, dim, start, b.compute(ops.Add, start, length))
    return b.slice(b.slice(input, dim, start), dim, 0, length)


@aten()
def select(b: TorchBuilder, input: Value, dim: int, index: Integer) -> Value:
    return b.gather(input, index, dim)


def _piece_count(count: object) -> int:
    if not isinstance(count, int):
        raise UnsupportedError("the number of its results depends on the input's size")
    if count > MAX_RESULTS:
        raise UnsupportedError(f"it has {count} results; the limit is {MAX_RESULTS}")
    return count


@aten("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(
    b: TorchBuilder, input: Value, split_sizes: Sequence[Integer], dim: int = 0
) -> list[Value]:
    return list(b.add_all(ops.Split(input, b.ints(split_sizes), axis=dim)))


def _split_evenly(b: TorchBuilder, x: Value, size: Integer, count: int, dim: int) -> list[Value]:
    """`count` pieces of one size, but for a last one that takes what is left."""
    last = b.compute(ops.Sub, b.size(x, dim), b.compute(ops.Mul, size, count - 1))
    if count > 1 and (known := b.as_dim(last)) is not None:
        b.require(at_least(known, 1))
    if (known := b.as_dim(last)) is not None and (most := b.as_dim(size)) is not None:
        b.require(at_least(most, known))
    return split_with_sizes(b, x, [size] * (count - 1) + [last], dim)


@aten("split", "unsafe_split")
def split(b: TorchBuilder, input: Value, split_size: Ints, dim: int = 0) -> list[Value]:
    if isinstance(split_size, Sequence):
        return split_with_sizes(b, input, split_size, dim)
    length, count = input.dims[dim], b.result_count
    if isinstance(length, int) and isinstance(split_size, int):
        count = max(-(-length // max(split_size, 1)), 1)
    return _split_evenly(b, input, split_size, _piece_count(count), dim)


@aten("chunk", "unsafe_chunk")
def chunk(b: TorchBuilder, input: Value, chunks: int, dim: int = 0) -> list[Value]:
    size = b.compute(ops.FloorDiv, b.compute(ops.Add, b.size(input, dim), chunks - 1), chunks)
    if isinstance(size, int) and size > 0:
        return split(b, input, size, dim)
    return _split_evenly(b, input, size, _piece_count(chunks), dim)


@aten()
def tensor_split(
    b: TorchBuilder, input: Value, sections: int | None = None, indices: Ints | None = None, dim: int = 0
) -> list[Value]:
    if sections is None:
        bounds = [0, *listed(indices), END]
        return [b.slice(input, dim, start, stop) for start, stop in itertools.pairwise(bounds)]
    length, count = b.size(input, dim), _piece_count(sections)
    sizes = [b.compute(ops.FloorDiv, b.compute(ops.Add, length, later), count) for later in range(count)]
    return split_with_sizes(b, input, sizes[::-1], dim)


for _dim, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    aten(_name)(
        lambda b, input, sections=None, indices=None, *, dim=_dim: tensor_split(
            b, input, sections, indices, min(dim, input.rank - 1)
        )
    )


@aten()
def unbind(b: TorchBuilder, input: Value, dim: int = 0) -> list[Value]:
    count = _piece_count(input.dims[dim] if isinstance(input.dims[dim], int) else b.result_count)
    return [b.squeeze(piece, [dim]) for piece in split_with_sizes(b, input, [1] * count, dim)]


@aten()
def flip(b: TorchBuilder, input: Value, dims: Ints) -> Value:
    for dim in listed(dims) if input.rank else ():
        input = b.slice(input, dim, -1, -END, -1)
    return input


@aten()
def rot90(b: TorchBuilder, input: Value, k: int = 1, dims: Sequence[int] = (0, 1)) -> Value:
    for _ in range(k % 4):
        input = transpose(b, flip(b, input, dims[1]), *dims)
    return input


@aten()
def roll(b: TorchBuilder, input: Value, shifts: Ints, dims: Ints = ()) -> Value:
    if not listed(dims):
        return b.reshape_like(roll(b, b.flatten(input), shifts, 0), input)
    for shift, dim in zip(listed(shifts), listed(dims), strict=True):
        cut = b.compute(ops.Mod, b.compute(ops.Sub, 0, shift), b.size(input, dim) or 1)
        if cut != 0:
            input = b.concat([b.slice(input, dim, cut), b.slice(input, dim, 0, cut)], dim)
    return input


def window_indices(
    b: TorchBuilder, length: Integer, size: Integer, step: Integer, dilation: int = 1
) -> Value:
    """The position of each tap of each window that fits, as (windows, taps)."""
    reach = b.compute(ops.Mul, b.compute(ops.Sub, size, 1), dilation)
    starts = b.arange(0, b.compute(ops.Sub, length, reach), step)
    return b.plus(b.unsqueeze(starts, [1]), b.arange(0, b.compute(ops.Mul, size, dilation), dilation))


@aten()
def unfold(b: TorchBuilder, input: Value, dimension: int, size: Integer, step: Integer) -> Value:
    if input.rank == 0:
        return b.slice(b.flatten(input), 0, 0, size)
    axis = wrap_axis(dimension, input.rank)
    return b.move_axis(
        b.gather(input, window_indices(b, b.size(input, axis), size, step), axis), axis + 1, -1
    )


def memory_order(b: TorchBuilder) -> Sequence[int]:
    if b.memory_order is None:
        raise UnsupportedError("it depends on how its operand lies in memory, which is not known")
    return b.memory_order


@aten()
def as_strided(
    b: TorchBuilder, input: Value, size: Ints, stride: Ints, storage_offset: Integer | None = None
) -> Value:
    storage = b.flatten(b.transpose(input, memory_order(b)))
    positions = b.scalar(storage_offset or 0)
    for length, step in zip(listed(size), listed(stride), strict=True):
        positions = b.plus(b.unsqueeze(positions, [-1]), b.times(b.arange(0, length), step))
    return b.gather(storage, positions, 0)


@aten()
def resize(b: TorchBuilder, input: Value, size: Ints) -> Value:
    storage = b.flatten(b.transpose(input, memory_order(b)))
    growth = b.compute(ops.Sub, b.product(listed(size)), b.size(storage, 0))
    return b.reshape(b.pad(storage, [0], [growth]), listed(size))


def _on_images(b: TorchBuilder, op_class: type[ops.PixelRearrange], x: Value, factor: int) -> Value:
    if x.rank == 4:
        return b.add(op_class(x, factor=factor))
    images = b.add(op_class(b.flatten(b.unsqueeze(x, [0]), 0, -4), factor=factor))
    return b.reshape(images, b.sizes(x)[:-3] + b.sizes(images)[1:])


@aten()
def pixel_shuffle(b: TorchBuilder, input: Value, upscale_factor: int) -> Value:
    return _on_images(b, ops.PixelShuffle, input, upscale_factor)


@aten()
def pixel_unshuffle(b: TorchBuilder, input: Value, downscale_factor: int) -> Value:
    return _on_images(b, ops.PixelUnshuffle, input, downscale_factor)


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(b: TorchBuilder, input: Value, groups: int) -> Value:
    return b.flatten(transpose(b, unflatten(b, input, 1, (groups, -1)), 1, 2), 1, 2)


aten("view", "_unsafe_view")(lambda b, input, size: reshape(b, input, size))
aten("view_as", "reshape_as")(lambda b, input, other: b.reshape_like(input, other))
aten("expand_as")(lambda b, input, other: b.expand_like(input, other))
aten("flatten")(lambda b, input, start_dim=0, end_dim=-1: b.flatten(input, start_dim, end_dim))
aten("ravel")(lambda b, input: b.flatten(input))
aten("unsqueeze")(lambda b, input, dim: b.unsqueeze(input, listed(dim)))
aten("t", "numpy_T", "matrix_H")(lambda b, input: b.transpose(input, range(input.rank)[::-1]))
aten("mT", "mH", "adjoint")(lambda b, input: transpose(b, input, -2, -1))
aten("swapaxes")(lambda b, input, axis0, axis1: transpose(b, input, axis0, axis1))
aten("fliplr")(lambda b, input: flip(b, input, 1))
aten("flipud")(lambda b, input: flip(b, input, 0))
