"""Replaces shape arithmetic by what symbolic inference knows of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import END
from mir.passes.matching import made_by
from mir.rewrite import Rewriter, rule
from mir.symbolic.condition import at_least, prove
from mir.symbolic.dim import Size, all_static


@rule(Operation, priority=20)
def fold_known_contents(op: Operation, rewriter: Rewriter) -> None:
    if isinstance(op, ops.Constant) or not op.is_pure:
        return
    for result in op.outputs:
        contents = result.type.contents
        if contents is None or not result.use_count or result.quantization is not None:
            continue
        simplify = rewriter.graph.constraint_set.simplify
        numbers = all_static([None if size is None else simplify(size) for size in contents])
        if numbers is not None and (shape := all_static(result.dims)) is not None:
            array = np.array(numbers, result.dtype).reshape(shape)
            rewriter.rely_on_sizes()
            rewriter.replace_all_uses(result, rewriter.constant(array))


def constant_target(x: Value, shape: Sequence[Size], replaced: Operation | None = None) -> list[int] | None:
    """Numbers that reshape x to `shape` at every size: 0 copies a dim, and -1 takes what is left.

    If the `replaced` op is a Reshape with a -1, they may fail on an empty x as it does.
    """
    constraints = x.graph.constraint_set
    source, shape = list(map(constraints.simplify, x.dims)), list(map(constraints.simplify, shape))
    target = [
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == [size] else -1
        for axis, size in enumerate(shape)
    ]
    if 0 in shape or target.count(-1) > 1:
        return None
    given = replaced.shape.type.contents if isinstance(replaced, ops.Reshape) else None
    if -1 in target and given and given[target.index(-1)] == -1:
        return target
    copied = [size for size, number in zip(shape, target, strict=True) if number == 0]
    # What is left of nothing is undefined. Constraints are no proof here: an empty input skips them.
    if -1 in target and not all(prove(at_least(size, 1)) for size in copied):
        return None
    return target


def reshaped(rewriter: Rewriter, x: Value, target: list[int], like: Value) -> Value:
    return rewriter.add(
        ops.Reshape(x, rewriter.ints(target), zero_copies=0 in target, quantization=like.quantization)
    )


@rule(ops.Reshape)
def make_reshape_target_constant(op: ops.Reshape, rewriter: Rewriter) -> None:
    if made_by(op.shape, ops.Constant) is None and _is_inferred_from_sizes(op):
        if (target := constant_target(op.x, op.output.dims, op)) is None:
            rewriter.decline("more than one of its sizes has to be computed")
        rewriter.rely_on_sizes()
        rewriter.replace(op, reshaped(rewriter, op.x, target, op.output))


def _is_inferred_from_sizes(op: Operation) -> bool:
    """False where the op's result is what first tells a data-dependent size."""
    return not op.fresh_symbols


@rule(ops.Slice)
def make_slice_stop_constant(op: ops.Slice, rewriter: Rewriter) -> None:
    """A slice that stops a fixed distance from the end needs no size."""
    contents, steps = op.stops.type.contents, rewriter.inferred_ints(op.steps)
    if made_by(op.stops, ops.Constant) or contents is None or steps is None or min(steps, default=1) < 1:
        return
    constraints = rewriter.graph.constraint_set
    stops = []
    for axis, stop in zip(op.axes, contents, strict=True):
        if stop is None:
            return
        if not isinstance(stop, int):
            if not constraints.prove(at_least(stop, 0)):
                return
            distance = constraints.simplify(stop - op.x.dims[axis])
            if not isinstance(distance, int):
                return
            stop = END if distance >= 0 else distance
        stops.append(stop)
    rewriter.rely_on_sizes()
    rewriter.replace(op, op.copy_with_inputs([op.x, op.starts, rewriter.ints(stops), op.steps]))


RULES = (fold_known_contents, make_reshape_target_constant, make_slice_stop_constant)
