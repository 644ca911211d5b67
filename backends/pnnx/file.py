"""The `.pnnx.param` text: one operator a line, with its operands and `key=value` items."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mir.base.errors import MirError, located
from mir.base.limits import check_operation_count
from mir.core.types import DType, as_dtype

MAGIC = "7767517"

_DTYPES = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "bf16": "bfloat16",
    "bool": "bool",
    "u8": "uint8",
}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)} | {"c64": "complex64", "c128": "complex128"}
_TORCH_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "short": "int16", "int": "int32"}
_TORCH_DTYPES |= {"long": "int64"} | {name: name for name in _DTYPES.values()}
_WORDS = {"None": None, "True": True, "False": False}

_INTEGER = re.compile(r"-?[0-9]{1,19}")
_REAL = r"(?:[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|inf|nan)"
_FLOAT = re.compile(f"-?{_REAL}")
_COMPLEX = re.compile(rf"(-?{_REAL})\+(-?{_REAL})j")
_PNNX_TYPE = re.compile(r"\w+(\.|::)\w")
_TYPE = re.compile(r"\((.*)\)(\w+)")


class StoredType(NamedTuple):
    dtype: DType | None
    dims: tuple[int | str | None, ...]
    """A name is a symbol, and None is pnnx's `?`."""


@dataclass
class Operator:
    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    line: int
    parameters: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, StoredType] = field(default_factory=dict)
    keywords: dict[str, str] = field(default_factory=dict)
    """The input that each Python argument takes."""
    types: dict[str, StoredType] = field(default_factory=dict)


def recognises(path: Path) -> bool:
    """An ncnn file starts with the same two lines. Only pnnx's operator types have a namespace.

    Where the text is too damaged to tell, the name decides.
    """
    with path.open("rb") as stream:
        lines = stream.read(4096).decode("utf-8-sig", errors="replace").split("\n")
    types = [words[0] for line in lines if (words := line.split())][2:]
    if "Input" in types:
        return False
    return any(map(_PNNX_TYPE.match, types)) or path.name.lower().endswith(".pnnx.param")


def read_operators(path: Path) -> list[Operator]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MirError("this is not UTF-8 text. Give the .pnnx.param file as pnnx wrote it.") from None
    lines = [(number, words) for number, line in enumerate(text.split("\n"), 1) if (words := line.split())]
    if len(lines) < 2 or lines[0][1] != [MAGIC]:
        raise MirError(f"this is no pnnx graph: that starts with a line of {MAGIC}, then one of two counts.")
    rows = lines[2:]
    check_operation_count(len(rows))
    if lines[1][1][0] != str(len(rows)):
        raise MirError(
            f"line {lines[1][0]} announces {lines[1][1][0][:20]} operators, but {len(rows)} follow. "
            "The file is cut short or edited: convert the model again."
        )
    operators = []
    for number, words in rows:
        with located(f"line {number}"):
            operators.append(_operator(number, words))
    return operators


def _operator(line: int, words: list[str]) -> Operator:
    if len(words) < 4 or not all(re.fullmatch("[0-9]{1,9}", count) for count in words[2:4]):
        raise MirError("expected an operator's type, name, input count and output count.")
    first_output = 4 + int(words[2])
    first_item = first_output + int(words[3])
    if first_item > len(words) or any("=" in word for word in words[4:first_item]):
        raise MirError(f"expected {words[2]} inputs and {words[3]} outputs after the counts.")
    operator = Operator(words[0], words[1], words[4:first_output], words[first_output:first_item], line)
    for item in words[first_item:]:
        key, sign, text = item.partition("=")
        if not sign or not key:
            raise MirError(f"expected key=value, but found {item[:40]!r}.")
        if key[0] == "#":
            operator.types[key[1:]] = _stored_type(text)
        elif key[0] == "@":
            operator.weights[key[1:]] = _stored_type(text)
        elif key[0] == "$":
            operator.keywords[key[1:]] = text
        elif key in operator.parameters:
            raise MirError(f"'{key}' is given twice.")
        else:
            operator.parameters[key] = text if key == "expr" else _value(text)
    return operator


def _stored_type(text: str) -> StoredType:
    match = _TYPE.fullmatch(text)
    if match is None or (match[2] not in _DTYPES and match[2] != "null"):
        raise MirError(f"expected a type such as (1,3,?)f32, but found {text[:40]!r}.")
    dtype = as_dtype(_DTYPES[match[2]]) if match[2] in _DTYPES else None
    return StoredType(dtype, tuple(map(_dim, match[1].split(","))) if match[1] else ())


def _dim(text: str) -> int | str | None:
    if text in ("?", "-1"):
        return None
    if len(text) > 1 and text[0] == "%":
        return text[1:]
    if not _INTEGER.fullmatch(text):
        raise MirError(f"{text[:40]!r} is not a size.")
    return int(text)


def _value(text: str) -> Any:
    if text in ("()", "[]"):
        return None
    if text[:1] + text[-1:] in ("()", "[]"):
        return [literal(item) for item in text[1:-1].split(",")]
    return literal(text)


def literal(text: str) -> Any:
    """A number, a constant of Python or PyTorch, or else the word itself."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return _as_written(float(text))
    if match := _COMPLEX.fullmatch(text):
        return complex(float(match[1]), float(match[2]))
    if text.startswith("torch.") and (name := text.removeprefix("torch.")) in _TORCH_DTYPES:
        return as_dtype(_TORCH_DTYPES[name])
    return text


def _as_written(number: float) -> float:
    """pnnx keeps floats in single precision. A scale of 0.699999988 was 0.7, and makes 7 pixels of 10."""
    return float(str(np.float32(number))) if abs(number) < 1e38 and abs(number) > 1e-37 else number
