"""Corrections to the scopes that exporters write, so that blocks fold whole and look alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from .flow import Body, Node, Scope, shared_prefix, users_of

_MOST_HOISTED = 32


def correct_scopes(nodes: Sequence[Node]) -> None:
    _adopt_strays(nodes)
    _hoist_shared_work(nodes)


def _adopt_strays(nodes: Sequence[Node]) -> None:
    """An op without a scope joins the one that lies on both sides of it, which it would otherwise split."""
    strays = [node for node in nodes if node.kind == "op" and not node.scope]
    if not any(node.scope for node in nodes):
        return
    before: dict[Node, Scope | None] = {}
    for node in strays:
        before[node] = _common(before.get(link.source, link.source.scope) for link in node.links)
    users = users_of(nodes)
    for node in reversed(strays):
        scope = _common([before[node], _common(user.scope for user in users[node]) or ()]) or ()
        bodies = [index for index, step in enumerate(scope) if isinstance(step, Body)]
        node.scope = scope[: min(bodies, default=len(scope))]


def _hoist_shared_work(nodes: Sequence[Node]) -> None:
    """An exporter leaves what all blocks share, such as a mask, in the first, which then looks different."""
    users = users_of(nodes)
    for node in nodes:
        outer = _common(each.scope for each in (node, *users[node])) or ()
        own = node.scope[: len(outer) + 1]
        blocks = {user.scope[: len(own)] for user in users[node]}
        kinds = {re.sub(r"\d+", "", str(block[len(outer) :])) for block in blocks}
        if own in blocks and len(blocks) > 2 and len(kinds) == 1:
            for each in _private_ancestors(node, own, users):
                each.scope = outer


def _private_ancestors(node: Node, scope: Scope, users: Mapping[Node, list[Node]]) -> list[Node]:
    """The node and what leads to it inside the scope; nothing if that serves other nodes too."""
    found = [node]
    for each in found:
        sources = (link.source for link in each.links if link.source.scope[: len(scope)] == scope)
        found += [source for source in dict.fromkeys(sources) if source not in found]
        if len(found) > _MOST_HOISTED:
            return []
    return found if all(user in found for each in found[1:] for user in users[each]) else []


def _common(scopes: Iterable[Scope | None]) -> Scope | None:
    common = None
    for scope in scopes:
        if scope is not None:
            common = scope if common is None else shared_prefix(common, scope)
    return common
