"""An op that has no kernel, as a small graph of ops that may have one."""

from __future__ import annotations

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.graph.builder import Builder
from mir.graph.decompositions import decomposition_of, has_decomposition
from mir.graph.graph import Graph
from mir.integer.products import integer_product
from mir.passes.lower_quantization import lower_quantization

from ..ir.views import FLOAT, HALVES


def computes_on_halves(op: Operation) -> bool:
    """Whether it takes float16 or bfloat16 numbers and does more than move or convert them."""
    if isinstance(op, ops.Cast | ops.Bitcast | ops.StateAccess | ops.Shape) or op.subgraphs:
        return False
    only_moves = op.moves_elements and not isinstance(op, ops.Select)
    if isinstance(op, ops.Scatter | ops.UpdateCache):
        only_moves = op.attributes.get("combine", "replace") == "replace"
    return not only_moves and any(value.dtype in HALVES for value in op.inputs + op.outputs)


def expansion_of(op: Operation) -> Graph | None:
    """A graph from the op's operands to its results, or None if the op is primitive."""
    try:
        if op.computes_in_floats:
            # Float sums of a product's real numbers would round otherwise than its integer sums.
            return _in_floats(op) if integer_product(op) is None else None
        if computes_on_halves(op):
            return _in_float32(op)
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


def _in_float32(op: Operation) -> Graph | None:
    """The op on float32 operands, with each result rounded once, as the interpreter does."""
    if not op.is_pure or not op.is_builtin:
        return None
    b = Builder(op.outputs[0].graph.subgraph(op.name))
    operands = [b.graph.typed_input(None, operand.type) for operand in op.inputs]
    twin = op.copy_with_inputs([b.cast(x, FLOAT) if x.dtype in HALVES else x for x in operands])
    results = b.add_all(twin)
    if computes_on_halves(twin):  # an attribute names the type
        return None
    for result, original in zip(results, op.outputs, strict=True):
        b.graph.output(b.cast(result, original.known_dtype) if original.dtype in HALVES else result)
    return b.graph
