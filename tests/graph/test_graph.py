import copy
import itertools
import pickle

import numpy as np
import pytest

import mir
from mir import MirError, ops


def chain():
    g = mir.Graph()
    x = g.input("x", "float32", ("N", 4))
    a = g.add(ops.Relu(x, name="a"))
    b = g.add(ops.Add(a, a, name="b"))
    g.output(b, "y")
    return g, x, a, b


def test_the_design_example_has_symbolic_shapes_and_a_constraint():
    g = mir.Graph()
    x = g.input("x", "float32", ("N", "H", "W", 3))
    y = g.add(ops.AvgPool2D(x, window_size=(3, 3), strides=(2, 2), padding_after=(1, 1), data_format="NHWC"))
    z = g.add(ops.PixelUnshuffle(y, factor=2, data_format="NHWC", name="down"))
    assert [str(dim) for dim in z.shape] == ["N", "H // 4", "W // 4", "12"]
    assert z.shape[1].symbols == {"H"}
    assert z.shape[1].evaluate({"H": 64}) == 16
    assert "PixelUnshuffle 'down' needs (H // 2) % 2 == 0" in map(str, g.constraints)


def test_uses_are_ordered_slots():
    _, _, a, b = chain()
    assert a.uses == ((b.producer, 0), (b.producer, 1))


def test_replacing_moves_every_use_but_that_of_the_new_op():
    g, _, a, b = chain()
    negated = g.add(ops.Neg(a), before=b.producer)
    g.replace_all_uses(a, negated)
    g.verify()
    assert b.producer.inputs == (negated, negated)
    assert negated.producer.inputs == (a,)


def test_a_replaced_output_keeps_its_name():
    g, _, a, b = chain()
    g.replace_all_uses(b, g.add(ops.Neg(a)))
    g.erase(b.producer)
    assert mir.run(g, {"x": np.ones((1, 4), np.float32)})["y"].tolist() == [[-1] * 4]


def test_an_input_that_becomes_an_output_keeps_its_name_too():
    g, x, _, b = chain()
    g.replace_all_uses(b, x)
    g.verify()
    assert (g.inputs[0].name, g.outputs[0].name) == ("x", "y")


@pytest.mark.parametrize(("dtype", "shape"), [("int32", ("N", 4)), ("float32", ("N", 5)), ("float32", (4,))])
def test_a_replacement_of_another_type_is_refused(dtype, shape):
    g, _, a, _ = chain()
    with pytest.raises(MirError, match="cannot replace"):
        g.replace_all_uses(a, g.input("other", dtype, shape))


def test_a_replacement_that_comes_too_late_is_refused():
    g, x, a, _ = chain()
    with pytest.raises(MirError, match="made after Add 'b'"):
        g.replace_all_uses(a, g.add(ops.Neg(x)))


def test_a_refined_type_flows_downstream():
    g = mir.Graph()
    x = g.input("x", "float32", ("N", 4))
    unknown = g.add(ops.Foreign(x, op_type="Mystery"))
    y = g.add(ops.Neg(g.add(ops.Relu(unknown))))
    assert y.shape is None
    g.replace_all_uses(unknown, x)
    assert (y.dtype, y.shape) == (x.dtype, x.shape)


def test_a_used_op_cannot_be_erased():
    g, _, a, b = chain()
    with pytest.raises(MirError, match="used by Add 'b'"):
        g.erase(a.producer)
    with pytest.raises(MirError, match="outputs"):
        g.erase(b.producer)


def test_a_value_of_another_graph_is_refused():
    with pytest.raises(MirError, match="not in this graph"):
        mir.Graph().add(ops.Relu(chain()[1]))


def test_editing_while_iterating_sees_the_ops_as_they_were():
    g, x, _, _ = chain()
    seen = [g.add(ops.Neg(x), before=op) and op.name for op in g.operations]
    assert seen == ["a", "b"]
    assert [op.type_name for op in g.operations] == ["Neg", "Relu", "Neg", "Add"]


def test_order_survives_many_insertions_at_one_place():
    g, x, _, b = chain()
    anchor = b.producer
    for _ in range(200):
        anchor = g.add(ops.Neg(x), before=anchor).producer
    operations = g.operations
    assert all(a.precedes(b) for a, b in itertools.pairwise(operations))


def test_a_generated_name_gives_way_to_a_chosen_one():
    g, _, a, b = chain()
    generated = a.name
    g.rename(b, generated)
    assert g.value(generated) is b
    assert g.value(a.name) is a
    with pytest.raises(MirError, match="two tensors are named 'x'"):
        g.rename(a, "x")


def test_a_misspelt_name_gets_a_suggestion():
    g, _, a, _ = chain()
    g.rename(a, "conv1_out")
    with pytest.raises(MirError, match="Did you mean 'conv1_out'"):
        g.value("conv_out")


@pytest.mark.parametrize(
    "duplicate", [mir.Graph.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_a_deep_graph_copies_without_recursion(duplicate):
    g = mir.Graph()
    y = g.input("x", "int64", ("N",))
    one = g.constant(1)
    for _ in range(2000):
        y = g.add(ops.Add(y, one))
    g.output(y, "y")
    twin = duplicate(g)
    assert str(twin) == str(g)
    assert mir.run(twin, {"x": np.array([5])})["y"] == [2005]


def test_the_verifier_finds_a_wrong_type():
    g, _, a, _ = chain()
    a.type = g.constant([1, 2]).type
    with pytest.raises(MirError, match="Relu 'a' gives"):
        g.verify()


def test_weights_are_read_only_and_the_callers_array_is_not():
    array = np.zeros(3)
    assert not mir.Graph().constant(array).constant.flags.writeable
    assert array.flags.writeable


def int8(scale=0.5, zero_point=0, axis=None):
    return mir.Quantization("int8", scale, zero_point, axis)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda g, x: g.input("y", "float32", ("batch")), "'batch' is not a shape"),
        (lambda g, x: g.input("y", "float32", (4)), "4 is not a shape"),
        (lambda g, x: g.rename(x, None), "must be a string"),
        (lambda g, x: g.add(ops.Relu), "expected an op"),
        (lambda g, x: g.erase(x), "expected an op.*value.producer"),
        (lambda g, x: g.output(ops.Relu(x)), "expected a value.*graph.add"),
        (lambda g, x: g.replace_all_uses(x, ops.Relu(x)), "expected a value"),
        (lambda g, x: g.replace_input(g.add(ops.Relu(x)).producer, -1, x), "no slot -1"),
        (lambda g, x: g.constant(300, "int8"), "cannot be a constant"),
        (lambda g, x: ops.LeakyRelu(x, alpha=10**350), "a number that a float holds"),
        (lambda g, x: int8(zero_point=1.7), "whole numbers that int8 holds"),
        (lambda g, x: int8(zero_point=128), "whole numbers that int8 holds"),
        (lambda g, x: int8(scale=float("nan")), "must be finite"),
        (lambda g, x: mir.Quantization("float32", 1, 0), "needs an integer dtype"),
        (lambda g, x: g.input("q", "uint8", (3,), quantization=int8()), "a quantization of int8"),
        (
            lambda g, x: g.input("q", "int8", (3,), quantization=int8((1, 2), (0, 0), 0)),
            "along axis 0",
        ),
        (
            lambda g, x: g.input("q", "int8", (2,), quantization=int8((1, 2), (0, 0), 1)),
            "along axis 1",
        ),
    ],
)
def test_a_slip_in_building_is_named(slip, message):
    graph = mir.Graph()
    with pytest.raises(mir.MirError, match=message):
        slip(graph, graph.input("x", "float32", (2,)))


def test_byte_order_is_no_part_of_a_dtype():
    graph = mir.Graph()
    x = graph.input("x", ">f4", (2,))
    graph.output(graph.add(ops.Add(x, graph.constant(np.array([1, 2], ">f4")))), "y")
    assert x.dtype == np.float32
    assert mir.run(graph, {"x": np.array([10, 20], ">f4")})["y"].tolist() == [11, 22]


def test_a_constant_moves_up_to_where_it_is_needed():
    g = mir.Graph()
    x = g.input("x", "float32", (2,))
    y = g.output(g.add(ops.Relu(x)), "y")
    g.replace_all_uses(x, centred := g.add(ops.Sub(x, g.constant([1, 2], "float32")), before=y.producer))
    g.replace_input(centred.producer, 1, g.constant([2, 1], "float32"))
    g.verify()
    assert mir.run(g, {"x": np.float32([3, 3])})["y"].tolist() == [1, 2]
