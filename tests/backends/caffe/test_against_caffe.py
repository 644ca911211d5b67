"""What OpenCV lacks or computes otherwise, against recorded results of Caffe itself."""

import json

import pytest

import mir
from tests.backends.caffe.recorded import CASES, PATH, build_case, summary


@pytest.mark.parametrize("name", CASES)
def test_outputs_are_those_recorded_from_caffe(name, tmp_path):
    path, feeds = build_case(name, tmp_path)
    results, recorded = mir.run(mir.load(path), feeds), json.loads(PATH.read_text())[name]
    assert sorted(results) == list(recorded)
    for top, expected in recorded.items():
        assert summary(results[top]) == pytest.approx(expected, abs=2e-5 * expected[1])
