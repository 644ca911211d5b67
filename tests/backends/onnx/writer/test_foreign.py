"""Ops that mir did not import."""

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from tests.support.checks import assert_close, run_onnxruntime

from ..models import parse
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


def test_subgraphs_whose_meaning_would_change_are_refused(exported):
    with pytest.raises(mir.MirError, match="written for opset 12"):
        exported(mir.load(model_with_an_unknown_if(12, "u = Softmax(x)")), opset=13)


def test_subgraphs_keep_the_versions_of_their_domains(exported):
    written = onnx.load(exported(mir.load(model_with_an_unknown_if(15, "u = other.Blur(x)"))))
    assert onnx.helper.make_opsetid("other", 3) in written.opset_import


@pytest.mark.parametrize("axis", [0, -2])
def test_a_scan_of_unknown_rank_keeps_its_functions_weights_and_arguments(tmp_path, axis):
    """Squeeze hides the rank, so with a negative axis the Scan stays a Foreign op until it runs."""
    model = parse("""
        g (float[A, B, C] x) => (float[A, C] y) { y = local.Rows<slope = 0.25>(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]> Rows <slope> (p) => (q) {
            flat = Squeeze(p)
            q = Scan<num_scan_inputs = 1, body = step (float[3] r) => (float[3] o) <float[3] w = {1, 2, 3}> {
                s = Add(r, w)  t = local.Minus(s)  o = LeakyRelu<alpha: float = @slope>(t)
            }>(flat)
        }
        <domain: "local", opset_import: ["": 21]> Minus (p) => (q) { q = Neg(p) }
    """)
    model.functions[0].node[1].attribute.append(onnx.helper.make_attribute("scan_input_axes", [axis]))
    feeds = {"x": np.ones((2, 1, 3), np.float32)}
    expected = {"y": np.float32([[-0.5, -0.75, -1]] * 2)}
    weight = model.functions[0].node[1].attribute[1].g.initializer[0]
    (tmp_path / "w.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.bin")
    (tmp_path / "source.onnx").write_bytes(model.SerializeToString())
    mir.save(mir.load(tmp_path / "source.onnx"), tmp_path / "m.mir")
    (tmp_path / "w.bin").unlink()
    graph = mir.load(tmp_path / "m.mir")
    assert_close(mir.run(graph, feeds), expected)
    mir.save(graph, tmp_path / "m.onnx")
    assert_close(run_onnxruntime(tmp_path / "m.onnx", feeds), expected)
