"""Small modules that each use many of PyTorch's functions, since an export costs a second or more."""

import math

import torch
import torch.nn.functional as F
from torch import nn

aten = torch.ops.aten
INF, NAN = math.inf, math.nan

TRACED_SIZES = {"N": 2, "H": 7, "W": 10, "L": 5}
OTHER_SIZES = {"N": 3, "H": 13, "W": 12, "L": 6}


class Case(nn.Module):
    """`inputs` gives each argument's shape, in which a letter may be dynamic. `i` and `j` are integers."""

    inputs = {"x": ("L", 4), "y": ("L", 4), "i": ("L", 4), "j": (4,)}

    @classmethod
    def make(cls):
        torch.manual_seed(0)
        module = cls().eval().requires_grad_(False)
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():  # ones and zeros would hide a swapped or forgotten weight
                tensor.uniform_(0.5 if name.endswith("running_var") else -0.7, 0.9)
        module.register_forward_hook(
            lambda _, inputs, results: tuple(torch.utils._pytree.tree_leaves(results))
        )
        return module

    @classmethod
    def example(cls, sizes=TRACED_SIZES):
        torch.manual_seed(1)
        shapes = {name: [sizes.get(dim, dim) for dim in shape] for name, shape in cls.inputs.items()}
        return {
            name: torch.randint(-4, 4, shape) if name in "ij" else torch.randn(shape) * 2
            for name, shape in shapes.items()
        }

    @classmethod
    def export(cls, dynamic=False):
        shapes = {
            name: {axis: torch.export.Dim.AUTO for axis, dim in enumerate(shape) if isinstance(dim, str)}
            for name, shape in cls.inputs.items()
        }
        return torch.export.export(
            cls.make(), tuple(cls.example().values()), dynamic_shapes=shapes if dynamic else None
        )

    @classmethod
    def expected(cls, sizes=TRACED_SIZES):
        results = cls.make()(*cls.example(sizes).values())
        return [torch.as_tensor(result).numpy() for result in results]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def each(names, *arguments, source=torch):
    return [getattr(source, name)(*arguments) for name in names.split()]


class Arithmetic(Case):
    def forward(self, x, y, i, j):
        odd = torch.where(i == 0, NAN, torch.where(i == 1, INF, torch.where(i == 2, -INF, x)))
        k = j * 2 + 1
        return [
            each(
                "abs neg exp expm1 exp2 erf erfc floor ceil round trunc frac sign square sinc reciprocal", x
            ),
            each("sin cos tan atan sinh cosh tanh asinh sigmoid deg2rad rad2deg signbit", x),
            each("sqrt rsqrt log log2 log10 log1p acosh", x.abs() + 1),
            each("asin acos atanh", x.tanh() / 2),
            each("isnan isinf isfinite isposinf isneginf sign", odd),
            each("add sub mul div floor_divide remainder fmod atan2 hypot logaddexp copysign rsub", x, y),
            each("maximum minimum fmax fmin eq ne lt le gt ge isclose", odd, y),
            each("add mul div floor_divide remainder fmod bitwise_and bitwise_or bitwise_xor max min", i, k),
            each("logical_and logical_or logical_xor", i, j),
            [torch.div(a, b, rounding_mode=mode) for a, b in ((x, y), (i, k)) for mode in ("floor", "trunc")],
            [~i, ~(i > 0), i.logical_not(), i << 2, i >> 1, (i > 0) & (j > 0), (i > 0) | (j > 0), i ^ 3],
            [torch.add(x, y, alpha=2), torch.sub(i, j, alpha=3), 1 - x, x**2, 2**x, x.abs() ** y, i**2],
            [x.round(decimals=1), (x * 40).round(decimals=-1), odd.nan_to_num(1, 2, 3), odd.nan_to_num()],
            [
                x.clamp(-1, 1),
                x.clamp(min=y),
                x.clamp(1, -1),
                x.clamp_min(0),
                x.clamp_max(y),
                i.clamp(max=0.5),
            ],
            [
                x.addcmul(x, y, value=2),
                x.addcdiv(x, y),
                x.lerp(y, 0.3),
                x.logit(0.1),
                torch.xlogy(i, y.abs()),
            ],
            [x.masked_fill(i > 0, -INF), torch.where(i > 0, 1.0, 2), i.masked_fill(x > 0, torch.tensor(7))],
        ]


class Promotion(Case):
    def forward(self, x, y, i, j):
        small, flag, half, byte = i.to(torch.int8), i > 0, i.half(), i.to(torch.uint8)
        wide, long = x.double().sum(), j.sum()
        return [
            [i + 0.5, i / 2, i + x, small + byte, small * 100, small + long, x * wide, i * wide, byte - 3],
            [flag + flag, flag * (j > 0), flag + 1, flag * 2.5, flag + small, i > 0.5, i.sqrt(), flag.exp()],
            [half + x, half + i, half * wide.round(), half * 1e-8 * 1e5, half / 1e5, half + i.bfloat16()],
            [small.sum(), flag.sum(0), small.cumsum(0), byte.any(), small.sum(dtype=torch.float64)],
            [torch.cat([i, x]), torch.where(flag, small, x), torch.maximum(i, x), i**0.5, x.type_as(i)],
            [x.to(torch.int32), x.bool(), i.to(x), x.view(torch.int32), i.floor(), small * x.shape[0]],
        ]


class Activations(Case):
    def __init__(self):
        super().__init__()
        self.slopes, self.slope = nn.PReLU(4), nn.PReLU()

    def forward(self, x, y, i, j):
        return [
            each("relu relu6 silu gelu mish selu celu elu hardswish hardsigmoid hardtanh", x, source=F),
            each("leaky_relu softplus softsign logsigmoid hardshrink softshrink tanhshrink glu", x, source=F),
            [F.gelu(x, approximate="tanh"), F.elu(x, 0.5), F.celu(x, 2), F.leaky_relu(x, 0.3), F.rrelu(x)],
            [
                F.softplus(x, 2, 1),
                F.threshold(x, 0.5, -3),
                F.hardtanh(x, -2, 0.5),
                self.slopes(x),
                self.slope(x[0]),
            ],
            [x.softmax(0), x.log_softmax(-1), F.softmin(x, 1), x.softmax(1, dtype=torch.float64)],
            [F.dropout(x, 0.5, False), F.alpha_dropout(x), F.normalize(x), F.normalize(x, 1, 0)],
        ]


class Creation(Case):
    def forward(self, x, y, i, j):
        n = x.shape[0]
        return [
            [torch.zeros(n, 2), torch.ones(n, dtype=torch.int32), torch.full((n, 1), 3), torch.full((), 2.5)],
            [torch.zeros_like(i), torch.ones_like(x), torch.full_like(i, 2.7), torch.full((2,), n)],
            [
                x.new_zeros(n),
                i.new_ones(2, n),
                x.new_full((3,), 4),
                torch.scalar_tensor(n),
                torch.tensor([1, 2]),
            ],
            [torch.arange(n), torch.arange(1, n, 2), torch.arange(0, 1, 0.1), torch.arange(n, 0, -1.0)],
            [torch.linspace(-1, 2, 5), torch.linspace(3, 4, 1), torch.eye(3), torch.eye(2, 4)],
            [torch.hann_window(5), torch.hamming_window(6, False), torch.blackman_window(4)],
            [torch.randperm(n).sort()[0], torch.rand_like(x).floor(), torch.randn(n, 2) * 0 + 1],
            [
                n // 2,
                n % 3,
                x * n**-0.5,
                x / math.sqrt(4) / n,
                x[: n // 2 + 1],
                torch.sym_max(n, 3),
                x.numel(),
            ],
            [x * torch.sym_float(n), x * (n / 2), x + math.trunc(n * 0.7), x + torch.sym_min(n, 9), i * -n],
            [x * j[0].item(), i.half() * (n / 4)],
        ]


class Layout(Case):
    inputs = {"x": ("N", 4, "H"), "y": ("L", 4)}

    def forward(self, x, y):
        n = x.shape[0]
        return [
            [x.view(n, -1), x.reshape(-1, 2), x.flatten(1), x.ravel(), x.unflatten(1, (2, -1)), y.t(), x.mT],
            [x.permute(2, 0, -2), x.transpose(0, -1), x.movedim(0, 2), x.swapaxes(0, 1), y.T.contiguous()],
            [x[:, :1].squeeze(1), x.squeeze(1), x[:1, :1].squeeze(), x.unsqueeze(-1), x[:1].squeeze((0, 1))],
            [y[:1].expand(3, n, -1), y[0].expand_as(y), y.repeat(2, 1, 2), y.tile(2), y.T.reshape_as(y)],
            [
                torch.cat([x, x * 2], -1),
                torch.stack([y, -y], -1),
                torch.cat([torch.empty(0), y]),
                y.T.clone(),
            ],
            [torch.hstack([y, y]), torch.vstack([y, y[0]]), torch.broadcast_tensors(y[0], y[:, :1])],
            [x[:, 1:, ::2], x[..., -3:-1], x[-1], x[:, 9:], x.narrow(2, -3, 2), x.narrow(1, 1, 2)],
            [x.split(3, 1), x.split([1, 3], 1), x.chunk(3, 1), x.unbind(1), x.tensor_split(3, 1)],
            [x.tensor_split([1, 3], 2), x.split([1, x.shape[2] - 1], 2), x.flip(0, 2), y.rot90(), y.rot90(2)],
            [x.roll(2, 2), x.roll((-1, 5), (0, 1)), y.roll(3), x.unfold(2, 3, 2), x.unfold(1, 2, 1)],
            [x.diagonal(1, 1, 2), x.diagonal(-1, 2, 1), y.diag(1), y[0].diag(-1), y.diag_embed(1, 0, 2)],
            [x.tril(), x.triu(1), (y > 0).tril(-1), torch.meshgrid(y[0], y[:, 0], indexing="xy")],
            [y.as_strided((3, 2), (2, 3), 1), y.T.as_strided((2, 2), (1, 4)), F.channel_shuffle(x, 2)],
            [F.pixel_shuffle(x[..., None], 2), F.pixel_unshuffle(x[:, :, :6], 2)],
        ]


class Indexing(Case):
    inputs = {"x": ("N", 4, 5), "y": ("L", 4), "i": ("L", 4), "j": (3,)}

    def forward(self, x, y, i, j):
        k, rows, order = i.abs() % 4, j % 2, y[0].argsort()
        return [
            [x[:, j], x[:, j, j], x[rows, :, j], x[rows[:, None], j], x[:, i, 0], x[None][:, rows, :, j]],
            [y[i > 0], x[:, y[0] > 0], y.masked_select(i[0] > -2), i.nonzero(), torch.where(i > 0)],
            [x.index_select(2, rows), y.gather(1, k), y.gather(0, k[:2, :3]), y.take(i), F.embedding(k, y)],
            [
                x[0].take_along_dim(rows[None], 1),
                F.one_hot(k, 5),
                y.repeat_interleave(2, 0),
                j.repeat_interleave(2),
            ],
            [x.repeat_interleave(k[0], 1), torch.bucketize(y, y[0].sort()[0]), torch.isin(i, j)],
            [torch.searchsorted(i.sort()[0], k, right=True), y.masked_scatter(i > 0, torch.cat([y, y]) * 2)],
            [y.scatter(1, y.argsort()[:, :2], -y), y.scatter(1, k, 9), y.scatter_add(1, k, y)],
            [
                y.scatter_reduce(1, k, y * 2, how, include_self=own)
                for how in ("sum", "prod", "mean", "amax", "amin")
                for own in (True, False)
            ],
            [x.index_add(2, rows, x[..., :3], alpha=2), x.index_copy(1, order, -x), x.index_fill(1, rows, 3)],
            [x.index_put((rows, j), x[0, 0], accumulate=True), y.index_put((i > 0,), y[0, 0])],
            [aten.index_put(x, [None, order[:2], order[:2]], x[:, 0, :2])],
            [
                x.slice_scatter(-x[:, 1:3], 1, 1, 3),
                y.slice_scatter(-y[::2], 0, step=2),
                y.select_scatter(-y[0], 0, -1),
            ],
            [x.diagonal_scatter(x[:, 0, :4], 0, 1, 2), y.slice_scatter(y[:2], 0, -2)],
            [
                F.embedding_bag(k[:3, 0], y, torch.tensor([0, 2, 2]), mode=mode)
                for mode in ("sum", "mean", "max")
            ],
            [F.embedding_bag(k[:3], x[0], mode="sum", per_sample_weights=y[:3], padding_idx=1)],
        ]


class Reductions(Case):
    inputs = {"x": ("N", 3, "L"), "i": ("L", 4)}

    def forward(self, x, i):
        return [
            each(
                "sum prod mean max min amax amin argmax argmin var std norm median any all count_nonzero", x
            ),
            each("sum prod mean max min amax argmax argmin var std logsumexp cumsum cumprod median", x, -1),
            each("var_mean std_mean", x, (0, 2)),
            [
                x.sum((0, 2), keepdim=True),
                x.max(1, keepdim=True),
                i.max(0),
                i.argmin(1),
                x.argmax(keepdim=True),
            ],
            [x.var(1, correction=0), x.std(2, unbiased=False), x.var(2, correction=2), x.aminmax(dim=1)],
            [
                (i > 0).any(1),
                (i > -3).all(0, keepdim=True),
                x.sum().sum(0),
                x.log().nansum(1),
                x.log().median(1)[0],
            ],
            [x.norm(order, 2) for order in (0, 1, 2, 3, INF, -INF)],
            [torch.linalg.norm(x[0, :, :4], order) for order in (None, "fro", 1, -INF)],
            [x.topk(2), x.topk(1, 1, largest=False), x.sort(1), i.sort(dim=0, descending=True, stable=True)],
            [
                x.argsort(),
                x.sum().sort(),
                x.kthvalue(2, 1),
                i.unique(return_inverse=True, return_counts=True),
            ],
            [x.diff(), i.diff(2, 0, prepend=i[:1])],
        ]


class Counting(Case):
    def forward(self, x, y, i, j):
        k = i.abs().flatten()
        return [
            [x.cummax(0), i.cummin(1), x.log().cummax(-1), x.logcumsumexp(0), x.log().nanmean(0)],
            [(k // 3).unique_consecutive(True, True), (i[:, :1] > 0).long().unique_consecutive(dim=0)],
            [k.bincount(), k.bincount(x.flatten(), 9), x.histc(4, -2, 2.5), torch.heaviside(i, j)],
            [torch.searchsorted(x[0], y, sorter=x[0].argsort()), torch.triu_indices(3, 4, 1)],
            [y.index_reduce(1, j.abs() % 4, x, "amax"), y.as_strided_scatter(x[:2, :2], (2, 2), (1, 5), 2)],
        ]


class Stacking(Case):
    def forward(self, x, y, i, j):
        spectrum = torch.complex(x.T, y.T)
        return [
            [
                torch.atleast_3d(j),
                torch.atleast_2d(x, j),
                torch.dstack([x, y]),
                torch.column_stack([x[:, 0], y]),
            ],
            [x.hsplit(2), x.vsplit([1]), torch.cartesian_prod(j, i[0]), x.inner(y), x.dist(y, 3)],
            [x[0, 0].addbmm(x[:2, None], y[:2, :, None]), i.int().trace(), (i > 0).square()],
            [torch.linspace(-1, 20, 9, dtype=torch.int64), torch.logspace(0, 2, 4)],
            [
                spectrum.istft(6, 2, 5, torch.hamming_window(5)),
                spectrum[None].istft(6, 3, center=False, length=16),
            ],
        ]


class Products(Case):
    inputs = {"x": ("N", 4, "L", 3), "y": ("L", 3)}

    def __init__(self):
        super().__init__()
        self.linear, self.bilinear = nn.Linear(3, 2), nn.Bilinear(3, 3, 2)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2, bias=False))
        self.heads = nn.MultiheadAttention(3, 3, batch_first=True)

    def forward(self, x, y):
        attend, scores, z = F.scaled_dot_product_attention, y @ y.T, x[:, 0]
        closed_row = (scores > 0) & (torch.arange(y.shape[0]) > 0)[:, None]
        return [
            [x @ y.T, y.mv(y[0]), y[0].dot(y[1]), y[0].outer(y[1]), z.bmm(z.mT), y[0] @ x.mT, y[:3].det()],
            [
                scores[0].addmm(y, y.T, beta=2, alpha=3),
                y[:, 0].addmv(y, y[0]),
                scores.baddbmm(z, z.mT, beta=0),
            ],
            [
                self.linear(x),
                self.normed(y[0]),
                self.bilinear(y, -y),
                y.trace(),
                torch.linalg.cross(y, y.flip(0)),
            ],
            [torch.einsum("bhld, md -> bhm", x, y), torch.tensordot(x, y, ([2, 3], [0, 1]))],
            [torch.cdist(z, z + 1), torch.cdist(y, -y, 1), F.pdist(y), F.pairwise_distance(y, -y)],
            [F.cosine_similarity(x, y, -1), self.heads(z, z, z, key_padding_mask=z[..., 0] > 3)],
            [
                attend(x, -x, x),
                attend(x, x, x, scores),
                attend(x, x, x, closed_row),
                attend(z, z, z, scale=0.3),
            ],
            [attend(x[:, :, :3], x, x, is_causal=True), attend(x, x[:, :2], x[:, 2:], enable_gqa=True)],
            [attend(x, x[:1], x[:1]), attend(x[None], x[None], x[None], scores), attend(y, y, y)],
        ]


class Layers(Case):
    """Applies each of its layers to the input of the same rank."""

    inputs = {"line": ("N", 2, "W"), "image": ("N", 2, "H", "W"), "volume": (1, 2, 4, 5, 3)}

    def __init__(self):
        super().__init__()
        self.by_rank = nn.ModuleList(nn.ModuleList(self.layers(rank)) for rank in (1, 2, 3))

    def forward(self, line, image, volume):
        applied = [layer(x) for x, layers in zip((line, image, volume), self.by_rank) for layer in layers]
        return applied + self.functions(line, image, volume)

    def functions(self, line, image, volume):
        return []


def layer(name, rank):
    return getattr(nn, f"{name}{rank}d")


class Convolutions(Layers):
    def layers(self, rank):
        conv, deconv = layer("Conv", rank), layer("ConvTranspose", rank)
        return [
            conv(2, 3, (3, 2, 1)[:rank], stride=(2, 3, 1)[:rank], padding=(1, 0, 2)[:rank]),
            conv(2, 2, 2, padding="same", dilation=3, groups=2, bias=False),
            conv(2, 1, 3, padding="valid"),
            *(conv(2, 1, 3, 2, 1, padding_mode=mode) for mode in ("reflect", "replicate", "circular")),
            deconv(2, 1, (3, 2, 1)[:rank], (2, 1, 1)[:rank], (1, 0, 0)[:rank], (1, 0, 0)[:rank]),
            deconv(2, 2, 2, 1, 1, groups=2, dilation=2, bias=False),
        ]

    def functions(self, line, image, volume):
        window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}
        patches = F.unfold(image, **window)
        return [patches, F.fold(patches, image.shape[2:], **window), self.by_rank[1][0](image[0])]


class Pools(Layers):
    inputs = Layers.inputs | {"line": ("N", 2, 10)}  # PyTorch fixes the length in max_pool1d

    def layers(self, rank):
        most, mean = layer("MaxPool", rank), layer("AvgPool", rank)
        return [
            most(2),
            most((3, 2, 2)[:rank], 2, 1, ceil_mode=True, return_indices=True),
            most(2, 3, dilation=2, return_indices=True),
            mean(3, 2, 1, ceil_mode=True),
            mean(3, 3, 1, ceil_mode=True, count_include_pad=False),
            *([mean(2, padding=1, count_include_pad=False, divisor_override=3)] if rank > 1 else []),
            layer("AdaptiveAvgPool", rank)((6, None, 2)[:rank]),
            layer("AdaptiveAvgPool", rank)(1),
            layer("AdaptiveMaxPool", rank)((3, 4, 2)[:rank], return_indices=True),
            layer("AdaptiveMaxPool", rank)(1),
            layer("LPPool", rank)(2, 2),
        ]

    def functions(self, line, image, volume):
        pooled, places = F.max_pool2d(image, 2, return_indices=True)
        return [
            F.max_unpool2d(pooled, places, 2, output_size=image.shape[2:]),
            F.max_pool2d(image[0], 3, 2, return_indices=True),
            F.avg_pool2d(volume[0], volume.shape[3:]),
        ]


class Norms(Layers):
    def layers(self, rank):
        batch, instance = layer("BatchNorm", rank), layer("InstanceNorm", rank)
        return [
            batch(2, eps=0.1),
            batch(2, affine=False, track_running_stats=False),
            instance(2),
            instance(2, affine=True, track_running_stats=True),
            nn.GroupNorm(1, 2),
            nn.LocalResponseNorm(rank + 1, alpha=0.5),
            *([nn.LayerNorm((5, 3)), nn.LayerNorm(3, bias=False), nn.RMSNorm(3)] if rank == 3 else []),
        ]

    def functions(self, line, image, volume):
        return [
            F.layer_norm(line, line.shape[2:]),
            F.rms_norm(volume, (5, 3), eps=0.1),
            torch.native_layer_norm(volume, (3,), None, None, 0.1),
            torch.native_group_norm(volume, None, None, 1, 2, 60, 2, 0.1),
        ]


class Resampling(Case):
    inputs = {"line": (1, 2, "W"), "image": (1, 2, "H", "W"), "volume": (1, 1, 2, 3, 4)}

    def forward(self, line, image, volume):
        resize, grid, plane = F.interpolate, image.permute(0, 2, 3, 1)[:, :3] / 2, image[:, :1]
        return [
            [F.pad(plane, (1, 2, 3, -1), mode) for mode in ("constant", "reflect", "replicate", "circular")],
            [
                F.pad(line, (2, 0), value=1.5),
                F.pad(line, (8, -3), "reflect"),
                F.pad(volume, (1,) * 6, "replicate"),
            ],
            [
                resize(plane, mode=mode, **target)
                for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
                for target in ({"size": (5, 14)}, {"scale_factor": (2, 1)}, {"scale_factor": (1.5, 0.7)})
            ],
            [
                resize(plane, scale_factor=1.3, mode=mode, align_corners=True)
                for mode in ("bilinear", "bicubic")
            ],
            [resize(plane, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
            [resize(plane, scale_factor=0.6, mode="bilinear", recompute_scale_factor=True)],
            [resize(plane, (3, 4), mode="area"), resize(plane, (1, 1), mode="bicubic")],
            [resize(line, scale_factor=2.5, mode="linear"), resize(line, 4), resize(volume, scale_factor=2)],
            [resize(volume, (3, 2, 5), mode="trilinear"), resize(plane[..., :3, :4], plane.shape[2:])],
            [
                F.grid_sample(plane, grid, mode, padding, padding == "border")
                for mode in ("bilinear", "nearest", "bicubic")
                for padding in ("zeros", "border", "reflection")
            ],
            [F.affine_grid(line[..., :3], (1, 1, 3, 4), corners) for corners in (True, False)],
        ]


class Recurrent(Case):
    inputs = {"x": (3, "N", 2), "state": ("N", 3)}

    def __init__(self):
        super().__init__()
        self.networks = nn.ModuleList(
            [
                nn.LSTM(2, 3, num_layers=2, bidirectional=True),
                nn.LSTM(2, 3, proj_size=2, bidirectional=True),
                nn.GRU(2, 3, bias=False, bidirectional=True),
                nn.RNN(2, 3, nonlinearity="relu"),
            ]
        )
        self.gru, self.rnn = nn.GRU(2, 3, batch_first=True), nn.RNN(2, 3)
        self.cells = nn.ModuleList([nn.LSTMCell(2, 3), nn.GRUCell(2, 3), nn.RNNCell(2, 3)])

    def forward(self, x, state):
        return [
            [network(x) for network in self.networks],
            [self.gru(x.transpose(0, 1), state[None]), self.rnn(x[:, 0])],
            [self.cells[0](x[0], (state, -state)), self.cells[1](x[0], state), self.cells[2](x[0], state)],
        ]


class InPlace(Case):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x, y, i, j):
        a, b, c, d, e, f, g = (x * scale for scale in range(1, 8))
        row, flat, before = a[1], a.view(-1), a.clone()
        a.relu_().add_(1)
        row.mul_(3)
        a[2:, ::2] = y[2:, :2]
        a.T[1:3][0].neg_()
        b.diagonal().fill_(9)
        b.chunk(2, 1)[1].sigmoid_()
        b[i > 1] = 0
        b[:, y[0].argsort()[:2]] += y[:, :2]
        c.reshape(-1)[3] = 5  # a view
        c.T.reshape(-1)[3] = 6  # a copy
        c.contiguous()[0] += 1  # the same tensor
        c.T.contiguous()[0] += 1  # a copy
        c.to(torch.float32)[1].zero_()
        c.to(torch.float64)[2].zero_()
        with torch.no_grad():
            d[0].copy_(j)
        d.unsqueeze_(0).transpose_(0, 1)[1] *= 2
        e += y.double()
        e.detach().clamp_(-1, 1).masked_fill_(i == 0, 4)
        f.T[:2].reshape(2, 1, -1)[0].exp_()
        g.unbind(1)[2][1:] = 2
        flags = i > 0
        flags[1:] |= j > 0
        self.total += x[0]
        return [a, row, flat, before, b, c, d, e, f, g, flags, self.total * 2]


class Control(Case):
    def forward(self, x, y, i, j):
        def choose(predicate):
            return torch.cond(
                predicate, lambda a, b: (a + b, a.sum()), lambda a, b: (a * a.shape[0], b.max()), (x, y)
            )

        with torch.no_grad():
            plain = x.sin()
        with torch.autocast("cpu", torch.bfloat16):
            narrow = (i.float() @ i.float().T).float()
            with torch.autocast("cpu", enabled=False):
                wide = x @ y.T
        looped = torch.while_loop(lambda n, a: n < 3, lambda n, a: (n + 1, a * y), (torch.tensor(0), x))
        mapped = torch._higher_order_ops.map(lambda row, other: row * other.sum(), x, y)
        return [
            choose(x.sum() > 0),
            choose(x.sum() <= 0),
            choose(x.shape[0] > 5),
            plain,
            narrow,
            wide,
            looped,
            mapped,
        ]


class Spectra(Case):
    inputs = {"x": ("N", 4, 6), "y": (4, 3), "signal": ("N", 24)}

    def forward(self, x, y, signal):
        z, turn = torch.view_as_complex(x.unflatten(2, (3, 2))), torch.polar(y.abs(), y)
        fft = torch.fft
        spectra = [
            *(
                z * turn[None],
                z + 1j,
                z - y,
                z / turn,
                z.conj() * 2,
                z.transpose(0, 1)[1:],
                torch.complex(y, -y).exp(),
            ),
            *(fft.rfft(x), fft.rfft(x, 9, 1, "ortho"), fft.fft(x), fft.ifft(z, norm="forward"), fft.rfft2(x)),
            *(fft.fftn(z), torch.stft(signal, 8, 3, 6, torch.hann_window(6), return_complex=True)),
        ]
        return [
            [torch.view_as_real(spectrum) for spectrum in spectra],
            [z.abs(), z.angle(), z.real, z.imag, fft.irfft(z), fft.irfft(z, 7, norm="ortho"), fft.irfft2(z)],
        ]


CASES = {
    case.__name__.lower(): case
    for case in (
        *(Arithmetic, Promotion, Activations, Creation, Layout, Indexing, Reductions, Products),
        *(Convolutions, Pools, Norms, Resampling, Recurrent, InPlace, Control, Spectra, Counting, Stacking),
    )
}
