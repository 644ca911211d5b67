"""Sorting, and the statistics that rest on it."""

from __future__ import annotations

import math

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError

from .arithmetic import isnan, lerp
from .builder import Scalar, TorchBuilder, wrap_axis
from .promotion import INT64
from .reduction import position_of, reduce
from .table import Lowering, aten

_TO_WHOLE_RANK = {"lower": ops.Floor, "higher": ops.Ceil, "nearest": ops.Round}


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
aten("msort")(lambda b, input: sort(b, input, 0)[0])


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
        positions = b.select(has_nan, position_of(ops.ArgMax)(b, missing, axis, keepdim), positions)
    return [values] if dim is None else [values, positions]


def _quantile(*, skips_nan: bool) -> Lowering:
    def lowering(
        b: TorchBuilder,
        input: Value,
        q: Scalar,
        dim: int | None = None,
        keepdim: bool = False,
        interpolation: str = "linear",
    ) -> Value:
        if interpolation not in ("linear", "midpoint", *_TO_WHOLE_RANK):
            raise UnsupportedError(f"interpolation={interpolation!r} is not supported")
        if dim is None or input.rank == 0:
            rows = b.unsqueeze(b.flatten(input), range(input.rank if keepdim else 0))
        else:
            axis = wrap_axis(dim, input.rank)
            rows = b.unsqueeze(b.move_axis(input, axis, -1), [axis] if keepdim else [])
        rows, shares = sort(b, rows)[0], b.as_dtype_of(q, input)  # NaN sorts last
        last = b.as_dtype_of(b.compute(ops.Sub, b.size(rows, -1), 1), input)
        missing = reduce(b, ops.ReduceSum, b.as_dtype_of(isnan(b, rows), input), -1, True)
        if skips_nan:
            ranks = b.times(b.flatten(shares), b.add(ops.Relu(b.minus(last, missing))))
        else:
            ranks = b.select(b.binary(ops.Greater, missing, 0), last, b.times(b.flatten(shares), last))

        def at(rounding: type[ops.Unary]) -> Value:
            return b.add(ops.GatherElements(rows, b.cast(b.add(rounding(ranks)), INT64), axis=-1))

        if interpolation in _TO_WHOLE_RANK:
            found = at(_TO_WHOLE_RANK[interpolation])
        else:
            weight = 0.5 if interpolation == "midpoint" else b.minus(ranks, b.add(ops.Floor(ranks)))
            found = lerp(b, at(ops.Floor), at(ops.Ceil), weight)
        return b.move_axis(found, -1, 0) if shares.rank else b.squeeze(found, [-1])

    return lowering


aten("quantile")(_quantile(skips_nan=False))
aten("nanquantile")(_quantile(skips_nan=True))
