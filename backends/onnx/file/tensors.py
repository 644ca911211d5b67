"""ONNX's element types and stored tensors. No array that is made here refers to the protobuf."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, numpy_helper

from mir.base.errors import MirError
from mir.base.limits import MAX_DIM, MAX_SPARSE_ELEMENTS
from mir.core.types import Array, DType, as_shape
from mir.core.weights import LazyArray, MissingArray, PackedArray, loaded, packed_bits
from mir.importing.attributes import UnsupportedError

from ..external import AbsentFileError, ExternalData

_PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


@functools.cache
def dtype_of(element_type: int) -> DType:
    if element_type == TensorProto.STRING:
        raise UnsupportedError("strings are not supported; mir holds numbers and booleans")
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise MirError(
            f"{element_type!r} is no ONNX element type. Export the model again, or upgrade the onnx package."
        ) from None


def read_tensor(tensor: TensorProto, files: ExternalData) -> Array | LazyArray:
    dtype, shape = dtype_of(tensor.data_type), _checked_shape(tensor.dims)
    byte_count = (math.prod(shape) * _bits(dtype) + 7) // 8
    if tensor.data_location == TensorProto.EXTERNAL:
        return _read_external(tensor, files, dtype, shape, byte_count)
    if tensor.HasField("raw_data"):
        data = tensor.raw_data
        _check_length(len(data), byte_count, dtype, shape)
        return _from_bytes(np.frombuffer(data, np.uint8), dtype, shape)
    stored = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
    expected = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    if stored != (byte_count if _bits(dtype) in (2, 4) else expected):
        raise MirError(f"it is {dtype}{list(shape)}, but holds {stored} numbers. Export the model again.")
    return numpy_helper.to_array(tensor)


def read_sparse_tensor(tensor: SparseTensorProto, files: ExternalData) -> LazyArray:
    shape = _checked_shape(tensor.dims)
    if math.prod(shape) > MAX_SPARSE_ELEMENTS:
        raise MirError(
            f"a sparse tensor of shape {shape} is past the limit of {MAX_SPARSE_ELEMENTS} elements."
        )
    values, indices = (loaded(read_tensor(part, files)) for part in (tensor.values, tensor.indices))
    limits = shape if indices.ndim == 2 else (math.prod(shape),)
    fits = indices.shape in (values.shape, (values.size, len(shape))) and indices.dtype.kind == "i"
    if values.ndim != 1 or not fits or (indices < 0).any() or (indices >= np.array(limits)).any():
        raise MirError("the indices of a sparse tensor do not fit its values and shape. Export it again.")

    def densify() -> Array:
        dense = np.zeros(limits, values.dtype)
        dense[tuple(indices.T) if indices.ndim == 2 else indices] = values
        return dense

    return LazyArray(values.dtype, shape, densify)


class DerivedWeights:
    """A cache of lazily converted weights, such as transposed ones, so that subgraphs share each."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[object, LazyArray]] = {}

    def __call__(
        self, data: Array | LazyArray, dtype: DType, shape: tuple[int, ...], change: Callable[[Array], Array]
    ) -> LazyArray:
        if isinstance(data, MissingArray):
            result: LazyArray = MissingArray(dtype, shape, data.reason)
        else:
            result = LazyArray(dtype, shape, lambda: change(loaded(data)))
        # Holding on to the data keeps its id from being used again.
        return self._made.setdefault((id(data), dtype, shape), (data, result))[1]


def _checked_shape(dims: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(dims)
    if min(shape, default=0) < 0 or math.prod(dim or 1 for dim in shape[:64]) > MAX_DIM // 16:
        raise MirError(f"no tensor can have the shape {shape[:64]}. Export the model again.")
    as_shape(shape)
    return shape


def _bits(dtype: DType) -> int:
    return 8 * dtype.itemsize if dtype.kind in "iub" else _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)


def _check_length(length: int, expected: int, dtype: DType, shape: tuple[int, ...]) -> None:
    if length != expected:
        raise MirError(
            f"it is {dtype}{list(shape)}, which takes {expected} bytes, but it holds {length}. "
            "Export the model again."
        )


def _read_external(
    tensor: TensorProto, files: ExternalData, dtype: DType, shape: tuple[int, ...], byte_count: int
) -> LazyArray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = entries.get("offset", "0"), entries.get("length", str(byte_count))
    if not (offset.isdecimal() and length.isdecimal()):
        raise MirError(f"its data has the offset {offset!r} and length {length!r}. Export the model again.")
    _check_length(int(length), byte_count, dtype, shape)
    try:
        region = files.region(entries.get("location", ""), int(offset), byte_count)
    except AbsentFileError as error:
        return MissingArray(dtype, shape, str(error))
    if packed_bits(dtype):
        return PackedArray(dtype, shape, region)
    return LazyArray(dtype, shape, lambda: _from_bytes(region(), dtype, shape))


def _from_bytes(data: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if (bits := _bits(dtype)) < 8:
        # Narrow elements are packed from the lowest bit up; numpy gives each a byte.
        count = math.prod(shape)
        stream = np.unpackbits(data, count=count * bits, bitorder="little")
        data = np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")
    return np.require(data.view(dtype).reshape(shape), requirements="A")
