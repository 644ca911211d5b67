"""The float16 scheme: weights, and the activations that samples show to fit."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.quantizer.job import KEPT, Job
from mir.quantizer.masks import masked_tensors
from mir.quantizer.recasting import Recasting, can_recast
from mir.quantizer.recording import Recorder
from mir.quantizer.sensitivity import activations, error_effect, gradient_records
from mir.quantizer.tensors import array_of
from mir.quantizer.weight_only.matrices import FEWEST_WEIGHTS, twins_in, weight_readers

_HALF = np.dtype(np.float16)
_LARGEST, _LEAST_NORMAL = float(np.finfo(_HALF).max), float(np.finfo(_HALF).tiny)
_HEADROOM = 4
"""Other inputs may give larger activations than the samples did."""
_MOST_EFFECT = 0.005
"""Of rounding one tensor, on the outputs' relative error: ten times float16's own precision."""
_SAMPLES_FOR_GRADIENTS = 4


def quantize_float16(job: Job) -> Graph:
    """Without samples nothing is known of the activations' range, so only the weights are narrowed."""
    graph = job.graph.copy()
    signal = {value for value in activations(job.graph) if value.dtype == np.float32}
    unfit = _unfit_tensors(job) if len(job.samples) else None
    narrowing = Recasting(graph, [np.dtype(np.float32)], _HALF)
    for original, op in twins_in(graph, job.graph).items():
        is_candidate = original.graph is job.graph and not signal.isdisjoint(original.outputs)
        if original in job.kept:
            reason = KEPT
        elif unfit is None:
            reason = "there are no samples to show that its activations fit"
        elif not is_candidate or not _has_narrow_form(op):
            reason = "it has no float16 form"
        elif not (reason := _reason_against(original, narrowing.slots_of(original), unfit)):
            if narrowing.recast(op):
                continue
            reason = "it has no float16 form"
        if original.sums_products or (is_candidate and unfit is not None and not original.moves_elements):
            job.left_float[original] = reason
        if original not in job.kept:
            _narrow_weights(op, narrowing)
    narrowing.finish()
    return graph


def _has_narrow_form(op: Operation) -> bool:
    """An op that rounds or ranks would change its result by a whole step."""
    return can_recast(op) and not op.is_discontinuous and not isinstance(op, ops.Cast)


def _reason_against(op: Operation, slots: list[int], unfit: dict[Value, str]) -> str:
    for value in (*(op.inputs[slot] for slot in slots), *op.outputs):
        is_constant = isinstance(value.producer, ops.Constant)
        if reason := unfit.get(value) or (_misfit(_largest(array_of(value, {})), 1) if is_constant else ""):
            return reason
    return ""


def _largest(array: Array) -> float:
    """Infinities are what they are in any float."""
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def _misfit(largest: float, headroom: float) -> str:
    if largest * headroom > _LARGEST:
        return "it would overflow"
    return "it would underflow" if 0 < largest < _LEAST_NORMAL * headroom else ""


def _unfit_tensors(job: Job) -> dict[Value, str]:
    """Those out of range, and those whose rounding the model amplifies, as when it subtracts a large mean."""
    recorder = Recorder(job.graph, job.samples)
    largest: dict[Value, float] = {}
    for tensors in recorder.record(job.samples, "Calibrating"):
        for value, array in tensors.items():
            if array.dtype == np.float32:
                largest[value] = max(largest.get(value, 0), _largest(array))
    unfit = dict.fromkeys(masked_tensors(job.graph, job.samples), "a mask would overflow")
    unfit |= {value: reason for value, size in largest.items() if (reason := _misfit(size, _HEADROOM))}
    for tensors, gradients in gradient_records(
        recorder, job.samples.at_most(_SAMPLES_FOR_GRADIENTS), "Weighing tensors"
    ):
        for value, gradient in gradients.items():
            if value not in unfit and value.dtype == np.float32:
                array = array_of(value, tensors)
                with np.errstate(all="ignore"):
                    error = np.nan_to_num(array.astype(_HALF) - array, nan=0, posinf=0, neginf=0)
                if error_effect(error, gradient) > _MOST_EFFECT**2:
                    unfit[value] = "float16 is too coarse for it"
    return unfit


def _narrow_weights(op: Operation, narrowing: Recasting) -> None:
    """The op computes in float32, from weights that are stored in float16."""
    assert op.graph is not None
    for reader in weight_readers(op):
        weight, array = op.inputs[reader.slot], array_of(reader.constant, {})
        if weight.dtype != np.float32 or array.size < FEWEST_WEIGHTS or _misfit(_largest(array), 1):
            continue
        b = Builder(op.graph, before=op, origin=op.origin)
        narrow = narrowing.cast(b, weight)
        if reader.is_lookup:  # Only the entries that are read are widened.
            entries = b.add(op.copy_with_inputs([narrow, *op.inputs[1:]]))
            op.graph.replace_all_uses(op.output, b.add(ops.Cast(entries, dtype=weight.known_dtype)))
        else:
            op.graph.replace_input(op, reader.slot, b.add(ops.Cast(narrow, dtype=weight.known_dtype)))
