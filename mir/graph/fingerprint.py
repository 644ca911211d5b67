"""A digest of all that a graph is, weights included. Equal graphs get the same one in every process."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import marshal
import numbers
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import MappedFile, mapping_of, release_pages
from mir.core.operation import Operation, Origin
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.weights import LazyArray, PackedArray
from mir.graph.graph import Graph
from mir.symbolic.constraints.constraint_set import ConstraintSet
from mir.symbolic.dim import Dim
from mir.symbolic.terms import Atom

_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_WITHOUT_SHARING = 2
"""The last version of marshal whose bytes do not depend on which objects are one."""


class Fingerprint(NamedTuple):
    digest: bytes
    files: list[MappedFile]
    """Those that the weights lie in, in an order that the digest fixes."""


def fingerprint(graph: Graph) -> Fingerprint | None:
    """None where weights are absent, or where a user's op makes the meaning depend on other code."""
    describer = _Describer()
    try:
        description: Any = describer.describe(graph)
        data = marshal.dumps(description, _WITHOUT_SHARING)
    except (MirError, RecursionError, ValueError):
        return None
    return Fingerprint(hashlib.sha256(data).digest(), list(describer.files))


class _Describer:
    def __init__(self) -> None:
        self.files: dict[MappedFile, None] = {}
        self._known: dict[int, tuple[object, object]] = {}  # holding an item keeps its id from being reused

    def describe(self, item: Any) -> object:
        """Lists of numbers and text, without the item's caches and whatever it shares with others."""
        if type(item) in _PLAIN:
            return item
        if isinstance(item, tuple | list):
            return [each if type(each) in _PLAIN else self.describe(each) for each in item]
        if id(item) not in self._known:
            self._known[id(item)] = item, self._describe_object(item)
        return self._known[id(item)][1]

    def _describe_object(self, item: Any) -> object:
        kind: Any = type(item)
        if kind is dict or isinstance(item, Mapping):
            return {key: x if type(x) in _PLAIN else self.describe(x) for key, x in item.items()}
        if isinstance(item, type) and issubclass(item, Operation) and item.is_builtin:
            return item.__name__
        if names := _field_names(kind):
            return kind.__name__, self.describe([getattr(item, name) for name in names])
        if isinstance(item, np.dtype):
            return _name_of(item)
        if isinstance(item, PackedArray):
            return "packed", self.describe([item.dtype, item.shape, item.packed])
        if isinstance(item, np.ndarray | LazyArray):
            array = item.read() if isinstance(item, LazyArray) else item
            return _name_of(array.dtype), array.shape, self._contents(array)
        if isinstance(item, Graph | Quantization | Dim | Atom):
            return kind.__name__, self.describe(item.__reduce__()[1])
        if isinstance(item, ConstraintSet):
            return sorted(map(str, item)), sorted(ascii(self.describe(each)) for each in item.assumptions)
        if isinstance(item, enum.Enum | numbers.Number | np.generic | np.ufunc):
            return repr(item)
        is_ours = (
            kind is types.FunctionType and item.__module__.startswith("mir.") and "<" not in item.__qualname__
        )
        if is_ours or kind is types.BuiltinFunctionType:
            return item.__module__, item.__qualname__
        raise MirError(f"{item!r} has no fingerprint.")

    def _contents(self, array: Array) -> object:
        if array.size and (file := mapping_of(array)) is not None:
            self.files[file] = None
            return file.digest.hex(), file.offset_of(array), array.strides
        digest = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()
        if array.nbytes > 1 << 16:
            release_pages(array)
        return digest


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name + dtype.str


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return tuple(field.name for field in fields if (kind, field.name) != (Origin, "source"))
