"""The Quantization type, packed weights, and how scales follow their elements through ops."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import mir
from mir import Quantization, ops
from mir.core.weights import PackedArray, as_stored
from mir.graph.builder import Builder

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-8, 8, (4, 6, 8)).astype(ml_dtypes.int4)
PER_AXIS = Quantization("int4", np.float32([1, 2, 3, 4, 5, 6]) / 7, [0, 1, -2, 3, 0, -8], axis=1)
BLOCKED = Quantization(
    "int4", RANDOM.normal(size=(4, 6, 2)).astype(np.float32), RANDOM.integers(-8, 8, (4, 6, 2)), 2, 4
)


def test_the_documented_fields_are_flat_tuples():
    scheme = Quantization("int8", [0.5, 0.1], [1, 2], 0)
    assert (scheme.dtype, scheme.scale, scheme.zero_point, scheme.axis) == (np.int8, (0.5, 0.1), (1, 2), 0)
    assert Quantization("uint8", 0.5, 3).scale == (0.5,)
    assert len(BLOCKED.scale) == len(BLOCKED.zero_point) == 48


@pytest.mark.parametrize("scheme", [Quantization("int8", np.float16(0.1), 3), PER_AXIS, BLOCKED])
def test_equal_numbers_are_equal_quantizations(scheme):
    twin = Quantization(
        scheme.dtype, scheme.scales.copy(), scheme.zero_points.copy(), scheme.axis, scheme.block_size
    )
    assert len({scheme, twin, pickle.loads(pickle.dumps(scheme))}) == 1


def test_one_scale_or_zero_point_of_many_tells_two_apart():
    scales, zero_points = np.ones((100, 100), np.float32), np.zeros((100, 100), np.int8)
    first = Quantization("int8", scales, zero_points, 1, 32)
    zero_points[50, 1] = 1
    assert first != Quantization("int8", scales, zero_points, 1, 32)
    scales[50, 1] = 2
    assert first != Quantization("int8", scales, 0, 1, 32)
    assert first.scales.max() == 1
    assert Quantization("int8", np.float16(0.5), 0) != Quantization("int8", 0.5, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("int4", 1.0, 8), "whole numbers that int4 holds"),
        (("int8", [1.0, -1.0], 0, 0), "not negative"),
        (("int8", [[1.0, np.nan]], 0, 1, 4), "finite"),
        (("int8", [[1.0, 1.0]], 0, 2, 4), "blocks need"),
        (("int8", [[1.0, 1.0]], [0, 1], 1, 4), "one for each block"),
    ],
)
def test_what_is_no_quantization_is_refused(arguments, message):
    with pytest.raises(mir.MirError, match=message):
        Quantization(*arguments)


def test_blocks_must_fit_their_tensor():
    with pytest.raises(mir.MirError, match=r"cannot have scales of shape \(4, 6, 2\) for blocks of 4"):
        mir.Graph().input("x", "int4", (4, 6, 9), quantization=BLOCKED)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2"])
def test_weights_are_packed_as_onnx_packs_them(dtype):
    limits = ml_dtypes.iinfo(dtype)
    array = RANDOM.integers(limits.min, limits.max + 1, (3, 7)).astype(dtype)
    packed = pickle.loads(pickle.dumps(as_stored(array)))
    assert packed.packed.tobytes() == onnx.numpy_helper.from_array(array).raw_data
    assert packed.read().tolist() == array.tolist()
    assert packed.read() is not packed.read()


MOVES = {
    "transpose": (lambda b, x: b.transpose(x, (2, 0, 1)), "both"),
    "unsqueeze": (lambda b, x: b.unsqueeze(x, [0, 4]), "both"),
    "split the outer axis": (lambda b, x: b.reshape(x, [2, 2, 6, 8]), "both"),
    "merge whole blocks": (lambda b, x: b.reshape(x, [4, 48]), BLOCKED),
    "split the inner axis": (lambda b, x: b.reshape(x, [4, 6, 4, 2]), PER_AXIS),
    "same shape of scales, other elements": (lambda b, x: b.reshape(x, [8, 6, 4]), BLOCKED),
    "slice": (lambda b, x: b.slice(x, 1, 5, 0, -2), "both"),
    "slice at a block": (lambda b, x: b.slice(x, 2, 4, 7), "both"),
    "slice inside a block": (lambda b, x: b.slice(x, 2, 2, 8), PER_AXIS),
    "split": (lambda b, x: b.add_all(ops.Split(x, b.ints([2, 4]), axis=1))[1], "both"),
    "gather": (lambda b, x: b.gather(x, b.constant([5, -6, 2, 2, 0, 1]), 1), "both"),
    "gather one": (lambda b, x: b.gather(x, 4, 1), "both"),
    "gather a matrix": (lambda b, x: b.gather(x, b.constant([[3, 0], [1, 1]]), 0), "both"),
    "concat": (lambda b, x: b.concat([x, b.reverse(x, 1)], 1), "both"),
    "concat across other scales": (lambda b, x: b.concat([x, b.reverse(x, 1)], 2), BLOCKED),
    "broadcast": (lambda b, x: b.broadcast(x, [2, 4, 6, 8]), PER_AXIS),
    "roll": (lambda b, x: b.pad(x, [0, 1, 0], [0, -1, 0]), None),
}


def moved(move, source):
    b = Builder(mir.Graph())
    result = move(b, source(b))
    b.graph.output(b.add(ops.Dequantize(result)) if result.quantization else result, "y")
    return b.graph


@pytest.mark.parametrize("scheme", [PER_AXIS, BLOCKED], ids=["per axis", "blocked"])
@pytest.mark.parametrize("name", MOVES)
def test_scales_follow_their_elements_or_the_op_is_refused(name, scheme, tmp_path):
    move, works_for = MOVES[name]
    scales, zero_points = (
        each.repeat(4, 2) if scheme.block_size else each[:, None]
        for each in (scheme.scales, scheme.zero_points)
    )
    reals = (CODES.astype(np.float32) - zero_points.astype(np.float32)) * scales
    if works_for not in ("both", scheme):
        with pytest.raises(mir.MirError, match="away from their scales"):
            moved(move, lambda b: b.constant(CODES, quantization=scheme))
        return
    expected = mir.run(moved(move, lambda b: b.constant(reals)), {})["y"]
    graph = moved(move, lambda b: b.constant(CODES, quantization=scheme))
    mir.save(graph, tmp_path / "m.mir")
    optimized = mir.optimize(graph)
    for each in (graph, mir.load(tmp_path / "m.mir"), optimized):
        np.testing.assert_array_equal(mir.run(each, {})["y"], expected)
    assert isinstance(optimized.outputs[0].producer.x.producer.data, PackedArray)


def test_a_gather_in_onnx_arithmetic_takes_indices_that_a_run_gives():
    indices = np.int64([[3, -1], [0, 2]])
    for scheme in (PER_AXIS, BLOCKED):
        for axis in range(3):
            g = mir.Graph()
            table = g.add(ops.Constant(data=CODES, quantization=scheme))
            g.output(g.add(ops.Dequantize(table)), "all")
            picks = g.input("i", "int64", ("N", 2))
            g.output(g.add(ops.Gather(table, picks, axis=axis, arithmetic="onnx")), "y")
            for rows in (indices, indices[:0]):
                results = mir.run(g, {"i": rows})
                np.testing.assert_array_equal(results["y"], results["all"].take(rows, axis))


def test_any_result_may_be_quantized():
    g, fine = mir.Graph(), Quantization("int16", 0.125, 0)
    x = g.input("x", "int8", (4,), quantization=Quantization("int8", 0.5, 1))
    for name, part in zip(
        "ab", g.add(ops.Split(x, g.constant([1, 3]), axis=0, quantization=(None, fine), arithmetic="onnx"))
    ):
        g.output(part, name)
    for graph in (g, g.copy(), mir.parse(str(g)), mir.optimize(g)):
        results = mir.run(graph, {"x": np.int8([4, 0, 1, 9])})
        assert (results["a"].tolist(), results["b"].tolist()) == ([1.5], [-4, 0, 32])


def test_block_scales_are_tensors_of_the_file_and_not_text(tmp_path):
    graph = moved(lambda b, x: x, lambda b: b.named(b.constant(CODES, quantization=BLOCKED), "w"))
    text = str(graph)
    assert "scale=float32[4, 6, 2]{@w.scale}" in text
    assert str(mir.parse(text)) == text
    with pytest.raises(mir.MirError, match="leaves out the weights"):
        mir.run(mir.parse(text), {})
    mir.save(graph, tmp_path / "m.mir")
    assert mir.load(tmp_path / "m.mir").value("w").quantization == BLOCKED
