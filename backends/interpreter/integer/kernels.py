"""Which ops compute in integer arithmetic, and the visitor that runs them."""

from __future__ import annotations

from typing import Any

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.ops.integer import INTEGER_ONLY

from .elementwise import ElementwiseKernels
from .layout import QuantizedLayoutKernels
from .products import ProductKernels
from .recurrent import RecurrentKernels
from .reduction import ReductionKernels

_IGNORE_SCALES = (
    ops.Constant,
    ops.Bitcast,
    ops.Quantize,
    ops.Dequantize,
    ops.ControlFlow,
    ops.Foreign,
    ops.Custom,
    ops.StateAccess,
)
_MOVE_OR_RANK = (
    ops.Shape,
    ops.View,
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
)


def takes(op: Operation) -> bool:
    """Whether plain arithmetic on the stored integers would be wrong for this op."""
    schemes = [value.quantization for value in op.inputs + op.outputs if value.quantization is not None]
    if not schemes or isinstance(op, _IGNORE_SCALES):
        return isinstance(op, INTEGER_ONLY)
    if not op.quantizations and op.output.quantization and not op.output.quantization.is_per_tensor:
        return False  # the shape rule has moved the scales along with the elements
    return not isinstance(op, _MOVE_OR_RANK) or len({(each.scale, each.zero_point) for each in schemes}) > 1


class IntegerKernels(
    ElementwiseKernels, ProductKernels, QuantizedLayoutKernels, RecurrentKernels, ReductionKernels
):
    """`visit_X(op, *arrays)` gives the op's result, or a tuple of several."""

    def visit_Operation(self, op: Operation, *arrays: Array) -> Any:
        if isinstance(op, _MOVE_OR_RANK):
            op.reject("needs one quantization for its operands and its result. Requantize them first.")
        op.reject("has no kernel for quantized tensors. Run the `dequantize` pass to compute it in floats.")
