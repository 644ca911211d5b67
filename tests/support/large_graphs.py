"""Graphs of about `count` ops, each large in its own way. All leave the optimiser something to do."""

import numpy as np

import mir
from mir import ops


def deep(count):
    """One chain, with a constant of its own at every step."""
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", 4))
    for index in range(count // 4):
        x = graph.add(ops.Add(x, graph.constant(np.arange(4) + index, "float32")))
        x = graph.add(ops.Identity(graph.add(ops.Tanh(x))))
    graph.output(x, "y")
    return graph


def wide(count):
    """One value with many users, and one op with many operands."""
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", 4))
    parts = []
    for index in range(count // 4):
        scaled = graph.add(ops.Mul(x, graph.constant(np.arange(4) + index, "float32")))
        parts.append(graph.add(ops.Identity(graph.add(ops.Tanh(scaled)))))
    graph.output(graph.add(ops.Concat(*parts, axis=1)), "y")
    return graph


def outputs(count):
    """Many inputs and many outputs."""
    graph = mir.Graph()
    for index in range(count // 2):
        x = graph.input(f"x{index}", "float32", ("N", 4))
        graph.output(graph.add(ops.Identity(graph.add(ops.Tanh(x)))), f"y{index}")
    return graph


def symbols(count):
    """Many sizes that depend on data."""
    graph = mir.Graph()
    for index in range(count // 4):
        x = graph.input(f"x{index}", "float32", ("N",))
        found = graph.add(ops.Cast(graph.add(ops.NonZero(x)), dtype="float32"))
        graph.output(graph.add(ops.Identity(graph.add(ops.Tanh(found)))), f"y{index}")
    return graph


def constraints(count):
    """Many input symbols, each with a constraint."""
    graph = mir.Graph()
    for index in range(count // 5):
        x = graph.input(f"x{index}", "float32", (f"L{index}",))
        for shape in ((-1, 2), (-1, 1, 2)):
            x = graph.add(ops.Reshape(x, graph.constant(shape, "int64")))
        graph.output(graph.add(ops.Tanh(x)), f"y{index}")
    return graph


LARGE_GRAPHS = {build.__name__: build for build in (deep, wide, outputs, symbols, constraints)}
