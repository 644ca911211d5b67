"""An exported program in the form that PyTorch serialises it to, wherever it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mir.core.types import Array, DType, as_dtype
from mir.core.weights import LazyArray
from mir.importing.attributes import UnsupportedError

Json = dict[str, Any]

SCHEMA_MAJOR = 8
STRIDED_LAYOUT = 7

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
_DTYPES |= {
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    34: "uint32",
    35: "uint64",
}
_DTYPES |= {
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
}


@dataclass(frozen=True)
class Weight:
    data: Array | LazyArray
    storage: Hashable
    """Equal for weights that share their memory."""
    view: Hashable = None
    """Equal too for weights that are one tensor under two names."""


@dataclass(frozen=True)
class Program:
    model: Json
    weights: Mapping[str, Weight]
    """Parameters, buffers and constants, by their path in the module."""
    written_arguments: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each op whose schema is at hand, the arguments that it writes to. An archive has no schemas."""

    @property
    def is_functional(self) -> bool:
        """Whether no op writes to a tensor, as after `run_decompositions()`."""
        return "TRAINING" not in (self.model.get("verifiers") or ["TRAINING"])


@dataclass(frozen=True)
class Name:
    """A tensor or a number that a node or an input defines."""

    text: str
    is_tensor: bool = True


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"a tensor has PyTorch's dtype number {code}, which mir does not support")
    return as_dtype(_DTYPES[code])


def variant(union: Json) -> tuple[str, Any]:
    """A union is an object with one key."""
    ((kind, content),) = union.items()
    return kind, content


def _symbolic(union: Json) -> Any:
    kind, content = variant(union)
    return Name(content, is_tensor=False) if kind == "as_name" else decode(union)


def _layout(code: int) -> None:
    if code != STRIDED_LAYOUT:
        raise UnsupportedError("sparse tensors are not supported")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "as_none": lambda _: None,
    "as_int": int,
    "as_float": float,  # also reads "Infinity" and "NaN"
    "as_bool": bool,
    "as_string": str,
    "as_operator": str,
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "as_tensor": lambda tensor: Name(tensor["name"]),
    "as_optional_tensor": lambda union: decode(union),
    "as_sym_int": _symbolic,
    "as_sym_float": _symbolic,
    "as_sym_bool": _symbolic,
    "as_scalar_type": dtype_of,
    "as_memory_format": int,
    "as_layout": _layout,
    "as_device": lambda device: device["type"],
    "as_graph": lambda graph: graph,
}


def decode(argument: Json) -> Any:
    """A Python value, a Name, a subgraph or a list of those. Other kinds are refused."""
    kind, content = variant(argument)
    if kind in _DECODERS:
        return _DECODERS[kind](content)
    if kind.removesuffix("s") in _DECODERS:
        return [_DECODERS[kind[:-1]](item) for item in content]
    raise UnsupportedError(f"an argument of the kind {kind!r} is not supported")


def flattened(items: Any) -> list[Any]:
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


def names_in(content: Any) -> Iterator[Name]:
    """What an undecoded argument refers to, whatever its kind."""
    if isinstance(content, list):
        for item in content:
            yield from names_in(item)
    elif isinstance(content, dict) and "as_graph" not in content and "as_custom_obj" not in content:
        if isinstance(content.get("name"), str):
            yield Name(content["name"])
        elif "as_name" in content:
            yield Name(content["as_name"], is_tensor=False)
        else:
            yield from names_in(list(content.values()))


def hints(sizes: list[Json]) -> list[int] | None:
    """The sizes or strides that a tensor had while it was traced, unless they depend on data."""
    examples = [size["as_expr"].get("hint") if "as_expr" in size else size for size in sizes]
    return None if None in examples else [example["as_int"] for example in examples]
