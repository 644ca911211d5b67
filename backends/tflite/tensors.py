"""The types of a file's tensors, and the contents of its constant ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, DType, as_dtype
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .file import Model, damaged, numbers, text
from .schema import DTYPES, Table

# By the schema's TensorType. Weights narrower than a byte are unpacked into bytes.
_PACKED = {-1: ("uint8", 4), 17: ("int8", 4), 19: ("int8", 2), 20: ("uint8", 4)}
_UNSUPPORTED = {5: "string", 13: "resource", 14: "variant"}
_MOST_ZEROS_PER_STORED_ELEMENT = 4096


@dataclass(frozen=True)
class Stored:
    """A constant that is not in the graph yet, so that each user can take it in the layout it needs."""

    array: Array
    quantization: Quantization | None = None
    is_widened: bool = False
    """Whether a DEQUANTIZE stands between it and its users."""

    def transposed(self, permutation: Sequence[int]) -> Stored:
        quantization = self.quantization
        if quantization is not None:
            quantization = quantization.transposed(permutation)
        return Stored(self.array.transpose(permutation), quantization, self.is_widened)


@dataclass(frozen=True)
class Complex:
    """A complex tensor lives in the graph as two real ones."""

    real: Value
    imaginary: Value


def widening_of(value: Value) -> Operation | None:
    """The op that makes floats of float16 or quantized weights, if that is what the value is."""
    op = value.producer
    if (
        not isinstance(op, ops.Cast | ops.Dequantize)
        or len(op.inputs) > 1
        or not isinstance(op.x.producer, ops.Constant)
    ):
        return None
    is_half = op.x.dtype == np.float16 and op.output.dtype == np.float32
    return op if is_half or isinstance(op, ops.Dequantize) else None


def dtype_of(tensor: Table) -> DType:
    if tensor.type not in DTYPES:
        kind = _UNSUPPORTED.get(tensor.type, f"type {tensor.type}")
        raise UnsupportedError(f"'{text(tensor.name)}' is a {kind} tensor, which is not supported")
    return as_dtype(DTYPES[tensor.type])


def dims_of(tensor: Table) -> list[int | None]:
    """None marks a dynamic dim, for which `shape` holds a 1 that means nothing."""
    shape, signature = numbers(tensor.shape), numbers(tensor.shapeSignature)
    return [None if dim < 0 else dim for dim in signature or shape]


def quantization_of(tensor: Table, dtype: DType) -> Quantization | None:
    parameters, name = tensor.quantization, text(tensor.name)
    if parameters is not None and parameters.detailsType:
        raise UnsupportedError(f"'{name}' is quantized in a way of its own, which is not supported")
    if parameters is None or dtype.kind not in "iu" or not any(scales := numbers(parameters.scale)):
        return None
    zero_points = numbers(parameters.zeroPoint) or [0]
    if len(zero_points) == 1:
        zero_points *= len(scales)
    limits = np.iinfo(dtype)
    if not all(0 <= scale < math.inf for scale in scales):
        raise UnsupportedError(f"'{name}' has a scale that is negative or not finite")
    if not all(limits.min <= zero_point <= limits.max for zero_point in zero_points):
        raise UnsupportedError(f"'{name}' has a zero point that {dtype} cannot hold")
    axis = None
    if len(scales) > 1:
        shape = numbers(tensor.shape)
        # Old converters gave a bias the axis of its weight.
        axis = 0 if len(shape) == 1 else parameters.quantizedDimension
        if not 0 <= axis < len(shape) or shape[axis] != len(scales):
            damaged(f"'{name}' has {len(scales)} scales along axis {axis} of the shape {tuple(shape)}")
    return Quantization(dtype, tuple(scales), tuple(zero_points), axis)


def stored_in(model: Model, tensor: Table) -> Stored | None:
    """The contents, or None for a tensor that is computed."""
    name, shape, data = text(tensor.name), numbers(tensor.shape), model.buffer(tensor.buffer)
    if tensor.compressionType or tensor.externalBuffer:
        where = "compressed" if tensor.compressionType else "in another file"
        raise UnsupportedError(f"the contents of '{name}' are {where}, which is not supported")
    if not data.size and 0 not in shape:
        return None
    elements = _unpacked(data, *_PACKED[tensor.type]) if tensor.type in _PACKED else _viewed(data, tensor)
    count = math.prod(shape)
    if elements.size < count and "COMPRESSION_METADATA" in model.metadata():
        raise UnsupportedError(f"the contents of '{name}' are compressed, which is not supported")
    if min(shape, default=0) < 0 or (tensor.sparsity is None and elements.size < count):
        damaged(f"'{name}' has the shape {tuple(shape)}, but {elements.size} elements")
    if tensor.sparsity is None:
        array = elements[:count].reshape(shape)
    elif count > (elements.size + 1) * _MOST_ZEROS_PER_STORED_ELEMENT:
        raise UnsupportedError(
            f"'{name}' is too sparse to expand: {elements.size} elements stand for {count}"
        )
    else:
        array = _densified(elements, shape, tensor.sparsity)
    if tensor.blocks is not None:
        return _in_blocks(model, tensor, array)
    return Stored(array, quantization_of(tensor, array.dtype))


def _in_blocks(model: Model, tensor: Table, array: Array) -> Stored:
    """LiteRT's kernels take int4 matrices with float16 scales along each row, and read no zero points."""
    table, size = tensor.blocks
    scales = None if table.blocks else stored_in(model, table)
    is_plain = (
        _PACKED.get(tensor.type) == ("int8", 4) and array.ndim == 2 and size > 0 and not array.shape[1] % size
    )
    if (
        not is_plain
        or scales is None
        or scales.array.dtype != np.float16
        or scales.array.size * size != array.size
    ):
        raise UnsupportedError(f"'{text(tensor.name)}' is quantized in blocks that LiteRT has no kernel for")
    # In float32, since that is the dtype of the numbers that they stand for.
    scheme = Quantization("int4", scales.array.astype(np.float32).reshape(len(array), -1), 0, 1, size)
    return Stored(array.astype(scheme.dtype), scheme)


def _viewed(data: Array, tensor: Table) -> Array:
    dtype = dtype_of(tensor)
    return data != 0 if dtype == np.bool_ else data[: data.size - data.size % dtype.itemsize].view(dtype)


def _unpacked(data: Array, dtype: str, bits: int) -> Array:
    """The low bits come first. Each field goes to the top of a byte and back, which extends its sign."""
    at_top = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.asarray(at_top.reshape(-1).view(dtype) >> (8 - bits))


def _densified(elements: Array, shape: list[int], sparsity: Table) -> Array:
    """Each level is one axis or one axis of a block, and holds either all its indices or some."""
    order, blocked_axes = numbers(sparsity.traversalOrder), numbers(sparsity.blockMap)
    levels = dict(zip(order, sparsity.dimMetadata, strict=True))
    blocks = {axis: levels[len(shape) + index].denseSize for index, axis in enumerate(blocked_axes)}
    extents = [size // blocks.get(axis, 1) for axis, size in enumerate(shape)] + list(blocks.values())
    pitches = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = [pitch * blocks.get(axis, 1) for axis, pitch in enumerate(pitches)] + [pitches[a] for a in blocks]
    if math.prod(extents) != math.prod(shape) or min(extents) < 1:
        damaged(f"the blocks of a sparse tensor do not tile its shape {tuple(shape)}")
    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.arrayIndices is None:
            places = np.add.outer(places, np.arange(extents[axis]) * steps[axis]).reshape(-1)
        else:
            segments, stored = (
                getattr(each, "values", None) for each in (level.arraySegments, level.arrayIndices)
            )
            if segments is None or stored is None:
                damaged("an axis of a sparse tensor lacks its segments or its indices")
            counts, indices = np.diff(segments.astype(np.int64)), stored.astype(np.int64)
            if np.abs(counts).sum() != indices.size or not ((indices >= 0) & (indices < extents[axis])).all():
                damaged("the indices of a sparse tensor do not fit it")
            places = np.repeat(places, counts) + indices * steps[axis]
    dense = np.zeros(math.prod(shape), elements.dtype)
    dense[places] = elements[: places.size]
    return dense.reshape(shape)


def unique_names(tensors: Sequence[Table]) -> list[str]:
    """Names are optional in the file, and may repeat. The first holder keeps each."""
    stored = [text(tensor.name) for tensor in tensors]
    reserved, names = set(stored), dict[str, None]()
    for index, name in enumerate(stored):
        if not name or name in names:
            name = f"{name or 'tensor'}_{index}"
            while name in reserved:
                name += "_"
        reserved.add(name)
        names[name] = None
    return list(names)
