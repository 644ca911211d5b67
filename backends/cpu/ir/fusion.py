"""Merges each step into its only reader, so that the tensor between them is never stored.

That one rule makes a loop of a chain of elementwise ops, applies bias, residual and activation
to a kernel's registers, and lets a kernel write straight into a padded or concatenated tensor.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from mir.symbolic.dim import ceil_div, product

from .formula import Load
from .steps import CHEAP, Kernel, Step, as_box
from .views import FLOAT, Buffer, TensorView, estimate

_MOST_NODES = 96
"""In one formula. It bounds the size of a step's C, and the time that fusing a long chain takes."""
_LEAST_VECTOR_ROW = 8
"""Neighbouring elements that make vectors worthwhile."""
_TRANSPOSED_BLOCK = 128


def fuse(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Fuses, and drops steps whose results nothing needs. The `kept` buffers are read elsewhere."""
    steps = _live(steps, kept)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    for position, step in enumerate(steps):
        if step.target:
            writers[step.target.buffer].append(position)
        for buffer in step.reads():
            readers[buffer].add(position)

    # Nothing moves across a label or a jump.
    blocks = list(itertools.accumulate(bool(step.label or step.jump) for step in steps))
    fused: list[Step] = []
    absorbed: set[int] = set()
    for position in reversed(range(len(steps))):
        if position in absorbed:
            continue
        step, members, refused = steps[position], {position}, set()
        while candidates := [
            writers[buffer][0]
            for buffer in step.reads()
            if len(writers[buffer]) == 1
            and blocks[writers[buffer][0]] == blocks[position]
            and buffer not in kept
            and buffer not in refused
            and readers[buffer] <= members
        ]:
            # Plain loops go first: they may bring the kernel's other readers into this step.
            producer = max(candidates, key=lambda at: (steps[at].kernel is None, at))
            if merged := _merge(steps[producer], step):
                step = merged
                members.add(producer)
            else:
                refused.update(steps[producer].buffers()[-1:])
        absorbed |= members
        fused.append(_as_transposition(step) or step)
    return fused[::-1]


def _live(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    needed, live = set(kept), []
    for step in reversed(steps):
        if step.target is None or step.target.buffer in needed:
            needed.update(step.reads())
            live.append(step)
    return live[::-1]


def _merge(producer: Step, consumer: Step) -> Step | None:
    """One step that does both, or None unless the consumer reads each element once, in place."""
    if producer.formula is None or consumer.formula is None or (producer.kernel and consumer.kernel):
        return None
    if len(producer.formula.nodes()) + len(consumer.formula.nodes()) > _MOST_NODES:
        return None
    assert producer.target is not None
    between = producer.target.buffer
    loads = [node for node in consumer.formula.loads() if node.view.buffer is between]
    if between in consumer.operand_buffers() or any(node.operands for node in loads):
        return None
    if len({node.view for node in loads}) != 1 or loads[0].view.size != between.size:
        return None

    # The step with the kernel fixes how positions are counted; the other one is reindexed.
    outer = _aligned(consumer, loads[0].view, producer.target) if producer.kernel else consumer
    inner = producer if producer.kernel else _aligned(producer, producer.target, loads[0].view)
    if outer is None or inner is None:
        return None
    assert outer.formula is not None and inner.formula is not None
    inlined = inner.formula
    formula = outer.formula.rewritten(lambda node: inlined if node.view.buffer is between else node)
    sources = tuple(dict.fromkeys(producer.sources + consumer.sources))
    merged = Step(outer.target, formula, producer.kernel or consumer.kernel, sources)
    if merged.kernel:
        return _with_epilogue_cost(merged) if _suits_an_epilogue(merged) else None
    return merged if not _slows_down(producer, consumer, merged) else None


def _aligned(step: Step, own: TensorView, other: TensorView) -> Step | None:
    """Reindexes `step` so that its view `own` becomes `other`, a view of the same buffer."""
    own_order, other_order = own.memory_order(), other.memory_order()
    stored = other.transposed(other_order)
    if not (own.transposed(own_order).is_whole and stored.is_whole):
        return None
    back = [other_order.index(axis) for axis in range(other.rank)]

    def change(view: TensorView) -> TensorView | None:
        reshaped = view.transposed(own_order).reshaped(stored.shape)
        return reshaped and reshaped.transposed(back)

    return step.reindexed(change)


def _suits_an_epilogue(step: Step) -> bool:
    assert step.formula is not None
    views = [node.view for node in step.formula.nodes() if isinstance(node, Load)]
    are_rows_dense = all(view.has_dense_rows or estimate(view.strides[-1]) in (0, 1) for view in views)
    return are_rows_dense and step.has_vector_form


def _slows_down(producer: Step, consumer: Step, merged: Step) -> bool:
    """Whether a costly formula, or a transposition, would be dragged into a loop with no whole vectors."""
    transposes = _as_transposition(consumer) is not None
    at_stake = (step for step in (producer, consumer) if step.cost > CHEAP or transposes)
    return any(map(_vectorizes, at_stake)) and not _vectorizes(merged)


def _vectorizes(step: Step) -> bool:
    box, transposes = as_box(step)
    assert box.target is not None
    return box.has_vector_form and not transposes and estimate(box.target.shape[-1]) >= _LEAST_VECTOR_ROW


def _as_transposition(step: Step) -> Step | None:
    """The step as a call of the blocked transpose kernel, if it only transposes matrices of floats."""
    if (
        step.kernel
        or not isinstance(step.formula, Load)
        or step.formula.operands
        or step.formula.dtype != FLOAT
    ):
        return None
    box, transposes = as_box(step)
    *leading, rows, columns = box.views()[0].shape
    target, source = (view.reshaped((product(leading), rows, columns)) for view in box.views())
    if not (transposes and target and source and target.has_dense_rows and source.strides[1] == 1):
        return None
    if min(estimate(rows), estimate(columns)) < _LEAST_VECTOR_ROW:
        return None
    fields = {
        "rows": rows,
        "columns": columns,
        "from_plane": source.strides[0],
        "from_column": source.strides[2],
        "to_plane": target.strides[0],
        "to_row": target.strides[1],
        "block": _TRANSPOSED_BLOCK,
    }
    tasks = target.shape[0] * ceil_div(rows, _TRANSPOSED_BLOCK) * ceil_div(columns, _TRANSPOSED_BLOCK)
    return Step(
        target, None, Kernel("transpose.h", "transpose", "transpose", fields, (source,), tasks), step.sources
    )


def _with_epilogue_cost(step: Step) -> Step:
    """Tells a kernel that unrolls its epilogue whether that is too long to repeat for each register."""
    assert step.kernel is not None
    if "costly_epilogue" not in step.kernel.fields:
        return step
    fields = {**step.kernel.fields, "costly_epilogue": int(step.cost > 8)}
    return replace(step, kernel=replace(step.kernel, fields=fields))
