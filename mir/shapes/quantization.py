"""Between real numbers and the narrow types that stand for them."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.shapes.linear import LinearRules
from mir.shapes.rules import Types, replaced
from mir.symbolic.dim import ceil_div

_UINT8 = np.dtype(np.uint8)


class QuantizationRules(LinearRules):
    def visit_Quantize(self, op: ops.Quantize) -> Types:
        self._check_parameters(op)
        return [TensorType(op.zero_point.dtype, op.x.shape)]

    def visit_Dequantize(self, op: ops.Dequantize) -> Types:
        self._check_parameters(op)
        return [TensorType(op.scale.dtype, op.x.shape)]

    def _check_parameters(self, op: ops.LinearQuantization) -> None:
        if op.block_size is not None and (op.block_size < 1 or op.axis is None):
            self.refuse("blocks need an axis, and a size of 1 or more")
        for parameter in (op.scale, op.zero_point):
            if op.axis is None:
                self.require_single(parameter)
            elif op.x.shape is not None and parameter.shape not in ((), (1,)):
                dims = self.check_axes(op.x, op.axis)
                if op.block_size is None:
                    self.expect(parameter, dims[op.axis])
                else:
                    blocks = ceil_div(dims[op.axis], op.block_size)
                    self.expect(parameter, *replaced(dims, op.axis, blocks))

    def visit_Requantize(self, op: ops.Requantize) -> Types:
        return [TensorType(op.x.dtype, op.x.shape)]  # The graph adds the op's quantization.

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize) -> Types:
        return [TensorType(_UINT8, op.x.shape), TensorType(op.x.dtype, ()), TensorType(_UINT8, ())]

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul) -> Types:
        is_ranked = op.a.shape is not None and op.b.shape is not None
        return [TensorType(np.dtype(np.int32), self.product_shape(op.a, op.b) if is_ranked else None)]
