"""The compiled back end beside ONNX Runtime, OpenVINO and LiteRT.

python -m benchmarks.cpu [--chart FILE.svg] [--threads N] [MODEL...]
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks import engines
from benchmarks.harness import Measurement, hardware, measure, table
from tests.support.models import SHARED_MODELS, example_inputs, named_model

GROUPS = {
    "float32": (
        *(
            "resnet50",
            "mobilenetv2",
            "efficientnet",
            "vit",
            "minilm",
            "distilgpt2",
            "whisper_encoder",
            "wav2vec2",
        ),
        *("piper", "silero", "detector", "classifier", "ultraface", "minilm-batch8", "resnet50-batch8"),
    ),
    "int8 ONNX": ("resnet50_qdq", "efficientnet_qdq", "minilm_int8"),
    "int8 TFLite": ("mobilenetv2-int8", "keywords-int8"),
}
WITH_OPENVINO = ("resnet50", "mobilenetv2", "vit", "minilm")
TFLITE_MODELS = {
    "mobilenetv2-int8": "mobilenet_v2_quantized_1x3x224x224.tflite",
    "keywords-int8": "kws_ref_model.tflite",
}
LARGE_BYTES = 50_000_000
IMAGE_MODELS = {
    "detector": ("PP-OCRv6_det_small.onnx", "x", (640, 640)),
    "classifier": ("ch_ppocr_mobile_v2.0_cls_mobile.onnx", "x", (48, 192)),
    "ultraface": ("ultraface_RFB-320.onnx", "input", (240, 320)),
}


class Result(NamedTuple):
    engines: Mapping[str, Measurement]
    """mir, then the peer that it is compared with, then any other."""
    first_start: float
    """Seconds to mir's first result, with an empty cache."""
    file_bytes: int

    def ratio(self, figure: str = "seconds") -> float:
        ours, peer, *_ = (getattr(each, figure) for each in self.engines.values())
        return ours / peer


Results = Mapping[str, Result]


def workload(name: str, scratch: Path) -> tuple[Path, dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    if name in IMAGE_MODELS:
        file, input_name, size = IMAGE_MODELS[name]
        return SHARED_MODELS / "onnx" / file, {input_name: rng.standard_normal((1, 3, *size), np.float32)}
    if name in TFLITE_MODELS:
        import mir

        path = SHARED_MODELS / "tflite" / TFLITE_MODELS[name]
        inputs = mir.load(path).inputs if path.exists() else ()
        shapes = {x.name: [size if isinstance(size, int) else 1 for size in x.shape] for x in inputs}
        return path, {name: rng.integers(-128, 128, shape, np.int8) for name, shape in shapes.items()}
    if name == "silero":
        feeds = {
            "input": rng.standard_normal((1, 576), np.float32),
            "state": np.zeros((2, 1, 128), np.float32),
        }
        return SHARED_MODELS / "onnx/silero_vad.onnx", feeds | {"sr": np.array(16_000)}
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


def race(name: str, path: Path, feeds: dict[str, np.ndarray], threads: int) -> Result:
    chosen = {
        "mir": engines.mir_cpu,
        "peer": engines.litert if path.suffix == ".tflite" else engines.onnxruntime,
    }
    if name in WITH_OPENVINO and importlib.util.find_spec("openvino"):
        chosen["OpenVINO"] = engines.openvino
    runners = {label: partial(engine, path, feeds, threads) for label, engine in chosen.items()}
    first = measure({"mir": runners["mir"]}, threads=threads, rounds=1, turn_seconds=0)["mir"]
    timed = measure(runners, threads=threads, rounds=4, turn_seconds=0.2)
    return Result(timed, first.start_seconds, path.stat().st_size)


def _mean(results: Iterable[Result], figure: str) -> str:
    ratios = [result.ratio(figure) for result in results]
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""


def speed_table(results: Results) -> str:
    rows: list[list[object]] = []
    for group, names in GROUPS.items():
        members = {name: results[name] for name in names if name in results}
        for name, result in members.items():
            times = [
                f"{each.milliseconds:.{1 if each.milliseconds > 1 else 3}f}"
                for each in result.engines.values()
            ]
            rows.append([name, *[*times, ""][:3], f"{result.ratio():.2f}"])
        if members:
            rows.append([f"**{group}, geometric mean**", "", "", "", _mean(members.values(), "seconds")])
    return table(["model", "mir, ms", "peer, ms", "OpenVINO, ms", "mir / peer"], rows)


def cost_table(results: Results) -> str:
    rows = []
    for name, result in results.items():
        ours, peer, *_ = result.engines.values()
        starts = [f"{x:.2f}" for x in (ours.start_seconds, peer.start_seconds, result.ratio("start_seconds"))]
        peaks = [f"{each.peak_bytes / 2**20:.0f}" for each in (ours, peer)]
        rows.append([name, f"{result.first_start:.1f}", *starts, *peaks, f"{result.ratio('peak_bytes'):.2f}"])
    large = [result for result in results.values() if result.file_bytes > LARGE_BYTES]
    means = _mean(large, "start_seconds"), "", "", _mean(large, "peak_bytes")
    rows.append(["**over 50 MB, geometric mean**", "", "", "", *means])
    header = ["first start, s", "cached, s", "peer, s", "mir / peer", "peak, MiB", "peer, MiB", "mir / peer"]
    return table(["model", *header], rows)


def chart(results: Results) -> str:
    """Bars of mir's time as a share of its peer's, as SVG."""
    left, top, row = 140, 36, 20
    unit = 440 / max(1.0, *(result.ratio() for result in results.values()))
    bottom = top + row * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{bottom + 30}"',
        '     font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Time relative to ONNX Runtime (TFLite files: LiteRT)</text>',
    ]
    for at, (name, result) in enumerate(results.items()):
        y, width = top + row * at, unit * result.ratio()
        parts.append(f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="14" fill="#1f5fa8"/>')
        parts.append(f'<text x="{left + width + 4:.0f}" y="{y + 11}">{result.ratio():.2f}</text>')
    even = f"{left + unit:.0f}"
    parts.append(f'<path d="M{even} {top - 4}V{bottom}" stroke="#555" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">as fast</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    known = [name for names in GROUPS.values() for name in names]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    results = {}
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, MIR_CACHE_DIR=scratch):
            path, feeds = workload(name, Path(scratch))
            if not path.exists():
                print(f"Skipped {name}: there is no {path}", file=sys.stderr)
                continue
            results[name] = race(name, path, feeds, arguments.threads)
            print(f"{name}: {results[name].ratio():.2f}", file=sys.stderr)
    print(hardware(), speed_table(results), cost_table(results), sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
