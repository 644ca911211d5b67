from collections import Counter

import numpy as np
import onnx
import onnxruntime

import mir


def graph_of(make, *shapes, dtype="float32"):
    graph = mir.Graph()
    op = make(*(graph.input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)))
    graph.add(op)
    for index, result in enumerate(op.outputs):
        graph.output(result, f"y{index}")
    return graph


def feeds_for(graph, sizes):
    rng = np.random.default_rng(0)
    shapes = {x: [sizes.get(str(size), size) for size in x.shape] for x in graph.inputs}
    return {x.name: (rng.standard_normal(shape) * 3).astype(x.dtype) for x, shape in shapes.items()}


def constant(x, array, dtype=None):
    return x.graph.constant(array, dtype)


def weights(x, *shape):
    return constant(x, np.random.default_rng(1).standard_normal(shape), "float32")


def node_types(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def opset_of(path):
    return onnx.load(path).opset_import[0].version


def load_with_optimisations(path):
    """As users load it. ONNX Runtime's own rewrites can fail on a valid model."""
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
