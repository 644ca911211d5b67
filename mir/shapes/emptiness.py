"""Inference takes input sizes to be at least 1, but an empty input must still get the right result."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Ratio
from mir.core.value import Value
from mir.shapes.arithmetic import compute
from mir.shapes.contents import Element, elements_of
from mir.symbolic.condition import prove
from mir.symbolic.dim import Dim, Size, substitute, symbol, symbols_in

_MAX_OPS_SEARCHED = 256


def may_change_when_empty(value: Value) -> bool:
    """Whether its known elements rest on that assumption, as those of `past_length > 0` do."""
    pending, seen = [value], set()
    while pending:
        op = pending.pop().producer
        if op is None or op in seen or isinstance(op, ops.Shape):
            continue
        seen.add(op)
        if len(seen) > _MAX_OPS_SEARCHED or _assumes_sizes(op):
            return True
        pending += op.inputs
    return False


def _assumes_sizes(op: Operation) -> bool:
    results = op.output.type.contents or op.output.type.reals
    operands = [each for value in op.inputs if (each := elements_of(value.type)) is not None]
    if not results or len(operands) < len(op.inputs):
        return False
    if not any(isinstance(element, Dim | Ratio) for each in operands for element in each.flat):
        return False
    if not isinstance(op, ops.Elementwise):
        return isinstance(op, ops.ReduceMax | ops.ReduceMin)
    for result, elements in zip(results, np.broadcast(*operands), strict=True):
        if result is not None and compute(op, prove, *map(_from_zero, elements)) != _from_zero(result):
            return True
    return False


def _from_zero(element: Element) -> Element:
    """The same expression, in symbols that may be 0."""
    if isinstance(element, Ratio):
        return Ratio(
            _size_from_zero(element.numerator), _size_from_zero(element.denominator), element.is_exact
        )
    return _size_from_zero(element) if isinstance(element, Dim) else element


def _size_from_zero(size: Size) -> Size:
    return substitute(size, {name: symbol(name, minimum=0) for name in symbols_in(size)})
