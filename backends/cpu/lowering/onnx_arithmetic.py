"""Ops on quantized tensors, in the float arithmetic of ONNX and PyTorch. The bits equal the interpreter's.

An op with no kernel here is expanded to Dequantize, the float op and Quantize, which fusion then joins.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer.products import IntegerProduct, integer_product
from mir.shapes.quantization import real_dtype_of
from mir.symbolic.dim import Size, bounds, ceil_div
from mir.symbolic.dim import product as size_product

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.plan import interpreter
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, INT8, UINT8, Array, TensorView, estimate
from .builder import Lowered, NoKernelError
from .elementwise import cast
from .integer import IntegerLowering, integers
from .layout import channels_last, from_channels_last
from .linear import ELEMENTS
from .quantize import quantized
from .window import geometry

_LOW_BITS = 0xFFFF
_MEAN_COLUMNS = 64
"""MEAN_COLUMNS in kernels/mean_int8.h."""
_MEAN_TASK = 8192
"""Elements read by one task."""


class OnnxArithmetic(Visitor[Lowered]):
    def __init__(self, plain: IntegerLowering) -> None:
        self.plain = plain
        self.views = plain.views

    def lower(self, op: Operation) -> Lowered:
        if real_dtype_of(op) != FLOAT:
            raise NoKernelError("its C kernel takes float32 scales")
        product = integer_product(op)
        return self.visit(op) if product is None else self._product(op, product)

    def visit_Operation(self, op: Operation, *arguments: Any) -> Lowered:
        raise NoKernelError("it has no C kernel for quantized tensors")

    def _scheme(self, value: Value) -> Quantization:
        scheme = value.quantization
        if scheme is None or scheme.dtype not in (INT8, UINT8) or not scheme.is_per_tensor or 0 in value.dims:
            raise NoKernelError("its C kernel takes 8-bit activations with one scale")
        return scheme

    def _result(self, op: Operation, reals: TensorView) -> TensorView:
        """The op's result, quantized if its type is."""
        if (scheme := op.output.quantization) is None:
            return reals
        if not scheme.is_per_tensor or scheme.real_dtype != FLOAT:
            raise NoKernelError("its C kernel takes one float32 scale for its result")
        scale, zero_point = TensorView.constant(scheme.scales.astype(FLOAT)), integers(scheme.zero_points)
        return self.plain.quantize(
            reals, scale, zero_point, scheme.dtype, reciprocal=op.arithmetic == "pytorch"
        )

    def _product(self, op: Operation, product: IntegerProduct) -> TensorView:
        compute, bias = self.plain.compute, product.layer.bias
        offsets = np.zeros(1, np.int64)
        if bias is not None and product.bias_is_in_sums:
            offsets, bias = self.plain.constant(bias).astype(np.int64), None
        if np.abs(offsets).max(initial=0) + 255**2 * bounds(_depth(op))[1] < 2**31:
            totals = compute(lambda total: cast(total, FLOAT), self._sums(op, product, offsets))
        else:  # a quantizer saturated the bias, and the sums would wrap
            upper = TensorView.constant((offsets & ~_LOW_BITS).astype(FLOAT))
            totals = compute(_wide_sum, self._sums(op, product, offsets & _LOW_BITS), upper)

        scheme = op.output.quantization
        if product.multipliers is not None and scheme is not None and scheme.dtype.itemsize <= 2:
            is_finite = np.isfinite(product.multipliers).all()

            def requantize(total: Formula, multiplier: Formula) -> Formula:
                steps = apply(f.MUL, total, multiplier)
                return quantized(steps, scheme.zero_point[0], scheme.dtype, may_be_nan=not is_finite)

            result = compute(requantize, totals, TensorView.constant(product.multipliers))
        else:
            reals = compute(lambda a, b: apply(f.MUL, a, b), totals, TensorView.constant(product.sum_scales))
            if bias is not None:
                reals = compute(lambda a, b: apply(f.ADD, a, b), reals, self._real_bias(bias))
            result = self._result(op, reals)
        return from_channels_last(op, result) if isinstance(op, ops.Conv) else result

    def _real_bias(self, bias: Value) -> TensorView:
        if bias.quantization is None:
            return self.plain.floats(bias)
        return TensorView.constant(bias.quantization.dequantize(self.plain.constant(bias), FLOAT))

    def _sums(self, op: Operation, product: IntegerProduct, bias: Array | int) -> TensorView:
        """The int32 sums of the centred operands, with the output channels last."""
        x, weight = self.views[product.layer.x], self.views[product.layer.weight]
        x_zero, weight_zero = integers(product.x.zero_points), np.array(product.weight.zero_point)
        if 0 in x.shape + weight.shape:
            raise NoKernelError("an operand is empty")
        if isinstance(op, ops.Conv):
            x, taps = channels_last(op, x), self.plain.constant(op.weight)
            axes = geometry(op, x, taps.shape[2:])
            return self.plain.int8_convolution(x, x_zero, taps, weight_zero, bias, axes, op.groups)
        if isinstance(op, ops.FullyConnected):
            weight = weight.transposed((1, 0))
        if weight.rank == 2 and (matrix := weight.array()) is not None:
            return self.plain.int8_matmul(x, x_zero, matrix, weight_zero, bias)
        sums = self.plain.batched_int8_matmul(x, x_zero, weight, integers(weight_zero), op.output.dims)
        return self.plain.plus(sums, integers(bias))

    def visit_Unary(self, op: ops.Unary) -> TensorView:
        """The interpreter's result for each of the 256 integers. That is often just a clamp."""
        x, dtype = self.views[op.x], self._scheme(op.x).dtype
        stored = (np.arange(256) + np.iinfo(dtype).min).astype(dtype)
        if op.output.quantization is not None:
            self._scheme(op.output)
        (table,) = interpreter().evaluate(op, [stored])
        if table.dtype != dtype or not np.array_equal(table, stored.clip(table[0], table[-1])):
            return self.plain.looked_up(x, table)
        if np.array_equal(table, stored):
            return x
        return self.plain.compute(lambda each: apply(f.INT_CLAMP, each, int(table[0]), int(table[-1])), x)

    def visit_Gather(self, op: ops.Gather) -> TensorView:
        """Only what is picked is dequantized."""
        scheme, picked = self._scheme(op.x), self.plain.visit(op)
        assert isinstance(picked, TensorView)
        scale, zero_point = TensorView.constant(scheme.scales.astype(FLOAT)), integers(scheme.zero_points)
        return self._result(op, self.plain.dequantize(picked, scale, zero_point))

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        x = channels_last(op, self.views[op.x])
        if op.divisor:
            raise NoKernelError("it is not a plain mean")
        axes, scheme = geometry(op, x, op.window_size), self._scheme(op.x)
        means = self.plain.dequantized_pool(x, axes, scheme, count_padding=op.include_pad)
        return from_channels_last(op, self._result(op, means))

    def visit_GlobalAvgPool(self, op: ops.GlobalAvgPool) -> TensorView:
        return self._mean(op, op.split_dims(range(op.x.rank))[2])

    def visit_ReduceMean(self, op: ops.ReduceMean) -> TensorView:
        return self._mean(op, op.reduced_axes(op.x.rank))

    def _mean(self, op: ops.GlobalAvgPool | ops.ReduceMean, axes: Collection[int]) -> TensorView:
        scheme = self._scheme(op.x)
        layout = self.plain.reduction_layout(self.views[op.x], axes)
        rows, count, columns = layout.matrices.shape
        block_rows = max(_MEAN_TASK // estimate(count * columns), 1)
        fields: dict[str, Field] = {
            "element": ELEMENTS[scheme.dtype],
            "zero_point": scheme.zero_point[0],
            "scale": scheme.scale[0],
            "rows": rows,
            "count": count,
            "columns": columns,
            "block_rows": block_rows,
        }
        tasks = ceil_div(rows, block_rows) * ceil_div(columns, _MEAN_COLUMNS)
        means = TensorView.new(FLOAT, (rows, columns))
        self.plain.call(
            Kernel("mean_int8.h", "mean_int8", "mean_int8", fields, (layout.matrices,), tasks), means
        )
        return self._result(op, self.plain.reshape(layout.restored(means), op.output.dims))


def _wide_sum(total: Formula, upper: Formula) -> Formula:
    """An int32 plus a float multiple of 2**16, with one rounding: the sum of the upper parts is exact."""
    high, low = (cast(apply(f.INT_AND, total, bits), FLOAT) for bits in (~_LOW_BITS, _LOW_BITS))
    return apply(f.ADD, apply(f.ADD, high, upper), low)


def _depth(op: Operation) -> Size:
    """How many products each sum of a layer has."""
    return size_product(op.weight.dims[1:]) if isinstance(op, ops.Conv) else op.inputs[0].dims[-1]
