"""An op on float16 has the range of float32 inside, and data far from zero loses no digits."""

import numpy as np
import pytest

from tests.support.checks import assert_close, run_onnxruntime

from .models import check_node, floats, i64, one_node, run_node

LARGE = np.clip(abs(floats(2, 4, 4, 4)) * 2e4 + 2e4, 0, 6e4)
WIDE = floats(2, 4, 4, 4) * 400
MICROSOFT = {"domain": "com.microsoft"}
CHANNELS = np.ones(4, np.float32)
OVERFLOWING = {
    "Mean": (18, [LARGE, LARGE], {}),
    "Sum": (18, [LARGE, LARGE, -LARGE], {}),
    "ReduceLogSum": (18, [LARGE], {}),
    "LpPool": (18, [WIDE], {"kernel_shape": [2, 2]}),
    "GlobalLpPool": (18, [WIDE], {"p": 3}),
    "LpNormalization": (18, [LARGE], {"p": 1}),
    "MeanVarianceNormalization": (18, [WIDE], {}),
    "Celu": (12, [LARGE], {"alpha": 0.1}),
    "Gemm": (18, [WIDE[0, 0], WIDE[1, 0]], {"alpha": 1e-3}),
    "BatchNormalization": (15, [WIDE, *[CHANNELS] * 4], {"training_mode": 1, "outputs": ["y", "m", "v"]}),
    "NegativeLogLikelihoodLoss": (18, [LARGE, np.zeros((2, 4, 4), np.int64)], {}),
    "SoftmaxCrossEntropyLoss": (18, [LARGE, np.zeros((2, 4, 4), np.int64)], {}),
    "Attention": (23, [WIDE, WIDE, WIDE], {"softcap": 1e6}),
    "Col2Im": (
        18,
        [np.float32([[[0, 0, 6e4], [0, 6e4, 0], [-6e4, 0, 0]]])[:, ::-1, ::-1], i64(5), i64(3)],
        {},
    ),
    "FusedMatMul": (18, [WIDE, WIDE], {"alpha": 1e-3, **MICROSOFT}),
    "SkipLayerNormalization": (18, [LARGE[0], LARGE[1], CHANNELS], MICROSOFT),
}


@pytest.mark.parametrize("op_type", OVERFLOWING)
def test_float16_rounds_once(op_type):
    """The expected value is ONNX Runtime's in float32, on the same numbers."""
    opset, inputs, options = OVERFLOWING[op_type]
    halves = [x.astype(np.float16) if x.dtype == np.float32 else x for x in inputs]
    singles = [half.astype(x.dtype) for half, x in zip(halves, inputs)]
    expected = next(iter(run_onnxruntime(*one_node(op_type, opset, singles, **options)).values()))
    actual = run_node(op_type, opset, halves, **options)
    assert np.isfinite(expected.astype(np.float16)).all()
    assert_close(actual[0] if isinstance(actual, list) else actual, expected.astype(np.float16), 1e-3)


def test_mean_variance_normalization_far_from_zero():
    check_node("MeanVarianceNormalization", 18, [floats(2, 3, 4, 4) + 10000], tolerance=1e-2)
