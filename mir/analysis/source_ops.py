"""The operators of the file that a graph was read from, in that format's own terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from mir import ops
from mir.core.operation import Origin
from mir.graph.graph import Graph


def source_ops(graph: Graph) -> dict[str, list[str]]:
    """The names of the operators of each type, most frequent type first. A .mir file's are mir's own."""
    origins = graph.source_ops or [
        Origin(op.type_name, op.name or next((y.name for y in op.outputs), ""))
        for op in graph.walk()
        if not isinstance(op, ops.Constant)
    ]
    # A reader passes more than once over a subgraph with two callers, and over an op that it expands.
    distinct = [*dict.fromkeys(each for each in origins if each.name), *(e for e in origins if not e.name)]
    names = defaultdict(list)
    for origin in distinct if graph.source_ops else origins:
        names[origin.op_type].append(origin.name)
    return dict(sorted(names.items(), key=lambda item: -len(item[1])))


def ops_outside(graph: Graph, allowed: Iterable[str]) -> dict[str, list[str]]:
    """Those whose type is not among `allowed`, in any case of letters."""
    known = {name.casefold() for name in allowed}
    return {op_type: names for op_type, names in source_ops(graph).items() if op_type.casefold() not in known}
