"""The int8 and int16 schemes, on small graphs whose weights make each technique matter."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.graph.builder import Builder
from mir.quantizer import quantize_with_report
from tests.passes.support import build, op_types
from tests.support.checks import run_onnxruntime
from tests.support.random_graphs import random_feeds, random_graph, random_sizes


def samples_for(graph, count=16, seed=0):
    rng = np.random.default_rng(seed)
    return [{x.name: rng.standard_normal(x.shape, np.float32) for x in graph.inputs} for _ in range(count)]


def error_of(small, graph, run=mir.run, part=...):
    """Relative, on samples that did not calibrate."""
    pairs = [
        (run(small, feeds)["y"][part], mir.run(graph, feeds)["y"][part]) for feeds in samples_for(graph, 8, 1)
    ]
    actual, expected = np.array(pairs).swapaxes(0, 1)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def network(activation=ops.Relu, spread=1.0, depth=1):
    """Blocks like MobileNet's. `spread` is the ratio of the ranges of the first layer's channels."""
    rng, graph = np.random.default_rng(0), mir.Graph()
    b, gains = Builder(graph), np.geomspace(1, spread, 8).reshape(8, 1, 1, 1)
    x = graph.input("x", "float32", (1, 4, 6, 6))

    def conv(x, shape, gain, name, **attributes):
        weight = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])) * gain
        constants = (b.constant(each, "float32") for each in (weight, rng.standard_normal(shape[0]) / 10))
        origin = mir.core.operation.Origin("conv", name, ("blocks", str(block), name))
        return b.add(ops.Conv2D(x, *constants, origin=origin, **attributes))

    for block in range(depth):
        x = b.add(activation(conv(x, (8, 4, 1, 1), 1 if block else gains, "expand")))
        x = conv(x, (8, 1, 3, 3), 1 if block else 1 / gains, "filter", groups=8, padding="same_upper")
        x = conv(x, (4, 8, 1, 1), 1, "project")
    graph.output(x, "y")
    return graph


def layer_dtypes(graph):
    return [op.inputs[0].dtype.name for op in graph.operations if op.sums_products]


def test_int8_follows_the_specification():
    graph = network()
    text, small = str(graph), mir.quantize(graph, iter(samples_for(graph)), strict=True)
    small.verify()
    assert str(graph) == text
    assert op_types(small) == "Quantize Conv2D Conv2D Conv2D Dequantize"
    for op in small.operations:
        if isinstance(op, ops.Conv2D):
            x, weight, bias = (value.quantization for value in op.inputs)
            assert (weight.axis, weight.common_zero_point, bias.dtype) == (0, 0, np.int32)
            assert op.weight.constant.min() >= -127
            np.testing.assert_allclose(bias.scales, x.scales * weight.scales, rtol=1e-6)
    assert error_of(small, graph) < 0.05


@pytest.mark.parametrize("activation", [ops.Relu, ops.LeakyRelu, ops.HardSwish, ops.Silu])
def test_channels_of_unlike_range_are_equalised(activation):
    """With one scale for them all, the narrow channels would round to nothing."""
    graph = network(activation, spread=100)
    small = mir.quantize(graph, samples_for(graph), strict=True)
    assert set(layer_dtypes(small)) == {"int8"}
    assert error_of(small, graph) < 0.06


def test_only_what_int8_ruins_is_widened():
    graph = network(ops.Gelu, spread=1000, depth=4)  # which no factor passes
    samples = samples_for(graph)
    mixed, (strict, report) = mir.quantize(graph, samples), quantize_with_report(graph, samples, strict=True)
    assert layer_dtypes(mixed)[:2] == ["int16"] * 2 and layer_dtypes(mixed).count("int8") >= 9
    assert error_of(mixed, graph) < 0.7 * error_of(strict, graph)
    assert (
        report.ranking[0].path in ("blocks.0.expand", "blocks.0.filter")
        or report.ranking[0].op_type == "Gelu"
    )


def test_no_layer_is_widened_where_int8_does_little_harm():
    graph = network(ops.Gelu, spread=20, depth=4)
    small = mir.quantize(graph, samples_for(graph, 8))
    assert set(layer_dtypes(small)) == {"int8"} and error_of(small, graph) < 0.05


@pytest.mark.parametrize("activation", [ops.Relu, ops.HardSwish, ops.HardSigmoid, ops.Silu, ops.Tanh])
def test_int16_is_limited_by_its_weights_alone(activation):
    graph = network(activation)
    small = mir.quantize(graph, samples_for(graph), "int16")
    assert set(layer_dtypes(small)) == {"int16"}
    assert error_of(small, graph) < 0.015


@pytest.mark.parametrize("scheme", ["int8", "int16"])
def test_each_engine_runs_the_result(scheme, tmp_path):
    graph = network(ops.HardSwish, spread=30)
    small = mir.quantize(graph, samples_for(graph), scheme)
    mir.save(small, tmp_path / "m.onnx")
    assert error_of(tmp_path / "m.onnx", graph, run_onnxruntime) < 0.06
    feeds = samples_for(graph)[0]
    np.testing.assert_array_equal(mir.compile(small)(feeds)["y"], mir.run(small, feeds)["y"])


DETECTOR = (
    "%b = FullyConnected(%x, float32[4, 8]); %boxes = Mul(%b, float32[]{300});"
    "%s = FullyConnected(%x, float32[2, 8]);"
    "%scores = Sigmoid(%s); %y = Concat(%boxes, %scores, axis=1)"
)


@pytest.mark.parametrize("strict", [False, True])
def test_scores_survive_a_concat_with_boxes(strict):
    graph = build("%x: float32[32, 8]", DETECTOR)
    small = mir.quantize(graph, samples_for(graph), strict=strict)
    assert error_of(small, graph, part=np.s_[:, 4:]) < 0.03


def test_scores_that_an_integer_output_ruins_are_said_to_be(caplog):
    graph = build("%x: float32[32, 8]", DETECTOR)
    mir.quantize(graph, samples_for(graph), io="int8")
    assert "badly damaged: 'y'" in caplog.text


@pytest.mark.parametrize("scheme", ["int8", "int16"])
@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_inputs_and_outputs(io, scheme):
    graph = network()
    small = mir.quantize(graph, samples_for(graph), scheme, io=io)
    x, y = small.inputs[0].quantization, small.outputs[0].quantization
    assert x.dtype == y.dtype == io

    def run(small, feeds):
        return {"y": y.dequantize(mir.run(small, {"x": x.quantize(feeds["x"])})["y"])}

    assert error_of(small, graph, run) < 0.05


def test_kept_ops_and_those_without_an_integer_form_stay_float():
    graph = network(ops.Softplus, depth=2)
    small, report = quantize_with_report(graph, samples_for(graph), keep=["blocks.1"], strict=True)
    assert layer_dtypes(small) == ["int8"] * 3 + ["float32"] * 3
    assert len(report.left_float["it is kept on request"]) == 3
    assert report.left_float["it has no integer form"][0].startswith("Softplus")


HIDDEN = np.float32([[1, 0, 0, 1]])
MASKS = {
    "additive": ("%a = Add(%s, %m)", HIDDEN * -1e9),
    "infinite": ("%a = Add(%s, %m)", np.where(HIDDEN, -np.inf, HIDDEN)),
    "scaled": ("%n = Mul(%m, float32[]{-10000}); %a = Add(%s, %n)", HIDDEN),
    "filled": ("%h = Cast(%m, dtype=bool); %a = Select(%h, float32[]{-3e38}, %s)", HIDDEN),
}


@pytest.mark.parametrize("is_set_in_samples", [False, True])
@pytest.mark.parametrize("form", MASKS)
def test_a_mask_hides_and_leaves_the_other_scores(form, is_set_in_samples):
    masking, mask = MASKS[form]
    body = f"%p = FullyConnected(%x, float32[4, 4]); %s = Tanh(%p); {masking}; %y = Softmax(%a, axis=1)"
    graph = build("%x: float32[2, 4], %m: float32[1, 4]", body)
    *samples, unseen = (feeds | {"m": mask} for feeds in samples_for(graph, 9))
    if not is_set_in_samples:
        samples = [feeds | {"m": np.zeros_like(mask)} for feeds in samples]
    y = mir.run(mir.quantize(graph, samples, strict=True), unseen)["y"]
    assert not y[:, [0, 3]].any()
    np.testing.assert_allclose(y, mir.run(graph, unseen)["y"], atol=0.03)


def test_large_data_is_no_mask():
    graph = build("%x: float32[16, 8]", "%p = FullyConnected(%x, float32[8, 8]); %y = Add(%p, %x)")
    small, report = quantize_with_report(graph, [{"x": each["x"] * 1e4} for each in samples_for(graph, 4)])
    assert not report.left_float and small.value("y_quantized").quantization


def test_an_input_that_is_always_zero_is_refused():
    """A state that the samples never advance. In use it would be clipped to nothing."""
    body = (
        "%p = FullyConnected(%x, float32[4, 4]); %t = Transpose(%h, permutation=(1, 0)); %y = MatMul(%p, %t)"
    )
    graph = build("%x: float32[2, 4], %h: float32[2, 4]", body)
    with pytest.raises(mir.MirError, match="'h' is zero in every sample"):
        mir.quantize(graph, [feeds | {"h": feeds["h"] * 0} for feeds in samples_for(graph, 4)])


@pytest.mark.parametrize(
    "body",
    [
        "%p = FullyConnected(%x, float32[4, 8]); %y = Add(%p, float32[]{300})",
        "%q = Mul(%x, float32[]{1e-9}); %p = FullyConnected(%q, float32[8, 8]); %y = Add(%p, %q)",
        "%q = Mul(%x, float32[]{0.1}); %p = FullyConnected(%q, float32[2, 8], float32[2]{-9, -9});"
        "%y = Softplus(%p)",
    ],
    ids=["offset", "tiny", "rates"],
)
def test_results_survive_whatever_their_size(body):
    graph = build("%x: float32[32, 8]", body)
    small, report = quantize_with_report(graph, samples_for(graph, 8), strict="300" not in body)
    unseen = samples_for(graph, 1, 1)[0]
    actual, expected = (mir.run(each, unseen)["y"].astype(float) for each in (small, graph))
    assert np.std(actual - expected) < 0.05 * np.std(expected) and report.errors["y"] < 0.05


def test_an_integer_output_may_come_from_a_float_op():
    graph = build("%x: float32[32, 8]", "%p = FullyConnected(%x, float32[4, 8]); %y = Softplus(%p)")
    small, report = quantize_with_report(graph, samples_for(graph, 8), io="int8")
    assert small.value("y").dtype == np.int8 and report.errors["y"] < 0.1


def test_nothing_is_rounded_where_no_layer_would_gain():
    graph = build(
        "%x: float32[1, 2, 3, 3]", "%t = Tanh(%x); %y = DeConv2D(%t, float32[2, 1, 2, 2], groups=2)"
    )
    assert "Quantize" not in op_types(mir.quantize(graph, samples_for(graph, 2)))


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_model_in_another_float_dtype_is_quantized_too(dtype, scheme):
    body = (
        f"%h = Cast(%x, dtype={dtype}); %w = Cast(float32[32, 32], dtype={dtype});"
        "%p = FullyConnected(%h, %w); %r = Relu(%p); %y = Concat(%p, %r, axis=1)"
    )
    graph = build("%x: float32[8, 32]", body)
    small, report = quantize_with_report(graph, samples_for(graph, 8), scheme)
    assert "int8" in "".join(report.layer_dtypes) and small.outputs[0].dtype == graph.outputs[0].dtype
    assert report.errors["y"] < 0.05


def test_a_state_is_kept_and_calibrated_as_it_grows():
    body = (
        '%r = ReadState(float32[1, 2]{0, 0}, state="sum"); %p = FullyConnected(%x, float32[2, 4]);'
        '%a = Abs(%p); %y = Add(%r, %a); %w = WriteState(%y, state="sum")'
    )
    graph = build("%x: float32[1, 4]", body)
    samples = samples_for(graph, 24)
    ours, theirs = (
        mir.compile(each, "interpreter").stream() for each in (mir.quantize(graph, samples), graph)
    )
    for feeds in samples[:10]:
        actual, expected = ours(feeds)["y"], theirs(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=0.1)


@pytest.mark.parametrize("scheme", ["int8", "int16"])
def test_random_graphs_keep_their_results_roughly(scheme):
    for seed in range(12):
        graph = random_graph(seed)
        sizes = random_sizes(graph, seed)
        samples = [random_feeds(graph, index, sizes) for index in range(3)]
        small, _ = quantize_with_report(graph, samples, scheme)
        small.verify()
        assert [value.type for value in small.outputs] == [value.type for value in graph.outputs]
        for name, expected in mir.run(graph, samples[0]).items():
            actual = mir.run(small, samples[0])[name]
            assert np.linalg.norm(actual - expected) <= 0.2 * np.linalg.norm(expected) + 1e-3, seed


def test_pixels_keep_their_256_values():
    graph = build("%x: float32[64, 8]", "%y = FullyConnected(%x, float32[2, 8])")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 64, 8)).astype(np.float32)
    small = mir.quantize(graph, [{"x": x} for x in pixels], io="uint8")
    assert small.inputs[0].quantization == mir.Quantization("uint8", 1, 0)


def test_a_range_ends_where_its_reader_saturates():
    graph = build("%x: float32[64, 8]", "%p = FullyConnected(%x, float32[2, 8]); %y = HardSwish(%p)")
    small = mir.quantize(graph, samples_for(graph), strict=True)
    assert -3.2 < small.value("p").quantization.dequantize(np.array(-128, np.int8)) <= -2.95


@pytest.mark.frameworks
def test_xnnpack_takes_a_layer_that_never_fires(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    body = (
        "%p = FullyConnected(%x, float32[2, 8], float32[2]{-99, -99}); %r = Relu(%p);"
        "%q = FullyConnected(%x, float32[2, 8]); %y = Add(%r, %q)"
    )
    graph = build("%x: float32[32, 8]", body)
    mir.save(mir.quantize(graph, samples_for(graph), strict=True), tmp_path / "m.tflite")
    runner = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    assert error_of(runner, graph, lambda runner, feeds: runner(**feeds)) < 0.05


@pytest.mark.frameworks
@pytest.mark.parametrize("scheme", ["int8", "int16", "dynamic"])
def test_litert_runs_the_result(scheme, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    graph = network(ops.HardSwish, spread=30)
    if scheme == "dynamic":
        graph = build("%x: float32[3, 40]", "%y = MatMul(%x, float32[40, 30])")
    mir.save(mir.quantize(graph, samples_for(graph), scheme), tmp_path / "m.tflite")
    runner = Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    assert error_of(runner, graph, lambda runner, feeds: runner(**feeds)) < 0.06
