"""Inexact rules keep away from roundings, comparisons and sizes, and nowhere else."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.rewrite import Pattern

from .support import build, op_types

ROWS = "%x: float32[B, S, 8]"
SQUARE = "%x: float32[16, 16]"
WHOLE_NUMBERS = {"x": np.arange(256, dtype=np.float32).reshape(16, 16)}
THERE_AND_BACK = "%a = Div(%x, float32[]{49}); %b = Mul(%a, float32[]{49})"  # 1 / 49 * 49 is below 1
IDENTITY = "float32[16, 16]{" + ", ".join(map(str, np.eye(16).flat)) + "}"


def assert_unchanged(graph, feeds):
    expected = mir.run(graph, feeds)["y"]
    np.testing.assert_array_equal(mir.run(mir.optimize(graph), feeds)["y"], expected)


@pytest.mark.parametrize(
    "between",
    [
        "%m, %rest = Split(%b, int64[2]{15, 1}, axis=0)",
        "%m = Tile(%b, int64[2]{2, 1})",
        "%m = ReduceMin(%b, axes=(0,))",
        f"%m = MatMul(%b, {IDENTITY})",
        "%s = SplitToSequence(%b, axis=0); %m = SequenceAt(%s, int64[]{0})",
        "%n0 = Abs(%b);" + "".join(f"%n{i + 1} = Max(%n{i}, %b);" for i in range(40)) + "%m = Abs(%n40)",
    ],
    ids=["split", "tile", "reduce", "identity matrix", "sequence", "long chain"],
)
@pytest.mark.parametrize("step", ["Floor(%m)", "Cast(%m, dtype=int32)", "Less(%m, float32[]{1})"])
def test_a_step_is_seen_behind_any_op(between, step):
    assert_unchanged(build(SQUARE, f"{THERE_AND_BACK}; {between}; %y = {step}"), WHOLE_NUMBERS)


def test_a_rounding_is_seen_behind_a_trained_layer():
    graph = build(SQUARE, f"{THERE_AND_BACK}; %m = FullyConnected(%b, float32[4, 16]); %y = Floor(%m)")
    assert op_types(mir.optimize(graph)) == op_types(graph)


def there_and_back(graph, x):
    return graph.add(
        ops.Mul(graph.add(ops.Div(x, graph.constant(49, "float32"))), graph.constant(49, "float32"))
    )


@pytest.mark.parametrize("rounds_inside", [True, False])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_rounding_is_seen_across_a_branch(rounds_inside, is_known):
    graph = mir.Graph()
    x, flag = graph.input("x", "float32", (16, 16)), graph.input("flag", "bool", ())
    branch = graph.subgraph()
    inner = branch.input("x", "float32", (16, 16))
    branch.output(branch.add(ops.Floor(inner)) if rounds_inside else there_and_back(branch, inner))
    operands = graph.constant(True) if is_known else flag, there_and_back(graph, x) if rounds_inside else x
    y = graph.add(ops.If(*operands, then_branch=branch, else_branch=branch))
    graph.output(y if rounds_inside else graph.add(ops.Floor(y)), "y")
    assert_unchanged(graph, WHOLE_NUMBERS | {"flag": np.array(True)})


def test_a_rounding_is_seen_in_the_next_iteration():
    graph = mir.Graph()
    x = graph.input("x", "float32", (16, 16))
    body = graph.subgraph()
    carried, row = body.input("carried", "float32", (16,)), body.input("row", "float32", (16,))
    body.output(there_and_back(body, row))
    body.output(body.add(ops.Floor(carried)))
    scan = ops.Scan(graph.constant(np.zeros(16, np.float32)), x, body=body, carried_count=1, scanned_count=1)
    graph.output(graph.add(scan)[1], "y")
    assert_unchanged(graph, WHOLE_NUMBERS)


def test_a_rounding_is_seen_in_the_next_step_of_a_stream():
    state = '%r = ReadState(float32[16, 16], state="s"); %y = Floor(%r); %w = WriteState(%b, state="s")'
    graph = build(SQUARE, f"{THERE_AND_BACK}; {state}")
    assert op_types(mir.optimize(graph)) == op_types(graph)


@pytest.mark.parametrize("offset", [12582912, 49152])
@pytest.mark.parametrize(
    "shifted",
    [
        "%p = MatMul(%x, float32[2, 2]{{1, 0, 0, 1}}); %a = Add(%p, float32[]{{{0}}})",
        "%a = FullyConnected(%x, float32[2, 2]{{1, 0, 0, 1}}, float32[2]{{{0}, {0}}})",
    ],
)
def test_adding_and_subtracting_a_large_number_still_rounds(shifted, offset):
    graph = build("%x: float32[1, 2]", f"{shifted.format(offset)}; %y = Sub(%a, float32[]{{{offset}}})")
    assert_unchanged(graph, {"x": np.float32([[0.3, 1.6]])})


@pytest.mark.parametrize(
    "body",
    [
        "%a = Add(%x, float32[]{0}); %t = Neg(%a); %y = Reciprocal(%t)",
        "%a = Mul(%x, float32[]{1.4e-45}); %y = Div(%a, float32[]{1.4e-45})",
    ],
    ids=["the sign of zero", "rounding by underflow"],
)
def test_idioms_that_look_idle_stay(body):
    assert_unchanged(build("%x: float32[2]", body), {"x": np.float32([-0.0, 1.6])})


NETWORK = (
    "%c = Conv2D(%x, float32[4, 4, 3, 3]);"
    "%n = BatchNorm(%c, float32[4], float32[4], float32[4], float32[4]);"
    "%s = Sigmoid(%n); %m = Mul(%s, %n); %d = Conv2D(%m, float32[4, 4, 1, 1]); %h = Mul(%d, float32[4, 1, 1])"
)


@pytest.mark.parametrize(
    "tail",
    [
        "%y = ArgMax(%h, axis=1)",
        "%p = Softmax(%h, axis=1); %v, %y = TopK(%p, int64[]{2}, axis=1)",
        "%p = Sigmoid(%h); %g = Greater(%p, float32[]{0.5}); %y = NonZero(%g)",
        "%r = Reshape(%h, int64[3]{1, 4, 4}); %e = Exp(%r);"
        "%y = NonMaxSuppression(%e, %r, int64[]{3}, float32[]{0.5})",
        "%z = Shape(%h); %f = Cast(%z, dtype=float32); %r = Sqrt(%f);"
        "%w = Cast(%r, dtype=int64); %y = Tile(%h, %w)",
    ],
    ids=["classifier", "top k", "threshold", "detector", "a size from a shape"],
)
def test_ordinary_models_keep_their_optimisations(tail):
    graph = build("%x: float32[1, 4, 4, 4]", f"{NETWORK}; {tail}")
    assert op_types(mir.optimize(graph)).startswith("Conv2D Silu Conv2D")
    assert "Mul" not in op_types(mir.optimize(graph))


@pytest.mark.parametrize(("exact", "result"), [(True, "Silu Floor"), (False, "Sigmoid Mul Floor")])
def test_a_users_rule_is_held_back_only_if_it_says_that_it_is_inexact(exact, result):
    silu = Pattern("%y = Mul(%x, Sigmoid(%x))", "%y = Silu(%x)", exact=exact)
    graph = build(ROWS, "%s = Sigmoid(%x); %m = Mul(%s, %x); %y = Floor(%m)")
    assert op_types(mir.optimize(graph, [silu])) == result


def test_arithmetic_before_a_quantizer_is_reordered_only_on_request():
    graph = build(ROWS, "%s = Sigmoid(%x); %m = Mul(%s, %x); %y, %scale, %zero = DynamicQuantize(%m)")
    assert op_types(mir.optimize(graph)) == "Sigmoid Mul DynamicQuantize"
    assert op_types(mir.optimize(graph, ["activations"])) == "Silu DynamicQuantize"


PREDICTION = "%s = Sigmoid(%x); %m = Mul(%s, %x); %p = FullyConnected(%m, float32[3, 8]); %e = Exp(%p)"
WHOLE = "%n = Cast(%r, dtype=int64)"
COUNT_UP = "%t = ReduceSum(%n, axes=(0, 1, 2)); %y = Range(int64[]{0}, %t, int64[]{1})"


@pytest.mark.parametrize(
    "tail",
    [
        f"%r = Ceil(%e); {WHOLE}; {COUNT_UP}",
        f"%n = Cast(%e, dtype=int64); {COUNT_UP}",
        "%n = Round(%e); %t = ReduceMax(%n, axes=(0, 1, 2)); %y = Range(float32[]{0}, %t, float32[]{1})",
        f"%r = Floor(%e); {WHOLE}; %t = ReduceMax(%n, axes=(0, 1)); %y = Tile(%x, %t)",
    ],
)
def test_arithmetic_before_a_predicted_size_is_reordered_only_on_request(tail):
    graph = build(ROWS, f"{PREDICTION}; {tail}")
    assert op_types(mir.optimize(graph)).startswith("Sigmoid Mul FullyConnected")
    assert op_types(mir.optimize(graph, ["activations"])).startswith("Silu FullyConnected")


def test_functions_and_scales_before_a_predicted_size_stay():
    body = (
        "%g = Exp(float32[8]); %h = Neg(float32[8]); %a = Mul(%x, float32[]{3}); %b = Div(%a, float32[]{7});"
        "%c = Add(%b, %g); %d = Add(%c, %h); %e = MatMul(%d, float32[8, 3]); %n = Cast(%e, dtype=int64);"
        f"{COUNT_UP}"
    )
    graph = build(ROWS, body)
    assert op_types(mir.optimize(graph)).startswith("Exp Mul Div Add Add MatMul")
    assert op_types(mir.optimize(graph, ["constants", "identities"])).startswith("Mul Add Add MatMul")
