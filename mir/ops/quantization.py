"""Between real numbers and the narrow types that stand for them.

Scales that are known before a run belong to the tensor's type. Quantize and Dequantize also take them as
operands, beside plain integers: so ONNX and PyTorch spell them, and so a run can compute them.
"""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand, OptionalOperand
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import DType, is_float


class LinearQuantization(Operation, abstract=True):
    """Without a scale and a zero point, it takes those of the quantized tensor's type.

    As operands they have one shape: a scalar, a vector along `axis`, or that of x in blocks.
    """

    takes_any_axis_order = True
    ignores_quantization = True

    x = Operand()
    scale = OptionalOperand("weight")
    zero_point = OptionalOperand("weight")

    axis: Axis | None = None
    block_size: int | None = None
    """How many elements along `axis` share a scale."""

    def validate(self) -> None:
        if self.scale is not None and self.zero_point is None:
            self.reject("takes a scale and a zero point, or neither.")
        if self.scale is None and (self.axis, self.block_size) != (None, None):
            self.reject("takes an axis and a block size only with a scale. Put them in the Quantization.")

    @property
    def static_quantization(self) -> Quantization | None:
        """What it uses in place of a scale and a zero point, if it has none as operands."""
        if self.scale is not None:
            return None
        return self.quantization if isinstance(self, Quantize) else self.x.quantization


class Quantize(LinearQuantization):
    """round(x / scale) + zero_point, clamped to the zero point's dtype."""

    is_discontinuous = True

    rounding: Literal["half_even", "half_away"] = "half_even"
    saturate: bool = True
    """As in Cast, for float8 results."""
    reciprocal: bool = False
    """Whether it multiplies by the float32 reciprocal of the scale, as PyTorch does. That decides ties."""

    def validate(self) -> None:
        super().validate()
        if self.scale is None and self.quantization is None:
            self.reject("needs the quantization of its result, or a scale and a zero point.")


class Dequantize(LinearQuantization):
    """(x - zero_point) * scale."""

    dtype: DType | None = None
    """Of the result, where it is not that of the scale."""

    def validate(self) -> None:
        super().validate()
        if self.dtype is not None and (self.scale is not None or not is_float(self.dtype)):
            self.reject("takes only a float dtype, and none beside a scale operand.")


class Requantize(Operation):
    """The same real numbers under the op's `quantization`."""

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
    a_zero_point = Operand("weight")
    b_zero_point = Operand("weight")
