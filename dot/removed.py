"""Nodes for the ops that a diff has removed, wired in where they were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mir.analysis.marks import Mark
from mir.core.operation import Operation
from mir.core.value import Value

from .flow import Link, Node, operand_roles


def with_removed(nodes: Sequence[Node], removed: Mapping[Operation, Mark]) -> list[Node]:
    """Each comes right after what it read. `removed` is in an order that could run."""
    places = {node: (index, 0) for index, node in enumerate(nodes)}
    sources: dict[Value, Node] = {value: node for node in nodes for value in node.results}
    drawn = {node.op: node for node in nodes}
    scopes = {node.scope[:1] for node in nodes}
    for number, (op, mark) in enumerate(removed.items(), 1):
        node = Node("op", op, is_removed=True)
        for role, operand in zip(operand_roles(op), op.inputs, strict=True):
            value = mark.counterparts.get(operand, operand)
            if value in sources:
                node.links.append(Link(sources[value], value, role))
            else:
                node.inline.append((role, operand))
        last = max((link.source for link in node.links), key=places.__getitem__, default=None)
        own_scope = op.origin.scope if op.origin else ()
        node.scope = own_scope if own_scope and own_scope[:1] in scopes else last.scope if last else ()
        places[node] = (places[last][0] if last else -1, number)
        for value in op.outputs:
            sources[value] = node
            for user in dict.fromkeys(use.operation for use in value.uses):
                reader = drawn.get(mark.counterparts[user]) if user in mark.counterparts else None
                if reader and places[reader] > places[node]:
                    reader.links.append(Link(node, value, "formerly"))
    return sorted(places, key=places.__getitem__)
