"""mir info"""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from mir import ops
from mir.cli.options import Reading, model_argument, reading_options
from mir.cli.terminal import counted, echo, echo_json, harmless, heading, table
from mir.core.dim import Size
from mir.core.graph import Graph
from mir.core.value import Value

_MOST_OPS_NAMED = 2


@click.command("info")
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with a size that is not a number as text.")
@reading_options
def command(model: Path, as_json: bool, reading: Reading) -> None:
    """List MODEL's inputs and outputs, the input sizes that it accepts, its ops, and what they cost."""
    graph = reading.load(model)
    if as_json:
        echo_json(_report(graph))
    else:
        echo(f"{harmless(str(model))}: {counted(_op_counts(graph).total(), 'op')}")
        _print(graph)


def _print(graph: Graph) -> None:
    for title, values in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        heading(title)
        table((value.name, value.type, _quantization_text(value)) for value in values)
    if graph.constraints:
        heading("Constraints")
        table((each.text, f"for {_some_of(each.ops)}") for each in graph.constraint_set.plain())
    if graph.symbol_sources:
        heading("Sizes that depend on data")
        table((name, f"from {op}") for name, op in graph.symbol_sources.items())
    heading("Ops")
    table(_op_counts(graph).most_common(), header=("type", "count"), right=(1,))
    if foreign := _foreign_counts(graph):
        heading("Foreign ops, which mir does not understand")
        table(((op_type, count, reason) for (op_type, reason), count in foreign.items()), right=(1,))


def _report(graph: Graph) -> dict[str, Any]:
    return {
        "inputs": list(map(_describe, graph.inputs)),
        "outputs": list(map(_describe, graph.outputs)),
        "constraints": [
            {
                "text": each.text,
                "conditions": [{"condition": str(c.condition), "op": c.op} for c in each.constraints],
            }
            for each in graph.constraint_set.plain()
        ],
        "data_dependent_sizes": graph.symbol_sources,
        "ops": {op_type: {"count": count} for op_type, count in _op_counts(graph).most_common()},
        "foreign_ops": [
            {"type": op_type, "count": count, "reason": reason}
            for (op_type, reason), count in _foreign_counts(graph).items()
        ],
    }


def _describe(value: Value) -> dict[str, Any]:
    described: dict[str, Any] = {
        "name": value.name,
        "dtype": None if value.dtype is None else value.dtype.name,
        "shape": None if value.shape is None else list(map(_json_size, value.shape)),
    }
    if value.type.containers:
        described["containers"] = value.type.containers
    if (q := value.quantization) is not None:
        described["quantization"] = {"scale": q.scale, "zero_point": q.zero_point, "axis": q.axis}
    return described


def _json_size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)


def _op_counts(graph: Graph) -> Counter[str]:
    return Counter(op.type_name for op in graph.walk() if not isinstance(op, ops.Constant))


def _foreign_counts(graph: Graph) -> Counter[tuple[str, str]]:
    """Those with a lowering are left out: they do run, once their operands are known."""
    foreign = (op for op in graph.walk() if isinstance(op, ops.Foreign) and op.lowering is None)
    return Counter((op.op_type, op.reason) for op in foreign)


def _quantization_text(value: Value) -> str:
    if (q := value.quantization) is None:
        return ""
    if q.axis is not None:
        return f"quantized along axis {q.axis}"
    return f"scale {q.scale[0]:.9g}, zero point {q.zero_point[0]}"


def _some_of(labels: tuple[str, ...]) -> str:
    others = len(labels) - _MOST_OPS_NAMED
    return ", ".join(labels[:_MOST_OPS_NAMED]) + (f" and {others} more" if others > 0 else "")
