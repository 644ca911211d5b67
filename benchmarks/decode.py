"""4-bit decoding beside llama.cpp and ONNX Runtime.

python -m benchmarks.decode [--threads N] [--model NAME]

The model is any of Hugging Face's with Llama's architecture. llama.cpp must be built for this CPU:
`pip install --no-binary llama-cpp-python llama-cpp-python`. Without it, ONNX Runtime is the only peer.
"""

import argparse
import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Measurement, hardware, measure, table
from tests.support.decoders import SMOLLM, genai_model, gguf_model

PROMPT, LONG, TOKENS_IN_A_RUN = 128, 1024, 64
CASES = {"ms a token": PROMPT, f"at {LONG:,} positions": LONG, f"a prompt of {PROMPT}, ms": None}

Decoder = Callable[[np.ndarray, int], np.ndarray]
"""Takes tokens and the position of the first, which is 0 for a new text. Gives the last one's logits."""


def _feeds(tokens: np.ndarray, position: int) -> dict[str, np.ndarray]:
    return {"input_ids": tokens[None], "attention_mask": np.ones((1, position + len(tokens)), np.int64)}


def with_mir(path: Path, threads: int) -> Decoder:
    import mir

    stream = mir.compile(mir.load(path), threads=threads).stream()

    def decode(tokens: np.ndarray, position: int) -> np.ndarray:
        if not position:
            stream.reset()
        return stream(_feeds(tokens, position))["logits"][0, -1]

    return decode


def with_onnxruntime(path: Path, threads: int) -> Decoder:
    """Each cache is one buffer for the input and the output, as onnxruntime-genai binds it."""
    import json

    from onnxruntime import InferenceSession, OrtValue, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = threads
    session = InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    sizes = json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]
    shape = (1, sizes["num_key_value_heads"], LONG + TOKENS_IN_A_RUN, sizes["head_size"])
    names = [each.name for each in session.get_inputs() if each.name.startswith("past_key_values")]
    caches = {name: OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for name in names}
    binding = session.io_binding()
    binding.bind_output("logits")
    for name, cache in caches.items():
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)

    def decode(tokens: np.ndarray, position: int, caches: object = caches) -> np.ndarray:
        feeds = _feeds(tokens, position)
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()[0, -1]

    return decode


def with_llama_cpp(path: Path, threads: int) -> Decoder:
    """Through its C interface, with its own defaults. It computes logits for a prompt's last token only."""
    import ctypes

    import llama_cpp as llama
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = LONG + TOKENS_IN_A_RUN, threads, threads
    context = llama.llama_init_from_model(model, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def decode(tokens: np.ndarray, position: int) -> np.ndarray:
        if not position:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
        given = (ctypes.c_int32 * len(tokens))(*tokens.tolist())
        if llama.llama_decode(context, llama.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama.cpp refused the tokens")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))

    return decode


def engine(load: Callable[[], Decoder], length: int | None) -> Callable[[], object]:
    """One token after a text of `length` or a little more; or with no length, a prompt.

    Now and then a call reads the text anew. The first decile of the times leaves those out.
    """
    decode, tokens = load(), np.random.default_rng(0).integers(100, 500, LONG + TOKENS_IN_A_RUN)
    if length is None:
        return lambda: decode(tokens[:PROMPT], 0).argmax()
    positions = itertools.cycle(range(length, length + TOKENS_IN_A_RUN))

    def next_token() -> object:
        if (position := next(positions)) == length:
            for start in range(0, length, PROMPT):
                decode(tokens[start : start + PROMPT], start).argmax()
        return decode(tokens[position : position + 1], position).argmax()

    return next_token


def report(results: dict[str, dict[str, Measurement]]) -> str:
    figures = {
        name: [
            *(case[name].milliseconds for case in results.values()),
            max(case[name].peak_bytes for case in results.values()) / 2**20,
        ]
        for name in next(iter(results.values()))
    }
    best = np.min([row for name, row in figures.items() if name != "mir"], axis=0)
    rows = [[name, *(f"{x:.1f}" if x < 100 else f"{x:.0f}" for x in row)] for name, row in figures.items()]
    rows.append(["mir / the better peer", *(f"{ratio:.2f}" for ratio in figures["mir"] / best)])
    return table(["", *results, "peak, MiB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--model", default=SMOLLM)
    arguments = parser.parse_args()
    onnx_path, threads = genai_model(arguments.model, "int4"), arguments.threads
    loaders = {
        "mir": partial(with_mir, onnx_path, threads),
        "ONNX Runtime, int4": partial(with_onnxruntime, onnx_path, threads),
    }
    if importlib.util.find_spec("llama_cpp"):
        loaders["llama.cpp, Q4_0"] = partial(with_llama_cpp, gguf_model(arguments.model), threads)
    results = {
        title: measure(
            {name: partial(engine, load, length) for name, load in loaders.items()}, threads=threads, rounds=6
        )
        for title, length in CASES.items()
    }
    print(f"{arguments.model}, {threads} threads. {hardware()}\n\n{report(results)}")


if __name__ == "__main__":
    main()
