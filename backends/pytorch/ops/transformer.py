"""The fused encoder layer that `nn.TransformerEncoderLayer` calls when no gradient is wanted."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value

from .builder import TorchBuilder
from .layout import chunk, transpose, unflatten
from .linear import attention, linear
from .normalization import layer_norm
from .promotion import BOOL
from .table import aten

_KEY_PADDING = 1  # the `mask_type` of a mask of (batch, keys)


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    b: TorchBuilder,
    src: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    if mask is not None:  # whatever is not zero hides a key
        mask = b.unsqueeze(b.add(ops.Not(b.cast(mask, BOOL))), [1, 2] if mask_type == _KEY_PADDING else [])

    def attend(x: Value) -> Value:
        parts = chunk(b, linear(b, x, qkv_weight, qkv_bias), 3, 2)
        query, key, value = (transpose(b, unflatten(b, part, 2, (num_heads, -1)), 1, 2) for part in parts)
        joined = b.flatten(transpose(b, attention(b, query, key, value, mask), 1, 2), 2, 3)
        return linear(b, joined, proj_weight, proj_bias)

    def feed_forward(x: Value) -> Value:
        hidden = linear(b, x, ffn_weight_1, ffn_bias_1)
        return linear(b, b.add(ops.Gelu(hidden) if use_gelu else ops.Relu(hidden)), ffn_weight_2, ffn_bias_2)

    x = src
    for block, scale, shift in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = b.plus(x, block(layer_norm(b, x, embed_dim, scale, shift, eps)))
        else:
            x = layer_norm(b, b.plus(x, block(x)), embed_dim, scale, shift, eps)
    return x
