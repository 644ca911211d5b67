"""A damaged model that mir can run becomes a .tflite file that LiteRT takes, or gets one message."""

import functools
from unittest import mock

import mir
from mir.backends.interpreter.control import ControlKernels
from mir.runtime.samples import random_inputs
from tests.backends.tflite.oracle import litert, step

from .formats import FORMATS


def _trial(format, folder, rng):
    path = folder / "converted.tflite"
    try:
        graph = mir.load(format.write_damaged(folder, rng))
        mir.save(graph, path)
    except mir.MirError:
        return False
    if format in (FORMATS["tflite"], FORMATS["mir"]):
        return True  # A TFLite operator is written as it was read, so LiteRT may refuse it as before.
    try:
        with mock.patch.object(ControlKernels, "_iterations_left", 1000):  # The real limit takes minutes.
            mir.run(graph, feeds := random_inputs(graph))
    except mir.MirError:
        return True
    step(litert(path.read_bytes(), "optimized"), feeds)
    return True


_SOURCES = ("onnx", "onnx-nodes", "pt2", "paddle", "caffe", "ncnn", "pnnx", "tflite", "mir")
TARGETS = {f"{name}-to-tflite": functools.partial(_trial, FORMATS[name]) for name in _SOURCES}
QUICK_TRIALS = {"tflite-to-tflite": 15}
