"""Many small cases share one graph, since each graph costs a run of the C compiler."""

import numpy as np

import mir
from mir import ops
from mir.core.quantization import Quantization
from mir.symbolic.dim import evaluate
from tests.support.checks import assert_close


class Cases:
    """A graph being built, and inputs for it. `cases.Relu(x)` adds an op; arrays become constants."""

    def __init__(self, seed=0):
        self.graph = mir.Graph()
        self.rng = np.random.default_rng(seed)
        self.given = {}

    def __getattr__(self, op_name):
        def add(*operands, **attributes):
            values = [x if isinstance(x, mir.Value) else self.graph.constant(x) for x in operands]
            return self.graph.add(getattr(ops, op_name)(*values, **attributes))

        return add

    def input(self, *shape, dtype="float32", quantization=None):
        return self.graph.input(f"x{len(self.graph.inputs)}", dtype, shape, quantization=quantization)

    def data(self, array, dtype="float32"):
        array = np.asarray(array, dtype)
        value = self.input(*array.shape, dtype=dtype)
        self.given[value.name] = array
        return value

    def weights(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def quantized(self, *shape, dtype="int8", scale=0.05, zero_point=3):
        return self.input(*shape, dtype=dtype, quantization=Quantization(dtype, scale, zero_point))

    def check(self, *values):
        for value in values:
            self.graph.output(value, f"{len(self.graph.outputs)} {value.producer.type_name}")

    def feeds(self, **sizes):
        feeds = {}
        for value in self.graph.inputs:
            shape = [evaluate(size, sizes) for size in value.shape]
            if value.dtype.kind == "f":
                feeds[value.name] = self.rng.standard_normal(shape).astype(value.dtype)
            else:
                feeds[value.name] = self.rng.integers(0, 2 if value.dtype == bool else 256, shape).astype(
                    value.dtype
                )
        return feeds | self.given


def assert_agrees(compiled, feeds, *, all_compiled=True):
    """The interpreter is the reference. It must not be what gave both results."""
    assert_close(compiled(feeds), mir.run(compiled.graph, feeds))
    if all_compiled:
        left = [(step.name, step.fallback) for step in compiled.profile(feeds) if step.fallback]
        assert not left, left


def side_by_side(graphs_and_feeds):
    """One graph that computes them all, and its feeds. Symbols of one name must have one value."""
    whole, all_feeds = mir.Graph(), {}
    for label, (graph, feeds) in graphs_and_feeds.items():
        twins = {value: whole.typed_input(f"{label}/{value.name}", value.type) for value in graph.inputs}
        all_feeds |= {f"{label}/{name}": array for name, array in feeds.items()}
        for op in graph.operations:
            twin = op.copy_with_inputs(twins[operand] for operand in op.inputs)
            whole.add(twin)
            twins.update(zip(op.outputs, twin.outputs))
        for at, output in enumerate(graph.outputs):
            whole.output(twins[output], f"{label}/output{at}")
    return whole, all_feeds
