"""How stored integers stand for real numbers, and whose rounding an op on them follows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mir.base.errors import MirError
from mir.core.types import Array, DType, Shape, as_dtype, finite_range, is_integer
from mir.core.weights import LazyArray, MissingArray, loaded, read_only

Arithmetic = Literal["litert", "tflite_micro", "onnx", "pytorch"]
"""How an op computes on quantized tensors.

- "litert": in the fixed point of LiteRT's reference kernels.
- "tflite_micro": in that of TFLite Micro's, which round some ops otherwise.
- "onnx": it dequantizes its operands, computes in floats, and rounds half to even into the results that it
  gives a quantization. Its other results are floats. Products of 8-bit tensors are summed in integers.
- "pytorch": as "onnx", but it multiplies by the reciprocal of a result's scale, which decides ties.
"""

SCHEME_KEY = "mir.quantization_scheme"
"""The entry of a graph's metadata in which `mir.quantize` names its scheme."""

_FLOAT32 = np.dtype(np.float32)
_HALF_FLOATS = ("float16", "bfloat16")
_HASHED_SCALES = 32


class Quantization:
    """Integers of `dtype` stand for `scale * (integer - zero_point)`.

    Without an `axis`, one scale serves the tensor. With one, there is a scale for each index along it. With a
    `block_size` too, that many neighbours along the axis share a scale: `scale` is then an array of the
    tensor's shape, but with the number of blocks along the axis. One zero point may serve all the scales.
    """

    dtype: DType
    axis: int | None
    block_size: int | None
    stored_scales: Array | LazyArray
    """`scales`, with a dtype and a shape that are known without reading them. Only blocks can be lazy."""
    stored_zero_points: Array | LazyArray
    """Likewise, or a scalar that serves all."""

    def __init__(
        self,
        dtype: DTypeLike,
        scale: ArrayLike | LazyArray,
        zero_point: ArrayLike | LazyArray,
        axis: int | None = None,
        block_size: int | None = None,
    ) -> None:
        dtype = as_dtype(dtype)
        if not is_integer(dtype):
            raise MirError(f"a quantization needs an integer dtype, not {dtype.name}.")
        scales, zero_points = _as_scales(scale), _as_zero_points(zero_point, dtype)
        if block_size is None:
            scales, zero_points = _without_blocks(loaded(scales), loaded(zero_points), axis)
        else:
            _check_blocks(scales.shape, zero_points.shape, axis, block_size)
        if isinstance(zero_points, np.ndarray) and _are_alike(zero_points):
            zero_points = read_only(np.array(zero_points.flat[0], dtype))
        vars(self).update(
            dtype=dtype,
            axis=axis,
            block_size=block_size,
            stored_scales=scales,
            stored_zero_points=zero_points,
        )
        if isinstance(scales, np.ndarray):
            self._check_scales(scales)

    @property
    def scales(self) -> Array:
        """A scalar, a vector along `axis`, or one a block. float64 only where float32 is too coarse."""
        return loaded(self._checked_scales)

    @functools.cached_property
    def _checked_scales(self) -> Array:
        scales = loaded(self.stored_scales)
        if isinstance(self.stored_scales, LazyArray):
            self._check_scales(scales)
        return scales

    @functools.cached_property
    def zero_points(self) -> Array:
        """Of `dtype`, in the shape of `scales`."""
        return np.broadcast_to(loaded(self.stored_zero_points), self.stored_scales.shape)

    @functools.cached_property
    def scale(self) -> tuple[float, ...]:
        return tuple(self.scales.astype(np.float64).reshape(-1).tolist())

    @functools.cached_property
    def zero_point(self) -> tuple[int, ...]:
        return tuple(self.zero_points.astype(np.int64).reshape(-1).tolist())

    @functools.cached_property
    def common_zero_point(self) -> int | None:
        """The zero point, if all are the same."""
        points = loaded(self.stored_zero_points)
        return int(points.flat[0]) if _are_alike(points) else None

    @property
    def is_per_tensor(self) -> bool:
        return self.axis is None

    @property
    def real_dtype(self) -> DType:
        """Of the numbers that the integers stand for: float32, unless the scales are narrower."""
        return self.stored_scales.dtype if self.stored_scales.dtype.name in _HALF_FLOATS else _FLOAT32

    @property
    def is_missing(self) -> bool:
        """Whether the scales or zero points are among weights whose file is absent."""
        return any(isinstance(each, MissingArray) for each in (self.stored_scales, self.stored_zero_points))

    def fits(self, shape: Shape) -> bool:
        """Whether a tensor of this shape can have these scales. Symbolic dims pass."""
        if self.axis is None:
            return True
        if not 0 <= self.axis < len(shape):
            return False
        counts, size = self.stored_scales.shape, shape[self.axis]
        if self.block_size is None:
            return not isinstance(size, int) or counts == (size,)
        blocks = -(-size // self.block_size) if isinstance(size, int) else size
        wanted = (*shape[: self.axis], blocks, *shape[self.axis + 1 :])
        return len(counts) == len(shape) and all(
            not isinstance(dim, int) or dim == count for dim, count in zip(wanted, counts, strict=True)
        )

    def transposed(self, permutation: Sequence[int]) -> Quantization:
        """That of the tensor after `transpose(permutation)`."""
        if self.axis is None:
            return self
        axis = list(permutation).index(self.axis)
        if self.block_size is None:
            return Quantization(self.dtype, self.scales, self.zero_points, axis)
        parts = (each.transpose(permutation) for each in (self.scales, self.zero_points))
        return Quantization(self.dtype, next(parts), next(parts), axis, self.block_size)

    def spread(self, shape: Sequence[int]) -> tuple[Array, Array]:
        """The scales and the zero points, each shaped to broadcast against a tensor."""
        scales, points = self.scales, loaded(self.stored_zero_points)
        return spread(scales, shape, self.axis, self.block_size), spread(
            points, shape, self.axis, self.block_size
        )

    def dequantize(self, stored: Array, dtype: DTypeLike | None = None) -> Array:
        """The real numbers, by default in `real_dtype`. Each product is taken in float32."""
        scales, points = self.spread(stored.shape)
        steps: Array = stored.astype(np.float32 if stored.itemsize < 4 else np.float64)
        steps -= points.astype(steps.dtype)
        reals = steps.astype(np.float32, copy=False)
        reals *= scales.astype(np.float32, copy=False)
        return reals.astype(self.real_dtype if dtype is None else dtype, copy=False)

    def quantize(self, reals: Array, *, reciprocal: bool = False) -> Array:
        """The nearest stored integers, with ties to even as in ONNX. NaN gives the integer 0."""
        scales, points = self.spread(reals.shape)
        with np.errstate(all="ignore"):
            reals, scales = reals.astype(np.float32, copy=False), scales.astype(np.float32)
            ratios = np.asarray(reals * (1 / scales) if reciprocal else reals / scales)
            ratios = ratios.astype(self.real_dtype, copy=False)  # the division has the scale's precision
            exact = np.float32 if self.dtype.itemsize < 4 else np.float64
            steps = np.rint(ratios.astype(exact, copy=False)) + points.astype(exact)
            bounded = np.nan_to_num(np.asarray(np.clip(steps, *finite_range(self.dtype))), copy=False)
            return np.asarray(bounded).astype(self.dtype)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Quantization) or self._summary != other._summary:
            return False
        if self.stored_scales is other.stored_scales and self.stored_zero_points is other.stored_zero_points:
            return True
        return self.is_missing or (
            np.array_equal(self.scales, other.scales) and np.array_equal(self.zero_points, other.zero_points)
        )

    def __hash__(self) -> int:
        return hash(self._summary)

    @functools.cached_property
    def _summary(self) -> tuple[object, ...]:
        """Equal for equal quantizations, and made from only a few of the scales."""
        shape = self.stored_scales.shape
        step = math.prod(shape) // _HASHED_SCALES + 1
        sample = None if self.is_missing else tuple(self.scales.flat[::step].astype(np.float64).tolist())
        return self.dtype, self.axis, self.block_size, self.real_dtype, shape, sample

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantization, (
            self.dtype,
            self.stored_scales,
            self.stored_zero_points,
            self.axis,
            self.block_size,
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Quantization cannot change. Make another with the {name} that you want.")

    def __repr__(self) -> str:
        if self.block_size is None:
            parts = f"scale={self.scale}, zero_point={self.zero_point}, axis={self.axis}"
        else:
            parts = f"scale=<{self.stored_scales.shape}>, axis={self.axis}, block_size={self.block_size}"
        return f"Quantization({self.dtype.name!r}, {parts})"

    def _check_scales(self, scales: Array) -> None:
        if not np.isfinite(scales).all():
            raise MirError("a quantization's scales must be finite.")
        # A block's scale may be negative: 4-bit quantizers give the side with 8 steps to its largest weight.
        if self.block_size is None and (scales < 0).any():
            raise MirError("a quantization's scales must be finite, and not negative.")


def spread(parameter: Array, shape: Sequence[int], axis: int | None, block_size: int | None) -> Array:
    """Scales or zero points, shaped to broadcast against a tensor."""
    if parameter.size == 1:
        return parameter.reshape(())
    if axis is None:
        return parameter
    if not block_size:
        return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis))
    repeated = parameter.repeat(min(block_size, shape[axis]), axis)
    return repeated[(*[slice(None)] * axis, slice(shape[axis]))]


def _as_scales(scale: ArrayLike | LazyArray) -> Array | LazyArray:
    if isinstance(scale, LazyArray) and scale.dtype.name in ("float32", *_HALF_FLOATS):
        return scale
    scales = scale.read() if isinstance(scale, LazyArray) else np.asarray(scale)
    if scales.dtype.name not in ("float32", *_HALF_FLOATS):
        scales = scales.astype(np.float64)
        with np.errstate(all="ignore"):
            narrow = scales.astype(np.float32)
        scales = narrow if np.array_equal(narrow, scales) else scales
    return _frozen(scales)


def _as_zero_points(zero_point: ArrayLike | LazyArray, dtype: DType) -> Array | LazyArray:
    if isinstance(zero_point, LazyArray) and zero_point.dtype == dtype:
        return zero_point
    given = zero_point.read() if isinstance(zero_point, LazyArray) else np.asarray(zero_point)
    if given.dtype == dtype:
        return _frozen(given)
    points = given.astype(np.int64).astype(dtype)
    if not np.array_equal(points.astype(np.int64), given):
        raise MirError(f"a quantization's zero points must be whole numbers that {dtype.name} holds.")
    return read_only(points)


def _frozen(array: Array) -> Array:
    """The caller's later writes must not change a hashed value."""
    return read_only(array.copy()) if array.flags.writeable else array


def _are_alike(points: Array) -> bool:
    return points.size > 0 and (not any(points.strides) or bool((points == points.flat[0]).all()))


def _without_blocks(scales: Array, points: Array, axis: int | None) -> tuple[Array, Array]:
    counts_agree = points.ndim == 0 or points.size == scales.size
    if not counts_agree or not scales.size or (axis is None and scales.size > 1):
        raise MirError(
            f"a quantization has {scales.size} scales and {points.size} zero points. "
            "Give one of each, or one of each for every index of `axis`."
        )
    shape = () if axis is None else (-1,)
    return scales.reshape(shape), points.reshape(shape)


def _check_blocks(scales: tuple[int, ...], points: tuple[int, ...], axis: int | None, size: int) -> None:
    if size < 1 or axis is None or not 0 <= axis < len(scales):
        raise MirError(
            "blocks need a size of 1 or more, and scales with the tensor's rank, which has `axis`."
        )
    if points not in ((), scales):
        raise MirError(
            f"a quantization has scales of shape {scales} and zero points of shape {points}. "
            "Give one zero point, or one for each block."
        )
