"""The `.bin` file: arrays back to back in the layers' order, with neither names nor lengths.

A large array has a tag in front that gives its dtype. The others are plain float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import map_file
from mir.core.types import Array
from mir.core.weights import MissingArray

from .param import INT_MAX

_FLOAT16_TAG = 0x01306B47
_TAGS = {0: "<f4", 0x0002C056: "<f4", _FLOAT16_TAG: "<f2", 0x000D4B38: "i1"}
_TABLE_ENTRIES = 256
"""Any other tag stands for a table of floats, then a byte for each element that picks one."""
_ADVICE = "Check that the two files belong together."


class WeightsMismatchError(MirError):
    """The `.bin` does not hold what the layers take."""


class WeightStream:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0
        self._data = map_file(path).view() if path.exists() and path.stat().st_size else memoryview(b"")
        self.absence: str | None = None
        """Why the arrays from here on cannot be read."""
        if not path.exists():
            self.absence = f"the weights file {path} is absent. Put it there, or name it with --weights."

    def take(self, shape: Sequence[int], *, tagged: bool) -> Array | MissingArray:
        count = math.prod(shape)
        if min(shape) < 1 or count > INT_MAX:
            raise MirError(f"its parameters give it weights of the shape {tuple(shape)}, which cannot be.")
        if self.absence is not None:
            return MissingArray(np.dtype(np.float32), tuple(shape), self.absence)
        tag = int(self._read("<u4", 1)[0]) if tagged else 0
        if tag in _TAGS:
            return self._read(_TAGS[tag], count).reshape(shape)
        table = self._read("<f4", _TABLE_ENTRIES)
        return np.asarray(table[self._read("u1", count)]).reshape(shape)

    def check_all_taken(self) -> None:
        if self.absence is None and (left := len(self._data) - self._offset):
            raise WeightsMismatchError(
                f"{self.path} holds {left:,} bytes more than the layers take. {_ADVICE}"
            )

    def _read(self, dtype: str, count: int) -> Array:
        start, size = self._offset, count * np.dtype(dtype).itemsize
        self._offset += size + -size % 4
        if not self._data:
            raise MirError(f"{self.path} is empty. Export or download it again.")
        if self._offset > len(self._data):
            raise WeightsMismatchError(
                f"{self.path} ends before its weights do. It may be cut short. {_ADVICE}"
            )
        return np.frombuffer(self._data, dtype, count, start)


def write_array(stream: BinaryIO, array: Array, *, tagged: bool) -> None:
    """Only a tagged array can stay float16."""
    is_half = tagged and array.dtype == np.float16
    if tagged:
        stream.write((_FLOAT16_TAG if is_half else 0).to_bytes(4, "little"))
    stored = np.ascontiguousarray(array, "<f2" if is_half else "<f4")
    stream.write(stored.data)
    stream.write(bytes(-stored.nbytes % 4))
