"""weights8 and weights4. The files run in ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from mir.quantizer.weight_only.blocks import compensation_for, round_in_blocks
from mir.runtime.samples import random_inputs
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import shared_model

ROWS, WIDTH = 256, 64


def language_model(*, head="shared", dtype="float32", gains=(1,) * 8):
    """A table, residual layers, and the table again."""
    rng, graph = np.random.default_rng(0), mir.Graph()
    table = (rng.standard_normal((ROWS, 8)) @ rng.standard_normal((8, WIDTH)) / 3).astype(dtype)
    shared = graph.constant(table)
    x = graph.add(ops.Gather(shared, graph.input("ids", "int64", (1, "T")), axis=0))
    for index, gain in enumerate(gains):
        weight = graph.constant(rng.standard_normal((WIDTH, WIDTH)) * gain / 40, dtype)
        x = graph.add(ops.Add(x, graph.add(ops.Tanh(graph.add(ops.MatMul(x, weight, name=f"layer{index}"))))))
    if head == "shared":
        logits = ops.FullyConnected(x, shared)
    elif head == "transposed":
        logits = ops.MatMul(x, graph.add(ops.Transpose(shared, permutation=(1, 0))))
    else:
        logits = ops.MatMul(x, graph.constant(table.T.copy()))
    graph.output(graph.add(logits), "logits")
    return graph


def prompts(seed, count=8):
    return [{"ids": ids} for ids in np.random.default_rng(seed).integers(ROWS, size=(count, 1, 64))]


def error(small, graph, feeds, path):
    """Of the file in ONNX Runtime, which must also be what mir computes."""
    mir.save(small, path)
    actual, expected = run_onnxruntime(path, feeds), mir.run(graph, feeds)
    name = graph.outputs[0].name
    size = np.linalg.norm(expected[name].astype(float))
    limit = 1e-2 if expected[name].dtype == np.float16 else 1e-3
    assert np.linalg.norm(actual[name].astype(float) - mir.run(small, feeds)[name]) < limit * size
    return np.linalg.norm(actual[name].astype(float) - expected[name]) / size


def stored(graph):
    weights = (op.output for op in graph.walk() if isinstance(op, ops.Constant) and op.quantization)
    return Counter((value.dtype.name, value.shape) for value in weights)


@pytest.mark.parametrize("head", ["shared", "transposed", "copied"])
@pytest.mark.parametrize(("scheme", "limit", "share"), [("weights8", 0.01, 0.29), ("weights4", 0.15, 0.19)])
def test_a_tied_table_is_stored_once(tmp_path, head, scheme, limit, share):
    graph, path = language_model(head=head), tmp_path / "m.onnx"
    small = mir.quantize(graph, scheme=scheme)
    assert sum(count for (_, shape), count in stored(small).items() if ROWS in shape) == 1
    assert error(small, graph, prompts(1)[0], path) < limit
    assert path.stat().st_size < share * 4 * (ROWS + 8 * WIDTH) * WIDTH + 4000
    kinds = Counter(node.op_type for node in onnx.load(path).graph.node)
    assert (kinds["MatMulNBits"], kinds["GatherBlockQuantized"]) == (9, 1)


def test_a_float16_model_keeps_its_dtype(tmp_path):
    graph = language_model(dtype="float16")
    small = mir.quantize(graph, scheme="weights8")
    assert (
        small.outputs[0].dtype == np.float16
        and error(small, graph, prompts(1)[0], tmp_path / "m.onnx") < 0.02
    )


def test_a_mir_file_and_the_compiled_model_give_the_same(tmp_path):
    small, (feeds,) = mir.quantize(language_model(gains=(1,)), scheme="weights4"), prompts(1, 1)
    mir.save(small, tmp_path / "m.mir")
    assert_close(mir.compile(mir.load(tmp_path / "m.mir"))(feeds), mir.run(small, feeds))


def test_the_layer_that_matters_most_is_widened_unless_strict():
    rng, graph = np.random.default_rng(0), mir.Graph()
    x = graph.input("x", "float32", (16, WIDTH))
    total = x
    for index in range(8):
        weight = graph.constant(rng.standard_normal((WIDTH, WIDTH)) * (20 if index == 5 else 1), "float32")
        total = graph.add(ops.Add(total, graph.add(ops.FullyConnected(x, weight, name=f"layer{index}"))))
    graph.output(total)
    samples = [random_inputs(graph, seed=seed) for seed in range(3)]
    for strict, expected in ((False, ["layer5"]), (True, [])):
        small = mir.quantize(graph, samples, "weights4", strict=strict)
        assert [
            op.name for op in small.operations if op.sums_products and op.weight.dtype == "int8"
        ] == expected


def test_compensation_lowers_the_error_on_other_inputs_of_the_same_kind():
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((20, 300))
    seen, unseen = (rng.standard_normal((600, 20)) @ mixing + rng.standard_normal((600, 300)) for _ in "ab")
    weight = rng.standard_normal((24, 300), np.float32)
    errors = []
    for compensation in (None, compensation_for(seen.T @ seen / len(seen), 0.05)):
        rounded = round_in_blocks(weight, 4, 32, compensation)
        gap = rounded.quantization.dequantize(rounded.integers, np.float32) - weight
        errors.append(np.square(unseen @ gap.T).mean())
    assert errors[1] < 0.25 * errors[0]
    assert 0.5 < rounded.errors.mean() / errors[1] < 3


@pytest.mark.parametrize("size", [1e-12, 1e-4, 1, 1e9])
@pytest.mark.parametrize(("bits", "limit"), [(4, 0.09), (8, 0.007)])
def test_weights_of_any_size_round_alike(size, bits, limit):
    weight = np.random.default_rng(0).standard_normal((16, 80), np.float32) * np.float32(size)
    weight[3] = 0
    rounded = round_in_blocks(weight, bits, 32)
    restored = rounded.quantization.dequantize(rounded.integers, np.float32)
    assert np.linalg.norm((restored - weight) / size) < limit * np.linalg.norm(weight / size)
    assert not restored[3].any()


def test_a_kept_layer_stays_float():
    small = mir.quantize(language_model(), scheme="weights8", keep=["layer2"])
    assert [op.name for op in small.operations if op.sums_products and not op.inputs[1].quantization] == [
        "layer2"
    ]


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["tflite/pretrainedResnet.tflite", "onnx/silero_vad_16k_sequence.onnx"])
@pytest.mark.parametrize(("scheme", "limit"), [("weights8", 0.1), ("weights4", 0.7)])
def test_convolutions_and_recurrent_layers(tmp_path, name, scheme, limit):
    graph = mir.load(shared_model(name))
    small = mir.quantize(graph, scheme=scheme)
    assert error(small, graph, random_inputs(graph), tmp_path / "m.onnx") < limit
    assert (tmp_path / "m.onnx").stat().st_size < 0.36 * shared_model(name).stat().st_size


def test_a_table_of_rotary_factors_is_no_embedding():
    graph = mir.Graph()
    cosines = graph.constant(np.cos(np.outer(np.arange(ROWS), np.geomspace(1, 1e-4, WIDTH))), "float32")
    entries = graph.add(ops.Gather(cosines, graph.input("positions", "int64", (1, 4)), axis=0))
    graph.output(graph.add(ops.Mul(graph.input("x", "float32", (1, 4, WIDTH)), entries)))
    assert not stored(mir.quantize(graph, scheme="weights4"))
