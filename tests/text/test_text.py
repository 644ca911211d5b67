import math
import random
import struct

import ml_dtypes
import numpy as np
import pytest

import mir
from mir import ops
from mir.core.operation import Origin
from mir.text.printer import print_graph
from tests.fuzz.mutations import mutate_text
from tests.support.models import shared_model
from tests.support.random_graphs import random_feeds, random_graph
from tests.text.samples import EVERYTHING, WEIGHTS


def test_every_construct_prints_as_it_was_written():
    assert str(mir.parse(EVERYTHING, WEIGHTS)) == EVERYTHING
    assert str(mir.parse(EVERYTHING)) == EVERYTHING


def test_what_the_constructs_mean():
    graph = mir.parse(EVERYTHING, WEIGHTS)
    graph.verify()
    conv = graph.value("/net/conv:0").producer
    assert (conv.name, conv.origin, conv.strides) == ("mine", Origin("aten::conv", "theirs"), (1, 1))
    assert graph.value("small").producer.origin == Origin("SpaceToDepth", "down", ("net", "block.0"))
    assert graph.value("y").producer.alpha == float(np.float32(0.2))
    assert graph.value("größe 1").quantization == mir.Quantization("int8", np.float32(0.1), -3)
    assert graph.value("constant_7").quantization.zero_point == (0, 0)
    assert not graph.value("constant_7").is_named
    assert graph.value("a").producer.properties["a b"] == ("\x1b[31m", [1, -0.0], {"k": b"\x00\xff"})
    assert graph.symbol_sources == {"n1": "NonZero 'find'"}


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_come_back_and_compute_the_same(seed):
    graph = random_graph(seed)
    parsed = mir.parse(print_graph(graph, inline_limit=10**6))
    assert str(parsed) == str(graph)
    feeds = random_feeds(graph, seed)
    np.testing.assert_equal(mir.run(parsed, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize(
    "name", ["onnx/silero_vad.onnx", "onnx/PP-OCRv6_det_small.onnx", "tflite/person_detect.tflite"]
)
def test_real_models_come_back(name):
    text = str(mir.load(shared_model(name)))
    assert str(mir.parse(text)) == text


def test_types_are_inferred_where_they_are_left_out():
    graph = mir.parse("graph(%x: float16[N]) { %y = Mul(Relu(%x), 0.5); return %y }  # halved")
    result = mir.run(graph, {"x": np.array([-2, 3], np.float16)})["y"]
    assert result.dtype == np.float16
    assert result.tolist() == [0, 1.5]


def test_a_subgraph_needs_no_types():
    graph = mir.parse("""graph(%c: bool[], %x: float32[2]) {
        %y = If(%c, %x, then_branch=graph(%a) { return Neg(%a) }, else_branch=graph(%a) { return %a })
        return %y }""")
    assert graph.value("y").shape == (2,)
    assert mir.run(graph, {"c": np.array(True), "x": np.ones(2, np.float32)})["y"].tolist() == [-1, -1]


def test_a_stated_dim_that_inference_cannot_confirm_is_checked_at_run_time():
    graph = mir.parse("graph(%x: float32[N]) { %y = Relu(%x) : float32[5]; return %y }")
    with pytest.raises(mir.MirError, match="N == 5"):
        mir.run(graph, {"x": np.ones(4, np.float32)})


def test_stated_contents_that_inference_cannot_confirm_are_dropped():
    graph = mir.parse("graph(%x: int64[1]) { %y = Neg(%x) : int64[1]{7}; return %y }")
    assert graph.value("y").type.contents in (None, (None,))


def test_integers_that_inference_reads_stay_in_the_text():
    graph = mir.Graph()
    graph.output(graph.add(ops.Neg(graph.constant(np.arange(40)))))
    assert mir.parse(str(graph)).outputs[0].type.contents == tuple(range(0, -40, -1))


def test_left_out_weights_stop_a_run():
    graph = mir.parse("graph() { %w = Constant(data=float32[99]{...}); return %w }")
    with pytest.raises(mir.MirError, match="leaves out the weights 'w'"):
        mir.run(graph, {})


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert str(mir.parse("\ufeff" + EVERYTHING.replace("\n", "\r\n"))) == EVERYTHING


@pytest.mark.parametrize(
    "name",
    ["", "a b", "\x1b]0;x\x07", "\u202eabc", "\x9b1m", "\ud800", '"\\', "a:", "from", "名前", "#;", "}"],
)
def test_any_name_comes_back_and_is_harmless(name):
    graph = mir.Graph(name)
    x = graph.input(name, "float32", (name,))
    origin = Origin(name, name, (name, name))
    y = graph.add(ops.Foreign(x, op_type=name, properties={name: name}, name=name + "!", origin=origin))
    graph.output(y, name + "2")
    graph.constraint_set.add(mir.symbolic.condition.divisible(x.shape[0], 2), name)
    text = str(graph)
    assert text.replace("\n", "").isprintable()
    parsed = mir.parse(text)
    assert (parsed.name, parsed.inputs[0].name, parsed.inputs[0].shape) == (name, name, x.shape)
    assert (parsed.operations[0].origin, parsed.operations[0].properties) == (origin, {name: name})
    assert parsed.constraints == graph.constraints


def test_float_attributes_keep_their_bits():
    rng = np.random.default_rng(0)
    numbers = [0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 5e-324, 1e22, 3.4028234663852886e38]
    numbers += np.frombuffer(rng.bytes(8 * 300), np.float64).tolist()
    with np.errstate(invalid="ignore"):
        numbers += np.frombuffer(rng.bytes(4 * 300), np.float32).tolist()
    graph = mir.Graph()
    graph.add(ops.Foreign(op_type="f", properties={"numbers": tuple(numbers)}))
    back = mir.parse(str(graph)).operations[0].properties["numbers"]
    assert [struct.pack("d", each) for each in back] == [struct.pack("d", each) for each in numbers]


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "float32",
        "float64",
        "complex64",
        "uint64",
        "int64",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e5m2,
    ],
)
def test_inline_arrays_keep_their_bits(dtype):
    rng = np.random.default_rng(1)
    graph = mir.Graph()
    arrays = [np.frombuffer(rng.bytes(4 * np.dtype(dtype).itemsize), dtype) for _ in range(150)]
    for array in arrays:
        graph.constant(array)
    parsed = mir.parse(str(graph))
    assert [op.value.tobytes() for op in parsed.operations] == [array.tobytes() for array in arrays]


def test_a_deep_graph_needs_no_recursion():
    lines = [f"%v{index + 1} = Neg(%v{index})" for index in range(3000)]
    graph = mir.parse("graph(%v0: float32[N]) {\n" + "\n".join(lines) + "\nreturn %v3000 }")
    assert str(graph).count("Neg(") == 3000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = Rellu(%x)", "column 6: there is no op 'Rellu'. Did you mean Relu"),
        ("%y = Relu(%z)", "column 11: %z is not defined"),
        ("%x = Relu(%x)", "column 1: %x is defined twice"),
        ("%y = Relu(%x %x)", "column 14: expected ',' or '.', but found '%x'"),
        ("%y = Relu(%x, name=1)", "column 6: Relu has no attribute 'name'"),
        ("%y = Relu(%x) : int8[2]", r"column 6: Relu gives float32\[2\], but the text says int8\[2\]"),
        ("%y = Relu(%x) : float32[K]", "column 6: .*nothing above gives a value to K"),
        ("%y = Shape(%x) : int64[1]{3}", r"column 6: Shape gives int64\[1\]\{2\}"),
        ("%y, %z = Relu(%x)", "column 10: Relu has 1 results, but the text names 2"),
        ("%y = Softmax(%x, axis=%a)", "column 23: only a pattern"),
        ("%y = Add(%x, int8[1]{300})", "column 18: .*does not fit int8"),
        ("%y = Add(Shape(%x), 0.5)", "column 6: .*does not fit int64"),
        ("%y = Add(%x, float32[3]{1, 2})", "column 21: this shape holds 3 elements, but 2"),
        ("%y = Add(%x, float32[99999999999]{0})", "column 21: arrays filled from one element"),
        ('%y = "f(%x)', "column 6: this string has no closing quote"),
        ("%y = " + "Neg(" * 5000, r"column \d+: brackets are nested"),
        ('%y = "f"(a=' + "graph() { Neg(b=" * 5000, r"column \d+: brackets are nested"),
        ('%y = Neg(%x) : int8["' + '\\"' * 10**5, "column 21: this string has no closing quote"),
        ("require 1 == 2", "column 1: .*cannot run"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_line_and_column(line, message):
    with pytest.raises(mir.MirError, match="line 2, " + message):
        mir.parse(f"graph(%x: float32[2]) {{\n{line}\nreturn %y }}")


def test_damaged_text_parses_or_gets_a_located_error():
    rng = random.Random(0)
    for text in (mutate_text(EVERYTHING, rng) for _ in range(400)):
        try:
            printed = str(mir.parse(text))
        except mir.MirError as error:
            assert str(error).startswith("line "), text
        else:
            assert str(mir.parse(printed)) == printed, text


def test_a_size_that_depends_on_data_cannot_be_declared_positive():
    """Nothing would check it, and other sizes would be simplified as if it held."""
    with pytest.raises(mir.MirError, match="symbol n1 >= 0"):
        mir.parse(EVERYTHING.replace("n1 >= 0", "n1 >= 1"))
