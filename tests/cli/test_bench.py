import json

import pytest

import mir
from mir import ops

from .support import refuse, succeed


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = mir.Graph()
    product = graph.add(
        ops.MatMul(graph.input("a", "float32", ("N", 3)), graph.input("b", "float32", (3, 4)))
    )
    graph.output(graph.add(ops.Determinant(graph.add(ops.Relu(product)))), "y")
    path = tmp_path_factory.mktemp("bench") / "m.mir"
    mir.save(graph, path)
    return path


def test_it_shows_fusion_and_what_the_interpreter_ran(model):
    text = succeed("bench", model, "--seconds", 0, "--shape", "a=4,3", "--threads", 1)
    assert "MatMul + Relu" in text and "GFLOP/s" in text
    assert "1 Determinant  it has no C kernel" in text.split("Left to the interpreter")[1]


def test_json_counts_two_flops_for_each_product(model):
    report = json.loads(succeed("bench", model, "--seconds", 0, "--shape", "a=4,3", "--json"))
    assert sum(step["flops"] or 0 for step in report["steps"]) == 2 * 4 * 3 * 4


def test_it_times_the_interpreter_op_by_op(model):
    report = json.loads(succeed("bench", model, "--seconds", 0, "--backend", "interpreter", "--json"))
    assert [step["op_types"] for step in report["steps"]] == [["MatMul"], ["Relu"], ["Determinant"]]


def test_an_unknown_back_end_is_refused(model):
    assert "cpu, interpreter" in refuse("bench", model, "--backend", "gpu")
