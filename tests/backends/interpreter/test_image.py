"""Resampling where engines disagree, with each authority's value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mir import ops

from .support import counting, floats, run_op


@pytest.mark.parametrize(
    ("coordinates", "expected"), [("half_pixel", [2.6667, 4.3333]), ("align_corners", [1, 4])]
)
def test_coordinates_use_the_scale_as_given(coordinates, expected):
    """ONNX's values. A scale recomputed from the sizes gives [3.5, 5.5]; corners align with whole cells."""
    x = counting(2, 4, start=1)
    result = run_op(ops.Resize, x, floats([0.6, 0.6]), axes=(0, 1), mode="linear", coordinates=coordinates)
    assert_allclose(result, [expected], atol=1e-4)


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        ("asymmetric", [5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1, 1, 1]),
        ("half_pixel", [5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1]),
    ],
)
def test_tensorflow_1_and_2_place_pixels_differently(coordinates, expected):
    x = floats([[5, 1], [1, 5]])
    result = run_op(ops.Resize, x, [10, 10], axes=(0, 1), mode="linear", coordinates=coordinates)
    assert_allclose(result[0], expected, rtol=1e-6)


@pytest.mark.parametrize("target", [[6], floats([0.3])])
def test_a_coordinate_on_a_tie_rounds_as_asked(target):
    """Output 4 of 20 to 6 lies on 14.5."""
    assert run_op(ops.Resize, counting(20), target, axes=(0,), nearest="round_prefer_ceil")[4] == 15
    assert run_op(ops.Resize, counting(20), target, axes=(0,), nearest="round_prefer_floor")[4] == 14


def test_pytorchs_nearest_is_asymmetric_and_floors():
    x = counting(26)
    pytorch = run_op(ops.Resize, x, [64], axes=(0,), coordinates="asymmetric", nearest="floor")
    assert pytorch[30:35].tolist() == [12, 12, 13, 13, 13]
    assert run_op(ops.Resize, x, [64], axes=(0,))[30:35].tolist() == [12, 12, 13, 13, 14]


def test_pytorch_half_pixel_to_one_cell_reads_coordinate_zero():
    result = run_op(
        ops.Resize, floats([3, 9, 4]), [1], axes=(0,), mode="cubic", coordinates="pytorch_half_pixel"
    )
    assert result.tolist() == [3]


def test_integers_round_and_saturate():
    result = run_op(ops.Resize, np.uint8([0, 0, 255, 255]), [8], axes=(0,), mode="cubic")
    assert result.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


def test_suppression_drops_only_what_overlaps_a_kept_box():
    boxes = floats([[[0, 0, 1, 4], [0, 1, 1, 5], [1, 6, 0, 2], [5, 5, 6, 6]]])
    kept = run_op(ops.NonMaxSuppression, boxes, floats([[[4, 3, 2, 1]]]), 9, floats(0.5), floats(1))
    assert kept.tolist() == [[0, 0, 0], [0, 0, 2]]
