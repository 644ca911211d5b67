"""Roots, exponentials, logarithms, and the circular and special functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value

from .arithmetic import isinf, isnan, mul
from .builder import Scalar, TorchBuilder
from .precision import in_float32
from .promotion import FLOAT64
from .table import ATEN, aten


def _register(op_class: type[ops.Unary], *names: str, **attributes: Any) -> None:
    aten(*names)(lambda b, input: b.add(op_class(b.floating(input), **attributes)))


for _class in (ops.Sqrt, ops.Rsqrt, ops.Reciprocal, ops.Exp, ops.Log, ops.Log2, ops.Log10, ops.Tanh):
    _register(_class, _class.__name__.lower())
for _special in (ops.Expm1, ops.Log1p, ops.Erf, ops.Erfc, ops.Erfinv):
    _register(_special, _special.__name__.lower(), f"special_{_special.__name__.lower()}")
_register(ops.Lgamma, "lgamma", "special_gammaln")
_register(ops.Sigmoid, "sigmoid", "special_expit")
for _name in ("sin", "cos", "tan", "sinh", "cosh"):
    _register(ops.Trigonometric, _name, function=_name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(ops.Trigonometric, f"a{_name}", f"arc{_name}", function=f"a{_name}")

aten("deg2rad")(lambda b, input: mul(b, b.floating(input), math.pi / 180))
aten("rad2deg")(lambda b, input: mul(b, b.floating(input), 180 / math.pi))
aten("exp2", "special_exp2")(lambda b, input: b.binary(ops.Pow, 2, b.floating(input)))
aten("atan2", "arctan2")(lambda b, input, other: b.add(ops.Atan2(*b.promote(input, other, floating=True))))
aten("float_power")(
    lambda b, input, exponent: b.add(ops.Pow(b.tensor(input, FLOAT64), b.tensor(exponent, FLOAT64)))
)


@aten()
@in_float32
def hypot(b: TorchBuilder, input: Value, other: Value) -> Value:
    """Huge and tiny operands are scaled by a power of two, which is exact, so that their squares fit."""
    x, y = b.promote(input, other, floating=True)
    reach = np.finfo(x.known_dtype).maxexp
    size = b.binary(ops.Max, b.add(ops.Abs(x)), b.add(ops.Abs(y)))
    edge, factor = 2.0 ** (reach * 3 // 8), 2.0 ** (reach * 3 // 4)
    scale = b.select(b.binary(ops.Greater, size, edge), b.like(1 / factor, x), 1)
    scale = b.select(b.binary(ops.Less, size, 1 / edge), factor, scale)
    p, q = b.times(x, scale), b.times(y, scale)
    length = b.divide(b.add(ops.Sqrt(b.plus(b.times(p, p), b.times(q, q)))), scale)
    return b.select(b.binary(ops.Or, isinf(b, x), isinf(b, y)), math.inf, length)  # even beside a NaN


@aten()
@in_float32
def logaddexp(b: TorchBuilder, input: Scalar, other: Scalar, *, log_of_base: float = 1) -> Value:
    x, y = b.promote(input, other, floating=True)
    # Equal infinities have no difference.
    gap = b.select(b.binary(ops.Equal, x, y), 0, b.add(ops.Abs(b.minus(x, y))))
    excess = b.add(ops.Softplus(b.times(gap, -log_of_base)))
    return b.plus(b.binary(ops.Max, x, y), b.scaled(excess, 1 / log_of_base))


aten("logaddexp2")(functools.partial(logaddexp, log_of_base=math.log(2)))


@aten("logit", "special_logit")
@in_float32
def logit(b: TorchBuilder, input: Value, eps: float | None = None) -> Value:
    x = b.floating(input)
    if eps is not None and eps >= 0:  # the lower bound wins where the two cross
        low = b.like(eps, x)
        x = b.select(b.binary(ops.Less, x, low), low, b.binary(ops.Min, x, b.minus(1, low)))
    return b.add(ops.Log(b.divide(x, b.minus(1, x))))


@aten("xlogy", "special_xlogy")
@in_float32
def xlogy(b: TorchBuilder, input: Scalar, other: Scalar, *, log: type[ops.Unary] = ops.Log) -> Value:
    x, y = b.promote(input, other, floating=True)
    is_zero = b.binary(ops.And, b.binary(ops.Equal, x, 0), b.add(ops.Not(isnan(b, y))))
    return b.select(is_zero, 0, b.times(x, b.add(log(y))))


aten("special_xlog1py")(functools.partial(xlogy, log=ops.Log1p))


@aten()
def special_entr(b: TorchBuilder, input: Value) -> Value:
    return b.select(b.binary(ops.Less, input, 0), -math.inf, b.add(ops.Neg(xlogy(b, input, input))))


@aten("sinc", "special_sinc")
@in_float32
def sinc(b: TorchBuilder, input: Value) -> Value:
    angle = b.times(b.floating(input), math.pi)
    return b.select(b.binary(ops.Equal, angle, 0), 1, b.divide(ATEN["sin"](b, angle), angle))


@aten()
@in_float32
def special_ndtr(b: TorchBuilder, input: Value) -> Value:
    return b.times(b.add(ops.Erfc(b.times(b.floating(input), -math.sqrt(0.5)))), 0.5)


@aten("mvlgamma", "special_multigammaln")
@in_float32
def mvlgamma(b: TorchBuilder, input: Value, p: int) -> Value:
    x = b.floating(input)
    shifted = b.minus(b.unsqueeze(x, [-1]), b.times(b.as_dtype_of(b.arange(0, p), x), 0.5))
    total = b.add(ops.ReduceSum(b.add(ops.Lgamma(shifted)), axes=(-1,)))
    return b.plus(total, p * (p - 1) / 4 * math.log(math.pi))
