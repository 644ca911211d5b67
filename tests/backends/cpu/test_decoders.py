"""Small decoders from each exporter, run as streams. PyTorch's own generation is the reference."""

import runpy
import sys

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close
from tests.support.models import shared_model

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("error:.*slower interpreter")]

PROMPT, STEPS, LAYERS = [5, 17, 3, 80, 41, 9, 62], 64, 2
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
PAIRS = {f"past_key_values.{entry}": f"present.{entry}" for entry in CACHE}


def language_model(family="Llama", **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        **sizes,
        **settings,
        vocab_size=128,
        num_hidden_layers=LAYERS,
        max_position_embeddings=128,
        initializer_range=0.3,
        tie_word_embeddings=True,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def greedy_in_pytorch(model):
    import torch

    tokens = list(PROMPT)
    for _ in range(STEPS):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert len(set(tokens)) > 20, "a model that repeats itself would show little"
    return tokens


def text_feeds(stream, new, position):
    feeds = {
        "input_ids": np.array([new]),
        "attention_mask": np.ones((1, position + len(new)), np.int64),
        "position_ids": position + np.arange(len(new))[None],
    }
    return {name: array for name, array in feeds.items() if stream.graph.has_name(name)}


def greedy(stream):
    tokens, position = list(PROMPT), 0
    for _ in range(STEPS):
        logits, *_ = stream(text_feeds(stream, tokens[position:], position)).values()
        position = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def kernels_of_a_step(stream, position):
    """Also checks that the caches stay where they are, and that nothing of their size is copied."""
    before = [array.ctypes.data for array in stream.held().values()]
    steps = stream.profile(feeds := text_feeds(stream, [1], position))
    stream(feeds)
    assert [array.ctypes.data for array in stream.held().values()] == before
    attention = [step.op_types[0] for step in steps if step.kernel == "attention_parts" and step.flops]
    assert attention == ["BandedAttention"] * LAYERS
    assert not any(step.fallback or step.op_types[0] in ("Reshape", "Broadcast") for step in steps[-20:])
    return {step.kernel for step in steps}


def exported(model):
    import torch

    from tests.support.torch_models import _LanguageModel

    ids, free = torch.ones(1, 3, dtype=torch.int64), torch.export.Dim.DYNAMIC
    past = [torch.zeros(1, 2, 5, 16, dtype=model.dtype) for _ in CACHE]
    arguments = (ids, torch.ones(1, 8, dtype=torch.int64), torch.arange(5, 8)[None], *past)
    axes = (*[{1: free}] * 3, tuple({2: free} for _ in CACHE))
    return torch.export.export(_LanguageModel(model), arguments, dynamic_shapes=axes)


def stream_of(graph):
    return mir.compile(graph).stream({x.name: y.name for x, y in zip(graph.inputs[3:], graph.outputs[1:])})


@pytest.fixture(scope="module")
def sliding():
    model = language_model("Mistral", sliding_window=12, head_dim=16)
    return exported(model), greedy_in_pytorch(model)


def test_from_torch_export(sliding):
    program, expected = sliding
    stream = stream_of(mir.load(program))
    assert greedy(stream) == expected
    kernels_of_a_step(stream, len(expected) - 1)


def test_from_torch_onnx_export(sliding, tmp_path):
    import torch

    program, expected = sliding
    names = {"input_names": ["input_ids", "attention_mask", "position_ids", *PAIRS]}
    torch.onnx.export(program, f=tmp_path / "m.onnx", output_names=["logits", *PAIRS.values()], **names)
    stream = mir.compile(mir.load(tmp_path / "m.onnx")).stream()
    assert greedy(stream) == expected
    kernels_of_a_step(stream, len(expected) - 1)


@pytest.mark.parametrize("scheme", ["weights4", "weights8"])
def test_after_quantizing_the_weights(sliding, scheme):
    graph = mir.quantize(mir.load(sliding[0]), scheme=scheme)
    stream = stream_of(graph)
    reference = mir.compile(graph, "interpreter").stream(stream.pairs)
    for new, position in ((PROMPT, 0), ([4], len(PROMPT))):
        feeds = text_feeds(stream, new, position)
        assert_close(stream(feeds), reference(feeds))
    assert "product" not in kernels_of_a_step(stream, len(PROMPT) + 1)


def test_in_bfloat16():
    import torch

    model = language_model().bfloat16()
    stream = stream_of(mir.load(exported(model)))
    stream(text_feeds(stream, PROMPT[:-1], 0))
    (logits,) = stream(text_feeds(stream, PROMPT[-1:], len(PROMPT) - 1)).values()
    expected = model(torch.tensor([PROMPT])).logits[:, -1:].float().numpy()
    assert_close(logits.astype(np.float32), expected, tolerance=0.05)
    assert "product" not in kernels_of_a_step(stream, len(PROMPT))


def built_by_genai(model, precision, folder, monkeypatch):
    import tokenizers
    import transformers

    model.save_pretrained(folder / "source")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "source")
    options = ["-i", folder / "source", "-o", folder, "-p", precision, "-e", "cpu", "-c", folder / "cache"]
    monkeypatch.setattr(sys, "argv", ["builder", *map(str, options)])
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    return folder / "model.onnx"


def test_from_onnxruntime_genai(tmp_path, monkeypatch):
    model = language_model()
    stream = mir.compile(mir.load(built_by_genai(model, "fp32", tmp_path, monkeypatch))).stream()
    assert greedy(stream) == greedy_in_pytorch(model)
    kernels_of_a_step(stream, len(PROMPT) + STEPS - 1)


def test_int4_from_onnxruntime_genai_rounds_as_onnxruntime_does(tmp_path, monkeypatch):
    import onnxruntime

    path = built_by_genai(language_model(), "int4", tmp_path, monkeypatch)
    stream = mir.compile(mir.load(path)).stream()
    feeds = stream.with_state(given := text_feeds(stream, PROMPT, 0))
    (expected,) = onnxruntime.InferenceSession(path).run(["logits"], feeds)
    assert_close(stream(given)["logits"], expected, tolerance=0.01)
    kernels = kernels_of_a_step(stream, len(PROMPT))
    assert {"packed_gather", "packed_int8_product"} <= kernels and "product" not in kernels


def test_whispers_decoder_with_its_cross_attention():
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"d_model": 64, "decoder_ffn_dim": 96, "encoder_ffn_dim": 8, "vocab_size": 128, "init_std": 0.3}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(
        **sizes, **heads, encoder_layers=1, decoder_layers=LAYERS, pad_token_id=0
    )
    decoder = transformers.WhisperModel(config).decoder.eval().requires_grad_(False)
    audio = torch.randn(1, 150, 64)
    crossed = decoder(torch.tensor([PROMPT]), encoder_hidden_states=audio, use_cache=True).past_key_values
    cross = [
        x.contiguous() for layer in crossed.cross_attention_cache.layers for x in (layer.keys, layer.values)
    ]

    class WithPast(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = decoder

        def forward(self, input_ids, past, cross):
            caches = transformers.DynamicCache(), transformers.DynamicCache()
            for cache, tensors in zip(caches, (past, cross)):
                for layer in range(LAYERS):
                    cache.update(*tensors[2 * layer : 2 * layer + 2], layer)
            both = transformers.EncoderDecoderCache(*caches)
            hidden = self.decoder(
                input_ids, encoder_hidden_states=audio, past_key_values=both, use_cache=True
            )[0]
            return hidden, *(x for layer in caches[0].layers for x in (layer.keys, layer.values))

    free, past = torch.export.Dim.DYNAMIC, [torch.zeros(1, 2, 5, 32) for _ in CACHE]
    axes = ({1: free}, [{2: free}] * len(past), [None] * len(cross))
    graph = mir.load(
        torch.export.export(WithPast(), (torch.tensor([PROMPT]), past, cross), dynamic_shapes=axes)
    )
    stream = mir.compile(graph).stream({x.name: y.name for x, y in zip(graph.inputs[1:], graph.outputs[1:])})
    fed = {x.name: tensor.numpy() for x, tensor in zip(graph.inputs[1 + len(past) :], cross)}
    parts = [
        next(iter(stream({"input_ids": [new], **fed}).values()))
        for new in (PROMPT[:5], PROMPT[5:6], PROMPT[6:])
    ]
    assert_close(
        np.concatenate(parts, 1), decoder(torch.tensor([PROMPT]), encoder_hidden_states=audio)[0].numpy()
    )
    steps = stream.profile({"input_ids": [[1]], **fed})
    assert sum(step.kernel == "attention_parts" for step in steps) == 2 * LAYERS
    assert not any(step.fallback for step in steps)


def test_silero_carries_its_recurrent_state():
    import onnxruntime

    path = shared_model("onnx/silero_vad.onnx")
    session, state = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128), np.float32)
    stream = mir.compile(mir.load(path)).stream({"state": "stateN"})
    for chunk in np.random.default_rng(0).standard_normal((8, 1, 576), np.float32) / 4:
        feeds = {"input": chunk, "sr": np.array(16000)}
        expected, state = session.run(None, feeds | {"state": state})
        np.testing.assert_allclose(stream(feeds)["output"], expected, atol=1e-5)
    assert_close(stream.state["state"], state)
