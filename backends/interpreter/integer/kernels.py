"""Which ops compute in integer arithmetic, and the visitor that runs them."""

from __future__ import annotations

from typing import Any

from mir.core.operation import Operation
from mir.core.types import Array
from mir.integer.stored import works_on_stored_integers
from mir.ops.integer import INTEGER_ONLY

from .elementwise import ElementwiseKernels
from .layout import QuantizedLayoutKernels
from .products import ProductKernels
from .recurrent import RecurrentKernels
from .reduction import ReductionKernels


def takes(op: Operation) -> bool:
    """Whether plain arithmetic on the stored integers would be wrong for this op."""
    return isinstance(op, INTEGER_ONLY) or not works_on_stored_integers(op)


class IntegerKernels(
    ElementwiseKernels, ProductKernels, QuantizedLayoutKernels, RecurrentKernels, ReductionKernels
):
    """`visit_X(op, *arrays)` gives the op's result, or a tuple of several."""

    def visit_Operation(self, op: Operation, *arrays: Array) -> Any:
        if op.keeps_scale:
            op.reject("needs one quantization for its operands and its result. Requantize them first.")
        op.reject("has no kernel for quantized tensors. Run the `dequantize` pass to compute it in floats.")
