"""Turns a quantized graph into its float equivalent, which is close but not bit-exact.

Inputs and outputs keep their types, so both graphs take the same feeds. Rounding goes, but each tensor's
range stays as a Clip: converters rely on that range in place of a Relu6.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.lstm import Lstm
from mir.graph.quantized import dequantized, quantized
from mir.integer.fixed_point import scaling_of
from mir.ops.activation import bounds_of
from mir.ops.integer import INTEGER_ONLY

_NEED_STORED_INTEGERS = (ops.Constant, ops.Quantize, ops.ControlFlow, ops.Foreign, ops.Custom)
_BOUNDED = (ops.Sigmoid, ops.Tanh, ops.Softmax, ops.IntegerL2Normalize, ops.IntegerLSTM)
_WITHIN_OPERANDS = (
    ops.View,
    ops.Transpose,
    ops.Broadcast,
    ops.Tile,
    ops.Concat,
    ops.Split,
    ops.Slice,
    ops.Pad,
    ops.PixelRearrange,
    ops.Gather,
    ops.GatherND,
    ops.Select,
    ops.Max,
    ops.Min,
    ops.Pool,
    ops.Resize,
    ops.TopK,
)


def dequantize(graph: Graph) -> bool:
    """Edits in place, and says whether anything changed. Control flow passes quantized tensors as before."""
    changes = [dequantize(subgraph) for op in graph.operations for subgraph in op.subgraphs.values()]
    return _Dequantizer(graph).run() or any(changes)


def expand_integer_ops(graph: Graph) -> None:
    """Spell the ops that only quantized tensors have as Dequantize, float ops and Quantize."""
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            expand_integer_ops(subgraph)
        if isinstance(op, INTEGER_ONLY):
            builder = Builder(graph, before=op, origin=op.origin)
            # An LSTM's 16-bit constants alone should not call for an engine with 16-bit quantization.
            reals = [(_as_floats if x.dtype == np.int16 else dequantized)(builder, x) for x in op.inputs]
            _replace(builder, op, _InFloats(builder).visit(op, *reals))


def _as_floats(builder: Builder, x: Value) -> Value:
    if isinstance(op := x.producer, ops.Broadcast) and op.x.constant is not None:
        return builder.broadcast(_as_floats(builder, op.x), op.shape)
    if x.constant is not None and x.quantization is not None:
        return builder.constant(_real_numbers(x.constant, x.quantization))
    return dequantized(builder, x)


def _replace(builder: Builder, op: Operation, results: Sequence[Value]) -> list[Value]:
    """Let float results take an op's place, quantized as its own were."""
    stand_ins = [
        new if old.quantization is None else quantized(builder, new, old.quantization)
        for old, new in zip(op.outputs, results, strict=True)
    ]
    for old, new in zip(op.outputs, stand_ins, strict=True):
        builder.graph.replace_all_uses(old, new)
    builder.graph.erase(op)
    return stand_ins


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
            results = _InFloats(builder).visit(op, *(self._real(builder, x) for x in op.inputs))
        keeps_range = keeps_quantization and isinstance(op, (ops.Relu, ops.Clip, *_WITHIN_OPERANDS))
        stand_ins = _replace(builder, op, results)
        if keeps_range or isinstance(op, _BOUNDED):
            self.reals.update(zip(stand_ins, results, strict=True))

    def _real(self, builder: Builder, x: Value) -> Value:
        if x.quantization is not None and x not in self.reals:
            real = self._unclipped(builder, x)
            self.reals[x] = _clipped(builder, real, x) if isinstance(x.producer, ops.Quantize) else real
        return self.reals.get(x, x)

    def _unclipped(self, builder: Builder, x: Value) -> Value:
        return x.producer.x if isinstance(x.producer, ops.Quantize) else _as_floats(builder, x)

    def _erase(self, op: Operation) -> None:
        """The float tensor takes over the name."""
        value = op.output
        real = self.reals.get(value, op.x if isinstance(op, ops.Quantize) else None)
        self.graph.erase(op)
        if value.is_named and real is not None and not real.is_named and self.graph.can_rename(real):
            self.graph.rename(real, value.name)


def _computes_on_reals(op: Operation) -> bool:
    if isinstance(op, _NEED_STORED_INTEGERS) or not any(x.quantization for x in op.inputs):
        return False
    if isinstance(op, ops.Dequantize):
        return isinstance(op.x.producer, ops.Quantize) or op.x.constant is not None
    return not isinstance(op, ops.Bitcast) or op.output.quantization is not None


def _real_numbers(stored: Array, quantization: Quantization) -> Array:
    shape = () if quantization.axis is None else (-1, *[1] * (stored.ndim - 1 - quantization.axis))
    steps = stored.astype(np.float32) - np.reshape(quantization.zero_point, shape).astype(np.float32)
    return np.asarray(steps * np.reshape(quantization.scale, shape).astype(np.float32))


def _clipped(
    builder: Builder, real: Value, like: Value, low: float | None = None, high: float | None = None
) -> Value:
    """Keeps to the bounds and to the range of a quantized value, if that has only one."""
    if like.quantization is None or like.quantization.axis is not None:
        return real
    scaling = scaling_of(like)
    first, last = (
        float((end - scaling.zero_point) * scaling.scale) for end in scaling.clip_bounds(low, high)
    )
    return builder.add(ops.Clip(real, min=first, max=last))


class _InFloats(Visitor[Sequence[Value]]):
    """Adds what an op computes, given its operands as floats."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def visit_Operation(self, op: Operation, *operands: Value) -> Sequence[Value]:
        return self.builder.add_all(op.copy_with_inputs(operands, quantization=None))

    def visit_Requantize(self, op: Operation, x: Value, *parameters: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.Identity(x))  # so that both tensors keep their names

    visit_Dequantize = visit_Requantize

    def visit_Bitcast(self, op: ops.Bitcast, x: Value) -> Sequence[Value]:
        old, new = scaling_of(op.x), scaling_of(op.output)
        x = self.builder.times(x, float(new.scale / old.scale))
        offset = float((old.zero_point - new.zero_point) * new.scale)
        return [self.builder.plus(x, offset) if offset else x]

    def visit_Convolution(
        self, op: ops.Convolution, x: Value, weight: Value, *bias: Value
    ) -> Sequence[Value]:
        return self.visit_Operation(op, x, weight, *self._scaled_bias(op, bias))

    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Value, weight: Value, *bias: Value
    ) -> Sequence[Value]:
        return self.builder.add_all(ops.FullyConnected(x, weight, *self._scaled_bias(op, bias)))

    def _scaled_bias(
        self, op: ops.Convolution | ops.FullyConnected, bias: Sequence[Value]
    ) -> Sequence[Value]:
        """A bias without a scale of its own has that of the sums."""
        if not bias or bias[0].known_dtype.kind == "f" or op.weight.quantization is None:
            return bias
        scales = self.builder.constant(
            scaling_of(op.x).scale * np.array(op.weight.quantization.scale), np.float32
        )
        return [self.builder.times(self.builder.cast(bias[0], np.float32), scales)]

    def visit_HybridMatMul(self, op: ops.HybridMatMul, a: Value, b: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.MatMul(a, b))

    def visit_IntegerSquaredDifference(self, op: Operation, a: Value, b: Value) -> Sequence[Value]:
        difference = self.builder.minus(a, b)
        return [self.builder.times(difference, difference)]

    def visit_IntegerL2Normalize(self, op: Operation, x: Value) -> Sequence[Value]:
        norm = self.builder.add(ops.FrobeniusNorm(x, axes=(-1,), keep_dims=True))
        return [self.builder.divide(x, self.builder.add(ops.Clip(norm, min=1e-6)))]

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM, x: Value, *operands: Value) -> Sequence[Value]:
        roles = ("weight", "recurrence", "bias", "hidden", "cell", *op.extra_roles)
        tensors = dict(zip(roles, operands, strict=True))
        states = tensors.pop("hidden"), tensors.pop("cell")
        cell_range = 2**15 * float(scaling_of(op.initial_cell).scale)
        lstm = Lstm(
            op.time_major, op.couple_gates, min(op.cell_clip or cell_range, cell_range), op.projection_clip
        )
        return lstm.build(self.builder, x, *states, tensors)
