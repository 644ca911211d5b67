"""Ops that move and index elements. Examples with no named source follow ONNX's specification."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mir
from mir import ops

from .support import counting, floats, normal, run_in_format, run_op


@pytest.mark.parametrize(
    ("order", "expected"),
    [("channel_major", [1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12]), ("block_major", list(range(1, 13)))],
)
def test_pixel_unshuffle_is_not_space_to_depth(order, expected):
    """PyTorch and Paddle give the first order, TensorFlow and ONNX the second."""
    result = run_op(
        ops.PixelUnshuffle, counting(1, 2, 2, 3, start=1), factor=2, order=order, data_format="NHWC"
    )
    assert result.tolist() == [[[expected]]]


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("order", ["channel_major", "block_major"])
@pytest.mark.parametrize("factor", [1, 2, 3])
def test_pixel_unshuffle_matches_a_loop_and_shuffle_undoes_it(factor, order, data_format):
    x = normal(2, 3, 4 * factor, 5 * factor)
    expected = np.empty((2, 3 * factor**2, 4, 5), np.float32)
    for channel, row, column in np.ndindex(3, factor, factor):
        block = row * factor + column
        target = channel * factor**2 + block if order == "channel_major" else block * 3 + channel
        expected[:, target] = x[:, channel, row::factor, column::factor]
    assert_array_equal(
        run_in_format(data_format, ops.PixelUnshuffle, x, factor=factor, order=order), expected
    )
    assert_array_equal(run_in_format(data_format, ops.PixelShuffle, expected, factor=factor, order=order), x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
@pytest.mark.parametrize(
    ("mode", "before", "after", "expected"),
    [
        ("constant", 2, 1, [7, 7, 1, 2, 3, 7]),
        ("constant", -1, 1, [2, 3, 7]),
        ("constant", -4, 3, [7, 7]),
        ("reflect", 2, 1, [3, 2, 1, 2, 3, 2]),
        ("symmetric", 2, 1, [2, 1, 1, 2, 3, 3]),
        ("edge", 2, -1, [1, 1, 1, 2]),
        ("wrap", 2, 1, [2, 3, 1, 2, 3, 1]),
    ],
)
def test_padding(mode, before, after, expected, dtype):
    x, fill = np.array([1, 2, 3]).astype(dtype), np.array(7).astype(dtype)
    assert run_op(ops.Pad, x, [before], [after], fill, mode=mode).tolist() == expected


def test_a_slice_takes_bounds_past_either_end():
    end = 2**63 - 1
    assert run_op(ops.Slice, counting(2, 4), [end], [-end], [-2], axes=(1,)).tolist() == [[3, 1], [7, 5]]


def test_gathers():
    x = counting(2, 2, 2)
    assert run_op(ops.Gather, x[0, 0], -1).tolist() == 1
    assert run_op(ops.Gather, x[0], [[1, 0, 1]], axis=1).tolist() == [[[1, 0, 1]], [[3, 2, 3]]]
    assert run_op(ops.Gather, x, [[1], [0]], axis=2, batch_dims=1).tolist() == [[[1], [3]], [[4], [6]]]
    assert run_op(ops.GatherElements, x[0] + 1, [[0, 0], [1, 0]], axis=1).tolist() == [[1, 1], [4, 3]]
    assert run_op(ops.GatherND, x, [[0, 1], [1, 0]]).tolist() == [[2, 3], [4, 5]]
    assert run_op(ops.GatherND, x, [[1], [0]], batch_dims=1).tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize(("combine", "expected"), [("add", 9), ("mul", 24), ("max", 4), ("min", 2)])
def test_a_scatter_combines_every_update_of_a_cell(combine, expected):
    x, updates = floats([1, 2]), floats([3, 4])
    assert run_op(ops.ScatterElements, x, [1, -1], updates, combine=combine).tolist() == [1, expected]
    assert run_op(ops.ScatterND, x, [[1], [-1]], updates, combine=combine).tolist() == [1, expected]


def test_an_index_outside_the_tensor_is_an_error():
    with pytest.raises(mir.MirError, match="ScatterND"):
        run_op(ops.ScatterND, floats([1, 2]), [[2]], floats([0]))


def test_unique_in_order_of_first_occurrence():
    results = run_op(ops.Unique, floats([2, 1, 1, 3, 4, 3]), sorted=False)
    assert [each.tolist() for each in results] == [
        [2, 1, 3, 4],
        [0, 1, 3, 4],
        [0, 1, 1, 2, 3, 2],
        [1, 2, 2, 1],
    ]


def test_ranges():
    assert run_op(ops.Range, 10, 4, -2).tolist() == [10, 8, 6]
    assert run_op(ops.Range, floats(1), floats(2), floats(0.25)).tolist() == [1, 1.25, 1.5, 1.75]
    assert run_op(ops.Range, 4, 1, 1).tolist() == []


def test_seeded_uniform_draws_repeat_and_stay_below_one():
    first, second = (
        run_op(ops.Random, [5000], distribution="uniform", dtype="bfloat16", seed=1) for _ in "12"
    )
    assert first.tolist() == second.tolist()
    assert 0 <= min(first.tolist()) < 0.01 < 0.99 < max(first.tolist()) < 1
