import shlex
import sys

import numpy as np
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from mir.runtime.samples import random_inputs
from tests.cli.support import succeed
from tests.debug.faults import changed, first, with_weight
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

CLASSIFIER = "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"


def op_types(graph):
    return [op.type_name for op in graph.operations if not isinstance(op, ops.Constant)]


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
