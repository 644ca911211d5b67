"""Dtype handling and arithmetic that several families of kernels share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from mir.core.types import Array, DType, finite_range, is_float, is_integer

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@functools.cache
def wide_dtype(dtype: DType) -> DType:
    """The dtype to compute in: float32 for narrower floats, a byte for narrower integers."""
    if is_float(dtype) and dtype.itemsize < 4:
        return np.dtype(np.float32)
    if is_integer(dtype) and dtype.kind not in "iu":
        return np.dtype(np.uint8 if dtype.name.startswith("u") else np.int8)
    return dtype


def widen(x: Array) -> Array:
    return x.astype(wide_dtype(x.dtype), copy=False)


def as_float(x: Array) -> Array:
    """float32 or float64; integers and booleans take the latter."""
    x = widen(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


@functools.cache
def extremes(dtype: DType) -> tuple[Any, Any]:
    """The values that lose every maximum and every minimum."""
    has_infinity = is_float(dtype) and np.isinf(widen(np.array(np.inf).astype(dtype)))
    return (-np.inf, np.inf) if has_infinity else finite_range(dtype)


def convert(x: Array, dtype: DType, *, saturate: bool = False) -> Array:
    """What Cast does."""
    x = np.asarray(x)
    if x.dtype == dtype:
        return x
    x = widen(x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x)
    if saturate and dtype.name.startswith("float8"):
        x = np.clip(as_float(x), *finite_range(dtype))
    elif x.dtype.kind == "f" and dtype.itemsize < 8 and dtype.kind in "iu":
        x = x.astype(np.int64)  # so that it wraps, on every machine
    return np.asarray(x).astype(dtype)


def round_into(x: Array, dtype: DType) -> Array:
    """Floats as the nearest values that an integer dtype holds; other dtypes just convert."""
    if is_integer(dtype):
        exact = x if dtype.itemsize < 4 else x.astype(np.float64)  # float32 cannot hold int32's bounds
        x = np.clip(np.rint(exact), *finite_range(dtype))
    return convert(x, dtype)


def _computing_in(prepare: Callable[[Array], Array], kernel: Kernel) -> Kernel:
    @functools.wraps(kernel)
    def wrapper(self: object, op: object, *operands: Array) -> Array | tuple[Array, ...]:
        dtype = operands[0].dtype
        results = kernel(self, op, *map(prepare, operands))
        if not isinstance(results, tuple):
            return convert(results, dtype)
        return tuple(convert(each, dtype) if each.dtype == results[0].dtype else each for each in results)

    return cast("Kernel", wrapper)


def widened(kernel: Kernel) -> Kernel:
    """The kernel sees only numpy's own wide dtypes. Its result returns to the first operand's dtype."""
    return _computing_in(widen, kernel)


def in_floats(kernel: Kernel) -> Kernel:
    """Like `widened`, and integers are computed in float64."""
    return _computing_in(as_float, kernel)


def divide(a: Array, b: Array) -> Array:
    """a / b, where integers truncate toward zero."""
    quotient: Array = a / b if a.dtype.kind in "fc" else (a - np.fmod(a, b)) // b
    return quotient


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """numpy's matmul. Integers go through BLAS too, in a float dtype that holds every partial sum."""
    if b.ndim == 2 and a.ndim > 2 and a.size and out is None:
        # One large product is much faster than a batch of small ones.
        return matmul(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    if a.dtype.kind in "iu" and a.size and b.size:
        bound = _magnitude(a) * _magnitude(b) * a.shape[-1]
        if bound <= 2**53:
            exact = np.float32 if bound <= 2**24 else np.float64
            product = convert(np.matmul(a.astype(exact), b.astype(exact)), np.result_type(a, b))
            if out is not None:
                out[...] = product
            return product
    return np.asarray(np.matmul(a, b, out=out))


def _magnitude(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def along_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def slice_axis(x: Array, axis: int, part: slice) -> Array:
    return x[(*[slice(None)] * axis, part)]


def slice_last(x: Array, parts: Iterable[slice]) -> Array:
    """A view that slices the last axes."""
    index: tuple[Any, ...] = (..., *parts)
    view: Array = x[index]
    return view


def integers(x: Array) -> list[int]:
    return [int(item) for item in x.reshape(-1).tolist()]
