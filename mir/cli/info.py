"""mir info"""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from mir import ops
from mir.analysis.cost import cost_of
from mir.analysis.source_ops import ops_outside, source_ops
from mir.base.errors import printable, shortened
from mir.cli.costs import cost_report, json_size, op_counts, print_costs, some_of
from mir.cli.name_lists import read_op_types
from mir.cli.options import PATH, Reading, json_option, model_argument, reading_options
from mir.cli.tensors import cache_names, summed_up
from mir.cli.terminal import counted, echo, echo_json, heading, missing_weights, table
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.symbolic.constraints.text import ConstraintSummary
from mir.symbolic.dim import symbols_in

_MOST_SOURCES = 5


@click.command("info")
@model_argument
@json_option
@click.option("--each-op", is_flag=True, help="Also give the cost of every single op.")
@click.option(
    "--allow", type=PATH, metavar="FILE", help="Exit with 1 if the file has operators that this list lacks."
)
@reading_options
def command(model: Path, as_json: bool, each_op: bool, allow: Path | None, reading: Reading) -> None:
    """List MODEL's inputs and outputs, the input sizes that it accepts, its ops, and what they cost."""
    allowed = None if allow is None else read_op_types(allow)
    graph = reading.load(model)
    outside = {} if allowed is None else ops_outside(graph, allowed)
    if as_json:
        echo_json(_report(graph, each_op) | ({} if allowed is None else {"not_allowed": outside}))
    else:
        in_file = f"{counted(sum(map(len, source_ops(graph).values())), 'operator')} in the file, read as "
        count = counted(op_counts(graph).total(), "op")
        echo(f"{printable(str(model))}: {in_file if graph.source_ops else ''}{count}")
        _print(graph, each_op)
        if allowed is not None:
            heading(f"Operators that {allow} does not allow" if outside else f"{allow} allows every operator")
            rows = (
                (kind, len(names), some_of(tuple(map(shortened, names)))) for kind, names in outside.items()
            )
            table(rows, right=(1,))
    if outside:
        raise click.exceptions.Exit(1)


def _print(graph: Graph, each_op: bool) -> None:
    for title, values in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        heading(title)
        table(summed_up(((x.name, x.type, _quantization_text(x)) for x in values), cache_names(graph)))
    if states := graph.states:
        heading("State, which a stream carries from step to step")
        table((each.name, each.read.type, _quantization_text(each.read)) for each in states)
    if graph.source_ops:
        heading("Operators in the file")
        table(((op_type, len(names)) for op_type, names in source_ops(graph).items()), right=(1,))
    for place, constraints in _constraints_by_place(graph):
        heading(f"Constraints in the {place}" if place else "Constraints")
        shown = [each for each in constraints if not _is_about_data(graph, each)]
        table((each.text, f"for {some_of(each.ops)}") for each in shown)
        if hidden := len(constraints) - len(shown):
            echo(f"  {counted(hidden, 'constraint')} on sizes that depend on data; --json has them all")
    foreign = _foreign_counts(graph)
    if sources := _data_dependent_sizes(graph):
        _print_sources(sources, has_foreign_ops=bool(foreign))
    print_costs(graph, cost_of(graph), each_op)
    if foreign:
        heading("Foreign ops, which mir does not understand")
        table(((op_type, count, reason) for (op_type, reason), count in foreign.items()), right=(1,))
    if missing := missing_weights(graph):
        heading("Missing weights, without which the model cannot run")
        echo(f"  {missing[0]}")
        if len(missing) > 1:
            echo(f"  and {len(missing) - 1} more; --json has them all")


def _print_sources(sources: dict[str, str], has_foreign_ops: bool) -> None:
    """After an op of unknown shapes nearly every op has symbols of its own, which tell nothing."""
    names: dict[str, list[str]] = {}
    for name, op in sources.items():
        names.setdefault(op, []).append(name)
    rows = [(", ".join(each), f"from {op}") for op, each in names.items()]
    heading("Sizes that depend on data" + ", or on foreign ops" * has_foreign_ops)
    shown = rows[:_MOST_SOURCES] if has_foreign_ops else rows
    table(shown)
    if hidden := len(rows) - len(shown):
        echo(f"  and those of {counted(hidden, 'more op')}; --json has them all")


def _constraints_by_place(graph: Graph) -> list[tuple[str, list[ConstraintSummary]]]:
    """The graph's own, with no place, and then those that apply only if a subgraph runs."""
    places = [("", graph)]
    places += [(f"{name} of {op.label}", g) for op in graph.walk() for name, g in op.subgraphs.items()]
    return [(place, each.constraint_set.summaries()) for place, each in places if each.constraints]


def _data_dependent_sizes(graph: Graph) -> dict[str, str]:
    """The source of each fresh symbol that is still in use."""
    values = [value for op in graph.walk() for value in (*op.inputs, *op.outputs)]
    used = {
        name for dim in {dim for value in values for dim in value.shape or ()} for name in symbols_in(dim)
    }
    return {name: source for name, source in graph.symbol_sources.items() if name in used}


def _is_about_data(graph: Graph, statement: ConstraintSummary) -> bool:
    """Whether it says nothing about the sizes of the inputs."""
    return statement.constraints[0].condition.symbols <= graph.symbol_sources.keys()


def _report(graph: Graph, each_op: bool) -> dict[str, Any]:
    return {
        "inputs": list(map(_describe, graph.inputs)),
        "outputs": list(map(_describe, graph.outputs)),
        "states": [_describe(each.read) | {"name": each.name} for each in graph.states],
        "file_operators": {op_type: len(names) for op_type, names in source_ops(graph).items()},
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
        **cost_report(graph, cost_of(graph), each_op),
        "foreign_ops": [
            {"type": op_type, "count": count, "reason": reason}
            for (op_type, reason), count in _foreign_counts(graph).items()
        ],
        "missing_weights": missing_weights(graph),
    }


def _describe(value: Value) -> dict[str, Any]:
    described: dict[str, Any] = {
        "name": value.name,
        "dtype": None if value.dtype is None else value.dtype.name,
        "shape": None if value.shape is None else list(map(json_size, value.shape)),
    }
    if value.type.containers:
        described["containers"] = value.type.containers
    if (q := value.quantization) is not None:
        described["quantization"] = {"scale": q.scale, "zero_point": q.zero_point, "axis": q.axis}
    return described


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
