"""The lowering for exported C. What has no integer kernel here is lowered as it is for this machine."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer import fixed_point
from mir.integer.fixed_point import CommonScale, Multiplier, Scaling, scaling_of
from mir.integer.products import integer_product
from mir.integer.sigmoid import TablePosition, sigmoid_knots
from mir.integer.tables import SoftmaxTable, knots_of, slope_multiplier, unary_table, wide_softmax_tables
from mir.ops.activation import bounds_of

from ..ir import functions as f
from ..ir.formula import Formula, Function, apply
from ..ir.views import INT32, Array, TensorView
from ..lowering.builder import Lowered, NoKernelError
from ..lowering.convolution import static
from ..lowering.elementwise import Formulas
from ..lowering.litert_arithmetic import LitertArithmetic, span
from ..lowering.visitor import is_quantized
from .builder import ACTIVATIONS, RoutineBuilder, stored_bounds
from .layers import Layers
from .lstm import lstm
from .matrices import INT16
from .pooling import pool, position, reduce
from .routine import Fields, Parameters, c_type, shape_of

_ROUND_TWICE = Function("round_twice({0}, {1}, {2})", cost=5)
_ABS = Function("{0} < 0 ? -{0} : {0}")


class EmbeddedLowering(RoutineBuilder):
    def lower(self, op: Operation) -> Lowered:
        if not is_quantized(op):
            return self.visit(op)
        if isinstance(op, ops.Relu | ops.Clip) and (bounds := stored_bounds(op)) is not None:
            return self._clamp(self.views[op.x], *bounds)
        if not op.computes_in_floats:
            return self._in_fixed_point(op)
        if (product := integer_product(op)) is not None and product.multipliers is not None:
            with contextlib.suppress(NoKernelError), self.attempt():
                return _FixedPoint(self).lower(op)
        return super().lower(op)

    def _in_fixed_point(self, op: Operation) -> Lowered:
        try:
            with self.attempt():
                return _FixedPoint(self).lower(op)
        except NoKernelError as reason:
            try:
                return super().lower(op)
            except NoKernelError:
                raise reason from None

    def _clamp(self, x: TensorView, low: int, high: int) -> TensorView:
        least, greatest = self.clamped.get(x.buffer, (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))
        if low <= least and greatest <= high:
            return x
        return self.compute(lambda each: apply(f.INT_CLAMP, each, low, high), x)

    def _holds_small_integers(self, value: Value) -> bool:
        return value.dtype in ACTIVATIONS and 0 not in value.dims

    def visit_MaxPool(self, op: ops.MaxPool) -> TensorView:
        if self._holds_small_integers(op.x) and not op.indices and op.spatial_rank < 3:
            return pool(self, op, "max")
        return super().visit_MaxPool(op)

    def visit_Reduce(self, op: ops.Reduce) -> TensorView:
        if not (self._holds_small_integers(op.x) and isinstance(op, ops.ReduceMax | ops.ReduceMin)):
            return super().visit_Reduce(op)
        kind = "max" if isinstance(op, ops.ReduceMax) else "min"
        return self.reshape(reduce(self, self.views[op.x], op.reduced_axes(op.x.rank), kind), op.output.dims)

    def visit_GlobalMaxPool(self, op: ops.GlobalMaxPool) -> TensorView:
        if not self._holds_small_integers(op.x):
            return super().visit_GlobalMaxPool(op)
        return reduce(self, self.views[op.x], op.split_dims(range(op.x.rank))[2], "max")

    def visit_ArgReduce(self, op: ops.ArgReduce) -> TensorView:
        return position(self, op) if self._holds_small_integers(op.x) else super().visit_ArgReduce(op)


class _FixedPoint(LitertArithmetic):
    """Its elementwise formulas serve for int16 too."""

    plain: EmbeddedLowering

    def _scaling(self, value: Value) -> Scaling:
        return self.plain.scaling(value)

    def _rescaled(self, x: TensorView, multiplier: Multiplier, bound: int) -> TensorView:
        mantissa, shift = int(multiplier.mantissa), int(multiplier.shift)
        if mantissa < 2**30 or bound << max(shift, 0) > 2**30:
            return super()._rescaled(x, multiplier, bound)
        if mantissa == 2**30 and shift > 0:
            return self.plain.compute(lambda each: apply(f.INT_MUL, each, 1 << (shift - 1)), x)
        return self.plain.compute(lambda each: apply(_ROUND_TWICE, each, mantissa, shift), x)

    # Layers

    def visit_Convolution(self, op: ops.Convolution) -> TensorView:
        return Layers(self.plain, op).convolution(op)

    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        return Layers(self.plain, op).fully_connected(op)

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        return Layers(self.plain, op).matmul(op)

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Lowered:
        return lstm(self.plain, op)

    # Reductions

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        self._scaling(op.x)
        if op.include_pad or op.divisor or op.x.quantization != op.output.quantization:
            raise NoKernelError("it is not a plain mean")
        return pool(self.plain, op, "mean")

    def visit_ReduceMean(self, op: ops.ReduceMean | ops.ReduceSum) -> TensorView:
        source, axes = self._scaling(op.x), op.reduced_axes(op.x.rank)
        count = math.prod(static(tuple(op.x.dims[axis] for axis in axes)))
        if count * span(op.x) >= 2**31:
            raise NoKernelError("it sums very many elements")
        sums = reduce(self.plain, self.views[op.x], axes, "sum")
        sums = self.plain.compute(lambda x: apply(f.WRAPPING_ADD, x, -count * source.zero_point), sums)
        divisor = count if isinstance(op, ops.ReduceMean) else 1
        multiplier = fixed_point.mean_multiplier(source, self._scaling(op.output), divisor)
        steps = self._rescaled(sums, multiplier, count * span(op.x))
        return self.plain.reshape(self._stored(steps, op.output), op.output.dims)

    visit_ReduceSum = visit_ReduceMean

    def visit_Softmax(self, op: ops.Softmax) -> TensorView:
        source, result = self._scaling(op.x), self._scaling(op.output)
        x, bits = self.plain.dense(self.views[op.x].moved(op.axis, -1)), 8 * result.dtype.itemsize
        *rows, length = shape_of(x)
        fields: Fields = {"rows": math.prod(rows), "length": length}
        if source.dtype == INT16:
            is_known = _has_range(result, 2**-15, 0) and result.dtype == INT16 and length < 2**16
            tables = [knots_of(table) for table in wide_softmax_tables(op.arithmetic == "tflite_micro")]
            fields |= zip(("exponentials", "inverses"), (TensorView.constant(np.asarray(t)) for t in tables))
            fields |= zip(
                ("multiplier", "shift"), map(int, Multiplier.of(float(source.scale) / (10 / 65535)))
            )
        else:
            assert op.x.quantization is not None
            is_known = _has_range(result, 2.0**-bits, result.lowest)
            exponentials = SoftmaxTable.of(op.x.quantization.scale[0]).exponentials
            fields["exponentials"] = TensorView.constant(exponentials.astype(INT32))
        if not is_known:
            raise NoKernelError("its result does not run from 0 to 1")
        y = TensorView.new(result.dtype, x.shape)
        parameters: Parameters = {"x": c_type(x.dtype), "y": c_type(y.dtype), "takes_bytes": x.dtype != INT16}
        parameters |= {"bits": bits, "lowest": result.lowest}
        function, lead = f"softmax_{c_type(x.dtype)}_{c_type(y.dtype)}", 0 if x.dtype == y.dtype else None
        self.plain.routine("softmax.h", function, "softmax", fields, (x,), y, parameters, lead)
        return y.moved(-1, op.axis)

    # Functions of int16, whose whole tables would take 128 KB each

    def visit_Unary(self, op: ops.Unary) -> TensorView:
        if not op.x.dtype == op.output.dtype == INT16 or isinstance(op, ops.Sqrt | ops.Rsqrt):
            return super().visit_Unary(op)
        if isinstance(op, ops.Sigmoid | ops.Tanh) and (place := TablePosition.of(op)).multiplier < 2**15:
            function = "sigmoid_int16" if isinstance(op, ops.Sigmoid) else "tanh_int16"
            return self._curve(op, function, sigmoid_knots().astype(np.uint16), **place._asdict())
        if (knots := knots_of(unary_table(op))) is not None:
            return self._curve(op, "interpolated_int16", knots)
        return super().visit_Unary(op)

    def _curve(self, op: ops.Unary, function: str, knots: Array, **position: int) -> TensorView:
        x = self.views[op.x]
        order = x.memory_order()
        x, y = self.plain.dense(x.transposed(order)), TensorView.new(INT16, x.shape, order)
        fields = {"knots": TensorView.constant(knots), "count": x.size, **position}
        self.plain.routine("tables.h", function, "curve", fields, (x,), y, {}, lead=0)
        return y

    def visit_Clip(self, op: ops.Clip | ops.Relu) -> TensorView:
        if op.x.dtype != INT16 or (op.arithmetic == "tflite_micro" and bounds_of(op) == (0, 6)):
            return super().visit_Clip(op)
        stored = self._stored(self._sloped(op, self._centred(op.x)), op.output)
        low, high = scaling_of(op.output).clip_bounds(*bounds_of(op))
        return self.plain.compute(lambda x: apply(f.INT_CLAMP, x, min(low, high), high), stored)

    visit_Relu = visit_Clip

    def visit_Abs(self, op: ops.Abs) -> TensorView:
        if op.x.dtype != INT16:
            return self.visit_Unary(op)
        sizes = self.plain.compute(lambda x: apply(_ABS, x), self._centred(op.x))
        return self._stored(self._sloped(op, sizes), op.output)

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> TensorView:
        if op.x.dtype != INT16:
            return self.visit_Unary(op)
        steps, sign = self._centred(op.x), -1 if op.alpha < 0 else 1
        below = self.plain.compute(
            lambda x: apply(f.INT_MUL, x, sign), self._sloped(op, steps, abs(op.alpha))
        )
        chosen = self.plain.compute(
            lambda *x: apply(f.INT_BY_SIGN, *x), steps, below, self._sloped(op, steps)
        )
        return self._stored(chosen, op.output)

    def _sloped(self, op: ops.Unary, steps: TensorView, slope: float = 1) -> TensorView:
        return self._rescaled(steps, slope_multiplier(op, slope), span(op.x))

    # Rarer elementwise ops

    def visit_IntegerSquaredDifference(self, op: ops.IntegerSquaredDifference) -> TensorView:
        if op.a.dtype == INT16:
            raise NoKernelError("its C kernel takes 8-bit activations only")
        common = CommonScale.of(self._scaling(op.a), self._scaling(op.b), 7)
        a, b = (self._rescaled(self._centred(x, 128), m, 255 * 128) for x, m in zip(op.inputs, common[1:3]))

        def square(x: Formula, y: Formula) -> Formula:
            difference = apply(f.SUB, x, y)
            return apply(f.INT_MUL, difference, difference)

        squares = self.plain.compute(square, a, b, shape=op.output.dims)
        multiplier = Multiplier.of(common.scale**2 / float(self._scaling(op.output).scale))
        return self._stored(self._rescaled(squares, multiplier, 2**30), op.output)

    def visit_Comparison(self, op: ops.Comparison) -> TensorView:
        a, b = (
            self._rescaled(self._centred(x, 256), Multiplier.of(self._scaling(x).scale), 256 * span(x))
            for x in op.inputs
        )
        return self.plain.compute(lambda x, y: Formulas().visit(op, x, y), a, b, shape=op.output.dims)


def _has_range(result: Scaling, scale: float, zero_point: int) -> bool:
    return math.isclose(result.scale, scale, rel_tol=1e-2) and result.zero_point == zero_point
