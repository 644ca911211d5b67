"""Exact int32 sums of products of 8-bit tensors: matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from mir import ops
from mir.symbolic.dim import Size, bounds, ceil_div, maximum, product

from ..ir import functions as f
from ..ir.formula import Formula, Literal, apply, load
from ..ir.views import FLOAT, INT8, INT16, INT32, UINT8, Array, DType, Shape, TensorView
from . import tiling
from .builder import NoKernelError
from .convolution import ConvolutionLowering, windows
from .elementwise import cast
from .quantize import QuantizeLowering
from .window import Axes
from .winograd_int8 import suits_winograd, winograd_sums

_MOST_PRODUCTS = 2**31 // 256**2
"""In one sum, which must fit an int32."""
_LARGEST_EXACT_SUM = 2**24
_MOST_EXACT_TAPS = _LARGEST_EXACT_SUM // 256**2
"""In one sum that is taken in float32."""


def integers(numbers: object) -> TensorView:
    array = np.asarray(numbers, np.int64).astype(np.int32)
    return TensorView.constant(array.reshape(-1)[0] if np.unique(array).size == 1 else array)


class IntegerLowering(ConvolutionLowering, QuantizeLowering):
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
                x = self.centred(x, x_zero)
            sums = self.depthwise(
                x, TensorView.constant(taps), axes, 0 if known is None else int(known.item())
            )
            return self.plus(self.converted(sums, INT32), integers(bias))
        if groups > 1 and (inputs % 4 or np.any(weight_zero != (128 if weight.dtype == UINT8 else 0))):
            return self.plus(
                self._convolved_in_floats(x, x_zero, weight, weight_zero, axes, groups), integers(bias)
            )
        before, after = self.padding(axes)
        known = x_zero.array()
        fill = x_zero if known is None else int(known.item())
        grouped = np.moveaxis(weight.reshape(groups, outputs // groups, inputs, *window), (1, 2), (-1, -2))
        size = tuple(axis.output for axis in axes)
        if groups == 1 and suits_winograd(self.target, axes, inputs):
            reach = (maximum(2 * ceil_div(a.output, 2) + 2 - a.before - a.input, 0) for a in axes)
            padded = self.dense(self._in_words(x, before[:-1], (0, *reach), fill))
            rows, offsets = windows(padded, axes, 1)
            return self._int8_product(
                rows,
                offsets,
                x_zero,
                grouped,
                weight_zero,
                bias,
                lambda signed: winograd_sums(self, padded, signed[0], size),
            )
        if inputs % 4 and axes[-1].dilation == 1 and not self.target.exported:
            # A row of the window is one run, so it is filled out once, and not at each of its few channels.
            spare = -window[-1] * inputs % 4
            after = (*after[:-2], after[-2] + -(-spare // inputs), 0)
            rows, offsets = windows(
                self.pad(self._for_kernel(x), before, after, self._fill(fill, x)), axes, 1
            )
            rows = replace(rows, shape=(*rows.shape[:-1], window[-1] * inputs + spare))
            grouped = grouped.reshape(*grouped.shape[:-3], window[-1] * inputs, outputs)
        else:
            rows, offsets = windows(self._in_words(x, before[:-1], after[:-1], fill), axes, groups)
        return self._int8_product(rows, offsets, x_zero, grouped, weight_zero, bias)

    def _convolved_in_floats(
        self, x: TensorView, x_zero: TensorView, weight: Array, weight_zero: Array, axes: Axes, groups: int
    ) -> TensorView:
        """For groups that the int8 kernel cannot take. float32 sums whole numbers exactly up to 2**24."""
        taps = weight.astype(FLOAT) - weight_zero.astype(FLOAT).reshape(-1, *[1] * (weight.ndim - 1))
        if 255 * np.abs(taps).reshape(len(taps), -1).sum(1, dtype=np.float64).max() > _LARGEST_EXACT_SUM:
            raise NoKernelError("its groups are large, and do not suit the int8 kernel")
        return self.converted(
            self.convolve(self.centred(x, x_zero), TensorView.constant(taps), axes, groups), INT32
        )

    def batched_int8_matmul(
        self, a: TensorView, a_zero: TensorView, b: TensorView, b_zero: TensorView, shape: Shape
    ) -> TensorView:
        """(a - a_zero) @ (b - b_zero) in int32, where b is known only at run time.

        It runs in float32, in pieces short enough to be exact. A symbolic depth is checked in each call.
        """
        a, b = self.centred(a, a_zero), self.centred(b, b_zero)
        a, b = a.expanded(0) if a.rank == 1 else a, b.expanded(1) if b.rank == 1 else b
        depth, batch = a.shape[-1], shape[: max(a.rank, b.rank) - 2]
        pieces = [(a, b)]
        if not isinstance(depth, int):
            reach = self.reduce("REDUCE_SUM", self.compute(lambda x: apply(f.ABS, x), a), [a.rank - 1])
            self.refuse_where(f.GREATER, reach, _LARGEST_EXACT_SUM // 255)
        elif depth > _MOST_PRODUCTS:
            raise NoKernelError("its sums could overflow")
        else:
            spans = [(at, min(_MOST_EXACT_TAPS, depth - at)) for at in range(0, depth, _MOST_EXACT_TAPS)]
            pieces = [(a.sliced(-1, *span), b.sliced(-2, *span)) for span in spans]
        sums = (self.converted(self.stacked_matmul(*piece, batch), INT32) for piece in pieces)
        return self.reshape(reduce(self.plus, sums), shape)

    def with_gaps(self, x: TensorView, fill: int, axes: Axes) -> tuple[TensorView, Axes]:
        """The input spread out by the strides, and axes that make a transposed convolution a plain one."""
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

    def _for_kernel(self, x: TensorView) -> TensorView:
        """Bytes, widened if the kernel wants that. The step that makes them then mostly stores them so."""
        if x.dtype not in (INT8, UINT8) or 0 in x.shape:
            raise NoKernelError(f"its C kernel takes bytes, not {x.dtype}")
        if not tiling.widens_bytes(self.target):
            return x
        return self.assign(TensorView.new(INT16, x.shape), apply(f.SAME_NUMBER, load(x), dtype=INT16))

    def _fill(self, zero_point: TensorView | int, x: TensorView) -> TensorView | int:
        if isinstance(zero_point, int):
            return zero_point
        return self.compute(
            lambda zero: cast(zero, INT16 if tiling.widens_bytes(self.target) else x.dtype), zero_point
        )

    def _in_words(
        self, x: TensorView, before: Sequence[Size], after: Sequence[Size], fill: TensorView | int
    ) -> TensorView:
        """Padded as asked, with the last axis filled out to whole fours."""
        fill, x = self._fill(fill, x), self._for_kernel(x)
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
        multiply: Callable[[Array], TensorView] | None = None,
    ) -> TensorView:
        """The product of centred operands. The kernel multiplies the stored bytes, and terms correct that.

        `multiply` gives those first sums from the signed weights, if another kernel is to.
        """
        if b.dtype not in (INT8, UINT8) or not 0 < b[0, ..., 0].size <= _MOST_PRODUCTS:
            raise NoKernelError("its weights are not bytes, or its sums could overflow")
        b_shift = -128 if b.dtype == UINT8 else 0
        signed = (b ^ 128).view(INT8) if b_shift else b
        kernel_type = INT16 if a.dtype == INT16 else UINT8 if self.target.unsigned_dot else INT8
        a_shift = 0 if a.dtype == kernel_type else 128 if a.dtype == INT8 else -128
        sums = multiply(signed) if multiply else self._dot(a, offsets, signed, kernel_type)

        b_zero = b_zero.astype(np.int64) + b_shift
        if b_zero.any():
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
        return self.multiply(
            replace(a, shape=(*a.shape[:-1], a.shape[-1] // 4)), offsets, words, int8_type=kernel_type
        )

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul) -> TensorView:
        a, a_zero = self.views[op.a], self.views[op.a_zero_point]
        b, b_zero = self.constant(op.b), self.constant(op.b_zero_point)
        if b.ndim != 2 or not b.size or a_zero.size != 1 or b_zero.shape[:-1] not in ((), (1,)):
            raise NoKernelError("its C kernel takes one matrix of weights, and one zero point for the rows")
        sums = self.int8_matmul(a, self.reshape(a_zero, ()), b, b_zero.reshape(-1))
        return self.reshape(sums, op.output.dims)


def _plus_product(total: Formula, a: Formula, b: Formula) -> Formula:
    return apply(f.WRAPPING_ADD, total, apply(f.INT_MUL, cast(a, INT32), b))
