"""Finds a model's weights, and sees each as a matrix whose rows the ops multiply by their inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.job import KEPT, Job
from mir.quantizer.layers import is_embedding
from mir.quantizer.masks import hidden_elements
from mir.quantizer.tensors import array_of, is_real

FEWEST_WEIGHTS = 1024
"""A smaller tensor saves too little to be worth any error."""
_SAMPLED_ROWS = 4


class Reader(NamedTuple):
    op: Operation
    slot: int
    constant: Value
    """The operand, or the constant that it is a transpose of."""
    axis: int
    """The constant's axis that the op sums over; for a table, the axis of one entry."""

    @property
    def is_lookup(self) -> bool:
        return isinstance(self.op, ops.Gather)


@dataclass(eq=False)
class Matrix:
    """One weight. A table and an output layer with the same numbers are one, also if a file holds both."""

    readers: list[Reader] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weight, with the axis that is summed over last."""
        return _summed_last(self.readers[0]).shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def rows(self) -> Array:
        weight = _summed_last(self.readers[0])
        return weight.reshape(-1, weight.shape[-1])


def _summed_last(reader: Reader) -> Array:
    return np.moveaxis(array_of(reader.constant, {}), reader.axis, -1)


def weight_readers(op: Operation) -> Iterator[Reader]:
    """The op's operands that are constant float weights, whatever their size."""
    if not op.is_builtin or not (op.sums_products or isinstance(op, ops.Gather)):
        return
    for slot, operand in enumerate(op.inputs):
        if not is_real(operand) or operand.shape is None or operand.rank < 2:
            continue
        if isinstance(op, ops.Gather):
            axis = 1 if slot == op.axis == op.batch_dims == 0 and operand.rank == 2 else None
        elif isinstance(op, ops.MatMul):
            axis = operand.rank - 1 - slot
        elif op.role_of(slot) != "weight" or op.slots[slot].name not in ("weight", "recurrence"):
            axis = None
        else:
            axis = int(isinstance(op, ops.Conv)) if isinstance(op, ops.Convolution) else operand.rank - 1
        source = operand.producer
        if axis is not None and isinstance(source, ops.Transpose):
            operand, axis = source.x, source.permutation[axis]
        if axis is not None and isinstance(operand.producer, ops.Constant):
            yield Reader(op, slot, operand, axis)


def find_matrices(job: Job) -> list[Matrix]:
    """Those of the job's graph that are to be rounded. The reasons for the others go into the job."""
    found: dict[tuple[object, ...], list[Matrix]] = {}
    for op in job.graph.walk():
        readers = list(weight_readers(op))
        if not readers and op.sums_products and op.operands_in("weight"):
            job.left_float[op] = "its weights are not constants"
        for reader in readers:
            weight = _summed_last(reader)
            if reason := reason_against_rounding(op, weight, job):
                job.left_float[op] = reason
            else:
                # Tensors of higher rank differ in where their axes go back to.
                axis = reader.axis if weight.ndim > 2 else None
                alike = found.setdefault((op.graph, weight.shape, axis, weight[:_SAMPLED_ROWS].tobytes()), [])
                matrix = next((each for each in alike if _holds(each, reader)), None)
                if matrix is None:
                    alike.append(matrix := Matrix())
                matrix.readers.append(reader)
    return [matrix for alike in found.values() for matrix in alike]


def reason_against_rounding(op: Operation, weight: Array, job: Job) -> str | None:
    """Why a weight of a layer, or the table of a Gather, should stay in floats."""
    if op in job.kept:
        return KEPT
    if weight.size < FEWEST_WEIGHTS:
        return "it is too small to gain"
    if is_embedding(op) and _holds_factors(op.output):
        return "its table holds factors, such as rotary angles, and no embeddings"
    if is_embedding(op) and hidden_elements(weight).any():
        return "its table holds a mask"
    return None if np.isfinite(weight).all() else "its weights are not all finite"


def _holds_factors(entries: Value) -> bool:
    """Whether a table's entries only ever multiply activations, element by element."""
    return not entries.is_output and all(
        all(map(_holds_factors, op.outputs))
        if op.moves_elements or isinstance(op, ops.Neg | ops.Cast)
        else isinstance(op, ops.Mul) and not any(isinstance(x.producer, ops.Constant) for x in op.inputs)
        for op, _ in entries.uses
        if not isinstance(op, ops.Shape)
    )


def _holds(matrix: Matrix, reader: Reader) -> bool:
    first = matrix.readers[0]
    is_same = (first.constant, first.axis) == (reader.constant, reader.axis)
    return is_same or np.array_equal(_summed_last(first), _summed_last(reader))


def twins_in(copy: Graph, graph: Graph) -> dict[Operation, Operation]:
    """For each op of a graph, its twin in a fresh copy."""
    return dict(zip(graph.walk(), copy.walk(), strict=True))
