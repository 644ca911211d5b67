"""Finds the groups of tensors whose channels can be rescaled together without changing any result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.quantizer.integer.gates import GATED
from mir.quantizer.job import Job
from mir.quantizer.layers import channel_axis, weighted_layer


@dataclass
class ChannelGroup:
    axes: dict[Value, int] = field(default_factory=dict)
    """Each tensor, with the axis of its channels."""
    writers: list[Operation] = field(default_factory=list)
    readers: list[Operation] = field(default_factory=list)
    between: list[Operation] = field(default_factory=list)


def find_channel_groups(job: Job) -> Iterator[ChannelGroup]:
    seen: set[Value] = set()
    for op in job.graph.operations:
        if _can_write(op) and op.output not in seen:
            group = ChannelGroup({op.output: channel_axis(op, op.output.rank)})
            is_closed = _grow(group, op.output)
            seen.update(group.axes)
            members = group.writers + group.readers + group.between
            if is_closed and group.readers and not any(member in job.kept for member in members):
                yield group


def _can_write(op: Operation) -> bool:
    """Whether it has weights of its own, with a gain for each channel of its result."""
    if isinstance(op, ops.TrailingNorm) and op.x.shape is not None and op.axis == op.x.rank - 1:
        return all(x.constant is not None and x.shape == op.x.shape[-1:] for x in op.inputs[1:])
    return _is_own_layer(op)


def _is_own_layer(op: Operation) -> bool:
    return weighted_layer(op) is not None and op.inputs[1].use_count == 1 and op.output.rank > 0


def _grow(group: ChannelGroup, start: Value) -> bool:
    """Adds all that a rescaling reaches. False if that includes an op which would not carry it."""
    pending, channels = [start], start.dims[group.axes[start]]
    while pending:
        value = pending.pop()
        axis, producer = group.axes[value], value.producer
        if producer is None or value.is_output or value.dtype != "float32" or value.dims[axis] != channels:
            return False
        carriers = []
        if _can_write(producer) and axis == channel_axis(producer, value.rank):
            group.writers.append(producer)
        else:
            carriers.append(producer)
        for user, slot in value.uses:
            if slot == 0 and _is_own_layer(user) and axis == channel_axis(user, value.rank):
                group.readers.append(user)
            elif not isinstance(user, ops.Shape):
                carriers.append(user)
        for op in carriers:
            if (linked := _linked_axes(op, value, axis)) is None:
                return False
            if op not in group.between:
                group.between.append(op)
            for other, other_axis in linked.items():
                if other not in group.axes:
                    pending.append(other)
                if group.axes.setdefault(other, other_axis) != other_axis:
                    return False
    return True


def _linked_axes(op: Operation, value: Value, axis: int) -> dict[Value, int] | None:
    """The op's tensors that scale along with `value`, which is one of them."""
    if not op.is_builtin or len(op.outputs) > 1 or any(x.shape is None for x in op.inputs + op.outputs):
        return None
    carried = _carried_operands(op)
    if not carried or (value is not op.output and value not in carried):
        return None
    pairs = _axis_pairs(op, carried[0])
    pair = next((pair for pair in pairs if pair[value is op.output] == axis), None)
    if pair is None or any(x.rank != carried[0].rank for x in carried):
        return None
    return dict.fromkeys(carried, pair[0]) | {op.output: pair[1]}


def _carried_operands(op: Operation) -> list[Value]:
    """Those that must be scaled for the result to be scaled alike."""
    variables = [x for x in op.inputs if not isinstance(x.producer, ops.Constant)]
    if isinstance(op, ops.Add | ops.Sub):
        return variables
    if isinstance(op, ops.Mul):  # the other operand is a gate, or a constant
        ungated = [
            x
            for x in variables
            if not (x.producer and (x.producer.is_bounded or isinstance(x.producer, ops.Clip)))
        ]
        return ungated[:1] if op.a is not op.b else []
    if isinstance(op, ops.Pad):
        return [op.x] if op.fill is None else []
    is_homogeneous = op.averages or isinstance(
        op, ops.Relu | ops.LeakyRelu | ops.MaxPool | ops.ReduceSum | ops.ReduceMax
    )
    is_prelu = isinstance(op, ops.PRelu) and variables == [op.a]
    return (
        [op.inputs[0]]
        if is_homogeneous or is_prelu or isinstance(op, (*GATED, ops.View, ops.Transpose))
        else []
    )


def _axis_pairs(op: Operation, x: Value) -> list[tuple[int, int]]:
    """Each axis of x whose cells the op keeps apart, with its place in the result."""
    y, every = op.output, range(x.rank)
    if isinstance(op, ops.Transpose):
        return [(source, axis) for axis, source in enumerate(op.permutation)]
    if isinstance(op, ops.View):
        return [
            (a, b)
            for a in every
            for b in range(y.rank)
            if x.dims[a] == y.dims[b] and math.prod(x.dims[a + 1 :]) == math.prod(y.dims[b + 1 :])
        ]
    if isinstance(op, ops.Reduce):
        kept = [axis for axis in every if axis not in op.reduced_axes(x.rank)]
        return [(axis, axis if op.keep_dims else place) for place, axis in enumerate(kept)]
    if isinstance(op, ops.Pool):
        return [(channel_axis(op, x.rank),) * 2]
    if isinstance(op, ops.Pad):
        before, after = op.before.constant, op.after.constant
        return (
            []
            if before is None or after is None
            else [(a, a) for a in every if not before[a] and not after[a]]
        )
    if isinstance(op, ops.Resize) and op.region is not None:
        return []
    return [
        (axis, axis + y.rank - x.rank) for axis in every if x.dims[axis] == y.dims[axis + y.rank - x.rank]
    ]
