"""The lowering for exported C. An op with no integer kernel here is lowered as for `mir.compile`."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer import fixed_point
from mir.integer.fixed_point import Multiplier, Scaling
from mir.integer.products import integer_product
from mir.integer.resizing import bilinear_taps, is_plain_bilinear
from mir.integer.stored import shifted_operand
from mir.integer.tables import SoftmaxTable, knots_of, wide_softmax_tables

from ..ir import functions as f
from ..ir.formula import Function, apply, load
from ..ir.plan import interpreter
from ..ir.views import INT8, INT16, INT32, UINT8, TensorView
from ..lowering.builder import Lowered, NoKernelError
from ..lowering.convolution import static
from ..lowering.litert_arithmetic import span
from ..lowering.visitor import is_quantized
from .builder import ACTIVATIONS, RoutineBuilder, stored_bounds
from .elementwise import Elementwise
from .layers import Layers
from .lstm import lstm
from .matrices import INT64, Result
from .pooling import pool, position, reduce, weighted_sums
from .routine import Fields, Parameters, c_type, shape_of, strides_of

_ROUND_SHIFT = Function("({type})round_shift({0}, {1})", cost=4)


class EmbeddedLowering(RoutineBuilder):
    def lower(self, op: Operation) -> Lowered:
        if not is_quantized(op):
            return self.visit(op)
        with self.exactly():
            return self._quantized(op)

    def _quantized(self, op: Operation) -> Lowered:
        if isinstance(op, ops.Relu | ops.Clip) and (bounds := stored_bounds(op)) is not None:
            return self._clamp(self.views[op.x], *bounds)
        if (looked_up := self._tables.lower(op)) is not None:
            return looked_up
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
        offset = 128 * (x.dtype == UINT8)
        clamped = self.compute(
            lambda each: apply(f.INT_CLAMP, each, low - offset, high - offset), self.as_signed(x)
        )
        return self.as_stored(clamped, x.dtype)

    def _holds_small_integers(self, value: Value) -> bool:
        return value.dtype in ACTIVATIONS and 0 not in value.dims

    def visit_Quantize(self, op: ops.Quantize) -> TensorView:
        if (shifted := shifted_operand(op.output)) is not None:
            x, places = shifted
            return self.compute(lambda each: apply(_ROUND_SHIFT, each, places), self.views[x])
        # An input is quantized without vectors, which lets the loop also put its channels last.
        stored = super().visit_Quantize(op)
        is_input = op.x.producer is None and 0 not in op.x.dims
        if is_input and not self.core.vectors and (formula := self.steps[-1].formula) is not None:
            scalar = formula.with_functions(lambda node: replace(node.function, vector=None))
            self.steps[-1] = replace(self.steps[-1], formula=scalar)
        return stored

    def visit_MaxPool(self, op: ops.MaxPool) -> TensorView:
        if self._holds_small_integers(op.x) and not op.indices and op.spatial_rank < 3:
            return self.as_stored(pool(self, op, self.as_signed(self.views[op.x]), "max"), op.x.known_dtype)
        return super().visit_MaxPool(op)

    def visit_Reduce(self, op: ops.Reduce) -> TensorView:
        if isinstance(op, ops.ReduceSum) and (sums := weighted_sums(self, op)) is not None:
            return sums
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


class _FixedPoint(Elementwise):
    """Lowers a quantized op to the kernels in this folder."""

    def visit_Convolution(self, op: ops.Convolution) -> TensorView:
        return Layers(self.plain, op).convolution(op)

    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        return Layers(self.plain, op).fully_connected(op)

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        return Layers(self.plain, op).matmul(op)

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Lowered:
        return lstm(self.plain, op)

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        self._scaling(op.x)
        if op.include_pad or op.divisor or op.x.quantization != op.output.quantization:
            raise NoKernelError("it is not a plain mean")
        return pool(self.plain, op, self.views[op.x], "mean")

    def visit_ReduceMean(self, op: ops.ReduceMean | ops.ReduceSum) -> TensorView:
        (x, source), axes = self.plain.signed(op.x), op.reduced_axes(op.x.rank)
        count = math.prod(static(tuple(op.x.dims[axis] for axis in axes)))
        if count * span(op.x) >= 2**31:
            raise NoKernelError("it sums very many elements")
        sums = reduce(self.plain, x, axes, "sum")
        sums = self.plain.compute(
            lambda total: apply(f.WRAPPING_ADD, total, -count * source.zero_point), sums
        )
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

    def visit_LogSoftmax(self, op: ops.LogSoftmax) -> TensorView:
        result = self._scaling(op.output)
        if op.x.quantization is None or not _has_range(result, 1 / 16, result.highest):
            raise NoKernelError("its result does not run from -16 to 0")
        table = SoftmaxTable.of(op.x.quantization.scale[0])
        tables = {name: TensorView.constant(getattr(table, name).astype(INT32)) for name in table._fields[:2]}
        return self._normalized(op, "log_softmax_int8", op.axis, {**tables, "radius": min(table.radius, 255)})

    def visit_IntegerL2Normalize(self, op: ops.IntegerL2Normalize) -> TensorView:
        result = self._scaling(op.output)
        if not _has_range(result, 1 / 128, result.lowest + 128) or op.x.dtype == UINT8:
            raise NoKernelError("its C kernel gives int8 from -1 to 1")
        return self._normalized(op, "l2_normalize", -1, {})

    def _normalized(self, op: Operation, function: str, axis: int, fields: Fields) -> TensorView:
        x, source = self.plain.signed(op.inputs[0])
        if x.dtype != INT8 or op.output.dtype == INT16:
            raise NoKernelError("its C kernel takes 8-bit activations only")
        x = self.plain.dense(x.moved(axis, -1))
        (*rows, length), y = shape_of(x), TensorView.new(INT8, x.shape)
        fields = {"rows": math.prod(rows), "length": length, "zero_point": source.zero_point, **fields}
        self.plain.routine("rare.h", function, "normalization", fields, (x,), y, {}, lead=0)
        return self.plain.delivered(op, y, Result(INT8, 0, -128, 127)).moved(-1, axis)

    def visit_Concat(self, op: ops.Concat) -> TensorView:
        """A part of 8 bits with a scale of its own goes through a table."""
        if op.output.dtype == INT16 or 0 in op.output.dims:
            raise NoKernelError("its parts are quantized differently")
        y, start = TensorView.new(op.output.known_dtype, op.output.dims), 0
        stored = (np.arange(256) + self._scaling(op.output).lowest).astype(y.dtype)
        (tables,) = interpreter().evaluate(
            op, [stored.reshape(-1, *[1] * (y.rank - 1)).swapaxes(0, op.axis)] * len(op.inputs)
        )
        for value, table in zip(op.inputs, tables.reshape(-1, 256), strict=True):
            part = self.views[value]
            part = part if np.array_equal(table, stored) else self.plain.looked_up(part, table)
            self.plain.assign(y.sliced(op.axis, start, part.shape[op.axis]), load(part))
            start += shape_of(part)[op.axis]
        return y

    def visit_Resize(self, op: ops.Pad | ops.Resize) -> Lowered:
        assert isinstance(op, ops.Resize)
        if (
            not is_plain_bilinear(op)
            or op.x.quantization != op.output.quantization
            or self._scaling(op.x).dtype == UINT8
        ):
            return super().visit_Resize(op)
        others = [axis for axis in range(op.x.rank) if axis not in op.axes]
        order = [*others[:-1], *op.axes, *others[-1:]]
        view, dims = self.views[op.x].transposed(order), static(op.output.dims)
        *images, height, width, channels = static(view.shape) if others else (*static(view.shape), 1)
        x = self.plain.dense_rows(self.plain.reshape(view, (math.prod(images), height, width, channels)))
        fields: Fields = {"images": x.shape[0], "image_step": x.strides[0], "channels": channels}
        for count, table, axis, at in (
            ("height", "rows", op.axes[0], 1),
            ("width", "columns", op.axes[1], 2),
        ):
            (low, _), (high, weights) = bilinear_taps(op.coordinates, False, shape_of(x)[at], dims[axis])
            taps = np.stack([low * strides_of(x)[at], high * strides_of(x)[at], weights], 1)
            fields |= {count: dims[axis], table: TensorView.constant(taps.astype(INT32))}
        y = TensorView.new(x.dtype, dims, order)
        parameters: Parameters = {"x": c_type(x.dtype), "sum": c_type(INT32 if x.dtype == INT8 else INT64)}
        self.plain.routine(
            "bilinear.h", f"bilinear_{c_type(x.dtype)}", "bilinear", fields, (x,), y, parameters
        )
        return y


def _has_range(result: Scaling, scale: float, zero_point: int) -> bool:
    return math.isclose(result.scale, scale, rel_tol=1e-2) and result.zero_point == zero_point
