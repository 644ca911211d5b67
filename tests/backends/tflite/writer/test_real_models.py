"""Real models of other formats, in LiteRT beside their own frameworks."""

import numpy as np
import pytest

import mir
from tests.support.checks import run_onnxruntime
from tests.support.models import shared_model

from .support import KERNELS, Written, normal

pytestmark = pytest.mark.frameworks

CLASSIFIER = "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"
IMAGES = [{"x": normal(1, 3, 48, 192)}, {"x": normal(2, 3, 32, 100)}]


def speech(batch, samples, rate):
    return {"input": normal(batch, samples) / 4, "state": normal(2, batch, 128) / 4, "sr": np.array(rate)}


FEEDS = {
    CLASSIFIER: IMAGES,
    "onnx/PP-OCRv6_det_small.onnx": [{"x": normal(1, 3, 32, 64)}, {"x": normal(1, 3, 96, 32)}],
    "onnx/silero_vad.onnx": [speech(1, 576, 16000), speech(3, 288, 8000)],
    "onnx/silero_vad_16k_sequence.onnx": [
        {"input": normal(steps, 576) / 4, "h": normal(1, 1, 128) / 4, "c": normal(1, 1, 128)}
        for steps in (1, 5)
    ],
    "onnx/ultraface_RFB-320.onnx": [{"input": normal(1, 3, 240, 320) / 2}],
}


def assert_near(written, feeds, expected):
    for kernels in KERNELS:
        for actual, wanted in zip(written.run(feeds, kernels).values(), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 0, 1e-3 * np.abs(wanted).max(), strict=True)
    assert written.rank <= 4


@pytest.mark.parametrize("name", FEEDS)
def test_onnx(name, tmp_path):
    path = shared_model(name)
    written = Written(mir.load(path), tmp_path)
    for feeds in FEEDS[name]:
        assert_near(written, feeds, run_onnxruntime(path, feeds).values())


@pytest.mark.parametrize("name", ["ppocr_cls_legacy", "ppocr_cls_pir"])
def test_paddle_beside_its_onnx_twin(name, tmp_path):
    written = Written(mir.load(shared_model(f"paddle/{name}"), shapes={"x": ("N", 3, "H", "W")}), tmp_path)
    for feeds in IMAGES:
        assert_near(written, feeds, run_onnxruntime(shared_model(CLASSIFIER), feeds).values())


@pytest.mark.parametrize("name", ["mtcnn_det1", "mtcnn_det2", "wechat_sr"])
def test_caffe(name, tmp_path):
    path = shared_model(f"caffe/{name}.prototxt")
    graph = mir.load(path)
    net = pytest.importorskip("cv2").dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    (source,) = graph.inputs
    net.setInput(x := normal(*source.shape) / 2)
    results = zip(net.forward(net.getUnconnectedOutLayersNames()), graph.outputs, strict=True)
    assert_near(Written(graph, tmp_path), {source.name: x}, [array.reshape(y.shape) for array, y in results])
