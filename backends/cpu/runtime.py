"""Builds routines into a library, and runs stages of them through kernels/runtime.c."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from mir.core.dim import Dim, Size

from .arena import Lifetimes
from .cache import load_library
from .emission import Routine, emit, header_text
from .steps import Step
from .toolchain import Toolchain
from .views import ALIGNMENT, Array, Buffer, aligned_empty

_MOST_PARTS = 8
_ROUTINES_IN_A_PART = 16
_REMEMBERED_SHAPES = 32


class GaveUpError(Exception):
    """A kernel met data that it has no right answer for, so the interpreter must take over."""


def build(toolchain: Toolchain, routines: Iterable[Routine]) -> dict[str, int]:
    """Compiles each distinct routine, and returns the addresses of the functions by their text."""
    distinct = list({routine.text: routine for routine in routines}.values())
    count = min(-(-len(distinct) // _ROUTINES_IN_A_PART), _MOST_PARTS)
    parts = [distinct[at::count] for at in range(count)]
    if not parts:
        return {}
    library = load_library(toolchain, [_source(at, part) for at, part in enumerate(parts)])
    addresses = {}
    for at, part in enumerate(parts):
        table = (ctypes.c_size_t * len(part)).in_dll(library, f"steps_{at}")
        addresses.update({routine.text: address for routine, address in zip(part, table)})
    return addresses


def _source(part: int, routines: Sequence[Routine]) -> str:
    headers = header_text(sorted({name for routine in routines for name in routine.headers}))
    functions = [routine.text.replace("@", str(at)) for at, routine in enumerate(routines)]
    names = ", ".join(f"step_{at}" for at in range(len(routines)))
    return "\n".join([headers, *functions, f"step_fn *const steps_{part}[] = {{{names}}};\n"])


class Runtime:
    """The library that runs steps, and the process's thread pools, one for each thread count."""

    def __init__(self, toolchain: Toolchain) -> None:
        library = load_library(toolchain, [header_text(["runtime.c"])])
        pointer, size = ctypes.c_void_p, ctypes.c_ssize_t
        self.run = library.mir_run
        self.run.argtypes = [pointer, pointer, size, pointer, pointer, pointer, size, pointer]
        self._new_pool = library.mir_pool
        self._new_pool.restype = pointer
        self._forget_pools()
        os.register_at_fork(after_in_child=self._forget_pools)  # a child inherits no threads

    def _forget_pools(self) -> None:
        self._pools: dict[int, int | None] = {1: None}
        self._lock = threading.Lock()

    def pool(self, threads: int) -> int | None:
        with self._lock:
            if threads not in self._pools:
                self._pools[threads] = self._new_pool(threads)
            return self._pools[threads]


runtime_for = functools.cache(Runtime)


class Workspace:
    """Memory for one call at a time. It grows to the largest need, and is reused."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._address = 0

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes, good until the next reservation."""
        if size > self._memory.size:
            self._memory = np.empty(0, np.uint8)  # the old block goes before the new one comes
            self._memory = aligned_empty([size], np.dtype(np.uint8))
            self._address = self._memory.ctypes.data
        return self._address


@dataclass(frozen=True)
class _Layout:
    """The tables that mir_run reads, for one set of symbol values."""

    steps: Array
    sizes: Array
    pointers: Array
    """Addresses; but offsets for buffers in the arena, and zero for those of the caller."""
    derived: tuple[Array, ...]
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
        self._passed = [
            (slot, buffer)
            for slot, buffer in enumerate(self._slots)
            if not (buffer in inner or buffer.is_known)
        ]
        self.passed = {buffer for _, buffer in self._passed}
        self._layouts: dict[tuple[tuple[str, int], ...], _Layout] = {}

    def link(self, addresses: Mapping[str, int]) -> None:
        self._functions = [addresses[routine.text] for routine in self.routines]

    def run(
        self,
        runtime: Runtime,
        threads: int,
        workspace: Workspace,
        symbols: Mapping[str, int],
        arrays: MutableMapping[Buffer, Array],
        seconds: Array | None = None,
    ) -> None:
        """Reads what it needs from `arrays` and adds its results. `seconds` gets each step's time."""
        key = tuple(symbols.items())
        layout = self._layouts.get(key)
        if layout is None:
            if len(self._layouts) >= _REMEMBERED_SHAPES:
                self._layouts.clear()
            layout = self._layouts[key] = self._lay_out(symbols)
        for buffer, size in zip(self.results, layout.result_sizes):
            arrays[buffer] = np.empty(size, buffer.dtype)
        arena = workspace.reserve(layout.arena_bytes + 4 * layout.scratch_floats * threads + ALIGNMENT)
        pointers = layout.pointers + self._in_arena * np.uintp(arena)
        for slot, buffer in self._passed:
            pointers[slot] = arrays[buffer].ctypes.data
        if runtime.run(
            runtime.pool(threads),
            layout.steps.ctypes.data,
            len(self.steps),
            pointers.ctypes.data,
            layout.sizes.ctypes.data,
            arena + layout.arena_bytes,
            layout.scratch_floats,
            None if seconds is None else seconds.ctypes.data,
        ):
            raise GaveUpError

    def _lay_out(self, symbols: Mapping[str, int]) -> _Layout:
        known: dict[Dim, int] = {}

        def value(size: Size) -> int:
            if isinstance(size, int):
                return size
            if size not in known:
                known[size] = size.evaluate(symbols)
            return known[size]

        steps, sizes, slot = [], list[int](), 0
        for function, step, routine in zip(self._functions, self.steps, self.routines):
            is_empty = step.target is not None and any(value(size) <= 0 for size in step.target.shape)
            if (
                step.kernel
                and step.target
                and not is_empty
                and any(view and 0 in map(value, view.shape) for view in step.kernel.operands)
            ):
                raise GaveUpError  # kernels do not expect to make something of nothing
            steps.append((function, slot, len(sizes), 0 if is_empty else value(routine.tasks)))
            sizes += map(value, routine.sizes)
            slot += len(routine.buffers)

        byte_sizes = {buffer: value(buffer.size) * buffer.dtype.itemsize for buffer in self.lifetimes.spans}
        places, arena_bytes = self.lifetimes.place(byte_sizes)
        derived = []
        for buffer in dict.fromkeys(self._slots):
            if buffer.derive is not None:
                derived.append(np.ascontiguousarray(buffer.derive(symbols), buffer.dtype))
                places[buffer] = derived[-1].ctypes.data
            elif buffer.data is not None:
                places[buffer] = buffer.data.ctypes.data
        scratch = max((value(step.kernel.scratch) for step in self.steps if step.kernel), default=0)
        return _Layout(
            steps=np.array(steps, np.intp),
            sizes=np.array(sizes, np.intp),
            pointers=np.array([places.get(buffer, 0) for buffer in self._slots], np.uintp),
            derived=tuple(derived),
            result_sizes=tuple(value(buffer.size) for buffer in self.results),
            arena_bytes=arena_bytes,
            scratch_floats=-(-scratch // ALIGNMENT) * ALIGNMENT,
        )
