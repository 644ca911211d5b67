import numpy as np
import pytest

import mir
from mir import ops
from mir.core.types import TensorType
from mir.runtime.feeds import assumes_too_much, bind_inputs
from mir.symbolic.dim import symbol


def graph_of(dtype="float32", **shapes):
    graph = mir.Graph()
    for name, shape in shapes.items():
        graph.input(name, dtype, shape)
    return graph


def zeros(*shape):
    return np.zeros(shape, np.float32)


def test_symbols_are_read_from_dims_and_from_expressions():
    past, length = symbol("past"), symbol("length")
    graph = graph_of(mask=(past + length,), ids=(length, 2 * symbol("K")))
    assert bind_inputs(graph, {"mask": zeros(7), "ids": zeros(3, 10)})[1] == {"past": 4, "length": 3, "K": 5}
    with pytest.raises(mir.MirError, match=r"No K makes 2 \* K equal 9"):
        bind_inputs(graph, {"mask": zeros(7), "ids": zeros(3, 9)})


def test_a_symbol_inside_an_expression_may_be_zero():
    graph = graph_of(mask=(symbol("past") + 1,))
    _, bindings = bind_inputs(graph, {"mask": zeros(1)})
    assert bindings == {"past": 0}
    assert assumes_too_much(graph, bindings)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"image": zeros(2, 3)}, "no array was given for input 'mask'"),
        ({"imag": zeros(2, 3), "mask": zeros(2)}, "Did you mean 'image'"),
        ({"image": np.zeros((2, 3)), "mask": zeros(2)}, "must be float32, but it is float64"),
        ({"image": zeros(2), "mask": zeros(2)}, "needs 2 dims"),
        ({"image": zeros(2, 4), "mask": zeros(2)}, r"must have shape \(N, 3\), but has \(2, 4\)"),
        ({"image": zeros(2, 3), "mask": zeros(5)}, r"N is 2, since input 'image' has shape \(2, 3\)"),
        ({"image": [[1], [1, 2]], "mask": zeros(2)}, "cannot be read as an array"),
        ([zeros(2, 3)], "as a dict"),
    ],
)
def test_refusals(feeds, message):
    with pytest.raises(mir.MirError, match=message):
        bind_inputs(graph_of(image=("N", 3), mask=("N",)), feeds)


def test_python_numbers_take_the_dtype_only_if_it_holds_them():
    graph = graph_of("uint8", x=("N",))
    assert bind_inputs(graph, {"x": [1, 255]})[0]["x"].dtype == np.uint8
    for numbers in ([256], [-1], [0.5]):
        with pytest.raises(mir.MirError, match="must be uint8"):
            bind_inputs(graph, {"x": numbers})


def test_a_broken_constraint_is_refused_with_the_op_the_values_and_the_nearest_sizes():
    graph = graph_of(x=(1, 3, "H", "W"))
    graph.add(ops.PixelUnshuffle(graph.inputs[0], factor=2, name="down1"))
    with pytest.raises(mir.MirError) as refusal:
        bind_inputs(graph, {"x": zeros(1, 3, 33, 48)})
    assert str(refusal.value) == (
        "PixelUnshuffle 'down1' needs H % 2 == 0, but input 'x' has shape (1, 3, 33, 48), so H = 33.\n"
        "Nearest valid: H = 32 or 34."
    )


def test_an_unknown_dtype_is_not_float64():
    assert TensorType(None, (2,)) != TensorType(np.dtype("float64"), (2,))


def passing_on(dtype, shape=(3,), quantization=None):
    graph = mir.Graph()
    graph.output(graph.input("x", dtype, shape, quantization=quantization), "y")
    return graph


def test_floats_for_a_quantized_input_are_real_numbers():
    graph = passing_on("int8", quantization=mir.Quantization("int8", 0.5, -10))
    assert mir.run(graph, {"x": np.float32([1, -2.1, 1000])})["y"].tolist() == [-8, -14, 127]
    with pytest.raises(mir.MirError, match="NaN"):
        mir.run(graph, {"x": np.float32([1, 2, np.nan])})
    with pytest.raises(mir.MirError, match=r"scale 0\.5 and zero point -10"):
        mir.run(graph, {"x": np.uint8([1, 2, 200])})


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("int8", np.float32([0.3, 1, 2])),
        ("int8", np.uint8([1, 2, 200])),
        ("int32", np.int64([1, 2, 2**40])),
        ("float16", np.float32([1, 2, 1e6])),
        ("float32", np.complex64([1, 2, 3j])),
    ],
)
def test_no_cast_is_advised_that_would_change_values(dtype, array):
    with pytest.raises(mir.MirError) as raised:
        mir.run(passing_on(dtype), {"x": array})
    assert "astype" not in str(raised.value)


def test_the_other_layout_calls_for_a_transpose_and_not_for_a_new_shape():
    with pytest.raises(mir.MirError, match=r"\.transpose\(0, 3, 1, 2\)"):
        mir.run(passing_on("float32", ("N", 3, 8, 9)), {"x": np.zeros((1, 8, 9, 3), np.float32)})
