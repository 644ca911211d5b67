"""Sinks transposes toward the outputs, where they meet, merge and cancel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.passes.matching import made_by, made_only_for_this_use
from mir.passes.reshapes import as_view
from mir.rewrite import Rewriter, rule
from mir.symbolic.dim import all_static

Permutation = tuple[int, ...]


def inverse(permutation: Sequence[int]) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def data_operands(op: Operation) -> tuple[Value, ...]:
    return op.inputs if isinstance(op, ops.Elementwise | ops.Concat) else op.inputs[:1]


def can_pass(op: Operation, permutation: Permutation) -> bool:
    """Whether a Transpose on the op's operands can go behind it instead."""
    values = (*data_operands(op), *op.outputs)
    return (
        op.takes_any_axis_order
        and all(value.shape is not None for value in values)
        and max(value.rank for value in data_operands(op)) == len(permutation)
        and not any(value.quantization and value.quantization.axis is not None for value in values)
        and not (isinstance(op, ops.LinearQuantization) and op.block_size is not None)
        and not (isinstance(op, ops.Gather) and (op.batch_dims or len(op.indices.shape or ()) != 1))
        and not op.fresh_symbols
    )


def permuted(builder: Builder, x: Value, permutation: Permutation) -> Value:
    """x transposed, through any Transpose that made it. One of lower rank first gets its leading 1s."""
    if x.rank < len(permutation):
        if x.rank == 0 or (made_by(x, ops.Constant) and all(size == 1 for size in x.dims)):
            return x
        x = builder.unsqueeze(x, range(len(permutation) - x.rank))
    if (inner := made_by(x, ops.Transpose)) is not None and inner.x.quantization == x.quantization:
        return builder.transpose(inner.x, [inner.permutation[axis] for axis in permutation])
    return builder.transpose(x, permutation)


def with_transpose_behind(builder: Builder, op: Operation, permutation: Permutation) -> list[Value]:
    """The op's results, computed in the axis order from which `permutation` leads to its own."""
    undo = inverse(permutation)
    operands = [permuted(builder, x, undo) for x in data_operands(op)]
    others = op.inputs[len(operands) :]
    if isinstance(op, ops.Pad):
        others = (*(builder.gather(side, builder.ints(undo), 0) for side in others[:2]), *others[2:])
    changes: dict[str, object] = {}
    if (axis := op.attributes.get("axis")) is not None:
        changes["axis"] = permutation[axis]
    if (axes := op.attributes.get("axes")) is not None:
        changes["axes"] = [permutation[axis] for axis in axes]
    results = builder.add_all(op.copy_with_inputs([*operands, *others], **changes))
    if isinstance(op, ops.Reduce) and not op.keep_dims:
        reduced = op.reduced_axes(len(permutation))
        kept = [source for axis, source in enumerate(permutation) if axis not in reduced]
        permutation = tuple(sorted(kept).index(source) for source in kept)
    return [builder.transpose(result, permutation) for result in results]


@rule(ops.Transpose, priority=1)
def merge_transposes(op: ops.Transpose, rewriter: Rewriter) -> None:
    inner = made_by(op.x, ops.Transpose)
    is_identity = op.permutation == tuple(range(len(op.permutation)))
    if op.x.quantization == op.output.quantization and (
        is_identity or (inner and inner.x.quantization == op.x.quantization)
    ):
        rewriter.replace(op, permuted(rewriter, op.x, op.permutation))


@rule(Operation, priority=-1)
def sink_transpose(op: Operation, rewriter: Rewriter) -> None:
    if op.takes_any_axis_order and not _sums_floats(op):
        _sink(op, rewriter)


@rule(ops.Reduce, ops.Softmax, ops.LogSoftmax, priority=-1, exact=False)
def sink_transpose_through_sum(op: Operation, rewriter: Rewriter) -> None:
    """The order of the terms follows the layout."""
    if _sums_floats(op):
        _sink(op, rewriter)


def _sums_floats(op: Operation) -> bool:
    if op.only_compares:
        return False
    return isinstance(op, ops.Reduce | ops.Softmax | ops.LogSoftmax) and is_float(op.x.known_dtype)


def _sink(op: Operation, rewriter: Rewriter) -> None:
    """Only where that leaves no more transposes than there were."""
    variables = {x for x in data_operands(op) if made_by(x, ops.Constant) is None}
    transposes = [transpose for x in variables if (transpose := made_by(x, ops.Transpose))]
    if not transposes or len(transposes) < len(variables) or len(op.outputs) > 1:
        return
    if isinstance(op, ops.Resize) and op.mode != "nearest":
        return  # engines interpolate only along the axes where images have their pixels
    permutation = transposes[0].permutation
    if any(
        each.permutation != permutation or each.x.quantization != each.output.quantization
        for each in transposes
    ):
        return
    if any(
        x.constant is None or (x.use_count > 1 and x.constant.size > 4096)
        for x in set(data_operands(op)) - variables
    ):
        return  # the constant's own Transpose would not fold
    frees_one = any(x.use_count == op.inputs.count(x) for x in variables)
    if frees_one and can_pass(op, permutation):
        rewriter.replace(op, with_transpose_behind(rewriter, op, permutation))


@rule(ops.FullyConnected, exact=False)
def fold_transpose_into_weight(op: ops.FullyConnected, rewriter: Rewriter) -> None:
    """A layer on a flattened, transposed tensor can reorder its weight's columns instead."""
    image = as_view(op.x) if op.x.use_count == 1 else None
    transpose = None if image is None else made_only_for_this_use(image, ops.Transpose)
    if image is None or transpose is None:
        return
    if image.rank < 2 or transpose.permutation[0] != 0 or op.x.rank != 2:
        return
    if op.weight.quantization and (op.weight.quantization.axis or op.weight.quantization.block_size):
        return  # its scales vary along the columns
    weight, features = op.weight.constant, all_static(image.dims[1:])
    if weight is None or not weight.size or op.weight.use_count > 1 or features is None:
        return
    if np.prod(features) != weight.shape[1] or transpose.x.quantization != op.x.quantization:
        return
    reordered = weight.reshape(-1, *features).transpose(inverse(transpose.permutation)).reshape(weight.shape)
    rewriter.rely_on_sizes()
    x = rewriter.add(ops.Flatten(transpose.x, first=1))
    new_weight = rewriter.constant(reordered, quantization=op.weight.quantization)
    rewriter.replace(op, op.copy_with_inputs([x, new_weight, *op.inputs[2:]]))


RULES = (merge_transposes, sink_transpose, sink_transpose_through_sum, fold_transpose_into_weight)
