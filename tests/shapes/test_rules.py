"""Each op's rule against its kernel, over a grid of sizes."""

import random

import numpy as np
import pytest

import mir
from mir import ops
from mir.core.operation import OPERATION_CLASSES
from mir.graph.builder import END
from mir.shapes import ShapeInference
from mir.symbolic.dim import evaluate
from tests.shapes.support import (
    Sketch,
    assert_exact,
    assert_types_hold,
    feeds_at,
    run_kernels,
    size_grid,
)
from tests.support.random_graphs import accepts, random_feeds, random_graph

OUR_OPS = [c for c in OPERATION_CLASSES.values() if c.__module__.startswith("mir.ops") and not c.is_abstract]

QUANTIZATION = mir.Quantization("int8", (0.5,), (1,))


def recurrent(op_class, b, **attributes):
    directions, gates = 2 if attributes else 1, 2 * op_class.gate_count
    weights = [b.tensor(directions, *shape) for shape in ((gates, 3), (gates, 2), (2 * gates,))]
    states = [b.tensor(directions, "N", 2) for _ in range(2 if op_class is ops.LSTM else 1)]
    return op_class(b.tensor("T", "N", "F"), *weights, *states, **attributes)


def floats(b, *numbers):
    return b.constant(numbers, np.float32)


def zero(b, dtype):
    return b.constant(0, dtype)


CASES = [
    lambda b: ops.Add(b.tensor("A", 1, "B"), b.tensor("C", "A")),
    lambda b: ops.Mul(b.add(ops.Add(b.tensor("A"), b.tensor("B"))), b.tensor("C")),
    lambda b: ops.Sub(b.cut(b.tensor("A"), 0, 2), b.tensor("B")),
    lambda b: ops.Less(b.tensor("A", 3), b.tensor("B")),
    lambda b: ops.Select(b.tensor("A", 1, dtype="bool"), b.tensor("B"), b.tensor("C", 1)),
    lambda b: ops.Relu(b.tensor("A")),
    lambda b: ops.Identity(b.shape(b.tensor("A"))),
    lambda b: ops.Requantize(
        b.graph.input("q", "int8", ("A",), quantization=QUANTIZATION), quantization=QUANTIZATION
    ),
    lambda b: ops.SequenceLength(
        b.add(ops.SequenceErase(b.add(ops.SplitToSequence(b.tensor("A"), axis=0)), b.scalar(0)))
    ),
    lambda b: ops.WriteState(b.add(ops.ReadState(b.tensor("A"), state="s")), state="s"),
    lambda b: ops.OptionalHasValue(b.add(ops.OptionalConstruct())),
    lambda b: ops.IsNaN(b.tensor("A")),
    lambda b: ops.Cast(b.tensor("A"), dtype="int8"),
    lambda b: ops.Bitcast(b.tensor("A"), dtype="int32"),
    lambda b: ops.Pow(b.tensor("A"), b.indices("B")),
    lambda b: ops.Conv1D(b.tensor(1, "C", "W"), b.tensor(4, 1, "K"), groups=2, strides=(2,), dilations=(2,)),
    lambda b: ops.Conv2D(
        b.tensor(2, "H", "W", 3),
        b.tensor(4, 3, 3, 2),
        strides=(2, 3),
        padding="same_upper",
        data_format="NHWC",
    ),
    lambda b: ops.DeConv1D(
        b.tensor("N", 2, "W"), b.tensor(2, 3, 3), strides=(2,), padding_before=(1,), output_padding=(1,)
    ),
    lambda b: ops.MaxPool2D(
        b.tensor(1, 2, "H", "W"),
        window_size=(3, 1),
        strides=(3, 2),
        padding_before=(1, 0),
        padding_after=(1, 0),
        rounding="ceil",
        indices="plane",
    ),
    lambda b: ops.AvgPool1D(b.tensor(1, 2, "W"), window_size=(1,), strides=(2,), rounding="ceil_paddle"),
    lambda b: ops.AdaptiveMaxPool(b.tensor(1, 2, "H", "W"), output_size=(3, None), indices="plane"),
    lambda b: ops.GlobalAvgPool(b.tensor("N", "H", 2), data_format="NHWC"),
    lambda b: ops.PixelUnshuffle(b.tensor(1, 3, "H", "W"), factor=2),
    lambda b: ops.PixelShuffle(b.tensor(1, "H", 2, "C"), factor=2, data_format="NHWC"),
    lambda b: ops.Reshape(b.tensor("A", "B", 3), b.ints([-1, 2, b.dim("C")])),
    lambda b: ops.Reshape(b.tensor("A", "B"), b.ints([0, 2, -1]), zero_copies=True),
    lambda b: ops.Reshape(b.tensor("A", "B"), b.ints([b.dim("C"), 2])),
    lambda b: ops.Reshape(b.tensor("A", "B"), b.ints([b.minus(b.dim("C"), 2), 2]), zero_copies=True),
    lambda b: ops.Reshape(b.tensor("A", "B"), b.ints([b.minus(b.dim("C"), 1), -1]), zero_copies=True),
    lambda b: ops.Reshape(b.cut(b.tensor("A", "B"), 0, 1), b.ints([-1, 2])),
    lambda b: ops.Reshape(b.cut(b.tensor("A", "B", 6), 0, 2), b.ints([2, 3])),
    lambda b: ops.AvgPool1D(b.tensor(1, 2, "W"), window_size=(2,), strides=(2,), rounding="truncate"),
    lambda b: ops.Flatten(b.tensor("A", "B", "C"), first=1),
    lambda b: ops.Squeeze(b.tensor("A", "B"), axes=(1,)),
    lambda b: ops.Unsqueeze(b.tensor("A", "B"), axes=(-1, 1)),
    lambda b: ops.Transpose(b.tensor("A", "B", 2), permutation=(2, 0, 1)),
    lambda b: ops.Broadcast(b.tensor("A", 1), b.ints([2, b.dim("B"), b.minus(b.dim("C"), 2)])),
    lambda b: ops.Tile(b.tensor("A", 2), b.ints([b.minus(b.dim("B"), 2), 3])),
    lambda b: ops.Concat(b.tensor("A", "B"), b.tensor(5, "C"), axis=0),
    lambda b: ops.Split(b.tensor("A"), b.ints([2, b.dim("B")]), axis=0),
    lambda b: ops.Pad(b.tensor("A", "B"), b.ints([b.dim("C"), -1]), b.ints([0, -2])),
    lambda b: ops.Gather(b.tensor("A", "B"), b.ints([2, -4]), axis=1),
    lambda b: ops.Gather(b.tensor(4, 2), b.plus(b.arange(0, b.dim("S")), b.dim("P"))),
    lambda b: ops.Gather(b.tensor("A", 3, 2), b.indices("A", "B"), axis=1, batch_dims=1),
    lambda b: ops.GatherElements(b.tensor("A", "B"), b.indices("A", "C"), axis=1),
    lambda b: ops.GatherND(b.tensor("A", "B", 2), b.indices("A", "C", 1), batch_dims=1),
    lambda b: ops.GatherND(b.tensor(3, "C"), b.concat([b.unsqueeze(b.arange(0, b.dim("A")), [1])] * 2, 1)),
    lambda b: ops.Gather(
        b.tensor(9), b.plus(b.times(b.unsqueeze(b.arange(0, b.dim("A")), [1]), 2), b.arange(0, b.dim("B")))
    ),
    lambda b: ops.GatherND(b.tensor("A", "B"), b.constant([[1, -3]])),
    lambda b: ops.ScatterElements(b.tensor("A", 2), b.indices("B", 2), b.tensor("B", 2)),
    lambda b: ops.ScatterND(b.tensor("A", "B"), b.indices("C", 1), b.tensor("C", "B")),
    lambda b: ops.NonZero(b.tensor("A", "B")),
    lambda b: ops.NonZero(b.full([b.dim("A")], 1, "int64")),
    lambda b: ops.Unique(b.tensor("A", "B"), axis=1),
    lambda b: ops.MatMul(b.tensor("A", 2, "B"), b.tensor("C", "B", 3)),
    lambda b: ops.MatMul(b.tensor("A"), b.tensor(2, "B", "C")),
    lambda b: ops.FullyConnected(b.tensor("A", 2, "B"), b.tensor(5, 3), b.tensor(5)),
    lambda b: ops.Einsum(b.tensor("A", "B", 2), b.tensor("C", 3), equation="...ij,ik->k...j"),
    lambda b: ops.Einsum(b.tensor("A", "B", "C"), equation="iia"),
    lambda b: ops.Solve(b.plus(b.tensor("A", 1, 1), 2), b.tensor("B", "C", 2)),
    lambda b: ops.Determinant(b.tensor("A", "B", "C")),
    lambda b: ops.Attention(b.tensor(1, "A", "Q", 2), b.tensor(1, 2, "K", 2), b.tensor(1, 2, "K", 3)),
    lambda b: ops.BandedAttention(
        b.tensor("N", 4, "Q", 2), b.tensor(1, 2, "K", 2), b.tensor(1, 2, "K", 3), b.scalar(0), b.scalar(2)
    ),
    lambda b: ops.UpdateCache(
        b.tensor(1, 2, "P", 3), b.tensor(1, 2, 1, 3), b.ints([0]), b.scalar(b.dim("L"))
    ),
    lambda b: ops.BatchNorm(b.tensor("N", 3, "W"), *[b.tensor(3)] * 4),
    lambda b: ops.GroupNorm(b.tensor("N", "C", 2), *[b.tensor("C")] * 2, groups=2),
    lambda b: ops.LocalResponseNorm(b.tensor("N", "C", 2), size=3),
    lambda b: ops.LayerNorm(b.tensor("A", "B"), b.tensor("B")),
    lambda b: ops.LogSoftmax(b.tensor("A", "B")),
    lambda b: ops.FrobeniusNorm(b.tensor("A", "B", 2), axes=(0, 2), keep_dims=True),
    lambda b: ops.ReduceProd(b.shape(b.tensor("A", "B", 2)), reduce_all=True),
    lambda b: ops.ArgMax(b.cut(b.tensor("A", "B"), 1, 2), axis=1),
    lambda b: ops.Cumulative(b.shape(b.tensor("A", "B")), axis=0),
    lambda b: ops.Cumulative(b.full([2, b.dim("A")], 1, "int64"), axis=1, exclusive=True),
    lambda b: ops.TopK(b.tensor("A", 2), b.dim("K"), axis=0),
    lambda b: ops.Quantize(b.tensor("A", 2), floats(b, 1, 2), b.constant([0, 0], "int8"), axis=1),
    lambda b: ops.Dequantize(b.tensor("A", dtype="int8"), b.constant(1, "float32"), zero(b, "int8")),
    lambda b: ops.DynamicQuantize(b.tensor("A")),
    lambda b: ops.IntegerMatMul(
        b.tensor("A", "B", dtype="int8"), b.tensor("C", 2, dtype="int8"), *[zero(b, "int8")] * 2
    ),
    lambda b: recurrent(ops.RNN, b),
    lambda b: recurrent(ops.GRU, b),
    lambda b: recurrent(ops.LSTM, b, direction="bidirectional"),
    lambda b: ops.DFT(b.tensor(1, "T", 1), axis=1, one_sided=True),
    lambda b: ops.DFT(b.tensor(1, "T", 2), b.dim("L"), axis=1, inverse=True, one_sided=True),
    lambda b: ops.Resize(b.tensor("H", "W"), floats(b, 0.6, 1.5), axes=(0, 1)),
    lambda b: ops.Resize(
        b.tensor("H", "W"), b.ints([4, b.dim("S")]), axes=(0, 1), aspect_ratio="not_smaller"
    ),
    lambda b: ops.GridSample(b.tensor("N", 2, 3, 3), b.tensor("N", "H", "W", 2)),
    lambda b: ops.RoiAlign(b.tensor(1, "C", 3, 3), b.tensor("R", 4), b.indices("R"), output_size=(2, 1)),
    lambda b: ops.NonMaxSuppression(b.tensor(1, "B", 4), b.tensor(1, "C", "B"), b.scalar(2), floats(b, 0.5)),
    lambda b: ops.Range(b.dim("A"), b.dim("B"), b.dim("C")),
    lambda b: ops.Range(b.dim("A"), b.dim("B"), b.scalar(-2)),
    lambda b: ops.Random(b.ints([b.dim("A"), 2]), distribution="normal"),
    lambda b: ops.SequenceAt(
        b.add(ops.SplitToSequence(b.tensor("A", "B"), b.scalar(2), axis=0)), b.scalar(0)
    ),
    lambda b: ops.SequenceLength(b.add(ops.SplitToSequence(b.tensor("A", "B"), axis=1))),
    lambda b: ops.ConcatSequence(
        b.add(ops.SequenceConstruct(*[b.tensor("A")] * 3, dtype="float32")), axis=-1, stack=True
    ),
    lambda b: ops.OptionalValue(b.add(ops.OptionalConstruct(b.tensor("A")))),
]


def sketch_of(case):
    sketch = Sketch()
    sketch.add_all(case(sketch))
    return sketch


@pytest.mark.parametrize("case", CASES, ids=lambda case: sketch_of(case).graph.operations[-1].type_name)
def test_rule_agrees_with_kernel(case):
    graph = sketch_of(case).graph
    assert all(value.shape is not None for value in graph.operations[-1].outputs)
    depends_on_data = (ops.NonZero, ops.Unique, ops.NonMaxSuppression)
    assert not graph.symbol_sources or isinstance(graph.operations[-1], depends_on_data)
    sizes = size_grid(graph, 5)
    if isinstance(graph.operations[-1], ops.Conv | ops.Attention):  # Their kernels rely on the check.
        sizes = (each for each in sizes if accepts(graph, each))
    assert_exact(graph, sizes)


def test_every_op_has_a_rule_and_every_rule_a_case():
    assert [op_class for op_class in OUR_OPS if not ShapeInference.handles(op_class)] == []
    tested = {
        ShapeInference.method_for(type(op)) for case in CASES for op in sketch_of(case).graph.operations
    }
    untested = {c.__name__ for c in OUR_OPS if ShapeInference.method_for(c) not in tested}
    elsewhere = {"If", "Loop", "Scan", "Foreign", "SequenceInsert", "IntegerLSTM", "IntegerL2Normalize"}
    assert untested <= elsewhere


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    limits = [0, 1, 3, -1, -3, END, -END, "near zero"]
    for start in limits:
        for stop in limits:
            b = Sketch()
            x, moving = b.tensor("A"), b.minus(b.dim("B"), 3)
            operands = [b.ints([moving if isinstance(n, str) else n]) for n in (start, stop, step)]
            (length,) = b.add(ops.Slice(x, *operands, axes=(0,))).shape
            for sizes in size_grid(b.graph, 6):
                first, last = (sizes["B"] - 3 if isinstance(n, str) else n for n in (start, stop))
                expected = len(range(sizes["A"])[first:last:step])
                assert evaluate(length, sizes) == expected, (start, stop, sizes)


INTEGER_OPS = [ops.Add, ops.Sub, ops.Mul, ops.Max, ops.Min]
COMPARISONS = [ops.Equal, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual]


def random_size_arithmetic(b, rng, values):
    x, y = rng.choice(values), rng.choice(values)
    match rng.randrange(6):
        case 0:
            return b.add(rng.choice(INTEGER_OPS)(x, y))
        case 1:
            return b.add(rng.choice([ops.Neg, ops.Abs, ops.Sign, ops.Relu, ops.Not])(x))
        case 2:
            return b.binary(rng.choice([ops.Div, ops.FloorDiv]), x, rng.choice([2, 3, -2, values[0]]))
        case 3:
            return b.binary(ops.Mod, x, rng.choice([2, -3]), sign=rng.choice(["divisor", "dividend"]))
        case 4:
            first, second = b.add(rng.choice(COMPARISONS)(x, y)), b.cast(y, "bool")
            return b.select(b.add(rng.choice([ops.And, ops.Or, ops.Xor])(first, second)), x, y)
    real = b.cast(x, "float32")
    for _ in range(rng.randint(1, 3)):
        real = b.binary(
            rng.choice([ops.Add, ops.Sub, ops.Mul, ops.Div]), real, rng.choice([0.5, 2, 3, 0.6, 0.1])
        )
    return b.cast(b.add(rng.choice([ops.Floor, ops.Ceil, ops.Identity])(real)), "int64")


def test_arithmetic_on_sizes_is_what_the_kernels_compute():
    known = 0
    for seed in range(60):
        b, rng = Sketch(), random.Random(seed)
        values = [b.dim("A"), b.dim("B"), b.scalar(rng.randint(-3, 7))]
        for _ in range(5):
            values.append(random_size_arithmetic(b, rng, values))
        known += sum(value.type.contents is not None for value in values[3:])
        assert_exact(b.graph, ({"A": rng.randint(1, 40), "B": rng.randint(1, 9)} for _ in range(6)))
    assert known > 220


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7, 1 / 3, 1.1, 224 / 706, 2.0])
def test_a_resized_size_is_rounded_as_float32_rounds_it(scale):
    b = Sketch()
    (size,) = b.add(ops.Resize(b.tensor("H"), floats(b, scale), axes=(0,))).shape
    if size.symbols == {"H"}:
        expected = np.floor(np.arange(1, 3000, dtype=np.float32) * np.float32(scale))
        assert [size.evaluate({"H": height}) for height in range(1, 3000)] == expected.tolist()
    else:
        assert scale not in (0.5, 2.0) and size.name in b.graph.symbol_sources


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph = random_graph(seed)
    rng = random.Random(seed)
    assert_types_hold(run_kernels(graph, random_feeds(graph, seed)))
    for _ in range(4):
        sizes = {"N": rng.randint(1, 3), "H": rng.randint(1, 12), "W": rng.randint(1, 12)}
        if accepts(graph, sizes):
            assert_types_hold(run_kernels(graph, feeds_at(graph, sizes)), sizes)


def test_an_empty_input_runs_although_its_symbol_is_taken_to_be_at_least_one():
    b = Sketch()
    b.graph.output(b.add(ops.PixelUnshuffle(b.tensor("N", 1, "H", 4), factor=2)), "y")
    assert mir.run(b.graph, {"x0": np.zeros((0, 1, 6, 4), np.float32)})["y"].shape == (0, 4, 3, 2)


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("offsets", [(0, 0), (0, 1), (1, 1)])
def test_equal_areas_come_apart_only_where_no_side_can_make_up_for_the_other(rows, offsets):
    b = Sketch()
    x = b.tensor("A", "B")
    sides = zip(b.sizes(x), offsets, (rows, 2), strict=True)
    parts = [b.binary(ops.FloorDiv, b.plus(size, offset), step) for size, offset, step in sides]
    b.reshape(x, [parts[0], rows, parts[1], 2])
    assert_exact(b.graph, size_grid(b.graph, 7))
