"""Floats that are computed from sizes. A result is known only where rounding cannot change it.

Sizes are taken to stay below 2**22, where float32 still has two bits to spare.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from mir.core.types import DType, Ratio
from mir.symbolic.dim import Dim, Size, bounds, ceil_div

Real = float | Ratio

_MAX_EXACT_DENOMINATOR = 1 << 8
_MAX_EXACT_NUMERATOR = 1 << 22
_MAX_DENOMINATOR = 1000
_SIZES_TRIED = 1 << 16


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


def scaled_size(size: Size, scale: Real, dtype: DType) -> Size | None:
    """floor(size * scale), with the product rounded to the dtype."""
    if isinstance(scale, Ratio):
        product = multiply(Ratio(size), scale, dtype)
        return None if product is None else rounded(product, up=False)
    if isinstance(size, int):
        with np.errstate(over="ignore"):
            return rounded(float(dtype.type(size) * dtype.type(scale)), up=False)
    fraction = _fraction_for(scale, dtype, also_ceiling=False)
    return None if fraction is None else size * fraction.numerator // fraction.denominator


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
    """The fraction that a scale such as 0.6 stands for, if sizes scaled by the two round alike."""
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
