"""Lowers ONNX's ops to ours: one short function an op, one file a family."""

from . import (  # noqa: F401  (each records its lowerings)
    activation,
    control,
    convolution,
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
from .node import LOWERINGS

__all__ = ["LOWERINGS"]
