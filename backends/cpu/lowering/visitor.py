"""One visitor for all the families of ops."""

from mir.core.operation import Operation

from .attention import AttentionLowering
from .builder import Lowered
from .elementwise import ElementwiseLowering
from .image import ImageLowering
from .indexing import IndexingLowering
from .qdq import QdqLowering
from .quantized import QuantizedLowering
from .recurrent import RecurrentLowering


class Lowering(
    AttentionLowering,
    QdqLowering,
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
