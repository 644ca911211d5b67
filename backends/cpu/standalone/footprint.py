"""How much flash and stack exported code takes. No compiler is asked, so code and stack are estimates.

The figures here are fitted to what GCC 12 makes at -O2 for a Cortex-M4.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_FUNCTION = re.compile(r"^(KERNEL|STEP|RARE|int|void) [^(]*?(\w+)\(((?:.*\}$)|(?:.*\n)+?\}$)", re.MULTILINE)
_BYTES_PER_TOKEN = 1.0
_BYTES_PER_TOKEN_OF_A_TASK = 0.27
"""The sizes of a float kernel are constants, so most of its text folds away."""
_INTEGER_STACK, _LIBM_STACK, _HELIUM_STACK, _TASK_STACK = 768, 1024, 1280, 4096
"""The most measured, with GCC or Clang: 564 bytes on integers, 1,020 with Helium, 2,200 on floats."""


class Footprint(NamedTuple):
    constants: int
    code: int
    stack: int

    @classmethod
    def of(cls, text: str, constants: int, has_floats: bool) -> Footprint:
        needs = {
            _LIBM_STACK: has_floats,
            _HELIUM_STACK: "MIR_HELIUM" in text,
            _TASK_STACK: "run_tasks(" in text,
        }
        stack = max([_INTEGER_STACK, *(size for size, applies in needs.items() if applies)])
        return cls(constants, _code_bytes(text), stack)

    @property
    def flash(self) -> int:
        return self.constants + self.code


def _code_bytes(text: str) -> int:
    """Each function that is not inlined counts its own tokens, and those of all that is inlined into it."""
    inlined: dict[str, int] = {}
    total = 0.0
    for kind, name, body in _FUNCTION.findall(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)):
        tokens = re.findall(r'"[^"]*"|\w+|[-+*/<>&|?]', body)
        size = len(tokens) + sum(inlined.get(token, 0) for token in set(tokens))
        if kind == "KERNEL":
            inlined[name] = size
        else:
            total += size * (_BYTES_PER_TOKEN_OF_A_TASK if name.startswith("task_") else _BYTES_PER_TOKEN)
    return int(total)
