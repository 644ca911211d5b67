"""Exact integer products, and quantization with scales as operands."""

import ml_dtypes
import numpy as np
import pytest

from mir import ops

from .support import floats, run_op


@pytest.mark.parametrize("bits", [4, 11, 13, 25, 29])
def test_integer_products_are_exact_at_any_magnitude(bits):
    a, b = np.random.default_rng(bits).integers(-(2**bits), 2**bits, (2, 2, 4, 4))
    assert run_op(ops.MatMul, a, b[0]).tolist() == (a.astype(object) @ b[0].astype(object)).tolist()


def test_a_long_product_of_bytes_is_exact():
    a, b = np.full((1, 1001), 255, np.uint8), np.full((1001, 1), -128, np.int8)
    assert run_op(ops.IntegerMatMul, a, b, np.uint8(0), np.int8(127)).item() == -255 * 255 * 1001


@pytest.mark.parametrize(
    ("rounding", "expected"), [("half_even", [0, 2, 2, 4, -2]), ("half_away", [1, 2, 3, 4, -3])]
)
def test_quantize_rounds_ties_as_asked(rounding, expected):
    x = floats([0.25, 0.75, 1.25, 1.75, -1.25])
    assert run_op(ops.Quantize, x, floats(0.5), np.int8(0), rounding=rounding).tolist() == expected


@pytest.mark.parametrize("dtype", ["int2", "uint4", "int8", "uint16", "int32"])
def test_quantize_clamps_to_the_dtype(dtype):
    result, limits = (
        run_op(ops.Quantize, floats([-1e20, np.inf]), floats(1), np.ones((), dtype)),
        ml_dtypes.iinfo(dtype),
    )
    assert result.tolist() == [limits.min, limits.max]


def test_the_last_block_of_scales_may_be_short():
    x, scale, zero_point = np.uint8([[0, 2, 3]]), floats([[0.5, 2]]), np.uint8([[1, 2]])
    real = run_op(ops.Dequantize, x, scale, zero_point, axis=1, block_size=2)
    assert real.tolist() == [[-0.5, 0.5, 2]]
    assert run_op(ops.Quantize, real, scale, zero_point, axis=1, block_size=2).tolist() == x.tolist()


def test_dynamic_quantization():
    """The first is ONNX's example. Zeros take a scale of 1, as in ONNX Runtime."""
    values, scale, zero_point = run_op(ops.DynamicQuantize, floats([0, 2, -3, -2.5, 1.34, 0.5]))
    assert (values.tolist(), scale, zero_point) == ([153, 255, 0, 26, 221, 179], floats(5 / 255), 153)
    assert [each.tolist() for each in run_op(ops.DynamicQuantize, floats([0]))] == [[0], 1, 0]
