import numpy as np
import pytest

import mir
from mir import MirError, ops


@pytest.fixture
def x():
    return mir.Graph().input("x", "float32", (2, 3, 8, 6))


def test_attributes_take_a_canonical_form(x):
    pool = ops.MaxPool2D(x, window_size=np.array([3, 2]), strides=[2, 1])
    assert (pool.window_size, pool.strides, pool.padding_after) == ((3, 2), (2, 1), (0, 0))
    assert ops.ReduceProd(x, axes=[-1, 0]).axes == (3, 0)
    assert ops.Unsqueeze(x, axes=[-1]).axes == (4,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: ops.MaxPool2D(x), "needs the attribute 'window_size'"),
        (lambda x: ops.MaxPool2D(x, window_size=(3,)), "2 numbers of 1 or more"),
        (lambda x: ops.MaxPool2D(x, window_size=(3, 3), strides=(0, 1)), "strides"),
        (lambda x: ops.MaxPool2D(x, window_size=(3, 3), data_format="CHWN"), "one of 'NCHW', 'NHWC'"),
        (lambda x: ops.MaxPool2D(x, window_size=(2.5, 3)), "an integer"),
        (lambda x: ops.MaxPool2D(x, kernel=(3, 3)), "no attribute 'kernel'"),
        (lambda x: ops.PixelUnshuffle(x, factor=0), "factor of 1 or more"),
        (lambda x: ops.Softmax(x, axis=4), "axis 4 of a tensor of rank 4"),
        (lambda x: ops.FrobeniusNorm(x, axes=(1, -3)), "twice"),
        (lambda x: ops.Add(x), r"operands \(a, b\)"),
        (lambda x: ops.Add(x, 1.0), "Operands are Values"),
        (lambda x: ops.Cast(x, dtype="str"), "numeric dtype"),
        (lambda x: ops.Pool(x), "subclasses"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(x, make, message):
    with pytest.raises(MirError, match=message):
        make(x)


def test_attributes_are_fixed_in_a_graph(x):
    softmax = x.graph.add(ops.Softmax(x)).producer
    with pytest.raises(MirError, match="copy_with_inputs"):
        softmax.axis = 0


def test_a_copy_keeps_everything_but_its_operands(x):
    pool = ops.AvgPool2D(x, window_size=(2, 3), include_pad=True, name="pool")
    other = x.graph.input("other", "float32", (1, 1, 4, 4))
    twin = pool.copy_with_inputs([other])
    assert (twin.x, twin.name, twin.structural_key()) == (other, "pool", pool.structural_key())
    assert twin != pool
    assert pool.copy_with_inputs([x], include_pad=False).structural_key() != pool.structural_key()


def test_the_structural_key_tells_quantizations_apart(x):
    keys = {
        ops.Relu(x, quantization=mir.Quantization("int8", scale, 0)).structural_key() for scale in (1, 2, 2)
    }
    assert len(keys) == 2


def test_a_visitor_falls_back_up_the_hierarchy(x):
    class General(mir.Visitor):
        def visit_Pool(self, op):
            return "pool"

    class Special(General):
        def visit_AvgPool(self, op):
            return "average"

    average, maximum = (kind(x, window_size=(2, 2)) for kind in (ops.AvgPool2D, ops.MaxPool2D))
    assert [op.accept(Special()) for op in (average, maximum)] == ["average", "pool"]
    assert average.accept(General()) == "pool"
    with pytest.raises(MirError, match="General cannot handle Relu"):
        ops.Relu(x).accept(General())


def test_a_misspelt_visit_method_fails_when_the_class_is_made():
    with pytest.raises(MirError, match="Did you mean visit_AvgPool2D"):

        class Misspelt(mir.Visitor):
            def visit_AvgPool2d(self, op): ...


def test_an_op_from_outside_brings_its_rule_and_kernel(x):
    class RowSums(ops.Custom):
        offset: float = 0.0

        def infer(self):
            return [(self.inputs[0].dtype, self.inputs[0].shape[:-1])]

        def compute(self, array):
            return array.sum(-1) + self.offset

    g = x.graph
    y = g.output(g.add(RowSums(x, offset=1)), "y")
    assert y.shape == (2, 3, 8)
    assert np.all(mir.run(g, {"x": np.ones(x.shape, np.float32)})["y"] == 7)
