"""A short run of every target. `python -m tests.fuzz TARGET --seed N --seconds 0` repeats a trial."""

import pytest

from .trials import trial

# Fewer where the fixtures are large. ONNX's node cases take too long to collect for a short run.
TRIALS = {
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


@pytest.mark.parametrize("target", TRIALS)
def test_damaged_input_works_or_gets_a_message(target, tmp_path):
    outcomes = set()
    for seed in range(TRIALS[target]):
        (folder := tmp_path / f"seed-{seed}").mkdir()
        outcomes.add(trial(target, seed, folder))
    assert outcomes == {True, False}
