"""Small programs and whole networks, for tools/export_paddle.py to build in Paddle.

A function takes the `paddle` module and then its inputs, so that this file imports without Paddle.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FORMS = ("pir", "legacy")


class Input(NamedTuple):
    """The file declares the axes in `dynamic` as -1. Integers lie in [0, limit)."""

    shape: tuple
    dynamic: tuple = ()
    dtype: str = "float32"
    limit: int = 0
    values: object = None

    def sample(self, random):
        if self.values is not None:
            return np.array(self.values, self.dtype)
        data = random.integers(0, self.limit, self.shape) if self.limit else random.normal(size=self.shape)
        return data.astype(self.dtype)


class Case(NamedTuple):
    function: Callable
    inputs: tuple
    forms: tuple = FORMS
    is_layer: bool = False
    """Whether the function only takes `paddle`, and gives a Layer for `paddle.jit.save`."""


def words(text):
    return text.split()


def given(values, dtype="float32"):
    return Input(np.shape(values), (), dtype, values=values)


def ints(*shape, limit, dynamic=()):
    return Input(shape, dynamic, "int64", limit)


IMAGE = Input((2, 4, 9, 11), (0, 2, 3))
FIXED_IMAGE = Input((2, 4, 9, 11))
NHWC = Input((2, 9, 11, 4), (0, 1, 2))
VOLUME = Input((2, 3, 5, 6, 7), (0, 2))
X = Input((3, 4, 5), (0,))
ROWS = Input((6, 5), (0,))
TOKENS = Input((2, 7, 8), (0, 1))
SIGNED = given([7, -7, 8, -8, 0, 5], "int64"), given([2, 2, -3, -3, 4, 5], "int64")

OPS = {}


def case(name, function, *inputs, forms=FORMS):
    OPS[name] = Case(function, inputs or (X,), forms)


def raw(p, op_type, inputs, results=("Out",), **attributes):
    """A legacy op that today's Python interface no longer writes."""
    helper = p.base.layer_helper.LayerHelper(op_type)
    outputs = {name: helper.create_variable_for_type_inference("float32") for name in results}
    helper.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attributes)
    return outputs[results[0]]


def evaluating(layer):
    layer.eval()
    return layer


# Pooling


def pool2d(p, x, kind, size, strides=(1, 1), paddings=(0, 0), **given):
    options = {"ceil_mode": False, "exclusive": True, "data_format": "NCHW", "pooling_type": kind}
    options |= {"global_pooling": False, "adaptive": False, "padding_algorithm": "EXPLICIT"} | given
    if p.framework.in_pir_mode():
        return p._C_ops.pool2d(x, list(size), list(strides), list(paddings), *options.values())
    return raw(p, "pool2d", {"X": x}, ksize=size, strides=strides, paddings=paddings, **options)


WINDOWS = [((3, 2), (2, 1)), ((2, 3), (2, 3)), ((1, 1), (2, 3)), ((2, 1), (5, 4)), ((4, 4), (3, 2))]
PADDINGS = {
    "none": {},
    "two": {"paddings": (1, 2)},
    "four": {"paddings": (1, 2, 0, 1)},
    "more_before": {"paddings": (3, 0, 2, 1)},
    "same": {"paddings": (1, 1), "padding_algorithm": "SAME"},
    "valid": {"paddings": (1, 1), "padding_algorithm": "VALID"},
}
for (kind, exclusive), (padding, options), ceil, layout in itertools.product(
    [("max", True), ("avg", True), ("avg", False)], PADDINGS.items(), (False, True), ("NCHW", "NHWC")
):
    image = IMAGE if layout == "NCHW" else NHWC
    options = options | {"exclusive": exclusive, "ceil_mode": ceil, "data_format": layout}
    case(
        f"pool2d_{kind}{'' if exclusive else '_inclusive'}_{padding}{'_ceil' * ceil}_{layout}",
        lambda p, x, kind=kind, options=options: [
            pool2d(p, x, kind, *window, **options) for window in WINDOWS
        ],
        image._replace(dynamic=(0,)) if padding == "same" and ceil else image,
    )
for layout, image in (("NCHW", IMAGE), ("NHWC", NHWC)):
    case(
        f"pool2d_global_{layout}",
        lambda p, x, f=layout: [
            pool2d(p, x, kind, (2, 2), (2, 2), (1, 1), global_pooling=True, exclusive=False, data_format=f)
            for kind in ("max", "avg")
        ],
        image,
    )
    case(
        f"pool2d_adaptive_{layout}",
        lambda p, x, f=layout: [
            pool2d(p, x, "avg", size, adaptive=True, data_format=f) for size in ((1, 1), (4, 3), (12, 1))
        ],
        image,
    )
case(
    "pool2d_global_adaptive",
    lambda p, x: pool2d(p, x, "avg", (1, 1), adaptive=True, global_pooling=True),
    FIXED_IMAGE,
)
case(
    "pool2d_short_input",
    lambda p, x: [pool2d(p, x, kind, (10, 2), (2, 2), exclusive=False) for kind in ("max", "avg")],
    IMAGE,
)
case("pool1d", lambda p, x: [p.nn.AvgPool1D(3, 2, 1)(x), p.nn.MaxPool1D(2)(x), p.nn.AdaptiveAvgPool1D(3)(x)])
case(
    "pool3d",
    lambda p, x: [
        p.nn.AvgPool3D(3, 2, 1)(x),
        p.nn.MaxPool3D(2, ceil_mode=True)(x),
        p.nn.AdaptiveAvgPool3D(2)(x),
    ],
    VOLUME,
)
case("max_pool_indices", lambda p, x: p.nn.MaxPool2D(3, 2, 1, return_mask=True)(x), IMAGE)
case("max_pool_indices_ceil", lambda p, x: p.nn.MaxPool2D(2, 2, return_mask=True, ceil_mode=True)(x), IMAGE)
case(
    "adaptive_max_pool",
    lambda p, x: [*p.nn.AdaptiveMaxPool2D((4, 3), return_mask=True)(x), p.nn.AdaptiveMaxPool2D(1)(x)],
    IMAGE,
)

# Convolution and resampling

case("conv2d", lambda p, x: p.nn.Conv2D(4, 6, (3, 2), (2, 1), [1, 2, 0, 1], (1, 2), groups=2)(x), IMAGE)
case("conv2d_same", lambda p, x: p.nn.Conv2D(4, 6, 4, 2, "SAME", dilation=2)(x), IMAGE)
case("conv2d_nhwc", lambda p, x: p.nn.Conv2D(4, 6, 3, padding="VALID", data_format="NHWC")(x), NHWC)
case("depthwise", lambda p, x: p.nn.Conv2D(4, 8, 3, padding=1, groups=4, padding_mode="reflect")(x), IMAGE)
case("conv1d", lambda p, x: p.nn.Conv1D(4, 3, 2, padding=1)(x))
case("conv3d", lambda p, x: p.nn.Conv3D(3, 2, 2, padding=[1, 0, 2])(x), VOLUME)
case("deconv", lambda p, x: p.nn.Conv2DTranspose(4, 6, 3, 2, [1, 0, 2, 1], 1, dilation=2, groups=2)(x), IMAGE)
case("deconv_depthwise", lambda p, x: p.nn.Conv2DTranspose(4, 4, 2, 2, groups=4, data_format="NHWC")(x), NHWC)
case("deconv_same", lambda p, x: p.nn.Conv2DTranspose(4, 2, 4, (2, 3), "SAME")(x), FIXED_IMAGE)
case("deconv_size", lambda p, x: p.nn.Conv2DTranspose(4, 2, 3, 2)(x, output_size=[20, 23]), FIXED_IMAGE)
case(
    "deconv_symbolic_size",
    lambda p, x: [p.nn.Conv2DTranspose(4, 2, 3, 2, 1)(x, size) for size in ([18, 21], p.shape(x)[2:] * 2)],
    IMAGE,
)
case("deconv3d", lambda p, x: p.nn.Conv3DTranspose(3, 2, 2, 2)(x), VOLUME)
case("unfold", lambda p, x: p.nn.functional.unfold(x, [3, 2], [2, 1], [1, 2, 0, 1], [1, 2]), IMAGE)

TARGETS = [{"scale_factor": scale} for scale in (2, 3, [1.5, 0.6], [0.7, 2.3], 1.05, 1.2)]
TARGETS += [{"size": [14, 5]}, {"size": [1, 22]}, {"size": [6, 1]}, {"scale_factor": [0.15, 1.05]}]
for mode, corners, align_mode in [
    ("nearest", False, 0),
    ("bilinear", False, 0),
    ("bilinear", False, 1),
    ("bilinear", True, 0),
    ("bicubic", False, 0),
    ("bicubic", True, 0),
]:
    options = {"mode": mode, "align_corners": corners, "align_mode": align_mode}
    targets = TARGETS[: -3 if mode == "bicubic" and not corners else None]
    case(
        f"resize_{mode}{'_corners' * corners}_{align_mode}",
        lambda p, x, options=options, targets=targets: [
            p.nn.functional.interpolate(x, **each, **options) for each in targets
        ],
        IMAGE,
    )
case(
    "resize_nearest_every_size",
    lambda p, x: [p.nn.functional.interpolate(x, [size, size]) for size in range(1, 100)],
    Input((1, 1, 14, 26)),
)
case(
    "resize_nhwc",
    lambda p, x: p.nn.functional.interpolate(x, [5, 20], mode="bilinear", data_format="NHWC"),
    NHWC,
)
case(
    "resize_to_shape",
    lambda p, x, y: [
        p.nn.functional.interpolate(y, size, mode="bilinear") for size in (p.shape(x)[2:], [p.shape(x)[2], 7])
    ],
    IMAGE,
    Input((2, 1, 4, 5), (0, 2, 3)),
)
case("resize_linear", lambda p, x: p.nn.functional.interpolate(x, [8], mode="linear", data_format="NCW"))
case(
    "resize_trilinear",
    lambda p, x: p.nn.functional.interpolate(x, [7, 3, 9], mode="trilinear", data_format="NCDHW"),
    VOLUME,
)
case(
    "grid_sample",
    lambda p, x, grid: [
        p.nn.functional.grid_sample(x, grid, *options)
        for options in itertools.product(
            ("bilinear", "nearest"), ("zeros", "border", "reflection"), (True, False)
        )
    ],
    IMAGE,
    Input((2, 3, 5, 2)),
)
case(
    "affine_grid",
    lambda p, theta: [p.nn.functional.affine_grid(theta, [2, 1, 4, 5], corners) for corners in (True, False)],
    Input((2, 2, 3)),
)
case(
    "roi_align",
    lambda p, *inputs: [
        p.vision.ops.roi_align(*inputs, (2, 3), 0.5, *rest) for rest in ((-1, True), (2, False))
    ],
    IMAGE,
    given([[1, 2, 15, 12], [0, 0, 21, 17], [4.5, 3, 9, 16]]),
    given([2, 1], "int32"),
)

# Normalisation, products and recurrent layers

case("batch_norm", lambda p, x: evaluating(p.nn.BatchNorm2D(4, epsilon=1e-3))(x), IMAGE)
case("batch_norm_nhwc", lambda p, x: evaluating(p.nn.BatchNorm2D(4, data_format="NHWC"))(x), NHWC)
case("batch_norm_1d", lambda p, x: evaluating(p.nn.BatchNorm1D(5))(x), ROWS)
case(
    "layer_norm",
    lambda p, x: [p.nn.LayerNorm([4, 5])(x), p.nn.LayerNorm(5, 1e-3, weight_attr=False, bias_attr=False)(x)],
)
case("group_norm", lambda p, x: [p.nn.GroupNorm(2, 4)(x), p.nn.InstanceNorm2D(4)(x)], IMAGE)
case("group_norm_nhwc", lambda p, x: p.nn.GroupNorm(2, 4, data_format="NHWC")(x), NHWC)
case("local_response_norm", lambda p, x: p.nn.LocalResponseNorm(3, 0.1)(x), FIXED_IMAGE)
case("normalize", lambda p, x: p.nn.functional.normalize(x))
case("linear", lambda p, x: p.nn.Linear(5, 3)(x))
case(
    "matmul",
    lambda p, x, y: [p.matmul(x, y, False, True), p.matmul(x, y, True), p.bmm(x, y.transpose([0, 2, 1]))],
    X,
    X,
)
case("addmm", lambda p, x, y: [p.addmm(x, x, y, 0.5, 2.0), p.dot(x, x)], Input((6, 5)), Input((5, 5)))
case("square_matrix", lambda p, x: [p.mv(x, x[0]), p.linalg.det(x), p.mean(x)], Input((4, 4)))
case("einsum", lambda p, x, y: p.einsum("bij,bkj->bik", x, y), X, X)
case(
    "embedding", lambda p, ids: p.nn.Embedding(4, 3, padding_idx=1)(ids), ints(2, 9, limit=4, dynamic=(0, 1))
)
case(
    "dropout",
    lambda p, x: [
        p.nn.functional.dropout(x, 0.3, training=False, mode=mode) + 1
        for mode in ("upscale_in_train", "downscale_in_infer")
    ],
)
for cell, direction in itertools.product(("LSTM", "GRU", "SimpleRNN"), ("forward", "bidirect")):
    case(
        f"{cell}_{direction}",
        lambda p, x, cell=cell, direction=direction: evaluating(getattr(p.nn, cell)(8, 3, 2, direction))(x),
        TOKENS,
    )
case("rnn_relu", lambda p, x: evaluating(p.nn.SimpleRNN(8, 3, activation="relu", time_major=True))(x), TOKENS)
case(
    "lstm_lengths",
    lambda p, x, lengths: evaluating(p.nn.LSTM(8, 3, direction="bidirect"))(x, sequence_length=lengths),
    TOKENS,
    given([4, 7], "int32")._replace(dynamic=(0,)),
)

# Elementwise

for name in words(
    "relu relu6 leaky_relu elu selu celu gelu hardsigmoid hardswish hardtanh swish silu mish softplus "
    "softsign sigmoid log_sigmoid tanhshrink thresholded_relu hardshrink softshrink softmax log_softmax"
):
    case(name, lambda p, x, name=name: getattr(p.nn.functional, name)(x * 4))
for name in words(
    "abs sign exp expm1 erf tanh stanh floor ceil square reciprocal sin cos tan atan sinh cosh asinh "
    "sqrt rsqrt log log2 log10 log1p asin acos acosh atanh lgamma"
):
    case(name, lambda p, x, name=name: getattr(p, name)(x))
for name in words(
    "add subtract multiply divide maximum minimum remainder equal not_equal less_than less_equal "
    "greater_than greater_equal"
):
    case(name, lambda p, x, y, name=name: getattr(p, name)(x, y), X, Input((4, 1)))
for name in words(
    "floor_divide remainder divide bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor"
):
    case(f"integer_{name}", lambda p, x, y, name=name: getattr(p, name)(x, y), *SIGNED)
case("fmax", lambda p, x, y: [p.fmax(x.log(), y.log()), p.fmin(x.log(), y)], X, X)
case("rrelu", lambda p, x: p.nn.functional.rrelu(x, training=False))
case(
    "new_in_paddle_3",
    lambda p, x, i: [
        p.nn.functional.swiglu(x),
        p.nn.functional.swiglu(x, x.sin()),
        p.round(x * 50, 1),
        p.round(x * 50, -1),
        p.baddbmm(x, x, x, 2.0, 3.0),
        p.bitwise_left_shift(i, i),
        p.bitwise_right_shift(i - 5, i),
    ],
    Input((3, 4, 4), (0,)),
    ints(6, limit=5),
    forms=("pir",),
)
case("atan2", lambda p, x, y: p.atan2(x, y), X, X)
case("not", lambda p, x, y: [p.bitwise_not(x), p.logical_not(x > y)], *SIGNED)
case("round", lambda p, x: p.round(x), given([0.5, 1.5, 2.5, -0.5, -2.5, 0.4, -1.7]))
case("special_values", lambda p, x: [p.isnan(x), p.isinf(x), p.isfinite(x)], given([1, np.nan, -np.inf]))
case(
    "dropped_nan",
    lambda p, x, y: [
        p.nn.functional.relu(p.log(x)),
        *(
            f(*pair)
            for f in (p.maximum, p.minimum)
            for other in (x, y)
            for pair in itertools.permutations([p.sqrt(x), other])
        ),
    ],
    given([-1, 0.25, 4]),
    given([[1, 1, 1], [0, 3, 0]]),
)
case("activation_options", lambda p, x: [p.nn.GELU(True)(x), p.nn.Softplus(2, 1)(x), p.nn.Softmax(1)(x)])
case("prelu", lambda p, x: [p.nn.PReLU(4)(x), p.nn.PReLU()(x), p.nn.Maxout(2)(x)], IMAGE)
case("prelu_nhwc", lambda p, x: p.nn.PReLU(4, data_format="NHWC")(x), NHWC)
case("scale", lambda p, x: [p.scale(x, 2, 3), p.scale(x, 2, 3, False), 1 - x, x**2, p.pow(x.abs(), x)])
case("integer_scale", lambda p, x, y: [x * 3 + 1, p.scale(x, 2.5, 0.5), p.clip(x, -3), x**2, -y], *SIGNED)
case("clip", lambda p, x: [p.clip(x, -0.5, 0.2), p.clip(x, max=0.1), p.clip(x, x.mean())])
case("cast", lambda p, x: [(x * 3).astype(dtype) for dtype in ("int32", "int64", "bool", "float64")])
case("where", lambda p, x, y: [p.where(x > 0, x, y), p.add_n([x, y, x]), p.masked_fill(x, y > 0, 2.0)], X, X)

# Reductions

for name in ["sum", "mean", "prod", "max", "min", "amax", "amin", "logsumexp"]:
    case(
        f"reduce_{name}",
        lambda p, x, name=name: [
            getattr(p, name)(x, axis, keepdim=keep) for axis in (None, 1, [0, -1]) for keep in (False, True)
        ],
    )


def frobenius_norm(p, x, axes, keep, whole):
    if p.framework.in_pir_mode():
        return p._C_ops.frobenius_norm(x, axes, keep, whole)
    return raw(p, "frobenius_norm", {"X": x}, dim=axes, keep_dim=keep, reduce_all=whole)


def prod(p, x, axes, keep, whole):
    if p.framework.in_pir_mode():
        return p._C_ops.prod(x, axes, keep, whole)
    return raw(p, "reduce_prod", {"X": x}, dim=axes, keep_dim=keep, reduce_all=whole)


EXTENTS = list(itertools.product(([1, 2], [-1], [0, 2]), (False, True), (False, True)))
case(
    "frobenius_norm",
    lambda p, x: [frobenius_norm(p, x, *each) for each in EXTENTS],
    Input((3, 4, 2), (0, 1, 2)),
)
case("prod", lambda p, x: [prod(p, x, *each) for each in EXTENTS], Input((3, 4, 2), (0, 1, 2)))
case("booleans", lambda p, x: [p.all(x > -1, 1), p.any(x > 1, -1), p.sum(x > 0), p.sum(x.astype("int32"), 0)])
case("p_norm", lambda p, x: [p.norm(x, order, 1) for order in (0, 1, 2, 3, np.inf)] + [p.norm(x, 3)])
case("variance", lambda p, x: [p.var(x, 1), p.std(x, [1, 2], unbiased=False, keepdim=True)], Input((3, 4, 5)))
case(
    "argmax",
    lambda p, x: [p.argmax(x, 1), p.argmin(x, -1, True, "int32"), p.argmax(x), p.argmax(x, keepdim=True)],
)
case(
    "cumulative", lambda p, x: [p.cumsum(x, 1), p.cumsum(x), p.cumprod(x, 2), p.cumsum(x.astype("int32"), 1)]
)
case("unique", lambda p, i: [*p.unique(i, True, True, True), p.unique(i, axis=0)], ints(7, 2, limit=3))
case("sort", lambda p, x: [*p.topk(x, 2), *p.topk(x, 3, 1, False), p.argsort(x, 0, True), p.sort(x)])

# Layout and indexing

for layout, shape in (("NCHW", (2, 12, 4, 6)), ("NHWC", (2, 4, 6, 12))):
    for name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle"):
        case(
            f"{name}_{layout}",
            lambda p, x, name=name, f=layout: getattr(p.nn.functional, name)(x, 2, f),
            Input(shape, (0,)),  # Paddle cannot unshuffle a dynamic size
        )
case(
    "reshape", lambda p, x: [x.reshape([0, -1]), x.reshape([p.shape(x)[0], 2, -1]), x.flatten(1), x.flatten()]
)
case(
    "squeeze",
    lambda p, x: [x.unsqueeze([0, 0, -1]).squeeze([1, 3]), x.unsqueeze([2, 1]), x.unsqueeze(1).squeeze()],
)
case("squeeze_dynamic", lambda p, x: x.squeeze(2).transpose([0, 2, 1]), Input((2, 3, 1, 5), (0, 3)))
case("join", lambda p, x, y: [p.concat([x, y], -1), p.stack([x, y], -1), p.stack([x, y])], X, X)
case(
    "split",
    lambda p, x: [*p.split(x, 2, 1), *p.split(x, [1, -1, 2], -1), *p.split(x, [1, -1]), *p.split(x, 3)],
)
case("unbind", lambda p, x: [*p.unbind(x, 1), *p.unstack(x, -1)])
case(
    "expand",
    lambda p, x, y: [
        y.expand([2, -1, 3]),
        y.expand([p.shape(x)[0], -1, 5]),
        y.expand_as(x),
        y.tile([2, 1, 3]),
        x.tile([2]),
    ],
    X,
    Input((4, 1)),
)
case("meshgrid", lambda p, x, y: p.meshgrid(x, y), Input((3,), (0,)), Input((4,)))
case(
    "reorder",
    lambda p, x: [x.flip([0, 2]), p.roll(x, [1, -7], [0, 2]), p.roll(x, 3), p.repeat_interleave(x, 2, 1)],
)
case("crop", lambda p, x: p.crop(x, [2, 2, -1], [1, 1, 2]), Input((3, 4, 5)))
case(
    "temporal_shift",
    lambda p, x: [p.nn.functional.temporal_shift(x, 3, 0.3, data_format=f) for f in ("NCHW", "NHWC")],
    Input((6, 10, 2, 7), (0,)),
)
case("triangle", lambda p, x: [p.tril(x), p.triu(x, 1), p.tril(x, -1)])
for mode in ("constant", "reflect", "replicate", "circular"):
    case(
        f"pad_{mode}",
        lambda p, x, mode=mode: [
            p.nn.functional.pad(x, [1, 2, 3, 0], mode, 1.5, f) for f in ("NCHW", "NHWC")
        ],
        IMAGE,
    )
case("pad_every_axis", lambda p, x: p.nn.functional.pad(x, [0, 1, 2, 0, 1, 3], value=2.0))
case(
    "slice",
    lambda p, x: [
        x[1:],
        x[:, -1],
        x[0, 1:3, -2],
        x[-1, -1],
        x[..., :-1],
        x[:, None, 2:99],
        x[: p.shape(x)[0] - 1],
    ],
)
case(
    "strided_slice",
    lambda p, x: [x[::2], x[:, ::-1], x[:, 3:0:-2, 1::3], x[:, 1, ::-2], x[:, -1:-4:-1], x[::-1], x[-1, ::2]],
)


def assigned(p, x, y):
    x = p.static.setitem(x + 1, (slice(None), slice(1, 3)), 2.0)
    x = p.static.setitem(x, (slice(None), 0, slice(None, None, 2)), y)
    x = p.static.setitem(x, (slice(None), slice(None, None, -1)), x * 2)
    return p.static.setitem(x, (0, -1), 5.0)


case("set_value", assigned, X, Input((3,)))
case(
    "gather",
    lambda p, x, i: [p.gather(x, i), p.gather(x, i, 2), p.index_select(x, i, 1)],
    X,
    ints(5, limit=3),
)
case("gather_nd", lambda p, x, i: [p.gather_nd(x, i), p.index_sample(x, i)], ROWS, ints(6, 2, limit=5))
case(
    "along_axis",
    lambda p, x, i: [p.take_along_axis(x, i, 1), p.put_along_axis(x, i, x[:, :2], 1, "add")],
    Input((6, 5)),
    ints(6, 2, limit=5),
)
case(
    "scatter",
    lambda p, x, i, new: [
        p.scatter(x, i, new),
        p.scatter(x, i, new, False),
        p.scatter_nd_add(x, i.unsqueeze(1), new),
    ],
    ROWS,
    given([4, 1, 4], "int64"),
    Input((3, 5)),
)
case("index_add", lambda p, x, i: p.index_add(x, i, 1, x * 2), X, ints(4, limit=3))
case("masks", lambda p, x: [p.nonzero(x > 0), p.masked_select(x, x > 0)])

# Sources and control flow

case(
    "full",
    lambda p, x: [p.full_like(x, 2.5), p.zeros(p.shape(x)), p.ones([p.shape(x)[0], 2], "int64"), p.numel(x)],
)
case(
    "constants",
    lambda p, x: [
        x + p.assign(np.arange(5, dtype="float32")),
        p.full([2], 2**40 + 1, "int64"),
        p.full([9, 9], -np.inf),
    ],
)
case(
    "ranges",
    lambda p, x: [p.arange(p.shape(x)[0]), p.arange(1, 4, 0.7, "float32"), p.linspace(-1, 2, 5), p.eye(3, 4)],
)
case(
    "sequence_mask",
    lambda p, i: [p.nn.functional.sequence_mask(i), p.nn.functional.sequence_mask(i, 6, "float32")],
    ints(4, limit=5, dynamic=(0,)),
)
case("one_hot", lambda p, i: p.nn.functional.one_hot(i, 5), ints(2, 3, limit=5, dynamic=(0,)))


def branches(p, x):
    def choice(condition):
        return p.static.nn.cond(condition, lambda: (x + 1, x.mean(1)), lambda: (x * 2, x.max(1)))

    return [*choice(x.max() > 0), *choice(x.max() < 0)]


def loop(p, x):
    start = [p.zeros([], "int64"), x + 0.5]
    return p.static.nn.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 0.5 + x), start)


case("if", branches)
case("while", loop)

case("batch_statistics", lambda p, x: evaluating(p.nn.BatchNorm2D(4, use_global_stats=False))(x), IMAGE)
case("tensor_index", lambda p, x, i: [x[i], x[:, i], x[i, i], x[x[:, 0, 0] > 0]], X, ints(4, limit=3))
case(
    "tensor_assign",
    lambda p, x, i: [
        p.static.setitem(x + 1, i, 2.0),
        p.static.setitem(x + 1, x > 0, 3.0),
        p.index_put(x, [i, i], x[0, 0]),
    ],
    X,
    given([2, 0], "int64"),
)
case(
    "lerp",
    lambda p, x, y: [p.lerp(x, y, 0.3), p.trunc(x * 3), p.logit(p.nn.functional.sigmoid(x), 0.3)],
    X,
    X,
)
case(
    "attention",
    lambda p, x: p.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True, training=False),
    Input((2, 5, 2, 8), (0,)),
    forms=("pir",),
)
case("decoder", lambda p, x: evaluating(p.nn.TransformerDecoderLayer(8, 2, 4))(x, x), TOKENS)
case(
    "deformable_conv",
    lambda p, x, offsets, mask: [
        p.vision.ops.DeformConv2D(4, 6, (3, 2), 2, 1, 1, 2, 2)(x, offsets, each) for each in (mask, None)
    ],
    FIXED_IMAGE,
    Input((2, 24, 5, 6)),
    Input((2, 12, 5, 6)),
)

# Lengths that hang on rounding or on Paddle's version, and edges of the dtypes and ranks

WIDE = Input((1, 2, 10, 90), (0, 2, 3))
for name, image in (("free", WIDE), ("fixed", WIDE._replace(dynamic=()))):
    case(
        f"resize_by_inexact_scales_{name}",
        lambda p, x: [
            p.nn.functional.interpolate(x, scale_factor=scale, mode=mode)
            for mode in ("nearest", "bilinear")
            for scale in (1.3, 0.7, 1 / 3, p.full([1], 0.7))
        ],
        image,
    )
case(
    "resize_to_one_pixel",
    lambda p, x: [
        p.nn.functional.interpolate(x[0], [1], mode="linear", data_format="NCW"),
        p.nn.functional.interpolate(x[None], [1, 1, 7], mode="trilinear", data_format="NCDHW"),
    ],
    WIDE,
)
case(
    "fractional_ranges",
    lambda p, x: [
        *(
            p.arange(a / 10, a / 10 + n * c / 100, c / 100)
            for a in (0, 1, 7)
            for n in (7, 50)
            for c in (2, 30)
        ),
        p.arange(0, 10000, 0.1),
        p.arange(5, 1, -0.3),
        p.arange(0.5, 4.2, 1.5, "int64"),
        p.arange(0, x, 0.02, "float32"),
        *(p.linspace(a, b, n, "int32") for a in (0, -7) for b in (10, 33) for n in (1, 4, 7, 34)),
    ],
    given([1]),
)
case(
    "backward_slices",
    lambda p, x: [
        x[3:-1:-1],
        x[-9::-1],
        x[3:-9:-1],
        p.strided_slice(x, [0], [4], [p.shape(x)[0] - 7], [-1]),
        p.static.setitem(x + 0, slice(3, -1, -1), 2.0),
    ],
    ROWS,
)
case(
    "exact_logarithms",
    lambda p, x: [p.log2(x).floor(), p.log2(x).ceil(), p.log10(x).floor(), p.log10(x).ceil()],
    given([*2.0 ** np.arange(-30, 40), *10.0 ** np.arange(11)]),
)
case("integer_atan2", lambda p, x, y: p.atan2(x, y), *SIGNED)
case("log_softmax_floor", lambda p, x: p.nn.functional.log_softmax(x), given([[0, -100, -np.inf]]))
case(
    "scalar_operands",
    lambda p, x: [p.cumsum(x, 0), p.argmax(x, 0), *p.topk(x, 1), p.sort(x), p.nn.functional.prelu(x, x)],
    Input(()),
)
case("unique_last_axis", lambda p, i: p.unique(i, True, True, True, -1), ints(2, 2, 9, limit=2))
case("assign_through_none", lambda p, x: p.static.setitem(x + 0, (slice(None), None, 1), 2.0))

# Detection


def multiclass_nms(p, corners, sizes, scores, **given):
    return suppressed(p, p.concat([corners * 3, corners * 3 + sizes.abs() * 4 + 3], -1), scores, **given)


def suppressed(p, boxes, scores, **given):
    options = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.2}
    options |= {"normalized": True, "nms_eta": 1.0, "background_label": -1} | given
    if p.framework.in_pir_mode():
        return p._C_ops.multiclass_nms3(boxes, scores, None, *options.values())
    helper = p.base.layer_helper.LayerHelper("multiclass_nms3")
    dtypes = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {name: helper.create_variable_for_type_inference(dtype) for name, dtype in dtypes.items()}
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=options)
    return list(outputs.values())


NMS_OPTIONS = [
    {},
    {"nms_top_k": 6, "keep_top_k": 7, "background_label": 1},
    {"nms_top_k": 99, "keep_top_k": 2, "normalized": False},
    {"score_threshold": 9.0, "keep_top_k": 5},
]
case(
    "multiclass_nms",
    lambda p, *inputs: [multiclass_nms(p, *inputs, **options) for options in NMS_OPTIONS],
    Input((3, 30, 2), (0, 1)),
    Input((3, 30, 2), (0, 1)),
    Input((3, 4, 30), (0, 2)),
)
case(
    "multiclass_nms_swapped_corners",
    suppressed,
    given([[[0, 0, 3, 3], [3, 0, 0, 3]]]),
    given([[[0.9, 0.8]]]),
)
THIN_BOXES = given(
    np.random.default_rng(0).integers(0, 7, (2, 60, 4)) / 2
)  # flat, reversed, half a pixel apart
case(
    "multiclass_nms_thin_boxes",
    lambda p, *inputs: [suppressed(p, *inputs, **options) for options in NMS_OPTIONS],
    THIN_BOXES,
    Input((2, 3, 60)),
)
case("nms_thin_boxes", lambda p, boxes: p.vision.ops.nms(boxes[0], 0.2), THIN_BOXES)
case(
    "nms",
    lambda p, x: p.vision.ops.nms(p.concat([x[:, :2], x[:, :2] + 2], 1), 0.3, x[:, 2]),
    Input((20, 3), (0,)),
)
case(
    "yolo_box",
    lambda p, x, sizes: [
        p.vision.ops.yolo_box(x[:, 2:], sizes, [9, 4, 5, 26], 3, 0.4, 8),
        p.vision.ops.yolo_box(x, sizes, [9, 4, 5, 26], 3, 0.3, 16, False, None, 1.2, True, 0.3),
    ],
    Input((2, 18, 3, 4), (0, 2, 3)),
    given([[48, 70], [90, 64]], "int32")._replace(dynamic=(0,)),
)
case(
    "prior_box",
    lambda p, x, image: [
        p.vision.ops.prior_box(x, image, [2.0, 3.0], [4.0, 7.0], [2.0, 1.0, 0.5, 3.0], flip=True, clip=True),
        p.vision.ops.prior_box(x, image, [2.0], [5.0], [2.0], min_max_aspect_ratios_order=True),
        p.vision.ops.prior_box(x, image, [3.0], steps=[2.0, 4.0], offset=0.2),
    ],
    Input((2, 1, 3, 4), (0,)),
    IMAGE,
)
case(
    "box_coder",
    lambda p, priors, codes: [
        p.vision.ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], codes, "decode_center_size", False),
        p.vision.ops.box_coder(priors, priors.abs(), codes, "decode_center_size", axis=1),
    ],
    Input((5, 4)),
    Input((5, 5, 4)),
)

case(
    "roi_pool",
    lambda p, *inputs: [p.vision.ops.roi_pool(*inputs, *rest) for rest in (((2, 3), 0.5), (4, 1.0))],
    IMAGE,
    given([[1, 2, 15, 12], [-3, 0, 29, 17], [4.5, 3, 2, 16]]),
    given([1, 2], "int32"),
)


def matrix_nms(p, boxes, scores):
    options = [
        (0.1, 0.05, -1, -1),
        (0.0, 0.2, 6, 7, True, 1.5, 1, False),
        (0.5, 0.0, 99, 3, False, 2.0, -1, False),
        (9.0, 0.0, 5, 5),
    ]
    return [
        p.vision.ops.matrix_nms(boxes, scores, *each, return_index=True, return_rois_num=True)
        for each in options
    ]


case(
    "matrix_nms",
    lambda p, corners, sizes, scores: matrix_nms(
        p, p.concat([corners * 2, corners * 2 + sizes * 2 + 4], -1), scores
    ),
    Input((3, 30, 2), (0, 1)),
    Input((3, 30, 2), (0, 1)),
    Input((3, 4, 30), (0, 2)),
)
case(
    "matrix_nms_equal_and_flat_boxes",
    matrix_nms,
    given([[[0, 0, 4, 4]] * 3 + [[2, 1, 2, 3]] * 2 + [[4.5, 0, 5, 4]]]),
    given([[[0.9, 0.8, 0.7, 0.65, 0.6, 0.55], [0.51, 0.61, 0.71, 0.81, 0.91, 0.3]]]),
)

# Matrices, patches and spectra

case(
    "diagonals",
    lambda p, x: [
        *(p.diag(x[0], offset) for offset in (0, 2, -1)),
        *(p.diag(x[:, 0, 0], offset, 2.5) for offset in (0, 2, -1)),
        *(p.diagonal(x, *options) for options in ((), (1, 2, 0), (-2, -1, 1))),
        p.diag_embed(x, -1, 2, 0),
        p.trace(x, 1, 1, 2),
    ],
)
case("inverse", lambda p, x: [p.inverse(x), p.inverse(x[0].astype("float64"))], Input((3, 4, 4), (0,)))
case("cross", lambda p, x, y: [p.cross(x, y), p.cross(x, y, -1)], *[Input((2, 3, 4, 3), (0,))] * 2)
case(
    "searchsorted",
    lambda p, bounds, x: [
        p.searchsorted(bounds, x),
        p.searchsorted(bounds[0], x, True, True),
        p.searchsorted(bounds[0].astype("int32"), x),
    ],
    given([[1, 3, 3, 7], [-2, 0, 4, 9]]),
    given([[3, 0, 8, 3.5, np.nan], [4, -5, -np.inf, np.inf, 0.5]]),
)
case(
    "fold",
    lambda p, x, y: [
        p.nn.functional.fold(x, [4, 5], 2),
        p.nn.functional.fold(y, [6, 5], [3, 2], [2, 1], [1, 2], [1, 2]),
    ],
    Input((2, 12, 12)),
    Input((2, 12, 21)),
)


def unpooled(p, x, rank, *window, **size):
    functions = p.nn.functional
    pooled = getattr(functions, f"max_pool{rank}d")(x, *window, return_mask=True)
    return getattr(functions, f"max_unpool{rank}d")(*pooled, *window, **size)


case(
    "unpool",
    lambda p, x: [
        unpooled(p, x, 2, 2),
        unpooled(p, x, 2, 3, 2, 1, output_size=[6, 8]),
        unpooled(p, x[:, 0], 1, 2),
        unpooled(p, x.unsqueeze(1), 3, 2),
    ],
    Input((2, 4, 6, 8), (0,)),
)
for name, targets in (
    ("resize_antialiased", [{"size": [4, 3]}, {"size": [1, 22]}, {"scale_factor": [0.7, 2.3]}]),
    ("resize_antialiased_to_equal_sizes", [{"scale_factor": scale} for scale in (1.05, [1.05, 0.5])]),
):
    case(
        name,
        lambda p, x, targets=targets: [
            p.nn.functional.interpolate(x, mode=mode, align_mode=align_mode, antialias=True, **target)
            for mode, align_mode in (("bilinear", 0), ("bilinear", 1), ("bicubic", 0))
            for target in targets
        ],
        IMAGE,
        forms=("pir",),
    )
for norm in ("backward", "ortho", "forward"):
    case(
        f"fft_{norm}",
        lambda p, x, norm=norm: [
            *(
                p.as_real(getattr(p.fft, name)(x, norm=norm))
                for name in words("rfft fft ifft ihfft rfft2 fftn")
            ),
            p.as_real(p.fft.rfft(x, 7, 1, norm)),
            *(p.as_real(getattr(p.fft, name)(p.complex(x, x * x), norm=norm)) for name in ("fft2", "ifft")),
            *(
                getattr(p.fft, name)(p.complex(x, x * x), norm=norm)
                for name in words("irfft hfft irfft2 hfft2")
            ),
            p.fft.irfft(p.fft.rfft(x), 5, norm=norm),
        ],
    )


def complex_arithmetic(p, x):
    z = p.fft.rfft(x)
    mixed = [
        z * z.conj()[:, :1],
        z * 2 - z[0],
        p.exp(z * 0.1),
        z.transpose([1, 0, 2])[1:],
        p.matmul(z, z, True),
    ]
    return [z.abs(), z[..., 1:].angle(), z.real(), z.imag(), *map(p.as_real, mixed)]


case("complex_arithmetic", complex_arithmetic)
case("complex_input_and_output", lambda p, z: [p.fft.fft(z), z.abs()], given([1 + 2j, -3j, 4], "complex64"))
case("spectrogram", lambda p, x: p.signal.stft(x, 16, 4, normalized=True).abs(), Input((2, 70), (0,)))
case("frame", lambda p, x: [p.signal.frame(x, 3, 2), p.signal.frame(x, 2, 1, 0)])

# What only Paddle 1 wrote

OLD = {"forms": ("legacy",)}
case("old_axis", lambda p, x, y: raw(p, "elementwise_sub", {"X": x, "Y": y}, axis=1), X, Input((4,)), **OLD)
case("old_mul", lambda p, x, y: raw(p, "mul", {"X": x, "Y": y}), X, Input((20, 3)), **OLD)
case("old_matmul", lambda p, x: raw(p, "matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5), **OLD)
case("old_flatten", lambda p, x: raw(p, "flatten2", {"X": x}, ("Out", "XShape"), axis=2), **OLD)
case(
    "old_lrn",
    lambda p, x: raw(p, "lrn", {"X": x}, ("Out", "MidOut"), n=3, k=2.0, alpha=0.1, beta=0.75),
    IMAGE,
    **OLD,
)
case(
    "old_embedding",
    lambda p, x, i: raw(p, "lookup_table", {"W": x, "Ids": i}),
    Input((6, 5)),
    ints(2, 3, 1, limit=6),
    **OLD,
)
case("old_shuffle", lambda p, x: raw(p, "shuffle_channel", {"X": x}, group=2), IMAGE, **OLD)
case(
    "old_affine",
    lambda p, x, y: raw(p, "affine_channel", {"X": x, "Scale": y, "Bias": y + 1}, data_layout="NCHW"),
    IMAGE,
    Input((4,)),
    **OLD,
)
for method, corners in itertools.product(("nearest", "bilinear"), (False, True)):
    case(
        f"old_{method}{'_corners' * corners}",
        lambda p, x, method=method, corners=corners: raw(
            p,
            f"{method}_interp",
            {"X": x},
            scale=1.5,
            interp_method=method,
            align_corners=corners,
            align_mode=0,
        ),
        IMAGE,
        **OLD,
    )


# Whole networks


def network(p, forward, **parts):
    """Paddle 2 cannot convert a closure, so `forward` finds the module on its class."""
    result = type("Network", (p.nn.Layer,), {"forward": forward, "paddle": p})()
    for name, part in parts.items():
        result.add_sublayer(name, part)
    return result


def encoder(p):
    layer = p.nn.TransformerEncoderLayer(8, 2, 12, activation="gelu")
    return p.nn.TransformerEncoder(layer, 2)


def text_model(p):
    """Built as ERNIE is: positions and the padding mask come from the ids."""

    def forward(self, ids):
        p = self.paddle
        ones = p.ones_like(ids)
        embedded = self.words(ids) + self.positions(p.cumsum(ones, axis=1) - ones)
        mask = p.unsqueeze((ids == 0).astype("float32") * -1e4, axis=[1, 2])
        states = self.encoder(self.norm(embedded), mask)
        return states, p.tanh(self.pooler(states[:, 0]))

    parts = {"words": p.nn.Embedding(9, 8, padding_idx=0), "positions": p.nn.Embedding(16, 8)}
    return network(p, forward, **parts, norm=p.nn.LayerNorm(8), encoder=encoder(p), pooler=p.nn.Linear(8, 8))


def recognizer(p):
    """Built as PaddleOCR's are: convolutions, an SVTR attention block, and an LSTM along the width."""

    def forward(self, x):
        p = self.paddle
        features = p.nn.functional.adaptive_avg_pool2d(self.stem(x), [1, 6])
        tokens = features.flatten(2).transpose([0, 2, 1])
        qkv = self.qkv(tokens).reshape((0, -1, 3, 2, 4)).transpose((2, 0, 3, 1, 4))
        weights = p.nn.functional.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose((0, 1, 3, 2))))
        tokens += weights.matmul(qkv[2]).transpose((0, 2, 1, 3)).reshape((0, -1, 8))
        return p.nn.functional.softmax(self.lstm(tokens)[0], axis=2)

    stem = p.nn.Sequential(
        p.nn.Conv2D(3, 8, 3, 2, 1), p.nn.BatchNorm2D(8), p.nn.Hardswish(), p.nn.MaxPool2D(2)
    )
    return network(p, forward, stem=stem, qkv=p.nn.Linear(8, 24), lstm=p.nn.LSTM(8, 3, 2, "bidirectional"))


def segmenter(p):
    """Built as PaddleSeg's and PaddleOCR's detectors are: a pyramid, resized to sizes read from tensors."""

    def forward(self, x):
        p = self.paddle
        fine = self.down(x)
        context = self.reduce(p.nn.functional.adaptive_avg_pool2d(fine, 3))
        context = p.nn.functional.interpolate(context, p.shape(fine)[2:], mode="bilinear", align_corners=True)
        logits = self.up(p.concat([fine, context], axis=1))
        logits = p.nn.functional.interpolate(logits, p.shape(x)[2:], mode="bilinear")
        return logits, p.argmax(logits, axis=1, dtype="int32")

    down = p.nn.Sequential(p.nn.Conv2D(3, 4, 3, 2, 1), p.nn.BatchNorm(4, act="relu"), p.nn.Dropout2D())
    return network(p, forward, down=down, reduce=p.nn.Conv2D(4, 2, 1), up=p.nn.Conv2DTranspose(6, 3, 2, 2))


def looping(p):
    """Python's loops and lists, as `paddle.jit.save` converts them."""

    def forward(self, x):
        p, rows, state = self.paddle, [], x[0]
        for index in range(p.shape(x)[0]):
            state = p.tanh(self.linear(state) + x[index])
            rows.append(state)
        return p.stack(rows), self.cells(x)[0]

    return network(p, forward, linear=p.nn.Linear(5, 5), cells=p.nn.RNN(p.nn.GRUCell(5, 3)))


def patching(p):
    """A branch in a loop writes into a tensor from around both."""

    def forward(self, x):
        result = x * 2
        for index in range(self.paddle.shape(x)[0]):
            if x[index].sum() > 0:
                result[index] = -x[index]
        return result

    return network(p, forward)


def layer_case(function, *inputs):
    return Case(function, inputs, FORMS, is_layer=True)


PICTURE = Input((2, 3, 17, 30), (0, 2, 3))
NETWORKS = {
    "encoder": layer_case(encoder, TOKENS),
    "text_model": layer_case(text_model, ints(2, 7, limit=9, dynamic=(0, 1))),
    "recognizer": layer_case(recognizer, PICTURE),
    "segmenter": layer_case(segmenter, PICTURE),
    "looping": layer_case(looping, X),
    "patching": layer_case(patching, Input((6, 4), (0,)))._replace(forms=("pir",)),
}

VISION_SIZES = {"LeNet": 28, "alexnet": 224, "googlenet": 224, "inception_v3": 299}
VISION = {
    name: layer_case(
        lambda p, name=name: getattr(p.vision.models, name)(),
        Input((1, 1 if name == "LeNet" else 3, *[VISION_SIZES.get(name, 64)] * 2), (0,)),
    )
    for name in words(
        "LeNet alexnet densenet121 googlenet inception_v3 mobilenet_v1 mobilenet_v2 mobilenet_v3_small "
        "resnet18 resnext50_32x4d wide_resnet50_2 shufflenet_v2_x0_25 shufflenet_v2_swish squeezenet1_1 "
        "vgg11"
    )
}

CASES = OPS | NETWORKS | VISION
