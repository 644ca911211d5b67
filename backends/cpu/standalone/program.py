"""A plan as one list of statements, with its branches and loops written out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from mir import ops
from mir.core.operation import Operation

from ..ir.formula import load
from ..ir.plan import Compiled, Interpreted, Plan, Storage
from ..ir.steps import Step
from ..ir.views import C_TYPES, Buffer, TensorView, symbols_of
from .memory import bytes_of
from .schedule import schedule


@dataclass(frozen=True)
class Line:
    """C in which {0}, {1} ... stand for the addresses of the views, and << and >> for a block's braces."""

    text: str
    views: tuple[TensorView, ...] = ()

    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.views]


Statement: TypeAlias = Step | Line


class Program:
    def __init__(self, plan: Plan, external: Collection[Buffer]) -> None:
        """The `external` buffers take no room in the arena."""
        self.statements: list[Statement] = []
        self.loops: list[tuple[int, int]] = []
        """The first and the last statement of each, inner ones first."""
        self.aliases: dict[Buffer, TensorView] = {}
        """Where the inputs of subgraphs lie that are not copied."""
        self._external = external
        self._depth = 0
        self._add_plan(plan)

    def resolved(self, view: TensorView) -> TensorView:
        while (place := self.aliases.get(view.buffer)) is not None:
            view = replace(view, buffer=place.buffer, offset=place.offset + view.offset)
        return view

    def root(self, buffer: Buffer) -> Buffer:
        return self.resolved(TensorView.of(buffer, ())).buffer

    def _add_plan(self, plan: Plan) -> None:
        for item in plan.items:
            if isinstance(item, Compiled):
                self.statements += schedule(item.steps, item.live_out, self._external)
            else:
                self._depth += 1
                (self._add_if if isinstance(item.op, ops.If) else self._add_loop)(item)
                self._depth -= 1

    def _add_if(self, item: Interpreted) -> None:
        condition, *captured = _views(item.operands)
        for opening, branch in zip((Line("if (*{0}) <<", (condition,)), Line(">> else <<")), item.subplans):
            self.statements.append(opening)
            self._bind(item.op, _views(branch.inputs), captured)
            self._add_plan(branch)
            self._copy(item.op, _views(item.results), _views(branch.outputs))
        self.statements.append(Line(">>"))

    def _add_loop(self, item: Interpreted) -> None:
        op, (body,), index = item.op, item.subplans, f"i{self._depth}"
        assert isinstance(op, ops.Loop | ops.Scan)
        operands, inputs, outputs, results = map(
            _views, (item.operands, body.inputs, body.outputs, item.results)
        )
        if isinstance(op, ops.Loop):  # its condition is carried too, though it is no result
            (limit, *operands), (counter, *inputs), count = operands, inputs, op.carried_count + 1
            opening = Line(
                f"for (int64_t {index} = 0; {index} < *{{0}} && *{{1}}; {index}++) <<", (limit, inputs[0])
            )
            first = [Line(f"*{{0}} = ({C_TYPES[counter.dtype]}){index};", (counter,))]
        else:
            count = op.carried_count
            opening = Line(f"for (int32_t {index} = 0; {index} < {operands[count].shape[0]}; {index}++) <<")
            first = [
                Line(
                    f"memcpy({{0}}, {{1}} + {index} * {row.size}, {bytes_of(row.buffer)});",
                    (row, self._dense(op, x)),
                )
                for row, x in zip(inputs[count:], operands[count : count + op.scanned_count])
            ]
        captured = count + (op.scanned_count if isinstance(op, ops.Scan) else 0)
        self._bind(op, inputs[captured:], operands[captured:])
        self._copy(op, inputs[:count], operands[:count])
        stacks = results[op.carried_count :]
        self.statements.append(Line("", tuple(stacks)))  # they live through the whole loop
        start = len(self.statements)
        self.statements += [opening, *first]
        self._add_plan(body)
        self._copy(op, inputs[:count], outputs[:count])
        for stack, row in zip(stacks, outputs[count:], strict=True):
            text = f"memcpy({{0}} + {index} * {row.size}, {{1}}, {bytes_of(row.buffer)});"
            self.statements.append(Line(text, (stack, row)))
        self.loops.append((start, len(self.statements)))
        self.statements.append(Line(">>"))
        self._copy(op, results[: op.carried_count], inputs[count - op.carried_count : count])

    def _bind(self, op: Operation, inputs: Sequence[TensorView], operands: Sequence[TensorView]) -> None:
        for given, operand in zip(inputs, operands, strict=True):
            if given.buffer is not operand.buffer:
                self.aliases[given.buffer] = self._dense(op, operand)

    def _dense(self, op: Operation, view: TensorView) -> TensorView:
        if view.is_dense:
            return view
        self._copy(op, [copy := TensorView.new(view.dtype, view.shape)], [view])
        return copy

    def _copy(self, op: Operation, targets: Sequence[TensorView], sources: Sequence[TensorView]) -> None:
        for target, source in zip(targets, sources, strict=True):
            if target.size != 0:
                origin = (op.type_name, op.name or op.outputs[0].name)
                self.statements.append(
                    Step(TensorView.of(target.buffer, source.shape), load(source), sources=(origin,))
                )


def refusals(plan: Plan) -> Iterator[tuple[Operation, str]]:
    """The ops that a Program cannot hold, each with the reason."""
    for item in plan.items:
        if isinstance(item, Interpreted):
            inner = [each for subplan in item.subplans for each in refusals(subplan)]
            if not item.subplans:
                yield item.op, item.reason
            elif not inner and not _has_fixed_shapes(item):
                yield item.op, "its shapes depend on data, or change between iterations"
            yield from inner


def _views(places: Sequence[Storage]) -> list[TensorView]:
    return [place for place in places if isinstance(place, TensorView)]


def _has_fixed_shapes(item: Interpreted) -> bool:
    places = [
        *item.operands,
        *item.results,
        *(each for plan in item.subplans for each in plan.inputs + plan.outputs),
    ]
    return all(
        isinstance(place, TensorView) and place.dtype in C_TYPES and not symbols_of(place.shape)
        for place in places
    )
