"""A damaged model or pattern works, or gets one message."""

import contextlib
import functools
import re
from unittest import mock

import numpy as np

import mir
from mir.backends.interpreter.control import ControlKernels
from mir.rewrite import Pattern, apply_rules
from mir.runtime.samples import random_inputs
from tests.cli.support import succeed

from .formats import FORMATS
from .mutations import mutate_text

_MATCH = '%k = "f"(v=(%s, 2), ...)\n%y = LeakyRelu(Mul(Add(%x, %k), 2), alpha=%a) : float32[R, 4]\nreturn %y'
_REPLACEMENT = "%t = Mul(Add(%x, %s), float32[1]{2})\nreturn Elu(%t, alpha=%a)"
_MATCHED = (
    'graph(%x: float32[N, 4]) { %k = "f"(v=(1, 2)) : float32[]; return LeakyRelu(Mul(Add(%x, %k), 2)) }'
)


def _model_trial(format, folder, rng):
    path = format.write_damaged(folder, rng)
    try:
        graph = mir.load(path)
    except mir.MirError as error:
        if isinstance(error.__cause__, MemoryError | RecursionError):
            raise
        if "mir does not expect" in str(error) and not isinstance(error.__cause__, format.unchecked):
            raise
        assert str(folder) in str(error), "the message names no file"
        return False
    graph.verify()
    _check_text_and_storage(graph, folder / "saved.mir")
    for use in (
        lambda: succeed("info", path),
        lambda: mir.save(graph, folder / "picture.dot"),
        lambda: _check_run(graph),
        lambda: mir.save(mir.optimize(graph), folder / "converted.onnx"),
        lambda: _check_ncnn_file(graph, folder / "converted.param"),
    ):
        with contextlib.suppress(mir.MirError):
            use()
    return True


def _check_text_and_storage(graph, path):
    text = str(graph)
    assert text.replace("\n", "").isprintable(), "the text form holds a control character"
    with contextlib.suppress(mir.MirError):  # Some readers meet damaged weights only when they are used.
        mir.save(graph, path)
    if path.exists():
        stored = str(mir.load(path))
        assert _without_keys(stored) == _without_keys(text), "the .mir file gives another graph"


def _check_ncnn_file(graph, path):
    if len(graph.operations) > 50:  # A larger fixture would take seconds.
        return
    mir.save(graph, path)
    try:
        mir.load(path)
    except mir.MirError as error:
        raise AssertionError(f"the ncnn file cannot be read back: {error}") from error


def _without_keys(text):
    """A file does not record which absent weights were shared."""
    return re.sub(r"\]\{@[^}]*\}", "]{...}", text)


def _check_run(graph):
    with mock.patch.object(ControlKernels, "_iterations_left", 1000):  # The real limit takes minutes.
        results = mir.run(graph, random_inputs(graph))
    for value in graph.outputs:
        result = results[value.name]
        if value.shape is not None and isinstance(result, np.ndarray):
            sizes = [size if isinstance(dim, int) else dim for dim, size in zip(value.shape, result.shape)]
            assert (result.ndim, tuple(sizes)) == (value.rank, value.shape), (
                f"{value.producer.type_name} gave {result.shape}, not {value.shape}"
            )


def _pattern_trial(folder, rng):
    texts, which = [_MATCH, _REPLACEMENT], rng.randrange(2)
    for _ in range(rng.randint(1, 2)):
        texts[which] = mutate_text(texts[which], rng)
    (folder / "pattern.txt").write_text("\n\n".join(texts), encoding="utf-8")
    graph = mir.parse(_MATCHED)
    try:
        report = apply_rules(graph, [Pattern(*texts)], limit=5)
    except mir.MirError:
        return False
    graph.verify()
    return report.changed


TARGETS = {name: functools.partial(_model_trial, format) for name, format in FORMATS.items()}
TARGETS["pattern"] = _pattern_trial

# Fewer where the fixtures are large. ONNX's node cases take too long to collect for a short run.
QUICK_TRIALS = {
    "onnx": 30,
    "tflite": 20,
    "circle": 10,
    "pt2": 5,
    "pnnx": 5,
    "paddle": 12,
    "paddle-legacy": 8,
    "caffe": 50,
    "ncnn": 40,
    "mir": 25,
    "text": 40,
    "pattern": 300,
}
