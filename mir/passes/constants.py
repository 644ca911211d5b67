"""Computes now what depends on constants alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base import registry
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.core.value import Value
from mir.core.weights import packed_bits
from mir.passes.matching import made_by, same_type
from mir.rewrite import Rewriter, rule

GROWTH_BUDGET_BYTES = 1 << 16
"""How much one fold may add to the weights."""
_DEEPEST_COMPUTATION = 8


def evaluate(op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
    """One op's results, from the interpreter."""
    interpreter = registry.find("executors", "interpreter")
    assert interpreter is not None
    results: Sequence[Array] = interpreter.evaluate(op, operands)
    return results


def _can_fold(op: Operation) -> bool:
    return op.is_pure and not op.subgraphs and not any(result.type.containers for result in op.outputs)


def computed(value: Value, depth: int = _DEEPEST_COMPUTATION) -> Array | None:
    """The array, where a few ops make it of constants. The graph stays as it is."""
    op = value.producer
    if op is None or not op.inputs or not depth or not _can_fold(op):
        return value.constant
    operands = []
    for operand in op.inputs:
        if (array := computed(operand, depth - 1)) is None:
            return None
        operands.append(array)
    return evaluate(op, operands)[op.outputs.index(value)]


@rule(Operation, priority=10)
def fold_constant(op: Operation, rewriter: Rewriter) -> None:
    if not op.is_transcendental:
        _fold(op, rewriter)


@rule(Operation, priority=10, exact=False)
def fold_function(op: Operation, rewriter: Rewriter) -> None:
    """A rule apart, since each engine rounds these in its own way."""
    if op.is_transcendental:
        _fold(op, rewriter)


def _fold(op: Operation, rewriter: Rewriter) -> None:
    if not op.inputs or not all(made_by(operand, ops.Constant) for operand in op.inputs) or not _can_fold(op):
        return
    if isinstance(op, ops.Dequantize):
        rewriter.decline("engines look for Dequantize to find the quantized weights")
    if isinstance(op, ops.Cast) and _widens_an_integer_kernel(op):
        rewriter.decline("engines convolve the narrow integers")
    is_half = isinstance(op, ops.Cast) and op.x.dtype == np.float16 and op.dtype == np.float32
    if is_half and any(user.sums_products for user, _ in op.output.uses):
        rewriter.decline("it would store a layer's float16 weights as float32")
    if any(x.quantization for x in op.inputs) and any(is_float(y.known_dtype) for y in op.outputs):
        rewriter.decline("it would store quantized weights as floats")
    operands = [array for operand in op.inputs if (array := operand.constant) is not None]
    if len(operands) < len(op.inputs):
        rewriter.decline("its weights are absent")
    freed = sum(_byte_count(operand) for operand in set(op.inputs) if operand.use_count == 1)
    if sum(map(_byte_count, op.outputs)) > freed + GROWTH_BUDGET_BYTES:
        rewriter.decline(f"the weights could grow by more than {GROWTH_BUDGET_BYTES} bytes")
    try:
        results = evaluate(op, operands)
    except MirError:
        rewriter.decline("it fails, which matters only if it ever runs")
    rewriter.replace(
        op,
        [
            rewriter.constant(array, quantization=result.quantization)
            for array, result in zip(results, op.outputs, strict=True)
        ],
    )


def _widens_an_integer_kernel(op: ops.Cast) -> bool:
    users = [user for user, _ in op.output.uses]
    centred = [user.output for user in users if isinstance(user, ops.Sub) and user.a is op.output]
    users += [user for value in centred for user, _ in value.uses]
    return op.dtype == np.int32 and any(isinstance(user, ops.Conv) for user in users)


def _byte_count(value: Value) -> float:
    dtype = value.known_dtype
    return _most_elements(value) * (packed_bits(dtype) or 8 * dtype.itemsize) / 8


def _most_elements(value: Value) -> float:
    op = value.producer
    most = _most_elements(op.x) if isinstance(op, ops.NonZero | ops.Unique) else math.inf
    sizes = [size if isinstance(size, int) else most for size in value.dims]
    return 0 if 0 in sizes else math.prod(sizes)


@rule(ops.If)
def inline_known_branch(op: ops.If, rewriter: Rewriter) -> None:
    flag = rewriter.inferred_ints(op.condition)
    if flag is None:
        return
    branch = op.then_branch if flag[0] else op.else_branch
    values = dict(zip(branch.inputs, op.captured, strict=True))
    try:
        for inner in branch.operations:
            twin = inner.copy_with_inputs(values[operand] for operand in inner.inputs)
            values.update(zip(inner.outputs, rewriter.add_all(twin), strict=True))
    except MirError:
        rewriter.decline("the branch fails, which matters only if this If ever runs")
    for inner_value, value in values.items():
        if inner_value.producer and inner_value.is_named and not rewriter.graph.has_name(inner_value.name):
            rewriter.graph.rename(value, inner_value.name)
    rewriter.replace(op, [values[output] for output in branch.outputs])


@rule(ops.Select)
def select_known_side(op: ops.Select, rewriter: Rewriter) -> None:
    condition = op.condition.constant
    if condition is not None and (np.all(condition) or not np.any(condition)):
        chosen = op.if_true if np.all(condition) else op.if_false
        if same_type(chosen, op.output):
            rewriter.rely_on_sizes()
            rewriter.replace(op, chosen)


RULES = (fold_constant, fold_function, inline_known_branch, select_known_side)
