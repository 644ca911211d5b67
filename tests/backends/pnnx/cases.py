"""Modules for pnnx to convert. They keep to what it converts faithfully, so PyTorch is the oracle."""

import subprocess

import torch
import torch.nn.functional as F
from torch import nn

from ..pytorch import cases
from ..pytorch.cases import INF, OTHER_SIZES, TRACED_SIZES, Case, Layers, each, layer


def convert(module, examples, folder):
    """Run pnnx on a trace. With two examples, the dims in which they differ become dynamic."""
    import pnnx

    def spelled(inputs):
        dtypes = {torch.float32: "f32", torch.int32: "i32", torch.int64: "i64"}
        return ",".join(f"[{','.join(map(str, x.shape))}]{dtypes[x.dtype]}" for x in inputs)

    torch.jit.trace(module, tuple(examples[0]), check_trace=False).save(folder / "model.pt")
    shapes = [f"{key}={spelled(inputs)}" for key, inputs in zip(("inputshape", "inputshape2"), examples)]
    subprocess.run([pnnx.EXEC_PATH, "model.pt", *shapes], cwd=folder, capture_output=True, timeout=300)
    return folder / "model.pnnx.param"


def convert_case(case, folder, dynamic=False):
    examples = [list(case.example(sizes).values()) for sizes in (TRACED_SIZES, OTHER_SIZES)]
    return convert(case.make(), examples[: 1 + dynamic], folder)


class Expressions(Case):
    def forward(self, x, y, i, j):
        k, n = j * 2 + 1, x.size(0)
        return [
            each("abs neg exp erf erfc floor ceil round trunc frac sign square reciprocal isnan", x),
            each("sin cos tan atan sinh cosh tanh asinh sigmoid", x),
            each("sqrt rsqrt log log2 log10 acosh", x.abs() + 1),
            each("asin acos atanh", x.tanh() / 2),
            each("add sub mul div floor_divide remainder fmod atan2 logaddexp maximum minimum max min", x, y),
            each(
                "eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor",
                i,
                k,
            ),
            [
                i / k,
                i % k,
                i + 0.5,
                i << 2,
                i >> 1,
                i ^ 3,
                ~i,
                (i > 0) & (j > 0),
                (i > 0) | (j > 0),
                i.float(),
            ],
            [torch.add(x, y, alpha=2), 1 - x, x**2, 2**x, (x * y + 1e-3) / (y * y + 2), x / n, x * (n // 2)],
            [x.clamp(-1, 1), x.clamp(min=y), x.clamp_min(0), x.addcmul(x, y, value=2), x.lerp(y, 0.3)],
            [x.masked_fill(i > 0, -INF), torch.where(i > 0, x, y), torch.where(i > 0, 1.0, y), x.type_as(i)],
            [
                torch.zeros(n, 2) + x[0, 0],
                torch.ones_like(x),
                x.new_zeros(n),
                x.new_ones(2, n),
                torch.arange(n),
            ],
            [torch.full((n, 1), 3.0), torch.full_like(i, 2), torch.arange(1, n, 2), x.to(torch.int32)],
            [torch.arange(j[0].to(torch.int32), 6)],
        ]


class Activations(cases.Activations):
    def __init__(self):
        super().__init__()
        names = """ReLU ReLU6 SiLU GELU Mish SELU CELU ELU Hardswish Hardsigmoid Hardtanh LeakyReLU Softplus
            Softsign LogSigmoid Hardshrink Softshrink Tanhshrink GLU Sigmoid Tanh RReLU Dropout Identity"""
        others = [nn.GELU("tanh"), nn.Threshold(0.5, 2), nn.Softmax(0), nn.LogSoftmax(1), nn.Softmin(1)]
        self.layers = nn.ModuleList(each(names, source=nn) + others)
        self.planes = nn.Softmax2d()

    def forward(self, x, y, i, j):
        functions = super().forward(x, y, i, j)
        del functions[4][3]  # pnnx drops softmax's dtype
        return [functions, [each(y) for each in self.layers], self.planes(y[..., None]), F.prelu(x, y[0])]


class Layout(Case):
    inputs = {"x": ("N", 4, "H"), "y": ("L", 4), "j": (3,)}

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 2)
        self.shuffles = nn.Sequential(
            nn.ChannelShuffle(2), nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.Flatten()
        )

    def forward(self, x, y, j):
        n, h, rows = x.size(0), x.size(2), j % 2
        # pnnx drops a slice of a dynamic axis whose result is dynamic too, so there is none here.
        patched = x.clone()
        patched[:, 1::2, 2] = x[:, :2, 0] * 2
        patched[0] = 1.5
        return [
            [x.view(n, -1), x.reshape(n * 2, 2, h), x.flatten(1), x.unflatten(1, (2, -1)), y.t(), x.mT],
            [x.permute(2, 0, 1), x.transpose(0, -1), x[:, :1].squeeze(1), x.unsqueeze(-1), y.T.reshape_as(y)],
            [
                y[:1].expand(3, n, -1),
                y[0].expand_as(y),
                y.repeat(2, 1, 2),
                y.tile(2),
                x.flip(0, 2),
                x.roll(2, 2),
            ],
            [torch.cat([x, x * 2], -1), torch.stack([y, -y], -1), x.narrow(1, 1, 2), x.triu(1), y.diag(1)],
            [x[:, 1::2, :3], x[..., -3:-1], x[-1], x[1, :, 2], x[:, :, : h // 2], x[:2, 1, h - 3 :], patched],
            [x.split(3, 1), x.split([1, 3], 1), x.chunk(2, 1), x.unbind(1), x.tensor_split(3, 1)],
            [x[:, j], x[rows, :, j], x[:, torch.tensor([2, 0])], x.index_select(2, rows), x.unfold(2, 3, 2)],
            [y.gather(1, y.argsort()), y.scatter_add(1, y.argsort(), y), y.repeat_interleave(2, 0)],
            [
                self.table(rows),
                F.embedding(rows, y),
                self.shuffles(x[..., None]),
                F.pixel_shuffle(x[..., None], 2),
            ],
        ]


class Reductions(Case):
    inputs = {"x": ("N", 3, "L")}

    def forward(self, x):
        return [
            each("sum prod mean max min amax amin argmax argmin var std norm median", x),
            each("sum prod mean max min amax argmax argmin var std logsumexp cumsum cumprod", x, -1),
            [x.sum((0, 2), keepdim=True), x.max(1, keepdim=True)[0], x.min(1)[1], x.std(2, unbiased=False)],
            [x.norm(1, 2), x.norm(dim=1), x.topk(2), x.sort(1), (x > 0).any(1), (x > 0).all(0)],
        ]


class Products(Case):
    inputs = {"x": ("N", 4, "L", 3), "y": ("L", 3)}

    def __init__(self):
        super().__init__()
        self.linear, self.plain = nn.Linear(3, 4), nn.Linear(3, 2, bias=False)
        self.heads = nn.MultiheadAttention(4, 2, batch_first=True)
        self.masked = nn.MultiheadAttention(4, 2)
        self.cross = nn.MultiheadAttention(
            4, 2, bias=False, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=3
        )

    def forward(self, x, y):
        attend, scores, z = F.scaled_dot_product_attention, y @ y.T, x[:, 0]
        wide = self.linear(z)
        steps, keys = wide.transpose(0, 1), z.transpose(0, 1)
        return [
            [x @ y.T, y.mv(y[0]), y.mm(y.T), z.bmm(z.mT), self.plain(x), F.linear(x, y, y[:, 0])],
            [scores[0].addmm(y, y.T, beta=2, alpha=3), scores.baddbmm(z, z.mT), torch.cross(y, y.flip(0), 1)],
            [torch.einsum("bhld,md->bhm", x, y), F.pairwise_distance(y, -y)],
            [attend(x, -x, x), attend(x, x, x, scores), attend(x, x, x, is_causal=True, scale=0.3)],
            [self.heads(wide, wide, wide), self.masked(steps, steps, steps, attn_mask=scores)[0]],
            [self.cross(steps, keys, -keys)],
        ]


class Convolutions(cases.Convolutions):
    def __init__(self):
        super().__init__()
        self.patches = nn.Sequential(nn.Unfold((2, 2), stride=2), nn.Fold((4, 6), (2, 2), stride=2))

    def functions(self, line, image, volume):
        weight = image[:2, :, :2, :3] * 2
        return [
            F.fold(F.unfold(image[..., :4, :6], 3, 1, 1, 2), (4, 6), 3, 1, 1, 2),
            self.patches(image[..., :4, :6]),
            F.conv2d(image, weight, line[0, 0, :2], 2, 1),
            F.conv_transpose2d(image, weight, None, 2, 1, 1),
        ]


class Pools(cases.Pools):
    def functions(self, line, image, volume):
        return [
            [F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image, (2, 3), ceil_mode=True, return_indices=True)],
            [
                F.max_pool1d(line, 2, dilation=2),
                F.max_pool3d(volume, 2),
                F.avg_pool2d(image, 3, 2, 1, True, False),
            ],
            [
                F.adaptive_avg_pool2d(image, (None, 3)),
                F.adaptive_max_pool2d(image, 3),
                F.lp_pool2d(image, 2, 2),
            ],
            [F.avg_pool2d(image, image.shape[2:]), F.max_pool2d(image, image.shape[2:])],
        ]


class Norms(Layers):
    def layers(self, rank):
        return [
            layer("BatchNorm", rank)(2, eps=0.1),
            layer("BatchNorm", rank)(2, affine=False),
            layer("InstanceNorm", rank)(2),
            layer("InstanceNorm", rank)(2, affine=True, track_running_stats=True),
            nn.GroupNorm(1, 2),
            nn.LocalResponseNorm(rank + 1, alpha=0.5),
            *(
                [nn.LayerNorm((5, 3)), nn.LayerNorm(3, elementwise_affine=False), nn.RMSNorm(3)]
                if rank == 3
                else []
            ),
        ]

    def functions(self, line, image, volume):
        mean, variance = line[0, 0, :2], line[0, 1, :2].abs()
        return [
            [
                F.layer_norm(volume, (3,)),
                F.rms_norm(volume, (5, 3), eps=0.1),
                F.group_norm(image, 2, mean, variance),
            ],
            [
                F.batch_norm(image, mean, variance),
                F.instance_norm(image),
                F.local_response_norm(image, 3, 0.5),
            ],
            [F.instance_norm(image, mean, variance, use_input_stats=False)],
        ]


class Resampling(cases.Resampling):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                *(layer(name, 2)((1, 2, 0, 1)) for name in ("ZeroPad", "ReflectionPad", "ReplicationPad")),
                nn.ConstantPad2d(1, 2.5),
                nn.Upsample(scale_factor=2),
                nn.Upsample((3, 4), mode="bicubic", align_corners=True),
                nn.UpsamplingNearest2d(scale_factor=1.5),
                nn.UpsamplingBilinear2d((5, 4)),
            ]
        )

    def forward(self, line, image, volume):
        return [super().forward(line, image, volume), [each(image[:, :1]) for each in self.layers]]


CASES = {
    case.__name__.lower(): case
    for case in (
        *(Expressions, Activations, Layout, Reductions, Products, Convolutions, Pools, Norms, Resampling),
        *(cases.Recurrent, cases.Spectra),
    )
}
