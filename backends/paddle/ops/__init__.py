"""What Paddle's ops compute, in mir's ops. Each rule takes its operands in PIR's order."""

from . import (  # noqa: F401  (they fill the table)
    activation,
    arrays,
    complexes,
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
    suppression,
)
from .node import RULES

__all__ = ["RULES"]
