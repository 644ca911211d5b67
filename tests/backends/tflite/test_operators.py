"""Every operator against LiteRT's reference kernels."""

import json

import pytest

import mir
from mir.backends.tflite.reader import supported_ops

from . import recorded
from .cases import CASES, build_case
from .oracle import assert_agrees, run_litert

RECORDED = json.loads(recorded.PATH.read_text())


@pytest.mark.frameworks
@pytest.mark.parametrize("seed", ["", "again"])
@pytest.mark.parametrize("name", CASES)
def test_every_tensor_agrees_with_litert(name, seed, tmp_path):
    model = build_case(name, seed)
    expected = run_litert(model.to_bytes(), model.main.feeds)
    assert_agrees(mir.load(model.save(tmp_path)), model.main.feeds, expected)


@pytest.mark.parametrize("name", CASES)
def test_outputs_are_those_recorded_from_litert(name, tmp_path):
    model = build_case(name)
    graph = mir.load(model.save(tmp_path))
    graph.verify()
    for output, expected in zip(mir.run(graph, model.main.feeds).values(), RECORDED[name], strict=True):
        tolerance = 2e-5 * expected[1] if output.dtype.kind == "f" else 0
        assert recorded.summary(output) == pytest.approx(expected, abs=tolerance)


def test_every_supported_operator_has_a_test():
    in_cases = {op_type for name in CASES for op_type in build_case(name).op_types}
    tested_elsewhere = {
        "Convolution2DTransposeBias",
        "GRU",
        "INSTANCE_NORM",
        "RMS_NORM",
        "ROPE",
        "RANDOM_STANDARD_NORMAL",
        "RANDOM_UNIFORM",
    }
    assert set(supported_ops()) == in_cases | tested_elsewhere
