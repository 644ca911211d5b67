"""A digest of all that a graph is, weights included. Equal graphs get the same one in every process."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import pickle
from typing import Any, NamedTuple

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import MappedFile, mapping_of, release_pages
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.weights import LazyArray, PackedArray
from mir.graph.graph import Graph
from mir.symbolic.constraints.constraint_set import ConstraintSet


class Fingerprint(NamedTuple):
    digest: bytes
    files: list[MappedFile]
    """Those that the weights lie in, in an order that the digest fixes."""


def fingerprint(graph: Graph) -> Fingerprint | None:
    """None where weights are absent, or where a user's op makes the meaning depend on other code."""
    describer = _Describer(out := io.BytesIO(), {})
    try:
        describer.dump(graph)
    except (MirError, pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return None
    return Fingerprint(hashlib.sha256(out.getbuffer()).digest(), list(describer.files))


class _Describer(pickle.Pickler):
    """Pickles in a canonical form, which is only hashed: no caches, no sharing and no unordered sets."""

    def __init__(self, out: io.BytesIO, files: dict[MappedFile, None]) -> None:
        super().__init__(out, pickle.HIGHEST_PROTOCOL)
        self.fast = True
        self.files = files
        self._described: dict[int, tuple[object, bytes]] = {}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type):
            if issubclass(item, Operation) and not item.is_builtin:
                raise pickle.PicklingError
            return NotImplemented
        if isinstance(item, np.dtype):
            return tuple, (_name_of(item),)
        if isinstance(item, Quantization):
            return tuple, item.__reduce__()[1]
        if names := _field_names(type(item)):  # type: ignore[arg-type]
            return tuple, (type(item).__name__, *[getattr(item, name) for name in names])
        if isinstance(item, PackedArray):
            return tuple, (item.dtype, item.shape, item.packed)
        if isinstance(item, np.ndarray | LazyArray):
            array = item.read() if isinstance(item, LazyArray) else item
            if id(array) not in self._described:  # holding the array keeps its id from being used again
                self._described[id(array)] = array, self._contents(array)
            return tuple, (array.dtype, array.shape, self._described[id(array)][1])
        if isinstance(item, ConstraintSet):
            return tuple, (sorted(map(str, item)), sorted(map(self._apart, item.assumptions)))
        return NotImplemented

    def _contents(self, array: Array) -> bytes:
        if array.size and (file := mapping_of(array)) is not None:
            self.files[file] = None
            return repr((file.digest, file.offset_of(array), array.strides)).encode()
        digest = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        if array.nbytes > 1 << 16:
            release_pages(array)
        return digest

    def _apart(self, item: object) -> bytes:
        _Describer(out := io.BytesIO(), self.files).dump(item)
        return out.getvalue()


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name + dtype.str


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else ()
