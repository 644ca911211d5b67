"""Running totals, extremes and differences along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from mir import ops
from mir.core.types import DType, TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .arithmetic import isnan
from .builder import TorchBuilder
from .creation import full_like
from .layout import cat
from .precision import in_float32
from .promotion import BOOL
from .reduction import accumulated, reduce
from .special import logaddexp
from .table import Lowering, aten


def _total(function: str) -> Lowering:
    def lowering(b: TorchBuilder, input: Value, dim: int, dtype: DType | None = None) -> Value:
        x = accumulated(b, input, dtype)
        return b.add(ops.Cumulative(x, axis=dim, function=function)) if x.rank else x

    return lowering


aten("cumsum")(_total("sum"))
aten("cumprod")(_total("prod"))


def _scanned(
    outer: TorchBuilder,
    step: Callable[..., Sequence[Value]],
    starts: Sequence[Value],
    sequences: Sequence[Value],
    dim: int,
) -> list[Value]:
    """Each state that `step(builder, *state, *items)` passes through."""
    b = TorchBuilder(outer.graph.subgraph("step"))
    b.origin = outer.origin
    sequences = [outer.move_axis(x, dim, 0) for x in sequences]
    state = step(b, *(b.graph.typed_input(None, TensorType(x.dtype, x.dims[1:])) for x in sequences * 2))
    for result in (*state, *(b.add(ops.Identity(each)) for each in state)):
        b.graph.output(result)
    count = len(starts)
    results = outer.add_all(
        ops.Scan(*starts, *sequences, body=b.graph, carried_count=count, scanned_count=count)
    )
    return [outer.move_axis(x, 0, dim) for x in results[count:]]


def _extreme(comparison: type[ops.Binary]) -> Lowering:
    def step(b: TorchBuilder, best: Value, place: Value, x: Value, position: Value) -> list[Value]:
        wins = b.binary(ops.Or, b.binary(comparison, x, best), isnan(b, x))
        return [b.select(wins, x, best), b.select(wins, position, place)]

    def lowering(b: TorchBuilder, input: Value, dim: int) -> list[Value]:
        if input.rank == 0:
            return [input, b.scalar(0)]
        sequences = [input, b.expand_like(b.positions(input, dim), input)]
        return _scanned(b, step, [b.gather(x, 0, dim) for x in sequences], sequences, dim)

    return lowering


aten("cummax")(_extreme(ops.GreaterEqual))
aten("cummin")(_extreme(ops.LessEqual))


@aten()
@in_float32
def logcumsumexp(b: TorchBuilder, input: Value, dim: int) -> Value:
    if input.rank == 0:
        return input
    nothing = full_like(b, b.gather(input, 0, dim), -math.inf)
    return _scanned(b, lambda inner, total, x: [logaddexp(inner, total, x)], [nothing], [input], dim)[0]


@aten()
def diff(
    b: TorchBuilder,
    input: Value,
    n: int = 1,
    dim: int = -1,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    x = cat(b, [part for part in (prepend, input, append) if part is not None], dim)
    if n > 64:
        raise UnsupportedError(f"n={n} is past the limit of 64")
    difference: Any = ops.Xor if x.dtype == BOOL else ops.Sub
    for _ in range(n):
        x = b.binary(difference, b.slice(x, dim, 1), b.slice(x, dim, 0, -1))
    return x


@aten("trapezoid", "trapz")
def trapezoid(b: TorchBuilder, y: Value, x: Value | None = None, dx: float = 1, dim: int = -1) -> Value:
    sums = b.floating(b.plus(b.slice(y, dim, 1), b.slice(y, dim, 0, -1)))
    if x is None:
        return b.times(reduce(b, ops.ReduceSum, sums, dim, False), dx / 2)
    places = b.along_axis(x, dim, y.rank) if x.rank == 1 else b.unsqueeze(x, range(y.rank - x.rank))
    areas = b.times(*b.promote(sums, diff(b, places, 1, dim)))
    return b.divide(reduce(b, ops.ReduceSum, areas, dim, False), 2)
