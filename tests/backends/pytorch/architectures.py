"""Architectures with small random weights. Each gives a module, inputs of two sizes, and dynamic axes."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

_TEXT = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 24,
}


class _FirstResult(nn.Module):
    def __init__(self, model, *names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)), **self.options)[0]


def _tokens(batch, length):
    ids = torch.randint(0, 50, (batch, length))
    mask = torch.ones_like(ids)
    mask[-1, length // 2 + 1 :] = 0
    return ids, mask


def _language(model, **options):
    module = _FirstResult(model, "input_ids", "attention_mask", **options)
    return module, _tokens(2, 5), _tokens(3, 9), (0, 1)


def _vision(model, size=32):
    return (
        _FirstResult(model, "pixel_values"),
        (torch.randn(2, 3, size, size),),
        (torch.randn(1, 3, size, size),),
        (0,),
    )


def bert():
    return _language(transformers.BertModel(transformers.BertConfig(**_TEXT)))


def llama():
    config = transformers.LlamaConfig(**_TEXT, num_key_value_heads=2)
    return _language(transformers.LlamaForCausalLM(config), use_cache=False)


def mixtral():
    config = transformers.MixtralConfig(**_TEXT, num_key_value_heads=2, num_local_experts=5)
    return _language(transformers.MixtralForCausalLM(config), use_cache=False)


def t5():
    config = transformers.T5Config(vocab_size=50, d_model=16, d_kv=4, d_ff=24, num_layers=1, num_heads=4)
    model = transformers.T5ForConditionalGeneration(config)
    module = _FirstResult(model, "input_ids", "attention_mask", "decoder_input_ids", use_cache=False)
    return module, (*_tokens(2, 5), _tokens(2, 3)[0]), (*_tokens(3, 40), _tokens(3, 21)[0]), (0, 1)


def convnext():
    config = transformers.ConvNextConfig(
        num_stages=2, hidden_sizes=[8, 12], depths=[1, 1], layer_scale_init_value=1.0
    )
    return _vision(transformers.ConvNextForImageClassification(config))


def swin():
    config = transformers.SwinConfig(
        image_size=40, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4
    )
    return _vision(transformers.SwinForImageClassification(config), 40)


def efficientnet():
    config = transformers.EfficientNetConfig(
        width_coefficient=0.25, depth_coefficient=0.1, hidden_dim=320, initializer_range=0.3
    )
    return _vision(transformers.EfficientNetForImageClassification(config), 64)


class _UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.ReLU(True)
            )

        self.first, self.second, self.third = block(3, 4), block(4, 8), block(8, 8)
        self.up, self.merge, self.head = nn.ConvTranspose2d(8, 8, 2, 2), block(16, 4), nn.Conv2d(8, 2, 1)

    def forward(self, image):
        fine = self.first(image)
        middle = self.second(F.max_pool2d(fine, 2))
        coarse = self.up(self.third(F.max_pool2d(middle, 2)))
        rows, columns = middle.size(2) - coarse.size(2), middle.size(3) - coarse.size(3)
        coarse = F.pad(coarse, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        merged = F.interpolate(self.merge(torch.cat([middle, coarse], 1)), fine.shape[2:], mode="bilinear")
        return self.head(torch.cat([fine, merged], 1))


def unet():
    return _UNet(), (torch.randn(2, 3, 18, 22),), (torch.randn(1, 3, 27, 34),), (0, 2, 3)


class _Detector(nn.Module):
    """A head as YOLO's: a grid made from the size, boxes decoded in place, and the best few kept."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU(True))
        self.pool, self.up = nn.MaxPool2d(5, 1, 2), nn.Upsample(scale_factor=2)
        self.heads = nn.ModuleList([nn.Conv2d(16, 14, 1), nn.Conv2d(8, 14, 1)])
        self.register_buffer("anchors", torch.rand(1, 2, 1, 1, 2) * 9)

    def decode(self, x, stride):
        batch, _, rows, columns = x.shape
        y = x.view(batch, 2, 7, rows, columns).permute(0, 1, 3, 4, 2).contiguous().sigmoid()
        grid = torch.stack(torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")[::-1], 2)
        y[..., :2] = (y[..., :2] * 2 - 0.5 + grid) * stride
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * self.anchors
        return y.view(batch, -1, 7)

    def forward(self, image):
        x = self.stem(F.pixel_unshuffle(image, 2))
        levels = torch.cat([x, self.pool(x)], 1), self.up(x)
        found = torch.cat([self.decode(self.heads[i](levels[i]), 4 >> i) for i in range(2)], 1)
        best = found[..., 4].topk(1).indices
        return found - found.gather(1, best[..., None].expand(-1, -1, 7))


def detector():
    return _Detector(), (torch.randn(2, 3, 16, 24),), (torch.randn(1, 3, 36, 20),), (0, 2, 3)


class _Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.tags = nn.Embedding(50, 6), nn.Linear(10, 4)
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)

    def forward(self, words):
        return self.tags(self.lstm(self.embed(words))[0]).log_softmax(-1)


def tagger():
    return _Tagger(), _tokens(2, 5)[:1], _tokens(3, 5)[:1], (0,)


def transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1)
    return model, (torch.randn(2, 5, 8),), (torch.randn(3, 1, 8),), (0, 1)


ARCHITECTURES = {
    each.__name__: each
    for each in (bert, llama, mixtral, t5, convnext, swin, efficientnet, unet, detector, tagger, transformer)
}
