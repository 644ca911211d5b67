"""The interpreter's integer kernels against LiteRT's reference kernels, on one thread.

Run as `python -m benchmarks.tflite [MODEL ...]`.
"""

import argparse
from functools import partial

import mir
from benchmarks import engines, harness
from tests.backends.tflite.oracle import random_feeds
from tests.support.models import shared_model

MODELS = (
    "mobilenet_v2_quantized_1x3x224x224",
    "pretrainedResnet_quant",
    "kws_ref_model",
    "trained_lstm_int8",
)


def speed(name: str, rounds: int) -> list[str]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    print(f"{harness.hardware()}; 1 thread\n")
    rows = [speed(name, options.rounds) for name in options.models]
    print(harness.table(["Model", "mir (ms)", "LiteRT reference (ms)", "Ratio"], rows))


if __name__ == "__main__":
    main()
