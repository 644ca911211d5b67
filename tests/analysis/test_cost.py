import json

import numpy as np
import onnx
import pytest

import mir
from mir import demo, ops
from mir.analysis.cost import cost_of
from mir.core.types import TensorType
from mir.graph.copying import replay
from mir.symbolic.dim import evaluate, symbol
from mir.symbolic.parser import parse_size
from tests.backends.onnx.models import parse
from tests.cli.support import succeed
from tests.shapes.support import Sketch
from tests.support.models import example_inputs, named_model, torch_model
from tests.support.random_graphs import random_feeds, random_graph, random_sizes

N, H, W = map(symbol, "NHW")


def weights(b, *shape):
    return b.constant(np.zeros(shape, np.float32))


def test_a_convolution():
    b = Sketch()
    x = b.tensor("N", 3, "H", "W")
    y = b.add(ops.Conv2D(x, weights(b, 8, 3, 3, 3), weights(b, 8), strides=(2, 2), padding="same_upper"))
    b.graph.output(y)
    cost, pixels = cost_of(b.graph), N * ((H + 1) // 2) * ((W + 1) // 2)
    assert cost.parameters == 8 * 27 + 8
    assert cost.flops == 2 * 27 * 8 * pixels
    assert cost.peak_bytes == 4 * (3 * N * H * W + 8 * pixels)


def test_memory_is_freed_at_the_last_use_and_views_take_none():
    b = Sketch()
    x = b.tensor("N", 10)
    flat = b.add(ops.Flatten(b.add(ops.Relu(x))))
    b.graph.output(b.plus(b.add(ops.Tanh(flat)), flat))
    live = [each.live_bytes for each in cost_of(b.graph).by_op.values()]
    assert live == [80 * N, 40 * N, 80 * N, 120 * N]


def test_shared_weights_count_once_at_the_op_that_applies_them():
    b = Sketch()
    weight = b.add(ops.Transpose(weights(b, 4, 4), permutation=(1, 0)))
    b.add(ops.MatMul(b.add(ops.MatMul(b.tensor("N", 4), weight)), weight))
    cost = cost_of(b.graph)
    assert [each.parameters for each in cost.by_op.values()] == [16, 0]
    assert cost.parameters == 16


def test_a_foreign_op_is_reported_as_not_counted():
    b = Sketch()
    b.add(ops.Relu(b.add(ops.Foreign(b.tensor(3), op_type="Mystery"))))
    assert [op.type_name for op in cost_of(b.graph).uncounted] == ["Mystery", "Relu"]


@pytest.mark.parametrize("seed", range(10))
def test_formulas_give_the_numbers_of_fixed_sizes(seed):
    graph = random_graph(seed)
    sizes = random_sizes(graph, seed)
    types = [TensorType(array.dtype, array.shape) for array in random_feeds(graph, seed, sizes).values()]
    formula, fixed = cost_of(graph), cost_of(replay(graph, mir.Graph(), types))
    assert evaluate(formula.flops, sizes) == fixed.flops
    assert evaluate(formula.peak_bytes, sizes) == fixed.peak_bytes


@pytest.mark.frameworks
def test_resnet50_against_pytorchs_counter():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    module = torch_model("resnet50")
    with FlopCounterMode(display=False) as counter:
        module(*map(torch.from_numpy, example_inputs("resnet50").values()))
    cost = cost_of(mir.load(named_model("resnet50")))
    products = (ops.Conv, ops.FullyConnected, ops.MatMul)
    assert (
        sum(c.flops for op, c in cost.by_op.items() if isinstance(op, products)) == counter.get_total_flops()
    )
    # The export folds each batch norm's two vectors into one bias.
    assert cost.parameters == pytest.approx(sum(p.numel() for p in module.parameters()), rel=2e-3)


def test_info_gives_formulas_and_under_a_shape_numbers():
    report = json.loads(succeed("info", demo.MODEL, "--json", "--each-op"))
    fixed = json.loads(succeed("info", demo.MODEL, "--json", "--shape", "image=5,1,8,8"))
    for key in ("flops", "peak_bytes"):
        assert parse_size(report[key]).evaluate({"N": 5}) == fixed[key]
    stored = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(demo.MODEL).graph.initializer]
    assert report["parameters"] == sum(
        array.size for array in stored if array.dtype.kind == "f" and array.ndim
    )
    assert sum(op["parameters"] for op in report["each_op"]) == report["parameters"]
    assert f"{fixed['flops']:,}" in succeed("info", demo.MODEL, "--each-op", "--shape", "image=5,1,8,8")


@pytest.mark.parametrize("is_external", [False, True])
def test_a_weight_that_both_branches_read_counts_once(is_external, tmp_path):
    model = parse("""g (bool c, float[N,3] x) => (y) {
        y = If (c) <then_branch = a () => (t) { t = Gemm (x, w) },
            else_branch = b () => (e) { e = Gemm (x, w) }>
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 5), np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
    cost = cost_of(mir.load(tmp_path / "m.onnx"))
    assert (cost.parameters, cost.weight_bytes) == (15, 60)


def test_info_gives_figures_for_branches_and_their_ops(tmp_path):
    model = parse("""g (bool c, float[2,3] x, float[3,3] w) => (y) {
        y = If (c) <then_branch = a () => (t) { m = MatMul (x, w) t = Relu (m) },
            else_branch = b () => (e) { e = Relu (x) }>
    }""")
    onnx.save(model, tmp_path / "m.onnx")
    report = json.loads(succeed("info", tmp_path / "m.onnx", "--json"))
    assert [(each["ops"], each["flops"]) for each in report["subgraphs"]] == [(2, 36 + 6), (1, 6)]
    assert {name: row["flops"] for name, row in report["ops"].items()} == {"MatMul": 36, "Relu": 12, "If": 0}
    assert report["flops"] == 42
    assert "else_branch of If" in succeed("info", tmp_path / "m.onnx")
