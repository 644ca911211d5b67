"""The named PyTorch models, wrapped to take and return plain tensors. Reach them through `torch_model`."""

import sys
from unittest import mock

import torch
import transformers


class _Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


class _LanguageModel(torch.nn.Module):
    """Given only `input_ids`, returns the logits; given a key-value cache, the new cache too."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask=None, position_ids=None, *past):
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "position_ids": position_ids}
        if not past:
            return self.model(**inputs, use_cache=False).logits
        cache = transformers.DynamicCache()
        for index, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, index)
        logits = self.model(**inputs, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class _WhisperEncoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.encoder = whisper.model.encoder

    def forward(self, input_features):
        return self.encoder(input_features).last_hidden_state


class _WhisperDecoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.decoder = whisper.model.decoder
        self.proj_out = whisper.proj_out

    def forward(self, input_ids, encoder_hidden_states):
        decoded = self.decoder(input_ids, encoder_hidden_states=encoder_hidden_states, use_cache=False)
        return self.proj_out(decoded.last_hidden_state)


def resnet50():
    return _Classifier(transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"))


def vit():
    return _Classifier(transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"))


def wav2vec2():
    return _Classifier(transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"))


def _timm_model(name):
    """timm imports torchvision, which its models do not use and which does not import beside this torch."""
    parts = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")
    stand_in = mock.MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (torch.nn.Module,), {}))
    added = [f"torchvision{part}" for part in parts if f"torchvision{part}" not in sys.modules]
    sys.modules.update(dict.fromkeys(added, stand_in))
    try:
        import timm
    finally:
        for module in added:
            del sys.modules[module]
    return timm.create_model(name, pretrained=True)


def mobilenetv3():
    return _timm_model("mobilenetv3_small_100.lamb_in1k")


def efficientnet():
    return _timm_model("efficientnet_b0.ra_in1k")


def mobilenetv2():
    """Untrained, with seeded weights, and with norms calibrated so that activations stay near unit scale."""
    config = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.MobileNetV2ForImageClassification(config)
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
                torch.nn.init.kaiming_normal_(module.weight)
            elif isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1.0)
                module.bias.uniform_(0.0, 1.0)
                module.momentum = 1.0
        model.train()(torch.randn(4, 3, 224, 224))
    return _Classifier(model)


def distilgpt2():
    return _LanguageModel(transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"))


def _whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder():
    return _WhisperEncoder(_whisper())


def whisper_decoder():
    return _WhisperDecoder(_whisper())


def smollm_logits():
    """Takes only `input_ids`."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return _LanguageModel(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
