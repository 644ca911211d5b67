"""Buffers, and strided views of them. Transposing, slicing and broadcasting cost nothing here."""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from mir.symbolic.dim import Dim, Size, exact_div, minimum, product

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Size, ...]

FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
FLOAT16, BFLOAT16 = HALVES = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
BOOL = np.dtype(np.bool_)
INT8, UINT8, INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)
INT16 = np.dtype(np.int16)
INDEX = np.dtype(np.int64)

C_TYPES: dict[DType, str] = {
    FLOAT: "float",
    np.dtype(np.float64): "double",
    BOOL: "uint8_t",
    **dict.fromkeys(HALVES, "uint16_t"),
    **{np.dtype(f"{sign}int{bits}"): f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
"""The element types that compiled code can hold. Of 16-bit floats it only moves and converts the bits."""
PRECISIONS: dict[DType, str] = {FLOAT: "FLOAT32", FLOAT16: "FLOAT16", BFLOAT16: "BFLOAT16"}
"""`enum precision` in kernels/half.h."""

ALIGNMENT = 64
_TYPICAL_SYMBOL = 256
"""The guess for a symbol: about the side of an image, or the length of a text."""
_LEAST_PAGED = 1 << 16
"""Bytes. Smaller arrays are not worth a system call."""
_TYPICAL_VALUES: ContextVar[tuple[tuple[str, int], ...]] = ContextVar("typical values", default=())


def estimate(size: Size) -> int:
    """A likely value, which is positive for a symbolic size. It steers choices that affect only speed."""
    return size if isinstance(size, int) else abs(_estimate(size, _TYPICAL_VALUES.get())) or 1


@functools.lru_cache(maxsize=4096)
def _estimate(size: Dim, values: tuple[tuple[str, int], ...]) -> int:
    try:
        return size.evaluate(dict.fromkeys(size.symbols, _TYPICAL_SYMBOL) | dict(values))
    except ZeroDivisionError:
        return _TYPICAL_SYMBOL


@contextmanager
def typical_values(sizes: Collection[Dim]) -> Iterator[None]:
    """Within it, `estimate` guesses more for a symbol that the model divides down, such as audio samples.

    A symbol whose usual guess leaves one of `sizes` below 4 is doubled until each has 64 or more.
    """
    values = {}
    for name in sorted(symbols_of(list(sizes))):
        trials = [_TYPICAL_SYMBOL << shift for shift in range(12)]
        rows = ([_estimate(size, ((name, x),)) for x in trials] for size in sizes if name in size.symbols)
        least = [min(column) for column in zip(*(row for row in rows if row[-1] > max(row[0], 64)))]
        if least and least[0] < 4:
            values[name] = next(x for x, size in zip(trials, least) if size >= 64)
    token = _TYPICAL_VALUES.set(tuple(values.items()))
    try:
        yield
    finally:
        _TYPICAL_VALUES.reset(token)


def symbols_of(sizes: Sequence[Size | None]) -> set[str]:
    return {name for size in sizes if isinstance(size, Dim) for name in size.symbols}


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    """A new array that starts on a cache line."""
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def paged_empty(shape: Sequence[int], dtype: DType) -> Array:
    """A new array in pages of its own. They take memory once written, and are given back with it."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_PAGED:
        return aligned_empty(shape, dtype)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from None
    return np.frombuffer(pages, np.uint8).view(dtype).reshape(shape)


@dataclass(eq=False)
class Buffer:
    """A flat array. With neither `data` nor `derive`, a step or the caller fills it."""

    dtype: DType
    size: Size
    data: Array | None = None
    derive: Callable[[Mapping[str, int]], Array] | None = None
    """Gives the contents, where they depend on the symbols alone."""

    @property
    def is_known(self) -> bool:
        return self.data is not None or self.derive is not None


def dense_strides(shape: Shape) -> Shape:
    strides: list[Size] = []
    stride: Size = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size
    return tuple(reversed(strides))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(frozen=True)
class TensorView:
    """Element `i` is at `offset + sum(i * strides)` in the buffer, counting elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> TensorView:
        return TensorView(buffer, shape, dense_strides(shape))

    @staticmethod
    def new(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> TensorView:
        """A view of a new buffer, in which the axes lie in `order`, outermost first."""
        order = range(len(shape)) if order is None else order
        stored = tuple(shape[axis] for axis in order)
        return TensorView.of(Buffer(dtype, product(shape)), stored).transposed(inverse(order))

    @staticmethod
    def constant(data: Array) -> TensorView:
        data = np.require(data, requirements=["C", "A"])
        return TensorView.of(Buffer(data.dtype, data.size, data), data.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        expected = dense_strides(self.shape)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, expected))

    @property
    def is_whole(self) -> bool:
        """Whether it is its buffer, element for element."""
        return self.is_dense and self.offset == 0 and self.size == self.buffer.size

    @property
    def has_dense_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def array(self) -> Array | None:
        """The elements, if they are constants."""
        numbers: list[Any] = [self.offset, *self.shape, *self.strides]
        if self.buffer.data is None or not all(isinstance(number, int) for number in numbers):
            return None
        strides = [stride * self.dtype.itemsize for stride in numbers[1 + self.rank :]]
        start = self.buffer.data.reshape(-1)[numbers[0] :]
        return np.lib.stride_tricks.as_strided(start, numbers[1 : 1 + self.rank], strides, writeable=False)

    def memory_order(self) -> tuple[int, ...]:
        """The axes from the largest stride to the smallest. Those that do not move stay in place."""
        moving = [axis for axis in range(self.rank) if self.shape[axis] != 1 and self.strides[axis] != 0]
        ordered = iter(sorted(moving, key=lambda axis: -abs(estimate(self.strides[axis]))))
        return tuple(next(ordered) if axis in moving else axis for axis in range(self.rank))

    def transposed(self, order: Sequence[int]) -> TensorView:
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def moved(self, axis: int, to: int) -> TensorView:
        order = list(range(self.rank))
        order.insert(to % self.rank, order.pop(axis))
        return self.transposed(order)

    def sliced(self, axis: int, start: Size, count: Size, step: Size = 1) -> TensorView:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return TensorView(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def expanded(self, axis: int, size: Size = 1) -> TensorView:
        """With a new axis, along which it repeats."""
        shape = (*self.shape[:axis], size, *self.shape[axis:])
        return replace(self, shape=shape, strides=(*self.strides[:axis], 0, *self.strides[axis:]))

    def broadcast(self, shape: Shape) -> TensorView:
        missing = len(shape) - self.rank
        strides: list[Size] = [0] * missing
        for size, stride, wanted in zip(self.shape, self.strides, shape[missing:]):
            # A symbolic size that differs from the wanted one may turn out to be 1.
            strides.append(stride if size == wanted else stride * minimum(size - 1, 1))
        return replace(self, shape=shape, strides=tuple(strides))

    def reshaped(self, shape: Shape) -> TensorView | None:
        """The same elements in another shape, or None if strides cannot express that."""
        if shape == self.shape:
            return self
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        runs = merged_axes(self.shape, self.strides)
        strides: list[Size] = []
        left: Size | None = 1
        stride: Size = 0
        for size in reversed(shape):
            if size != 1 and left == 1 and runs:
                left, stride = runs.pop()
            strides.append(stride)
            left = None if left is None or size == 0 else exact_div(left, size)
            stride = stride * size
        if runs or left != 1:
            return None
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def merged_axes(shape: Shape, strides: Shape) -> list[tuple[Size, Size]]:
    """The fewest (size, stride) pairs that visit the same addresses in the same order."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size = size * runs.pop()[0]
        runs.append((size, stride))
    return runs


def common_shape(views: Sequence[TensorView]) -> Shape:
    """The shape of fewest axes that all these views, of one shape, can take."""
    shape: list[Size] = []
    previous = None
    for axis, size in enumerate(views[0].shape):
        if size == 1:
            continue
        if previous is not None and all(v.strides[previous] == size * v.strides[axis] for v in views):
            size = size * shape.pop()
        shape.append(size)
        previous = axis
    return tuple(shape)
