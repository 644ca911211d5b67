"""A .pdiparams file: tensor records without names, in the order of the sorted parameter names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import numpy as np
from google.protobuf.message import DecodeError

from mir.base.errors import MirError, located
from mir.base.limits import MAX_RANK
from mir.base.mapping import map_file
from mir.core.types import Array, DType, as_shape
from mir.core.weights import LazyArray, MissingArray, loaded

from . import schema
from .program import Variable, damaged


def read_weights(path: Path, parameters: Mapping[str, Variable]) -> dict[str, LazyArray]:
    """By parameter name. `path` may be absent, or a folder with a file for each parameter."""
    if path.is_dir():
        files = {file.name: file for file in path.iterdir()}
        groups = [(files.get(name), [name]) for name in parameters]
    else:
        groups = [(path if path.exists() else None, sorted(parameters))]
    weights: dict[str, LazyArray] = {}
    for file, names in groups:
        if file is None:
            absent = path / names[0] if path.is_dir() else path
            reason = f"the weights file '{absent}' is missing. Put it there, or name it with `weights`."
            weights |= {name: MissingArray(*_declared(name, parameters[name]), reason) for name in names}
            continue
        with located(file):
            records = _Records(file)
            weights |= {name: records.read(name, parameters[name]) for name in names}
            if records.position < len(records.data):
                _mismatch(f"it holds more than the graph's {len(names)} parameters")
    return weights


def _declared(name: str, variable: Variable) -> tuple[DType, tuple[int, ...]]:
    if variable.dtype is None or variable.dims is None or min(variable.dims, default=0) < 0:
        damaged(f"the parameter '{name}' has no known dtype and size")
    as_shape(variable.dims)
    return variable.dtype, variable.dims


def _mismatch(fault: str) -> NoReturn:
    raise MirError(f"{fault}. Give the whole .pdiparams file that was exported with this graph.") from None


class _Records:
    def __init__(self, path: Path) -> None:
        is_empty = path.stat().st_size == 0
        self.data = np.frombuffer(b"" if is_empty else map_file(path).view(), np.uint8)
        self.position = 0

    def read(self, name: str, variable: Variable) -> LazyArray:
        if "dropout_state" in name and variable.dtype == np.uint8:
            return self._skip_dropout_state(name)
        dtype, dims = _declared(name, variable)
        stored_dtype, stored_dims = self._header(name)
        if (stored_dtype, stored_dims) != (dtype, dims):
            _mismatch(f"'{name}' should be {dtype}{list(dims)}, but is {stored_dtype}{list(stored_dims)}")
        array = self._take(math.prod(dims) * dtype.itemsize, name).view(dtype)
        return LazyArray(dtype, dims, lambda: np.require(loaded(array), requirements="A"))  # may be unaligned

    def _skip_dropout_state(self, name: str) -> LazyArray:
        """A recurrent layer's scratch space, which some exporters write and others do not."""
        if (start := self.position) < len(self.data):
            dtype, dims = self._header(name)
            if dtype == np.uint8 or 0 in dims:
                self._take(math.prod(dims), name)
            else:
                self.position = start
        return LazyArray(np.dtype(np.uint8), (0,), lambda: np.empty(0, np.uint8))

    def _header(self, name: str) -> tuple[DType, tuple[int, ...]]:
        def number(width: int) -> int:
            return int.from_bytes(self._take(width, name).tobytes(), "little")

        if number(4) != 0 or (levels := number(8)) > MAX_RANK:
            _mismatch(f"it has no tensor record where '{name}' should be (a .pdparams checkpoint has none)")
        for _ in range(levels):  # sequence offsets
            self._take(number(8), name)
        number(4)
        try:
            stored = schema.TensorMessage.FromString(self._take(number(4), name).tobytes())
        except DecodeError:
            _mismatch(f"the record of '{name}' is damaged")
        if (dtype := schema.dtype_of(stored.dtype)) is None:
            _mismatch(f"'{name}' has the unknown dtype {stored.dtype}")
        return dtype, tuple(stored.dims)

    def _take(self, count: int, name: str) -> Array:
        if not 0 <= count <= len(self.data) - self.position:
            _mismatch(f"it ends within the parameter '{name}'")
        self.position += count
        return self.data[self.position - count : self.position]
