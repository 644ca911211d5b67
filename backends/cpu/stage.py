"""Runs of steps: their tables of pointers and sizes, and the call into C."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from mir.core.dim import Dim, Size
from mir.core.executor import Timing
from mir.core.limits import MAX_TENSOR_BYTES

from .arena import Lifetimes
from .emission import emit
from .runtime import Runtime, Workspace
from .steps import Step
from .views import ALIGNMENT, Array, Buffer, View


class GaveUpError(Exception):
    """The compiled code has no right answer for this data, so the interpreter must take over."""


class Call(NamedTuple):
    """What one run has to itself."""

    runtime: Runtime
    threads: int
    workspace: Workspace
    iterations: Iterator[int]
    """Counts those of all its loops."""
    timings: list[Timing] | None


class Geometry(NamedTuple):
    """A view in numpy's terms: strides and offset count bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Sizes:
    """Values for the symbols, and all that follows from them, each worked out once."""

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
                raise GaveUpError from None
        return self._values[size]

    def geometry(self, view: View) -> Geometry:
        """For a view that the program keeps, and so can be known by its identity."""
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
    result_sizes: tuple[int, ...]
    arena_bytes: int
    scratch_floats: int


class Stage:
    """Steps that run in one call into C. Buffers that do not outlive it lie in the arena."""

    def __init__(self, steps: Sequence[Step], outliving: Collection[Buffer]) -> None:
        self.steps = steps
        self.routines = [emit(step) for step in steps]
        self._functions: list[int] = []
        self._slots = [buffer for routine in self.routines for buffer in routine.buffers]
        written = dict.fromkeys(step.target.buffer for step in steps if step.target)
        self.results = [buffer for buffer in written if buffer in outliving]
        inner = {buffer for buffer in written if buffer not in outliving}
        self.lifetimes = Lifetimes([routine.buffers for routine in self.routines], inner)
        self._in_arena = np.array([buffer in inner for buffer in self._slots], np.uintp)
        self.passed: dict[Buffer, list[int]] = {}
        """The buffers that are arrays of the run, and where the table of pointers names each."""
        for slot, buffer in enumerate(self._slots):
            if not (buffer in inner or buffer.is_known):
                self.passed.setdefault(buffer, []).append(slot)

    def link(self, addresses: Mapping[str, int]) -> None:
        self._functions = [addresses[routine.text] for routine in self.routines]

    def run(self, call: Call, sizes: Sizes, arrays: MutableMapping[Buffer, Array]) -> None:
        """Reads what it needs from `arrays`, and adds its results."""
        layout = sizes.layouts.get(self) or sizes.layouts.setdefault(self, self._lay_out(sizes))
        for buffer, size in zip(self.results, layout.result_sizes):
            arrays[buffer] = np.empty(size, buffer.dtype)
        arena = call.workspace.reserve(layout.arena_bytes + 4 * layout.scratch_floats * call.threads)
        pointers = layout.pointers + self._in_arena * arena
        for buffer, slots in self.passed.items():
            address = arrays[buffer].ctypes.data
            for slot in slots:
                pointers[slot] = address
        seconds = None if call.timings is None else (ctypes.c_double * len(self.steps))()
        tables = layout.steps, len(self.steps), pointers.tobytes(), layout.sizes
        pool, scratch = call.runtime.pool(call.threads), arena + layout.arena_bytes
        if call.runtime.run(pool, *tables, scratch, layout.scratch_floats, seconds):
            raise GaveUpError
        if call.timings is not None:
            call.timings.extend(_timing(step, taken, sizes) for step, taken in zip(self.steps, seconds or ()))

    def _lay_out(self, sizes: Sizes) -> _Layout:
        if any(sizes(buffer.size) * buffer.dtype.itemsize > MAX_TENSOR_BYTES for buffer in self._slots):
            raise GaveUpError
        steps, table, slot = [], list[int](), 0
        for function, step, routine in zip(self._functions, self.steps, self.routines):
            steps.append((function, slot, len(table), sizes(routine.tasks) if _has_work(step, sizes) else 0))
            table += map(sizes, routine.sizes)
            slot += len(routine.buffers)
        places, arena_bytes = self.lifetimes.place(
            {b: sizes(b.size) * b.dtype.itemsize for b in self.lifetimes.spans}
        )
        places |= {buffer: sizes.contents(buffer).ctypes.data for buffer in self._slots if buffer.is_known}
        scratch = max((sizes(step.kernel.scratch) for step in self.steps if step.kernel), default=0)
        return _Layout(
            steps=np.array(steps, np.intp).tobytes(),
            sizes=np.array(table, np.intp).tobytes(),
            pointers=np.array([places.get(buffer, 0) for buffer in self._slots], np.uintp),
            result_sizes=tuple(sizes(buffer.size) for buffer in self.results),
            arena_bytes=arena_bytes,
            scratch_floats=-(-scratch // ALIGNMENT) * ALIGNMENT,
        )


def _has_work(step: Step, sizes: Sizes) -> bool:
    if step.target is None:
        return True
    if any(sizes(size) <= 0 for size in step.target.shape):
        return False
    needed = step.kernel.operands if step.kernel and not step.kernel.takes_empty else ()
    if any(view and 0 in map(sizes, view.shape) for view in needed):
        raise GaveUpError  # kernels do not expect to make something of nothing
    return True


def _timing(step: Step, seconds: float, sizes: Sizes) -> Timing:
    types, names = zip(*step.sources)
    if step.kernel is None:
        return Timing(types, names[0], seconds, kernel="loop")
    return Timing(types, names[0], seconds, sizes(step.kernel.flops) or None, step.kernel.function)
