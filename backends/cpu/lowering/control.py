"""If, Loop and Scan as steps that jump, where every shape is known before they begin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.base.limits import MAX_ITERATIONS
from mir.graph.graph import Graph
from mir.symbolic.constraints.constraint_set import ConstraintSet
from mir.symbolic.dim import Size, product

from ..ir import functions as f
from ..ir.formula import Literal, apply, load
from ..ir.steps import Kernel, Label, Step
from ..ir.views import BOOL, INDEX, Array, Buffer, DType, TensorView
from .builder import Builder, NoKernelError

Views = Sequence[TensorView]
Inline = Callable[[Graph, Views], list[TensorView]]
"""Adds the steps of a subgraph on these operands, and returns its results."""

_NEVER = TensorView.constant(np.zeros((), BOOL))


class Jumps:
    """Branches and loops around steps that a callback adds."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder

    def branch(self, condition: TensorView, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        middle, end = Label(), Label()
        self._jump(middle, unless=condition)
        then()
        self._jump(end)
        self._place(middle)
        otherwise()
        self._place(end)

    def scan(
        self, scanned: Views, initial: Views, stacks: Views, body: Callable[[Views, Views], Views]
    ) -> Views:
        """As `repeat`, once for each slice. `body` takes the carried values and the slices."""
        scanned = [self.b.dense(view) for view in scanned]
        if any(0 in view.shape for view in scanned):
            raise NoKernelError("an operand is empty")

        def step(number: TensorView, carried: Views) -> Views:
            slices = [TensorView.new(view.dtype, view.shape[1:]) for view in scanned]
            for view, each in zip(scanned, slices):
                self.b.call(_slice_kernel("read_slice", view, (number, view)), each)
            return [carried[0], *body(carried[1:], slices)]

        always = TensorView.constant(np.ones((), BOOL))
        return self.repeat(self.integer(scanned[0].shape[0]), [always, *initial], stacks, step)[1:]

    def repeat(
        self, trips: TensorView, initial: Views, stacks: Views, body: Callable[[TensorView, Views], Views]
    ) -> Views:
        """Returns the last carried values, of which the first says whether to go on.

        `body` takes the iteration's number and those. It returns the new ones, then a slice for each stack.
        """
        b, head, end = self.b, Label(), Label()
        if any(0 in view.shape for view in initial):
            raise NoKernelError("it carries an empty tensor")
        number, carried = self.integer(0), [b.materialize(view) for view in initial]
        state, start = {view.buffer for view in (number, *carried)}, len(b.steps)
        self._place(head)
        is_early = b.compute(lambda at, most: apply(f.LESS, at, most, dtype=BOOL), number, trips)
        self._jump(end, unless=b.compute(lambda *flags: apply(f.AND, *flags), is_early, carried[0]))
        results = body(number, carried)
        for stack, view in zip(stacks, results[len(carried) :], strict=True):
            if (view.dtype, view.shape) != (stack.dtype, stack.shape[1:]):
                raise NoKernelError("the slices that it collects may differ in shape")
            b.call(_slice_kernel("write_slice", stack, (number, b.dense(view))), stack)
        updates = [(number, b.compute(lambda at: apply(f.ADD, at, 1), number))]
        for old, new in zip(carried, results):
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise NoKernelError("a carried value changes its shape")
            if new != old:
                updates.append((old, b.materialize(new) if new.buffer in state else new))
        self._place(Label())  # no step is fused across a label, so all have read the old values by now
        for old, new in updates:
            b.assign(old, load(new))
        self._jump(head)

        inner = {step.target.buffer for step in b.steps[start:] if step.target} - state
        read = (buffer for step in b.steps[start:] for buffer in step.reads())
        outer = [buffer for buffer in read if buffer not in inner and not buffer.is_known]
        keeps = tuple(dict.fromkeys([*outer, *(view.buffer for view in (*carried, *stacks))]))
        b.steps[start], b.steps[-1] = (replace(b.steps[at], keeps=keeps) for at in (start, -1))
        self._place(end)
        return carried

    def integer(self, size: Size) -> TensorView:
        """A new int64 scalar, which later steps may change."""
        return self.b.assign(TensorView.new(INDEX, ()), Literal(INDEX, (), size))

    def _jump(self, label: Label, *, unless: TensorView = _NEVER) -> None:
        kernel = _kernel("jump_unless", {"count": 1}, (unless,))
        self.b.steps.append(Step(None, None, kernel, (self.b.source,), jump=label))

    def _place(self, label: Label) -> None:
        kernel = replace(_kernel("jump_unless", {"count": 1}, (_NEVER,)), tasks=0)
        self.b.steps.append(Step(None, None, kernel, (self.b.source,), label=label))


class ControlLowering(Jumps):
    def __init__(self, builder: Builder, inline: Inline) -> None:
        super().__init__(builder)
        self._inline = inline
        self._iterations: TensorView | None = None  # of the loops that are being lowered, all together

    def lower(self, op: ops.ControlFlow) -> Views:
        operands = [self.b.views[value] for value in op.inputs]
        if any(0 in value.dims for value in op.outputs):
            raise NoKernelError("one of its results is empty")
        results = [TensorView.new(value.known_dtype, value.dims) for value in op.outputs]
        if isinstance(op, ops.If):
            return self._if(op, self._scalar(operands[0], BOOL), operands[1:], results)
        assert isinstance(op, ops.Loop | ops.Scan)
        outer, stacks = self._iterations, results[op.carried_count :]
        self._iterations = outer or self.integer(0)
        try:
            last = (
                self._loop(op, operands, stacks)
                if isinstance(op, ops.Loop)
                else self._scan(op, operands, stacks)
            )
        finally:
            self._iterations = outer
        return [*last, *stacks]

    def _if(self, op: ops.If, condition: TensorView, captured: Views, results: Views) -> Views:
        if (known := condition.array()) is not None:
            return self._enter(op.then_branch if known else op.else_branch, captured)

        def add(branch: Graph) -> None:
            for result, view in zip(results, self._enter(branch, captured), strict=True):
                if (view.dtype, view.rank) != (result.dtype, result.rank):
                    raise NoKernelError("its branches give different types")
                # Whenever this branch runs, its shape is the result's.
                self.b.assign(TensorView.of(result.buffer, view.shape), load(view))

        self.branch(condition, lambda: add(op.then_branch), lambda: add(op.else_branch))
        return results

    def _loop(self, op: ops.Loop, operands: Views, stacks: Views) -> Views:
        trips, condition, *arguments = operands
        trips, count, proceeds = self._scalar(trips, INDEX), op.carried_count, op.body.outputs[0]
        if proceeds is op.body.inputs[1] or proceeds.type.contents == (1,):
            self.b.refuse_where(f.GREATER, trips, MAX_ITERATIONS)

        def body(number: TensorView, carried: Views) -> Views:
            goes_on, *results = self._iterate(op.body, [number, *carried, *arguments[count:]])
            return [self._scalar(goes_on, BOOL), *results]

        return self.repeat(trips, [self._scalar(condition, BOOL), *arguments[:count]], stacks, body)[1:]

    def _scan(self, op: ops.Scan, operands: Views, stacks: Views) -> Views:
        count, end = op.carried_count, op.carried_count + op.scanned_count

        def body(carried: Views, slices: Views) -> Views:
            return self._iterate(op.body, [*carried, *slices, *operands[end:]])

        return self.scan(operands[count:end], operands[:count], stacks, body)

    def _iterate(self, body: Graph, operands: Views) -> Views:
        self.b.call(_kernel("count_iteration", {"count": MAX_ITERATIONS}, (self._iterations,)))
        return self._enter(body, operands)

    def _enter(self, graph: Graph, operands: Views) -> Views:
        """Inlines the subgraph, after a step that fails if the sizes break its constraints."""
        if len(constraints := graph.constraint_set) or constraints.assumptions:
            is_broken = Buffer(INDEX, 1, derive=functools.partial(_is_broken, constraints))
            self.b.check_indices(TensorView.of(is_broken, (1,)), 1)
        source = self.b.source
        try:
            return self._inline(graph, operands)
        finally:
            self.b.source = source

    def _scalar(self, view: TensorView, dtype: DType) -> TensorView:
        if view.size != 1 or view.dtype != dtype:
            raise NoKernelError(f"its condition or its count is not a single {dtype}")
        return self.b.reshape(view, ())


def _kernel(function: str, fields: Mapping[str, Size], operands: tuple[TensorView | None, ...]) -> Kernel:
    return Kernel("control.h", function, "control", fields, operands, tasks=1, takes_empty=True)


def _slice_kernel(function: str, stack: TensorView, operands: tuple[TensorView, ...]) -> Kernel:
    fields = {"count": stack.shape[0], "bytes": product(stack.shape[1:]) * stack.dtype.itemsize}
    return _kernel(function, fields, operands)


def _is_broken(constraints: ConstraintSet, symbols: Mapping[str, int]) -> Array:
    try:
        constraints.check(symbols)
    except MirError:
        return np.ones(1, INDEX)
    return np.array([not constraints.assumptions_hold(symbols)], INDEX)
