"""Ops that mir did not import."""

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from tests.support.checks import assert_close, run_onnxruntime

from .support import graph_of


def test_ops_of_other_formats_are_listed(exported):
    with pytest.raises(mir.MirError, match="aten::mystery"):
        exported(graph_of(lambda x: ops.Foreign(x, op_type="aten::mystery"), (2,)))


def test_an_onnx_op_that_mir_does_not_know_goes_back_unchanged(exported):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 15, "acme": 2]>
        main (float[N] x) => (float[N] y) { y = acme.Blur <radius = 3, edges = ["wrap"]> (x, "", x) }
    """)
    written = onnx.load(exported(mir.load(model)))
    (node,), (original,) = written.graph.node, model.graph.node
    assert (node.domain, node.input, node.attribute) == (original.domain, original.input, original.attribute)
    assert onnx.helper.make_opsetid("acme", 2) in written.opset_import


def model_with_an_unknown_if(opset, body):
    """The optimiser removes `same`, and the writer makes up the name `t`, which the branch has too."""
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}, "acme": 1, "other": 3]>
        main (bool flag, float[2] x) => (float[2] y) {{
            sign = Softsign(x)
            same = Identity(sign)
            y = acme.If (flag) <
                then_branch = yes () => (float[2] u) {{ {body} }},
                else_branch = no () => (float[2] t) {{ t = Neg(same) }}
            >
        }}
    """)


@pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
def test_subgraphs_read_the_outer_tensors_under_their_new_names(exported, prepare):
    model = model_with_an_unknown_if(15, "t = Exp(same) u = Add(t, x)")
    written = onnx.load(exported(prepare(mir.load(model))))
    for each in (model, written):
        each.graph.node[-1].domain = ""  # which lets ONNX Runtime run it
    onnx.checker.check_model(written, full_check=True)
    for flag in (True, False):
        feeds = {"flag": np.array(flag), "x": np.float32([-1, 2])}
        assert_close(run_onnxruntime(written, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [(12, "u = Softmax(x)", "written for opset 12"), (15, "u = other.Blur(x)", "version of other")],
)
def test_subgraphs_whose_meaning_would_change_are_refused(exported, opset, body, message):
    with pytest.raises(mir.MirError, match=message):
        exported(mir.load(model_with_an_unknown_if(opset, body)))
