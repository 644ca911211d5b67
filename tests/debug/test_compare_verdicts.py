"""A comparison never says that models agree when their outputs differ, or when nothing was compared."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.runtime.samples import random_inputs


def model(body, inputs="%x: float32[1, 3, 4, 5]"):
    return mir.parse(f"graph ({inputs}) {{\n{body.replace('; ', chr(10))}\n}}")


def adding(array):
    graph = mir.Graph()
    x = graph.input("x", array.dtype, array.shape)
    graph.output(graph.add(ops.Add(x, graph.constant(array))), "y")
    return graph


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (
            "%y = Abs(%x); return %y",
            "%t = Abs(%x); %y = Transpose(%t, permutation=(0, 2, 3, 1)); return %y",
            "[1, 4, 5, 3] in B",
        ),
        (
            "%y = Abs(%x); %z = Exp(%x); return %y, %z",
            "%y = Abs(%x); return %y",
            "Nothing matches the output 'z'",
        ),
        (
            "%y = Abs(%x); %z = Exp(%x); return %y, %z",
            "%p = Abs(%x); %q = Exp(%x); return %q, %p",
            "is output 1 of B",
        ),
        ("%t = Abs(%x); %y = Exp(%t); return %y", "%y = Abs(%x); return %y", "It equals 't' of A"),
        ("%y = Abs(%x); return %y", "%t = Abs(%x); %y = Exp(%t); return %y", "B computes 'y' of A too"),
        ("%z = Sub(%x, %x); %y = Div(%z, %z); return %y",) * 2 + ("all NaN on both sides",),
    ],
)
def test_what_a_caller_would_notice(a, b, reason):
    comparison = mir.compare(model(a), model(b))
    assert not comparison.agrees
    assert reason in str(comparison)


def test_outputs_may_follow_the_layout_of_the_inputs():
    body = "%y = Abs(%x); return %y"
    assert mir.compare(model(body), model(body, "%x: float32[1, 4, 5, 3]")).agrees


def test_renamed_inputs_are_paired_by_shape():
    a = model("%y = Add(%p, %q); return %y", "%p: float32[4], %q: float32[3, 4]")
    assert mir.compare(a, model("%y = Add(%r, %s); return %y", "%r: float32[3, 4], %s: float32[4]")).agrees


def test_inputs_returned_in_another_order():
    inputs = "%x: float32[2], %y: float32[2]"
    assert not mir.compare(model("return %x, %y", inputs), model("return %y, %x", inputs)).agrees


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("float32").min])
def test_a_mask_hides_no_error_beside_it(mask):
    right, wrong = (adding(np.array([mask, offset], "float32")) for offset in (0, 0.5))
    assert not mir.compare(right, wrong).agrees
    assert mir.compare(right, right.copy()).agrees


def test_no_tolerance_applies_to_labels():
    assert not mir.compare(adding(np.array([30_000])), adding(np.array([30_001])), tolerance=0.01).agrees


def test_an_attention_mask_is_known_without_its_name():
    graph = mir.Graph()
    tokens, other = (graph.input(name, "int64", (1, 8)) for name in "ab")
    graph.output(graph.add(ops.Gather(graph.constant(np.arange(50)), tokens, axis=0)))
    graph.output(graph.add(ops.Cast(other, dtype="float32")))
    assert (random_inputs(graph)["b"] == 1).all()


@pytest.mark.parametrize(
    "body",
    [
        '%z = Cast(%x, dtype="float16"); %y = Mul(%x, float32[]{FACTOR}); return %y, %z',
        '%h = Cast(%x, dtype="float16"); %w = Cast(%h, dtype="float32"); '
        "%y = Mul(%w, float32[]{FACTOR}); return %y",
    ],
)
def test_a_float16_tensor_elsewhere_loosens_nothing(body):
    a, b = (model(body.replace("FACTOR", factor)) for factor in ("1", "1.002"))
    assert mir.compare(a, b).first.name == "y"


def scores(dtype, scale):
    """Masked with the dtype's lowest number, and then squared."""
    graph = mir.Graph()
    mask = graph.constant([0, 0, np.finfo(dtype).min], dtype)
    masked = graph.add(ops.Add(graph.input("x", dtype, (8, 3)), mask))
    large = graph.add(ops.Mul(graph.add(ops.Softmax(masked, axis=1)), graph.constant(scale, dtype)))
    graph.output(graph.add(ops.Mul(large, large, name="square")), "y")
    return graph


@pytest.mark.parametrize("isolate", [False, True])
def test_an_overflow_is_named_and_a_mask_is_not(isolate):
    assert mir.compare(scores("float32", 10), scores("float16", 10), isolate=isolate).agrees
    for a, b in (("float32", "float16"), ("float16", "float32")):
        comparison = mir.compare(scores(a, 1000), scores(b, 1000), isolate=isolate)
        assert comparison.first.op == "Mul 'square'"
        assert "float16 overflows" in str(comparison)


def test_an_integer_overflow_is_named():
    a, b = (adding(np.array([2**31 - 1], dtype)) for dtype in ("int64", "int32"))
    assert "int32 overflows" in str(mir.compare(a, b))
