import numpy as np
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from tests.cli.support import refuse, succeed
from tests.debug.faults import first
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
