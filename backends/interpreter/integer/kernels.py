"""Which ops compute in integer arithmetic, and the visitor that runs them."""

from __future__ import annotations

from typing import Any

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array

from .elementwise import ElementwiseKernels
from .layout import QuantizedLayoutKernels
from .products import ProductKernels
from .recurrent import RecurrentKernels
from .reduction import ReductionKernels

# These move or rank the stored integers, or take their scales as operands.
_PLAIN = (
    ops.Constant,
    ops.Shape,
    ops.View,
    ops.Bitcast,
    ops.Transpose,
    ops.Broadcast,
    ops.Tile,
    ops.Split,
    ops.Slice,
    ops.PixelRearrange,
    ops.Gather,
    ops.GatherElements,
    ops.GatherND,
    ops.Select,
    ops.MaxPool,
    ops.ReduceMax,
    ops.ReduceMin,
    ops.ArgReduce,
    ops.TopK,
    ops.Quantize,
    ops.Dequantize,
    ops.ControlFlow,
    ops.Foreign,
    ops.Custom,
)


def takes(op: Operation) -> bool:
    """Whether plain arithmetic on the stored integers would be wrong for this op."""
    return not isinstance(op, _PLAIN) and any(value.quantization for value in op.inputs + op.outputs)


class IntegerKernels(
    ElementwiseKernels, ProductKernels, QuantizedLayoutKernels, RecurrentKernels, ReductionKernels
):
    """`visit_X(op, *arrays)` gives the op's result, or a tuple of several."""

    def visit_Operation(self, op: Operation, *arrays: Array) -> Any:
        op.reject("has no kernel for quantized tensors. Run the `dequantize` pass to compute it in floats.")
