"""Writing a graph as an ncnn model: a `.param`, and a `.bin` beside it."""

from __future__ import annotations

import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mir import Graph, MirError, ops
from mir.base import files
from mir.base.errors import shortened
from mir.base.limits import MAX_FILL_BYTES
from mir.core.operation import Operation
from mir.core.types import Array
from mir.edit.batch import for_one_sample
from mir.graph.decompositions import decompose
from mir.graph.read_options import ReadOptions
from mir.graph.states import expose_states
from mir.passes import optimize_for_backend
from mir.passes.constants import computed
from mir.passes.lower_quantization import lower_quantization
from mir.passes.pipeline import STANDARD
from mir.symbolic.dim import symbols_in

from ..file.param import format_layers, read_layers
from ..file.weights import write_array
from ..reader import read
from .net import Draft, named_layers, needed, with_fused_activations, with_single_readers
from .precision import with_feature_masks
from .visitor import NcnnWriter, Obstacle
from .windows import BatchError

_log = logging.getLogger("mir")
_MOST_GROWTH = 64
"""How many times the source's weights a file may hold. ncnn's layers share none, and broadcast none."""


def write(graph: Graph, path: Path) -> None:
    prepared, state_inputs = expose_states(graph) if graph.states else (graph.copy(), {})
    # A user's decomposition may read the values of its operands, so it gets the real ones.
    decompose(prepared, lambda op: not isinstance(op, ops.Custom))
    prepared, why_batch_stays = _without_batch(prepared)
    prepared = optimize_for_backend(prepared, ["to_nchw", *STANDARD])
    lower_quantization(prepared, keep=lambda op: not op.computes_in_floats)

    writer = NcnnWriter(prepared)
    outputs = writer.write_graph()
    initial_blobs = {
        writer.write_initial_value(prepared.value(name), array): f"{name}.initial"
        for name, array in _nonzero_initial_values(graph, list(state_inputs)).items()
    }
    drafts = needed(writer.drafts, [*outputs, *initial_blobs])
    if obstacles := [writer.obstacles[draft] for draft in drafts if draft in writer.obstacles]:
        raise MirError(_report(obstacles, why_batch_stays))
    drafts, outputs = with_single_readers(with_fused_activations(drafts, outputs), outputs)
    drafts = with_feature_masks(drafts)
    values = prepared.inputs + prepared.outputs
    interface = {blob: value.name for blob, value in zip(writer.inputs + outputs, values, strict=True)}
    layers, names = named_layers(drafts, interface | initial_blobs)
    _write_weights(path.with_suffix(".bin"), drafts, graph)
    path.write_text(format_layers(layers), encoding="utf-8", newline="\n")

    for blob, name in interface.items():
        if names[blob] != name:
            _log.warning("%r is called %r in the file, where a name is one word.", name, names[blob])
    if initial_blobs:
        listed = ", ".join(map(repr, initial_blobs.values()))
        _log.warning("some states do not start as zeros. Extract their first values from %s.", listed)
    if why_batch_stays:
        _log.warning("the inputs' blobs keep their first axis, since %s.", why_batch_stays)
    for condition, layer_type in writer.assumptions.items():
        _log.warning(
            "ncnn's %s gives wrong numbers unless %s, and does not check that.", layer_type, condition
        )


def check_companion(companion: Path, main: Path) -> None:
    """A `.bin` is replaced only if it holds the weights of the ncnn model that is replaced with it."""
    files.check_companion(companion, main)
    if companion.exists():
        try:
            read(main, ReadOptions({}))
        except MirError:
            raise MirError(
                f"writing it would replace {companion}, which does not hold the weights of the ncnn model "
                f"in {main.name}. Remove that file, or choose another name."
            ) from None


def count_operators(path: Path) -> int:
    return sum(layer.type != "Input" for layer in read_layers(path))


def _without_batch(graph: Graph) -> tuple[Graph, str]:
    """Returns the model for one sample and no reason, or else the model as it is and the reason."""
    shapes = [x.shape for x in graph.inputs if x.shape and len(x.shape) > 1]
    inner = {name for shape in shapes for size in shape[1:] for name in symbols_in(size)}
    for first, *_ in shapes:
        if not inner.isdisjoint(symbols_in(first)):  # as in a mask of (length, length)
            return graph, f"{first} is also the size of another axis"
    try:
        return for_one_sample(graph), ""
    except MirError as error:
        return graph, re.split(r"\.(?:\s|$)", str(error))[0]


def _nonzero_initial_values(graph: Graph, names: Sequence[str]) -> dict[str, Array]:
    """The first value of each state that does not start as zeros, by the name of its input."""
    arrays = {}
    for name, state in zip(names, graph.states, strict=True):
        maker = state.initial.producer
        if (array := computed(maker.x if isinstance(maker, ops.Broadcast) else state.initial)) is None:
            raise MirError(f"the state '{state.name}' has no constant first value. Give it one.")
        quantization = state.initial.quantization
        arrays[name] = quantization.dequantize(array, np.float32) if quantization else array
    return {name: array for name, array in arrays.items() if array.any()}


def _write_weights(path: Path, drafts: Sequence[Draft], source: Graph) -> None:
    """If the source has float16 weights, so has the file, wherever that loses nothing."""
    stored = [op.data for op in source.walk() if isinstance(op, ops.Constant)]
    weights = [weight for draft in drafts for weight in draft.weights]
    count = sum(weight.array.size for weight in weights)
    if count > _MOST_GROWTH * sum(math.prod(each.shape) for each in stored) + MAX_FILL_BYTES // 4:
        raise MirError(f"its constants would be spelled out as {count:,} numbers, which is past the limit.")
    has_float16 = any(each.dtype == np.float16 for each in stored)
    with path.open("wb") as stream:
        for array, tagged in weights:
            write_array(stream, _narrowed(array) if has_float16 and tagged else array, tagged=tagged)


def _narrowed(array: Array) -> Array:
    """The array in float16 if that holds it exactly, else as it is."""
    with np.errstate(over="ignore"):
        halves = array.astype(np.float16)
    return halves if np.array_equal(halves, array) else array


def _report(obstacles: Sequence[Obstacle], why_batch_stays: str) -> str:
    """A line for each reason, with the first op of each type that it holds for."""
    groups: dict[str, dict[str, dict[Operation, None]]] = defaultdict(lambda: defaultdict(dict))
    for op, error in obstacles:
        groups[str(error).rstrip(".")][op.type_name][op] = None
    lines = ["ncnn cannot run these ops:"]
    for reason, types in groups.items():
        labels = (
            shortened(first.label) + (f" and {len(rest)} more" if rest else "")
            for first, *rest in types.values()
        )
        lines.append(f"  {', '.join(labels)}: {reason}.")
    if any(isinstance(error, BatchError) for _, error in obstacles):
        lines += [f"The batch was not taken as 1, since {why_batch_stays}."] if why_batch_stays else []
        lines.append("Give the inputs a batch of 1, with --shape or --batch 1.")
    elif not all(". " in reason for reason in groups):  # A second sentence is a remedy of its own.
        lines.append("Cut them off with `mir extract`, or replace them with a pattern.")
    return "\n".join(lines)
