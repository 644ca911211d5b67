"""The costs that `mir info` reports."""

import re
from collections import Counter
from typing import Any

from mir import ops
from mir.analysis.cost import GraphCost, OpCost, SubgraphCost, within_limits
from mir.base.errors import MirError
from mir.cli.terminal import echo, heading, table
from mir.graph.graph import Graph
from mir.runtime.sample_sizes import sample_sizes
from mir.symbolic.dim import Dim, Size, evaluate, symbols_in, total
from mir.symbolic.text import format_name

_WIDEST_CELL = 60
_WIDEST_TOTAL = 74
_LONGEST_PEAK = 240
_OTHER_SIZE = 64
_MOST_OPS_NAMED = 2


class _Example:
    """Sizes at which to give a formula as a number: valid ones, if any can be found."""

    def __init__(self, graph: Graph) -> None:
        try:
            self._sizes, self.is_valid = sample_sizes(graph), True
        except MirError:
            self._sizes, self.is_valid = {}, False
        self._has_others = bool(graph.symbol_sources)

    def value(self, size: Size) -> int:
        return evaluate(size, dict.fromkeys(symbols_in(size), _OTHER_SIZE) | self._sizes)

    def __str__(self) -> str:
        if not self._sizes:
            return f"{_OTHER_SIZE} for every symbol"
        parts = [f"{format_name(name)} = {size}" for name, size in self._sizes.items()]
        return ", ".join(parts + [f"other symbols = {_OTHER_SIZE}"] * self._has_others)


def op_counts(graph: Graph) -> Counter[str]:
    return Counter(op.type_name for op in graph.walk() if not isinstance(op, ops.Constant))


def some_of(labels: tuple[str, ...]) -> str:
    others = len(labels) - _MOST_OPS_NAMED
    return ", ".join(labels[:_MOST_OPS_NAMED]) + (f" and {others} more" if others > 0 else "")


def json_size(size: Size | None) -> int | str | None:
    return str(size) if isinstance(size, Dim) else size


def cost_report(graph: Graph, cost: GraphCost, each_op: bool) -> dict[str, Any]:
    groups = _by_type(cost)
    report: dict[str, Any] = {
        "parameters": cost.parameters,
        "weight_bytes": cost.weight_bytes,
        "flops": json_size(cost.flops),
        "peak_bytes": json_size(cost.peak_bytes),
        "not_counted": [op.label for op in cost.uncounted],
        "ops": {
            op_type: {
                "count": count,
                "parameters": sum(each.parameters for each in groups.get(op_type, ())),
                "flops": json_size(_flops(groups.get(op_type, []))),
            }
            for op_type, count in op_counts(graph).most_common()
        },
    }
    if each_op:
        report["each_op"] = _each_op(cost)
    report["subgraphs"] = [
        {
            "name": name,
            "ops": op_counts(subgraph).total(),
            "parameters": body.cost.parameters,
            "flops": json_size(body.cost.flops),
            "runs": json_size(body.runs),
            **({"each_op": _each_op(body.cost)} if each_op else {}),
        }
        for name, subgraph, body in _subgraphs(cost)
    ]
    return report


def _each_op(cost: GraphCost) -> list[dict[str, Any]]:
    return [
        {
            "type": op.type_name,
            "name": op.name,
            "parameters": each.parameters,
            "flops": json_size(each.flops),
            "live_bytes": json_size(each.live_bytes),
        }
        for op, each in cost.by_op.items()
    ]


def _subgraphs(cost: GraphCost) -> list[tuple[str, Graph, SubgraphCost]]:
    return [
        (f"{name} of {op.label}", op.subgraphs[name], body)
        for op, each in cost.walk()
        for name, body in each.subgraphs.items()
    ]


def print_costs(graph: Graph, cost: GraphCost, each_op: bool) -> None:
    example = _Example(graph)
    _print_types(graph, cost, example)
    _print_subgraphs(cost, example)
    if each_op:
        heading("Each op")
        rows = (
            (op.label, *map(_figure, (each.parameters, each.flops, each.live_bytes)))
            for op, each in cost.walk()
        )
        numeric = (1, 2, 3) if isinstance(cost.flops, int) else (1,)
        table(rows, header=("op", "parameters", "FLOPs", "live activation bytes"), right=numeric)
    _print_totals(cost, example)
    if not example.is_valid:
        echo("  The model may refuse these sizes: none that it accepts were found. Give some with --shape.")


def _print_types(graph: Graph, cost: GraphCost, example: _Example) -> None:
    groups = _by_type(cost)
    flops = {op_type: _flops(group) for op_type, group in groups.items()}
    are_too_long = any(size is None or len(str(size)) > _WIDEST_CELL for size in flops.values())
    if are_too_long:
        flops = {key: sum(example.value(each.flops) for each in group) for key, group in groups.items()}
    rows = [
        (op_type, count, _figure(sum(each.parameters for each in groups[op_type])), _figure(flops[op_type]))
        if op_type in groups
        else (op_type, count, "", "")
        for op_type, count in op_counts(graph).most_common()
    ]
    heading("Ops")
    numeric = (1, 2) if any(isinstance(size, Dim) for size in flops.values()) else (1, 2, 3)
    table(rows, header=("type", "count", "parameters", "FLOPs"), right=numeric)
    if are_too_long:
        echo(f"  FLOPs at {example}. --each-op and --json give the formulas.")
    if any(isinstance(op, ops.If) for op in graph.walk()):
        echo("  These rows count both branches of an If, and the totals below only the costlier one.")


def _print_subgraphs(cost: GraphCost, example: _Example) -> None:
    rows, has_symbols = [], False
    for name, subgraph, body in _subgraphs(cost):
        flops = sum(example.value(each.flops) for each in body.cost.by_op.values())
        runs = "unknown" if body.runs is None else _figure(body.runs)
        rows.append((name, op_counts(subgraph).total(), _figure(body.cost.parameters), _figure(flops), runs))
        has_symbols |= not isinstance(body.cost.flops, int)
    if rows:
        heading("Branches and loop bodies")
        table(
            rows,
            header=("subgraph", "ops", "parameters", "FLOPs of one run", "runs, at most"),
            right=(1, 2, 3),
        )
    if has_symbols:
        echo(f"  FLOPs at {example}.")


def _print_totals(cost: GraphCost, example: _Example) -> None:
    totals = {
        "parameters": [f"{cost.parameters:,} ({cost.weight_bytes:,} bytes of constants)"],
        "FLOPs": _wrapped(cost.flops),
        "peak activation bytes": _wrapped(cost.peak_bytes),
    }
    if not isinstance(cost.flops, int):
        flops = sum(example.value(each.flops) for each in cost.by_op.values())
        totals["FLOPs"].append(f"= {flops:,} at {example}")
    live = {each.live_bytes: op for op, each in cost.by_op.items() if each.live_bytes is not None}
    if live and not isinstance(cost.peak_bytes, int):
        peak = max(live, key=example.value)
        lines = totals["peak activation bytes"]
        # Which op needs the most depends on the sizes, so the whole formula can have many cases.
        is_one_case = cost.peak_bytes is None or len(str(cost.peak_bytes)) > _LONGEST_PEAK
        if is_one_case:
            lines[:] = _wrapped(peak)
        lines.append(f"= {example.value(peak):,} at {example}, in {live[peak].label}")
        if is_one_case:
            lines.append("(other sizes may peak elsewhere: see --json, or give --shape)")
    if cost.uncounted:
        totals["not counted"] = [some_of(tuple(op.label for op in cost.uncounted))]
    heading("Cost")
    table(("" if row else title, line) for title, lines in totals.items() for row, line in enumerate(lines))


def _by_type(cost: GraphCost) -> dict[str, list[OpCost]]:
    groups: dict[str, list[OpCost]] = {}
    for op, each in cost.walk():
        if each.subgraphs:  # Their ops have rows of their own.
            each = OpCost(each.parameters - sum(body.cost.parameters for body in each.subgraphs.values()))
        groups.setdefault(op.type_name, []).append(each)
    return groups


def _flops(group: list[OpCost]) -> Size | None:
    return within_limits(total, (each.flops for each in group))


def _figure(size: Size | None) -> str:
    if size is None:
        return "too long as a formula; give sizes with --shape"
    return f"{size:,}" if isinstance(size, int) else str(size)


def _wrapped(size: Size | None) -> list[str]:
    """Lines that break between terms where they can."""
    # A sign that a number and ")" follow lies inside a quotient such as (H + 1) // 2.
    lines = [""]
    for term in re.split(r"(?= [+-] (?!\d+\)))|(?<=,)(?= \d+ \*)", _figure(size)):
        if lines[-1] and len(lines[-1] + term) > _WIDEST_TOTAL:
            lines.append("")
        lines[-1] += term
    return [line.strip() for line in lines]
