"""Weights in the layout of kernels/packed.h: 4-bit or 8-bit integers with their scales, or 16-bit floats."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.mapping import release_pages
from mir.core.quantization import Quantization
from mir.core.weights import PackedArray, packed_bits, unpack

from ..ir.steps import Field
from ..ir.views import BFLOAT16, FLOAT, FLOAT16, PRECISIONS, Array, TensorView, paged_empty

_LONGEST_GROUP = 32
"""Activations that share a scale when they are rounded to int8, as in llama.cpp's Q8_0."""
_CHUNK_ELEMENTS = 1 << 19
"""Weights that are rearranged at once, so that the temporary arrays stay in the cache."""


class StoredMatrix(NamedTuple):
    """A constant matrix, and the axis along which a product sums."""

    constant: ops.Constant
    depth_axis: int
    quantization: Quantization | None

    @property
    def depth(self) -> int:
        return self.constant.data.shape[self.depth_axis]

    @property
    def columns(self) -> int:
        return self.constant.data.shape[1 - self.depth_axis]

    @property
    def can_be_packed(self) -> bool:
        data, scheme = self.constant.data, self.quantization
        if len(data.shape) != 2 or 0 in data.shape:
            return False
        if scheme is None:
            return data.dtype in (FLOAT16, BFLOAT16)
        if data.dtype.itemsize > 1 or "int" not in data.dtype.name or scheme.scales.dtype.itemsize > 4:
            return False
        if scheme.block_size:
            return scheme.axis == self.depth_axis and scheme.block_size % 8 == 0
        return scheme.axis != self.depth_axis


class PackedMatrix(NamedTuple):
    view: TensorView
    fields: dict[str, Field]
    """Of a `struct packed`."""
    depth: int
    """Filled out to whole blocks."""
    group: int
    """How many activations may share a scale."""


def pack_matrix(matrix: StoredMatrix, width: int) -> PackedMatrix:
    scheme, dtype = matrix.quantization, matrix.constant.data.dtype
    bits = 16 if scheme is None else 8 if packed_bits(dtype) is None else 4
    multiple = 8 if scheme is None else _LONGEST_GROUP
    block = -(-matrix.depth // multiple) * multiple
    if scheme is not None and scheme.block_size:
        block = min(block, scheme.block_size)
    blocks, panels = -(-matrix.depth // block), -(-matrix.columns // width)

    header, precision, zero_point = [], dtype, 0
    if scheme is not None:
        scales = _narrowest(_by_column(matrix, scheme.scales, blocks))
        header, precision = [scales], scales.dtype
        if (common := scheme.common_zero_point) is not None:
            zero_point = common + _code_offset(matrix)
        else:
            points = _by_column(matrix, scheme.zero_points, blocks).astype(np.int16) + _code_offset(matrix)
            header.append(points.astype(BFLOAT16))

    block_bytes = width * (sum(part.itemsize for part in header) + block * bits // 8)
    packed = paged_empty([panels, blocks, block_bytes], np.dtype(np.uint8))
    step = max(_CHUNK_ELEMENTS // (width * block * blocks), 1)
    for first in range(0, panels, step):
        columns = slice(first * width, (first + step) * width)
        parts = [*(part[columns] for part in header), _codes(matrix, columns, block * blocks, bits)]
        parts = [_in_panels(part, width, blocks) for part in parts]
        np.concatenate(parts, axis=2, out=packed[first : first + step])
    for source in (matrix.constant.stored_array, scheme.scales if scheme else None):
        if source is not None:
            release_pages(source)
    fields: dict[str, Field] = {
        "bits": bits,
        "precision": PRECISIONS[precision],
        "has_zero_points": len(header) > 1,
        "zero_point": float(zero_point),
        "width": width,
        "block": block,
        "blocks": blocks,
    }
    # As words, so that exported C aligns them.
    view = TensorView.constant(packed.reshape(-1).view(np.int32))
    return PackedMatrix(view, fields, block * blocks, int(np.gcd(block, _LONGEST_GROUP)))


def _by_column(matrix: StoredMatrix, parameter: Array, blocks: int) -> Array:
    """Scales or zero points as (columns, blocks)."""
    if parameter.ndim == 2:
        return parameter if matrix.depth_axis else parameter.T
    return np.broadcast_to(parameter.reshape(-1, 1), (matrix.columns, blocks))


def _narrowest(scales: Array) -> Array:
    """In 16 bits if that loses nothing, as is usual where the weights came from a 16-bit model."""
    if scales.dtype == FLOAT:
        for dtype in (BFLOAT16, FLOAT16):
            with np.errstate(all="ignore"):
                if np.array_equal((narrow := scales.astype(dtype)).astype(FLOAT), scales):
                    return narrow
    return scales


def _code_offset(matrix: StoredMatrix) -> int:
    """What is added to a stored integer to make a signed byte or an unsigned nibble of it."""
    dtype = matrix.constant.data.dtype
    is_signed = dtype.name.startswith("int")
    return 8 * is_signed if packed_bits(dtype) else -128 * (not is_signed)


def _codes(matrix: StoredMatrix, columns: slice, depth: int, bits: int) -> Array:
    """Some columns as (columns, units along the depth): 32-bit words of integers, or 16-bit floats."""
    data = matrix.constant.data
    has_whole_rows = matrix.depth_axis == 1 and matrix.depth == depth
    if (
        has_whole_rows and isinstance(data, PackedArray) and packed_bits(data.dtype) == 4
    ):  # needs no unpacking
        words = np.array(data.packed.reshape(matrix.columns, -1)[columns]).view(np.uint32)
        return _interleaved(words ^ np.uint32(0x11111111 * _code_offset(matrix)))
    part = _columns_of(matrix, columns)
    codes = np.zeros((len(part), depth), np.uint16 if bits == 16 else np.uint8)
    if bits == 16:
        codes[:, : matrix.depth] = part.view(np.uint16)
        return codes
    codes[:, : matrix.depth] = part.astype(np.int16) + _code_offset(matrix)
    if bits == 4:
        halves = codes.reshape(len(part), -1, 2, 4)
        codes = (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(len(part), -1)
    return codes.view(np.uint32)


def _columns_of(matrix: StoredMatrix, columns: slice) -> Array:
    """As (columns, depth), with at least a byte for each element."""
    data = matrix.constant.data
    if isinstance(data, PackedArray):
        count = 8 // (packed_bits(data.dtype) or 8)
        if data.shape[1] % count == 0:  # each row starts on a byte, so only this part is unpacked
            rows = data.packed.reshape(data.shape[0], -1)
            if matrix.depth_axis:
                return unpack(rows[columns], data.dtype)
            return unpack(rows[:, columns.start // count : columns.stop // count], data.dtype).T
    whole = matrix.constant.value
    return (whole if matrix.depth_axis else whole.T)[columns]


def _interleaved(words: Array) -> Array:
    """Nibbles 0 to 7 of each word in the order 0 4 1 5 2 6 3 7, by two exchanges of bit fields."""
    for distance, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):
        differences = (words ^ words >> distance) & mask
        words ^= differences ^ differences << distance
    return words


def _in_panels(part: Array, width: int, blocks: int) -> Array:
    """(columns, units) becomes the bytes of (panels, blocks, units of a block, width)."""
    units = part.view(f"u{part.itemsize}")
    if missing := -len(units) % width:
        units = np.pad(units, ((0, missing), (0, 0)))
    panels = np.ascontiguousarray(units.reshape(-1, width, units.shape[1]).transpose(0, 2, 1))
    return panels.reshape(len(panels), blocks, -1).view(np.uint8)
