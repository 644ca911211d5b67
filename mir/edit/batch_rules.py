"""How the batch passes through each kind of op, where no sample affects another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.edit.batcher import Batcher, Place, Rebuilt
from mir.graph.builder import Integer
from mir.graph.decompositions.einsum import axis_labels


class TensorBatcher(Batcher):
    """The rules for ops without subgraphs or state."""

    def visit_Random(self, op: ops.Random) -> Rebuilt:
        """Each sample gets numbers of its own."""
        if op.output.dims[:1] != (self._old,):
            self._refuse("its first axis is not the batch")
        shape = self.b.ints([self._new, self.b.slice(self.twins[op.shape], 0, 1)])
        return self._copy(op, Place(0), [shape])

    def visit_Shape(self, op: ops.Shape) -> Rebuilt:
        """What is computed from sizes stays what it was for one original batch."""
        return [self.b.ints(self._old_sizes(op.x))], [None]

    def visit_Elementwise(self, op: Operation) -> Rebuilt:
        place = self._broadcast_place(op.inputs, op.output.rank)
        return self._copy(op, place, [self._broadcastable(x, place, op.output) for x in op.inputs])

    def visit_Identity(self, op: Operation) -> Rebuilt:
        return self._copy(op, self._first_only(op))

    visit_Bitcast = visit_Requantize = visit_Identity

    def visit_LinearQuantization(self, op: ops.LinearQuantization) -> Rebuilt:
        place = self._apart_from(op, [] if op.axis is None else [op.axis])
        # The scales of blocks have every axis of x.
        return self._copy(op, place, [self._batched(x, place) for x in op.inputs] if op.block_size else None)

    def visit_View(self, op: ops.View) -> Rebuilt:
        source, target = op.x.dims, op.output.dims
        if not (places := self._places_in(target, op.x, self._first_only(op))):
            self._refuse(f"its result of shape {target} has no place for the batch")
        place = places[0]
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
        is_cut = place.axis in op.axes and op.x.dims[place.axis] != 1
        if is_cut and self._entry(op.steps, op.axes.index(place.axis)) != 1:
            self._refuse("it reverses the batch axis")
        return self._without_axis(op, place)

    def visit_Resize(self, op: ops.Resize) -> Rebuilt:
        if op.region is not None or op.aspect_ratio != "stretch":
            return self._copy(op, self._apart_from(op, op.axes))
        return self._without_axis(op, self._left_alone(op))

    def visit_Concat(self, op: ops.Concat) -> Rebuilt:
        first = next(x for x in op.inputs if x in self.places)
        places = [self.places[first], *self._places_in(first.dims, first, self.places[first])]
        # Only between axes of size 1 can the batch step aside.
        stays_alone = (each for each in places if each == places[0] or first.dims[each.axis] == 1)
        if (place := next((each for each in stays_alone if each.axis != op.axis), None)) is None:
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

    def visit_Einsum(self, op: ops.Einsum) -> Rebuilt:
        terms, result = axis_labels(op.equation, [x.rank for x in op.inputs])
        first, term = next(pair for pair in zip(op.inputs, terms, strict=True) if pair[0] in self.places)
        axis, outer = self.places[first]
        if (label := term[axis]) not in result:
            self._refuse("it sums over the batch axis")
        operands = []
        for x, term in zip(op.inputs, terms, strict=True):
            if term.count(label) == 1 and x.dims[term.index(label)] == first.dims[axis]:
                operands.append(self._batched(x, Place(term.index(label), outer)))
            elif x in self.places or term.count(label) > 1:
                self._refuse("its operands hold the batch in different places")
            else:
                operands.append(self.twins[x])
        return self._copy(op, Place(result.index(label), outer), operands)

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

    def visit_GatherND(self, op: ops.GatherND) -> Rebuilt:
        if op.batch_dims:
            return self._along(op, 0, op.inputs)
        # PyTorch's `x[arange(batch), ...]`. In a batch of 1, the first coordinate can only name the sample.
        depth = op.indices.dims[-1]
        if op.x.dims[0] != 1 or op.indices.dims[0] != 1 or not isinstance(depth, int) or depth < 2:
            self._refuse("it indexes along the batch axis")
        x, indices = (self._batched(each, Place(0)) for each in op.inputs)
        return self._copy(op, Place(0), [x, self.b.slice(indices, -1, 1)], batch_dims=1)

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
        return self._by_slot(op, axes, [2, 1, 1])

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Rebuilt:
        axis = int(op.time_major)
        return self._by_slot(op, {"x": axis, "initial_hidden": 0, "initial_cell": 0}, [axis, 0, 0])

    def _by_slot(self, op: Operation, axes: Mapping[str, int], result_axes: Sequence[int]) -> Rebuilt:
        """For an op that has a batch axis of its own in each of the named operands."""
        if not isinstance(length := op.inputs[0].dims[axes["x"]], int) or length % self._old:
            self._refuse("its own batch axis cannot hold the model's")
        outer = next(self.places[x].outer for x in op.inputs if x in self.places) if length > self._old else 1
        operands = []
        for index, x in enumerate(op.inputs):
            name = op.slots[min(index, len(op.slots) - 1)].name
            if name not in axes and x in self.places:
                self._refuse(f"its {name} differs between samples")
            operands.append(self._batched(x, Place(axes[name], outer)) if name in axes else self.twins[x])
        results = self.b.add_all(op.copy_with_inputs(operands))
        return results, [Place(axis, outer) for axis in result_axes[: len(results)]]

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

    def _entry(self, vector: Value, index: int) -> object:
        return None if vector.type.contents is None else vector.type.contents[index]

    def _with_one_at(self, shape: Value, position: int) -> Value:
        """A shape to broadcast against, whose entry at a negative position leaves that axis alone."""
        if not isinstance(count := shape.dims[0], int):
            self._refuse("the rank of its result is not known")
        return self.b.select(self.b.constant(np.arange(-count, 0) == position), 1, shape)
