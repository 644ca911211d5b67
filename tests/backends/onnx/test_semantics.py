"""Where implementations of ONNX have gone wrong, each with the value that the spec or PyTorch gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mir

from .models import f32, floats, i64, one_node, parse, run_node


def counting(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def ones(*shape):
    return np.ones(shape, np.float32)


def square(k, s, p=0, rank=2):
    return {"kernel_shape": [k] * rank, "strides": [s] * rank, "pads": [p] * 2 * rank}


@pytest.mark.parametrize(
    ("op_type", "shape", "window", "expected"),
    [
        ("AveragePool", (1, 3, 2, 2), square(3, 3, 1), (1, 3, 1, 1)),
        ("AveragePool", (1, 1, 9, 9), square(4, 4, 2), (1, 1, 3, 3)),
        ("MaxPool", (4, 4, 12, 12), square(1, 2), (4, 4, 6, 6)),
        ("MaxPool", (1, 2, 3, 6, 5), square(3, 3, 1, rank=3), (1, 2, 2, 3, 2)),
    ],
)
def test_ceil_mode_drops_a_window_that_starts_past_the_input(op_type, shape, window, expected):
    assert_array_equal(
        run_node(op_type, 19, [ones(*shape)], ceil_mode=1, **window), ones(*expected), strict=True
    )


def test_a_wrong_stored_shape_is_not_trusted():
    model = parse("""g (float[1,2,3,6,5] x) => (float[1,2,2,3,3] y) {
        y = MaxPool <kernel_shape = [3,3,3], strides = [3,3,3], pads = [1,1,1,1,1,1], ceil_mode = 1> (x)
    }""")
    assert mir.load(model).outputs[0].shape == (1, 2, 2, 3, 2)


def test_a_dilated_window_larger_than_the_input_gives_nothing():
    """Truncating the formula's negative numerator would give one window."""
    assert run_node("MaxPool", 12, [ones(1, 1, 4)], kernel_shape=[3], strides=[2], dilations=[2]).shape == (
        1,
        1,
        0,
    )


def test_same_padding_uses_the_dilated_window():
    same = {"auto_pad": "SAME_UPPER", "dilations": [2, 2]}
    assert run_node("MaxPool", 12, [ones(1, 1, 5, 7)], kernel_shape=[3, 3], strides=[2, 2], **same).shape[
        2:
    ] == (3, 4)
    row = run_node("Conv", 11, [ones(1, 1, 22), ones(1, 1, 3)], auto_pad="SAME_UPPER", dilations=[2])
    assert row.ravel().tolist() == [2, 2, *[3] * 18, 2, 2]


@pytest.mark.parametrize(
    ("mode", "start", "end"), [("SAME_UPPER", [3, 4], [3, 2]), ("SAME_LOWER", [2, 3], [4, 3])]
)
def test_the_odd_cell_of_same_padding(mode, start, end):
    row = run_node("Conv", 11, [ones(1, 1, 32), ones(1, 1, 4)], auto_pad=mode).ravel().tolist()
    assert (row[:2], row[-2:]) == (start, end)


def test_same_padding_is_never_negative():
    row = run_node("MaxPool", 12, [counting(1, 1, 6)], kernel_shape=[1], strides=[3], auto_pad="SAME_LOWER")
    assert row.ravel().tolist() == [0, 3]


@pytest.mark.parametrize("opset", [10, 18, 19, 22])
def test_the_ceil_overhang_does_not_count_in_an_average(opset):
    counted = {"ceil_mode": 1, "count_include_pad": 1}
    plane = run_node("AveragePool", opset, [counting(1, 1, 4, 4, start=1)], **square(3, 2, 1), **counted)
    assert_allclose(plane[0, 0], [[1.5556, 3.3333, 2], [6.3333, 11, 6], [4.5, 7.5, 4]], atol=1e-4)
    row = run_node("AveragePool", opset, [counting(1, 1, 5, start=1)], **square(2, 2, rank=1), **counted)
    assert row.ravel().tolist() == [1.5, 3.5, 5]


def test_uneven_padding_counts_in_an_average():
    plane = run_node(
        "AveragePool", 19, [ones(1, 1, 2, 2)], kernel_shape=[2, 2], pads=[0, 0, 1, 1], count_include_pad=1
    )
    assert plane[0, 0].tolist() == [[1, 0.5], [0.5, 0.25]]
    same = {"kernel_shape": [5, 1], "auto_pad": "SAME_LOWER", "count_include_pad": 1}
    column = run_node("AveragePool", 19, [counting(1, 1, 6, 2)], **same)[0, 0, :, 0]
    assert_allclose(column, [1.2, 2.4, 4, 6, 5.6, 4.8], rtol=1e-6)


def test_padding_does_not_count_by_default():
    assert run_node("AveragePool", 19, [ones(1, 1, 4, 4)], **square(3, 2, 1))[0, 0, 0, 0] == 1


def test_a_window_wholly_in_counted_padding_averages_to_zero():
    window = {"kernel_shape": [2], "strides": [2], "pads": [2, 3], "count_include_pad": 1}
    assert run_node("AveragePool", 19, [counting(1, 1, 5, start=1)], **window).ravel().tolist() == [
        0,
        1.5,
        3.5,
        2.5,
        0,
    ]


def test_max_indices_count_over_the_whole_tensor():
    assert run_node("MaxPool", 12, [counting(1, 2, 2, 2)], outputs=2, **square(2, 1))[1].ravel().tolist() == [
        3,
        7,
    ]


def test_storage_order_turns_only_the_plane():
    _, indices = run_node("MaxPool", 12, [counting(1, 1, 5, 5)], outputs=2, storage_order=1, **square(2, 2))
    assert indices[0, 0].tolist() == [[6, 16], [8, 18]]
    _, indices = run_node("MaxPool", 12, [counting(2, 1, 2, 4)], outputs=2, storage_order=1, **square(2, 2))
    assert indices.ravel().tolist() == [3, 7, 11, 15]


def test_max_pool_keeps_nan_and_minus_infinity():
    assert np.isnan(run_node("MaxPool", 12, [ones(1, 1, 3, 3) * np.nan], **square(3, 1))).all()
    value, index = run_node("MaxPool", 12, [ones(1, 1, 2, 2) * -np.inf], outputs=2, **square(2, 1))
    assert (value.item(), index.item()) == (-np.inf, 0)


def test_a_zero_pad_before_max_pool_takes_part():
    model = parse("""g (float[1,1,4,4] x) => (y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        padded = Pad(x, pads)
        y = MaxPool <kernel_shape = [3,3], strides = [3,3]> (padded)
    }""")
    assert mir.run(mir.load(model), {"x": -ones(1, 1, 4, 4)})["y"].ravel().tolist() == [0, 0, 0, 0]


def test_same_conv_transpose_gives_input_times_stride():
    assert run_node("ConvTranspose", 11, [ones(1, 1, 2, 2), ones(1, 1, 3, 3)], auto_pad="SAME_UPPER").shape[
        2:
    ] == (2, 2)
    keywords = {"auto_pad": "SAME_UPPER", "strides": [2, 2], "output_padding": [1, 1]}
    assert run_node("ConvTranspose", 11, [ones(1, 2, 3, 3), ones(2, 1, 3, 3)], **keywords).shape[2:] == (6, 6)


@pytest.mark.parametrize("output_shape", [[6], [1, 1, 6]])
@pytest.mark.parametrize(("mode", "kept"), [("NOTSET", slice(1, 7)), ("SAME_UPPER", slice(0, 6))])
def test_output_shape_crops_the_odd_cell_at_the_start(output_shape, mode, kept):
    inputs = [f32([[1, 10, 100]]), f32([[1, 2, 3]])]
    row = run_node("ConvTranspose", 11, inputs, strides=[2], output_shape=output_shape, auto_pad=mode)
    assert row.ravel().tolist() == [1, 2, 13, 20, 130, 200, 300][kept]


def test_conv_transpose_size_includes_dilation():
    keywords = {"strides": [2, 1], "dilations": [3, 1], "pads": [4, 2, 4, 2]}
    assert run_node("ConvTranspose", 11, [ones(1, 1, 50, 50), ones(1, 1, 3, 5)], **keywords).shape[2:] == (
        97,
        50,
    )


def resized(x, scales=None, sizes=None, coordinates="half_pixel", **keywords):
    return run_node(
        "Resize", 19, [x, None, scales, sizes], coordinate_transformation_mode=coordinates, **keywords
    )


def test_resize_uses_the_scale_as_given():
    row = resized(counting(2, 4, start=1), f32(0.6, 0.6), mode="linear")
    assert_allclose(row, [[2.6667, 4.3333]], atol=1e-4)


def test_align_corners_aligns_them_for_a_fractional_size():
    """As ONNX's test suite and ONNX Runtime have it. Older releases of the suite expected 3.142857."""
    row = resized(counting(2, 4, start=1), f32(0.6, 0.6), mode="linear", coordinates="align_corners")
    assert_allclose(row, [[1, 4]])


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        ("asymmetric", [5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1, 1, 1]),
        ("half_pixel", [5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1]),
    ],
)
def test_the_two_ways_not_to_align_corners(coordinates, expected):
    plane = resized(f32([5, 1], [1, 5]), sizes=i64(10, 10), mode="linear", coordinates=coordinates)
    assert_allclose(plane[0], expected, rtol=1e-6)


def test_nearest_on_a_tie():
    assert resized(counting(20), sizes=i64(6), nearest_mode="round_prefer_ceil")[4] == 15
    assert resized(counting(26), sizes=i64(64))[30:35].tolist() == [12, 12, 13, 13, 14]
    as_pytorch = resized(counting(26), sizes=i64(64), coordinates="asymmetric", nearest_mode="floor")
    assert as_pytorch[30:35].tolist() == [12, 12, 13, 13, 13]


def test_resize_size_edge_cases():
    """As a float32, 224 / 706 is a little too small: ONNX Runtime and ONNX's evaluator both give 223."""
    assert resized(counting(706), f32(224 / 706)).shape == (223,)
    assert resized(
        f32(3, 9, 2, 7), sizes=i64(1), mode="cubic", coordinates="pytorch_half_pixel"
    ).tolist() == [3]


@pytest.mark.parametrize("axes", [None, i64()])
@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("ReduceSumSquare", [4, 9]),
        ("ReduceL1", [2, 3]),
        ("ReduceL2", [2, 3]),
        ("ReduceMean", [-2, 3]),
        ("ReduceLogSum", [np.nan, np.log(3)]),
    ],
)
def test_a_reduction_over_no_axes_keeps_its_elementwise_steps(op_type, expected, axes):
    assert_allclose(run_node(op_type, 18, [f32(-2, 3), axes], noop_with_empty_axes=1), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("Mean", np.nan)]
)
def test_reducing_an_empty_axis(name, expected):
    assert_array_equal(run_node(f"Reduce{name}", 18, [ones(2, 0), i64(1)], keepdims=0), [expected] * 2)


def test_integer_division_truncates():
    assert run_node("Div", 14, [i64(8, -8, 7, -7), i64(-3, 3, -2, 2)]).tolist() == [-2, -2, -3, -3]


def test_the_sign_of_mod():
    assert [run_node("Mod", 13, [i64(-5), i64(3)], fmod=fmod).item() for fmod in (0, 1)] == [1, -2]


def test_space_to_depth_is_not_pixel_unshuffle():
    x = counting(1, 2, 2, 3, start=1).transpose(0, 3, 1, 2)
    assert run_node("SpaceToDepth", 13, [x], blocksize=2).ravel().tolist() == list(range(1, 13))
    as_pytorch = f32(1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12).reshape(1, 12, 1, 1)
    assert_array_equal(run_node("DepthToSpace", 13, [as_pytorch], blocksize=2, mode="CRD"), x)


def test_quantize_rounds_ties_to_even():
    inputs = [f32(0.25, 0.75, 1.25, 1.75), np.float32(0.5), np.uint8(0)]
    assert run_node("QuantizeLinear", 13, inputs).tolist() == [0, 2, 2, 4]


def test_constant_of_shape_is_not_spelled_out():
    graph = mir.load(one_node("ConstantOfShape", 20, [i64(512, 512)], constant=[0])[0])
    assert graph.outputs[0].shape == (512, 512)
    assert sum(op.data.nbytes for op in graph.operations if isinstance(op, mir.ops.Constant)) == 20


def test_symbols_survive_concat_and_reshape():
    graph = mir.load(
        parse("""g (float[5,2] a, float[N,2] b, float[B,S,2048] x) => (joined, heads) {
            to = Constant <value_ints = [0, 0, -1, 64]> ()
            joined = Concat <axis = 0> (a, b)
            heads = Reshape(x, to)
        }""")
    )
    assert [str(value.shape) for value in graph.outputs] == ["(N + 5, 2)", "(B, S, 32, 64)"]


@pytest.mark.parametrize("spelling", ["None", "", "?", "-1", -1])
def test_dims_without_a_real_name_are_not_equal(spelling):
    model, _ = one_node("Slice", 13, [floats(3, 3), i64(1), i64(9), i64(1)], constant=[1, 2, 3])
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        setattr(dim, "dim_value" if spelling == -1 else "dim_param", spelling)
    assert mir.run(mir.load(model), {"x0": floats(3, 5)})["y0"].shape == (3, 4)
