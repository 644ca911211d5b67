"""The `nn.*` layers. Most are a function of the same arguments, given their weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import equal

from ...pytorch.ops import ATEN, Lowering, TorchBuilder, convolution, image, layout, normalization
from ...pytorch.ops.builder import Ints, listed
from ...pytorch.ops.linear import attention, linear
from ...pytorch.ops.promotion import BOOL
from ...pytorch.ops.table import registrar, words

MODULES: dict[str, Lowering] = {}
module = registrar(MODULES)

DESCRIPTIVE = words(
    """affine elementwise_affine embed_dim embedding_dim in_channels in_features input_size kdim
    num_channels num_embeddings num_features num_parameters out_channels out_features vdim"""
)
"""Arguments of a layer's constructor that its weights already tell."""

_SAME_NAME = """CELU ELU Embedding Fold GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Linear LogSigmoid
    Mish PReLU ReLU ReLU6 RReLU SELU Sigmoid SiLU Softmax Softmin Softplus Softshrink Softsign Tanh Tanhshrink
    Threshold Unfold Upsample"""
FUNCTION_OF = {name: name.lower() for name in _SAME_NAME.split()} | {
    "AlphaDropout": "dropout",
    "ChannelShuffle": "channel_shuffle",
    "Dropout": "dropout",
    "GroupNorm": "group_norm",
    "Identity": "clone",
    "LayerNorm": "layer_norm",
    "LeakyReLU": "leaky_relu",
    "LocalResponseNorm": "local_response_norm",
    "LogSoftmax": "log_softmax",
    "PixelShuffle": "pixel_shuffle",
    "PixelUnshuffle": "pixel_unshuffle",
    "RMSNorm": "rms_norm",
    "UpsamplingBilinear2d": "upsample_bilinear",
    "UpsamplingNearest2d": "upsample_nearest",
}
_POOLS = {
    "AdaptiveAvgPool": "adaptive_avg_pool",
    "AdaptiveMaxPool": "adaptive_max_pool",
    "AvgPool": "avg_pool",
}
_POOLS |= {"LPPool": "lp_pool", "MaxPool": "max_pool"}
_PADS = {"Zero": "constant", "Constant": "constant", "Reflection": "reflect", "Replication": "replicate"}
_PADS |= {"Circular": "circular"}

module("Softmax2d")(lambda b, input: ATEN["softmax"](b, input, -3))


def conv(
    b: TorchBuilder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    kernel_size: Ints = (),
    stride: Ints = 1,
    padding: Ints | str | None = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Value:
    if padding_mode != "zeros" and padding != "valid":
        rank = weight.rank - 2
        # pnnx writes an uneven "same" as pairs for the last axis first, or as nothing.
        if padding is None or isinstance(padding, str):
            spans = zip(
                b.per_axis(dilation, rank, "dilation"), b.per_axis(b.sizes(weight)[2:], rank, "kernel")
            )
            totals = [step * (size - 1) for step, size in spans]
            pairs = [count for total in reversed(totals) for count in (total // 2, total - total // 2)]
        elif len(pairs := listed(padding)) != 2 * rank:
            pairs = [count for count in reversed(b.per_axis(padding, rank, "padding")) for _ in range(2)]
        input, padding = image.pad(b, input, pairs, padding_mode), 0
    if padding is None:
        raise UnsupportedError("its padding is missing")
    return convolution.convolution(b, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    b: TorchBuilder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    kernel_size: Ints = (),
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Value:
    return convolution.conv_transpose(
        b, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def instance_norm(
    b: TorchBuilder,
    input: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    track_running_stats: bool = False,
    eps: float = 1e-5,
    *,
    rank: int,
) -> list[Value]:
    arguments = (weight, bias, running_mean, running_var, not track_running_stats, eps)
    return b.batched(input, rank, lambda x: [normalization.instance_norm(b, x, *arguments)])


def pad(b: TorchBuilder, input: Value, padding: Ints, value: float = 0, *, mode: str, rank: int) -> Value:
    return image.pad(b, input, listed(padding) * (2 * rank if len(listed(padding)) == 1 else 1), mode, value)


for _rank in (1, 2, 3):
    FUNCTION_OF |= {f"{name}{_rank}d": f"{function}{_rank}d" for name, function in _POOLS.items()}
    FUNCTION_OF |= {f"BatchNorm{_rank}d": "batch_norm", f"Dropout{_rank}d": "dropout"}
    module(f"Conv{_rank}d")(conv)
    module(f"ConvTranspose{_rank}d")(conv_transpose)
    module(f"InstanceNorm{_rank}d")(functools.partial(instance_norm, rank=_rank))
    for _name, _mode in _PADS.items():
        module(f"{_name}Pad{_rank}d")(functools.partial(pad, mode=_mode, rank=_rank))


def recurrent(
    b: TorchBuilder,
    inputs: Sequence[Value],
    weights: dict[str, Value],
    hidden_size: int,
    num_layers: int = 1,
    bias: bool | None = True,
    batch_first: bool = False,
    bidirectional: bool = False,
    proj_size: int = 0,
    nonlinearity: str = "tanh",
    *,
    cell: str,
) -> list[Value]:
    batch_axis = 0 if batch_first else 1
    is_unbatched = inputs[0].rank == 2
    x = b.unsqueeze(inputs[0], [batch_axis] * is_unbatched)
    states = [b.unsqueeze(state, [1] * is_unbatched) for state in inputs[1:]]
    kinds = [
        "weight_ih",
        "weight_hh",
        *(["bias_ih", "bias_hh"] if bias else []),
        *(["weight_hr"] if proj_size else []),
    ]
    directions = ["", "_reverse"][: 1 + bidirectional]
    if len(weights) != len(kinds) * len(directions) * num_layers:
        raise UnsupportedError(f"its weights are not those of {num_layers} such layers")
    parameters = [
        weights[f"{kind}_l{n}{end}"] for n in range(num_layers) for end in directions for kind in kinds
    ]
    if not states:
        widths = [proj_size or hidden_size, hidden_size] if cell == "lstm" else [hidden_size]
        leading = [num_layers * len(directions), b.size(x, batch_axis)]
        states = [b.full([*leading, width], 0, x.known_dtype) for width in widths]
    network = ATEN[f"rnn_{nonlinearity}.input" if cell == "rnn" else f"{cell}.input"]
    outputs, *last = network(
        b, x, states, parameters, bool(bias), num_layers, 0, False, bidirectional, batch_first
    )
    return [
        b.squeeze(outputs, [batch_axis] * is_unbatched),
        *(b.squeeze(each, [1] * is_unbatched) for each in last),
    ]


for _name in ("LSTM", "GRU", "RNN"):
    module(_name)(functools.partial(recurrent, cell=_name.lower()))


def _additive(b: TorchBuilder, mask: Value, model: Value) -> Value:
    """Here a true means "do not attend"."""
    return b.select(mask, b.like(-math.inf, model), 0) if mask.dtype == BOOL else b.as_dtype_of(mask, model)


def _query_key_value(
    b: TorchBuilder, inputs: Sequence[Value], matrices: Sequence[Value], time_axis: int
) -> Sequence[Value]:
    """pnnx lists a shared operand once, so of two operands only the shapes tell which is shared."""
    if len(inputs) != 2:
        return inputs if len(inputs) == 3 else [inputs[0]] * 3

    def may_fit(query: Value, key: Value, value: Value) -> bool:
        pairs = [(x.dims[-1], matrix.dims[1]) for x, matrix in zip((query, key, value), matrices)]
        pairs.append((key.dims[time_axis], value.dims[time_axis]))
        return all(b.graph.constraint_set.prove(equal(*pair)) is not False for pair in pairs)

    query, other = inputs
    readings = [(query, other, other), (query, query, other), (query, other, query)]
    fitting = [reading for reading in readings if may_fit(*reading)]
    if len(fitting) > 1:
        raise UnsupportedError(
            "two of its query, key and value are one tensor, and the file does not tell which. "
            "Pass a `clone()` for one of them, or use `torch.export`"
        )
    return (fitting or readings)[0]


@module("MultiheadAttention")
def multihead_attention(
    b: TorchBuilder,
    inputs: Sequence[Value],
    weights: dict[str, Value],
    num_heads: int,
    attn_mask: Value | None = None,
    key_padding_mask: Value | None = None,
    batch_first: bool = False,
    bias: bool | None = True,
    add_bias_kv: bool = False,
    add_zero_attn: bool = False,
) -> list[Value]:
    if not 1 <= len(inputs) <= 3 or inputs[0].rank != 3:
        raise UnsupportedError("it needs a query of rank 3, and at most a key and a value besides")
    if "in_proj_weight" in weights:
        matrices = layout.chunk(b, weights["in_proj_weight"], 3)
    else:
        matrices = [weights[f"{part}_proj_weight"] for part in "qkv"]
    sources = _query_key_value(b, inputs, matrices, time_axis=int(batch_first))
    shifts: Sequence[Value | None] = layout.chunk(b, weights["in_proj_bias"], 3) if bias else [None] * 3
    order = (0, 2, 1, 3) if batch_first else (1, 2, 0, 3)

    def heads(x: Value) -> Value:
        return b.transpose(layout.unflatten(b, x, 2, (num_heads, -1)), order)

    query, key, value = (heads(linear(b, *each)) for each in zip(sources, matrices, shifts))
    masks = []
    if attn_mask is not None:
        per_head = layout.unflatten(b, attn_mask, 0, (-1, num_heads)) if attn_mask.rank == 3 else attn_mask
        masks.append(_additive(b, per_head, query))
    if key_padding_mask is not None:
        masks.append(b.unsqueeze(_additive(b, key_padding_mask, query), [1, 2]))
    mask = functools.reduce(b.plus, masks) if masks else None
    if add_bias_kv:
        key, value = (
            b.concat([x, b.broadcast(heads(weights[name]), [b.size(x, 0), 1, 1, 1])], 2)
            for x, name in ((key, "bias_k"), (value, "bias_v"))
        )
    if add_zero_attn:
        key, value = (image.pad(b, x, (0, 0, 0, 1)) for x in (key, value))
    if mask is not None and (added := add_bias_kv + add_zero_attn):
        mask = image.pad(b, mask, (0, added))

    if b.needs_all_results:
        scores = b.add(ops.MatMul(query, b.transpose(key, (0, 1, 3, 2))))
        scores = b.times(scores, b.static(b.size(query, 3), "depth") ** -0.5)
        shares = b.add(ops.Softmax(scores if mask is None else b.plus(scores, mask)))
        attended, extras = b.add(ops.MatMul(shares, value)), [b.add(ops.ReduceMean(shares, axes=(1,)))]
    else:
        attended, extras = attention(b, query, key, value, mask), []
    joined = b.flatten(b.transpose(attended, (0, 2, 1, 3) if batch_first else (2, 0, 1, 3)), 2, 3)
    return [linear(b, joined, weights["out_proj.weight"], weights.get("out_proj.bias")), *extras]
