"""What ncnn's layers compute, in mir's ops."""

from . import (  # noqa: F401
    convolution,
    detection,
    elementwise,
    image,
    layout,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    signal,
    slicing,
)
from .node import RULES

__all__ = ["RULES"]
