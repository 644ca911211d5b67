"""Layers with quantized weights: under integer activations, or under floats."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, finite_range
from mir.core.value import Value
from mir.integer.products import Layer, bias_quantization, layer_of

from ..kernels import FLOAT32, INT32, INT64
from .base import Replacement
from .conversions import INT8, INT16, UINT8, ConversionRules, equivalent


def symmetric_weights(weight: Value, *, packed: bool) -> tuple[Array, Quantization] | None:
    """The same real numbers about a zero point of 0, as int8 or, if `packed`, int4. None if none fits."""
    stored, scheme = weight.constant, weight.quantization
    if stored is None or scheme is None or scheme.dtype.itemsize > 1:
        return None
    steps = stored.astype(np.int16) - scheme.spread(stored.shape)[1].astype(np.int16)
    low, high = finite_range(scheme.dtype)
    for name in ("int4", "int8") if packed and high - low < 16 else ("int8",):
        least, most = finite_range(dtype := np.dtype(name))
        if least <= steps.min(initial=0) and steps.max(initial=0) <= most:
            return steps.astype(dtype), Quantization(dtype, scheme.scales, 0, scheme.axis, scheme.block_size)
    return None


class WeightRules(ConversionRules):
    def symmetric(self, weight: Value, *, packed: bool = False) -> Value | None:
        scheme = weight.quantization
        if (
            scheme
            and scheme.common_zero_point == 0
            and (scheme.dtype == INT8 or (packed and scheme.dtype.name == "int4"))
        ):
            return weight
        found = symmetric_weights(weight, packed=packed)
        return None if found is None else self.b.constant(found[0], quantization=found[1])

    def visit_Convolution(self, op: ops.Convolution | ops.FullyConnected) -> Replacement:
        layer = layer_of(op)
        assert layer is not None
        scheme = layer.weight.quantization
        if scheme is None or (isinstance(op, ops.Convolution) and op.spatial_rank == 3):
            return self.in_floats(op)
        if scheme.block_size or scheme.axis not in (None, layer.output_axis):
            return self.in_floats(op)
        return (
            self._under_floats(op, layer) if layer.x.quantization is None else self._under_integers(op, layer)
        )

    def visit_MatMul(self, op: ops.MatMul) -> Replacement:
        scheme = op.b.quantization
        is_matrix = op.b.rank == 2 and isinstance(op.b.producer, ops.Constant)
        # Only FULLY_CONNECTED takes several scales. It rounds otherwise than BATCH_MATMUL, by a step at most.
        is_mixed = op.a.dtype not in (op.b.dtype, FLOAT32)
        if scheme and is_matrix and (op.computes_in_floats or not scheme.is_per_tensor or is_mixed):
            op_class = ops.HybridFullyConnected if isinstance(op, ops.HybridMatMul) else ops.FullyConnected
            weight = self.b.transpose(op.b, (1, 0))
            return self.b.add(op_class(op.a, weight, **op.quantization_keywords, **op.attributes))
        if op.a.quantization is None and not op.computes_in_floats and op.a.dtype == FLOAT32:
            is_hybrid = scheme is not None and scheme.is_per_tensor and self.symmetric(op.b) is op.b
            return None if is_hybrid else self.in_floats(op)
        return self.with_kernel(op, "BATCH_MATMUL")

    def _under_integers(self, op: Operation, layer: Layer) -> Replacement:
        x, result, scheme = layer.x, op.output.quantization, layer.weight.quantization
        dtype = self.kernel_dtype("CONV_2D", [x.quantization, result])
        if dtype is None or result is None or scheme is None:
            return self.in_floats(op)
        is_dense = isinstance(op, ops.FullyConnected)
        stays_uint8 = dtype == scheme.dtype == UINT8 and scheme.is_per_tensor and not self.target.prefers_int8
        weight: Value | None = layer.weight
        if not stays_uint8 and not (
            is_dense and dtype == scheme.dtype == INT16 and scheme.common_zero_point == 0
        ):
            weight, dtype = self.symmetric(layer.weight, packed=is_dense), INT8 if dtype == UINT8 else dtype
        if weight is None and scheme.is_per_tensor and scheme.dtype in (INT8, UINT8) and dtype != INT16:
            dtype = INT8 if is_dense else UINT8  # The kernels that subtract a weight's zero point.
            weight = self.in_dtype(layer.weight, dtype)
            if dtype == UINT8 and self.target.prefers_int8:
                weight = None
        if weight is None:
            return self.in_floats(op)
        operands = [self.in_dtype(x, dtype), weight]
        if layer.bias is not None:
            if (bias := self._integer_bias(op, layer, operands[0], weight)) is None:
                return self.in_floats(op)
            operands.append(bias)
        if tuple(operands) == op.inputs and dtype == result.dtype and not op.computes_in_floats:
            return None
        y = self.variant(op, *operands, quantization=equivalent(result, dtype), arithmetic="litert")
        return self.requantized(y, result)

    def _integer_bias(self, op: Operation, layer: Layer, x: Value, weight: Value) -> Value | None:
        """In steps of the sums of x and the weight. None if it is computed, or does not fit."""
        bias, source = layer.bias, layer.x.quantization
        assert bias is not None and source and x.quantization and weight.quantization
        is_depthwise = isinstance(op, ops.Conv) and op.groups > 1
        allowed = (INT32,) if x.dtype != INT16 else (INT64,) if is_depthwise else (INT32, INT64)
        if not op.computes_in_floats and bias.dtype in allowed and source.scale == x.quantization.scale:
            return bias
        if (stored := bias.constant) is None:
            return None
        reals = stored.astype(np.float64)
        if bias.known_dtype.kind == "i" and not op.computes_in_floats:
            reals *= bias_quantization(source, weight.quantization, INT64).scales
        elif bias.quantization is not None:
            reals = (reals - bias.quantization.zero_points) * bias.quantization.scales
        scheme = bias_quantization(x.quantization, weight.quantization, allowed[-1])
        with np.errstate(all="ignore"):
            steps = np.where(reals == 0, 0, np.rint(reals / scheme.scales))
        # The 16x8 kernels take sums of 48 bits.
        if not (np.abs(steps) < (2**31 if scheme.dtype == INT32 else 2**47)).all():
            return None
        return self.b.constant(steps, scheme.dtype, quantization=scheme)

    def _under_floats(self, op: Operation, layer: Layer) -> Replacement:
        """A hybrid layer rounds its input to int8. One that may not gets its weights through a DEQUANTIZE."""
        may_round = not op.computes_in_floats or op.attributes.get("accuracy_level") == 4
        weight = (
            self.symmetric(layer.weight, packed=isinstance(op, ops.FullyConnected)) if may_round else None
        )
        is_plain = op.output.quantization is None and not (layer.bias and layer.bias.quantization)
        if weight is None or not is_plain:
            return self.in_floats(op)
        if op.computes_in_floats:
            return self.b.add(ops.HybridFullyConnected(layer.x, weight, *op.inputs[2:], asymmetric=True))
        return None if weight is layer.weight else self.variant(op, layer.x, weight)
