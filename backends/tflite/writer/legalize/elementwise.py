"""Arithmetic and functions that TFLite lacks, or has for fewer dtypes."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.decompositions import expand
from mir.importing.attributes import UnsupportedError
from mir.ops.activation import bounds_of
from mir.passes.matching import made_by, single_number
from mir.symbolic.dim import product

from ..emit.elementwise import operator_for
from .base import Legalizer, Replacement

_ERF_REACH = 4.0
"""Beyond it, erf is 1 in float32."""
_ERF_TERMS = (
    1.12837927,
    0.102769054,
    -1.91823616e-4,
    -6.19793193e-4,
    8.76414816e-5,
    -5.66932668e-6,
    1.41912466e-7,
)
"""Of the polynomial p with erf(x) = tanh(x * p(x * x)): a minimax fit, within 1e-7 up to the reach."""
_EXP_ABSORBS_ONE = 18
"""Above it, exp(x) - 1 is exp(x) in float32."""
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_HIGHEST_POWER = 4


class ElementwiseRules(Legalizer):
    def visit_Relu(self, op: ops.Relu | ops.Clip) -> Replacement:
        low, high = bounds_of(op)
        if op.x.quantization or (operator_for(op) and is_float(op.x.known_dtype)):
            return None
        if low == 0 and high is not None and is_float(op.x.known_dtype):
            # The Relu joins the layer before it.
            return self.b.binary(ops.Min, self.b.add(ops.Relu(op.x)), high)
        return self.decomposed(op)

    visit_Clip = visit_Relu

    def visit_Elu(self, op: ops.Elu) -> Replacement:
        return None if op.alpha == 1 else self.decomposed(op)

    def visit_PRelu(self, op: ops.PRelu) -> Replacement:
        if op.a.dims != op.output.dims or not (op.a.quantization or is_float(op.a.known_dtype)):
            return self.decomposed(op)
        if op.b.rank > 1 and op.b.dims[0] == 1 and op.b.rank == op.a.rank:  # Delegates want no batch axis.
            return self.variant(op, op.a, self.b.squeeze(op.b, [0]))
        return None

    def visit_Floor(self, op: ops.Floor | ops.Ceil | ops.Round) -> Replacement:
        return None if is_float(op.x.known_dtype) else op.x

    visit_Ceil = visit_Round = visit_Floor

    def visit_Abs(self, op: ops.Abs) -> Replacement:
        if op.x.quantization or is_float(op.x.known_dtype):
            return None
        return (
            op.x if op.x.known_dtype.kind in "ub" else self.b.binary(ops.Max, op.x, self.b.add(ops.Neg(op.x)))
        )

    def visit_Sign(self, op: ops.Sign) -> Replacement:
        if is_float(op.x.known_dtype):
            return None
        return self.b.add(ops.Clip(op.x, min=-1, max=1))

    # Booleans and bits

    def visit_Not(self, op: ops.Not) -> Replacement:
        if op.x.dtype == np.bool_:
            return None
        return self.b.minus(self.b.constant(~np.zeros((), op.x.known_dtype)), op.x)

    def visit_And(self, op: ops.And | ops.Or) -> Replacement:
        if op.a.dtype == np.bool_:
            return None
        b, mask = self.b, single_number(op.b)
        if isinstance(op, ops.And) and mask is not None and op.a.dims == op.output.dims:
            modulus = int(mask) + 1
            if 0 < modulus <= min(np.iinfo(op.a.known_dtype).max, 2**53) and modulus.bit_count() == 1:
                return b.binary(ops.Mod, op.a, modulus)
        if all(self.target.ranges.of(x).low >= 0 and self.target.ranges.of(x).high <= 1 for x in op.inputs):
            return b.binary(ops.Min if isinstance(op, ops.And) else ops.Max, op.a, op.b)
        dtype = op.a.known_dtype
        is_narrow = dtype.itemsize <= 4 or all(self.target.ranges.of(x).fits_int32 for x in op.inputs)
        if not is_narrow:
            raise UnsupportedError("TFLite has no bitwise operators for 64 bits")
        # a + b = (a ^ b) + 2 * (a & b) = 2 * (a | b) - (a ^ b)
        bits = [b.cast(x, dtype if dtype.itemsize <= 4 else np.int32) for x in op.inputs]
        total, odd = b.plus(*(b.cast(x, np.int64) for x in bits)), b.cast(b.binary(ops.Xor, *bits), np.int64)
        return b.cast(
            b.binary(ops.FloorDiv, b.binary(ops.Sub if isinstance(op, ops.And) else ops.Add, total, odd), 2),
            dtype,
        )

    visit_Or = visit_And

    def visit_Xor(self, op: ops.Xor) -> Replacement:
        return self.b.add(ops.Not(self.b.binary(ops.Equal, op.a, op.b))) if op.a.dtype == np.bool_ else None

    def visit_Shift(self, op: ops.Shift) -> Replacement:
        """A product or a quotient by a power of two."""
        b, dtype, counts = self.b, op.a.known_dtype, self.target.ranges.of(op.b)
        width = min(8 * dtype.itemsize, 62)
        if dtype == np.uint64 or (dtype.itemsize > 4 and not 0 <= counts.low <= counts.high <= width):
            raise UnsupportedError("TFLite shifts 64 bits only if they are signed, by a count that is known")
        places = b.cast(op.b, np.int64)
        if counts.low < 0:
            places = b.select(b.binary(ops.Less, places, 0), width, places)
        factor = b.gather(b.constant(2 ** np.arange(width + 1)), b.binary(ops.Min, places, width), 0)
        op_class = ops.Mul if op.direction == "left" else ops.FloorDiv
        return b.cast(b.binary(op_class, b.cast(op.a, np.int64), factor), dtype)

    def visit_Max(self, op: ops.Max | ops.Min | ops.Add | ops.Mul) -> Replacement:
        if op.a.dtype == np.bool_:
            return self.b.binary(ops.Or if isinstance(op, ops.Max | ops.Add) else ops.And, op.a, op.b)
        return None

    visit_Min = visit_Add = visit_Mul = visit_Max

    # Quotients and powers

    def visit_Div(self, op: ops.Div | ops.FloorDiv) -> Replacement:
        b, dtype = self.b, op.a.known_dtype
        if op.a.quantization:
            return None
        if is_float(dtype):
            root = made_by(op.b, ops.Sqrt)
            if isinstance(op, ops.Div) and root is not None and product(op.b.dims) != product(op.output.dims):
                # A normalisation has few roots, and products are far quicker than quotients.
                return b.times(op.a, b.add(ops.Rsqrt(root.x)))
            return None
        if all(self.target.ranges.of(x).fits_int32 for x in op.inputs) and dtype != np.uint32:
            return None
        dividend, divisor = (b.cast(x, np.int64) for x in op.inputs)
        if dtype == np.uint64:
            raise UnsupportedError("TFLite cannot compute in uint64")
        # The remainder with the dividend's sign leaves a multiple that cannot overflow.
        rest = b.binary(ops.Mod, dividend, divisor, sign="dividend")
        reach = self.target.ranges.of(op.output).reach
        quotient = self._exact_quotient(b.minus(dividend, rest), divisor, reach)
        if isinstance(op, ops.FloorDiv) and any(self.target.ranges.of(x).low < 0 for x in op.inputs):
            is_exact = b.binary(ops.Equal, rest, b.binary(ops.Mod, dividend, divisor))
            quotient = b.select(is_exact, quotient, b.minus(quotient, 1))
        return b.cast(quotient, dtype)

    visit_FloorDiv = visit_Div

    def _exact_quotient(self, multiple: Value, divisor: Value, reach: float) -> Value:
        """TFLite divides no int64. A float32 quotient gives 20 bits, and what it leaves gives the next."""
        b, quotient = self.b, None
        for _ in range(math.ceil(math.log2(reach + 2) / 20)):
            rest = multiple if quotient is None else b.minus(multiple, b.times(quotient, divisor))
            ratio = b.add(ops.Round(b.divide(b.cast(rest, np.float32), b.cast(divisor, np.float32))))
            part = b.cast(b.add(ops.Clip(ratio, min=-(2.0**63), max=2.0**63 - 2**39)), np.int64)
            quotient = part if quotient is None else b.plus(quotient, part)
        assert quotient is not None
        return quotient

    def visit_Mod(self, op: ops.Mod) -> Replacement:
        b = self.b
        if op.sign == "divisor":
            return None
        if all(self.target.ranges.of(x).low >= 0 for x in op.inputs):
            return self.variant(op, sign="divisor")
        if not is_float(op.a.known_dtype):
            rest = self.variant(op, sign="divisor")
            have_one_sign = b.binary(ops.Equal, b.binary(ops.Less, op.a, 0), b.binary(ops.Less, op.b, 0))
            return b.select(
                b.binary(ops.Or, have_one_sign, b.binary(ops.Equal, rest, 0)), rest, b.minus(rest, op.b)
            )
        size = b.binary(ops.Mod, b.add(ops.Abs(op.a)), b.add(ops.Abs(op.b)))
        return b.select(b.binary(ops.Less, op.a, 0), b.add(ops.Neg(size)), size)

    def visit_Pow(self, op: ops.Pow) -> Replacement:
        b, x, power = self.b, op.a, single_number(op.b)
        if power is not None and x.dims == op.output.dims:
            if power in range(1, _HIGHEST_POWER + 1):
                return (
                    x if power == 1 else b.times(x, x if power == 2 else b.binary(ops.Pow, x, int(power) - 1))
                )
            if abs(power) == 0.5 and is_float(x.known_dtype):
                return b.add(ops.Sqrt(x) if power > 0 else ops.Rsqrt(x))
        if x.dtype == op.b.dtype:
            return None
        if is_float(op.b.known_dtype) and not is_float(x.known_dtype):
            raise UnsupportedError("TFLite raises no integers to a float power")
        return b.binary(ops.Pow, x, b.cast(op.b, x.known_dtype))

    # Functions

    def visit_Atan2(self, op: ops.Atan2) -> Replacement:
        """The operator does not broadcast."""
        if op.a.dims == op.b.dims:
            return None
        a = self.b.broadcast(op.a, self.b.shape(op.b))
        b = self.b.broadcast(op.b, self.b.shape(a))
        return self.variant(op, a, b) if a.dims == b.dims else self.operator("ATAN2", [a, b], op.output.type)

    def visit_Expm1(self, op: ops.Expm1) -> Replacement:
        """The decomposition ends in a product, which LiteRT would clamp."""
        is_large = self.b.binary(ops.Greater, op.x, _EXP_ABSORBS_ONE)
        return self.b.select(is_large, self.b.add(ops.Exp(op.x)), *expand(self.b, op, op.inputs))

    def visit_Log1p(self, op: ops.Log1p) -> Replacement:
        b, x = self.b, self.b.cast(op.x, np.promote_types(op.x.known_dtype, np.float32))
        # XNNPACK gives a finite logarithm of infinity and of NaN.
        plain = b.select(b.binary(ops.LessEqual, x, _LARGEST_FLOAT), b.add(ops.Log(b.plus(x, 1))), x)
        y = b.select(b.binary(ops.Less, b.add(ops.Abs(x)), 0.5), self._log1p(x), plain)
        return b.cast(y, op.x.known_dtype)

    def visit_Softplus(self, op: ops.Softplus) -> Replacement:
        """Without a Select, which XNNPACK lacks."""
        b = self.b
        return b.plus(
            b.add(ops.Relu(op.x)), self._log1p(b.add(ops.Exp(b.add(ops.Neg(b.add(ops.Abs(op.x)))))))
        )

    def _log1p(self, x: Value) -> Value:
        """For x that is finite and above -1. The second term makes up for the rounding of 1 + x."""
        b, rounded = self.b, self.b.plus(x, 1)
        return b.plus(b.add(ops.Log(rounded)), b.divide(b.minus(x, b.minus(rounded, 1)), rounded))

    def visit_Erf(self, op: ops.Erf) -> Replacement:
        if op.x.dtype == np.float64 or not is_float(op.x.known_dtype):
            raise UnsupportedError(f"TFLite cannot compute it in {op.x.dtype}")
        b = self.b
        x = b.add(ops.Clip(b.cast(op.x, np.float32), min=-_ERF_REACH, max=_ERF_REACH))
        square, total = b.times(x, x), b.like(_ERF_TERMS[-1], x)
        for term in _ERF_TERMS[-2::-1]:
            total = b.plus(b.times(square, total), term)
        return b.cast(b.add(ops.Tanh(b.times(x, total))), op.x.known_dtype)

    def visit_Trigonometric(self, op: ops.Trigonometric) -> Replacement:
        if op.function in ("sin", "cos"):
            return None
        if op.x.known_dtype.itemsize < 4:
            return self.b.cast(self.variant(op, self.b.cast(op.x, np.float32)), op.x.known_dtype)
        b, x = self.b, op.x

        def of(op_class: type[ops.Unary], operand: Value) -> Value:
            return b.add(op_class(operand))

        size = of(ops.Abs, x)
        match op.function:
            case "tan":
                return b.divide(self.variant(op, function="sin"), self.variant(op, function="cos"))
            case "atan":
                return b.binary(ops.Atan2, x, 1)
            case "asin" | "acos":
                other = of(ops.Sqrt, b.times(b.minus(1, x), b.plus(x, 1)))
                return b.binary(ops.Atan2, *((x, other) if op.function == "asin" else (other, x)))
            case "cosh":
                return b.plus(*(of(ops.Exp, b.minus(each, math.log(2))) for each in (x, of(ops.Neg, x))))
            case "sinh":
                return b.times(of(ops.Tanh, x), self.variant(op, function="cosh"))
            case "asinh":
                # log1p(|x| + |x| * r), with r = |x| / (1 + sqrt(1 + x * x)) in a form that cannot overflow
                inverse = b.divide(1, b.add(ops.Clip(size, min=1e-18)))
                ratio = b.divide(1, b.plus(inverse, of(ops.Sqrt, b.plus(b.times(inverse, inverse), 1))))
                return b.times(of(ops.Sign, x), of(ops.Log1p, b.times(size, b.plus(ratio, 1))))
            case "acosh":
                excess = b.minus(x, 1)
                return of(
                    ops.Log1p, b.plus(excess, b.times(of(ops.Sqrt, excess), of(ops.Sqrt, b.plus(x, 1))))
                )
        return b.times(b.minus(of(ops.Log1p, x), of(ops.Log1p, of(ops.Neg, x))), 0.5)
