"""Each rule, text in and text out, and by running the graph before and after."""

import numpy as np
import pytest

import mir
from mir.passes.pipeline import STANDARD
from mir.runtime.samples import random_inputs
from tests.support.checks import assert_close

from .support import build, op_types

IMAGE = "%x: float32[N, 4, H, W]"
ROWS = "%x: float32[B, S, 8]"
HEADS = "%q: float32[B, 2, S, 4], %k: float32[B, 2, T, 4], %v: float32[B, 2, T, 6]"


def check(passes, inputs, body, expected):
    graph = build(inputs, body)
    text = str(graph)
    optimized = mir.optimize(graph, passes.split() or None)
    optimized.verify()
    assert str(graph) == text
    assert op_types(optimized) == (op_types(graph) if expected is None else expected)
    for seed in range(2):
        feeds = random_inputs(graph, seed=seed)
        assert_close(mir.run(optimized, feeds), mir.run(graph, feeds))
    return optimized


CONV = "%c = Conv2D(%x, float32[6, 2, 3, 2], groups=2)"
CHANNELS = "float32[6], float32[6], float32[6], float32[6]"
BORDER = "int64[4]{0, 0, 1, 0}, int64[4]{0, 0, 2, 1}"
TO_LAST, TO_FIRST = "permutation=(0, 2, 3, 1)", "permutation=(0, 3, 1, 2)"
MEAN = "axes=(2,), keep_dims=True"
SCORES = "%kt = Transpose(%k, permutation=(0, 1, 3, 2)); %p = MatMul(%q, %kt); %s = Div(%p, float32[]{2})"
BATCH = "%s = Shape(%x); %b = Slice(%s, int64[1]{0}, int64[1]{1}, int64[1]{1}, axes=(0,))"

# Passes, inputs, body, and the ops that remain; None where the rule must not fire.
CASES = {
    "dead code": ("dead_code", ROWS, "%a = Exp(%x); %b = Neg(%a); %y = Relu(%x)", "Relu"),
    "commuted twins": (
        "common_subexpressions",
        ROWS,
        "%a = Add(%x, float32[]{2}); %b = Add(float32[]{2}, %x); %y = Mul(%a, %b)",
        "Add Mul",
    ),
    "other attributes": (
        "common_subexpressions",
        ROWS,
        "%a = Softmax(%x, axis=1); %b = Softmax(%x, axis=2); %y = Add(%a, %b)",
        None,
    ),
    "constants": ("constants", ROWS, "%e = Exp(float32[8]); %y = Add(%x, %e)", "Add"),
    "positions in a constant": (
        "constants",
        ROWS,
        "%n = NonZero(int64[3]{0, 4, 2}); %y = Gather(%x, %n, axis=2)",
        "Gather",
    ),
    "growth": (
        "constants",
        "%x: float32[1]",
        "%z = Broadcast(float32[]{1}, int64[2]{512, 512}); %y = Add(%x, %z)",
        None,
    ),
    "known side": ("constants", ROWS, "%n = Neg(%x); %s = Select(bool[]{True}, %x, %n); %y = Exp(%s)", "Exp"),
    "static dim": ("shapes", ROWS, "%s = Shape(%x); %y = Gather(%s, int64[]{2})", ""),
    "dynamic target": (
        "shapes",
        ROWS,
        BATCH + "; %t = Concat(%b, int64[2]{-1, 4}, axis=0); %y = Reshape(%x, %t)",
        "Reshape",
    ),
    "equal sizes": (
        "shapes dead_code",
        ROWS,
        "%e = Exp(%x); %a = Shape(%x); %b = Shape(%e); %y = Concat(%a, %b, axis=0)",
        "Shape Concat",
    ),
    "slice to the end": (
        "shapes",
        ROWS,
        BATCH + "; %y = Slice(%x, int64[1]{0}, %b, int64[1]{2}, axes=(0,))",
        "Slice",
    ),
    "neutral": (
        "identities",
        ROWS,
        "%a = Mul(float32[]{1}, %x); %b = Sub(%a, float32[]{0}); %c = Cast(%b, dtype=float32); %y = Exp(%c)",
        "Exp",
    ),
    "zero minus x": ("identities", ROWS, "%y = Sub(float32[]{0}, %x)", None),
    "neutral but broadcasting": ("identities", "%x: float32[N, 1]", "%y = Add(%x, float32[2]{0, 0})", None),
    "reversing slice": (
        "identities",
        "%x: float32[4]",
        "%y = Slice(%x, int64[1]{-1}, int64[1]{-9}, int64[1]{-1}, axes=(0,))",
        None,
    ),
    "shifting pad": ("identities", "%x: float32[4]", "%y = Pad(%x, int64[1]{1}, int64[1]{-1})", None),
    "negations": ("identities", ROWS, "%a = Neg(%x); %b = Neg(%a); %c = Relu(%b); %y = Relu(%c)", "Relu"),
    "widening cast": ("identities", ROWS, "%a = Cast(%x, dtype=float64); %y = Cast(%a, dtype=int32)", "Cast"),
    "narrowing cast": (
        "identities",
        ROWS,
        "%a = Cast(%x, dtype=float16); %y = Cast(%a, dtype=float32)",
        None,
    ),
    "scales": ("identities", ROWS, "%a = Mul(%x, float32[]{3}); %y = Div(%a, float32[]{4})", "Mul"),
    "scales that nearly cancel": (
        "identities",
        "%x: float64[9]",
        "%a = Mul(%x, float64[]{2.000008}); %b = Mul(%a, float64[]{0.5}); %y = Sub(%b, %x)",
        "Mul Sub",
    ),
    "scales before a step": (
        "identities",
        ROWS,
        "%a = Mul(%x, float32[]{3}); %b = Div(%a, float32[]{41}); %y = Floor(%b)",
        None,
    ),
    "integer scales": (
        "identities",
        "%x: int32[9]",
        "%a = Div(%x, int32[]{2}); %y = Mul(%a, int32[]{2})",
        None,
    ),
    "concats": ("identities", ROWS, "%a = Concat(%x, %x, axis=1); %y = Concat(%a, %x, axis=1)", "Concat"),
    "slices": (
        "identities constants",
        "%x: float32[5, 6]",
        "%a = Slice(%x, int64[1]{1}, int64[1]{4}, int64[1]{1}, axes=(1,));"
        "%y = Slice(%a, int64[1]{4}, int64[1]{0}, int64[1]{-2}, axes=(0,))",
        "Slice",
    ),
    "broadcast": (
        "identities",
        ROWS,
        "%s = Shape(%x); %b = Broadcast(float32[8], %s); %y = Add(%x, %b)",
        "Add",
    ),
    "indices": (
        "identities",
        IMAGE,
        '%y, %i = MaxPool2D(%x, window_size=(2, 2), indices="plane")',
        "MaxPool2D",
    ),
    "batch norm": ("affine", IMAGE, f"{CONV}; %y = BatchNorm(%c, {CHANNELS})", "Conv2D"),
    "scale and bias": (
        "affine",
        IMAGE,
        f"{CONV}; %m = Div(%c, float32[6, 1, 1]); %y = Sub(%m, float32[]{{2}})",
        "Conv2D",
    ),
    "grouped deconvolution": (
        "affine",
        IMAGE,
        f"%m = Mul(%x, float32[4, 1, 1]); %c = DeConv2D(%m, float32[4, 3, 2, 3], groups=2);"
        f"%y = BatchNorm(%c, {CHANNELS})",
        "DeConv2D",
    ),
    "scale before": (
        "affine",
        "%i: float32[N, 4, H, W]",
        f"%x = Mul(%i, float32[4, 1, 1]); {CONV}; %y = Relu(%c)",
        "Conv2D Relu",
    ),
    "scale along the width": ("affine", "%x: float32[1, 4, 5, 7]", f"{CONV}; %y = Mul(%c, float32[6])", None),
    "result read twice": ("affine", IMAGE, f"{CONV}; %m = Mul(%c, float32[]{{2}}); %y = Add(%m, %c)", None),
    "scale before a step": (
        "affine",
        ROWS,
        "%m = FullyConnected(%x, float32[3, 8]); %d = Div(%m, float32[]{41}); %y = Cast(%d, dtype=int64)",
        None,
    ),
    "weight that would overflow": (
        "affine",
        "%i: float32[4, 1]",
        "%x = Mul(%i, float32[]{1e-20}); %r = Relu(%x); %m = FullyConnected(%r, float32[1, 1]{1e20});"
        "%y = Mul(%m, float32[]{1e20})",
        None,
    ),
    "narrow norm weights": (
        "affine",
        ROWS,
        "%n = RMSNorm(%x, float16[8]); %y = Mul(%n, float32[8])",
        None,
    ),
    "product": ("affine", ROWS, "%m = MatMul(%x, float32[8, 3]); %y = Add(float32[3], %m)", "FullyConnected"),
    "pad and conv": (
        "padding",
        IMAGE,
        f"%p = Pad(%x, {BORDER}); %y = Conv2D(%p, float32[2, 4, 3, 3])",
        "Conv2D",
    ),
    "pad and mean": (
        "padding",
        IMAGE,
        f"%p = Pad(%x, {BORDER}); %y = AvgPool2D(%p, window_size=(3, 3))",
        "AvgPool2D",
    ),
    "pad and uncounted padding": (
        "padding",
        IMAGE,
        f"%p = Pad(%x, {BORDER}); %y = AvgPool2D(%p, window_size=(3, 3), padding_before=(1, 1))",
        None,
    ),
    "zeros and max": (
        "padding",
        IMAGE,
        f"%p = Pad(%x, {BORDER}); %y = MaxPool2D(%p, window_size=(3, 3))",
        None,
    ),
    "lowest and max": (
        "padding",
        IMAGE,
        f"%p = Pad(%x, {BORDER}, float32[]{{-inf}}); %y = MaxPool2D(%p, window_size=(3, 3))",
        "MaxPool2D",
    ),
    "views": (
        "reshapes",
        ROWS,
        "%a = Unsqueeze(%x, axes=(0,)); %y = Flatten(%a, first=0, last=2)",
        "Reshape",
    ),
    "views around a unary": (
        "reshapes",
        ROWS,
        "%a = Unsqueeze(%x, axes=(1,)); %b = Exp(%a); %y = Squeeze(%b, axes=(1,))",
        "Exp",
    ),
    "gather in order": (
        "reshapes",
        "%x: float32[2, 2, S]",
        "%y = GatherND(%x, int64[2, 1, 2, 2]{0, 0, 0, 1, 1, 0, 1, 1})",
        "Reshape",
    ),
    "gather in another order": (
        "reshapes",
        "%x: float32[2, 2, S]",
        "%y = GatherND(%x, int64[2, 1, 2, 2]{0, 0, 1, 0, 0, 1, 1, 1})",
        None,
    ),
    "flattened rows": (
        "reshapes",
        "%x: float32[2, 3, 8]",
        "%a = Flatten(%x, first=0, last=1); %b = FullyConnected(%a, float32[5, 8]);"
        "%y = Reshape(%b, int64[3]{2, 3, 5})",
        "FullyConnected",
    ),
    "flattened transpose": (
        "reshapes",
        "%x: float32[2, 3, 4, 5]",
        "%a = Flatten(%x, first=0, last=1); %b = Transpose(%a, permutation=(0, 2, 1));"
        "%y = Reshape(%b, int64[4]{2, 3, 5, 4})",
        "Transpose",
    ),
    "sunk transposes": (
        "transposes constants",
        IMAGE,
        f"%a = Transpose(%x, {TO_LAST}); %b = Add(%a, float32[4]); %c = Pad(%b, {BORDER});"
        "%d = Softmax(%c, axis=1);"
        f"%y = Transpose(%d, {TO_FIRST})",
        "Add Pad Softmax",
    ),
    "transposed gather": (
        "transposes",
        IMAGE,
        f"%a = Transpose(%x, {TO_LAST}); %b = Gather(%a, int64[2]{{3, 0}}, axis=3);"
        f"%y = Transpose(%b, {TO_FIRST})",
        "Gather",
    ),
    "transposed interpolation": (
        "transposes",
        "%x: float32[N, H, W, 4]",
        f'%a = Transpose(%x, {TO_FIRST}); %y = Resize(%a, int64[2]{{5, 6}}, axes=(2, 3), mode="cubic")',
        None,
    ),
    "transpose between other flattenings": (
        "reshapes",
        "%x: float32[6, 1, 4, 5]",
        "%a = Flatten(%x, first=0, last=1); %b = Transpose(%a, permutation=(0, 2, 1));"
        "%y = Reshape(%b, int64[4]{2, 3, 5, 4})",
        "Reshape Transpose",
    ),
    "size of a converted image": (
        "to_nhwc",
        IMAGE,
        f"{CONV}; %y = Shape(%c)",
        "Transpose Conv2D Shape Gather",
    ),
    "transposed reduction": (
        "transposes",
        IMAGE,
        f"%a = Transpose(%x, {TO_LAST}); %y = ReduceSum(%a, axes=(1,))",
        "ReduceSum Transpose",
    ),
    "transposed features": (
        "transposes",
        "%x: float32[N, 4, 3, 2]",
        f"%a = Transpose(%x, {TO_LAST}); %b = Flatten(%a, first=1); %y = FullyConnected(%b, float32[5, 24])",
        "Flatten FullyConnected",
    ),
    "to NHWC": (
        "to_nhwc",
        IMAGE,
        f"{CONV}; %s = Sigmoid(%c); %m = Mul(%c, %s);"
        "%b = Add(%m, float32[6, 1, 1]); %y = MaxPool2D(%b, window_size=(2, 1))",
        "Transpose Conv2D Sigmoid Mul Add MaxPool2D Transpose",
    ),
    "silu": ("activations", ROWS, "%s = Sigmoid(%x); %y = Mul(%s, %x)", "Silu"),
    "gate of another": ("activations", ROWS, "%e = Exp(%x); %s = Sigmoid(%e); %y = Mul(%s, %x)", None),
    "hard swish": (
        "activations identities",
        ROWS,
        "%a = Add(%x, float32[]{3}); %c = Clip(%a, min=0, max=6); %m = Mul(%x, %c);"
        "%y = Div(%m, float32[]{6})",
        "HardSwish",
    ),
    "clip before a step": (
        "activations",
        ROWS,
        "%a = Add(%x, float32[]{3}); %c = Clip(%a, min=0, max=6); %y = Floor(%c)",
        None,
    ),
    "gelu": (
        "activations",
        ROWS,
        "%d = Div(%x, float32[]{1.4142135}); %e = Erf(%d); %a = Add(%e, float32[]{1});"
        "%h = Mul(%x, float32[]{0.5}); %y = Mul(%h, %a)",
        "Gelu",
    ),
    "not quite gelu": (
        "activations",
        ROWS,
        "%d = Div(%x, float32[]{1.41}); %e = Erf(%d); %a = Add(%e, float32[]{1}); %y = Mul(%x, %a)",
        None,
    ),
    "tanh gelu": (
        "activations",
        ROWS,
        "%p = Pow(%x, float32[]{3}); %m = Mul(%p, float32[]{0.044715}); %s = Add(%x, %m);"
        "%i = Mul(%s, float32[]{0.7978846});"
        "%t = Tanh(%i); %a = Add(%t, float32[]{1}); %h = Mul(%a, float32[]{0.5}); %y = Mul(%x, %h)",
        "Gelu",
    ),
    "layer norm": (
        "norms affine",
        ROWS,
        f"%m = ReduceMean(%x, {MEAN}); %d = Sub(%x, %m); %p = Pow(%d, float32[]{{2}});"
        f"%v = ReduceMean(%p, {MEAN});"
        "%e = Add(%v, float32[]{0.1}); %r = Sqrt(%e); %n = Div(%d, %r); %g = Mul(%n, float32[8]);"
        "%y = Add(%g, float32[8])",
        "LayerNorm",
    ),
    "rms norm": (
        "norms affine",
        ROWS,
        f"%p = Mul(%x, %x); %v = ReduceMean(%p, {MEAN}); %e = Add(%v, float32[]{{0.1}});"
        "%r = Rsqrt(%e); %n = Mul(%r, %x);"
        "%y = Mul(float32[8], %n)",
        "RMSNorm",
    ),
    "attention": (
        "attention transposes",
        HEADS + ", %bias: float32[B, 1, 1, T]",
        f"{SCORES}; %m = Add(%bias, %s); %w = Softmax(%m, axis=3); %y = MatMul(%w, %v)",
        "Attention",
    ),
    "attention with a fill and a bias": (
        "attention transposes",
        HEADS + ", %hidden: bool[B, 1, S, T], %bias: float32[S, T]",
        f"{SCORES}; %f = Select(%hidden, float32[]{{-3e38}}, %s); %m = Add(%f, %bias);"
        "%w = Softmax(%m, axis=3); %y = MatMul(%w, %v)",
        "Select Add Attention",
    ),
    "attention with a mild fill": (
        "attention",
        HEADS + ", %hidden: bool[B, 1, S, T]",
        f"{SCORES}; %f = Select(%hidden, float32[]{{-9}}, %s); %w = Softmax(%f, axis=3); %y = MatMul(%w, %v)",
        None,
    ),
    "grouped heads": (
        "attention reshapes",
        "%q: float32[B, 4, 3, 5], %k: float32[B, 2, 3, 5]",
        "%u = Unsqueeze(%k, axes=(2,)); %b = Broadcast(%u, int64[3]{2, 1, 1});"
        "%r = Flatten(%b, first=1, last=2); %y = Attention(%q, %r, %r)",
        "Attention",
    ),
    "tiled heads": (
        "attention",
        "%q: float32[B, 4, 3, 5], %k: float32[B, 2, 3, 5]",
        "%u = Unsqueeze(%k, axes=(1,)); %b = Broadcast(%u, int64[4]{2, 1, 1, 1});"
        "%r = Flatten(%b, first=1, last=2); %y = Attention(%q, %r, %r)",
        None,
    ),
    "attention over the queries": (
        "attention",
        HEADS,
        f"{SCORES}; %w = Softmax(%s, axis=2); %y = MatMul(%w, %v)",
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    check(*CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_the_exact_rules_keep_every_bit(name):
    graph = build(*CASES[name][1:3])
    exact = [each for rules in STANDARD.values() for each in rules if getattr(each, "exact", False)]
    feeds = random_inputs(graph)
    np.testing.assert_array_equal(mir.run(mir.optimize(graph, exact), feeds)["y"], mir.run(graph, feeds)["y"])


@pytest.mark.parametrize("name", CASES)
def test_near_misses_keep_their_results(name):
    """The same graph in float16, and with each inner value as a further output."""
    passes, inputs, body, _ = CASES[name]
    graph = build(inputs, body)
    variants = [build(inputs.replace("float32", "float16"), body.replace("float32", "float16"))]
    for op in graph.operations:
        if op.inputs and not op.output.is_output:
            variants.append(variant := graph.copy())
            variant.output(variant.value(op.output.name))
    for variant in variants:
        feeds = random_inputs(variant)
        assert_close(mir.run(mir.optimize(variant, passes.split()), feeds), mir.run(variant, feeds))


@pytest.mark.parametrize(
    "test",
    [
        "%t = Greater(%n, int64[]{0})",
        "%t = Cast(%n, dtype=bool)",
        "%m = Min(%n, int64[]{1}); %t = Equal(%m, int64[]{1})",
        "%f = Cast(%n, dtype=float32); %t = Greater(%f, float32[]{0})",
    ],
)
def test_a_model_that_asks_whether_an_input_is_empty_keeps_asking(test):
    body = f"%s = Shape(%x); %n = Gather(%s, int64[]{{0}}); {test};"
    body += "%y = Select(%t, int64[]{7}, int64[]{9})"
    graph = build("%x: float32[N, M]", body)
    optimized = mir.optimize(graph, verify=True)
    assert optimized.inputs[0].shape == graph.inputs[0].shape
    assert [mir.run(optimized, {"x": np.zeros((n, 2), np.float32)})["y"] for n in (0, 1)] == [9, 7]


@pytest.mark.parametrize(("zero_point", "remaining"), [(-128, ""), (-127, "Relu")])
def test_a_quantized_relu_goes_if_the_range_does_its_work(zero_point, remaining):
    graph = mir.Graph()
    x = graph.input("x", "int8", (4,), quantization=mir.Quantization("int8", 0.1, zero_point))
    relu = graph.add(mir.ops.Relu(x, quantization=x.quantization))
    graph.output(graph.add(mir.ops.Tile(relu, graph.constant([2]))), "y")
    assert op_types(mir.optimize(graph, verify=True)) == f"{remaining} Tile".strip()


def test_zeros_do_not_fold_into_max_pooling():
    """On an all-negative input the padded zeros win every window."""
    graph = build(
        "%x: float32[1, 1, 4, 4]",
        "%p = Pad(%x, int64[4]{0, 0, 1, 1}, int64[4]{0, 0, 1, 1});"
        "%y = MaxPool2D(%p, window_size=(3, 3), strides=(3, 3))",
    )
    assert not mir.run(mir.optimize(graph), {"x": -np.ones((1, 1, 4, 4), np.float32)})["y"].any()


def test_random_draws_are_neither_merged_nor_folded():
    draw = 'Random(int64[1]{9}, distribution="normal")'
    assert (
        op_types(mir.optimize(build("", f"%a = {draw}; %b = {draw}; %y = Sub(%a, %b)")))
        == "Random Random Sub"
    )


def test_constraints_outlive_their_ops():
    graph = build(IMAGE, "%a = PixelUnshuffle(%x, factor=2); %s = Shape(%a); %y = Gather(%s, int64[]{1})")
    optimized = mir.optimize(graph)
    assert op_types(optimized) == ""
    with pytest.raises(mir.MirError, match="PixelUnshuffle"):
        mir.run(optimized, {"x": np.zeros((1, 4, 3, 2), np.float32)})


def test_a_branch_that_sizes_decide_is_inlined():
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", 3))
    branches = {}
    for name, op_class in (("then_branch", mir.ops.Relu), ("else_branch", mir.ops.Neg)):
        branch = branches[name] = graph.subgraph()
        branch.output(branch.add(op_class(branch.input("x", "float32", ("N", 3)))))
    width = graph.add(mir.ops.Gather(graph.add(mir.ops.Shape(x)), graph.constant(1)))
    graph.output(
        graph.add(mir.ops.If(graph.add(mir.ops.Equal(width, graph.constant(4))), x, **branches)), "y"
    )
    assert op_types(mir.optimize(graph, verify=True)) == "Neg"


def test_verify_names_the_rule_that_changed_a_result():
    @mir.rewrite.rule(mir.ops.Abs)
    def abs_is_relu(op, rewriter):
        rewriter.replace(op, mir.ops.Relu(op.x))

    graph = build(ROWS, "%a = Neg(%x); %b = Neg(%a); %c = Abs(%b); %d = Mul(%c, float32[]{1}); %y = Exp(%d)")
    with pytest.raises(mir.MirError, match="rule 'abs_is_relu' at Abs.* changed 'y'"):
        mir.optimize(graph, ["identities", abs_is_relu], verify=True)


def test_an_unknown_pass_gets_the_list():
    with pytest.raises(mir.MirError, match="no pass 'fold'.*constants"):
        mir.optimize(mir.Graph(), ["fold"])
