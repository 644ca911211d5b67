"""The graph as it is drawn: one flat, acyclic list of nodes.

Weights and arithmetic on shapes get no nodes; they sit inside the node that reads them. The body of an If,
Loop or Scan comes before its op, reads what it captures from outside, and feeds its results to the op.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mir import ops
from mir.core.operands import Operands
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.graph import Graph

_MOST_SIZES = 64  # A longer tensor is data, even if it was computed from shapes.
_OWN_OPERANDS: dict[type[Operation], int] = {ops.If: 1, ops.Loop: 2, ops.Scan: 0}  # The rest go to the body.


@dataclass(eq=False)
class Body:
    """The scope that a subgraph's nodes share."""

    name: str


Scope = tuple[str | Body, ...]


class Link(NamedTuple):
    source: Node
    value: Value
    role: str
    """The operand's name in the op that reads it."""
    leaves_body: bool = False


@dataclass(eq=False)
class Node:
    kind: Literal["op", "input", "output", "argument"]
    subject: Operation | Value
    scope: Scope = ()
    links: list[Link] = field(default_factory=list)
    inline: list[tuple[str, Value]] = field(default_factory=list)
    """The operands that have no node of their own, by role."""
    frame: str | None = None
    """The name of the scope, if that has a box which the node lies directly in."""
    hidden: list[Node] = field(default_factory=list)
    """The shape arithmetic that it is the first to need. That counts among the ops of the node's boxes."""
    is_removed: bool = False
    """Its op belongs to the other graph of a diff."""

    @property
    def op(self) -> Operation | None:
        return self.subject if isinstance(self.subject, Operation) else None

    @property
    def results(self) -> tuple[Value, ...]:
        if isinstance(self.subject, Operation):
            return self.subject.outputs
        return () if self.kind == "output" else (self.subject,)


class Flow:
    """`nodes` are in an order that could run. The ops in `keep` get a node, whatever they are."""

    def __init__(self, graph: Graph, *, shape_ops: bool = False, keep: Collection[Operation] = ()) -> None:
        self.nodes: list[Node] = []
        self._shape_ops = shape_ops
        self._keep = keep
        self._sources: dict[Value, Node] = {}
        self._captured: dict[Value, Value] = {}
        self._sizes: set[Value] = set()
        self._hidden: list[Node] = []

        for value in graph.inputs:
            self._add(Node("input", value))
        self._add_operations(graph, (), ())
        for value in graph.outputs:
            self._add(Node("output", value), [("", value)])
        self.nodes = _delay_side_work(_advance_state_writes(self.nodes))
        _assign_hidden(self.nodes, self._hidden)

    @property
    def hidden_shape_ops(self) -> int:
        return len(self._hidden)

    def _add(self, node: Node, operands: Iterable[tuple[str, Value]] = ()) -> None:
        for role, value in operands:
            self._connect(node, role, value)
        self._sources.update(dict.fromkeys(node.results, node))
        self.nodes.append(node)

    def _connect(self, node: Node, role: str, value: Value, *, leaves_body: bool = False) -> None:
        value = self._captured.get(value, value)
        if value in self._sources:
            node.links.append(Link(self._sources[value], value, role, leaves_body))
        else:
            node.inline.append((role, value))

    def _add_operations(self, graph: Graph, outer: Scope, owner_path: tuple[str, ...]) -> None:
        for op in graph.operations:
            if self._hides(op):
                if not isinstance(op, ops.Constant):
                    self._hidden.append(hidden := Node("op", op))
                    for role, value in zip(operand_roles(op), op.inputs, strict=True):
                        self._connect(hidden, role, value)
                continue
            path = op.origin.scope if op.origin else ()
            node = Node("op", op, outer + path[len(shared_prefix(path, owner_path)) :])
            operands = list(zip(operand_roles(op), op.inputs, strict=True))
            for name, body in op.subgraphs.items():
                self._add_body(node, op, name, body, path)
            if op.subgraphs:
                operands = operands[: _OWN_OPERANDS.get(type(op))]
            self._add(node, operands)

    def _add_body(self, owner: Node, op: Operation, name: str, body: Graph, path: tuple[str, ...]) -> None:
        scope = (*owner.scope, Body(f"{op.type_name} {name}"))
        # A subgraph's inputs line up with the op's last operands.
        operands = op.inputs[max(len(op.inputs) - len(body.inputs), 0) :]
        for index, inner in enumerate(body.inputs):
            if index >= _argument_count(op) and index < len(operands):
                self._captured[inner] = self._captured.get(operands[index], operands[index])
            elif inner.use_count:
                has_start = index < len(operands) and not (isinstance(op, ops.Loop) and index < 2)
                self._add(Node("argument", inner, scope), [("from", operands[index])] if has_start else [])
        self._add_operations(body, scope, path)
        for value in body.outputs:
            self._connect(owner, name, value, leaves_body=True)

    def _hides(self, op: Operation) -> bool:
        is_needed = op in self._keep or any(result.is_output for result in op.outputs)
        if isinstance(op, ops.Constant):
            return not is_needed
        if not self._computes_sizes(op):
            return False
        self._sizes.update(op.outputs)
        return not (is_needed or self._shape_ops)

    def _computes_sizes(self, op: Operation) -> bool:
        if isinstance(op, ops.Shape):
            return True
        if not op.is_pure or op.subgraphs or not op.inputs:
            return False
        operands = [self._captured.get(value, value) for value in op.inputs]
        if not all(value in self._sizes or isinstance(value.producer, ops.Constant) for value in operands):
            return False
        if not all(_is_short(result) and result.quantization is None for result in op.outputs):
            return False
        is_integer = all(result.dtype is not None and not is_float(result.dtype) for result in op.outputs)
        return is_integer or any(value in self._sizes for value in operands)


def operand_roles(op: Operation) -> list[str]:
    roles = [slot.name for slot in op.slots if not isinstance(slot, Operands)][: len(op.inputs)]
    return roles + [f"#{index}" for index in range(len(roles), len(op.inputs))]


def operations_of(nodes: Iterable[Node]) -> list[Operation]:
    """The ops that these nodes count as, hidden ones included: as in `mir info`, all but constants."""
    found = (each.op for node in nodes if not node.is_removed for each in (*node.hidden, node))
    return [op for op in found if op and not isinstance(op, ops.Constant)]


def shared_prefix(a: Scope, b: Scope) -> Scope:
    length = 0
    while length < min(len(a), len(b)) and a[length] == b[length]:
        length += 1
    return a[:length]


def users_of(nodes: Sequence[Node]) -> Mapping[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for link in node.links:
            users[link.source].append(node)
    return users


def _argument_count(op: Operation) -> int:
    """How many of a body's inputs change from one run of it to the next."""
    if isinstance(op, ops.Loop):
        return 2 + op.carried_count
    if isinstance(op, ops.Scan):
        return op.carried_count + op.scanned_count
    return 0 if isinstance(op, ops.If) else len(op.inputs)


def _is_short(value: Value) -> bool:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return value.shape is not None and len(sizes) == len(value.shape) and math.prod(sizes) <= _MOST_SIZES


def _assign_hidden(nodes: Sequence[Node], hidden: Sequence[Node]) -> None:
    """Each goes to the first node that needs it. What nothing needs goes to the last node of its graph."""
    places = {node.op: index for index, node in enumerate(nodes) if node.op}
    last = {op.graph: index for op, index in places.items()}
    for node in reversed(hidden):
        assert node.op is not None
        readers = [places[user] for value in node.results for user, _ in value.uses if user in places]
        places[node.op] = min(readers, default=last.get(node.op.graph, len(nodes) - 1))
    for node in hidden:
        assert node.op is not None
        nodes[places[node.op]].hidden.append(node)


def _advance_state_writes(nodes: Sequence[Node]) -> list[Node]:
    """A graph writes its states last. Each write moves up beside what it writes, for a short edge."""
    places = {node: (index, 0) for index, node in enumerate(nodes)}
    for node in nodes:
        if isinstance(node.op, ops.WriteState) and node.links and (source := node.links[0].source).op:
            places[node] = (places[source][0], places[node][0])
            node.scope = source.scope
    return sorted(nodes, key=places.__getitem__)


def _delay_side_work(nodes: Sequence[Node]) -> list[Node]:
    """Move what depends on no input to just before its first use. Exporters hoist it out of its block."""
    ordered: list[Node] = []
    waiting: dict[Node, int] = {}

    def release(node: Node) -> list[Node]:
        found, pending = [], [node]
        while pending:
            for link in pending.pop().links:
                if link.source in waiting:
                    found.append((waiting.pop(link.source), link.source))
                    pending.append(link.source)
        return [source for _, source in sorted(found, key=lambda pair: pair[0])]

    for position, node in enumerate(nodes):
        if node.kind == "op" and all(link.source in waiting for link in node.links):
            waiting[node] = position
        else:
            ordered += release(node)
            ordered.append(node)
    return [*ordered, *waiting]
