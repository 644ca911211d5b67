"""Finds the results that join unlike parts, such as boxes and scores, which no one integer range can hold."""

from __future__ import annotations

import numpy as np

from mir.core.operation import Operation
from mir.core.value import Value
from mir.quantizer.job import Job
from mir.quantizer.recording import Recorder
from mir.quantizer.sensitivity import final_results, joined_parts
from mir.quantizer.tensors import array_of

_MOST_UNLIKE = 4
"""The ratio of two parts' peaks. Beyond it, the smaller would lose more than two bits."""
_MOST_SAMPLES = 8


def unlike_joins(job: Job) -> set[Operation]:
    """The ops from the Concat to such a result, where that is a float. They should copy floats."""
    results = (x for x in final_results(job.graph) if job.io == "float" or not x.is_output)
    joined = {result: parts for result in results if len(parts := joined_parts(result)) > 1}
    if not joined:
        return set()
    peaks = {part: 0.0 for parts in joined.values() for part in parts}
    samples = job.samples.at_most(_MOST_SAMPLES)
    for tensors in Recorder(job.graph, samples).record(samples, "Measuring the outputs"):
        for part, peak in peaks.items():
            peaks[part] = max(peak, float(np.abs(array_of(part, tensors)).max(initial=0)))
    found: set[Operation] = set()
    for result, parts in joined.items():
        sizes = [peaks[part] for part in parts if peaks[part]]
        if sizes and max(sizes) > _MOST_UNLIKE * min(sizes):
            found |= _ops_between(parts, result)
    return found


def _ops_between(parts: list[Value], result: Value) -> set[Operation]:
    if result in parts or (op := result.producer) is None:
        return set()
    return {op}.union(*(_ops_between(parts, operand) for operand in op.data_operands))
