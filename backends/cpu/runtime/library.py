"""Builds the C of steps into a shared library, and holds the thread pools and arenas that it runs on."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..codegen.emitter import StepCode, header_text
from ..ir.views import aligned_empty
from .cache import cached_library, library_key, load_library
from .toolchain import Toolchain

FAILED, PAUSED = 1, 2
"""Values of `enum status` in kernels/runtime.c."""
MOST_TASKS = 2**31 - 1
"""In one step, since the runtime packs a range of tasks into 64 bits."""

_MOST_PARTS = 8
_STEPS_IN_A_PART = 16
"""Parts are compiled side by side, but each parses the kernels' headers again."""


class Build(NamedTuple):
    """A built library: its key in the cache, and the number of functions in each of its parts."""

    key: str
    table_lengths: tuple[int, ...]

    def addresses(self, library: ctypes.CDLL | None = None) -> list[int] | None:
        """The addresses of its functions, or None if the library has left the cache."""
        if not self.table_lengths:
            return []
        if (library := library or cached_library(self.key)) is None:
            return None
        tables = (ctypes.c_size_t * length for length in self.table_lengths)
        return [
            address for at, table in enumerate(tables) for address in table.in_dll(library, f"steps_{at}")
        ]


def build(toolchain: Toolchain, codes: Iterable[StepCode]) -> tuple[Build, dict[str, int], list[int]]:
    """Compiles each distinct step. Also returns the functions' numbers by their text, and their addresses."""
    distinct = list({code.text: code for code in codes}.values())
    count = min(-(-len(distinct) // _STEPS_IN_A_PART), _MOST_PARTS)
    parts = [distinct[at::count] for at in range(count)]
    sources = [source_of(at, part) for at, part in enumerate(parts)]
    built = Build(library_key(toolchain, sources), tuple(map(len, parts)))
    numbers = {code.text: at for at, code in enumerate(code for part in parts for code in part)}
    return built, numbers, (built.addresses(load_library(toolchain, sources)) if parts else None) or []


def source_of(part: int, codes: Sequence[StepCode]) -> str:
    headers = header_text(sorted({name for code in codes for name in code.headers}))
    functions = [code.text.replace("@", str(at)) for at, code in enumerate(codes)]
    names = ", ".join(f"step_{at}" for at in range(len(codes)))
    exported = "#ifdef _WIN32\n__declspec(dllexport)\n#endif"
    return "\n".join([headers, *functions, exported, f"step_fn *const steps_{part}[] = {{{names}}};\n"])


class Runtime:
    """The library that runs steps, and the process's thread pools, one for each thread count."""

    def __init__(self, toolchain: Toolchain) -> None:
        library = load_library(toolchain, [header_text(["runtime.c"])])
        self.run = library.mir_run  # its arguments come as C types already, which is quicker
        self._new_pool = library.mir_pool
        self._new_pool.restype = ctypes.c_void_p
        self._forget_pools()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_pools)  # a child inherits no threads

    def _forget_pools(self) -> None:
        self._pools: dict[int, ctypes.c_void_p | None] = {1: None}
        self._lock = threading.Lock()

    def pool(self, threads: int) -> ctypes.c_void_p | None:
        if threads not in self._pools:
            with self._lock:
                if threads not in self._pools:
                    self._pools[threads] = ctypes.c_void_p(self._new_pool(threads))
        return self._pools[threads]


runtime_for = functools.cache(Runtime)


class Workspace:
    """Memory for one call at a time. It grows to the largest need, and is reused."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._address = 0

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes, good until the next reservation, and never null."""
        if size > self._memory.size or not self._address:
            size += self._memory.size // 2  # sizes that grow once often keep growing
            self._memory = np.empty(0, np.uint8)  # the old block goes before the new one comes
            self._memory = aligned_empty([max(size, 1)], np.dtype(np.uint8))
            self._address = self._memory.ctypes.data
        return self._address
