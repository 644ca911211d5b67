"""The same cases on other vector widths, and under AddressSanitizer. They are marked for their length."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import mir
from mir.backends.cpu.runtime.toolchain import find_toolchain
from tests.support.sources import PROJECT

from . import cases, narrow_cases
from .support import assert_agrees

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(("flags", "lanes"), [("-mavx2 -mfma", 8), ("-DMIR_PORTABLE", 1)])
def test_narrower_vectors(monkeypatch, flags, lanes):
    if lanes > 1 and (platform.machine() != "x86_64" or find_toolchain().target.lanes < lanes):
        pytest.skip("this CPU has no AVX2")
    monkeypatch.setenv("MIR_CFLAGS", f"{flags} -O1")
    assert find_toolchain().target.lanes == lanes
    graph, (feeds,) = cases.build(*(name for name in cases.FAMILIES if name != "symbolic"))
    assert_agrees(mir.compile(graph), feeds)


@pytest.mark.parametrize(
    ("family", "flags"), [("rounded", "-DEMULATED_VNNI"), ("rounded", ""), ("packed", ""), ("banded", "")]
)
def test_avx512_under_emulation(monkeypatch, family, flags):
    if find_toolchain().target.lanes != 8 or not Path("/usr/include/simde").is_dir():
        pytest.skip("it takes a CPU with AVX2 and no AVX-512, and libsimde-dev")
    header = shlex.quote(str(Path(__file__).with_name("emulated_avx512.h")))
    monkeypatch.setenv("MIR_CFLAGS", f"-march=haswell -Og -Wno-psabi -include {header} {flags}")
    assert find_toolchain().target.lanes == 16
    narrow_cases.check(getattr(narrow_cases, family))


def test_no_kernel_reaches_outside_its_buffers():
    compiler = find_toolchain().command[0]
    library = subprocess.check_output([compiler, "-print-file-name=libasan.so"], text=True).strip()
    if not Path(library).is_absolute():
        pytest.skip("the compiler has no libasan")
    # Masked loads escape the sanitizer, so this takes the baseline's vectors, which have none.
    settings = {
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",
        "MIR_CFLAGS": "-O1 -fsanitize=address",
    }
    command = [sys.executable, "-m", "tests.backends.cpu.sanitized", *cases.FAMILIES, "0", "1"]
    subprocess.run(command, cwd=PROJECT, env=os.environ | settings, check=True)
