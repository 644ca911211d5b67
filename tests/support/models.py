"""Real models for tests and benchmarks. They are other people's work, so none is stored in the project.

`python -m tests.support.models [NAME...]` fetches and exports them ahead of time.
"""

import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .sources import PROJECT

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SHARED_MODELS = Path(os.environ.get("MIR_SHARED_MODELS") or PROJECT.parent / "shared" / "models")
EXPORTS = Path(os.environ.get("MIR_EXPORTED_MODELS") or USER_CACHE / "mir-models")
_EXPORT_VERSION = "1"  # Raise this after changing a model's definition, so that it is exported again.

_PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
TORCH_MODELS = ("resnet50", "mobilenetv2", "vit", "distilgpt2", "whisper_encoder", "whisper_decoder")
NAMED_MODELS = (*TORCH_MODELS, *_PUBLISHED)
TIMM_MODELS = ("mobilenetv3", "efficientnet")
"""For the quantizer, and named like the others. They need `pip install --no-deps timm`."""
BENCHMARK_MODELS = ("wav2vec2", "resnet50_qdq", "efficientnet_qdq")
"""Named like the others too. A name with _qdq is the model as ONNX Runtime's static quantizer writes it."""

_GPT2_CACHE = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
_OUTPUT_NAMES = {
    "distilgpt2": ["logits", *(f"present.{entry}" for entry in _GPT2_CACHE)],
    "whisper_encoder": ["last_hidden_state"],
}


def shared_model(relative_path):
    """A file or folder in the collection at MIR_SHARED_MODELS. The test skips where that is absent."""
    if not SHARED_MODELS.is_dir():
        import pytest

        pytest.skip(f"no folder of real models at {SHARED_MODELS}; set MIR_SHARED_MODELS")
    path = SHARED_MODELS / relative_path
    if not path.exists():
        raise FileNotFoundError(path)
    return path


def named_model(name):
    """The ONNX file of one of NAMED_MODELS, downloaded or exported on first use."""
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(*_PUBLISHED[name])
        return Path(cached if isinstance(cached, str) else hf_hub_download(*_PUBLISHED[name]))

    from filelock import FileLock

    path = EXPORTS / _EXPORT_VERSION / f"{name}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                (_quantize if name.endswith("_qdq") else _export)(name, Path(scratch, path.name))
                os.replace(Path(scratch, path.name), path)
    return path


def torch_model(name):
    """One of TORCH_MODELS as a module in eval mode. It takes `example_inputs(name)` as tensors, in order."""
    from . import torch_models

    return getattr(torch_models, name)().eval().requires_grad_(False)


def example_inputs(name, *, batch=1, length=None, past=5, seed=0):
    """Seeded, valid inputs by name: at their defaults, the ones that the benchmarks use.

    `length` counts tokens or phonemes, and `past` the tokens in distilgpt2's cache. Of the exported models,
    only distilgpt2, whisper_decoder and wav2vec2 are dynamic in their ONNX files; the rest have a batch of 1.
    """
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.standard_normal((batch, *shape), dtype=np.float32)

    def tokens(low, high, default_length):
        return rng.integers(low, high, (batch, default_length if length is None else length), dtype=np.int64)

    match name.removesuffix("_qdq"):
        case "resnet50" | "mobilenetv2" | "vit" | "mobilenetv3" | "efficientnet":
            return {"pixel_values": normal(3, 224, 224)}
        case "minilm" | "minilm_int8":
            ids = tokens(1000, 30000, 128)
            return {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
        case "piper":
            ids = tokens(1, 130, 40)
            return {
                "input": ids,
                "input_lengths": np.full(batch, ids.shape[1], np.int64),
                "scales": np.array([0, 1, 0], np.float32),  # No noise, so the speech is repeatable.
            }
        case "distilgpt2":
            ids = tokens(0, 50257, 8)
            total = past + ids.shape[1]
            return {
                "input_ids": ids,
                "attention_mask": np.ones((batch, total), np.int64),
                "position_ids": np.tile(np.arange(past, total, dtype=np.int64), (batch, 1)),
                **{f"past_key_values.{entry}": normal(12, past, 64) for entry in _GPT2_CACHE},
            }
        case "wav2vec2":
            return {"input_values": normal(48_000 if length is None else length)}
        case "whisper_encoder":
            return {"input_features": normal(80, 3000) / 2}
        case "whisper_decoder":
            return {"input_ids": tokens(0, 50257, 8), "encoder_hidden_states": normal(1500, 384)}
    raise KeyError(f"no model is named {name!r}; there are {', '.join(NAMED_MODELS)}")


def _dynamic_axes(name):
    """For each input in order, the names of the axes that stay dynamic; None for a static model."""
    tokens = {0: "batch", 1: "length"}
    if name == "distilgpt2":
        return (tokens, {0: "batch", 1: "total"}, tokens, tuple({0: "batch", 2: "past"} for _ in _GPT2_CACHE))
    if name == "wav2vec2":
        return ({1: "samples"},)
    if name == "whisper_decoder":
        return (tokens, {0: "batch"})
    return None


def _quantize(name, path):
    """Calibrated on noise, so it serves to measure speed and not accuracy."""
    from onnxruntime import quantization

    samples = (example_inputs(name, seed=seed) for seed in (1, 2))
    quantization.quantize_static(
        named_model(name.removesuffix("_qdq")),
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _export(name, path):
    import torch

    dynamic_axes = _dynamic_axes(name)
    has_free_batch = dynamic_axes and 0 in dynamic_axes[0]
    inputs = example_inputs(name, batch=2 if has_free_batch else 1)  # PyTorch fixes any dim that is 1.
    torch.onnx.export(
        torch_model(name),
        tuple(map(torch.from_numpy, inputs.values())),
        path,
        input_names=list(inputs),
        output_names=_OUTPUT_NAMES.get(name, ["logits"]),
        dynamic_shapes=dynamic_axes,
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    for model_name in sys.argv[1:] or NAMED_MODELS:
        print(named_model(model_name), flush=True)
