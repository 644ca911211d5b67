"""The size arithmetic that exporters write, against ONNX Runtime over a sweep of sizes."""

import itertools

import pytest

import mir
from mir.symbolic.dim import evaluate
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.random_graphs import accepts

from .models import check_node, floats, i64, parse

HEADER = """g (float[2,H,W,3] x) => (y) <int64[1] n = {2}, int64[1] c = {3}, int64[1] k = {4},
    int64[1] any = {-1}, float sixteen = {16}, float zero = {0}, float one = {1}, float two = {2},
    int64[8] pads = {0,3,0,0,0,1,2,0}> {
    h = Shape <start = 1, end = 2> (x) w = Shape <start = 2, end = 3> (x)
    rows = Div (h, k) columns = Div (w, k)
"""
WINDOWS = """cut = Concat <axis = 0> (n, rows, k, columns, k, c) parts = Reshape (x, cut)
    flat = Concat <axis = 0> (any, k, k, c) windows = Reshape (parts, flat)
    count = Shape <end = 1> (windows) real_count = Cast <to = 1> (count)
    area = Mul (h, w) real_area = Cast <to = 1> (area) each = Div (real_area, sixteen)
    real_batch = Div (real_count, each) batch = Cast <to = 7> (real_batch)
    joined = Concat <axis = 0> (batch, rows, columns, k, k, any) y = Reshape (windows, joined)
"""
ROLL = """shift = Neg (c) split = Mod (shift, h) axis = Constant <value_ints = [1]> () start = Sub (c, c)
    tail = Slice (x, split, h, axis) head = Slice (x, start, split, axis) y = Concat <axis = 1> (tail, head)
"""
HALF_RANGE = "v = Squeeze (w) f = Cast <to = 1> (v) half = Div (f, two) y = Range (zero, half, one)"


@pytest.mark.parametrize(
    ("nodes", "shape", "constraints"),
    [
        (WINDOWS, "(2, H // 4, W // 4, 4, 4, 3)", ["H in 4, 8, 12, ...", "W in 4, 8, 12, ..."]),
        (ROLL, "(2, H, W, 3)", []),
        (HALF_RANGE, "((W + 1) // 2,)", []),
        ('y = Pad <mode = "reflect"> (x, pads)', "(2, H + 4, W + 2, 3)", ["H >= 4", "W >= 3"]),
    ],
    ids=["windows of Swin", "a roll", "a range of floats", "reflection"],
)
def test_dims_and_constraints_are_plain_and_exact(nodes, shape, constraints):
    model = parse(HEADER + nodes + "}")
    graph = mir.load(model)
    assert str(graph.outputs[0].shape) == shape
    assert [each.text for each in graph.constraint_set.summaries()] == constraints
    for height, width in itertools.product((1, 3, 4, 6, 8), (2, 3, 4, 12)):
        sizes, feeds = {"H": height, "W": width}, {"x": floats(2, height, width, 3)}
        if not accepts(graph, sizes):
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run_onnxruntime(model, feeds)
            continue
        expected = run_onnxruntime(model, feeds)
        assert tuple(evaluate(dim, sizes) for dim in graph.outputs[0].shape) == expected["y"].shape
        assert_close(mir.run(graph, feeds), expected, 0)


@pytest.mark.parametrize("size", [(1, 3, 4, 5), (2, 1, 3, 2), (1, 1, 2, 3, 4)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_an_affine_grid_for_one_sample_or_channel(size, align_corners):
    theta = floats(size[0], len(size) - 2, len(size) - 1)
    check_node("AffineGrid", 20, [theta, i64(*size)], align_corners=align_corners)
