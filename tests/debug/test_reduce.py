import shlex
import sys

import numpy as np
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from mir.runtime.samples import random_inputs
from tests.cli.support import refuse, succeed
from tests.debug.faults import changed, first, with_weight
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

CLASSIFIER = "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"


def op_types(graph):
    return [op.type_name for op in graph.operations if not isinstance(op, ops.Constant)]


def test_a_part_computes_what_the_whole_does_at_any_size():
    path = shared_model(CLASSIFIER)
    graph = mir.load(path)
    start, end = first(graph, ops.Conv2D, skip=1).x.name, first(graph, ops.Conv2D, skip=9).output.name
    part = mir.extract(graph, [start], [end])
    assert [value.name for value in part.inputs] == [start]
    for shape in ((1, 3, 48, 192), (2, 3, 37, 61)):
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        whole = run_onnxruntime(path, feeds, [start, end])
        assert_close(mir.run(part, {start: whole[start]})[end], whole[end])


def test_extracting_names_a_start_that_leads_nowhere(tmp_path):
    arguments = "extract", MODEL, "-o", tmp_path / "part.onnx"
    assert "depends on 'pool2_out'" in refuse(*arguments, "--from", "pool2_out", "--to", "conv1_out")
    succeed(*arguments, "--from", "relu1_out", "--to", "conv2_out")
    assert op_types(mir.load(tmp_path / "part.onnx")) == ["MaxPool2D", "Conv2D"]


def test_a_test_that_needs_two_distant_ops_leaves_those_two():
    path = shared_model(CLASSIFIER)
    graph = mir.load(path)
    reduction = mir.reduce(graph, lambda part, _: {"MaxPool2D", "Reshape"} <= set(op_types(part)))
    assert op_types(reduction.graph) == ["MaxPool2D", "Reshape"]
    assert_close(reduction.expected, run_onnxruntime(path, random_inputs(graph), list(reduction.expected)))
    assert_close(mir.run(reduction.graph, reduction.inputs), reduction.expected)


def test_a_failed_comparison_leaves_the_wrong_op_and_the_right_answer():
    path = shared_model(CLASSIFIER)
    graph = mir.load(path)
    op = first(graph, ops.Conv2D, skip=20)
    reduction = mir.reduce(with_weight(graph, op, np.negative), reference=graph)
    assert op_types(reduction.graph) == ["Conv2D"]
    assert_close(reduction.expected, run_onnxruntime(path, random_inputs(graph), [op.output.name]))
    assert_close(
        -mir.run(reduction.graph, reduction.inputs)[op.output.name], reduction.expected[op.output.name]
    )


def test_a_model_that_passes_is_not_reduced():
    with pytest.raises(mir.MirError, match="nothing to reduce"):
        mir.reduce(MODEL, against="onnxruntime")


def test_reducing_by_a_command(tmp_path):
    script = "import sys; sys.exit(b'AveragePool' in open(sys.argv[1], 'rb').read())"
    succeed(
        "reduce",
        MODEL,
        "-o",
        tmp_path / "case.onnx",
        "--command",
        shlex.join([sys.executable, "-c", script, "{}"]),
    )
    assert op_types(mir.load(tmp_path / "case.onnx")) == ["AvgPool2D"]
    inputs, expected = (dict(np.load(tmp_path / f"case.{part}.npz")) for part in ("inputs", "expected"))
    assert_close(run_onnxruntime(tmp_path / "case.onnx", inputs), expected)


def test_reducing_against_a_reference_file(tmp_path):
    graph = mir.load(MODEL)
    mir.save(changed(graph, first(graph, ops.AvgPool2D), include_pad=True), tmp_path / "faulty.onnx")
    output = succeed("reduce", tmp_path / "faulty.onnx", "--reference", MODEL, "-o", tmp_path / "case.mir")
    assert "Reduced 9 ops to 1" in output


def test_a_new_shape_need_not_suit_what_is_cut_off(tmp_path):
    text = "graph (%x: float32[1, 2]) {\n%raw = Relu(%x)\n%y = Mul(%raw, float32[2]{1, 2})\nreturn %y\n}"
    mir.save(mir.parse(text), tmp_path / "whole.onnx")
    succeed(
        "extract", tmp_path / "whole.onnx", "--to", "raw", "--shape", "x=1,8", "-o", tmp_path / "part.onnx"
    )
    assert mir.load(tmp_path / "part.onnx").outputs[0].shape == (1, 8)


def test_a_part_remembers_the_sizes_that_were_folded_into_it(tmp_path):
    text = 'graph (%x: float32[4]) {\n%n = Shape(%x)\n%f = Cast(%n, dtype="float32")\n'
    text += "%y = Div(%x, %f)\nreturn %y\n}"
    mir.save(mir.optimize(mir.parse(text)), tmp_path / "whole.mir")
    assert "optimised for" in refuse(
        "extract", tmp_path / "whole.mir", "--shape", "x=8", "-o", tmp_path / "part.mir"
    )


def test_a_part_that_starts_at_a_written_state_still_updates_it():
    graph = mir.Graph()
    old = graph.add(ops.ReadState(graph.constant([0], "float32"), state="total"))
    new = graph.add(ops.WriteState(graph.add(ops.Add(old, graph.input("x", "float32", (1,)))), state="total"))
    graph.rename(new, "new")
    graph.output(graph.add(ops.Add(old, new)), "y")
    stream = mir.compile(mir.extract(graph, ["new"]), "interpreter").stream()
    assert [stream({"new": [10], "x": [1]})["y"].item() for _ in range(3)] == [10, 11, 12]


def test_a_part_keeps_the_constraints_that_the_optimiser_built_on():
    """The Reshape, which is left out, is why the optimiser could take N for 1."""
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", 1))
    graph.output(graph.add(ops.Reshape(x, graph.constant([1]))), "y")
    graph.output(graph.add(ops.Shape(x)), "sizes")
    part = mir.extract(mir.optimize(graph), outputs=["sizes", "x"])
    with pytest.raises(mir.MirError, match="N == 1"):
        mir.run(part, {"x": [[1], [2]]})
