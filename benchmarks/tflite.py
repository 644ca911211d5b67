"""TFLite: the interpreter's integer kernels, and the files that mir writes.

python -m benchmarks.tflite interpreter [MODEL ...]     against LiteRT's reference kernels
python -m benchmarks.tflite convert PYTHON [MODEL ...]  against litert-torch, which that Python has
python -m benchmarks.tflite nodes                       ONNX's node cases, through the writer
python -m benchmarks.tflite devices PYTHON [FILE ...]   in tflite-micro and ethos-u-vela, which it has
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import mir
from benchmarks import engines, harness
from mir.backends.tflite.writer import count_operators
from tests.backends.tflite.oracle import litert, random_feeds, step
from tests.support.models import example_inputs, shared_model, torch_model

INTERPRETED = (
    "mobilenet_v2_quantized_1x3x224x224",
    "pretrainedResnet_quant",
    "kws_ref_model",
    "trained_lstm_int8",
)
CONVERTED = ("mobilenetv2", "resnet50", "vit")
ON_DEVICES = (
    "tflite/kws_ref_model.tflite",
    "tflite/mobilenet_v2_quantized_1x3x224x224.tflite",
    "tflite/person_detect.tflite",
    "caffe/ultraface_RFB-320.prototxt",
    "paddle/ppocr_cls_pir",
)

_LITERT_TORCH = """
import sys, torch, litert_torch
program = torch.export.load(sys.argv[1])
litert_torch.convert(program.module(), program.example_inputs[0]).export(sys.argv[2])
"""
_MICRO = """
import json, sys, numpy
from tflite_micro.python.tflite_micro import runtime
interpreter = runtime.Interpreter.from_file(sys.argv[1], arena_size=2**26)
interpreter.set_input(numpy.load(sys.argv[2]), 0)
interpreter.invoke()
print(json.dumps([interpreter.get_output(index).tolist() for index in range(int(sys.argv[3]))]))
"""


def interpreter_speed(name: str, rounds: int) -> list[str]:
    path = shared_model(f"tflite/{name}.tflite")
    arguments = path, random_feeds(mir.load(path), seed=0), 1
    contenders = {
        "mir": partial(engines.mir_interpreter, *arguments),
        "reference": partial(engines.litert, *arguments, reference_kernels=True),
    }
    ours, theirs = harness.measure(contenders, rounds=rounds).values()
    return [
        name,
        f"{ours.milliseconds:.1f}",
        f"{theirs.milliseconds:.1f}",
        f"{theirs.seconds / ours.seconds:.2f}x",
    ]


def _run(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def _processor_seconds(*command: object) -> float:
    """Of a whole process, imports included. Unlike the time on the clock, other load hardly moves it."""
    before = os.times()
    _run(*command)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def conversion(name: str, python: Path, folder: Path, rounds: int) -> list[str]:
    """Both start from the same .pt2 file."""
    import torch

    feeds, module = example_inputs(name), torch_model(name)
    tensors = tuple(map(torch.from_numpy, feeds.values()))
    source, ours, theirs = folder / "model.pt2", folder / "mir.tflite", folder / "peer.tflite"
    torch.export.save(torch.export.export(module, tensors), source)
    convert = Path(sys.executable).with_name("mir"), "convert", source, "-o", ours, "-O"
    verified, plain = _processor_seconds(*convert), _processor_seconds(*convert, "--no-verify")
    peer = _processor_seconds(python, "-c", _LITERT_TORCH, source, theirs)

    interpreter = litert(ours.read_bytes(), "xnnpack")
    names = [each["name"] for each in interpreter.get_input_details()]
    actual, *_ = step(interpreter, dict(zip(names, feeds.values(), strict=True))).values()
    expected = module(*tensors).numpy()
    contenders = {path.stem: partial(engines.litert, path, feeds, 1) for path in (ours, theirs)}
    mine, other = harness.measure(contenders, rounds=rounds).values()
    return [
        name,
        f"{plain:.1f} ({verified:.1f})",
        f"{peer:.1f}",
        f"{peer / plain:.0f}x ({peer / verified:.0f}x)",
        f"{count_operators(ours)} / {count_operators(theirs)}",
        f"{mine.milliseconds:.1f} / {other.milliseconds:.1f}",
        f"{np.abs(actual - expected).max() / np.abs(expected).max():.0e}",
    ]


def node_cases(folder: Path) -> str:
    from tests.backends.tflite.writer.node_cases import converts, numeric_cases

    outcomes = Counter(converts(case, folder) for case in numeric_cases())  # A wrong one raises.
    converted, count = outcomes[True], outcomes.total()
    return f"{converted} of {count} convert ({converted / count:.0%}), and none is wrong"


def on_devices(source: Path, python: Path, folder: Path) -> list[object]:
    """A float model is quantized on noise, which is enough to see where its operators run."""
    graph = mir.load(source)
    shapes = {x.name: [dim if isinstance(dim, int) else 1 for dim in x.shape] for x in graph.inputs}
    graph = mir.load(source, shapes=shapes)
    if not any(x.quantization for op in graph.operations for x in op.outputs):
        graph = mir.quantize(graph, [random_feeds(graph, seed) for seed in range(4)], strict=True, io="int8")
    path = folder / "device.tflite"
    mir.save(graph, path, io_layout="NHWC")
    feeds = random_feeds(mir.load(path), seed=9)
    expected = step(litert(path.read_bytes()), feeds).values()
    np.save(folder / "input.npy", *feeds.values())
    actual = json.loads(_run(python, "-c", _MICRO, path, folder / "input.npy", len(expected)))
    steps = max(np.abs(np.array(ours) - theirs).max() for ours, theirs in zip(actual, expected, strict=True))
    report = _run(
        python.with_name("vela"), path, "--accelerator-config", "ethos-u55-128", "--output-dir", folder
    )
    on_processor = re.search(r"CPU operators = (\d+)", report)
    return [source.name, count_operators(path), steps, on_processor and on_processor[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=6)
    parts = parser.add_subparsers(dest="part")
    parser.set_defaults(part="interpreter", models=[])
    parts.add_parser("nodes")
    for name in ("interpreter", "convert", "devices"):
        part = parts.add_parser(name)
        if name != "interpreter":
            part.add_argument("python", type=Path)
        part.add_argument("models", nargs="*")
    options = parser.parse_args()
    print(f"{harness.hardware()}; 1 thread\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.part == "nodes":
            print(node_cases(folder))
            return
        if options.part == "interpreter":
            header = ["Model", "mir (ms)", "LiteRT reference (ms)", "Ratio"]
            rows = [interpreter_speed(each, options.rounds) for each in options.models or INTERPRETED]
        elif options.part == "convert":
            header = ["Model", "mir (s)", "litert-torch (s)", "Ratio", "Operators", "In LiteRT (ms)", "Error"]
            rows = [
                conversion(each, options.python, folder, options.rounds)
                for each in options.models or CONVERTED
            ]
        else:
            header = ["Model", "Operators", "TFLite Micro from LiteRT (steps)", "Left off the NPU"]
            sources = [Path(each) for each in options.models] or map(shared_model, ON_DEVICES)
            rows = [on_devices(each, options.python, folder) for each in sources]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
