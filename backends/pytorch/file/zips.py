"""Tensors kept as the raw members of a zip file, as PyTorch and pnnx both do."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.base.mapping import MappedFile, map_file
from mir.core.types import Array, DType, as_shape
from mir.core.weights import LazyArray

_MOST_COMPRESSION = 1100  # deflate cannot do better
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError, ValueError)


class _Stream(io.RawIOBase):
    """A mapped file with the methods that zipfile expects."""

    def __init__(self, file: MappedFile) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: Any = io.SEEK_SET) -> int:
        try:
            self._file.seek(offset, whence)
        except ValueError as error:
            raise OSError(error) from None
        return self._file.tell()


class TensorZip:
    """A member is read on first use, once, and its checksum is verified then."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = map_file(path)
        try:
            self._zip = zipfile.ZipFile(_Stream(self._file))
        except _DAMAGE as error:
            raise MirError(
                f"{path} is not a whole zip archive ({error}). Export or download it again."
            ) from None
        self._most_bytes = len(self._file) * _MOST_COMPRESSION
        self.sizes = {member.filename: member.file_size for member in self._zip.infolist()}
        self._storages: dict[str, bytes] = {}

    def read(self, name: str) -> bytes:
        if self.size_of(name) > self._most_bytes:
            raise self._damaged(f"'{name}' claims {self.sizes[name]} bytes")
        self._file.check()
        try:
            data = self._zip.read(name)
        except _DAMAGE as error:
            raise self._damaged(f"'{name}' cannot be read ({error})") from None
        if len(data) != self.sizes[name]:
            raise self._damaged(f"'{name}' is cut short")
        return data

    def size_of(self, name: str) -> int:
        if name not in self.sizes:
            raise self._damaged(f"it has no member '{name}'")
        return self.sizes[name]

    def tensor(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> Array | LazyArray:
        """A view of a member, with strides and offset in elements. Without strides, all of it."""
        as_shape(shape)
        if 0 in shape:
            return np.zeros(shape, dtype)
        if strides is None:
            fits = math.prod(shape) * dtype.itemsize == self.size_of(name)
        else:
            last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            fits = min([offset, *strides]) >= 0 and (last + 1) * dtype.itemsize <= self.size_of(name)
        if not fits:
            raise self._damaged(f"the {self.sizes[name]} bytes of '{name}' are no {dtype.name}{list(shape)}")

        def load() -> Array:
            if name not in self._storages:
                self._storages[name] = self.read(name)
            steps = None if strides is None else [stride * dtype.itemsize for stride in strides]
            return np.ndarray(shape, dtype, self._storages[name], offset * dtype.itemsize, steps)

        return LazyArray(dtype, tuple(shape), load)

    def _damaged(self, problem: str) -> MirError:
        return MirError(
            f"{self._path} is damaged or belongs to another model: {problem}. Export the model again."
        )
