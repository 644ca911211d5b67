"""Tries the rules on each op, and again on the ops that they add."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.decompositions import expand, has_decomposition
from mir.graph.graph import Graph
from mir.passes.constants import GROWTH_BUDGET_BYTES, computed
from mir.passes.matching import is_quantized, made_by
from mir.symbolic.dim import all_static, product

from ...tensors import widening_of
from ..emit import OperatorEmitter
from ..emit.base import Target
from ..emit.visitor import fits_int32, is_typed
from ..ranges import LARGEST_SIZE, Range
from .base import Replacement
from .detection import DetectionRules
from .elementwise import ElementwiseRules
from .image import ImageRules
from .indexing import IndexingRules
from .layout import LayoutRules
from .linear import LinearRules
from .quantized import QuantizedRules
from .ranks import RankRules
from .reduction import ReductionRules
from .windows import WindowRules

_DEEPEST_REWRITE = 40
"""Each rule leads to simpler ops, and the longest chain of them is about a dozen."""


class OperatorRules(
    DetectionRules,
    ElementwiseRules,
    ImageRules,
    IndexingRules,
    LayoutRules,
    LinearRules,
    ReductionRules,
    WindowRules,
):
    """No two of these families have a rule for the same op."""


def legalize(graph: Graph, target: Target) -> None:
    """Edits in place. An op that has no form in TFLite becomes a Foreign op that says why."""
    pending = [(op, 0) for op in reversed(graph.operations)]
    while pending:
        op, depth = pending.pop()
        if op.graph is None or isinstance(op, ops.Constant | ops.Foreign) or not op.is_used:
            continue
        builder = Builder(graph, before=op, origin=op.origin)
        try:
            if depth > _DEEPEST_REWRITE:
                raise MirError("it decomposes into itself")
            with builder.attempt():
                made = _rewritten(builder, op, target)
        except MirError as error:
            types, reason = tuple(y.type for y in op.outputs), str(error).rstrip(".")
            made = builder.add_all(
                ops.Foreign(*op.inputs, op_type=op.type_name, result_types=types, reason=reason)
            )
        if made is None:
            continue
        for old, new in zip(op.outputs, [made] if isinstance(made, Value) else made, strict=True):
            graph.replace_all_uses(old, new)
        graph.erase(op)
        for added in reversed(builder.added):
            added.name = added.name or op.name
            pending.append((added, depth + 1))
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            copy_constants_inside(op, subgraph)
            if isinstance(op, ops.Loop):
                target.ranges.assume(subgraph.inputs[0], Range(0, LARGEST_SIZE))
            legalize(subgraph, target)


def _rewritten(builder: Builder, op: Operation, target: Target) -> Replacement:
    if not all(map(is_typed, op.inputs + op.outputs)):
        return None
    sizes = [size for y in op.outputs for size in y.dims]
    if isinstance(op, ops.Window):
        sizes += [size for each in op.attributes.values() if isinstance(each, tuple) for size in each]
    if not fits_int32(sizes):
        raise MirError("its sizes do not fit TFLite's 32 bits")
    made: Replacement
    if (made := _folded(builder, op)) is not None:
        return made
    is_integer_op = is_quantized(op) or op.computes_in_floats
    if is_integer_op and op.is_builtin and not op.ignores_quantization:
        made = QuantizedRules(builder, target).visit(op)
    if made is None and isinstance(op, ops.LinearQuantization | ops.DynamicQuantize):
        made = QuantizedRules(builder, target).visit(op)
    if made is None and op.is_builtin:
        made = OperatorRules(builder, target).visit(op)
    if made is None and not OperatorEmitter.has_operator_for(op):
        return expand(builder, op, op.inputs) if has_decomposition(op) else None
    return RankRules(builder, target).rewritten(op) if made is None else made


def _folded(builder: Builder, op: Operation) -> Sequence[Value] | None:
    """What depends on constants alone is computed now. Narrow weights are moved, but never widened."""
    if not op.inputs or not op.is_pure or op.subgraphs:
        return None
    if all(0 in y.dims and all_static(y.dims) for y in op.outputs):  # XNNPACK fails on some empty tensors.
        return [
            builder.constant(np.zeros(all_static(y.dims) or (), y.dtype), quantization=y.quantization)
            for y in op.outputs
        ]
    if isinstance(op, ops.View | ops.Transpose) and (widening := widening_of(op.x)) is not None:
        if widening.inputs[0].quantization and widening.inputs[0].quantization.block_size:
            return None
        try:
            with builder.attempt():
                moved = builder.add(op.copy_with_inputs([widening.inputs[0], *op.inputs[1:]]))
        except MirError:  # It would move the elements away from their scales.
            return None
        return builder.add_all(widening.copy_with_inputs([moved]))
    if not all(made_by(x, ops.Constant) for x in op.inputs) or widening_of(op.output) is not None:
        return None
    if any(x.quantization for x in op.inputs) and is_float(op.output.known_dtype):
        return None
    counts = all_static([product(value.dims) for value in op.inputs + op.outputs])
    given = len(op.inputs)
    if counts is None or sum(counts[given:]) > 2 * sum(counts[:given]) + GROWTH_BUDGET_BYTES:
        return None
    try:
        arrays = [array for y in op.outputs if (array := computed(y, 1)) is not None]
    except MirError:  # That matters only if it ever runs.
        return None
    results = [builder.constant(array, quantization=y.quantization) for array, y in zip(arrays, op.outputs)]
    return results if len(results) == len(op.outputs) else None


def copy_constants_inside(op: Operation, subgraph: Graph) -> None:
    """Kernels and delegates treat a tensor as a weight only in the subgraph that holds it."""
    if isinstance(op, ops.If):
        pairs = list(zip(op.captured, subgraph.inputs, strict=True))
    else:
        first = op.carried_count + 2 if isinstance(op, ops.Loop) else len(op.inputs)
        pairs = list(zip(op.inputs[first:], subgraph.inputs[first:], strict=True))
    for outer, inner in pairs:
        widening = widening_of(outer)
        constant = made_by(outer if widening is None else widening.inputs[0], ops.Constant)
        if constant is not None and inner.use_count:
            builder = Builder(subgraph, before=next(iter(subgraph.operations), None))
            copy = builder.add(constant.copy_with_inputs([]))
            subgraph.replace_all_uses(
                inner, builder.add(widening.copy_with_inputs([copy])) if widening else copy
            )
