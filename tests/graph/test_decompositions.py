"""Each decomposition computes what the op's kernel does, over the kernel's whole range."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.analysis.flops import FlopCounter
from mir.core.operation import OPERATION_CLASSES
from mir.graph.builder import Builder
from mir.graph.decompositions import decompose, has_decomposition
from mir.graph.decompositions.expand import Decomposer

EDGES = [-np.inf, -6e4, -90, -3, -1, -0.3, -1e-4, -0.0, 0, 1e-7, 3e-3, 0.5, 2, 90, 6e4, np.inf, np.nan]
IMAGE = ("N", 4, "H", 4)

# An op, and for each operand its shape, or its elements as a list.
CASES = [
    *(
        (op, [EDGES])
        for op in (
            "Relu(%0)",
            "Clip(%0, min=-1, max=6)",
            "Clip(%0, max=2)",
            "LeakyRelu(%0, alpha=0.2)",
            "Elu(%0, alpha=1.5)",
            "HardSigmoid(%0, alpha=0.2)",
            "HardSwish(%0)",
            "Silu(%0)",
            "Softplus(%0)",
            "Reciprocal(%0)",
            "Rsqrt(%0)",
            "Expm1(%0)",
            "Log1p(%0)",
            "Log2(%0)",
            "Log10(%0)",
            "Erfc(%0)",
            "Erfinv(%0)",
            "Lgamma(%0)",
            "IsNaN(%0)",
            "ReduceLogSumExp(%0)",
        )
    ),
    ("Gelu(%0)", [[-6e4, -1, 0, 1e-7, 2, 6e4]]),
    ("Gelu(%0, approximate=True)", [[-6e4, -1, 0, 1e-7, 2, 6e4]]),
    ("Erfc(%0)", [list(np.linspace(-5, 9, 99))]),
    ("Erfinv(%0)", [[*np.linspace(-1, 1, 99), *(1 - 2.0 ** -np.arange(25))]]),
    ("Lgamma(%0)", [[*np.geomspace(1e-4, 5e3, 99), 1, 1.001, 1.999, -0.5, -4.2, -60.1]]),
    (
        "Solve(%0, %1)",
        [[[[0, 2, 1], [3, 1, 1], [1, -1, 5]], [[1e-6, 1, 0], [1, 1, 0], [0, 0, 2]]], [[1], [7], [3]]],
    ),
    ("Solve(%0, %1)", [(np.eye(17)[::-1] * 9 + np.tri(17) / 9).tolist(), [[[1, 2]] * 17] * 2]),
    ("FloorDiv(%0, %1)", [[[-7], [0], [1], [7], [np.inf]], [-2, -0.1, 0, 0.1, 3, np.inf]]),
    ('Einsum(%0, %1, %2, equation="nchw,ncvw,c->nvh")', [IMAGE, ("N", 4, 3, 4), (4,)]),
    ('Einsum(%0, %1, equation="...ii,...j")', [("N", 3, 4, 4), (1, 2)]),
    ("GridSample(%0, %1)", [IMAGE, ("N", 3, 5, 2)]),
    ('GridSample(%0, %1, mode="nearest", padding="border")', [IMAGE, ("N", 3, 5, 2)]),
    ('GridSample(%0, %1, mode="cubic", padding="reflection", align_corners=True)', [IMAGE, ("N", 3, 5, 2)]),
    ("AdaptiveAvgPool(%0, output_size=(4, 3))", [IMAGE]),
    ("AdaptiveAvgPool(%0, output_size=(None, 2))", [IMAGE]),
    ('AdaptiveMaxPool(%0, output_size=(3, 4), data_format="NHWC")', [IMAGE]),
    ("PRelu(%0, %1)", [IMAGE, (4,)]),
    ("Atan2(%0, %1)", [[[each] for each in EDGES], EDGES]),
    ("Softmax(%0, axis=1)", [IMAGE]),
    ("LogSoftmax(%0)", [[-200, 0, 300]]),
    ("ReduceLogSumExp(%0, axes=(1, 2))", [IMAGE]),
    ("FrobeniusNorm(%0, reduce_all=True)", [[300, 400]]),
    ("LayerNorm(%0, %1, %2)", [[[1000, 1001, 1004, 700]], (4,), (4,)]),
    ("RMSNorm(%0, %1, axis=2)", [IMAGE, (4,)]),
    ("FullyConnected(%0, %1, %2)", [IMAGE, (3, 4), (3,)]),
    ("Attention(%0, %1, %2, causal=True)", [IMAGE, ("N", 2, "H", 4), ("N", 2, "H", 3)]),
    (
        "Attention(%0, %1, %2, %3, zero_masked_rows=True)",
        [(1, 1, 2, 4)] * 3 + [[[0, -np.inf], [-np.inf] * 2]],
    ),
    *(
        (f'{op}, data_format="{data_format}")', operands)
        for data_format in ("NCHW", "NHWC")
        for op, operands in (
            ("BatchNorm(%0, %1, %2, %3, %4", [IMAGE, (4,), (4,), (4,), [0, 1, 2, 3]]),
            ("GroupNorm(%0, %1, %2", [IMAGE, (4,), (4,)]),
            ("GroupNorm(%0, %1, %2, groups=2", [IMAGE, (4,), (4,)]),
            ("LocalResponseNorm(%0, size=4, alpha=0.5", [IMAGE]),
            ("GlobalAvgPool(%0", [IMAGE]),
            ("GlobalMaxPool(%0", [IMAGE]),
            ("PixelShuffle(%0, factor=2", [("N", 8, "H", 8)]),
            ('PixelShuffle(%0, factor=2, order="block_major"', [("N", 8, "H", 8)]),
            ("PixelUnshuffle(%0, factor=2", [IMAGE]),
            ('PixelUnshuffle(%0, factor=2, order="block_major"', [IMAGE]),
        )
    ),
]


def graph_and_feeds(op, operands, dtype):
    rng = np.random.default_rng(0)
    feeds, inputs = {}, []
    for index, given in enumerate(operands):
        is_shape = isinstance(given, tuple)
        array = rng.standard_normal([{"N": 2, "H": 6}.get(n, n) for n in given]) if is_shape else given
        feeds[str(index)] = np.array(array, dtype)
        inputs.append(f"%{index}: {dtype}[{', '.join(map(str, given if is_shape else np.shape(given)))}]")
    return mir.parse(f"graph g({', '.join(inputs)}) {{\n%y = {op}\nreturn %y }}"), feeds


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float16", 1e-3)])
@pytest.mark.parametrize(("op", "operands"), CASES, ids=[op for op, _ in CASES])
def test_a_decomposition_agrees_with_the_kernel(op, operands, dtype, tolerance):
    graph, feeds = graph_and_feeds(op, operands, dtype)
    expected = mir.run(graph, feeds)["y"]
    assert decompose(graph, lambda op: False)
    graph.verify()
    assert not any(map(has_decomposition, graph.operations))
    # Sums of random numbers may cancel. Single elements keep their relative error, however small.
    floor = tolerance if isinstance(operands[0], tuple) else 1e-37
    np.testing.assert_allclose(mir.run(graph, feeds)["y"], expected, rtol=tolerance, atol=floor, strict=True)


@pytest.mark.parametrize(("op", "base", "reach"), [("Log2", 2.0, 126), ("Log10", 10.0, 37)])
def test_the_logarithm_of_a_power_of_its_base_is_whole(op, base, reach):
    exponents = np.arange(-reach, reach + 1)
    graph, feeds = graph_and_feeds(f"{op}(%0)", [list(base**exponents)], "float32")
    np.testing.assert_array_equal(mir.run(graph, feeds)["y"], exponents)
    decompose(graph, lambda op: False)
    np.testing.assert_array_equal(mir.run(graph, feeds)["y"], exponents)


def assert_decomposes(graph, feeds):
    expected = mir.run(graph, feeds)
    assert decompose(graph, lambda op: False)
    graph.verify()
    for name, actual in mir.run(graph, feeds).items():
        np.testing.assert_allclose(actual, expected[name], atol=3e-6, strict=True)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_padding_by_gathers(mode):
    b = Builder(mir.Graph())
    b.graph.output(b.pad(b.graph.input("x", "float32", ("H", 4)), [7, -1], [2, 5], mode=mode), "y")
    assert_decomposes(b.graph, {"x": np.arange(12, dtype=np.float32).reshape(3, 4)})


@pytest.mark.parametrize(
    ("op_class", "attributes"),
    [
        (ops.RNN, {"activations": ("softsign", "leaky_relu"), "clip": 1.0}),
        (ops.GRU, {}),
        (ops.GRU, {"linear_before_reset": True}),
        (ops.LSTM, {"cell_clip": 0.5}),
        (ops.LSTM, {"couple_gates": True}),
    ],
)
def test_a_recurrent_layer_becomes_a_loop(op_class, attributes):
    g, rng, gates = mir.Graph(), np.random.default_rng(0), 5 * op_class.gate_count
    shapes = [(2, gates, 3), (2, gates, 5), (2, 2 * gates), *[(2, 2, 5)] * (1 + (op_class is ops.LSTM))]
    operands = [g.constant(rng.uniform(-1, 1, shape), "float32") for shape in shapes]
    operands += [
        g.constant([4, 2], "int32"),
        *[g.constant(np.ones((2, 15)), "float32")] * (op_class is ops.LSTM),
    ]
    for result in g.add(
        op_class(g.input("x", "float32", ("T", 2, 3)), *operands, direction="bidirectional", **attributes)
    ):
        g.output(result)
    assert_decomposes(g, {"x": rng.standard_normal((4, 2, 3), np.float32)})
    assert [op.type_name for op in g.operations if op.subgraphs] == ["Loop", "Loop"]


def test_every_decomposition_has_a_case():
    composite = {n for n, cls in OPERATION_CLASSES.items() if Decomposer.handles(cls) and not cls.is_abstract}
    assert composite - {"BandedAttention", "UpdateCache"} - {
        "HybridFullyConnected",
        "GRU",
        "LSTM",
        "Pad",
        "RNN",
        "Scan",
    } == {op.partition("(")[0] for op, _ in CASES}


def test_every_op_says_what_it_costs():
    silent = [
        name
        for name, cls in OPERATION_CLASSES.items()
        if not (cls.is_abstract or cls.moves_elements or FlopCounter.handles(cls) or Decomposer.handles(cls))
    ]
    assert not silent


def test_a_decomposition_of_another_shape_is_refused():
    class Halved(ops.Custom):
        def decompose(self, builder, x):
            return builder.slice(x, 0, 0, 2)

    g = mir.Graph()
    g.output(g.add(Halved(g.input("x", "float32", (4,)))), "y")
    with pytest.raises(mir.MirError, match=r"gives float32\[4\], but its decomposition gives float32\[2\]"):
        mir.run(g, {"x": np.ones(4, np.float32)})


@pytest.mark.parametrize("masked_rows", ["nan", "zeros", "mean"])
def test_attention_over_a_band_of_an_updated_cache(masked_rows):
    graph = mir.parse(f"""graph g(%x: float32[2, 2, T, 4], %past: float32[2, 2, P, 4], %mask: bool[L]) {{
      %offsets = Constant(data=int64[2]{{1, 4}})
      %starts = Constant(data=int64[3]{{0, 2, 5}})
      %stops = Constant(data=int64[2, 1]{{4, 9}})
      %first = Constant(data=int64[]{{0}})
      %shape = Shape(%mask)
      %length = Gather(%shape, %first)
      %cache = UpdateCache(%past, %x, %offsets, %length)
      %y = BandedAttention(%x, %cache, %cache, %starts, %stops, %mask, masked_rows="{masked_rows}")
      return %y, %cache }}""")
    x, past = np.random.default_rng(0).standard_normal((2, 2, 2, 3, 4), np.float32)
    assert_decomposes(graph, {"x": x, "past": past, "mask": np.arange(8) != 3})
