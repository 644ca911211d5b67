"""Small ONNX models for tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import mir
from tests.support.checks import assert_close, run_onnxruntime


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def parse(text, opset=21):
    """A model from ONNX's text syntax, which may end with local functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + text)


def one_node(op_type, opset, inputs, *, outputs=1, constant=(), symbolic=False, domain="", **attributes):
    """The model and its feeds. None leaves an input out, and `constant` lists those that are weights."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs) if name}
    weights = [numpy_helper.from_array(arrays.pop(names[i]), names[i]) for i in constant if names[i]]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [None] * array.ndim if symbolic and name == "x0" else array.shape,
        )
        for name, array in arrays.items()
    ]
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op_type, names, results, name="node", domain=domain, **attributes)
    graph = helper.make_graph(
        [node], "test", declared, [onnx.ValueInfoProto(name=name) for name in results if name], weights
    )
    opsets = [helper.make_opsetid(*entry) for entry in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays


def run_node(op_type, opset, inputs, **keywords):
    """Our results for one node: an array, or a list of several."""
    model, feeds = one_node(op_type, opset, inputs, **keywords)
    results = list(mir.run(mir.load(model), feeds).values())
    return results[0] if len(results) == 1 else results


def check_model(model, feeds, tolerance=1e-5):
    """We agree with ONNX Runtime. Gives our graph."""
    graph = mir.load(model)
    graph.verify()
    assert_close(mir.run(graph, feeds), run_onnxruntime(model, feeds), tolerance)
    return graph


def check_node(op_type, opset, inputs, tolerance=1e-5, **keywords):
    """We agree with ONNX Runtime, whether the first input is static or not, and the others weights or not."""
    expected = run_onnxruntime(*one_node(op_type, opset, inputs, **keywords))
    weights = range(1, len(inputs))
    for variant in ({}, {"constant": weights}, {"constant": weights, "symbolic": True}):
        model, feeds = one_node(op_type, opset, inputs, **keywords, **variant)
        assert_close(mir.run(mir.load(model), feeds), expected, tolerance)
