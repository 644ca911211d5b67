import numpy as np
import pytest

import mir
from mir import ops
from mir.core.types import TensorType
from mir.graph.builder import Builder
from mir.symbolic.dim import symbol
from tests.shapes.support import Sketch, assert_exact, size_grid

A = symbol("A")


def subgraph(sketch, like, function):
    """A subgraph whose inputs have the dtypes of some values, and no shapes yet."""
    builder = Builder(sketch.graph.subgraph())
    types = [TensorType(value.dtype, None, containers=value.type.containers) for value in like]
    for result in function(builder, *(builder.graph.typed_input(None, type) for type in types)):
        builder.graph.output(result)
    return builder.graph


def branch_on(b, condition, x, then, otherwise):
    then_branch, else_branch = (subgraph(b, [x], lambda s, v, f=f: [f(s, v)]) for f in (then, otherwise))
    return b.add(ops.If(condition, x, then_branch=then_branch, else_branch=else_branch))


def loop(b, trips, carried, captured, function):
    operands = [trips, b.constant(True), *carried, *captured]
    body = subgraph(b, operands, lambda s, _, goes_on, *rest: [goes_on, *function(s, *rest)])
    return b.add_all(ops.Loop(*operands, body=body, carried_count=len(carried)))


def doubled(s, x):
    return s.add(ops.Concat(x, x, axis=0))


def squeezed(s, x):
    return s.add(ops.Squeeze(x, axes=(0,)))


def same(s, x):
    return s.add(ops.Identity(x))


def test_a_branch_chosen_by_a_size_gives_an_expression():
    b = Sketch()
    x = b.tensor("A")
    y = branch_on(b, b.binary(ops.Less, b.size(x, 0), 3), x, doubled, same)
    assert y.shape[0].symbols == {"A"}
    assert_exact(b.graph, size_grid(b.graph, 5))


def test_a_branch_chosen_by_data_gives_a_fresh_symbol():
    b = Sketch()
    y = branch_on(b, b.tensor(dtype="bool"), b.tensor("A", 2), doubled, same)
    assert b.graph.symbol_sources[y.shape[0].name] == "If"
    assert y.shape[1] == 2


def test_a_branch_that_is_not_taken_refuses_nothing():
    b = Sketch()
    b.graph.output(branch_on(b, b.tensor(dtype="bool"), b.tensor(3), squeezed, same), "y")
    assert b.graph.constraints == ()
    assert mir.run(b.graph, {"x0": False, "x1": np.ones(3, np.float32)})["y"].shape == (3,)
    with pytest.raises(mir.MirError, match="Squeeze"):
        mir.run(b.graph, {"x0": True, "x1": np.ones(3, np.float32)})


def test_what_a_branch_chosen_by_a_size_needs_is_known_before_the_run():
    b = Sketch()
    x = b.tensor("A")
    fold = lambda s, v: s.add(ops.Reshape(s.add(ops.Reshape(v, s.ints([2, -1]))), s.ints([-1])))  # noqa: E731
    branch_on(b, b.binary(ops.Greater, b.size(x, 0), 3), x, fold, same)
    assert [each.text for each in b.graph.constraint_set.summaries()] == ["A in 1..4, 6, 8, 10, ..."]


def test_a_counted_loop_stacks_as_many_results_as_it_has_trips():
    b = Sketch()
    x = b.tensor("A", 2)
    last, stacked = loop(b, b.dim("T"), [x], [], lambda s, v: [s.add(ops.Relu(v)), doubled(s, v)])
    assert (last.shape, stacked.shape) == ((A, 2), (symbol("T"), 2 * A, 2))
    assert_exact(b.graph, size_grid(b.graph, 3))


def test_a_carried_value_that_grows_keeps_its_other_dims():
    b = Sketch()
    (grown,) = loop(b, b.dim("T"), [b.tensor(1, "A")], [], lambda s, v: [doubled(s, v)])
    assert grown.shape[0].name in b.graph.symbol_sources
    assert grown.shape[1] == A
    assert_exact(b.graph, size_grid(b.graph, 3))


def test_a_sequence_filled_in_a_loop_has_the_shape_of_its_items():
    b = Sketch()
    empty = b.add(ops.SequenceConstruct(dtype="float32"))
    (filled,) = loop(b, b.dim("T"), [empty], [b.tensor("A")], lambda s, *v: [s.add(ops.SequenceInsert(*v))])
    assert b.add(ops.ConcatSequence(filled, axis=0, stack=True)).shape[1:] == (A,)
    assert_exact(b.graph, size_grid(b.graph, 3))


def test_scanned_lengths_must_agree():
    b = Sketch()
    operands = [b.tensor("A", 2), b.tensor("B", 2)]
    body = subgraph(b, operands, lambda s, u, v: [s.plus(u, v)])
    assert b.add(ops.Scan(*operands, body=body, carried_count=0, scanned_count=2)).shape == (A, 2)
    assert [str(each) for each in b.graph.constraints] == ["Scan needs A == B"]


def test_dtypes_outlive_an_unknown_rank():
    b = Sketch()
    x = b.add(ops.Foreign(op_type="Mystery", result_types=(TensorType(np.dtype("float32"), None),)))
    values, positions = b.add_all(ops.TopK(b.add(ops.Relu(x)), b.scalar(2), axis=0))
    assert (values.type, positions.dtype) == (x.type, np.int64)
    assert b.add(ops.Reshape(values, b.ints([2, b.dim("A")]))).shape == (2, A)


def test_a_size_that_depends_on_data_is_still_checked_after_an_edit():
    b = Sketch()
    x = b.tensor("A")
    found = b.add(ops.NonZero(b.add(ops.Identity(x))))
    b.graph.output(b.add(ops.Concat(found, b.indices(1, "A"), axis=0)))
    b.graph._infer_again([found.producer])
    assert found.shape[1].name in b.graph.symbol_sources
    with pytest.raises(mir.MirError, match="Concat needs"):
        mir.run(b.graph, {"x0": [0.0, 1.0], "x1": [[0, 0]]})


@pytest.mark.parametrize("trips", [3, "T"])
def test_a_carried_value_that_grows_evenly_needs_no_fresh_symbol(trips):
    b = Sketch()
    trips = b.dim(trips) if trips == "T" else b.scalar(trips)
    append = lambda s, v, piece: [s.concat([v, piece], 0)]  # noqa: E731
    (grown,) = loop(b, trips, [b.tensor("A", 2)], [b.tensor("B", 2)], append)
    assert grown.shape == (A + trips.type.contents[0] * symbol("B"), 2)
    assert_exact(b.graph, size_grid(b.graph, 3))


def test_a_sequence_filled_in_nested_counted_loops_has_a_known_length():
    b = Sketch()

    def fill(s, sequence, item):
        sequence = s.add(ops.SequenceInsert(sequence, item))
        return loop(s, s.size(item, 0), [sequence], [item], lambda t, *v: [t.add(ops.SequenceInsert(*v))])

    x = b.tensor("A")
    operands = [b.dim("T"), b.constant(True), b.add(ops.SequenceConstruct(x, dtype="float32")), x]
    inner = Builder(b.graph.subgraph())
    _, goes_on, *rest = (inner.graph.typed_input(None, value.type) for value in operands)
    for result in (goes_on, *fill(inner, *rest)):
        inner.graph.output(result)
    filled = b.add(ops.Loop(*operands, body=inner.graph, carried_count=1))
    assert b.add(ops.ConcatSequence(filled, axis=0, stack=True)).shape == (symbol("T") * (A + 1) + 1, A)
    assert_exact(b.graph, size_grid(b.graph, 3))
