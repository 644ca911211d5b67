"""How values and numbers are spelled in pictures."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import printable
from mir.core.quantization import Quantization
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.graph import Graph

_MOST_ELEMENTS = 8


def shortened(text: str, limit: int) -> str:
    """Printable, and cut in the middle: names differ at their ends."""
    text = printable(text)
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scaled(number: float, units: Sequence[str] = ("", "k", "M", "G", "T", "P"), base: int = 1000) -> str:
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= base
    return f"{number:.3g} {unit}".rstrip()


def shape_text(type: TensorType, limit: int | None = None) -> str:
    if type.shape is None:
        return "[*]"
    sizes = [str(size) if limit is None else shortened(str(size), limit) for size in type.shape]
    return f"[{', '.join(sizes)}]"


def type_text(type: TensorType, limit: int | None = None) -> str:
    """`limit` is the most characters for one dim."""
    text = ("?" if type.dtype is None else type.dtype.name) + shape_text(type, limit)
    for container in reversed(type.containers):
        text = f"{container}<{text}>"
    return text


def quantization_text(quantization: Quantization, digits: int = 5) -> str:
    def span(numbers: Array) -> str:
        low, high = (f"{float(each):.{digits}g}" for each in (numbers.min(), numbers.max()))
        return low if low == high else f"{low}…{high}"

    if quantization.block_size is not None:  # its scales are weights, and stay unread
        scales, points = quantization.stored_scales.dtype.name, quantization.stored_zero_points
        text = f"blocks of {quantization.block_size}, axis {quantization.axis}, {scales} scales"
        return f"{text}, zero {span(points)}" if isinstance(points, np.ndarray) and not points.shape else text
    text = f"scale {span(quantization.scales)}, zero {span(quantization.zero_points)}"
    return text if quantization.axis is None else f"{text}, axis {quantization.axis}"


def edge_lines(type: TensorType) -> list[str]:
    lines = [shortened(type_text(type, limit=28), 72)]
    return lines if type.quantization is None else [*lines, quantization_text(type.quantization)]


def attribute_text(value: Any, digits: int = 6) -> str:
    match value:
        case float() | np.floating():
            return f"{float(value):.{digits}g}"
        case int() if abs(value) == 2**63 - 1:  # how exporters write "to the end"
            return "int64 max" if value > 0 else "-int64 max"
        case tuple() | list():
            return f"({', '.join(attribute_text(item, digits) for item in value)})"
        case Mapping():
            return ", ".join(f"{key}={attribute_text(item, digits)}" for key, item in value.items())
        case np.ndarray() if value.size <= _MOST_ELEMENTS:
            items = ", ".join(attribute_text(item, digits) for item in value.reshape(-1).tolist())
            return items if value.ndim == 0 else f"[{items}]"
        case np.ndarray() | LazyArray():
            return f"{value.dtype.name}[{', '.join(map(str, value.shape))}]"
        case Graph():
            return counted(sum(not isinstance(op, ops.Constant) for op in value.walk()), "op")
    return str(value)


def contents_text(value: Value) -> str | None:
    """The elements of a short tensor, where they are known before the model runs."""
    if isinstance(value.producer, ops.Constant):
        shape = value.producer.data.shape
        is_short = math.prod(shape) <= (_MOST_ELEMENTS if value.dtype in ("int64", "int32") else 1)
        if is_short and len(shape) <= 1 and (array := value.constant) is not None:
            return attribute_text(array)
    elif (contents := value.type.contents) and any(item is not None for item in contents):
        items = ", ".join("?" if item is None else str(item) for item in contents)
        return items if value.shape == () else f"[{items}]"
    return None
