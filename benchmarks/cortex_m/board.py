"""Builds a folder's net.c for a Cortex-M core, runs it in QEMU, and counts its instructions."""

from __future__ import annotations

import shutil
import struct
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mir.core.types import Array
from mir.graph.graph import Graph

GCC = "arm-none-eabi-gcc"
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
_CALIBRATION_INSTRUCTIONS = 200_000
_REPORT = struct.Struct("<QQII")


class Board(NamedTuple):
    machine: str
    flags: tuple[str, ...]
    flash: int = 0
    ram: int = 0x20000000


BOARDS = {
    "cortex-m0": Board("mps2-an385", ("-mcpu=cortex-m0",)),
    "cortex-m4": Board("mps2-an386", ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")),
    "cortex-m7": Board("mps2-an500", ("-mcpu=cortex-m7", "-mfpu=fpv5-sp-d16", "-mfloat-abi=hard")),
    "cortex-m55": Board("mps3-an547", ("-mcpu=cortex-m55", "-mfloat-abi=hard"), 0x60000000, 0x61000000),
}

# QEMU loads .data in place. What the harness adds is kept out of the sections that count as flash.
_LINKER_SCRIPT = """\
ENTRY(on_reset)
SECTIONS {{
    .vectors 0 : {{ KEEP(*(.vectors)) }}
    .harness {flash} + 0x100 : {{ firmware.o(.text* .rodata*) }}
    .text : {{ *(.text*) }}
    .rodata : {{ *(.rodata*) *(.ARM.exidx*) }}
    . = {ram};
    .data : {{ *(.data*) }}
    .bss : {{ *(.bss*) *(COMMON) }}
    stack_top = {ram} + 0x400000;
}}
"""


class Run(NamedTuple):
    outputs: list[dict[str, Array]]
    instructions: int
    """The mean of the steps."""
    flash: int
    stack: int
    status: int
    """Not 0 if the self-test or any step failed."""


def is_available() -> bool:
    return bool(shutil.which(GCC) and shutil.which("qemu-system-arm"))


def gcc(core: str) -> list[str]:
    return [GCC, "-mthumb", *BOARDS[core].flags, "-ffunction-sections", "-fdata-sections"]


def clang(core: str) -> list[str]:
    """It borrows the headers of GCC's C library."""
    library = subprocess.check_output([GCC, "-print-file-name=libc.a"], text=True).strip()
    headers = Path(library).resolve().parent.with_name("include")
    return ["clang", "--target=arm-none-eabi", "-fshort-enums", "-isystem", str(headers), *gcc(core)[1:]]


def run(
    folder: Path,
    core: str,
    graph: Graph,
    steps: Sequence[Mapping[str, Array]],
    compiler: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> Run:
    """`graph` gives the tensors of net_run. `compiler` builds net.c; by default it is strict GCC at -O2."""
    board = BOARDS[core]
    (folder / "calls.h").write_text(_calls(graph, len(steps), (folder / "net.h").read_text()))
    (folder / "link.ld").write_text(_LINKER_SCRIPT.format(flash=board.flash, ram=board.ram))
    (folder / "in").write_bytes(b"".join(feeds[x.name].tobytes() for feeds in steps for x in graph.inputs))
    link = ["-nostartfiles", "-T", "link.ld", "-Wl,--gc-sections,--no-warn-rwx-segments,-z,noexecstack"]
    emulate = ["-M", board.machine, "-nodefaults", "-display", "none", "-semihosting", "-icount", "shift=5"]
    for command in (
        [*(compiler or [*gcc(core), "-O2", *STRICT]), "-c", "net.c"],
        [*gcc(core), "-Os", "-I.", "-c", str(Path(__file__).with_name("firmware.c"))],
        [*gcc(core), *link, "firmware.o", "net.o", *libraries, "-lm", "-o", "net.elf"],
        ["qemu-system-arm", *emulate, "-kernel", "net.elf"],
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed in {folder}:\n{done.stderr[:3000]}")

    data, outputs, offset = (folder / "out").read_bytes(), [], 0
    for _ in steps:
        results = {}
        for value in graph.outputs:
            results[value.name] = np.ndarray(np.array(value.dims, int), value.known_dtype, data, offset)
            offset += results[value.name].nbytes
        outputs.append(results)
    calibration, ticks, stack, status = _REPORT.unpack(data[offset:])
    sections = subprocess.check_output(["arm-none-eabi-size", "-A", "net.elf"], cwd=folder, text=True)
    flash = sum(
        int(line.split()[1]) for line in sections.splitlines() if line.startswith((".text", ".rodata"))
    )
    return Run(
        outputs, round(ticks * _CALIBRATION_INSTRUCTIONS / calibration / len(steps)), flash, stack, status
    )


def _calls(graph: Graph, steps: int, header: str) -> str:
    tensors = graph.inputs + graph.outputs
    sizes = [str(np.prod(np.array(x.dims, int)) * x.known_dtype.itemsize) for x in tensors]
    sizes += ["NET_STATE_BYTES"] * bool(graph.states) + ["NET_ARENA_BYTES"]
    names = [f"(void *)buffer{at}" for at in range(len(sizes))]
    memory = ", ".join(names[len(tensors) :])
    return "\n".join(
        [
            '#include "net.h"',
            f"enum {{ STEPS = {steps}, INPUTS = {len(graph.inputs)}, TENSORS = {len(tensors)} }};",
            *(f"static uint64_t buffer{at}[({size}) / 8 + 1];" for at, size in enumerate(sizes)),
            f"static void *const tensors[] = {{{', '.join(names)}}};",
            f"static const uint32_t sizes[] = {{{', '.join(sizes)}}};",
            f"#define RUN net_run({', '.join(names)})",
            "static int prepare(void) {",
            f"    net_reset({names[len(tensors)]});" * bool(graph.states),
            f"    return {f'net_self_test({memory})' if 'net_self_test' in header else 0};",
            "}\n",
        ]
    )
