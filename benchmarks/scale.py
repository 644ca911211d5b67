"""How time and memory grow with the number of ops and with the size of the weights.

`python -m benchmarks.scale [CASE ...] [--ops N ...] [--megabytes N ...]`. Each case has a process of its own.
Times are CPU times. The 3 GB case needs about 10 GB of room in the temporary folder.
"""

import argparse
import multiprocessing
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import mir
from benchmarks.harness import hardware, peak_memory, table
from mir import ops
from mir.analysis.cost import cost_of
from mir.runtime.samples import random_inputs
from tests.support.large_graphs import LARGE_GRAPHS

Row = dict[str, str]
_LAYER_WIDTH = 2500  # 25 MB a layer


def stages(graph: mir.Graph, folder: Path) -> dict[str, Callable[[], object]]:
    onnx_file, mir_file = folder / "model.onnx", folder / "model.mir"
    feeds = random_inputs(graph)
    return {
        "optimise": lambda: mir.optimize(graph),
        "save .onnx": lambda: mir.save(graph, onnx_file),
        "load .onnx": lambda: mir.load(onnx_file),
        "save .mir": lambda: mir.save(graph, mir_file),
        "load .mir": lambda: mir.load(mir_file),
        "inputs": lambda: random_inputs(graph),
        "run": lambda: mir.run(graph, feeds),
        "cost": lambda: cost_of(graph),
        "compare": lambda: mir.compare(graph, graph, feeds=feeds),
        "diff": lambda: mir.diff(graph, graph),
        "extract": lambda: mir.extract(graph),
        "pickle": lambda: pickle.loads(pickle.dumps(graph)),
    }


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_ops(case: str, count: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        for work in stages(LARGE_GRAPHS[case](20), Path(folder)).values():  # for the imports
            work()
        baseline, built = peak_memory(), []
        times = {"infer": seconds(lambda: built.append(LARGE_GRAPHS[case](count)))}
        times |= {name: seconds(work) for name, work in stages(built[0], Path(folder)).items()}
    row = {name: f"{each / count * 1e6:.0f}" for name, each in times.items()}
    return (
        {"graph": case, "ops": f"{count:,}"} | row | {"kB": f"{(peak_memory() - baseline) / count / 1e3:.0f}"}
    )


def write_layers(path: Path, megabytes: int) -> None:
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", _LAYER_WIDTH))
    rng = np.random.default_rng(0)
    for _ in range(megabytes * 10**6 // (4 * _LAYER_WIDTH**2)):
        weights = rng.random((_LAYER_WIDTH, _LAYER_WIDTH), np.float32) / _LAYER_WIDTH
        x = graph.add(ops.Relu(graph.add(ops.MatMul(x, graph.constant(weights)))))
    graph.output(x, "y")
    mir.save(graph, path)


@contextmanager
def own_memory() -> Iterator[list[int]]:
    """Samples of the resident memory without mapped files, whose pages the system can take back."""
    process, done, samples = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.005):
            memory = process.memory_info()
            samples.append(memory.rss - getattr(memory, "shared", 0))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def time_weights(path: Path, stage: str) -> str:
    """From the file to the result, so each figure includes loading."""
    with tempfile.TemporaryDirectory() as folder, own_memory() as samples:
        work: dict[str, Callable[[mir.Graph], object]] = {
            "load": lambda graph: None,
            "cost": cost_of,
            "optimise": mir.optimize,
            "save .mir": lambda graph: mir.save(graph, Path(folder, "copy.mir")),
            "save .onnx": lambda graph: mir.save(graph, Path(folder, "copy.onnx")),
            "run": lambda graph: mir.run(graph, random_inputs(graph)),
        }
        taken = seconds(lambda: work[stage](mir.load(path)))
    return f"{taken:.1f} s, {max(samples) / 1e6:,.0f} MB"


def weight_rows(megabytes: int) -> Iterator[Row]:
    for suffix in (".mir", ".onnx"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model").with_suffix(suffix)
            isolated(write_layers, path, megabytes)
            names = ("load", "cost", "optimise", "save .mir", "save .onnx", "run")
            yield {"file": f"{megabytes:,} MB {suffix}"} | {n: isolated(time_weights, path, n) for n in names}


def isolated(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(title: str, rows: list[Row]) -> None:
    if rows:
        print(f"{title}\n\n{table(list(rows[0]), [list(row.values()) for row in rows])}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(LARGE_GRAPHS), help=", ".join(LARGE_GRAPHS))
    parser.add_argument("--ops", nargs="*", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--megabytes", nargs="*", type=int, default=[300, 3000])
    chosen = parser.parse_args()
    show(
        "Microseconds an op, and peak memory an op",
        [isolated(time_ops, case, count) for case in chosen.cases for count in chosen.ops],
    )
    show("Time and peak memory", [row for size in chosen.megabytes for row in weight_rows(size)])
    print(hardware())


if __name__ == "__main__":
    main()
