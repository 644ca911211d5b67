"""Ops on quantized tensors, within what LiteRT's integer kernels take. The others compute in floats."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.quantized import relabeled
from mir.integer.fixed_point import scaling_of
from mir.ops.activation import bounds_of

from ..emit.elementwise import operator_for
from ..kernels import has_quantized_kernel
from ..padding import padding_of, window_axes
from .base import Replacement
from .blocks import BlockRules
from .conversions import INT8, INT16, equivalent

Fixed = Callable[[DType], Quantization]


def _unit_range(dtype: DType) -> Quantization:
    return (
        Quantization(dtype, 2**-15, 0) if dtype == INT16 else Quantization(dtype, 2**-8, np.iinfo(dtype).min)
    )


def _signed_unit_range(dtype: DType) -> Quantization:
    return Quantization(dtype, 2**-15 if dtype == INT16 else 2**-7, 128 * (dtype == np.uint8))


class QuantizedRules(BlockRules):
    def visit_Operation(self, op: Operation) -> Replacement:
        if op.keeps_scale:
            return self._on_one_scale(op)
        name = operator_for(op)
        return self.in_floats(op) if name is None else self.with_kernel(op, name)

    def visit_Shape(self, op: ops.Shape) -> Replacement:
        return None

    def visit_Concat(self, op: ops.Concat) -> Replacement:
        """Only the uint8 kernel rescales."""
        schemes = [x.quantization for x in (*op.values, op.output)]
        stays_uint8 = all(
            each and each.is_per_tensor and self.target.held(each).dtype == np.uint8 for each in schemes
        )
        return None if stays_uint8 and not op.computes_in_floats else self._on_one_scale(op)

    def visit_Gather(self, op: ops.Gather) -> Replacement:
        gives_floats = op.x.quantization is not None and op.output.quantization is None
        return self.embedding(op) if gives_floats else self._on_one_scale(op)

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Replacement:
        return self.in_floats(op)

    def _on_one_scale(self, op: Operation) -> Replacement:
        """An op that moves or picks elements works on the stored integers, at the scale of its result."""
        slots = [slot for slot in range(len(op.inputs)) if op.role_of(slot) == "data"]
        schemes = [op.inputs[slot].quantization for slot in slots]
        result = schemes[0] if isinstance(op, ops.ArgReduce) else op.output.quantization
        if isinstance(op, ops.Pad) and op.fill is not None and op.fill.quantization is None:
            if op.fill.dtype != op.x.dtype:
                return self.in_floats(op)
            return self.variant(op, *op.inputs[:3], relabeled(self.b, op.fill, op.x.quantization))
        if result is None and not op.computes_in_floats:  # It gives the stored integers themselves.
            return self.b.add_all(op.copy_with_inputs(relabeled(self.b, x, None) for x in op.inputs))
        if result is None or not all(schemes):
            return self.in_floats(op)
        if not all(scheme and scheme.is_per_tensor for scheme in (*schemes, result)):
            return (
                None
                if isinstance(op, ops.View | ops.Transpose) and not op.quantizations
                else self.in_floats(op)
            )
        if all(scheme == result for scheme in schemes) and not op.computes_in_floats:
            return None
        operands = [self.requantized(x, result) if slot in slots else x for slot, x in enumerate(op.inputs)]
        return self.b.add_all(op.copy_with_inputs(operands, arithmetic="litert"))

    def visit_Resize(self, op: ops.Resize | ops.AvgPool) -> Replacement:
        source, result = op.x.quantization, op.output.quantization
        if self.kernel_dtype("RESIZE_BILINEAR", [source, result]) is None or source is None or result is None:
            return self.in_floats(op)
        if source == result and not op.computes_in_floats:
            return None
        # The kernels round to the operand's scale, and a cubic can overshoot its range.
        if result.scale[0] < source.scale[0] / 2 or op.attributes.get("mode") == "cubic":
            return self.in_floats(op)
        return self.requantized(self.variant(op, quantization=source, arithmetic="litert"), result)

    def visit_AvgPool(self, op: ops.AvgPool) -> Replacement:
        """The operator has one scale. MEAN and a depthwise convolution rescale the sum, and so round once."""
        source, result, axes = op.x.quantization, op.output.quantization, window_axes(op)
        channels = op.split_dims(op.x.dims)[1]
        if source == result or not source or not result or op.divisor or op.spatial_rank != 2:
            return self.visit_Resize(op)
        if padding_of(op) != "VALID" or not isinstance(channels, int):
            return self.visit_Resize(op)
        if all(axis.window == axis.input for axis in axes):
            return self.visit_GlobalPool(op)
        scheme = Quantization(INT8, 1 / (127 * math.prod(op.window_size)), 0)
        ones = self.b.constant(np.full((channels, 1, *op.window_size), 127, INT8), quantization=scheme)
        geometry = {name: op.attributes[name] for name in ("strides", "dilations", "data_format")}
        return self.b.add(ops.Conv2D(op.x, ones, groups=channels, **op.quantization_keywords, **geometry))

    def visit_GlobalPool(self, op: ops.Pool) -> Replacement:
        op_class = (
            ops.ReduceMax if isinstance(op, ops.GlobalMaxPool | ops.AdaptiveMaxPool) else ops.ReduceMean
        )
        axes = op.split_dims(range(op.x.rank))[2]
        return self.b.add(op_class(op.x, axes=axes, keep_dims=True, **op.quantization_keywords))

    def visit_AdaptivePool(self, op: ops.AdaptivePool) -> Replacement:
        is_global = set(op.output_size) == {1} and len(op.outputs) == 1
        return self.visit_GlobalPool(op) if is_global else self.in_floats(op)

    def visit_Clip(self, op: ops.Clip | ops.Relu) -> Replacement:
        source, result, name = op.x.quantization, op.output.quantization, operator_for(op)
        if source is None or result is None or not (source.is_per_tensor and result.is_per_tensor):
            return self.in_floats(op)
        if name and has_quantized_kernel(name, result.dtype):
            return self.with_kernel(op, name)
        if result.dtype.name not in ("int8", "uint8", "int16"):
            return self.in_floats(op)
        x, scaling = self.requantized(op.x, result), scaling_of(op.output)
        for op_class, bound in zip((ops.Max, ops.Min), scaling.clip_bounds(*bounds_of(op)), strict=True):
            if bound != (scaling.lowest if op_class is ops.Max else scaling.highest):
                x = self.b.add(
                    op_class(
                        x, self.b.constant(bound, result.dtype, quantization=result), quantization=result
                    )
                )
        return x

    visit_Relu = visit_Clip

    def visit_Comparison(self, op: ops.Comparison | ops.Div | ops.ReduceProd) -> Replacement:
        """These kernels are too coarse to stand in for arithmetic in floats."""
        name = operator_for(op)
        return self.in_floats(op) if op.computes_in_floats or name is None else self.with_kernel(op, name)

    visit_Div = visit_ReduceProd = visit_Comparison

    # These kernels have one range of results.

    def _with_fixed_range(self, op: ops.Unary | ops.Softmax, name: str, fixed: Fixed) -> Replacement:
        source, result = op.x.quantization, op.output.quantization
        if source is None or result is None or not (source.is_per_tensor and result.is_per_tensor):
            return self.in_floats(op)
        if (
            name == "SOFTMAX"
            and source.dtype.itemsize == 1
            and result == Quantization(INT16, 2**-16, -(2**15))
        ):
            return self.variant(op, arithmetic="litert") if op.computes_in_floats else None
        is_finer = result.scale[0] < fixed(INT8).scale[0] / 2
        return self.with_kernel(op, name, fixed, at_least=INT16 if is_finer else INT8)

    def visit_Sigmoid(self, op: ops.Sigmoid) -> Replacement:
        return self._with_fixed_range(op, "LOGISTIC", _unit_range)

    def visit_Softmax(self, op: ops.Softmax) -> Replacement:
        return self._with_fixed_range(op, "SOFTMAX", _unit_range)

    def visit_Tanh(self, op: ops.Tanh) -> Replacement:
        return self._with_fixed_range(op, "TANH", _signed_unit_range)

    def visit_LogSoftmax(self, op: ops.LogSoftmax) -> Replacement:
        """Its range ends at -16, so only a result that has that range can come from the kernel."""
        result = op.output.quantization
        if result is None or result != Quantization(result.dtype, 1 / 16, np.iinfo(result.dtype).max):
            return self.in_floats(op)
        return self.with_kernel(op, "LOG_SOFTMAX")

    # Activations that have no operator stay in integers, for the sake of NPUs.

    def _working_dtype(self, op: ops.Unary) -> DType | None:
        return self.kernel_dtype("MUL", [op.x.quantization, op.output.quantization])

    def _gated(self, op: ops.Unary, gate: type[ops.Unary]) -> Replacement:
        if (dtype := self._working_dtype(op)) is None:
            return self.in_floats(op)
        x = self.in_dtype(op.x, dtype)
        opened = self.b.add(gate(x, quantization=_unit_range(dtype)))
        return self.b.add(ops.Mul(x, opened, quantization=op.output.quantization))

    def visit_Silu(self, op: ops.Silu) -> Replacement:
        return self._gated(op, ops.Sigmoid)

    def visit_HardSwish(self, op: ops.HardSwish) -> Replacement:
        return (
            self._gated(op, ops.HardSigmoid) if self._working_dtype(op) == INT16 else self.visit_Operation(op)
        )

    def visit_HardSigmoid(self, op: ops.HardSigmoid) -> Replacement:
        source, result, dtype = op.x.quantization, op.output.quantization, self._working_dtype(op)
        if dtype is None or source is None or result is None or op.alpha <= 0:
            return self.in_floats(op)
        x, source = self.in_dtype(op.x, dtype), equivalent(source, dtype)

        def number(value: float) -> Value:
            zero_point, steps = 128 * (dtype == np.uint8), 2 ** (8 * dtype.itemsize - 2)
            scheme = Quantization(dtype, np.float32(abs(value) or 1) / steps, zero_point)
            return self.b.constant(zero_point + np.sign(value) * steps, dtype, quantization=scheme)

        # The same integers under a scale that is alpha times as large.
        scaled = Quantization(dtype, np.float32(source.scale[0] * op.alpha), source.zero_point[0])
        y = self.b.add(ops.Mul(x, number(op.alpha), quantization=scaled))
        y = self.b.add(ops.Add(y, number(op.beta), quantization=result))
        return self.b.add(ops.Clip(y, min=0, max=1, quantization=result))
