"""The numbers of a weight that the viewer lists: its elements and its scales, in the file's axis order."""

from __future__ import annotations

import base64
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.types import Array, is_integer
from mir.passes.qdq_matching import constant_scales

# With the real numbers and base64, each budget adds about 1.5 MB to a page at most.
_ELEMENT_BUDGET = 200_000
_SCALE_BUDGET = 200_000
_LARGEST_WHOLE = 4096
_START = 256


class ElementLister:
    """Shares the page's budget among the weights of one model: the more there are, the less of each."""

    def __init__(self, constants: Collection[ops.Constant]) -> None:
        self._quantizations = {op: _quantization_of(op) for op in constants}
        sizes = [math.prod(op.data.shape) for op in constants]
        self._most_elements = _limit(sizes, _LARGEST_WHOLE, _ELEMENT_BUDGET)
        schemes = [each for each in self._quantizations.values() if each and each.axis is not None]
        channels = [each.stored_scales.shape[0] for each in schemes if each.block_size is None]
        blocks = [math.prod(each.stored_scales.shape) for each in schemes if each.block_size]
        self._most_channels = _limit(channels, _SCALE_BUDGET, _SCALE_BUDGET)
        self._most_blocks = _limit(blocks, _LARGEST_WHOLE, _SCALE_BUDGET // 2)

    def describe(self, op: ops.Constant, array: Array) -> list[dict[str, Any]]:
        """Listings, each with a title, the whole shape, and arrays of the first numbers."""
        order = stored_order(array)
        stored = array.transpose(order)
        first = stored.flat[: _count(stored.size, self._most_elements)]
        scheme = self._quantizations[op]
        if scheme is None or scheme.is_missing:
            return [_listing("Elements", stored.shape, first)] if array.size > 1 else []
        has_own_zero_points = bool(scheme.stored_zero_points.shape)
        scheme = scheme.transposed(order)
        listings = [
            _listing("Stored integers", stored.shape, first),
            _listing("Real numbers", stored.shape, _real(first, stored.shape, scheme)),
        ]
        if scheme.axis is not None:
            most = self._most_blocks if scheme.block_size else self._most_channels
            count, shape = _count(scheme.scales.size, most), scheme.scales.shape
            each = f"block of {scheme.block_size}" if scheme.block_size else "index"
            along = f"for each {each} along axis {scheme.axis}"
            listings.append(_listing(f"Scales, {along}", shape, scheme.scales.flat[:count]))
            if has_own_zero_points:
                listings.append(_listing(f"Zero points, {along}", shape, scheme.zero_points.flat[:count]))
        return listings


def stored_order(array: Array) -> tuple[int, ...]:
    """The permutation back to the file's axis order. Readers give a weight mir's order as a view."""
    axes = tuple(range(array.ndim))
    order = tuple(sorted(axes, key=lambda axis: (-array.strides[axis], array.shape[axis] == 1)))
    shape = [array.shape[axis] for axis in order]
    dense = [array.itemsize * math.prod(shape[place + 1 :]) for place in axes]
    return order if [array.strides[axis] for axis in order] == dense else axes


def _quantization_of(op: ops.Constant) -> Quantization | None:
    """Its own, or in QDQ form that of the Dequantize ops that read it."""
    if op.quantization is not None:
        return op.quantization
    readers = (user for user, slot in op.output.uses if isinstance(user, ops.Dequantize) and slot == 0)
    schemes = set(map(constant_scales, readers))
    return schemes.pop() if len(schemes) == 1 else None


def _count(size: int, limit: int) -> int:
    return size if size <= limit else min(limit, _START)


def _limit(sizes: Sequence[int], limit: int, budget: int) -> int:
    """The size up to which arrays can be listed whole."""
    while limit > 1 and sum(_count(size, limit) for size in sizes) > budget:
        limit //= 2
    return limit


def _real(first: Array, shape: tuple[int, ...], scheme: Quantization) -> Array:
    """Dequantizes the first elements alone."""
    if scheme.axis is None:
        return scheme.dequantize(first)
    index = list(np.unravel_index(np.arange(first.size), shape))
    index[scheme.axis] //= scheme.block_size or 1
    where = tuple(index) if scheme.block_size else index[scheme.axis]
    each_alone = Quantization(scheme.dtype, scheme.scales[where], scheme.zero_points[where], 0, 1)
    return each_alone.dequantize(first)


def _listing(title: str, shape: tuple[int, ...], numbers: Array) -> dict[str, Any]:
    """The numbers go as the bytes of a JavaScript typed array, which holds each of them exactly."""
    if numbers.dtype.kind not in "iu" and numbers.dtype != np.float64:
        numbers = numbers.astype(
            np.int8 if is_integer(numbers.dtype) or numbers.dtype == bool else np.float32
        )
    data = numbers.astype(numbers.dtype.newbyteorder("<")).tobytes()
    return {
        "title": title,
        "shape": shape,
        "dtype": numbers.dtype.name,
        "bytes": base64.b64encode(data).decode(),
    }
