"""Random graphs in LiteRT, beside the interpreter. One instance is resized from each input to the next."""

import numpy as np
import pytest

import mir
from mir.debug.verify.save import save_verified
from tests.fuzz.trials import trial
from tests.support.random_graphs import random_feeds, random_graph

from ..oracle import litert, step
from .random_ops import random_op
from .support import ALL_KERNELS

pytestmark = pytest.mark.frameworks


def assert_near(actual, expected, is_quantized, is_coarse):
    """`is_coarse` allows for an op that rounds its float operand to int8."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        # The tables of 16-bit kernels have 512 entries.
        steps = 0 if not is_quantized else 2 if expected.itemsize == 1 else 2 * 128
        np.testing.assert_allclose(actual.astype(np.int64), expected.astype(np.int64), 0, steps)
        return
    is_finite = np.isfinite(expected)  # LiteRT clamps the others.
    tolerance = 3e-2 if is_coarse or expected.itemsize == 2 else 2e-4
    largest = float(np.abs(expected[is_finite]).max(initial=1))
    np.testing.assert_allclose(actual[is_finite], expected[is_finite], 0, tolerance * largest)


def assert_runs_alike(graph, history, path, *, is_coarse=False):
    save_verified(graph, graph, path, {}, feeds=history[0])
    expected = [mir.run(graph, feeds) for feeds in history]
    for kernels in ALL_KERNELS:
        interpreter = litert(path.read_bytes(), kernels)
        for feeds, wanted in zip(history, expected, strict=True):
            if kernels == "xnnpack" and is_coarse:  # It overruns the sums of an int8 MEAN that has grown.
                interpreter = litert(path.read_bytes(), kernels)
            for y, actual in zip(graph.outputs, step(interpreter, feeds).values(), strict=True):
                assert_near(actual, wanted[y.name], y.quantization is not None, is_coarse)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in range(0, 120, 40)], ids=str)
def test_one_op(seeds, quantized, tmp_path):
    refusals = []
    for seed in seeds:
        graph, history = random_op(seed, quantized=quantized)
        try:
            assert_runs_alike(graph, history, tmp_path / "m.tflite", is_coarse=quantized)
        except mir.MirError as error:
            if "TFLite cannot express these" not in str(error):
                raise
            refusals.append(str(error))
        except Exception as error:
            error.add_note(f"seed {seed}:\n{graph}")
            raise
    assert len(refusals) <= len(seeds) // 5, refusals
    assert not any("decomposes into itself" in refusal for refusal in refusals)


@pytest.mark.parametrize("target", ["onnx-to-tflite", "caffe-to-tflite", "ncnn-to-tflite"])
def test_a_damaged_model_runs_or_gets_a_message(target, tmp_path):
    pytest.importorskip("ai_edge_litert.interpreter")  # before the cap on memory
    outcomes = set()
    for seed in range(30):
        (folder := tmp_path / f"seed-{seed}").mkdir()
        outcomes.add(trial(target, seed, folder))
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(55, 70))
def test_chains_of_float_ops(seed, tmp_path):
    graph = random_graph(seed, 8, symbolic=seed % 3 > 0)
    assert_runs_alike(graph, [random_feeds(graph, seed + n) for n in range(3)], tmp_path / "m.tflite")
