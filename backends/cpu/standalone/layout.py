"""Where each buffer of a program lies: in a parameter, in the state, or in the arena."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from mir.symbolic.dim import evaluate

from ..codegen.emitter import KERNELS
from ..embedded.routine import Routine
from ..ir.arena import Lifetimes
from ..ir.plan import Plan
from ..ir.steps import Step
from ..ir.views import ALIGNMENT, FLOAT, Buffer
from .loops import overwritable
from .memory import Leads, check_size, place
from .program import Program, Statement
from .state import StateBuffer


def has_floats(statement: Statement) -> bool:
    formula = statement.formula if isinstance(statement, Step) else None
    nodes = formula.nodes() if formula else []
    if isinstance(statement, Step) and isinstance(statement.kernel, Routine):
        return statement.kernel.parameters.get("rescale") == "float"
    dtypes = [buffer.dtype for buffer in statement.buffers()] + [node.dtype for node in nodes]
    return any(dtype.kind == "f" for dtype in dtypes)


def can_fail(statement: Statement) -> bool:
    """Whether bad data, such as an index out of range, can end the run here."""
    kernel = statement.kernel if isinstance(statement, Step) else None
    if isinstance(kernel, Routine):
        return kernel.header == "check.h"
    return kernel is not None and _reports_failures(kernel.header)


@functools.cache
def _reports_failures(header: str) -> bool:
    return "worker->failed" in (KERNELS / header).read_text(encoding="utf-8")


class Layout:
    """The plan's last inputs and outputs are its states."""

    def __init__(
        self, plan: Plan, parameters: Mapping[Buffer, str], state: StateBuffer, vectors: bool
    ) -> None:
        reads = [each.buffer for each in plan.inputs[len(plan.inputs) - len(state) :]]
        self.updates = [each.buffer for each in plan.outputs[len(plan.outputs) - len(state) :]]
        self.program = Program(plan, {*parameters, *reads, *self.updates})
        self.vectors = vectors
        """Whether loops on floats use the vectors of this machine's kernels."""
        self.parameters = parameters
        self.in_state = dict(zip(reads, state.offsets, strict=True))
        self.scratch: dict[Step, Buffer] = {}
        self.in_arena: dict[Buffer, int] = {}
        self.arena_bytes = 0
        self._place(reads)

    def is_plain_loop(self, step: Step) -> bool:
        return step.kernel is None and not (self.vectors and has_floats(step))

    def _place(self, reads: list[Buffer]) -> None:
        statements = self.program.statements
        touched = [[self.program.root(buffer) for buffer in each.buffers()] for each in statements]
        for step, buffers in zip(statements, touched, strict=True):
            if isinstance(step, Step) and step.kernel and (size := evaluate(step.kernel.scratch, {})):
                buffers.append(self.scratch.setdefault(step, Buffer(FLOAT, size)))
        # What a loop reads from before it, the next iteration reads too.
        for start, end in self.program.loops:
            earlier = {buffer for buffers in touched[:start] for buffer in buffers}
            touched[end] += earlier.intersection(
                buffer for buffers in touched[start:end] for buffer in buffers
            )

        # A state is updated in place once it has been read, unless a later failure would leave it half done.
        spans = Lifetimes(touched, {*reads, *self.updates}).spans
        last_failure = max((at for at, each in enumerate(statements) if can_fail(each)), default=-1)
        for read, update in zip(reads, self.updates, strict=True):
            if update in spans and spans[update][0] > max(spans.get(read, (-1, -1))[1], last_failure):
                self.in_state[update] = self.in_state[read]

        touched.append(self.updates)
        inner = {buffer for buffers in touched for buffer in buffers if not buffer.is_known}
        lifetimes = Lifetimes(touched, inner - self.parameters.keys() - self.in_state.keys())
        has_vectors = self.vectors and any(map(has_floats, statements))
        self.in_arena, size = place(
            lifetimes, self._leads(lifetimes.spans), ALIGNMENT if has_vectors and self.scratch else 8
        )
        self.arena_bytes = max(size, 8)
        check_size("the arena", size)

    def _leads(self, spans: Mapping[Buffer, tuple[int, int]]) -> Leads:
        """The results that may overwrite an operand: one that their step is the last to read."""
        leads = {}
        for at, step in enumerate(self.program.statements):
            if not isinstance(step, Step) or step.target is None:
                continue
            operands: dict[Buffer, int] = {}
            if isinstance(step.kernel, Routine) and step.kernel.lead is not None:
                operands = dict.fromkeys(step.operand_buffers(), step.kernel.lead)
            elif self.is_plain_loop(step):
                operands = dict.fromkeys(overwritable(step), 0)
            target, roots = step.target.buffer, [self.program.root(buffer) for buffer in step.reads()]
            for operand, lead in operands.items():
                is_handed_over = (
                    target in spans and operand in spans and spans[target][0] == at == spans[operand][1]
                )
                if is_handed_over and roots.count(operand) == 1 and spans[operand][0] < at:
                    leads[target, operand] = lead
        return leads
