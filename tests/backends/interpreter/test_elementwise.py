"""Arithmetic, activations and casts, against Python's own numbers."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mir
from mir import ops

from .support import floats, run_op


def clip(x, low, high):
    return min(max(x, low), high)


FORMULAS = [
    (ops.Abs, {}, abs),
    (ops.Neg, {}, operator.neg),
    (ops.Sign, {}, lambda x: (x > 0) - (x < 0)),
    (ops.Exp, {}, math.exp),
    (ops.Expm1, {}, math.expm1),
    (ops.Erf, {}, math.erf),
    (ops.Floor, {}, math.floor),
    (ops.Ceil, {}, math.ceil),
    (ops.Round, {}, round),
    (ops.Trigonometric, {"function": "asinh"}, math.asinh),
    (ops.Relu, {}, lambda x: max(x, 0)),
    (ops.Clip, {"min": -1, "max": 2}, lambda x: clip(x, -1, 2)),
    (ops.Clip, {"max": 1}, lambda x: min(x, 1)),
    (ops.LeakyRelu, {"alpha": 0.25}, lambda x: max(x, x / 4)),
    (ops.Elu, {"alpha": 2.0}, lambda x: x if x > 0 else 2 * math.expm1(x)),
    (ops.Sigmoid, {}, lambda x: 1 / (1 + math.exp(-x))),
    (ops.Tanh, {}, math.tanh),
    (ops.HardSigmoid, {"alpha": 0.2}, lambda x: clip(x / 5 + 0.5, 0, 1)),
    (ops.HardSwish, {}, lambda x: x * clip(x + 3, 0, 6) / 6),
    (ops.Silu, {}, lambda x: x / (1 + math.exp(-x))),
    (ops.Gelu, {}, lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    (
        ops.Gelu,
        {"approximate": True},
        lambda x: x / (1 + math.exp(-((8 / math.pi) ** 0.5) * (x + 0.044715 * x**3))),
    ),
    (ops.Softplus, {}, lambda x: math.log1p(math.exp(x))),
]
EACH_FORMULA = pytest.mark.parametrize(("op_class", "attributes", "formula"), FORMULAS)


@EACH_FORMULA
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_unary_ops_match_their_formulas(op_class, attributes, formula, dtype):
    x = np.array([-3.5, -2.5, -0.75, 0, 0.5, 1.5, 4]).astype(dtype)
    step = float(ml_dtypes.finfo(dtype).eps)
    expected = [formula(value) for value in x.astype(float).tolist()]
    assert_allclose(run_op(op_class, x, **attributes).astype(float), expected, rtol=step, atol=2 * step)


@EACH_FORMULA
def test_unary_ops_keep_nan_and_take_scalars_and_empty_tensors(op_class, attributes, formula):
    assert np.isnan(run_op(op_class, floats(np.nan), **attributes))
    assert run_op(op_class, floats(1), **attributes) == pytest.approx(formula(1))
    assert run_op(op_class, np.zeros((2, 0), np.float32), **attributes).shape == (2, 0)


def test_log_softmax_keeps_tiny_probabilities():
    assert_allclose(run_op(ops.LogSoftmax, floats([0, -18, -18]))[0], -2 * math.exp(-18), rtol=1e-6)
    assert_allclose(
        run_op(ops.LogSoftmax, floats([5, 5, -np.inf])), [-math.log(2)] * 2 + [-np.inf], rtol=1e-6
    )


def test_float32_erf_is_accurate_everywhere():
    x = floats([*np.linspace(0, 12, 100_001), *np.geomspace(1e-30, 3e38, 1000), np.inf])
    x = np.stack([x, -x]).T
    result = run_op(ops.Erf, x)
    assert_allclose(result, np.vectorize(math.erf)(x.astype(float)), rtol=3e-7)
    assert (np.abs(result[np.abs(x) > 4.2]) == 1).all()


@pytest.mark.parametrize(
    ("op_class", "expected"),
    [(ops.Sigmoid, [0, 1]), (ops.Softplus, [0, 1e30]), (ops.Gelu, [0, 1e30]), (ops.Silu, [0, 1e30])],
)
def test_activations_survive_huge_inputs(op_class, expected):
    assert_array_equal(run_op(op_class, floats([-1e30, 1e30])), floats(expected))


@pytest.mark.parametrize("dtype", ["int64", "int8"])
def test_integer_division_truncates_and_floor_division_floors(dtype):
    a, b = np.array([8, -8, 7, -7], dtype), np.array([-3, 3, -2, -2], dtype)
    assert run_op(ops.Div, a, b).tolist() == [-2, -2, -3, 3]
    assert run_op(ops.FloorDiv, a, b).tolist() == [-3, -3, -4, 3]


def test_large_integers_stay_exact():
    large = 2**62 + 3
    assert run_op(ops.Div, [large], [-1]).item() == -large
    assert run_op(ops.Pow, [3], [39]).item() == 3**39
    assert run_op(ops.Clip, [large + 1], max=large).item() == large
    assert run_op(ops.Round, [large]).item() == large


@pytest.mark.parametrize("op_class", [ops.Div, ops.FloorDiv, ops.Mod])
def test_an_integer_divided_by_zero_is_an_error(op_class):
    with pytest.raises(mir.MirError, match="by zero"):
        run_op(op_class, [1, 2], [1, 0])


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_remainder_takes_the_named_sign(dtype):
    a, b = np.array([-5, 5], dtype), np.array([3, -3], dtype)
    assert run_op(ops.Mod, a, b, sign="divisor").tolist() == [1, -1]
    assert run_op(ops.Mod, a, b, sign="dividend").tolist() == [-2, 2]


def test_powers_keep_the_dtype_of_the_base():
    assert run_op(ops.Pow, [2, 1, -1, -1], [-1, -5, -3, -2]).tolist() == [0, 1, -1, 1]
    assert run_op(ops.Pow, np.int32([9, 10]), floats(0.5)).tolist() == [3, 3]
    assert run_op(ops.Pow, floats([-2, 3]), [[3]]).tolist() == [[-8, 27]]


def test_clip_bounds_may_lie_outside_the_dtype():
    assert run_op(ops.Clip, np.uint8([0, 255]), min=-5, max=1000).tolist() == [0, 255]


def test_narrow_integers_wrap():
    nibbles = np.array([7, -8], ml_dtypes.int4)
    assert run_op(ops.Add, nibbles, nibbles).tolist() == [-2, 0]
    assert run_op(ops.Not, np.array([0, 3], ml_dtypes.uint2)).tolist() == [3, 0]
    assert run_op(ops.Less, nibbles, nibbles[::-1]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("values", "dtype", "saturate", "expected"),
    [
        ([-1.9, 1.9], "int32", False, [-1, 1]),
        ([-1, 257], "uint8", False, [255, 1]),
        ([-7.9, 6.9], "int4", False, [-7, 6]),
        ([0.1, -0.0, np.nan], "bool", False, [1, 0, 1]),
        ([1e4, -np.inf, np.nan], "float8_e4m3fn", True, [448, -448, np.nan]),
        ([1e4], "float8_e4m3fn", False, [np.nan]),
        ([1e6], "float8_e5m2", True, [57344]),
        ([1e6], "float8_e5m2", False, [np.inf]),
        ([1e6], "float16", True, [np.inf]),
    ],
)
def test_casts(values, dtype, saturate, expected):
    assert_array_equal(
        run_op(ops.Cast, floats(values), dtype=dtype, saturate=saturate).astype(float), expected
    )
