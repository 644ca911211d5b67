import numpy as np
import pytest

import mir
from mir.integer.fixed_point import Multiplier, Scaling, round_half_away, shift_right
from mir.integer.functions import exp_of_negative, inverse_sqrt, log_of_sum, logistic, reciprocal, tanh


@pytest.mark.parametrize(
    ("x", "mantissa", "shift", "expected"), [(7984, 1583594044, -9, 12), (1, 2**30, -1, 1)]
)
def test_rounding_twice_differs_from_rounding_once(x, mantissa, shift, expected):
    """The exact products are 11.499 and 0.25."""
    assert Multiplier(np.array(mantissa), np.array(shift)).apply(np.array([x])) == expected


def test_multipliers_at_the_edges():
    mantissa, shift = Multiplier.of([0, 1, 1 - 2**-40, 0.75, 2**-32, 2**-33])
    assert mantissa.tolist() == [0, 2**30, 2**30, 3 * 2**29, 2**30, 0]
    assert shift.tolist() == [0, 1, 1, 0, -31, 0]


def test_ties_go_away_from_zero():
    assert shift_right(np.array([-6, -5, -2, 2, 5, 6]), 2).tolist() == [-2, -1, -1, 1, 1, 2]
    assert round_half_away(np.float32([-2.5, -0.5, 0.49999997, 0.5, 2.5])).tolist() == [-3, -1, 0, 1, 3]


def test_clip_bounds_stay_within_the_dtype():
    scaling = Scaling(np.dtype(np.int8), np.float32(0.04), -100)
    assert [scaling.clip_bounds(*bounds) for bounds in ((0, 6), (0, None), (-9, 99))] == [
        (-100, 50),
        (-100, 127),
        (-128, 127),
    ]


def test_functions_are_near_the_real_ones():
    q3, q5, whole = np.arange(-(2**15), 2**15), -np.arange(0, 2**31, 99991), np.arange(2, 2**31, 99991)
    assert np.abs(logistic(q3, 3, 16) / 2**15 - 1 / (1 + np.exp(-q3 / 2**12))).max() < 4e-4
    assert np.abs(tanh(q3, 3, 16) / 2**15 - np.tanh(q3 / 2**12)).max() < 4e-4
    assert np.abs(exp_of_negative(q5, 5) / 2**31 - np.exp(q5 / 2**26)).max() < 1e-6
    assert np.abs(log_of_sum(whole[6:]) / 2**26 - np.log(whole[6:] / 2**19)).max() < 1e-6
    inverse, places = reciprocal(whole, 31)
    np.testing.assert_allclose(inverse / 2.0 ** (31 + places), 1 / whole, rtol=1e-6)
    mantissa, shift = inverse_sqrt(whole)
    np.testing.assert_allclose(mantissa * 2.0 ** (shift - 31), whole**-0.5, rtol=1e-4)


@pytest.mark.parametrize("dtypes", [("int8", "int16"), ("int16", "int8")])
def test_a_sum_of_8_and_16_bits_is_near_the_real_one(dtypes):
    graph, feeds, real = mir.Graph(), {}, 0
    for name, dtype in zip("ab", dtypes, strict=True):
        most = np.iinfo(dtype).max
        graph.input(name, dtype, (9,), quantization=mir.Quantization(dtype, 1 / most, 0))
        feeds[name] = np.linspace(-most, most, 9).astype(dtype)
        real += feeds[name] / most
    graph.output(graph.add(mir.ops.Add(*graph.inputs, quantization=mir.Quantization("int16", 1e-4, 0))), "y")
    np.testing.assert_allclose(mir.run(graph, feeds)["y"] * 1e-4, real, atol=1e-4)
