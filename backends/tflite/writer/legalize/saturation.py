"""Clamps the floats that could be too large for QUANTIZE.

LiteRT's own kernels convert `x / scale` to int32 before they saturate it. Beyond that range the result can
land at the wrong end, so that an attention mask would become the highest score.
"""

from __future__ import annotations

import math

from mir import ops
from mir.core.operation import Operation
from mir.core.types import finite_range, is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph

_MOST_STEPS = 2**30
"""Half of what int32 holds, which leaves room for what is added to a mask."""
_UNBOUNDED = (ops.Exp, ops.Log, ops.Pow, ops.ReduceProd)
_PASSING = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Abs, ops.Cast, ops.Relu, ops.LogSoftmax)


def clamp_before_quantizing(graph: Graph) -> bool:
    """Edits in place, and says whether it did. A QUANTIZE from a TFLite file stays as it was."""
    if not any(isinstance(op, ops.Quantize) for op in graph.walk()):  # Then no weight need be read.
        return False
    changed, magnitudes = False, dict[Value, float]()
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            changed |= clamp_before_quantizing(subgraph)
        if not isinstance(op, ops.Quantize):
            magnitudes |= dict.fromkeys(op.outputs, _known_magnitude(op, magnitudes))
            continue
        scheme, is_own = op.static_quantization, op.origin is not None and op.origin.op_type == "QUANTIZE"
        if scheme and not is_own and magnitudes.get(op.x, 0) > _MOST_STEPS * min(scheme.scale):
            low, high = finite_range(scheme.dtype)
            reach = (high - low) * max(scheme.scale)
            builder = Builder(graph, before=op, origin=op.origin)
            graph.replace_input(op, 0, builder.add(ops.Clip(op.x, min=-reach, max=reach)))
            changed = True
    return changed


def _known_magnitude(op: Operation, magnitudes: dict[Value, float]) -> float:
    """How large there is reason to expect its results: for a mask among its sources, or a pole. Else 0."""
    if not all(y.dtype is not None and is_float(y.dtype) for y in op.outputs):
        return 0
    if isinstance(op, ops.Constant):
        array = op.constant_result()
        return 0 if array is None else max(float(array.max(initial=0)), -float(array.min(initial=0)))
    meets_zero = isinstance(op, ops.Div | ops.Rsqrt) and isinstance(op.inputs[-1].producer, ops.Dequantize)
    if meets_zero or isinstance(op, _UNBOUNDED):
        return math.inf
    if op.keeps_scale or isinstance(op, _PASSING):
        return max((magnitudes.get(x, 0) for x in op.inputs), default=0)
    return 0
