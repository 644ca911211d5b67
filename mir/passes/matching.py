"""Questions that many rules ask of a value."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.core.value import Value

Op = TypeVar("Op", bound=Operation)

_MILD_FACTORS = (1e-12, 1e12)
"""Beyond these, a product may overflow or underflow on purpose, which merging it with the next would undo."""


def made_by(value: Value, op_class: type[Op]) -> Op | None:
    return value.producer if isinstance(value.producer, op_class) else None


def made_only_for_this_use(value: Value, op_class: type[Op]) -> Op | None:
    """The producer, if it goes once this one use of the value does."""
    return made_by(value, op_class) if value.use_count == 1 else None


def is_quantized(op: Operation) -> bool:
    """Its arithmetic rounds at every step, so no algebra holds."""
    return any(value.quantization is not None for value in (*op.inputs, *op.outputs))


def is_wide_float(op: Operation) -> bool:
    """Whether reordering its arithmetic stays far inside the tolerance, as it would not in float16."""
    return op.output.dtype in (np.float32, np.float64) and not is_quantized(op)


def same_shape(a: Value, b: Value) -> bool:
    """Whether they are known to have one shape, which a constraint may be needed to see."""
    if a.shape is None or b.shape is None:
        return False
    simplify = a.graph.constraint_set.simplify
    return a.shape == b.shape or list(map(simplify, a.shape)) == list(map(simplify, b.shape))


def same_type(a: Value, b: Value) -> bool:
    """Whether the two are known to have one dtype, quantization and shape."""
    are_known = a.dtype is not None and b.dtype is not None
    return are_known and (a.dtype, a.quantization) == (b.dtype, b.quantization) and same_shape(a, b)


def single_number(value: Value) -> float | None:
    """The element of a one-element constant."""
    if value.shape is None or any(size != 1 for size in value.shape) or value.quantization is not None:
        return None
    array = value.constant
    if array is None or array.dtype.kind == "c":
        return None
    return float(array.item()) if is_float(array.dtype) else int(array.item())


def with_constant(op: ops.Binary) -> tuple[Value, Array] | None:
    """The variable and the constant operand of `x op c`, or of `c op x` where that is the same."""
    for x, other in ((op.a, op.b), (op.b, op.a))[: 2 if op.is_commutative else 1]:
        if (array := other.constant) is not None and made_by(x, ops.Constant) is None:
            return x, array
    return None


def with_number(op: ops.Binary) -> tuple[Value, float] | None:
    """As `with_constant`, for a single number that leaves the shape alone."""
    for x, other in ((op.a, op.b), (op.b, op.a))[: 2 if op.is_commutative else 1]:
        if (number := single_number(other)) is not None and other.rank <= x.rank:
            return x, number
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """`value` as x * factor, looking through products with numbers that nothing else reads."""
    factor = 1.0
    while value.use_count == 1 and isinstance(op := value.producer, ops.Mul | ops.Div):
        parts = with_number(op)
        if parts is None or not is_mild_factor(parts[1]):
            break
        product = factor * parts[1] if isinstance(op, ops.Mul) else factor / parts[1]
        if not is_mild_factor(product):
            break
        value, factor = parts[0], product
    return value, factor


def is_mild_factor(number: float) -> bool:
    return _MILD_FACTORS[0] < abs(number) < _MILD_FACTORS[1]


def is_near(number: float, exact: float) -> bool:
    """Equal but for the digits that float32, or a constant typed by hand, drops."""
    return math.isclose(number, exact, rel_tol=5e-6)
