"""Reductions and normalisation."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.symbolic.dim import product

from ..file.codes import REDUCTIONS
from ..file.param import Parameter
from .arithmetic import HUGE
from .emitter import Written, plain
from .frames import NoLayerError, around, frame
from .windows import WindowRules


class StatisticsRules(WindowRules):
    def visit_Reduce(self, op: ops.Reduce) -> Written:
        axes = [axis for axis in op.reduced_axes(op.x.rank) if op.x.dims[axis] != 1]
        if type(op) not in REDUCTIONS or (isinstance(op, ops.FrobeniusNorm) and not axes):
            return self.visit_Operation(op)
        if not is_float(op.x.known_dtype) and (
            op.averages or (op.x.known_dtype.itemsize < 4 and not op.only_compares)
        ):
            raise NoLayerError(f"ncnn has no {op.x.known_dtype.name} arithmetic")
        if not axes:
            return op.x
        view = frame(op.x.dims, [axis in axes for axis in range(op.x.rank)], self.held(op.x))
        x, reduced = self.blob(op.x, view.dims(op.x.dims)), sorted(set(map(view.axis, axes)))
        if reduced == [1, 2] == list(range(1, len(x.dims))) and isinstance(
            op, ops.ReduceMean | ops.ReduceMax
        ):
            return self.emit("Pooling", [x], x.dims[:1], {0: int(op.averages), 4: 1})
        dims = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(x.dims)
            if op.keep_dims or axis not in reduced
        )
        parameters: dict[int, Parameter] = {
            0: REDUCTIONS[type(op)],
            1: 0,
            3: reduced,
            4: int(op.keep_dims),
            5: 1,
        }
        return self.emit("Reduction", [x], dims or (1,), parameters)

    def visit_ArgReduce(self, op: ops.ArgReduce) -> Written:
        """The first or last of the positions at which x reaches its extreme."""
        b, (length,) = self.b, self.fixed([op.x.dims[op.axis]])
        is_max = isinstance(op, ops.ArgMax)
        x = b.add(ops.Clip(b.cast(op.x, np.float32), min=-HUGE, max=HUGE))  # inf - inf would be NaN
        extreme = b.add((ops.ReduceMax if is_max else ops.ReduceMin)(x, axes=(op.axis,), keep_dims=True))
        places = b.along_axis(b.cast(b.arange(0, length), np.float32), op.axis, op.x.rank)
        misses = b.cast(b.binary(ops.Less if is_max else ops.Greater, x, extreme), np.float32)
        ranked = b.plus(places, b.times(misses, -length if op.last else length))
        return b.add(
            (ops.ReduceMax if op.last else ops.ReduceMin)(ranked, axes=(op.axis,), keep_dims=op.keep_dims)
        )

    def visit_Cumulative(self, op: ops.Cumulative) -> Written:
        if op.function != "sum":
            raise NoLayerError("ncnn has running sums only")
        b, axis = self.b, op.axis
        if op.reverse:
            return b.reverse(b.add(op.copy_with_inputs([b.reverse(op.x, axis)], reverse=False)), axis)
        if op.exclusive:
            shift = [int(each == axis) for each in range(op.x.rank)]
            return b.add(ops.Cumulative(b.pad(op.x, shift, [-cells for cells in shift]), axis=axis))
        return self.apply("CumulativeSum", self.blob(op.x, around(op.x.dims, axis)), {0: 1})

    def visit_Softmax(self, op: ops.Softmax) -> Written:
        x, view = self.framed(op.x, [op.axis])
        return self.apply("Softmax", x, {0: view.axis(op.axis), 1: 1})

    def visit_BatchNorm(self, op: ops.BatchNorm) -> Written:
        weights = [plain(self.array(each)) for each in (op.scale, op.mean, op.variance, op.bias)]
        return self.apply(
            "BatchNorm", self.image(op, op.x), {0: weights[0].array.size, 1: float(op.epsilon)}, weights
        )

    def visit_GroupNorm(self, op: ops.GroupNorm) -> Written:
        x, weights = self.image(op, op.x), [plain(self.array(each)) for each in (op.scale, op.bias)]
        channels = weights[0].array.size
        if op.groups in (None, channels) and len(x.dims) == 3:
            return self.apply("InstanceNorm", x, {0: channels, 1: float(op.epsilon)}, weights)
        return self.apply(
            "GroupNorm", x, {0: op.groups or channels, 1: channels, 2: float(op.epsilon)}, weights
        )

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm) -> Written:
        if op.size % 2 == 0:
            raise NoLayerError("versions of ncnn differ in where an even window lies")
        return self.apply(
            "LRN",
            self.image(op, op.x, 3),
            {1: op.size, 2: float(op.alpha), 3: float(op.beta), 4: float(op.bias)},
        )

    def visit_TrailingNorm(self, op: ops.TrailingNorm) -> Written:
        inner = self.fixed(op.x.dims[op.axis :])
        arrays = [self.array(each) for each in op.inputs[1:]]
        if op.output.dims != op.x.dims or any(
            size != 1 for each in arrays for size in each.shape[: -len(inner)]
        ):
            raise NoLayerError("its scale differs between the rows")
        if isinstance(op, ops.LayerNorm) and op.bias is None:
            arrays.append(np.zeros(1, np.float32))
        weights = [plain(np.broadcast_to(each.reshape(each.shape[-len(inner) :]), inner)) for each in arrays]
        size, held = weights[0].array.size, self.held(op.x)
        x = self.blob(op.x, held if held and held[-1] == size else (product(op.x.dims[: op.axis]), size))
        type = "LayerNorm" if isinstance(op, ops.LayerNorm) else "RMSNorm"
        return self.apply(type, x, {0: size, 1: float(op.epsilon)}, weights)
