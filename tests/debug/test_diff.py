import onnx
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from tests.cli.support import invoke
from tests.debug.faults import anonymous, changed, first, with_weight
from tests.support.models import shared_model


@pytest.fixture(scope="module")
def graph():
    return mir.load(shared_model("onnx/ultraface_RFB-320.onnx"))


def test_names_do_not_matter(graph):
    assert mir.diff(graph, anonymous(graph)).changes == []
    assert mir.diff(MODEL, mir.load(MODEL, shapes={"image": ("batch", 1, 8, 8)})).changes == []


def test_the_order_in_the_file_does_not_matter():
    head = "graph (%x: float32[N]) {\n"
    a = mir.parse(head + "%a = Exp(%x)\n%b = Neg(%x)\n%y = Add(%a, %b)\nreturn %y\n}")
    b = mir.parse(head + "%b = Neg(%x)\n%a = Exp(%x)\n%y = Add(%b, %a)\nreturn %y\n}")
    assert mir.diff(a, b).changes == []


def test_swapped_operands_matter():
    text = "graph (%x: float32[N], %z: float32[N]) {{\n%y = Sub({})\nreturn %y\n}}"
    (change,) = mir.diff(mir.parse(text.format("%x, %z")), mir.parse(text.format("%z, %x"))).changes
    assert "reads 'z' in place of 'x'" in change.details


def test_swapped_operands_do_not_make_their_producers_new():
    text = "graph (%x: float32[N]) {{\n%a = Exp(%x)\n%b = Neg(%x)\n%y = Sub({})\nreturn %y\n}}"
    (change,) = mir.diff(mir.parse(text.format("%a, %b")), mir.parse(text.format("%b, %a"))).changes
    assert change.after.type_name == "Sub"


def test_a_changed_attribute(graph):
    op = first(graph, ops.BatchNorm, skip=7)
    (change,) = mir.diff(graph, anonymous(changed(graph, op, epsilon=0.001))).changes
    assert (change.kind, change.before, change.details) == ("changed", op, ("epsilon: 1e-05 -> 0.001",))


def test_a_changed_weight_is_named(graph):
    def last_plus_one(weight):
        weight = weight.copy()
        weight.flat[-1] += 1
        return weight

    op = first(graph, ops.Conv2D, skip=9)
    (change,) = mir.diff(graph, with_weight(graph, op, last_plus_one)).changes
    assert change.details[0].startswith(f"weight '{op.weight.name}': 1 of ")


def test_an_added_and_a_removed_op(graph, tmp_path):
    edited = graph.copy()
    relu, conv = first(edited, ops.Relu, skip=3), first(edited, ops.Conv2D, skip=12)
    edited.replace_all_uses(relu.output, relu.x)
    edited.erase(relu)
    edited.replace_input(conv, 0, edited.add(ops.Tanh(conv.x, name="new"), before=conv))
    difference = mir.diff(graph, edited)
    assert [(c.kind, (c.after or c.before).label) for c in difference.changes] == [
        ("removed", relu.label),
        ("added", "Tanh 'new'"),
    ]
    difference.save_picture(tmp_path / "diff.svg")
    assert "Tanh" in (tmp_path / "diff.svg").read_text()


def test_a_model_in_memory_is_taken_as_by_load():
    assert repr(mir.diff(MODEL, onnx.load(MODEL))) == "<Diff: No difference>"


def test_changed_shapes():
    report = str(mir.diff(MODEL, mir.load(MODEL, shapes={"image": (2, 1, 8, 8)})))
    assert "input 'image': float32[N, 1, 8, 8] -> float32[2, 1, 8, 8]" in report


def test_the_command_exits_with_1_on_a_difference(tmp_path):
    graph = mir.load(MODEL)
    mir.save(changed(graph, first(graph, ops.AvgPool2D), include_pad=True), tmp_path / "b.mir")
    assert invoke("diff", MODEL, MODEL).exit_code == 0
    result = invoke("diff", MODEL, tmp_path / "b.mir")
    assert result.exit_code == 1
    assert "include_pad: False -> True" in result.stdout
