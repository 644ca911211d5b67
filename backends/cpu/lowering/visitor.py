"""One visitor for all the families of ops."""

import functools

from mir import ops
from mir.core.operation import Operation
from mir.integer.stored import works_on_stored_integers

from .attention import AttentionLowering
from .builder import Lowered
from .caches import CacheLowering
from .conv_integer import ConvIntegerLowering
from .elementwise import ElementwiseLowering
from .image import ImageLowering
from .litert_arithmetic import LitertArithmetic
from .litert_int16 import Int16Arithmetic, has_int16
from .onnx_arithmetic import OnnxArithmetic
from .recurrent import RecurrentLowering
from .selection import SelectionLowering
from .tables import TableLowering


def is_quantized(op: Operation) -> bool:
    """Whether the op computes with the scales of its tensors, so that a plain kernel would be wrong."""
    return not works_on_stored_integers(op)


class Lowering(
    AttentionLowering,
    CacheLowering,
    ConvIntegerLowering,
    ElementwiseLowering,
    ImageLowering,
    RecurrentLowering,
    SelectionLowering,
):
    """Every op that has a C kernel. The families take different ops, so their order does not matter."""

    @functools.cached_property
    def _tables(self) -> TableLowering:
        return TableLowering(self)

    @staticmethod
    def takes_halves(op: Operation) -> bool:
        """Whether its kernel reads float16 and bfloat16 itself. Other ops get float32 copies."""
        return isinstance(op, ops.Attention | ops.BandedAttention)

    def lower(self, op: Operation) -> Lowered:
        if not is_quantized(op):
            return self.visit(op)
        if (looked_up := self._tables.lower(op)) is not None:
            return looked_up
        with self.exactly():
            if op.computes_in_floats:
                return OnnxArithmetic(self).lower(op)
            return (Int16Arithmetic if has_int16(op) else LitertArithmetic)(self).lower(op)
