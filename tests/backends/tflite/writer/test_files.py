"""What a written file holds: clean graphs, its interface, versions, and buffers."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.backends.tflite.file import numbers
from mir.backends.tflite.writer import serialize

from ..oracle import litert
from .support import Written, graph_of, normal


def small_cnn(b, x):
    """With a residual, a gate over the channels, and a dense layer behind the flattened image."""

    def conv(x, *shape, **attributes):
        return b.add(
            ops.Conv2D(x, b.constant(normal(*shape) / 4), b.constant(normal(shape[0])), **attributes)
        )

    padded = {"padding_before": (1, 1), "padding_after": (1, 1)}
    x = b.add(ops.Relu(conv(b.minus(x, b.constant(normal(3, 1, 1))), 4, 3, 3, 3, **padded)))
    y = b.add(ops.Clip(conv(x, 4, 1, 3, 3, groups=4, **padded), min=0, max=6))
    y = b.times(y, b.add(ops.Sigmoid(conv(b.add(ops.GlobalAvgPool(y)), 4, 4, 1, 1))))
    y = b.add(ops.MaxPool2D(b.add(ops.Relu(b.plus(x, y))), window_size=(2, 2), strides=(2, 2)))
    return b.add(ops.FullyConnected(b.add(ops.Flatten(y, first=1)), b.constant(normal(5, 48))))


CNN = ["SUB", "CONV_2D", "DEPTHWISE_CONV_2D", "MEAN", "CONV_2D", "LOGISTIC", "MUL", "ADD", "MAX_POOL_2D"]


def test_a_cnn_has_one_transpose_and_fused_activations(tmp_path):
    written = Written(graph_of(small_cnn, x=("N", 3, 6, 8)), tmp_path)
    assert sorted(written.operators) == sorted([*CNN, "TRANSPOSE", "RESHAPE", "FULLY_CONNECTED"])
    assert set(written.versions.values()) == {1}
    (x,), (y,) = (
        [written.main.tensors[n] for n in ends] for ends in (written.main.inputs, written.main.outputs)
    )
    assert (x.name, numbers(x.shapeSignature), numbers(x.shape)) == (b"x", [-1, 3, 6, 8], [1, 3, 6, 8])
    assert (y.name, numbers(y.shapeSignature)) == (b"y", [-1, 5])


@pytest.mark.parametrize("suffix", [".tflite", ".CIRCLE"])
def test_with_channels_last_it_has_none(suffix, tmp_path):
    graph, x = graph_of(small_cnn, x=(2, 3, 6, 8)), normal(2, 3, 6, 8)
    written = Written(graph, tmp_path, suffix, io_layout="NHWC")
    assert written.operators == [*CNN, "RESHAPE", "FULLY_CONNECTED"]
    assert written.model.is_circle == (suffix == ".CIRCLE")
    back = mir.load(written.path)
    actual = mir.run(back, {"x": x.transpose(0, 2, 3, 1)})["y"]
    np.testing.assert_allclose(actual, mir.run(graph, {"x": x})["y"], rtol=1e-4)
    assert Written(back, tmp_path, io_layout="NHWC").operators == written.operators


def test_image_outputs_and_inputs_that_fan_out_change_layout_too(tmp_path):
    def residual(b, x):
        x = b.times(x, 0.5)
        return b.plus(
            b.add(ops.Tanh(x)), b.add(ops.Conv2D(b.add(ops.Abs(x)), b.constant(normal(3, 3, 1, 1))))
        )

    written = Written(graph_of(residual, x=(1, 3, "H", "W")), tmp_path, io_layout="NHWC")
    assert "TRANSPOSE" not in written.operators
    assert mir.load(written.path).outputs[0].shape[-1] == 3
    with pytest.raises(mir.MirError, match="io_layout can only be 'NHWC'"):
        Written(graph_of(residual, x=(1, 3, 2, 2)), tmp_path, io_layout="HWCN")


@pytest.mark.frameworks
def test_the_signature_has_every_input_and_output_in_its_own_type(tmp_path):
    g = mir.Graph()
    ids, half = g.input("ids", "int64", ("N",)), g.input("half", "float16", (3,))
    g.input("unused", "bool", ())
    picked = g.add(ops.Gather(half, ids))
    g.output(picked, "picked")
    g.output(picked, "again")
    g.output(g.add(ops.Shape(ids)), "size")
    g.output(g.constant([7], "uint8"), "fixed")
    run = litert(Written(g, tmp_path).path.read_bytes(), "xnnpack").get_signature_runner("serving_default")
    results = run(ids=np.int64([-1, 0]), half=np.float16([1, 2, 3]), unused=np.array(True))
    expected = {
        "picked": np.float16([3, 1]),
        "again": np.float16([3, 1]),
        "size": np.int64([2]),
        "fixed": np.uint8([7]),
    }
    for name, array in expected.items():
        np.testing.assert_array_equal(results[name], array, strict=True)


def test_every_op_in_the_way_is_listed_at_once(tmp_path):
    def awkward(b, x, wide):
        for _ in range(5):
            x = b.plus(x, b.add(ops.Determinant(x, name="det")))
        unknown = b.add(ops.Foreign(x, op_type="Magic", name="trick", reason="mir does not know this op"))
        return b.plus(b.add(ops.Relu(unknown)), b.cast(b.add(ops.Exp(wide, name="exp")), "float32"))

    (tmp_path / "written.tflite").write_text("old")
    with pytest.raises(mir.MirError) as error:
        Written(graph_of(awkward, x=(2, 2), wide=("float64", (2,))), tmp_path)
    assert str(error.value).splitlines()[1:-1] == [
        "  Determinant 'det': TFLite has no operator for it",
        "  Magic 'trick': mir does not know this op",
        "  Exp 'exp': TFLite's EXP does not take float64",
    ]
    assert (tmp_path / "written.tflite").read_text() == "old"


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda b, x: b.add(ops.Relu(x)), (2**31,)),
        (lambda b, x: b.pad(x, [0], [2**31]), (1,)),
        (lambda b, x: b.add(ops.MaxPool1D(x, window_size=(1,), strides=(2**40,))), (1, 1, "T")),
    ],
)
def test_sizes_beyond_int32_are_refused(build, shape, tmp_path):
    with pytest.raises(mir.MirError, match="32 bits"):
        Written(graph_of(build, x=shape), tmp_path)


def test_a_users_op_is_written_by_its_decomposition(tmp_path):
    class Cube(ops.Custom):
        def decompose(self, builder, x):
            return builder.times(builder.times(x, x), x)

    assert Written(graph_of(lambda b, x: b.add(Cube(x)), x=(2,)), tmp_path).operators == ["MUL", "MUL"]


@pytest.mark.parametrize(
    ("attributes", "weight", "name", "version"),
    [
        ({"groups": 2}, (4, 2, 1, 1), "CONV_2D", 6),
        ({"groups": 4}, (4, 1, 2, 2), "DEPTHWISE_CONV_2D", 1),
        ({"groups": 4, "dilations": (2, 1)}, (4, 1, 2, 2), "DEPTHWISE_CONV_2D", 2),
    ],
)
def test_an_option_raises_the_version(attributes, weight, name, version, tmp_path):
    graph = graph_of(
        lambda b, x: b.add(ops.Conv2D(x, b.constant(normal(*weight)), **attributes)), x=(1, 4, 5, 5)
    )
    assert Written(graph, tmp_path).versions[name] == version


def test_weights_are_aligned_and_stored_once(tmp_path):
    weight = normal(64, 64)

    def tied(b, ids):
        return b.add(ops.FullyConnected(b.gather(b.constant(weight), ids, 0), b.constant(weight.copy())))

    content = Written(graph_of(tied, ids=("int32", (3,))), tmp_path).path.read_bytes()
    assert content.count(weight.tobytes()) == 1 and content.index(weight.tobytes()) % 16 == 0


@pytest.mark.frameworks
def test_a_large_model_keeps_its_buffers_after_the_flatbuffer(tmp_path, monkeypatch):
    monkeypatch.setattr(serialize, "LARGEST_FLATBUFFER", 100)
    x, weight, bias = normal(2, 9), normal(7, 9), normal(7)
    graph = graph_of(
        lambda b, x: b.add(ops.FullyConnected(x, b.constant(weight), b.constant(bias))), x=(2, 9)
    )
    written = Written(graph, tmp_path)
    assert written.model.metadata() == {"buffer_location": b"outside flatbuffers"}
    assert written.path.read_bytes().index(weight.tobytes()) > written.path.read_bytes().index(
        b"serving_default"
    )
    written.assert_gives({"x": x}, [x @ weight.T + bias])
