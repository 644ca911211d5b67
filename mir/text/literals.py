"""How names, numbers and types are spelled. Nothing here puts a control character into the text."""

from __future__ import annotations

import json
import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mir.base.errors import printable
from mir.core.quantization import Quantization
from mir.core.types import Array, DType, TensorType, is_float, is_integer
from mir.core.weights import LazyArray

WORD = r"[A-Za-z_][A-Za-z0-9_]*"
BARE_NAME = r"[A-Za-z0-9_./]+(?:(?:::?|-)[A-Za-z0-9_./]+)*"
"""What may follow `%`, `$` or `@` without quotes."""

CLAUSES = frozenset({"named", "from", "in", "defines", "reason", "lowering"})
STATEMENTS = frozenset({"symbol", "require", "return"})

_IS_WORD = re.compile(WORD).fullmatch
_IS_BARE_NAME = re.compile(BARE_NAME).fullmatch


def quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))


def word(text: str) -> str:
    return text if _IS_WORD(text) and text not in CLAUSES and text not in STATEMENTS else quoted(text)


def marked(sigil: str, name: str) -> str:
    return sigil + (name if _IS_BARE_NAME(name) else quoted(name))


def sequence(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def format_float(number: float) -> str:
    """The shortest text for these bits. The suffix `f` rounds to float32: `0.1f`, not 0.10000000149011612."""
    if math.isnan(number):
        bits = struct.pack(">d", number).hex()
        return "nan" if bits == "7ff8000000000000" else f'nan("{bits}")'
    text = repr(float(number))
    if len(text) > 10 and abs(number) < 3e38:
        short = repr(float(str(np.float32(number))))
        if len(short) + 1 < len(text) and float(np.float32(float(short))) == number:
            return short + "f"
    return text


FormatParameter = Callable[[Array | LazyArray, str], str]
"""Spells the array that holds a quantization's "scale" or "zero_point"."""


def _elided(array: Array | LazyArray, role: str) -> str:
    return format_array(array, "...")


def format_array(array: Array | LazyArray, elements: str) -> str:
    return f"{array.dtype.name}[{', '.join(map(str, array.shape))}]{{{elements}}}"


def format_quantization(quantization: Quantization, format_parameter: FormatParameter = _elided) -> str:
    """Block scales are arrays, which a .mir file stores as tensors. So are scales narrower than float32."""
    scales, points = quantization.stored_scales, quantization.stored_zero_points
    if quantization.block_size is not None:
        scale = format_parameter(scales, "scale")
    elif quantization.real_dtype != np.float32:
        scale = format_array(scales, format_elements(quantization.scales))
    else:
        texts = [format_float(each) for each in quantization.scale]
        scale = texts[0] if quantization.is_per_tensor else sequence(texts)
    if not points.shape:
        zero_point = str(quantization.common_zero_point)
    elif quantization.block_size is not None:
        zero_point = format_parameter(points, "zero_point")
    else:
        zero_point = sequence(map(str, quantization.zero_point))
    layout = {"axis": quantization.axis, "block_size": quantization.block_size}
    rest = "".join(f", {name}={number}" for name, number in layout.items() if number is not None)
    return f"{quantization.dtype.name}(scale={scale}, zero_point={zero_point}{rest})"


def format_type(type: TensorType, format_parameter: FormatParameter = _elided) -> str:
    if type.quantization is not None:
        element = format_quantization(type.quantization, format_parameter)
    else:
        element = "?" if type.dtype is None else type.dtype.name
    text = f"{element}[{'*' if type.shape is None else ', '.join(map(str, type.shape))}]"
    if type.contents is not None:
        text += "{" + ", ".join("?" if item is None else str(item) for item in type.contents) + "}"
    for container in reversed(type.containers):
        text = f"{container}<{text}>"
    return text


def array_of(numbers: Sequence[float], dtype: DType) -> Array:
    """A vector of the numbers, each rounded to the nearest that a float dtype holds."""
    if is_float(dtype):
        with np.errstate(all="ignore"):
            return np.array(numbers, np.float64).astype(dtype)
    return np.array(numbers, dtype)


def little_endian_bytes(array: Array) -> Array:
    """The elements in row-major order. It is a view where the array is laid out so already."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def format_elements(array: Array) -> str:
    """Numbers where they read back to the same bits, else the bytes: for complex numbers and odd NaNs."""
    flat = array.reshape(-1)
    if flat.dtype.kind == "b" or is_integer(flat.dtype):
        return ", ".join(map(str, flat.tolist()))
    if is_float(flat.dtype) and flat.dtype.kind != "c":
        texts = [repr(float(str(item))) for item in flat]
        if array_of([float(text) for text in texts], flat.dtype).tobytes() == flat.tobytes():
            return ", ".join(texts)
    return f'bytes("{little_endian_bytes(flat).tobytes().hex()}")'
