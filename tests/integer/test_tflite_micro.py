"""`rounding="tflite-micro"` in both back ends and in exported C, against the tflite-micro package."""

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle

import mir
from tests.backends.cpu.test_export import run_exported_steps
from tests.backends.tflite.cases import build_case
from tests.backends.tflite.models import Model, Spec
from tests.backends.tflite.oracle import random_feeds
from tests.support.models import shared_model

pytestmark = pytest.mark.frameworks


def tflite_micro(content, steps, outputs):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter, results = runtime.Interpreter.from_bytes(content, arena_size=1 << 22), []
    for feeds in steps:
        for at, array in enumerate(feeds.values()):
            interpreter.set_input(array, at)
        interpreter.invoke()
        results.append([interpreter.get_output(at).reshape(-1).tolist() for at in range(outputs)])
    return results


def listed(results):
    return [[array.reshape(-1).tolist() for array in outputs.values()] for outputs in results]


def assert_all_agree(path, steps, folder, backends=("interpreter",)):
    shapes = {name: array.shape for name, array in steps[0].items()}
    graph = mir.load(path, shapes=shapes, rounding="tflite-micro")
    expected = tflite_micro(path.read_bytes(), steps, len(graph.outputs))
    for backend in backends:
        assert listed(map(mir.compile(graph, backend).stream(), steps)) == expected
    mir.save(mir.load(path, shapes=shapes), folder / "net.c", target="cortex-m4", rounding="tflite-micro")
    assert listed(run_exported_steps(folder, graph, steps, ["-O0"])) == expected
    return expected


@pytest.mark.parametrize("name", ["ad01_int8", "trained_lstm_int8"])
def test_real_models_on_which_litert_differs(name, tmp_path):
    path = shared_model(f"tflite/{name}.tflite")
    if "lstm" in name:  # its softmax would hide the differences
        model = circle.Model.ModelT.InitFromPackedBuf(path.read_bytes())
        model.subgraphs[0].outputs, model.signatureDefs = model.subgraphs[0].operators[0].outputs, []
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        (path := tmp_path / "lstm.tflite").write_bytes(builder.Output())
    graph = mir.load(path)
    steps = [random_feeds(graph, seed) for seed in range(8)]
    expected = assert_all_agree(path, steps, tmp_path)
    assert listed(map(mir.compile(graph, "interpreter").stream(), steps)) != expected


def saved_with_shapes(model, folder):
    """TFLite Micro infers no shapes."""
    graph = mir.load(model.save(folder))
    for index, array in zip(model.main.table.outputs, mir.run(graph, model.main.feeds).values(), strict=True):
        model.main.table.tensors[index].shape = list(array.shape)
    return model.save(folder)


@pytest.mark.parametrize(
    "name",
    [
        *("unary-('RELU6','int8')", "unary-('RELU','int16')", "leaky_relu-int16-0.2", "div-int8"),
        *("powers_of_two-Add-True", "softmax-('int16','int16')-1.0", "many_products-int8"),
    ],
)
def test_ops(name, tmp_path):
    model = build_case(name)
    assert_all_agree(saved_with_shapes(model, tmp_path), [model.main.feeds], tmp_path)


def test_div_differs_only_where_tflite_micro_is_undefined(tmp_path):
    """For a quotient under half a step it may shift an int32 by over 31 places, and then gives garbage."""
    model, scale, zero_point = Model(), 0.05, 32
    g, spec = model.main, Spec("int8", scale)
    a, b = (each.reshape(-1) for each in np.meshgrid(range(-128, 128), [*range(-128, 0), *range(1, 128)]))
    operands = [g.input(spec, each.shape, each) for each in (a, b)]
    g.output(g.op("DIV", operands, Spec("int8", scale, zero_point), "Div"))
    path = saved_with_shapes(model, tmp_path)
    graph = mir.load(path, rounding="tflite-micro")
    mir.save(graph, tmp_path / "net.c", target="cortex-m4")
    exported = run_exported_steps(tmp_path, graph, [g.feeds], ["-O0"])
    theirs = np.ravel(tflite_micro(path.read_bytes(), [g.feeds], 1))
    expected = np.where(np.abs(a / b / scale) < 0.49, zero_point, theirs).tolist()
    assert listed(exported) == listed([mir.run(graph, g.feeds)]) == [[expected]]


def test_sigmoid_and_tanh_at_many_scales(tmp_path):
    model = Model()
    g = model.main
    for scale in np.geomspace(0.003, 0.4, 40):
        x = g.input(Spec("int8", scale, 7), (256,), np.arange(-128, 128))
        g.output([g.op("LOGISTIC", [x], Spec("int8", 2**-8, -128)), g.op("TANH", [x], Spec("int8", 2**-7))])
    assert_all_agree(saved_with_shapes(model, tmp_path), [g.feeds], tmp_path)


@pytest.mark.parametrize(("dtype", "wide"), [("int8", "int32"), ("int16", "int64"), ("int16", "int32")])
@pytest.mark.parametrize("scales", [1, 30])
def test_fully_connected(dtype, wide, scales, tmp_path):
    model = Model()
    g, zero_point = model.main, 3 * (dtype == "int8")
    weight_scales = g.random.uniform(0.002, 0.004, scales)
    weight, bias = (
        g.weights(Spec("int8", weight_scales), (30, 9)),
        g.weights(Spec(wide, weight_scales * 0.05), (30,)),
    )
    x = g.input(Spec(dtype, 0.05, zero_point), (200, 9))
    g.output(g.op("FULLY_CONNECTED", [x, weight, bias], Spec(dtype, 0.04, zero_point), "FullyConnected"))
    assert_all_agree(
        saved_with_shapes(model, tmp_path), [g.feeds], tmp_path, ["interpreter", "cpu"][: 1 + (scales == 1)]
    )
