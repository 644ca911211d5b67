"""Which passes `mir convert` runs."""

import pytest

import mir
from mir import ops
from tests.cli.support import succeed


@pytest.fixture
def source(tmp_path):
    graph = mir.Graph()
    x = graph.input("x", "int8", (1, 8, 8, 3), quantization=mir.Quantization("int8", 0.1, 0))
    for _ in range(3):
        x = graph.add(ops.MaxPool2D(x, window_size=(2, 2), data_format="NHWC", quantization=x.quantization))
        x = graph.add(ops.Identity(x))
    graph.output(x, "y")
    mir.save(graph, tmp_path / "in.mir")
    return tmp_path / "in.mir"


def count(path, op_class):
    return sum(isinstance(op, op_class) for op in mir.load(path).operations)


def test_an_optimised_onnx_file_is_transposed_only_at_its_edges(source, tmp_path):
    succeed("convert", str(source), "-o", str(tmp_path / "out.onnx"), "-O")
    assert count(tmp_path / "out.onnx", ops.Transpose) == 2


def test_named_passes_add_to_the_standard_ones(source, tmp_path):
    target = tmp_path / "out.mir"
    succeed("convert", str(source), "-o", str(target), "-O", "--passes", "dequantize", "--verify")
    assert (count(target, ops.Dequantize), count(target, ops.Identity)) == (1, 0)
