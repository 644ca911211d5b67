"""From any graph to the subgraph that the file will hold."""

from __future__ import annotations

from dataclasses import replace

from mir import ops
from mir.base.errors import MirError
from mir.graph.graph import Graph
from mir.integer.products import layer_of
from mir.passes import optimize
from mir.passes.common_subexpressions import merge_common_subexpressions
from mir.passes.data_format import convert_data_format
from mir.passes.dead_code import remove_dead_code
from mir.passes.raise_quantization import raise_quantization

from .emit import OperatorEmitter
from .emit.base import Target
from .legalize import legalize
from .legalize.driver import copy_constants_inside
from .legalize.infinities import keep_infinities
from .legalize.saturation import clamp_before_quantizing
from .legalize.weights import symmetric_weights
from .model import Subgraph
from .restore import restore_operators


def to_subgraph(graph: Graph, target: Target) -> Subgraph:
    """Raises a MirError that lists every op which TFLite cannot express."""
    graph = graph.copy()
    restore_operators(graph, is_circle=target.is_circle)
    for op in graph.walk():
        for subgraph in op.subgraphs.values():
            copy_constants_inside(op, subgraph)
    raise_quantization(graph, interface=True)
    graph = optimize(graph)
    convert_data_format(graph, "NHWC")
    target = replace(target, prefers_int8=_prefers_int8(graph))
    legalize(graph, target)
    remove_dead_code(graph)
    if keep_infinities(graph) | clamp_before_quantizing(graph):
        legalize(graph, target)
    merge_common_subexpressions(graph)
    main = OperatorEmitter(graph.name or "main", target).emit_main(graph)
    _check_refusals(main, "Circle" if target.is_circle else "TFLite")
    return main


def _prefers_int8(graph: Graph) -> bool:
    """Runtimes and NPUs are made for int8, but only uint8 convolutions take weights with a zero point."""
    if not any(op.computes_in_floats for op in graph.walk()):
        return False
    for op in graph.walk():
        layer = layer_of(op) if isinstance(op, ops.Convolution) else None
        scheme = layer and layer.x.quantization and layer.weight.quantization
        if (
            layer
            and scheme
            and scheme.is_per_tensor
            and symmetric_weights(layer.weight, packed=False) is None
        ):
            return False
    return True


def _check_refusals(main: Subgraph, format_name: str) -> None:
    refusals = [op.refusal for subgraph in main.walk() for op in subgraph.operators if op.refusal is not None]
    if not refusals:
        return
    # Those without a reason only follow from others.
    causes = [(label, reason) for label, reason in refusals if reason] or refusals
    groups: dict[tuple[str, str], list[str]] = {}
    for label, reason in dict.fromkeys(causes):
        op_type = label.partition(" ")[0]
        groups.setdefault((op_type, reason or "a rank is not known"), []).append(label)
    lines = [
        f"  {', '.join(labels[:3])}{f' and {len(labels) - 3} more' if labels[3:] else ''}: {reason}"
        for (_, reason), labels in groups.items()
    ]
    raise MirError(
        f"{format_name} cannot express these:\n" + "\n".join(lines) + "\n"
        "Rewrite them into other ops, or cut the model before them with `mir extract`."
    )
