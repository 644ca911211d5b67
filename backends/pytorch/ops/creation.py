"""Making, converting and copying tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.graph.builder import Integer, Integers
from mir.importing.attributes import UnsupportedError

from .builder import Scalar, TorchBuilder
from .promotion import FLOAT32, FLOAT64, INT64
from .table import aten


def _or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


@aten()
def full(b: TorchBuilder, size: Integers, fill_value: Scalar, dtype: DType | None = None) -> Value:
    fill = b.tensor(fill_value, dtype)
    return b.broadcast(fill, size) if size else fill


@aten()
def full_like(b: TorchBuilder, input: Value, fill_value: Scalar, dtype: DType | None = None) -> Value:
    return b.expand_like(b.tensor(fill_value, _or(dtype, input.known_dtype)), input)


@aten()
def new_full(
    b: TorchBuilder, input: Value, size: Integers, fill_value: Scalar, dtype: DType | None = None
) -> Value:
    return full(b, size, fill_value, _or(dtype, input.known_dtype))


def _register_filled(name: str, fill: float) -> None:
    aten(name)(lambda b, size, dtype=None: full(b, size, fill, dtype))
    aten(f"{name}_like")(lambda b, input, dtype=None: full_like(b, input, fill, dtype))
    aten(f"new_{name}")(lambda b, input, size, dtype=None: new_full(b, input, size, fill, dtype))


_register_filled("zeros", 0.0)
_register_filled("ones", 1.0)
_register_filled("empty", 0.0)
aten("empty_strided")(lambda b, size, stride, dtype=None: full(b, size, 0.0, dtype))
aten("empty_permuted")(lambda b, size, physical_layout, dtype=None: full(b, size, 0.0, dtype))
aten("new_empty_strided")(lambda b, input, size, stride, dtype=None: new_full(b, input, size, 0, dtype))
aten("scalar_tensor")(lambda b, s, dtype=None: b.tensor(s, _or(dtype, FLOAT32)))
aten("fill")(lambda b, input, value: full_like(b, input, value))
aten("zero")(lambda b, input: full_like(b, input, 0))


def _is_whole(x: Scalar) -> bool:
    if isinstance(x, Value):
        return not is_float(x.known_dtype)
    return float(x).is_integer() and abs(x) < 2**53


@aten()
def arange(
    b: TorchBuilder, end: Scalar, start: Scalar = 0, step: Scalar = 1, dtype: DType | None = None
) -> Value:
    # A bound counts as a Python number even where it is a tensor, and steps add up in double precision.
    bounds = (start, end, step)
    is_real = is_float(b.result_type(*bounds))
    dtype = _or(dtype, FLOAT32 if is_real else INT64)
    numbers = [x for x in bounds if not isinstance(x, Value)]
    if not is_real or all(map(_is_whole, bounds)):
        return b.cast(b.add(ops.Range(*(b.tensor(x, INT64) for x in bounds))), dtype)
    if not is_float(dtype):
        raise UnsupportedError("an integer range has fractional bounds")
    if len(numbers) < 3:
        return b.cast(b.add(ops.Range(*(b.tensor(x, FLOAT64) for x in bounds))), dtype)
    first, last, stride = numbers
    places = b.cast(b.arange(0, math.ceil((last - first) / stride)), FLOAT64)  # no engine recounts it
    return b.cast(b.plus(b.times(places, stride), first), dtype)


@aten()
def linspace(
    b: TorchBuilder, start: Scalar, end: Scalar, steps: Integer, dtype: DType | None = None
) -> Value:
    """Each half counts from its own end. With an integer dtype, the ends are truncated first."""
    dtype = _or(dtype, FLOAT32)
    first, last = (b.cast(b.tensor(x, FLOAT64 if is_float(dtype) else dtype), FLOAT64) for x in (start, end))
    gaps = b.tensor(b.compute(ops.Max, b.compute(ops.Sub, steps, 1), 1), FLOAT64)
    step, places = b.divide(b.minus(last, first), gaps), b.cast(b.arange(0, steps), FLOAT64)
    rising, falling = (
        b.plus(first, b.times(step, places)),
        b.minus(last, b.times(step, b.minus(gaps, places))),
    )
    return b.cast(b.select(b.binary(ops.Less, b.times(places, 2), gaps), rising, falling), dtype)


@aten()
def logspace(
    b: TorchBuilder, start: Scalar, end: Scalar, steps: Integer, base: float = 10, dtype: DType | None = None
) -> Value:
    return b.cast(b.binary(ops.Pow, base, linspace(b, start, end, steps, FLOAT64)), _or(dtype, FLOAT32))


@aten()
def eye(b: TorchBuilder, n: Integer, m: Integer | None = None, dtype: DType | None = None) -> Value:
    rows, columns = b.unsqueeze(b.arange(0, n), [1]), b.arange(0, n if m is None else m)
    return b.cast(b.binary(ops.Equal, rows, columns), _or(dtype, FLOAT32))


def _register_window(name: str, weights: Sequence[float]) -> None:
    @aten(name)
    def window(
        b: TorchBuilder, window_length: Integer, periodic: bool = True, dtype: DType | None = None
    ) -> Value:
        if window_length == 1:
            return full(b, [1], 1.0, dtype)
        period = b.tensor(b.compute(ops.Sub, window_length, 0 if periodic else 1), FLOAT64)
        turns = b.divide(b.cast(b.arange(0, window_length), FLOAT64), period)
        total = b.tensor(weights[0], FLOAT64)
        for harmonic, weight in enumerate(weights[1:], 1):
            wave = b.add(ops.Trigonometric(b.times(turns, 2 * math.pi * harmonic), function="cos"))
            total = b.plus(total, b.times(wave, weight))
        return b.cast(total, _or(dtype, FLOAT32))


_register_window("hann_window", (0.5, -0.5))
_register_window("hamming_window", (0.54, -0.46))
_register_window("blackman_window", (0.42, -0.5, 0.08))


@aten()
def kaiser_window(
    b: TorchBuilder,
    window_length: Integer,
    periodic: bool = True,
    beta: float = 12.0,
    dtype: DType | None = None,
) -> Value:
    """I0(beta * sqrt(r)) / I0(beta), by the Bessel function's power series in r."""
    if window_length == 1:
        return full(b, [1], 1.0, dtype)
    if abs(beta) > 700:
        raise UnsupportedError(f"beta={beta} overflows")
    orders = np.arange(int(abs(beta)) + 20)  # the terms peak at beta / 2, and have vanished by here
    terms = np.cumprod(np.append(1, (beta / 2 / orders[1:]) ** 2))
    half = b.divide(b.tensor(b.compute(ops.Sub, window_length, 0 if periodic else 1), FLOAT64), 2)
    offsets = b.divide(b.minus(b.cast(b.arange(0, window_length), FLOAT64), half), half)
    r = b.unsqueeze(b.minus(1, b.times(offsets, offsets)), [1])
    powers = b.binary(ops.Pow, r, b.constant(orders, FLOAT64))
    return b.cast(b.add(ops.MatMul(powers, b.constant(terms / terms.sum()))), _or(dtype, FLOAT32))


@aten("clone", "contiguous", "alias", "detach", "lift_fresh", "lift_fresh_copy", "positive")
def clone(b: TorchBuilder, input: Value) -> Value:
    return input


@aten("to", "_to_copy", "type_as")
def to(
    b: TorchBuilder, input: Value, dtype: DType | None = None, other: Value | None = None, copy: bool = False
) -> Value:
    return b.tensor(input, dtype if other is None else other.known_dtype)


@aten()
def copy(b: TorchBuilder, input: Value, src: Scalar) -> Value:
    source = b.as_dtype_of(src, input)
    return b.expand_like(b.squeeze(source, range(source.rank - input.rank)), input)
