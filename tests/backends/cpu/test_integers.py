"""int16 activations, the int8 LSTM and integer resizing are compiled, with the interpreter's bits."""

import re

import pytest

import mir
from tests.backends.tflite import cases as tflite_cases

from .embedded import cases
from .support import assert_agrees, side_by_side

pytestmark = pytest.mark.frameworks  # for their length
CHOSEN = re.compile(
    r"resize-\w*int\d+-(plain|halfPixelCenters)-Bilinear"
    r"|sequence_lstm-int8-(plain-True|(coupled|peephole|projection)-False)"
    r"|batch_matmul-int\d+-True|joining-\w*int|(prelu|quantize)-int16|softmax-\('int16'.*0.7"
)


def test_int16_layers():
    graph, all_feeds = cases.build("int16")
    compiled = mir.compile(graph, threads=2)
    for feeds in all_feeds:
        assert_agrees(compiled, feeds)


def test_tflite_cases(tmp_path):
    graphs = {}
    for at, name in enumerate(filter(CHOSEN.match, tflite_cases.CASES)):
        model, folder = tflite_cases.build_case(name), tmp_path / str(at)
        folder.mkdir()
        shapes = {each: array.shape for each, array in model.main.feeds.items()}
        graphs[name] = mir.load(model.save(folder), shapes=shapes), model.main.feeds
    graph, feeds = side_by_side(graphs)
    assert_agrees(mir.compile(graph), feeds)
