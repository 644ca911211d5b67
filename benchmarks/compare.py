"""The memory and time of a comparison against those of one run, and the time that a picture takes.

Run as `python -m benchmarks.compare [MODEL ...]`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mir
from benchmarks import harness
from mir.core.types import Array
from tests.support.models import example_inputs, named_model

MODELS = ("mobilenetv2", "resnet50", "vit", "minilm", "piper")
PICTURES = (".svg", ".png", ".html")


def one_run(path: Path, feeds: dict[str, Array]) -> Callable[[], object]:
    return partial(mir.run, mir.load(path), feeds)


def comparison(path: Path, feeds: dict[str, Array], *, share_weights: bool) -> Callable[[], object]:
    graph = mir.load(path)
    return partial(mir.compare, graph, graph.copy() if share_weights else mir.load(path), feeds=feeds)


def costs(name: str) -> list[str]:
    """A copy shares its weights, which leaves what the comparison itself adds."""
    arguments = named_model(name), example_inputs(name)
    contenders: dict[str, harness.Engine] = {
        "run": partial(one_run, *arguments),
        "copy": partial(comparison, *arguments, share_weights=True),
        "file": partial(comparison, *arguments, share_weights=False),
    }
    run, copy, file = harness.measure(contenders, rounds=1).values()
    peaks = [f"{each.peak_bytes / run.peak_bytes:.2f}x" for each in (copy, file)]
    return [name, f"{run.peak_bytes / 1e6:.0f}", *peaks, f"{file.seconds / run.seconds:.1f}x"]


def drawing(name: str) -> list[str]:
    row = [name]
    with tempfile.TemporaryDirectory() as folder:
        for suffix in PICTURES:
            start = time.perf_counter()
            mir.save(mir.load(named_model(name)), Path(folder, f"model{suffix}"))
            row.append(f"{time.perf_counter() - start:.1f}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    models = parser.parse_args().models
    print(f"{harness.hardware()}; 1 thread\n")
    header = ["Model", "Peak of one run (MB)", "Compared with a copy", "With a second file", "Time"]
    print(harness.table(header, map(costs, models)), end="\n\n")
    print(harness.table(["Model", *(f"Load and {suffix} (s)" for suffix in PICTURES)], map(drawing, models)))


if __name__ == "__main__":
    main()
