"""Ops that treat each element on its own. Operands broadcast as in numpy; dtypes never promote."""

from __future__ import annotations

from typing import Literal

from mir.core.operands import Operand
from mir.core.operation import Operation
from mir.core.types import DType, is_float


class Elementwise(Operation, abstract=True):
    """Each element of the result depends on the same element of the broadcast operands."""

    takes_any_axis_order = True


class Unary(Elementwise, abstract=True):
    """One operand, whose dtype the result keeps unless the op says otherwise."""

    x = Operand()


class Abs(Unary):
    """|x|."""


class Neg(Unary):
    """-x."""


class Sign(Unary):
    """-1, 0 or 1; NaN stays NaN."""

    is_monotonic = True
    is_discontinuous = True


class Sqrt(Unary):
    """Square root."""

    is_monotonic = True


class Rsqrt(Unary):
    """1 / sqrt(x)."""


class Reciprocal(Unary):
    """1 / x."""


class Exp(Unary):
    """e to the x."""

    is_monotonic = True
    is_transcendental = True


class Expm1(Unary):
    """exp(x) - 1, accurate near 0."""

    is_monotonic = True
    is_transcendental = True


class Log(Unary):
    """Natural logarithm."""

    is_monotonic = True
    is_transcendental = True


class Log1p(Unary):
    """log(1 + x), accurate near 0."""

    is_monotonic = True
    is_transcendental = True


class Log2(Unary):
    """Logarithm to base 2, exact for a power of two."""

    is_monotonic = True
    is_transcendental = True


class Log10(Unary):
    """Logarithm to base 10, exact for a power of ten."""

    is_monotonic = True
    is_transcendental = True


class Erf(Unary):
    """The error function."""

    is_monotonic = True
    is_transcendental = True
    is_bounded = True


class Erfc(Unary):
    """1 - erf(x), accurate far out in its tail."""

    is_transcendental = True
    is_bounded = True


class Erfinv(Unary):
    """The inverse of the error function."""

    is_monotonic = True
    is_transcendental = True


class Lgamma(Unary):
    """log(|gamma(x)|)."""

    is_transcendental = True


class Floor(Unary):
    """Rounds down."""

    is_monotonic = True
    is_discontinuous = True


class Ceil(Unary):
    """Rounds up."""

    is_monotonic = True
    is_discontinuous = True


class Round(Unary):
    """Rounds to the nearest integer, ties to even."""

    is_monotonic = True
    is_discontinuous = True


class Trigonometric(Unary):
    """One of the circular and hyperbolic functions, or their inverses. Tanh is an activation."""

    is_transcendental = True

    function: Literal["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]


class Not(Unary):
    """Logical on booleans, bitwise on integers."""


class IsNaN(Unary):
    """A boolean that is true for NaN."""


class Cast(Unary):
    """Converts to another dtype. Floats truncate toward zero, integers wrap, and nonzero is true."""

    dtype: DType
    saturate: bool = False
    """Whether what a float8 type cannot hold becomes its largest value, not infinity or NaN."""

    @property
    def is_discontinuous(self) -> bool:  # type: ignore[override]
        return not is_float(self.dtype)


class Binary(Elementwise, abstract=True):
    """Two operands of one dtype."""

    a = Operand()
    b = Operand()


class Add(Binary):
    """a + b."""

    is_commutative = True


class Sub(Binary):
    """a - b."""


class Mul(Binary):
    """a * b."""

    is_commutative = True


class Div(Binary):
    """a / b. Integers truncate toward zero."""


class FloorDiv(Binary):
    """a / b, rounded down."""

    is_discontinuous = True


class Mod(Binary):
    """The remainder of a / b."""

    is_discontinuous = True

    sign: Literal["divisor", "dividend"] = "divisor"
    """Whose sign the result has: the divisor's as in Python, or the dividend's as in C."""


class Pow(Binary):
    """a to the b. The exponent may have another dtype; the result has that of `a`."""


class Atan2(Binary):
    """The angle of the point (b, a)."""

    is_transcendental = True


class Max(Binary):
    """The larger of the two; NaN wins."""

    only_compares = True
    is_commutative = True


class Min(Binary):
    """The smaller of the two; NaN wins."""

    only_compares = True
    is_commutative = True


class And(Binary):
    """Logical on booleans, bitwise on integers."""

    is_commutative = True


class Or(Binary):
    """Logical on booleans, bitwise on integers."""

    is_commutative = True


class Xor(Binary):
    """Logical on booleans, bitwise on integers."""

    is_commutative = True


class Shift(Binary):
    """Shifts the bits of `a` by `b` places."""

    direction: Literal["left", "right"]


class Comparison(Binary, abstract=True):
    """Gives booleans. Any comparison with NaN is false."""

    is_discontinuous = True


class Equal(Comparison):
    """a == b."""

    is_commutative = True


class Less(Comparison):
    """a < b."""


class LessEqual(Comparison):
    """a <= b."""


class Greater(Comparison):
    """a > b."""


class GreaterEqual(Comparison):
    """a >= b."""


class Select(Elementwise):
    """`if_true` where the condition holds, else `if_false`."""

    moves_elements = True

    condition = Operand("condition")
    if_true = Operand()
    if_false = Operand()
