"""Turns a quantized graph into its float equivalent, which is close but not bit-exact.

Inputs and outputs keep their types, so both graphs take the same feeds. Rounding goes, but each tensor's
range stays as a Clip: converters rely on that range in place of a Relu6.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.integer.stored import clip_bounds
from mir.ops.activation import bounds_of
from mir.passes.in_floats import InFloats, as_floats, operands_as_read, replace_with_floats
from mir.passes.raise_quantization import raise_quantization
from mir.shapes.quantization import real_dtype_of


def dequantize(graph: Graph) -> bool:
    """Edits in place, and says whether anything changed. States and control flow keep their types."""
    changes = [dequantize(subgraph) for op in graph.operations for subgraph in op.subgraphs.values()]
    if any(
        op.computes_in_floats or (isinstance(op, ops.LinearQuantization) and op.scale)
        for op in graph.operations
    ):
        changes.append(raise_quantization(graph))
    return _Dequantizer(graph).run() or any(changes)


class _Dequantizer:
    """Each op becomes float ops and a Quantize, which its users then see through."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reals: dict[Value, Value] = {}

    def run(self) -> bool:
        unused = {op for op in self.graph.operations if not op.is_used}
        changed = False
        for op in self.graph.operations:
            if _computes_on_reals(op):
                self._convert(Builder(self.graph, before=op, origin=op.origin), op)
                changed = True
        for op in reversed(self.graph.operations):
            if isinstance(op, ops.Quantize | ops.Constant) and op not in unused and not op.is_used:
                self._erase(op)
        return changed

    def _convert(self, builder: Builder, op: Operation) -> None:
        keeps_quantization = all(x.quantization in (None, op.output.quantization) for x in op.inputs)
        if isinstance(op, ops.Relu | ops.Clip) and keeps_quantization:
            real = self._unclipped(builder, op.x)
            results: Sequence[Value] = [_clipped(builder, real, op.output, *bounds_of(op))]
        else:
            operands = operands_as_read(builder, op)
            reals = [self._real(builder, x) for x in operands]
            if op.computes_in_floats or isinstance(op, ops.Dequantize):
                dtype = real_dtype_of(op) if op.computes_in_floats else op.output.known_dtype
                reals = [
                    builder.cast(real, dtype) if x.quantization else real for x, real in zip(operands, reals)
                ]
            results = InFloats(builder).visit(op, *reals)
        keeps_range = keeps_quantization and (
            op.keeps_scale or op.averages or isinstance(op, ops.Relu | ops.Clip)
        )
        stand_ins = replace_with_floats(builder, op, results)
        if keeps_range or op.is_bounded:
            self.reals.update(zip(stand_ins, results, strict=True))

    def _real(self, builder: Builder, x: Value) -> Value:
        if x.quantization is not None and x not in self.reals:
            real = self._unclipped(builder, x)
            self.reals[x] = _clipped(builder, real, x) if isinstance(x.producer, ops.Quantize) else real
        return self.reals.get(x, x)

    def _unclipped(self, builder: Builder, x: Value) -> Value:
        return x.producer.x if isinstance(x.producer, ops.Quantize) else as_floats(builder, x)

    def _erase(self, op: Operation) -> None:
        """The float tensor takes over the name."""
        value = op.output
        real = self.reals.get(value, op.x if isinstance(op, ops.Quantize) else None)
        self.graph.erase(op)
        if value.is_named and real is not None and not real.is_named and self.graph.can_rename(real):
            self.graph.rename(real, value.name)


def _computes_on_reals(op: Operation) -> bool:
    if isinstance(op, ops.Custom) or not any(x.quantization for x in op.inputs):
        return False
    if any(isinstance(user, ops.ReadState) for user, _ in op.output.uses):
        return False  # a state keeps its type, and starts from a constant
    if isinstance(op, ops.Dequantize):
        return isinstance(op.x.producer, ops.Quantize | ops.Constant)
    if isinstance(op, ops.Bitcast):
        return op.output.quantization is not None
    return (
        isinstance(op, ops.Shape)
        or not (op.ignores_quantization or op.takes_containers)
        or op.is_strided_view
    )


def _clipped(
    builder: Builder, real: Value, like: Value, low: float | None = None, high: float | None = None
) -> Value:
    """Keeps to the bounds and to the range of a quantized value, if that has only one."""
    if like.quantization is None or like.quantization.axis is not None:
        return real
    scheme = like.quantization
    ends = np.array(clip_bounds(scheme, low, high, "litert"), scheme.dtype)
    first, last = scheme.dequantize(ends, np.float32).tolist()
    return builder.add(ops.Clip(real, min=first, max=last))
