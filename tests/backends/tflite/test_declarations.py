"""Every option and tensor field is honoured or refused, and a sound file is never called damaged."""

import flatbuffers
import numpy as np
import pytest

import mir
from mir import ops

from .cases import build_case
from .models import FLOAT, Model, Spec
from .test_reader import foreign_reasons


def test_an_input_of_unknown_rank_takes_any_shape(tmp_path):
    model = Model()
    model.main.output(model.main.op("NEG", [model.main.input(FLOAT, (), name="x")]))
    assert mir.load(model.save(tmp_path)).inputs[0].shape == ()
    assert mir.load(model.save(tmp_path), shapes={"x": (1, 3)}).outputs[0].shape == (1, 3)
    model.main.table.tensors[0].hasRank = True
    with pytest.raises(mir.MirError, match="has 0 dims"):
        mir.load(model.save(tmp_path), shapes={"x": (1, 3)})


def test_scratch_memory_of_a_custom_operator_is_no_damage(tmp_path):
    model = Model()
    g = model.main
    scratch = g.tensor(Spec("int8"), (64,), name="scratch")
    g.output(g.op("ethos-u", [scratch, g.input(FLOAT, (2,))], g.tensor(FLOAT, (3,))))
    assert "'scratch' is scratch memory: no operator writes it" in foreign_reasons(model, tmp_path)


def test_a_tensor_that_is_read_before_it_is_made_is_damage(tmp_path):
    model = Model()
    g = model.main
    g.output(g.op("NEG", [g.op("ABS", [g.input(FLOAT, (2,))])]))
    g.table.operators.reverse()
    with pytest.raises(mir.MirError, match="damaged: 't0_1' is read before it is made"):
        mir.load(model.save(tmp_path))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (Spec("int8", np.nan), "'w' has a scale that is negative or not finite"),
        (Spec("int8", 0.1, 300), "'w' has a zero point that int8 cannot hold"),
    ],
)
def test_a_quantization_that_means_nothing_leaves_the_model_open(spec, reason, tmp_path):
    model = Model()
    model.main.output(model.main.constant(np.zeros(6), spec, name="w"))
    assert foreign_reasons(model, tmp_path) == [reason]


@pytest.mark.parametrize(
    "name",
    [
        "conv-hybrid-tensor-same",
        "depthwise_conv-int8-tensor-same-1",
        "fully_connected-int8-channel-False",
        "sequence_lstm-hybrid-plain-False",
        "svdf_steps-int8",
        "transpose_conv-int16-channel-same",
    ],
)
def test_zero_points_that_litert_ignores_are_refused(name, tmp_path):
    model = build_case(name)
    weight = model.main.table.tensors[model.main.table.operators[0].inputs[1]]
    weight.quantization.zeroPoint += 3
    assert "has a zero point, which this operator's kernels ignore" in foreign_reasons(model, tmp_path)[-1]


def test_a_bias_has_the_scale_of_the_sums_whatever_it_declares(tmp_path):
    model = Model()
    g = model.main
    x, weight = g.input(Spec("int8", 0.5), (1, 1), [4]), g.constant([[2]], Spec("int8", 0.5))
    g.output(g.op("FULLY_CONNECTED", [x, weight, g.constant([8], Spec("int32", 7))], Spec("int8", 0.25)))
    graph = mir.load(model.save(tmp_path))
    for each in (graph, mir.optimize(graph, passes=["dequantize"])):
        assert [result.tolist() for result in mir.run(each, g.feeds).values()] == [[[4 * 2 + 8]]]


@pytest.mark.frameworks
def test_fields_that_only_litert_has_are_refused(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    def reasons(edit):
        root = schema.ModelT.InitFromPackedBuf(build_case("fully_connected-float-False").to_bytes())
        edit(root.subgraphs[0])
        builder = flatbuffers.Builder()
        builder.Finish(root.Pack(builder), b"TFL3")
        (tmp_path / "model.tflite").write_bytes(builder.Output())
        graph = mir.load(tmp_path / "model.tflite")
        return " ".join(op.reason for op in graph.walk() if isinstance(op, ops.Foreign))

    assert not reasons(lambda g: None)
    assert "field_5" in reasons(lambda g: setattr(g.operators[0].builtinOptions, "quantSpec", [1]))
    assert "in another file" in reasons(lambda g: setattr(g.tensors[1], "externalBuffer", 1 << 31))


@pytest.mark.frameworks
@pytest.mark.parametrize(("padding", "size"), [(1, (6, 12)), (2, (7, 12))])
def test_mediapipes_transposed_convolution_agrees_with_xnnpack(padding, size, tmp_path):
    model = Model()
    g = model.main
    inputs = [g.input(FLOAT, (1, 3, 4, 5)), g.weights(FLOAT, (2, 3, 3, 5)), g.weights(FLOAT, (2,))]
    g.output(y := g.op("Convolution2DTransposeBias", inputs, g.tensor(FLOAT, (1, *size, 2))))
    g.table.operators[0].customOptions = np.int32([padding, 3, 2]).view(np.uint8)
    litert = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(model_content=model.to_bytes())
    litert.allocate_tensors()
    litert.set_tensor(inputs[0], *g.feeds.values())
    litert.invoke()
    (actual,) = mir.run(mir.load(model.save(tmp_path)), g.feeds).values()
    np.testing.assert_allclose(actual, litert.get_tensor(y), atol=1e-5)


def test_a_shape_that_contradicts_the_operator_is_refused(tmp_path):
    """LiteRT would resize the result, and TFLite Micro would not."""
    model = Model()
    model.main.output(
        model.main.op("NEG", [model.main.input(FLOAT, (2, 3))], model.main.tensor(FLOAT, (2, 5)))
    )
    assert "but mir infers float32[2, 3]" in foreign_reasons(model, tmp_path)[0]
