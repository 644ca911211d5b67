"""The interpreter's speed against ONNX's reference evaluator, and its memory against what is live.

Run as `python -m benchmarks.interpreter [--threads 2] [MODEL ...]`.
"""

import argparse
import statistics
import tracemalloc
from functools import partial

import mir
from benchmarks import engines, harness
from mir.analysis.cost import cost_of
from tests.support.models import example_inputs, named_model

MODELS = ("resnet50", "mobilenetv2", "vit", "minilm")


def speed(models: list[str], threads: int, rounds: int) -> str:
    rows, ratios = [], []
    for name in models:
        arguments = named_model(name), example_inputs(name), threads
        contenders = {
            "mir": partial(engines.mir_interpreter, *arguments),
            "reference": partial(engines.onnx_reference, *arguments),
        }
        ours, theirs = harness.measure(contenders, threads=threads, rounds=rounds).values()
        ratios.append(theirs.seconds / ours.seconds)
        rows.append([name, f"{ours.milliseconds:.0f}", f"{theirs.milliseconds:.0f}", f"{ratios[-1]:.1f}x"])
    rows.append(["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.1f}x"])
    return harness.table(["Model", "mir (ms)", "ReferenceEvaluator (ms)", "Ratio"], rows)


def memory(name: str) -> list[str]:
    """By tracemalloc, which sees numpy's arrays, but neither mapped files nor BLAS's own buffers."""
    path, feeds = named_model(name), example_inputs(name)
    shapes = {key: array.shape for key, array in feeds.items()}
    mir.run(mir.load(path, shapes=shapes), feeds)  # so that no import is counted
    tracemalloc.start()
    graph = mir.load(path, shapes=shapes)
    executor = mir.compile(graph, "interpreter")
    executor(feeds)  # reads the weights that load on first use
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    executor(feeds)
    added = tracemalloc.get_traced_memory()[1] - held
    tracemalloc.stop()
    cost = cost_of(graph)
    megabytes = [f"{size / 1e6:.1f}" for size in (cost.weight_bytes, held, cost.peak_bytes, added)]
    return [name, *megabytes, f"{added / cost.peak_bytes:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    print(f"{harness.hardware()}; {options.threads} threads\n")
    print(speed(options.models, options.threads, options.rounds), end="\n\n")
    header = ["Model", "Weights (MB)", "Heap kept (MB)", "Live activations (MB)", "A run adds (MB)", "Ratio"]
    print(harness.table(header, map(memory, options.models)))


if __name__ == "__main__":
    main()
