"""QDQ graphs in fixed point, against ONNX Runtime."""

import re

import numpy as np
import pytest

import mir
from mir.demo import MODEL
from tests.backends.cpu.embedded.test_kernels import holds_floats
from tests.backends.cpu.support import Cases
from tests.backends.cpu.test_export import run_exported
from tests.cli.support import succeed
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_each_op_is_within_a_step_and_needs_no_floats(tmp_path, dtype):
    c, middle = Cases(), 128 * (dtype is np.uint8)
    stored = c.input(2, 4, 6, 5, dtype=dtype)

    def real():
        return c.Dequantize(stored, np.float32(0.05), dtype(middle + 9))

    def weight(*shape):
        scales = c.rng.uniform(0.001, 0.002, shape[0]).astype("f")
        return c.Dequantize(
            c.rng.integers(-127, 128, shape, np.int8), scales, np.zeros(shape[0], np.int8), axis=0
        )

    padded = {"window_size": (3, 3), "padding_before": (1, 1), "padding_after": (1, 1)}
    for result, scale in [
        (c.Relu(c.Conv2D(real(), weight(3, 4, 2, 2), c.weights(3))), 0.03),
        (c.FullyConnected(real(), weight(7, 5), c.weights(7)), 0.03),
        (c.Add(real(), c.Dequantize(stored, np.float32(0.02), dtype(middle))), 0.06),
        (c.Mul(real(), real()), 0.3),
        (c.GlobalAvgPool(real()), 0.01),
        (c.AvgPool2D(real(), window_size=(2, 2)), 0.02),
        (c.AvgPool2D(real(), **padded), 0.02),
        (c.AvgPool2D(real(), include_pad=True, **padded), 0.02),
        (c.MaxPool2D(real(), window_size=(2, 2)), 0.04),
        (c.Concat(real(), c.Dequantize(stored, np.float32(0.02), dtype(middle)), axis=1), 0.04),
        (c.Softmax(real(), axis=1), 1 / 200),
        (c.HardSwish(real()), 0.04),
    ]:
        c.check(c.Quantize(result, np.float32(scale), dtype(middle - 80)))
    mir.save(c.graph, tmp_path / "net.onnx")
    feeds = c.feeds()
    ours = mir.run(mir.load(tmp_path / "net.onnx", rounding="litert"), feeds)
    for name, theirs in run_onnxruntime(tmp_path / "net.onnx", feeds).items():
        assert np.abs(ours[name].astype(int) - theirs).max() <= 1, name

    mir.save(mir.load(tmp_path / "net.onnx"), tmp_path / "net.c", target="cortex-m4")
    assert "a step off" in (tmp_path / "net.h").read_text()
    assert_close(run_exported(tmp_path, c.graph, feeds, ["-O0"]), ours)


@pytest.mark.parametrize("target", [None, "cortex-m4"])
def test_qdq_form_gives_the_header_that_tflite_gives(tmp_path, target):
    graph = mir.load(shared_model("tflite/kws_ref_model.tflite"), shapes={"input_1": (1, 49, 10, 1)})
    mir.save(graph, tmp_path / "kws.onnx")
    macros = []
    for each in (graph, mir.load(tmp_path / "kws.onnx")):
        mir.save(each, tmp_path / "net.c", target=target)
        macros.append(
            re.findall(r"NET_(?:ARENA_BYTES|\w+_SCALE|\w+_POINT) .*", (tmp_path / "net.h").read_text())
        )
    assert macros[0] == macros[1]
    assert holds_floats(tmp_path / "net.c") == (target is None)


def test_an_unknown_rounding_is_refused():
    with pytest.raises(mir.MirError, match="litert, tflite-micro"):
        mir.load(shared_model("tflite/hello_world_int8.tflite"), rounding="micro")


def test_convert_verifies_a_qdq_model_for_a_target(tmp_path):
    graph = mir.load(MODEL, shapes={"image": (1, 1, 8, 8)})
    samples = [{"image": np.random.default_rng(seed).random((1, 1, 8, 8), np.float32)} for seed in range(8)]
    mir.save(mir.quantize(graph, samples, strict=True), tmp_path / "net.onnx")
    printed = succeed("convert", tmp_path / "net.onnx", "-o", tmp_path / "net.c", "--target", "cortex-m55")
    assert "; verified on" in printed
    assert "a step off" in printed
