"""What the ops that compute a tensor tell about its sign, and about whether it may hold NaN."""

from __future__ import annotations

import enum

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value

_DEEPEST_SEARCH = 8
"""In ops. A norm that is spelled out takes six, from the square to the root."""
_DEEPEST_NAN_SEARCH = 6
"""In ops. A model that discards a NaN does so right after making it."""
_ROOTS_AND_LOGARITHMS = (ops.Sqrt, ops.Rsqrt, ops.Log, ops.Log1p, ops.Log2, ops.Log10)
_NEVER_NEGATIVE = (ops.Abs, ops.Relu, ops.Exp, ops.Sigmoid, ops.Softplus, ops.Softmax, ops.FrobeniusNorm)
_KEEP_THE_SIGN = (ops.View, ops.Transpose, ops.Broadcast, ops.Sqrt, ops.ReduceSum, ops.ReduceMean)


class Sign(enum.IntEnum):
    """Each implies the one before it."""

    UNKNOWN = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


def sign_of(value: Value, depth: int = _DEEPEST_SEARCH) -> Sign:
    if (array := value.constant) is not None:
        return _sign_from(float(array.min(initial=1)))
    if (op := value.producer) is None or not depth:
        return Sign.UNKNOWN
    if isinstance(op, _NEVER_NEGATIVE) or (isinstance(op, ops.Mul) and op.a is op.b):
        return Sign.NOT_NEGATIVE
    if isinstance(op, ops.Pow) and op.b.constant is not None and not np.any(op.b.constant % 2):
        return Sign.NOT_NEGATIVE
    if isinstance(op, ops.Cast):
        return Sign.NOT_NEGATIVE if op.x.dtype == np.bool_ else Sign.UNKNOWN
    if isinstance(op, ops.Clip) and op.min is not None:
        return _sign_from(op.min if op.max is None else min(op.min, op.max))
    if isinstance(op, _KEEP_THE_SIGN):
        return sign_of(op.x, depth - 1)
    if not isinstance(op, ops.Add | ops.Mul | ops.Max):
        return Sign.UNKNOWN
    weaker, stronger = sorted(sign_of(operand, depth - 1) for operand in op.inputs)
    return stronger if isinstance(op, ops.Max) or (isinstance(op, ops.Add) and weaker) else weaker


def is_nonzero(value: Value) -> bool:
    return sign_of(value) is Sign.POSITIVE if value.constant is None else bool(value.constant.all())


def may_be_nan(value: Value, depth: int = _DEEPEST_NAN_SEARCH) -> bool:
    """Whether the formula that computes it may make NaN of numbers, as log(x) and x / y do."""
    op = value.producer
    if not depth or op is None or not (op.moves_elements or isinstance(op, ops.Elementwise | ops.Softmax)):
        return False
    return _makes_nan(op) or any(may_be_nan(x, depth - 1) for x in op.data_operands)


def _makes_nan(op: Operation) -> bool:
    if isinstance(op, ops.Div | ops.Mod):
        return not is_nonzero(op.b)
    if isinstance(op, ops.Pow) and op.b.constant is not None and not np.any(op.b.constant % 1):
        return False
    if isinstance(op, (*_ROOTS_AND_LOGARITHMS, ops.Pow)):
        return sign_of(op.inputs[0]) is Sign.UNKNOWN
    if isinstance(op, ops.Trigonometric):
        return op.function in ("asin", "acos", "acosh", "atanh")
    return isinstance(op, ops.Softmax)


def _sign_from(least: float) -> Sign:
    return Sign.POSITIVE if least > 0 else Sign.NOT_NEGATIVE if least == 0 else Sign.UNKNOWN
