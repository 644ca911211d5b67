"""PyTorch's type promotion."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from mir.core.types import DType, is_float

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))


def category(dtype: DType) -> int:
    return 0 if dtype == BOOL else 2 if is_float(dtype) else 1


def is_narrow_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def promote_types(a: DType, b: DType) -> DType:
    """Unlike in numpy, an integer never widens a float."""
    if a == b:
        return a
    if category(a) != category(b):
        return max(a, b, key=category)
    if is_float(a):
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    return np.promote_types(a, b)


def result_type(tensors: Sequence[DType], scalar_tensors: Sequence[DType], numbers: Sequence[DType]) -> DType:
    """Tensors of rank 0, and after them Python numbers, count only where they raise the category."""
    defaults = [(BOOL, INT64, FLOAT32)[category(dtype)] for dtype in numbers]
    tiers = [functools.reduce(promote_types, tier) for tier in (tensors, scalar_tensors, defaults) if tier]
    return max(tiers, key=category)
