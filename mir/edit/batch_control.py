"""How the batch passes through state, branches and loops. All samples must take the same path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.edit.batch_rules import TensorBatcher
from mir.edit.batcher import Place, Rebuilt
from mir.graph.builder import Integer
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.shapes.loops import body_results

Places = Sequence[Place | None]


class GraphBatcher(TensorBatcher):
    """The rules for all ops."""

    def __init__(self, target: Graph, old: int, new: Integer) -> None:
        super().__init__(target, old, new)
        self.state_places: dict[str, Place] = {}
        """A write of a batched value adds its state, which a next pass then reads with a batch."""

    def visit_StateAccess(self, op: ops.StateAccess) -> Rebuilt:
        (x,) = op.inputs
        if x in self.places:
            self.state_places.setdefault(op.state, self.places[x])
        place = self.state_places.get(op.state)
        return self._copy(op, place, [self._placed(x, place)])

    def visit_If(self, op: ops.If) -> Rebuilt:
        self._check_shared(op.condition)
        if (known := self.b.known_ints(self.twins[op.condition])) is not None:
            return self._inlined(op.then_branch if known[0] else op.else_branch, op.captured)
        types, places = [self.twins[x].type for x in op.captured], [self.places.get(x) for x in op.captured]
        branches = {name: self._entered(branch, types, places) for name, branch in op.subgraphs.items()}
        either = (
            [inner.places.get(y) for y in op.subgraphs[name].outputs] for name, inner in branches.items()
        )
        results = [first or second for first, second in zip(*either, strict=True)]
        subgraphs = {
            name: self._closed(inner, op.subgraphs[name], results) for name, inner in branches.items()
        }
        operands = [*(self.twins[x] for x in op.inputs), *self._free_batch()]
        return self.b.add_all(op.copy_with_inputs(operands, **subgraphs)), results

    def visit_Loop(self, op: ops.Loop) -> Rebuilt:
        self._check_shared(op.trip_count, op.condition)
        return self._iterated(op, carried_start=2, scanned_count=0)

    def visit_Scan(self, op: ops.Scan) -> Rebuilt:
        return self._iterated(op, carried_start=0, scanned_count=op.scanned_count)

    def _iterated(self, op: ops.Loop | ops.Scan, carried_start: int, scanned_count: int) -> Rebuilt:
        """A carried value has a batch if it starts with one, or if any iteration gives it one."""
        carried = slice(carried_start, carried_start + op.carried_count)
        captured_start = carried.stop + scanned_count
        places = [self.places.get(x) for x in op.inputs]
        for at in range(carried.stop, captured_start):
            if (place := places[at]) is not None and place.axis == 0:
                self._refuse("it steps along the batch axis")
            places[at] = place and place._replace(axis=place.axis - 1)
        while True:
            types = [self._twin_type(*pair) for pair in zip(op.body.inputs[:captured_start], places)]
            types += [self.twins[x].type for x in op.inputs[captured_start:]]
            inner = self._entered(op.body, types, places)
            returned = [inner.places.get(y) for y in body_results(op, op.body)]
            joined = [taken or given for taken, given in zip(places[carried], returned)]
            if joined == places[carried]:
                break
            places[carried] = joined
        conditions = op.body.outputs[: isinstance(op, ops.Loop)]
        inner._check_shared(*conditions)
        collected = returned[op.carried_count :]
        body = self._closed(inner, op.body, [*(None for _ in conditions), *joined, *collected])
        operands = [*(self.twins[x] for x in op.inputs), *self._free_batch()]
        operands[carried] = map(self._placed, op.inputs[carried], joined)
        stacked = [place and place._replace(axis=place.axis + 1) for place in collected]
        return self.b.add_all(op.copy_with_inputs(operands, body=body)), [*joined, *stacked]

    def _inlined(self, branch: Graph, captured: Sequence[Value]) -> Rebuilt:
        """The branch that is never taken may not even have types."""
        for inner, outer in zip(branch.inputs, captured, strict=True):
            self.bind(inner, self.twins[outer], self.places.get(outer))
        self.rebuild(branch, keeps_names=False)
        return [self.twins[y] for y in branch.outputs], [self.places.get(y) for y in branch.outputs]

    def _entered(self, subgraph: Graph, types: Sequence[TensorType], places: Places) -> GraphBatcher:
        """A batcher that has rebuilt the subgraph's ops, for inputs of these types."""
        target = self.b.graph.subgraph(subgraph.name)
        twins = [target.typed_input(x.name, type) for x, type in zip(subgraph.inputs, types, strict=True)]
        new = self._new if isinstance(self._new, int) else target.typed_input(None, self._new.type)
        inner = GraphBatcher(target, self._old, new)
        for x, twin, place in zip(subgraph.inputs, twins, places, strict=True):
            inner.bind(x, twin, place)
        inner.rebuild(subgraph)
        inner._op = self._op
        return inner

    def _closed(self, inner: GraphBatcher, subgraph: Graph, places: Places) -> Graph:
        """The twin of the subgraph, whose outputs have the batch at these places."""
        for y, place in zip(subgraph.outputs, places, strict=True):
            inner.b.graph.output(inner._placed(y, place))
        remove_dead_code(inner.b.graph)
        self.unproven += inner.unproven
        return inner.b.graph

    def _free_batch(self) -> list[Value]:
        """Subgraphs capture the batch's size, unless it is a number."""
        return [] if isinstance(self._new, int) else [self._new]

    def _twin_type(self, x: Value, place: Place | None) -> TensorType:
        if place is None:
            return x.type
        (batch,) = (self._new,) if isinstance(self._new, int) else self._new.type.contents or (None,)
        assert batch is not None  # It is an input's dim.
        shape = list(x.dims)
        shape[place.axis] = self._length(x, place) // self._old * batch
        return replace(x.type, shape=tuple(shape), contents=None, reals=None, span=None)

    def _placed(self, x: Value, place: Place | None) -> Value:
        return self.twins[x] if place is None else self._batched(x, place)

    def _check_shared(self, *conditions: Value) -> None:
        if not self.places.keys().isdisjoint(conditions):
            self._refuse("each sample may take another path through it")
