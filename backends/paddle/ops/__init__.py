"""What Paddle's ops compute, in mir's ops. Each lowering takes its operands in PIR's order."""

from . import (  # noqa: F401  (they fill the table)
    activation,
    arrays,
    convolution,
    detection,
    elementwise,
    image,
    indexing,
    layout,
    linear,
    normalization,
    pooling,
    recurrent,
    reduction,
    source,
)
from .table import LOWERINGS, Node, PaddleBuilder

__all__ = ["LOWERINGS", "Node", "PaddleBuilder"]
