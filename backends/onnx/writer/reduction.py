"""Reductions and the normalisations built on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops

from .emitter import Emitter, Written
from .nodes import Tensor


class ReductionRules(Emitter):
    def visit_Reduce(self, op: ops.Reduce, x: Tensor) -> Tensor:
        op_type = "ReduceL2" if isinstance(op, ops.FrobeniusNorm) else op.type_name
        if not op.axes and not op.reduce_all:
            return self.node("Abs", x) if op_type == "ReduceL2" else x
        is_boolean = op.x.dtype == np.bool_
        if is_boolean:  # over nothing, the extremes of uint8 are false and true
            x = self.cast(x, np.uint8 if isinstance(op, ops.ReduceMax | ops.ReduceMin) else np.int32)
        if op.reduce_all:
            y = self.node(op_type, x, keepdims=int(op.keep_dims))
        else:
            y = self.reduce(op_type, x, op.axes, keep_dims=op.keep_dims)
        return self.cast(y, np.bool_) if is_boolean else y

    def visit_ArgReduce(self, op: ops.ArgReduce, x: Tensor) -> Tensor:
        x = self.cast(x, np.int32) if op.x.dtype == np.bool_ else x
        return self.node(op.type_name, x, axis=op.axis, keepdims=op.keep_dims, select_last_index=op.last)

    def visit_Cumulative(self, op: ops.Cumulative, x: Tensor) -> Tensor:
        if op.function == "prod":
            self.require(26, "a running product")
        op_type = f"Cum{op.function.capitalize()}"
        return self.node(op_type, x, self.ints(op.axis), exclusive=op.exclusive, reverse=op.reverse)

    def visit_TopK(self, op: ops.TopK, x: Tensor, k: Tensor) -> Written:
        k = self.unsqueeze(k, [0]) if op.k.shape == () else k
        return self.nodes("TopK", 2, x, k, axis=op.axis, largest=op.largest)

    def visit_Softmax(self, op: ops.Softmax | ops.LogSoftmax, x: Tensor) -> Tensor:
        if self.opset >= 13 or all(size == 1 for size in op.x.dims[op.axis + 1 :]):
            return self.node(op.type_name, x, axis=op.axis)
        # Before opset 13, the axis and all after it count as one.
        last = op.x.rank - 1
        swap = [{op.axis: last, last: op.axis}.get(axis, axis) for axis in range(op.x.rank)]
        return self.transpose(self.node(op.type_name, self.transpose(x, swap), axis=last), swap)

    visit_LogSoftmax = visit_Softmax

    def visit_BatchNorm(self, op: ops.BatchNorm, x: Tensor, *parameters: Tensor) -> Tensor:
        y = self.node("BatchNormalization", self.to_channels_first(op, x), *parameters, epsilon=op.epsilon)
        return self.from_channels_first(op, y)

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm, x: Tensor) -> Tensor:
        x = self.to_channels_first(op, x)
        if op.size % 2 and op.x.rank == 4:  # all that ONNX Runtime's LRN takes
            y = self.node("LRN", x, size=op.size, alpha=op.alpha, beta=op.beta, bias=op.bias)
            return self.from_channels_first(op, y)
        squares = self.unsqueeze(self.reshape(self.node("Mul", x, x), [0, 0, -1]), [1])
        pads = [(op.size - 1) // 2, 0, op.size // 2, 0]
        mean = self.node("AveragePool", squares, kernel_shape=[op.size, 1], pads=pads, count_include_pad=1)
        base = self.node("Add", self.node("Mul", mean, self.number(op.alpha, op)), self.number(op.bias, op))
        divisor = self.node(
            "Reshape", self.node("Pow", base, self.number(op.beta, op)), self.node("Shape", x)
        )
        return self.from_channels_first(op, self.node("Div", x, divisor))

    def visit_GroupNorm(self, op: ops.GroupNorm, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        x = self.to_channels_first(op, x)
        if op.groups is None:
            y = self.node("InstanceNormalization", x, scale, bias, epsilon=op.epsilon)
        elif self.since(21):
            y = self.node("GroupNormalization", x, scale, bias, num_groups=op.groups, epsilon=op.epsilon)
        else:
            dtype, spatial = self.dtype_of(op.x), range(1, op.x.rank - 1)
            ones, zeros = self.constant(np.ones(op.groups), dtype), self.constant(np.zeros(op.groups), dtype)
            y = self.node(
                "InstanceNormalization", self.reshape(x, [0, op.groups, -1]), ones, zeros, epsilon=op.epsilon
            )
            y = self.node(
                "Mul", self.node("Reshape", y, self.node("Shape", x)), self.unsqueeze(scale, spatial)
            )
            y = self.node("Add", y, self.unsqueeze(bias, spatial))
        return self.from_channels_first(op, y)

    def visit_TrailingNorm(
        self, op: ops.TrailingNorm, x: Tensor, scale: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        is_centred = isinstance(op, ops.LayerNorm)
        normalised = op.x.dims[op.axis :]
        is_native = all(parameter.shape == normalised for parameter in op.inputs[1:])
        if is_native and self.since(17 if is_centred else 23):
            op_type = "LayerNormalization" if is_centred else "RMSNormalization"
            return self.node(op_type, x, scale, bias, axis=op.axis, epsilon=op.epsilon)
        y = self.node("Mul", self._standardise(op, x, range(-len(normalised), 0), is_centred), scale)
        return y if bias is None else self.node("Add", y, bias)

    def _standardise(self, op: ops.TrailingNorm, x: Tensor, axes: Sequence[int], is_centred: bool) -> Tensor:
        dtype = self.dtype_of(op.x)
        wide = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
        x = x if wide == dtype else self.cast(x, wide)
        if is_centred:
            x = self.node("Sub", x, self.reduce("ReduceMean", x, axes))
        variance = self.reduce("ReduceMean", self.node("Pow", x, self.constant(2, wide)), axes)
        y = self.node(
            "Div", x, self.node("Sqrt", self.node("Add", variance, self.constant(op.epsilon, wide)))
        )
        return y if wide == dtype else self.cast(y, dtype)
