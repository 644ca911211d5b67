"""Users' ops, states, and the writer's own structure."""

import json

import numpy as np
import onnx
import pytest

import mir
from mir import ops
from tests.support.checks import run_onnxruntime

from .support import constant, graph_of, node_types


def test_a_composite_op_is_written_as_its_decomposition(exported):
    class ScaledGelu(ops.Custom):
        def decompose(self, builder, x, gain):
            return builder.times(builder.add(ops.Gelu(x)), gain.constant.item())

    path = exported(graph_of(lambda x: ScaledGelu(x, constant(x, 3.0)), (2,)))
    assert node_types(path) == {"Gelu": 1, "Mul": 1}
    assert run_onnxruntime(path, {"x0": np.float32([0, 10])})["y0"].tolist() == [0, 30]


@pytest.mark.parametrize(
    ("name", "family"), [("Softsign", ops.Unary), ("ReduceL1", ops.Reduce), ("Relu", ops.Custom)]
)
def test_a_users_op_is_never_the_onnx_op_of_its_name(exported, name, family):
    with pytest.raises(mir.MirError, match="ONNX cannot express"):
        exported(graph_of(type(name, (family,), {}), (2,)))


def test_a_subclass_is_written_as_the_op_that_it_runs_as(exported):
    class Cos(ops.Elu):
        note: str = ""

    assert node_types(exported(graph_of(Cos, (2,)))) == {"Elu": 1}


@pytest.mark.parametrize(("initial", "listed"), [([0, 0], 0), ([5, 5], 5), ([1, 2], [1, 2])])
def test_a_state_becomes_an_input_and_an_output(exported, caplog, initial, listed):
    graph = mir.Graph()
    total = graph.add(ops.ReadState(graph.constant(initial, "float32"), state="total"))
    y = graph.add(ops.Add(graph.input("x", "float32", (2,)), total))
    graph.add(ops.WriteState(y, state="total"))
    graph.output(y, "y")
    model = onnx.load(exported(graph))
    (entry,) = model.metadata_props
    assert json.loads(entry.value) == [{"input": "total", "output": "total.next", "initial": listed}]
    assert ("do not start as zeros" in caplog.text) == any(initial)
    state = np.float32(initial)
    for step in (1, 2, 3):
        y, state = run_onnxruntime(model, {"x": np.float32([1, 1]), "total": state}).values()
        assert y.tolist() == [start + step for start in initial]
