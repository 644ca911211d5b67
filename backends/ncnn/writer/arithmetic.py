"""Functions, casts and arithmetic. An integer is held as a float.

ncnn is built with fast math. A quotient may be an ULP off even where it is whole, and a pole, such as
log(0) or 1 / 0, gives NaN. The rules here add layers for both, unless the graph shows that none are needed.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from mir import Value, ops
from mir.analysis.signs import Sign, is_nonzero, sign_of
from mir.core.operation import Operation
from mir.core.types import Shape, finite_range, is_float
from mir.graph.builder import Builder

from ..file import codes
from ..file.param import FLOAT_MAX
from .emitter import Emitter, Written
from .frames import NoLayerError, frame
from .net import Blob

HUGE = FLOAT_MAX / 2
"""Stands in for infinity where that would give NaN. The difference of two such numbers is still finite."""
_LARGEST_UNROLLED_POWER = 64
"""Takes up to ten products, which is about as many layers as the general rule."""


class ArithmeticRules(Emitter):
    def _plainly(self, op: Operation) -> Value:
        """Adds an op that is to be written as one layer, since its guards are in place."""
        self.guarded.add(op)
        return self.b.add(op)

    def _indicator(self, comparison: type[ops.Comparison], x: Value, other: Value | float) -> Value:
        """1 where the comparison holds, else 0."""
        return self.b.cast(self.b.binary(comparison, x, other), x.known_dtype)

    def infinite_where(self, indicator: Value) -> Value:
        """inf where the indicator is 1, and -inf where it is 0."""
        return self.b.times(self.b.minus(indicator, 0.5), math.inf)

    def finite_in_order(self, x: Value) -> Value:
        """A quarter of x, in which the infinities become ±HUGE and so lie beyond every other number."""
        return self.b.add(ops.Clip(self.b.times(self.b.cast(x, np.float32), 0.25), min=-HUGE, max=HUGE))

    # Functions

    def _unary(self, x: Value, code: int) -> Blob:
        return self.apply("UnaryOp", self.blob(x), {0: code})

    def visit_Unary(self, op: ops.Unary) -> Written:
        if type(op) not in codes.UNARY_OPS:
            return self.visit_Operation(op)
        _check_cannot_wrap(op)
        return self._unary(op.x, codes.UNARY_OPS[type(op)])

    def visit_Log(self, op: ops.Log | ops.Log10 | ops.Log1p) -> Written:
        b, pole = self.b, -1 if isinstance(op, ops.Log1p) else 0
        if op in self.guarded or sign_of(op.x) >= (Sign.NOT_NEGATIVE if pole else Sign.POSITIVE):
            return self.visit_Unary(op)
        at_pole = self._indicator(ops.Equal, op.x, pole)
        y = self._plainly(op.copy_with_inputs([b.plus(op.x, at_pole)]))
        return b.minus(y, b.add(ops.Relu(self.infinite_where(at_pole))))

    visit_Log10 = visit_Log1p = visit_Log

    def visit_Reciprocal(self, op: ops.Reciprocal | ops.Rsqrt) -> Written:
        return self.visit_Unary(op) if op in self.guarded or is_nonzero(op.x) else self._over_any_divisor(op)

    visit_Rsqrt = visit_Reciprocal

    def visit_Trigonometric(self, op: ops.Trigonometric) -> Written:
        if op.function == "atanh":  # for its poles
            rising, falling = (self.b.add(ops.Log1p(x)) for x in (op.x, self.b.add(ops.Neg(op.x))))
            return self.b.times(self.b.minus(rising, falling), 0.5)
        x = self.blob(op.x)
        if op.function == "atan":  # of y / 0, as exporters write atan2
            x = self.apply("Clip", x, {0: -HUGE, 1: HUGE})
        return self.apply("UnaryOp", x, {0: codes.TRIGONOMETRIC[op.function]})

    def visit_IsNaN(self, op: ops.IsNaN) -> Written:
        raise NoLayerError("ncnn cannot tell NaN from a number", is_final=True)

    def visit_Cast(self, op: ops.Cast) -> Written:
        source = op.x.known_dtype
        if op.dtype == np.bool_ and source != np.bool_:
            return self.apply("Threshold", self._unary(op.x, codes.UNARY_OPS[ops.Abs]))
        if op.dtype.itemsize < (2 if is_float(op.dtype) else 4) and not np.can_cast(source, op.dtype):
            raise NoLayerError(f"ncnn cannot round to {op.dtype.name}")
        if is_float(source) and not is_float(op.dtype):
            return self._unary(op.x, codes.TRUNCATE)
        return self.blob(op.x) if is_float(op.dtype) or op.x not in self.blobs else self.blobs[op.x]

    def visit_Dequantize(self, op: ops.Dequantize) -> Written:
        return self.blob(op.x)

    def visit_Quantize(self, op: ops.Quantize) -> Written:
        """The nearest real number that the integers can stand for."""
        assert op.quantization is not None
        b, (scale,), (zero,) = self.b, op.quantization.scale, op.quantization.zero_point
        low, high = (end - zero for end in finite_range(op.quantization.dtype))
        return b.times(b.add(ops.Clip(b.add(ops.Round(b.divide(op.x, scale))), min=low, max=high)), scale)

    # Arithmetic

    def visit_Binary(self, op: ops.Binary) -> Written:
        if type(op) not in codes.BINARY_OPS:
            return self.visit_Operation(op)
        _check_cannot_wrap(op)
        return self.binary(op.a, op.b, op.output.dims, *codes.BINARY_OPS[type(op)])

    def binary(self, a: Value, b: Value, shape: Shape, code: int, swapped_code: int) -> Blob:
        for x, other, chosen in ((a, b, code), (b, a, swapped_code)):
            array = self.arrays.get(other)
            if array is not None and array.size == 1 and abs(scalar := float(array.item())) <= FLOAT_MAX:
                return self.apply("BinaryOp", self.blob(x), {0: chosen, 1: 1, 2: scalar})
        left, right = ((*[1] * (len(shape) - x.rank), *x.dims) for x in (a, b))
        held = (left == shape and self.held(a)) or (right == shape and self.held(b)) or None
        if left == right and held:
            return self.emit("BinaryOp", [self.blob(a, held), self.blob(b, held)], held, {0: code})
        # Neighbouring axes merge if the same operand is broadcast along them.
        pairs = enumerate(zip(left, right, strict=True))
        view = frame(
            shape, [(m == 1, n == 1) if m == n or 1 in (m, n) else axis for axis, (m, n) in pairs], held
        )
        left, right = view.dims(left), view.dims(right)
        if left[0] == right[0]:  # ncnn lines a vector up with the first axis, which spares a Reshape.
            if self.held(b) == right[:1]:
                right = right[:1]
            elif self.held(a) == left[:1]:
                left = left[:1]
        return self.emit("BinaryOp", [self.blob(a, left), self.blob(b, right)], view.dims(shape), {0: code})

    def visit_Mul(self, op: ops.Mul) -> Written:
        if op.a is op.b and is_float(op.a.known_dtype):
            return self._unary(op.a, codes.SQUARE)
        for x, gate in ((op.a, op.b.producer), (op.b, op.a.producer)):
            inner = gate.x.producer if isinstance(gate, ops.Tanh) else None
            if isinstance(inner, ops.Softplus) and inner.x is x:
                return self.apply("Mish", self.blob(x))
        return self.visit_Binary(op)

    def visit_Div(self, op: ops.Div) -> Written:
        b = self.b
        if op in self.guarded:
            return self.visit_Binary(op)
        if not is_float(op.a.known_dtype):
            return b.cast(self._exact_quotient(*self._as_floats(op)), np.int64)
        if _is_rounded_or_compared(op.output):
            return self._exact_quotient(op.a, op.b)
        return self.visit_Binary(op) if is_nonzero(op.b) else self._over_any_divisor(op)

    def _over_any_divisor(self, op: ops.Div | ops.Reciprocal | ops.Rsqrt) -> Value:
        """Divides by 1 in place of 0, and multiplies that quotient by infinity."""
        b, (*dividend, divisor) = self.b, op.inputs
        is_zero = self._indicator(ops.Equal, divisor, 0)
        safe = b.add(ops.Clip(b.plus(divisor, is_zero), min=-HUGE, max=HUGE))
        quotient = self._plainly(op.copy_with_inputs([*dividend, safe]))
        return b.times(quotient, b.binary(ops.Max, self.infinite_where(is_zero), 1))

    def _exact_quotient(self, x: Value, divisor: Value) -> Value:
        """x / divisor, without any error where that is a multiple of a half."""
        b = self.b
        quotient = b.divide(x, divisor)
        finite = b.add(ops.Clip(quotient, min=-HUGE, max=HUGE))
        nearest = b.times(b.add(ops.Round(b.times(finite, 2))), 0.5)
        is_exact = b.cast(self._plainly(ops.Equal(b.times(nearest, divisor), x)), x.known_dtype)
        return b.plus(quotient, b.times(b.minus(nearest, finite), is_exact))

    def _as_floats(self, op: ops.Binary) -> tuple[Value, Value]:
        return self.b.cast(op.a, np.float32), self.b.cast(op.b, np.float32)

    def visit_FloorDiv(self, op: ops.FloorDiv) -> Written:
        if is_float(op.b.known_dtype) and (op.b not in self.arrays or np.any(self.arrays[op.b] % 1)):
            # 1 // 0.1 is 9, though the quotient rounds to 10.
            raise NoLayerError(
                "ncnn rounds the quotient, so the divisor must be a whole number", is_final=True
            )
        return self.b.add(ops.Floor(self._exact_quotient(*self._as_floats(op))))

    def visit_Mod(self, op: ops.Mod) -> Written:
        b, (x, divisor) = self.b, self._as_floats(op)
        quotient = self._exact_quotient(x, divisor)
        whole = b.add(ops.Floor(quotient)) if op.sign == "divisor" else b.cast(quotient, np.int64)
        return b.minus(x, b.times(b.cast(whole, np.float32), divisor))

    def visit_Pow(self, op: ops.Pow) -> Written:
        """ncnn takes the logarithm of the base, so its layer serves only for a positive one."""
        b, exponents = self.b, self.arrays.get(op.b)
        power = float(exponents.item()) if exponents is not None and exponents.size == 1 else math.nan
        if power.is_integer() and 0 < power <= _LARGEST_UNROLLED_POWER:
            return _power(b, op.a, int(power))
        if not is_float(op.a.known_dtype):
            raise NoLayerError("ncnn has no powers of integers")
        if abs(power) == 0.5:
            return b.add(ops.Sqrt(op.a) if power > 0 else ops.Rsqrt(op.a))
        if power.is_integer() and 0 < -power <= _LARGEST_UNROLLED_POWER:
            return b.add(ops.Reciprocal(_power(b, op.a, int(-power))))
        if op in self.guarded or sign_of(op.a) is Sign.POSITIVE:
            return self.visit_Binary(op)
        x, exponent = self._as_floats(op)
        is_zero = self._indicator(ops.Equal, x, 0)
        y = self._plainly(ops.Pow(b.plus(b.add(ops.Abs(x)), is_zero), exponent))
        if power > 0 and not power.is_integer():  # The root is 0 for a base of 0, and NaN for a negative one.
            return b.times(y, b.add(ops.Sqrt(b.add(ops.Sign(x)))))
        is_negative = self._indicator(ops.Less, x, 0)
        is_fraction = self._indicator(ops.Greater, exponent, b.add(ops.Floor(exponent)))
        half = b.times(exponent, 0.5)
        is_odd = self._indicator(ops.Greater, half, b.add(ops.Floor(half)))
        is_zero_result = b.times(is_zero, self._indicator(ops.Greater, exponent, 0))
        is_infinite_result = b.times(is_zero, self._indicator(ops.Less, exponent, 0))
        factors = (
            b.minus(b.minus(1, b.times(is_negative, b.times(is_odd, 2))), is_zero_result),
            b.binary(ops.Max, self.infinite_where(is_infinite_result), 1),
            b.add(ops.Sqrt(b.minus(1, b.times(is_negative, b.times(is_fraction, 2))))),  # 1 or NaN
        )
        return functools.reduce(b.times, factors, y)


def _is_rounded_or_compared(value: Value) -> bool:
    waiting = [value]
    while waiting:
        for op, _ in waiting.pop().uses:
            if isinstance(op, ops.Elementwise) and op.is_discontinuous:
                return True
            if isinstance(op, ops.View | ops.Transpose | ops.Cast):
                waiting.append(op.output)
    return False


def _power(b: Builder, x: Value, power: int) -> Value:
    if power == 1:
        return x
    half = _power(b, x, power // 2)
    return b.times(b.times(half, half), x) if power % 2 else b.times(half, half)


def _check_cannot_wrap(op: Operation) -> None:
    dtype = op.output.known_dtype
    if not (is_float(dtype) or op.only_compares) and (dtype.itemsize < 4 or dtype.kind == "u"):
        raise NoLayerError(f"ncnn has no {dtype.name} arithmetic")
