"""The `aten::` ops that pnnx leaves as TorchScript has them, with every argument an operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir import ops
from mir.core.types import UNKNOWN
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.rewrite import Match, Pattern, apply_rules

from ..pytorch.ops import TorchBuilder
from ..pytorch.ops.builder import listed
from ..pytorch.ops.pooling import window_attributes

_SIGNATURES = {
    "self": """_conj all angle any deg2rad erfc exp2 frac isfinite isinf isnan isneginf isposinf log2 mT
        median nonzero numel numpy_T rad2deg ravel signbit sinc""",
    "self other": "copysign fmax fmin hypot inner xlogy",
    "self dim": "count_nonzero cummax cummin logcumsumexp",
    "self bins min max": "histc",
    "self weights minlength": "bincount",
    "self dim keepdim": "all aminmax any median",
    "self dim descending": "argsort sort",
    "self stable dim descending": "argsort sort",
    "self dim unbiased keepdim": "std_mean var_mean",
    "self unbiased": "std var",
    "self dtype": "prod",
    "self dim keepdim dtype": "nansum",
    "self ord dim keepdim dtype": "linalg_norm linalg_vector_norm",
    "self k dim keepdim": "kthvalue",
    "self min": "clamp_min",
    "self max": "clamp_max",
    "self eps": "logit",
    "self end weight": "lerp",
    "self nan posinf neginf": "nan_to_num",
    "self other rtol atol equal_nan": "isclose",
    "self tensor1 tensor2 value": "addcdiv addcmul",
    "self diagonal": "tril triu",
    "self offset dim1 dim2": "diag_embed diagonal",
    "self dimension size step": "unfold",
    "self source destination": "movedim",
    "self chunks dim": "unsafe_chunk",
    "self k dims": "rot90",
    "self groups": "channel_shuffle",
    "self vec2": "outer",
    "self index": "take",
    "self indices dim": "take_along_dim",
    "self num_classes": "one_hot",
    "self mask source": "masked_scatter",
    "self dim index src": "scatter",
    "self dim index src reduce include_self": "scatter_reduce",
    "self dim index source": "index_copy",
    "self dim index source alpha": "index_add",
    "self dim index value": "index_fill",
    "self src dim index": "select_scatter",
    "self boundaries out_int32 right": "bucketize",
    "self n dim prepend append": "diff",
    "self output_size align_corners scales_h scales_w": "_upsample_bicubic2d_aa _upsample_bilinear2d_aa",
    "self kernel_size stride padding dilation ceil_mode": "max_pool2d max_pool2d_with_indices",
    "self kernel_size stride padding ceil_mode count_include_pad divisor_override": "avg_pool2d",
    "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled": "instance_norm",
    """src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias use_gelu norm_first eps norm_weight_1
        norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask
        mask_type""": "_transformer_encoder_layer_fwd",
    "x1 x2 dim eps": "cosine_similarity",
    "x1 x2 p compute_mode": "cdist",
    "v g dim": "_weight_norm",
    "abs angle": "polar",
    "condition": "where",
    "tensors": "broadcast_tensors column_stack dstack hstack meshgrid vstack",
    "tensors indexing": "meshgrid",
}
SIGNATURES = {
    (name, len(signature.split())): signature.split()
    for signature, names in _SIGNATURES.items()
    for name in names.split()
}
"""The names of the operands, by op and by their number. They are those of ATen's schemas."""


def _geometry(match: Match) -> dict[str, Any]:
    b = TorchBuilder(match.x.graph)
    given = [match.constant(name) for name in ("kernel_size", "stride", "padding", "ceil_mode")]
    return window_attributes(b, 2, *given) | {
        "dilations": b.per_axis(match.constant("dilation"), 2, "dilation")
    }


def _max_pool(op_type: str, results: str, indices: str) -> Pattern:
    return Pattern(
        f'{results} = "{op_type}"(%x, %kernel_size, %stride, %padding, %dilation, %ceil_mode)',
        f"""{results} = MaxPool2D(%x, window_size=%window_size, strides=%strides, dilations=%dilations,
            padding_before=%padding_before, padding_after=%padding_after, rounding=%rounding,
            indices={indices})""",
        compute=_geometry,
        name=op_type,
    )


PATTERNS = {
    "aten::max_pool2d": _max_pool("aten::max_pool2d", "%y", "None"),
    "aten::max_pool2d_with_indices": _max_pool("aten::max_pool2d_with_indices", "%y, %where", '"plane"'),
}


def lower_by_pattern(b: TorchBuilder, op_type: str, inputs: Sequence[Any]) -> list[Value] | None:
    """The op is rewritten at once, in a graph of its own, since what follows it needs its type."""
    x, *window, ceil_mode = inputs
    if not isinstance(x, Value) or x.rank != 4:
        return None
    if not all(isinstance(number, int) for each in (*window, ceil_mode) for number in listed(each)):
        return None
    alone = Graph()
    operands = [alone.typed_input("x", x.type), *(alone.constant(listed(each), "int64") for each in window)]
    types = (UNKNOWN,) * (2 if op_type.endswith("_with_indices") else 1)
    foreign = ops.Foreign(*operands, alone.constant(ceil_mode), op_type=op_type, result_types=types)
    alone.add(foreign)
    for result in foreign.outputs:
        alone.output(result)
    if not apply_rules(alone, [PATTERNS[op_type]]).fired:
        return None
    return list(b.add_all(alone.operations[-1].copy_with_inputs([x])))
