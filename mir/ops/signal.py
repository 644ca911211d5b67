"""Spectra."""

from __future__ import annotations

from mir.core.attributes import Axis
from mir.core.operands import Operand, OptionalOperand
from mir.core.operation import Operation


class DFT(Operation):
    """The Fourier transform along an axis, cut or padded to the scalar `length` first.

    The last axis holds a real number (size 1) or a complex one (size 2).
    """

    x = Operand()
    length = OptionalOperand("size")

    axis: Axis
    inverse: bool = False
    one_sided: bool = False
    """Forward, gives only the first length // 2 + 1 bins. Inverse, takes those and gives a real signal."""
