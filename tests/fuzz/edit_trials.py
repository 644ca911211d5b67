"""Another batch size gives what the original gives sample by sample, or the op in its way is named."""

import re

import numpy as np

import mir
from mir import edit
from mir.runtime.samples import random_inputs
from mir.text.resizing import resized

from .formats import FORMATS


def _batch_trial(formats, folder, rng):
    """`set_batch` runs its result beside the original. That must never be what refuses it."""
    try:
        graph = mir.load(FORMATS[rng.choice(formats)].write(folder, rng))
        feeds = random_inputs(graph, other_sizes=rng.random() < 0.5)
        graph = resized(graph, [feeds[x.name].shape for x in graph.inputs])
        mir.run(graph, feeds)
    except mir.MirError:
        return False
    (folder / "graph.txt").write_text(str(graph), encoding="utf-8")
    try:
        batched = edit.set_batch(graph, rng.choice([6, "batch"]))
    except mir.MirError as error:
        if re.search("the batch cannot pass through|no input of the model|has no samples", str(error)):
            return False
        raise
    batched.verify()
    with np.errstate(all="ignore"):
        mir.run(batched, random_inputs(batched, other_sizes=True))
    return True


TARGETS = {
    "batch": lambda folder, rng: _batch_trial(["onnx", "tflite", "caffe", "ncnn"], folder, rng),
    "batch-nodes": lambda folder, rng: _batch_trial(["onnx-nodes"], folder, rng),
}
QUICK_TRIALS = {"batch": 25}
