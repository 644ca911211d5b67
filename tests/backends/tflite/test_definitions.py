"""Operators for which LiteRT is no oracle, against their definitions."""

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close

from .models import FLOAT, RELU, Model, Spec


def run(model, result, folder, suffix=".circle"):
    model.main.output(result)
    (output,) = mir.run(mir.load(model.save(folder, suffix)), model.main.feeds).values()
    return output


def inputs(model, *shapes):
    tensors = [model.main.input(FLOAT, shape) for shape in shapes]
    return tensors, model.main.feeds.values()


@pytest.mark.parametrize(
    ("shape", "axes", "vector"),
    [((2, 4, 5, 3), (1, 2), (3,)), ((2, 3, 7), (2,), (3, 1)), ((2, 4, 5, 3), (1, 2), (1,))],
)
def test_instance_norm(shape, axes, vector, tmp_path):
    model = Model()
    tensors, (x, gamma, beta) = inputs(model, shape, vector[:1], vector[:1])
    result = model.main.op(
        "INSTANCE_NORM", tensors, FLOAT, "InstanceNorm", epsilon=0.25, fusedActivationFunction=RELU
    )
    standard = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.25)
    expected = np.maximum(standard * gamma.reshape(vector) + beta.reshape(vector), 0)
    assert_close(run(model, result, tmp_path), expected)


def test_rms_norm(tmp_path):
    model = Model()
    tensors, (x, gamma) = inputs(model, (2, 3, 7), (7,))
    result = model.main.op("RMS_NORM", tensors, FLOAT, "RmsNorm", epsilon=0.25)
    assert_close(run(model, result, tmp_path), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * gamma)


@pytest.mark.parametrize(
    ("mode", "first", "second"), [(0, np.s_[..., :3], np.s_[..., 3:]), (1, np.s_[..., ::2], np.s_[..., 1::2])]
)
def test_rope(mode, first, second, tmp_path):
    model = Model()
    tensors, (x, sin, cos) = inputs(model, (2, 4, 5, 6), (1, 1, 5, 6), (1, 1, 5, 6))
    expected = np.empty_like(x)
    expected[first] = x[first] * cos[first] - x[second] * sin[first]
    expected[second] = x[first] * sin[second] + x[second] * cos[second]
    assert_close(run(model, model.main.op("ROPE", tensors, FLOAT, "RoPE", mode=mode), tmp_path), expected)


@pytest.mark.parametrize("shape", [(5, 1, 2), (1, 5, 2)])
def test_gru(shape, tmp_path):
    """As ONE's interpreter computes it, where the operand called hidden_hidden multiplies the input."""
    model = Model()
    tensors, (x, weight, bias, recurrence, recurrent_bias, state) = inputs(
        model, shape, (12, 2), (12,), (12, 4), (12,), (1, 4)
    )
    for row in x.reshape(5, 1, 2):
        seen, recalled = (
            np.split(row @ weight.T + bias, 3, 1),
            np.split(state @ recurrence.T + recurrent_bias, 3, 1),
        )
        update, reset = (1 / (1 + np.exp(-seen[gate] - recalled[gate])) for gate in (0, 1))
        state = update * state + (1 - update) * np.tanh(seen[2] + reset * recalled[2])
    result = model.main.op("GRU", tensors, model.main.tensor(FLOAT, (1, 1, 4)), "GRU")
    assert_close(run(model, result, tmp_path), state[None])


def test_local_response_normalization_reaches_the_radius_on_both_sides(tmp_path):
    """TensorFlow's definition, which LiteRT's default kernel follows."""
    model = Model()
    x = model.main.input(FLOAT, (1, 1, 1, 4), [1, 2, 3, 4])
    options = {"radius": 1, "bias": 1, "alpha": 1, "beta": 1}
    result = model.main.op(
        "LOCAL_RESPONSE_NORMALIZATION", [x], FLOAT, "LocalResponseNormalization", **options
    )
    assert_close(run(model, result, tmp_path, ".tflite").ravel(), np.float32([1 / 6, 2 / 15, 3 / 30, 4 / 26]))


def test_a_tiny_quantized_quotient_is_zero(tmp_path):
    model, spec = Model(), Spec("int8", 1)
    operands = [model.main.input(spec, (3,), values) for values in ([1, -1, 0], [127, 127, 127])]
    assert run(model, model.main.op("DIV", operands, spec), tmp_path, ".tflite").tolist() == [0, 0, 0]


def test_an_int16_exponential_that_overflows_float32_saturates(tmp_path):
    model = Model()
    x = model.main.input(Spec("int16", 0.003), (32768,), np.arange(32768))
    result = run(model, model.main.op("EXP", [x], Spec("int16", 0.003)), tmp_path, ".tflite")
    assert (result[2000:] == 32767).all()


@pytest.mark.parametrize(
    ("op", "mean", "deviation"), [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_have_their_distribution(op, mean, deviation, tmp_path):
    model = Model()
    result = model.main.op(op, [model.main.constant([200, 50])], FLOAT, "Random", seed=3, seed2=4)
    numbers = run(model, result, tmp_path, ".tflite")
    assert numbers.shape == (200, 50)
    assert (numbers.mean(), numbers.std()) == pytest.approx((mean, deviation), abs=0.04)
