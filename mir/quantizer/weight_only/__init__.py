"""The schemes weights8 and weights4: integer weights in blocks, and float activations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from mir import ops
from mir.base.progress import progress
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.quantizer.job import Job
from mir.quantizer.weight_only.blocks import BlockWeight, compensation_for, round_in_blocks
from mir.quantizer.weight_only.matrices import Matrix, Reader, find_matrices, twins_in
from mir.quantizer.weight_only.statistics import calibration_samples, layer_of, output_costs, with_moments

_BLOCK_SIZE = 32
_WIDENED_SHARE = 1 / 6
"""Of the weights, at most, that weights4 keeps in 8 bits. That makes 5.2 bits a weight, scales included."""
_DAMPING, _MADE_UP_DAMPING = 0.05, 0.3
"""How far the correlations between a layer's inputs are doubted. Random tokens show them less truly."""


def quantize_weights8(job: Job) -> Graph:
    """8 bits leave so little error that samples have nothing to improve."""
    return _rewritten(job, {matrix: _in_8_bits(matrix) for matrix in find_matrices(job)})


def quantize_weights4(job: Job) -> Graph:
    matrices = find_matrices(job)
    # With fewer inputs than a block, the scales would cost what the fewer bits save.
    narrow = [matrix for matrix in matrices if matrix.shape[-1] >= _BLOCK_SIZE]
    rounded: dict[Matrix, BlockWeight] = {}
    with calibration_samples(job) as (samples, is_made_up):
        with progress("Rounding weights", len(narrow)) as task:
            for group, moments in with_moments(narrow, job, samples):
                damping = _MADE_UP_DAMPING if is_made_up else _DAMPING
                compensation = None if moments is None else compensation_for(moments, damping)
                for matrix in group:
                    rounded[matrix] = round_in_blocks(matrix.rows(), 4, _BLOCK_SIZE, compensation)
                    task.done += 1
        if len(samples) and not job.strict:
            for matrix in _most_sensitive(rounded, output_costs(narrow, job, samples), job):
                del rounded[matrix]
    return _rewritten(job, {matrix: rounded.get(matrix) or _in_8_bits(matrix) for matrix in matrices})


def _in_8_bits(matrix: Matrix) -> BlockWeight:
    rows, inputs = matrix.rows(), matrix.shape[-1]
    if inputs >= _BLOCK_SIZE:
        return round_in_blocks(rows, 8, _BLOCK_SIZE * (1 if inputs % (2 * _BLOCK_SIZE) else 2))
    # One scale serves each index of the first axis: all the taps of a depthwise filter, say.
    channels = rows.reshape(matrix.shape[0], -1).astype(np.float32)
    scales = np.abs(channels).max(axis=1) / 127
    quantization = Quantization("int8", np.where(scales > 0, scales, np.float32(1)), 0, 0)
    return BlockWeight(quantization.quantize(channels), quantization, np.zeros(len(rows)))


def _most_sensitive(
    rounded: Mapping[Matrix, BlockWeight], costs: Mapping[Value, Array], job: Job
) -> list[Matrix]:
    """Those whose rounding costs the outputs most for each weight, as far as they fit the widened share."""
    effects = {
        matrix: sum(_effect(each, weight, costs, job) for each in matrix.readers)
        for matrix, weight in rounded.items()
    }
    total = sum(matrix.size for matrix in rounded)
    average, room, chosen = sum(effects.values()) / max(total, 1), _WIDENED_SHARE * total, []
    for matrix in sorted(effects, key=lambda matrix: -effects[matrix] / matrix.size):
        if matrix.size <= room and effects[matrix] > average * matrix.size:
            chosen.append(matrix)
            room -= matrix.size
    return chosen


def _effect(reader: Reader, weight: BlockWeight, costs: Mapping[Value, Array], job: Job) -> float:
    """An estimate of the outputs' squared error from the rounding that this op sees."""
    if (layer := layer_of(reader, job)) is None or (cost := costs.get(layer.y)) is None:
        return 0.0
    if reader.is_lookup:  # A rounding error is uniform within a step, so its variance is a twelfth of step².
        return float(cost.sum() * np.square(weight.quantization.scales, dtype=np.float64).mean() / 12)
    return float(cost @ weight.errors.reshape(len(cost), -1).sum(axis=1))


def _rewritten(job: Job, rounded: Mapping[Matrix, BlockWeight]) -> Graph:
    graph = job.graph.copy()
    twins = twins_in(graph, job.graph)
    operands: dict[Operation, dict[int, Value]] = {}
    for matrix, weight in rounded.items():
        constants: dict[int, Value] = {}  # by the axis that is summed over
        for reader in matrix.readers:
            op, axis = twins[reader.op], _stored_axis(reader)
            if axis not in constants:
                assert op.graph is not None
                integers, quantization = _laid_out(weight, matrix.shape, axis)
                b = Builder(op.graph, before=op, origin=op.origin)
                constants[axis] = b.constant(integers, quantization=quantization)
            operands.setdefault(reader.op, {})[reader.slot] = constants[axis]
    for original, weights in operands.items():
        _replace(twins[original], weights)
    remove_dead_code(graph)
    return graph


def _is_plain_product(op: Operation, slot: int) -> bool:
    """Such a MatMul becomes a FullyConnected, which can share its weight with a table."""
    return isinstance(op, ops.MatMul) and slot == 1 and op.b.rank == 2


def _stored_axis(reader: Reader) -> int:
    """The axis that is summed over, in the weight as the op reads it."""
    if _is_plain_product(reader.op, reader.slot):
        return 1
    source = reader.op.inputs[reader.slot].producer
    return source.permutation.index(reader.axis) if isinstance(source, ops.Transpose) else reader.axis


def _laid_out(weight: BlockWeight, shape: Sequence[int], axis: int) -> tuple[Array, Quantization]:
    def moved(rows: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(rows.reshape(*shape[:-1], -1), -1, axis))

    old = weight.quantization
    if old.block_size is None:
        return moved(weight.integers), Quantization(old.dtype, old.scales, 0, int(axis == 0))
    points = moved(old.zero_points) if old.common_zero_point is None else old.common_zero_point
    return moved(weight.integers), Quantization(old.dtype, moved(old.scales), points, axis, old.block_size)


def _replace(op: Operation, weights: Mapping[int, Value]) -> None:
    assert op.graph is not None
    b = Builder(op.graph, before=op, origin=op.origin)
    operands = [weights.get(slot, operand) for slot, operand in enumerate(op.inputs)]
    if set(weights) == {1} and _is_plain_product(op, 1):
        twin: Operation = ops.FullyConnected(*operands, name=op.name, arithmetic="onnx")
    else:
        twin = op.copy_with_inputs(operands, arithmetic="onnx")
    b.add_all(twin)
    for old, new in zip(op.outputs, twin.outputs, strict=True):
        # A table's entries come in the dtype of its scales.
        op.graph.replace_all_uses(
            old, new if new.dtype == old.dtype else b.add(ops.Cast(new, dtype=old.known_dtype))
        )
