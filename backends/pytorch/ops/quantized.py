"""PT2E's `quantized_decomposed` ops and ATen's fake quantization, as Quantize and Dequantize."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .arithmetic import add, clamp, mul, sub
from .builder import Scalar, TorchBuilder, wrap_axis
from .promotion import FLOAT32, FLOAT64, is_narrow_float
from .table import Lowering, aten, registrar

QUANTIZED: dict[str, Lowering] = {}
quantized = registrar(QUANTIZED)


def _known(x: Scalar) -> Any:
    return x.constant if isinstance(x, Value) else np.asarray(x)


def _fixed_zero_point(b: TorchBuilder, zero_point: Scalar, scale: Value, dtype: DType) -> Value | None:
    """A constant of the scale's shape, if the zero point is known and is a number of that dtype."""
    known = _known(zero_point)
    if known is None or not np.array_equal(known.astype(dtype), known):
        return None
    if not all(isinstance(dim, int) for dim in scale.dims):
        return b.expand_like(b.constant(known.reshape(()), dtype), scale) if known.size == 1 else None
    return b.constant(np.resize(known, scale.dims), dtype)


def _one(b: TorchBuilder, x: Scalar, dtype: DType | None) -> Value:
    """A number, or a tensor of one element, as a scalar."""
    if (known := _known(x)) is not None:
        return b.constant(known.reshape(()), dtype)
    assert isinstance(x, Value)
    return b.tensor(b.reshape(x, []), dtype)


def _quantize(
    b: TorchBuilder,
    x: Value,
    scale: Value,
    zero_point: Scalar,
    bounds: tuple[Scalar, Scalar],
    dtype: DType,
    axis: int | None = None,
) -> Value:
    """clamp(round(x * (1 / scale)) + zero_point), with a scalar scale or a vector along `axis`."""
    if dtype.kind not in "iu":
        raise UnsupportedError(f"quantizing to {dtype.name} is not supported")
    x = b.cast(x, scale.known_dtype)
    zero, scales = _fixed_zero_point(b, zero_point, scale, dtype), scale.constant
    if zero is None or scales is None:
        steps = b.add(ops.Round(b.times(x, _spread(b, b.divide(1, scale), axis, x))))
        return _store(b, b.plus(steps, _spread(b, b.as_dtype_of(zero_point, x), axis, x)), bounds, dtype)
    least, most = (b.static(bound, "range") for bound in bounds)
    limits = np.iinfo(dtype)
    # A range narrower than the dtype's is cut on the real side. Its ends round to themselves.
    low, high = (
        None if bound == limit else (bound - _known(zero).astype(np.float64)) * scales
        for bound, limit in ((least, limits.min), (most, limits.max))
    )
    if low is not None or high is not None:
        ends = [
            end
            if end is None
            else float(end)
            if axis is None
            else _spread(b, b.constant(end, x.dtype), axis, x)
            for end in (low, high)
        ]
        x = clamp(b, x, *ends)
    return b.add(ops.Quantize(x, scale, zero, axis=axis, reciprocal=True))


def _spread(b: TorchBuilder, parameter: Value, axis: int | None, x: Value) -> Value:
    return parameter if axis is None else b.along_axis(parameter, axis, x.rank)


def _store(b: TorchBuilder, steps: Value, bounds: tuple[Scalar, Scalar], dtype: DType) -> Value:
    """Rounds a tensor that is scaled and shifted already."""
    within = clamp(b, steps, *(b.static(bound, "range") for bound in bounds))
    return b.add(ops.Quantize(within, b.like(1, within), b.constant(0, dtype)))


def _dequantize(
    b: TorchBuilder, x: Value, scale: Value, zero_point: Scalar | None, dtype: DType | None, **layout: Any
) -> Value:
    known, dtype = scale.constant, FLOAT32 if dtype is None else dtype
    if known is not None and np.array_equal(known.astype(FLOAT32), known) and dtype != FLOAT64:
        scale = scale if scale.dtype == FLOAT32 else b.constant(known, FLOAT32)  # the same products
    zero = _fixed_zero_point(b, 0 if zero_point is None else zero_point, scale, x.known_dtype)
    if zero is not None:
        real = b.add(ops.Dequantize(x, scale, zero, **layout))
    else:  # it may be fractional, or lie outside the dtype
        assert zero_point is not None
        shift = b.reshape_like(b.as_dtype_of(zero_point, scale), scale)
        if "block_size" in layout:
            blocks = b.reshape(x, [*b.sizes(scale), layout["block_size"]])
            real = b.reshape_like(
                mul(b, sub(b, blocks, b.unsqueeze(shift, [-1])), b.unsqueeze(scale, [-1])), x
            )
        else:
            shift, factor = (_spread(b, each, layout.get("axis"), x) for each in (shift, scale))
            real = b.times(b.minus(b.as_dtype_of(x, scale), shift), factor)
    return b.cast(real, dtype)


@quantized()
def quantize_per_tensor(
    b: TorchBuilder,
    input: Value,
    scale: Scalar,
    zero_point: Scalar,
    quant_min: Scalar,
    quant_max: Scalar,
    dtype: DType,
) -> Value:
    bounds = (quant_min, quant_max)
    return _quantize(b, input, _one(b, scale, FLOAT32), _one(b, zero_point, None), bounds, dtype)


@quantized()
def dequantize_per_tensor(
    b: TorchBuilder,
    input: Value,
    scale: Scalar,
    zero_point: Scalar,
    quant_min: Scalar,
    quant_max: Scalar,
    dtype: DType,
    out_dtype: DType | None = None,
) -> Value:
    factor = _one(b, scale, FLOAT32 if out_dtype is None or out_dtype != FLOAT64 else FLOAT64)
    return _dequantize(b, input, factor, _one(b, zero_point, None), out_dtype)


@quantized()
def quantize_per_channel(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: DType,
) -> Value:
    scales = b.cast(scales, FLOAT32) if is_narrow_float(scales.known_dtype) else scales
    return _quantize(
        b, input, scales, zero_points, (quant_min, quant_max), dtype, wrap_axis(axis, input.rank)
    )


@quantized()
def dequantize_per_channel(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: DType,
    out_dtype: DType | None = None,
) -> Value:
    return _dequantize(b, input, scales, zero_points, out_dtype, axis=wrap_axis(axis, input.rank))


@quantized()
def quantize_per_token(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value,
    quant_min: int,
    quant_max: int,
    dtype: DType,
) -> Value:
    """Unlike the ops above, it adds the zero point before it rounds, which moves ties."""
    steps = add(b, mul(b, input, b.divide(1, scales)), zero_points)
    return _store(
        b,
        b.cast(steps, FLOAT32) if is_narrow_float(steps.known_dtype) else steps,
        (quant_min, quant_max),
        dtype,
    )


@quantized()
def dequantize_per_token(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value,
    quant_min: int,
    quant_max: int,
    dtype: DType,
    output_dtype: DType = FLOAT32,
) -> Value:
    if scales.dims != (*input.dims[:-1], 1):
        return b.cast(mul(b, sub(b, input, zero_points), scales), output_dtype)
    rows = b.flatten(b.unsqueeze(input, [0] * (input.rank == 1)), 0, -2)
    real = _dequantize(b, rows, _flat(b, scales), _flat(b, zero_points), output_dtype, axis=0)
    return b.reshape_like(real, input)


def _flat(b: TorchBuilder, x: Value) -> Value:
    return b.flatten(x) if x.constant is None else b.constant(x.constant.reshape(-1))


def _group_size(b: TorchBuilder, x: Value, group_size: int) -> int:
    width = b.static(b.size(x, -1), "width")
    if x.rank != 2 or width % min(group_size, width):
        raise UnsupportedError("its groups do not divide the rows of a matrix")
    return int(min(group_size, width))


@quantized()
def quantize_per_channel_group(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value,
    quant_min: int,
    quant_max: int,
    dtype: DType,
    group_size: int,
) -> Value:
    groups = b.reshape(input, [-1, _group_size(b, input, group_size)])
    scales, zero_points = (b.reshape(each, [-1, 1]) for each in (scales, zero_points))
    return b.reshape_like(
        quantize_per_token(b, groups, scales, zero_points, quant_min, quant_max, dtype), input
    )


@quantized()
def dequantize_per_channel_group(
    b: TorchBuilder,
    input: Value,
    scales: Value,
    zero_points: Value | None,
    quant_min: int,
    quant_max: int,
    dtype: DType,
    group_size: int,
    output_dtype: DType = FLOAT32,
) -> Value:
    size = _group_size(b, input, group_size)
    shape = [b.size(input, 0), b.compute(ops.FloorDiv, b.size(input, 1), size)]
    scales = scales if list(scales.dims) == shape else b.reshape(scales, shape)
    return _dequantize(b, input, scales, zero_points, output_dtype, axis=1, block_size=size)


quantized("convert_element_type")(lambda b, input, dtype: b.cast(input, dtype))


@aten(
    *(f"fake_quantize_per_{unit}_affine{end}" for unit in ("tensor", "channel") for end in ("", "_cachemask"))
)
def fake_quantize(
    b: TorchBuilder,
    input: Value,
    scale: Scalar,
    zero_point: Scalar,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> Value:
    if isinstance(zero_point, Value) and is_float(zero_point.known_dtype):
        raise UnsupportedError("a zero point that is no integer is not supported")
    dtypes = map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32"))
    dtype = next((x for x in dtypes if np.iinfo(x).min <= quant_min and quant_max <= np.iinfo(x).max), None)
    if dtype is None:
        raise UnsupportedError("its range does not fit in 32 bits")
    if axis is None:
        factor, zero_point = _one(b, scale, FLOAT32), _one(b, zero_point, None)
    else:
        factor, axis = b.tensor(scale, FLOAT32), wrap_axis(axis, input.rank)
    stored = _quantize(b, input, factor, zero_point, (quant_min, quant_max), dtype, axis)
    return _dequantize(b, stored, factor, zero_point, input.known_dtype, axis=axis)


quantized("fake_quant_per_channel")(
    lambda b, input, scales, zero_points, axis, quant_min, quant_max: fake_quantize(
        b, input, scales, b.cast(zero_points, np.int32), quant_min, quant_max, axis
    )
)
