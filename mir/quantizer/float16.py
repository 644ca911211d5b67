"""The float16 scheme: weights, and the activations that samples show to fit."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.quantizer.tensors import array_of
from mir.quantizer.job import QUANTIZED_SUFFIX, Job
from mir.quantizer.recording import Recorder
from mir.quantizer.sensitivity import activations, error_effect, gradient_records
from mir.quantizer.weight_only.matrices import FEWEST_WEIGHTS, weight_readers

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
    narrowing = _Narrowing(graph)
    for original, op in list(zip(job.graph.walk(), graph.walk(), strict=True)):
        is_candidate = original.graph is job.graph and not signal.isdisjoint(original.outputs)
        if original in job.kept:
            reason = "it is kept on request"
        elif unfit is None:
            reason = "there are no samples to show that its activations fit"
        elif not is_candidate or not _has_narrow_form(op):
            reason = "it has no float16 form"
        elif not (reason := _reason_against(original, unfit)):
            if narrowing.narrow_op(op):
                continue
            reason = "it has no float16 form"
        if original.sums_products or (is_candidate and unfit is not None and not original.moves_elements):
            job.left_float[original] = reason
        if original not in job.kept:
            narrowing.narrow_weights(op)
    narrowing.finish()
    return graph


def _has_narrow_form(op: Operation) -> bool:
    """An op that rounds or ranks would change its result by a whole step."""
    is_opaque = not op.is_builtin or op.ignores_quantization or not op.is_pure or op.takes_containers
    return not (is_opaque or op.is_discontinuous or isinstance(op, ops.Cast))


def _narrowed_slots(op: Operation) -> list[int]:
    roles = ("data", "weight")
    return [at for at, x in enumerate(op.inputs) if x.dtype == np.float32 and op.role_of(at) in roles]


def _reason_against(op: Operation, unfit: dict[Value, str]) -> str:
    for value in (*(op.inputs[slot] for slot in _narrowed_slots(op)), *op.outputs):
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
    unfit = {value: reason for value, size in largest.items() if (reason := _misfit(size, _HEADROOM))}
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


class _Narrowing:
    """Puts Casts around each narrowed op. The next one sees through them, and those left unused go."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._narrow: dict[Value, Value] = {}
        self._widened: list[tuple[Value, Value]] = []

    def narrow_op(self, op: Operation) -> bool:
        """False if the op takes no float16 operands."""
        b, operands = Builder(self._graph, before=op, origin=op.origin), list(op.inputs)
        for slot in _narrowed_slots(op):
            operands[slot] = self._narrowed(b, operands[slot])
        try:
            results = b.add_all(op.copy_with_inputs(operands))
        except MirError:
            return False
        for old, new in zip(op.outputs, results, strict=True):
            wide = new if new.dtype == old.dtype else b.add(ops.Cast(new, dtype=old.known_dtype))
            self._graph.replace_all_uses(old, wide)
            if wide is not new:
                self._narrow[wide] = new
                self._widened.append((wide, new))
        return True

    def narrow_weights(self, op: Operation) -> None:
        """The op computes in float32, from weights that are stored in float16."""
        assert op.graph is not None
        for reader in weight_readers(op):
            weight, array = op.inputs[reader.slot], array_of(reader.constant, {})
            if weight.dtype != np.float32 or array.size < FEWEST_WEIGHTS or _misfit(_largest(array), 1):
                continue
            b = Builder(op.graph, before=op, origin=op.origin)
            narrow = self._narrowed(b, weight)
            if reader.is_lookup:  # Only the entries that are read are widened.
                entries = b.add(op.copy_with_inputs([narrow, *op.inputs[1:]]))
                op.graph.replace_all_uses(op.output, b.add(ops.Cast(entries, dtype=weight.known_dtype)))
            else:
                op.graph.replace_input(op, reader.slot, b.add(ops.Cast(narrow, dtype=weight.known_dtype)))

    def _narrowed(self, b: Builder, value: Value) -> Value:
        if value not in self._narrow:
            source = value.producer
            if isinstance(source, ops.Constant):
                self._narrow[value] = b.constant(source.value.astype(_HALF))
            elif isinstance(source, ops.Transpose) and isinstance(source.x.producer, ops.Constant):
                self._narrow[value] = b.add(source.copy_with_inputs([self._narrowed(b, source.x)]))
            else:
                self._narrow[value] = b.add(ops.Cast(value, dtype=_HALF))
        return self._narrow[value]

    def finish(self) -> None:
        """Each float16 tensor takes the name of the one that it stands for."""
        for wide, narrow in self._widened:
            name = wide.name
            if wide.is_output:
                name += QUANTIZED_SUFFIX
            elif wide.is_named and not self._graph.has_name(f"{name}_float32"):
                self._graph.rename(wide, f"{name}_float32")
            if wide.is_named and not self._graph.has_name(name):
                self._graph.rename(narrow, name)
        remove_dead_code(self._graph)
