"""Reductions and sorting."""

from __future__ import annotations

import math

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .arithmetic import isnan
from .builder import Ints, TorchBuilder, listed, wrap_axis
from .precision import in_float32
from .promotion import BOOL, FLOAT32, INT64, is_narrow_float
from .table import Lowering, aten


def reduced_axes(x: Value, dim: Ints | None) -> tuple[int, ...]:
    """No dims, or an empty list, stands for all."""
    named = sorted(wrap_axis(each, x.rank) for each in listed(dim))
    return tuple(named if named and x.rank else range(x.rank))


def reduce(b: TorchBuilder, op_class: type[ops.Reduce], x: Value, dim: Ints | None, keepdim: bool) -> Value:
    return b.add(op_class(x, axes=reduced_axes(x, dim), keep_dims=keepdim))


def accumulated(b: TorchBuilder, x: Value, dtype: DType | None) -> Value:
    """Integers and booleans add up in int64."""
    return b.tensor(x, INT64 if dtype is None and not is_float(x.known_dtype) else dtype)


def _total(op_class: type[ops.Reduce]) -> Lowering:
    return lambda b, input, dim=None, keepdim=False, dtype=None: reduce(
        b, op_class, accumulated(b, input, dtype), dim, keepdim
    )


def _truth(op_class: type[ops.Reduce]) -> Lowering:
    def lowering(b: TorchBuilder, input: Value, dim: Ints | None = None, keepdim: bool = False) -> Value:
        result = b.cast(input, BOOL)
        if dim is None or listed(dim):  # here alone, an empty list reduces nothing
            result = reduce(b, op_class, result, dim, keepdim)
        return b.as_dtype_of(result, input) if input.dtype == "uint8" else result

    return lowering


def position_of(op_class: type[ops.ArgReduce]) -> Lowering:
    def lowering(b: TorchBuilder, input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        x = b.cast(input, "uint8") if input.dtype == BOOL else input
        if dim is not None and x.rank:
            return b.add(op_class(x, axis=dim, keep_dims=keepdim))
        return b.unsqueeze(b.add(op_class(b.flatten(x), axis=0)), range(x.rank if keepdim else 0))

    return lowering


def _register_extreme(name: str, op_class: type[ops.Reduce], position: Lowering) -> None:
    aten(f"a{name}")(lambda b, input, dim=(), keepdim=False: reduce(b, op_class, input, dim, keepdim))
    aten(f"arg{name}")(position)

    @aten(name)
    def extreme(b: TorchBuilder, input: Value, dim: int | None = None, keepdim: bool = False) -> list[Value]:
        values = reduce(b, op_class, input, dim, keepdim)
        return (
            [values, position(b, input, dim, keepdim)]
            if dim is not None and b.needs_all_results
            else [values]
        )


aten("sum")(_total(ops.ReduceSum))
aten("prod")(_total(ops.ReduceProd))
aten("mean")(_total(ops.ReduceMean))
aten("any")(_truth(ops.ReduceMax))
aten("all")(_truth(ops.ReduceMin))
_register_extreme("max", ops.ReduceMax, position_of(ops.ArgMax))
_register_extreme("min", ops.ReduceMin, position_of(ops.ArgMin))


@aten()
def aminmax(b: TorchBuilder, input: Value, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return [reduce(b, op_class, input, dim, keepdim) for op_class in (ops.ReduceMin, ops.ReduceMax)]


@aten("logsumexp", "special_logsumexp")
def logsumexp(b: TorchBuilder, input: Value, dim: Ints, keepdim: bool = False) -> Value:
    return reduce(b, ops.ReduceLogSumExp, b.floating(input), dim, keepdim)


@aten()
def count_nonzero(b: TorchBuilder, input: Value, dim: Ints | None = None) -> Value:
    return reduce(b, ops.ReduceSum, b.cast(b.cast(input, BOOL), INT64), dim, False)


@aten()
def nansum(
    b: TorchBuilder, input: Value, dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Value:
    return reduce(b, ops.ReduceSum, accumulated(b, b.select(isnan(b, input), 0, input), dtype), dim, keepdim)


@aten()
@in_float32
def nanmean(
    b: TorchBuilder, input: Value, dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Value:
    total = nansum(b, input, dim, keepdim, dtype)
    return b.divide(
        total, reduce(b, ops.ReduceSum, b.as_dtype_of(b.add(ops.Not(isnan(b, input))), total), dim, keepdim)
    )


def moments(b: TorchBuilder, x: Value, dim: Ints | None, correction: float = 0) -> tuple[Value, Value]:
    """Variance and mean, with the reduced axes kept, in float32 at least."""
    x = b.cast(x, FLOAT32) if is_narrow_float(x.known_dtype) else x
    mean = reduce(b, ops.ReduceMean, x, dim, True)
    deviation = b.minus(x, mean)
    squares = b.times(deviation, deviation)
    if correction == 0:
        return reduce(b, ops.ReduceMean, squares, dim, True), mean
    count = b.count(x, reduced_axes(x, dim))
    if isinstance(count, int):
        freedom = b.like(max(count - correction, 0), x)
    else:
        freedom = b.add(ops.Relu(b.minus(b.as_dtype_of(count, x), correction)))
    return b.divide(reduce(b, ops.ReduceSum, squares, dim, True), freedom), mean


def _spread(*, root: bool, with_mean: bool) -> Lowering:
    def lowering(
        b: TorchBuilder,
        input: Value,
        dim: Ints | None = None,
        correction: float | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
    ) -> list[Value]:
        variance, mean = moments(b, input, dim, int(unbiased) if correction is None else correction)
        results = [b.add(ops.Sqrt(variance)) if root else variance, mean][: 1 + with_mean]
        dropped = () if keepdim else reduced_axes(input, dim)
        return [b.as_dtype_of(b.squeeze(result, dropped), input) for result in results]

    return lowering


aten("var")(_spread(root=False, with_mean=False))
aten("std")(_spread(root=True, with_mean=False))
aten("var_mean")(_spread(root=False, with_mean=True))
aten("std_mean")(_spread(root=True, with_mean=True))


@aten("linalg_vector_norm")
def vector_norm(
    b: TorchBuilder,
    input: Value,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    x = b.tensor(input, dtype)
    if ord == 2:
        return reduce(b, ops.FrobeniusNorm, x, dim, keepdim)
    if ord == 0:
        return reduce(b, ops.ReduceSum, b.as_dtype_of(b.cast(x, BOOL), x), dim, keepdim)
    magnitudes = b.add(ops.Abs(x))
    if ord == math.inf:
        return _largest_magnitude(b, magnitudes, dim, keepdim)
    if plain := {1: ops.ReduceSum, -math.inf: ops.ReduceMin}.get(ord):
        return reduce(b, plain, magnitudes, dim, keepdim)
    return _power_norm(b, magnitudes, ord, dim, keepdim)


def _largest_magnitude(b: TorchBuilder, magnitudes: Value, dim: Ints | None, keepdim: bool) -> Value:
    """0 over nothing, where ReduceMax gives minus infinity."""
    largest = reduce(b, ops.ReduceMax, magnitudes, dim, keepdim)
    sizes = [magnitudes.dims[axis] for axis in reduced_axes(magnitudes, dim)]
    return largest if all(isinstance(size, int) and size for size in sizes) else b.binary(ops.Max, largest, 0)


@in_float32
def _power_norm(b: TorchBuilder, magnitudes: Value, ord: float, dim: Ints | None, keepdim: bool) -> Value:
    return b.binary(
        ops.Pow, reduce(b, ops.ReduceSum, b.binary(ops.Pow, magnitudes, ord), dim, keepdim), 1 / ord
    )


@aten("norm", "frobenius_norm")
def norm(
    b: TorchBuilder,
    input: Value,
    p: float | str | None = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    if p == "nuc":
        raise UnsupportedError("the nuclear norm is not supported")
    return vector_norm(b, input, 2 if p is None or p == "fro" else float(p), dim, keepdim, dtype)


@aten("linalg_matrix_norm")
def matrix_norm(
    b: TorchBuilder,
    input: Value,
    ord: float | str = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    if ord == "fro":
        return vector_norm(b, input, 2, dim, keepdim, dtype)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise UnsupportedError(f"the matrix norm of order {ord} is not supported")
    inner, outer = listed(dim) if abs(ord) == 1 else listed(dim)[::-1]
    sums = vector_norm(b, input, 1, inner, True, dtype)
    extreme = (
        _largest_magnitude(b, sums, outer, True) if ord > 0 else reduce(b, ops.ReduceMin, sums, outer, True)
    )
    return extreme if keepdim else b.squeeze(extreme, reduced_axes(input, dim))


@aten()
def linalg_norm(
    b: TorchBuilder,
    input: Value,
    ord: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    if ord is not None and len(reduced_axes(input, dim)) == 2:
        return matrix_norm(b, input, ord, listed(dim) or (0, 1), keepdim, dtype)
    return norm(b, input, ord, dim, keepdim, dtype)
