"""Python's arithmetic on sizes and other numbers that are known only when the model runs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError

from .builder import Scalar, TorchBuilder, wrap_axis
from .layout import memory_order
from .promotion import BOOL, FLOAT64, INT64, category
from .table import ATEN, Lowering, aten

_CONTIGUOUS_FORMAT = 1

PYTHON: dict[str, Lowering] = {}
"""Python's operators and `math` functions by their own names. They take their arguments by position."""


def _widest(*numbers: Scalar, at_least: DType = BOOL) -> DType:
    dtypes = (x.known_dtype if isinstance(x, Value) else np.dtype(type(x)) for x in numbers)
    return (BOOL, INT64, FLOAT64)[max(map(category, (at_least, *dtypes)))]


def _register(name: str, tensor_form: str, exact: Callable[..., Any] | None, at_least: DType = INT64) -> None:
    """A number has 64 bits, and its arithmetic is that of such a tensor."""

    def lowering(b: TorchBuilder, *numbers: Scalar) -> Any:
        if exact is not None and not any(isinstance(x, Value) for x in numbers):
            if abs(result := exact(*numbers)) > END and isinstance(result, int):
                raise UnsupportedError("its result does not fit in 64 bits")
            return result
        dtype = _widest(*numbers, at_least=at_least)
        operands = [b.tensor(x, dtype) for x in numbers]
        # Among themselves, numbers keep double precision, so they must promote as tensors do.
        outer, b.numbers = b.numbers, set()
        try:
            return ATEN[tensor_form](b, *operands)
        finally:
            b.numbers = outer

    PYTHON[name] = lowering


for _name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
    _register(_name, _name, getattr(operator, _name))
for _name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "log2"):
    _register(f"_sym_{_name}", _name, None, FLOAT64)
_register("floordiv", "floor_divide", operator.floordiv)
_register("mod", "remainder", operator.mod)
_register("truediv", "div", operator.truediv, FLOAT64)
_register("pow", "pow", None)
_register("lshift", "__lshift__", None)
_register("rshift", "__rshift__", operator.rshift)
_register("and_", "__and__", operator.and_, BOOL)
_register("or_", "__or__", operator.or_, BOOL)
_register("xor", "__xor__", operator.xor, BOOL)
_register("pos", "positive", operator.pos)
_register("sym_max", "maximum", max)
_register("sym_min", "minimum", min)
_register("sym_not", "logical_not", operator.not_, BOOL)
_register("sym_float", "positive", float, FLOAT64)


def _to_integer(rounding: str) -> Lowering:
    def lowering(b: TorchBuilder, x: Scalar, digits: int | None = None) -> Value:
        if digits is not None:
            raise UnsupportedError("rounding to digits is not supported")
        return b.cast(ATEN[rounding](b, b.tensor(x, _widest(x))), INT64)

    return lowering


PYTHON |= {name: _to_integer(name) for name in ("floor", "ceil", "round", "trunc")}
PYTHON["sym_int"] = PYTHON["trunc"]
PYTHON["sym_sqrt"] = PYTHON["_sym_sqrt"]
PYTHON["sym_ite"] = lambda b, condition, *sides: b.select(
    b.tensor(condition, BOOL), *(b.tensor(x, _widest(*sides)) for x in sides)
)


def _sum(b: TorchBuilder, *terms: Any) -> Integer:
    total: Integer = 0
    for term in terms[0] if len(terms) == 1 and isinstance(terms[0], list) else terms:
        total = b.compute(ops.Add, total, term)
    return total


PYTHON["sym_sum"] = _sum


@aten("item", "_local_scalar_dense")
def item(b: TorchBuilder, input: Value) -> Value:
    return b.cast(b.reshape(input, []) if input.rank else input, _widest(input))


@aten("sym_size", "size")
def sym_size(b: TorchBuilder, input: Value, dim: int) -> Integer:
    return b.size(input, wrap_axis(dim, input.rank))


@aten()
def sym_stride(b: TorchBuilder, input: Value, dim: int) -> Integer:
    order = memory_order(b)
    return b.count(input, order[order.index(wrap_axis(dim, input.rank)) + 1 :])


@aten()
def sym_storage_offset(b: TorchBuilder, input: Value) -> int:
    memory_order(b)  # known only for a tensor that starts its storage
    return 0


@aten()
def sym_is_contiguous(b: TorchBuilder, input: Value, memory_format: int = _CONTIGUOUS_FORMAT) -> bool:
    if memory_format != _CONTIGUOUS_FORMAT:
        raise UnsupportedError("only the plain memory format is supported")
    order = [axis for axis in memory_order(b) if input.dims[axis] != 1]
    return order == sorted(order)


aten("sym_numel", "numel")(lambda b, input: b.count(input))
aten("is_nonzero")(lambda b, input: b.cast(item(b, input), BOOL))
