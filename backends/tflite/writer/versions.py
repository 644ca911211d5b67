"""The lowest version of each operator that takes its dtypes and options, as LiteRT numbers them."""

from __future__ import annotations

from collections.abc import Iterator

from .model import Operator, Tensor

# The versions that first took each dtype, in the operand that holds the data.
_BY_DTYPE: dict[str, dict[str, int]] = {
    "ABS": {"int8": 2, "uint8": 2, "int16": 3},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "BATCH_MATMUL": {"int8": 2, "int16": 3},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "int4": 6, "bfloat16": 7},
    "CONCATENATION": {"int8": 2, "int16": 3},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "int4": 6, "int2": 7},
    "DYNAMIC_UPDATE_SLICE": {"int16": 4},
    "EQUAL": {"int8": 2, "int16": 5},
    "FLOOR_DIV": {"float32": 2},
    "FULLY_CONNECTED": {"int8": 4, "int16": 7},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "GELU": {"int8": 2, "uint8": 2, "int16": 2},
    "LEAKY_RELU": {"int16": 2},
    "MUL": {"int8": 2, "int16": 4, "int64": 5},
    "NOT_EQUAL": {"int8": 2, "int16": 4},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "SIGN": {"int32": 2},
    "SLICE": {"int8": 2, "int16": 4},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "STRIDED_SLICE": {"int8": 2, "bool": 3},
    "SUB": {"int8": 2, "int64": 4, "int16": 5},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    "TRANSPOSE_CONV": {"int8": 2},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
    "WHERE": {"float32": 2, "int32": 2, "int64": 2},
    **{name: {"int8": 2, "int16": 3, "bool": 5} for name in ("PAD", "PADV2")},
    **{name: {"int8": 2, "int16": 2} for name in ("EXP", "LOG", "REDUCE_PROD", "SQRT")},
    **{
        name: {"int8": 2, "int16": 4}
        for name in ("MAXIMUM", "MINIMUM", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    },
    **{
        name: {"int8": 2, "int16": 3}
        for name in """AVERAGE_POOL_2D GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK REDUCE_MAX
        REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TOPK_V2""".split()  # noqa: SIM905
    },
    # DEPTH_TO_SPACE has a version 2 for int8, but LiteRT's reference kernels take int8 as version 1 only.
    **{
        name: {"int8": 2}
        for name in """ARG_MAX ARG_MIN GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SPLIT_V
        SQUARED_DIFFERENCE SUM""".split()  # noqa: SIM905
    },
}
_DATA_POSITION = {"SPLIT": 1, "TRANSPOSE_CONV": 2}
_ABOVE_RANK_4 = {
    "DIV": 2,
    "MAXIMUM": 3,
    "MINIMUM": 3,
    "PAD": 4,
    "PADV2": 4,
    "SLICE": 5,
    "STRIDED_SLICE": 4,
    "SUB": 3,
}
_BY_OPTION = {
    ("BATCH_MATMUL", "asymmetric_quantize_inputs"): 4,
    ("CONV_2D", "quantized_bias_type"): 8,
    ("FULLY_CONNECTED", "keep_num_dims"): 5,
    ("FULLY_CONNECTED", "asymmetric_quantize_inputs"): 9,
    ("FULLY_CONNECTED", "quantized_bias_type"): 11,
    ("GATHER", "batch_dims"): 5,
    ("RESIZE_BILINEAR", "half_pixel_centers"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "align_corners"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "half_pixel_centers"): 3,
    ("TRANSPOSE_CONV", "fused_activation_function"): 4,
    ("TRANSPOSE_CONV", "quantized_bias_type"): 5,
}


def version_of(operator: Operator) -> int:
    if operator.kept_version is not None:
        return operator.kept_version
    return max((1, *_needed(operator)))


def _needed(operator: Operator) -> Iterator[int]:
    """The version that each of its features came with."""
    name, options = operator.name, operator.options
    yield from (_BY_OPTION.get((name, option), 1) for option, value in options.items() if value)
    if not operator.inputs or not operator.outputs:
        return
    x, result = operator.inputs[_DATA_POSITION.get(name, 0)], operator.outputs[0]
    other = operator.inputs[1] if len(operator.inputs) > 1 else None
    assert x is not None
    yield _BY_DTYPE.get(name, {}).get(_dtype(x), 1)
    if len(x.shape) > 4 or len(result.shape) > 4:
        yield _ABOVE_RANK_4.get(name, 1)
    match name:
        case "BROADCAST_TO":
            yield 2  # It never had a first version.
        case "CAST":
            yield _BY_DTYPE[name].get(_dtype(result), 1)
        case "TRANSPOSE" if len(x.shape) > 4:
            yield {5: 4, 6: 6}.get(len(x.shape), 8)
        case "QUANTIZE":
            yield 3 if _is_per_channel(result) else 2 if _dtype(result) == "int16" else 1
        case "DEQUANTIZE" if _is_per_channel(x):
            yield 5
        case "TRANSPOSE_CONV" if len(operator.inputs) > 3:
            yield 3
        case "MUL" if other and x.quantization and other.quantization and result.quantization:
            yield (
                3
                if x.quantization.scale[0] * other.quantization.scale[0] >= result.quantization.scale[0]
                else 1
            )
        case "EMBEDDING_LOOKUP" if other:
            yield (
                5
                if _dtype(other) == "int2"
                else 4
                if _dtype(other) == "int4" or _is_per_channel(other)
                else 1
            )
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if other:
            yield from _needed_by_layer(operator, x, other)


def _needed_by_layer(operator: Operator, x: Tensor, weight: Tensor) -> Iterator[int]:
    is_hybrid = weight.quantization is not None and x.quantization is None
    if operator.name == "FULLY_CONNECTED":
        yield {"int4": 13 if _dtype(x) == "int16" else 10, "int2": 14}.get(_dtype(weight), 1)
        yield 1 if not is_hybrid else 12 if _is_per_channel(weight) else 3
    elif operator.name == "CONV_2D":
        yield 7 if _dtype(weight) == "int4" else 6 if x.shape[-1] != weight.shape[-1] else 1
        yield 1 if not is_hybrid else 5 if _is_per_channel(weight) else 2
    else:
        yield 2 if max(operator.options[f"dilation_{axis}_factor"] for axis in "hw") > 1 else 1
        yield 1 if not is_hybrid else 6 if _is_per_channel(weight) else 4


def _dtype(tensor: Tensor) -> str:
    return "resource" if tensor.dtype is None else tensor.dtype.name


def _is_per_channel(tensor: Tensor) -> bool:
    return tensor.quantization is not None and not tensor.quantization.is_per_tensor
