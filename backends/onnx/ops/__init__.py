"""Lowers ONNX's ops to ours: one short function an op, one file a family."""

from . import (  # noqa: F401  (each records its rules)
    activation,
    attention,
    container,
    control,
    convolution,
    elementwise,
    image,
    indexing,
    layout,
    linear,
    microsoft,
    microsoft_attention,
    microsoft_grouped_attention,
    microsoft_quantization,
    microsoft_recurrent,
    microsoft_weights,
    normalization,
    packed,
    patches,
    pooling,
    quantization,
    recurrent,
    reduction,
    signal,
    source,
    text,
)
from .node import RULES

__all__ = ["RULES"]
