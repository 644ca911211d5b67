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
from ..ir.views import ALIGNMENT, Array, Buffer, TensorView
from .library import Runtime, Workspace


class FallbackError(Exception):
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
                raise FallbackError from None
        return self._values[size]

    def geometry(self, view: TensorView) -> Geometry:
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
    tables: dict[int, ctypes.Array[ctypes.c_size_t]]
    """`pointers` for each arena, by its address. A call has its arena, and so its table, to itself."""
    result_sizes: tuple[int, ...]
    arena_bytes: int
    scratch_floats: int


class Stage:
    """Steps that run in one call into C. Buffers that do not outlive it lie in the arena."""

    def __init__(self, steps: Sequence[Step], live_out: Collection[Buffer]) -> None:
        self.steps = steps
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

    def link(self, addresses: Mapping[str, int]) -> None:
        """Makes it ready to run: notes the built functions, and all of its layout that no size changes."""
        self._sizes: dict[Size, int] = {}
        codes = self.codes
        first_slots = itertools.accumulate((len(code.buffers) for code in codes), initial=0)
        first_sizes = itertools.accumulate((len(code.sizes) for code in codes), initial=0)
        functions = (addresses[code.text] for code in codes)
        self._steps = np.array([(*row, 0) for row in zip(functions, first_slots, first_sizes)], np.intp)
        self._tasks = self._numbered(code.tasks for code in codes)
        self._arguments = self._numbered(size for code in codes for size in code.sizes)
        self._scratch = self._numbered(step.kernel.scratch for step in self.steps if step.kernel)
        views = (view for step in self.steps for view in (step.target, *_needed_operands(step)) if view)
        self._extents = self._numbered({size for view in views for size in view.shape})
        self._buffers = list(dict.fromkeys(self._slots))
        self._buffer_bytes = self._numbered(buffer.size * buffer.dtype.itemsize for buffer in self._buffers)
        self._constants = {each: each.data.ctypes.data for each in self._buffers if each.data is not None}
        self._derived = [buffer for buffer in self._buffers if buffer.derive]

    def _numbered(self, sizes: Iterable[Size]) -> Array:
        """Their places among the stage's distinct sizes."""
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
        if call.runtime.run(pool, *tables, scratch, layout.scratch_floats, seconds):
            raise FallbackError
        if call.timings is not None:
            call.timings.extend(_timing(step, taken, sizes) for step, taken in zip(self.steps, seconds or ()))

    def _lay_out(self, sizes: Sizes) -> _Layout:
        """It must be quick, since a model that generates text meets new sizes on every call."""
        found = [sizes(size) for size in self._sizes]
        if max(map(abs, found), default=0) > MAX_DIM:
            raise FallbackError
        values = np.array(found, np.intp)
        if np.any(values[self._buffer_bytes] > MAX_TENSOR_BYTES):
            raise FallbackError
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


def _needed_operands(step: Step) -> list[TensorView]:
    """Those that must not be empty: kernels do not expect to make something of nothing."""
    return list(filter(None, step.kernel.operands)) if step.kernel and not step.kernel.takes_empty else []


def _has_work(step: Step, sizes: Sizes) -> bool:
    if step.target is None:
        return True
    if any(sizes(size) <= 0 for size in step.target.shape):
        return False
    if any(0 in map(sizes, view.shape) for view in _needed_operands(step)):
        raise FallbackError
    return True


def _timing(step: Step, seconds: float, sizes: Sizes) -> Timing:
    types, names = zip(*step.sources)
    if step.kernel is None:
        is_copy = isinstance(step.formula, Load) and not step.formula.operands
        kind = "copy" if is_copy else "fill" if isinstance(step.formula, Literal) else "loop"
        return Timing(types, names[0], seconds, kernel=kind)
    return Timing(types, names[0], seconds, sizes(step.kernel.flops) or None, step.kernel.function)
