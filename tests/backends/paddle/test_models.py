"""Files that Paddle wrote: the committed fixtures, and the PP-OCR classifier."""

import numpy as np
import pytest

import mir
from mir import ops
from tests.backends.paddle.support import FIXTURES, assert_survives_every_tool
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model


@pytest.mark.parametrize("case", sorted(folder.name for folder in FIXTURES.iterdir()))
def test_fixture(case, tmp_path):
    assert_survives_every_tool(FIXTURES / case, tmp_path)


@pytest.mark.parametrize("form", ["pir", "legacy"])
@pytest.mark.parametrize("size", [(32, 100), (48, 192)])
def test_ocr_classifier_agrees_with_its_onnx_form(form, size, tmp_path):
    """At the declared 32 x 100, its last MaxPool is taller than its input."""
    feeds = {"x": np.random.default_rng(0).normal(size=(2, 3, *size)).astype(np.float32)}
    onnx_form = shared_model("onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx")
    expected = list(run_onnxruntime(onnx_form, feeds).values())
    shapes = None if size == (32, 100) else {"x": ("N", 3, "H", "W")}
    graph = mir.load(shared_model(f"paddle/ppocr_cls_{form}"), shapes=shapes)
    assert_close(list(mir.run(graph, feeds).values()), expected, 1e-5)
    mir.save(mir.optimize(graph), tmp_path / "model.onnx")
    assert_close(list(run_onnxruntime(tmp_path / "model.onnx", feeds).values()), expected)


@pytest.mark.parametrize("form", ["pir", "legacy"])
def test_dynamic_dims_become_symbols(form):
    graph = mir.load(FIXTURES / f"segmenter.{form}")
    assert [str(dim) for dim in graph.inputs[0].shape] == ["N", "3", "H", "W"]
    assert graph.outputs[0].shape == graph.inputs[0].shape


def test_operands_become_attributes_and_modules_scopes():
    graph = mir.load(FIXTURES / "recognizer.pir")
    (pool,) = [op for op in graph.operations if isinstance(op, ops.MaxPool2D)]
    assert pool.window_size == (2, 2)
    assert pool.origin.op_type == "pool2d"
    assert pool.origin.scope[-2:] == ("Sequential", "MaxPool2D")
    assert all(any(result.use_count for result in op.outputs) for op in graph.operations)


def test_legacy_tensors_keep_their_names():
    graph = mir.load(FIXTURES / "recognizer.legacy")
    assert graph.value("conv2d_0.w_0").shape == (8, 3, 3, 3)
    assert isinstance(graph.value("pool2d_0.tmp_0").producer, ops.MaxPool2D)
