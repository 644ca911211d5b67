"""The machine that code is lowered for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """What tile sizes and weight layouts depend on. It mirrors the choice in kernels/vector.h."""

    lanes: int
    registers: int
    unsigned_dot: bool = False
    """Whether one instruction multiplies unsigned bytes by signed ones and sums them."""
    signed_dot: bool = False
    """Likewise for two signed operands, as on Arm with the dot-product extension."""
    amx: bool = False
    """Whether int8 products may use Intel's tile registers."""
    exported: bool = False
    """The code must suit any vector width up to `lanes`, and has no interpreter to fall back on."""
