"""Graphs and functions: their nodes in topological order, and the outer values that they capture."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

from mir.base.errors import MirError
from mir.base.limits import MAX_NESTING, MAX_OPERATIONS, check_operation_count

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""


def domain_of(proto: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # as protobuf gives what is not UTF-8
        raise MirError(f"the name {name!r} is not UTF-8. Download the model again, or rename that part.")
    return name


class FileNode:
    """One node, with the bodies of its graph attributes."""

    __slots__ = ("bodies", "captured", "inputs", "outputs", "proto")

    def __init__(self, proto: NodeProto, depth: int = 0) -> None:
        for name in (proto.op_type, proto.domain, proto.name, *(each.name for each in proto.attribute)):
            text(name)
        self.proto = proto
        self.inputs = list(proto.input)
        self.outputs = list(proto.output)
        self.bodies = {
            attribute.name: Body(attribute.g, depth + 1)
            for attribute in proto.attribute
            if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name
        }
        self.captured = list(dict.fromkeys(name for body in self.bodies.values() for name in body.captured))

    @property
    def name(self) -> str:
        """Many exporters name only the results."""
        return self.proto.name or next((name for name in self.outputs if name), "")

    @property
    def label(self) -> str:
        return f"{self.proto.op_type} '{self.name}'"

    @property
    def callee(self) -> FunctionKey:
        return domain_of(self.proto), self.proto.op_type, self.proto.overload


class Body:
    """A graph, or the inside of a function."""

    def __init__(self, proto: GraphProto | FunctionProto, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise MirError(f"its subgraphs nest more than {MAX_NESTING} deep, which is the limit.")
        check_operation_count(len(proto.node))
        self.proto = proto
        self.name = text(proto.name)
        stored: list[str] = []
        if isinstance(proto, GraphProto):
            stored += (tensor.name for tensor in proto.initializer)
            stored += (tensor.values.name for tensor in proto.sparse_initializer)
            # Old files list their weights among the inputs too.
            weights = set(stored)
            self.inputs = [value.name for value in proto.input if depth or value.name not in weights]
            self.outputs = [value.name for value in proto.output]
        else:
            self.inputs, self.outputs = list(proto.input), list(proto.output)
        nodes = [FileNode(each, depth) for each in proto.node]
        producers = _producers(nodes, [*self.inputs, *stored])
        self.nodes = _topological_order(nodes, producers)
        self.captured: dict[str, str] = {}  # name from outside -> who reads it first
        for node in self.nodes:
            for name in node.inputs + node.captured:
                if name and name not in producers:
                    self.captured.setdefault(name, node.label)
        for name in self.outputs:
            if name not in producers:
                self.captured.setdefault(name, "the list of outputs")

    def check_closed(self) -> None:
        for name, reader in self.captured.items():
            raise MirError(f"{reader} reads '{name}', which nothing makes. Export the model again.")

    def walk(self) -> Iterator[FileNode]:
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()


def _producers(nodes: list[FileNode], given: list[str]) -> dict[str, int | None]:
    """For each name, the position of the node that makes it; None for inputs and weights."""
    producers: dict[str, int | None] = {}
    made = ((name, index) for index, node in enumerate(nodes) for name in node.outputs if name)
    for name, index in (*((name, None) for name in given), *made):
        if name in producers:
            raise MirError(f"two tensors are named '{name}'. Export the model again.")
        producers[text(name)] = index
    return producers


def _topological_order(nodes: list[FileNode], producers: Mapping[str, int | None]) -> list[FileNode]:
    """The file's order, changed only where a node comes before one that it reads."""
    readers = defaultdict(list)
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in node.inputs + node.captured:
            if (producer := producers.get(name)) is not None:
                readers[producer].append(index)
                waiting[index] += 1
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers.pop(index, ()):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting) if count)
        raise MirError(f"{stuck.label} waits for a cycle of nodes that feed each other. Export it again.")
    return ordered


def local_functions(protos: Iterable[FunctionProto], main: Body) -> dict[FunctionKey, Body]:
    """A model's own functions. Raises a MirError if they recurse, or expand past the limits."""
    functions = {(domain_of(proto), proto.name, proto.overload): Body(proto) for proto in protos}
    sizes: dict[FunctionKey, int] = {}

    def added_nodes(body: Body, callers: tuple[FunctionKey, ...]) -> int:
        total = 0
        for node in body.walk():
            if (key := node.callee) not in functions:
                continue
            if key in callers:
                raise MirError(f"the function '{key[1]}' calls itself, which ONNX forbids. Use a Loop.")
            if len(callers) >= MAX_NESTING:
                raise MirError(f"its functions nest more than {MAX_NESTING} deep, which is the limit.")
            if key not in sizes:
                functions[key].check_closed()
                own = sum(1 for _ in functions[key].walk())
                sizes[key] = own + added_nodes(functions[key], (*callers, key))
            total += sizes[key]
        return total

    if functions and added_nodes(main, ()) > MAX_OPERATIONS:
        raise MirError(f"its functions expand to more than {MAX_OPERATIONS:,} nodes, which is the limit.")
    return functions
