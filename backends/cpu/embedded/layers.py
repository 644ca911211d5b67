"""Convolutions and matrix products."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer.products import layer_of
from mir.integer.rescaling import rescaling_of
from mir.ops.window import WindowAxis

from ..ir.views import INT8, INT16, INT32, Array, Shape, TensorView
from ..lowering.builder import NoKernelError
from ..lowering.convolution import static
from ..lowering.layout import channels_last, from_channels_last
from .builder import ACTIVATIONS, RoutineBuilder
from .matrices import INT64, WIDE, Matrix, rescale_for, scaling_fields
from .routine import Parameters, c_type, shape_of, short_name, strides_of
from .windows import UNIT_AXIS, Windows, axes_of, phases_of


class Layers:
    """Adds the steps of one convolution or matrix product."""

    def __init__(self, builder: RoutineBuilder, op: Operation) -> None:
        self.b, self.core, self.op = builder, builder.core, op
        self.x, self.source = builder.signed(op.inputs[0])
        self.result = builder.result_of(op)

    def convolution(self, op: ops.Convolution) -> TensorView:
        is_transposed = isinstance(op, ops.DeConv)
        weight = self._centred(op.weight)
        x = self.b.dense_rows(channels_last(op, self.x))
        axes = axes_of(op, x, weight.shape[2:])
        batch, channels, sizes = op.split_dims(op.output.dims)
        y = TensorView.new(self.result.dtype, (batch, *sizes, channels))
        if not is_transposed and op.groups > 1 and weight.shape[1] == 1:
            self._depthwise(x, y, axes, weight, op.bias)
        else:
            inputs, outputs = shape_of(x)[-1] // op.groups, shape_of(y)[-1] // op.groups
            for group, part in enumerate(np.split(weight, op.groups)):
                matrix_of = functools.partial(
                    self._matrix, op.bias, slice(group * outputs, (group + 1) * outputs)
                )
                views = x.sliced(-1, group * inputs, inputs), y.sliced(-1, group * outputs, outputs)
                if is_transposed:
                    self._transposed(*views, axes, np.moveaxis(part, 0, -1), matrix_of)
                else:
                    self._windows(Windows.of(*views, axes), matrix_of(np.moveaxis(part, 1, -1)))
        return from_channels_last(op, self.b.delivered(op, y, self.result))

    def fully_connected(self, op: ops.FullyConnected) -> TensorView:
        return self._rows(self._centred(op.weight), op.bias)

    def matmul(self, op: ops.MatMul) -> TensorView:
        if op.b.rank == 2 and self.b.views[op.b].array() is not None:
            return self._rows(self._centred(op.b).T, None)
        (b, other), dims, rescaling = self.b.signed(op.b), op.output.dims, rescaling_of(op)
        if min(op.a.rank, op.b.rank) < 2:
            raise NoKernelError("its C kernel takes no vectors")
        (rows, depth), columns = shape_of(self.x)[-2:], shape_of(b)[-1]
        a, b = (self._stacked(view, dims[:-2]) for view in (self.x, b.moved(-1, -2)))
        bound = depth * math.prod(s.highest - s.lowest for s in (self.source, other))
        sums = INT32 if bound < 2**30 else INT64
        rescale = rescale_for(rescaling, bound, self.result) if sums == INT32 else WIDE[rescaling.method]
        dtypes = {"x": a.dtype, "w": b.dtype, "sum": sums, "y": self.result.dtype}
        variant = "_".join([*map(short_name, dtypes.values()), rescale])
        parameters: Parameters = {name: c_type(dtype) for name, dtype in dtypes.items()}
        parameters |= {
            "variant": variant,
            "rescale": rescale,
            "bytes": (a.dtype, b.dtype, sums) == (INT8, INT8, INT32),
        }
        fields = {
            "batches": a.shape[0],
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "a_step": a.strides[0],
            "b_step": b.strides[0],
            "a_zero_point": self.source.zero_point,
            "b_zero_point": other.zero_point,
            "scaling": scaling_fields(rescale, rescaling.factors, self.result),
        }
        y = TensorView.new(self.result.dtype, dims)
        self.b.routine("matmul.h", f"matmul_{variant}", "matmul", fields, (a, b), y, parameters)
        return self.b.delivered(op, y, self.result)

    def _stacked(self, view: TensorView, batches: Shape) -> TensorView:
        """Dense matrices along one axis, on which a single one repeats."""
        full = static(batches + view.shape[-2:])
        return self.b.reshape(self.b.dense(view).broadcast(full), (math.prod(full[:-2]), *full[-2:]))

    def _centred(self, weight: Value) -> Array:
        """The layer's weights less their zero points, in int32."""
        scheme, data, layer = weight.quantization, self.b.constant(weight), layer_of(self.op)
        output_axis = layer and layer.output_axis
        if scheme is None or scheme.axis not in (None, output_axis) or scheme.block_size or not data.size:
            raise NoKernelError("its C kernel takes weights that are quantized along the outputs")
        if data.dtype not in ACTIVATIONS:
            raise NoKernelError(f"its C kernel takes no {data.dtype} weights")
        return np.asarray(data.astype(np.int32) - scheme.spread(data.shape)[1])

    def _matrix(self, bias: Value | None, channels: slice, weights: Array, *, folds: bool = True) -> Matrix:
        """For some of the output channels, which lie along the first axis of `weights`."""
        rescaling = rescaling_of(self.op)
        offsets = (
            np.zeros(1, np.int64) if bias is None else self.b.constant(bias).astype(np.int64).reshape(-1)
        )
        offsets, factors = (
            each[channels] if len(each) > 1 else each for each in (offsets, rescaling.factors)
        )
        rows = weights.reshape(len(weights), -1)
        return Matrix(
            rows, offsets, self.source, rescaling._replace(factors=factors), self.result, folds=folds
        )

    def _rows(self, weight: Array, bias: Value | None) -> TensorView:
        outputs, depth = weight.shape
        count = math.prod(shape_of(self.x)[:-1])
        x, weight = self._unflattened(count, weight) or (self.x, weight)
        x = self.b.dense_rows(self.b.reshape(x, (1, count, depth)))
        y = TensorView.new(self.result.dtype, (1, count, outputs))
        axis = UNIT_AXIS._replace(input=count, output=count)
        self._windows(Windows.of(x, y, [axis]), self._matrix(bias, slice(None), weight))
        return self.b.reshape(self.b.delivered(self.op, y, self.result), self.op.output.dims)

    def _unflattened(self, count: int, weight: Array) -> tuple[TensorView, Array] | None:
        """The input from before a flattening, and weights in its memory order; None if that saves no copy.

        PyTorch flattens with the channels first, while the kernels keep them last.
        """
        flatten = self.op.inputs[0].producer
        if not isinstance(flatten, ops.View) or flatten.x.quantization != flatten.output.quantization:
            return None
        x, _ = self.b.signed(flatten.x)
        order = x.memory_order()
        if x.shape[:1] != (count,) or order[0] != 0 or x.is_dense or not x.transposed(order).is_dense:
            return None
        return x.transposed(order), weight.reshape(-1, *shape_of(x)[1:]).transpose(order).reshape(
            weight.shape
        )

    def _transposed(
        self,
        x: TensorView,
        y: TensorView,
        axes: Sequence[WindowAxis[int]],
        weight: Array,
        matrix_of: Callable[[Array], Matrix],
    ) -> None:
        """`weight` is (outputs, *window, inputs). No product with a zero between the inputs is formed."""
        for phases in itertools.product(*map(phases_of, axes)):
            part, taps = y, weight
            for at, (phase, axis) in enumerate(zip(phases, axes, strict=True), 1):
                part = part.sliced(at, phase.first, phase.axis.output, axis.stride)
                taps = taps.take(phase.taps, at) if phase.taps else 0 * taps.take([0], at)
            self._windows(Windows.of(x, part, [phase.axis for phase in phases]), matrix_of(taps))

    def _windows(self, windows: Windows, matrix: Matrix) -> None:
        x, y, parameters, depth = windows.x, windows.y, matrix.parameters(self.core), matrix.rows.shape[1]
        if windows.pixels == 1 and windows.are_contiguous:
            function = f"dense_{parameters['variant']}"
            self.b.routine("dense.h", function, "dense", matrix.dense(self.core), (x,), y, parameters)
            return
        in_pairs = self.core.dsp and matrix.has_plain_bytes and not (self.core.helium and x.dtype == INT8)
        is_direct = windows.are_contiguous and not (in_pairs and depth % 4)
        parameters["patch"] = "direct" if is_direct else "gather"
        name = "conv_pairs" if in_pairs else "conv"
        function = f"{name}_{parameters['variant']}_{parameters['patch']}"
        if in_pairs:
            copies = 0 if is_direct else x.dtype.itemsize
            scratch: TensorView | None = TensorView.new(INT16, ((depth + -depth % 4) * (2 + copies),))
        else:
            scratch = None if is_direct else TensorView.new(x.dtype, (depth,))
        fields = {
            "window": windows.fields(self.source.zero_point),
            "dense": matrix.pairs() if in_pairs else matrix.dense(self.core),
            **dict(zip(("image_step", "row_step", "pixel_step"), strides_of(y))),
        }
        self.b.routine(f"{name}.h", function, "conv", fields, (x, scratch), y, parameters, windows.lead())

    def _depthwise(
        self, x: TensorView, y: TensorView, axes: Sequence[WindowAxis[int]], weight: Array, bias: Value | None
    ) -> None:
        channels = len(weight)
        if (repeats := channels // shape_of(x)[-1]) > 1:
            x = self.b.reshape(x.expanded(x.rank, repeats), (*x.shape[:-1], channels))
        windows = Windows.of(self.b.dense_rows(x), y, axes)
        matrix = self._matrix(bias, slice(None), weight, folds=False)
        parameters = matrix.parameters(self.core)
        lanes = 8 if self.core.helium and channels >= 8 and parameters["bytes"] else 4 if channels >= 4 else 1
        function = f"depthwise_{parameters['variant']}_x{lanes}"
        parameters |= {"lanes": lanes, "layer": "depthwise", "pixel": f"{function}_pixel"}
        fields = {"window": windows.fields(self.source.zero_point), **matrix.depthwise(lanes)}
        self.b.routine(
            "depthwise.h", function, "depthwise", fields, (windows.x,), y, parameters, windows.lead()
        )
