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


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """It takes only a mask as long as its text."""
    graph = mir.Graph()
    rows = graph.add(ops.Gather(graph.constant([1, 2, 3], "float32"), graph.input("ids", "int64", (1, "T"))))
    mask = graph.input("attention_mask", "float32", (1, "L"))
    for layer in range(3):
        past = graph.input(f"past_key_values.{layer}.key", "float32", (1, "P"))
        graph.output(present := graph.add(ops.Concat(past, rows, axis=1)), f"present.{layer}.key")
    graph.output(graph.add(ops.MatMul(present, graph.add(ops.Transpose(mask, permutation=(1, 0))))), "y")
    path = tmp_path_factory.mktemp("bench") / "decoder.mir"
    mir.save(graph, path)
    return path


def test_caches_take_one_line(decoder):
    for text in (succeed("info", decoder), succeed("bench", decoder, "--seconds", 0)):
        assert "past_key_values.* (3 cache tensors)" in text and "past_key_values.1" not in text


def test_it_times_a_stream(decoder, model):
    text = succeed("bench", decoder, "--seconds", 0, "--stream", 5)
    assert "a step" in text and "float32[1, 4]" in text and "float32[1, 5]" in text
    report = json.loads(succeed("bench", decoder, "--seconds", 0, "--stream", 5, "--json"))
    assert report["runs"] == 3 * 4 and report["first_step_seconds"] > 0
    assert "has no state" in refuse("bench", model, "--stream", 5)
    assert "INPUT=OUTPUT" in refuse("bench", decoder, "--state", "ids")
