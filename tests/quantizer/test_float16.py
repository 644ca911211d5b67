"""The float16 scheme. The files run in ONNX Runtime."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.demo import MODEL, SAMPLES
from mir.quantizer import quantize_with_report
from mir.runtime.samples import random_inputs
from tests.support.checks import run_onnxruntime


def checked(graph, samples, feeds, path, limit=5e-3):
    small, report = quantize_with_report(graph, samples, "float16")
    mir.save(small, path)
    for actual in (run_onnxruntime(path, feeds), mir.run(small, feeds)):
        for name, expected in mir.run(graph, feeds).items():
            assert actual[name].dtype == np.float32
            assert np.abs(actual[name] - expected).max() <= limit * np.abs(expected).max()
    return small, report


@pytest.mark.parametrize("has_samples", [False, True])
def test_activations_are_narrowed_only_with_samples(tmp_path, has_samples):
    images = np.load(SAMPLES)["images"]
    samples = [{"image": image[None]} for image in images[:4]] * has_samples
    small, report = checked(mir.load(MODEL), samples, {"image": images[4:]}, tmp_path / "m.onnx")
    assert {op.output.dtype.name for op in small.operations if op.sums_products} == {
        "float16" if has_samples else "float32"
    }
    assert report.weight_bytes < 0.6 * report.float_weight_bytes
    assert sum(isinstance(op, ops.Cast) for op in small.operations) == 2


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ("%b = Mul(%a, float32[]{900}); %c = Mul(%b, %b); %d = Sqrt(%c)", "overflow"),
        ("%b = Mul(%a, float32[]{0.0002}); %c = Mul(%b, %b); %d = Sqrt(%c)", "underflow"),
        (
            "%b = Add(%a, float32[]{1000}); %m = ReduceMean(%b, axes=(1,), keep_dims=True); %d = Sub(%b, %m)",
            "coarse",
        ),
        ("%b = Add(%a, float32[4]{0, 0, 0, -1e9}); %d = Softmax(%b, axis=1)", "overflow"),
    ],
)
def test_what_float16_would_ruin_stays_float32(tmp_path, middle, reason):
    body = f"%a = Tanh(%x); {middle}; %y = Tanh(%d); return %y".replace("; ", "\n")
    graph = mir.parse(f"graph (%x: float32[8, 4]) {{\n{body}\n}}")
    samples = [random_inputs(graph, seed=seed) for seed in range(4)]
    small, report = checked(graph, samples, random_inputs(graph, seed=9), tmp_path / "m.onnx")
    assert small.value("a").dtype == np.float16
    assert any(reason in each for each in report.left_float)
