"""How far SmolLM2-135M's predictions move under the weight-only schemes, beside llama.cpp's Q4_0.

`python -m benchmarks.quantize smollm [TEXT] [ROW...]`. TEXT is a file of English, by default Python's own
manual. Its first half calibrates, and its second tests. mir's files run in ONNX Runtime, against PyTorch in
float32. The Q4_0 weights come from llama.cpp's `gguf` package and run in PyTorch, so they are spared its
rounding of activations.
"""

import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mir
from benchmarks.harness import hardware, table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALIBRATION, TEST = (24, 128), (8, 256)
"""How many passages, of how many tokens."""
ROWS = {
    "weights4": ("weights4", False),
    "weights4, with data": ("weights4", True),
    "weights8": ("weights8", False),
}
"""Each scheme, and whether it is given the calibration text."""


def passages(tokens: np.ndarray, count: int, length: int) -> list[np.ndarray]:
    starts = np.linspace(0, len(tokens) - length, count).astype(int)
    return [tokens[None, start : start + length] for start in starts]


def rows_for(text: str, names: Sequence[str], folder: Path) -> Iterator[list[str]]:
    import gguf
    import onnxruntime
    import torch
    import transformers
    from scipy.special import log_softmax

    from tests.support.torch_models import smollm_logits

    torch.set_grad_enabled(False)
    tokens = np.array(transformers.AutoTokenizer.from_pretrained(MODEL)(text).input_ids)
    calibration = [{"input_ids": ids} for ids in passages(tokens[: len(tokens) // 2], *CALIBRATION)]
    tests = passages(tokens[len(tokens) // 2 :], *TEST)
    model = smollm_logits().eval()

    def in_pytorch(ids: np.ndarray) -> Any:
        return model(torch.from_numpy(ids)).numpy()

    truths = [log_softmax(in_pytorch(ids), axis=-1) for ids in tests]

    def divergence(logits_of: Callable[[np.ndarray], Any]) -> str:
        gaps = (
            np.exp(p) * (p - log_softmax(logits_of(ids), axis=-1))
            for ids, p in zip(tests, truths, strict=True)
        )
        return f"{np.mean([gap.sum(-1).mean() for gap in gaps]):.3g}"

    length = {1: torch.export.Dim("length", max=4096)}
    graph = mir.load(torch.export.export(model, (torch.from_numpy(tests[0]),), dynamic_shapes=(length,)))
    for name in names:
        scheme, has_data = ROWS[name]
        start = time.process_time()
        small = mir.quantize(graph, calibration if has_data else None, scheme)
        seconds = time.process_time() - start
        mir.save(small, path := folder / "model.onnx")
        session = onnxruntime.InferenceSession(path)
        score = divergence(lambda ids, run=session.run: run(None, {"input_ids": ids})[0])  # type: ignore[misc]
        yield [f"mir, {name}", score, f"{path.stat().st_size / 1e6:.1f}", f"{seconds:.0f}"]

    size = 0
    for name, weight in model.named_parameters():
        # llama.cpp keeps a tied table in 8 bits, and the norms in floats.
        kind = gguf.GGMLQuantizationType["F32" if weight.ndim < 2 else "Q8_0" if "embed" in name else "Q4_0"]
        stored = gguf.quantize(weight.numpy(), kind)
        weight.copy_(torch.from_numpy(gguf.dequantize(stored, kind).reshape(weight.shape)))
        size += stored.nbytes
    yield ["llama.cpp, Q4_0", divergence(in_pytorch), f"{size / 1e6:.1f}", ""]


def main(arguments: Sequence[str]) -> None:
    from pydoc_data.topics import topics

    logging.disable(logging.WARNING)
    names = [each for each in arguments if each in ROWS] or list(ROWS)
    files = [Path(each) for each in arguments if each not in ROWS]
    text = files[0].read_text(encoding="utf-8") if files else "\n".join(topics.values())
    with tempfile.TemporaryDirectory() as folder:
        print(
            table(
                ["quantizer", "KL divergence", "MB", "CPU seconds"], list(rows_for(text, names, Path(folder)))
            )
        )
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main(sys.argv[1:])
