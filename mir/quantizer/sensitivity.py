"""Weighs a model's results against each other, and gives the gradient of the weighted whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.gradients import backward, has_gradient
from mir.quantizer.layers import is_embedding
from mir.quantizer.masks import hidden_elements
from mir.quantizer.recording import Recorder
from mir.quantizer.samples import Samples
from mir.quantizer.tensors import Tensors, array_of, evaluate, is_real
from mir.runtime.cache_names import cache_pairs

_SAMPLES_FOR_NORMS = 8
_CONSTANT = 1e-6
"""A result that varies by less than this share of its size varies only by float32's rounding."""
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
    if isinstance(op, ops.Concat) and len(op.inputs) > 1:
        return [part for operand in op.inputs for part in joined_parts(operand)]
    if isinstance(op, ops.View | ops.Transpose) and len(parts := joined_parts(op.x)) > 1:
        return parts
    return [value]


class Sensitivity:
    """Each final result counts alike, as does each part of one that is a Concat, whatever its size."""

    def __init__(self, recorder: Recorder, samples: Samples, title: str) -> None:
        """A few of the samples tell how far each result varies. `title` is shown with the progress."""
        self._recorder, graph = recorder, recorder.graph
        self._results = final_results(graph)
        weighed = (*self._results, *filter(is_real, graph.outputs))
        self._parts = {result: joined_parts(result) for result in weighed}
        sums = {part: np.zeros(3) for parts in self._parts.values() for part in parts}
        few = samples.at_most(_SAMPLES_FOR_NORMS)
        for tensors in recorder.record(few, title):
            for part, each in sums.items():
                array = array_of(part, tensors).astype(np.float64)
                is_hidden = hidden_elements(array)
                shown = array[np.isfinite(array) & (~is_hidden | is_hidden.all())]
                each += shown.size, shown.sum(), np.square(shown).sum()
        self._norms = {part: _norm(part, *each) / len(few) ** 0.5 for part, each in sums.items()}

    def weights(self, result: Value, tensors: Tensors) -> Array:
        """Factors for the errors of a result's elements, with which their norm is its relative error."""
        return self._spread(result, self._parts[result], tensors)

    def output_weights(self, samples: Samples) -> Iterator[dict[str, Array]]:
        """For each sample, the `weights` of the float outputs by name. Only a Concat needs a run for that."""
        outputs = list(filter(is_real, self._recorder.graph.outputs))
        if any(len(self._parts[value]) > 1 for value in outputs):
            for tensors in self._recorder.record(samples, "Weighing the outputs"):
                yield {value.name: self.weights(value, tensors) for value in outputs}
        else:
            weights = {value.name: np.array(1 / self._norms[self._parts[value][0]]) for value in outputs}
            yield from [weights] * len(samples)

    def _spread(self, value: Value, parts: list[Value], tensors: Tensors) -> Array:
        if value in parts or (op := value.producer) is None:
            factor = np.float32(1 / (self._norms[value] * len(parts) ** 0.5))
            return np.broadcast_to(factor, array_of(value, tensors).shape)
        operands = [
            self._spread(x, parts, tensors) if is_real(x) else array_of(x, tensors) for x in op.inputs
        ]
        return evaluate(op, operands)[0]

    def gradient_records(self, samples: Samples, title: str) -> Iterator[tuple[Tensors, Tensors]]:
        """For each sample, all tensors and their gradients."""
        rng = np.random.default_rng(0)
        share = np.float32(max(len(self._results), 1) ** -0.5)
        for tensors in self._recorder.record(samples, title):
            seeds = {
                result: self.weights(result, tensors)
                * np.where(rng.random(array_of(result, tensors).shape) < 0.5, share, -share)
                for result in self._results
            }
            yield tensors, backward(self._recorder.graph, tensors, seeds)


def _norm(part: Value, count: float, total: float, squares: float) -> float:
    """The root of the sum of squares about the mean, since an offset that all elements share says nothing.

    It is about zero for probabilities and the like, which have a scale of their own, and for a constant.
    """
    about_mean = squares - total**2 / max(count, 1)
    if about_mean > _CONSTANT**2 * squares and not _is_bounded(part):
        return float(about_mean**0.5)
    return float((squares or max(count, 1)) ** 0.5)


def _is_bounded(value: Value) -> bool:
    while (op := value.producer) is not None and op.moves_elements and op.data_operands:
        value = op.data_operands[0]
    return op is not None and (op.is_bounded or (isinstance(op, ops.Clip) and None not in (op.min, op.max)))


def gradient_records(recorder: Recorder, samples: Samples, title: str) -> Iterator[tuple[Tensors, Tensors]]:
    """Those of the samples that also tell the results' sizes."""
    return Sensitivity(recorder, samples, title).gradient_records(samples, title)


def error_effect(error: Array, gradient: Array) -> float:
    """An estimate of the outputs' squared relative error, were `error` added to the gradient's tensor.

    One direction alone would give a noisy one, so blocks of neighbours count as independent of each other.
    """
    products = (error * gradient).reshape(-1)
    starts = np.arange(0, products.size, products.size // _INDEPENDENT_BLOCKS + 1)
    return (
        float(np.square(np.add.reduceat(products, starts), dtype=np.float64).sum()) if products.size else 0.0
    )
