"""Stages of steps: their tables of pointers and sizes, and the call into C."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mir.base.limits import MAX_DIM, MAX_TENSOR_BYTES
from mir.runtime.executor import Timing
from mir.symbolic.dim import Dim, Size
from mir.symbolic.evaluator import Evaluator, evaluator_of

from ..codegen.emitter import emit
from ..ir.arena import Lifetimes
from ..ir.formula import Literal, Load
from ..ir.steps import Step
from ..ir.views import ALIGNMENT, Array, Buffer
from .library import FAILED, MOST_TASKS, PAUSED, Runtime, Workspace
from .sizes import FallbackError, Sizes, StepSummary

_REMEMBERED_PLACEMENTS = 32
_LEAST_ROUNDING = 4096
"""Bytes. So a decoder's masks and positions, which grow with each token, seldom move the other buffers."""


class Pinned(NamedTuple):
    """Inputs and outputs that a stream keeps at one address from call to call."""

    arrays: dict[Buffer, Array]
    tables: dict[tuple[_Placement, int], _Table]
    """The tables of pointers that have those addresses, for each placement and arena."""


class Call(NamedTuple):
    """The resources of one call."""

    runtime: Runtime
    threads: int
    workspace: Workspace
    iterations: Iterator[int]
    """Counts the iterations of all its loops, against the limit."""
    timings: list[Timing] | None
    pinned: Pinned | None = None


class _Table(NamedTuple):
    pointers: ctypes.Array[ctypes.c_size_t]
    passed: list[tuple[Buffer, list[int]]]
    """The buffers whose addresses each call must fill in, and where."""


@dataclass(eq=False)
class _Placement:
    """Where buffers lie in the arena. It serves all sizes that round up to the same."""

    pointers: Array
    """Addresses of constants, and offsets for buffers in the arena. The others are zero."""
    arena_bytes: int
    tables: dict[tuple[_Placement, int], _Table]
    """One for each arena. Calls that run at once have different arenas, so they never share a table."""


class _Layout(NamedTuple):
    """The tables that mir_run reads, for one set of sizes."""

    steps: bytes
    sizes: bytes
    placement: _Placement
    derived: list[tuple[int, list[int]]]
    """The address of each buffer that the sizes give, and where the table of pointers names it."""
    values: list[int]
    """Of the stage's distinct sizes."""
    scratch_floats: int


class Stage:
    """Steps that run in one call into C. Buffers that do not outlive it lie in the arena.

    It is made in three phases. The constructor emits the C. `tabulate`, once that is built, replaces the C
    with tables that can be pickled. `link` adds the addresses of this process.
    """

    def __init__(self, steps: Sequence[Step], live_out: Collection[Buffer]) -> None:
        self.steps = [_summary(step) for step in steps]
        self._scratch_sizes = [step.kernel.scratch for step in steps if step.kernel]
        labels = {step.label: at for at, step in enumerate(steps)}
        self._jumps = [labels[step.jump] - at if step.jump else 0 for at, step in enumerate(steps)]
        self.codes = [emit(step) for step in steps]
        self._slots = [buffer for code in self.codes for buffer in code.buffers]
        written = dict.fromkeys(step.target.buffer for step in steps if step.target)
        self.results = [buffer for buffer in written if buffer in live_out]
        inner = {buffer for buffer in written if buffer not in live_out}
        self.lifetimes = Lifetimes([code.buffers for code in self.codes], inner)
        self._in_arena = np.array([buffer in inner for buffer in self._slots], np.uintp)
        self.passed: dict[Buffer, list[int]] = {}
        """The buffers that are numpy arrays of each call, with their slots in the table of pointers."""
        self._derived: dict[Buffer, list[int]] = {}
        for slot, buffer in enumerate(self._slots):
            if buffer.derive:
                self._derived.setdefault(buffer, []).append(slot)
            elif not (buffer in inner or buffer.is_known):
                self.passed.setdefault(buffer, []).append(slot)

    def tabulate(self, numbers: Mapping[str, int]) -> None:
        """`numbers` gives each function's index in the library, by its text."""
        self._sizes: dict[Size, int] = {}
        codes, self.codes = self.codes, []
        first_slots = itertools.accumulate((len(code.buffers) for code in codes), initial=0)
        first_sizes = itertools.accumulate((len(code.sizes) for code in codes), initial=0)
        self._places = list(
            zip((numbers[code.text] for code in codes), first_slots, first_sizes, self._jumps)
        )
        self._tasks = self._numbered(code.tasks for code in codes)
        self._arguments = self._numbered(size for code in codes for size in code.sizes)
        self._scratch = self._numbered(self._scratch_sizes)
        # For each size that a target or an operand has along some axis, the steps in which it does.
        self._extents: dict[int, tuple[list[int], list[int]]] = {}
        for at, step in enumerate(self.steps):
            for role, shapes in enumerate(([step.target_shape or ()], step.operand_shapes)):
                for number in self._numbered({size for shape in shapes for size in shape}).tolist():
                    if role == 0 or step.target_shape is not None:
                        self._extents.setdefault(number, ([], []))[role].append(at)
        self._buffers = list(dict.fromkeys(self._slots))
        self._bytes = {each: self._number(each.size * each.dtype.itemsize) for each in self._buffers}
        self._byte_counts = sorted(set(self._bytes.values()))
        self._result_sizes = {buffer: self._number(buffer.size) for buffer in self.results}
        varying = (each for each in self.lifetimes.spans if isinstance(each.size, Dim))
        self._varying = sorted({self._bytes[buffer] for buffer in varying})

    @property
    def constant_bytes(self) -> int:
        return sum(each.data.nbytes for each in self._buffers if each.data is not None)

    def link(self, addresses: Sequence[int]) -> None:
        """`addresses` are those of the library's functions, by index."""
        self._steps = np.array([(addresses[number], *firsts, 0) for number, *firsts in self._places], np.intp)
        self._constants = {each: each.data.ctypes.data for each in self._buffers if each.data is not None}
        self._placements: dict[tuple[int, ...], _Placement] = {}
        self._evaluator: Evaluator | None = None

    def _number(self, size: Size) -> int:
        """Its index in the stage's table of distinct sizes."""
        return self._sizes.setdefault(size, len(self._sizes))

    def _numbered(self, sizes: Iterable[Size]) -> Array:
        return np.array(list(map(self._number, sizes)), np.intp)

    def _table(self, placement: _Placement, arena: int, pinned: Pinned | None) -> _Table:
        addresses, passed = placement.pointers + self._in_arena * arena, []
        for buffer, slots in self.passed.items():
            if pinned and buffer in pinned.arrays:
                addresses[slots] = pinned.arrays[buffer].ctypes.data
            else:
                passed.append((buffer, slots))
        return _Table((ctypes.c_size_t * len(addresses)).from_buffer_copy(addresses.data), passed)

    def _layout(self, sizes: Sizes) -> _Layout:
        layout: _Layout = sizes.layouts.get(self) or sizes.layouts.setdefault(self, self._lay_out(sizes))
        return layout

    def bytes_used(self, sizes: Sizes) -> int:
        """The size of its arena and of the arrays that it is passed."""
        layout = self._layout(sizes)
        return layout.placement.arena_bytes + sum(layout.values[self._bytes[each]] for each in self.passed)

    def arguments(self, call: Call, sizes: Sizes, arrays: MutableMapping[Buffer, Array]) -> tuple[Any, ...]:
        """The arguments of mir_run after the pool. Operands come from `arrays`; new results go there."""
        layout = self._layout(sizes)
        placement = layout.placement
        arena = call.workspace.reserve(placement.arena_bytes + 4 * layout.scratch_floats * call.threads)
        known = (call.pinned or placement).tables
        if (table := known.get((placement, arena))) is None:
            if len(known) >= _REMEMBERED_PLACEMENTS:
                known.clear()
            table = known[placement, arena] = self._table(placement, arena, call.pinned)
        pointers = table.pointers
        for buffer, slots in table.passed:
            if buffer in self._result_sizes:
                arrays[buffer] = np.empty(layout.values[self._result_sizes[buffer]], buffer.dtype)
            address = arrays[buffer].ctypes.data
            for slot in slots:
                pointers[slot] = address
        for address, slots in layout.derived:
            for slot in slots:
                pointers[slot] = address
        seconds = None if call.timings is None else (ctypes.c_double * len(self.steps))()
        tables = layout.steps, ctypes.c_ssize_t(len(self.steps)), pointers, layout.sizes
        scratch = ctypes.c_void_p(arena + placement.arena_bytes), ctypes.c_ssize_t(layout.scratch_floats)
        return *tables, *scratch, seconds, (ctypes.c_uint64 * (1 + call.threads))()

    def run(self, call: Call, sizes: Sizes, arrays: MutableMapping[Buffer, Array]) -> None:
        """Reads what it needs from `arrays`, and adds its results."""
        *_, seconds, cursor = arguments = self.arguments(call, sizes, arrays)
        while (status := call.runtime.run(call.runtime.pool(call.threads), *arguments)) == PAUSED:
            pass  # Python handles signals between the calls
        if status == FAILED:
            step, reason = self.steps[cursor[0]], "an index, a divisor, a sum or a count is out of range"
            is_empty = any(sizes(size) <= 0 for shape in step.operand_shapes for size in shape)
            raise FallbackError(f"an operand of {step.sources[0][0]} is empty" if is_empty else reason, step)
        if call.timings is not None:
            ran = ((step, taken) for step, taken in zip(self.steps, seconds) if taken or not any(self._jumps))
            call.timings.extend(_timing(step, taken, sizes) for step, taken in ran)

    def _lay_out(self, sizes: Sizes) -> _Layout:
        """The tables for these sizes. It must be quick: a decoder meets new sizes on every call."""
        found = self._evaluate(sizes)
        if max(map(abs, found), default=0) > MAX_DIM:
            raise FallbackError("a size is too large")
        values = np.array(found, np.intp)
        tasks = values[self._tasks].clip(0)
        if max(found[at] for at in self._byte_counts) > MAX_TENSOR_BYTES or tasks.max() > MOST_TASKS:
            raise FallbackError("a tensor is too large")
        if empty := [steps for number, steps in self._extents.items() if found[number] <= 0]:
            idle = [at for targets, _ in empty for at in targets]
            for at in {at for _, operands in empty for at in operands}.difference(idle):
                tasks[at] = -1  # it fails if it is reached, which a branch may never be
            tasks[idle] = 0
        steps = self._steps.copy()
        steps[:, -1] = tasks
        return _Layout(
            steps=steps.tobytes(),
            sizes=values[self._arguments].tobytes(),
            placement=self._place(found),
            derived=[(sizes.contents(buffer).ctypes.data, slots) for buffer, slots in self._derived.items()],
            values=found,
            scratch_floats=-(-int(values[self._scratch].max(initial=0)) // ALIGNMENT) * ALIGNMENT,
        )

    def _evaluate(self, sizes: Sizes) -> list[int]:
        """Each distinct size's value. The first call does without an evaluator, which takes 1 ms to make."""
        if not self._placements:
            return [sizes(size) for size in self._sizes]
        self._evaluator = self._evaluator or evaluator_of(self._sizes)
        try:
            return self._evaluator(sizes.symbols)
        except ZeroDivisionError:
            raise FallbackError("a size is divided by zero") from None

    def _place(self, values: Sequence[int]) -> _Placement:
        key = tuple(_rounded_up(values[at]) for at in self._varying)
        if (placement := self._placements.get(key)) is None:
            if len(self._placements) >= _REMEMBERED_PLACEMENTS:
                self._placements = {}
            rounded = dict(zip(self._varying, key))
            byte_counts = {buffer: rounded.get(at, values[at]) for buffer, at in self._bytes.items()}
            places, arena_bytes = self.lifetimes.place(byte_counts)
            places |= self._constants
            pointers = np.array([places.get(buffer, 0) for buffer in self._slots], np.uintp)
            placement = self._placements[key] = _Placement(pointers, arena_bytes, {})
        return placement


def _rounded_up(byte_count: int) -> int:
    """Rounds up by at most a sixteenth, or to whole units of _LEAST_ROUNDING."""
    unit = max(1 << byte_count.bit_length() >> 5, _LEAST_ROUNDING)
    return -(-max(byte_count, 0) // unit) * unit


def _summary(step: Step) -> StepSummary:
    shape = step.target.shape if step.target else None
    if (kernel := step.kernel) is None:
        is_copy = isinstance(step.formula, Load) and not step.formula.operands
        kind = "copy" if is_copy else "fill" if isinstance(step.formula, Literal) else "loop"
        return StepSummary(step.sources, kind, 0, shape, ())
    needed = () if kernel.takes_empty else tuple(view.shape for view in kernel.operands if view)
    return StepSummary(step.sources, kernel.function, kernel.flops, shape, needed)


def _timing(step: StepSummary, seconds: float, sizes: Sizes) -> Timing:
    types, names = zip(*step.sources)
    return Timing(types, names[0], seconds, sizes(step.flops) or None, step.kernel)
