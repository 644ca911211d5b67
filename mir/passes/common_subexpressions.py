"""Computes each thing once: equal ops on equal operands, equal constants, and equal sizes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable

from mir import ops
from mir.base.errors import MirError
from mir.core.attributes import hashable
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.folded_sizes import record_input_shapes
from mir.graph.graph import Graph

_SAMPLED_ELEMENTS = 16


def merge_common_subexpressions(graph: Graph) -> bool:
    changed = False
    first: dict[Hashable, Operation] = {}
    lookalikes = Counter(_glance(op) for op in graph.operations if isinstance(op, ops.Constant))
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            changed |= merge_common_subexpressions(subgraph)
        if not op.is_pure or op.subgraphs:
            continue
        # Most weights differ at a glance, which saves reading them whole.
        if isinstance(op, ops.Constant) and (_glance(op) is None or lookalikes[_glance(op)] == 1):
            continue
        earlier = first.setdefault(_key(op), op)
        if earlier is not op and not any(result.is_output for result in op.outputs):
            with contextlib.suppress(MirError):
                _merge(graph, op, earlier)
                changed = True
    return changed


def merge_equal_sizes(graph: Graph) -> bool:
    """Tensors whose symbolic contents are equal are equal, however they were computed."""
    changed = False
    first: dict[Hashable, Value] = {}
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            changed |= merge_equal_sizes(subgraph)
        for value in op.outputs:
            contents = value.type.contents
            if contents is None or None in contents or isinstance(op, ops.Constant) or value.is_output:
                continue
            sizes = tuple(graph.constraint_set.simplify(size) for size in contents if size is not None)
            earlier = first.setdefault((value.type, sizes), value)
            if earlier is not value and value.use_count and earlier.producer is not op:
                with contextlib.suppress(MirError):  # a user may need what is known of this very value
                    graph.replace_all_uses(value, earlier)
                    changed = True
    if changed and not graph.is_subgraph:
        record_input_shapes(graph)
    return changed


def _merge(graph: Graph, op: Operation, earlier: Operation) -> None:
    for old, new in zip(op.outputs, earlier.outputs, strict=True):
        graph.replace_all_uses(old, new)
    graph.erase(op)


def _key(op: Operation) -> Hashable:
    if isinstance(op, ops.Constant):
        return op.output.type, hashable(op.stored_array)
    return op.structural_key(), frozenset(op.inputs) if op.is_commutative else op.inputs


def _glance(op: ops.Constant) -> Hashable:
    array = op.stored_array
    return None if array is None else (array.shape, hashable(array.flat[:_SAMPLED_ELEMENTS]))
