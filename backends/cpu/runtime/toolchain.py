"""The system's C compiler: finding it, asking what it targets, and building with it."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mir.base.cores import usable_cores
from mir.base.errors import MirError
from mir.base.progress import progress

from ..ir.target import Target

FLAGS = ("-std=gnu11", "-O2", "-ftree-vectorize", "-fPIC")
# These follow the user's flags, and undo fast-math in all its forms. Contraction into fused
# multiply-adds is the only liberty taken with floats. Integers wrap.
ARITHMETIC = (
    *("-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-finite-math-only"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fwrapv"),
)
_NATIVE = (("-march=native",), ("-mcpu=native",), ())
if platform.machine().lower() in ("aarch64", "arm64"):  # there Clang's -march=native may leave features out
    _NATIVE = (_NATIVE[1], _NATIVE[0], ())

ZIG_WITHOUT_RUNTIME = ("cc", "-rtlib=none", "-fno-sanitize=undefined")
"""zig would first spend a minute on building its support library, which only Windows needs here."""

_INSTALL = (
    "Install one (Debian, Ubuntu: apt install gcc; Fedora: dnf install gcc; macOS: xcode-select --install),"
    " or run pip install 'mir-nn[compiler]', which brings the ziglang package's, or set CC to its path."
    " The 'interpreter' back end needs no compiler."
)


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    target: Target
    fingerprint: str
    """Covers the command, the compiler's version and the CPU features that it uses."""

    def build(self, sources: Sequence[str], library: Path) -> None:
        """Compiles the sources side by side, as C even if CC is a C++ driver, and links them."""
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        files = [library.with_name(f"part{at}.c") for at in range(len(sources))]
        for file, source in zip(files, sources):
            file.write_text(source, encoding="utf-8")
        objects = [str(file.with_suffix(".o")) for file in files]
        with progress("Building C (once)", len(files)) as task, ThreadPoolExecutor(usable_cores()) as pool:
            for _ in pool.map(lambda file, out: self._run("-xc", "-c", str(file), "-o", out), files, objects):
                task.done += 1
        self._run("-shared", "-pthread", *objects, "-o", str(library), "-lm")

    def _run(self, *arguments: str) -> None:
        result = _call([*self.command, *arguments])
        if result.returncode:
            lines = result.stderr.splitlines()
            cause = "\n".join(([line for line in lines if "error" in line] or lines)[:5])
            raise MirError(
                f"The C compiler '{self.command[0]}' failed:\n{cause}\n"
                "Set CC to a working GCC or Clang, or use the 'interpreter' back end."
            )


def find_toolchain() -> Toolchain:
    """The compiler named by CC, or else the first of cc, gcc and clang, or else the ziglang package's."""
    named = _words("CC") or ()
    path = next(filter(None, map(shutil.which, named[:1] or ["cc", "gcc", "clang"])), None)
    if path is None and not named and (zig := _zig()):
        return _probe((zig, *(("cc",) if os.name == "nt" else ZIG_WITHOUT_RUNTIME)), _words("MIR_CFLAGS"))
    if path is None:
        missing = f"CC names '{named[0]}', which was not found" if named else "none was found on PATH"
        raise MirError(f"The 'cpu' back end needs a C compiler, and {missing}. {_INSTALL}")
    return _probe((path, *named[1:]), _words("MIR_CFLAGS"))


def _zig() -> str | None:
    spec = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=os.path.dirname(spec.origin)) if spec and spec.origin else None


def _words(variable: str) -> tuple[str, ...] | None:
    try:
        return (
            tuple(shlex.split(os.environ[variable], posix=os.name != "nt"))
            if variable in os.environ
            else None
        )
    except ValueError as error:
        raise MirError(f"The variable {variable} cannot be split into words: {error}.") from None


@functools.cache
def _probe(compiler: tuple[str, ...], chosen_flags: tuple[str, ...] | None) -> Toolchain:
    for flags in _NATIVE if chosen_flags is None else (chosen_flags,):
        # No later flag stops -Ofast from linking code that flushes subnormals in the whole process.
        given = ("-O3" if word == "-Ofast" else word for word in (*compiler, *FLAGS, *flags))
        command = (*given, *ARITHMETIC)
        result = _call([*command, "-dM", "-E", "-xc", "-"])
        if result.returncode == 0:
            macros = sorted(result.stdout.splitlines())
            names = {line.split()[1] for line in macros if line.startswith("#define ")}
            target = replace(_target(names), amx="__AMX_INT8__" in names and _request_amx())
            facts = "\n".join([*command, *macros, repr(target)])
            return Toolchain(command, target, hashlib.sha256(facts.encode(errors="replace")).hexdigest())
    raise MirError(f"The C compiler '{compiler[0]}' does not work: {result.stderr.strip()[:400]}\n{_INSTALL}")


def _target(macros: set[str]) -> Target:
    if "MIR_PORTABLE" in macros or not {"__GNUC__", "__OPTIMIZE__"} <= macros:
        return Target(1, 16)
    if "__AVX512F__" in macros:
        return Target(16, 32, unsigned_dot="__AVX512VNNI__" in macros)
    if {"__AVX2__", "__FMA__"} <= macros:
        return Target(8, 16, unsigned_dot="__AVXVNNI__" in macros)
    if "__aarch64__" in macros:
        return Target(4, 32, signed_dot="__ARM_FEATURE_DOTPROD" in macros)
    return Target(4 if macros & {"__SSE2__", "__ARM_NEON", "__VSX__"} else 1, 16)


def _request_amx() -> bool:
    """Whether this process may use the tile registers. Linux allows it only to one that has asked."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    is_linux_on_x86 = sys.platform == "linux" and platform.machine() == "x86_64"
    return is_linux_on_x86 and ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0


def _call(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise MirError(f"The C compiler '{command[0]}' could not be started: {error}. {_INSTALL}") from error
