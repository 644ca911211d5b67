"""Files: signatures, names, buffers, what cannot be lowered, and damage."""

import numpy as np
import pytest

import mir
from mir import ops

from .cases import build_case
from .models import BOOL, FLOAT, INT32, Model, Spec, table


def negating(g, shape=(2,)):
    return g.output(g.op("NEG", [g.input(FLOAT, shape, name="x")], g.tensor(FLOAT, name="y")))


def foreign_reasons(model, folder):
    graph = mir.load(model.save(folder))
    return [op.reason for op in graph.walk() if isinstance(op, ops.Foreign)]


def test_the_first_signature_is_the_default_and_others_go_by_name(tmp_path):
    model = Model()
    other = model.subgraph()
    other.output(other.op("ABS", [other.input(FLOAT, (2,), name="x")], other.tensor(FLOAT, name="y")))
    model.signatures = [
        table("SignatureDef", signatureKey="magnitude", subgraphIndex=other.index),
        table("SignatureDef", signatureKey="opposite", subgraphIndex=negating(model.main)),
    ]
    path, feeds = model.save(tmp_path), {"x": np.float32([1, -2])}
    assert mir.run(mir.load(path), feeds)["y"].tolist() == [1, 2]
    assert mir.run(mir.load(path, signature="opposite"), feeds)["y"].tolist() == [-1, 2]
    with pytest.raises(mir.MirError, match="no signature 'serve'. It has: magnitude, opposite"):
        mir.load(path, signature="serve")


def test_dynamic_dims_are_distinct_symbols_that_the_user_can_set(tmp_path):
    model = Model()
    negating(model.main, (-1, -1, -1, 3))
    model.main.input(FLOAT, (-1, -1), name="other")
    path = model.save(tmp_path)
    assert [str(value.type) for value in mir.load(path).inputs] == [
        "float32[N, H, W, 3]",
        "float32[N_1, D1_1]",
    ]
    assert mir.load(path, shapes={"x": (2, 4, 5, 3)}).outputs[0].shape == (2, 4, 5, 3)


def test_empty_and_repeated_names_become_unique(tmp_path):
    model = Model()
    x = model.main.input(FLOAT, (2,), name="x")
    for name in ("", "x", "x_2", "größe"):
        x = model.main.op("NEG", [x], model.main.tensor(FLOAT, name=name))
    model.main.output(x)
    names = [op.output.name for op in mir.load(model.save(tmp_path)).operations]
    assert names == ["tensor_1", "x_2_", "x_2", "größe"]


def test_buffers_past_the_flatbuffer(tmp_path):
    model, weights = Model(), np.float32([3, 4])
    g = model.main
    g.output(g.op("ADD", [g.input(FLOAT, (2,), [1, 1]), g.constant(weights)]))
    model.buffers[1] = table("Buffer", offset=4096, size=8)
    path, content = tmp_path / "large.tflite", model.to_bytes().ljust(4096, b"\0") + weights.tobytes()
    path.write_bytes(content)
    assert [each.tolist() for each in mir.run(mir.load(path), g.feeds).values()] == [[4, 5]]
    (tmp_path / "cut.tflite").write_bytes(content[:-1])
    with pytest.raises(mir.MirError, match="its data goes on to byte 4104"):
        mir.load(tmp_path / "cut.tflite")


def test_weights_are_views_of_the_file_with_their_scales_moved_along(tmp_path):
    graph = mir.load(build_case("depthwise_conv-int8-channel-valid-2").save(tmp_path))
    (conv,) = (op for op in graph.operations if isinstance(op, ops.Conv2D))
    assert (conv.weight.shape, conv.weight.quantization.axis, conv.groups) == ((10, 1, 3, 2), 0, 5)
    assert not conv.weight.constant.flags.owndata
    assert graph.outputs[0].producer.type_name == "Relu"


def test_state_starts_afresh_in_each_run(tmp_path):
    model = build_case("sequence_lstm-int8-plain-False")
    run = mir.compile(mir.load(model.save(tmp_path)), backend="interpreter")
    np.testing.assert_equal(run(model.main.feeds), run(model.main.feeds))


@pytest.mark.parametrize("writer", ["branch", "main"])
def test_a_variable_that_a_foreign_op_may_have_written_is_not_read_stale(writer, tmp_path):
    def handle(g):
        return g.op("VAR_HANDLE", [], g.tensor(INT32, type=13), "VarHandle", sharedName="total")

    def add_one(g):
        g.op("FlexAssignAddVariableOp", [handle(g), g.constant(np.float32(1))], [])

    model = Model()
    g = model.main
    g.op("ASSIGN_VARIABLE", [handle(g), g.input(FLOAT, (), 1)], [])
    if writer == "branch":
        branch = model.subgraph()
        add_one(branch)
        g.op("IF", [g.input(BOOL, ())], [], "If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    else:
        add_one(g)
    g.output(g.op("READ_VARIABLE", [handle(g)], g.tensor(FLOAT)))
    with pytest.raises(mir.MirError, match="the contents of the variable 'total' are not known"):
        mir.run(mir.load(model.save(tmp_path)), g.feeds)


def test_an_operand_that_a_converter_left_in_floats_is_named(tmp_path):
    model, spec = Model(), Spec("int16", 0.1)
    g = model.main
    fill = g.constant(np.float32(0), name="fill")
    g.output(g.op("PADV2", [g.input(spec, (2,)), g.constant([[1, 1]]), fill], spec))
    assert foreign_reasons(model, tmp_path) == ["'fill' is float32, where int16 is needed"]


def test_constants_survive_a_lowering_that_gives_up(tmp_path):
    model = Model()
    g = model.main
    x, weight = g.input(FLOAT, (1, 2), [1, 2]), g.constant(np.float32([[3, 4]]), name="weight")
    g.op("FULLY_CONNECTED", [x, weight], FLOAT, "FullyConnected", fusedActivationFunction=5)
    g.output(g.op("FULLY_CONNECTED", [x, weight], g.tensor(FLOAT, name="y")))
    graph = mir.load(model.save(tmp_path))
    assert [op.type_name for op in graph.operations] == ["Constant", "FULLY_CONNECTED", "FullyConnected"]
    assert mir.run(graph, g.feeds)["y"].tolist() == [[11]]


def test_tensors_that_mir_cannot_hold_leave_the_model_open_to_inspection(tmp_path):
    model = Model()
    g = model.main
    words = g.constant(np.zeros(8, np.uint8), shape=(2,), type=5, name="words")
    g.output(g.op("GATHER", [words, g.input(INT32, (3,))], g.tensor(INT32, (3,), type=5)))
    assert set(foreign_reasons(model, tmp_path)) == {"'words' is a string tensor, which is not supported"}


def test_stored_shapes_after_a_custom_op_hold_only_for_the_stored_inputs(tmp_path):
    model = Model()
    g = model.main
    g.output(g.op("Magic", [g.input(FLOAT, (-1, 4), name="x")], g.tensor(FLOAT, (-1, 7))))
    rows, columns = mir.load(model.save(tmp_path)).outputs[0].shape
    assert columns == 7 and not isinstance(rows, int)
    assert 7 not in mir.load(model.save(tmp_path), shapes={"x": (1, 9)}).outputs[0].shape


def test_a_quantized_op_without_a_kernel_is_refused_not_guessed(tmp_path):
    model, spec = Model(), Spec("int8", 0.1, 3)
    model.main.output(model.main.op("SIN", [model.main.input(spec, (2,))], spec))
    with pytest.raises(mir.MirError, match="has no kernel for quantized tensors"):
        mir.run(mir.load(model.save(tmp_path)), model.main.feeds)


def test_moving_integers_to_another_scale_is_refused():
    graph, coarse, fine = mir.Graph(), mir.Quantization("int8", 1, 0), mir.Quantization("int8", 0.5, 0)
    x = graph.input("x", "int8", (2,), quantization=coarse)
    graph.output(graph.add(ops.ReduceMax(x, axes=(0,), quantization=fine)))
    with pytest.raises(mir.MirError, match="needs one quantization"):
        mir.run(graph, {"x": np.int8([1, 2])})


def test_subgraphs_that_call_themselves_or_multiply_are_refused(tmp_path):
    def call(g, index):
        condition = g.input(BOOL, ())
        g.output(
            g.op("IF", [condition, condition], BOOL, "If", thenSubgraphIndex=index, elseSubgraphIndex=index)
        )

    model = Model()
    call(model.main, 0)
    with pytest.raises(mir.MirError, match="subgraph 0 calls itself"):
        mir.load(model.save(tmp_path))

    model = Model()
    for _ in range(12):
        caller, callee = model.subgraphs[-1], model.subgraph()
        call(caller, callee.index)
    callee.output(callee.input(BOOL, ()))
    with pytest.raises(mir.MirError, match="subgraphs expand to over"):
        mir.load(model.save(tmp_path))


@pytest.mark.parametrize(
    ("spec", "shape", "message"),
    [
        (Spec("int8", 0.1), (2**30, 2**30), r"has the shape \(1073741824, 1073741824\), but 6 elements"),
        (Spec("int8", [0.1, 0.2], 0, 1), (2, 3), "has 2 scales along axis 1"),
    ],
)
def test_inconsistent_tensors_are_named(spec, shape, message, tmp_path):
    model = Model()
    model.main.output(model.main.constant(np.zeros(6), spec, shape=shape, name="w"))
    with pytest.raises(mir.MirError, match=f"model.tflite: .*'w' {message}"):
        mir.load(model.save(tmp_path))


def test_another_format_is_told_apart(tmp_path):
    (tmp_path / "model.tflite").write_bytes(b"PK\x03\x04 an archive")
    with pytest.raises(mir.MirError, match="neither a TFLite nor a Circle model"):
        mir.load(tmp_path / "model.tflite")
