"""An op that has no kernel, as a small graph of ops that may have one."""

from __future__ import annotations

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.graph.builder import Builder
from mir.graph.decompositions import decomposition_of, has_decomposition
from mir.graph.graph import Graph
from mir.graph.quantized import quantized
from mir.integer.products import integer_product
from mir.shapes.quantization import real_dtype_of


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
    b = Builder(op.output.graph.subgraph(op.name))
    inputs = [b.graph.typed_input(None, operand.type) for operand in op.inputs]
    reals = [b.add(ops.Dequantize(x, dtype=real_dtype_of(op))) if x.quantization else x for x in inputs]
    if not isinstance(op, ops.Requantize):
        reals = list(b.add_all(op.copy_with_inputs(reals, quantization=None, arithmetic="litert")))
    for result, real in zip(op.outputs, reals, strict=True):
        b.graph.output(
            quantized(b, real, result.quantization, op.arithmetic) if result.quantization else real
        )
    return b.graph
