"""The elements of small tensors, as object arrays, so that numpy's own indexing moves them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from mir.core.types import Array, DType, Ratio, TensorType
from mir.symbolic.dim import Dim, Size, bounds

Element: TypeAlias = Size | float | Ratio | None

MAX_ELEMENTS = 64


def is_tracked(type: TensorType) -> bool:
    """Whether inference tracks the elements of tensors of this type."""
    if type.dtype is None or type.shape is None or type.quantization or type.containers:
        return False
    if type.dtype.kind not in "iub" and type.dtype not in (np.float32, np.float64):
        return False
    if not all(isinstance(dim, int) and dim <= MAX_ELEMENTS for dim in type.shape):
        return False
    return math.prod(cast("tuple[int, ...]", type.shape)) <= MAX_ELEMENTS


def elements_of(type: TensorType) -> Array | None:
    """None for a tensor that is not tracked. An element that is not known is None."""
    if not is_tracked(type):
        return None
    array = np.empty(cast("tuple[int, ...]", type.shape), object)
    if known := type.contents or type.reals:
        array.reshape(-1)[:] = known
    return array


def with_elements(type: TensorType, elements: object) -> TensorType:
    """The type with these elements, given in row-major order under any shape."""
    if elements is None or type.dtype is None or not is_tracked(type):
        return type
    flat = np.asarray(elements, object).reshape(-1).tolist()
    if flat and all(element is None for element in flat):
        return type
    if type.dtype.kind == "f":
        return replace(type, reals=tuple(flat))
    return replace(type, contents=tuple(_as_stored(element, type.dtype) for element in flat))


def _as_stored(element: Size | None, dtype: DType) -> Size | None:
    """The integer wrapped to the dtype, or None if unknown. Sizes are taken to fit in 32 bits."""
    if element is None:
        return None
    if dtype.kind == "b":
        return element if isinstance(element, Dim) else int(element)
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype.kind == "i" else 0
    if not isinstance(element, Dim):
        return (element - least) % (1 << bits) + least
    low, high = bounds(element)
    fits = least <= low and high < least + (1 << bits)
    return element if fits or (bits >= 32 and (least < 0 or low >= 0)) else None


def without_elements(type: TensorType) -> TensorType:
    return TensorType(type.dtype, type.shape, type.quantization, type.containers)


def symbols_of(type: TensorType) -> set[str]:
    """Every symbol that the type mentions."""
    sizes = [*(type.shape or ()), *(type.contents or ()), *(type.span or ())]
    for real in type.reals or ():
        if isinstance(real, Ratio):
            sizes += [real.numerator, real.denominator]
    return {name for size in sizes if isinstance(size, Dim) for name in size.symbols}
