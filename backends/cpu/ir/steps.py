"""Steps: the units of compiled work. Each becomes one C function, run as independent tasks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from mir.symbolic.dim import Size

from .formula import Apply, Formula, KernelResult, Load
from .views import BOOL, FLOAT, HALVES, INT8, INT16, INT32, UINT8, Buffer, TensorView, common_shape, estimate

CHEAP = 10
"""The cost up to which a formula counts as plain arithmetic. An exp, a log or a tanh costs more."""
_VECTOR_NUMBERS = (FLOAT, INT8, UINT8, INT16, INT32, *HALVES)

Field: TypeAlias = "Size | float | str | tuple[Size, ...] | Mapping[str, Field]"


@dataclass(frozen=True)
class Kernel:
    """A call of a function in kernels/: `function(struct, operands..., task, worker, epilogue)`."""

    header: str
    function: str
    struct: str
    fields: Mapping[str, Field]
    operands: tuple[TensorView | None, ...]
    tasks: Size
    scratch: Size = 0
    """Floats of scratch that each thread needs."""
    flops: Size = 0
    takes_empty: bool = False
    """Whether an operand may be empty while the target is not."""


class Label:
    """A place among the steps that a jump can go to."""


@dataclass(frozen=True, eq=False)
class Step:
    """Sets each element of `target` to the formula, whose loads all have the target's shape.

    A kernel feeds the formula, seeing that shape as rows by its last axis. A kernel with no
    formula stores to the target itself, which it gets as a last operand.
    """

    target: TensorView | None
    formula: Formula | None
    kernel: Kernel | None = None
    sources: tuple[tuple[str, str], ...] = ()
    """The type and name of each op that it computes, for profiles."""
    members: tuple[Step | None, ...] = ()
    """For a chain, the steps that its kernel runs in turn. Only the last one's target is stored whole."""
    label: Label | None = None
    jump: Label | None = None
    """Where the run goes on if the kernel fails."""
    keeps: tuple[Buffer, ...] = ()
    """Buffers that count as read here, so that they stay alive across the iterations of a loop."""

    def views(self) -> list[TensorView]:
        """The views that are indexed by position: the target, then those of the loads."""
        assert self.target is not None and self.formula is not None
        return [self.target, *(node.view for node in self.formula.loads())]

    def operand_buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.kernel.operands if view] if self.kernel else []

    def reads(self) -> list[Buffer]:
        loaded = [node.view.buffer for node in self.formula.loads()] if self.formula else []
        return list(dict.fromkeys([*self.operand_buffers(), *loaded, *self.keeps]))

    def buffers(self) -> list[Buffer]:
        return [*self.reads(), *([self.target.buffer] if self.target else [])]

    def reindexed(self, change: Callable[[TensorView], TensorView | None]) -> Step | None:
        """The step with all its views changed alike, or None if one of them cannot be."""
        assert self.target is not None and self.formula is not None
        changed = {view: new for view in self.views() if (new := change(view)) is not None}
        if any(view not in changed for view in self.views()):
            return None
        formula = self.formula.rewritten(lambda node: replace(node, view=changed[node.view]))
        return replace(self, target=changed[self.target], formula=formula)

    @property
    def cost(self) -> int:
        """Roughly how many instructions the formula takes."""
        nodes = self.formula.nodes() if self.formula else []
        return sum(
            node.function.cost if isinstance(node, Apply) else isinstance(node, Load) for node in nodes
        )

    @property
    def has_vector_form(self) -> bool:
        """Whether the formula can take a vector of neighbours along the last axis at once."""
        assert self.target is not None and self.formula is not None
        if self.target.dtype not in _VECTOR_NUMBERS or not self.target.has_dense_rows:
            return False
        return all(_has_vector_form(node) for node in vector_nodes(self.formula))


def as_box(step: Step) -> tuple[Step, bool]:
    """The loop in its target's memory order, in few axes but at least two; and whether it transposes."""
    assert step.target is not None
    order = step.target.memory_order()
    step = step.reindexed(lambda view: view.transposed(order)) or step
    shape = (1, 1, *common_shape(step.views()))
    merged = step.reindexed(lambda view: view.reshaped(shape))
    step = merged or step.reindexed(lambda view: view.expanded(0).expanded(0)) or step
    for view in step.views()[1:]:
        if estimate(view.strides[-1]) not in (0, 1) and 1 in view.strides[2:-1]:
            # Rows follow the source's dense axis, so a box touches few cache lines on either side.
            axis = view.strides.index(1, 2)
            return step.reindexed(lambda view: view.moved(axis, -2)) or step, True  # noqa: B023
    return step, False


def vector_nodes(formula: Formula) -> list[Formula]:
    """The nodes that yield vectors: all but those that only compute a load's index."""
    needed = {formula}
    for node in reversed(formula.nodes()):
        if node in needed and not isinstance(node, Load):
            needed.update(node.operands)
    return [node for node in formula.nodes() if node in needed]


def _has_vector_form(node: Formula) -> bool:
    if node.dtype not in (BOOL, *_VECTOR_NUMBERS):
        return False
    if isinstance(node, Load):
        return all(_is_uniform(inner) for index in node.operands for inner in index.nodes())
    if not isinstance(node, Apply):
        return True
    has_integers = any(each.dtype.kind in "iu" for each in (node, *node.operands))
    return node.function.vector is not None and (node.function.on_integers or not has_integers)


def _is_uniform(node: Formula) -> bool:
    """Whether one scalar serves all the lanes. A kernel's result comes only as a vector."""
    if isinstance(node, Load):
        return node.view.strides[-1] == 0 or node.view.shape[-1] == 1
    return not isinstance(node, KernelResult)
