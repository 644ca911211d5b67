"""Respells float ops that have no integer kernel with ones that do."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.graph.decompositions import decompose
from mir.passes import activations, affine, constants, identities
from mir.passes.dead_code import remove_dead_code
from mir.passes.matching import made_by
from mir.quantizer.job import Job
from mir.rewrite import Rewriter, apply_rules, rule


@rule(ops.Div)
def multiply_by_the_reciprocal(op: ops.Div, rewriter: Rewriter) -> None:
    if op.output.dtype == np.float32 and (divisor := op.b.constant) is not None and divisor.all():
        rewriter.replace(op, rewriter.times(op.a, rewriter.constant(1 / divisor)))


@rule(ops.Neg)
def multiply_by_minus_one(op: ops.Neg, rewriter: Rewriter) -> None:
    if op.output.dtype == np.float32:
        rewriter.replace(op, rewriter.times(op.x, -1))


@rule(ops.Pow)
def square_by_multiplying(op: ops.Pow, rewriter: Rewriter) -> None:
    if op.output.dtype == np.float32 and op.b.shape == () and op.b.constant == 2:
        rewriter.replace(op, rewriter.times(op.a, op.a))


@rule(ops.AdaptiveAvgPool)
def pool_with_a_fixed_window(op: ops.AdaptiveAvgPool, rewriter: Rewriter) -> None:
    sizes, wanted = (op.split_dims(value.dims)[2] for value in (op.x, op.output))
    if all(size == 1 for size in wanted):
        return rewriter.replace(op, ops.GlobalAvgPool(op.x, data_format=op.data_format))
    pairs = [(a, b) for a, b in zip(sizes, wanted, strict=True) if isinstance(a, int) and isinstance(b, int)]
    if len(pairs) == len(sizes) == 2 and all(a % b == 0 for a, b in pairs):
        window = [a // b for a, b in pairs]
        rewriter.rely_on_sizes()
        rewriter.replace(
            op, ops.AvgPool2D(op.x, window_size=window, strides=window, data_format=op.data_format)
        )


@rule(ops.AvgPool)
def average_the_whole_plane(op: ops.AvgPool, rewriter: Rewriter) -> None:
    """A mean may have a range of its own, far narrower than its operand's, where a pool may not."""
    is_plain = (
        op.padding == "explicit" and not any(op.padding_before + op.padding_after) and op.divisor is None
    )
    if is_plain and op.split_dims(op.x.dims)[2] == op.window_size and max(op.dilations) == 1:
        rewriter.rely_on_sizes()
        rewriter.replace(op, ops.GlobalAvgPool(op.x, data_format=op.data_format))


@rule(ops.AvgPool)
def pad_before_pooling(op: ops.AvgPool, rewriter: Rewriter) -> None:
    """The integer kernel never counts padding."""
    is_padded = any(op.padding_before + op.padding_after)
    if op.include_pad and op.padding == "explicit" and (op.rounding == "floor" or not is_padded):
        before, after = (op.join_dims(0, 0, side) for side in (op.padding_before, op.padding_after))
        x = rewriter.pad(op.x, before, after) if is_padded else op.x
        rewriter.replace(op, op.copy_with_inputs([x], include_pad=False, padding_before=(), padding_after=()))


@rule(ops.Resize)
def resize_to_sizes(op: ops.Resize, rewriter: Rewriter) -> None:
    """The integer kernel interpolates along two axes, to given sizes."""
    if op.mode != "linear" or op.region is not None or op.aspect_ratio != "stretch":
        return
    old, new = op.x.dims, op.output.dims
    axes = [axis for axis in op.axes if old[axis] != new[axis]]
    scales = op.target.constant if op.target.known_dtype.kind == "f" else None
    is_half_pixel = op.coordinates == "pytorch_half_pixel" and all(new[axis] != 1 for axis in axes)
    if len(axes) != 2 or (scales is None and op.target.known_dtype.kind == "f"):
        return
    places = [op.axes.index(axis) for axis in axes]
    if scales is not None and np.all(scales == np.floor(scales)):
        counts = [
            rewriter.calculate(ops.Mul, rewriter.size(op.x, op.axes[i]), int(scales[i])) for i in places
        ]
        target = rewriter.ints(counts)
    elif scales is None and (len(op.axes) > 2 or is_half_pixel):
        target = rewriter.gather(op.target, rewriter.ints(places), 0)
    else:
        return
    rewriter.rely_on_sizes()
    coordinates = "half_pixel" if is_half_pixel else op.coordinates
    rewriter.replace(op, op.copy_with_inputs([op.x, target], axes=axes, coordinates=coordinates))


@rule(ops.Min, ops.Max)
def clip_at_a_number(op: ops.Binary, rewriter: Rewriter) -> None:
    for x, bound in (op.inputs, op.inputs[::-1]):
        if op.output.dtype == np.float32 and bound.shape == () and (number := bound.constant) is not None:
            side: dict[str, Any] = {"min" if isinstance(op, ops.Max) else "max": float(number)}
            inner = made_by(x, ops.Clip)
            if inner is not None and all(getattr(inner, name) is None for name in side):
                return rewriter.replace(op, inner.copy_with_inputs([inner.x], **side))
            return rewriter.replace(op, ops.Clip(x, **side))


_RULES = (
    *(multiply_by_the_reciprocal, multiply_by_minus_one, square_by_multiplying, clip_at_a_number),
    *(pool_with_a_fixed_window, average_the_whole_plane, pad_before_pooling, resize_to_sizes),
    *(constants.fold_constant, identities.remove_neutral_element, activations.raise_relu),
    *(affine.fold_into_previous_layer, affine.fold_scale_into_next_layer),
)


def prepare(job: Job) -> None:
    """A HardSigmoid after a layer, for one, goes into its weights and leaves only a Clip."""

    def is_changeable(op: Operation) -> bool:
        return op.graph is job.graph and op not in job.kept

    def stays(op: Operation) -> bool:
        is_composite = isinstance(op, ops.HardSigmoid | ops.BatchNorm | ops.GlobalPool | ops.Custom)
        return not is_composite or not is_changeable(op)

    @rule(Operation, name="prepare_for_integers")
    def apply_where_allowed(op: Operation, rewriter: Rewriter) -> None:
        for each in _RULES:
            is_root = any(not isinstance(root, str) and isinstance(op, root) for root in each.roots)
            if is_root and not rewriter.changed and is_changeable(op):
                each.match_and_rewrite(op, rewriter)

    for _ in range(2):  # each may give the other more to do
        decompose(job.graph, stays)
        apply_rules(job.graph, [apply_where_allowed])
    remove_dead_code(job.graph)
