"""A written file, as its tables and as LiteRT runs it."""

import numpy as np

import mir
from mir.backends.tflite.file import Model, numbers
from mir.base.mapping import map_file
from mir.graph.builder import Builder

from ..oracle import litert, step

KERNELS = ("reference", "xnnpack")
ALL_KERNELS = (*KERNELS, "optimized")


class Written:
    def __init__(self, graph, folder, suffix=".tflite", **options):
        self.path = folder / f"written{suffix}"
        mir.save(graph, self.path, **options)
        self.model = tables_of(self.path)
        self.main = self.model.subgraphs[0]
        self.operators = operators_of(self.model)
        self.versions = {self.model.operator_type(op): self.model.version(op) for op in self.main.operators}
        self.rank = max(len(numbers(x.shape)) for subgraph in self.model.subgraphs for x in subgraph.tensors)

    def run(self, feeds, kernels="reference"):
        return step(litert(self.path.read_bytes(), kernels), feeds)

    def assert_gives(self, feeds, expected, tolerance=1e-4, kernel_sets=KERNELS):
        """`expected` holds each output in order."""
        for kernels in kernel_sets:
            for actual, wanted in zip(self.run(feeds, kernels).values(), expected, strict=True):
                wanted = np.asarray(wanted)
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
                np.testing.assert_allclose(
                    actual.astype(float), wanted.astype(float), 0, tolerance, err_msg=kernels
                )


def tables_of(path):
    return Model(map_file(path))


def operators_of(model):
    return [model.operator_type(op) for subgraph in model.subgraphs for op in subgraph.operators or ()]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def graph_of(build, **inputs):
    """`build(builder, *inputs)` gives the output. An input is its shape, or a dtype and a shape."""
    b = Builder(mir.Graph())
    types = {
        name: given if isinstance(given[-1], tuple) else ("float32", given) for name, given in inputs.items()
    }
    b.graph.output(build(b, *(b.graph.input(name, *type) for name, type in types.items())), "y")
    return b.graph
