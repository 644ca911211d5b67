"""Files as editors and downloads leave them, in every format that has such a file."""

import pickle
import random

import pytest

import mir
from mir.runtime.samples import random_inputs
from tests.base.test_files import NO_MODELS

from .formats import FORMATS


def sound_model(format, folder, companion=""):
    """The first that has a file of that suffix, with weights in it."""
    for seed in range(100):
        (place := folder / str(seed)).mkdir()
        path = FORMATS[format].write(place, random.Random(seed))
        if any(file.stat().st_size > 400 for file in place.glob(f"*{companion}")):
            return path


@pytest.mark.parametrize("format", ["caffe", "ncnn", "pnnx", "paddle", "text"])
def test_a_text_saved_on_windows_reads_the_same(format, tmp_path):
    path = sound_model(format, tmp_path)
    expected = str(mir.load(path))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert str(mir.load(path)) == expected


@pytest.mark.parametrize(("content", "message"), NO_MODELS, ids=[message for _, message in NO_MODELS])
@pytest.mark.parametrize("format", ["caffe", "ncnn", "pnnx", "paddle", "paddle-legacy"])
def test_weights_that_were_not_downloaded_are_named(format, content, message, tmp_path):
    _, suffix = FORMATS[format].mutators
    path = sound_model(format, tmp_path, suffix)
    path.with_suffix(suffix).write_bytes(content)
    with pytest.raises(mir.MirError, match=f"{suffix}.*{message}"):
        graph = mir.load(path)
        mir.run(graph, random_inputs(graph))


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "onnx-nodes"])
def test_a_graph_of_any_format_pickles(format, tmp_path):
    graph = mir.load(sound_model(format, tmp_path))
    assert str(pickle.loads(pickle.dumps(graph))) == str(graph)
