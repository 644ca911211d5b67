"""Rebuilds a graph for another batch size, and follows where the batch lies in each tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError
from mir.core.operation import Operation
from mir.core.types import Shape
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder, Integer
from mir.graph.graph import Graph
from mir.passes.constants import computed
from mir.symbolic.dim import product


class Place(NamedTuple):
    """Where the batch lies in a tensor: `axis` has `outer * batch * inner` elements, in that order."""

    axis: int
    outer: int = 1


Rebuilt = tuple[Sequence[Value], Sequence[Place | None]]
"""The twins of an op's results, and their places; None for one that all samples share."""


class Batcher(Visitor[Rebuilt]):
    """Gives each value of the old graph a twin in `target`, whose batch is `new` where it was `old`.

    A subclass's `visit_X(op)` adds the twin of an op that has a batched operand.
    """

    def __init__(self, target: Graph, old: int, new: Integer) -> None:
        self.b = Builder(target)
        self.twins: dict[Value, Value] = {}
        self.places: dict[Value, Place] = {}
        self.unproven: list[MirError] = []
        """One for each tensor that was repeated for all samples, though it may differ between them. They
        are not raised, since a later pass may find that it is a state, with a batch of its own."""
        self._old, self._new = old, new

    def bind(self, old: Value, twin: Value, place: Place | None) -> None:
        self.twins[old] = twin
        if place is not None:
            self.places[old] = place

    def rebuild(self, graph: Graph, *, keeps_names: bool = True) -> None:
        """Adds the twins of the graph's ops. Its inputs must be bound."""
        for op in graph.operations:
            self.b.origin, self._op = op.origin, op
            inner = (each for subgraph in op.subgraphs.values() for each in subgraph.walk())
            is_shared = self.places.keys().isdisjoint(op.inputs) and all(x.is_pure for x in (op, *inner))
            try:
                results, places = self._copy(op, None) if is_shared else self.visit(op)
            except UnknownTypeError as error:
                self._refuse(str(error).rstrip("."))
            for old, new, place in zip(op.outputs, results, places, strict=True):
                self.bind(old, self.b.named(new, old.name) if old.is_named and keeps_names else new, place)

    def visit_Operation(self, op: Operation, *arguments: Any) -> Rebuilt:
        self._refuse("mir cannot prove that it keeps the samples apart")

    def _refuse(self, reason: str) -> NoReturn:
        raise self._refusal(reason)

    def _refusal(self, reason: str) -> MirError:
        return MirError(
            f"the batch cannot pass through {self._op.label}: {reason}. "
            "Cut the model before it, or export it again with the batch that you need."
        )

    def _copy(
        self, op: Operation, place: Place | None, operands: Iterable[Value] | None = None, **changes: Any
    ) -> Rebuilt:
        operands = [self.twins[x] for x in op.inputs] if operands is None else operands
        return self.b.add_all(op.copy_with_inputs(operands, **changes)), [place] * len(op.outputs)

    def _first_only(self, op: Operation) -> Place:
        if any(x in self.places for x in op.inputs[1:]):
            self._refuse("its parameters differ between samples")
        return self.places[op.inputs[0]]

    def _apart_from(self, op: Operation, axes: Iterable[int]) -> Place:
        if (place := self._first_only(op)).axis in axes:
            self._refuse("it works along the batch axis")
        return place

    def _broadcast_place(self, operands: Sequence[Value], rank: int) -> Place:
        """Where the batched operands, aligned at their last axes, agree that the batch is."""
        places = {p._replace(axis=p.axis + rank - x.rank) for x in operands if (p := self.places.get(x))}
        if len(places) > 1:
            self._refuse("its operands hold the batch in different places")
        return places.pop()

    def _broadcastable(self, x: Value, place: Place, result: Value) -> Value:
        """The twin of an operand that is broadcast to `result`, whose batch is at `place`."""
        axis = place.axis - result.rank + x.rank
        if x not in self.places and (axis < 0 or x.dims[axis] == 1):
            return self.twins[x]
        if x.dims[axis] != result.dims[place.axis]:
            self._refuse("it broadcasts along the batch axis")
        return self._batched(x, place._replace(axis=axis))

    def _batched(self, x: Value, place: Place) -> Value:
        """The twin of x with the batch at `place`. What is the same for every sample is repeated."""
        if x in self.places:
            return self.twins[x] if self.places[x] == place else self._moved(x, place)
        b, twin, axis = self.b, self.twins[x], place.axis
        length = self._length(x, place)
        if length == 1:
            return b.broadcast(twin, [self._new, *[1] * (x.rank - axis - 1)])
        if length % (place.outer * self._old):
            self._refuse(f"'{x.name}' has no place for the batch")
        before, after = b.sizes(twin)[:axis], b.sizes(twin)[axis + 1 :]
        split = (place.outer, self._old, length // place.outer // self._old)
        if self._old > 1:
            array = computed(x)
            samples = None if array is None else array.reshape(*array.shape[:axis], *split[:2], -1)
            if samples is None or not np.all(samples == samples[..., :1, :]):
                self.unproven.append(self._refusal(f"'{x.name}' may differ between the samples of a batch"))
        one = b.slice(b.reshape(twin, [*before, *split, *after]), axis + 1, 0, 1)
        repeated = b.broadcast(one, [self._new, *[1] * (len(after) + 1)])
        return b.reshape(repeated, [*before, self._resized(length), *after])

    def _moved(self, x: Value, place: Place) -> Value:
        """The twin of a batched x, with the batch at another place that gives the elements the same order."""
        if place not in self._places_in(x.dims, x, self.places[x]):
            self._refuse("its operands hold the batch in different places")
        sizes = self._old_sizes(x)
        sizes[place.axis] = self._resized(self._length(x, place))
        return self.b.reshape(self.twins[x], sizes)

    def _places_in(self, shape: Shape, x: Value, place: Place) -> list[Place]:
        """Where the batch can lie once x is reshaped.

        A batch of 1 fits on both sides of any boundary. An axis of its own comes first, then the outer side.
        """
        elements_before = product(x.dims[: place.axis]) * place.outer
        places = [
            Place(axis, outer)
            for axis, size in enumerate(shape)
            if isinstance(size, int)
            for outer in _divisors(size)
            if size % (outer * self._old) == 0 and product(shape[:axis]) * outer == elements_before
        ]
        return sorted(places, key=lambda each: (shape[each.axis] != self._old, each.outer))

    def _old_sizes(self, x: Value) -> list[Integer]:
        """The sizes of a batched x in the old graph, read from its twin where they are free."""
        sizes = self.b.sizes(self.twins[x])
        sizes[self.places[x].axis] = self._length(x, self.places[x])
        return sizes

    def _length(self, x: Value, place: Place) -> int:
        if not isinstance(length := x.dims[place.axis], int):
            self._refuse(f"the batch shares an axis with the free size {length}")
        return length

    def _resized(self, length: int) -> Integer:
        each = length // self._old
        return self._new if each == 1 else self.b.calculate(ops.Mul, self._new, each)


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
