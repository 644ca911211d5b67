"""Weighs a model's results against each other, and gives the gradient of the weighted whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.tensors import array_of
from mir.quantizer.gradients import backward
from mir.quantizer.tensors import evaluate
from mir.quantizer.gradients import has_gradient
from mir.quantizer.tensors import is_real
from mir.quantizer.recording import Recorder
from mir.quantizer.tensors import Tensors
from mir.quantizer.samples import Samples
from mir.quantizer.layers import is_embedding
from mir.runtime.stream import cache_pairs

_SAMPLES_FOR_NORMS = 8
_INDEPENDENT_BLOCKS = 8


def activations(graph: Graph) -> set[Value]:
    """The float tensors that carry the model's signal. Masks and the like, made of integers alone, do not."""
    found = set(filter(is_real, graph.inputs))
    for op in graph.operations:
        is_image = isinstance(op, ops.Cast | ops.Dequantize) and op.x.dtype in (np.uint8, np.int8, np.int16)
        is_source = op.sums_products or op.subgraphs or op.has_effect or is_embedding(op) or is_image
        if is_source or not found.isdisjoint(op.inputs):
            found.update(filter(is_real, op.outputs))
    return found


def final_results(graph: Graph) -> list[Value]:
    """The float outputs, and the operands of ops such as ArgMax, through which no gradient leads."""
    ends = (
        op for op in graph.operations if not has_gradient(op) and not isinstance(op, ops.Shape | ops.IsNaN)
    )
    signal = activations(graph)
    caches = set(cache_pairs(graph).values())  # They matter only through the other outputs.
    values = (
        *(x for x in graph.outputs if x.name not in caches),
        *(value for op in ends for value in op.inputs),
    )
    return [value for value in dict.fromkeys(values) if value in signal]


def joined_parts(value: Value) -> list[Value]:
    """The tensors that a result is a Concat of, such as boxes and scores; else the result itself."""
    op = value.producer
    if isinstance(op, ops.Concat):
        return [part for operand in op.inputs for part in joined_parts(operand)]
    if isinstance(op, ops.View | ops.Transpose) and len(parts := joined_parts(op.x)) > 1:
        return parts
    return [value]


class Sensitivity:
    """Each final result counts alike, as does each part of one that is a Concat, whatever its size."""

    def __init__(self, graph: Graph, records: Iterable[Tensors]) -> None:
        """`records` are a few runs, which tell the magnitudes."""
        self._graph = graph
        self._results = final_results(graph)
        self._parts = {result: joined_parts(result) for result in self._results}
        energies: dict[Value, list[float]] = {part: [] for parts in self._parts.values() for part in parts}
        for tensors in records:
            for part, each in energies.items():
                array = array_of(part, tensors)
                each.append(float(np.square(array[np.isfinite(array)], dtype=np.float64).sum()))
        self._norms = {part: float(np.sqrt(np.mean(each))) for part, each in energies.items()}

    def weights(self, result: Value, tensors: Tensors) -> Array:
        """Factors for the result's elements, with which its sum of squares is about 1."""
        return self._spread(result, self._parts[result], tensors)

    def _spread(self, value: Value, parts: list[Value], tensors: Tensors) -> Array:
        if value in parts or (op := value.producer) is None:
            factor = 1 / (self._norms[value] * len(parts) ** 0.5) if self._norms[value] else 0
            return np.broadcast_to(np.array(factor, value.dtype), array_of(value, tensors).shape)
        operands = [
            self._spread(x, parts, tensors) if is_real(x) else array_of(x, tensors) for x in op.inputs
        ]
        return evaluate(op, operands)[0]

    def with_gradients(self, records: Iterable[Tensors]) -> Iterator[tuple[Tensors, Tensors]]:
        rng = np.random.default_rng(0)
        share = np.float32(max(len(self._results), 1) ** -0.5)
        for tensors in records:
            seeds = {
                result: self.weights(result, tensors)
                * np.where(rng.random(tensors[result].shape) < 0.5, share, -share)
                for result in self._results
            }
            yield tensors, backward(self._graph, tensors, seeds)


def gradient_records(recorder: Recorder, samples: Samples, title: str) -> Iterator[tuple[Tensors, Tensors]]:
    """For each sample, all tensors and their gradients."""
    sensitivity = Sensitivity(recorder.graph, recorder.record(samples.at_most(_SAMPLES_FOR_NORMS), title))
    return sensitivity.with_gradients(recorder.record(samples, title))


def error_effect(error: Array, gradient: Array) -> float:
    """An estimate of the outputs' squared relative error, were `error` added to the gradient's tensor.

    One direction alone would give a noisy one, so blocks of neighbours count as independent of each other.
    """
    products = (error * gradient).reshape(-1)
    starts = np.arange(0, products.size, products.size // _INDEPENDENT_BLOCKS + 1)
    return (
        float(np.square(np.add.reduceat(products, starts), dtype=np.float64).sum()) if products.size else 0.0
    )
