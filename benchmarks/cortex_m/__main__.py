"""Instructions and flash beside CMSIS-NN's, and RAM beside TFLite Micro's, for int8 .tflite models.

    python -m benchmarks.cortex_m --cmsis CMSIS-NN [--core cortex-m4] MODEL.tflite ...

It needs arm-none-eabi-gcc, qemu-system-arm, a checkout of ARM-software/CMSIS-NN, and tflite-micro.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import mir
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.runtime.samples import random_inputs

from . import board, cmsis

_ASK_TFLITE_MICRO = """
import sys
from tflite_micro.python.tflite_micro import runtime
config = runtime.InterpreterConfig.kAllocationRecording
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 24, intrepreter_config=config).print_allocations()
"""


def load(model: Path, rounding: str | None = None) -> Graph:
    """With a batch of 1."""
    shapes = {
        x.name: [size if isinstance(size, int) else 1 for size in x.dims] for x in mir.load(model).inputs
    }
    return mir.load(model, shapes=shapes, rounding=rounding)


def is_exact(run: board.Run, graph: Graph, steps: Sequence[dict[str, Array]]) -> bool:
    stream = mir.compile(graph, "interpreter").stream()
    pairs = zip(run.outputs, map(stream, steps))
    return not run.status and all(
        np.array_equal(ours[name], theirs[name]) for ours, theirs in pairs for name in ours
    )


def tflite_micro_arena(model: Path) -> int | None:
    """As its reference kernels need it on this machine. It holds the inputs, the outputs and the state."""
    report = subprocess.run(
        [sys.executable, "-c", _ASK_TFLITE_MICRO, model], capture_output=True, text=True
    ).stderr
    return int(found[1]) if (found := re.search(r"Arena allocation total (\d+)", report)) else None


def measure(model: Path, core: str, checkout: Path, library: Path, folder: Path) -> tuple[float, str]:
    """The ratio of instructions, and a row of the table."""
    graph, theirs = load(model), load(model, "tflite-micro")
    steps = [random_inputs(graph, seed=0)]
    mir.save(graph, folder / "net.c", target=core)
    ours = board.run(folder, core, graph, steps)
    header = (folder / "net.h").read_text()
    memory = {name: int(size) for name, size in re.findall(r"NET_(ARENA|STATE)_BYTES (\d+)", header)}
    ram = sum(memory.values()) + sum(
        array.nbytes for side in (steps[0], ours.outputs[0]) for array in side.values()
    )

    (folder / "peer").mkdir(exist_ok=True)
    cmsis.write(theirs, folder / "peer", has_helium=core == "cortex-m55")
    compiler = [*board.gcc(core), "-O2", f"-I{checkout}/Include"]
    peer = board.run(folder / "peer", core, theirs, steps, compiler, [str(library)])
    if not is_exact(ours, graph, steps):
        raise SystemExit(f"{model}: mir's C gives wrong numbers")
    ratio, arena = ours.instructions / peer.instructions, tflite_micro_arena(model)
    cells = [
        model.stem + ("" if is_exact(peer, theirs, steps) else " (CMSIS-NN's outputs differ)"),
        *(f"{ours.instructions:,}", f"{peer.instructions:,}", f"{ratio:.2f}"),
        *(f"{ours.flash:,}", f"{ours.flash / peer.flash:.2f}"),
        *(f"{memory['ARENA']:,}", f"{ram:,}", f"{arena:,}" if arena else "fails", f"{ours.stack}"),
    ]
    return ratio, f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cmsis", type=Path, required=True, help="a checkout of CMSIS-NN")
    parser.add_argument("--core", choices=board.BOARDS, default="cortex-m4")
    parser.add_argument("--build", type=Path, help="a folder that keeps what is built, for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        build, checkout = (
            (arguments.build or Path(scratch)).resolve() / arguments.core,
            arguments.cmsis.resolve(),
        )
        library, ratios = cmsis.build_library(checkout, arguments.core, build / "library"), []
        print("| Model | Instructions | CMSIS-NN | Ratio | Flash | Ratio ", end="")
        print("| Arena | All RAM | TFLite Micro | Stack |")
        print("|---|" + "--:|" * 9)
        for model in arguments.models:
            (build / model.stem).mkdir(exist_ok=True)
            ratio, row = measure(model, arguments.core, checkout, library, build / model.stem)
            ratios.append(ratio)
            print(row, flush=True)
    print(f"\nGeometric mean of the ratios of instructions: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
