"""Merges and cancels chains of reshapes."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.passes.matching import is_quantized, made_by, made_only_for_this_use, same_type
from mir.passes.shapes import constant_target, reshaped
from mir.rewrite import Rewriter, rule
from mir.symbolic.condition import at_least, prove


def as_view(value: Value) -> Value | None:
    """The operand whose elements `value` holds in the same order, if there is one."""
    op = value.producer
    if (
        not isinstance(op, ops.View | ops.Transpose)
        or op.x.quantization != value.quantization
        or op.fresh_symbols
    ):
        return None
    if isinstance(op, ops.Transpose):
        moved = [axis for axis in op.permutation if op.x.dims[axis] != 1]
        return op.x if moved == sorted(moved) else None
    return op.x


@rule(ops.View, ops.Transpose)
def merge_views(op: Operation, rewriter: Rewriter) -> None:
    middle = None if isinstance(op, ops.Identity) else as_view(op.output)
    source = None if middle is None else as_view(middle)
    if source is None:
        return
    rewriter.rely_on_sizes()
    if same_type(source, op.output):
        rewriter.replace(op, source)
    elif (target := constant_target(source, op.output.dims, op)) is not None:
        rewriter.replace(op, reshaped(rewriter, source, target, op.output))
    elif isinstance(op, ops.Reshape) and not _may_copy_a_dim(op):
        rewriter.replace(op, op.copy_with_inputs([source, op.shape]))


def _may_copy_a_dim(op: ops.Reshape) -> bool:
    sizes = op.shape.type.contents
    return op.zero_copies and not (
        sizes is not None
        and all(size is not None and (size == -1 or prove(at_least(size, 1))) for size in sizes)
    )


@rule(ops.View)
def cancel_views_around_unary(op: ops.View, rewriter: Rewriter) -> None:
    unary = made_only_for_this_use(op.x, ops.Unary)
    source = None if unary is None else as_view(unary.x)
    if unary is not None and source is not None and source.dims == op.output.dims and not is_quantized(op):
        rewriter.rely_on_sizes()
        rewriter.replace(op, unary.copy_with_inputs([source]))


@rule(ops.FullyConnected)
def skip_flattening_of_rows(op: ops.FullyConnected, rewriter: Rewriter) -> None:
    """Exporters flatten the leading axes for a Gemm, and restore them after it."""
    source = as_view(op.x)
    if source is None or op.output.use_count != 1 or not op.output.uses or not source.dims:
        return
    restored = op.output.uses[0].operation
    if not isinstance(restored, ops.View) or as_view(restored.output) is not op.output:
        return
    if source.dims[-1] == op.x.dims[-1] and restored.output.dims == (*source.dims[:-1], op.output.dims[-1]):
        rewriter.rely_on_sizes()
        rewriter.replace(restored, op.copy_with_inputs([source, *op.inputs[1:]]))


@rule(ops.View)
def skip_flattening_around_transpose(op: ops.View, rewriter: Rewriter) -> None:
    """The same, around a Transpose of the last two axes."""
    transpose = made_by(op.x, ops.Transpose)
    source = None if transpose is None else as_view(transpose.x)
    if transpose is None or source is None or min(source.rank, transpose.x.rank) < 2 or is_quantized(op):
        return
    if (
        transpose.permutation != _last_two_swapped(transpose.x.rank)
        or source.dims[-2:] != transpose.x.dims[-2:]
    ):
        return
    if op.output.dims[-2:] != transpose.output.dims[-2:] or op.fresh_symbols:
        return
    unswapped = (*op.output.dims[:-2], *source.dims[-2:])
    if source.dims != unswapped:
        is_freed = transpose.output.use_count == transpose.x.use_count == 1
        if not is_freed or (target := constant_target(source, unswapped)) is None:
            return
        source = reshaped(rewriter, source, target, source)
    rewriter.rely_on_sizes()
    rewriter.replace(op, rewriter.transpose(source, _last_two_swapped(source.rank)))


def _last_two_swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


@rule(ops.GatherND)
def gather_in_order_as_reshape(op: ops.GatherND, rewriter: Rewriter) -> None:
    """`x[arange(a)[:, None], arange(b)]` takes every slice in turn, as transformers does with masks."""
    indices = op.indices.constant
    if indices is None or not indices.size or op.batch_dims or is_quantized(op) or op.x.shape is None:
        return
    indexed = [size for size in op.x.dims[: indices.shape[-1]] if isinstance(size, int)]
    if len(indexed) < indices.shape[-1] or math.prod(indexed) != math.prod(indices.shape[:-1]):
        return
    in_order = np.moveaxis(np.indices(indexed), 0, -1).reshape(indices.shape)
    if np.array_equal(indices, in_order) and (target := constant_target(op.x, op.output.dims)) is not None:
        rewriter.rely_on_sizes()
        rewriter.replace(op, reshaped(rewriter, op.x, target, op.output))


RULES = (
    merge_views,
    cancel_views_around_unary,
    skip_flattening_of_rows,
    skip_flattening_around_transpose,
    gather_in_order_as_reshape,
)
