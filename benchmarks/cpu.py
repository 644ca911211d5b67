"""The compiled back end beside ONNX Runtime, OpenVINO and LiteRT.

python -m benchmarks.cpu [--chart FILE.svg] [MODEL...]
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import engines
from benchmarks.harness import Measurement, hardware, measure, table
from tests.support.models import SHARED_MODELS, example_inputs, named_model

MAIN = ("resnet50", "mobilenetv2", "vit", "minilm")
OTHERS = (
    *("piper", "detector", "minilm-batch8", "resnet50-batch8", "mobilenetv2-int8"),
    *("classifier", "ultraface", "minilm_int8", "distilgpt2", "whisper_encoder"),
)
IMAGE_MODELS = {
    "detector": ("PP-OCRv6_det_small.onnx", "x", (640, 640)),
    "classifier": ("ch_ppocr_mobile_v2.0_cls_mobile.onnx", "x", (48, 192)),
    "ultraface": ("ultraface_RFB-320.onnx", "input", (240, 320)),
}
THREADS = (1, 2)

Results = Mapping[tuple[str, int], Mapping[str, Measurement]]


def workload(name: str, scratch: Path) -> tuple[Path, dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    if name in IMAGE_MODELS:
        file, input_name, size = IMAGE_MODELS[name]
        return SHARED_MODELS / "onnx" / file, {input_name: rng.standard_normal((1, 3, *size), np.float32)}
    if name == "mobilenetv2-int8":
        import mir

        path = SHARED_MODELS / "tflite/mobilenet_v2_quantized_1x3x224x224.tflite"
        return path, {mir.load(path).inputs[0].name: rng.integers(-128, 128, (1, 3, 224, 224), np.int8)}
    if name == "resnet50-batch8":
        return _with_batch(named_model("resnet50"), 8, scratch), example_inputs("resnet50", batch=8)
    model, _, batch = name.partition("-batch")
    return named_model(model), example_inputs(model, batch=int(batch or 1))


def _with_batch(path: Path, batch: int, scratch: Path) -> Path:
    """A classifier that was exported for one image, for more: its one Reshape flattens the features."""
    import onnx

    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    del model.graph.value_info[:]
    for node in model.graph.node:
        if node.op_type == "Reshape":
            node.CopyFrom(onnx.helper.make_node("Flatten", node.input[:1], node.output))
    onnx.save(model, scratch / path.name)
    return scratch / path.name


def race(path: Path, feeds: dict[str, np.ndarray], threads: int) -> dict[str, Measurement]:
    """The first engine after mir is the one that it is compared with."""
    peers = {"ONNX Runtime": engines.onnxruntime, "OpenVINO": engines.openvino}
    if path.suffix == ".tflite":
        peers = {"LiteRT": engines.litert}
    runners = {
        name: partial(engine, path, feeds, threads)
        for name, engine in {"mir": engines.mir_cpu, **peers}.items()
    }
    return measure(runners, threads=threads, rounds=6, turn_seconds=0.3)


def ratio(result: Mapping[str, Measurement], engine: str = "mir") -> float:
    return result[engine].seconds / list(result.values())[1].seconds


def speed_table(results: Results) -> str:
    rows: list[list[object]] = []
    for (name, threads), result in results.items():
        times = [f"{each.milliseconds:.1f}" for each in result.values()]
        rows.append([name, threads, *[*times, ""][:3], f"{ratio(result):.2f}"])
    for threads in THREADS:
        if all((name, threads) in results for name in MAIN):
            mean = statistics.geometric_mean(ratio(results[name, threads]) for name in MAIN)
            rows.append(["geometric mean of the first four", threads, "", "", "", f"{mean:.2f}"])
    return table(["model", "threads", "mir, ms", "peer, ms", "OpenVINO, ms", "mir / peer"], rows)


def cost_table(first: Results, later: Results) -> str:
    """The run on one thread began with an empty cache, and the one on two found the build there."""
    rows = []
    for (name, _), result in first.items():
        cached, peer, *_ = later[name, THREADS[1]].values()
        starts = [f"{each.load_seconds:.1f}" for each in (result["mir"], cached, peer)]
        rows.append([name, *starts, *(f"{each.peak_bytes / 2**20:.0f}" for each in (cached, peer))])
    return table(
        ["model", "first start, s", "cached, s", "peer's start, s", "peak, MiB", "peer's peak, MiB"], rows
    )


def chart(results: Results) -> str:
    """Bars of mir's time as a share of its peer's, as SVG."""
    names = list(dict.fromkeys(name for name, _ in results))
    left, top, row = 140, 50, 34
    unit = 420 / max(1.0, *map(ratio, results.values()))
    bottom, colours = top + row * len(names), dict(zip(THREADS, ("#1f5fa8", "#8fb8e3")))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{bottom + 30}"',
        '     font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Time relative to ONNX Runtime (int8: LiteRT)</text>',
    ]
    for at, threads in enumerate(THREADS):
        parts.append(f'<rect x="{left + 90 * at}" y="29" width="11" height="11" fill="{colours[threads]}"/>')
        parts.append(f'<text x="{left + 90 * at + 15}" y="39">{threads} thread{"s" * (threads > 1)}</text>')
    for (name, threads), result in results.items():
        y, width = top + row * names.index(name) + 14 * THREADS.index(threads), unit * ratio(result)
        if threads == THREADS[0]:
            parts.append(f'<text x="{left - 8}" y="{y + 18}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="13" fill="{colours[threads]}"/>')
        parts.append(f'<text x="{left + width + 4:.0f}" y="{y + 11}">{ratio(result):.2f}</text>')
    even = f"{left + unit:.0f}"
    parts.append(f'<path d="M{even} {top - 4}V{bottom}" stroke="#555" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">as fast</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MAIN + OTHERS)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    results = {}
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, MIR_CACHE_DIR=scratch):
            path, feeds = workload(name, Path(scratch))
            if not path.exists():
                print(f"Skipped {name}: there is no {path}")
                continue
            for threads in THREADS:
                results[name, threads] = race(path, feeds, threads)
    first = {key: result for key, result in results.items() if key[1] == THREADS[0]}
    print(hardware(), speed_table(results), cost_table(first, results), sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
