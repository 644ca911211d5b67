"""Branches, loops, and ops whose data decides a size."""

import numpy as np
import pytest

import mir

from .narrow_cases import blocked
from .support import Cases, assert_agrees


def subgraph(c, build, *inputs):
    """`build` takes Cases of the subgraph, and its inputs, which are given as (dtype, shape)."""
    inner = Cases()
    inner.graph = c.graph.subgraph()
    for result in build(inner, *(inner.input(*shape, dtype=dtype) for dtype, shape in inputs)):
        inner.graph.output(result)
    return inner.graph


COUNTERS = ("int64", ()), ("bool", ())


def calls_into_c(compiled, feeds, monkeypatch):
    run, calls = compiled._runtime.run, []
    with monkeypatch.context() as patch:
        patch.setattr(compiled._runtime, "run", lambda *arguments: calls.append(1) or run(*arguments))
        compiled.run(feeds)
    return len(calls)


def test_a_branch_needs_its_sizes_only_if_it_is_taken(monkeypatch):
    c, row = Cases(), ("float32", (1, 2, "N"))
    wide = subgraph(c, lambda b, x: [b.ReduceSum(b.Conv1D(x, b.weights(3, 2, 9)), axes=(1, 2))], row)
    narrow = subgraph(c, lambda b, x: [b.ReduceMax(b.Abs(x), axes=(1, 2))], row)
    c.check(
        c.Neg(c.If(c.input(dtype="bool"), c.Tanh(c.input(1, 2, "N")), then_branch=wide, else_branch=narrow))
    )
    compiled = mir.compile(c.graph)
    for condition, length in ((True, 12), (False, 12), (False, 3)):
        feeds = c.feeds(N=length) | {"x0": np.array(condition)}
        assert_agrees(compiled, feeds)
        assert calls_into_c(compiled, feeds, monkeypatch) == 1
    with pytest.raises(mir.MirError, match="Conv1D"):
        compiled(feeds | {"x0": np.array(True)})


@pytest.mark.filterwarnings("ignore:.*slower interpreter")
def test_loop_bodies_are_compiled_with_the_weights_that_they_capture():
    def cell(b, state, step, weight):
        state = b.Tanh(b.Add(b.MatMul(state, weight), step))
        return [state, b.Neg(state)]

    c, types = Cases(), [("float32", shape) for shape in (("N", 5), ("N", 5), (5, 5))]
    looped = subgraph(c, lambda b, _, proceeds, *rest: [proceeds, *cell(b, *rest)], *COUNTERS, *types)
    trips, state, weight = c.input(dtype="int64"), c.input("N", 5), c.weights(5, 5) / 3
    c.check(*c.Loop(trips, True, state, state, weight, body=looped, carried_count=1))
    scanned = subgraph(c, cell, *types)
    c.check(*c.Scan(state, c.input(4, "N", 5), weight, body=scanned, carried_count=1, scanned_count=1))
    compiled, feeds = mir.compile(c.graph), c.feeds(N=3)
    for count in (0, 6):
        feeds["x0"] = np.array(count)
        assert_agrees(compiled, feeds, all_compiled=count > 0)
    assert "packing" not in {step.kernel for step in compiled.profile(feeds)}
    with pytest.raises(mir.MirError, match="iterations"):
        compiled(feeds | {"x0": np.array(2**60)})


def test_nested_loops_that_swap_what_they_carry_are_one_call(monkeypatch):
    c, vector = Cases(), ("float32", (3,))

    def swap(b, number, proceeds, x, y, step):
        return [proceeds, y, b.Add(x, b.Mul(step, b.Cast(number, dtype="float32"))), b.Sub(x, y)]

    def outer(b, number, _, x, y, step):
        body = subgraph(b, swap, *COUNTERS, vector, vector, vector)
        x, y, gaps = b.Loop(3, True, b.Mul(y, np.float32(1.5)), x, step, body=body, carried_count=2)
        x = b.Add(x, b.ReduceMean(b.Abs(gaps), axes=(0,)))
        return [b.Less(b.ReduceMax(x, reduce_all=True), np.float32(500)), x, y]

    body = subgraph(c, outer, *COUNTERS, vector, vector, vector)
    operands = c.input(dtype="int64"), c.input(dtype="bool"), c.input(3), c.input(3), c.Exp(c.input(3))
    c.check(*c.Loop(*operands, body=body, carried_count=2))
    compiled = mir.compile(c.graph)
    for trips, proceeds in ((2, True), (2**62, True), (0, True), (5, False)):
        feeds = c.feeds() | {"x0": np.array(trips), "x1": np.array(proceeds)}
        assert_agrees(compiled, feeds)
        assert calls_into_c(compiled, feeds, monkeypatch) == 1


def test_a_branch_does_not_read_rows_that_only_the_other_rounded():
    def product(b, x):
        return [b.FullyConnected(x, blocked(b, 8, 32, "int4", 32), accuracy_level=4, arithmetic="onnx")]

    c = Cases()
    branches = {name: subgraph(c, product, ("float32", (1, 32))) for name in ("then_branch", "else_branch")}
    c.check(c.If(c.data(False, "bool"), c.data([[127, *range(31)]]), **branches))  # int8 holds these exactly
    assert_agrees(mir.compile(c.graph), c.feeds())


def test_top_k_keeps_the_order_of_ties_and_takes_nan_as_the_largest():
    c = Cases()
    x = c.data(c.rng.choice([-np.inf, -1, -0.0, 0, 2, np.inf, np.nan], (3, 40, 2)))
    c.check(*c.TopK(x, 7, axis=1), *c.TopK(x, 40, axis=1, largest=False))
    c.check(*c.TopK(c.input(2, 300, dtype="int8"), 5, axis=1), *c.TopK(x, c.data([2], "int64"), axis=0))
    compiled = mir.compile(c.graph)
    assert_agrees(compiled, c.feeds())
    for bad in (4, -1):
        with pytest.raises(mir.MirError):
            compiled(c.feeds() | {"x2": np.array([bad])})


@pytest.mark.frameworks  # for its length
def test_a_detectors_last_ops_are_compiled():
    c = Cases()
    boxes, scores, least = c.input(2, "N", 4), c.Round(c.Mul(c.input(2, 3, "N"), np.float32(4))), c.input()
    kept = c.NonMaxSuppression(boxes, scores, 6, np.float32(0.2), least)
    c.check(kept, c.Gather(boxes, c.Gather(kept, 2, axis=1), axis=1))
    c.check(c.NonMaxSuppression(c.Abs(boxes), scores, c.data([50], "int64"), np.float32(0.1), centered=True))
    c.check(c.GridSample(c.input(1, 3, 5, 6), c.input(1, 4, 2, 2)))
    compiled = mir.compile(c.graph, threads=2)
    for count, threshold in ((80, 1), (1, -99), (9, 99)):
        assert_agrees(compiled, c.feeds(N=count) | {"x2": np.float32(threshold)})
