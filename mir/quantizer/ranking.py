"""Ranks a quantized model's layers by their effect on the outputs, for the report and for `mir compare`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.core.value import Value
from mir.debug.compare.measure import in_layout, real_numbers
from mir.debug.compare.report import Findings
from mir.debug.compare.run import Model, Request
from mir.debug.compare.tolerance import is_full_precision
from mir.graph.graph import Graph
from mir.quantizer.job import QUANTIZED_SUFFIX, module_path
from mir.quantizer.layers import is_embedding
from mir.quantizer.recording import Recorder
from mir.quantizer.samples import stored_samples
from mir.quantizer.sensitivity import error_effect, gradient_records
from mir.quantizer.tensors import Tensors, is_real
from mir.runtime.executor import Feeds
from mir.runtime.run import compile

_COARSER = 2
"""A Concat whose step is this many times an operand's does more than copy it."""


@dataclass(frozen=True)
class LayerEffect:
    tensor: str
    """The name of its result in the quantized graph."""
    path: str
    """Its module's path, or else its name."""
    op_type: str
    dtype: str
    effect: float
    """The outputs' mean relative error, to first order, if this layer alone were quantized."""


class _Twin(NamedTuple):
    """The float tensor that a tensor of the quantized graph stands for."""

    original: Value
    layout: int | None = None
    """Which of its `layouts`; None where it needs no other."""


def rank_layers(
    graph: Graph, quantized: Graph, records: Iterable[tuple[Tensors, Tensors]]
) -> list[LayerEffect]:
    """The largest effect first, for a result of `mir.quantize`, whose tensors have kept their names.

    `records` hold the float graph's tensors and their gradients, for each sample.
    """
    made = {
        value.name: value for op in graph.operations if op.inputs for value in op.outputs if is_real(value)
    }
    twins: dict[Value, tuple[Value, _Twin]] = {}
    for op in quantized.operations:
        old = made.get(op.output.name) or made.get(op.output.name.removesuffix(QUANTIZED_SUFFIX))
        if old is not None and op.output.is_named and len(op.outputs) == 1:
            twins.setdefault(old, (op.output, _Twin(old)))
    return _rank(
        quantized, dict(twins.values()), records, lambda tensors: feeds_for(graph, quantized, tensors)
    )


def rank_compared(findings: Findings) -> list[LayerEffect]:
    """The same, on the inputs of a comparison. It is empty unless just one model is in full precision."""
    sides = list(zip((findings.reference, findings.subject), findings.feeds, strict=True))
    floats, others = (
        [side for side in sides if is_full_precision(side[0]) == wanted] for wanted in (True, False)
    )
    if len(floats) != 1:
        return []
    (graph, feeds), (quantized, _) = floats[0], others[0]
    request = Request(Model(graph), Model(quantized), feeds=feeds, enters_branches=False)
    with request.first_difference(isolate=True) as (_, isolated), stored_samples(graph, [feeds]) as samples:
        twins: dict[Value, tuple[Value, _Twin]] = {}
        for pair in isolated.pairs:
            old, new = pair.reference, pair.subject
            # In QDQ form several tensors stand for one. The first that is rounded has all the layer's error.
            is_better = old not in twins or (not _is_rounded(twins[old][0]) and _is_rounded(new))
            if is_better and is_real(old) and pair.layout is not None and old.producer and new.producer:
                twins[old] = new, _Twin(old, pair.layout)
        for old, (new, _) in list(twins.items()):
            # Where the range does the work of a Relu, the layer is rounded as that Relu's result.
            x = op.x if isinstance(op := old.producer, ops.Relu | ops.Clip) and _is_rounded(new) else None
            if x is not None and x in twins and x.use_count == 1 and not _is_rounded(twins[x][0]):
                del twins[x]
        records = gradient_records(Recorder(graph, samples), samples, "Ranking layers")
        return _rank(quantized, dict(twins.values()), records, lambda _: isolated.feeds[1])


def _is_rounded(value: Value) -> bool:
    return value.quantization is not None or isinstance(value.producer, ops.Dequantize)


def _rank(
    quantized: Graph,
    twins: Mapping[Value, _Twin],
    records: Iterable[tuple[Tensors, Tensors]],
    feeds_of: Callable[[Tensors], Feeds],
) -> list[LayerEffect]:
    """Each layer runs on the float model's operands, and its error is weighed by that model's gradient."""
    by_original = {twin.original: value for value, twin in twins.items()}
    layers = {
        value: layer for value, twin in twins.items() if (layer := _layer_of(twin.original, by_original))
    }
    effects = dict.fromkeys(layers, 0.0)
    executor = compile(quantized, "interpreter")
    count = 0
    for tensors, gradients in records:
        count += 1

        def isolate(
            op: Operation,
            _: Sequence[Array],
            results: Sequence[Array],
            at: tuple[Tensors, Tensors] = (tensors, gradients),
        ) -> Sequence[Array] | None:
            if len(op.outputs) != 1 or (twin := twins.get(value := op.output)) is None:
                return None
            expected, gradient = (each.get(twin.original) for each in at)
            if expected is None or (twin.layout is None and expected.shape != results[0].shape):
                return None
            expected = in_layout(expected, results[0].shape, twin.layout or 0)
            if value in effects and gradient is not None:
                error = real_numbers(results[0], value.quantization).astype(np.float32) - expected
                error = np.nan_to_num(error, posinf=1e9, neginf=-1e9)
                gradient = in_layout(gradient, error.shape, twin.layout or 0)
                effects[value] += error_effect(error, gradient) ** 0.5
            return [_stored(value, expected)]

        executor.run(feeds_of(tensors), hook=isolate)
    ranking = []
    for value, effect in sorted(effects.items(), key=lambda item: -item[1]):
        if effect and (op := value.producer) is not None:
            layer = layers[value]
            path = module_path(layer) or layer.name or layer.output.name
            ranking.append(LayerEffect(value.name, path, layer.type_name, _rounded_dtype(op), effect / count))
    return ranking


def _rounded_dtype(op: Operation) -> str:
    """The dtype whose rounding the op's effect is that of."""
    if op.sums_products:
        return dtype_of(op)
    if isinstance(op, ops.Cast) and (source := op.x.producer) is not None and isinstance(source, ops.Gather):
        op = source  # A table's entries are cast from the dtype of its scales.
    return (op.x if isinstance(op, ops.Dequantize | ops.Gather) else op.output).known_dtype.name


def _layer_of(original: Value, twins: Mapping[Value, Value]) -> Operation | None:
    """The float op that the tensor's error counts against. None where that is a copy of another's."""
    op = original.producer
    while op is not None and _only_copies(op) and not _rounds_again(op, twins):
        sources = [x for x in op.data_operands if not isinstance(x.producer, ops.Constant)]
        # A layer that was fused with the Relu after it has no tensor of its own.
        op = sources[0].producer if len(sources) == 1 and sources[0] not in twins else None
    if isinstance(op, ops.BatchNorm) and op.x not in twins and op.x.producer is not None:
        return op.x.producer  # which it was folded into
    return op


def _only_copies(op: Operation) -> bool:
    return (op.keeps_scale and not is_embedding(op)) or op.has_effect or isinstance(op, ops.Relu | ops.Clip)


def _rounds_again(op: Operation, twins: Mapping[Value, Value]) -> bool:
    """Whether it joins tensors under a scale that is too coarse for one of them."""
    *steps, own = (_step(twins.get(value)) for value in (*op.data_operands, op.output))
    return len(steps) > 1 and any(0 < _COARSER * step < own for step in steps)


def _step(value: Value | None) -> float:
    """0 where the tensor is not rounded."""
    op = value.producer if value else None
    if isinstance(op, ops.Dequantize):
        scale = None if op.scale is None else op.scale.constant
        return _step(op.x) if scale is None else float(np.max(scale))
    return max(value.quantization.scale) if value and value.quantization else 0.0


def dtype_of(op: Operation) -> str:
    """That of its activations, and that of its weights where only those are integers."""
    names = [value.known_dtype.name for value in op.inputs[:2] if value.dtype is not None] or ["unknown"]
    return (
        f"{names[0]} with {names[-1]} weights"
        if "float" in names[0] and "float" not in names[-1]
        else names[0]
    )


def _stored(value: Value, array: Array) -> Array:
    """A float array as a tensor of the quantized graph holds it."""
    if value.quantization is not None and is_float(array.dtype):
        return value.quantization.quantize(array)
    return array.astype(value.dtype or array.dtype, copy=False)


def feeds_for(graph: Graph, quantized: Graph, tensors: Tensors) -> Feeds:
    return {
        new.name: _stored(new, tensors[old]) for old, new in zip(graph.inputs, quantized.inputs, strict=True)
    }
