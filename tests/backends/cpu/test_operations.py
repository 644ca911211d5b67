"""Each op with a C form gives what the interpreter gives."""

import itertools
import math

import numpy as np
import pytest

import mir
from mir.backends.cpu.ir.target import Target
from mir.backends.cpu.ir.views import estimate, typical_values
from mir.backends.cpu.lowering.planner import make_plan
from mir.backends.cpu.lowering.tiling import pack_flushed
from mir.symbolic.dim import symbol
from tests.support.checks import assert_close

from . import cases
from .support import Cases, assert_agrees


@pytest.mark.parametrize("family", cases.FAMILIES)
def test_family(family):
    graph, all_feeds = cases.build(family)
    compiled = mir.compile(graph, threads=3)
    for feeds in all_feeds:
        assert_agrees(compiled, feeds)


def test_vector_functions_are_accurate_at_every_magnitude():
    """Relative to each result, where the usual check is relative to the largest."""
    magnitudes = np.geomspace(1e-20, 80, 4000)
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    exact = {
        "Exp": np.exp,
        "Expm1": np.expm1,
        "Tanh": np.tanh,
        "Erf": np.vectorize(math.erf),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Softplus": lambda x: np.logaddexp(0, x),
    }
    c = Cases()
    value = c.data(x)
    c.check(*(getattr(c, name)(value) for name in exact))
    for (name, function), result in zip(exact.items(), mir.compile(c.graph)(c.feeds()).values()):
        np.testing.assert_allclose(result, function(x.astype(np.float64)), rtol=1e-6, err_msg=name)


def test_logarithms_and_waves_are_accurate_for_all_floats():
    """Subnormals, and arguments on both sides of where the waves turn to libm."""
    magnitudes = np.concatenate([np.geomspace(1e-45, 3e38, 4000), np.linspace(0.5, 9000, 20_000)])
    c = Cases()
    positive = magnitudes.astype(np.float32)
    x = c.data(np.concatenate([positive, -positive]))
    c.check(c.Log(c.data(positive)), c.Trigonometric(x, function="sin"), c.Trigonometric(x, function="cos"))
    feeds = c.feeds()
    logarithms, *waves = mir.compile(c.graph)(feeds).values()
    np.testing.assert_allclose(logarithms, np.log(positive.astype(np.float64)), rtol=1e-6)
    for wave, function in zip(waves, (np.sin, np.cos), strict=True):
        np.testing.assert_allclose(wave, function(feeds[x.name].astype(np.float64)), rtol=1e-6, atol=1e-9)


def test_an_outlier_stays_within_the_windows_that_see_it():
    """Winograd's transforms would spread it, or its rounding error, over a whole patch."""
    c = Cases()
    weight = c.weights(32, 32, 3, 3) / 17
    weight[:, 3] = np.abs(weight[:, 3])
    c.check(c.Clip(c.Conv2D(c.input(1, 32, 15, 16), weight), min=-6, max=6))
    compiled = mir.compile(c.graph)
    for outlier, background in itertools.product((65535, -1e9, 9.97e36, np.inf, np.nan), (1, 1e-6, 0)):
        x = c.feeds()["x0"] * np.float32(background)
        x[0, 3, 5, 6] = x[0, 3, 14, 0] = outlier
        assert "winograd" in {step.kernel for step in compiled.profile({"x0": x})}
        (actual,), (expected,) = compiled({"x0": x}).values(), mir.run(c.graph, {"x0": x}).values()
        assert_close(actual, expected)
        assert_close(actual[..., 6:12, :], expected[..., 6:12, :])


def test_a_nan_key_reaches_the_queries_that_see_it_and_gives_the_others_no_wrong_number():
    """The graph adds -inf to a hidden score, and so gives NaN in every row. A band leaves that key unread."""
    c = Cases()
    query, key, value = (c.input(1, 1, "T", 4) for _ in range(3))
    positions = c.Range(0, c.Gather(c.Shape(key), 2), 1)
    sees = c.LessEqual(positions, c.Unsqueeze(positions, axes=(1,)))
    c.check(c.Attention(query, key, value, c.Select(sees, np.float32(0), np.float32(-np.inf))))
    compiled = mir.compile(c.graph)
    for length in (3, 40):  # one kernel for a few queries, and another for many
        feeds = c.feeds(T=length)
        (clean,) = mir.run(c.graph, feeds).values()
        feeds[key.name][0, 0, -2, 1] = np.nan
        (result,) = compiled(feeds).values()
        assert np.isnan(result[:, :, -2:]).all()
        assert_close(result[:, :, :-2], clean[:, :, :-2])


def test_a_key_that_a_boolean_mask_hides_may_be_nan():
    c = Cases()
    query, key, value = c.weights(3, 1, 2, 5, 8)
    key[:, :, 3] = np.nan
    seen = [0, 1, 2, 4]
    c.check(c.Attention(c.data(query), c.data(key), c.data(value), c.data(np.arange(5) != 3, "bool")))
    c.check(c.Attention(c.data(query), c.data(key[:, :, seen]), c.data(value[:, :, seen])))
    assert_close(*mir.compile(c.graph)(c.feeds()).values())


def test_a_hybrid_convolution_gives_the_interpreters_bits():
    """The next layer rounds them to int8, where one ULP can become a whole step."""
    c = Cases()
    x, scheme = c.input(1, 4, 5, 5), mir.Quantization("int8", np.float32([0.3, 0.7, 0.11, 0.9]), [0] * 4, 0)
    for groups in (1, 4):
        stored = c.rng.integers(-127, 128, (4, 4 // groups, 1, 1), np.int8)
        c.check(c.Conv2D(x, c.Constant(data=stored, quantization=scheme), c.weights(4), groups=groups))
    feeds = c.feeds()
    assert_close(mir.compile(c.graph)(feeds), mir.run(c.graph, feeds), tolerance=0)


def test_a_product_that_reaches_a_rounding_is_not_fused_into_its_sum():
    """In float32, 0.1 * 10 - 1 is 0. A fused multiply-add leaves 1.5e-8, whose ceiling is 1."""
    c = Cases()
    c.check(c.Ceil(c.Sub(c.Mul(c.data([0.1] * 19), c.data([10] * 19)), np.float32(1))))
    np.testing.assert_array_equal(*mir.compile(c.graph)(c.feeds()).values(), np.zeros(19))


def test_decompositions_fuse_into_the_layer_before_them():
    c = Cases()
    for name in ("HardSwish", "Silu", "Elu", "LeakyRelu", "Rsqrt"):
        c.check(getattr(c, name)(c.MatMul(c.input(3, 16), c.weights(16, 16))))
    c.check(c.Gelu(c.MatMul(c.input(3, 16), c.weights(16, 16)), approximate=True))
    (run,) = make_plan(c.graph, Target(8, 16)).items
    assert [step.kernel.function for step in run.steps] == ["product"] * 6


def test_a_users_composite_op_is_compiled():
    class SquaredRelu(mir.ops.Custom):
        def decompose(self, builder, x):
            positive = builder.add(mir.ops.Relu(x))
            return builder.add(mir.ops.Mul(positive, positive))

    c = Cases()
    c.check(c.graph.add(SquaredRelu(c.data([-2, 3]))))
    compiled = mir.compile(c.graph)
    np.testing.assert_array_equal(*compiled(c.feeds()).values(), [0, 9])
    assert [step.kernel for step in compiled.profile(c.feeds())] == ["loop"]


def test_any_byte_but_zero_is_true():
    c = Cases()
    mask, other = (c.data(np.uint8(each).view(bool), "bool") for each in ([0, 255, 2, 1], [0, 1, 1, 128]))
    c.check(c.Cast(mask, dtype="int64"), c.And(mask, other), c.Equal(mask, other), c.Xor(mask, other))
    results = [each.astype(int).tolist() for each in mir.compile(c.graph)(c.feeds()).values()]
    assert results == [[0, 1, 1, 1], [0, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]


def test_a_group_norm_spelled_with_reshapes_keeps_channels_last():
    c = Cases()
    x = c.input("N", 4, 5, 6)
    y = c.Conv2D(x, c.weights(6, 4, 1, 1))
    c.check(c.Reshape(c.GroupNorm(c.Reshape(y, [0, 2, -1], zero_copies=True), *c.weights(2, 2)), c.Shape(y)))
    compiled, feeds = mir.compile(c.graph), c.feeds(N=3)
    assert_agrees(compiled, feeds)
    assert not any("Reshape" in step.op_types for step in compiled.profile(feeds))


def test_a_filter_that_counts_finds_the_holes_of_a_mask():
    """Inpainting models compare such a sum with zero."""
    c = Cases()
    mask = np.ones((1, 32, 24, 24))
    mask[..., 5:10, 6:11] = 0
    c.check(c.Equal(c.Conv2D(c.data(mask), np.ones((32, 32, 3, 3), np.float32)), np.float32(0)))
    (holes,) = mir.compile(c.graph)(c.feeds()).values()
    assert holes.sum() == holes[..., 5:8, 6:9].sum() == 32 * 3 * 3


def test_sizes_may_be_symbolic_in_a_model_that_needs_long_inputs():
    """Tiles are chosen for a guess at the symbols, at which these sizes would be negative."""
    c = Cases()
    frames = c.Conv1D(c.input(1, 1, "L"), c.weights(2, 1, 1024), strides=(256,))
    heads = c.Unsqueeze(c.Transpose(frames, permutation=(0, 2, 1)), axes=(0,))
    c.check(c.MaxPool1D(frames, window_size=(2,)), c.Attention(heads, heads, heads), c.Softmax(frames))
    assert_agrees(mir.compile(c.graph), c.feeds(L=4000))


def test_weights_that_layers_share_are_packed_once():
    c = Cases()
    x, matrix, window = (
        c.input(1, 32, 16, 16),
        *map(c.graph.constant, (c.weights(16, 16), c.weights(32, 32, 3, 3))),
    )
    for _ in range(3):
        x = c.MatMul(c.Conv2D(x, window, padding="same_upper"), matrix)
    c.check(x)
    (run,) = make_plan(c.graph, Target(8, 16)).items
    constants = {each for step in run.steps for each in step.buffers() if each.data is not None}
    assert len(constants) == 4  # the matrix; the window as given, transformed, and as gains


def test_bias_residual_and_activation_are_one_step():
    c = Cases()
    x = c.input(1, 6, 6, 8)
    y = c.Conv2D(x, c.weights(8, 8, 1, 1), c.weights(8), data_format="NHWC")
    c.check(c.Relu(c.Add(y, x)))
    assert [step.op_types for step in mir.compile(c.graph).profile(c.feeds())] == [("Conv2D", "Add", "Relu")]


@pytest.mark.parametrize("arithmetic", ["litert", "onnx"])
def test_functions_of_one_quantized_tensor_are_one_table(arithmetic):
    c = Cases()
    x = c.quantized(256)
    gate = c.Sigmoid(x, quantization=mir.Quantization("int8", 1 / 256, -128), arithmetic=arithmetic)
    c.check(c.Mul(x, gate, quantization=mir.Quantization("int8", 0.03, -100), arithmetic=arithmetic))
    compiled, feeds = mir.compile(c.graph), {"x0": np.arange(-128, 128, dtype=np.int8)}
    assert_agrees(compiled, feeds)
    assert len(compiled.profile(feeds)) == 1


def test_a_length_that_a_stride_divides_down_is_taken_to_be_long():
    samples, height = symbol("samples"), symbol("H")
    frames = (samples - 400) // 320 + 1
    with typical_values([samples, frames, height, height // 32]):
        assert (estimate(frames) >= 64, estimate(height)) == (True, 256)


@pytest.mark.frameworks  # for its length
@pytest.mark.parametrize("threads", [1, 3])
def test_wide_tensors_around_a_depthwise_convolution_are_never_stored_whole(threads):
    c, last = Cases(), {"data_format": "NHWC", "padding": "same_upper"}
    x = c.input("N", 61, "W", 6)
    for window, stride, dilation in ((3, 1, 2), (5, 2, 1)):
        y = c.Relu(c.Conv2D(x, c.weights(44, 6, 1, 1), c.weights(44), **last))
        spacing = {"strides": (stride, stride), "dilations": (dilation, 1)}
        y = c.Conv2D(y, c.weights(44, 1, window, 3), groups=44, **spacing, **last)
        c.check(c.Conv2D(c.Relu(y), c.weights(6, 44, 1, 1), **last))
    y = c.quantized(1, 99, 97, 32)
    y = cases.integer_layer(c, "Conv2D", y, (32, 1, 3, 3), per_channel=True, groups=32, **last)
    c.check(cases.integer_layer(c, "Conv2D", y, (8, 32, 1, 1), per_channel=True, **last))
    compiled = mir.compile(c.graph, threads=threads)
    for sizes in ({"N": 2, "W": 23}, {"N": 1, "W": 1}):
        assert_agrees(compiled, feeds := c.feeds(**sizes))
    assert [step.kernel for step in compiled.profile(feeds)].count("chain") >= 2


@pytest.mark.frameworks  # for its length
def test_3x3_convolutions_of_many_bytes_are_exact():
    """Without VNNI they take Winograd's transform, whose sums are largest for extremes of both signs."""
    c = Cases()
    x, other = c.quantized("N", 64, 13, "W", dtype="uint8", zero_point=7), c.quantized(1, 32, 14, 12)
    c.check(
        cases.integer_layer(
            c, "Conv2D", x, (21, 64, 3, 3), per_channel=False, zero_point=125, padding="same_upper"
        )
    )
    c.check(cases.integer_layer(c, "Conv2D", other, (16, 32, 3, 3), per_channel=True, padding_after=(0, 1)))
    lowest = c.Constant(
        data=np.full((3, 64, 3, 3), -128, np.int8), quantization=mir.Quantization("int8", 1, 0)
    )
    c.check(c.Conv2D(x, lowest, arithmetic="onnx"))
    compiled = mir.compile(c.graph, threads=2)
    for feeds in (c.feeds(N=2, W=9), c.feeds(N=1, W=4) | {"x0": np.full((1, 64, 13, 4), 255, np.uint8)}):
        assert_close(compiled(feeds), mir.run(c.graph, feeds))


def test_subnormal_weights_are_dropped_only_beside_ordinary_ones():
    c, tiny = Cases(), np.full((20, 40), 1e-39, np.float32)
    mixed = np.where(np.arange(20)[:, None] % 2, tiny, 1).astype(np.float32)
    x = c.data(np.ones((3, 20)))
    c.check(c.MatMul(x, tiny), c.MatMul(x, mixed))
    for result, weights in zip(mir.compile(c.graph)(c.feeds()).values(), (tiny, mixed), strict=True):
        np.testing.assert_allclose(result, np.ones((3, 20)) @ weights, rtol=1e-5)
    assert set(np.unique(pack_flushed(mixed[None], 8))) == {0, 1}
