"""mir info"""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from mir import ops
from mir.analysis.cost import GraphCost, OpCost, cost_of, within_limits
from mir.cli.options import Reading, model_argument, reading_options
from mir.cli.terminal import counted, echo, echo_json, harmless, heading, table
from mir.core.constraint_text import PlainConstraint
from mir.core.dim import Size, evaluate, symbols_in, total
from mir.core.graph import Graph
from mir.core.value import Value

_MOST_OPS_NAMED = 2
_LONGEST_PEAK = 240
_LARGE_SIZE = 256


@click.command("info")
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with a size that is not a number as text.")
@click.option("--each-op", is_flag=True, help="Also give the cost of every single op.")
@reading_options
def command(model: Path, as_json: bool, each_op: bool, reading: Reading) -> None:
    """List MODEL's inputs and outputs, the input sizes that it accepts, its ops, and what they cost."""
    graph = reading.load(model)
    if as_json:
        echo_json(_report(graph, each_op))
    else:
        echo(f"{harmless(str(model))}: {counted(_op_counts(graph).total(), 'op')}")
        _print(graph, each_op)


def _print(graph: Graph, each_op: bool) -> None:
    for title, values in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        heading(title)
        table((value.name, value.type, _quantization_text(value)) for value in values)
    for place, constraints in _constraints_by_place(graph):
        heading(f"Constraints in the {place}" if place else "Constraints")
        shown = [each for each in constraints if not _is_about_data(graph, each)]
        table((each.text, f"for {_some_of(each.ops)}") for each in shown)
        if hidden := len(constraints) - len(shown):
            echo(f"  {counted(hidden, 'constraint')} on sizes that depend on data; --json has them all")
    if sources := _data_dependent_sizes(graph):
        heading("Sizes that depend on data")
        table((name, f"from {op}") for name, op in sources.items())
    _print_costs(graph, each_op)
    if foreign := _foreign_counts(graph):
        heading("Foreign ops, which mir does not understand")
        table(((op_type, count, reason) for (op_type, reason), count in foreign.items()), right=(1,))


def _constraints_by_place(graph: Graph) -> list[tuple[str, list[PlainConstraint]]]:
    """The graph's own, with no place, and then those that apply only if a subgraph runs."""
    places = [("", graph)]
    places += [(f"{name} of {op.label}", g) for op in graph.walk() for name, g in op.subgraphs.items()]
    return [(place, each.constraint_set.plain()) for place, each in places if each.constraints]


def _data_dependent_sizes(graph: Graph) -> dict[str, str]:
    """The source of each fresh symbol that is still in use."""
    values = [value for op in graph.walk() for value in (*op.inputs, *op.outputs)]
    used = {
        name for dim in {dim for value in values for dim in value.shape or ()} for name in symbols_in(dim)
    }
    return {name: source for name, source in graph.symbol_sources.items() if name in used}


def _is_about_data(graph: Graph, statement: PlainConstraint) -> bool:
    """Whether it says nothing about the sizes of the inputs."""
    return statement.constraints[0].condition.symbols <= graph.symbol_sources.keys()


def _print_costs(graph: Graph, each_op: bool) -> None:
    cost = cost_of(graph)
    heading("Ops")
    outermost = {op.type_name for op in graph.operations}
    rows = [
        (op_type, count, _figure(each["parameters"]), _figure(each["flops"]))
        if op_type in outermost
        else (op_type, count, "", "")
        for op_type, count, each in _costs_by_type(graph, cost)
    ]
    numeric = (1, 2, 3) if isinstance(cost.flops, int) else (1, 2)
    table(rows, header=("type", "count", "parameters", "FLOPs"), right=numeric)
    if any(op.subgraphs for op in graph.operations):
        echo("  The cost of the ops inside a subgraph is charged to the op that holds it.")
    if each_op:
        heading("Each op")
        table(
            ((op.label, *map(_figure, _op_cost(each).values())) for op, each in cost.by_op.items()),
            header=("op", "parameters", "FLOPs", "live activation bytes"),
            right=numeric if isinstance(cost.flops, int) else (1,),
        )
    heading("Cost")
    totals = [
        ("parameters", f"{cost.parameters:,} ({cost.weight_bytes:,} bytes of constants)"),
        ("FLOPs", _figure(cost.flops)),
        *_peak_rows(cost),
    ]
    if cost.uncounted:
        totals.append(("not counted", _some_of(tuple(op.label for op in cost.uncounted))))
    table(totals)


def _peak_rows(cost: GraphCost) -> list[tuple[str, str]]:
    """Which op needs the most memory can depend on the sizes, and the formula then has many cases."""
    title, text = "peak activation bytes", _figure(cost.peak_bytes)
    live = {each.live_bytes: op for op, each in cost.by_op.items() if each.live_bytes is not None}
    if len(text) <= _LONGEST_PEAK and cost.peak_bytes is not None:
        return [(title, text)]
    size = max(
        live, key=lambda size: evaluate(size, dict.fromkeys(symbols_in(size), _LARGE_SIZE)), default=None
    )
    if size is None:
        return [(title, text)]
    note = f"(at {live[size].label}, the peak when the symbols are {_LARGE_SIZE}; --json has every case)"
    return [(title, _figure(size)), ("", note)]


def _costs_by_type(graph: Graph, cost: GraphCost) -> list[tuple[str, int, dict[str, Size | None]]]:
    """What happens inside a subgraph is charged to the op that holds it."""
    groups: dict[str, list[OpCost]] = {}
    for op, each in cost.by_op.items():
        groups.setdefault(op.type_name, []).append(each)
    return [
        (op_type, count, _group_cost(groups.get(op_type, [])))
        for op_type, count in _op_counts(graph).most_common()
    ]


def _group_cost(group: list[OpCost]) -> dict[str, Size | None]:
    return {
        "parameters": sum(each.parameters for each in group),
        "flops": within_limits(total, (each.flops for each in group)),
    }


def _op_cost(cost: OpCost) -> dict[str, Size | None]:
    return {"parameters": cost.parameters, "flops": cost.flops, "live_bytes": cost.live_bytes}


def _figure(size: Size | None) -> str:
    if size is None:
        return "too long as a formula; give sizes with --shape"
    return f"{size:,}" if isinstance(size, int) else str(size)


def _json_sizes(sizes: dict[str, Size | None]) -> dict[str, int | str | None]:
    return {key: None if size is None else _json_size(size) for key, size in sizes.items()}


def _report(graph: Graph, each_op: bool) -> dict[str, Any]:
    cost = cost_of(graph)
    report = {
        "inputs": list(map(_describe, graph.inputs)),
        "outputs": list(map(_describe, graph.outputs)),
        "constraints": [
            {
                "text": each.text,
                "conditions": [{"condition": str(c.condition), "op": c.op} for c in each.constraints],
                **({"only_in": place} if place else {}),
            }
            for place, constraints in _constraints_by_place(graph)
            for each in constraints
        ],
        "data_dependent_sizes": _data_dependent_sizes(graph),
        "parameters": cost.parameters,
        "weight_bytes": cost.weight_bytes,
        **_json_sizes({"flops": cost.flops, "peak_bytes": cost.peak_bytes}),
        "not_counted": [op.label for op in cost.uncounted],
        "ops": {
            op_type: {"count": count, **_json_sizes(each)}
            for op_type, count, each in _costs_by_type(graph, cost)
        },
        "foreign_ops": [
            {"type": op_type, "count": count, "reason": reason}
            for (op_type, reason), count in _foreign_counts(graph).items()
        ],
    }
    if each_op:
        report["each_op"] = [
            {"type": op.type_name, "name": op.name, **_json_sizes(_op_cost(each))}
            for op, each in cost.by_op.items()
        ]
    return report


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
