"""Other people's models at several sizes, against ONNX Runtime."""

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import example_inputs, named_model, shared_model

from .models import floats


def check(path, all_feeds):
    graph = mir.load(path)
    assert not [op for op in graph.walk() if isinstance(op, mir.ops.Foreign)]
    for feeds in all_feeds:
        assert_close(mir.run(graph, feeds), run_onnxruntime(path, feeds))


def speech(batch, samples, rate):
    return {"input": floats(batch, samples) / 4, "state": floats(2, batch, 128) / 4, "sr": np.array(rate)}


def page(batch, height, width):
    """A line of dark glyph-like strokes on white. On noise the detector gives nothing but rounding errors."""
    image = np.ones((batch, 3, height, width), np.float32)
    for left in range(8, width - 16, 12):
        glyph = image[..., 22:38, left : left + 9]
        glyph[..., :2] = glyph[..., :2, :] = glyph[..., 7:9, :] = -1
        glyph[..., -2:, :] = -1 if left % 5 else 1
    return image + floats(*image.shape) / 20


SHARED = {
    "ultraface_RFB-320": [{"input": floats(1, 3, 240, 320)}],
    "ch_ppocr_mobile_v2.0_cls_mobile": [
        {"x": floats(*shape)} for shape in [(1, 3, 48, 192), (3, 3, 32, 100), (2, 3, 65, 41)]
    ],
    "PP-OCRv6_det_small": [{"x": page(*shape)} for shape in [(1, 96, 160), (2, 61, 94)]],
    "silero_vad": [speech(1, 576, 16000), speech(3, 512, 16000), speech(2, 288, 8000)],
    "silero_vad_16k_sequence": [
        {"input": floats(frames, 576) / 4, "h": floats(1, 1, 128) / 4, "c": floats(1, 1, 128, seed=1)}
        for frames in (1, 9)
    ],
}


@pytest.mark.parametrize("name", SHARED)
def test_shared_model(name):
    check(shared_model(f"onnx/{name}.onnx"), SHARED[name])


NAMED = {
    "resnet50": [{}],
    "mobilenetv2": [{}],
    "vit": [{}],
    "minilm": [{}, {"batch": 3, "length": 7}],
    "distilgpt2": [{"past": 0}, {"batch": 2, "length": 1, "past": 9}],
    "whisper_encoder": [{}],
    "whisper_decoder": [{}, {"batch": 2, "length": 3}],
}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", NAMED)
def test_named_model(name):
    check(named_model(name), [example_inputs(name, **sizes) for sizes in NAMED[name]])


# These two magnify rounding errors. On piper, ONNX Runtime is up to 1.4e-4 from a float64 run. On
# minilm_int8, where a last bit can tip a value to the next integer, its optimised run differs by 3e-2.
SENSITIVE = {"piper": 3e-4, "minilm_int8": 3e-2}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", SENSITIVE)
@pytest.mark.parametrize("length", [5, 40])
def test_sensitive_model_op_by_op(name, length):
    """Given ONNX Runtime's operands, each op gives its integers exactly and its floats closely."""
    path, feeds = named_model(name), example_inputs(name, length=length)
    graph = mir.load(path)
    layers = [op for op in graph.operations if not isinstance(op, mir.ops.Constant)]
    expected = run_onnxruntime(path, feeds, [v.name for op in layers for v in op.outputs if v.is_named])

    def compare(op, operands, results):
        for value, result in zip(op.outputs, results):
            if value.name in expected and op.is_pure:
                assert_close(result, expected[value.name], 1e-5, value.name)
        return [expected.get(value.name, result) for value, result in zip(op.outputs, results)]

    mir.compile(graph, "interpreter").run(feeds, hook=compare)
    assert_close(mir.run(graph, feeds), {v.name: expected[v.name] for v in graph.outputs}, SENSITIVE[name])
