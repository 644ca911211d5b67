"""Branches, loops and sequences."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.backends.interpreter.control import ControlKernels

from .support import counting, floats


def body_of(graph, inputs, build):
    body = graph.subgraph()
    for result in build(body, *(body.input(f"in{i}", *type) for i, type in enumerate(inputs))):
        body.output(result)
    return body


def results(graph, values, **feeds):
    return [array.tolist() for array in mir.run(graph, feeds, [value.name for value in values]).values()]


def test_only_the_branch_taken_checks_its_constraints():
    graph = mir.Graph()
    flag, x = graph.input("flag", "bool", ()), graph.input("x", "float32", ("N",))
    pairs, row = (
        body_of(graph, [("float32", ("N",))], lambda g, x, n=n: [g.add(ops.Reshape(x, g.constant([n, -1])))])
        for n in (2, 1)
    )
    y = graph.add(ops.If(flag, x, then_branch=pairs, else_branch=row))
    assert results(graph, [y], flag=True, x=counting(2)) == [[[0], [1]]]
    assert results(graph, [y], flag=False, x=counting(3)) == [[[0, 1, 2]]]
    with pytest.raises(mir.MirError, match="Reshape needs N % 2 == 0"):
        results(graph, [y], flag=True, x=counting(3))


@pytest.fixture
def doubling():
    """Doubles a vector's length for three iterations at most, and collects the captured x."""

    def build(body, iteration, _, carried, captured):
        goes_on = body.add(ops.Less(iteration, body.constant(2)))
        return goes_on, body.add(ops.Concat(carried, carried, axis=0)), captured

    graph, vector = mir.Graph(), ("float32", ("N",))
    trips, x = graph.input("trips", "int64", ()), graph.input("x", *vector)
    body = body_of(graph, [("int64", ()), ("bool", ()), vector, vector], build)
    for result in graph.add(ops.Loop(trips, graph.constant(True), x, x, body=body, carried_count=1)):
        graph.output(result)
    return graph


@pytest.mark.parametrize(("trips", "iterations"), [(0, 0), (2, 2), (2**63 - 1, 3)])
def test_a_loop_ends_by_count_or_condition(doubling, trips, iterations):
    carried, collected = mir.run(doubling, {"trips": trips, "x": floats([1, 2])}).values()
    assert carried.tolist() == [1, 2] * 2**iterations
    np.testing.assert_array_equal(collected, np.tile(floats([1, 2]), (iterations, 1)), strict=True)


def test_a_scan_gives_running_sums():
    graph = mir.Graph()
    body = body_of(graph, [("float32", ())] * 2, lambda g, total, x: [g.add(ops.Add(total, x))] * 2)
    operands = graph.constant(10, "float32"), graph.input("x", "float32", ("N",))
    values = graph.add(ops.Scan(*operands, body=body, carried_count=1, scanned_count=1))
    assert results(graph, values, x=floats([1, 2, 3])) == [16, [11, 13, 16]]
    assert results(graph, values, x=floats([])) == [10, []]


def test_editing_a_sequence_leaves_the_original_alone():
    graph = mir.Graph()
    pieces = graph.add(ops.SplitToSequence(graph.input("x", "float32", (5,)), graph.constant(2), axis=0))
    position = graph.input("position", "int64", ())
    longer = graph.add(ops.SequenceInsert(pieces, graph.constant([9], "float32"), position))
    shorter = graph.add(ops.SequenceErase(pieces, position))
    joined = [graph.add(ops.ConcatSequence(each, axis=0)) for each in (longer, shorter, pieces)]
    assert results(graph, joined, x=counting(5), position=-1) == [
        [0, 1, 2, 3, 9, 4],
        [0, 1, 2, 3],
        [0, 1, 2, 3, 4],
    ]
    with pytest.raises(mir.MirError, match="position 3 in a sequence of 3"):
        results(graph, joined, x=counting(5), position=3)


def counted_loop(goes_on):
    graph = mir.Graph()
    trips, x = graph.input("trips", "int64", ()), graph.input("x", "float32", ())
    body = body_of(
        graph,
        [("int64", ()), ("bool", ()), ("float32", ())],
        lambda body, index, condition, x: (goes_on(body, index, condition), body.add(ops.Neg(x))),
    )
    graph.output(graph.add(ops.Loop(trips, graph.constant(True), x, body=body, carried_count=1)), "y")
    return graph


@pytest.mark.parametrize(
    "goes_on", [lambda body, *_: body.constant(True), lambda body, _, given: body.add(ops.Identity(given))]
)
def test_an_endless_loop_is_refused_before_it_starts(goes_on):
    assert mir.run(counted_loop(goes_on), {"trips": 3, "x": 1.0})["y"] == -1
    with pytest.raises(mir.MirError, match="past 10,000,000 iterations"):
        mir.run(counted_loop(goes_on), {"trips": 2**63 - 1, "x": 1.0})


def test_a_while_loop_is_judged_by_the_iterations_that_it_makes(monkeypatch):
    """Exporters give it the largest trip count."""
    graph = counted_loop(lambda body, index, _: body.add(ops.Less(index, body.constant(4))))
    monkeypatch.setattr(ControlKernels, "_iterations_left", 5)
    for _ in range(2):
        assert mir.run(graph, {"trips": 2**63 - 1, "x": 1.0})["y"] == -1
    monkeypatch.setattr(ControlKernels, "_iterations_left", 4)
    with pytest.raises(mir.MirError, match="iterations, which is the limit"):
        mir.run(graph, {"trips": 2**63 - 1, "x": 1.0})
