"""What quantizing cost: the size, the error of each output, and the layers that caused it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mir import ops
from mir.analysis.cost import cost_of
from mir.analysis.marks import Mark
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.gradients import is_real
from mir.quantizer.job import QUANTIZED_SUFFIX, Job, module_path
from mir.quantizer.recording import Recorder, Tensors
from mir.quantizer.samples import Samples
from mir.quantizer.sensitivity import Sensitivity, error_effect, final_results, gradient_records
from mir.runtime.executor import Feeds
from mir.runtime.run import compile

DAMAGE = 0.35
"""The relative error from which a result counts as damaged. MobileNetV3 loses 1 point at half that."""
_MOST_SAMPLES_FOR_RANKING = 8


@dataclass(frozen=True)
class LayerEffect:
    tensor: str
    """The name of its result in the quantized graph."""
    path: str
    """Its module's path, or else its name."""
    op_type: str
    dtype: str
    effect: float
    """The outputs' relative error, to first order, if this layer alone were quantized."""


@dataclass
class Report:
    scheme: str
    float_weight_bytes: int
    weight_bytes: int
    layer_dtypes: dict[str, int]
    """How many convolutions and matrix products take each dtype."""
    left_float: dict[str, list[str]]
    """For each reason, the ops that stay in floats."""
    calibration_samples: int
    held_out_samples: int
    """If 0, the errors are those of the samples that calibrated; without any there are none."""
    errors: dict[str, float] = field(default_factory=dict)
    """By output: the root mean square error over that of the float model's result. For integers, the
    share of them that differ."""
    ranking: list[LayerEffect] = field(default_factory=list)
    """The largest effect first."""

    @property
    def damage(self) -> str | None:
        """A sentence on the worst output, if it is badly damaged."""
        name, error = max(self.errors.items(), key=lambda item: item[1], default=("", 0.0))
        if error < DAMAGE:
            return None
        how = f"off by {error:.0%}" if math.isfinite(error) else "no longer finite"
        return (
            f"the quantized model is badly damaged: '{name}' is {how}. Check that the samples are prepared "
            "as the model expects, then keep the layers that matter most in floats, or choose a wider scheme."
        )

    def marks(self, graph: Graph) -> dict[Operation, Mark]:
        """The ranking as an overlay for a picture of the quantized graph."""
        marks = {}
        for place, layer in enumerate(self.ranking):
            if (op := graph.value(layer.tensor).producer) is not None:
                heat = layer.effect / (self.ranking[0].effect or 1)
                marks[op] = Mark("heat", f"effect {layer.effect:.2%}", heat, pinned=place < 3)
        return marks


def make_report(scheme: str, job: Job, quantized: Graph, held_out: Samples, *, with_ranking: bool) -> Report:
    left_float = defaultdict(list)
    for op, reason in job.left_float.items():
        left_float[reason].append(f"{op.type_name} {module_path(op) or op.name or op.output.name}")
    layers = (op for op in quantized.walk() if op.sums_products)
    report = Report(
        scheme,
        cost_of(job.graph).weight_bytes,
        cost_of(quantized).weight_bytes,
        dict(Counter(map(_dtype_of, layers)).most_common()),
        dict(left_float),
        len(job.samples),
        len(held_out),
    )
    if len(samples := held_out if len(held_out) else job.samples):
        report.errors = _output_errors(job.graph, quantized, samples)
        if with_ranking:
            report.ranking = _ranking(job.graph, quantized, samples.at_most(_MOST_SAMPLES_FOR_RANKING))
    return report


def _dtype_of(op: Operation) -> str:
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


def _real(value: Value, array: Array) -> Array:
    return array if value.quantization is None else value.quantization.dequantize(array)


def _feeds(graph: Graph, quantized: Graph, tensors: Tensors) -> Feeds:
    return {
        new.name: _stored(new, tensors[old]) for old, new in zip(graph.inputs, quantized.inputs, strict=True)
    }


def _output_errors(graph: Graph, quantized: Graph, samples: Samples) -> dict[str, float]:
    recorder = Recorder(graph, samples)
    sensitivity = Sensitivity(graph, recorder.record(samples, "Measuring the error"))
    weighted = set(final_results(graph))
    executor = compile(quantized, "interpreter")
    run = executor.stream(state={}) if quantized.states else executor
    pairs = [
        (old, new)
        for old, new in zip(graph.outputs, quantized.outputs, strict=True)
        if not old.type.containers
    ]
    sums = {old.name: np.zeros(2) for old, _ in pairs}
    for tensors in recorder.record(samples, "Measuring the error"):
        results = run(_feeds(graph, quantized, tensors))
        for old, new in pairs:
            expected = tensors[old] if old in tensors else results[new.name]
            weights = sensitivity.weights(old, tensors) if old in weighted else np.ones(())
            actual = _real(new, results[new.name]) if is_real(old) else results[new.name]
            sums[old.name] += _squares(actual, expected, weights)
    ratios = {name: float(error / total if total else error) for name, (error, total) in sums.items()}
    return {name: ratio**0.5 if is_real(graph.value(name)) else ratio for name, ratio in ratios.items()}


def _squares(actual: Array, expected: Array, weights: Array) -> tuple[float, float]:
    """The error and the whole, to be summed over samples. With another shape, it is all error."""
    if not is_float(expected.dtype):
        return float(
            np.sum(actual != expected) if actual.shape == expected.shape else expected.size
        ), expected.size
    is_finite = np.isfinite(expected)
    total = float(np.square(expected * weights, dtype=np.float64).sum(where=is_finite))
    if actual.shape != expected.shape:
        return total, total
    with np.errstate(all="ignore"):
        error = np.square((actual.astype(np.float64) - expected) * weights).sum(where=is_finite)
    return float(error) if np.isfinite(error) else math.inf, total


def _ranking(graph: Graph, quantized: Graph, samples: Samples) -> list[LayerEffect]:
    """Each layer runs on the float model's operands, and its error is weighed by that model's gradient."""
    made = {
        value.name: value for op in graph.operations if op.inputs for value in op.outputs if is_real(value)
    }
    twins: dict[Operation, Value] = {}
    for op in quantized.operations:
        old = made.get(op.output.name) or made.get(op.output.name.removesuffix(QUANTIZED_SUFFIX))
        if old is not None and op.output.is_named and len(op.outputs) == 1 and old not in twins.values():
            twins[op] = old
    effects = {op: 0.0 for op, old in twins.items() if old.producer and not _only_copies(old.producer)}
    executor = compile(quantized, "interpreter")
    for tensors, gradients in gradient_records(Recorder(graph, samples), samples, "Ranking layers"):

        def isolate(
            op: Operation,
            _: Sequence[Array],
            results: Sequence[Array],
            at: tuple[Tensors, Tensors] = (tensors, gradients),
        ) -> Sequence[Array] | None:
            if (old := twins.get(op)) is None or (expected := at[0][old]).shape != results[0].shape:
                return None
            if op in effects and old in at[1]:
                error = np.nan_to_num(
                    _real(op.output, results[0]).astype(np.float32) - expected, posinf=1e9, neginf=-1e9
                )
                effects[op] += error_effect(error, at[1][old]) / len(samples)
            return [_stored(op.output, expected)]

        executor.run(_feeds(graph, quantized, tensors), hook=isolate)
    ranking = []
    for op, effect in sorted(effects.items(), key=lambda item: -item[1]):
        if effect and (old_op := twins[op].producer) is not None:
            path = module_path(old_op) or old_op.name or twins[op].name
            dtype = _dtype_of(op) if op.sums_products else op.output.known_dtype.name
            ranking.append(LayerEffect(op.output.name, path, old_op.type_name, dtype, effect**0.5))
    return ranking


def _only_copies(op: Operation) -> bool:
    is_lookup = isinstance(op, ops.Gather) and isinstance(op.x.producer, ops.Constant)
    return (op.keeps_scale and not is_lookup) or op.has_effect or isinstance(op, ops.Relu | ops.Clip)
