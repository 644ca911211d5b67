"""Tells amplified rounding from a fault: adds noise of that size, and sees how far results move."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from mir import ops
from mir.analysis.distance import Distance, distance
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, finite_range, is_float
from mir.core.value import Value
from mir.debug.compare.measure import Pair, real_numbers
from mir.debug.compare.subject import SubjectRun
from mir.runtime.executor import Hook
from mir.runtime.run import compile

DRAWS = 3
_NOISE_ULPS = 8
"""In float32 that is 1e-6, a tenth of what summing in another order may leave. The margin is the rest."""
_MARGIN = 10
_QUANTIZED_MARGIN = 2
"""A step of noise is all that rounding can do to an integer, so the margin only covers chance."""


def is_amplified_rounding(subject_run: SubjectRun, fault: Pair, operations: Sequence[Operation]) -> bool:
    """Whether noise moves the result of the reference's `operations` about as far as the subject's is off.

    That is so for an ill-conditioned op, and for one that feeds its own rounding back, as an LSTM does.
    """
    graph, recording, target = subject_run.reference, subject_run.recorded.recording, fault.reference
    has_steps = fault.tolerance.is_requantized and any(map(_rounds_inside, operations))
    # On equal operands, an op that only compares or copies has no excuse.
    is_exact = not has_steps and all(op.is_discontinuous or op.moves_elements for op in operations)
    if is_exact or target.type.containers:
        return False
    inner = {result for op in operations for result in op.outputs}
    operands = [x for op in operations for x in op.inputs if x in recording and x not in inner]
    feeds = {value.name: recording[value] for value in graph.inputs if value in recording}
    rng, executor = np.random.default_rng(0), compile(graph, "interpreter")

    def result(seeds: Mapping[str, Array], hook: Hook | None) -> Array:
        results = executor.run(feeds, [target.name], seeds=seeds, hook=hook)
        return real_numbers(results[target.name], target.quantization)

    def noisy(x: Value) -> Array:
        return (_with_steps if has_steps and x.quantization else with_noise)(recording[x], rng)

    try:
        plain = result({x.name: recording[x] for x in operands}, None)
        moved = [result({x.name: noisy(x) for x in operands}, noise_hook(rng)) for _ in range(DRAWS)]
    except MirError:
        return False
    moves = [distance(each, plain) for each in moved]
    return is_explained(fault.distance, moves, _QUANTIZED_MARGIN if has_steps else _MARGIN)


def is_explained(error: Distance, moves: Sequence[Distance], margin: float = _MARGIN) -> bool:
    """By the RMS, since noise before a Floor moves a few elements as far as a fault moves all of them."""
    if np.isinf(error.absolute):
        return any(np.isinf(move.absolute) for move in moves)
    return error.rms <= margin * max(move.rms for move in moves)


def noise_hook(rng: np.random.Generator) -> Hook:
    """Adds rounding noise to the result of each op that computes floats."""

    def hook(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        is_exact = not operands or op.is_discontinuous or op.keeps_scale or op.ignores_quantization
        return results if is_exact else [with_noise(result, rng) for result in results]

    return hook


def with_noise(array: Array, rng: np.random.Generator) -> Array:
    """Whole numbers stay as they are: they may be sizes or indices, and every engine holds them exactly."""
    if not isinstance(array, np.ndarray) or not is_float(array.dtype):
        return array
    size = float(ml_dtypes.finfo(array.dtype).eps) * (_NOISE_ULPS if array.dtype.itemsize >= 4 else 1)
    wide = array.astype(np.float64)
    with np.errstate(all="ignore"):
        noisy = wide * (1 + rng.uniform(-size, size, array.shape))
        return np.asarray(np.where(wide == np.rint(wide), wide, noisy).astype(array.dtype))


def _with_steps(array: Array, rng: np.random.Generator) -> Array:
    step = 256 if array.dtype.itemsize == 2 else 1  # 16-bit kernels use coefficients as coarse as 8-bit ones.
    moved = array.astype(np.int64) + step * rng.integers(-1, 1, array.shape, endpoint=True)
    return np.asarray(np.clip(moved, *finite_range(array.dtype)).astype(array.dtype))


def _rounds_inside(op: Operation) -> bool:
    """Whether its fixed-point kernel rounds more than its result: a state, coordinates, a table, or the
    operands that it compares."""
    is_iterated = bool(op.subgraphs) or isinstance(op, ops.Recurrent | ops.IntegerLSTM)
    is_coarse = is_iterated or isinstance(op, ops.Resize) or op.is_transcendental or op.is_discontinuous
    return is_coarse and any(x.quantization for x in op.inputs)
