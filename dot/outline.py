"""Sorting a flow's nodes into boxes: by scope where the model has scopes, and by structure within them."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from .boxes import Box, Item
from .flow import Body, Node
from .structure import Structure, in_parts

_DEEPEST = 40
_FEW_PORTS = 6


def outline(nodes: Sequence[Node], most_children: int) -> Box:
    """The box of the whole model."""
    inputs, outputs = ([node for node in nodes if node.kind == kind] for kind in ("input", "output"))
    inner = [node for node in nodes if node.kind not in ("input", "output")]
    root = Box("scope", [*_ports(inputs), *_by_scope(inner, 0, Structure(most_children)), *_ports(outputs)])
    _name(root)
    return root


def _by_scope(nodes: Sequence[Node], level: int, structure: Structure) -> list[Item]:
    if level == _DEEPEST or all(len(node.scope) <= level for node in nodes):
        return structure.fold(list(nodes))
    items: list[Item] = []
    for step, members in _runs(nodes, level):
        if step is None:
            items += members
            continue
        children = _by_scope(members, level + 1, structure)
        first = children[0]
        if isinstance(step, Body):
            items.append(Box("body", children, step.name))
        elif len(children) > 1 or (isinstance(first, Box) and first.kind in ("repeat", "part")):
            items.append(Box("scope", children, step))
            for node in members:
                if len(node.scope) == level + 1:
                    node.frame = step
        else:
            if isinstance(first, Box) and first.kind == "scope":
                first.name = f"{step}/{first.name}"
            items.append(first)
    return structure.fold(items)


def _runs(nodes: Sequence[Node], level: int) -> Iterator[tuple[str | Body | None, list[Node]]]:
    """The scopes of one level, in an order that could run. One that is entered twice comes in pieces."""
    position = {node: index for index, node in enumerate(nodes)}
    group = {node: node.scope[level] if len(node.scope) > level else node for node in nodes}
    users: dict[Node, list[Node]] = defaultdict(list)
    missing: Counter[Node] = Counter()
    missing_from_outside: Counter[object] = Counter()
    for node in nodes:
        for link in node.links:
            if link.source in position:
                users[link.source].append(node)
                missing[node] += 1
                missing_from_outside[group[node]] += group[link.source] != group[node]

    runnable: dict[object, list[int]] = defaultdict(list)  # a heap of positions for each group
    for node in nodes:
        if not missing[node]:
            runnable[group[node]].append(position[node])
    whole = sorted(heap[0] for key, heap in runnable.items() if not missing_from_outside[key])
    remaining = (node for node in nodes if node in position)

    while position:
        key = group[nodes[heapq.heappop(whole)] if whole else next(remaining)]
        members = []
        while runnable[key]:
            members.append(node := nodes[heapq.heappop(runnable[key])])
            del position[node]
            for user in users[node]:
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(runnable[group[user]], position[user])
                if group[user] != key:
                    missing_from_outside[group[user]] -= 1
                    if not missing_from_outside[group[user]]:
                        heapq.heappush(whole, runnable[group[user]][0])
        if members:
            yield (None if isinstance(key, Node) else key), members


def _ports(nodes: Sequence[Node]) -> list[Item]:
    """Many inputs or outputs fold by their names, as `past.*.key` does."""
    if len(nodes) <= _FEW_PORTS:
        return list(nodes)
    families: dict[str, list[Item]] = defaultdict(list)
    for node in nodes:
        families[re.sub(r"\d+", "*", node.subject.name)].append(node)
    items: list[Item] = []
    for name, members in families.items():
        items += [Box("ports", in_parts(members, "ports"), name)] if len(members) > 2 else members
    return in_parts(items, "ports")


def _name(root: Box) -> None:
    """Boxes without a scope are numbered level by level."""
    numbers: Counter[str] = Counter()
    pending = deque([(root, "")])
    while pending:
        box, prefix = pending.popleft()
        for child in box.children:
            if not isinstance(child, Box):
                continue
            numbers[child.kind] += 1
            is_scope = child.kind == "scope"
            child.path = prefix + child.name if is_scope else f"{child.kind}{numbers[child.kind]}"
            child.name = child.name or _name_of_run(child) or child.path
            pending.append((child, child.path + "/" if is_scope else prefix))


def _name_of_run(box: Box) -> str:
    """`layer.0 … layer.5`, for a run of scopes."""
    first, last = (box.copies or box.children)[0], (box.copies or box.children)[-1]
    if isinstance(first, Box) and isinstance(last, Box) and first.kind == last.kind == "scope":
        return f"{first.name} … {last.name}"
    return ""
