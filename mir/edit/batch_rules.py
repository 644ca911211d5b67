"""Rebuilds a graph for another batch size, proving op by op that no sample affects another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder, Integer
from mir.graph.graph import Graph
from mir.importing.importer import remove_unused
from mir.passes.constants import computed
from mir.symbolic.dim import product


class Place(NamedTuple):
    """Where the batch lies in a tensor: `axis` has `outer * batch * inner` elements, in that order."""

    axis: int
    outer: int = 1


Rebuilt = tuple[Sequence[Value], Sequence[Place | None]]


class Batcher(Visitor[Rebuilt]):
    """`visit_X(op)` adds the twin of an op that has a batched operand, and places its results' batch."""

    def __init__(self, target: Graph, twins: dict[Value, Value], batched: Sequence[Value], old: int) -> None:
        self.b = Builder(target)
        self.twins = twins
        self.places = dict.fromkeys(batched, Place(0))
        self._old = old
        self._new = self.b.size(twins[batched[0]], 0)

    def rebuild(self, graph: Graph) -> None:
        for op in graph.operations:
            self.b.origin, self._op = op.origin, op
            is_batched = any(operand in self.places for operand in op.inputs)
            try:
                results, places = self.visit(op) if is_batched or op.has_effect else self._copy(op, None)
            except UnknownTypeError as error:
                self._refuse(str(error).rstrip("."))
            for old, new, place in zip(op.outputs, results, places, strict=True):
                self.twins[old] = self.b.named(new, old.name) if old.is_named else new
                if place is not None:
                    self.places[old] = place
        for output in graph.outputs:
            self.b.graph.output(self.twins[output], output.name)
        remove_unused(self.b.graph)

    def visit_Operation(self, op: Operation, *arguments: Any) -> Rebuilt:
        self._refuse("mir cannot prove that it keeps the samples apart")

    def visit_Shape(self, op: ops.Shape) -> Rebuilt:
        """What is computed from sizes stays what it was for one original batch."""
        sizes = self.b.sizes(self.twins[op.x])
        sizes[self.places[op.x].axis] = self._length(op.x, self.places[op.x])
        return [self.b.ints(sizes)], [None]

    def visit_Elementwise(self, op: Operation) -> Rebuilt:
        place = self._broadcast_place(op.inputs, op.output.rank)
        return self._copy(op, place, [self._broadcastable(x, place, op.output) for x in op.inputs])

    def visit_Identity(self, op: Operation) -> Rebuilt:
        return self._copy(op, self._first_only(op))

    visit_Bitcast = visit_Requantize = visit_Identity

    def visit_LinearQuantization(self, op: ops.LinearQuantization) -> Rebuilt:
        return self._copy(op, self._apart_from(op, [] if op.axis is None else [op.axis]))

    def visit_View(self, op: ops.View) -> Rebuilt:
        old = self._first_only(op)
        source, target = op.x.dims, op.output.dims
        before = (
            product(source[: old.axis]) * old.outer
        )  # the elements' order puts this many before the batch
        places = [
            Place(axis, outer)
            for axis, size in enumerate(target)
            if isinstance(size, int)
            for outer in _divisors(size)
            if size % (outer * self._old) == 0 and product(target[:axis]) * outer == before
        ]
        if not places:
            self._refuse(f"its result of shape {target} has no place for the batch")
        # A batch of 1 fits on both sides of any boundary. An axis of its own is best, then the outer side.
        place = min(places, key=lambda each: (target[each.axis] != self._old, each.outer))
        sizes: list[Integer] = []
        for axis, size in enumerate(target):
            if isinstance(size, int):
                sizes.append(self._resized(size) if axis == place.axis else size)
            elif size in source:
                sizes.append(self.b.size(self.twins[op.x], source.index(size)))
            elif isinstance(op, ops.Reshape) and not op.zero_copies:
                sizes.append(self.b.gather(self.twins[op.shape], axis, 0))
            else:
                sizes.append(-1)
        # One -1 spares the arithmetic on a free batch.
        if all(isinstance(size, int) and size > 0 for size in target) and not isinstance(self._new, int):
            sizes[place.axis] = -1
        reshape = ops.Reshape(self.twins[op.x], self.b.ints(sizes), name=op.name, **op.quantization_keywords)
        return self.b.add_all(reshape), [place]

    def visit_Transpose(self, op: ops.Transpose) -> Rebuilt:
        place = self.places[op.x]
        return self._copy(op, place._replace(axis=op.permutation.index(place.axis)))

    def visit_Broadcast(self, op: ops.Broadcast) -> Rebuilt:
        self._first_only(op)
        place = self._broadcast_place([op.x], op.output.rank)
        self._broadcastable(op.x, place, op.output)
        shape, position = self.twins[op.shape], place.axis - op.output.rank
        return self._copy(op, place, [self.twins[op.x], self._with_one_at(shape, position)])

    def visit_Tile(self, op: ops.Tile) -> Rebuilt:
        return self._copy(op, self._left_alone(op))

    def visit_Pad(self, op: ops.Pad) -> Rebuilt:
        place = self._first_only(op)
        if any(self._entry(side, place.axis) != 0 for side in (op.before, op.after)):
            self._refuse("it pads the batch axis")
        return self._copy(op, place)

    def visit_Slice(self, op: ops.Slice) -> Rebuilt:
        place = self._left_alone(op)
        if place.axis in op.axes and self._old > 1 and self._entry(op.steps, op.axes.index(place.axis)) != 1:
            self._refuse("it reverses the batch")
        return self._without_axis(op, place)

    def visit_Resize(self, op: ops.Resize) -> Rebuilt:
        if op.region is not None or op.aspect_ratio != "stretch":
            return self._copy(op, self._apart_from(op, op.axes))
        return self._without_axis(op, self._left_alone(op))

    def visit_Concat(self, op: ops.Concat) -> Rebuilt:
        place = self._broadcast_place(op.inputs, op.output.rank)
        if place.axis == op.axis:
            self._refuse("it joins tensors along the batch axis")
        return self._copy(op, place, [self._batched(x, place) for x in op.inputs])

    def visit_Softmax(self, op: Operation) -> Rebuilt:
        return self._copy(op, self._apart_from(op, [op.attributes["axis"]]))

    visit_LogSoftmax = visit_Cumulative = visit_TopK = visit_Split = visit_Softmax

    def visit_DFT(self, op: ops.DFT) -> Rebuilt:
        return self._copy(op, self._apart_from(op, [op.axis, op.x.rank - 1]))

    def visit_TrailingNorm(self, op: ops.TrailingNorm) -> Rebuilt:
        place = self._apart_from(op, range(op.axis, op.x.rank))
        return self._copy(op, place, [self._broadcastable(x, place, op.output) for x in op.inputs])

    def visit_Reduce(self, op: ops.Reduce | ops.ArgReduce) -> Rebuilt:
        axes = op.reduced_axes(op.x.rank) if isinstance(op, ops.Reduce) else (op.axis,)
        place = self._apart_from(op, axes)
        removed = 0 if op.keep_dims else sum(axis < place.axis for axis in axes)
        return self._copy(op, place._replace(axis=place.axis - removed))

    visit_ArgReduce = visit_Reduce

    def visit_Spatial(self, op: ops.Spatial) -> Rebuilt:
        if op.attributes.get("indices") not in (None, "plane"):
            self._refuse("its indices count through the whole batch")
        return self._copy(op, self._apart_from(op, range(1, op.x.rank)))

    def visit_FullyConnected(self, op: Operation) -> Rebuilt:
        return self._copy(op, self._apart_from(op, [op.inputs[0].rank - 1]))

    visit_IntegerL2Normalize = visit_FullyConnected

    def visit_MatMul(self, op: ops.MatMul) -> Rebuilt:
        if min(op.a.rank, op.b.rank) < 2:
            self._refuse("it multiplies by a vector")
        place = self._broadcast_place(op.inputs, op.output.rank)
        if place.axis < op.output.rank - 2:
            return self._copy(op, place, [self._broadcastable(x, place, op.output) for x in op.inputs])
        if (op.b if place.axis == op.output.rank - 2 else op.a) in self.places:
            self._refuse("it sums over the batch axis")
        return self._copy(op, place)

    def visit_Gather(self, op: ops.Gather) -> Rebuilt:
        if op.batch_dims:
            return self._along(op, 0, op.inputs)
        if op.x not in self.places:
            place = self.places[op.indices]
            return self._copy(op, place._replace(axis=op.axis + place.axis))
        place = self._apart_from(op, [op.axis])
        return self._copy(
            op, place._replace(axis=place.axis + (op.indices.rank - 1) * (place.axis > op.axis))
        )

    def visit_GatherElements(self, op: ops.GatherElements | ops.ScatterElements) -> Rebuilt:
        if op.axis == 0:
            self._refuse("it indexes along the batch axis")
        return self._along(op, 0, op.inputs)

    visit_ScatterElements = visit_GatherElements

    def visit_GridSample(self, op: Operation) -> Rebuilt:
        return self._along(op, 0, op.inputs)

    def visit_Attention(self, op: ops.Attention) -> Rebuilt:
        place = self._broadcast_place(op.inputs, 4)
        if place.axis:
            self._refuse("its batch does not lie along its first axis")
        operands = [self._batched(x, place) for x in op.inputs[:3]]
        return self._copy(
            op, place, operands + [self._broadcastable(x, place, op.output) for x in op.inputs[3:]]
        )

    def visit_Recurrent(self, op: ops.Recurrent) -> Rebuilt:
        axes = {"x": 1, "initial_hidden": 1, "initial_cell": 1, "lengths": 0}
        outer = next(self.places[x].outer for x in op.inputs if x in self.places)
        operands = []
        for slot, x in zip(op.slots, op.inputs, strict=False):
            if slot.name not in axes and x in self.places:
                self._refuse(f"its {slot.name} differs between samples")
            operands.append(
                self._batched(x, Place(axes[slot.name], outer)) if slot.name in axes else self.twins[x]
            )
        results = self.b.add_all(op.copy_with_inputs(operands))
        return results, [Place(2, outer), *[Place(1, outer)] * (len(results) - 1)]

    # What the rules share

    def _refuse(self, reason: str) -> NoReturn:
        raise MirError(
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

    def _left_alone(self, op: Operation) -> Place:
        place = self._first_only(op)
        if op.output.dims[place.axis] != op.inputs[0].dims[place.axis]:
            self._refuse("it changes the length of the batch axis")
        return place

    def _without_axis(self, op: ops.Slice | ops.Resize, place: Place) -> Rebuilt:
        """For an op that lists the batch axis among its axes, but leaves it as it is."""
        kept = [index for index, axis in enumerate(op.axes) if axis != place.axis]
        if len(kept) == len(op.axes):
            return self._copy(op, place)
        if not kept:
            return [self.b.add(ops.Identity(self.twins[op.x]))], [place]
        vectors = (self.twins[vector] for vector in op.inputs[1:])
        shorter = [
            self.b.gather(x, self.b.constant(kept), 0)
            if x.constant is None
            else self.b.constant(x.constant[kept])
            for x in vectors
        ]
        return self._copy(op, place, [self.twins[op.x], *shorter], axes=[op.axes[index] for index in kept])

    def _along(self, op: Operation, axis: int, operands: Sequence[Value]) -> Rebuilt:
        if len({x.dims[axis] for x in operands}) > 1:
            self._refuse("its operands differ along the batch axis")
        place = Place(axis, next(self.places[x].outer for x in operands if x in self.places))
        return self._copy(op, place, [self._batched(x, place) for x in operands])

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
            if self.places[x] != place:
                self._refuse("its operands hold the batch in different places")
            return self.twins[x]
        b, twin, axis = self.b, self.twins[x], place.axis
        length = self._length(x, place)
        if length == 1:
            return b.broadcast(twin, [self._new, *[1] * (x.rank - axis - 1)])
        before, after = b.sizes(twin)[:axis], b.sizes(twin)[axis + 1 :]
        split = (place.outer, self._old, length // place.outer // self._old)
        if self._old > 1:
            array = computed(x)
            samples = None if array is None else array.reshape(*array.shape[:axis], *split[:2], -1)
            if samples is None or not np.all(samples == samples[..., :1, :]):
                self._refuse(f"'{x.name}' may differ between the samples of a batch")
        one = b.slice(b.reshape(twin, [*before, *split, *after]), axis + 1, 0, 1)
        repeated = b.broadcast(one, [self._new, *[1] * (len(after) + 1)])
        return b.reshape(repeated, [*before, self._resized(length), *after])

    def _length(self, x: Value, place: Place) -> int:
        if not isinstance(length := x.dims[place.axis], int):
            self._refuse(f"the batch shares an axis with the free size {length}")
        return length

    def _resized(self, length: int) -> Integer:
        each = length // self._old
        return self._new if each == 1 else self.b.calculate(ops.Mul, self._new, each)

    def _entry(self, vector: Value, index: int) -> object:
        return None if vector.type.contents is None else vector.type.contents[index]

    def _with_one_at(self, shape: Value, position: int) -> Value:
        """A shape to broadcast against, whose entry at a negative position leaves that axis alone."""
        if not isinstance(count := shape.dims[0], int):
            self._refuse("the rank of its result is not known")
        return self.b.select(self.b.constant(np.arange(-count, 0) == position), 1, shape)


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, int(number**0.5) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
