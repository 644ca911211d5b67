"""Written files, held to their source in the `ncnn` package and through mir's own check."""

import re

import numpy as np
import pytest

import mir
from mir import ops
from mir.backends.ncnn.file.param import read_layers
from mir.debug.verify.save import save_verified
from mir.runtime.samples import random_inputs
from mir.text.resizing import resized
from tests.cli.support import refuse, succeed
from tests.support.random_graphs import random_graph

from .nets import run_ncnn, write_net

IMAGE = "%x: float32[1, 4, 7, 6]"
FREE = "%x: float32[N, 4, H, W]"


def weights(*shape):
    numbers = np.random.default_rng(len(shape)).normal(0, 0.5, shape).round(2)
    return f"float32[{', '.join(map(str, shape))}]{{{', '.join(map(str, numbers.flat))}}}"


def ints(*numbers):
    return f"int64[{len(numbers)}]{{{', '.join(map(str, numbers))}}}"


def graph_of(inputs, body):
    """Statements are parted by semicolons, and an attribute's word needs no quotes."""
    *statements, result = re.sub(r"(?<=\w=)(?!True|float32)([a-zA-Z]\w*)", r'"\1"', body).split("; ")
    return mir.parse(f"graph({inputs}) {{\n" + "\n".join(statements) + f"\n%y = {result}\nreturn %y }}")


def blob(array):
    return array[0] if array.ndim > 1 and len(array) == 1 else array.reshape(array.shape or 1)


def layer_types(path):
    return [layer.type for layer in read_layers(path) if layer.type not in ("Input", "Split", "MemoryData")]


def assert_ncnn_agrees(graph, path, feeds):
    blobs = {name: blob(array).astype("i4" if name == "ids" else "f4") for name, array in feeds.items()}
    actual, expected = run_ncnn(path, blobs), mir.run(graph, feeds)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], blob(array).astype("f4"), rtol=1e-3, atol=1e-4, strict=True)


def _heads(x, permutation="(0, 2, 1, 3)"):
    return f"Transpose(Reshape({x}, {ints(1, -1, 2, 3)}), permutation={permutation})"


def _recurrent(kind, gates, rest, count=1):
    arrays = weights(count, gates * 2, 3), weights(count, gates * 2, 2), weights(count, gates * 4)
    return f"{kind}(%x, {', '.join(arrays)}, {rest})"


_MERGED = f"Reshape(Transpose(%a, permutation=(0, 2, 1, 3)), {ints(1, -1, 6)})"
_QKV = "%q: float32[1, 4, 5, 3], %k: float32[1, 2, 5, 3]"
_CONV = f"Conv2D(%x, {weights(2, 4, 3, 3)}, {weights(2)}"
_STATES = "%x: float32[T, 1, 3], %h: float32[2, 1, 2]"

CASES = {
    "fused activation": (FREE, f"HardSwish({_CONV}, padding=same_upper, strides=(2, 2)))", ["Convolution"]),
    "mish": (IMAGE, f"%c = {_CONV}); Mul(%c, Tanh(Softplus(%c)))", ["Convolution"]),
    "activation with a second reader": (
        IMAGE,
        f"%c = {_CONV}); Add(Relu(%c), %c)",
        ["Convolution", "ReLU", "BinaryOp"],
    ),
    "channels last": (
        "%x: float32[1, 7, 6, 4]",
        f"{_CONV}, data_format=NHWC)",
        ["Permute", "Convolution", "Permute"],
    ),
    "computed weights": (
        f"{IMAGE}, %w: float32[4, 1, 2, 2]",
        "Conv2D(%x, %w, groups=4)",
        ["ConvolutionDepthWise"],
    ),
    "transposed": (
        FREE,
        f"DeConv2D(%x, {weights(4, 3, 2, 1)}, groups=2, strides=(3, 2), output_padding=(1, 0))",
        None,
    ),
    "a batch made inside": (
        IMAGE,
        f"Reshape(Conv2D(Reshape(%x, {ints(2, 2, 7, 6)}), {weights(3, 2, 2, 2)}), {ints(1, 6, 6, 5)})",
        None,
    ),
    **{
        f"average {options}": (inputs, f"AvgPool2D(%x, window_size=(3, 2), strides=(2, 2), {options})", None)
        for inputs, options in (
            (FREE, "rounding=ceil, padding_before=(1, 1), padding_after=(1, 0)"),
            (FREE, "rounding=ceil, padding_before=(1, 1), include_pad=True"),
            (IMAGE, "padding=same_lower"),
            (IMAGE, "divisor=5, rounding=ceil_paddle"),
        )
    },
    "global mean": (FREE, "ReduceMean(%x, axes=(2, 3))", ["Pooling"]),
    **{
        f"resize {options}": (inputs, f"Resize(%x, {target}, axes=(2, 3), {options})", layers)
        for inputs, target, options, layers in (
            (FREE, "float32[2]{2, 3}", "mode=nearest", ["Interp"]),
            (FREE, ints(9, 5), "mode=linear, coordinates=align_corners", ["Interp"]),
            (IMAGE, ints(9, 11), "mode=cubic", ["Interp"]),
            (IMAGE, ints(9, 4), "mode=linear, coordinates=asymmetric", None),
            (IMAGE, "float32[2]{1.6, 0.7}", "mode=linear", None),
            (IMAGE, ints(4, 5), "nearest=ceil", None),
            (IMAGE, "float32[2]{1, 2}", "mode=linear, coordinates=tf_half_pixel_for_nn", None),
        )
    },
    "six axes": (
        "%x: float32[1, 2, 3, 4, 30]",
        f"%t = Transpose(Reshape(%x, {ints(2, 3, 4, 5, 2, 3)}), permutation=(4, 2, 0, 5, 3, 1)); "
        f"Reshape(%t, {ints(1, 8, 90)})",
        None,
    ),
    "free reshape": (
        FREE,
        "Softmax(PixelShuffle(Transpose(%x, permutation=(0, 1, 3, 2)), factor=2), axis=2)",
        None,
    ),
    "four axes to three, with packed channels": (
        "%x: float32[1, C, 1, H, W]",
        "Squeeze(%x, axes=(2,))",
        None,
    ),
    "strided slices": (
        FREE,
        f"Slice(%x, {ints(1, -1, -3)}, {ints(99, -99, 99)}, {ints(2, -2, 1)}, axes=(1, 2, 3))",
        None,
    ),
    "gather": (IMAGE, "Gather(%x, int64[2, 3]{0, 2, 4, -1, 1, 1}, axis=3)", None),
    "gather by coordinates": (IMAGE, "GatherND(%x, int64[2, 1, 3]{0, 3, -1, 0, 1, 2})", None),
    "gather elements": ("%x: float32[2, 3]", "GatherElements(%x, int64[2, 2]{2, 0, -1, 1}, axis=1)", None),
    "assignment": (
        "%x: float32[1, 3, 4], %u: float32[2, 4]",
        "ScatterND(%x, int64[2, 2]{0, 1, 0, 2}, %u)",
        None,
    ),
    **{
        f"pad {options}": (IMAGE, f"Pad(%x, {ints(0, 1, 2, -1)}, {ints(0, 2, 0, 3)}, {options})", None)
        for options in ("float32[]{-inf}", "mode=reflect", "mode=wrap")
    },
    "a vector as long as two axes": ("%x: float32[1, 4, 4], %v: float32[4]", "Sub(%v, %x)", None),
    "negative base": (IMAGE, "Add(Pow(%x, 3), Pow(%x, Round(%x)))", None),
    "zero base": (IMAGE, "Pow(Relu(%x), 1.5)", None),
    "long hidden stretches": (
        "%q: float32[1, 2, 300, 4]",
        "%r = Range(int64[]{0}, int64[]{300}, int64[]{1}); "
        "Attention(%q, %q, %q, GreaterEqual(%r, Unsqueeze(%r, axes=(1,))))",
        ["SDPA"],
    ),
    "no real power": (IMAGE, "Add(Pow(%x, 1.5), Pow(%x, Neg(%x)))", None),
    "scalar": ("%x: float32[]", "Exp(%x)", ["UnaryOp"]),
    "large softplus": (IMAGE, "Softplus(Mul(%x, 200))", None),
    "masked softmax": (
        IMAGE,
        "Softmax(Select(Less(%x, ReduceMean(%x, axes=(3,), keep_dims=True)), float32[]{-inf}, %x))",
        None,
    ),
    "rows that are masked whole": (
        "%x: float32[1, 8, 16], %m: float32[8, 1]",
        "%hides = Less(%m, 0); Select(%hides, float32[]{0}, Softmax(Select(%hides, float32[]{-inf}, %x)))",
        None,
    ),
    "argmax": (IMAGE, "ArgMax(Floor(%x), axis=1, last=True)", None),
    "running sums": (IMAGE, "Cumulative(%x, axis=2, exclusive=True, reverse=True)", None),
    "norm of two axes": (IMAGE, f"LayerNorm(%x, {weights(6)}, axis=2)", None),
    "embedding": ("%ids: int64[1, T]", f"Gather({weights(9, 4)}, %ids)", ["Embed"]),
    "causal attention": (_QKV, "Attention(%q, %k, %k, causal=True)", ["SDPA"]),
    "a mask that hides nothing": (_QKV, "Attention(%q, %k, %k, float32[5]{0}, zero_nan_rows=True)", ["SDPA"]),
    "a constant mask that hides a row": (
        _QKV,
        "Attention(%q, %k, %k, float32[5, 1]{0, -inf, 0, 1, 0}, zero_masked_rows=True)",
        ["SDPA", "BinaryOp"],
    ),
    "hidden rows": (
        f"{_QKV}, %m: float32[5, 1]",
        "Attention(%q, %k, %k, Greater(%m, 0.5), zero_masked_rows=True)",
        None,
    ),
    "attention with its projections": (
        "%x: float32[1, T, 6]",
        f"%p = Reshape(FullyConnected(%x, {weights(18, 6)}, {weights(18)}), {ints(1, -1, 3, 2, 3)}); "
        "%t = Transpose(%p, permutation=(2, 0, 3, 1, 4)); "
        "%a = Attention(Gather(%t, int64[]{0}), Gather(%t, int64[]{1}), Gather(%t, int64[]{2})); "
        f"FullyConnected({_MERGED}, {weights(6, 6)})",
        ["MultiHeadAttention"],
    ),
    "attention that is cut short": (
        "%x: float32[1, L, 6]",
        f"%h = {_heads(f'FullyConnected(%x, {weights(6, 6)})')}; %a = Attention(%h, %h, %h); "
        f"FullyConnected(Slice({_MERGED}, {ints(0)}, {ints(40)}, {ints(1)}, axes=(1,)), {weights(6, 6)})",
        None,
    ),
    "a causal mask over the lowest floats": (
        _QKV,
        "Attention(%q, %k, %k, float32[5]{-3.4e38, -3.4e38, 0, 0, 0}, causal=True, zero_masked_rows=True)",
        ["SDPA", "BinaryOp"],
    ),
    "a norm whose divisor is positive": (
        IMAGE,
        "Div(%x, Sqrt(Add(Mul(%x, %x), 0.001)))",
        ["UnaryOp", "BinaryOp", "UnaryOp", "BinaryOp"],
    ),
    "heads that are cut otherwise": (
        "%x: float32[1, 2, 6]",
        f"%p = FullyConnected(%x, {weights(6, 6)}); %h = {_heads('%p', '(0, 1, 2, 3)')}; "
        f"%a = Attention(%h, %h, %h); FullyConnected({_MERGED}, {weights(6, 6)})",
        ["Gemm", "Reshape", "SDPA", "Permute", "Reshape", "Gemm"],
    ),
    "lstm": (
        _STATES,
        f"%s, %last, %c = {_recurrent('LSTM', 4, '%h, Neg(%h), direction=bidirectional', 2)}; Add(%s, %c)",
        None,
    ),
    "gru with the reset first": (
        "%x: float32[4, 1, 3], %h: float32[1, 1, 2]",
        f"%s, %last = {_recurrent('GRU', 3, '%h')}; Add(%s, %last)",
        None,
    ),
    "rows that affect each other": ("%x: float32[N, 4]", "Sub(%x, ReduceMean(%x, axes=(0,)))", None),
    "a first axis that is no batch": ("%m: float32[T, T], %x: float32[1, 2, T]", "MatMul(%x, %m)", None),
    "a fixed batch as rows": (
        "%x: float32[3, 4]",
        "MatMul(%x, Transpose(%x, permutation=(1, 0)))",
        ["MatMul"],
    ),
}
_SIZES = {"N": 1, "H": 9, "W": 5, "T": 6, "C": 16, "L": 50}


def feeds_for(graph):
    sizes = _SIZES | ({"N": 3} if graph.inputs[0].rank == 2 else {})
    shapes = [tuple(sizes.get(str(size), size) for size in x.dims) for x in graph.inputs]
    return random_inputs(resized(graph.copy(), shapes))


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CASES)
def test_ncnn_computes_what_the_source_does(name, tmp_path):
    inputs, body, layers = CASES[name]
    graph, path = graph_of(inputs, body), tmp_path / "m.param"
    assert save_verified(graph, graph, path, {}, feeds={}).startswith("verified")
    assert_ncnn_agrees(graph, path, feeds_for(graph))
    assert layers in (None, layer_types(path))


_EDGES = np.float32([-4, -1, 0, 0.5, 1, 3, 0, 2] * 2)  # Sixteen fill a vector, whose kernels differ.


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "body",
    [
        "Log(Abs(%x))",
        "Log1p(Clip(%x, min=-1))",
        "Rsqrt(Relu(%x))",
        "Reciprocal(Reciprocal(%x))",
        "Trigonometric(Div(Sub(%x, 2.5), %x), function=atan)",
        "Pow(Abs(%x), Sub(%x, 1.5))",
        "Softmax(Log(Relu(%x)))",
        "Equal(Log(Relu(%x)), Log(Relu(Min(%x, 1))))",
        "Trigonometric(Clip(%x, min=-1, max=1), function=atanh)",
        "ArgMin(Log(Relu(%x)), axis=0)",
    ],
)
def test_poles_give_infinities(tmp_path, body):
    graph = graph_of("%x: float32[16]", body)
    mir.save(graph, tmp_path / "m.param")
    assert_ncnn_agrees(graph, tmp_path / "m.param", {"x": _EDGES})


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("dtype", "body", "function"),
    [
        ("float32", "Floor(Div(%a, %b))", lambda a, b: a // b),
        ("float32", "Floor(Div(%a, 41))", lambda a, b: a // 41),
        ("float32", "Round(Div(%a, %b))", lambda a, b: np.rint(a / b)),
        ("float32", "Mod(%a, %b)", np.mod),
        ("int64", "Mod(%a, %b, sign=dividend)", np.fmod),
        ("int64", "FloorDiv(%a, %b)", np.floor_divide),
        ("int64", "Div(%a, %b)", lambda a, b: np.trunc(a / b)),
    ],
)
def test_whole_quotients_are_exact(tmp_path, dtype, body, function):
    a, b = np.mgrid[-200:200, 1:49]
    mir.save(graph_of(f"%a: {dtype}[400, 48], %b: {dtype}[400, 48]", body), tmp_path / "m.param")
    results = run_ncnn(tmp_path / "m.param", {"a": a.astype("f4"), "b": b.astype("f4")})
    np.testing.assert_array_equal(results["y"], function(a, b))


@pytest.mark.frameworks
def test_integers_survive_narrow_storage(tmp_path):
    """ncnn treats bfloat16 on any CPU as it treats float16, which is its default, on Arm."""
    graph = mir.Graph()
    ids, table = graph.input("ids", "int64", (1, 2, 4)), np.eye(300, dtype="f4")
    rows = graph.add(ops.Relu(graph.add(ops.Gather(graph.constant(table), ids))))
    graph.output(graph.add(ops.ArgMax(rows, axis=3)), "found")
    graph.output(graph.add(ops.Equal(ids, graph.constant(257))), "is_padding")
    mir.save(graph, tmp_path / "m.param")
    given = np.int32([[0, 1, 255, 256], [257, 259, 283, 299]])
    results = run_ncnn(tmp_path / "m.param", {"ids": given}, bfloat16=True)
    np.testing.assert_array_equal(results["found"], given)
    np.testing.assert_array_equal(results["is_padding"], given == 257)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (FREE, f"Conv2D(%x, {weights(2, 4, 3, 1)}, strides=(2, 2), padding=same_upper)"),
        (
            "%x: float32[1, 2, D, 4, 4]",
            "MaxPool3D(%x, window_size=(2, 2, 2), strides=(2, 2, 2), padding=same_lower)",
        ),
        (FREE, f"Resize(%x, {ints(200, 200)}, axes=(2, 3), mode=linear, antialias=True)"),
        (FREE, "Resize(%x, float32[2]{1.5, 1.5}, axes=(2, 3), mode=linear, coordinates=asymmetric)"),
        ("%x: float32[1, W]", f"Broadcast(%x, {ints(3, 4)})"),
    ],
)
def test_free_sizes_that_ncnn_would_get_wrong_are_refused(tmp_path, inputs, body):
    with pytest.raises(mir.MirError, match="--shape"):
        mir.save(graph_of(inputs, body), tmp_path / "m.param")


def test_sizes_that_ncnn_does_not_check_are_named(tmp_path, caplog):
    mir.save(
        graph_of(FREE, f"Pad(%x, {ints(0, 0, 3, 0)}, {ints(0, 0, 0, 0)}, mode=reflect)"), tmp_path / "m.param"
    )
    assert "Padding gives wrong numbers unless H >= 4" in caplog.text


@pytest.mark.frameworks
def test_random_graphs_are_right_or_refused(tmp_path):
    written = 0
    for seed in range(40):
        graph = random_graph(seed, steps=6, symbolic=seed % 2 == 0)
        try:
            graph = resized(graph, [(1, *x.dims[1:]) for x in graph.inputs])
            mir.save(graph, tmp_path / "m.param")
        except mir.MirError:
            continue
        written += 1
        assert_ncnn_agrees(graph, tmp_path / "m.param", random_inputs(graph, seed=seed))
    assert written > 20


def test_every_op_in_the_way_is_listed(tmp_path):
    body = (
        f"%v, %i = TopK(%x, {ints(2)}, axis=1); %unused = Determinant(%x); "
        "Add(Cumulative(%v, axis=1, function=prod), Cast(IsNaN(%v), dtype=float32))"
    )
    with pytest.raises(mir.MirError) as refusal:
        mir.save(graph_of("%x: float32[1, 4, 4]", body), tmp_path / "m.param")
    assert [line.split()[0].rstrip(":") for line in str(refusal.value).split("\n")[1:-1]] == [
        "TopK",
        "Cumulative",
        "IsNaN",
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("inputs", "result", "reason"),
    [
        ("%x: float32[2, 4, 7, 6]", "%c", "its batch is 2"),
        (FREE, "Softmax(%c, axis=0)", "Softmax.*works along the batch axis"),
        (
            FREE,
            f"Slice(%c, {ints(-1)}, {ints(99)}, {ints(1)}, axes=(0,))",
            "Slice.*depends on the batch's size",
        ),
        (
            FREE,
            "Div(%c, Cast(Gather(Shape(%x), int64[]{0}), dtype=float32))",
            "Cast.*depends on the batch's size",
        ),
    ],
)
def test_a_batch_is_never_dropped_where_it_matters(tmp_path, inputs, result, reason):
    with pytest.raises(mir.MirError, match=f"(?s){reason}.*batch of 1"):
        mir.save(graph_of(inputs, f"%c = {_CONV}); Relu({result})"), tmp_path / "m.param")


def test_the_interface_keeps_its_names_and_order(tmp_path, caplog):
    graph = mir.Graph()
    x = graph.input("изображение:0", "float32", (1, 3))
    graph.input("unused", "float32", (2,))
    inner = graph.add(ops.Relu(x))
    for name, value in (
        ("last", graph.add(ops.Neg(inner))),
        ("two words", inner),
        ("same", graph.add(ops.Identity(x))),
    ):
        graph.output(value, name)
    mir.save(graph, tmp_path / "m.param")
    results = mir.run(mir.load(tmp_path / "m.param"), {"изображение:0": [[-1.0, 2, 3]], "unused": [[0.0, 0]]})
    assert [(name, array.tolist()) for name, array in results.items()] == [
        ("last", [[0, -2, -3]]),
        ("two_words", [[0, 2, 3]]),
        ("same", [[-1, 2, 3]]),
    ]
    assert "'two words' is called 'two_words'" in caplog.text


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bool", "int8(scale=0.5, zero_point=3)"])
def test_inputs_of_other_dtypes_are_fed_as_floats(tmp_path, dtype):
    real = "Dequantize(%x)" if "scale" in dtype else "Cast(%x, dtype=float32)"
    graph = graph_of(f"%x: {dtype}[N, 4, 5, 5]", f"Conv2D({real}, {weights(2, 4, 3, 3)})")
    assert save_verified(graph, graph, tmp_path / "m.param", {}, feeds={}).startswith("verified")
    assert layer_types(tmp_path / "m.param") == ["Convolution"]


@pytest.mark.frameworks
def test_a_quantized_input_may_be_padded_first(tmp_path):
    padded = f"Pad(%x, {ints(0, 1)}, {ints(0, 0)})"
    graph = graph_of("%x: int8(scale=0.5, zero_point=3)[1, 2]", f"Neg(Dequantize({padded}))")
    assert save_verified(graph, graph, tmp_path / "m.param", {}, feeds={}).startswith("verified")
    assert run_ncnn(tmp_path / "m.param", {"x": np.float32([1.5, -2])})["y"].tolist() == [0, -1.5, 2]


def test_quantized_activations_are_refused(tmp_path):
    body = "Tanh(Dequantize(Quantize(Tanh(%x), float32[]{0.5}, int8[]{3}), float32[]{0.5}, int8[]{3}))"
    with pytest.raises(mir.MirError, match="--passes dequantize"):
        mir.save(graph_of(IMAGE, body), tmp_path / "m.param")


def test_float16_weights_stay_float16(tmp_path):
    graph = graph_of(FREE, f"Relu(Conv2D(%x, {weights(32, 4, 3, 3)}, {weights(32)}))")
    halved = mir.quantize(graph, scheme="float16")
    assert save_verified(halved, halved, tmp_path / "m.param", {}, feeds={}).startswith("verified")
    assert (tmp_path / "m.bin").stat().st_size == 4 + 2 * 32 * 36 + 4 * 32
    assert layer_types(tmp_path / "m.param") == ["Convolution"]


@pytest.mark.frameworks
def test_a_state_is_an_input_and_an_output(tmp_path, caplog):
    body = "Neg(WriteState(Add(ReadState(float32[1, 2]{1, 2}, state=sum), %x), state=sum))"
    graph, path = graph_of("%x: float32[1, 2]", body), tmp_path / "m.param"
    assert "steps" in save_verified(graph, graph, path, {}, feeds={})
    assert "'sum.initial'" in caplog.text
    (state,) = run_ncnn(path, {}, ["sum.initial"]).values()
    for expected in ([-11, -22], [-21, -42]):
        y, state = run_ncnn(path, {"x": np.float32([10, 20]), "sum": state}).values()
        assert y.tolist() == expected


@pytest.mark.parametrize("neighbour", [None, "notes", "7767517\n2 2\nInput a 0 1 a\nReLU r 1 1 a b\n"])
def test_the_weights_of_another_model_are_never_replaced(tmp_path, neighbour):
    source = write_net(tmp_path, "InnerProduct 0=2 2=6", [(3,)], "t6")
    (tmp_path / "m.bin").write_bytes(b"another's")
    if neighbour:
        (tmp_path / "m.param").write_text(neighbour)
    assert "would replace" in refuse("convert", source, "-o", tmp_path / "m.param")
    assert (tmp_path / "m.bin").read_bytes() == b"another's"
    (tmp_path / "m.bin").unlink()
    for _ in range(2):
        assert "verified" in succeed("convert", source, "-o", tmp_path / "m.param")
