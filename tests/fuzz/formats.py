"""For each format, `write(folder, rng)` writes a sound model, and `mutators` can damage each of its files."""

import functools
import shutil
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import mir
from mir import demo
from mir.backends.caffe.file.schema import StoredNet
from mir.backends.paddle.file.schema import ProgramMessage
from tests.backends.caffe import recorded
from tests.backends.caffe import test_against_opencv as caffe
from tests.backends.caffe.nets import write_net
from tests.backends.ncnn import cases as ncnn
from tests.backends.ncnn.nets import write_net as write_ncnn_net
from tests.backends.onnx import test_reader as onnx_texts
from tests.backends.onnx.models import parse
from tests.backends.tflite import cases as tflite
from tests.support.random_graphs import random_graph
from tests.support.sources import PROJECT
from tests.text.samples import EVERYTHING

from . import mutations

_BACKENDS = PROJECT / "tests" / "backends"


def _as_text(data, rng):
    return mutations.mutate_text(data.decode(), rng).encode()


def _as_message(message_class):
    return functools.partial(mutations.mutate_protobuf, message_class)


class Format(NamedTuple):
    write: Callable
    mutators: dict[str, Callable]
    """By suffix. The first is for the graph's file."""
    unchecked: tuple[type[Exception], ...] = ()
    """What a broken outer structure raises. For these, the general message about damage is enough."""

    def write_damaged(self, folder, rng):
        path = self.write(folder, rng)
        others = [file for suffix in list(self.mutators)[1:] for file in folder.glob(f"*{suffix}")]
        others = [file for file in others if file.stat().st_size]
        file = rng.choice([path] * 6 + others)
        mutate = mutations.mutate_bytes if rng.random() < 0.1 else self.mutators[file.suffix]
        file.write_bytes(mutate(file.read_bytes(), rng))
        return path


def _fixture(pattern, *companions):
    def write(folder, rng):
        source = rng.choice(sorted(_BACKENDS.glob(pattern)))
        for file in map(source.with_suffix, companions):
            if file.exists():
                shutil.copy(file, folder)
        return Path(shutil.copy(source, folder))

    return write


def _onnx(folder, rng):
    path = folder / "model.onnx"
    texts = [onnx_texts.LAYERS, onnx_texts.BRANCHES, onnx_texts.FUNCTIONS, onnx_texts.UNKNOWN]
    if rng.random() < 0.5:
        onnx.save(rng.choice([onnx.load(demo.MODEL), *map(parse, texts)]), path)
    else:
        mir.save(random_graph(rng.randrange(1000), steps=5), path)
    return path


@functools.cache
def _node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if case.model.ByteSize() < 3000]


def _onnx_node(folder, rng):
    """One of ONNX's own cases, with the inputs after the first as weights, so that they are changed too."""
    case = rng.choice(_node_cases())
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value, array in list(zip(case.model.graph.input, case.data_sets[0][0]))[1:]:
        if isinstance(array, np.ndarray | np.generic):
            model.graph.input.remove(value)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def _flatbuffer(suffix):
    return lambda folder, rng: tflite.build_case(rng.choice(list(tflite.CASES))).save(folder, suffix)


def _caffe(folder, rng):
    if rng.random() < 0.5:
        return recorded.build_case(rng.choice(list(recorded.CASES)), folder)[0]
    layers, shapes = rng.choice(caffe.CASES)
    blobs = {"y": [np.ones(shape) for shape in shapes]}
    return write_net(folder, (2, 4, 9, 8), layers, blobs, legacy=rng.random() < 0.2)


def _ncnn(folder, rng):
    return write_ncnn_net(folder, *rng.choice(rng.choice(ncnn.FAMILIES)))


def _graph(folder, rng):
    """Imported graphs bring the ops that random ones lack."""
    write = rng.choice([_onnx, _caffe, _flatbuffer(".tflite"), _flatbuffer(".tflite"), None])
    return mir.parse(EVERYTHING) if write is None else mir.load(write(folder, rng))


def _container(folder, rng):
    mir.save(_graph(folder, rng), folder / "model.mir")
    return folder / "model.mir"


def _text(folder, rng):
    (folder / "model.mir").write_text(str(_graph(folder, rng)), encoding="utf-8")
    return folder / "model.mir"


_JSON_ERRORS = (LookupError, TypeError, ValueError, AttributeError)
_BINDING_ERRORS = (struct.error, TypeError, ValueError)
_PARAMETERS = {".pdiparams": mutations.mutate_bytes}
FORMATS = {
    "onnx": Format(_onnx, {".onnx": _as_message(onnx.ModelProto)}),
    "onnx-nodes": Format(_onnx_node, {".onnx": _as_message(onnx.ModelProto)}),
    "tflite": Format(_flatbuffer(".tflite"), {".tflite": mutations.mutate_flatbuffer}, _BINDING_ERRORS),
    "circle": Format(_flatbuffer(".circle"), {".circle": mutations.mutate_flatbuffer}, _BINDING_ERRORS),
    "pt2": Format(_fixture("pytorch/fixtures/*.pt2"), {".pt2": mutations.mutate_zip}, _JSON_ERRORS),
    "pnnx": Format(
        _fixture("pnnx/fixtures/*.param", ".bin"), {".param": _as_text, ".bin": mutations.mutate_zip}
    ),
    "paddle": Format(
        _fixture("paddle/fixtures/*/*.json", ".pdiparams"), {".json": mutations.mutate_json, **_PARAMETERS}
    ),
    "paddle-legacy": Format(
        _fixture("paddle/fixtures/*/*.pdmodel", ".pdiparams"),
        {".pdmodel": _as_message(ProgramMessage), **_PARAMETERS},
    ),
    "caffe": Format(_caffe, {".prototxt": _as_text, ".caffemodel": _as_message(StoredNet)}),
    "ncnn": Format(_ncnn, {".param": _as_text, ".bin": mutations.mutate_bytes}),
    "mir": Format(_container, {".mir": mutations.mutate_container}),
    "text": Format(_text, {".mir": _as_text}),
}
