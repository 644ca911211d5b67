import numpy as np
import pytest

import mir
from mir import ops
from mir.runtime.sample_sizes import sample_sizes
from mir.runtime.samples import random_inputs
from mir.symbolic.parser import parse_condition, parse_size
from tests.support.checks import run_onnxruntime
from tests.support.models import named_model, shared_model


def constrained(*conditions, shape=("N", 3, "H", "W")):
    graph = mir.Graph()
    graph.output(graph.input("x", "float32", shape))
    for condition in conditions:
        graph.constraint_set.add(parse_condition(condition), "a test")
    return graph


@pytest.mark.parametrize(
    "conditions",
    [
        ["H % 7 == 0", "W % 4096 == 0"],
        ["H >= 1000", "H % 3 == 0", "W <= 5"],
        ["H == 2 * W + 1", "W % 10 == 0"],
        ["H * W == 784"],
        ["H * W == 784", "H == W"],
        ["(H + 31) // 32 == (W + 7) // 8", "N >= 3"],
        ["H == W + N", "W == 3 * N"],
    ],
)
def test_sizes_meet_the_constraints(conditions):
    n, _, h, w = random_inputs(constrained(*conditions))["x"].shape
    assert all(eval(condition, {"N": n, "H": h, "W": w}) for condition in conditions)


def test_the_batch_is_one_and_other_dims_are_not():
    assert sample_sizes(constrained()) == {"N": 1, "H": 64, "W": 64}


def test_sizes_that_cannot_be_found_are_asked_for(monkeypatch):
    monkeypatch.setattr("mir.runtime.sample_sizes._MAX_TRIALS", 20)
    with pytest.raises(mir.MirError, match=r"a test needs .* --shape"):
        random_inputs(constrained("H * H == 2 * W * W"))


def test_given_inputs_are_kept_and_decide_the_sizes_of_the_others():
    graph = mir.Graph()
    graph.input("given", "float32", ("N", parse_size("2 * L")))
    graph.input("other", "float32", ("N", "L"))
    given = np.zeros((3, 10), np.float32)
    feeds = random_inputs(graph, given={"given": given})
    assert feeds["given"] is given
    assert feeds["other"].shape == (3, 5)


def test_the_seed_decides_the_values():
    first, again, other = (random_inputs(constrained(), seed=seed)["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("shape", [(), (64,)])
@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint8", "int16", "uint64", "bfloat16", "float64", "complex64"]
)
def test_every_dtype(dtype, shape):
    graph = mir.Graph()
    value = graph.input("x", dtype, shape)
    array = random_inputs(graph)["x"]
    assert (array.dtype, array.shape) == (value.dtype, shape)
    assert not shape or len(set(array.tolist())) > 1


def test_indices_cover_the_smallest_table_that_they_reach():
    graph = mir.Graph()
    ids = graph.add(ops.Unsqueeze(graph.input("ids", "int64", (1000,)), axes=(0,)))
    for rows in (50, 20):
        graph.output(graph.add(ops.Gather(graph.constant(np.zeros((rows, 4), np.float32)), ids)))
    assert set(random_inputs(graph)["ids"].tolist()) == set(range(20))


def test_masks_hide_nothing_and_lengths_are_those_of_the_sequence():
    graph = mir.Graph()
    graph.input("tokens", "int64", ("N", 7))
    graph.input("attention_mask", "int64", ("N", 7))
    graph.input("token_lengths", "int64", ("N",))
    feeds = random_inputs(graph)
    assert feeds["attention_mask"].all() and feeds["token_lengths"].tolist() == [7]


def test_a_logarithm_gets_positive_numbers():
    graph = mir.Graph()
    graph.output(graph.add(ops.Log(graph.input("x", "float32", (10, 10)))))
    assert (random_inputs(graph)["x"] > 0).all()


@pytest.mark.parametrize(("shape", "message"), [(None, "--shape"), ((2**20, 2**20), "the limit is")])
def test_inputs_that_cannot_be_made_up(shape, message):
    with pytest.raises(mir.MirError, match=message):
        random_inputs(constrained(shape=shape))


def assert_onnxruntime_accepts_random_inputs(path):
    results = run_onnxruntime(path, random_inputs(mir.load(path)))
    assert all(result.size and np.isfinite(result).all() for result in results.values())


@pytest.mark.parametrize(
    "name", ["PP-OCRv6_det_small", "ch_ppocr_mobile_v2.0_cls_mobile", "silero_vad", "silero_vad_16k_sequence"]
)
def test_real_models_accept_them(name):
    assert_onnxruntime_accepts_random_inputs(shared_model(f"onnx/{name}.onnx"))


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["minilm", "piper", "distilgpt2", "whisper_decoder"])
def test_models_of_tokens_accept_them(name):
    assert_onnxruntime_accepts_random_inputs(named_model(name))


def test_sizes_that_broadcast_against_each_other_are_equal():
    """As in Silero, whose state has its batch second, under another name."""
    graph = mir.Graph()
    x, state = graph.input("x", "float32", ("N", 8)), graph.input("state", "float32", (2, "B", 8))
    graph.output(graph.add(ops.Add(x, state)))
    assert sample_sizes(graph) == {"N": 1, "B": 1}
    assert sample_sizes(graph, other=True) == {"N": 2, "B": 2}
    assert sample_sizes(graph, {"x": (5, 8)}) == {"N": 5, "B": 5}
    assert sample_sizes(graph, {"x": (1, 8), "state": (2, 3, 8)}) == {"N": 1, "B": 3}
