"""From ops to steps. One file holds each family of ops; plan.py drives them over a graph."""

from mir.core.operation import Operation

from .attention import AttentionLowering
from .builder import Lowered
from .byte_layers import ByteLayerLowering
from .elementwise import ElementwiseLowering
from .image import ImageLowering
from .indexing import IndexingLowering
from .quantized import QuantizedLowering
from .recurrent import RecurrentLowering


class Lowering(
    AttentionLowering,
    ByteLayerLowering,
    ElementwiseLowering,
    ImageLowering,
    IndexingLowering,
    RecurrentLowering,
):
    """Every op that has a C form."""

    def lower(self, op: Operation) -> Lowered:
        if any(value.quantization for value in op.inputs + op.outputs):
            return QuantizedLowering(self).lower(op)
        return self.visit(op)
