"""The entry points: samples, the report and the command."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import mir
from mir.cli import main
from mir.quantizer import quantize_with_report
from tests.passes.support import build
from tests.support.checks import run_onnxruntime

from .test_integer import error_of, network, samples_for


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (None, {}, "int8 needs samples"),
        ({"x": 0}, {}, "iterable of feed dicts"),
        (
            [{"x": np.zeros((1, 4, 6, 6), np.float32)}, {"x": np.full((1, 4, 6, 6), np.nan, np.float32)}],
            {},
            "sample 1.*NaN",
        ),
        ([{"x": np.zeros(3, np.float32)}], {}, "sample 0.*must have shape"),
        (None, {"scheme": "int4"}, "no scheme 'int4'.*int8"),
        (None, {"scheme": "dynamic", "io": "int8"}, "integer activations"),
        (None, {"scheme": "weights8", "strict": True}, "weights8 widens none"),
        (None, {"keep": ["blocks.7"]}, "no op or scope 'blocks.7'"),
    ],
)
def test_bad_arguments_are_named(samples, options, message):
    with pytest.raises(mir.MirError, match=message):
        mir.quantize(network(), samples, **options)


def test_a_quantized_model_is_refused():
    graph = network()
    with pytest.raises(mir.MirError, match="quantized already"):
        mir.quantize(mir.quantize(graph, samples_for(graph, 2)), samples_for(graph, 2))


def test_the_reported_error_is_that_of_unseen_samples():
    graph = network()
    samples = samples_for(graph, 8)
    samples[4] = {"x": samples[4]["x"] * 20}  # the one that is held out
    _, report = quantize_with_report(graph, samples)
    assert (report.calibration_samples, report.held_out_samples) == (7, 1)
    assert report.errors["y"] > 0.5 and "badly damaged" in report.damage


def test_an_offset_does_not_hide_the_error():
    """The int8 range reaches from 0 to 300, so its steps are about as large as what the output varies by."""
    graph = build(
        "%x: float32[32, 1]", "%y = FullyConnected(%x, float32[2, 1]{0.2, 0.1}, float32[2]{300, 300})"
    )
    _, report = quantize_with_report(graph, samples_for(graph, 8), strict=True)
    assert "badly damaged" in report.damage


def test_the_error_is_against_the_model_as_it_was_given(monkeypatch):
    graph = network(spread=100)
    monkeypatch.setattr(
        "mir.quantizer.integer.equalization.ungrouped", lambda op, w, shape: -w.reshape(shape)
    )
    assert quantize_with_report(graph, samples_for(graph, 4))[1].damage


@pytest.mark.parametrize(
    ("scheme", "count", "split"), [("int8", 1, (1, 0)), ("int8", 2, (1, 1)), ("weights8", 1, (0, 1))]
)
def test_no_sample_both_calibrates_and_measures(scheme, count, split, caplog):
    graph = network()
    _, report = quantize_with_report(graph, samples_for(graph, count), scheme)
    assert (report.calibration_samples, report.held_out_samples) == split
    assert bool(report.errors) == bool(split[1]) == ("the error is unknown" not in caplog.text)


@pytest.mark.parametrize("scheme", ["int8", "dynamic", "weights8", "weights4", "float16"])
def test_a_table_of_masked_scores_stays_float(scheme):
    graph, rng = mir.Graph(), np.random.default_rng(0)
    table = graph.constant(rng.standard_normal((32, 32)) + np.triu(np.full((32, 32), -1e9), 1), "float32")
    scores = graph.add(mir.ops.Gather(table, graph.input("rows", "int64", (4,)), axis=0))
    graph.output(graph.add(mir.ops.Softmax(scores, axis=1)), "y")
    *samples, unseen = ({"rows": rng.integers(32, size=4)} for _ in range(3))
    small = mir.quantize(graph, samples, scheme)
    np.testing.assert_allclose(mir.run(small, unseen)["y"], mir.run(graph, unseen)["y"], atol=1e-6)


def test_a_layer_without_a_name_is_kept_by_the_one_in_the_report():
    graph, rng = mir.Graph(), np.random.default_rng(0)
    x = graph.input("x", "float32", (8, 4))
    for _ in range(2):  # The optimiser makes a FullyConnected of each pair.
        x = graph.add(mir.ops.MatMul(x, graph.constant(rng.standard_normal((4, 4)), "float32")))
        x = graph.add(mir.ops.Relu(graph.add(mir.ops.Add(x, graph.constant(rng.random(4), "float32")))))
    graph.output(x, "y")
    samples = samples_for(graph, 4)
    first = next(each for each in quantize_with_report(graph, samples)[1].ranking if "Full" in each.op_type)
    _, report = quantize_with_report(graph, samples, keep=[first.path], strict=True)
    assert report.layer_dtypes == {"int8": 1, "float32": 1}


def test_memory_does_not_grow_with_the_samples():
    graph = build("%x: float32[512, 64]", "%y = FullyConnected(%x, float32[2, 64])")

    def peak(count):
        tracemalloc.start()
        mir.quantize(graph, ({"x": np.full((512, 64), index + 1, np.float32)} for index in range(count)))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8) + 1e6 > peak(64)  # the samples alone would add 7 MB


def test_dynamic_needs_no_data_and_keeps_tied_weights_tied(tmp_path):
    graph, rng = mir.Graph(), np.random.default_rng(0)
    weight, x = (
        graph.constant(rng.standard_normal((40, 40), np.float32)),
        graph.input("x", "float32", (3, 40)),
    )
    graph.output(graph.add(mir.ops.FullyConnected(graph.add(mir.ops.FullyConnected(x, weight)), weight)), "y")
    small, report = quantize_with_report(graph, scheme="dynamic")
    assert report.weight_bytes < 0.3 * report.float_weight_bytes and not report.errors
    mir.save(small, tmp_path / "m.onnx")
    assert error_of(small, graph) < 0.02 and error_of(tmp_path / "m.onnx", graph, run_onnxruntime) < 0.02


@pytest.mark.parametrize("scheme", ["dynamic", "weights8"])
def test_weights_inside_branches_are_rounded(scheme, tmp_path):
    graph, rng = mir.Graph(), np.random.default_rng(0)

    def branch():
        body = graph.subgraph()
        weight = body.constant(rng.standard_normal((40, 40), np.float32))
        body.output(body.add(mir.ops.FullyConnected(body.input("x", "float32", (3, 40)), weight)))
        return body

    x = graph.input("x", "float32", (3, 40))
    total = graph.add(mir.ops.ReduceSum(x, axes=(0, 1)))
    condition = graph.add(mir.ops.Greater(total, graph.constant(0, "float32")))
    graph.output(graph.add(mir.ops.If(condition, x, then_branch=branch(), else_branch=branch())), "y")
    small, report = quantize_with_report(graph, scheme=scheme)
    assert report.weight_bytes < 0.35 * report.float_weight_bytes
    mir.save(small, tmp_path / "m.onnx")
    assert error_of(tmp_path / "m.onnx", graph, run_onnxruntime) < 0.02


def test_the_command_reports_and_gives_the_same_file_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = network(mir.ops.HardSwish, spread=30)
    mir.save(graph, "float.mir")
    np.save("data.npy", np.concatenate([feeds["x"] for feeds in samples_for(graph)]))

    def run(*arguments):
        return CliRunner().invoke(main, ["quantize", "float.mir", "--data", "data.npy", *arguments])

    text = run("-o", "a.onnx", "--picture", "effects.dot")
    assert (
        text.exit_code == 0
        and "2 samples that did not calibrate" in text.output
        and "blocks.0.filter" in text.output
    )
    assert "effect" in (tmp_path / "effects.dot").read_text()
    report = json.loads(run("-o", "b.onnx", "--json").stdout)
    assert report["errors"]["y"] < 0.06 and report["damage"] is None
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert run("-o", "float.mir").exit_code == 2


def test_the_command_sums_up_a_long_list_of_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = mir.Graph()
    x = graph.input("x", "float32", (1, 8))
    for index in range(9):
        graph.output(graph.add(mir.ops.Add(x, graph.constant([index + 1], "float32"))), f"y{index}")
    mir.save(graph, "float.mir")
    np.save("data.npy", np.random.default_rng(0).random((8, 8), np.float32))
    command = "quantize float.mir --data data.npy -o small.mir"
    errors = json.loads(CliRunner().invoke(main, f"{command} --json").stdout)["errors"]
    worst = max(errors[name] for name in ("y6", "y7", "y8"))
    assert f"the worst of 3 more {worst:.2%}" in " ".join(CliRunner().invoke(main, command).stdout.split())


def test_the_command_takes_the_options_of_the_writers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = network(mir.ops.Relu, spread=1)
    mir.save(graph, "float.mir")
    samples = np.concatenate([feeds["x"] for feeds in samples_for(graph)])
    np.save("data.npy", samples)

    def run(arguments):
        return CliRunner().invoke(main, f"quantize float.mir --data data.npy {arguments}")

    assert run("-o last.onnx --io-layout NHWC --opset 19").exit_code == 0
    assert onnx.load("last.onnx").opset_import[0].version == 19
    last = mir.run(mir.load("last.onnx"), {"x": samples[:1].transpose(0, 2, 3, 1)})["y"]
    expected = mir.run(graph, {"x": samples[:1]})["y"]
    expected = expected.transpose(0, 2, 3, 1) if expected.ndim == 4 else expected
    assert np.linalg.norm(last - expected) < 0.1 * np.linalg.norm(expected)

    firmware = run("-o net.c --batch 1 --io int8 --target cortex-m4 --self-test")
    assert firmware.exit_code == 0 and "arena" in firmware.output
    assert "net_self_test" in (tmp_path / "net.h").read_text()
    assert "--target and --self-test are for" in run("-o net.onnx --target cortex-m4").output
