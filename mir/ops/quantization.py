"""Between real numbers and the narrow types that stand for them.

ONNX models keep plain integer tensors, with scales as operands. TFLite models also carry a
Quantization on the tensor type, and every op on such tensors computes in TFLite's integer arithmetic.
"""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand
from mir.core.operation import Operation


class LinearQuantization(Operation, abstract=True):
    """Scale and zero point have one shape: a scalar, a vector along `axis`, or that of x in blocks."""

    takes_any_axis_order = True
    ignores_quantization = True

    x = Operand()
    scale = Operand()
    zero_point = Operand()

    axis: Axis | None = None
    block_size: int | None = None
    """How many elements along `axis` share a scale."""


class Quantize(LinearQuantization):
    """round(x / scale) + zero_point, clamped to the zero point's dtype."""

    is_discontinuous = True

    rounding: Literal["half_even", "half_away"] = "half_even"
    saturate: bool = True
    """As in Cast, for float8 results."""


class Dequantize(LinearQuantization):
    """(x - zero_point) * scale, in the scale's dtype."""


class Requantize(Operation):
    """The same real numbers under the op's `quantization`, in integer arithmetic."""

    takes_any_axis_order = True

    x = Operand()

    def validate(self) -> None:
        if self.quantization is None:
            self.reject("needs the quantization of its result.")


class DynamicQuantize(Operation):
    """Quantizes to uint8 over the range of x and 0. Gives the integers, the scale and the zero point."""

    is_discontinuous = True

    x = Operand()


class IntegerMatMul(Operation):
    """(a - a_zero_point) @ (b - b_zero_point) in int32. The zero points broadcast against their matrices."""

    sums_products = True

    a = Operand()
    b = Operand()
    a_zero_point = Operand()
    b_zero_point = Operand()
