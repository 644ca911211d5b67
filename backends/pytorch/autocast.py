"""Autocast converts operands without a node that says so. The traced result shows to what."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir.core.types import DType, is_float
from mir.core.value import Value

from .ops import TorchBuilder
from .ops.table import words

_NARROWS = words(
    """addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d convolution einsum linalg_matmul linalg_multi_dot linalg_vecdot linear matmul mm mv prelu
    scaled_dot_product_attention tensordot"""
)


def converted(b: TorchBuilder, function: str, arguments: dict[str, Any], result: DType) -> dict[str, Any]:
    if not is_float(result) or (result != np.float32 and function not in _NARROWS):
        return arguments

    def convert(x: Any) -> Any:
        if isinstance(x, list):
            return [convert(item) for item in x]
        is_eligible = isinstance(x, Value) and is_float(x.known_dtype) and x.dtype != np.float64
        return b.cast(x, result) if is_eligible else x

    return {key: convert(argument) for key, argument in arguments.items()}
