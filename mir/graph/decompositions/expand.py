"""Replacing ops by their decompositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.base.errors import located
from mir.base.limits import MAX_NESTING
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.decompositions.activation import ActivationDecompositions
from mir.graph.decompositions.base import Results
from mir.graph.decompositions.einsum import EinsumDecompositions
from mir.graph.decompositions.elementwise import ElementwiseDecompositions
from mir.graph.decompositions.layout import LayoutDecompositions
from mir.graph.decompositions.linear import LinearDecompositions
from mir.graph.decompositions.normalization import NormalizationDecompositions
from mir.graph.decompositions.recurrent import RecurrentDecompositions
from mir.graph.decompositions.reduction import ReductionDecompositions
from mir.graph.decompositions.sampling import SamplingDecompositions
from mir.graph.decompositions.special import SpecialDecompositions
from mir.graph.graph import Graph


class Decomposer(
    ActivationDecompositions,
    EinsumDecompositions,
    ElementwiseDecompositions,
    LayoutDecompositions,
    LinearDecompositions,
    NormalizationDecompositions,
    RecurrentDecompositions,
    ReductionDecompositions,
    SamplingDecompositions,
    SpecialDecompositions,
):
    def visit_Custom(self, op: ops.Custom, *operands: Value) -> Results:
        return op.decompose(self.b, *operands)


def has_decomposition(op: Operation) -> bool:
    """Arithmetic on quantized tensors has none, since each step would round: dequantize it first."""
    if isinstance(op, ops.Custom):
        return type(op).decompose is not ops.Custom.decompose
    values = op.inputs + op.outputs
    return (
        Decomposer.handles(type(op))
        and all(value.dtype is not None for value in values)
        and (isinstance(op, ops.Elementwise) or all(value.shape is not None for value in values))
        and getattr(Decomposer.method_for(type(op)), "applies", bool)(op)
        and not any(value.type.containers for value in values)
        and (op.moves_elements or all(value.quantization is None for value in values))
    )


def expand(builder: Builder, op: Operation, operands: Sequence[Value]) -> list[Value]:
    """Add the decomposition of `op` on `operands`, and give its results. It may hold composite ops."""

    def widened(x: Value) -> Value:
        is_narrow = x.dtype is not None and is_float(x.dtype) and x.dtype.itemsize < 4
        return builder.cast(x, np.float32) if is_narrow and not op.keeps_scale else x

    with located(op.label):
        made = Decomposer(builder).visit(op, *map(widened, operands))
        results = [made] if isinstance(made, Value) else list(made)
    if len(results) != len(op.outputs):
        op.reject(f"has {len(op.outputs)} results, but its decomposition gives {len(results)}.")
    for index, declared in enumerate(op.outputs):
        if declared.dtype is not None:
            results[index] = builder.cast(results[index], declared.dtype)
        if not builder.graph.are_compatible(declared.type, results[index].type):
            op.reject(f"gives {declared.type}, but its decomposition gives {results[index].type}.")
    return results


def decomposition_of(op: Operation) -> Graph:
    """A graph of its own from the op's operands to its results, for a visitor to walk in the op's place."""
    builder = Builder(op.output.graph.subgraph(op.name), origin=op.origin)
    inputs = [builder.graph.typed_input(None, operand.type) for operand in op.inputs]
    for result in expand(builder, op, inputs):
        builder.graph.output(result)
    return builder.graph


def decompose(graph: Graph, is_supported: Callable[[Operation], bool]) -> bool:
    """Replace in place each op that is not supported and has a decomposition. Says whether there was one."""
    changed = False
    pending = [(op, 0) for op in reversed(graph.operations)]
    while pending:
        op, depth = pending.pop()
        for subgraph in op.subgraphs.values():
            changed |= decompose(subgraph, is_supported)
        if not has_decomposition(op) or is_supported(op):
            continue
        if depth > MAX_NESTING:
            op.reject("decomposes into itself. Write its decomposition with simpler ops.")
        builder = Builder(graph, before=op, origin=op.origin)
        for old, new in zip(op.outputs, expand(builder, op, op.inputs), strict=True):
            graph.replace_all_uses(old, new)
        graph.erase(op)
        for added in reversed(builder.added):
            added.name = added.name or op.name
            pending.append((added, depth + 1))
        changed = True
    return changed
