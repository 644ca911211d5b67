"""What quantizing cost: the size, the error of each output, and the layers that caused it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from mir.analysis.cost import cost_of
from mir.analysis.marks import Mark
from mir.core.operation import Operation
from mir.core.types import Array
from mir.debug.compare.measure import real_numbers
from mir.graph.graph import Graph
from mir.quantizer.job import Job, module_path
from mir.quantizer.layers import ATTENTIONS
from mir.quantizer.ranking import LayerEffect, dtype_of, feeds_for
from mir.quantizer.recording import Recorder
from mir.quantizer.samples import Samples
from mir.quantizer.sensitivity import Sensitivity
from mir.runtime.run import compile

DAMAGE = 0.35
"""The relative error from which a result counts as damaged. MobileNetV3 loses 1 point at half that."""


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
    held_out_samples: int = 0
    """If 0, there are no errors and no ranking."""
    errors: dict[str, float] = field(default_factory=dict)
    """By output, as a mean over the held-out samples: the root mean square error, over the standard deviation
    of the float model's result. For integers, the share of them that differ."""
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


def make_report(scheme: str, source: Graph, job: Job, quantized: Graph) -> Report:
    """Without the errors and the ranking. `source` is the model as the user gave it."""
    left_float = defaultdict(list)
    for op, reason in job.left_float.items():
        left_float[reason].append(f"{op.type_name} {module_path(op) or op.name or op.output.name}")
    layers = (op for op in quantized.walk() if op.sums_products and not isinstance(op, ATTENTIONS))
    return Report(
        scheme,
        cost_of(source).weight_bytes,
        cost_of(quantized).weight_bytes,
        dict(Counter(map(dtype_of, layers)).most_common()),
        dict(left_float),
        len(job.samples),
    )


def output_errors(
    source: Graph, quantized: Graph, samples: Samples, sensitivity: Sensitivity
) -> dict[str, float]:
    """As `Report.errors`. They are against `source`, so that a fault of any float rewrite shows too."""
    outputs = [value for value in source.outputs if not value.type.containers]
    recorder = Recorder(source, samples, [*source.inputs, *outputs])
    executor = compile(quantized, "interpreter")
    run = executor.stream(state={}) if quantized.states else executor
    errors = dict.fromkeys((value.name for value in outputs), 0.0)
    for tensors, weights in zip(
        recorder.record(samples, "Measuring the error"), sensitivity.output_weights(samples), strict=True
    ):
        results = run(feeds_for(source, quantized, tensors))
        for value in outputs:
            actual, expected = results[value.name], tensors[value]
            if actual.shape != expected.shape:
                error = 1.0
            elif value.name in weights:
                actual = real_numbers(actual, quantized.value(value.name).quantization)
                error = _weighted_distance(actual, expected, weights[value.name])
            else:
                error = np.count_nonzero(actual != expected) / max(expected.size, 1)
            errors[value.name] += error / len(samples)
    return errors


def _weighted_distance(actual: Array, expected: Array, weights: Array) -> float:
    """Infinite if a finite element has become anything else."""
    with np.errstate(all="ignore"):
        differences = (actual.astype(np.float64) - expected) * weights
        squares = np.square(differences).sum(where=np.isfinite(expected))
    return float(squares**0.5) if np.isfinite(squares) else math.inf
