"""Lines up the ops of two graphs, whatever their names."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Sequence

from mir import ops
from mir.core.attributes import hashable
from mir.core.operation import Operation
from mir.core.value import Value
from mir.debug.describing import attribute_changes, settings, weight_changes
from mir.graph.graph import Graph

_SAMPLED_ELEMENTS = 8
_OPS_LISTED = 3


def is_weight(value: Value) -> bool:
    return isinstance(value.producer, ops.Constant) and not value.is_output


def canonical_order(graph: Graph) -> list[Operation]:
    """Depth first from the outputs, so that the order in the file does not matter."""
    depths: dict[Operation | None, int] = {None: 0}
    for op in graph.operations:
        depths[op] = 1 + max((depths[operand.producer] for operand in op.inputs), default=0)
    order: dict[Operation, None] = {}
    seen: set[Operation] = set()
    roots = [*(value.producer for value in graph.outputs), *graph.operations]
    stack = [(op, False) for op in reversed(roots)]
    while stack:
        current, is_finished = stack.pop()
        if current is None or (current.outputs and is_weight(current.output)):
            continue
        if is_finished:
            order[current] = None
        elif current not in seen:
            seen.add(current)
            producers = [operand.producer for operand in current.inputs]
            if current.is_commutative:
                producers.sort(key=lambda each: (-depths[each], each.type_name if each else ""))
            stack += [(current, True), *((each, False) for each in reversed(producers))]
    return list(order)


def _by_weights(op: Operation) -> Hashable:
    arrays = (operand.constant for operand in op.inputs)
    samples = frozenset(hashable(array.flat[:_SAMPLED_ELEMENTS]) for array in arrays if array is not None)
    return _by_attributes(op), samples


def _by_attributes(op: Operation) -> Hashable:
    return (
        op.type_name,
        hashable(settings(op)),
        tuple(value.shape for value in op.inputs if is_weight(value)),
    )


_FINGERPRINTS: list[Callable[[Operation], Hashable]] = [_by_weights, _by_attributes, lambda op: op.type_name]


def align(olds: Sequence[Operation], news: Sequence[Operation]) -> dict[Operation, Operation]:
    """For each new op that has one, the old op in its place."""
    return _align(olds, news, _FINGERPRINTS)


def changes_between(
    olds: Sequence[Operation], news: Sequence[Operation], titles: tuple[str, str]
) -> list[str]:
    """The attributes and weights that differ, in bodies too, and the ops that only one side has."""
    matches = align(olds, news)
    lines = []
    for op in (op for op in news if op in matches):
        old = matches[op]
        changes = attribute_changes(old, op) + weight_changes(old, op)
        for name, body in op.subgraphs.items():
            changes += changes_between(canonical_order(old.subgraphs[name]), canonical_order(body), titles)
        lines += [change if len(news) == 1 else f"{op.label}: {change}" for change in changes]
    matched = {*matches, *matches.values()}
    for title, side in zip(titles, (olds, news), strict=True):
        if labels := [op.label for op in side if op not in matched]:
            more = f" and {len(labels) - _OPS_LISTED} more" if len(labels) > _OPS_LISTED else ""
            lines.append(f"only in {title}: {', '.join(labels[:_OPS_LISTED])}{more}")
    return lines


def _align(
    olds: Sequence[Operation],
    news: Sequence[Operation],
    fingerprints: Sequence[Callable[[Operation], Hashable]],
) -> dict[Operation, Operation]:
    """Match the runs that agree in the strictest fingerprint, then what lies between by the next."""
    if not (olds and news and fingerprints):
        return {}
    a, b = (list(map(fingerprints[0], side)) for side in (olds, news))
    # Equal ends are matched first: difflib is quadratic in how often a fingerprint repeats.
    head = _common_length(a, b)
    tail = _common_length(a[head:][::-1], b[head:][::-1])
    matches = dict(
        zip([*news[:head], *news[len(b) - tail :]], [*olds[:head], *olds[len(a) - tail :]], strict=True)
    )
    olds, news = olds[head : len(a) - tail], news[head : len(b) - tail]
    matcher = difflib.SequenceMatcher(
        None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=len(news) > 5000
    )
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        old_run, new_run = olds[old_start:old_stop], news[new_start:new_stop]
        matches |= (
            dict(zip(new_run, old_run, strict=True))
            if tag == "equal"
            else _align(old_run, new_run, fingerprints[1:])
        )
    return matches


def _common_length(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    return next(
        (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
