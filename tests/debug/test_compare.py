"""Faults are planted in real models; the first op named must be the planted one."""

import json

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from mir.demo import MODEL
from tests.cli.support import invoke
from tests.debug.faults import anonymous, changed, first, rebuilt, scrambled, with_weight
from tests.support.models import example_inputs, named_model, shared_model

ULTRAFACE = "onnx/ultraface_RFB-320.onnx"
CLASSIFIER = "onnx/ch_ppocr_mobile_v2.0_cls_mobile.onnx"


def nudged(weight):
    return weight * np.random.default_rng(0).uniform(0.98, 1.02, weight.shape).astype(weight.dtype)


def swapped_paddings(graph):
    op = first(graph, ops.Conv2D, lambda op: op.padding_before == (1, 1), skip=5)
    return changed(graph, op, padding_before=(0, 2), padding_after=(2, 0)), op


def weight(graph):
    op = first(graph, ops.Conv2D, skip=20)
    return with_weight(graph, op, nudged), op


def include_pad(graph):
    op = first(graph, ops.AvgPool2D)
    return changed(graph, op, include_pad=True), op


def ceil_rule(graph):
    op = first(graph, ops.MaxPool2D)
    return changed(graph, op, rounding="ceil"), op


FAULTS = [
    (ULTRAFACE, weight),
    (ULTRAFACE, swapped_paddings),
    (CLASSIFIER, weight),
    (CLASSIFIER, ceil_rule),
    (None, include_pad),
]


def load(name):
    if name == CLASSIFIER:
        return mir.load(shared_model(name), shapes={"x": (1, 3, 48, 190)})
    return mir.load(MODEL if name is None else shared_model(name))


@pytest.mark.parametrize(
    "disguise", [mir.Graph.copy, scrambled, lambda g: anonymous(mir.optimize(g, ["to_nhwc"]))]
)
@pytest.mark.parametrize(("name", "plant"), FAULTS)
@pytest.mark.frameworks
def test_the_planted_fault_is_named(name, plant, disguise):
    graph = load(name)
    faulty, op = plant(graph)
    assert mir.compare(graph, disguise(faulty)).first.op == op.label


@pytest.mark.parametrize("name", [ULTRAFACE, CLASSIFIER])
def test_a_fault_is_found_across_fusion(name):
    graph = load(name)
    faulty, op = weight(graph)
    fused = anonymous(mir.optimize(graph))
    assert op.label in str(mir.compare(fused, anonymous(faulty)))
    assert op.label in str(mir.compare(anonymous(faulty), fused))


@pytest.mark.parametrize(
    "name", [ULTRAFACE, CLASSIFIER, "onnx/silero_vad.onnx", "onnx/PP-OCRv6_det_small.onnx"]
)
@pytest.mark.frameworks
def test_equal_models_raise_no_alarm(name):
    graph = load(name)
    other = anonymous(mir.optimize(mir.optimize(graph), ["to_nhwc"]))
    assert mir.compare(graph, other).agrees
    assert mir.compare(other, graph, isolate=True).agrees
    assert mir.compare(shared_model(name), against="onnxruntime").agrees


def test_isolating_names_each_wrong_op_and_no_other():
    graph = load(ULTRAFACE)
    once, first_op = swapped_paddings(graph)
    twice, second_op = weight(once)
    assert sum(not tensor.agrees for tensor in mir.compare(graph, twice).tensors) > 20
    wrong = [tensor.op for tensor in mir.compare(graph, twice, isolate=True).tensors if not tensor.agrees]
    assert wrong == [first_op.label, second_op.label]


def test_isolating_needs_no_names():
    """A tensor this wrong is as far from the reference's in one layout as in another."""
    graph = mir.load(shared_model("tflite/pretrainedResnet.tflite"))
    op = first(graph, ops.Conv2D, skip=4)
    faulty = anonymous(with_weight(graph, op, lambda weight: weight[::-1]))
    assert [each.op for each in mir.compare(graph, faulty, isolate=True).tensors if not each.agrees] == [
        op.label
    ]


def test_a_step_of_a_decomposition_is_not_blamed():
    """ONNX spells HardSwish in four ops where Paddle has one."""
    graph = mir.load(shared_model(CLASSIFIER), shapes={"x": (1, 3, 32, 100)})
    op = first(graph, ops.Div, skip=3)
    faulty = rebuilt(
        graph, lambda each, operands, _: each.copy_with_inputs(operands[:: -1 if each is op else 1])
    )
    assert mir.compare(shared_model("paddle/ppocr_cls_pir"), faulty).first.op == op.label


def test_a_nan_is_not_blamed_on_the_op_before_a_fusion():
    graph = load(CLASSIFIER)
    op = first(graph, ops.BatchNorm, skip=12)
    mean = op.mean.constant.copy()
    mean[0] = np.nan
    faulty = graph.copy()
    twin = first(faulty, ops.BatchNorm, skip=12)
    faulty.replace_input(twin, twin.inputs.index(twin.mean), faulty.add(ops.Constant(data=mean), before=twin))
    fused = anonymous(mir.optimize(graph))
    assert mir.compare(faulty, fused).to_json()["first"]["reference_ops"][-1].startswith(op.label)
    assert mir.compare(fused, faulty).first.op == op.label


def test_a_wrong_bias_is_not_blamed_on_its_product():
    rng = np.random.default_rng(0)
    matrix, bias = rng.standard_normal((8, 8), np.float32), rng.standard_normal(8, np.float32)
    fused, spelled = mir.Graph(), mir.Graph()
    x = fused.input("x", "float32", (2, 8))
    fused.output(
        fused.add(ops.Add(x, fused.add(ops.FullyConnected(x, fused.constant(matrix), fused.constant(bias)))))
    )
    x = spelled.input("x", "float32", (2, 8))
    product = spelled.add(ops.MatMul(x, spelled.constant(matrix.T)))
    spelled.output(
        spelled.add(ops.Add(x, spelled.add(ops.Add(product, spelled.constant(-bias), name="bias"))))
    )
    assert mir.compare(fused, spelled).first.op == "Add 'bias'"


def test_a_silenced_branch_is_not_excused_by_its_residual():
    def network(first_weight):
        graph = mir.Graph()
        x = graph.input("x", "float32", (2, 4))
        for name, weight in (("first", first_weight), ("second", np.eye(4))):
            x = graph.add(ops.Add(x, graph.add(ops.MatMul(x, graph.constant(weight, "float32"), name=name))))
            x = graph.add(ops.Tanh(x))
        graph.output(x)
        return graph

    assert mir.compare(network(np.ones((4, 4))), network(np.zeros((4, 4)))).first.op == "MatMul 'first'"


def test_a_fault_inside_a_branch_is_named_and_reduced():
    path = shared_model("onnx/silero_vad.onnx")
    model = onnx.load(path)
    choice = next(node for node in model.graph.node if node.op_type == "If")
    branch = next(each.g for each in choice.attribute if each.name == "then_branch")
    conv = [node for node in branch.node if node.op_type == "Conv"][1]
    next(each for each in conv.attribute if each.name == "pads").ints[:] = [0, 2]
    faulty = mir.load(model)
    assert mir.compare(path, faulty).first.op == f"Conv1D '{conv.name}'"
    assert mir.reduce(faulty, reference=path).graph.operations[-1].name == conv.name


def test_the_report_has_both_sets_of_attributes_and_what_differs():
    graph = load(None)
    report = str(mir.compare(graph, include_pad(graph)[0]))
    assert "include_pad=False" in report and "include_pad=True" in report
    assert "include_pad: False -> True" in report


def test_one_wrong_weight_is_found_though_a_later_op_hides_it():
    def one_larger(weight):
        return np.where(np.abs(weight) == np.abs(weight).max(), weight * 1.1, weight)

    graph = load(CLASSIFIER)
    op = first(graph, ops.Conv2D, skip=20)
    comparison = mir.compare(graph, anonymous(with_weight(graph, op, one_larger)))
    assert comparison.first.op == op.label
    assert "1 of 1,936 elements differ" in str(comparison)


def test_the_first_nan_is_named():
    graph = load(None)
    op = first(graph, ops.Conv2D, skip=1)
    comparison = mir.compare(graph, with_weight(graph, op, lambda weight: weight * np.float32("nan")))
    assert comparison.to_json()["first_nan"] == {"B": op.label}
    assert json.loads(json.dumps(comparison.to_json(), allow_nan=False))["first"]["op"] == op.label


def test_a_transposed_output_is_a_difference():
    graphs = []
    for permutation in ((0, 1), (1, 0)):
        graph = mir.Graph()
        graph.output(
            graph.add(ops.Transpose(graph.input("x", "float32", (4, 4)), permutation=permutation)), "y"
        )
        graphs.append(graph)
    assert not mir.compare(*graphs).agrees


def test_large_integers_are_compared_exactly():
    graphs = []
    for offset in (2**60, 2**60 + 1):
        graph = mir.Graph()
        graph.output(graph.add(ops.Add(graph.input("x", "int64", (3,)), graph.constant(offset))), "y")
        graphs.append(graph)
    assert not mir.compare(*graphs).agrees


def test_a_quantized_model_agrees_with_its_float_original_until_a_fault():
    original, quantized = (
        mir.load(shared_model(f"tflite/pretrainedResnet{end}.tflite")) for end in ("", "_quant")
    )
    assert mir.compare(original, quantized).agrees
    assert mir.compare(quantized, anonymous(original), isolate=True).agrees
    op = first(quantized, ops.Conv2D, skip=2)
    assert op.label in str(mir.compare(original, with_weight(quantized, op, lambda weight: weight[::-1])))


def test_a_hybrid_model_agrees_with_its_integer_form():
    assert mir.compare(
        *(shared_model(f"tflite/kws_ref_model{end}.tflite") for end in ("_float32", ""))
    ).agrees


def test_both_sides_get_the_same_random_draws():
    graph = mir.Graph()
    noise = graph.add(ops.Random(graph.constant([3, 4]), distribution="normal", dtype="float32"))
    graph.output(graph.add(ops.Add(graph.input("x", "float32", (3, 4)), noise)), "y")
    assert mir.compare(graph, anonymous(graph)).agrees


def test_one_network_in_two_formats_agrees_up_to_where_one_ends():
    comparison = mir.compare(
        mir.extract(load(ULTRAFACE), outputs=["scores"]),
        shared_model("tflite/ultraface_RFB-320_without_postprocessing.tflite"),
    )
    assert comparison.first is None
    assert len(comparison.tensors) > 60


def test_a_fault_of_the_import_shows_against_the_engine():
    from mir.debug.compare.run import Model

    faulty, op = include_pad(load(None))
    assert mir.compare(Model(faulty, MODEL), against="onnxruntime").first.op == op.label


def test_the_command_exits_with_1_on_a_difference(tmp_path):
    model = onnx.load(MODEL)
    pool = next(node for node in model.graph.node if node.op_type == "AveragePool")
    next(each for each in pool.attribute if each.name == "count_include_pad").i = 1
    onnx.save(model, tmp_path / "faulty.onnx")
    assert invoke("compare", MODEL, MODEL).exit_code == 0
    result = invoke("compare", MODEL, tmp_path / "faulty.onnx", "--json", "-o", tmp_path / "error.svg")
    assert (result.exit_code, json.loads(result.stdout)["first"]["name"]) == (1, "pool2_out")
    assert "first to diverge" in (tmp_path / "error.svg").read_text()


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["kws_ref_model", "pretrainedResnet", "trained_lstm_int8"])
def test_against_litert(name):
    assert mir.compare(shared_model(f"tflite/{name}.tflite"), against="litert").agrees


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "piper"])
def test_large_models_raise_no_alarm(name):
    path, feeds = named_model(name), example_inputs(name)
    assert mir.compare(path, against="onnxruntime", feeds=feeds).agrees
    if name != "minilm_int8":
        assert mir.compare(path, anonymous(mir.optimize(mir.load(path))), feeds=feeds).agrees
