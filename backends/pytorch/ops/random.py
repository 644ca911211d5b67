"""Random draws. They follow PyTorch's distributions, but not its generator."""

from __future__ import annotations

import math
from typing import Literal

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Integer, Integers
from mir.importing.attributes import UnsupportedError

from .builder import Scalar, TorchBuilder
from .layout import broadcast_tensors
from .precision import in_float32
from .promotion import FLOAT32, FLOAT64, INT64
from .table import aten

Distribution = Literal["normal", "uniform"]


def _draw(b: TorchBuilder, distribution: Distribution, size: Integers, dtype: DType | None) -> Value:
    return b.add(
        ops.Random(b.ints(size), distribution=distribution, dtype=FLOAT32 if dtype is None else dtype)
    )


def _draw_like(b: TorchBuilder, distribution: Distribution, x: Value, dtype: DType | None = None) -> Value:
    return _draw(b, distribution, b.dims_of(x), x.known_dtype if dtype is None else dtype)


aten("rand")(lambda b, size, dtype=None: _draw(b, "uniform", size, dtype))
aten("randn")(lambda b, size, dtype=None: _draw(b, "normal", size, dtype))
aten("rand_like")(lambda b, input, dtype=None: _draw_like(b, "uniform", input, dtype))
aten("randn_like")(lambda b, input, dtype=None: _draw_like(b, "normal", input, dtype))


@aten()
def randperm(b: TorchBuilder, n: Integer, dtype: DType | None = INT64) -> Value:
    keys = _draw(b, "uniform", [n], FLOAT64)
    return b.tensor(b.add_all(ops.TopK(keys, b.scalar(n), axis=0))[1], dtype)


@aten()
def randint(
    b: TorchBuilder, high: Integer, size: Integers, low: Integer = 0, dtype: DType | None = INT64
) -> Value:
    count = b.compute(ops.Sub, high, low)
    if isinstance(count, int) and count > 2**53:
        raise UnsupportedError("its range holds more than 2**53 numbers")
    steps = b.times(_draw(b, "uniform", size, FLOAT64), b.tensor(count, FLOAT64))
    return b.tensor(b.plus(b.cast(steps, INT64), b.tensor(low, INT64)), dtype)


@aten()
def randint_like(
    b: TorchBuilder, input: Value, high: Integer, low: Integer = 0, dtype: DType | None = None
) -> Value:
    return randint(b, high, b.dims_of(input), low, input.known_dtype if dtype is None else dtype)


@aten("normal", "normal_functional")
@in_float32
def normal(
    b: TorchBuilder,
    input: Value | None = None,
    mean: Scalar = 0,
    std: Scalar = 1,
    size: Integers | None = None,
    dtype: DType | None = None,
) -> Value:
    if size is not None:
        noise = _draw(b, "normal", size, dtype)
    else:
        tensors = [x for x in (input, mean, std) if isinstance(x, Value) and x not in b.numbers]
        noise = _draw_like(b, "normal", broadcast_tensors(b, tensors)[0])
    return b.plus(b.times(noise, b.as_dtype_of(std, noise)), b.as_dtype_of(mean, noise))


@aten()
def uniform(b: TorchBuilder, input: Value, from_: Scalar = 0, to: Scalar = 1) -> Value:
    if (from_, to) == (0, 1):
        return _draw_like(b, "uniform", input)
    low, high = b.tensor(from_, FLOAT64), b.tensor(to, FLOAT64)
    shares = _draw_like(b, "uniform", input, FLOAT64)
    x = b.as_dtype_of(b.plus(b.times(shares, b.minus(high, low)), low), input)
    # Rounding must not reach the upper end.
    return b.select(b.binary(ops.Less, x, b.as_dtype_of(high, x)), x, b.as_dtype_of(low, x))


@aten()
@in_float32
def exponential(b: TorchBuilder, input: Value, lambd: float = 1) -> Value:
    """Never 0, since samplers divide by it."""
    shares = b.binary(ops.Max, _draw_like(b, "uniform", input), 2.0**-24)
    return b.divide(b.add(ops.Log1p(b.add(ops.Neg(shares)))), -lambd)


@aten()
@in_float32
def log_normal(b: TorchBuilder, input: Value, mean: float = 1, std: float = 2) -> Value:
    return b.add(ops.Exp(normal(b, input, mean, std)))


@aten()
@in_float32
def cauchy(b: TorchBuilder, input: Value, median: float = 0, sigma: float = 1) -> Value:
    angles = b.times(b.minus(_draw_like(b, "uniform", input), 0.5), math.pi)
    return b.plus(b.times(b.add(ops.Trigonometric(angles, function="tan")), sigma), median)


@aten("bernoulli.p", "bernoulli.float", "bernoulli.Tensor")
def bernoulli(b: TorchBuilder, input: Value, p: Scalar = 0.5) -> Value:
    shares = _draw_like(b, "uniform", input, FLOAT32)
    return b.as_dtype_of(b.binary(ops.Less, shares, b.tensor(p, FLOAT32)), input)


aten("bernoulli.default")(lambda b, input: bernoulli(b, input, input))


@aten()
def multinomial(b: TorchBuilder, input: Value, num_samples: Integer, replacement: bool = False) -> Value:
    """The largest of weight / exponential noise falls on each class in proportion to its weight."""
    weights = b.cast(input, FLOAT32 if input.known_dtype.itemsize < 4 else input.known_dtype)
    if not replacement or num_samples == 1:
        scores = b.divide(weights, exponential(b, weights))
        return b.add_all(ops.TopK(scores, b.scalar(num_samples), axis=-1))[1]
    totals = b.add(ops.Cumulative(b.cast(weights, FLOAT64), axis=-1))
    shares = _draw(b, "uniform", [*b.sizes(input)[:-1], num_samples], FLOAT64)
    marks = b.unsqueeze(b.times(shares, b.slice(totals, -1, -1)), [-1])
    passed = b.binary(ops.LessEqual, b.unsqueeze(totals, [-2]), marks)
    return b.add(ops.ReduceSum(b.cast(passed, INT64), axes=(-1,)))
