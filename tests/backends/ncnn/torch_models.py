"""Models of the kinds that people run in ncnn, with seeded weights. The benchmark uses them too."""

import subprocess
from pathlib import Path

import pnnx
import torch
from torch import nn
from torch.nn import functional as F


def conv(inputs, outputs, size=1, stride=1, groups=1, activation=nn.ReLU):
    layers = (
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )
    return nn.Sequential(*layers, activation())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gated(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x)


def classifier(channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100)


def resnet(width):
    layers = [conv(3, width, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for channels in (width, 2 * width, 4 * width):
        block = Residual(conv(channels, channels, 3), conv(channels, channels, 3, activation=nn.Identity))
        layers += [block, nn.ReLU(), conv(channels, 2 * channels, 3, 2)]
    return nn.Sequential(*layers, *classifier(8 * width))


def mobilenet(width):
    layers = [conv(3, width // 2, 3, 2, activation=nn.Hardswish)]
    for channels in (width // 2, width, 2 * width):
        wide = 8 * channels
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, channels, 1), nn.ReLU()
        excite = Gated(*squeeze, nn.Conv2d(channels, wide, 1), nn.Hardsigmoid())
        layers += [conv(channels, channels, 3, 2, channels, nn.ReLU6), conv(channels, 2 * channels)]
        expand = conv(2 * channels, wide, activation=nn.Hardswish), conv(wide, wide, 5, 1, wide, nn.Hardswish)
        layers.append(Residual(*expand, excite, conv(wide, 2 * channels, activation=nn.Identity)))
    return nn.Sequential(*layers, *classifier(4 * width))


class ShuffleUnit(nn.Module):
    def __init__(self, half):
        super().__init__()
        self.branch = nn.Sequential(
            conv(half, half), conv(half, half, 3, 1, half, nn.Identity), conv(half, half)
        )

    def forward(self, x):
        kept, changed = x.chunk(2, 1)
        batch, channels, height, width = x.shape
        x = torch.cat([kept, self.branch(changed)], 1).view(batch, 2, channels // 2, height, width)
        return x.transpose(1, 2).reshape(batch, channels, height, width)


def shufflenet(width):
    stem = conv(3, 2 * width, 3, 2), nn.MaxPool2d(3, 2, ceil_mode=True)
    return nn.Sequential(*stem, *(ShuffleUnit(width) for _ in range(6)), *classifier(2 * width))


class Detector(nn.Module):
    """As YOLOv5: a pyramid of two levels, and the decoding of its boxes."""

    def __init__(self, width):
        super().__init__()
        self.fine = nn.Sequential(
            conv(12, width, 3, activation=nn.SiLU), conv(width, 2 * width, 3, 2, 1, nn.Mish)
        )
        self.coarse = conv(2 * width, 2 * width, 3, 2, activation=nn.LeakyReLU)
        self.heads = nn.ModuleList(nn.Conv2d(4 * width, 3 * 8, 1) for _ in range(2))

    def forward(self, x):
        fine = self.fine(F.pixel_unshuffle(x, 2))
        coarse = self.coarse(fine)
        levels = (
            torch.cat([fine, F.interpolate(coarse, scale_factor=2.0)], 1),
            torch.cat([coarse, F.max_pool2d(coarse, 5, 1, 2)], 1),
        )
        rows = []
        for head, level in zip(self.heads, levels):
            batch, _, height, width = level.shape
            y = head(level).view(batch, 3, 8, height, width).permute(0, 1, 3, 4, 2).sigmoid()
            y = torch.cat([y[..., :2] * 2 - 0.5, (y[..., 2:4] * 2) ** 2, y[..., 4:]], -1)
            rows.append(y.view(batch, -1, 8))
        return torch.cat(rows, 1)


class Block(nn.Module):
    """With one projection for the queries, keys and values."""

    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.mlp = Residual(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        heads = (
            each.reshape(batch, length, 4, -1).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, -1)
        )
        attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(batch, length, width)
        return self.mlp(x + self.out(attended))


class VisionTransformer(nn.Module):
    def __init__(self, width, size):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, 16, 16), nn.Linear(width, 100)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.places = nn.Parameter(torch.randn(1, (size // 16) ** 2 + 1, width))
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, activation="gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.Sequential(Block(width), layer, Block(width), nn.LayerNorm(width))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        return self.head(self.blocks(x)[:, 0])


class Recogniser(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem, self.head = nn.Conv1d(40, width, 5, 2, 2), nn.Linear(width, 30)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(2 * width, width, batch_first=True)

    def forward(self, x):
        x = self.lstm(self.stem(x).relu().transpose(1, 2))[0]
        return self.head(self.gru(x)[0]).softmax(-1)


NAMES = ("resnet", "mobilenet", "shufflenet", "detector", "vit", "recogniser")


def build(name, width, size):
    """The model, and an input for it."""
    torch.manual_seed(0)
    makers = (
        resnet,
        mobilenet,
        shufflenet,
        Detector,
        lambda n: VisionTransformer(4 * n, size),
        lambda n: Recogniser(2 * n),
    )
    model = makers[NAMES.index(name)](width)
    x = torch.randn(1, 40, size) if name == "recogniser" else torch.randn(1, 3, size, size)
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.1)
        norm.running_var.uniform_(0.1, 0.5)
    return model.eval().requires_grad_(False), x


def run_pnnx(model, x, folder, *, fp16=False):
    """The path of the ncnn model that pnnx makes."""
    with torch.enable_grad():  # or PyTorch would trace its fused encoder layer
        torch.jit.trace(model, x.clone().requires_grad_(), check_trace=False).save(folder / "traced.pt")
    command = [
        Path(pnnx.__file__).with_name("pnnx"),
        "traced.pt",
        f"inputshape={list(x.shape)}".replace(" ", ""),
        f"fp16={fp16:d}",
    ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "traced.ncnn.param"
