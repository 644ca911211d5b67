"""How much a small error in each tensor moves the outputs: one backward pass tells for all tensors at once.

The outputs are projected on a random direction, scaled by `Sensitivity`. The mean square of
`sum(gradient * error)` over such directions is then the outputs' squared relative error.
"""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.quantizer.derivatives import Derivatives, Gradients, summed_to
from mir.quantizer.layers import is_embedding
from mir.quantizer.tensors import Tensors, array_of, evaluate, is_real


def has_gradient(op: Operation) -> bool:
    """Whether errors are followed through the op. If not, its operands count as outputs."""
    is_plain = op.is_builtin and not op.is_discontinuous and not op.subgraphs and not op.has_effect
    values = op.inputs + op.outputs
    if (
        not is_plain
        or any(v.type.containers or v.quantization for v in values)
        or not any(map(is_real, op.outputs))
    ):
        return False
    if _copies(op):
        return isinstance(op, ops.View | ops.Transpose) or op.output.dtype == np.float32
    return Derivatives.handles(type(op))


def _copies(op: Operation) -> bool:
    """A Scatter that replaces is how some models write their attention cache."""
    return op.moves_elements or (isinstance(op, ops.Scatter) and op.combine == "replace")


def backward(graph: Graph, tensors: Tensors, seeds: Tensors) -> Tensors:
    """The gradient of `sum(seed * tensor)` for each tensor, and for the constants of elementwise ops."""
    gradients = dict(seeds)
    visitor = Derivatives()
    with np.errstate(all="ignore"):
        for op in reversed(graph.operations):
            if not op.inputs or gradients.keys().isdisjoint(op.outputs) or not has_gradient(op):
                continue
            operands = [array_of(value, tensors) for value in op.inputs]
            if _copies(op):
                found = _through_copies(op, operands, [gradients.get(result) for result in op.outputs])
            elif op.output in gradients:
                found = visitor.visit(op, gradients[op.output], tensors[op.output], *operands)
            else:
                continue
            for value, array, gradient in zip(op.inputs, operands, found, strict=False):
                if gradient is not None and is_real(value):
                    gradient = summed_to(gradient, array.shape).astype(np.float32, copy=False)
                    if not np.isfinite(gradient.sum()):
                        gradient = np.nan_to_num(gradient, nan=0, posinf=0, neginf=0)
                    gradients[value] = gradients[value] + gradient if value in gradients else gradient
    return gradients


def _through_copies(op: Operation, operands: list[Array], gradients: Gradients) -> Gradients:
    """Runs the op on the positions of its elements, held in the bits of floats, to see where each goes."""
    if gradients[0] is not None and isinstance(op, ops.View):
        return [gradients[0].reshape(operands[0].shape)]
    if gradients[0] is not None and isinstance(op, ops.Transpose):
        return [gradients[0].transpose(np.argsort(op.permutation))]
    if is_embedding(op):
        return []  # Its table is a weight.
    numbered, count = list(operands), 1  # 0 stands for the zeros of padding
    spans: list[slice | None] = []
    for slot, (value, array) in enumerate(zip(op.inputs, operands, strict=True)):
        is_moved = is_real(value) and op.role_of(slot) == "data"
        spans.append(slice(count, count + array.size) if is_moved else None)
        if is_moved:
            numbered[slot] = (
                np.arange(count, count + array.size, dtype=np.uint32).view(np.float32).reshape(array.shape)
            )
            count += array.size
    total = np.zeros(count)
    for positions, gradient in zip(evaluate(op, numbered), gradients, strict=True):
        if gradient is not None:
            total += np.bincount(positions.reshape(-1).view(np.uint32), gradient.reshape(-1), count)
    return [span and total[span].reshape(array.shape) for span, array in zip(spans, operands, strict=True)]
