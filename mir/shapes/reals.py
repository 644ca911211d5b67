"""Floats that are computed from sizes, as ratios of them.

A ratio is given only where rounding seldom or never changes it. `with_formula` records the float arithmetic
behind it, so that a run can find the sizes at which it does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from mir.core.types import DType, Ratio
from mir.symbolic.dim import Dim, Size, bounds, ceil_div
from mir.symbolic.rounding import FloatFormula

Real = float | Ratio

_MAX_EXACT_DENOMINATOR = 1 << 8
_MAX_EXACT_NUMERATOR = 1 << 22
_MAX_DENOMINATOR = 1000
_SIZES_TRIED = 1 << 16
_MAX_FORMULA_OPERATIONS = 200  # checked before each run at new sizes


def with_formula(
    ratio: Ratio | None, dtype: DType, function: Callable[..., Any] | None, operands: Sequence[object]
) -> Ratio | None:
    """The ratio as the result of `function` on the operands; None if the formula grows too long."""
    if ratio is None:
        return None
    terms = (each.formula if isinstance(each, Ratio) else each for each in operands)
    floats = tuple(term for term in terms if isinstance(term, FloatFormula | float))
    formula = FloatFormula(ratio.numerator, ratio.denominator, ratio.is_exact, dtype, function, floats)
    return replace(ratio, formula=formula) if formula.operation_count <= _MAX_FORMULA_OPERATIONS else None


def from_size(size: Size, dtype: DType) -> Real:
    return Ratio(size) if isinstance(size, Dim) else float(np.asarray(size).astype(dtype))


def as_size(real: Real) -> Size | None:
    """The integer that it is, if it is one."""
    if isinstance(real, Ratio):
        return real.numerator if real.denominator == 1 and real.is_exact else None
    return int(real) if math.isfinite(real) and real == int(real) else None


def rounded(real: Real, up: bool) -> Size | None:
    if isinstance(real, Ratio):
        parts = real.numerator, real.denominator
        return ceil_div(*parts) if up else parts[0] // parts[1]
    return (math.ceil(real) if up else math.floor(real)) if math.isfinite(real) else None


def add(a: Real, b: Real) -> Ratio | None:
    x, y = _as_ratio(a), _as_ratio(b)
    if x is None or y is None:
        return None
    if not (x.is_exact and y.is_exact) and as_size(x) is None and as_size(y) is None:
        return None
    numerator = x.numerator * y.denominator + y.numerator * x.denominator
    return Ratio(numerator, x.denominator * y.denominator, x.is_exact and y.is_exact)


def negate(a: Real) -> Real:
    return Ratio(-a.numerator, a.denominator, a.is_exact) if isinstance(a, Ratio) else -a


def multiply(a: Real, b: Real, dtype: DType) -> Ratio | None:
    x, y = _as_ratio(a), _as_ratio(b)
    if x and y and x.is_exact and y.is_exact:
        return Ratio(x.numerator * y.numerator, x.denominator * y.denominator)
    for real, scale in ((a, b), (b, a)):
        size = as_size(real)
        if size is not None and isinstance(scale, float):
            fraction = _fraction_for(scale, dtype, also_ceiling=True)
            if fraction is not None:
                return Ratio(size * fraction.numerator, fraction.denominator, is_exact=False)
    return None


def divide(a: Real, b: Real) -> Ratio | None:
    x, y = _as_ratio(a), _as_ratio(b)
    if not (x and y and x.is_exact and y.is_exact) or bounds(y.numerator)[0] < 1:
        return None
    is_exact = isinstance(y.numerator, int) and y.numerator.bit_count() == 1
    return Ratio(x.numerator * y.denominator, x.denominator * y.numerator, is_exact)


def scaled_size(size: Size, scale: Real, dtype: DType) -> Real | None:
    """floor(size * scale), with the product rounded to the dtype."""
    factor = from_size(size, dtype)
    if isinstance(factor, float) and isinstance(scale, float):
        with np.errstate(over="ignore"):
            return float(_floor_of_product(dtype.type(factor), dtype.type(scale)))
    if isinstance(scale, Ratio):
        product = multiply(Ratio(size), scale, dtype)
    else:
        fraction = _fraction_for(scale, dtype, also_ceiling=False)
        product = None if fraction is None else Ratio(size * fraction.numerator, fraction.denominator)
    if product is None:
        return None
    operands = with_formula(factor, dtype, None, ()) if isinstance(factor, Ratio) else factor, scale
    return with_formula(Ratio(product.numerator // product.denominator), dtype, _floor_of_product, operands)


def _floor_of_product(a: Any, b: Any) -> Any:
    return np.floor(a * b)


def _as_ratio(real: Real) -> Ratio | None:
    if isinstance(real, Ratio):
        return real
    if not math.isfinite(real):
        return None
    numerator, denominator = real.as_integer_ratio()
    is_short = abs(numerator) <= _MAX_EXACT_NUMERATOR and denominator <= _MAX_EXACT_DENOMINATOR
    return Ratio(numerator, denominator) if is_short else None


@lru_cache(maxsize=64)
def _fraction_for(scale: float, dtype: DType, also_ceiling: bool) -> Fraction | None:
    """The simple fraction near a scale, as 3/5 for 0.6, if both give the same results on small sizes."""
    if not 0 < scale <= _MAX_EXACT_NUMERATOR:
        return None
    fraction = Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
    if fraction == scale:
        return fraction
    sizes = np.arange(_SIZES_TRIED)
    products = sizes.astype(dtype) * dtype.type(scale)
    whole, rest = np.divmod(sizes * fraction.numerator, fraction.denominator)
    if not np.array_equal(np.floor(products), whole):
        return None
    ceilings_agree = np.array_equal(np.ceil(products), whole + (rest > 0))
    return fraction if ceilings_agree or not also_ceiling else None
