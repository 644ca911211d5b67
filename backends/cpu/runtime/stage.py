"""Runs of steps: their tables of pointers and sizes, and the call into C."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from mir.base.limits import MAX_DIM, MAX_TENSOR_BYTES
from mir.runtime.executor import Timing
from mir.symbolic.dim import Dim, Size

from ..codegen.emitter import emit
from ..ir.arena import Lifetimes
from ..ir.formula import Literal, Load
from ..ir.steps import Step
from ..ir.views import ALIGNMENT, Array, Buffer, Shape, TensorView
from .library import FAILED, MOST_TASKS, PAUSED, Runtime, Workspace


class FallbackError(Exception):
    """The compiled code cannot answer this call, so the interpreter must give the result or the error."""

    def __init__(self, reason: str, step: StepSummary | None = None) -> None:
        super().__init__(reason)
        self.op_names = {name for _, name in step.sources} if step else set()


class StepSummary(NamedTuple):
    """What profiles, messages and the check for empty tensors need of a step that has been compiled."""

    sources: tuple[tuple[str, str], ...]
    kernel: str
    flops: Size
    target_shape: Shape | None
    operand_shapes: tuple[Shape, ...]
    """Of the operands that must not be empty while the target has elements."""


class Call(NamedTuple):
    """The resources of one call."""

    runtime: Runtime
    threads: int
    workspace: Workspace
    iterations: Iterator[int]
    """Counts the iterations of all its loops, against the limit."""
    timings: list[Timing] | None


class Geometry(NamedTuple):
    """A view in numpy's terms: strides and offset count bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Sizes:
    """The values of the symbols in one call, with a cache of the sizes, tables and layouts that they give."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols
        self.layouts: dict[Stage, _Layout] = {}
        self._values: dict[Dim, int] = {}
        self._geometries: dict[int, Geometry] = {}
        self._derived: dict[Buffer, Array] = {}

    def __call__(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._values:
            try:
                self._values[size] = size.evaluate(self.symbols)
            except ZeroDivisionError:
                raise FallbackError("a size is divided by zero") from None
        return self._values[size]

    def geometry(self, view: TensorView) -> Geometry:
        """For a view that the executable keeps, and so can be known by its identity."""
        if id(view) not in self._geometries:
            width = view.dtype.itemsize
            strides = tuple(self(stride) * width for stride in view.strides)
            self._geometries[id(view)] = Geometry(
                tuple(map(self, view.shape)), strides, self(view.offset) * width
            )
        return self._geometries[id(view)]

    def contents(self, buffer: Buffer) -> Array:
        if buffer.data is not None:
            return buffer.data
        if buffer not in self._derived:
            assert buffer.derive is not None
            # If two threads get here, both must end with the same array: layouts hold its address.
            self._derived.setdefault(buffer, np.ascontiguousarray(buffer.derive(self.symbols), buffer.dtype))
        return self._derived[buffer]


class _Layout(NamedTuple):
    """The tables that mir_run reads, for one set of sizes."""

    steps: bytes
    sizes: bytes
    pointers: Array
    """Addresses; but offsets for buffers in the arena, and zero for those of the caller."""
    tables: dict[int, ctypes.Array[ctypes.c_size_t]]
    """`pointers` for each arena, by its address. A call has its arena, and so its table, to itself."""
    result_sizes: tuple[int, ...]
    arena_bytes: int
    scratch_floats: int


class Stage:
    """Steps that run in one call into C. Buffers that do not outlive it lie in the arena."""

    def __init__(self, steps: Sequence[Step], live_out: Collection[Buffer]) -> None:
        self.steps = [_summary(step) for step in steps]
        self._scratch_sizes = [step.kernel.scratch for step in steps if step.kernel]
        self.codes = [emit(step) for step in steps]
        self._slots = [buffer for code in self.codes for buffer in code.buffers]
        written = dict.fromkeys(step.target.buffer for step in steps if step.target)
        self.results = [buffer for buffer in written if buffer in live_out]
        inner = {buffer for buffer in written if buffer not in live_out}
        self.lifetimes = Lifetimes([code.buffers for code in self.codes], inner)
        self._in_arena = np.array([buffer in inner for buffer in self._slots], np.uintp)
        self.passed: dict[Buffer, list[int]] = {}
        """The buffers that are arrays of the run, and where the table of pointers names each."""
        for slot, buffer in enumerate(self._slots):
            if not (buffer in inner or buffer.is_known):
                self.passed.setdefault(buffer, []).append(slot)

    def tabulate(self, numbers: Mapping[str, int]) -> None:
        """Takes the numbers of the built functions, and keeps only tables: it is plain data from here on."""
        self._sizes: dict[Size, int] = {}
        codes, self.codes = self.codes, []
        first_slots = itertools.accumulate((len(code.buffers) for code in codes), initial=0)
        first_sizes = itertools.accumulate((len(code.sizes) for code in codes), initial=0)
        self._places = list(zip((numbers[code.text] for code in codes), first_slots, first_sizes))
        self._tasks = self._numbered(code.tasks for code in codes)
        self._arguments = self._numbered(size for code in codes for size in code.sizes)
        self._scratch = self._numbered(self._scratch_sizes)
        shapes = (shape for step in self.steps for shape in (step.target_shape or (), *step.operand_shapes))
        self._extents = self._numbered({size for shape in shapes for size in shape})
        self._buffers = list(dict.fromkeys(self._slots))
        self._buffer_bytes = self._numbered(buffer.size * buffer.dtype.itemsize for buffer in self._buffers)
        self._derived = [buffer for buffer in self._buffers if buffer.derive]

    def link(self, addresses: Sequence[int]) -> None:
        """Takes the addresses that the functions have in this process."""
        self._steps = np.array([(addresses[number], *firsts, 0) for number, *firsts in self._places], np.intp)
        self._constants = {each: each.data.ctypes.data for each in self._buffers if each.data is not None}

    def _numbered(self, sizes: Iterable[Size]) -> Array:
        """The index of each in the stage's table of distinct sizes."""
        return np.array([self._sizes.setdefault(size, len(self._sizes)) for size in sizes], np.intp)

    def run(self, call: Call, sizes: Sizes, arrays: MutableMapping[Buffer, Array]) -> None:
        """Reads what it needs from `arrays`, and adds its results."""
        layout = sizes.layouts.get(self) or sizes.layouts.setdefault(self, self._lay_out(sizes))
        for buffer, size in zip(self.results, layout.result_sizes):
            arrays[buffer] = np.empty(size, buffer.dtype)
        arena = call.workspace.reserve(layout.arena_bytes + 4 * layout.scratch_floats * call.threads)
        if (pointers := layout.tables.get(arena)) is None:
            addresses = (layout.pointers + self._in_arena * arena).tolist()
            pointers = layout.tables[arena] = (ctypes.c_size_t * len(addresses))(*addresses)
        for buffer, slots in self.passed.items():
            address = arrays[buffer].ctypes.data
            for slot in slots:
                pointers[slot] = address
        seconds = None if call.timings is None else (ctypes.c_double * len(self.steps))()
        tables = layout.steps, len(self.steps), pointers, layout.sizes
        pool, scratch = call.runtime.pool(call.threads), arena + layout.arena_bytes
        cursor, status = (ctypes.c_uint64 * (1 + call.threads))(), PAUSED
        while status == PAUSED:  # Python handles signals between the calls
            status = call.runtime.run(pool, *tables, scratch, layout.scratch_floats, seconds, cursor)
        if status == FAILED:
            raise FallbackError(
                "an index, a divisor or an integer sum is out of range", self.steps[cursor[0]]
            )
        if call.timings is not None:
            call.timings.extend(_timing(step, taken, sizes) for step, taken in zip(self.steps, seconds or ()))

    def _lay_out(self, sizes: Sizes) -> _Layout:
        """The tables for these sizes. It must be quick: a decoder meets new sizes on every call."""
        found = [sizes(size) for size in self._sizes]
        if max(map(abs, found), default=0) > MAX_DIM:
            raise FallbackError("a size is too large")
        values = np.array(found, np.intp)
        if np.any(values[self._buffer_bytes] > MAX_TENSOR_BYTES) or np.any(values[self._tasks] > MOST_TASKS):
            raise FallbackError("a tensor is too large")
        steps = self._steps.copy()
        steps[:, -1] = values[self._tasks]
        if np.any(values[self._extents] <= 0):
            steps[:, -1] *= [_has_work(step, sizes) for step in self.steps]
        byte_counts = dict(zip(self._buffers, values[self._buffer_bytes].tolist()))
        places, arena_bytes = self.lifetimes.place(byte_counts)
        places |= self._constants | {buffer: sizes.contents(buffer).ctypes.data for buffer in self._derived}
        return _Layout(
            steps=steps.tobytes(),
            sizes=values[self._arguments].tobytes(),
            pointers=np.array([places.get(buffer, 0) for buffer in self._slots], np.uintp),
            tables={},
            result_sizes=tuple(sizes(buffer.size) for buffer in self.results),
            arena_bytes=arena_bytes,
            scratch_floats=-(-int(values[self._scratch].max(initial=0)) // ALIGNMENT) * ALIGNMENT,
        )


def _summary(step: Step) -> StepSummary:
    shape = step.target.shape if step.target else None
    if (kernel := step.kernel) is None:
        is_copy = isinstance(step.formula, Load) and not step.formula.operands
        kind = "copy" if is_copy else "fill" if isinstance(step.formula, Literal) else "loop"
        return StepSummary(step.sources, kind, 0, shape, ())
    needed = () if kernel.takes_empty else tuple(view.shape for view in kernel.operands if view)
    return StepSummary(step.sources, kernel.function, kernel.flops, shape, needed)


def _has_work(step: StepSummary, sizes: Sizes) -> bool:
    if step.target_shape is None:
        return True
    if any(sizes(size) <= 0 for size in step.target_shape):
        return False
    if any(0 in map(sizes, shape) for shape in step.operand_shapes):
        raise FallbackError(f"an operand of {step.sources[0][0]} is empty", step)
    return True


def _timing(step: StepSummary, seconds: float, sizes: Sizes) -> Timing:
    types, names = zip(*step.sources)
    return Timing(types, names[0], seconds, sizes(step.flops) or None, step.kernel)
