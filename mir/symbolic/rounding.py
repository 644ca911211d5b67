"""Float arithmetic on sizes, kept so that a run can check the integer formula inferred for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.symbolic.dim import Size, evaluate, symbols_in


@dataclass(frozen=True)
class FloatFormula:
    """A float operation, and the ratio of sizes that shape inference puts in its place.

    floor(L * 0.36281179) is 160 * L // 441 for every L below 90,518, but not at that one.
    """

    numerator: Size
    denominator: Size
    is_exact: bool
    """If not, only the floor and the ceiling are taken to be the ratio's."""
    dtype: np.dtype[Any]
    function: Callable[..., Any] | None = None
    """None where the float is the ratio itself, rounded to the dtype."""
    operands: tuple[FloatFormula | float, ...] = ()

    @cached_property
    def symbols(self) -> frozenset[str]:
        own = frozenset({*symbols_in(self.numerator), *symbols_in(self.denominator)})
        return own.union(*(each.symbols for each in self.operands if isinstance(each, FloatFormula)))

    @cached_property
    def operation_count(self) -> int:
        return 1 + sum(each.operation_count for each in self.operands if isinstance(each, FloatFormula))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether, at these sizes, each float on the way agrees with its ratio."""
        try:
            with np.errstate(all="ignore"):
                return math.isfinite(self._result(sizes))
        except (MirError, ArithmeticError):  # a divisor is 0, or a number overflows
            return False

    def _result(self, sizes: Mapping[str, int]) -> float:
        """The float that a run computes, or NaN if it disagrees with the ratio."""
        operands = [each._result(sizes) if isinstance(each, FloatFormula) else each for each in self.operands]
        ratio = Fraction(evaluate(self.numerator, sizes), evaluate(self.denominator, sizes))
        if self.function is None:
            result = float(self.dtype.type(float(ratio)))
        else:
            result = float(self.function(*map(self.dtype.type, operands)))
        if not all(map(math.isfinite, (*operands, result))):
            return math.nan
        rounds_alike = (math.floor(result), math.ceil(result)) == (math.floor(ratio), math.ceil(ratio))
        return result if (result == ratio if self.is_exact else rounds_alike) else math.nan
