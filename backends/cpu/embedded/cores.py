"""The targets of exported C."""

from __future__ import annotations

from typing import NamedTuple


class Core(NamedTuple):
    """Which instructions its kernels use. Each has a form in plain C too, for any other machine."""

    flags: str = ""
    """For GCC and Clang."""
    thumb1: bool = False
    """It has no 64-bit multiplication, and no unaligned loads."""
    dsp: bool = False
    helium: bool = False
    vectors: bool = False
    """Floats use whatever vectors the compiler's flags allow."""


CORES = {
    "generic": Core(),
    "cortex-m0": Core("-mcpu=cortex-m0 -mthumb", thumb1=True),
    "cortex-m4": Core("-mcpu=cortex-m4 -mthumb", dsp=True),
    "cortex-m7": Core("-mcpu=cortex-m7 -mthumb", dsp=True),
    "cortex-m55": Core("-mcpu=cortex-m55 -mthumb -mfloat-abi=hard", dsp=True, helium=True),
}
