"""Reductions against Python's own, over every choice of axes."""

import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mir import ops

from .support import floats, normal, run_op

FORMULAS = {
    ops.ReduceSum: math.fsum,
    ops.ReduceMean: statistics.fmean,
    ops.ReduceProd: math.prod,
    ops.ReduceMax: max,
    ops.ReduceMin: min,
    ops.ReduceLogSumExp: lambda values: math.log(sum(map(math.exp, values))),
    ops.FrobeniusNorm: lambda values: math.hypot(*values),
}


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), max_size=4), st.booleans(), st.booleans())
def test_reductions_match_a_loop(dims, keep_dims, reduce_all):
    x = normal(*(size for size, _ in dims))
    axes = [axis for axis, (_, is_reduced) in enumerate(dims) if is_reduced]
    reduced = range(x.ndim) if reduce_all else axes
    groups = {}
    for cell in np.ndindex(x.shape):
        place = tuple(
            0 if axis in reduced else i for axis, i in enumerate(cell) if keep_dims or axis not in reduced
        )
        groups.setdefault(place, []).append(float(x[cell]))
    for op_class, formula in FORMULAS.items():
        result = run_op(op_class, x, axes=axes, keep_dims=keep_dims, reduce_all=reduce_all)
        assert list(np.ndindex(result.shape)) == sorted(groups)
        assert_allclose([result[place] for place in groups], list(map(formula, groups.values())), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("op_class", "dtype", "expected"),
    [
        (ops.ReduceSum, "float32", 0),
        (ops.ReduceProd, "float32", 1),
        (ops.ReduceMean, "float32", np.nan),
        (ops.ReduceMax, "float32", -np.inf),
        (ops.ReduceMin, "float16", np.inf),
        (ops.ReduceMax, "int8", -128),
        (ops.ReduceMax, "int4", -8),
        (ops.ReduceMin, "uint4", 15),
        (ops.ReduceMax, "float8_e4m3fn", -448),
        (ops.ReduceMin, "bool", True),
        (ops.ReduceLogSumExp, "float32", -np.inf),
        (ops.FrobeniusNorm, "float32", 0),
    ],
)
def test_reducing_nothing_gives_the_identity(op_class, dtype, expected):
    assert_array_equal(run_op(op_class, np.zeros((2, 0), dtype), axes=(1,)).astype(float), [expected] * 2)


def test_large_values_do_not_overflow_on_the_way():
    assert run_op(ops.FrobeniusNorm, floats([3e30, 4e30]), axes=(0,)) == pytest.approx(5e30)
    assert run_op(ops.ReduceLogSumExp, floats([1000, 1000]), axes=(0,)) == pytest.approx(1000 + math.log(2))
    assert run_op(ops.ReduceMean, np.int8([-128, -127]), axes=(0,)) == -127


def test_a_long_sum_does_not_stall():
    assert (
        run_op(ops.ReduceSum, floats([[2**24] * 2] + [[1, 1]] * 100), axes=(0,)).tolist() == [2**24 + 100] * 2
    )


def test_the_first_or_last_of_equal_extremes():
    x = floats([[1, 5, 1, 5]])
    found = [
        run_op(op, x, axis=1, last=last).item() for op in (ops.ArgMax, ops.ArgMin) for last in (False, True)
    ]
    assert found == [1, 3, 0, 2]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [2, 5, 9]),
        ({"exclusive": True}, [0, 2, 5]),
        ({"reverse": True}, [9, 7, 4]),
        ({"function": "prod", "exclusive": True, "reverse": True}, [12, 4, 1]),
    ],
)
def test_running_totals(attributes, expected):
    assert run_op(ops.Cumulative, np.int32([[2, 3, 4]]), axis=1, **attributes).tolist() == [expected]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_top_k_keeps_equal_elements_in_order(dtype):
    x = np.array([0, 3, 1, 3, 0]).astype(dtype)
    assert [each.tolist() for each in run_op(ops.TopK, x, 3, axis=0)] == [[3, 3, 1], [1, 3, 2]]
    assert [each.tolist() for each in run_op(ops.TopK, x, 3, axis=0, largest=False)] == [[0, 0, 1], [0, 4, 2]]
