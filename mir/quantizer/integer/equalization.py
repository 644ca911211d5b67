"""Evens out the ranges of a tensor's channels, which one integer scale has to serve.

The layers that make a group of tensors divide each channel by a factor, and those that read them multiply it
back. Silu and HardSwish do not commute with that, so their gates get the factor as a Mul of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.quantizer.integer.channel_groups import ChannelGroup, find_channel_groups
from mir.quantizer.integer.gates import GATED, saturation_for
from mir.quantizer.integer.plan import Plan, Role
from mir.quantizer.job import Job
from mir.quantizer.layers import by_channel, channel_axis, grouped, ungrouped, weighted_layer
from mir.quantizer.recording import Recorder
from mir.quantizer.sensitivity import gradient_records

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
"""Powers of the channels' ranges to try as factors."""
_POWER = 2
"""Factors follow this mean of the samples' extremes. Fitted to the maxima, they would clip on other data."""
_LEAST_RANGE = 1 / 128
"""As a share of the widest channel's. A channel that the samples hardly woke may do more on other data."""
_WORTH_A_GATE = 0.005**2
"""The squared relative error of the outputs that one more Mul must save."""
_FACTOR_STEPS = 255
"""Factors lie on the grid of an int8 constant, so that a gate's Mul holds them exactly."""


@dataclass
class _Channels:
    """Statistics of one tensor, with an element for each channel."""

    axis: int
    low: Array = field(default_factory=lambda: np.zeros(()))
    high: Array = field(default_factory=lambda: np.zeros(()))
    moments: Array = field(default_factory=lambda: np.zeros(()))
    """The mean _POWER of each sample's least and greatest element."""
    mean_square: Array = field(default_factory=lambda: np.zeros(()))
    sensitivity: Array = field(default_factory=lambda: np.zeros(()))
    """The outputs' squared relative error for noise of variance 1."""

    def add(self, x: Array, gradient: Array | None, share: float) -> None:
        rows = by_channel(x, self.axis)
        if not rows.size:
            return
        low, high = rows.min(1, initial=0).astype(np.float64), rows.max(1, initial=0).astype(np.float64)
        self.low, self.high = np.fmin(self.low, low), np.fmax(self.high, high)
        self.moments = self.moments + np.array([-low, high]) ** _POWER * share
        self.mean_square = self.mean_square + np.einsum("ij,ij->i", rows, rows) * (share / rows.shape[1])
        slopes = np.zeros_like(rows[:, :1]) if gradient is None else by_channel(gradient, self.axis)
        self.sensitivity = self.sensitivity + np.einsum("ij,ij->i", slopes, slopes) * share

    def divide(self, factors: Array) -> None:
        self.low, self.high = self.low / factors, self.high / factors
        self.moments = self.moments / factors**_POWER
        self.mean_square, self.sensitivity = self.mean_square / factors**2, self.sensitivity * factors**2


def equalize(job: Job) -> dict[Operation, Array]:
    """Rescales the job's weights. Gives the factors that `expand_gates` must apply to keep the results."""
    plan = Plan(job, 8)
    groups = list(find_channel_groups(job))
    if not groups:
        return {}
    statistics = {value: _Channels(axis) for group in groups for value, axis in group.axes.items()}
    for op in (op for group in groups for op in group.readers):
        statistics.setdefault(op.output, _Channels(channel_axis(op, op.output.rank)))
    recorder = Recorder(job.graph, job.samples)
    for tensors, gradients in gradient_records(recorder, job.samples, "Measuring channels"):
        for value, channels in statistics.items():
            channels.add(tensors[value], gradients.get(value), 1 / len(job.samples))

    gate_factors: dict[Operation, Array] = {}
    for group in groups:
        if (factors := _best_factors(group, statistics, plan)) is not None:
            gate_factors |= _apply(group, factors)
            for value in group.axes:
                statistics[value].divide(factors)
    return gate_factors


def _best_factors(group: ChannelGroup, statistics: dict[Value, _Channels], plan: Plan) -> Array | None:
    """Those that the gradients predict to do best, counting both activations and weights; None for all 1."""
    values = [value for value in _rounded_tensors(group, plan) if statistics[value].moments.ndim]
    rounded = [_clamped(statistics[value], value) for value in values]
    spans = [_usual_span(statistics[value], value) for value in values]
    if not spans or not all(np.isfinite(span).all() and span.any() for span in spans):
        return None
    ranges = np.max([span / span.max() for span in spans], axis=0).clip(_LEAST_RANGE)
    weights = [(op, np.abs(grouped(op, op.inputs[1].constant))) for op in group.readers]  # type: ignore[arg-type]

    def error(factors: Array) -> float:
        total = 0.0
        for each in rounded:
            step = ((each.high / factors).max() - (each.low / factors).min()) / 255
            total += step**2 / 12 * (each.sensitivity * factors**2).sum()
        for op, weight in weights:
            by_group = factors.reshape(len(weight), 1, -1)
            steps = (weight.max(3) * by_group).max(2) / 127
            energy = (statistics[op.inputs[0]].mean_square.reshape(by_group.shape) / by_group**2).sum(2)
            noise = steps**2 / 12 * energy * weight.shape[3]
            total += (noise.reshape(-1) * statistics[op.output].sensitivity).sum()
        return total

    options = [np.ceil(ranges**strength * _FACTOR_STEPS) / _FACTOR_STEPS for strength in _STRENGTHS]
    best = min(options, key=error)
    gates = sum(isinstance(op, GATED) for op in group.between)
    return best if error(np.ones_like(ranges)) - error(best) > gates * _WORTH_A_GATE else None


def _rounded_tensors(group: ChannelGroup, plan: Plan) -> Iterator[Value]:
    for value in group.axes:
        if value.producer is not None and plan.roles.get(value.producer) is not Role.PASSES:
            yield plan.owner(value) if plan.owner(value) in group.axes else value


def _clamped(channels: _Channels, value: Value) -> _Channels:
    low, high = (bound.clip(*saturation_for(value)) for bound in (channels.low, channels.high))
    return replace(channels, low=low, high=high)


def _usual_span(channels: _Channels, value: Value) -> Array:
    depth, height = channels.moments ** (1 / _POWER)
    return np.asarray(height.clip(*saturation_for(value)) - (-depth).clip(*saturation_for(value)))


def _apply(group: ChannelGroup, factors: Array) -> dict[Operation, Array]:
    def along(value: Value) -> Array:
        return factors.reshape(-1, *[1] * (value.rank - 1 - group.axes[value])).astype(np.float32)

    for op in group.writers:
        if weighted_layer(op):
            weight = _constant(op, 1)
            parts = grouped(op, weight)
            _replace(op, 1, ungrouped(op, parts / factors.reshape(*parts.shape[:2], 1, 1), weight.shape))
        else:
            _replace(op, 1, _constant(op, 1) / factors)
        if len(op.inputs) > 2:
            _replace(op, 2, _constant(op, 2) / factors)
    for op in group.readers:
        weight = _constant(op, 1)
        parts = grouped(op, weight)
        _replace(op, 1, ungrouped(op, parts * factors.reshape(len(parts), 1, -1, 1), weight.shape))
    for op in group.between:
        for slot, operand in enumerate(op.inputs):
            if isinstance(op, ops.Add | ops.Sub) and isinstance(operand.producer, ops.Constant):
                _replace(op, slot, _constant(op, slot) / along(op.output))
    return {op: along(op.output) for op in group.between if isinstance(op, GATED)}


def _constant(op: Operation, slot: int) -> Array:
    array = op.inputs[slot].constant
    assert array is not None
    return array


def _replace(op: Operation, slot: int, array: Array) -> None:
    old, graph = op.inputs[slot], op.output.graph
    new = Builder(graph, before=op).constant(np.ascontiguousarray(array, np.float32))
    name = old.name if old.use_count == 1 and old.is_named else None
    graph.replace_input(op, slot, new)
    graph.erase_if_unused(old)
    if name is not None:
        graph.rename(new, name)
