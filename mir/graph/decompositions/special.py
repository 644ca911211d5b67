"""Logarithms to other bases and the special functions, to a few ULPs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.decompositions.base import Decompositions, on_floats

_ERFC_VANISHES = 28.0  # from here on, not even a float64 holds it
_ERFC_PIVOT = 3.75  # of the change of variable in Shepherd and Laframboise's series
_STIRLING_FROM = 8.0


def _scipy() -> Any:
    import scipy.special  # slow to import

    return scipy.special


class SpecialDecompositions(Decompositions):
    @on_floats
    def visit_Log2(self, op: ops.Log2, x: Value) -> Value:
        return self._logarithm(x, 2)

    @on_floats
    def visit_Log10(self, op: ops.Log10, x: Value) -> Value:
        return self._logarithm(x, 10)

    def _logarithm(self, x: Value, base: int) -> Value:
        """With the nearest power of the base divided out, a power leaves the logarithm of exactly 1."""
        b, factor = self.b, 1 / math.log(base)
        reach = math.floor(-math.log(np.finfo(x.known_dtype).tiny) * factor) - 1
        whole = b.add(ops.Clip(b.add(ops.Round(b.times(b.add(ops.Log(x)), factor))), min=-reach, max=reach))
        rest = b.divide(x, b.binary(ops.Pow, base, whole))
        return b.plus(whole, b.times(b.add(ops.Log(rest)), factor))

    @on_floats
    def visit_Erfc(self, op: ops.Erfc, x: Value) -> Value:
        """(1 + 2y) * exp(y * y) * erfc(y) is nearly constant in (y - pivot) / (y + pivot)."""
        b = self.b

        def curve(t: Array) -> Any:
            y = _ERFC_PIVOT * (1 + t) / (1 - t)
            return (1 + 2 * y) * _scipy().erfcx(y)

        y = b.add(ops.Clip(b.add(ops.Abs(x)), max=_ERFC_VANISHES))
        t = b.divide(b.minus(y, _ERFC_PIVOT), b.plus(y, _ERFC_PIVOT))
        scaled = b.divide(self._series(t, curve, -1, 1), b.plus(b.times(y, 2), 1))
        # The square of a multiple of 1/16 is exact. Rounding y * y would cost exp up to 100 ULPs.
        head = b.times(b.add(ops.Floor(b.times(y, 16))), 1 / 16)
        for exponent in (b.times(b.minus(head, y), b.plus(head, y)), b.times(b.add(ops.Neg(head)), head)):
            scaled = b.times(scaled, b.add(ops.Exp(exponent)))
        return b.select(b.binary(ops.Less, x, 0), b.minus(2, scaled), scaled)

    @on_floats
    def visit_Erfinv(self, op: ops.Erfinv, x: Value) -> Value:
        """erfinv(x) / x is smooth in sqrt(-log(1 - x * x))."""
        b = self.b

        def curve(s: Array) -> Any:
            y = np.sqrt(-np.expm1(-s * s))
            return np.where(s < 1, _scipy().erfinv(y), _scipy().erfcinv(np.exp(-s * s) / (1 + y))) / y

        gap = b.times(b.minus(1, x), b.plus(1, x))
        s = b.add(ops.Sqrt(b.add(ops.Abs(b.add(ops.Log(gap))))))
        farthest = math.sqrt(-math.log(np.finfo(x.known_dtype).epsneg))
        ratio = b.select(b.binary(ops.Equal, gap, 0), math.inf, self._series(s, curve, 0, farthest))
        return b.times(x, ratio)

    @on_floats
    def visit_Lgamma(self, op: ops.Lgamma, x: Value) -> Value:
        """Below zero, by the reflection formula."""
        b = self.b
        size = b.add(ops.Abs(x))
        positive = self._lgamma_of_positive(size)
        sine = b.add(ops.Trigonometric(b.times(b.minus(x, b.add(ops.Round(x))), math.pi), function="sin"))
        logs = b.plus(b.add(ops.Log(b.times(b.add(ops.Abs(sine)), 1 / math.pi))), b.add(ops.Log(size)))
        result = b.select(b.binary(ops.Less, x, 0), b.minus(b.add(ops.Neg(logs)), positive), positive)
        return b.select(b.binary(ops.Equal, size, math.inf), math.inf, result)

    def _lgamma_of_positive(self, x: Value) -> Value:
        b, gammaln = self.b, _scipy().gammaln

        def without_zeros(log_y: Array) -> Any:
            y = np.exp(log_y)
            return gammaln(y) / ((y - 1) * (y - 2))

        def stirling_rest(reciprocal: Array) -> Any:
            bernoulli = _scipy().bernoulli(16)
            terms = (bernoulli[n] / (n * (n - 1)) * reciprocal ** (n - 1) for n in range(2, 17, 2))
            return sum(terms) + math.log(2 * math.pi) / 2 - 0.5

        # Below 1, gamma(x) is gamma(x + 1) / x. The zeros at 1 and 2 stay factors, to keep the digits there.
        is_small, log_x = b.binary(ops.Less, x, 1), b.add(ops.Log(x))
        zeros = b.times(b.minus(x, 1), b.select(is_small, x, b.minus(x, 2)))
        log_y = b.select(is_small, b.add(ops.Log(b.plus(x, 1))), log_x)
        near = b.times(zeros, self._series(log_y, without_zeros, 0, math.log(_STIRLING_FROM)))
        near = b.select(is_small, b.minus(near, log_x), near)
        rest = self._series(b.divide(1, x), stirling_rest, 0, 1 / _STIRLING_FROM)
        far = b.plus(b.times(b.minus(x, 0.5), b.minus(log_x, 1)), rest)
        return b.select(b.binary(ops.Less, x, _STIRLING_FROM), near, far)

    def _series(self, x: Value, function: Callable[[Array], Array], low: float, high: float) -> Value:
        """A smooth function on [low, high] as its Chebyshev series, to the precision of x's dtype."""
        b = self.b
        terms = np.polynomial.Chebyshev.interpolate(function, 95, domain=(low, high)).coef
        negligible = max(np.finfo(x.known_dtype).eps / 8, 1e-14) * abs(terms[0])  # the fit's own noise
        terms = terms[: max(np.flatnonzero(np.abs(terms) > negligible)[-1], 2) + 1].tolist()
        t = b.times(b.minus(x, (low + high) / 2), 2 / (high - low))
        twice = b.plus(t, t)
        # Clenshaw's recurrence.
        later, current = b.like(terms[-1], x), b.plus(b.times(twice, terms[-1]), terms[-2])
        for term in terms[-3:0:-1]:
            later, current = current, b.plus(b.minus(b.times(twice, current), later), term)
        return b.plus(b.minus(b.times(t, current), later), terms[0])
