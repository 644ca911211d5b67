"""Numbers, arrays and names as C text."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import TextIO

import numpy as np

from ..ir.views import C_TYPES, FLOAT, HALVES, Array, DType

_FLOAT_LITERAL = "{:#.9g}f"
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103
"""The least number that rounds to an infinite float."""
_NUMBERS_IN_A_LINE = {1: 32, 2: 20}
"""By their bytes. Wider ones go ten to a line."""
_LONGEST_NAME_SHOWN = 60


def number(value: float, dtype: DType) -> str:
    """A C literal. That of a 16-bit float is its bits."""
    if dtype in HALVES:
        return str(np.array(value, dtype).view(np.uint16))
    if dtype.kind != "f":
        if dtype.itemsize < 8:
            return "INT32_MIN" if value == -(2**31) else str(int(value))
        return "INT64_MIN" if value == -(2**63) else f"{int(value)}{'ULL' if dtype.kind == 'u' else 'LL'}"
    if math.isnan(value):
        return "NAN"
    if dtype != FLOAT:
        return repr(float(value)) if math.isfinite(value) else "INFINITY" if value > 0 else "-INFINITY"
    if abs(value) >= _FLOAT_OVERFLOW:
        return "INFINITY" if value > 0 else "-INFINITY"
    return _FLOAT_LITERAL.format(float(np.float32(value)))


def commented(name: str) -> str:
    """A name from the model, left with no character that could end a comment or a line."""
    return re.sub(r"[^A-Za-z0-9 _.:,()\[\]=+-]", "_", name[:_LONGEST_NAME_SHOWN])


def write_array(out: TextIO, name: str, data: Array, *, aligned: bool = False) -> None:
    """Defines a static, flat, constant array. An `aligned` one can be read by whole words."""
    flat, count = data.reshape(-1), _NUMBERS_IN_A_LINE.get(data.itemsize, 10)
    alignment = " WORD_ALIGNED" if aligned and data.itemsize < 4 else ""
    out.write(f"static const {C_TYPES[data.dtype]} {name}[]{alignment} = {{\n")
    is_plain = data.dtype == FLOAT and np.isfinite(flat).all()  # most of a model, and much quicker to write
    literal = _FLOAT_LITERAL.format if is_plain else partial(number, dtype=data.dtype)
    for start in range(0, flat.size, count):
        out.write(",".join(map(literal, flat[start : start + count].tolist())) + ",\n")
    out.write("};\n\n" if flat.size else "0};\n\n")
