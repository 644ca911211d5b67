"""Products of bytes, and the ops that take their scales and zero points as operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mir import ops
from mir.symbolic.dim import Size, bounds, maximum, product

from ..ir import functions as f
from ..ir.formula import Formula, Literal, apply, load
from ..ir.views import FLOAT, INT8, INT32, UINT8, Array, DType, TensorView
from .builder import NoKernelError
from .convolution import ConvolutionLowering, windows
from .elementwise import cast, clamp
from .layout import along
from .reduction import ReductionLowering
from .window import Axes

_MOST_PRODUCTS = 2**31 // 256**2
"""In one sum, which must fit an int32."""
_MOST_EXACT_TAPS = 2**24 // 256**2
"""In one sum that is taken in float32."""


def integers(numbers: object) -> TensorView:
    array = np.asarray(numbers, np.int64).astype(np.int32)
    return TensorView.constant(array.reshape(-1)[0] if np.unique(array).size == 1 else array)


class IntegerLowering(ConvolutionLowering, ReductionLowering):
    def plus(self, sums: TensorView, terms: TensorView) -> TensorView:
        return self.compute(lambda total, term: apply(f.WRAPPING_ADD, total, term), sums, terms)

    def int8_matmul(
        self, a: TensorView, a_zero: TensorView, b: Array, b_zero: Array, bias: Array | int = 0
    ) -> TensorView:
        """(a - a_zero) @ (b - b_zero) + bias in int32, for a matrix b. `a_zero` is a scalar or a column."""
        rows = self.reshape(a, (1, product(a.shape[:-1]), len(b)))
        rows = self._in_words(rows, (0, 0), (0, 0), 0)
        sums = self._int8_product(rows, (0,), a_zero, b[None], b_zero, bias)
        return self.reshape(sums, (*a.shape[:-1], b.shape[1]))

    def int8_convolution(
        self,
        x: TensorView,
        x_zero: TensorView,
        weight: Array,
        weight_zero: Array,
        bias: Array | int,
        axes: Axes,
        groups: int,
    ) -> TensorView:
        """The int32 sums of a convolution. `weight_zero` has one entry, or one for each output."""
        outputs, inputs, *window = weight.shape
        x = replace(x, shape=(*x.shape[:-1], inputs * groups))
        if inputs == 1 and groups > 1 and np.prod(window) <= _MOST_EXACT_TAPS:
            taps = weight.reshape(outputs, -1).T.astype(FLOAT) - weight_zero.astype(FLOAT)
            if (known := x_zero.array()) is None:
                x = self.compute(lambda a, zero: apply(f.SUB, cast(a, FLOAT), cast(zero, FLOAT)), x, x_zero)
            sums = self.depthwise(
                x, TensorView.constant(taps), axes, 0 if known is None else int(known.item())
            )
            return self.plus(self.converted(sums, INT32), integers(bias))
        if groups > 1 and inputs % 4:
            raise NoKernelError("its groups of channels are not multiples of four")
        before, after = self.padding(axes)
        known = x_zero.array()
        fill = self.compute(lambda zero: cast(zero, x.dtype), x_zero) if known is None else int(known.item())
        rows, offsets = windows(self._in_words(x, before[:-1], after[:-1], fill), axes, groups)
        grouped = np.moveaxis(weight.reshape(groups, outputs // groups, inputs, *window), (1, 2), (-1, -2))
        return self._int8_product(rows, offsets, x_zero, grouped, weight_zero, bias)

    def with_gaps(self, x: TensorView, fill: int, axes: Axes) -> tuple[TensorView, Axes]:
        """What a transposed convolution is a plain convolution of, with its window mirrored."""
        leads = [(axis.window - 1) * axis.dilation for axis in axes]
        if any(bounds(axis.before)[0] < 0 for axis in axes):
            raise NoKernelError("its padding may be negative")
        sizes = (lead + maximum(a.before + a.output, a.input * a.stride) for lead, a in zip(leads, axes))
        cells = seen = TensorView.new(x.dtype, (x.shape[0], *sizes, x.shape[-1]))
        self.assign(cells, Literal(x.dtype, (), fill))
        for at, (lead, axis) in enumerate(zip(leads, axes), 1):
            cells = cells.sliced(at, lead, axis.input, axis.stride)
            seen = seen.sliced(at, axis.before, lead + axis.output)
        self.assign(cells, load(replace(x, shape=cells.shape)))
        return seen, [
            axis._replace(input=size, stride=1, before=0, after=0) for axis, size in zip(axes, seen.shape[1:])
        ]

    def _in_words(
        self, x: TensorView, before: Sequence[Size], after: Sequence[Size], fill: TensorView | int
    ) -> TensorView:
        """Padded as asked, with the last axis filled out to whole words of four bytes."""
        if x.dtype not in (INT8, UINT8) or 0 in x.shape:
            raise NoKernelError(f"its C kernel takes bytes, not {x.dtype}")
        spare = -x.shape[-1] % 4
        is_aligned = all(size == 1 or stride % 4 == 0 for size, stride in zip(x.shape[:-1], x.strides))
        if {*before, *after, spare} == {0} and is_aligned and x.has_dense_rows:
            return x
        return self.pad(x, (*before, 0), (*after, spare), fill)

    def _int8_product(
        self,
        a: TensorView,
        offsets: Sequence[Size],
        a_zero: TensorView,
        b: Array,
        b_zero: Array,
        bias: Array | int,
    ) -> TensorView:
        """`multiply` on centred operands. The kernel multiplies the stored bytes, and terms correct that."""
        if b.dtype not in (INT8, UINT8) or not 0 < b[0, ..., 0].size <= _MOST_PRODUCTS:
            raise NoKernelError("its weights are not bytes, or its sums could overflow")
        b_shift = -128 if b.dtype == UINT8 else 0
        signed = (b ^ 128).view(INT8) if b_shift else b
        kernel_type = UINT8 if self.target.unsigned_dot else INT8
        a_shift = 0 if a.dtype == kernel_type else 128 if a.dtype == INT8 else -128
        sums = self._dot(a, offsets, signed, kernel_type)

        b_zero = b_zero.astype(np.int64) + b_shift
        if b_zero.any():
            if len(b) > 1:
                raise NoKernelError("it has groups, and weights with a zero point")
            row_sums = self._dot(a, offsets, np.ones_like(signed[..., :1]), kernel_type)
            sums = self.compute(_plus_product, sums, row_sums, integers(-b_zero))
        depth_axes = tuple(range(1, b.ndim - 1))
        centred = signed.sum(depth_axes, dtype=np.int64).reshape(-1) - b_zero * b[0, ..., 0].size
        if (known := a_zero.array()) is not None:
            return self.plus(sums, integers(bias - (int(known.item()) + a_shift) * centred))
        sums = self.plus(sums, integers(bias - a_shift * centred))
        return self.compute(_plus_product, sums, a_zero, integers(-centred))

    def _dot(self, a: TensorView, offsets: Sequence[Size], b: Array, kernel_type: DType) -> TensorView:
        filled = np.pad(b, [(0, 0)] * (b.ndim - 2) + [(0, -b.shape[-2] % 4), (0, 0)])
        fours = np.moveaxis(filled.reshape(len(b), -1, 4, b.shape[-1]), 2, 3)
        words = TensorView.constant(np.ascontiguousarray(fours).view(INT32)[..., 0])
        shape = (*a.shape[:-1], a.shape[-1] // 4)
        a = replace(a, shape=shape, strides=(*(stride // 4 for stride in a.strides[:-1]), 1))
        return self.multiply(a, [offset // 4 for offset in offsets], words, int8_type=kernel_type)

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul) -> TensorView:
        a, a_zero = self.views[op.a], self.views[op.a_zero_point]
        b, b_zero = self.constant(op.b), self.constant(op.b_zero_point)
        if b.ndim != 2 or not b.size or a_zero.size != 1 or b_zero.shape[:-1] not in ((), (1,)):
            raise NoKernelError("its C kernel takes one matrix of weights, and one zero point for the rows")
        sums = self.int8_matmul(a, self.reshape(a_zero, ()), b, b_zero.reshape(-1))
        return self.reshape(sums, op.output.dims)

    def visit_Quantize(self, op: ops.Quantize) -> TensorView:
        x, dtype = self.floats(op.x), op.output.known_dtype
        if dtype.itemsize > 2:
            raise NoKernelError(f"its C kernel does not give {dtype}")
        rounding = f.ROUND if op.rounding == "half_even" else f.ROUND_AWAY

        def quantize(real: Formula, scale: Formula, zero: Formula) -> Formula:
            ratio = apply(f.MUL, real, apply(f.DIV, 1, scale)) if op.reciprocal else apply(f.DIV, real, scale)
            return saturated(apply(f.ADD, apply(rounding, ratio), cast(zero, FLOAT)), dtype)

        return self.compute(quantize, x, *self._parameters(op, x))

    def visit_Dequantize(self, op: ops.Dequantize) -> TensorView:
        x = self.views[op.x]
        if x.dtype.itemsize > 2 or op.output.dtype != FLOAT:
            raise NoKernelError(f"its C kernel does not take {x.dtype}")

        def dequantize(stored: Formula, scale: Formula, zero: Formula) -> Formula:
            return apply(f.MUL, apply(f.SUB, cast(stored, FLOAT), cast(zero, FLOAT)), scale)

        return self.compute(dequantize, x, *self._parameters(op, x))

    def _parameters(self, op: ops.LinearQuantization, x: TensorView) -> list[TensorView]:
        static = op.static_quantization
        if op.block_size or (static and static.block_size):
            raise NoKernelError("its scales come in blocks")
        if static is None:
            axis, views = op.axis, [self.views[operand] for operand in op.inputs[1:]]
        else:
            arrays = static.scales.astype(static.real_dtype), static.zero_points.astype(INT32)
            axis, views = static.axis, [TensorView.constant(array) for array in arrays]
        if views[0].dtype != FLOAT:
            raise NoKernelError("its C kernel takes float32 scales")
        return [
            self.reshape(view, ()) if view.size == 1 else view if axis is None else along(view, axis, x)
            for view in views
        ]

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize) -> list[TensorView]:
        x = self.floats(op.x)
        least, greatest = (
            self.reshape(self.reduce(kind, x, range(x.rank)), ()) for kind in ("REDUCE_MIN", "REDUCE_MAX")
        )
        low = self.compute(lambda least: clamp(least, None, 0), least)

        def step(low: Formula, greatest: Formula) -> Formula:
            span = apply(f.SUB, clamp(greatest, 0, None), low)
            return apply(f.SELECT, apply(f.EQUAL, span, 0, dtype=np.dtype(bool)), 1, apply(f.DIV, span, 255))

        scale = self.compute(step, low, greatest)
        zero = self.compute(
            lambda low, s: saturated(apply(f.ROUND, apply(f.DIV, apply(f.NEG, low), s)), UINT8), low, scale
        )
        stored = self.compute(
            lambda real, s, z: saturated(
                apply(f.ADD, apply(f.ROUND, apply(f.DIV, real, s)), cast(z, FLOAT)), UINT8
            ),
            x,
            scale,
            zero,
        )
        return [stored, scale, zero]


def _plus_product(total: Formula, a: Formula, b: Formula) -> Formula:
    return apply(f.WRAPPING_ADD, total, apply(f.INT_MUL, cast(a, INT32), b))


def saturated(whole: Formula, dtype: DType) -> Formula:
    """NaN becomes 0, as in the interpreter."""
    bounded = clamp(apply(f.NAN_TO_ZERO, whole), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return apply(f.TRUNCATE, bounded, dtype=dtype)
