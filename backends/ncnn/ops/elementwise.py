"""Activations and arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import equal

from ..file import codes
from ..file.param import FLOAT_MAX, UNSET
from .node import NcnnNode, by_code, lowers

Function = Callable[..., Value]
"""Takes the builder, then the operands."""


def _op(op_class: type[ops.Elementwise], **attributes: object) -> Function:
    return lambda b, *operands: b.add(op_class(*operands, **attributes))  # type: ignore[arg-type]


def _swapped(function: Function) -> Function:
    return lambda b, x, y: function(b, y, x)


def _leaky_relu(b: Builder, x: Value, slope: float) -> Value:
    return b.add(ops.LeakyRelu(x, alpha=slope) if slope else ops.Relu(x))


def _clip(b: Builder, x: Value, low: float, high: float) -> Value:
    is_open = FLOAT_MAX * (1 - 1e-6)  # Converters print it with seven digits.
    return b.add(ops.Clip(x, min=None if low <= -is_open else low, max=None if high >= is_open else high))


def _mish(b: Builder, x: Value) -> Value:
    return b.times(x, b.add(ops.Tanh(b.add(ops.Softplus(x)))))


def _hard_swish(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=3e-6) and beta == 0.5:  # Older converters print 0.166667.
        return b.add(ops.HardSwish(x))
    return b.times(x, b.add(ops.HardSigmoid(x, alpha=alpha, beta=beta)))


def _affine(b: Builder, x: Value, scale: float, shift: float) -> Value:
    return b.plus(b.scaled(x, scale), shift) if shift else b.scaled(x, scale)


def _exp(b: Builder, x: Value, base: float, scale: float, shift: float) -> Value:
    x = _affine(b, x, scale, shift)
    return b.add(ops.Exp(x)) if base == -1 else b.binary(ops.Pow, base, x)


def _log(b: Builder, x: Value, base: float, scale: float, shift: float) -> Value:
    return b.scaled(b.add(ops.Log(_affine(b, x, scale, shift))), 1 if base == -1 else 1 / math.log(base))


def _shrink(b: Builder, x: Value, bias: float, limit: float) -> Value:
    above = b.select(b.binary(ops.Greater, x, limit), b.minus(x, bias), 0)
    return b.select(b.binary(ops.Less, x, -limit), b.plus(x, bias), above)


_ACTIVATIONS: dict[str, tuple[Function, tuple[float, ...]]] = {
    "AbsVal": (_op(ops.Abs), ()),
    "BNLL": (_op(ops.Softplus), ()),
    "CELU": (lambda b, x, alpha: b.scaled(b.add(ops.Elu(b.scaled(x, 1 / alpha))), alpha), (1,)),
    "Clip": (_clip, (-FLOAT_MAX, FLOAT_MAX)),
    "Dropout": (Builder.scaled, (1,)),
    "ELU": (lambda b, x, alpha: b.add(ops.Elu(x, alpha=alpha)), (0.1,)),
    "Erf": (_op(ops.Erf), ()),
    "Exp": (_exp, (-1, 1, 0)),
    "GELU": (lambda b, x, is_fast: b.add(ops.Gelu(x, approximate=bool(is_fast))), (0,)),
    "HardSigmoid": (lambda b, x, alpha, beta: b.add(ops.HardSigmoid(x, alpha=alpha, beta=beta)), (0.2, 0.5)),
    "HardSwish": (_hard_swish, (0.2, 0.5)),
    "Log": (_log, (-1, 1, 0)),
    "Mish": (_mish, ()),
    "Power": (lambda b, x, power, *affine: b.binary(ops.Pow, _affine(b, x, *affine), power), (1, 1, 0)),
    "ReLU": (_leaky_relu, (0,)),
    "SELU": (
        lambda b, x, alpha, scale: b.scaled(b.add(ops.Elu(x, alpha=alpha)), scale),
        (1.67326324, 1.050700987),
    ),
    "Shrink": (_shrink, (0, 0.5)),
    "Sigmoid": (_op(ops.Sigmoid), ()),
    "Softplus": (_op(ops.Softplus), ()),
    "Swish": (_op(ops.Silu), ()),
    "TanH": (_op(ops.Tanh), ()),
    "Threshold": (lambda b, x, limit: b.cast(b.binary(ops.Greater, x, limit), np.float32), (0,)),
}
"""Each layer's function, which takes its parameters 0, 1, ... after x, and the defaults of those."""


@lowers(*_ACTIVATIONS, keeps_rank=True)
def activation(b: Builder, node: NcnnNode) -> Value:
    function, defaults = _ACTIVATIONS[node.op_type]
    return function(b, node.x, *(node.real(id, default) for id, default in enumerate(defaults)))


_FUSED: list[tuple[Function, int]] = [
    (lambda b, x: x, 0),
    (_op(ops.Relu), 0),
    (_leaky_relu, 1),
    (_clip, 2),
    (_op(ops.Sigmoid), 0),
    (_mish, 0),
    (_hard_swish, 2),
]


def activated(b: Builder, node: NcnnNode, x: Value, id: int = 9) -> Value:
    """Applies the fused activation in parameter `id`, whose own numbers are in the parameter after it."""
    (function, count), numbers = node.choice(id, _FUSED), node.reals(id + 1)
    if len(numbers) < count:
        raise MirError(f"its activation needs {count} numbers in parameter {id + 1}.")
    return function(b, x, *numbers[:count])


def _truncated(b: Builder, x: Value) -> Value:
    return b.times(b.add(ops.Sign(x)), b.add(ops.Floor(b.add(ops.Abs(x)))))


_UNARY: dict[int, Function] = {
    **{code: _op(op_class) for code, op_class in by_code(codes.UNARY_OPS).items()},
    **{code: _op(ops.Trigonometric, function=name) for name, code in codes.TRIGONOMETRIC.items()},
    codes.SQUARE: lambda b, x: b.times(x, x),
    codes.TANH: _op(ops.Tanh),
    codes.TRUNCATE: _truncated,
}


@lowers("UnaryOp", keeps_rank=True)
def unary(b: Builder, node: NcnnNode) -> Value:
    return node.choice(0, _UNARY)(b, node.x)


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    high, low = b.binary(ops.Max, x, y), b.binary(ops.Min, x, y)
    return b.plus(high, b.add(ops.Log1p(b.add(ops.Exp(b.minus(low, high))))))


def _floor_divide(b: Builder, x: Value, y: Value) -> Value:
    return b.add(ops.Floor(b.divide(x, y)))


def _remainder(b: Builder, x: Value, y: Value) -> Value:
    """As C's `remainder`, which rounds the quotient to the nearest integer."""
    return b.minus(x, b.times(b.add(ops.Round(b.divide(x, y))), y))


_BINARY: dict[int, Function] = {14: _log_add_exp}
for _function, (_code, _swapped_code) in (
    *((_op(op_class), pair) for op_class, pair in codes.BINARY_OPS.items()),
    (_op(ops.Mod, sign="dividend"), (12, 13)),
    (_floor_divide, (15, 16)),
    (_remainder, (17, 18)),
):
    _BINARY |= {_swapped_code: _swapped(_function)} | {_code: _function}


def _aligned(b: Builder, node: NcnnNode, x: Value, other: Value) -> Value:
    """A blob of lower rank lines up with the other's outer axes. So does a vector, if it is as long."""
    missing = other.rank - x.rank
    if missing <= 0:
        return x
    if x.rank == 2 and x.dims[1] != 1:
        fits_last = b.graph.constraint_set.prove(equal(x.dims[1], other.dims[-1]))
        if not node.are_equal(b, x.dims[1], other.dims[1], guess=not fits_last):
            return b.unsqueeze(x, range(1, 1 + missing))
    return b.unsqueeze(x, range(x.rank, other.rank))


@lowers("BinaryOp", keeps_rank=True)
def binary(b: Builder, node: NcnnNode) -> Value:
    function, scalar = node.choice(0, _BINARY), node.real(2)
    if node.integer(1):
        return function(b, node.x, b.like(scalar, node.x))
    return function(b, _aligned(b, node, node[0], node[1]), _aligned(b, node, node[1], node[0]))


@lowers("Eltwise", keeps_rank=True)
def eltwise(b: Builder, node: NcnnNode) -> Value:
    op_class, terms, factors = node.choice(0, (ops.Mul, ops.Add, ops.Max)), node.operands(), node.reals(1)
    for term in terms[1:]:
        if term.rank != terms[0].rank:
            raise MirError(f"its blobs '{terms[0].name}' and '{term.name}' differ in rank.")
        for size, other in zip(term.dims[1:], terms[0].dims[1:], strict=True):
            node.require(b, equal(size, other))
    if factors and op_class is ops.Add:
        terms = [b.scaled(term, factor) for term, factor in zip(terms, factors, strict=True)]
    return functools.reduce(functools.partial(b.binary, op_class), terms)


def by_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.along_axis(vector, 1, x.rank)


@lowers("PReLU", keeps_rank=True)
def prelu(b: Builder, node: NcnnNode) -> Value:
    return b.add(ops.PRelu(node.x, by_channel(b, node.vector(b, node.integer(0)), node.x)))


@lowers("Bias", keeps_rank=True)
def bias(b: Builder, node: NcnnNode) -> Value:
    terms = node.vector(b, node.integer(0))
    return b.plus(node.x, by_channel(b, terms, node.x) if node.x.rank > 3 else b.gather(terms, 0, 0))


@lowers("Scale", keeps_rank=True)
def scale(b: Builder, node: NcnnNode) -> Value:
    size, has_bias = node.integer(0), node.integer(1)
    if size == UNSET:
        if has_bias:
            raise UnsupportedError("it has a bias, but no count for it")
        factors = b.add(ops.Flatten(node[1], first=1))
        return b.times(node.x, b.unsqueeze(factors, range(2, node.x.rank)))
    factors, *terms = (node.vector(b, size) for _ in range(1 + bool(has_bias)))
    y = b.times(node.x, by_channel(b, factors, node.x))
    return b.plus(y, by_channel(b, terms[0], node.x)) if terms else y


@lowers("GLU", keeps_rank=True)
def glu(b: Builder, node: NcnnNode) -> Value:
    axis = node.axis(node.integer(0))
    half = b.calculate(ops.FloorDiv, b.size(node.x, axis), 2)
    values, gates = b.add_all(ops.Split(node.x, b.ints([half, half]), axis=axis))
    return b.times(values, b.add(ops.Sigmoid(gates)))
