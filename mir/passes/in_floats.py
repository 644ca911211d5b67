"""What an op on quantized tensors computes, spelled as ops on floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder
from mir.graph.lstm import Lstm
from mir.graph.quantized import dequantized, quantized, relabeled
from mir.integer.fixed_point import scaling_of
from mir.integer.products import bias_quantization, layer_of

_NORM_FRACTION_BITS = 10
"""Of the normalised sums in TFLite's int8 LSTM, to whose products with the gains the bias is added."""


def operands_as_read(builder: Builder, op: Operation) -> list[Value]:
    """The op's operands, each under the scale at which its kernel reads it.

    TFLite's kernels add an integer bias to their sums as it is, whatever scale it declares.
    """
    schemes = {} if op.computes_in_floats else _bias_quantizations(op)
    return [
        _under(builder, operand, schemes[slot]) if slot in schemes else operand
        for slot, operand in enumerate(op.inputs)
    ]


def _bias_quantizations(op: Operation) -> dict[int, Quantization]:
    """By operand slot."""
    if isinstance(op, ops.IntegerLSTM):
        slots = {role: slot for slot, role in enumerate(op.extra_roles, len(op.inputs) - len(op.extras))}
        if "norm" in slots:
            sums = {3: (2.0**-_NORM_FRACTION_BITS, op.inputs[slots["norm"]])}
        else:
            sums = {3: (float(scaling_of(op.x).scale), op.weight)}
        if "projection" in slots and "projection_bias" in slots:
            sums[slots["projection_bias"]] = op.hidden_scale, op.inputs[slots["projection"]]
        return {
            slot: bias_quantization(Quantization(np.int32, scale, 0), weight.quantization, np.int32)
            for slot, (scale, weight) in sums.items()
            if weight.quantization is not None
        }
    layer = layer_of(op)
    if layer is None or layer.bias is None or layer.bias.known_dtype.kind != "i":
        return {}
    x, weight = layer.x.quantization, layer.weight.quantization
    if x is None or weight is None or not x.is_per_tensor or weight.block_size:
        return {}
    return {2: bias_quantization(x, weight, layer.bias.known_dtype)}


def _under(builder: Builder, x: Value, scheme: Quantization) -> Value:
    if isinstance(x.producer, ops.Constant) and x.quantization != scheme:
        return builder.constant(x.producer.data, quantization=scheme)
    return relabeled(builder, x, scheme)


def as_floats(builder: Builder, x: Value) -> Value:
    """The float32 numbers that a quantized tensor stands for, as a constant if it is one."""
    if isinstance(op := x.producer, ops.Broadcast) and op.x.constant is not None and op.x.quantization:
        return builder.broadcast(as_floats(builder, op.x), op.shape)
    if x.quantization is not None and (stored := x.constant) is not None:
        return builder.constant(x.quantization.dequantize(stored, np.float32))
    return dequantized(builder, x)


def replace_with_floats(builder: Builder, op: Operation, results: Sequence[Value]) -> list[Value]:
    """Lets float results take an op's place, quantized as its own were. Gives what stands for its own."""
    stand_ins = [
        new
        if old.quantization in (None, new.quantization)
        else quantized(builder, new, old.quantization, op.arithmetic)
        for old, new in zip(op.outputs, results, strict=True)
    ]
    for old, new in zip(op.outputs, stand_ins, strict=True):
        builder.graph.replace_all_uses(old, new)
    builder.graph.erase(op)
    return stand_ins


class InFloats(Visitor[Sequence[Value]]):
    """Adds what an op computes, given its operands as floats."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def visit_Operation(self, op: Operation, *operands: Value) -> Sequence[Value]:
        return self.builder.add_all(op.copy_with_inputs(operands, quantization=None, arithmetic="litert"))

    def visit_Requantize(self, op: Operation, x: Value, *parameters: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.Identity(x))  # so that both tensors keep their names

    visit_Dequantize = visit_Requantize

    def visit_Bitcast(self, op: ops.Bitcast, x: Value) -> Sequence[Value]:
        old, new = scaling_of(op.x), scaling_of(op.output)
        x = self.builder.times(x, float(new.scale / old.scale))
        offset = float((old.zero_point - new.zero_point) * new.scale)
        return [self.builder.plus(x, offset) if offset else x]

    def visit_FullyConnected(self, op: ops.FullyConnected, *operands: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.FullyConnected(*operands, name=op.name))

    def visit_HybridDepthwiseConv2D(self, op: ops.HybridDepthwiseConv2D, *operands: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.Conv2D(*operands, name=op.name, **op.attributes))

    def visit_HybridMatMul(self, op: ops.HybridMatMul, a: Value, b: Value) -> Sequence[Value]:
        return self.builder.add_all(ops.MatMul(a, b, name=op.name))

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
        hidden = scaling_of(op.initial_hidden)
        scale, zero_point = float(hidden.scale), hidden.zero_point
        low, high = -128, 127
        if (
            op.projection_clip
            and "projection" in tensors
            and (steps := min(int(op.projection_clip / scale), 127))
        ):
            low, high = -steps, steps  # TFLite clips the stored integers, whatever their zero point
        lstm = Lstm(
            op.time_major,
            op.couple_gates,
            min(op.cell_clip or cell_range, cell_range),
            projection_clip=None,
            gate_limits=tuple(2**15 * each for each in op.gate_scales),
            # TFLite stores this intermediate with its zero point negated.
            unprojected_range=(
                (op.hidden_zero_point - 128) * op.hidden_scale,
                (op.hidden_zero_point + 127) * op.hidden_scale,
            ),
            hidden_range=((low - zero_point) * scale, (high - zero_point) * scale),
        )
        return lstm.build(self.builder, x, *states, tensors)
