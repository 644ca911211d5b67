"""A float model beside its quantized form."""

import json

import numpy as np
import pytest

import mir
from mir import ops
from mir.core.operation import Origin
from tests.cli.support import invoke
from tests.debug.faults import first, with_weight


def chain(steps, *, joined_step=None):
    """Products in a row, and a Concat. Each is rounded to its step, in QDQ form, if it has one."""
    rng, graph = np.random.default_rng(0), mir.Graph()

    def rounded(value, step):
        if step is None:
            return value
        grid = graph.constant(step, "float32"), graph.constant(0, "int8")
        return graph.add(ops.Dequantize(graph.add(ops.Quantize(value, *grid)), *grid))

    x = first = graph.input("x", "float32", (32, 16))
    for index, step in enumerate(steps):
        weight = graph.constant(np.linalg.qr(rng.standard_normal((16, 16)))[0], "float32")
        origin = Origin("linear", f"linear_{index}", ("blocks", str(index)))
        x = rounded(graph.add(ops.FullyConnected(x, weight, name=origin.name, origin=origin)), step)
    if joined_step != 0:
        small = rounded(graph.add(ops.Mul(first, graph.constant(0.02, "float32"))), steps[0] and 0.001)
        x = rounded(graph.add(ops.Concat(x, small, axis=1, name="join")), joined_step)
    graph.output(x, "y")
    return graph


def compared(tmp_path, a, b, *options):
    mir.save(a, tmp_path / "a.onnx")
    mir.save(b, tmp_path / "b.mir")
    return invoke("compare", tmp_path / "a.onnx", tmp_path / "b.mir", *options)


@pytest.mark.parametrize("order", [1, -1])
def test_layers_are_ranked_by_their_effect_and_a_copy_is_not(tmp_path, order):
    """An orthogonal weight passes errors on unchanged, and rounding adds step / sqrt(12) to unit numbers."""
    models = chain([None] * 3), chain([0.04, 0.2, 0.04])
    ranking = json.loads(compared(tmp_path, *models[::order], "--json").stdout)["ranking"]
    assert ranking[0]["path"] in ("blocks.1", "linear_1")
    assert 0.5 < ranking[0]["effect"] / (0.2 / 12**0.5 / 2**0.5) < 1.6
    assert "Concat" not in {layer["op_type"] for layer in ranking}


def test_a_concat_that_crushes_its_smaller_operand_is_ranked_first(tmp_path):
    printed = compared(tmp_path, chain([None]), chain([0.04], joined_step=0.04), "--json").stdout
    assert json.loads(printed)["ranking"][0]["op_type"] == "Concat"


@pytest.mark.parametrize("isolate", [False, True])
def test_errors_that_add_up_blame_no_op_and_are_not_understated(isolate):
    a, b = chain([None] * 40), chain([0.28] * 40)
    feeds = {"x": np.random.default_rng(1).standard_normal((32, 16), np.float32)}
    expected, actual = (mir.run(graph, feeds)["y"] for graph in (a, b))
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    comparison = mir.compare(a, b, feeds=feeds, isolate=isolate)
    assert error > 0.4 and not comparison.agrees and comparison.first is None
    assert (
        f"add up in 'y': largest error {np.abs(actual - expected).max():.3g}, relative RMS error {error:.3g}"
        in str(comparison)
    )


def test_an_op_is_named_with_its_module():
    a = chain([None], joined_step=0)
    b = with_weight(a, first(a, ops.FullyConnected), np.negative)
    assert "FullyConnected 'linear_0' in blocks.0" in str(mir.compare(a, b))
