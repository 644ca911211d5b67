"""Lowers ops on quantized tensors to QDQ form: Dequantize, the op on floats, Quantize.

That is exact for ONNX's arithmetic, but for products that it sums in integers. It is within a step of each
op in TFLite's, but for the LSTM, whose steps are not rounded.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.quantized import relabeled
from mir.integer.stored import works_on_stored_integers
from mir.passes.in_floats import InFloats, as_floats, operands_as_read, replace_with_floats
from mir.passes.matching import is_quantized
from mir.shapes.quantization import real_dtype_of


def lower_quantization(graph: Graph, keep: Callable[[Operation], bool] = works_on_stored_integers) -> bool:
    """Lowers each op on quantized tensors but those to `keep`, in place. Says whether there were any."""
    changed = False
    weights: dict[tuple[Value, DType], Value] = {}
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            changed |= lower_quantization(subgraph, keep)
        is_opaque = op.ignores_quantization or op.takes_containers or not op.is_builtin
        if (
            op.graph is graph
            and (is_quantized(op) or op.computes_in_floats)
            and not is_opaque
            and not keep(op)
        ):
            _lower(Builder(graph, before=op, origin=op.origin), op, weights)
            changed = True
    return changed


def _lower(builder: Builder, op: Operation, weights: dict[tuple[Value, DType], Value]) -> None:
    dtype = real_dtype_of(op)

    def real(x: Value) -> Value:
        if x.quantization is None:
            return x
        if isinstance(op, ops.IntegerLSTM) and x.dtype == np.int16:
            return _cell_as_floats(builder, x, x.quantization)
        if (x, dtype) in weights:
            return weights[x, dtype]
        result = builder.add(ops.Dequantize(x, dtype=None if dtype == x.quantization.real_dtype else dtype))
        # Engines fuse a Dequantize with its one reader. A tied weight should not be widened twice, though.
        return weights.setdefault((x, dtype), result) if isinstance(x.producer, ops.Constant) else result

    operands = operands_as_read(builder, op)
    if isinstance(op, ops.Pad) and op.fill is not None and op.fill.quantization is None and op.x.quantization:
        is_stored = op.fill.dtype == op.x.dtype
        operands[-1] = relabeled(builder, op.fill, op.x.quantization if is_stored else None)
    results = list(InFloats(builder).visit(op, *map(real, operands)))
    if isinstance(op, ops.IntegerLSTM) and (cell := op.outputs[-1].quantization) is not None:
        results[-1] = _stored_cell(builder, results[-1], cell)
    replace_with_floats(builder, op, results)
    for operand in (*op.inputs, *operands):
        if isinstance(operand.producer, ops.Constant):
            builder.graph.erase_if_unused(operand)


# An LSTM's int16 cell state and weights, which have no zero points, are converted by plain arithmetic. They
# alone should not call for an engine with 16-bit quantization.


def _cell_as_floats(builder: Builder, x: Value, scheme: Quantization) -> Value:
    if isinstance(x.producer, ops.Constant | ops.Broadcast) or not scheme.is_per_tensor:
        return as_floats(builder, x)
    return builder.times(builder.cast(relabeled(builder, x, None), np.float32), scheme.scale[0])


def _stored_cell(builder: Builder, real: Value, scheme: Quantization) -> Value:
    steps = builder.add(ops.Round(builder.divide(real, scheme.scale[0])))
    bounded = builder.add(ops.Clip(steps, min=-(2**15), max=2**15 - 1))
    return relabeled(builder, builder.cast(bounded, scheme.dtype), scheme)
