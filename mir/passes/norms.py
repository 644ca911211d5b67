"""Raises written-out LayerNorm and RMSNorm back to one op. The `affine` pass then folds their weights in."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.passes.matching import is_wide_float, made_by, single_number, with_number
from mir.rewrite import Rewriter, rule
from mir.symbolic.dim import all_static


def _under_root(value: Value) -> Value | None:
    op = value.producer
    is_root = isinstance(op, ops.Sqrt) or (isinstance(op, ops.Pow) and single_number(op.b) == 0.5)
    return op.inputs[0] if op is not None and is_root else None


def _under_inverse_root(value: Value) -> Value | None:
    op = value.producer
    if isinstance(op, ops.Rsqrt) or (isinstance(op, ops.Pow) and single_number(op.b) == -0.5):
        return op.inputs[0]
    if isinstance(op, ops.Reciprocal) or (isinstance(op, ops.Div) and single_number(op.a) == 1):
        return _under_root(op.inputs[-1])
    return None


def _is_square_of(value: Value, x: Value) -> bool:
    op = value.producer
    if isinstance(op, ops.Pow):
        return op.a is x and single_number(op.b) == 2
    return isinstance(op, ops.Mul) and op.a is x and op.b is x


def _trailing_mean(value: Value) -> tuple[Value, int] | None:
    """What `value` is the mean of, and the first of the trailing axes that it runs over."""
    mean = made_by(value, ops.ReduceMean)
    if mean is None or not mean.keep_dims:
        return None
    axes = sorted(mean.reduced_axes(mean.x.rank))
    return (mean.x, axes[0]) if axes and axes == list(range(axes[0], mean.x.rank)) else None


@rule(ops.Div, ops.Mul, exact=False)
def raise_norm(op: ops.Binary, rewriter: Rewriter) -> None:
    if not is_wide_float(op):
        return
    if isinstance(op, ops.Div):
        candidates = [(op.a, _under_root(op.b))]
    else:
        candidates = [(op.a, _under_inverse_root(op.b)), (op.b, _under_inverse_root(op.a))]
    for x, radicand in candidates:
        add = None if radicand is None else made_by(radicand, ops.Add)
        parts = None if add is None else with_number(add)
        mean = None if parts is None else _trailing_mean(parts[0])
        if parts is not None and mean is not None and _is_square_of(mean[0], x) and x.rank == op.output.rank:
            return rewriter.replace(op, _norm(rewriter, x, axis=mean[1], epsilon=parts[1]))


def _norm(rewriter: Rewriter, x: Value, *, axis: int, epsilon: float) -> ops.TrailingNorm:
    if (shape := all_static(x.dims[axis:])) is None:
        rewriter.decline("the normalised size is not fixed")
    ones = rewriter.constant(np.ones(shape, x.dtype))
    difference = made_by(x, ops.Sub)
    if difference is not None and _trailing_mean(difference.b) == (difference.a, axis):
        return ops.LayerNorm(difference.a, ones, axis=axis, epsilon=epsilon)
    return ops.RMSNorm(x, ones, axis=axis, epsilon=epsilon)


RULES = (raise_norm,)
