"""Nodes left, time taken and the exported model's speed in ONNX Runtime, beside onnxslim."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx

from benchmarks import engines
from benchmarks.harness import hardware, measure, table
from tests.support.models import example_inputs, named_model, shared_model


def with_mir(source: Path, target: Path) -> engines.Call:
    import mir

    return lambda: mir.save(mir.optimize(mir.load(source)), target)


def with_onnxslim(source: Path, target: Path) -> engines.Call:
    import onnxslim

    return lambda: onnx.save(onnxslim.slim(str(source)), target)  # given a target, it also prints a summary


def node_count(path: Path) -> int:
    return sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)


def image(name: str, *shape: int) -> engines.Feeds:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def main() -> None:
    models = {
        "minilm": (named_model("minilm"), example_inputs("minilm")),
        "piper": (named_model("piper"), example_inputs("piper")),
        "PP-OCR detector": (shared_model("onnx/PP-OCRv6_det_small.onnx"), image("x", 1, 3, 320, 320)),
        "PP-OCR classifier": (
            shared_model("onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
            image("x", 1, 3, 48, 192),
        ),
        "Ultraface": (shared_model("onnx/ultraface_RFB-320.onnx"), image("input", 1, 3, 240, 320)),
    }
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "mir.onnx"), Path(folder, "onnxslim.onnx")
        for name, (path, feeds) in models.items():
            tools = {"mir": partial(with_mir, path, ours), "onnxslim": partial(with_onnxslim, path, theirs)}
            tool = measure(tools, rounds=1)
            run = measure({str(p): partial(engines.onnxruntime, p, feeds, 1) for p in (path, ours)})
            counts = [node_count(each) for each in (path, theirs, ours)]
            ratios.append(counts[2] / counts[1])
            time_ratio = tool["mir"].seconds / tool["onnxslim"].seconds
            run_ratio = run[str(ours)].seconds / run[str(path)].seconds
            rows.append([name, *counts, f"{time_ratio:.2f}", f"{run_ratio:.2f}"])
    print(table(["model", "nodes", "onnxslim", "mir", "time / onnxslim's", "run time / original's"], rows))
    print(f"\nGeometric mean of nodes / onnxslim's: {geometric_mean(ratios):.2f}\n{hardware()}")


if __name__ == "__main__":
    main()
