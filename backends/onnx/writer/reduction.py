"""Reductions and the normalisations built on them."""

from __future__ import annotations

import numpy as np

from mir import ops

from .emitter import Emitter, Written
from .node_types import node_type
from .nodes import Tensor


class ReductionRules(Emitter):
    def visit_Reduce(self, op: ops.Reduce, x: Tensor) -> Tensor:
        op_type = node_type(op)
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
        return self.node(node_type(op), x, axis=op.axis, keepdims=op.keep_dims, select_last_index=op.last)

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
            return self.node(node_type(op), x, axis=op.axis)
        # Before opset 13, the axis and all after it count as one.
        last = op.x.rank - 1
        swap = [{op.axis: last, last: op.axis}.get(axis, axis) for axis in range(op.x.rank)]
        return self.transpose(self.node(node_type(op), self.transpose(x, swap), axis=last), swap)

    visit_LogSoftmax = visit_Softmax

    def visit_BatchNorm(self, op: ops.BatchNorm, x: Tensor, *parameters: Tensor) -> Tensor:
        y = self.node("BatchNormalization", self.to_channels_first(op, x), *parameters, epsilon=op.epsilon)
        return self.from_channels_first(op, y)

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm, x: Tensor) -> Written:
        if not (op.size % 2 and op.x.rank == 4):  # all that ONNX Runtime's LRN takes
            return self.decomposed(op, x)
        x = self.to_channels_first(op, x)
        y = self.node("LRN", x, size=op.size, alpha=op.alpha, beta=op.beta, bias=op.bias)
        return self.from_channels_first(op, y)

    def visit_GroupNorm(self, op: ops.GroupNorm, x: Tensor, scale: Tensor, bias: Tensor) -> Written:
        if op.groups is not None and not self.since(21):
            return self.decomposed(op, x, scale, bias)
        op_type = "InstanceNormalization" if op.groups is None else "GroupNormalization"
        x = self.to_channels_first(op, x)
        y = self.node(op_type, x, scale, bias, num_groups=op.groups, epsilon=op.epsilon)
        return self.from_channels_first(op, y)

    def visit_TrailingNorm(self, op: ops.TrailingNorm, x: Tensor, *parameters: Tensor) -> Written:
        is_native = all(parameter.shape == op.x.dims[op.axis :] for parameter in op.inputs[1:])
        if not (is_native and self.since(17 if isinstance(op, ops.LayerNorm) else 23)):
            return self.decomposed(op, x, *parameters)
        return self.node(node_type(op), x, *parameters, axis=op.axis, epsilon=op.epsilon)
