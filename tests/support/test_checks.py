"""Every other test leans on these checks, so they must be able to fail."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from mir.demo import MODEL

from .checks import assert_close, run_onnxruntime

NAN, INF = np.nan, np.inf


def test_the_tolerance_follows_the_largest_finite_value():
    assert_close(np.float32([0.009, 100, NAN, INF]), np.float32([0, 100, NAN, INF]))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([0.011, 100, INF]), np.float32([0, 100, INF])),
        (np.float32([NAN, 1]), np.float32([1, 1])),
        (np.float32([1, 1]), np.float32([NAN, 1])),
        (np.float32([-INF]), np.float32([INF])),
        (np.float64([1]), np.float32([1])),
        (np.float32([[1]]), np.float32([1])),
        (np.int64([2**60 + 1]), np.int64([2**60])),
        (np.array([1], ml_dtypes.bfloat16), np.array([2], ml_dtypes.bfloat16)),
        ({"a": np.int8(1)}, {"b": np.int8(1)}),
        ([np.int8(1)], [np.int8(1), np.int8(1)]),
    ],
)
def test_differences_fail(actual, expected):
    with pytest.raises(AssertionError):
        assert_close(actual, expected)


def test_onnxruntime_gives_inner_tensors_and_leaves_the_model_alone():
    model = onnx.load(MODEL)
    feeds = {"image": np.ones((2, 1, 8, 8), np.float32)}
    results = run_onnxruntime(model, feeds, ["conv1_out", "relu1_out", "probabilities"])
    assert_close(results["relu1_out"], np.maximum(results["conv1_out"], 0))
    assert list(run_onnxruntime(model, feeds)) == ["probabilities"]
