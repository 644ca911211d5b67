"""Raises the arithmetic that exporters write for an activation back to one op."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial import Polynomial

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.passes.matching import (
    is_near,
    is_wide_float,
    made_by,
    made_only_for_this_use,
    single_number,
    unscaled,
    with_number,
)
from mir.rewrite import Rewriter, rule

_DEEPEST_POLYNOMIAL = 6


def _polynomial(value: Value, x: Value, depth: int = _DEEPEST_POLYNOMIAL) -> Polynomial | None:
    """`value` as a polynomial in x, so that one rule serves every way to bracket it."""
    if value is x:
        return Polynomial([0, 1])
    if (number := single_number(value)) is not None:
        return Polynomial([number]) if value.rank <= x.rank and math.isfinite(number) else None
    op = value.producer
    if depth == 0 or not isinstance(op, ops.Add | ops.Mul | ops.Div | ops.Pow):
        return None
    if (a := _polynomial(op.a, x, depth - 1)) is None or (b := _polynomial(op.b, x, depth - 1)) is None:
        return None
    if isinstance(op, ops.Add | ops.Mul):
        return a + b if isinstance(op, ops.Add) else a * b
    number = single_number(op.b)
    if isinstance(op, ops.Div):
        return a / number if number else None
    return a ** int(number) if number in (2, 3) else None


def _is_polynomial(value: Value, x: Value, *coefficients: float) -> bool:
    found = _polynomial(value, x)
    return (
        found is not None
        and len(found.coef) == len(coefficients)
        and all(map(is_near, found.coef.astype(float), coefficients))
    )


def _gated(x: Value, gate: Value) -> tuple[Operation, float] | None:
    """The activation that x * gate is a multiple of, and the multiple."""
    op = gate.producer
    if isinstance(op, ops.Sigmoid) and op.x is x:
        return ops.Silu(x), 1
    if (
        isinstance(op, ops.HardSigmoid)
        and op.x is x
        and is_near(op.alpha, type(op).alpha)
        and op.beta == type(op).beta
    ):
        return ops.HardSwish(x), 1
    if not isinstance(op, ops.Add) or (parts := with_number(op)) is None:
        return None
    curve, factor = unscaled(parts[0])
    if factor != parts[1]:
        return None
    if (erf := made_by(curve, ops.Erf)) and _is_polynomial(erf.x, x, 0, math.sqrt(0.5)):
        return ops.Gelu(x), 2 * factor
    if (tanh := made_by(curve, ops.Tanh)) and _is_polynomial(
        tanh.x, x, 0, ops.Gelu.TANH_SCALE, 0, ops.Gelu.TANH_SCALE * ops.Gelu.TANH_CUBIC
    ):
        return ops.Gelu(x, approximate=True), 2 * factor
    return None


@rule(ops.Mul, exact=False)
def raise_gated_activation(op: ops.Mul, rewriter: Rewriter) -> None:
    """Silu, HardSwish and Gelu are each x times a gate of x. A factor left over merges with the next."""
    if not is_wide_float(op):
        return
    (a, a_factor), (b, b_factor) = unscaled(op.a), unscaled(op.b)
    for x, gate in ((a, b), (b, a)):
        if gate.use_count == 1 and (found := _gated(x, gate)) is not None:
            activation, multiple = found
            y, factor = rewriter.add(activation), multiple * a_factor * b_factor
            return rewriter.replace(op, y if is_near(factor, 1) else rewriter.times(y, factor))


@rule(ops.Clip, exact=False)
def raise_hard_sigmoid(op: ops.Clip, rewriter: Rewriter) -> None:
    """clip(x + 3, 0, 6) is six times HardSigmoid."""
    add = made_only_for_this_use(op.x, ops.Add)
    parts = None if add is None else with_number(add)
    if (op.min, op.max) == (0, 6) and parts is not None and parts[1] == 3 and is_wide_float(op):
        rewriter.replace(op, rewriter.times(rewriter.add(ops.HardSigmoid(parts[0])), 6))


@rule(ops.Clip)
def raise_relu(op: ops.Clip, rewriter: Rewriter) -> None:
    if op.min == 0 and op.max in (None, np.inf) and is_wide_float(op):
        rewriter.replace(op, ops.Relu(op.x))


RULES = (raise_gated_activation, raise_hard_sigmoid, raise_relu)
