"""Files as each release wrote them. Never write one again: they stand for those that users hold."""

from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import mir
from mir import ops
from mir.core.operation import OPERATION_CLASSES
from mir.text import version1
from tests.support.checks import assert_close, run_onnxruntime

HERE = Path(__file__).parent
INPUTS = ("x", "rows", "ids")


class WriteState(ops.Custom):
    """A user's op, from before mir had one of this name or a keyword `arithmetic`."""

    arithmetic: str = "double"

    def compute(self, x):
        return x * 2


@pytest.fixture(scope="module")
def recorded():
    """Feeds, and results: ONNX Runtime's for the parts that came from ONNX, else the first release's."""
    with np.load(HERE / "version1_quantized.npz") as arrays:
        return {name: arrays[name] for name in INPUTS}, {n: a for n, a in arrays.items() if n not in INPUTS}


def check(graph, recorded):
    feeds, expected = recorded
    results = mir.run(graph, feeds)
    assert_close({name: results[name] for name in expected}, expected)
    return results


@pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
def test_all_three_forms_of_quantization_in_version_1_keep_their_numbers(prepare, recorded, tmp_path):
    graph = prepare(mir.load(HERE / "version1_quantized.mir"))
    check(graph, recorded)
    mir.save(graph, tmp_path / "again.mir")
    again = mir.load(tmp_path / "again.mir")
    assert str(again) == str(graph)
    check(again, recorded)


def test_narrow_weights_of_version_1_are_packed_from_then_on(tmp_path):
    graph = mir.load(HERE / "version1_quantized.mir")
    assert graph.value("codes").producer.data.packed.nbytes == 40 * 5 // 2
    mir.save(graph, tmp_path / "again.mir")
    with (
        safe_open(HERE / "version1_quantized.mir", "numpy") as old,
        safe_open(tmp_path / "again.mir", "numpy") as new,
    ):
        assert (old.get_tensor("codes").size, new.get_tensor("codes").size) == (200, 100)


def test_a_file_of_version_1_still_exports(recorded, tmp_path):
    feeds, expected = recorded
    mir.save(mir.optimize(mir.load(HERE / "version1_quantized.mir")), tmp_path / "m.onnx")
    results = run_onnxruntime(tmp_path / "m.onnx", feeds)
    np.testing.assert_allclose(results.pop("typed"), expected["typed"], atol=0.042)  # one step
    assert_close(results, {name: expected[name] for name in results})


def test_a_name_that_version_1_lacked_is_the_users():
    assert "WriteState" in OPERATION_CLASSES
    graph = mir.load(HERE / "version1_user_op.mir")
    assert [type(op) for op in graph.operations] == [ops.Relu, WriteState]
    assert mir.run(mir.parse(str(graph.copy())), {"x": np.float32([-1, 3])})["y"].tolist() == [0, 6]


def test_the_parser_knows_the_ops_of_version_1():
    lines = (HERE / "version1_ops.txt").read_text().splitlines()
    assert {line.split()[0] for line in lines} == version1.OP_NAMES


def test_a_file_of_version_2_still_loads(recorded):
    graph = mir.load(HERE / "version2.mir")
    results, rows = check(graph, recorded), recorded[0]["rows"]
    layer = graph.value("halves").producer
    scheme = layer.weight.quantization
    assert (layer.accuracy_level, scheme.scales.dtype, scheme.block_size) == (4, np.float16, 8)
    steps = layer.weight.constant.astype(int) - scheme.zero_points.astype(int).repeat(8, 1)
    np.testing.assert_allclose(results["halves"], rows @ (steps * scheme.scales.repeat(8, 1)).T, atol=1e-4)
    np.testing.assert_allclose(results["real_part"], rows[:, :10].clip(-2.58, 2.52), atol=0.0101)
    np.testing.assert_allclose(results["stored_part"] * 0.001, rows[:, 10:].clip(-2.58, 2.52), atol=0.0101)
    assert [state.name for state in graph.states] == ["total"]
