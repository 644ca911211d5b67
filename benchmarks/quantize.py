"""The accuracy that the quantizer keeps, beside ONNX Runtime's quantizer and NNCF.

`python -m benchmarks.quantize IMAGES [MODEL...]`. IMAGES is a folder with one picture for each ImageNet
class, in class order when sorted, such as github.com/EliSchwartz/imagenet-sample-images. Every eighth sample
calibrates, and the others test, with each file in its own runtime.

`python -m benchmarks.quantize smollm` measures the weight-only schemes: see quantize_text.py.
"""

import contextlib
import functools
import io
import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import mir
from benchmarks import quantize_text
from benchmarks.engines import Feeds
from benchmarks.harness import hardware, table
from tests.support.models import named_model, shared_model

Results = list[list[np.ndarray]]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = ((0.5,) * 3, (0.5,) * 3)


class Case(NamedTuple):
    path: Path
    count: int
    sample: Callable[[int], Feeds]
    metric: str
    score: Callable[[Results, Results, Sequence[int]], float]
    """Of the results, the float model's results, and the samples' numbers."""


def as_batch(pixels: np.ndarray, mean: Sequence[float], deviation: Sequence[float]) -> np.ndarray:
    scaled = (pixels / 255 - mean) / deviation
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)


@functools.cache
def cropped(path: Path) -> np.ndarray:
    """The middle 224 of a short side of 256."""
    with Image.open(path) as file:
        side = min(file.size) * 224 / 256
        left, top = (file.width - side) / 2, (file.height - side) / 2
        box = (left, top, left + side, top + side)
        return np.asarray(file.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC, box))


@functools.cache
def sentences() -> list[str]:
    """English that every Python has: the first lines of its own manual's paragraphs."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return sorted({each.split(". ")[0] for each in paragraphs if len(each) > 80 and each[0].isalpha()})


def classifier(name: str, pictures: list[Path], statistics: Any = IMAGENET, every: int = 1) -> Case:
    def top1(results: Results, _: Results, labels: Sequence[int]) -> float:
        return float(
            np.mean(
                [logits.argmax() == label * every for (logits,), label in zip(results, labels, strict=True)]
            )
        )

    def sample(index: int) -> Feeds:
        return {"pixel_values": as_batch(cropped(pictures[index * every]), *statistics)}

    return Case(named_model(name), len(pictures) // every, sample, "top-1", top1)


def ultraface(pictures: list[Path]) -> Case:
    def sample(index: int) -> Feeds:
        with Image.open(pictures[index]) as file:
            return {"input": as_batch(np.asarray(file.convert("RGB").resize((320, 240))), *HALVES)}

    def faces_kept(results: Results, floats: Results, _: Sequence[int]) -> float:
        kept = []
        for (scores, boxes), (true_scores, true_boxes) in zip(results, floats, strict=True):
            is_face = true_scores[..., 1] > 0.7
            a, b = boxes[is_face], true_boxes[is_face]
            common = (np.minimum(a, b)[:, 2:] - np.maximum(a, b)[:, :2]).clip(0).prod(1)
            union = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - common
            kept += list((scores[..., 1][is_face] > 0.5) & (common > 0.8 * union))
        return float(np.mean(kept))

    path = shared_model("onnx/ultraface_RFB-320.onnx")
    return Case(path, len(pictures), sample, "faces kept, IoU > 0.8", faces_kept)


def text_detector(pictures: list[Path]) -> Case:
    def sample(index: int) -> Feeds:
        rng = np.random.default_rng(index)
        page = Image.fromarray(cropped(pictures[index]))
        for top in range(5, 200, 55):
            font = ImageFont.load_default(int(rng.integers(14, 36)))
            text = sentences()[rng.integers(len(sentences()))][: rng.integers(4, 16)]
            colours = (
                {"fill": "white", "stroke_fill": "black"}
                if rng.integers(2)
                else {"fill": "black", "stroke_fill": "white"}
            )
            ImageDraw.Draw(page).text(
                (int(rng.integers(60)), top), text, font=font, stroke_width=1, **colours
            )
        return {"x": as_batch(np.asarray(page), *HALVES)}

    def overlap(results: Results, floats: Results, _: Sequence[int]) -> float:
        ours, theirs = (np.array(each) > 0.3 for each in (results, floats))
        return float((ours & theirs).sum() / (ours | theirs).sum())

    return Case(shared_model("onnx/PP-OCRv6_det_small.onnx"), 200, sample, "IoU of the text", overlap)


def minilm() -> Case:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")

    def sample(index: int) -> Feeds:
        return dict(tokenizer(sentences()[index], truncation=True, max_length=64, return_tensors="np"))

    def cosine(results: Results, floats: Results, _: Sequence[int]) -> float:
        a, b = (np.array([tokens[0].mean(0) for (tokens,) in each]) for each in (results, floats))
        return float(np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))

    return Case(named_model("minilm"), 600, sample, "cosine of embeddings", cosine)


CASES: dict[str, Callable[[list[Path]], Case]] = {
    "efficientnet": functools.partial(classifier, "efficientnet"),
    "mobilenetv3": functools.partial(classifier, "mobilenetv3"),
    "ultraface": ultraface,
    "text_detector": text_detector,
    "minilm": lambda _: minilm(),
    "vit": functools.partial(classifier, "vit", statistics=HALVES, every=5),
}


def run_file(path: Path, samples: Iterator[Feeds], outputs: Sequence[str]) -> Results:
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(path)).get_signature_runner()
        return [[results[name] for name in outputs] for results in (runner(**feeds) for feeds in samples)]
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(path)
    return [session.run(outputs, feeds) for feeds in samples]


def with_onnxruntime(method: str, source: Path, samples: list[Feeds], target: Path) -> None:
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = iter(samples)

        def get_next(self) -> Feeds | None:
            return next(self.feeds, None)

    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # which scales for each channel need
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, target)
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    calibration = getattr(quantization.CalibrationMethod, method)
    quantization.quantize_static(target, target, Reader(), per_channel=True, calibrate_method=calibration)


def with_nncf(source: Path, samples: list[Feeds], target: Path) -> None:
    import nncf
    import onnx

    onnx.save(nncf.quantize(onnx.load(source), nncf.Dataset(samples), subset_size=len(samples)), target)


PEERS = {
    "ONNX Runtime, min-max": functools.partial(with_onnxruntime, "MinMax"),
    "ONNX Runtime, percentile": functools.partial(with_onnxruntime, "Percentile"),
    "NNCF": with_nncf,
}


def rows_for(name: str, case: Case, folder: Path, peers: Sequence[str] = tuple(PEERS)) -> Iterator[list[str]]:
    calibration = [case.sample(index) for index in range(0, case.count, 8)]
    tested = [index for index in range(case.count) if index % 8]
    graph = mir.load(case.path)
    outputs = [value.name for value in graph.outputs]
    floats = run_file(case.path, map(case.sample, tested), outputs)

    def row(tool: str, path: Path, seconds: float | None, layers: str = "") -> list[str]:
        results = floats if path == case.path else run_file(path, map(case.sample, tested), outputs)
        size = path.stat().st_size / case.path.stat().st_size
        score = f"{100 * case.score(results, floats, tested):.1f}"
        return [
            f"{name}: {case.metric}",
            tool,
            score,
            f"{size:.2f}",
            layers,
            "" if seconds is None else f"{seconds:.0f}",
        ]

    yield row("float", case.path, None)
    start = time.process_time()
    small = mir.quantize(graph, calibration)
    seconds = time.process_time() - start
    dtypes = Counter(op.inputs[0].dtype for op in small.operations if op.sums_products)
    for suffix in (".onnx", ".tflite"):
        mir.save(small, path := folder / f"{name}{suffix}")
        yield row(f"mir, {suffix}", path, seconds, f"{dtypes[np.dtype(np.int8)]} of {dtypes.total()}")
    for peer in peers:
        start = time.process_time()
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                PEERS[peer](case.path, calibration, path := folder / "peer.onnx")
            yield row(peer, path, time.process_time() - start)
        except Exception as error:
            print(f"{peer} fails on {name}: {type(error).__name__}: {error}"[:200], file=sys.stderr)


def main() -> None:
    if sys.argv[1:2] == ["smollm"]:
        quantize_text.main(sys.argv[2:])
        return
    if len(sys.argv) < 2:
        print(f"Skipped: give a folder of pictures.\n{__doc__}")
        return
    logging.disable(logging.WARNING)
    pictures = sorted(
        path for path in Path(sys.argv[1]).iterdir() if path.suffix.lower() in (".jpeg", ".jpg")
    )
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            row
            for name in sys.argv[2:] or CASES
            for row in rows_for(name, CASES[name](pictures), Path(folder))
        ]
    print(table(["model", "quantizer", "%", "size", "layers in int8", "CPU seconds"], rows))
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main()
