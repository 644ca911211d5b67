import numpy as np
import pytest

import mir
from mir.rewrite import Pattern, apply_rules
from tests.rewrite.test_driver import kinds, parse
from tests.support.checks import assert_close

SILU = Pattern("%y = Mul(%x, Sigmoid(%x))", "%y = Silu(%x)", name="silu")


def rewritten(pattern, body):
    """The kinds of ops that remain, and the report, of a rewrite that kept the results."""
    graph = parse(body, "%x: float32[N, 4], %z: float32[N, 4]")
    feeds = dict(zip("xz", np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32), strict=True))
    expected = mir.run(graph, feeds)
    report = apply_rules(graph, [pattern])
    graph.verify()
    assert_close(mir.run(graph, feeds), expected)
    return " ".join(kinds(graph)), str(report)


@pytest.mark.parametrize(
    ("body", "left", "said"),
    [
        ("return Mul(%x, Sigmoid(%x))", "Silu", "fired 1x"),
        ("return Mul(Sigmoid(%x), %x)", "Silu", "fired 1x"),
        ("return Mul(%z, Sigmoid(%x))", "Sigmoid Mul", "'x' is not %x"),
        ("%s = Sigmoid(%x); return Mul(%x, %s), %s", "Sigmoid Mul", "'s' is used outside the match"),
        ("%s = Sigmoid(%x); return Add(Mul(%x, %s), %s)", "Sigmoid Mul Add", "'s' is used outside the match"),
    ],
)
def test_operands_and_escapes(body, left, said):
    remaining, report = rewritten(SILU, body)
    assert remaining == left
    assert said in report


def test_order_matters_where_an_op_is_not_commutative():
    pattern = Pattern("%y = Sub(%a, Neg(%b))", "%y = Add(%a, %b)")
    assert rewritten(pattern, "return Sub(%x, Neg(%z))")[0] == "Add"
    assert rewritten(pattern, "return Sub(Neg(%z), %x)")[0] == "Neg Sub"


def test_a_refusing_guard_lets_the_other_order_be_tried():
    pattern = Pattern("%y = Add(%a, Neg(%b))", "%y = Sub(%a, %b)", guard=lambda match: match.b.name == "x")
    assert rewritten(pattern, "return Add(Neg(%x), Neg(%z))")[0] == "Neg Sub"
    assert "the guard refused it" in rewritten(pattern, "return Add(%x, Neg(%z))")[1]


@pytest.mark.parametrize(
    ("constant", "fires"),
    [
        ("2", True),
        ("float32[1, 1]{2}", True),
        ("2.001", False),
        ("float32[1, 1, 1]{2}", False),
        ("%z", False),
    ],
)
def test_a_number_matches_a_constant_that_adds_no_dims(constant, fires):
    remaining, _ = rewritten(Pattern("%y = Mul(%a, 2)", "%y = Add(%a, %a)"), f"return Mul({constant}, %x)")
    assert (remaining == "Add") == fires


@pytest.mark.parametrize(
    ("match", "op", "fires"),
    [
        ("LeakyRelu(%a)", "LeakyRelu(%x)", True),
        ("LeakyRelu(%a)", "LeakyRelu(%x, alpha=0.2)", False),
        ("LeakyRelu(%a, ...)", "LeakyRelu(%x, alpha=0.2)", True),
        ("LeakyRelu(%a, alpha=0.2)", "LeakyRelu(%x, alpha=0.2f)", True),
        ("Activation(%a, ...)", "LeakyRelu(%x)", True),
        ("Softmax(%a, axis=-1)", "Softmax(%x, axis=1)", True),
        ("Softmax(%a, axis=-1)", "Softmax(%x, axis=0)", False),
        ("Softmax(%a, axis=5)", "Softmax(%x, axis=0)", False),
        ("Relu(%a) : float32[R, 4]", "Relu(%x)", True),
        ("Relu(%a) : ?[R, R]", "Relu(%x)", False),
        ("Relu(%a) : float16[*]", "Relu(%x)", False),
        ('"f"(%a, k=(%s, %s))', '"f"(%x, k=(2, 2))', True),
        ('"f"(%a, k=(%s, %s))', '"f"(%x, k=(2, 3))', False),
        ('"f"(%a, k=(%_, %_))', '"f"(%x, k=(2, 3))', True),
        ('"f"(%a, k=%_)', '"f"(%x)', False),
        ('"f"(%a)', '"f"(%x, k=1)', False),
        ('"f"(%a)', '"f"(%x, %x)', False),
    ],
)
def test_attributes_and_types(match, op, fires):
    assert apply_rules(parse(f"return {op}"), [Pattern(f"%y = {match}", "%y = Exp(%a)")]).changed == fires


def test_a_declared_quantization_is_never_dropped_unseen():
    quantization = "int8(scale=0.5, zero_point=0)"
    graph = parse(f"return Relu(%x, quantization={quantization})", f"%x: {quantization}[2]")
    assert not apply_rules(graph, [Pattern("%y = Relu(%a, ...)", "return %a")]).changed
    pattern = Pattern("%y = Relu(%a, quantization=%q)", "%y = Requantize(%a, quantization=%q)")
    assert apply_rules(graph, [pattern]).changed


def test_a_constant_operand_becomes_an_attribute_and_may_be_shared():
    pattern = Pattern("%y = PRelu(%a, %slope)", "%y = LeakyRelu(%a, alpha=%slope)")
    body = "%s = Constant(data=float32[]{0.3}); return PRelu(%x, %s), Mul(%z, %s)"
    assert rewritten(pattern, body)[0] == "Constant LeakyRelu Mul"
    assert "not a plain constant" in rewritten(pattern, "return PRelu(%x, %z)")[1]


def test_captured_arrays_can_be_computed_with():
    pattern = Pattern(
        "%y = Mul(Mul(%a, Constant(data=%p)), Constant(data=%q))",
        "%y = Mul(%a, %product)",
        compute=lambda match: {"product": match.p * match.q},
    )
    body = "%c = Constant(data=float32[4]{1, 2, 3, 4}); return Mul(Mul(%c, Mul(%x, %c)), 0.5)"
    assert rewritten(pattern, body)[0] == "Constant Mul"


SIBLINGS = Pattern(
    "%p = Add(%a, %b); %n = Sub(%a, %c); return %p, %n", "return Neg(Sub(Neg(%a), %b)), Add(%a, Neg(%c))"
)


def test_several_results_from_sibling_ops():
    body = "%p = Add(%x, %z); %early = Exp(%p); %n = Sub(%x, %z); return %early, %n"
    graph = parse(body, "%x: float32[2], %z: float32[2]")
    pattern = Pattern("%p = Add(%a, %b); %n = Sub(%a, %b); return %p, %n", '%s, %d = "butterfly"(%a, %b)')
    apply_rules(graph, [pattern])
    graph.verify()
    assert kinds(graph) == ["butterfly", "Exp"]
    assert graph.value("n") is graph.operations[0].outputs[1]


def test_no_match_where_one_result_feeds_an_operand_of_the_other():
    remaining, report = rewritten(SIBLINGS, "%p = Add(%x, %z); %c = Exp(%p); return Sub(%x, %c)")
    assert remaining == "Add Exp Sub"
    assert "'c' is made after" in report


def test_a_returned_inner_value_may_be_used_outside():
    pattern = Pattern(
        "%n = Neg(%a); %y = Add(Relu(%n), %b); return %n, %y",
        "%n = Mul(%a, -1); return %n, Sub(%b, Min(%a, 0))",
    )
    body = "%n = Neg(%x); %r = Relu(%n); %late = Exp(%z); %y = Add(%r, %late); return %y, Abs(%n)"
    assert rewritten(pattern, body)[0] == "Exp Constant Mul Constant Min Sub Abs"


@pytest.mark.parametrize(
    ("match", "replacement", "message"),
    [
        ("%y = Relu(%x", "return %x", "the match of pattern 'p': line 1, column 13"),
        ("%y = Relu(%x)", "%y = Abs(%z)", "the replacement of pattern 'p': line 1, column 10: %z is neither"),
        ("%y = Relu(%x, slope=%s)", "return %x", "no attribute 'slope'"),
        ("%a = Neg(%x); %y = Relu(%a)", "return %a", "%a is made by a matched op"),
        ("%a = Neg(%z); %y = Relu(%x)", "return %x", "shares no value"),
        ("%y = Relu(%x)", "return %x, %x", "returns 2 values, but the match returns 1"),
        ("%y = Softmax(%x, axis=%x)", "return %x", "a value here and for an attribute"),
        ("", "return %x", "returns nothing"),
    ],
)
def test_mistakes_show_when_the_pattern_is_made(match, replacement, message):
    with pytest.raises(mir.MirError, match=message):
        Pattern(match, replacement, name="p")


def test_a_guard_is_never_text():
    with pytest.raises(mir.MirError, match="must be a function"):
        Pattern("%y = Relu(%x)", "return %x", guard="True")
