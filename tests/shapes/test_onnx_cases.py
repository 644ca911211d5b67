"""ONNX's node cases with every input dim freed: the dims, at the case's sizes, are the expected ones."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import mir
from mir import ops
from mir.symbolic.dim import evaluate


def freed(case):
    """The case with small integer inputs as constants, and a symbol for each size of the others."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    shapes, sizes = {}, {}
    for declared, array in zip(list(model.graph.input), case.data_sets[0][0], strict=True):
        is_setting = array.ndim <= 1 and (array.dtype.kind == "i" or declared.name == "scales")
        if is_setting or declared.name == "indices":
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), declared.name))
            model.graph.input.remove(declared)
        else:
            shapes[declared.name] = [f"d{size}" if size > 1 else size for size in array.shape]
            sizes |= {f"d{size}": size for size in array.shape}
    return mir.load(model, shapes=shapes), sizes


@pytest.mark.frameworks
def test_node_cases_with_symbolic_dims():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    checked, wrong = 0, []
    for case in cases:
        inputs, outputs = case.data_sets[0]
        if not all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in [*inputs, *outputs]
        ):
            continue
        try:
            graph, sizes = freed(case)
            graph.constraint_set.check(sizes)
        except mir.MirError as error:
            wrong.append((case.name, str(error)))
            continue
        if any(isinstance(op, ops.Foreign) for op in graph.walk()) or graph.symbol_sources:
            continue
        checked += 1
        for value, expected in zip(graph.outputs, outputs, strict=True):
            if value.shape is None or tuple(evaluate(dim, sizes) for dim in value.shape) != expected.shape:
                wrong.append((case.name, value.shape, expected.shape))
    assert wrong == []
    assert checked > 1500
