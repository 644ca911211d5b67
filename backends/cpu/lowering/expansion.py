"""An op that has no kernel, as a small graph of ops that may have one."""

from __future__ import annotations

from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.graph.builder import Builder
from mir.graph.decompositions import decomposition_of, has_decomposition
from mir.graph.graph import Graph
from mir.integer.products import integer_product
from mir.passes.lower_quantization import lower_quantization


def expansion_of(op: Operation) -> Graph | None:
    """A graph from the op's operands to its results, or None if the op is primitive."""
    try:
        if op.computes_in_floats:
            # Float sums of a product's real numbers would round otherwise than its integer sums.
            return _in_floats(op) if integer_product(op) is None else None
        return decomposition_of(op) if has_decomposition(op) else None
    except MirError:
        return None  # the interpreter reports it, if the op ever runs


def _in_floats(op: Operation) -> Graph:
    """Dequantize, the float op, and Quantize."""
    graph = op.output.graph.subgraph(op.name)
    twin = op.copy_with_inputs([graph.typed_input(None, operand.type) for operand in op.inputs])
    for result in Builder(graph).add_all(twin):
        graph.output(result)
    lower_quantization(graph)
    return graph
