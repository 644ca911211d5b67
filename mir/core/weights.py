"""Weights that are unread, absent or packed, but whose dtype and shape are known."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import any_file_is_shared, mapping_of
from mir.core.types import Array, DType


def read_only(array: Array) -> Array:
    """A view that cannot be written through; the caller's array is left as it is."""
    view = array.view()
    view.flags.writeable = False
    return view


class LazyArray:
    """An array that is read on first use, and then kept."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> None:
        self.dtype = dtype
        self.shape = shape
        self._load = load
        self._array: Array | None = None

    def read(self) -> Array:
        if self._array is None:
            self._array = read_only(self._load().reshape(self.shape))
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        # The file behind `load` may not exist where the pickle is opened.
        return np.asarray, (self.read(),)


class MissingArray(LazyArray):
    """Weights whose file is absent: the graph can be inspected, but not run."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], reason: str) -> None:
        super().__init__(dtype, shape, self._refuse)
        self.reason = reason

    def _refuse(self) -> Array:
        raise MirError(self.reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return MissingArray, (self.dtype, self.shape, self.reason)


def loaded(data: Array | LazyArray) -> Array:
    """The array. Raises a MirError if it lies in a file that has changed since."""
    array = data.read() if isinstance(data, LazyArray) else data
    if any_file_is_shared() and (file := mapping_of(array)) is not None:
        file.check()
    return array


_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def packed_bits(dtype: DType) -> int | None:
    """The width of a dtype of which several elements share a byte. numpy gives each a byte of its own."""
    return None if dtype.kind in "biuc" or dtype.itemsize > 1 else _PACKED_BITS.get(dtype.name)


def packed_size(dtype: DType, shape: tuple[int, ...]) -> int:
    """In bytes."""
    return (math.prod(shape) * (packed_bits(dtype) or 8 * dtype.itemsize) + 7) // 8


class PackedArray(LazyArray):
    """4-bit or 2-bit elements in row-major order, the first of each byte in its low bits, as in ONNX."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], data: Array | Callable[[], Array]) -> None:
        """`data` is the bytes, or reads them on first use."""
        super().__init__(dtype, shape, data if callable(data) else lambda: data)

    @property
    def packed(self) -> Array:
        """The bytes, as a vector."""
        if self._array is None:
            self._array = read_only(self._load().reshape(packed_size(self.dtype, self.shape)))
        return loaded(self._array)

    def read(self) -> Array:
        """A new array each time, with a byte for each element."""
        return read_only(unpack(self.packed, self.dtype)[: math.prod(self.shape)].reshape(self.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedArray, (self.dtype, self.shape, self.packed)


def as_stored(data: Array | LazyArray) -> Array | LazyArray:
    """Packed, if its dtype is narrower than a byte."""
    if packed_bits(data.dtype) is None or isinstance(data, PackedArray | MissingArray):
        return data
    if isinstance(data, LazyArray):
        load = data._load
        return PackedArray(data.dtype, data.shape, lambda: pack(load().reshape(-1)))
    return PackedArray(data.dtype, data.shape, pack(data.reshape(-1)))


def pack(rows: Array) -> Array:
    """Narrow elements as bytes along the last axis. Zeros fill the last byte of each row."""
    bits = _PACKED_BITS[rows.dtype.name]
    count = 8 // bits
    packed = np.zeros((*rows.shape[:-1], -(-rows.shape[-1] // count)), np.uint8)
    for place in range(count):
        codes = rows.view(np.uint8)[..., place::count]
        packed[..., : codes.shape[-1]] |= (codes & (2**bits - 1)) << (place * bits)
    return packed


def unpack(packed: Array, dtype: DType) -> Array:
    """The inverse of `pack`, with what filled the last byte of each row."""
    bits = _PACKED_BITS[dtype.name]
    count = 8 // bits
    codes = np.empty((*packed.shape[:-1], packed.shape[-1] * count), np.uint8)
    for place in range(count):
        np.bitwise_and(packed >> (place * bits), 2**bits - 1, out=codes[..., place::count])
    return codes.view(dtype)
