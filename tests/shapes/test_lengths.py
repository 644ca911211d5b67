"""Lengths that come from floats or from backward slices."""

import numpy as np
import onnx.parser
import pytest

import mir
from mir import ops
from mir.graph.builder import END
from mir.importing.ranges import float_range
from tests.shapes.support import Sketch, assert_exact
from tests.support.checks import run_onnxruntime


def lengths_in_both_back_ends(graph, length):
    feeds = {"x0": np.zeros(length, np.float32)}
    return [len(run(feeds)["y"]) for run in (lambda feeds: mir.run(graph, feeds), mir.compile(graph))]


@pytest.mark.filterwarnings("ignore:.*interpreter")
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_scale_that_rounds_up_only_at_a_long_input(tmp_path, is_stored):
    """ONNX Runtime makes 32,841 samples of 90,518, though 160 * 90518 // 441 is 32,840."""
    b = Sketch()
    y = b.add(ops.Resize(b.tensor("L"), b.constant([160 / 441], np.float32), axes=(0,)))
    b.graph.output(y, "y")
    assert y.shape[0].evaluate({"L": 441}) == 160
    mir.save(b.graph, tmp_path / "m.mir")
    graph = mir.load(tmp_path / "m.mir") if is_stored else b.graph
    assert lengths_in_both_back_ends(graph, 90518) == [32841, 32841]


@pytest.mark.filterwarnings("ignore:.*interpreter")
def test_a_product_of_sizes_that_float32_cannot_hold():
    sizes = np.arange(1, 9000, dtype=np.float32)
    rounded = np.floor(sizes * np.float32(22051) / np.float32(22051))
    length = int(sizes[rounded != sizes][0])
    b = Sketch()
    real = b.divide(b.times(b.cast(b.dim("L"), np.float32), 22051), 22051)
    b.graph.output(b.full([b.cast(real, np.int64)], 1, np.float32), "y")
    assert lengths_in_both_back_ends(b.graph, length) == [length - 1] * 2
    assert b.graph.constraint_set.assumptions_hold({"L": 700})


@pytest.mark.parametrize(("dtype", "length"), [("float32", 51), ("float64", 50)])
def test_a_range_counts_in_float64(tmp_path, dtype, length):
    b = Sketch()
    y = b.add(ops.Range(*(b.constant(bound, dtype) for bound in (0, 1, 0.02))))
    b.graph.output(y, "y")
    mir.save(b.graph, tmp_path / "m.onnx")
    assert y.shape == run_onnxruntime(tmp_path / "m.onnx", {})["y"].shape == (length,)


def test_a_range_that_counts_in_float32():
    """As in Paddle, whose arange(0, 1, 0.02) has 50 elements."""
    b = Sketch()
    zero, one, step = (b.constant(bound, np.float32) for bound in (0, 1, 0.02))
    assert float_range(b, zero, one, step).shape == (50,)
    b.graph.output(float_range(b, zero, b.tensor(), step), "y")
    assert mir.run(b.graph, {"x0": np.float32(1)})["y"] == pytest.approx(np.arange(50) / 50)


@pytest.mark.parametrize(
    ("start", "stop", "step", "expected"),
    [(-2, 0, -1, "max(0, L - 16)"), (-2, -END, -1, "max(L - 8, 1)"), (-3, -9, -2, None), (-3, 1, -2, None)],
)
def test_backward_onnx_slices_in_a_row(start, stop, step, expected):
    nodes = " ".join(f"t{index + 1} = Slice(t{index}, start, stop, axis, step)" for index in range(8))
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[L] t0) => (float[M] t8) <int64[1] start = {{{start}}}, int64[1] stop = {{{stop}}},
        int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{ {nodes} }}""")
    graph = mir.load(model)
    assert expected in (None, str(graph.outputs[0].shape[0]))
    assert_exact(graph, ({"L": length} for length in (*range(1, 22), 2000)))
