"""Parameters, FLOPs and activation memory, as expressions in a graph's symbols."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from mir import ops
from mir.analysis.flops import FlopCounter
from mir.base.errors import MirError, UnknownTypeError
from mir.core.operation import Operation
from mir.core.types import Array, DType, is_float
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.graph import Graph
from mir.shapes.loops import iteration_count
from mir.symbolic.dim import Size, largest, product, size_of, substitute, terms_of, total
from mir.symbolic.terms import Monomial

_MOST_LIVE_TERMS = 100  # Each op pays for the whole formula, and nobody reads a longer one.


@dataclass
class OpCost:
    parameters: int = 0
    """Weights are counted once, at the first op that applies them to an activation."""
    flops: Size = 0
    live_bytes: Size | None = 0
    """The activations that exist while it runs; None where the formula is too long."""
    subgraphs: dict[str, SubgraphCost] = field(default_factory=dict)
    """Of an If, Loop or Scan. The figures above include them: the costlier branch, or every iteration."""


@dataclass
class SubgraphCost:
    cost: GraphCost
    """Of one run."""
    runs: Size | None = 1
    """0 for a branch that is never taken; None where only a run can tell."""
    outer_bytes: Size | None = 0
    """The activations that exist outside it meanwhile."""


@dataclass
class GraphCost:
    """A total is None where its formula is too long to work with."""

    parameters: int = 0
    weight_bytes: int = 0
    flops: Size | None = 0
    peak_bytes: Size | None = 0
    by_op: dict[Operation, OpCost] = field(default_factory=dict)
    uncounted: list[Operation] = field(default_factory=list)
    """Ops whose work or results the totals leave out, since they cannot be told before a run."""

    def walk(self) -> Iterator[tuple[Operation, OpCost]]:
        """`by_op`, each followed by the ops of its subgraphs, with their work in all iterations."""
        for op, entry in self.by_op.items():
            yield op, entry
            for body in entry.subgraphs.values():
                for inner, each in body.cost.walk():
                    live = within_limits(total, [body.outer_bytes, each.live_bytes])
                    flops = within_limits(product, [each.flops, body.runs]) or 0
                    yield inner, replace(each, flops=flops, live_bytes=live)


def cost_of(graph: Graph, sizes: Mapping[str, int] | None = None) -> GraphCost:
    """The cost of running the ops in order, each tensor being freed after its last use.

    `sizes` gives values to some of the symbols.
    """
    return _Accountant(graph, sizes or {}, (), set()).cost


def within_limits(combine: Callable[[list[Size]], Size], sizes: Iterable[Size | None]) -> Size | None:
    """`total`, `product` or `largest` of the sizes, or None if the formula would be too long."""
    given = list(sizes)
    known = [size for size in given if size is not None]
    try:
        return combine(known) if len(known) == len(given) else None
    except MirError:
        return None


class _Accountant:
    def __init__(
        self, graph: Graph, sizes: Mapping[str, int], weight_inputs: Collection[Value], counted: set[Hashable]
    ) -> None:
        self._counted = counted  # The arrays seen so far, which subgraphs may share.
        self._graph = graph
        self._sizes = sizes
        self.cost = GraphCost()
        # For each value that is made from constants alone, its parameters not yet counted at an op.
        self._weights: dict[Value, int] = dict.fromkeys(weight_inputs, 0)
        self._storage: dict[Value, Value] = {}  # A view lives in the memory of what it views.
        self._readers: Counter[Value] = Counter()
        self._live: dict[Monomial, int] = {}  # The terms of the bytes in use.
        for value in graph.inputs:
            self._allocate(value, value)
        for op in graph.operations:
            self._account(op)
        entries = self.cost.by_op.values()
        self.cost.flops = within_limits(total, (entry.flops for entry in entries))
        live = [0, *(entry.live_bytes for entry in entries)]
        self.cost.peak_bytes = within_limits(graph.constraint_set.largest, live)

    def _account(self, op: Operation) -> None:
        if isinstance(op, ops.Constant):
            count = 0
            if op.output.use_count and (key := _memory_of(op.data)) not in self._counted:
                self._counted.add(key)
                count = math.prod(op.data.shape)
            self._weights[op.output] = count if is_parameter(op.output) else 0
            self.cost.parameters += self._weights[op.output]
            self.cost.weight_bytes += _stored_bytes(count, op.data.dtype)
            if count and (scheme := op.quantization) is not None and scheme.block_size:
                for each in (scheme.stored_scales, scheme.stored_zero_points):
                    self.cost.weight_bytes += (
                        _stored_bytes(math.prod(each.shape), each.dtype) if each.shape else 0
                    )
            return
        entry = OpCost()
        for slot, operand in enumerate(op.inputs):
            if operand in self._weights:
                count, self._weights[operand] = self._weights[operand], 0
                if _is_setting(op, slot):  # It showed only now, after a Reshape for instance.
                    self.cost.parameters -= count
                else:
                    entry.parameters += count
        if op.is_pure and not op.subgraphs and all(operand in self._weights for operand in op.inputs):
            self._weights |= dict.fromkeys(op.outputs, 0) | {op.output: entry.parameters}
            return  # It can be computed once, ahead of any run.
        self.cost.by_op[op] = entry
        for result in op.outputs:
            self._allocate(result, self._storage.get(op.x, result) if isinstance(op, ops.View) else result)
        inner_bytes: Size | None = 0
        try:
            if op.subgraphs:
                inner_bytes = self._account_subgraphs(op, entry)
            else:
                entry.flops = self._simplify(FlopCounter().visit(op))
            if any(result.shape is None or result.type.containers for result in op.outputs):
                raise UnknownTypeError
        except MirError:
            self.cost.uncounted.append(op)
        outer_bytes = None
        if len(self._live) <= _MOST_LIVE_TERMS:
            outer_bytes = within_limits(total, (size_of((term,)) for term in self._live.items()))
        entry.live_bytes = within_limits(total, [outer_bytes, inner_bytes])
        for body in entry.subgraphs.values():
            body.outer_bytes = outer_bytes
        for operand in op.inputs:
            self._release(operand, 1)
        for result in op.outputs:
            self._release(result, 0)

    def _account_subgraphs(self, op: Operation, entry: OpCost) -> Size | None:
        """Add the work of the costlier branch, or of every iteration. Gives the memory inside."""
        repeats = iteration_count(op) if isinstance(op, ops.Loop | ops.Scan) else 1
        runs = None if repeats is None else self._simplify(repeats)
        for name, subgraph in op.subgraphs.items():
            pairs = zip(reversed(subgraph.inputs), reversed(op.inputs), strict=False)
            weights = [inside for inside, outside in pairs if outside in self._weights]
            weights = weights if isinstance(op, ops.If) else []
            cost = _Accountant(subgraph, self._sizes, weights, self._counted).cost
            entry.subgraphs[name] = SubgraphCost(cost, runs)
            entry.parameters += cost.parameters
            self.cost.parameters += cost.parameters
            self.cost.weight_bytes += cost.weight_bytes
        bodies = list(entry.subgraphs.values())
        if isinstance(op, ops.If) and op.condition.type.contents in ((0,), (1,)):
            bodies.pop(op.condition.type.contents == (1,)).runs = 0
        inner = [body.cost for body in bodies]
        self.cost.uncounted += [each for cost in inner for each in cost.uncounted]
        flops = within_limits(largest, (cost.flops for cost in inner))
        if flops is None or repeats is None:
            raise UnknownTypeError
        entry.flops = self._simplify(flops * repeats)
        return within_limits(largest, (cost.peak_bytes for cost in inner))

    def _allocate(self, value: Value, storage: Value) -> None:
        if value in self._weights or (value.producer is None and self._graph.is_subgraph):
            return
        self._storage[value] = storage
        self._readers[storage] += value.use_count
        if storage is value:
            self._count_live(value, 1)

    def _release(self, value: Value, reads: int) -> None:
        storage = self._storage.get(value)
        if storage is None or storage not in self._readers:
            return
        self._readers[storage] -= reads
        if self._readers[storage] == 0:
            del self._readers[storage]
            self._count_live(storage, -1)

    def _count_live(self, storage: Value, sign: int) -> None:
        for monomial, coefficient in terms_of(self._bytes(storage)):
            if remaining := self._live.pop(monomial, 0) + sign * coefficient:
                self._live[monomial] = remaining

    def _simplify(self, size: Size) -> Size:
        return substitute(self._graph.constraint_set.simplify(size), self._sizes)

    def _bytes(self, value: Value) -> Size:
        if value.shape is None or value.dtype is None or value.type.containers:
            return 0
        return self._simplify(product(value.shape) * value.dtype.itemsize)


def is_parameter(constant: Value) -> bool:
    """Scalars, indices, masks, scales and zero points are not learned."""
    dtype = constant.known_dtype
    is_weight = is_float(dtype) or constant.quantization or (dtype.itemsize < 4 and dtype.kind != "b")
    return bool(is_weight) and constant.rank > 0 and not any(_is_setting(*use) for use in constant.uses)


def _is_setting(op: Operation, slot: int) -> bool:
    if isinstance(op, ops.IntegerMatMul):
        return slot > 1
    return isinstance(op, ops.Resize | ops.LinearQuantization) and slot > 0


def _memory_of(data: Array | LazyArray) -> Hashable:
    """The same for a weight and its transposed view."""
    return data if isinstance(data, LazyArray) else (data.ctypes.data, data.nbytes)


def _stored_bytes(count: int, dtype: DType) -> int:
    """Files pack the types of fewer than eight bits, to which numpy gives a byte each."""
    narrow = re.match(r"(?:u?int|float)([246])(?!\d)", dtype.name)
    return -(-count * int(narrow[1]) // 8) if narrow else count * dtype.itemsize
