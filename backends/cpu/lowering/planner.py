"""Lowers a graph to stages of fused steps, and between them the ops that stay in the interpreter."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from mir import ops
from mir.base.limits import MAX_NESTING
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.passes.sensitivity import find_sensitive_values
from mir.symbolic.dim import Dim

from ..ir.chains import chain
from ..ir.fusion import fuse
from ..ir.plan import Cache, Compiled, Interpreted, Opaque, Plan, Storage
from ..ir.target import Target
from ..ir.views import C_TYPES, Buffer, TensorView, symbols_of
from .builder import NoKernelError
from .caches import Growth, find_growths, with_capacity
from .control import ControlLowering
from .expansion import computes_on_halves, expansion_of
from .folding import Folding
from .packed import PackedLowering, is_narrow_weight, packed_operand
from .visitor import Lowering, is_quantized

LoweringFor: TypeAlias = Callable[[set[str]], Lowering]
"""Makes a lowering, given the symbols that have values."""


def make_plan(
    graph: Graph, target: Target, lowering: Callable[[Target, set[str]], Lowering] = Lowering
) -> Plan:
    symbols = symbols_of([size for v in graph.inputs if not v.type.containers for size in v.shape or ()])
    growths = [growth for growth in find_growths(graph) if symbols_of(growth.output.dims) <= symbols]
    planner = _Planner(functools.partial(lowering, target), symbols, find_sensitive_values(graph), growths)
    return planner.plan(graph, {})


def has_unknown_ops(graph: Graph) -> bool:
    needed = _needed(graph)
    inner = (each for op in needed for subgraph in op.subgraphs.values() for each in subgraph.walk())
    return any(isinstance(op, ops.Foreign) and op.lowering is None for op in (*needed, *inner))


def _needed(graph: Graph) -> list[Operation]:
    """The ops that the outputs depend on, in order."""
    wanted, needed = set(graph.outputs), []
    for op in reversed(graph.operations):
        if not wanted.isdisjoint(op.outputs):
            wanted.update(op.inputs)
            needed.append(op)
    return needed[::-1]


def _fused(
    items: Sequence[Compiled | Interpreted], outputs: Sequence[Storage], target: Target
) -> tuple[Compiled | Interpreted, ...]:
    read_later = {place.buffer for place in outputs}
    fused: list[Compiled | Interpreted] = []
    for item in reversed(items):
        if isinstance(item, Interpreted):
            read_later.update(place.buffer for place in item.operands)
            fused.append(item)
            continue
        read_later.update([item.count[1].buffer] if item.count else [])
        if steps := fuse(item.steps, read_later):
            live_out = {step.target.buffer for step in steps if step.target} & read_later
            fused.append(Compiled(steps if target.exported else chain(steps, live_out), live_out, item.count))
            read_later.update(buffer for step in steps for buffer in step.reads())
    return tuple(reversed(fused))


class _Planner:
    def __init__(
        self,
        lowering_for: LoweringFor,
        bound: set[str],
        sensitive: Collection[Value],
        growths: Sequence[Growth] = (),
    ) -> None:
        """`bound` names the symbols that have values on entry. `sensitive` values reach a rounding."""
        self.sensitive = sensitive
        self.lowering_for = lowering_for
        self.lowering = lowering_for(bound)
        self.views = self.lowering.views
        self.folding = Folding(self.views, bound)
        self.packed = PackedLowering(self.lowering)
        self.waiting: set[Value] = set()  # narrow weights, which get a view only if some op needs one
        self.growths = {value: growth for growth in growths for value in (growth.past, growth.op.output)}
        self.grown: dict[Buffer, Growth] = {}
        self.opaque: dict[Value, Opaque] = {}
        self.bound = bound
        self.items: list[Compiled | Interpreted] = []
        self.control = ControlLowering(self.lowering, self._inlined)
        self.nesting = 0  # of the subgraphs that are being inlined
        self.received: set[Buffer] = set()
        self.delivered: set[Buffer] = set()

    def plan(self, graph: Graph, constants: Mapping[Value, TensorView]) -> Plan:
        """`constants` are inputs that are known already: the weights that a subgraph captures."""
        self.views.update(constants)
        inputs = tuple(constants.get(value) or self.receive(value) for value in graph.inputs)
        self._add_all(graph)
        outputs = tuple(self.deliver(value) for value in graph.outputs)
        self.end_stage()
        caches = tuple(
            Cache(each.past.name, each.output.name, each.axis, self.views[each.past], self.views[each.output])
            for each in self.grown.values()
        )
        return Plan(graph, inputs, _fused(self.items, outputs, self.lowering.target), outputs, caches)

    def _add_all(self, graph: Graph) -> None:
        for op in _needed(graph):
            if is_narrow_weight(op):
                self.waiting.add(op.output)
            else:
                self.add(op)
        self._add_waiting(graph.outputs)

    def _inlined(self, graph: Graph, operands: Sequence[TensorView]) -> list[TensorView]:
        """The results of a subgraph whose steps join the current stage. All of its ops must compile."""
        for value, view in zip(graph.inputs, operands, strict=True):
            if not self.folding.is_plain(value) or (value.dtype, value.rank) != (view.dtype, view.rank):
                raise NoKernelError("the shapes in its subgraph depend on data")
            self.views[value] = replace(view, shape=value.dims)
        self.nesting += 1
        try:
            self._add_all(graph)
        finally:
            self.nesting -= 1
        return [self.views[value] for value in graph.outputs]

    def _count_results(self, op: Operation) -> None:
        """If the op's data decides one size of its results, ends the stage with steps that compute it."""
        sizes = {
            size for value in op.outputs for size in value.shape or () if not symbols_of([size]) <= self.bound
        }
        if len(sizes) != 1 or self.nesting or self.lowering.target.exported:
            return
        if isinstance(size := sizes.pop(), Dim) and size.name and all(x in self.views for x in op.inputs):
            with contextlib.suppress(NoKernelError):
                with self.lowering.attempt():
                    count = self.lowering.count_of(op)
                self.end_stage((size.name, count))
                self.bound.add(size.name)

    def place(self, value: Value) -> Storage:
        return self.views.get(value) or self.opaque[value]

    def receive(self, value: Value) -> Storage:
        """The storage of a value that comes as an array, from the caller or the interpreter."""
        if value.producer is None and (growth := self.growths.get(value)):
            self.views[value] = with_capacity(value.known_dtype, value.dims, growth.axis)
        elif self.folding.is_plain(value):
            self.views[value] = TensorView.new(value.known_dtype, value.dims)
        else:
            self.opaque[value] = Opaque(Buffer(np.dtype(object), 1))
        self.received.add(self.place(value).buffer)
        return self.place(value)

    def deliver(self, value: Value) -> Storage:
        """Gives an output a dense buffer of its own, where C can."""
        view = self.place(value)
        if isinstance(view, Opaque) or view.dtype not in C_TYPES:
            return view
        is_fresh = not (view.buffer.is_known or view.buffer in self.received or view.buffer in self.delivered)
        growth = self.grown.get(view.buffer)
        if not (is_fresh and (view.is_whole if growth is None else growth.output is value)):
            self.lowering.source = ("Output", value.name)
            view = self.lowering.materialize(view)
        self.delivered.add(view.buffer)
        return view

    def end_stage(self, count: tuple[str, TensorView] | None = None) -> None:
        self.items.append(Compiled(self.lowering.steps, (), count))
        self.lowering.steps = []

    def _add_waiting(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self.waiting and value.producer is not None:
                self.waiting.remove(value)
                self.add(value.producer)

    def _add_packed(self, op: Operation) -> bool:
        """Lowers an op that reads narrow weights as they are stored. Says whether it is one."""
        if (
            (found := packed_operand(op)) is None
            or not self.folding.is_plain(op.output)
            or 0 in op.output.dims
        ):
            return False
        weight, matrix = found
        others = [value for value in op.inputs if value is not weight]
        self._add_waiting(others)
        if len(others) + 1 < len(op.inputs) or not all(value in self.views for value in others):
            return False
        self.lowering.source = (op.type_name, op.name or op.output.name)
        self.views[op.output] = self.packed.lower(op, matrix)
        return True

    def add(self, op: Operation) -> None:
        if self._add_packed(op):
            return
        self._add_waiting(op.inputs)
        self.lowering.source = (op.type_name, op.name or op.output.name)
        self._count_results(op)
        try:
            with self.lowering.exactly(op.computes_in_floats or op.outputs[0] in self.sensitive):
                self._compile(op, depth=0)
        except NoKernelError as reason:
            if self.nesting:
                raise
            self._interpret(op, str(reason))

    def _compile(self, op: Operation, depth: int) -> None:
        """Adds the steps of the op's kernel, or else of its expansion. A NoKernelError leaves none behind."""
        if isinstance(op, ops.Constant):
            self.views[op.output] = TensorView.constant(op.value)
            return
        try:
            with self.lowering.attempt():
                results = self.folding.results_of(op) or self._lowered(op)
        except NoKernelError as reason:
            try:
                with self.lowering.attempt():
                    results = self._expanded(op, depth)
            except NoKernelError:
                raise reason from None
        for value, view in zip(op.outputs, results, strict=True):
            # Shape inference may have the same sizes in a simpler form.
            self.views[value] = replace(view, shape=value.dims)

    def _expanded(self, op: Operation, depth: int) -> list[TensorView]:
        """The results of the op as simpler ops, all of which must compile."""
        self._check_types(op, op.outputs)
        if depth > MAX_NESTING or (graph := expansion_of(op)) is None:
            raise NoKernelError("it has no decomposition")
        self.views.update(zip(graph.inputs, (self.views[value] for value in op.inputs), strict=True))
        for inner in _needed(graph):
            self._compile(inner, depth + 1)
        return [self.views[value] for value in graph.outputs]

    def _lowered(self, op: Operation) -> Sequence[TensorView]:
        if isinstance(op, ops.ControlFlow) and not self.lowering.target.exported:
            self._check_types(op, op.inputs + op.outputs)
            return self.control.lower(op)
        if not Lowering.handles(type(op)) and not is_quantized(op):
            raise NoKernelError("it has no C kernel")
        self._check_types(op, op.inputs + op.outputs)
        if computes_on_halves(op) and not self.lowering.takes_halves(op):
            raise NoKernelError("it has no C kernel for 16-bit floats")
        if growth := self.growths.get(op.outputs[0]):
            present = self.lowering.grow(growth)
            self.grown[present.buffer] = growth
            return [present]
        results = self.lowering.lower(op)
        return [results] if isinstance(results, TensorView) else results

    def _check_types(self, op: Operation, stored: Sequence[Value]) -> None:
        """Refuses an op whose shapes are not known by now, or if C cannot hold one of `stored`."""
        if not (
            all(value in self.views for value in op.inputs) and all(map(self.folding.is_plain, op.outputs))
        ):
            raise NoKernelError("its shapes depend on data")
        for value in stored:
            if value.dtype not in C_TYPES:
                raise NoKernelError(f"C has no {value.dtype}")

    def _interpret(self, op: Operation, reason: str) -> None:
        self.end_stage()
        subplans = self._subplans(op)
        operands, known = tuple(map(self.place, op.inputs)), len(self.bound)
        for value in op.outputs:
            if not value.type.containers:
                self.bound.update(
                    size.name for size in value.shape or () if isinstance(size, Dim) and size.name
                )
        results = tuple(map(self.receive, op.outputs))
        self.items.append(Interpreted(op, operands, results, reason, len(self.bound) > known, subplans))

    def _subplans(self, op: Operation) -> tuple[Plan, ...]:
        """The plans of the subgraphs of a branch or a loop that Python drives."""
        if isinstance(op, ops.If):
            graphs, captured = [op.then_branch, op.else_branch], op.captured
        elif isinstance(op, ops.Loop | ops.Scan) and all(inner.is_pure for inner in op.body.walk()):
            # A seeded Random in a body needs the interpreter, which keeps its generator between iterations.
            first = op.carried_count + (op.scanned_count if isinstance(op, ops.Scan) else 0)
            graphs, captured = [op.body], op.arguments[first:]
        else:
            return ()

        def plan(graph: Graph) -> Plan:
            pairs = zip(reversed(graph.inputs), map(self.place, reversed(captured)))
            constants = {
                value: view
                for value, view in pairs
                if isinstance(view, TensorView)
                and view.buffer.data is not None
                and view.is_whole
                and view.shape == value.shape
            }
            return _Planner(self.lowering_for, set(self.bound), self.sensitive).plan(graph, constants)

        return tuple(map(plan, graphs))
