"""Reductions and sorting."""

from __future__ import annotations

import math

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError

from .arithmetic import isnan
from .builder import Ints, TorchBuilder, listed, wrap_axis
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


def _position(op_class: type[ops.ArgReduce]) -> Lowering:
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
_register_extreme("max", ops.ReduceMax, _position(ops.ArgMax))
_register_extreme("min", ops.ReduceMin, _position(ops.ArgMin))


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
    if plain := {1: ops.ReduceSum, math.inf: ops.ReduceMax, -math.inf: ops.ReduceMin}.get(ord):
        return reduce(b, plain, magnitudes, dim, keepdim)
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
    extreme = reduce(b, ops.ReduceMax if ord > 0 else ops.ReduceMin, sums, outer, True)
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


@aten()
def topk(
    b: TorchBuilder, input: Value, k: Integer, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    if input.rank == 0:
        return [input, b.scalar(0)]
    return list(b.add_all(ops.TopK(input, b.scalar(k), axis=dim, largest=largest)))


@aten()
def sort(
    b: TorchBuilder, input: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    return topk(b, input, b.size(input, dim) if input.rank else 1, dim, descending)


aten("argsort")(lambda b, input, dim=-1, descending=False, stable=None: sort(b, input, dim, descending)[1])


@aten()
def kthvalue(b: TorchBuilder, input: Value, k: Integer, dim: int = -1, keepdim: bool = False) -> list[Value]:
    if input.rank == 0:
        return topk(b, input, k)
    last = b.constant([-1] if keepdim else -1, INT64)
    return [b.gather(result, last, dim) for result in topk(b, input, k, dim, largest=False)]


@aten()
def median(b: TorchBuilder, input: Value, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    if input.rank == 0:
        return topk(b, input, 1)[: 1 if dim is None else 2]
    x, axis = (b.flatten(input), 0) if dim is None else (input, dim)
    middle = b.compute(ops.FloorDiv, b.compute(ops.Add, b.size(x, axis), 1), 2)
    values, positions = kthvalue(b, x, middle, axis, keepdim)
    if is_float(x.known_dtype):  # any NaN is the median
        missing = isnan(b, x)
        has_nan = reduce(b, ops.ReduceMax, missing, axis, keepdim)
        values = b.select(has_nan, math.nan, values)
        positions = b.select(has_nan, _position(ops.ArgMax)(b, missing, axis, keepdim), positions)
    return [values] if dim is None else [values, positions]
