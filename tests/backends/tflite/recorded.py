"""What LiteRT gave for each case, so that tests can run without it.

After changing a case, record again: `python -m tests.backends.tflite.recorded`.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

from .cases import CASES, build_case
from .oracle import run_litert

PATH = Path(__file__).with_name("recorded.json")


def summary(array):
    """Integers by a digest of them all. Floats by their largest, and by three weighted means."""
    kind = f"{array.dtype}{list(array.shape)}".replace(" ", "")
    if array.dtype.kind != "f":
        return [kind, hashlib.sha256(array.tobytes()).hexdigest()[:12]]
    flat = array.reshape(-1).astype(np.float64)
    weights = np.random.RandomState(0).standard_normal((3, flat.size)) / np.sqrt(max(flat.size, 1))
    return [kind, *(float(f"{number:.7g}") for number in (np.abs(flat).max(initial=0), *weights @ flat))]


def record():
    lines = []
    for name in CASES:
        model = build_case(name)
        tensors = run_litert(model.to_bytes(), model.main.feeds)
        outputs = [tensors[model.main.table.tensors[index].name] for index in model.main.table.outputs]
        lines.append(f"{json.dumps(name)}: {json.dumps([summary(output) for output in outputs])}")
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
