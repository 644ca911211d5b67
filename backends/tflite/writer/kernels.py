"""The dtypes for which LiteRT has kernels, in its reference set and its default one alike."""

from __future__ import annotations

import numpy as np

from mir.core.quantization import Quantization
from mir.core.types import DType, is_float
from mir.importing.attributes import UnsupportedError

FLOAT32, INT32, INT64 = (np.dtype(name) for name in ("float32", "int32", "int64"))
MAX_RANK = 4
"""Of the tensors that GPU delegates and NPUs take."""

LARGEST_INT32 = 2**31 - 1
"""A file holds its sizes and its operators' options as int32."""

_INTEGERS = "int8 uint8 int16 int32 int64"
_PLAIN = {
    f"float32 bool {_INTEGERS}": """BROADCAST_TO CONCATENATION GATHER GATHER_ND PAD PADV2
        SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE""",
    f"float32 {_INTEGERS}": """MAXIMUM MINIMUM MIRROR_PAD REDUCE_MAX REDUCE_MIN SPLIT_V TOPK_V2""",
    "float32 int8 uint8 int16 int32": "SPLIT",
    "float32 int8 uint8 int32 int64": "DEPTH_TO_SPACE SPACE_TO_DEPTH",
    "float32 int8 uint8 int32": "ARG_MAX ARG_MIN",
    "float32 int8 uint8 int16": "RESIZE_NEAREST_NEIGHBOR",
    "float32 bool int32 int64": "EQUAL TILE WHERE DYNAMIC_UPDATE_SLICE",
    "float32 int32 int64": """ADD CUMSUM FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MUL NEG REDUCE_PROD
        SCATTER_ND SUB SUM""",
    "float32 int32": """DIV FLOOR_DIV POW SIGN SQUARED_DIFFERENCE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN
        UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM""",
    "int32 uint32": "BITWISE_XOR",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
}
_QUANTIZED = {
    "int8 uint8 int16": """ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DIV FULLY_CONNECTED LEAKY_RELU
        LOGISTIC MAX_POOL_2D MEAN MUL RELU RELU6 RESIZE_BILINEAR SOFTMAX SUB SUM TANH TRANSPOSE_CONV""",
    "int8 uint8": """EQUAL GELU GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LESS LESS_EQUAL LOG_SOFTMAX
        PRELU RELU_N1_TO_1""",
    "int8 int16": "ABS BATCH_MATMUL EXP GELU LOG REDUCE_PROD RSQRT SQRT",
    "int8": "ELU SQUARED_DIFFERENCE",
}
_ONLY_SYMMETRIC_INT16 = ("CONCATENATION", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN")
"""Those that only move or pick elements, and yet refuse an int16 tensor with a zero point."""
_EXACT_IN_FLOATS = ("MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR")


def _pairs(table: dict[str, str]) -> set[tuple[str, str]]:
    return {
        (name, dtype) for dtypes, names in table.items() for name in names.split() for dtype in dtypes.split()
    }


_ON_PLAIN, _ON_QUANTIZED = _pairs(_PLAIN), _pairs(_QUANTIZED)
_LISTED = {name for name, _ in _ON_PLAIN}


def has_kernel(operator: str, dtype: DType) -> bool:
    """For plain numbers. An operator that is not listed takes float32 alone."""
    return (operator, dtype.name) in _ON_PLAIN if operator in _LISTED else dtype == FLOAT32


def has_quantized_kernel(operator: str, dtype: DType) -> bool:
    return (operator, dtype.name) in _ON_QUANTIZED


def carrier(operator: str, dtype: DType, scheme: Quantization | None = None) -> DType:
    """The narrowest dtype in which an operator gives exact results on the stored numbers of this one."""
    if is_float(dtype):
        candidates = [FLOAT32] if dtype.itemsize <= 4 else []
    elif dtype == np.int16 and scheme and scheme.common_zero_point and operator in _ONLY_SYMMETRIC_INT16:
        candidates = [INT32]
    elif dtype.itemsize < 4:
        candidates = [dtype, INT32, FLOAT32] if operator in _EXACT_IN_FLOATS else [dtype, INT32]
    else:
        candidates = [dtype, INT64] if dtype != np.uint64 else []
    for candidate in candidates:
        if has_kernel(operator, candidate):
            return candidate
    raise UnsupportedError(f"TFLite's {operator} does not take {dtype.name}")
