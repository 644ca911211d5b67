"""Activations and arithmetic. An integer is held as a float."""

from __future__ import annotations

import math

import numpy as np

from mir import Value, ops
from mir.core.operation import Operation
from mir.core.types import Shape, finite_range, is_float
from mir.graph.builder import Builder

from ..file import codes
from ..file.param import FLOAT_MAX
from .emitter import Emitter, Written, plain
from .frames import NoLayerError, frame
from .net import Blob

_LARGEST_UNROLLED_POWER = 64
HIDDEN = -FLOAT_MAX / 2
"""Hides a key as -inf does, but leaves a row that is all hidden without NaN."""
LEAST_NORMAL = float(np.finfo(np.float32).tiny)


class ElementwiseRules(Emitter):
    # Activations

    def visit_Relu(self, op: ops.Relu) -> Written:
        return self.apply("ReLU", self.blob(op.x))

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> Written:
        return self.apply("ReLU", self.blob(op.x), {0: float(op.alpha)})

    def visit_Clip(self, op: ops.Clip) -> Written:
        low, high = -math.inf if op.min is None else op.min, math.inf if op.max is None else op.max
        if (low, high) == (0, math.inf):
            return self.apply("ReLU", self.blob(op.x))
        bounds = (float(min(max(each, -FLOAT_MAX), FLOAT_MAX)) for each in (min(low, high), high))
        return self.apply("Clip", self.blob(op.x), dict(enumerate(bounds)))

    def visit_Elu(self, op: ops.Elu) -> Written:
        return self.apply("ELU", self.blob(op.x), {0: float(op.alpha)})

    def visit_Sigmoid(self, op: ops.Sigmoid) -> Written:
        return self.apply("Sigmoid", self.blob(op.x))

    def visit_Tanh(self, op: ops.Tanh) -> Written:
        return self.apply("TanH", self.blob(op.x))

    def visit_Silu(self, op: ops.Silu) -> Written:
        return self.apply("Swish", self.blob(op.x))

    def visit_Erf(self, op: ops.Erf) -> Written:
        return self.apply("Erf", self.blob(op.x))

    def visit_Gelu(self, op: ops.Gelu) -> Written:
        return self.apply("GELU", self.blob(op.x), {0: int(op.approximate)})

    def visit_Softplus(self, op: ops.Softplus) -> Written:
        return self.apply("BNLL", self.blob(op.x))  # ncnn's Softplus overflows from 89 on

    def visit_HardSwish(self, op: ops.HardSwish) -> Written:
        return self.apply("HardSwish", self.blob(op.x), {0: 1 / 6, 1: 0.5})

    def visit_HardSigmoid(self, op: ops.HardSigmoid) -> Written:
        if op.alpha <= 0:
            raise NoLayerError("its slope must be positive")
        return self.apply("HardSigmoid", self.blob(op.x), {0: float(op.alpha), 1: float(op.beta)})

    def visit_PRelu(self, op: ops.PRelu) -> Written:
        slopes, b = self.arrays.get(op.b), self.b
        if slopes is not None and op.a.dims == op.output.dims:
            varying = [axis + op.a.rank - slopes.ndim for axis, size in enumerate(slopes.shape) if size > 1]
            if not varying:
                return self.apply("ReLU", self.blob(op.a), {0: float(slopes.item())})
            if (
                len(varying) == 1
                and all(size == 1 for size in op.a.dims[: varying[0]])
                and op.a.rank - varying[0] <= 4
            ):
                return self.apply(
                    "PReLU", self.blob(op.a, op.a.dims[varying[0] :]), {0: slopes.size}, [plain(slopes)]
                )
        return b.plus(b.add(ops.Relu(op.a)), b.times(b.binary(ops.Min, op.a, 0), op.b))

    # Functions

    def _unary(self, x: Value, code: int) -> Blob:
        return self.apply("UnaryOp", self.blob(x), {0: code})

    def visit_Unary(self, op: ops.Unary) -> Written:
        if type(op) not in codes.UNARY_OPS:
            return self.visit_Operation(op)
        _check_cannot_wrap(op)
        return self._unary(op.x, codes.UNARY_OPS[type(op)])

    def visit_Trigonometric(self, op: ops.Trigonometric) -> Written:
        return self._unary(op.x, codes.TRIGONOMETRIC[op.function])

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
        if type(op) not in codes.BINARY_OPS or (isinstance(op, ops.Div) and not is_float(op.a.known_dtype)):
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

    def visit_Pow(self, op: ops.Pow) -> Written:
        """ncnn takes a logarithm of the base, and gives nonsense unless that is positive."""
        b, bases, exponents, source = self.b, self.arrays.get(op.a), self.arrays.get(op.b), op.a.producer
        if not is_float(op.a.known_dtype):
            raise NoLayerError("ncnn has no powers of integers")
        power = float(exponents.item()) if exponents is not None and exponents.size == 1 else math.nan
        if abs(power) == 0.5:
            return b.add(ops.Sqrt(op.a) if power > 0 else ops.Rsqrt(op.a))
        if power.is_integer() and 0 < abs(power) <= _LARGEST_UNROLLED_POWER:
            result = _power(b, op.a, int(abs(power)))
            return result if power > 0 else b.add(ops.Reciprocal(result))
        if (bases is not None and np.all(bases > 0)) or (
            isinstance(source, ops.Clip) and (source.min or 0) > 0
        ):
            return self.visit_Binary(op)
        x, exponent = (b.cast(each, np.float32) for each in op.inputs)
        magnitude = b.add(ops.Abs(x))
        y = b.binary(ops.Pow, b.add(ops.Clip(magnitude, min=LEAST_NORMAL)), exponent)
        if power > 0 and not power.is_integer():  # A negative base has no such power.
            return b.times(y, b.add(ops.Sqrt(b.add(ops.Sign(x)))))
        is_negative, is_zero, is_rising, is_fraction = (
            b.cast(b.binary(op_class, each, 0), np.float32)
            for op_class, each in (
                (ops.Less, x),
                (ops.Equal, x),
                (ops.Greater, exponent),
                (ops.Greater, b.binary(ops.Mod, exponent, 1)),
            )
        )
        sign = b.minus(1, b.times(is_negative, b.times(b.binary(ops.Mod, exponent, 2), 2)))
        one_or_nan = b.add(ops.Sqrt(b.minus(1, b.times(is_negative, b.times(is_fraction, 2)))))
        return b.times(b.times(y, one_or_nan), b.minus(sign, b.times(is_zero, is_rising)))

    def visit_Mod(self, op: ops.Mod) -> Written:
        b = self.b
        x, y = (b.cast(each, np.float32) for each in op.inputs)
        quotient = b.divide(x, y)
        whole = (
            b.add(ops.Floor(quotient))
            if op.sign == "divisor"
            else b.cast(b.cast(quotient, np.int64), np.float32)
        )
        return b.minus(x, b.times(whole, y))


def _power(b: Builder, x: Value, power: int) -> Value:
    if power == 1:
        return x
    half = _power(b, x, power // 2)
    return b.times(b.times(half, half), x) if power % 2 else b.times(half, half)


def _check_cannot_wrap(op: Operation) -> None:
    dtype = op.output.known_dtype
    if not (is_float(dtype) or op.only_compares) and (dtype.itemsize < 4 or dtype.kind == "u"):
        raise NoLayerError(f"ncnn has no {dtype.name} arithmetic")
