"""Builds an exported C file for this machine and runs it, so that `mir convert` can check it."""

from __future__ import annotations

import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.runner import UnavailableError
from mir.symbolic.dim import evaluate

from .runtime.toolchain import find_toolchain

_LARGEST_SOURCE = 100 << 20  # GCC takes about ten bytes of memory for each byte of a table of numbers.

_SELF_TEST_FAILED = 4

# Its arguments are the count of steps, a file of their inputs, and one for their outputs.
# Buffers start as garbage.
_MAIN = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "{header}"

int main(int count, char **arguments) {{
    static const size_t sizes[] = {{{sizes}}};
    void *buffers[sizeof sizes / sizeof *sizes];
    FILE *in = fopen(arguments[2], "rb"), *out = fopen(arguments[3], "wb");
    if (count != 4 || !in || !out) return 3;
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {{
        if (!(buffers[at] = malloc(sizes[at] + 1))) return 3;
        memset(buffers[at], 0x7f, sizes[at]);
    }}
    {preparation}
    for (int steps = atoi(arguments[1]); steps > 0; steps--) {{
        for (int at = 0; at < {inputs}; at++)
            if (fread(buffers[at], 1, sizes[at], in) != sizes[at]) return 3;
        if ({prefix}_run({arguments})) return 1;
        for (int at = {inputs}; at < {tensors}; at++) fwrite(buffers[at], 1, sizes[at], out);
    }}
    return fclose(out) ? 3 : 0;
}}
"""


class ExportedModel:
    """Maps each step's inputs to its outputs. It runs in its own process, so a crash becomes a MirError."""

    def __init__(self, path: Path, graph: Graph) -> None:
        if (size := path.stat().st_size) > _LARGEST_SOURCE:
            raise UnavailableError(
                f"building {size >> 20} MB of C would take minutes, and gigabytes of memory"
            )
        try:
            self._compiler = find_toolchain().command
        except MirError as error:
            raise UnavailableError("no working C compiler was found. Install one, or set CC") from error
        self._graph, self._folder = graph, tempfile.TemporaryDirectory()
        self._program = Path(self._folder.name, "model")
        main = self._program.with_name("main.c")
        shutil.copyfile(path.with_suffix(".h"), main.with_suffix(".h"))
        main.write_text(_main(main.with_suffix(".h"), graph), encoding="utf-8")
        with progress(f"Building {path.name}"):
            if failure := self._build(main, "-xc", path.resolve()):
                self._check_compiler()
                raise MirError(f"It does not compile:\n{failure}")

    def __del__(self) -> None:
        if hasattr(self, "_folder"):
            self._folder.cleanup()

    def __call__(self, steps: Sequence[dict[str, Array]]) -> list[dict[str, Array]]:
        graph = self._graph
        given, written = self._program.with_name("inputs"), self._program.with_name("outputs")
        given.write_bytes(b"".join(feeds[value.name].tobytes() for feeds in steps for value in graph.inputs))
        command = [self._program, str(len(steps)), given.name, written.name]
        try:
            done = subprocess.run(list(map(str, command)), cwd=given.parent, capture_output=True)
        except OSError as error:
            raise UnavailableError(
                f"what the C compiler builds does not run here: {error.strerror}"
            ) from error
        if done.returncode == _SELF_TEST_FAILED:
            raise MirError("Its self-test fails on this machine.")
        if done.returncode:
            how = f"signal {-done.returncode}" if done.returncode < 0 else f"status {done.returncode}"
            raise MirError(f"It fails, with {how}, on inputs that the source takes.")
        results: list[dict[str, Array]] = [{} for _ in steps]
        data, offset = written.read_bytes(), 0
        for outputs in results:
            for value in graph.outputs:
                outputs[value.name] = np.ndarray(_shape(value), value.known_dtype, data, offset)
                offset += _bytes(value)
        return results

    def _build(self, *sources: Path | str) -> str:
        """The compiler's first errors, or nothing."""
        command = [*self._compiler, *map(str, sources), "-o", str(self._program), "-lm"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        if re.search("Killed|out of memory|No space left", done.stderr):
            raise UnavailableError("the C compiler ran out of memory or disk space")
        return (
            "\n".join(([line for line in lines if "error" in line] or lines)[:5]) if done.returncode else ""
        )

    def _check_compiler(self) -> None:
        empty = self._program.with_name("empty.c")
        empty.write_text('#include <stdio.h>\nint main(void) { return puts("") < 0; }\n', encoding="utf-8")
        if self._build(empty):
            raise UnavailableError(f"'{self._compiler[0]}' cannot build a program for this machine. Set CC")


def _main(header: Path, graph: Graph) -> str:
    text = header.read_text(encoding="utf-8")
    if (declared := re.search(r"^int (\w+)_run\(", text, re.MULTILINE)) is None:
        raise MirError("Its header declares no run function.")
    prefix, tensors = declared[1], len(graph.inputs + graph.outputs)
    sizes = [str(_bytes(value)) for value in graph.inputs + graph.outputs]
    has_state, has_self_test = (
        f"\n{each}(void *" in text for each in (f"void {prefix}_reset", f"int {prefix}_self_test")
    )
    sizes += [f"{prefix.upper()}_STATE_BYTES"] * has_state + [f"{prefix.upper()}_ARENA_BYTES"]
    buffers = [f"buffers[{at}]" for at in range(len(sizes))]
    self_test = f"if ({prefix}_self_test({', '.join(buffers[tensors:])})) return {_SELF_TEST_FAILED};"
    return _MAIN.format(
        header=header.name,
        sizes=", ".join(sizes),
        preparation=self_test * has_self_test + f"{prefix}_reset({buffers[tensors]});" * has_state,
        prefix=prefix,
        inputs=len(graph.inputs),
        tensors=tensors,
        arguments=", ".join(buffers),
    )


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(evaluate(size, {}) for size in value.dims)


def _bytes(value: Value) -> int:
    return math.prod(_shape(value)) * value.known_dtype.itemsize
