"""mir's ncnn files against pnnx's of the same PyTorch models, both in ncnn, in float32.

Run as `python -m benchmarks.ncnn [MODEL ...]`.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines, harness
from tests.backends.ncnn.nets import run_ncnn

WIDTH, SIZE = 48, 224


def speed(name: str, folder: Path, rounds: int) -> list[str]:
    import torch

    import mir
    from tests.backends.ncnn import torch_models

    model, x = torch_models.build(name, WIDTH, SIZE)
    graph = mir.load(torch.export.export(model, (x,)))
    mir.save(graph, folder / "ours.param")
    files = [(folder / "ours.param", graph.inputs[0].name), (torch_models.run_pnnx(model, x, folder), "in0")]
    contenders, layers = {}, []
    for path, input_name in files:
        blobs = {input_name: x[0].numpy()}
        (result,) = run_ncnn(path, blobs).values()
        np.testing.assert_allclose(result.ravel(), model(x).ravel(), rtol=1e-3, atol=1e-3)
        contenders[path.name] = partial(engines.ncnn, path, blobs, 1)
        layers.append(path.read_text().split()[1])
    ours, theirs = harness.measure(
        contenders, rounds=rounds, turn_seconds=0.1, clock=time.process_time
    ).values()
    times = f"{ours.milliseconds:.2f}", f"{theirs.milliseconds:.2f}", f"{theirs.seconds / ours.seconds:.2f}x"
    return [name, *layers, *times]


def main() -> None:
    from tests.backends.ncnn.torch_models import NAMES

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(NAMES))
    parser.add_argument("--rounds", type=int, default=16)
    options = parser.parse_args()
    print(f"{harness.hardware()}; CPU time on 1 thread\n")
    with tempfile.TemporaryDirectory() as folder:
        rows = [speed(name, Path(folder), options.rounds) for name in options.models]
    print(harness.table(["Model", "mir's layers", "pnnx's", "mir (ms)", "pnnx (ms)", "Speed"], rows))


if __name__ == "__main__":
    main()
