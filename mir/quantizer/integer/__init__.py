"""The int8 and int16 schemes: integers throughout, to TFLite's quantization specification."""

from __future__ import annotations

from mir.graph.graph import Graph
from mir.quantizer.integer.calibration import Calibration
from mir.quantizer.integer.emission import emit
from mir.quantizer.integer.equalization import equalize
from mir.quantizer.integer.gates import expand_gates
from mir.quantizer.integer.joins import unlike_joins
from mir.quantizer.integer.plan import Plan
from mir.quantizer.integer.preparation import prepare
from mir.quantizer.integer.widening import choose_wide_ops
from mir.quantizer.job import Job


def quantize_int8(job: Job) -> Graph:
    prepare(job)
    saturation = expand_gates(job, equalize(job))
    plan = Plan(job, 8, unlike_joins(job))
    calibration = Calibration(job, plan, saturation)
    return emit(job, plan, calibration, set() if job.strict else choose_wide_ops(plan, calibration))


def quantize_int16(job: Job) -> Graph:
    prepare(job)
    saturation = expand_gates(job, {})
    plan = Plan(job, 16, unlike_joins(job))
    return emit(job, plan, Calibration(job, plan, saturation), set(plan.roles))
