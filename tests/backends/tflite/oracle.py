"""LiteRT's reference kernels, and what it means to agree with them."""

import warnings

import numpy as np
import pytest
from circle_schema import circle

import mir
from tests.support.checks import assert_close


def litert(content, kernels="reference", **options):
    """An interpreter with the `reference` kernels, the `optimized` ones, or those and `xnnpack`."""
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = {
        "reference": module.OpResolverType.BUILTIN_REF,
        "optimized": module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": module.OpResolverType.AUTO,
    }[kernels]
    with warnings.catch_warnings(action="ignore"):
        return module.Interpreter(
            model_content=content, experimental_op_resolver_type=resolver, num_threads=1, **options
        )


def step(interpreter, feeds):
    """The outputs by name. The state is kept, as long as the feeds keep their shapes."""
    inputs = {detail["name"]: detail for detail in interpreter.get_input_details()}
    if not hasattr(interpreter, "shapes") or interpreter.shapes != [each.shape for each in feeds.values()]:
        for name, array in feeds.items():
            interpreter.resize_tensor_input(inputs[name]["index"], array.shape)
        interpreter.allocate_tensors()
        interpreter.shapes = [each.shape for each in feeds.values()]
    for name, array in feeds.items():
        interpreter.set_tensor(inputs[name]["index"], array)
    interpreter.invoke()
    return {
        # LiteRT does not hand out an empty tensor.
        each["name"]: interpreter.get_tensor(each["index"])
        if all(each["shape"])
        else np.zeros(each["shape"], each["dtype"])
        for each in interpreter.get_output_details()
    }


def run_litert(content, feeds):
    """Every real-valued tensor that an operator of the main subgraph makes, by name."""
    interpreter = litert(content, experimental_preserve_all_tensors=True)
    step(interpreter, feeds)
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
