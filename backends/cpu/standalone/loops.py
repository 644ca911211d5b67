"""Elementwise steps as plain nested loops, which visit their target in the order of its addresses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from mir.symbolic.dim import evaluate

from ..codegen.emitter import Emitter
from ..ir.formula import Literal, Load
from ..ir.steps import Step
from ..ir.views import BOOL, C_TYPES, INT32, Buffer, TensorView, common_shape

_SHORTEST_RUN = 8
"""Bytes. A shorter run is copied sooner by a loop than by a call."""


class Loop(NamedTuple):
    text: str
    """Defines `loop_@`, where @ stands for a number."""
    buffers: tuple[Buffer, ...]
    """Its arguments."""


def in_memory_order(step: Step) -> Step:
    """The step in its fewest axes, but at least one."""
    assert step.target is not None
    order = step.target.memory_order()
    step = step.reindexed(lambda view: view.transposed(order)) or step
    shape = common_shape(step.views()) or (1,)
    return step.reindexed(lambda view: view.reshaped(shape)) or step


def copied_run(step: Step) -> int | None:
    """The bytes along the last axis of a step in memory order, if it only copies or fills runs of them."""
    target, formula = step.views()[0], step.formula
    is_copy = isinstance(formula, Load) and not formula.operands and formula.dtype != BOOL
    is_fill = isinstance(formula, Literal) and (
        formula.dtype.itemsize == 1 or repr(formula.value) in ("0", "0.0")
    )
    size = evaluate(target.shape[-1], {}) * target.dtype.itemsize
    is_long = size >= _SHORTEST_RUN or target.rank == 1
    return size if (is_copy or is_fill) and is_long and all(v.has_dense_rows for v in step.views()) else None


def move(step: Step, size: int, target: str, source: str) -> str:
    """The call that copies or fills one run."""
    if isinstance(step.formula, Literal):
        return f"fill_bytes({target}, {Emitter().literal(replace(step.formula, dtype=INT32))}, {size});"
    return f"copy_bytes({target}, {source}, {size});"


def overwritable(step: Step) -> list[Buffer]:
    """The operands that are read in step with the target, which may therefore start at or before them."""
    assert step.target is not None and step.formula is not None
    target, loads = step.target, list(step.formula.loads())
    if isinstance(step.formula, Load) and not step.formula.operands:
        return []
    if not target.transposed(target.memory_order()).is_whole:
        return []

    def is_in_step(node: Load) -> bool:
        is_alike = all(n == 1 or a == b for n, a, b in zip(target.shape, node.view.strides, target.strides))
        # C lets a compiler reorder accesses through two types, unless one of them is a byte.
        may_alias = node.dtype == target.dtype or target.dtype.itemsize == 1
        return is_alike and may_alias and not node.operands

    out_of_step = {node.view.buffer for node in loads if not is_in_step(node)}
    return [node.view.buffer for node in loads if node.view.buffer not in out_of_step]


def emit_loop(step: Step) -> Loop:
    """`step` is in memory order."""
    emitter, target = _LoopEmitter(), step.views()[0]
    size = copied_run(step)
    indices = {f"i{axis}": slice(axis, axis + 1) for axis in range(target.rank - (size is not None))}
    if size is None:
        body = emitter.element(step, vector=False, indices=indices)
    else:
        source, place = (
            emitter.pointer(v, emitter.index_terms(v, indices)) for v in (step.views()[-1], target)
        )
        body = [move(step, size, place, source)]
    for (name, _), count in reversed(list(zip(indices.items(), target.shape))):
        body = [
            f"for (index_t {name} = 0; {name} < {count}; {name}++) {{",
            *(f"    {line}" for line in body),
            "}",
        ]
    parameters = ", ".join(
        f"{'const ' * (buffer is not target.buffer)}{C_TYPES[buffer.dtype]} *p{slot}"
        for buffer, slot in emitter.buffers.items()
    )
    lines = "".join(f"    {line}\n" for line in body)
    return Loop(f"STEP void loop_@({parameters}) {{\n{lines}}}\n", tuple(emitter.buffers))


class _LoopEmitter(Emitter):
    def pointer(self, view: TensorView, terms: Iterable[str] = ()) -> str:
        offset = " + ".join([*([str(view.offset)] if view.offset != 0 else []), *terms])
        return f"p{self.buffers.setdefault(view.buffer, len(self.buffers))}" + (
            f" + ({offset})" if offset else ""
        )
