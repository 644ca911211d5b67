"""The `.param` text: one layer a line, with the blobs that it reads and makes, and numbered parameters."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mir.base.errors import MirError, located
from mir.base.limits import check_operation_count

_log = logging.getLogger("mir")

MAGIC = "7767517"
UNSET = -233
"""ncnn's mark for a size that is left open."""
MAX_TEXT_BYTES = 255
"""Of a name, or of a parameter's text."""
INT_MAX = 2**31 - 1
FLOAT_MAX = float(np.finfo(np.float32).max)

_ARRAY_KEYS = -23300
"""An array with its length in front has the key `_ARRAY_KEYS - id`."""
_WORD = re.compile(r'-?\d+="[^"]*"|\S+', re.ASCII)
_COUNT = re.compile("[0-9]{1,9}")
_INTEGER = re.compile("[-+]?[0-9]{1,10}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

Parameter = int | float | str | Sequence[int | float]


@dataclass(eq=False)
class Layer:
    type: str
    name: str
    bottoms: list[str]
    tops: list[str]
    parameters: dict[int, Parameter] = field(default_factory=dict)


def read_layers(path: Path) -> list[Layer]:
    """In the file's order, in which each blob is made once, and before it is read."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MirError("this is not UTF-8 text. Give the .param file as ncnn or pnnx wrote it.") from None
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or lines[0][1].split() != [MAGIC]:
        raise MirError(f"this is neither an ncnn nor a pnnx graph: those start with a line of {MAGIC}.")
    counts = lines[1][1].split() if len(lines) > 1 else []
    if len(counts) != 2 or not all(map(_COUNT.fullmatch, counts)):
        raise MirError("its second line should hold the numbers of layers and of blobs. The file is damaged.")
    check_operation_count(len(lines) - 2)
    if (extra := lines[2 + int(counts[0]) :]) and int(counts[0]):
        _log.warning(
            "%s announces %s layers, so ncnn and mir leave out the lines from %d on.",
            path,
            counts[0],
            extra[0][0],
        )
        del lines[-len(extra) :]
    if int(counts[0]) != len(lines) - 2:
        raise MirError(
            f"line {lines[1][0]} announces {counts[0]} layers, but {len(lines) - 2} follow. "
            "The file is cut short or edited: convert the model again."
        )
    layers, made = [], set()
    for number, line in lines[2:]:
        with located(f"line {number}"):
            layers.append(layer := _layer(_WORD.findall(line)))
            for bottom in layer.bottoms:
                if bottom not in made:
                    raise MirError(f"no layer before {layer.type} '{layer.name}' makes the blob '{bottom}'.")
            for top in layer.tops:
                if top in made:
                    raise MirError(f"the blob '{top}' is made twice. Each needs a name of its own.")
                made.add(top)
    return layers


def _layer(words: list[str]) -> Layer:
    if len(words) < 4 or not all(map(_COUNT.fullmatch, words[2:4])):
        raise MirError("expected a layer's type, name, input count and output count.")
    first_top = 4 + int(words[2])
    first_item = first_top + int(words[3])
    if first_item > len(words):
        raise MirError(f"expected {words[2]} inputs and {words[3]} outputs after the counts.")
    layer = Layer(words[0], words[1], words[4:first_top], words[first_top:first_item])
    for item in words[first_item:]:
        key, _, text = item.partition("=")
        if not _INTEGER.fullmatch(key) or not text:
            raise MirError(f"expected a parameter such as 0=1, but found {item[:40]!r}.")
        if int(key) <= _ARRAY_KEYS:
            count, *numbers = map(_number, text.split(","))
            if count != len(numbers):
                raise MirError(f"the array {key} announces {count} numbers, but {len(numbers)} follow.")
            layer.parameters[_ARRAY_KEYS - int(key)] = tuple(numbers)
        else:
            layer.parameters[int(key)] = _parameter(text)
    return layer


def _parameter(text: str) -> Parameter:
    if text[0].isalpha() or text[0] == '"':
        if len(text) > MAX_TEXT_BYTES + 2:
            raise MirError(f"a parameter's text is longer than ncnn's limit of {MAX_TEXT_BYTES} characters.")
        return text.strip('"')
    return tuple(map(_number, text.removesuffix(",").split(","))) if "," in text else _number(text)


def _number(text: str) -> int | float:
    if _INTEGER.fullmatch(text) and -INT_MAX - 1 <= int(text) <= INT_MAX:
        return int(text)
    if _INTEGER.fullmatch(text) or not _FLOAT.fullmatch(text):
        raise MirError(f"{text[:40]!r} is not a 32-bit number.")
    return float(text)


def format_layers(layers: Sequence[Layer]) -> str:
    lines = [MAGIC, f"{len(layers)} {sum(len(layer.tops) for layer in layers)}"]
    for layer in layers:
        head = f"{layer.type:<24} {layer.name:<24} {len(layer.bottoms)} {len(layer.tops)}"
        items = (_format_item(key, value) for key, value in layer.parameters.items())
        lines.append(" ".join([head, *layer.bottoms, *layer.tops, *items]))
    return "\n".join(lines) + "\n"


def _format_item(key: int, value: Parameter) -> str:
    if isinstance(value, str):
        return f'{key}="{value}"'
    if isinstance(value, Sequence):  # This spelling is the one that every version of ncnn reads.
        return f"{_ARRAY_KEYS - key}=" + ",".join(map(_format_number, (len(value), *value)))
    return f"{key}={_format_number(value)}"


def _format_number(number: int | float) -> str:
    """ncnn tells a float by its exponent, and reads 15 characters: just enough for any float32."""
    if isinstance(number, float):
        return np.format_float_scientific(np.float32(number), trim="0")
    return str(int(number))
