"""Optimising changes no result: not for a NaN, an empty input, or a size that is changed later."""

import numpy as np
import pytest

import mir
from tests.support.checks import run_onnxruntime

from .support import build, op_types

HEADS = "%q: float32[1, 2, 3, 8], %k: float32[1, 2, 8, 4], %v: float32[1, 2, 4, 8], %m: bool[3, 4]"
SOFTMAX = "%w = Softmax(%s, axis=3)"
ATTENTIONS = {
    "infinite fill": f"%s = Select(%m, %p, float32[]{{-inf}}); {SOFTMAX}",
    "finite fill": f"%s = Select(%m, %p, float32[]{{-3e38}}); {SOFTMAX}",
    "fill and bias": f"%f = Select(%m, %p, float32[]{{-inf}}); %s = Add(%f, float32[4]); {SOFTMAX}",
    "added mask": f"%f = Select(%m, float32[]{{0}}, float32[]{{-inf}}); %s = Add(%p, %f); {SOFTMAX}",
    "guard": "%s = Select(%m, %p, float32[]{-inf}); %u = Softmax(%s, axis=3); %n = IsNaN(%u);"
    "%w = Select(%n, float32[]{0}, %u)",
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_keeps_every_nan_and_adds_none(name, tmp_path):
    graph = build(HEADS, f"%p = MatMul(%q, %k); {ATTENTIONS[name]}; %y = MatMul(%w, %v)")
    rng = np.random.default_rng(0)
    feeds = {value.name: rng.standard_normal(value.shape, np.float32) for value in graph.inputs[:3]}
    feeds["k"][0, 0, :, 3] = np.nan
    feeds["m"] = np.array([[1, 1, 1, 0], [1, 0, 1, 1], [0, 0, 0, 0]], bool)
    optimized = mir.optimize(graph)
    assert "Attention" in op_types(optimized)
    mir.save(optimized, tmp_path / "m.onnx")
    results = [mir.run(optimized, feeds), mir.compile(graph)(feeds)]
    if name != "added mask":  # ONNX's Attention gives zeros for a row that sees nothing
        results.append(run_onnxruntime(tmp_path / "m.onnx", feeds))
    for result in results:
        np.testing.assert_allclose(result["y"], mir.run(graph, feeds)["y"], atol=1e-5)


FIRST = "%f = Slice(%x, int64[1]{0}, int64[1]{1}, int64[1]{1}, axes=(0,))"


@pytest.mark.parametrize(
    "body",
    [
        f"{FIRST}; %y = Shape(%f)",
        f"{FIRST}; %r = Reshape(%f, int64[2]{{-1, 1}}); %y = Reshape(%r, int64[1]{{-1}})",
        f"{FIRST}; %t = Transpose(%f, permutation=(1, 0)); %y = Unsqueeze(%t, axes=(0,))",
        f"{FIRST}; %s = Shape(%f); %b = Broadcast(float32[3], %s); %y = Abs(%b)",
        "%s = Shape(%x); %y = Max(%s, int64[]{1})",
    ],
)
def test_an_empty_input_gives_what_it_gave(body):
    graph = build("%x: float32[T, 3]", body)
    twice = mir.optimize(mir.optimize(graph))
    for length in (0, 2):
        feeds = {"x": np.ones((length, 3), np.float32)}
        np.testing.assert_array_equal(mir.run(twice, feeds)["y"], mir.run(graph, feeds)["y"], strict=True)


@pytest.mark.parametrize("suffix", [".mir", ".onnx"])
@pytest.mark.parametrize(
    "body",
    [
        "%s = Shape(%x); %n = Cast(%s, dtype=float32); %y = Div(%x, %n)",
        "%s = Slice(%x, int64[1]{0}, int64[1]{4}, int64[1]{1}, axes=(0,)); %y = Abs(%s)",
        "%b = Broadcast(%x, int64[1]{4}); %y = Abs(%b)",
    ],
)
def test_a_folded_size_cannot_be_changed(body, suffix, tmp_path):
    mir.save(mir.optimize(build("%x: float32[4]", body)), path := tmp_path / f"m{suffix}")
    mir.load(path, shapes={"x": (4,)})
    for size in (1, "N"):
        with pytest.raises(mir.MirError, match="optimised for"):
            mir.load(path, shapes={"x": (size,)})


@pytest.mark.parametrize("suffix", [".mir", ".onnx"])
def test_other_sizes_stay_free(suffix, tmp_path):
    layers = "%c = Conv2D(%x, float32[2, 4, 3, 3]); %y = Mul(%c, float32[2, 1, 1])"
    counted = "%s = Shape(%x); %n = Gather(%s, int64[]{1}); %f = Cast(%n, dtype=float32); %y = Div(%x, %f)"
    for inputs, body in (("%x: float32[1, 4, 5, 5]", layers), ("%x: float32[N, 4, H, W]", counted)):
        graph = build(inputs, body)
        mir.save(mir.optimize(graph), path := tmp_path / f"m{suffix}")
        assert mir.load(path, shapes={"x": (2, 4, "A", 7)}).outputs[0].shape[0] == 2


def test_a_replacement_that_a_later_op_would_refuse_is_not_made():
    body = "%r = Reshape(%n, int64[1]{2}); %y, %rest = Split(%x, %r, axis=0)"
    optimized = mir.optimize(build("%x: float32[T], %n: int64[K]", body))
    optimized.verify()
    assert mir.run(optimized, {"x": np.float32([1, 2, 3]), "n": np.int64([2, 1])})["y"].tolist() == [1, 2]


def test_a_state_is_neither_folded_nor_dropped():
    body = '%r = ReadState(int64[1]{0}, state="n"); %y = Add(%r, int64[1]{1}); %w = WriteState(%y, state="n")'
    stream = mir.compile(mir.optimize(build("", body)), backend="interpreter").stream()
    assert [stream({})["y"].item() for _ in range(3)] == [1, 2, 3]
