"""Two passes over the samples: one finds each range, and one measures what rounding to it does."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.quantizer.integer.gates import Bounds, saturation_for
from mir.quantizer.integer.plan import Plan, Role, has_fixed_range, real_operands
from mir.quantizer.integer.ranges import Histogram, int8_over, int16_over
from mir.quantizer.job import Job
from mir.quantizer.layers import by_channel, channel_axis, is_embedding, weighted_layer
from mir.quantizer.recording import Recorder
from mir.quantizer.sensitivity import error_effect, final_results, gradient_records
from mir.quantizer.tensors import Tensors, array_of, is_real

_MOST_SAMPLES_FOR_EFFECTS = 48
_MOST_EFFECT = 0.5**2
"""Of one sample. The first order holds no further, and one that the model is unstable on must not decide."""


class Calibration:
    def __init__(self, job: Job, plan: Plan, saturation: dict[Value, Bounds]) -> None:
        self._plan = plan
        self._results = set(final_results(job.graph))
        touched = [x for op in plan.roles for x in (*real_operands(op), *filter(is_real, op.outputs))]
        if job.io != "float":
            touched += filter(is_real, job.graph.inputs + job.graph.outputs)
        _refuse_inputs_without_range(job, touched)
        owners = dict.fromkeys(plan.owner(x) for x in touched if not isinstance(x.producer, ops.Constant))
        self._histograms = {x: Histogram(saturation.get(x) or saturation_for(x)) for x in owners}
        self._quantizations: dict[tuple[Value, int], Quantization] = {}

        self.effects: dict[Value, float] = defaultdict(float)
        """For each tensor that is rounded, the outputs' squared relative error if that is to int8."""
        self.means: dict[Value, Array] = defaultdict(lambda: np.zeros(()))
        """Of each channel that a layer reads, by the layer's result."""
        self.mean_errors: dict[Value, Array] = defaultdict(lambda: np.zeros(()))
        """Likewise, of what rounding to int8 adds."""

        recorder = Recorder(job.graph, job.samples)
        for tensors, gradients in gradient_records(recorder, job.samples, "Finding ranges"):
            for value, histogram in self._histograms.items():
                histogram.add(array_of(value, tensors), gradients.get(value))
        for value, histogram in self._histograms.items():
            if not histogram.is_finite:
                raise MirError(
                    f"'{value.name}' is not finite on every sample, so it has no range. {_remedy(value, job)}"
                )
        samples = job.samples.at_most(_MOST_SAMPLES_FOR_EFFECTS)
        interface = job.graph.inputs + job.graph.outputs if job.io != "float" else ()
        fixed = {plan.owner(value) for value in interface}  # no widening spares these
        rounded = [value for value in self.rounded_tensors() if plan.owner(value) not in fixed]
        for tensors, gradients in gradient_records(recorder, samples, "Measuring sensitivity"):
            self._measure(rounded, tensors, gradients, 1 / len(samples))

    def rounded_tensors(self) -> list[Value]:
        """Those at which a rounding shows: the owners of ranges, and results and constants with their own."""
        plan, found = self._plan, list[Value]()
        for op, role in plan.roles.items():
            found += (x for x in real_operands(op) if x.producer not in plan.roles)
            if role is not Role.PASSES or op.averages:
                found.append(op.output)
        return list(dict.fromkeys(x if self._has_own_range(x) else plan.owner(x) for x in found))

    def quantization(self, value: Value, bits: int, *, as_made: bool = False) -> Quantization:
        """`as_made` asks for that in which its op gives the value, which some kernels fix."""
        op = value.producer
        if isinstance(op, ops.Constant) or (as_made and op is not None and is_embedding(op)):
            array = array_of(value if isinstance(op, ops.Constant) else op.inputs[0], {})
            return (int8_over if bits == 8 else int16_over)(
                float(array.min(initial=0)), float(array.max(initial=0))
            )
        if as_made and has_fixed_range(op):
            if bits == 16:
                return Quantization(np.int16, 2.0**-15, 0)
            return (
                Quantization(np.int8, 2.0**-7, 0)
                if isinstance(op, ops.Tanh)
                else Quantization(np.int8, 2.0**-8, -128)
            )
        owner = self._plan.owner(value)
        if (owner, bits) not in self._quantizations:
            histogram = self._histograms[owner]
            self._quantizations[owner, bits] = (
                histogram.as_int8(may_clip=owner not in self._results)
                if bits == 8
                else histogram.as_int16(_limit(owner))
            )
        return self._quantizations[owner, bits]

    def _has_own_range(self, value: Value) -> bool:
        op = value.producer
        return isinstance(op, ops.Constant) or (op in self._plan.roles and has_fixed_range(op))

    def _error(self, value: Value, array: Array) -> Array:
        """What storing it in int8 adds."""
        source = self._plan.source(value)
        quantization = self.quantization(source, 8, as_made=source.producer in self._plan.roles)
        scale, zero_point = np.float32(quantization.scale[0]), quantization.zero_point[0]
        steps = np.rint(array * (1 / scale)).clip(-128 - zero_point, 127 - zero_point)
        return np.asarray(steps * scale - array)

    def _measure(self, rounded: list[Value], tensors: Tensors, gradients: Tensors, share: float) -> None:
        effects = {
            x: error_effect(self._error(x, array_of(x, tensors)), gradients[x])
            for x in rounded
            if x in gradients
        }
        damping = _MOST_EFFECT / max(sum(effects.values()), _MOST_EFFECT)
        for value, effect in effects.items():
            self.effects[value] += effect * damping * share
        for op in self._plan.roles:
            if (layer := weighted_layer(op)) and (x := array_of(layer.x, tensors)).size:
                rows = by_channel(x, channel_axis(op, x.ndim))
                self.means[op.output] = self.means[op.output] + rows.mean(1) * share
                self.mean_errors[op.output] = (
                    self.mean_errors[op.output] + self._error(layer.x, rows).mean(1) * share
                )


def _remedy(value: Value, job: Job) -> str:
    """For a tensor that holds infinities."""
    if job.io != "float" and (value.producer is None or value.is_output):
        return "Leave --io out, so that it stays a float."
    if value.producer is None:
        return "Mend the samples, or leave the ops that read it in floats with --keep."
    return f"Leave the ops that make and read it in floats, as with --keep '{value.name}'."


def _refuse_inputs_without_range(job: Job, rounded: list[Value]) -> None:
    """Nothing would show the damage, as the held-out samples are zero there too."""
    for value in job.graph.inputs:
        if value.name in job.samples.always_zero and not _copies_of(value).isdisjoint(rounded):
            raise MirError(
                f"input '{value.name}' is zero in every sample, so it has no range. Give the values that it "
                "takes in use, such as a state after some steps, or make it a constant with --fix."
            )


def _copies_of(value: Value) -> set[Value]:
    """The value, and the tensors that hold only its elements."""
    movers = (op for op, _ in value.uses if op.moves_elements and list(op.data_operands) == [value])
    return {value}.union(*(_copies_of(result) for op in movers for result in op.outputs))


def _limit(value: Value) -> float:
    op = value.producer
    if isinstance(op, ops.Clip) and op.min is not None and op.max is not None:
        return max(abs(op.min), abs(op.max))
    return np.inf
