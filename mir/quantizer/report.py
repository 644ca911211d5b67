"""What quantizing cost: the size, the error of each output, and the layers that caused it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from mir.analysis.cost import cost_of
from mir.analysis.marks import Mark
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.debug.compare.measure import real_numbers
from mir.graph.graph import Graph
from mir.quantizer.tensors import is_real
from mir.quantizer.job import Job, module_path
from mir.quantizer.ranking import LayerEffect, dtype_of, feeds_for, rank_layers
from mir.quantizer.recording import Recorder
from mir.quantizer.samples import Samples
from mir.quantizer.sensitivity import Sensitivity, final_results
from mir.runtime.run import compile

DAMAGE = 0.35
"""The relative error from which a result counts as damaged. MobileNetV3 loses 1 point at half that."""
_MOST_SAMPLES_FOR_RANKING = 8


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
        legend = f"effect on the outputs, 0 to {self.ranking[0].effect:.2%}" if self.ranking else ""
        for place, layer in enumerate(self.ranking):
            if (op := graph.value(layer.tensor).producer) is not None:
                heat = layer.effect / (self.ranking[0].effect or 1)
                marks[op] = Mark("heat", f"effect {layer.effect:.2%}", heat, pinned=place < 3, legend=legend)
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
        dict(Counter(map(dtype_of, layers)).most_common()),
        dict(left_float),
        len(job.samples),
        len(held_out),
    )
    if len(samples := held_out if len(held_out) else job.samples):
        report.errors = _output_errors(job.graph, quantized, samples)
        if with_ranking:
            report.ranking = rank_layers(job.graph, quantized, samples.at_most(_MOST_SAMPLES_FOR_RANKING))
    return report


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
        results = run(feeds_for(graph, quantized, tensors))
        for old, new in pairs:
            expected = tensors[old] if old in tensors else results[new.name]
            weights = sensitivity.weights(old, tensors) if old in weighted else np.ones(())
            actual = real_numbers(results[new.name], new.quantization) if is_real(old) else results[new.name]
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
