"""Model files as memory that no other program can change under a loaded model."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from mir.base.cores import usable_cores
from mir.base.errors import MirError
from mir.base.limits import MAX_ALL_COPIED_BYTES, MAX_COPIED_BYTES

ALIGNMENT = 64
"""A cache line, on which arrays start."""
_HASHED_AT_ONCE = 1 << 21
_COPIED_AT_ONCE = 1 << 19
_MOST_IN_MEMORY = 1 << 22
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

    def offset_of(self, array: NDArray[Any]) -> int:
        """Where the first element of an array that lies in this file is."""
        return array.ctypes.data - np.frombuffer(self, np.uint8).ctypes.data

    @functools.cached_property
    def digest(self) -> bytes:
        """A SHA-256 of the contents. Several threads work on it, and it leaves no pages resident."""
        data, starts = np.frombuffer(self.view(), np.uint8), range(0, len(self), _HASHED_AT_ONCE)
        pending, digests = iter(starts), {}

        def work() -> None:
            for start in pending:
                digests[start] = hashlib.sha256((part := data[start : start + _HASHED_AT_ONCE]).data).digest()
                release_pages(part)

        helpers = [threading.Thread(target=work) for _ in range(min(usable_cores(), len(starts), 8) - 1)]
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            helper.join()
        self.check()
        return hashlib.sha256(b"".join(digests[start] for start in starts)).digest()


def map_file(path: Path) -> MappedFile:
    """The file must not be empty."""
    with unchanging(path) as stream:
        version = size, _ = _version(stream.fileno())
        if size <= MAX_COPIED_BYTES and (copy := _copy(stream, [(0, size, 0)], size)) is not None:
            return copy
        mapped = MappedFile(stream.fileno(), 0, access=mmap.ACCESS_READ)
        descriptor = os.dup(stream.fileno())
    weakref.finalize(mapped, os.close, descriptor)
    mapped._original = path, descriptor, version
    _SHARED.add(mapped)
    return mapped


@contextlib.contextmanager
def unchanging(path: Path) -> Iterator[BinaryIO]:
    """The open file. Raises a MirError afterwards if it was written to meanwhile."""
    with path.open("rb") as stream:
        version = _version(stream.fileno())
        yield stream
        if _version(stream.fileno()) != version:
            raise MirError(f"{path} changed while it was read. Load it again once it is written.")


def copy_parts(stream: BinaryIO, parts: Sequence[tuple[int, int, int]]) -> MappedFile:
    """A private copy of some parts of a file: each a start, a length and a place in the copy, in order."""
    size = parts[-1][2] + parts[-1][1]
    return _copy(stream, parts, size) or _copy_in_memory(stream, parts, size)


def release_pages(array: NDArray[Any]) -> None:
    """Takes an array that is mapped from a file out of resident memory. It stays readable."""
    owner: Any = array
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is None or not array.size or not memoryview(owner).readonly:
        return
    if hasattr(mmap, "MADV_DONTNEED"):
        first, end = np.lib.array_utils.byte_bounds(array)
        start = first - np.frombuffer(owner, np.uint8).ctypes.data
        skipped = start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start - skipped, end - first + skipped)


def mapping_of(buffer: Any) -> MappedFile | None:
    """The file that an array is a view of."""
    while buffer is not None and not isinstance(buffer, MappedFile):
        buffer = buffer.obj if isinstance(buffer, memoryview) else getattr(buffer, "base", None)
    return buffer


def any_file_is_shared() -> bool:
    """Whether any mapping needs its `check`. Seldom, and callers skip their search if not."""
    return bool(_SHARED)


def _copy(stream: BinaryIO, parts: Sequence[tuple[int, int, int]], size: int) -> MappedFile | None:
    if size <= _MOST_IN_MEMORY:
        return _copy_in_memory(stream, parts, size)
    if size + sum(map(len, _COPIES)) <= MAX_ALL_COPIED_BYTES:
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as scratch:  # there may be no room
            chunk = memoryview(bytearray(_COPIED_AT_ONCE))
            for start, length, place in parts:
                stream.seek(start)
                scratch.seek(place)
                for done in range(0, length, len(chunk)):
                    stream.readinto(part := chunk[: length - done])  # type: ignore[attr-defined]
                    scratch.write(part)
            scratch.flush()
            _COPIES.add(copy := MappedFile(scratch.fileno(), 0, access=mmap.ACCESS_READ))
            return copy
    return None


def _copy_in_memory(stream: BinaryIO, parts: Sequence[tuple[int, int, int]], size: int) -> MappedFile:
    copy = MappedFile(-1, size, access=mmap.ACCESS_COPY)
    for start, length, place in parts:
        stream.seek(start)
        stream.readinto(memoryview(copy)[place : place + length])  # type: ignore[attr-defined]
    return copy


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
