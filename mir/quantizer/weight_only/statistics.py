"""What samples tell about each weight: the inputs that it meets, and how much its results matter."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array
from mir.core.value import Value
from mir.quantizer.job import Job
from mir.quantizer.layers import by_channel, channel_axis
from mir.quantizer.recording import Recorder
from mir.quantizer.samples import Samples, stored_samples
from mir.quantizer.sensitivity import gradient_records
from mir.quantizer.weight_only.matrices import Matrix, Reader
from mir.runtime.prompts import random_prompts

_MADE_UP_SAMPLES, _MADE_UP_LENGTH = 16, 128
"""More tokens than a small model's widest layer has inputs."""
_SAMPLES_FOR_GRADIENTS = 3
_BYTES_OF_MOMENTS = 1 << 29
"""Held at once. A larger model runs through the samples again for its other layers."""


class Layer(NamedTuple):
    """Where a matrix meets the main graph's tensors."""

    x: Value | None
    """None for a table."""
    x_axis: int
    y: Value
    y_axis: int


def layer_of(reader: Reader, job: Job) -> Layer | None:
    op = reader.op
    if op.graph is not job.graph or op.output.shape is None:
        return None
    if reader.is_lookup:
        return Layer(None, -1, op.output, -1)
    if isinstance(op, ops.Conv) and op.groups == 1:
        axis = channel_axis(op, op.output.rank)
        return Layer(op.x, axis, op.output, axis)
    is_product = isinstance(op, ops.FullyConnected | ops.MatMul) and reader.slot == 1
    return Layer(op.inputs[0], -1, op.output, -1) if is_product and reader.constant.rank == 2 else None


def input_of(matrix: Matrix, job: Job) -> tuple[Value, int] | None:
    """The tensor that the matrix multiplies, and its axis of channels. None unless there is just one."""
    layers = [layer_of(reader, job) for reader in matrix.readers if not reader.is_lookup]
    if len(layers) != 1 or layers[0] is None or layers[0].x is None or layers[0].x.constant is not None:
        return None
    return layers[0].x, layers[0].x_axis


@contextlib.contextmanager
def calibration_samples(job: Job) -> Iterator[tuple[Samples, bool]]:
    """The job's samples, and False. Without any, a model that reads tokens gets random ones, and True.

    Which of its channels are large hardly depends on the text. No noise stands in for pictures or sound.
    """
    prompts = []
    if not len(job.samples):
        try:
            prompts = random_prompts(job.graph, _MADE_UP_SAMPLES, _MADE_UP_LENGTH)
        except MirError as error:
            logging.getLogger("mir").warning("random tokens cannot calibrate, so give --data: %s", error)
    with stored_samples(job.graph, prompts) as made_up:
        yield (made_up, True) if prompts else (job.samples, False)


def with_moments(
    matrices: Sequence[Matrix], job: Job, samples: Samples
) -> Iterator[tuple[list[Matrix], Array | None]]:
    """The matrices in groups that read one tensor, each with the mean of x xᵀ over that tensor's vectors."""
    groups: dict[tuple[Value, int] | None, list[Matrix]] = {}
    for matrix in matrices:
        groups.setdefault(input_of(matrix, job) if len(samples) else None, []).append(matrix)
    pending = [key for key in groups if key is not None]
    yield groups.get(None, []), None
    while pending:
        sizes = np.cumsum([4 * groups[key][0].shape[-1] ** 2 for key in pending])
        count = max(int(np.searchsorted(sizes, _BYTES_OF_MOMENTS)), 1)
        keys, pending = pending[:count], pending[count:]
        sums = {key: np.zeros((groups[key][0].shape[-1],) * 2, np.float32) for key in keys}
        counts = dict.fromkeys(keys, 0)
        for tensors in Recorder(job.graph, samples, [x for x, _ in keys]).record(samples, "Calibrating"):
            for x, axis in keys:
                vectors = _vectors(tensors[x], axis)
                with np.errstate(all="ignore"):
                    sums[x, axis] += vectors.T @ vectors
                counts[x, axis] += len(vectors)
        for key in keys:
            yield groups[key], sums.pop(key) / max(counts[key], 1)


def output_costs(matrices: Sequence[Matrix], job: Job, samples: Samples) -> dict[Value, Array]:
    """For each channel of each layer's result, what a mean squared error of 1 costs the outputs."""
    layers = [layer for each in matrices for reader in each.readers if (layer := layer_of(reader, job))]
    costs: dict[Value, Array] = {}
    few = samples.at_most(_SAMPLES_FOR_GRADIENTS)
    for _, gradients in gradient_records(Recorder(job.graph, few), few, "Weighing layers"):
        for layer in layers:
            if layer.y in gradients:
                squares = np.square(_vectors(gradients[layer.y], layer.y_axis), dtype=np.float64)
                costs[layer.y] = costs.get(layer.y, 0) + squares.sum(axis=0)
    return costs


def _vectors(array: Array, axis: int) -> Array:
    vectors = array.reshape(-1, array.shape[-1]) if axis == -1 else by_channel(array, axis).T
    return vectors.astype(np.float32, copy=False)
