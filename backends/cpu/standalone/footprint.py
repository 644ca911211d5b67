"""How much flash and stack exported code takes. No compiler is asked, so code and stack are estimates."""

from __future__ import annotations

import re
from typing import NamedTuple


class Footprint(NamedTuple):
    constants: int
    code: int
    stack: int

    @property
    def flash(self) -> int:
        return self.constants + self.code


def code_bytes(text: str) -> int:
    """Each function that is not inlined counts its own tokens, and those of all that is inlined into it."""
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    found = re.findall(
        r"^(KERNEL|STEP|RARE|int|void) [^(]*?(\w+)\(((?:.*\}$)|(?:.*\n)+?\}$)", text, re.MULTILINE
    )
    inlined: dict[str, float] = {}
    total = 0.0
    for kind, name, body in found:
        tokens = re.findall(r'"[^"]*"|\w+|[-+*/<>&|?]', body)
        size = len(tokens) + sum(inlined.get(token, 0) for token in set(tokens))
        if kind == "KERNEL":
            inlined[name] = size
        else:
            total += size
    return int(total)
