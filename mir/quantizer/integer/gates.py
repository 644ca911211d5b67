"""Activations of the form x * gate(x), and the points past which an activation no longer changes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.quantizer.job import Job
from mir.quantizer.tensors import evaluate

GATED = (ops.Silu, ops.HardSwish)

Bounds = tuple[Array | float, Array | float]
"""Clamping a tensor to these changes nothing that is made of it. They broadcast against it."""

_GRID = np.linspace(-32, 32, 2049, dtype=np.float32)
_FLAT = 2e-3
"""Half a step of an int8 Sigmoid."""
_MARGIN = 1.02
"""So that a range still reaches the point once its zero has been rounded to a step."""


def saturation_of(op: Operation) -> tuple[float, float]:
    """The operands below and above which an activation is constant; infinite where it is not."""
    # A Softplus makes rates and variances, whose smallest values matter as much as any.
    if not isinstance(op, ops.Activation) or isinstance(op, ops.Softplus) or not op.is_builtin:
        return -np.inf, np.inf
    if isinstance(op, ops.Relu | ops.Clip):
        low, high = ops.activation.bounds_of(op)
        return -np.inf if low is None else low, np.inf if high is None else high
    (y,) = evaluate(op, [_GRID])
    first = int(np.argmax(np.abs(y - y[0]) > _FLAT)) - 1
    last = len(y) - int(np.argmax(np.abs(y[::-1] - y[-1]) > _FLAT))
    quarter = len(y) // 4  # a function that is flat for less than this is merely gentle
    return (
        float(_GRID[first]) * _MARGIN if first > quarter else -np.inf,
        float(_GRID[last]) * _MARGIN if last < len(y) - quarter else np.inf,
    )


def saturation_for(value: Value) -> tuple[float, float]:
    """The bounds that hold for all the readers of a value."""
    users = [use.operation for use in value.uses if not isinstance(use.operation, ops.Shape)]
    if value.is_output or not users:
        return -np.inf, np.inf
    lows, highs = zip(*map(saturation_of, users), strict=True)
    return min(lows), max(highs)


def expand_gates(job: Job, scales: Mapping[Operation, Array]) -> dict[Value, Bounds]:
    """Writes out each Silu, and each gated op whose x was divided by `scales`, as x * gate(x * scales).

    Gives the saturation of the tensors that the written-out ops read, which no longer shows in the graph.
    """
    graph, bounds = job.graph, dict[Value, Bounds]()
    chosen = [
        op for op in graph.operations if op in scales or (isinstance(op, ops.Silu) and op not in job.kept)
    ]
    for op in chosen:
        x, factors = op.inputs[0], scales.get(op, np.ones((), np.float32))
        if x.use_count == 1:
            bounds[x] = saturation_of(op)[0] / factors, np.inf
        b = Builder(graph, before=op, origin=op.origin)
        if isinstance(op, ops.Silu):
            gate = b.add(ops.Sigmoid(b.times(x, b.constant(factors)) if op in scales else x))
        else:
            alpha, beta = ops.HardSigmoid.alpha, ops.HardSigmoid.beta
            centred = b.times(x, b.constant(factors * alpha, np.float32))
            bounds[centred] = -beta * _MARGIN, (1 - beta) * _MARGIN
            gate = b.add(ops.Clip(b.plus(centred, beta), min=0, max=1))
        result = b.times(x, gate)
        for added in b.added:
            added.name = op.name
        graph.replace_all_uses(op.output, result)
        graph.erase(op)
        if op.output in bounds:
            bounds[result] = bounds.pop(op.output)
    return bounds
