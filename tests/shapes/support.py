"""Inferred types against what kernels really give."""

import itertools

import numpy as np

import mir
from mir import ops
from mir.backends.interpreter.executor import InterpreterExecutor
from mir.graph.builder import END, Builder
from mir.symbolic.dim import Dim, evaluate, symbols_in
from tests.support.random_graphs import accepts


class Sketch(Builder):
    """A builder for tests, in which `tensor("N", 3)` is a new input."""

    def __init__(self):
        super().__init__(mir.Graph())

    def tensor(self, *shape, dtype="float32"):
        return self.graph.input(f"x{len(self.graph.inputs)}", dtype, shape)

    def indices(self, *shape):
        return self.tensor(*shape, dtype="int64")

    def cut(self, x, axis, start):
        """`x[start:]` on one axis, which may leave nothing."""
        return self.add(ops.Slice(x, *(self.ints([n]) for n in (start, END, 1)), axes=(axis,)))

    def dim(self, name):
        """An int64 scalar that holds the value of a symbol."""
        return self.size(self.tensor(name), 0)


def run_kernels(graph, feeds):
    """Every value, computed op by op with no regard for the graph's constraints."""
    arrays = {value: feeds[value.name] for value in graph.inputs}
    for op in graph.operations:
        results = InterpreterExecutor.evaluate(op, [arrays[operand] for operand in op.inputs])
        arrays.update(zip(op.outputs, results, strict=True))
    return arrays


def assert_types_hold(arrays, sizes=()):
    """Each dim and each known element is the real one. Gives the values of the symbols."""
    sizes = dict(sizes)
    tensors = [(value, array) for value, array in arrays.items() if not value.type.containers]
    for value, array in tensors:
        for dim, size in zip(value.shape or (), array.shape, strict=False):
            if isinstance(dim, Dim) and dim.name:
                sizes.setdefault(dim.name, size)
    for value, array in tensors:
        place = f"{value.producer} gives {value} at {sizes}"
        assert value.dtype is None or value.dtype == array.dtype, place
        if value.shape is not None:
            assert tuple(evaluate(dim, sizes) for dim in value.shape) == array.shape, place
        for known, element in zip(value.type.contents or (), array.flat, strict=False):
            assert known is None or evaluate(known, sizes) == element, f"{place}: {known}"
        if value.type.span and array.size:
            assert [evaluate(end, sizes) for end in value.type.span] == [array.min(), array.max()], place
    return sizes


def size_grid(graph, largest):
    names = sorted({name for value in graph.inputs for dim in value.shape for name in symbols_in(dim)})
    for values in itertools.product(range(1, largest + 1), repeat=len(names)):
        yield dict(zip(names, values, strict=True))


def feeds_at(graph, sizes):
    """Floats of both signs with some zeros; integers are 0, which is an index into anything."""
    rng = np.random.default_rng(sum(sizes.values()))
    feeds = {}
    for value in graph.inputs:
        shape = [evaluate(dim, sizes) for dim in value.shape]
        array = np.zeros(shape) if value.dtype.kind in "iu" else rng.integers(-1, 2, shape)
        feeds[value.name] = np.asarray(array).astype(value.dtype)
    return feeds


def assert_exact(graph, all_sizes):
    """The constraints hold just where the kernels run, and there the types are right."""
    runs = 0
    for sizes in all_sizes:
        try:
            arrays = run_kernels(graph, feeds_at(graph, sizes))
        except mir.MirError as error:
            assert not accepts(graph, sizes), f"{sizes} is accepted, but {error}"
        else:
            bound = assert_types_hold(arrays, sizes)
            assert accepts(graph, bound), f"{bound} runs, but {graph.constraint_set}"
            runs += 1
    assert runs
