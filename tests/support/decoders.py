"""Language models of Hugging Face, made once in the forms that onnxruntime-genai and llama.cpp read."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .models import EXPORTS

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

_GGUF_NAMES = {
    "model.layers": "blk",
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def _made_once(name, form, make):
    path = EXPORTS / f"{name.replace('/', '--')}.{form}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            os.replace(Path(scratch, path.name), path)
    return path


def _checkpoint(name):
    def make(folder):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        for part in (AutoModelForCausalLM, AutoTokenizer):
            part.from_pretrained(name).save_pretrained(folder)

    return _made_once(name, "checkpoint", make)


def genai_model(name, precision):
    """The ONNX file that onnxruntime-genai's builder writes, for "int4" or "fp32"."""

    def make(folder):
        options = [
            "-i",
            _checkpoint(name),
            "-o",
            folder,
            "-p",
            precision,
            "-e",
            "cpu",
            "-c",
            folder.with_name("cache"),
        ]
        subprocess.run(
            [sys.executable, "-m", "onnxruntime_genai.models.builder", *options],
            check=True,
            capture_output=True,
        )

    return _made_once(name, precision, make) / "model.onnx"


def gguf_model(name):
    """A Llama in Q4_0, with no tokenizer. llama.cpp's quantizer too keeps the output layer wider."""
    return _made_once(name, "gguf", lambda path: _write_gguf(_checkpoint(name), path))


def _write_gguf(checkpoint, path):
    import gguf
    import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
    from safetensors.numpy import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    output_layer = "token_embd" if config.get("tie_word_embeddings") else "output"
    for file in sorted(checkpoint.glob("*.safetensors")):
        for name, stored in load_file(file).items():
            for theirs, ours in _GGUF_NAMES.items():
                name = name.replace(theirs, ours)
            weight, layer = stored.astype(np.float32), name.split(".")[-2]
            if (
                layer in heads
            ):  # llama.cpp turns neighbouring pairs, and transformers the two halves of a head
                weight = (
                    weight.reshape(heads[layer], 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
                )
            kind = gguf.GGMLQuantizationType[
                "F32" if weight.ndim == 1 else "Q8_0" if layer == output_layer else "Q4_0"
            ]
            writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
