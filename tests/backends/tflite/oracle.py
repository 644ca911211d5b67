"""LiteRT's reference kernels, and what it means to agree with them."""

import warnings

import numpy as np
import pytest
from circle_schema import circle

import mir
from tests.support.checks import assert_close


def run_litert(content, feeds):
    """Every real-valued tensor that an operator of the main subgraph makes, by name."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    with warnings.catch_warnings(action="ignore"):
        interpreter = litert.Interpreter(
            model_content=content,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
    inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    for name, array in feeds.items():
        interpreter.resize_tensor_input(inputs[name], array.shape)
    interpreter.allocate_tensors()
    for name, array in feeds.items():
        interpreter.set_tensor(inputs[name], array)
    interpreter.invoke()

    main = circle.Model.ModelT.InitFromPackedBuf(content).subgraphs[0]
    types = circle.TensorType.TensorType
    return {
        main.tensors[index].name.decode(): interpreter.get_tensor(int(index))
        for operator in main.operators
        for index in (() if operator.outputs is None else operator.outputs)
        if main.tensors[index].type not in (types.COMPLEX64, types.RESOURCE)
    }


def assert_agrees(graph, feeds, expected, tolerance=1e-5):
    """Integers bit for bit. Weights that the file only widens or expands may live under another name."""
    names = [name for name in expected if graph.has_name(name)]
    assert {output.name for output in graph.outputs} <= set(names) | set(feeds)
    actual = mir.run(graph, feeds, names)
    for name in names:
        assert_close(
            actual[name], expected[name], tolerance, f"{name} of {graph.value(name).producer.origin}"
        )
    return names


def random_feeds(graph, seed, batch=1):
    random, feeds = np.random.RandomState(seed), {}
    for value in graph.inputs:
        shape = [dim if isinstance(dim, int) else batch for dim in value.shape]
        if value.dtype.kind == "f":
            feeds[value.name] = random.standard_normal(shape).astype(value.dtype)
        else:
            limits = np.iinfo(value.dtype)
            feeds[value.name] = random.randint(limits.min, limits.max + 1, shape).astype(value.dtype)
    return feeds
