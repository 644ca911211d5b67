"""Times engines against each other fairly.

Each engine has a process of its own, with the same number of threads. They take short turns, so that a noisy
minute slows all of them, and the figure is the first decile, which other load on the machine moves least.

An engine is a function that loads a model and returns the call to time. It is sent to a fresh process, so it
is a module-level function, or a `functools.partial` of one, and it imports what it needs inside its body.
"""

import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

Engine = Callable[[], Callable[[], object]]
Clock = Callable[[], float]

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SETTLE_SECONDS = 0.15  # Thread pools spin for a while after a call, and would slow the next engine.


@dataclass(frozen=True)
class Measurement:
    times: list[float]
    """Seconds that each call took, after one call to warm up."""
    load_seconds: float
    """Imports, loading and compiling."""
    loaded_bytes: int
    """Resident memory of the process before its first call."""
    start_seconds: float
    """From before the imports to the first result."""
    peak_bytes: int
    """The most resident memory that the process ever had."""

    @property
    def seconds(self) -> float:
        return float(np.quantile(self.times, 0.1))

    @property
    def milliseconds(self) -> float:
        return self.seconds * 1e3


def measure(
    engines: Mapping[str, Engine],
    *,
    threads: int = 1,
    rounds: int = 8,
    turn_seconds: float = 0.4,
    clock: Clock = time.perf_counter,
) -> dict[str, Measurement]:
    """Give each engine `rounds` turns of at least one call and about `turn_seconds`.

    `threads` limits BLAS and OpenMP; an engine with a pool of its own is also told the number by its caller.
    On one thread, `clock=time.process_time` tells apart engines that are closer than the machine's noise.
    """
    with ExitStack() as stack:
        pipes, loading = {}, {}
        for name, engine in engines.items():
            pipes[name] = _start(engine, threads, stack, clock)
            loading[name] = pipes[name].recv()

        times: dict[str, list[float]] = {name: [] for name in engines}
        peak_bytes = {}
        for _ in range(rounds):
            for name, pipe in pipes.items():
                time.sleep(_SETTLE_SECONDS)
                pipe.send(turn_seconds)
                turn, peak_bytes[name] = pipe.recv()
                times[name] += turn
    return {name: Measurement(times[name], *loading[name], peak_bytes[name]) for name in engines}


def _start(engine: Engine, threads: int, stack: ExitStack, clock: Clock) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(engine, theirs, clock))
    with mock.patch.dict(os.environ, dict.fromkeys(_THREAD_VARIABLES, str(threads))):
        process.start()
    theirs.close()  # So that an engine's failure ends our wait for it.
    stack.callback(process.join)
    stack.callback(process.terminate)
    return ours


def _serve(engine: Engine, pipe: Connection, clock: Clock) -> None:
    start = time.perf_counter()
    call = engine()
    loading = (time.perf_counter() - start, psutil.Process().memory_info().rss)
    call()
    pipe.send((*loading, time.perf_counter() - start))
    while True:
        turn_seconds = pipe.recv()
        times: list[float] = []
        end = time.perf_counter() + turn_seconds
        while time.perf_counter() < end or not times:
            start = clock()
            call()
            times.append(clock() - start)
        pipe.send((times, peak_memory()))


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(rf"^{name}\s*:\s*(.*)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else None


def peak_memory() -> int:
    """The most resident memory that this process has had, in bytes."""
    if high_water_mark := _proc_field("self/status", "VmHWM"):  # Linux's getrusage counts the parent too.
        return int(high_water_mark.split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def hardware() -> str:
    """One line that says what the figures were measured on."""
    processor = _proc_field("cpuinfo", "model name") or platform.machine()
    flags = (_proc_field("cpuinfo", "flags") or _proc_field("cpuinfo", "Features") or "").split()
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = [name for flag, name in vectors.items() if flag in flags][:1]
    software = [platform.system(), f"Python {platform.python_version()}", f"numpy {np.__version__}"]
    return ", ".join([processor, *widest, f"{os.cpu_count()} logical cores", *software])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table: the first column to the left, the others to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]) + " |"
        for first, *others in lines
    )
