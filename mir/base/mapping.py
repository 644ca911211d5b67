"""Model files as memory that no other program can change under a loaded model."""

from __future__ import annotations

import contextlib
import mmap
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from mir.base.errors import MirError
from mir.base.limits import MAX_ALL_COPIED_BYTES, MAX_COPIED_BYTES

_MOST_IN_MEMORY = 1 << 24
"""A larger copy goes to an unnamed temporary file, so that the system can take its pages back."""

_COPIES: weakref.WeakSet[MappedFile] = weakref.WeakSet()
_SHARED: weakref.WeakSet[MappedFile] = weakref.WeakSet()


class MappedFile(mmap.mmap):
    """A file's bytes: a private copy of them, or, if there are too many, the file itself."""

    _original: tuple[Path, int, tuple[int, int]] | None = None

    def check(self) -> None:
        """Raise a MirError if these are the file's own pages, and it has been written to."""
        if self._original is not None:
            path, descriptor, version = self._original
            if _version(descriptor) != version:
                raise MirError(f"{path} has changed since the model was loaded. Load it again.")

    def view(self) -> memoryview:
        self.check()
        return memoryview(self).toreadonly()


def map_file(path: Path) -> MappedFile:
    """The file must not be empty."""
    with path.open("rb") as stream:
        version = size, _ = _version(stream.fileno())
        if (copy := _copy(stream, size)) is not None:
            if _version(stream.fileno()) != version:
                raise MirError(f"{path} changed while it was read. Load it again once it is written.")
            return copy
        mapped = MappedFile(stream.fileno(), 0, access=mmap.ACCESS_READ)
        descriptor = os.dup(stream.fileno())
    weakref.finalize(mapped, os.close, descriptor)
    mapped._original = path, descriptor, version
    _SHARED.add(mapped)
    return mapped


def mapping_of(buffer: Any) -> MappedFile | None:
    """The file that an array is a view of."""
    while buffer is not None and not isinstance(buffer, MappedFile):
        buffer = buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)
    return buffer


def any_file_is_shared() -> bool:
    """Whether any mapping needs its `check`. Seldom, and callers skip their search if not."""
    return bool(_SHARED)


def _copy(stream: BinaryIO, size: int) -> MappedFile | None:
    if size <= min(_MOST_IN_MEMORY, MAX_COPIED_BYTES):
        copy = MappedFile(-1, size, access=mmap.ACCESS_COPY)
        stream.readinto(copy)  # type: ignore[attr-defined]
        return copy
    if size <= MAX_COPIED_BYTES and size + sum(map(len, _COPIES)) <= MAX_ALL_COPIED_BYTES:
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as scratch:  # there may be no room
            shutil.copyfileobj(stream, scratch, 1 << 20)
            scratch.flush()
            _COPIES.add(copy := MappedFile(scratch.fileno(), 0, access=mmap.ACCESS_READ))
            return copy
    return None


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
