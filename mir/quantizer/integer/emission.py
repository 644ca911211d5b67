"""Builds the integer graph, with a Quantize, Requantize or Dequantize wherever two neighbours differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.quantized import dequantized, quantized
from mir.integer.fixed_point import scaling_of
from mir.ops.activation import bounds_of
from mir.quantizer.integer.calibration import Calibration
from mir.quantizer.integer.plan import Plan, Role, real_operands
from mir.quantizer.integer.ranges import int16_over
from mir.quantizer.integer.weights import Stored, layer_constants
from mir.quantizer.job import QUANTIZED_SUFFIX, Job
from mir.quantizer.layers import is_embedding, weighted_layer
from mir.quantizer.tensors import array_of, is_real


def emit(job: Job, plan: Plan, calibration: Calibration, wide: Set[Operation]) -> Graph:
    return _Emitter(job, plan, calibration, wide).graph


class _Emitter:
    def __init__(self, job: Job, plan: Plan, calibration: Calibration, wide: Set[Operation]) -> None:
        self._plan, self._calibration, self._wide, self._io = plan, calibration, wide, job.io
        self._versions: dict[Value, dict[Quantization | None, Value]] = {}
        """Each old tensor in the forms that exist so far, of which the first is as its op gave it."""
        self._weights: dict[tuple[Value, Quantization], Value] = {}
        source = job.graph
        self.graph = Graph(source.name)
        self.graph.metadata = source.metadata.copy()
        self.graph.symbol_sources = source.symbol_sources
        self.graph.constraint_set = source.constraint_set.copy()
        self._b = Builder(self.graph)

        def interface_type(value: Value) -> Quantization | None:
            if job.io == "float" or value.dtype != np.float32 or value.type.containers:
                return None
            signed = calibration.quantization(value, 8, as_made=value.producer in plan.roles)
            shift = 128 if job.io == "uint8" else 0
            return Quantization(job.io, signed.scales, signed.zero_point[0] + shift)

        for value in source.inputs:
            type = value.type
            if (quantization := interface_type(value)) is not None:
                type = dataclasses.replace(type, dtype=quantization.dtype, quantization=quantization)
            self._versions[value] = {quantization: self.graph.typed_input(value.name, type)}
        for op in source.operations:
            if not isinstance(op, ops.Constant):
                self._b.origin = op.origin
                self._add(op)
        self._b.origin = None
        for value in source.outputs:
            self.graph.output(self._as(value, interface_type(value)), value.name)

    def _add(self, op: Operation) -> None:
        role = self._plan.roles.get(op)
        if role is None:
            results = self._copy(op, [self._as(x, None) for x in op.inputs])
        elif role is Role.PASSES:
            results = self._pass_on(op)
        elif role is Role.JOINS:
            is_wide = self._wide >= set(self._plan.writers(op.output)) and self._is_read_wide(op.output)
            joint = self._calibration.quantization(op.output, 16 if is_wide else 8)
            results = self._copy_keeping(
                op, [self._as(x, joint if is_real(x) else None) for x in op.inputs], joint
            )
        else:
            results = (self._compute(op, 16 if op in self._wide else 8),)
        for old, new in zip(op.outputs, results, strict=True):
            self._versions[old] = {new.quantization if is_real(old) else None: new}
            if not new.is_named:
                is_converted = new.quantization is not None or (self._io != "float" and is_real(old))
                name = old.name + QUANTIZED_SUFFIX if old.is_output and is_converted else old.name
                if not self.graph.has_name(name):
                    self.graph.rename(new, name)

    def _copy(self, op: Operation, operands: list[Value], **changes: object) -> tuple[Value, ...]:
        twin = op.copy_with_inputs(operands, **changes)
        twin.fresh_symbols = op.fresh_symbols
        return self._b.add_all(twin)

    def _copy_keeping(
        self, op: Operation, operands: list[Value], quantization: Quantization | None
    ) -> tuple[Value, ...]:
        """Only the shape rules of ops that move elements pass a quantization on by themselves."""
        is_declared = not op.moves_elements and is_real(op.output)
        return self._copy(op, operands, quantization=quantization if is_declared else None)

    def _is_read_wide(self, value: Value) -> bool:
        """True too where only float ops read it, if anything is wide."""
        readers = list(self._plan.readers(value))
        return any(op in self._wide for op in readers) if readers else bool(self._wide)

    def _pass_on(self, op: Operation) -> tuple[Value, ...]:
        (operand,) = real_operands(op)
        x = next(iter(self._versions[operand].values())) if operand in self._versions else None
        if x is None or x.dtype not in (np.int8, np.int16):
            is_size = isinstance(op, ops.Shape)
            x = (
                x
                if is_size and x is not None
                else self._in_bits(operand, 16 if self._is_read_wide(operand) else 8)
            )
        if not isinstance(op, ops.Relu | ops.Clip):
            operands = [x if each is operand else self._as(each, None) for each in op.inputs]
            return self._copy_keeping(op, operands, x.quantization)
        # The range may do the work of either bound.
        scaling, (low, high) = scaling_of(x), bounds_of(op)
        first, last = scaling.clip_bounds(low, high)
        if (first, last) == (scaling.lowest, scaling.highest):
            return (x,)
        if low == 0 and last == scaling.highest:
            return (self._b.add(ops.Relu(x, name=op.name, quantization=x.quantization)),)
        return self._copy(op, [x], quantization=x.quantization)

    def _compute(self, op: Operation, bits: int) -> Value:
        result = self._calibration.quantization(op.output, bits, as_made=True)
        if is_embedding(op):
            return self._copy(op, [self._as(op.inputs[0], result), self._as(op.inputs[1], None)])[0]
        operands = [self._in_bits(x, bits) for x in real_operands(op)]
        if (layer := weighted_layer(op)) is not None:
            x = operands[0].quantization
            assert x is not None
            was_int8 = bits == 8 or any(writer not in self._wide for writer in self._plan.writers(layer.x))
            mean_error = self._calibration.mean_errors[op.output] * was_int8
            weight, *bias = layer_constants(
                op, layer, x, result, self._calibration.means[op.output], mean_error
            )
            if (layer.weight, weight.quantization) not in self._weights:  # or it is tied
                self._weights[layer.weight, weight.quantization] = self._constant(weight, layer.weight)
            operands.append(self._weights[layer.weight, weight.quantization])
            operands += (self._constant(each, layer.bias) for each in bias)
        if isinstance(op, ops.HardSwish) and bits == 16:
            return self._wide_hard_swish(operands[0], result)
        return self._copy(op, operands, quantization=result)[0]

    def _wide_hard_swish(self, x: Value, result: Quantization) -> Value:
        """TFLite has no such kernel. Its gate is x / 6 + 1 / 2 in the range [-1, 1], and then a Relu."""
        b, unit = self._b, int16_over(-1, 1)

        def number(real: float) -> Value:
            quantization = int16_over(0, real)
            return b.constant(quantization.quantize(np.array(real, np.float32)), quantization=quantization)

        centred = b.add(ops.Mul(x, number(ops.HardSigmoid.alpha), quantization=unit))
        shifted = b.add(ops.Add(centred, number(ops.HardSigmoid.beta), quantization=unit))
        return b.add(ops.Mul(x, b.add(ops.Relu(shifted, quantization=unit)), quantization=result))

    def _constant(self, stored: Stored, old: Value | None) -> Value:
        new = self._b.constant(stored.integers, quantization=stored.quantization)
        if old is not None and old.is_named and not old.is_output and not self.graph.has_name(old.name):
            self.graph.rename(new, old.name)
        return new

    def _in_bits(self, value: Value, bits: int) -> Value:
        """In any signed quantization of that width, by preference the one that it has."""
        for quantization, version in self._versions.get(value, {}).items():
            is_whole = not isinstance(value.producer, ops.Constant)
            if is_whole and quantization is not None and quantization.dtype == f"int{bits}":
                return version
        return self._as(value, self._calibration.quantization(value, bits))

    def _as(self, value: Value, quantization: Quantization | None) -> Value:
        """In that quantization, or for None as it was."""
        versions = self._versions.setdefault(value, {})
        if quantization in versions:
            return versions[quantization]
        if isinstance(op := value.producer, ops.Constant):
            if quantization is None:
                new = self._b.add(op.copy_with_inputs([]))
            else:
                new = self._constant(Stored(quantization.quantize(array_of(value, {})), quantization), value)
        elif (made := next(iter(versions.values()))).quantization is None:
            assert quantization is not None
            new = quantized(self._b, made, quantization)
        elif quantization is None:
            new = dequantized(self._b, made)
        else:
            # TFLite has no step between these two.
            if {made.known_dtype.name, quantization.dtype.name} == {"uint8", "int16"}:
                made = self._in_bits(value, 8)
            new = self._b.add(ops.Requantize(made, quantization=quantization))
        versions[quantization] = new
        return new
