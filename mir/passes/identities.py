"""Removes ops that change nothing, and merges neighbours that one op can do."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.integer.stored import clip_is_idle
from mir.passes.matching import (
    is_mild_factor,
    is_quantized,
    is_wide_float,
    made_by,
    made_only_for_this_use,
    same_type,
    single_number,
    unscaled,
    with_constant,
    with_number,
)
from mir.rewrite import Rewriter, rule

_NEUTRAL_ELEMENTS: dict[type[Operation], int] = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1}
_READS_THE_SIGN_OF_ZERO = (ops.Reciprocal, ops.Rsqrt, ops.Atan2, ops.Bitcast, ops.FloorDiv)
_MOST_VALUES_SEARCHED = 256


@rule(ops.Identity, priority=5)
def remove_identity(op: ops.Identity, rewriter: Rewriter) -> None:
    if op.x.quantization == op.output.quantization:
        rewriter.replace(op, op.x)


@rule(ops.Cast, ops.Bitcast, ops.Requantize, priority=5)
def remove_op_that_keeps_the_dtype(op: Operation, rewriter: Rewriter) -> None:
    if same_type(op.inputs[0], op.output) and not _saturates(op):
        rewriter.replace(op, op.inputs[0])


@rule(ops.View, ops.Broadcast, ops.Tile, ops.Split, priority=5)
def remove_op_that_keeps_the_shape(op: Operation, rewriter: Rewriter) -> None:
    """These ops can only change a tensor by changing its shape."""
    if len(op.outputs) == 1 and not isinstance(op, ops.Identity) and same_type(op.inputs[0], op.output):
        rewriter.rely_on_sizes()
        rewriter.replace(op, op.inputs[0])


def _saturates(op: Operation) -> bool:
    return isinstance(op, ops.Cast) and op.saturate and op.dtype.name.startswith("float8")


@rule(ops.Slice, priority=5)
def remove_whole_slice(op: ops.Slice, rewriter: Rewriter) -> None:
    steps = rewriter.inferred_ints(op.steps)
    if steps is not None and min(steps, default=1) > 0 and same_type(op.x, op.output):
        rewriter.rely_on_sizes()
        rewriter.replace(op, op.x)


@rule(ops.Pad, priority=5)
def remove_empty_pad(op: ops.Pad, rewriter: Rewriter) -> None:
    sides = [rewriter.inferred_ints(side) for side in (op.before, op.after)]
    if all(side is not None and not any(side) for side in sides) and same_type(op.x, op.output):
        rewriter.replace(op, op.x)


@rule(*_NEUTRAL_ELEMENTS, priority=5)
def remove_neutral_element(op: ops.Binary, rewriter: Rewriter) -> None:
    if (parts := with_constant(op)) is not None and not is_quantized(op):
        x, array = parts
        if same_type(x, op.output) and np.all(array == _NEUTRAL_ELEMENTS[type(op)]):
            if isinstance(op, ops.Add | ops.Sub) and _sign_of_zero_may_matter(op.output):
                rewriter.decline("adding 0 turns -0 into 0, which a later op can tell apart")
            if array.size != 1:
                rewriter.rely_on_sizes()  # a smaller x would be broadcast
            rewriter.replace(op, x)


def _sign_of_zero_may_matter(value: Value) -> bool:
    """As it does in 1 / x. True as well where a short search cannot tell."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if not is_float(value.known_dtype):
            continue
        if len(seen) > _MOST_VALUES_SEARCHED or (value.is_output and value.graph.is_subgraph):
            return True
        for user, slot in value.uses:
            if isinstance(user, _READS_THE_SIGN_OF_ZERO) or (isinstance(user, ops.Div) and slot == 1):
                return True
            if isinstance(user, ops.Pow) and slot == 0 and not (single_number(user.b) or 0) > 0:
                return True
            if user.subgraphs or not user.is_pure or not user.is_builtin:
                return True
            if not user.sums_products and not isinstance(user, ops.Softmax | ops.LayerNorm):
                pending += (result for result in user.outputs if result not in seen)
                seen.update(user.outputs)
    return False


@rule(ops.Neg, ops.Not)
def cancel_negations(op: ops.Unary, rewriter: Rewriter) -> None:
    if (inner := made_by(op.x, type(op))) and not is_quantized(op) and not is_quantized(inner):
        rewriter.replace(op, inner.x)


@rule(ops.Relu, ops.Abs, ops.Floor, ops.Ceil, ops.Round)
def remove_repeat(op: ops.Unary, rewriter: Rewriter) -> None:
    if made_by(op.x, type(op)) and same_type(op.x, op.output):
        rewriter.replace(op, op.x)


@rule(ops.Relu, ops.Clip)
def remove_clip_outside_the_range(op: ops.Relu | ops.Clip, rewriter: Rewriter) -> None:
    """Converters choose a quantized tensor's range so that it does the work of a fused activation."""
    scheme = op.x.quantization
    if scheme is None or not scheme.is_per_tensor:
        return
    if same_type(op.x, op.output) and clip_is_idle(op, scheme, op.arithmetic):
        rewriter.replace(op, op.x)


@rule(ops.Cast)
def skip_lossless_cast(op: ops.Cast, rewriter: Rewriter) -> None:
    inner = made_by(op.x, ops.Cast)
    if inner is None or is_quantized(op) or is_quantized(inner):
        return
    source, middle = inner.x.known_dtype, inner.dtype
    # numpy calls int64 to float64 safe, and it is not; so only widening within one kind counts.
    if (source.kind == "b" and middle.kind in "iuf") or (
        source.kind == middle.kind != "V" and source.itemsize < middle.itemsize
    ):
        rewriter.replace(op, op.copy_with_inputs([inner.x]))


@rule(ops.Mul, ops.Div, exact=False)
def merge_scales(op: ops.Binary, rewriter: Rewriter) -> None:
    if not is_wide_float(op) or (parts := with_number(op)) is None or not is_mild_factor(parts[1]):
        return
    x, factor = unscaled(parts[0])
    factor = factor * parts[1] if isinstance(op, ops.Mul) else factor / parts[1]
    if x is not parts[0] and is_mild_factor(factor):
        is_one = abs(factor - 1) <= np.finfo(x.known_dtype).eps
        rewriter.replace(op, x if is_one else rewriter.times(x, factor))


@rule(ops.Concat)
def simplify_concat(op: ops.Concat, rewriter: Rewriter) -> None:
    """Leaves out empty operands, and takes over those of an inner Concat."""
    if is_quantized(op):
        return
    parts: list[Value] = []
    for value in op.values:
        inner = made_only_for_this_use(value, ops.Concat)
        if (
            inner is not None and inner.axis == op.axis and not is_quantized(inner) and len(inner.values) <= 8
        ):  # or chains turn quadratic
            parts.extend(inner.values)
        elif value.dims[op.axis] != 0:
            parts.append(value)
        elif not made_by(value, ops.Constant):
            rewriter.rely_on_sizes()
    if parts and (len(parts) == 1 or tuple(parts) != op.values):
        rewriter.replace(op, rewriter.concat(parts, op.axis))


@rule(ops.Slice)
def merge_slices(op: ops.Slice, rewriter: Rewriter) -> None:
    inner = made_only_for_this_use(op.x, ops.Slice)
    if inner is None or set(inner.axes) & set(op.axes):
        return
    bounds = list(zip(inner.inputs[1:], op.inputs[1:], strict=True))
    if all(made_by(value, ops.Constant) for pair in bounds for value in pair):
        joined = [rewriter.ints(pair) for pair in bounds]
        rewriter.replace(
            op, ops.Slice(inner.x, *joined, axes=inner.axes + op.axes, quantization=op.output.quantization)
        )


@rule(ops.Binary, ops.Select)
def leave_broadcast_to_its_user(op: Operation, rewriter: Rewriter) -> None:
    """An elementwise op broadcasts by itself, where another operand has the whole shape."""
    for slot, operand in enumerate(op.inputs):
        broadcast = made_by(operand, ops.Broadcast)
        others = op.inputs[:slot] + op.inputs[slot + 1 :]
        if broadcast is not None and not is_quantized(op) and any(x.dims == op.output.dims for x in others):
            operands = [*op.inputs[:slot], broadcast.x, *op.inputs[slot + 1 :]]
            rewriter.rely_on_sizes()
            return rewriter.replace(op, op.copy_with_inputs(operands))


@rule(ops.MaxPool, ops.AdaptiveMaxPool)
def drop_unused_indices(op: ops.MaxPool | ops.AdaptiveMaxPool, rewriter: Rewriter) -> None:
    if op.indices is not None and not op.outputs[1].use_count:
        rewriter.replace(op, [rewriter.add(op.copy_with_inputs(op.inputs, indices=None)), None])


RULES = (
    remove_identity,
    remove_op_that_keeps_the_dtype,
    remove_op_that_keeps_the_shape,
    remove_whole_slice,
    remove_empty_pad,
    remove_neutral_element,
    cancel_negations,
    remove_repeat,
    remove_clip_outside_the_range,
    skip_lossless_cast,
    merge_scales,
    simplify_concat,
    merge_slices,
    leave_broadcast_to_its_user,
    drop_unused_indices,
)
