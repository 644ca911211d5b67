"""Ops on quantized tensors, in the fixed point of LiteRT's reference kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer import fixed_point
from mir.integer.fixed_point import CommonScale, Multiplier, Scaling, scaling_of
from mir.integer.rescaling import rescaling_of
from mir.integer.resizing import is_plain_bilinear
from mir.integer.tables import SoftmaxTable, unary_table
from mir.symbolic.dim import bounds, ceil_div, product

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.steps import Kernel
from ..ir.views import FLOAT, INT8, INT32, Array, TensorView, estimate
from .builder import Lowered, NoKernelError
from .convolution import static
from .elementwise import cast
from .hybrid import HybridLowering
from .integer import IntegerLowering, integers
from .layout import channels_last, concatenated, from_channels_last
from .litert_lstm import IntegerLstm
from .litert_resize import resize_bilinear
from .quantize import quantized
from .window import Axes, geometry

_MOST_EXACT_CELLS = 2**14
"""A float32 sum of this many bytes is exact, and their mean rounds to the right integer."""


def span(value: Value) -> int:
    """How many steps from zero an element of a quantized tensor can be."""
    scaling = scaling_of(value)
    return max(scaling.highest - scaling.zero_point, scaling.zero_point - scaling.lowest)


class LitertArithmetic(Visitor[Lowered]):
    def __init__(self, plain: IntegerLowering) -> None:
        self.plain = plain
        self.views = plain.views

    def lower(self, op: Operation) -> Lowered:
        try:
            return self.visit(op)
        except MirError as error:  # the interpreter reports it, if the op ever runs
            raise NoKernelError(str(error)) from None

    def visit_Operation(self, op: Operation, *arguments: Any) -> Lowered:
        raise NoKernelError("it has no C kernel for quantized tensors")

    def _scaling(self, value: Value) -> Scaling:
        if value.quantization is None or value.known_dtype.itemsize != 1:
            raise NoKernelError("its C kernel takes 8-bit activations only")
        return scaling_of(value)

    def _centred(self, value: Value, factor: int = 1) -> TensorView:
        zero_point = self._scaling(value).zero_point

        def centre(stored: Formula) -> Formula:
            steps = apply(f.WRAPPING_ADD, cast(stored, INT32), -zero_point)
            return steps if factor == 1 else apply(f.INT_MUL, steps, factor)

        return self.plain.compute(centre, self.views[value])

    def _rescaled(self, x: TensorView, multiplier: Multiplier, bound: int) -> TensorView:
        """`Multiplier.apply` on numbers no larger than `bound`. The result is within 2 ** 30."""
        left, right = np.maximum(multiplier.shift, 0), np.maximum(-multiplier.shift, 0)
        if bound << int(left.max()) > 2**30 or np.any(multiplier.mantissa < 0):
            parts = integers(multiplier.mantissa), integers(multiplier.shift)
            return self.plain.compute(lambda *operands: apply(f.WIDE_RESCALE, *operands), x, *parts)
        if left.any():
            x = self.plain.compute(lambda a, b: apply(f.INT_MUL, a, b), x, integers(1 << left))
        x = self.plain.compute(lambda a, b: apply(f.HIGH_PRODUCT, a, b), x, integers(multiplier.mantissa))
        if right.min() > 0 and right.max() <= 30 and not self.plain.target.exported:
            parts = integers(1 << (right - 1)), integers(right)
            return self.plain.compute(lambda *operands: apply(f.NARROW_SHIFT_RIGHT, *operands), x, *parts)
        return (
            self.plain.compute(lambda a, b: apply(f.SHIFT_RIGHT, a, b), x, integers(right))
            if right.any()
            else x
        )

    def _stored(self, steps: TensorView, output: Value) -> TensorView:
        result = self._scaling(output)

        def store(x: Formula) -> Formula:
            saturated = apply(
                f.INT_CLAMP, apply(f.WRAPPING_ADD, x, result.zero_point), result.lowest, result.highest
            )
            return apply(f.SAME_NUMBER, saturated, dtype=result.dtype)

        return self.plain.compute(store, steps)

    def visit_Unary(self, op: ops.Unary) -> TensorView:
        if isinstance(op, ops.Sqrt | ops.Rsqrt):
            self.plain.refuse_where(f.LESS, self.views[op.x], scaling_of(op.x).zero_point)
        table = unary_table(op)
        return self.plain.looked_up(self.views[op.x], table)

    def visit_Clip(self, op: ops.Clip | ops.Relu) -> TensorView:
        if op.x.quantization != op.output.quantization or op.x.known_dtype.itemsize > 1:
            return self.visit_Unary(op)
        scaling = scaling_of(op.x)
        low, high = scaling.clip_bounds(*((op.min, op.max) if isinstance(op, ops.Clip) else (0, None)))
        if (low, high) == (scaling.lowest, scaling.highest):
            return self.views[op.x]
        return self.plain.compute(lambda x: apply(f.INT_CLAMP, x, min(low, high), high), self.views[op.x])

    visit_Relu = visit_Clip

    def visit_Requantize(self, op: ops.Requantize) -> TensorView:
        multiplier = fixed_point.requantize_multiplier(self._scaling(op.x), self._scaling(op.output))
        return self._stored(self._rescaled(self._centred(op.x), multiplier, span(op.x)), op.output)

    def visit_Add(self, op: ops.Add | ops.Sub) -> TensorView:
        common = CommonScale.of(self._scaling(op.a), self._scaling(op.b))
        factor = 1 << common.left_shift
        a = self._rescaled(self._centred(op.a, factor), common.a, span(op.a) * factor)
        b = self._rescaled(self._centred(op.b, factor), common.b, span(op.b) * factor)
        if isinstance(op, ops.Sub):
            b = self.plain.compute(lambda x: apply(f.INT_MUL, x, -1), b)
        total = self.plain.compute(lambda x, y: apply(f.WRAPPING_ADD, x, y), a, b, shape=op.output.dims)
        return self._stored(
            self._rescaled(total, common.to(self._scaling(op.output)), max(map(span, op.inputs)) * factor),
            op.output,
        )

    visit_Sub = visit_Add

    def visit_Mul(self, op: ops.Mul) -> TensorView:
        multiplier = fixed_point.mul_multiplier(*map(self._scaling, (op.a, op.b, op.output)))
        factors = self._centred(op.a), self._centred(op.b)
        products = self.plain.compute(lambda x, y: apply(f.INT_MUL, x, y), *factors, shape=op.output.dims)
        return self._stored(self._rescaled(products, multiplier, span(op.a) * span(op.b)), op.output)

    def visit_PRelu(self, op: ops.PRelu) -> TensorView:
        source, slope, result = map(self._scaling, (op.a, op.b, op.output))
        steps = self._centred(op.a)
        products = self.plain.compute(
            lambda x, y: apply(f.INT_MUL, x, y), steps, self._centred(op.b), shape=op.output.dims
        )
        above = self._rescaled(steps, fixed_point.requantize_multiplier(source, result), span(op.a))
        below = self._rescaled(
            products, fixed_point.mul_multiplier(source, slope, result), span(op.a) * span(op.b)
        )
        chosen = self.plain.compute(
            lambda *x: apply(f.INT_BY_SIGN, *x), steps, below, above, shape=op.output.dims
        )
        return self._stored(chosen, op.output)

    def visit_Pad(self, op: ops.Pad | ops.Resize) -> Lowered:
        """The plain kernels serve for Pad, which fills with the zero point, and for the nearest cells."""
        scheme = op.output.quantization
        if not (scheme and scheme.is_per_tensor) or any(x.quantization != scheme for x in op.data_operands):
            raise NoKernelError("its operands and its result are quantized differently")
        if isinstance(op, ops.Resize) and is_plain_bilinear(op) and op.region is None:
            return resize_bilinear(self.plain, op)
        return self.plain.visit(op)

    visit_Resize = visit_Pad

    def visit_Concat(self, op: ops.Concat) -> TensorView:
        result = scaling_of(op.output)

        def rescaled(value: Value) -> TensorView:
            if value.quantization == op.output.quantization:
                return self.views[value]
            source = scaling_of(value)
            scale = source.scale * (1 / result.scale)

            def stored(x: Formula) -> Formula:
                real = apply(
                    f.ADD, apply(f.MUL, cast(x, FLOAT), float(scale)), float(-source.zero_point * scale)
                )
                return quantized(real, result.zero_point, result.dtype, ties_away=True)

            return self.plain.compute(stored, self.views[value])

        return concatenated(self.plain, list(map(rescaled, op.values)), op.axis, op.output.dims)

    def _weights(
        self, weight: Value, bias: Value | None, axis: int
    ) -> tuple[Array, Quantization, Array, int]:
        """The weights, their quantization, the bias, and a bound on the sums. Outputs lie along `axis`."""
        scheme, data = weight.quantization, self.plain.constant(weight)
        if scheme is None or scheme.axis not in (None, axis) or scheme.block_size or not data.size:
            raise NoKernelError("its C kernel takes 8-bit weights, quantized along the outputs")
        offsets = np.zeros(1, np.int64) if bias is None else self.plain.constant(bias).astype(np.int64)
        by_output = np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1)
        reach = np.abs(by_output - np.array(scheme.zero_point, np.int16)[:, None]).sum(1, dtype=np.int64)
        bound = int((255 * reach + np.abs(offsets)).max())
        if bound >= 2**31:
            raise NoKernelError("its sums could overflow 32 bits")
        return data, scheme, offsets, bound

    def _as_convolution(
        self, op: ops.Convolution, x: TensorView, weight: Array
    ) -> tuple[TensorView, Array, Axes]:
        """The operands and the axes of a plain convolution that gives the op's sums."""
        axes = geometry(op, x, weight.shape[2:])
        if not isinstance(op, ops.DeConv):
            return x, weight, axes
        if op.groups > 1:
            raise NoKernelError("its C kernel takes no groups")
        x, axes = self.plain.with_gaps(x, scaling_of(op.x).zero_point, axes)
        return x, np.flip(weight.swapaxes(0, 1), tuple(range(2, weight.ndim))), axes

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Lowered:
        return IntegerLstm(self.plain, op).lower()

    def visit_Convolution(self, op: ops.Convolution) -> TensorView:
        if isinstance(op, ops.Conv) and op.x.quantization is None:
            return HybridLowering(self.plain).convolution(op)
        source, x = self._scaling(op.x), channels_last(op, self.views[op.x])
        weight, scheme, bias, bound = self._weights(op.weight, op.bias, int(isinstance(op, ops.DeConv)))
        x, weight, axes = self._as_convolution(op, x, weight)
        sums = self.plain.int8_convolution(
            x, integers(source.zero_point), weight, np.array(scheme.zero_point), bias, axes, op.groups
        )
        multiplier = Multiplier.of(rescaling_of(op).factors)
        return from_channels_last(op, self._stored(self._rescaled(sums, multiplier, bound), op.output))

    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        if op.x.quantization is None:
            return HybridLowering(self.plain).fully_connected(op)
        source = self._scaling(op.x)
        weight, scheme, bias, bound = self._weights(op.weight, op.bias, 0)
        sums = self.plain.int8_matmul(
            self.views[op.x], integers(source.zero_point), weight.T, np.array(scheme.zero_point), bias
        )
        method, factors = rescaling_of(op)
        if method == "twice":
            return self._stored(self._rescaled(sums, Multiplier.of(factors), bound), op.output)
        scale = TensorView.constant(factors)
        return self._stored(
            self.plain.compute(lambda x, s: apply(f.SCALE_IN_DOUBLE, x, s, dtype=INT32), sums, scale),
            op.output,
        )

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        source = self._scaling(op.a)
        if op.b.rank != 2 or self.views[op.b].array() is None:
            zeros = integers(source.zero_point), integers(self._scaling(op.b).zero_point)
            sums = self.plain.batched_int8_matmul(
                self.views[op.a], zeros[0], self.views[op.b], zeros[1], op.output.dims
            )
            bound = 255**2 * int(min(bounds(op.a.dims[-1])[1], 2**15))
            return self._stored(
                self._rescaled(sums, Multiplier.of(rescaling_of(op).factors), bound), op.output
            )
        weight, scheme, _, bound = self._weights(op.b, None, 1)
        sums = self.plain.int8_matmul(
            self.views[op.a], integers(source.zero_point), weight, np.array(scheme.zero_point)
        )
        multiplier = Multiplier.of(rescaling_of(op).factors)
        return self._stored(self._rescaled(sums, multiplier, bound), op.output)

    def visit_ReduceMean(self, op: ops.ReduceMean | ops.ReduceSum) -> TensorView:
        axes = op.reduced_axes(op.x.rank)
        count = math.prod(static(tuple(op.x.dims[axis] for axis in axes)))
        if not 0 < count * 255 < 2**24:
            raise NoKernelError("it sums nothing, or very many elements")
        sums = self.plain.reduce(
            "REDUCE_SUM", self.plain.compute(lambda x: cast(x, FLOAT), self._centred(op.x)), axes
        )
        sums = self.plain.compute(lambda x: apply(f.TRUNCATE, x, dtype=INT32), sums)
        divisor = count if isinstance(op, ops.ReduceMean) else 1
        multiplier = fixed_point.mean_multiplier(self._scaling(op.x), self._scaling(op.output), divisor)
        return self.plain.reshape(
            self._stored(self._rescaled(sums, multiplier, 255 * count), op.output), op.output.dims
        )

    visit_ReduceSum = visit_ReduceMean

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        dtype, x = self._scaling(op.x).dtype, channels_last(op, self.views[op.x])
        is_plain = not op.include_pad and not op.divisor and op.x.quantization == op.output.quantization
        if not is_plain or math.prod(op.window_size) > _MOST_EXACT_CELLS:
            raise NoKernelError("it is not a plain mean over a small window")
        means = self.plain.pool("WINDOW_MEAN", x, geometry(op, x, op.window_size))
        return from_channels_last(
            op, self.plain.compute(lambda m: apply(f.TRUNCATE, apply(f.ROUND_AWAY, m), dtype=dtype), means)
        )

    def visit_Softmax(self, op: ops.Softmax) -> TensorView:
        source, result = self._scaling(op.x), self._scaling(op.output)
        if not math.isclose(result.scale, 1 / 256, rel_tol=1e-2) or result.zero_point != result.lowest:
            raise NoKernelError("its result does not run from 0 to 1")
        assert op.x.quantization is not None
        x = self.plain.dense(self.views[op.x].moved(op.axis, -1))
        exponentials = TensorView.constant(
            SoftmaxTable.of(op.x.quantization.scale[0]).exponentials.astype(INT32)
        )
        rows, block_rows = product(x.shape[:-1]), max(1024 // max(estimate(x.shape[-1]), 1), 1)
        fields = {
            "rows": rows,
            "columns": x.shape[-1],
            "block_rows": block_rows,
            "flip": 128 if source.dtype == INT8 else 0,
            "lowest": result.lowest,
        }
        tasks, shares = ceil_div(rows, block_rows), TensorView.new(result.dtype, x.shape)
        self.plain.call(
            Kernel("softmax_int8.h", "softmax_int8", "softmax_int8", fields, (x, exponentials), tasks),
            shares,
        )
        return shares.moved(-1, op.axis)
